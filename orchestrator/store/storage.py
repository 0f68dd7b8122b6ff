"""Which jobs, and so which files, can be given up."""

from collections.abc import Iterator, Sequence
from itertools import batched

from orchestrator.store.base import Table, patient
from orchestrator.store.documents import JobDocument


def _only(*names: str) -> dict[str, object]:
    return {"$not": {"$elemMatch": {"$nin": names}}}


class Storage(Table):
    """For `delete`, `clean` and `keep_trajectories`."""

    def _sole(self, name: str) -> dict[str, object]:
        return {"$or": [{"campaigns": name}, {"former": name}], "campaigns": _only(name), "former": _only(name)}

    def sole_jobs(self, name: str) -> Iterator[JobDocument]:
        """Those that only this campaign has ever used, with their state."""
        return self.db.jobs.find(self._sole(name), ["state", "folder", "core_seconds"], batch_size=5000)

    @patient
    def count_shared(self, name: str) -> int:
        """The campaign's jobs that another has used too."""
        return self.db.jobs.count_documents({"campaigns": name, "$nor": [self._sole(name)]})

    def inputs(self, name: str, own: bool) -> Iterator[object]:
        """The inputs of all uses of those jobs, or of all other jobs, and those that `then` has given for them."""
        query = self._sole(name) if own else {"$nor": [self._sole(name)]}
        for batch in batched(self.db.jobs.find(query, ["inputs", "member"], batch_size=5000), 5000):
            yield from batch
            yield from self.db.sequels.find({"job_id": {"$in": [job["_id"] for job in batch]}})

    @patient
    def delete(self, name: str, job_ids: Sequence[str]) -> list[str]:
        """Remove those of the jobs that are still the campaign's alone, with what was derived. Returns their ids."""
        self.db.jobs.delete_many({"_id": {"$in": job_ids}, **self._sole(name)})
        gone = list(set(job_ids).difference(self.db.jobs.distinct("_id", {"_id": {"$in": job_ids}})))
        for derived in (self.db.features, self.db.sequels):
            derived.delete_many({"job_id": {"$in": gone}})
        return gone

    @patient
    def forget(self, name: str) -> None:
        """Leave no note that the campaign once used a job."""
        self.db.jobs.update_many({"former": name}, {"$pull": {"former": name}})

    @patient
    def with_bulk(
        self, name: str, consenting: Sequence[str], job_ids: Sequence[str] | None = None
    ) -> list[JobDocument]:
        """The campaign's done jobs with bulk files that no analysis awaits, and that only `consenting` ones use."""
        due = [f"{each}:{mark}" for each in consenting for mark in ("features", "then", "failed")]
        query = {"state": "done", "bulk.0": {"$exists": True}, "campaigns": _only(*consenting), "marks": {"$nin": due}}
        ours = {"$or": [{"campaigns": name}, {"former": name}]} if job_ids is None else {"_id": {"$in": job_ids}}
        return list(self.db.jobs.find(query | ours, ["folder", "bulk", "attempt"]))

    @patient
    def bulk_deleted(self, jobs: Sequence[JobDocument]) -> None:
        """Note that these attempts have none left."""
        attempts = {"_id": {"$in": [job["_id"] for job in jobs]}, "attempt": {"$in": [job["attempt"] for job in jobs]}}
        self.db.jobs.update_many(attempts, {"$set": {"bulk": []}})
