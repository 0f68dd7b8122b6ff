"""The Report step: write the models and the report, and end the campaign."""

import contextlib
from functools import partial
from typing import Any

from orchestrator.campaign import Campaign
from orchestrator.dataset import Dataset
from orchestrator.errors import InputError
from orchestrator.host.workspace import Workspace
from orchestrator.lifecycle import code, definition, transitions
from orchestrator.lifecycle.code import Loaded
from orchestrator.models import Model
from orchestrator.results.folder import exported, file_names, publish
from orchestrator.steps.worker import Worker
from orchestrator.store import Store
from orchestrator.store.documents import CampaignDocument
lazy from orchestrator.results.report import render


def report(worker: Worker, campaign: CampaignDocument, loaded: Loaded) -> None:
    """The models come first, so that a mistake in a figure cannot keep them from the user."""
    workspace, store = worker.workspace, worker.store
    publish(workspace, store, campaign)
    _publish_all(workspace, store, {**campaign, "state": "completed"}, loaded.campaign)
    transitions.complete(store, campaign)


def _publish_all(workspace: Workspace, store: Store, campaign: CampaignDocument, own: Campaign[Any] | None) -> None:
    export = None
    if own and own.defines("export"):
        models = [Model.from_document(each) for each in store.models.current(campaign)]
        export = partial(own.export, Dataset(workspace, store, campaign), models)
    publish(workspace, store, campaign, render(workspace, store, campaign, own), export)


def _code_that_ran(workspace: Workspace, campaign: CampaignDocument) -> Campaign[Any] | None:
    with contextlib.suppress(InputError):
        loaded = definition.load(workspace, campaign)
        if not campaign["code"] or campaign["code"]["models"] == loaded.code["models"]:
            return loaded.campaign
    return None


def page(workspace: Workspace, store: Store, campaign: CampaignDocument) -> bytes:
    """The report as the campaign stands. Code that cannot be imported, or that is not what ran, draws nothing."""
    drawing = _code_that_ran(workspace, campaign)
    with code.at_home(campaign["kind"], workspace.root):
        return render(workspace, store, campaign, drawing)


def restore(workspace: Workspace, store: Store, campaign: CampaignDocument) -> None:
    """Take outdated files out of results/NAME, and write again any that a complete campaign lacks."""
    if campaign["state"] == "completed":
        folder = workspace.results(campaign["_id"])
        names = file_names([model["name"] for model in store.models.current(campaign, arrays=False)])
        if not all((folder / name).exists() for name in names | exported(folder)):
            own = _code_that_ran(workspace, campaign)
            with code.at_home(campaign["kind"], workspace.root):
                _publish_all(workspace, store, campaign, own)
    elif not campaign["models"]:
        publish(workspace, store, campaign)
