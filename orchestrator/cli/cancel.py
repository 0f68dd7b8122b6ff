from __future__ import annotations

from orchestrator.cli.common import Name, connect


def cancel(name: Name) -> None:
    """Stop a campaign. What it has finished is kept."""
    from orchestrator.lifecycle import control

    stopped = control.cancel(connect()[1], name)
    print(f"{name} is cancelled. `hexworks retry {name}` resumes it" if stopped else f"{name} is complete already")
