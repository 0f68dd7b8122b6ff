"""The `jobs` collection: what is to run, what is running, and each outcome."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from pymongo import InsertOne, ReturnDocument, UpdateOne
from pymongo.errors import BulkWriteError

from orchestrator.store.base import Table, now, patient
from orchestrator.store.documents import Failure, JobDocument, JobState

_DUPLICATE_KEY = 11000
_OUTCOME = ("state", "reduced", "result", "corrections", "core_seconds", "provenance", "finished_at")


class Jobs(Table):
    """A job goes from waiting to running, then to done or failed. Done is final."""

    def set_up(self) -> None:
        """One index answers the gates and `totals` without reading a job. Recovery needs the running jobs."""
        self.db.jobs.create_index(["campaigns", "state", "reduced", ("estimate_seconds", -1), "core_seconds"])
        self.db.jobs.create_index("fw_id", partialFilterExpression={"state": "running"})

    @patient
    def add(self, name: str, jobs: Sequence[JobDocument]) -> None:
        """Make `jobs` members of a campaign. One that exists keeps its outcome and is not run again."""
        fields = {"state": True, f"member.{name}": True}
        known = {job["_id"]: job for job in self.db.jobs.find({"_id": {"$in": [job["_id"] for job in jobs]}}, fields)}
        writes: list[InsertOne[Any] | UpdateOne] = []
        for job in {job["_id"]: job for job in reversed(jobs)}.values():
            member, old = job["member"][name], known.get(job["_id"])
            if old is None:
                writes.append(InsertOne(job))
            elif old["member"].get(name, {}).get("revision", -1) != member["revision"]:
                changes: dict[str, Any] = {f"member.{name}": member}
                if old["state"] != "done":
                    fresh = [key for key in _OUTCOME if key in job] if job["state"] == "done" else []
                    changes |= {key: value for key, value in job.items() if key in ("inputs", *fresh)}
                writes.append(UpdateOne({"_id": job["_id"]}, {"$set": changes, "$addToSet": {"campaigns": name}}))
        try:
            if writes:
                self.db.jobs.bulk_write(writes[::-1], ordered=False)
        except BulkWriteError as error:
            if any(each["code"] != _DUPLICATE_KEY for each in error.details["writeErrors"]):
                raise
            self.add(name, jobs)  # Another campaign added some of them first.
        if done := [key for key, job in known.items() if job["state"] == "done"]:
            self.db.features.update_many({"_id": {"$in": done}}, {"$addToSet": {"campaigns": name}})

    @patient
    def drop_outdated(self, name: str, revision: int) -> None:
        """Take out of the campaign the jobs that only an earlier revision had. Their results stay."""
        outdated = {"campaigns": name, f"member.{name}.revision": {"$lt": revision}}
        while ids := [job["_id"] for job in self.db.jobs.find(outdated, {}).limit(5000)]:
            self.db.features.update_many({"_id": {"$in": ids}}, {"$pull": {"campaigns": name}})
            self.db.jobs.update_many(
                {"_id": {"$in": ids}}, {"$pull": {"campaigns": name}, "$unset": {f"member.{name}": 1}}
            )

    @patient
    def has_round(self, name: str, revision: int, round_: int) -> bool:
        """Whether this round added any job."""
        query = {"campaigns": name, f"member.{name}.revision": revision, f"member.{name}.round": round_}
        return self.db.jobs.find_one(query, {}) is not None

    def waiting(self, name: str) -> Iterator[JobDocument]:
        """With `engine` and `checkpoint_seconds` only. The longest come first, which packs best."""
        query = {"campaigns": name, "state": "waiting", "reduced": False}
        return self.db.jobs.find(query, {"engine": True, "checkpoint_seconds": True}, batch_size=5000)

    @patient
    def example(self, name: str) -> JobDocument | None:
        """A job that has yet to finish."""
        query = {"campaigns": name, "state": {"$in": ["running", "waiting"]}}
        found: JobDocument | None = self.db.jobs.find_one(query)
        return found

    @patient
    def claim(self, job_id: str, worker: str, fw_id: int, ranks: int) -> JobDocument | None:
        """Start a job, unless it is finished or someone else has it."""
        claimed: JobDocument | None = self.unjournaled.jobs.find_one_and_update(
            {"_id": job_id, "$or": [{"state": "waiting"}, {"state": "running", "worker": worker}]},
            {
                "$set": {
                    "state": "running",
                    "worker": worker,
                    "fw_id": fw_id,
                    "started_at": now(),
                    "provenance.ranks": ranks,
                }
            },
            return_document=ReturnDocument.AFTER,
        )
        return claimed

    @patient
    def finish(self, job_id: str, outcome: Mapping[str, Any], journaled: bool) -> bool:
        """Mark a job done. Returns False if another attempt, named by its `folder`, got there first."""
        jobs = (self.db if journaled else self.unjournaled).jobs
        return bool(
            jobs.update_one(
                {"_id": job_id, "$or": [{"state": {"$ne": "done"}}, {"folder": outcome["folder"]}]},
                {"$set": {**outcome, "state": "done", "finished_at": now()}, "$unset": {"failure": 1}},
            ).matched_count
        )

    @patient
    def fail(self, job_id: str, worker: str, outcome: Mapping[str, Any]) -> None:
        """Mark a job failed, if this worker still has it."""
        self.db.jobs.update_one(
            {"_id": job_id, "state": "running", "worker": worker},
            {"$set": {**outcome, "state": "failed", "finished_at": now()}},
        )

    @patient
    def running(self, fw_id: int | None = None) -> list[JobDocument]:
        """The jobs that are marked as running, in all campaigns or in one Firework."""
        query = {"state": "running", "fw_id": {"$gte": 0} if fw_id is None else fw_id}
        return list(self.db.jobs.find(query, {"inputs": False}))

    @patient
    def release(self, job: JobDocument, losses: int, seconds: float, failure: Failure | None) -> None:
        """Put a running job back to waiting, or give up on it with `failure`."""
        changes: dict[str, Any] = {"state": "waiting", "losses": losses, "core_seconds": job["core_seconds"] + seconds}
        if failure:
            changes |= {"state": "failed", "failure": failure, "finished_at": now()}
        self.db.jobs.update_one({"_id": job["_id"], "state": "running", "worker": job["worker"]}, {"$set": changes})

    @patient
    def retry(self, name: str) -> int:
        """Put the failed jobs back to waiting, and count them."""
        changes = {"$set": {"state": "waiting", "losses": 0, "retried": True}, "$unset": {"failure": 1}}
        return self.db.jobs.update_many({"campaigns": name, "state": "failed"}, changes).modified_count

    @patient
    def count(self, name: str, *states: JobState, limit: int = 0, since: datetime | None = None) -> int:
        """Jobs in any of `states`, up to `limit`, that finished at or after `since`."""
        query = {"campaigns": name, "state": {"$in": states}} | ({"finished_at": {"$gte": since}} if since else {})
        return self.db.jobs.count_documents(query, **({"limit": limit} if limit else {}))  # type: ignore[arg-type]

    @patient
    def any_outstanding(self, name: str) -> bool:
        """The gate's question, answered from the index alone."""
        query = {"campaigns": name, "state": {"$in": ["running", "waiting"]}}
        return self.db.jobs.find_one(query, {"_id": False, "state": True}) is not None

    @patient
    def count_unreduced(self, name: str, limit: int) -> int:
        """Done jobs without features, up to `limit`."""
        return self.db.jobs.count_documents({"campaigns": name, "state": "done", "reduced": False}, limit=limit)

    @patient
    def unreduced(self, name: str, limit: int) -> list[JobDocument]:
        """The next shard."""
        fields = dict.fromkeys(["campaigns", "kind", "inputs", "result", "folder"], True)
        return list(self.db.jobs.find({"campaigns": name, "state": "done", "reduced": False}, fields).limit(limit))

    @patient
    def mark_reduced(self, job_ids: Sequence[str]) -> None:
        """A crash may have undone a job's `finish` since Reduce read it. Such a job is left to run again."""
        self.db.jobs.update_many({"_id": {"$in": job_ids}, "state": "done"}, {"$set": {"reduced": True}})

    @patient
    def mark_unreadable(self, job_id: str, failure: Failure) -> None:
        """A done job whose files give no features has failed after all."""
        unreduced = {"_id": job_id, "state": "done", "reduced": False}
        self.db.jobs.update_one(unreduced, {"$set": {"state": "failed", "failure": failure}})

    @patient
    def totals(self, name: str) -> dict[str, dict[str, float]]:
        """By state: `jobs`, `core_seconds` and `estimate_seconds`."""
        sums = {key: {"$sum": f"${key}"} for key in ("core_seconds", "estimate_seconds")}
        pipeline: list[dict[str, Any]] = [
            {"$match": {"campaigns": name}},
            {"$group": {"_id": "$state", "jobs": {"$sum": 1}, **sums}},
        ]
        return {row.pop("_id"): row for row in self.group_jobs(pipeline)}

    @patient
    def failures(self, name: str, since: datetime | None = None) -> list[dict[str, Any]]:
        """By cause, commonest first: `jobs`, and one job's `message`, `job_id` and `folder`.

        With `since`, only jobs that failed for the first time since then.
        """
        query: dict[str, Any] = {"campaigns": name, "state": "failed"}
        query |= {"finished_at": {"$gte": since}, "retried": {"$ne": True}} if since else {}
        first = {
            "message": {"$first": "$failure.message"},
            "job_id": {"$first": "$_id"},
            "folder": {"$first": "$folder"},
        }
        pipeline: list[dict[str, Any]] = [
            {"$match": query},
            {"$group": {"_id": "$failure.cause", "jobs": {"$sum": 1}, **first}},
            {"$sort": {"jobs": -1, "_id": 1}},
        ]
        return [{"cause": row.pop("_id"), **row} for row in self.group_jobs(pipeline)]

    @patient
    def pace(self, kind: str) -> tuple[int, float]:
        """How many jobs of this kind were timed here, and their core-seconds per estimated second."""
        names = [campaign["_id"] for campaign in self.db.campaigns.find({"kind": kind}, {})]
        query = {"campaigns": {"$in": names}, "state": "done", "provenance.source": "run", "losses": 0}
        jobs = list(self.db.jobs.find(query, {"core_seconds": True, "estimate_seconds": True}).limit(2000))
        estimated = sum(job["estimate_seconds"] for job in jobs)
        return (len(jobs), sum(job["core_seconds"] for job in jobs) / estimated) if estimated else (0, 1.0)

    @patient
    def done_among(self, job_ids: Sequence[str]) -> set[str]:
        """Those of `job_ids` that are done."""
        return {job["_id"] for job in self.db.jobs.find({"_id": {"$in": job_ids}, "state": "done"}, {})}

    @patient
    def tally(self, name: str, field: str) -> list[tuple[Any, int]]:
        """The values of a field over the done jobs, commonest first. A list counts each entry."""
        pipeline: list[dict[str, Any]] = [
            {"$match": {"campaigns": name, "state": "done"}},
            {"$unwind": f"${field.split('.')[0]}"},
            {"$sortByCount": f"${field}"},
            {"$limit": 100},
        ]
        return [(row["_id"], row["count"]) for row in self.group_jobs(pipeline)]
