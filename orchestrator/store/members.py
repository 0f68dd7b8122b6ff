"""Which campaigns use each job, and how far each has analysed it. These are fields of `jobs`."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import batched
from typing import Any, get_args

from pymongo import InsertOne, UpdateOne

from orchestrator.store.base import Table, by_id, in_parts, literal, now, patient, token, write_all
from orchestrator.store.documents import JobDocument, Mark, Membership, Use

_OUTCOME = ("state", "attempt", "result", "corrections", "core_seconds", "cpu_seconds", "provenance", "finished_at")
_FOR_ANALYSIS: tuple[str, ...] = (
    "kind",
    "engine",
    "campaigns",
    "marks",
    "state",
    "reduced",
    "attempt",
    "result",
    "folder",
    "files",
)
_FOR_ANALYSIS += ("losses", "finished_at", "core_seconds", "estimate_seconds", "checkpoint_seconds", "resources")
_WORKER_SECONDS = 5
_ALL_MARKS: tuple[Mark, ...] = get_args(Mark)


def _place(use: Use) -> str:
    return f"{use['round']:06d}/{use['order']}"


def joined(old: Membership | None, new: Membership) -> Membership:
    """Both, if they are of one revision.

    A use only repeats an earlier one if it has the same inputs, or if it would put one result in both
    a test set and another set.
    """
    if old is None or old["revision"] != new["revision"]:
        return new
    repeats, uses = {*old.get("repeats", ()), *new.get("repeats", ())}, list[Use]()
    for place, use in sorted({_place(use): use for use in [*new["uses"], *old["uses"]]}.items()):
        crosses = bool(uses) and uses[0]["role"].startswith("test") != use["role"].startswith("test")
        same = next((index for index, each in enumerate(uses) if use["inputs"] == each["inputs"]), None)
        if crosses or same is not None:
            repeats.add(place)
        else:
            uses.append(use)
        if same is not None and "parents" in use:
            uses[same] = {**uses[same], "parents": sorted({*uses[same].get("parents", ()), *use["parents"]})}
    both: Membership = {**old, "uses": uses, "role": uses[0]["role"], "round": uses[0]["round"]}
    both["parents"] = sorted({*old["parents"], *new["parents"]})
    if repeats:
        both["repeats"] = sorted(repeats)
    return both if both == old else {**both, "stamp": new["stamp"]}


def _marking(name: str, remove: Iterable[Mark], add: Iterable[Mark]) -> dict[str, Any]:
    kept = {"$setDifference": ["$marks", [f"{name}:{mark}" for mark in remove]]}
    return {"marks": {"$setUnion": [kept, [f"{name}:{mark}" for mark in add]]}}


def _sharing_keys(value: Any) -> Any:
    """The driver makes each key anew for each document, which is half of a shard's memory."""
    if isinstance(value, dict):
        return {sys.intern(key): _sharing_keys(each) for key, each in value.items()}
    return [_sharing_keys(each) for each in value] if isinstance(value, list) else value


def _marked(name: str, *marks: Mark) -> dict[str, Any]:
    return {"marks": {"$in": [f"{name}:{mark}" for mark in marks]}, "state": "done"}


class Members(Table):
    """A membership is only ever replaced by that of the same or a later revision."""

    def set_up(self) -> None:
        """Marks matter only once a job is done."""
        self.db.jobs.create_index("marks", partialFilterExpression={"state": "done"})

    @patient
    def add(self, name: str, jobs: Sequence[JobDocument], due: Sequence[Mark]) -> None:
        """Make `jobs` members of a campaign, with the marks `due`. One that exists keeps its outcome."""
        wanted: dict[str, JobDocument] = {}
        for job in jobs:
            first = wanted.setdefault(job["_id"], job)
            if first is not job:
                first["member"][name] = joined(first["member"][name], job["member"][name])
        while writes := list(self._changes(name, wanted, due)):
            if not write_all(self.db.jobs, writes) and all(isinstance(each, InsertOne) for each in writes):
                break

    def _changes(self, name: str, wanted: Mapping[str, JobDocument], due: Sequence[Mark]) -> Iterator[Any]:
        field = f"member.{name}"
        found = self.db.jobs.find({"_id": {"$in": list(wanted)}}, ["state", "resources", field])
        known = {job["_id"]: job for job in found}
        for key, job in wanted.items():
            old = known.get(key, {}).get("member", {}).get(name)
            member = joined(old, job["member"][name])
            marks: list[Mark] = [*due, "repeated"] if "repeats" in member else [*due]
            if key not in known:
                yield InsertOne({**job, "marks": [f"{name}:{mark}" for mark in marks]})
                continue
            if old and (old == member or (old["revision"] or 0) > (member["revision"] or 0)):
                continue
            changes: dict[str, Any] = {field: member, "inputs": job["inputs"]}
            if (state := known[key]["state"]) != "done" and job["state"] == "done":
                changes |= {each: value for each, value in job.items() if each in _OUTCOME}
            elif state == "failed" and not old:
                changes |= {"state": "waiting", "losses": 0, "attempt": None}
            if state != "done" and ("resources" in job or "resources" in known[key]):
                changes["resources"] = job.get("resources", {})
            if "provenance" not in changes:
                changes["provenance.engine_code"] = job["provenance"].get("engine_code", "")
            joining = {"campaigns": {"$setUnion": ["$campaigns", [name]]}, **_marking(name, _ALL_MARKS, marks)}
            unchanged = {"_id": key, "state": state, f"{field}.stamp": old and old["stamp"]}
            yield UpdateOne(unchanged, [{"$set": literal(changes) | joining}])

    @patient
    def carry(self, name: str, earlier: int | None, revision: int | None) -> None:
        """Give the first round's members of one revision to another, without their features."""
        field = f"member.{name}"
        bare = {key: f"$$this.{key}" for key in ("role", "round", "order", "inputs", "parents")}
        first = {"$filter": {"input": f"${field}.uses", "cond": {"$eq": ["$$this.round", 0]}}}
        changes = {f"{field}.revision": revision, f"{field}.stamp": token()}
        # What failed may have been `then`, which is asked again if it has not answered.
        unfollowed = {"$and": [{"$in": [f"{name}:failed", "$marks"]}, {"$not": [f"${field}.followed"]}]}
        marks = [_marking(name, ("failed", "gone"), each)["marks"] for each in (("features", "then"), ("features",))]
        more = {f"{field}.uses": {"$map": {"input": first, "in": bare}}, "marks": {"$cond": [unfollowed, *marks]}}
        members = {"campaigns": name, f"{field}.revision": earlier, f"{field}.round": 0}
        self.db.jobs.update_many(members, [{"$set": literal(changes) | more | {f"{field}.failure": "$$REMOVE"}}])

    @patient
    def drop(self, name: str, below: int | None) -> None:
        """Take out of the campaign the jobs that only revisions below this one had, or all. Their results stay."""
        outdated = {"campaigns": name} | ({f"member.{name}.revision": {"$lt": below}} if below else {})
        leaving = {
            "$pull": {"campaigns": name, "marks": {"$in": [f"{name}:{mark}" for mark in _ALL_MARKS]}},
            "$addToSet": {"former": name},
            "$unset": {f"member.{name}": 1},
        }
        while ids := [job["_id"] for job in self.db.jobs.find(outdated, {}).limit(5000)]:
            for derived in (self.db.features, self.db.sequels):
                derived.update_many({"job_id": {"$in": ids}, "campaigns": name}, {"$pull": {"campaigns": name}})
            self.db.jobs.update_many({"_id": {"$in": ids}, **outdated}, leaving)

    @patient
    def has_round(self, name: str, revision: int, round_: int) -> bool:
        """Whether this round added any job."""
        query = {"campaigns": name, f"member.{name}.revision": revision, f"member.{name}.uses.round": round_}
        return self.db.jobs.find_one(query, {}) is not None

    def own(self, name: str, revision: int) -> Iterator[JobDocument]:
        """The jobs of a revision, with what identifies them."""
        query = {"campaigns": name, f"member.{name}.revision": revision}
        fields = ["kind", "provenance", "state", "engine", "resources", f"member.{name}.uses"]
        return self.db.jobs.find(query, fields, batch_size=5000)

    @patient
    def count(self, name: str, *marks: Mark, limit: int = 0) -> int:
        """Done jobs with any of these marks, up to `limit`."""
        return self.db.jobs.count_documents(_marked(name, *marks), **({"limit": limit} if limit else {}))  # type: ignore[arg-type]

    @patient
    def is_overdue(self, name: str) -> bool:
        """Whether `then` is due for a job that did not just finish, whose worker is therefore not about to ask it."""
        earlier = {"finished_at": {"$lt": now() - timedelta(seconds=_WORKER_SECONDS)}}
        return self.db.jobs.find_one(_marked(name, "then") | earlier, {}) is not None

    @patient
    def marked(self, name: str, *marks: Mark, limit: int = 0) -> list[JobDocument]:
        """The same jobs, with what is needed to analyse them or to run them again."""
        fields = [f"member.{name}", "provenance.source", *_FOR_ANALYSIS]
        return [
            _sharing_keys(job) for job in self.db.jobs.find(_marked(name, *marks), fields, batch_size=500).limit(limit)
        ]

    @patient
    def remark(self, name: str, old: Sequence[Mark], new: Sequence[Mark], job_ids: Sequence[str] | None = None) -> int:
        """Give `new` marks in place of `old` to the done jobs that have one of those, or to `job_ids`. Counts them."""
        query = _marked(name, *old) if job_ids is None else {"_id": {"$in": job_ids}}
        changes: list[dict[str, Any]] = [{"$set": _marking(name, old, new)}, {"$unset": f"member.{name}.failure"}]
        return self.db.jobs.update_many(query, changes).modified_count

    @patient
    def record(self, name: str, outcomes: Sequence[tuple[JobDocument, Sequence[Mark], Mark | None]]) -> bool:
        """Store each job's membership as it now is, remove the first marks and add any other.

        Returns False if one was too late: its job has run again, or its membership has changed.
        """
        field, stamp, recorded = f"member.{name}", token(), 0
        alike: dict[tuple[tuple[Mark, ...], Mark | None], dict[str, JobDocument]] = defaultdict(dict)
        for job, met, new in outcomes:
            alike[tuple(met), new][job["_id"]] = job
        for (met, new), jobs in alike.items():
            changes = _marking(name, met, [new] if new else [])
            if "features" in met and new in (None, "assumed"):
                changes["reduced"] = True
            for part in in_parts({key: {**job["member"][name], "stamp": stamp} for key, job in jobs.items()}):
                read = {key: f"{jobs[key]['attempt']} {jobs[key]['member'][name]['stamp']}" for key in part}
                unchanged = {"$eq": [{"$concat": ["$attempt", " ", f"${field}.stamp"]}, by_id(read)]}
                current = {"_id": {"$in": list(part)}, "state": "done", "$expr": unchanged}
                recorded += self.db.jobs.update_many(current, [{"$set": {field: by_id(part), **changes}}]).matched_count
        for job, _, _ in outcomes:
            job["member"][name]["stamp"] = stamp
        return recorded == len(outcomes)

    @patient
    def rerun(self, jobs: Sequence[JobDocument], lost: bool = False) -> None:
        """Make finished jobs wait again, with every campaign's analysis due. `lost` counts against the machine."""
        for batch in batched(jobs, 5000):
            writes = []
            for job in batch:
                marks = [mark for mark in job["marks"] if mark.endswith(":repeated")]
                marks += [f"{name}:{mark}" for name in job["campaigns"] for mark in ("features", "then")]
                changes = {"state": "waiting", "reduced": False, "marks": marks, "provenance.source": "run"}
                changes |= {"losses": job["losses"] + 1} if lost else {"losses": 0, "core_seconds": 0.0}
                gone = [
                    "attempt",
                    "result",
                    "failure",
                    "files",
                    "bulk",
                    *(f"member.{name}.failure" for name in job["campaigns"]),
                ]
                current = {"_id": job["_id"], "state": job["state"], "attempt": job.get("attempt")}
                writes.append(UpdateOne(current, {"$set": changes, "$unset": dict.fromkeys(gone, 1)}))
            self.db.jobs.bulk_write(writes, ordered=False)
