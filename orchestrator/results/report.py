"""A campaign as one self-contained HTML page."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined
lazy from matplotlib.figure import Figure

from orchestrator.campaign import Campaign
from orchestrator.dataset import Dataset
from orchestrator.host.workspace import Workspace
from orchestrator.models import Model
from orchestrator.results import readable, status
from orchestrator.store import Store
from orchestrator.store.base import now
from orchestrator.store.documents import CampaignDocument

_MOST_POINTS = 1000
_PROVENANCE = {
    "Engine": "engine",
    "Potential (SHA-256)": "potential_hash",
    "hexworks": "hexworks_version",
    "Source": "source",
    "Host": "host",
}


def _svg(figure: Figure) -> str:
    """As an address that holds it. Only what has very many points is drawn in pixels, at print resolution."""
    for axes in figure.axes:
        for each in axes.collections:
            colours = each.get_array()
            if max(np.size(each.get_offsets()) // 2, 0 if colours is None else colours.size) > _MOST_POINTS:
                each.set_rasterized(True)
        for line in axes.lines:
            line.set_rasterized(line.get_linestyle() == "None" and np.size(line.get_xdata()) > _MOST_POINTS)
    figure.savefig(file := io.BytesIO(), format="svg", dpi=300, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


def render(workspace: Workspace, store: Store, campaign: CampaignDocument, code: Campaign[Any] | None) -> bytes:
    """The page as the campaign now stands. Without its code, there are no figures and no methods."""
    tally = store.jobs.tally(campaign["_id"])
    models = [Model.from_document(each) for each in store.models.current(campaign)]
    data = Dataset(workspace, store, campaign)
    figures = code.figures(data, models) if code else ()
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.filters["table"], environment.tests["blank"] = readable.table, readable.is_blank
    page = environment.from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8")).render(
        row={**status.describe(workspace, store, campaign), "step": None},
        written=f"{now():%Y-%m-%d %H:%M} UTC",
        models=models,
        figures=[(caption, _svg(figure)) for caption, figure in figures],
        tables=[(title, list(rows)) for title, rows in code.tables(data, models) if rows] if code else [],
        methods=code.methods() if code else "",
        has_code=code is not None,
        trains=code is None or code.trains,
        corrections=tally["corrections"],
        provenance={label: [each for each in tally[field] if each[0]] for label, field in _PROVENANCE.items()},
        parameters=campaign["parameters"],
    )
    return page.encode()
