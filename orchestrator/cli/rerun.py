from __future__ import annotations

from typing import Annotated

import typer

from orchestrator.cli.common import Name, connect
from orchestrator.errors import InputError


def rerun(
    name: Name,
    jobs: Annotated[list[str] | None, typer.Argument(help="Job ids, or their first characters.")] = None,
    gone: Annotated[bool, typer.Option("--gone", help="Each job whose deleted files the analysis needs.")] = False,
) -> None:
    """Run finished jobs again, and then all that follows from them."""
    from orchestrator.lifecycle import control

    if not jobs and not gone:
        raise InputError("give the ids of the jobs to run again, or --gone")
    _, store = connect()
    chosen = control.find_jobs(store, store.campaigns.get(name)["_id"], jobs or [])
    if gone:
        chosen += store.members.marked(name, "gone")
    count = control.rerun(store, name, chosen)
    print(
        f"{count} jobs are queued again. `hexworks pilot` or `feed` will work on them" if count else "No job has ended"
    )
