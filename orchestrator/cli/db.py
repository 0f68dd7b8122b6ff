import os
import subprocess
from typing import Annotated

import typer

from orchestrator.cli.common import connect
lazy from orchestrator.host.workspace import Workspace
lazy from orchestrator.launch import fireworks_tools
lazy from orchestrator.launch.submit import Chain
lazy from orchestrator.store import Store, database, ownership
lazy from orchestrator.store.server import Server


def start() -> None:
    """Start the embedded MongoDB. Commands that need it do so themselves."""
    if (workspace := Workspace.find()).is_submitted and workspace.is_writable:
        Chain(workspace).return_to_login_node()
    workspace, store = connect(writing=False)
    name, options = database.connection(workspace)
    port = f":{options['port']}" if options["port"] else ""
    print(database.without_secrets(f"MongoDB {store.version()} at {options['host']}{port}, database {name}", options))


def stop(
    force: Annotated[bool, typer.Option("--force", help="The node that last ran it is down for good.")] = False,
) -> None:
    """Stop the embedded MongoDB, and recovery with it. The data stays."""
    print("Stopped." if Server(Workspace.find()).stop(force) else "It was not running.")


def adopt() -> None:
    """Make a server's database this workspace's, after the workspace has moved here with its runs/."""
    workspace, store = connect(writing=False)
    ownership.own(store.db, workspace, force=True)
    print(f"The database {store.db.name} belongs to {workspace.root}")


def execute(command: Annotated[list[str], typer.Argument(help="After --, such as: -- lpad get_fws")]) -> None:
    """Run a program with FireWorks' settings, and with the database up for as long as it runs."""
    Store.open(workspace := Workspace.of_launchpad())
    raise typer.Exit(subprocess.call(command, env={**os.environ, **fireworks_tools.environment(workspace)}))
