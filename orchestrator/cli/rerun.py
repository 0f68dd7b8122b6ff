from typing import Annotated

import typer

from orchestrator.cli.common import Name, connect
from orchestrator.cli.submit import go_on, script_if_submitted
from orchestrator.errors import InputError
lazy from orchestrator.lifecycle import control


def rerun(
    name: Name,
    jobs: Annotated[list[str] | None, typer.Argument(help="Job ids, or their first characters.")] = None,
    gone: Annotated[bool, typer.Option("--gone", help="Each job whose deleted files the analysis needs.")] = False,
) -> None:
    """Run finished jobs again, and then all that follows from them."""
    if not jobs and not gone:
        raise InputError("give the ids of the jobs to run again, or --gone")
    workspace, store = connect()
    script = script_if_submitted(workspace)
    chosen = control.find_jobs(store, store.campaigns.get(name)["_id"], jobs or [])
    if gone:
        chosen += store.members.marked(name, "gone")
    if count := control.rerun(store, name, chosen):
        go_on(workspace, script, name, f"{name} goes on, with {count} jobs queued again")
    else:
        print("No job has ended")
