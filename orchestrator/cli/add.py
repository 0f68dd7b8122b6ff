from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.cli.common import CampaignFile, Overrides, connect

if TYPE_CHECKING:
    from orchestrator.host.workspace import Workspace
    from orchestrator.store import Store


def add_campaign(file: Path, overrides: list[str] | None) -> tuple[Workspace, Store, str]:
    """Everything is checked before the database is touched."""
    from orchestrator.host.workspace import Workspace
    from orchestrator.lifecycle import campaign_file, control, gates

    workspace = Workspace.find()
    kind, study = campaign_file.load(file, overrides or [], workspace.root)
    digest = control.fingerprint(study, workspace.site)
    workspace, store = connect(patient=True)
    name = control.register(store, kind, study, digest)["_id"]
    gates.advance(store, name)
    return workspace, store, name


def add(file: CampaignFile, overrides: Overrides = None) -> None:
    """Check a campaign file and add it, for pilots to work on."""
    _, store, name = add_campaign(file, overrides)
    if store.campaigns.get(name)["state"] == "completed":
        print(f"{name} is complete already; nothing was added")
    else:
        print(f"{name} is added. Work on it with `hexworks pilot` here, or `hexworks feed` on SLURM")
