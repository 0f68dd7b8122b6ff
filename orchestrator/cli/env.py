from orchestrator.cli.common import connect
lazy from orchestrator.launch import fireworks_tools
lazy from orchestrator.store.server import Server


def env() -> None:
    """Print shell exports. After eval "$(hexworks env)", lpad, rlaunch and qlaunch use this workspace."""
    workspace, _ = connect()
    if not workspace.is_submitted:
        Server(workspace).ensure_keeper()
    print(fireworks_tools.exports(workspace))
