"""FireWorks' own collections, as far as we write to them.

Each of our Fireworks is a workflow of its own, so adding or requeueing one needs no lock.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pymongo import IndexModel

from orchestrator.host.workspace import WORKSPACE_VARIABLE
from orchestrator.store.base import Table, batches, now, patient

TASK_MODULE = "orchestrator.tasks"
_OURS = {"spec._tasks._fw_name": {"$regex": rf"^\{{\{{{TASK_MODULE}\."}}
SEEDS = {"spec.campaign_name": None, **_OURS}
"""The Fireworks that `lpad add` makes of campaign files."""
_CLAIM_ORDER = [("spec._priority", -1), ("created_on", 1)]
_CLAIM_INDEX = [("state", -1), *_CLAIM_ORDER]
_CAMPAIGN_INDEX = [("spec.campaign_name", 1), *_CLAIM_INDEX]
Firework = dict[str, Any]


def task_name(task: str) -> str:
    """The `_fw_name` by which FireWorks imports one of our Firetasks."""
    return f"{{{{{TASK_MODULE}.{task}}}}}"


def worker_query(fworker: Mapping[str, Any]) -> dict[str, Any]:
    """The Fireworks that a worker with this my_fworker.yaml may run, as FWorker.query has it."""
    query: dict[str, Any] = {**json.loads(fworker["query"]), "spec._fworker": {"$in": [None, fworker["name"]]}}
    if category := fworker["category"]:
        names = [category] if isinstance(category, str) else category
        query["spec._category"] = {"$exists": False} if category == "__none__" else {"$in": names}
    return query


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
        if self.db.fw_id_assigner.find_one() is None:
            counters = {"$setOnInsert": {"next_fw_id": 1, "next_launch_id": 1}}
            self.db.fw_id_assigner.update_one({"_id": -1}, counters, upsert=True)

    @patient
    def new_ids(self, count: int) -> range:
        """Firework ids that no one else has."""
        counter = self.db.fw_id_assigner
        first = counter.find_one_and_update({}, {"$inc": {"next_fw_id": count}})["next_fw_id"]  # type: ignore[index]
        return range(first, first + count)

    @patient
    def launches_so_far(self) -> int:
        """Rises whenever a Firework starts."""
        return sum(counter["next_launch_id"] for counter in self.db.fw_id_assigner.find())

    def add(self, campaign: str, task: str, specs: Mapping[int, Mapping[str, Any]]) -> None:
        """Add a READY Firework and its workflow for each id in `specs`."""
        time, name = now(), f"{campaign} {task}"
        common = {"name": name, "state": "READY", "launches": [], "archived_launches": []}
        common |= {"created_on": time.isoformat(), "updated_on": time.isoformat()}
        shared = {"campaign_name": campaign, "_tasks": [{"_fw_name": task_name(task)}]}
        shared["_launch_dir"] = f"${WORKSPACE_VARIABLE}/logs"
        workflow = {"parent_links": {}, "metadata": {"campaign": campaign}, "state": "READY", "name": name}
        workflow |= {"created_on": time, "updated_on": time}  # type: ignore[dict-item]
        self._insert(
            [{**workflow, "links": {str(i): []}, "nodes": [i], "fw_states": {str(i): "READY"}} for i in specs],
            [{**common, "fw_id": i, "spec": {**shared, "fw_id": i, **spec}} for i, spec in specs.items()],
        )

    @patient
    def _insert(self, workflows: list[dict[str, Any]], fireworks: list[Firework]) -> None:
        """Workflows first: a Firework can be claimed the moment that it exists."""
        for collection, documents in ((self.db.workflows, workflows), (self.db.fireworks, fireworks)):
            if "_id" in documents[0]:  # pymongo gave them ids on an earlier try, which may have got partway.
                ids = {each["_id"] for each in collection.find({"_id": {"$in": [d["_id"] for d in documents]}}, {})}
                documents = [each for each in documents if each["_id"] not in ids]
            if documents:
                collection.insert_many(documents)

    @patient
    def withdraw(self, campaign: str) -> None:
        """Delete the campaign's Simulate Fireworks that no one has started."""
        ready = {"spec.campaign_name": campaign, "state": "READY", "spec.jobs": {"$exists": True}}
        for batch in batches(self.db.fireworks.find(ready, {"fw_id": True}), 5000):
            ids = [firework["fw_id"] for firework in batch]
            self.db.fireworks.delete_many({"fw_id": {"$in": ids}, "state": "READY"})
            taken = self.db.fireworks.distinct("fw_id", {"fw_id": {"$in": ids}})
            self.db.workflows.delete_many({"nodes": {"$in": list(set(ids) - set(taken))}})

    @patient
    def any_unfinished(self, campaign: str) -> bool:
        """Whether the campaign has a Firework that will run, or that its user is holding back."""
        states = ["READY", "RESERVED", "RUNNING", "FIZZLED", "PAUSED", "DEFUSED"]
        return self.db.fireworks.find_one({"spec.campaign_name": campaign, "state": {"$in": states}}, {}) is not None

    @patient
    def reserve(self, query: Mapping[str, Any]) -> Firework | None:
        """Take the next READY Firework, the first half of FireWorks' own checkout."""
        found: Firework | None = self.unjournaled.fireworks.find_one_and_update(
            {**query, "state": "READY"},
            {"$set": {"state": "RESERVED", "updated_on": now()}},
            {"_id": False, "fw_id": True, "spec": True, "launches": True},
            sort=_CLAIM_ORDER,
        )
        return found

    @patient
    def put_back(self, fw_id: int) -> None:
        """Undo `reserve`."""
        self.unjournaled.fireworks.update_one({"fw_id": fw_id, "state": "RESERVED"}, {"$set": {"state": "READY"}})

    @patient
    def find(self, fw_id: int) -> Firework | None:
        """One Firework."""
        found: Firework | None = self.db.fireworks.find_one({"fw_id": fw_id})
        return found

    @patient
    def count(self, states: Sequence[str], query: Mapping[str, Any], limit: int) -> int:
        """Fireworks in `states` that match, up to `limit`."""
        return self.db.fireworks.count_documents({**query, "state": {"$in": states}}, limit=limit)

    @patient
    def in_hand(self) -> list[Firework]:
        """Ours that are RESERVED or RUNNING. One that qlaunch reserved has its SLURM `reservation`."""
        fields = dict.fromkeys(["fw_id", "state", "launches", "updated_on"], True)
        fireworks = list(self.db.fireworks.find({"state": {"$in": ["RESERVED", "RUNNING"]}, **_OURS}, fields))
        reserved = {
            each["launches"][-1]: each for each in fireworks if each["state"] == "RESERVED" and each["launches"]
        }
        for launch in self.db.launches.find({"launch_id": {"$in": list(reserved)}}) if reserved else []:
            reserved[launch["launch_id"]]["reservation"] = launch["state_history"][0].get("reservation_id")
        return fireworks

    @patient
    def fizzled(self, limit: int) -> list[int]:
        """Ours that fizzled, other than campaign files that were refused."""
        query = {"state": "FIZZLED", "spec.refused": {"$exists": False}, **_OURS}
        return [firework["fw_id"] for firework in self.db.fireworks.find(query, {"fw_id": True}).limit(limit)]

    @patient
    def refuse(self, fw_id: int, reason: str) -> None:
        """Note why a campaign file was refused, so that recovery lets its Firework lie."""
        self.db.fireworks.update_one({"fw_id": fw_id}, {"$set": {"spec.refused": reason}})

    @patient
    def seeds(self) -> list[Firework]:
        """The campaign files that `lpad add` took, and that Plan has refused or not yet finished."""
        states = {"$in": ["READY", "RESERVED", "RUNNING", "FIZZLED"]}
        return list(self.db.fireworks.find({**SEEDS, "state": states}).sort("fw_id", -1))

    @patient
    def requeue(self, fw_ids: Sequence[int]) -> None:
        """Make Fireworks READY again, as `lpad rerun_fws` does, whatever lock a dead worker left."""
        lost = {"fw_id": {"$in": fw_ids}, "state": {"$in": ["RESERVED", "RUNNING", "FIZZLED"]}}
        if not (fw_ids := self.db.fireworks.distinct("fw_id", lost)):
            return
        self.db.launches.update_many(lost, {"$set": {"state": "FIZZLED"}})
        self._set_workflows(fw_ids, "READY")
        archived = {"$concatArrays": ["$archived_launches", "$launches"]}
        changes = {"state": "READY", "archived_launches": archived, "launches": [], "updated_on": now().isoformat()}
        self.db.fireworks.update_many(lost, [{"$set": changes}, {"$unset": "spec._exception_details"}])

    def _set_workflows(self, fw_ids: Sequence[int], state: str) -> None:
        states = {"$arrayToObject": [[{"k": {"$toString": {"$first": "$nodes"}}, "v": state}]]}
        changes: list[dict[str, Any]] = [
            {"$set": {"state": state, "fw_states": states, "updated_on": now()}},
            {"$unset": "locked"},
        ]
        self.db.workflows.update_many({"nodes": {"$in": fw_ids}}, changes)

    @patient
    def locked(self) -> list[Firework]:
        """Ours whose workflow is locked."""
        ids = self.db.workflows.distinct("nodes", {"locked": True})
        return list(self.db.fireworks.find({"fw_id": {"$in": ids}, **_OURS})) if ids else []

    @patient
    def unlock(self, firework: Firework) -> None:
        """Remove a dead worker's lock, and bring the workflow up to date."""
        self._set_workflows([firework["fw_id"]], firework["state"])
