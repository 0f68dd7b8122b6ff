"""FireWorks' own collections, as far as we write to them.

Each of our Fireworks is a workflow of its own, so adding or requeueing one needs no lock.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

from pymongo import IndexModel

from orchestrator.host.workspace import WORKSPACE_VARIABLE
from orchestrator.store.adapter.tickets import HELD, OURS, SEEDS, Kind, Ticket, Wanted, task_name
from orchestrator.store.base import Table, now, patient, token

_CLAIM_ORDER = [("spec._priority", -1), ("created_on", 1)]
_CLAIM_INDEX = [("state", -1), *_CLAIM_ORDER]
_CAMPAIGN_INDEX = [("spec.campaign_name", 1), *_CLAIM_INDEX]


def _is_like(firework: Mapping[str, Any], spec: Mapping[str, Any]) -> bool:
    """Whether it is for the same workers, has never run, and its jobs are not thought to be much longer."""
    other = firework["spec"]
    if "jobs" not in other or firework["archived_launches"] or firework["launches"]:
        return False
    is_same = all(other.get(key) == spec.get(key) for key in ("engine", "resources", "_category", "_fworker"))
    return is_same and other["checkpoint_seconds"] <= 2 * spec["checkpoint_seconds"]


_KIND = ("engine", "resources", "campaign_name")
_KIND_INDEX = [*((f"spec.{key}", 1) for key in _KIND), *_CLAIM_ORDER]


class Queue(Table):
    """`fireworks`, `workflows` and `launches`."""

    def set_up(self) -> None:
        """The indexes that launching needs, and FireWorks' counters. Existing Fireworks are kept."""
        keys: dict[str, list[Any]] = {
            "fireworks": [_CLAIM_INDEX, _CAMPAIGN_INDEX, "launches", "updated_on", [("state", -1), ("_id", -1)]],
            "launches": ["fw_id", "state_history.reservation_id"],
            "workflows": ["nodes", [("state", -1), ("_id", -1)]],
        }
        special = {
            "fireworks": IndexModel("fw_id", unique=True),
            "launches": IndexModel("launch_id", unique=True),
            "workflows": IndexModel("locked", sparse=True),
        }
        for name, indexes in keys.items():
            self.db[name].create_indexes([special[name], *map(IndexModel, indexes)])
        # So that a pilot finds work for its gaps behind any number of Fireworks that do not fit.
        self.db.fireworks.create_index(_KIND_INDEX, partialFilterExpression={"state": "READY"})
        if self.db.fw_id_assigner.find_one() is None:
            counters = {"$setOnInsert": {"next_fw_id": 1, "next_launch_id": 1}}
            self.db.fw_id_assigner.update_one({"_id": -1}, counters, upsert=True)

    @patient
    def new_ids(self, count: int) -> range:
        """Firework ids that no one else has."""
        counter = self.db.fw_id_assigner
        first = counter.find_one_and_update({}, {"$inc": {"next_fw_id": count}})["next_fw_id"]  # type: ignore[index]
        return range(first, first + count)

    def add(self, campaign: str, task: str, specs: Mapping[int, Mapping[str, Any]], priority: int = 0) -> None:
        """Add a READY Firework and its workflow for each id in `specs`."""
        time, name = now(), f"{campaign} {task}"
        common = {"name": name, "state": "READY", "launches": [], "archived_launches": []}
        common |= {"created_on": time.isoformat(), "updated_on": time.isoformat()}
        shared: dict[str, Any] = {"campaign_name": campaign, "_tasks": [{"_fw_name": task_name(task)}]}
        shared["_launch_dir"] = f"${WORKSPACE_VARIABLE}/logs"
        if priority:
            shared["_priority"] = priority
        workflow = {"parent_links": {}, "metadata": {"campaign": campaign}, "state": "READY", "name": name}
        workflow |= {"created_on": time, "updated_on": time}  # type: ignore[dict-item]
        self._insert(
            [{**workflow, "links": {str(i): []}, "nodes": [i], "fw_states": {str(i): "READY"}} for i in specs],
            [{**common, "fw_id": i, "spec": {**shared, "fw_id": i, **spec}} for i, spec in specs.items()],
        )

    @patient
    def _insert(self, workflows: list[dict[str, Any]], fireworks: list[dict[str, Any]]) -> None:
        """Workflows first: a Firework can be claimed the moment that it exists."""
        for collection, documents in ((self.db.workflows, workflows), (self.db.fireworks, fireworks)):
            if "_id" in documents[0]:  # pymongo gave them ids on an earlier try, which may have got partway.
                ids = {each["_id"] for each in collection.find({"_id": {"$in": [d["_id"] for d in documents]}}, {})}
                documents = [each for each in documents if each["_id"] not in ids]
            if documents:
                collection.insert_many(documents)

    @patient
    def withdraw(self, campaign: str, before: int) -> None:
        """Delete the campaign's Simulate Fireworks that no one has started, if they are older than one Firework."""
        ready: dict[str, Any] = {"spec.campaign_name": campaign, "state": "READY", "spec.jobs": {"$exists": True}}
        ready["fw_id"] = {"$lt": before}
        self._delete(ready | {"archived_launches": []})
        # Those that recovery has put back may ask for resources that their jobs no longer do.
        is_put_back = {"$eq": [{"$max": "$archived_launches"}, "$spec._lost_launch"]}
        self._move(ready | {"spec._lost_launch": {"$exists": True}, "$expr": is_put_back}, "ARCHIVED")

    @patient
    def delete_all(self, campaign: str) -> None:
        """Remove every Firework of the campaign, with its launches."""
        self._delete({"spec.campaign_name": campaign})
        self._delete({**SEEDS, "spec.parameters.name": campaign})

    def _delete(self, query: Mapping[str, Any]) -> None:
        for batch in batched(self.db.fireworks.find(query, {"fw_id": True}), 5000):
            ids = [firework["fw_id"] for firework in batch]
            self.db.fireworks.delete_many({**query, "fw_id": {"$in": ids}})
            gone = list(set(ids).difference(self.db.fireworks.distinct("fw_id", {"fw_id": {"$in": ids}})))
            self.db.workflows.delete_many({"nodes": {"$in": gone}})
            self.db.launches.delete_many({"fw_id": {"$in": gone}})

    @patient
    def any_unfinished(self, campaign: str) -> bool:
        """Whether the campaign has a Firework that will run."""
        unfinished = {"state": {"$in": ["READY", "RESERVED", "RUNNING", "FIZZLED"]}, "spec.failure": None}
        waking = {"state": {"$in": ["READY", "RESERVED", "RUNNING"]}}
        return self.db.fireworks.find_one({"spec.campaign_name": campaign, "$or": [unfinished, waking]}, {}) is not None

    def _find(self, query: Mapping[str, Any]) -> list[Ticket]:
        return [Ticket.of(each) for each in self.db.fireworks.find(query).sort("fw_id")]

    @patient
    def count_held(self, campaign: str) -> int:
        """The campaign's Fireworks that its user has defused or paused."""
        return self.db.fireworks.count_documents({"spec.campaign_name": campaign, "state": {"$in": HELD}})

    @patient
    def of_jobs(self, campaign: str, *states: str) -> set[str]:
        """The jobs in the campaign's Fireworks that have one of these states."""
        found = self.db.fireworks.find({"spec.campaign_name": campaign, "state": {"$in": states}}, {"spec.jobs": True})
        return {job for firework in found for job in firework["spec"].get("jobs", ())}

    @patient
    def reserve(self, wanted: Wanted) -> Ticket | None:
        """Take the next READY Firework, the first half of FireWorks' own checkout."""
        reserving = {"$set": {"state": "RESERVED", "updated_on": now()}}
        ready = {**wanted.query(), "state": "READY"}
        found = self.unjournaled.fireworks.find_one_and_update(ready, reserving, sort=_CLAIM_ORDER)
        return found and Ticket.of(found)

    @patient
    def put_back(self, fw_id: int) -> None:
        """Undo `reserve`."""
        self.unjournaled.fireworks.update_one({"fw_id": fw_id, "state": "RESERVED"}, {"$set": {"state": "READY"}})

    @patient
    def find(self, fw_id: int) -> Ticket | None:
        """One Firework."""
        return next(iter(self._find({"fw_id": fw_id})), None)

    @patient
    def count_ready(self, wanted: Wanted, limit: int) -> int:
        """Up to `limit`."""
        return self.db.fireworks.count_documents({**wanted.query(), "state": "READY"}, limit=limit)

    @patient
    def ready_kinds(self, wanted: Wanted) -> dict[Kind, int]:
        """How many READY Fireworks there are of each kind, in the order in which the queue reaches the kinds."""
        ready = {**wanted.query(), "state": "READY", "$or": [OURS, {"spec.campaign_name": None}]}
        group = {"_id": {key: f"$spec.{key}" for key in _KIND}, "count": {"$sum": 1}}
        group |= {"priority": {"$max": "$spec._priority"}, "first": {"$min": "$fw_id"}}
        pipeline: list[dict[str, Any]] = [{"$match": ready}, {"$group": group}]
        counts: dict[Kind, int] = Counter()
        for row in self.db.fireworks.aggregate([*pipeline, {"$sort": {"priority": -1, "first": 1}}]):
            counts[Kind.of(row["_id"])] += row["count"]
        return counts

    @patient
    def in_hand(self) -> list[Ticket]:
        """Ours that are RESERVED or RUNNING."""
        fireworks = list(self.db.fireworks.find({"state": {"$in": ["RESERVED", "RUNNING"]}, **OURS}))
        last = [each["launches"][-1] for each in fireworks if each["state"] == "RESERVED" and each["launches"]]
        launches = list(self.db.launches.find({"launch_id": {"$in": last}})) if last else []
        reservations = {launch["fw_id"]: launch["state_history"][0].get("reservation_id") for launch in launches}
        return [Ticket.of(each, reservations.get(each["fw_id"])) for each in fireworks]

    @patient
    def seeds(self) -> list[Ticket]:
        """The campaign files that `lpad add` took, and that Plan has refused or not yet finished, newest first."""
        return self._find({**SEEDS, "state": {"$in": ["READY", "RESERVED", "RUNNING", "FIZZLED"]}})[::-1]

    @patient
    def note_failure(self, fw_id: int, reason: str) -> None:
        """Note why a Firework is about to fizzle for good, so that recovery lets it lie."""
        self.db.fireworks.update_one({"fw_id": fw_id}, {"$set": {"spec.failure": reason}})

    @patient
    def rerun_state(self, fw_id: int) -> str | None:
        """If this launch is one that `lpad rerun_fws` asked for: the state that the Firework had reached."""
        firework = self.db.fireworks.find_one(
            {"fw_id": fw_id}, ["spec.failure", "spec._lost_launch", "archived_launches"]
        )
        if firework and "failure" in firework["spec"]:
            self.db.fireworks.update_one({"fw_id": fw_id}, {"$unset": {"spec.failure": 1}})
            return "FIZZLED"
        last = firework and max(firework["archived_launches"], default=None)
        # A worker that was given up for lost may yet complete its launch.
        if not firework or last in (None, firework["spec"].get("_lost_launch")):
            return None
        completed = self.db.launches.find_one({"launch_id": last, "state": "COMPLETED"}, {})
        return "COMPLETED" if completed else None

    @patient
    def keep_jobs(self, fw_id: int, jobs: Sequence[str]) -> None:
        """A Firework that leaves some of its jobs to others lists only the rest."""
        self.unjournaled.fireworks.update_one({"fw_id": fw_id}, {"$set": {"spec.jobs": jobs}})

    @patient
    def merge(self, spec: Mapping[str, Any], own: Sequence[str], most_jobs: int, shares: int) -> list[str]:
        """Add to a Firework's `own` jobs those of the next that are like it, delete these, and return their jobs.

        It takes at most one of `shares` of the campaign's READY Fireworks. If it is cut short, recovery makes the
        reserved ones READY again, and a job that two Fireworks list still runs once.
        """
        fireworks = self.unjournaled.fireworks
        ready = {"spec.campaign_name": spec["campaign_name"], "state": "READY"}
        count = fireworks.count_documents(ready, limit=shares * (most_jobs // len(spec["jobs"]))) // shares
        if count < 2:  # Taking one would cost about as much as launching it.
            return []
        ids, in_line = [], ready | {"spec._priority": spec.get("_priority")}
        for other in fireworks.find(in_line).sort(_CLAIM_ORDER).limit(count):
            if _is_like(other, spec) and (most_jobs := most_jobs - len(other["spec"]["jobs"])) >= 0:
                ids.append(other["fw_id"])
        if not ids:
            return []
        taken: dict[str, Any] = {"state": "RESERVED", "spec._merging": token()}
        fireworks.update_many({"fw_id": {"$in": ids}, "state": "READY", "archived_launches": []}, {"$set": taken})
        taken["fw_id"] = {"$in": ids}
        others = list(fireworks.find(taken, ["spec.jobs"]))
        jobs = [job for other in others for job in other["spec"]["jobs"]]
        fireworks.update_one({"fw_id": spec["fw_id"]}, {"$set": {"spec.jobs": [*own, *jobs]}})
        self._delete(taken)
        return jobs

    @patient
    def lead_to(self, fw_id: int, folder: Path) -> None:
        """Make the launch's folder that of the run."""
        self.unjournaled.launches.update_many(
            {"fw_id": fw_id, "state": "RUNNING"}, {"$set": {"launch_dir": str(folder)}}
        )

    @patient
    def fizzled_by_accident(self, limit: int) -> list[int]:
        """Ours that fizzled with no job or step having failed."""
        query = {"state": "FIZZLED", "spec.failure": None, **OURS}
        return [firework["fw_id"] for firework in self.db.fireworks.find(query, {"fw_id": True}).limit(limit)]

    @patient
    def requeue(self, fw_ids: Sequence[int]) -> None:
        """Make Fireworks READY again, as `lpad rerun_fws` does, whatever lock a dead worker left."""
        lost = {"fw_id": {"$in": fw_ids}, "state": {"$in": ["RESERVED", "RUNNING", "FIZZLED"]}}
        launches = self.db.fireworks.distinct("launches", lost)
        self.db.launches.update_many({"launch_id": {"$in": launches}}, {"$set": {"state": "FIZZLED"}})
        self.db.fireworks.update_many(
            lost | {"launches": {"$ne": []}}, [{"$set": {"spec._lost_launch": {"$max": "$launches"}}}]
        )
        self._move(lost, "READY")

    @patient
    def release(self, campaign: str) -> None:
        """For a user who wants a campaign to go on: reignite what is held, and archive what has failed."""
        ours = {"spec.campaign_name": campaign}
        never_run = {"state": {"$in": HELD}, "launches": [], "archived_launches": []}
        self._move(ours | never_run, "READY")
        # A finished Firework that was defused would run its jobs again if it were reignited.
        self._move(ours | {"state": {"$in": HELD}}, "ARCHIVED")
        self.archive_failed(campaign)

    @patient
    def archive_failed(self, campaign: str) -> None:
        """Their work is being tried again, under other Fireworks."""
        self._move({"spec.campaign_name": campaign, "state": "FIZZLED", "spec.failure": {"$exists": True}}, "ARCHIVED")

    def _move(self, query: Mapping[str, Any], state: str) -> None:
        for batch in batched([each["fw_id"] for each in self.db.fireworks.find(query, {"fw_id": True})], 5000):
            self._set_workflows(batch, state)
            archived = {"$concatArrays": ["$archived_launches", "$launches"]}
            changes: dict[str, Any] = {"state": state, "archived_launches": archived, "launches": []}
            changes["updated_on"] = now().isoformat() if state == "READY" else now()
            stages: list[dict[str, Any]] = [{"$set": changes}, {"$unset": "spec._exception_details"}]
            self.db.fireworks.update_many({**query, "fw_id": {"$in": batch}}, stages)

    def _set_workflows(self, fw_ids: Sequence[int], state: str) -> None:
        states = {"$arrayToObject": [[{"k": {"$toString": {"$first": "$nodes"}}, "v": state}]]}
        changes: list[dict[str, Any]] = [
            {"$set": {"state": state, "fw_states": states, "updated_on": now()}},
            {"$unset": "locked"},
        ]
        self.db.workflows.update_many({"nodes": {"$in": fw_ids}}, changes)

    @patient
    def locked(self) -> list[Ticket]:
        """Ours whose workflow is locked."""
        ids = self.db.workflows.distinct("nodes", {"locked": True})
        return self._find({"fw_id": {"$in": ids}, **OURS}) if ids else []

    @patient
    def unlock(self, ticket: Ticket) -> None:
        """Remove a dead worker's lock, and bring the workflow up to date."""
        self._set_workflows([ticket.fw_id], ticket.state)

    def rename_refusals(self) -> None:
        """For the migration from format 1, which noted only why a campaign file was refused."""
        self.db.fireworks.update_many(
            {"spec.refused": {"$exists": True}, **OURS}, {"$rename": {"spec.refused": "spec.failure"}}
        )
