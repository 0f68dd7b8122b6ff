from __future__ import annotations

from orchestrator.cli.common import Name, connect


def retry(name: Name) -> None:
    """Queue the failed jobs again, and go on with a campaign that has stopped."""
    from orchestrator.lifecycle import control

    workspace, store = connect()
    count = control.retry(workspace, store, name)
    if store.campaigns.get(name)["state"] == "running":
        print(f"{name} goes on, with {count} failed jobs queued again. `hexworks pilot` or `feed` will work on it")
    else:
        print(f"{name} has nothing to retry")
