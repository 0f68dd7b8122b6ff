import math
from typing import Annotated

import typer

from orchestrator.cli.common import Name, connect
from orchestrator.cli.submit import go_on, script_if_submitted
from orchestrator.errors import InputError
lazy from orchestrator.lifecycle import control


def retry(
    name: Name,
    max_core_hours: Annotated[float | None, typer.Option(help="A new limit, on all that it has used so far.")] = None,
) -> None:
    """Queue the failed jobs again, and go on with a campaign that has stopped."""
    if max_core_hours is not None and not 0 < max_core_hours < math.inf:
        raise InputError("--max-core-hours should be a number above 0")
    workspace, store = connect()
    script = script_if_submitted(workspace)
    count = control.retry(workspace, store, name, max_core_hours)
    if store.campaigns.get(name)["state"] != "running":
        print(f"{name} has nothing to retry")
    else:
        go_on(workspace, script, name, f"{name} goes on, with {count} failed jobs queued again")
