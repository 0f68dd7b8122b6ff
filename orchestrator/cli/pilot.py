from __future__ import annotations

from typing import Annotated

import typer

from orchestrator.cli.common import connect
from orchestrator.cli.progress import Progress
from orchestrator.cli.run import Workers


def pilot(
    workers: Workers = None,
    fw_id: Annotated[int | None, typer.Option("--fw_id", help="The Firework that `qlaunch -r` reserved.")] = None,
    first: Annotated[
        bool, typer.Option("--singleshot-first", help="For `qlaunch -r`, which looks for this word.")
    ] = False,
) -> None:
    """Fill this machine or allocation with work, and leave when no more can come."""
    from orchestrator.launch.pilot import Pilot

    workspace, store = connect(patient=True)
    working = Pilot(workspace, store, workers)
    with Progress(workspace, store, None) as progress:
        working.run(fw_id, progress)
    working.raise_problems()
    print(f"The pilot ran {working.launched} Fireworks on {sum(node.cores for node in working.nodes)} cores.")
