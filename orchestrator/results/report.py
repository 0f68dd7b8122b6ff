"""A campaign as one self-contained HTML page."""

from __future__ import annotations

import base64
import io
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, StrictUndefined

from orchestrator.campaign import Campaign
from orchestrator.dataset import Dataset
from orchestrator.host.workspace import Workspace
from orchestrator.models import Model
from orchestrator.results import status
from orchestrator.store import Store
from orchestrator.store.base import now
from orchestrator.store.documents import CampaignDocument

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PROVENANCE = {
    "Engine version": "engine_version",
    "Potential (SHA-256)": "potential_hash",
    "hexworks": "hexworks_version",
    "Source": "source",
    "Host": "host",
}


def _png(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="png", dpi=110, pil_kwargs={"compress_level": 3})
    return base64.b64encode(file.getvalue()).decode()


def render(workspace: Workspace, store: Store, campaign: CampaignDocument, code: Campaign[Any] | None) -> bytes:
    """The page as the campaign now stands. Without its code, there are no figures and no methods."""
    tally = store.jobs.tally(campaign["_id"])
    models = [Model.from_document(each) for each in store.models.current(campaign)]
    data = Dataset(workspace, store, campaign)
    figures = code.figures(data, models) if code else ()
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    page = (
        Environment(autoescape=True, undefined=StrictUndefined)
        .from_string(template)
        .render(
            row={**status.describe(workspace, store, campaign), "step": None},
            written=f"{now():%Y-%m-%d %H:%M} UTC",
            models=[(model, json.dumps(model.card, indent=1, ensure_ascii=False)) for model in models],
            figures=[(caption, _png(figure)) for caption, figure in figures],
            tables=list(code.tables(data, models)) if code else [],
            methods=code.methods() if code else "",
            has_code=code is not None,
            trains=code is None or code.trains,
            corrections=tally["corrections"],
            provenance={label: tally[field] for label, field in _PROVENANCE.items()},
            parameters=json.dumps(campaign["parameters"], indent=1, ensure_ascii=False),
        )
    )
    return page.encode()
