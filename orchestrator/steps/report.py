"""The Report step: write the models and the report, and end the campaign."""

from __future__ import annotations

import contextlib

from orchestrator.errors import InputError
from orchestrator.host.workspace import Workspace
from orchestrator.lifecycle import code, definition, transitions
from orchestrator.lifecycle.code import Loaded
from orchestrator.results.folder import file_names, publish
from orchestrator.steps.worker import Worker
from orchestrator.store import Store
from orchestrator.store.documents import CampaignDocument


def report(worker: Worker, campaign: CampaignDocument, loaded: Loaded) -> None:
    """The models come first, so that a mistake in a figure cannot keep them from the user."""
    from orchestrator.results.report import render

    workspace, store = worker.workspace, worker.store
    publish(workspace, store, campaign)
    publish(workspace, store, campaign, render(workspace, store, {**campaign, "state": "completed"}, loaded.campaign))
    transitions.complete(store, campaign)


def page(workspace: Workspace, store: Store, campaign: CampaignDocument) -> bytes:
    """The report as the campaign stands. Code that cannot be imported, or that is not what ran, draws nothing."""
    from orchestrator.results.report import render

    drawing = None
    with contextlib.suppress(InputError):
        loaded = definition.load(workspace, campaign)
        if not campaign["code"] or campaign["code"]["models"] == loaded.code["models"]:
            drawing = loaded.campaign
    with code.at_home(campaign["kind"], workspace.root):
        return render(workspace, store, campaign, drawing)


def restore(workspace: Workspace, store: Store, campaign: CampaignDocument) -> None:
    """Take outdated files out of results/NAME, and write again any that a complete campaign lacks."""
    if campaign["state"] == "completed":
        names = file_names([model["name"] for model in store.models.current(campaign, arrays=False)])
        if not all((workspace.results(campaign["_id"]) / name).exists() for name in names):
            publish(workspace, store, campaign, page(workspace, store, campaign))
    elif not campaign["models"]:
        publish(workspace, store, campaign)
