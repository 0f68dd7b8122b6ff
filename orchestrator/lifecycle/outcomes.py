"""Recording how jobs have ended.

Very short jobs are claimed in a group, under one attempt, and share one write to the database. Until then each
outcome is in a file, where recovery finds it if the worker is killed.
"""

import contextlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator.host.workspace import Workspace
from orchestrator.store import Store
from orchestrator.store.base import from_bson, to_bson

Outcomes = Mapping[str, Mapping[str, Any]]
"""The fields that each job gains, by its id."""


def record(store: Store, workspace: Workspace, attempt: str, outcomes: Outcomes, journaled: bool) -> set[str]:
    """Returns the jobs that have had no other attempt since. Of a done job, only the winner's folder stays."""
    won = store.jobs.finish(attempt, outcomes, journaled)
    for job_id, outcome in outcomes.items():
        if not outcome["folder"]:
            continue
        own = workspace.root / outcome["folder"]
        if job_id not in won:
            shutil.rmtree(own, ignore_errors=True)
        elif outcome["state"] == "done":
            for other in [each for each in own.parent.glob("*") if each != own]:
                shutil.rmtree(other, ignore_errors=True)
    return won


def _folder(workspace: Workspace) -> Path:
    return workspace.private / "unrecorded"


class Unrecorded:
    """The outcomes of one attempt that the database does not have yet."""

    def __init__(self, workspace: Workspace, fw_id: int, attempt: str) -> None:
        self._path, self._file = _folder(workspace) / f"{fw_id}-{attempt}", -1

    def add(self, job_id: str, outcome: Mapping[str, Any]) -> bool:
        """Returns False if the disk did not take it."""
        note = to_bson({job_id: outcome})
        try:
            if self._file < 0:
                self._path.parent.mkdir(exist_ok=True)
                self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            return os.write(self._file, note) == len(note)
        except OSError:
            return False

    def discard(self) -> None:
        """Once they are recorded."""
        if (file := self._file) >= 0:
            self._file = -1
            with contextlib.suppress(OSError):
                os.close(file)
            self._path.unlink(missing_ok=True)


def salvage(store: Store, fw_id: int) -> set[str]:
    """Record what a lost worker had finished under this Firework, and return those jobs."""
    saved: set[str] = set()
    if workspace := store.workspace:
        for path in _folder(workspace).glob(f"{fw_id}-*"):
            with contextlib.suppress(FileNotFoundError):
                outcomes = {key: each for note in from_bson(path.read_bytes()) for key, each in note.items()}
                saved |= record(store, workspace, path.name.partition("-")[2], outcomes, journaled=True)
                path.unlink()
    return saved
