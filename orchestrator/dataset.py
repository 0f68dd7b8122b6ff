"""A campaign's finished jobs, as its `train` method sees them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from orchestrator.errors import WorkError
from orchestrator.host import mpi
from orchestrator.host.stored import StoredFiles
from orchestrator.host.workspace import Workspace
from orchestrator.store import Store
from orchestrator.store.base import batches
from orchestrator.store.documents import CampaignDocument
from orchestrator.store.values import decode

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Sample:
    """One finished job."""

    job_id: str
    role: str
    round: int
    inputs: dict[str, Any]
    result: dict[str, Any]
    features: dict[str, Any]
    core_seconds: float
    folder: Path | None
    """Where its files are, if it ran in this workspace and left any."""
    parents: Sequence[str] = ()
    """The ids of the jobs that it followed from."""


class Dataset:
    """Streams samples in the order planned. Ingested runs with other settings are left out."""

    def __init__(
        self,
        workspace: Workspace,
        store: Store,
        campaign: CampaignDocument,
        hosts: Sequence[str] = ("localhost",),
        code: object = None,
    ) -> None:
        """MPI ranks unpickle `code` first, so that they can import what the campaign's file defines."""
        self._workspace, self._store, self._campaign, self._hosts, self._code = workspace, store, campaign, hosts, code
        self.round = campaign["round"]
        """The latest round whose jobs are here, counted from 0."""

    @cached_property
    def all_settings(self) -> list[dict[str, Any]]:
        """The physics of each kind of sample, commonest first."""
        return self._store.results.settings(self._campaign["_id"])

    @property
    def settings(self) -> dict[str, Any] | None:
        """The physics that most samples share."""
        return next(iter(self.all_settings), None)

    def samples(self, *roles: str) -> Iterator[Sample]:
        """The samples with one of `roles`, or all of them."""
        name, store, files = self._campaign["_id"], self._store, StoredFiles(self._workspace)
        for batch in batches(store.results.analysed(self._campaign, roles, self.all_settings), 500):
            ids = [job_id for job_id, _, _ in batch]
            jobs = {
                job["_id"]: job for job in store.jobs.find(ids, f"member.{name}", "result", "core_seconds", "folder")
            }
            entries = store.features.of(ids)
            for job_id, place, key in batch:
                try:
                    job, features = jobs[job_id], next(each for each in entries[job_id] if each.key == key)
                    use, result = job["member"][name]["uses"][place], job["result"]
                except (LookupError, StopIteration):
                    raise WorkError(f"{name} has changed while its samples were being read; read them again") from None
                yield Sample(
                    job_id,
                    use["role"],
                    use["round"],
                    files.resolve(use["inputs"]),
                    decode(result),
                    decode(features.values),
                    job["core_seconds"],
                    self._workspace.root / folder if (folder := job.get("folder")) else None,
                    use.get("parents", ()),
                )

    def parallel_map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """`function` of each item, spread over MPI ranks. Both must be picklable."""
        results: dict[int, R] = {}
        for index, value, error in mpi.run(self._workspace, self._hosts, function, items, self._code):
            if error:
                raise WorkError(error)
            results[index] = value
        return [results[index] for index in range(len(items))]
