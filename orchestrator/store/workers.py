"""The `workers` collection, and the note that recovery keeps between its sweeps."""

import contextlib
import os
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import psutil
from pymongo.errors import DuplicateKeyError

from orchestrator.store.base import Table, patient
from orchestrator.store.documents import WorkerDocument


def machine() -> str:
    """The same for two processes exactly when they can see each other: one boot, one PID namespace."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")


def process_start(process: psutil.Process) -> float:
    """Seconds from boot, which a change of the clock does not move."""
    return process.create_time() - psutil.boot_time()


def live_process(pid: int, start: float) -> psutil.Process | None:
    """The process with this id and start time, unless it has ended."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        if abs(process_start(process) - start) < 0.1 and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None


class Workers(Table):
    """Times here are the server's, so the nodes' clocks need not agree."""

    def set_up(self) -> None:
        """A worker's document goes a day after its last beat."""
        self.db.workers.create_index("beat", expireAfterSeconds=86_400)

    @patient
    def beat(self, worker: WorkerDocument) -> None:
        """Show life, and say which Firework is in hand."""
        self.unjournaled.workers.update_one(
            {"_id": worker["_id"]}, {"$set": worker, "$currentDate": {"beat": True}}, upsert=True
        )

    @patient
    def holding(self, fw_ids: Sequence[int]) -> list[WorkerDocument]:
        """The workers that last said that they had one of these Fireworks."""
        return list(self.db.workers.find({"fw_id": {"$in": fw_ids}}))

    @patient
    def forget(self, fw_id: int) -> None:
        """Drop the workers that had this Firework."""
        self.db.workers.delete_many({"fw_id": fw_id})

    @patient
    def note(self, pilot: str, text: str) -> None:
        """Have `hexworks status` show a pilot's words for the next minute."""
        self.unjournaled.workers.update_one(
            {"_id": pilot}, {"$set": {"note": text}, "$currentDate": {"beat": True}}, upsert=True
        )

    @patient
    def notes(self) -> list[str]:
        """What live workers are waiting for."""
        recent = {"beat": {"$gte": self.clock() - timedelta(minutes=1)}, "note": {"$ne": ""}}
        return list(self.db.workers.distinct("note", recent))

    @patient
    def clock(self) -> datetime:
        """The server's time."""
        time: datetime = self.db.command("hello", codec_options=self.db.codec_options)["localTime"]
        return time

    @patient
    def take_sweep(self, at: datetime, seconds: float) -> dict[str, Any] | None:
        """The last sweep's note, or None if someone has swept in the last `seconds`."""
        due = {"_id": "sweep", "at": {"$lte": at - timedelta(seconds=seconds)}}
        with contextlib.suppress(DuplicateKeyError):
            return self.unjournaled.meta.find_one_and_update(due, {"$set": {"at": at}}, upsert=True) or {}
        return None

    @patient
    def save_suspects(self, suspects: dict[str, datetime]) -> None:
        """Leave the next sweep what looks lost, and since when."""
        self.unjournaled.meta.update_one({"_id": "sweep"}, {"$set": {"suspects": list(suspects.items())}})
