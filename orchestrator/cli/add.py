from pathlib import Path

from orchestrator.cli.common import CampaignFile, Overrides, conclude, connect
lazy from orchestrator.host.workspace import Workspace
lazy from orchestrator.lifecycle import campaign_file, control, definition, gates, notices
lazy from orchestrator.lifecycle.code import Loaded
lazy from orchestrator.steps import report
lazy from orchestrator.store import Store


def add_loaded(loaded: Loaded) -> tuple[Workspace, Store, str]:
    """Everything is checked before the database is touched."""
    return add_checked(loaded, definition.check(loaded))


def add_checked(loaded: Loaded, planned: str) -> tuple[Workspace, Store, str]:
    """`planned` is what `definition.check` gave."""
    notices.check(loaded.workspace)
    workspace, store = connect(patient=True)
    campaign = control.register(store, loaded, planned)
    gates.advance(store, name := campaign["_id"])
    report.restore(workspace, store, store.campaigns.get(name))
    return workspace, store, name


def add_campaign(file: Path, overrides: list[str] | None) -> tuple[Workspace, Store, str]:
    """`add_loaded`, for a campaign file."""
    return add_loaded(campaign_file.load(file, overrides or [], Workspace.find()))


def add(file: CampaignFile, overrides: Overrides = None) -> None:
    """Check a campaign file and add it, for pilots to work on."""
    workspace, store, name = add_campaign(file, overrides)
    if (campaign := store.campaigns.get(name))["state"] == "completed":
        print(f"{name} is complete already; nothing was added")
    elif campaign["paused"]:
        conclude(workspace, store, name)
    else:
        print(f"{name} is added. Work on it with `hexworks pilot` here, or `hexworks feed` or `submit` on SLURM")
