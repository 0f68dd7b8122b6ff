from __future__ import annotations

from orchestrator.cli.common import connect


def start() -> None:
    """Start the embedded MongoDB. Commands that need it do so themselves."""
    from orchestrator.store import database

    workspace, store = connect()
    name, options = database.connection(workspace)
    port = f":{options['port']}" if options["port"] else ""
    print(database.without_secrets(f"MongoDB {store.version()} at {options['host']}{port}, database {name}", options))


def stop() -> None:
    """Stop the embedded MongoDB, and recovery with it. The data stays."""
    from orchestrator.host.workspace import Workspace
    from orchestrator.store.server import Server

    print("Stopped." if Server(Workspace.find()).stop() else "It was not running.")
