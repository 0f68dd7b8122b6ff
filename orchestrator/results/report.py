"""A campaign as one self-contained HTML page."""

from __future__ import annotations

import base64
import io
import json
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import Environment, StrictUndefined

from orchestrator.campaign import instance
from orchestrator.dataset import Dataset
from orchestrator.host.files import write_atomically
from orchestrator.host.workspace import Workspace
from orchestrator.models import Model
from orchestrator.results import status
from orchestrator.store import Store
from orchestrator.store.base import now
from orchestrator.store.documents import CampaignDocument

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PROVENANCE = {
    "Engine version": "provenance.engine_version",
    "Potential (SHA-256)": "provenance.potential_hash",
    "hexworks": "provenance.hexworks_version",
    "Source": "provenance.source",
    "Host": "provenance.host",
}


def _png(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="png", dpi=110, pil_kwargs={"compress_level": 3})
    return base64.b64encode(file.getvalue()).decode()


def write(workspace: Workspace, store: Store, campaign: CampaignDocument, path: Path | None = None) -> Path:
    """Write the page as the campaign now stands, and return where."""
    name = campaign["_id"]
    study = instance(campaign["kind"], campaign["parameters"])
    models = [Model.from_document(each) for each in store.results.models(name, campaign["revision"])]
    data = Dataset(workspace, store, name, campaign["round"])
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    page = (
        Environment(autoescape=True, undefined=StrictUndefined)
        .from_string(template)
        .render(
            row={**status.describe(store, campaign), "step": None},
            written=f"{now():%Y-%m-%d %H:%M} UTC",
            models=[(model, json.dumps(model.card, indent=1, ensure_ascii=False)) for model in models],
            figures=[(caption, _png(figure)) for caption, figure in study.figures(data, models)],
            methods=study.methods(),
            corrections=store.jobs.tally(name, "corrections.cause"),
            provenance={label: store.jobs.tally(name, field) for label, field in _PROVENANCE.items()},
            parameters=json.dumps(campaign["parameters"], indent=1, ensure_ascii=False),
        )
    )
    if path is None:
        path = workspace.results(name) / "report.html"
        path.parent.mkdir(exist_ok=True)
    write_atomically(path, page.encode())
    return path
