"""A campaign's finished jobs, as its `train` method sees them."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from orchestrator.errors import WorkError
from orchestrator.host import mpi
from orchestrator.host.files import digest, make_durable
from orchestrator.host.stored import StoredFiles
from orchestrator.host.workspace import Workspace
from orchestrator.store import Store
from orchestrator.store.documents import CampaignDocument
from orchestrator.store.values import decode

_FIRST_BATCH, _LARGEST_BATCH, _BATCH_BYTES = 16, 500, 2**26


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

    def samples(self, *roles: str, features: bool = True) -> Iterator[Sample]:
        """The samples with one of `roles`, or all of them. Without their `features`, they are read sooner."""
        name, store, files = self._campaign["_id"], self._store, StoredFiles(self._workspace)
        waiting, size = iter(store.results.analysed(self._campaign, roles, self.all_settings)), _FIRST_BATCH
        while batch := list(islice(waiting, size)):
            ids, largest = [job_id for job_id, _, _ in batch], 1
            jobs = {
                job["_id"]: job for job in store.jobs.find(ids, f"member.{name}", "result", "core_seconds", "folder")
            }
            entries = store.features.of(ids, values=features)
            for job_id, place, key in batch:
                try:
                    job, entry = jobs[job_id], next(each for each in entries[job_id] if each.key == key)
                    use, result = job["member"][name]["uses"][place], job["result"]
                except LookupError, StopIteration:
                    raise WorkError(f"{name} has changed while its samples were being read; read them again") from None
                values = decode(entry.values) if features else {}
                largest = max(largest, sum(getattr(each, "nbytes", 0) for each in values.values()))
                yield Sample(
                    job_id,
                    use["role"],
                    use["round"],
                    files.resolve(use["inputs"]),
                    decode(result),
                    values,
                    job["core_seconds"],
                    self._workspace.root / folder if (folder := job.get("folder")) else None,
                    use.get("parents", ()),
                )
            size = min(_LARGEST_BATCH, _BATCH_BYTES // largest + 1)

    def kept(self, key: object, make: Callable[[Path], None]) -> Path:
        """A folder that `make` has filled, once for each `key` of JSON values. It lasts as long as the campaign.

        A revision goes through the rounds again. If a fit were then made anew, and differed in its last digit, the
        jobs that read it would be other jobs.
        """
        folder = self._workspace.kept(self._campaign["_id"]) / digest(key)[:32]
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as staging:
                (made := Path(staging, "made")).mkdir()
                make(made)
                make_durable(made)
                with contextlib.suppress(OSError):  # Another worker was first.
                    made.rename(folder)
        return folder

    def parallel_map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """`function` of each item, spread over MPI ranks. Both must be picklable."""
        results: dict[int, R] = {}
        for index, value, error in mpi.run(self._workspace, self._hosts, function, items, self._code):
            if error:
                raise WorkError(error)
            results[index] = value
        return [results[index] for index in range(len(items))]
