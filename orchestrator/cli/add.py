from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.cli.common import CampaignFile, Overrides, connect

if TYPE_CHECKING:
    from orchestrator.host.workspace import Workspace
    from orchestrator.lifecycle.code import Loaded
    from orchestrator.store import Store


def add_loaded(loaded: Loaded) -> tuple[Workspace, Store, str]:
    """Everything is checked before the database is touched."""
    from orchestrator.lifecycle import control, definition, gates
    from orchestrator.steps import report

    planned = definition.check(loaded)
    workspace, store = connect(patient=True)
    campaign = control.register(store, loaded, planned)
    gates.advance(store, name := campaign["_id"])
    report.restore(workspace, store, store.campaigns.get(name))
    return workspace, store, name


def add_campaign(file: Path, overrides: list[str] | None) -> tuple[Workspace, Store, str]:
    """`add_loaded`, for a campaign file."""
    from orchestrator.host.workspace import Workspace
    from orchestrator.lifecycle import campaign_file

    return add_loaded(campaign_file.load(file, overrides or [], Workspace.find()))


def add(file: CampaignFile, overrides: Overrides = None) -> None:
    """Check a campaign file and add it, for pilots to work on."""
    _, store, name = add_campaign(file, overrides)
    if store.campaigns.get(name)["state"] == "completed":
        print(f"{name} is complete already; nothing was added")
    else:
        print(f"{name} is added. Work on it with `hexworks pilot` here, or `hexworks feed` on SLURM")
