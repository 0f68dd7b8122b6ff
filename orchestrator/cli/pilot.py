from collections.abc import Callable
from typing import Annotated

import typer

from orchestrator.cli.common import connect
from orchestrator.cli.progress import Progress
from orchestrator.cli.run import Workers
lazy from orchestrator.host.workspace import Workspace
lazy from orchestrator.launch.pilot import Pilot
lazy from orchestrator.launch.submit_link import Link
lazy from orchestrator.store import Store


def pilot(
    workers: Workers = None,
    fw_id: Annotated[int | None, typer.Option("--fw_id", help="The Firework that `qlaunch -r` reserved.")] = None,
    first: Annotated[
        bool, typer.Option("--singleshot-first", help="For `qlaunch -r`, which looks for this word.")
    ] = False,
    submitted: Annotated[bool, typer.Option("--submitted", hidden=True)] = False,
) -> None:
    """Fill this machine or allocation with work, and leave when no more can come."""

    def work(store: Store, watch: Callable[[Pilot], None] = lambda _: None) -> None:
        working = Pilot(workspace, store, workers)

        def tick() -> None:
            watch(working)
            progress()

        with Progress(workspace, store, None) as progress:
            watch(working)
            working.run(fw_id, tick)
        working.raise_problems()
        print(f"The pilot ran {working.launched} Fireworks on {sum(node.cores for node in working.nodes)} cores.")

    workspace = Workspace.find()
    if submitted:
        Link(workspace).serve(work)
    else:
        work(connect(patient=True)[1])
