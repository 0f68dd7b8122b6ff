from __future__ import annotations

from orchestrator.cli.common import connect


def env() -> None:
    """Print shell exports. After eval "$(hexworks env)", lpad, rlaunch and qlaunch use this workspace."""
    from orchestrator.launch import fireworks_tools
    from orchestrator.store.server import Server

    workspace, _ = connect()
    if not workspace.is_submitted:
        Server(workspace).ensure_keeper()
    print(fireworks_tools.exports(workspace))
