from orchestrator.cli.common import Name, connect
lazy from orchestrator.launch.submit import Chain
lazy from orchestrator.lifecycle import control


def cancel(name: Name) -> None:
    """Stop a campaign. What it has finished is kept."""
    workspace, store = connect()
    stopped = control.cancel(store, name)
    if workspace.is_submitted:
        Chain(workspace).end_if_done(store)
    print(f"{name} is cancelled. `hexworks retry {name}` resumes it" if stopped else f"{name} is complete already")
