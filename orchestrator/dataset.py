"""A campaign's finished jobs, as its `train` method sees them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from orchestrator.errors import WorkError
from orchestrator.host import mpi
from orchestrator.host.workspace import Workspace
from orchestrator.store import Store
from orchestrator.store.base import batches
from orchestrator.store.results import decode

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


class Dataset:
    """Streams samples in the order planned. Ingested runs with other settings are left out."""

    def __init__(
        self, workspace: Workspace, store: Store, name: str, last_round: int, hosts: Sequence[str] = ("localhost",)
    ) -> None:
        self._workspace, self._store, self._name, self._hosts = workspace, store, name, hosts
        self.round = last_round
        """The latest round whose jobs are here, counted from 0."""

    @cached_property
    def settings(self) -> dict[str, Any] | None:
        """The physics that the samples share."""
        return self._store.results.settings(self._name)

    def samples(self, *roles: str) -> Iterator[Sample]:
        """The samples with one of `roles`, or all of them."""
        member = f"member.{self._name}"
        condition: dict[str, Any] = {
            f"{member}.round": {"$lte": self.round},
            "$or": [{"provenance.source": {"$ne": "ingested"}}, {"settings": self.settings}],
        }
        if roles:
            condition[f"{member}.role"] = {"$in": roles}
        for ids in batches(self._store.results.reduced_ids(self._name, condition), 500):
            for job, features in self._store.results.with_features(ids):
                place = job["member"][self._name]
                folder = self._workspace.root / name if (name := job.get("folder")) else None
                yield Sample(
                    job["_id"],
                    place["role"],
                    place["round"],
                    job["inputs"],
                    job["result"],
                    decode(features),
                    job["core_seconds"],
                    folder,
                )

    def parallel_map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """`function` of each item, spread over MPI ranks. Both must be picklable."""
        results: dict[int, R] = {}
        for index, value, error in mpi.run(self._workspace, self._hosts, function, items):
            if error:
                raise WorkError(error)
            results[index] = value
        return [results[index] for index in range(len(items))]
