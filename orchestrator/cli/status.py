import time
from typing import Annotated

import typer

from orchestrator.cli.common import Json, OptionalName, connect, print_json, print_status
from orchestrator.cli.progress import Progress
lazy from orchestrator.launch.submit import Chain
lazy from orchestrator.results.status import describe_all, has_work


def status(
    name: OptionalName = None,
    as_json: Json = False,
    watch: Annotated[bool, typer.Option("--watch", help="Follow until nothing is running.")] = False,
) -> None:
    """Show progress, failures by cause and the time left."""
    workspace, store = connect(patient=watch, writing=False)
    if watch:
        with Progress(workspace, store, name) as progress:
            while has_work(store, name):
                progress()
                time.sleep(5 if workspace.is_submitted else 1)
                store.follow()
    rows = describe_all(workspace, store, name)
    running = [row for row in rows if row["state"] == "running"]
    if running and workspace.is_submitted and (obstacle := Chain(workspace).obstacle(running[0]["name"])):
        for row in running:
            row["waiting_for"].append(obstacle)
    if as_json:
        print_json(rows)
    elif rows:
        print_status(rows)
    else:
        print("No campaigns yet. Try: hexworks run workflows/demo-vacancy.yaml")
