"""The `jobs` collection: what is to run, what is running, and each outcome."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pymongo import ReturnDocument

from orchestrator.store.base import Table, by_id, in_parts, literal, now, patient
from orchestrator.store.documents import Failure, JobDocument, JobState

_TO_RUN: tuple[str, ...] = ("kind", "engine", "campaigns", "marks", "provenance")
_TO_RUN += ("attempt", "fw_id", "core_seconds", "losses", "retried", "resources")
_TALLIED = ("engine_version", "potential_hash", "hexworks_version", "source", "host")


class Jobs(Table):
    """A job goes from waiting to running, then to done or failed. Only its latest attempt can record an outcome."""

    def set_up(self) -> None:
        """One index answers the gates and `totals` without reading a job. Recovery needs the running jobs."""
        self.db.jobs.create_index(["campaigns", "state", ("estimate_seconds", -1), "core_seconds"])
        self.db.jobs.create_index("fw_id", partialFilterExpression={"state": "running"})

    @patient
    def find(self, job_ids: Sequence[str], *fields: str) -> list[JobDocument]:
        """Those that exist, with `fields` or with all."""
        return list(self.db.jobs.find({"_id": {"$in": job_ids}}, dict.fromkeys(fields, True) or None))

    @patient
    def starting_with(self, name: str, prefix: str) -> list[str]:
        """The campaign's jobs whose ids start so, up to two."""
        query = {"_id": {"$gte": prefix, "$lt": prefix + "g"}, "campaigns": name}
        return [job["_id"] for job in self.db.jobs.find(query, {}).limit(2)]

    @patient
    def families(self) -> list[str]:
        """Every `kind` that a job may have."""
        return list((self.db.meta.find_one({"_id": "kinds"}) or {}).get("kinds", []))

    @patient
    def add_family(self, family: str) -> None:
        """Before the first job of this `kind` is stored."""
        self.db.meta.update_one({"_id": "kinds"}, {"$addToSet": {"kinds": family}}, upsert=True)

    def waiting(self, name: str) -> Iterator[JobDocument]:
        """With only what decides their bundles. The longest come first, which packs best."""
        query = {"campaigns": name, "state": "waiting"}
        fields = ["engine", "resources", "estimate_seconds", "checkpoint_seconds"]
        return self.db.jobs.find(query, fields, batch_size=5000)

    @patient
    def longest_wait(self, name: str) -> JobDocument | None:
        """The waiting job that needs the most time to finish or to save its progress."""
        query = {"campaigns": name, "state": "waiting"}
        found: JobDocument | None = self.db.jobs.find_one(query, sort=[("checkpoint_seconds", -1)])
        return found

    @patient
    def claimable(self, job_ids: Sequence[str], name: str, revision: int) -> set[str]:
        """Those that are waiting, and that this revision of the campaign wants."""
        query = {"_id": {"$in": job_ids}, f"member.{name}.revision": revision, "state": "waiting"}
        return {job["_id"] for job in self.db.jobs.find(query, {})}

    @patient
    def claim(self, job_ids: Sequence[str], name: str, revision: int, start: Mapping[str, Any]) -> list[JobDocument]:
        """Start the `attempt` in `start` at those that are `claimable`, and return them."""
        ours = {"state": "running", "attempt": start["attempt"]}
        free = {f"member.{name}.revision": revision, "$or": [{"state": "waiting"}, ours]}
        changes = [{"$set": literal({**start, "state": "running", "started_at": now()})}]
        jobs, fields = self.unjournaled.jobs, [*_TO_RUN, f"member.{name}"]
        if len(job_ids) == 1:  # In one round trip.
            one = {"_id": job_ids[0], **free}
            job = jobs.find_one_and_update(one, changes, fields, return_document=ReturnDocument.AFTER)
            return [job] if job else []
        jobs.update_many({"_id": {"$in": job_ids}, **free}, changes)
        return list(jobs.find({"_id": {"$in": job_ids}, **ours}, fields, batch_size=len(job_ids) + 1, hint="_id_"))

    @patient
    def put_back(self, jobs: Sequence[JobDocument]) -> None:
        """Undo `claim`, for jobs of one attempt that have not started."""
        claimed = {"_id": {"$in": [job["_id"] for job in jobs]}, "state": "running", "attempt": jobs[0].get("attempt")}
        self.db.jobs.update_many(claimed, {"$set": {"state": "waiting"}})

    @patient
    def finish(self, attempt: str, outcomes: Mapping[str, Mapping[str, Any]], journaled: bool) -> set[str]:
        """Give each job the fields of its outcome, unless it has had another attempt. Returns those that took them."""
        jobs, won = (self.db if journaled else self.unjournaled).jobs, set[str]()
        for part in in_parts(outcomes):
            ours = {"_id": {"$in": list(part)}, "attempt": attempt}
            merged = {"$mergeObjects": ["$$ROOT", by_id(part)]}
            changes: list[dict[str, Any]] = [{"$unset": "failure"}, {"$replaceWith": merged}]
            is_whole = jobs.update_many(ours, changes).matched_count == len(part)
            won.update(part if is_whole else jobs.distinct("_id", ours))
        return won

    @patient
    def running(self, fw_id: int | None = None) -> list[JobDocument]:
        """The jobs that are marked as running, in all campaigns or in one Firework."""
        query = {"state": "running", "fw_id": {"$gte": 0} if fw_id is None else fw_id}
        return list(self.db.jobs.find(query, {"inputs": False, "member": False}))

    @patient
    def release(self, job: JobDocument, losses: int, seconds: float, failure: Failure | None) -> None:
        """Put a running job back to waiting, or give up on it with `failure`."""
        changes: dict[str, Any] = {"state": "waiting", "losses": losses, "core_seconds": job["core_seconds"] + seconds}
        if failure:
            changes |= {"state": "failed", "failure": failure, "finished_at": now()}
        self.db.jobs.update_one(
            {"_id": job["_id"], "state": "running", "attempt": job.get("attempt")}, {"$set": changes}
        )

    @patient
    def retry(self, name: str, job_ids: Sequence[str] | None = None) -> int:
        """Put the campaign's failed jobs back to waiting, or only those among `job_ids`, and count them."""
        query = {"campaigns": name, "state": "failed"} | ({} if job_ids is None else {"_id": {"$in": job_ids}})
        changes = {"$set": {"state": "waiting", "losses": 0, "retried": True}, "$unset": {"failure": 1, "attempt": 1}}
        return self.db.jobs.update_many(query, changes).modified_count

    @patient
    def count(self, name: str, *states: JobState, limit: int = 0) -> int:
        """Jobs in any of `states`, up to `limit`."""
        query = {"campaigns": name, "state": {"$in": states}}
        return self.db.jobs.count_documents(query, **({"limit": limit} if limit else {}))  # type: ignore[arg-type]

    @patient
    def any_outstanding(self, name: str) -> bool:
        """The gate's question, answered from the index alone."""
        query = {"campaigns": name, "state": {"$in": ["running", "waiting"]}}
        return self.db.jobs.find_one(query, {"_id": False, "state": True}) is not None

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
    def failures(self, name: str, of_analysis: bool = False) -> list[dict[str, Any]]:
        """By cause, commonest first: `jobs`, and one job's `message`, `job_id` and `folder`."""
        query: dict[str, Any] = {"campaigns": name, "state": "failed"}
        failure = "$failure"
        if of_analysis:
            query, failure = (
                {"marks": {"$in": [f"{name}:failed", f"{name}:gone"]}, "state": "done"},
                f"$member.{name}.failure",
            )
        first = {"message": f"{failure}.message", "job_id": "$_id", "folder": "$folder"}
        group = {
            "_id": f"{failure}.cause",
            "jobs": {"$sum": 1},
            **{key: {"$first": each} for key, each in first.items()},
        }
        pipeline: list[dict[str, Any]] = [{"$match": query}, {"$group": group}, {"$sort": {"jobs": -1, "_id": 1}}]
        return [{"cause": row.pop("_id"), **row} for row in self.group_jobs(pipeline)]

    @patient
    def pace(self, kind: str, engine: str) -> tuple[int, float]:
        """How many jobs of this kind and engine were timed here, and their core-seconds per estimated second."""
        names = [campaign["_id"] for campaign in self.db.campaigns.find({"kind": kind}, {})]
        query: dict[str, Any] = {"campaigns": {"$in": names}, "state": "done", "provenance.source": "run", "losses": 0}
        query["engine"] = engine
        jobs = list(self.db.jobs.find(query, {"core_seconds": True, "estimate_seconds": True}).limit(2000))
        estimated = sum(job["estimate_seconds"] for job in jobs)
        return (len(jobs), sum(job["core_seconds"] for job in jobs) / estimated) if estimated else (0, 1.0)

    @patient
    def tally(self, name: str) -> dict[str, list[tuple[Any, int]]]:
        """Over the done jobs, up to 100 values, commonest first, of `provenance`, `engine` and `corrections`."""
        engine = {"$concat": ["$engine", " ", "$provenance.engine_version"]}
        alike: dict[str, Any] = {key: f"$provenance.{key}" for key in _TALLIED}
        alike |= {"engine": engine, "corrections": "$corrections.cause"}
        pipeline: list[dict[str, Any]] = [
            {"$match": {"campaigns": name, "state": "done"}},
            {"$group": {"_id": alike, "jobs": {"$sum": 1}}},
        ]
        counts = {key: Counter[Any]() for key in alike}
        for row in self.group_jobs(pipeline):
            for key in (*_TALLIED, "engine"):
                counts[key][row["_id"].get(key)] += row["jobs"]
            for cause in row["_id"].get("corrections") or ():
                counts["corrections"][cause] += row["jobs"]
        return {key: each.most_common(100) for key, each in counts.items()}
