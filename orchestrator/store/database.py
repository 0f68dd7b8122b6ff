"""Connecting, and setting up a new database."""

import contextlib
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from pymongo import MongoClient
from pymongo.database import Database
from pymongo.errors import OperationFailure, PyMongoError

from orchestrator import FORMAT
from orchestrator.errors import InputError, WorkError
from orchestrator.host.workspace import Workspace
from orchestrator.store import copy, migrations, ownership
from orchestrator.store.adapter.queue import Queue
from orchestrator.store.address import Address
from orchestrator.store.base import Patience, Table, journaled
from orchestrator.store.campaigns import Campaigns
from orchestrator.store.derived import Derived
from orchestrator.store.jobs import Jobs
from orchestrator.store.members import Members
from orchestrator.store.models import Models
from orchestrator.store.results import Results
from orchestrator.store.server import Server
from orchestrator.store.storage import Storage
from orchestrator.store.workers import Workers

WORKER_PATIENCE = 1800.0
"""Seconds that a worker waits for a database that has gone away."""
_HAND_OVER_PATIENCE = 60.0
_CONNECTIONS_PER_WORKER = 3
"""One to watch the server, one for its work, and one for a heartbeat that comes meanwhile."""
_SPARE_CONNECTIONS = 30


def connection(workspace: Workspace, writing: bool = True) -> tuple[str, dict[str, Any]]:
    """The database's name and MongoClient's arguments. Starts the embedded server if need be."""
    address = Address.of(workspace)
    if not address.embedded:
        return address.external()
    return address.name or "hexworks", Server(workspace).connection(writing)


def stock_launchpad(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """A FireWorks launchpad file. FireWorks prints `host` in its errors, so no secret goes there."""
    options = {key: value for key, value in options.items() if value is not None}
    # A short outage must not fizzle a Firework.
    options.setdefault("serverSelectionTimeoutMS", 120_000)
    return {"host": options.pop("host"), "name": name, "uri_mode": True, "mongoclient_kwargs": options}


def exists(workspace: Workspace) -> bool:
    """Whether there is a database to ask, without making one."""
    return not Address.of(workspace).embedded or (workspace.root / ".hexworks" / "password").exists()


def without_secrets(text: str, options: Mapping[str, Any]) -> str:
    """`text` without any password of `options`."""
    hidden = [str(value) for key, value in options.items() if "password" in key.lower() and value]
    for secret in [*hidden, *re.findall(r"password=([^&]+)", options["host"], re.IGNORECASE)]:
        text = text.replace(secret, "***")
    return text


def _client(options: Mapping[str, Any]) -> MongoClient[Any]:
    with warnings.catch_warnings(action="error"):  # pymongo only warns of a bad URI option.
        return MongoClient(**{"serverSelectionTimeoutMS": 5000, "tz_aware": True, **options})


class Store:
    """The collections of one database."""

    def __init__(self, db: Database[Any], patience: float = 10, workspace: Workspace | None = None) -> None:
        """Given its workspace, a store that waits for the embedded server also starts it again."""
        self.db, self.patience, self.workspace = journaled(db), Patience(patience), workspace
        self._opened_with: tuple[dict[str, Any], bool] | None = None
        self._moving = threading.Lock()
        if workspace and Address.of(workspace).embedded:
            self.patience.revive = partial(self._revive, workspace)
        self.campaigns = Campaigns(db, self.patience)
        self.jobs = Jobs(db, self.patience)
        self.members = Members(db, self.patience)
        self.features = Derived(db, self.patience, "features")
        self.sequels = Derived(db, self.patience, "sequels")
        self.models = Models(db, self.patience)
        self.results = Results(db, self.patience)
        self.storage = Storage(db, self.patience)
        self.queue = Queue(db, self.patience)
        self.workers = Workers(db, self.patience)

    @classmethod
    def open(cls, workspace: Workspace, patience: float = 10, writing: bool = True) -> Store:
        """Connect to the workspace's database, or raise an InputError that shows no password.

        Only its own workspace may open it for `writing`.
        """
        if writing and not workspace.is_writable:
            raise InputError(f"{workspace.root} cannot be written to, so only its results can be read")
        if workspace.is_submitted:
            patience = max(patience, _HAND_OVER_PATIENCE)
        name, options = connection(workspace, writing)
        try:
            store = cls(_client(options)[name], patience, workspace)
            store._opened_with = options, writing
            # An allocation may end between any two lines.
            opening = Patience(_HAND_OVER_PATIENCE if workspace.is_submitted else 0, store.patience.revive)
            meta = opening.run(lambda: store.db.meta.find_one({"_id": "format"}))
        except (PyMongoError, ValueError, TypeError, OSError, Warning) as error:
            refused = isinstance(error, OperationFailure) and error.code in (13, 18)
            reason = (
                "it refused the user name or password"
                if refused
                else re.split(r" \(configured|, Timeout", str(error))[0]
            )
            message = f"cannot use MongoDB at {options['host']}: {reason}. Check launchpad.yaml"
            raise InputError(without_secrets(message, options)) from None
        if meta and meta["format"] > FORMAT:
            raise InputError(f"the database has format {meta['format']}, from a newer hexworks; upgrade hexworks")
        if writing:
            opening.run(lambda: ownership.own(store.db, workspace, force=Address.of(workspace).embedded))
        if meta is None:
            store._set_up()
            store.db.meta.update_one({"_id": "format"}, {"$set": {"format": FORMAT}}, upsert=True)
        elif migrations.reached(meta) < FORMAT:
            migrations.migrate(store.db, workspace, store._set_up)
        copy.forbid_writes(store.db.client, options)
        return store

    def _tables(self) -> list[Table]:
        return [table for table in vars(self).values() if isinstance(table, Table)]

    def _revive(self, workspace: Workspace) -> None:
        server = Server(workspace)
        if not workspace.is_submitted:
            if workspace.is_writable and self.patience.seconds >= WORKER_PATIENCE:
                server.revive()
        elif self._opened_with:
            with contextlib.suppress(InputError, WorkError, OSError):
                self.follow()
        elif (record := server.mongod.record()) and not self._is_at(record["host"], record["port"]):
            # This connection is FireWorks' own, which cannot move. The pilot starts another worker.
            print("The database has moved to another node, so this worker ends.", file=sys.stderr)
            os.kill(os.getpid(), signal.SIGTERM)

    def _is_at(self, host: str, port: int) -> bool:
        return (host.lower(), port) in self.db.client.topology_description.server_descriptions()

    def follow(self) -> None:
        """In a submitted workspace, connect to the database where it is now: in an allocation, or in a fresh copy."""
        if not (self.workspace and self.workspace.is_submitted and self._opened_with):
            return
        with self._moving:
            before, writing = self._opened_with
            name, options = connection(self.workspace, writing)
            if options != before:
                threading.Thread(target=self.db.client.close, daemon=True).start()
                db = _client(options)[name]
                self.db, self._opened_with = journaled(db), (options, writing)
                for table in self._tables():
                    table.bind(db)
                copy.forbid_writes(db.client, options)

    def room_for_workers(self) -> int | None:
        """How many more workers the server admits, with room left for commands. None if it does not say."""
        try:
            status = self.patience.run(lambda: self.db.client.admin.command("serverStatus"))
        except OperationFailure:
            return None
        return max(0, int(status["connections"]["available"]) - _SPARE_CONNECTIONS) // _CONNECTIONS_PER_WORKER

    def _set_up(self) -> None:
        """Each index waits for the disk, so they are made side by side."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda table: table.set_up(), self._tables()))

    def version(self) -> str:
        """The server's."""
        return str(self.db.client.server_info()["version"])

    def close(self) -> None:
        """Close the connections."""
        self.db.client.close()
