"""Numbered migrations. Each takes the database to the format in its name, once, under a lock.

A migration changes one document at a time, on condition of the format that it read, so one that is
killed is simply run again.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import psutil
from pymongo.database import Database
from pymongo.errors import DuplicateKeyError

from orchestrator import FORMAT
from orchestrator.errors import InputError
from orchestrator.host.workspace import Workspace
from orchestrator.store.base import Patience
from orchestrator.store.migrations import format_2
from orchestrator.store.server import Server
from orchestrator.store.workers import Workers, live_process, machine, process_start

MIGRATIONS: dict[int, Callable[[Database[Any], Workspace], Iterator[None]]] = {2: format_2.migrate}
"""Each yields after every batch, so that the lock can be renewed."""
LEASE_SECONDS = 60


def reached(meta: dict[str, Any]) -> int:
    """The format that the documents have. `format` is raised first, to keep older releases out."""
    return int(meta.get("migrating_from", meta["format"]))


def _is_alive(process: dict[str, Any], workers: Workers) -> bool:
    if process["machine"] == machine():
        return live_process(process["pid"], process["process_start"]) is not None
    return bool(workers.clock() - process["beat"] < timedelta(seconds=LEASE_SECONDS))


def _lock(db: Database[Any], workers: Workers, holder: dict[str, Any]) -> None:
    while True:
        with contextlib.suppress(DuplicateKeyError):
            db.meta.insert_one({**holder, "beat": workers.clock()})
            return
        if (other := db.meta.find_one({"_id": holder["_id"]})) and not _is_alive(other, workers):
            db.meta.delete_one(other)
        time.sleep(0.2)


def migrate(db: Database[Any], workspace: Workspace, set_up: Callable[[], None]) -> None:
    """Bring the database to FORMAT, or wait while someone else does."""
    workers = Workers(db, Patience(0))
    for worker in db.workers.find({"format": {"$lt": FORMAT}}):
        if _is_alive(worker, workers):
            raise InputError(
                f"an older hexworks is at work on this database (process {worker['pid']} on {worker['host']}). "
                "Stop its pilots and rlaunch, and try again; their jobs go on from where they were"
            )
    if workspace.is_writable:
        Server(workspace).replace_older_keeper()
    holder = {"_id": "migration", "machine": machine(), "pid": os.getpid()}
    holder["process_start"] = process_start(psutil.Process())
    _lock(db, workers, holder)
    try:
        while (have := reached(db.meta.find_one({"_id": "format"}) or {})) < FORMAT:
            db.meta.update_one({"_id": "format"}, {"$set": {"format": FORMAT, "migrating_from": have}})
            for _ in MIGRATIONS[have + 1](db, workspace):
                db.meta.update_one(holder, {"$currentDate": {"beat": True}})
            set_up()
            db.meta.update_one({"_id": "format"}, {"$set": {"migrating_from": have + 1}})
        db.meta.update_one({"_id": "format"}, {"$unset": {"migrating_from": 1}})
    finally:
        db.meta.delete_one(holder)
