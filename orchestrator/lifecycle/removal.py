"""Giving up a campaign, or its bulk files. What another campaign uses stays."""

import contextlib
import shutil
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.host.files import files_in
from orchestrator.host.stored import StoredFiles, references
from orchestrator.host.workspace import Workspace
from orchestrator.lifecycle import control
from orchestrator.results.folder import exported, file_names
from orchestrator.store import Store
from orchestrator.store.documents import JobDocument


def _bytes(paths: Iterable[Path]) -> int:
    files = (file for path in paths for file in (files_in(path) if path.is_dir() else [path]))
    return sum(file.stat().st_size for file in files if file.exists())


def _remove_all(folders: Iterable[Path]) -> None:
    """Side by side, since each waits for the disk."""
    with ThreadPoolExecutor(16) as pool:
        pool.map(partial(shutil.rmtree, ignore_errors=True), folders)


def _bulk_paths(workspace: Workspace, jobs: Iterable[JobDocument]) -> list[Path]:
    return [workspace.root / (job["folder"] or "") / name for job in jobs for name in job["bulk"]]


def _delete_bulk(workspace: Workspace, store: Store, jobs: Sequence[JobDocument]) -> None:
    for batch in batched(jobs, 1000):
        for path in _bulk_paths(workspace, batch):
            path.unlink(missing_ok=True)
        store.storage.bulk_deleted(batch)


def _refuse_if_unplanned(store: Store, but: str | None = None) -> None:
    unplanned = [
        each["_id"] for each in store.campaigns.all(running=True) if each["phase"] == "plan" and not each["round"]
    ]
    unplanned += [seed.name for seed in store.queue.seeds() if seed.state != "FIZZLED"]
    if names := [name for name in unplanned if name != but]:
        raise InputError(
            f"nothing was removed, because {names[0]} has been added but not yet planned, and may need these files. "
            "Let a pilot plan it first"
        )


def drop_trajectories(workspace: Workspace, store: Store, name: str, job_ids: Sequence[str]) -> None:
    """Delete the bulk files of those jobs that every campaign has analysed, and that none wants to keep."""
    consenting = [each["_id"] for each in store.campaigns.all() if not each["parameters"]["keep_trajectories"]]
    if name in consenting:
        _delete_bulk(workspace, store, store.storage.with_bulk(name, consenting, job_ids))


@dataclass(frozen=True)
class Cleaning:
    """The bulk files that a campaign can give up."""

    workspace: Workspace
    store: Store
    name: str

    def _jobs(self) -> list[JobDocument]:
        return self.store.storage.with_bulk(self.store.campaigns.get(self.name)["_id"], [self.name])

    def preview(self) -> dict[str, int]:
        """How many `jobs`, `files` and `bytes` would go."""
        jobs = self._jobs()
        paths = [path for path in _bulk_paths(self.workspace, jobs) if path.exists()]
        return {"jobs": len(jobs), "files": len(paths), "bytes": _bytes(paths)}

    def carry_out(self) -> None:
        """Delete them."""
        _refuse_if_unplanned(self.store)
        _delete_bulk(self.workspace, self.store, self._jobs())


@dataclass(frozen=True)
class Deletion:
    """A campaign, with the jobs and files that only it has used."""

    workspace: Workspace
    store: Store
    name: str

    def _stored(self) -> list[Path]:
        own, others = (
            {each["sha256"] for inputs in self.store.storage.inputs(self.name, side) for each in references(inputs)}
            for side in (True, False)
        )
        return [self.workspace.kept(self.name), *map(StoredFiles(self.workspace).folder, own - others)]

    def _results(self) -> list[Path]:
        """Files that the user has put beside these stay."""
        folder = self.workspace.results(self.name)
        return [folder / each for each in file_names(self.store.models.names(self.name)) | exported(folder)]

    def preview(self) -> dict[str, float]:
        """The `jobs`, `core_seconds`, `models` and `bytes` that would go, and how many jobs are `shared`."""
        store, name = self.store, self.store.campaigns.get(self.name)["_id"]
        jobs = list(store.storage.sole_jobs(name))
        paths = [*(self.workspace.job_folder(job["_id"]) for job in jobs), *self._stored(), *self._results()]
        return {
            "jobs": len(jobs),
            "core_seconds": sum(job["core_seconds"] for job in jobs),
            "shared": store.storage.count_shared(name),
            "models": len(store.models.names(name)),
            "bytes": _bytes(paths),
        }

    def carry_out(self) -> None:
        """The campaign's document goes last, so that this can be run again if it is cut off."""
        store, name = self.store, self.name
        _refuse_if_unplanned(store, but=name)
        control.cancel(store, name)
        stored = self._stored()
        for batch in batched([job["_id"] for job in store.storage.sole_jobs(name)], 1000):
            _remove_all(map(self.workspace.job_folder, store.storage.delete(name, batch)))
        _remove_all(stored)
        for path in self._results():
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.workspace.results(name).rmdir()
        store.members.drop(name, None)
        store.storage.forget(name)
        store.models.delete(name)
        store.queue.delete_all(name)
        store.campaigns.delete(store.campaigns.get(name))
