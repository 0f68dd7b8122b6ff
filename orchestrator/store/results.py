"""Reading finished jobs, and the `features` and `models` collections."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pymongo import UpdateOne
from pymongo.errors import OperationFailure

from orchestrator import FORMAT
from orchestrator.errors import InputError
from orchestrator.store.base import Table, batches, patient
from orchestrator.store.documents import JobDocument, ModelDocument

_ARRAY_KEYS = {"dtype", "shape", "data"}
_FEATURE_KEYS = ("_id", "format", "kind", "campaigns")


def encode(value: Any) -> Any:
    """Make a value storable. An array becomes its `dtype`, `shape` and raw `data`."""
    if isinstance(value, Mapping):
        return {str(key): encode(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [encode(each) for each in value]
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        if value.ndim == 0:
            return value.item()
        return {"dtype": value.dtype.str, "shape": list(value.shape), "data": value.tobytes()}
    return value


def decode(value: Any) -> Any:
    """The inverse of `encode`."""
    if not isinstance(value, dict):
        return value
    if value.keys() == _ARRAY_KEYS:
        import numpy as np

        return np.frombuffer(value["data"], value["dtype"]).reshape(value["shape"])
    return {key: decode(each) for key, each in value.items()}


class Results(Table):
    """What campaigns learn from, and what they have learnt."""

    def set_up(self) -> None:
        """Both are looked up by campaign."""
        self.db.features.create_index("campaigns")
        self.db.models.create_index([("campaign", 1), ("revision", -1), ("round", -1)])

    @patient
    def save_features(self, rows: Sequence[tuple[JobDocument, Mapping[str, Any]]]) -> None:
        """One document per job, under the job's id."""
        writes = [
            UpdateOne(
                {"_id": job["_id"]},
                {
                    "$set": {**encode(features), "format": FORMAT, "kind": job["kind"]},
                    "$addToSet": {"campaigns": {"$each": job["campaigns"]}},
                },
                upsert=True,
            )
            for job, features in rows
        ]
        if writes:
            self.db.features.bulk_write(writes, ordered=False)

    @patient
    def unmark_featureless(self, name: str) -> None:
        """Hand back to Reduce the jobs whose features have gone from the database."""
        for batch in batches(self.db.jobs.find({"campaigns": name, "state": "done", "reduced": True}, {}), 5000):
            ids = [job["_id"] for job in batch]
            if gone := set(ids).difference(self.db.features.distinct("_id", {"_id": {"$in": ids}})):
                self.db.jobs.update_many({"_id": {"$in": list(gone)}}, {"$set": {"reduced": False}})

    @patient
    def reduced_ids(self, name: str, condition: Mapping[str, Any]) -> list[str]:
        """The campaign's jobs that have features and meet `condition`, in the order planned."""
        pipeline: list[dict[str, Any]] = [
            {"$match": {"campaigns": name, "state": "done", "reduced": True, **condition}},
            {"$project": {"round": f"$member.{name}.round", "order": f"$member.{name}.order"}},
            {"$sort": {"round": 1, "order": 1, "_id": 1}},
            {"$project": {"_id": True}},
        ]
        return [job["_id"] for job in self.db.jobs.aggregate(pipeline, allowDiskUse=True)]

    @patient
    def with_features(self, job_ids: Sequence[str]) -> list[tuple[JobDocument, dict[str, Any]]]:
        """These jobs, in this order, each with its features as stored."""
        query = {"_id": {"$in": job_ids}}
        jobs = {job["_id"]: job for job in self.db.jobs.find(query)}
        features = {row["_id"]: row for row in self.db.features.find(query)}
        return [
            (jobs[key], {field: value for field, value in features[key].items() if field not in _FEATURE_KEYS})
            for key in job_ids
        ]

    @patient
    def settings(self, name: str) -> dict[str, Any] | None:
        """What the campaign trains on: its own jobs' settings, or the commonest among ingested runs."""
        pipeline: list[dict[str, Any]] = [
            {"$match": {"campaigns": name}},
            {"$group": {"_id": "$settings", "own": {"$max": f"$member.{name}.revision"}, "jobs": {"$sum": 1}}},
            {"$sort": {"own": -1, "jobs": -1, "_id": 1}},
            {"$limit": 1},
        ]
        return next((row["_id"] for row in self.group_jobs(pipeline)), None)

    @patient
    def count_foreign(self, name: str, settings: Mapping[str, Any] | None) -> int:
        """Ingested runs whose settings are not `settings`."""
        query = {"campaigns": name, "provenance.source": "ingested", "settings": {"$ne": settings}}
        return self.db.jobs.count_documents(query)

    def rows(self, name: str, query: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """A flat row for each done job. `query` may name the row's fields or the job document's."""
        own = {
            "job_id": "$_id",
            "role": f"$member.{name}.role",
            "round": f"$member.{name}.round",
            "core_seconds": "$core_seconds",
        }
        more = {
            "corrections": {"$size": {"$ifNull": ["$corrections", []]}},
            "source": "$provenance.source",
            "folder": {"$ifNull": ["$folder", None]},
        }
        row = {"$mergeObjects": [own, "$inputs", "$result", own, more]}
        pipeline: list[dict[str, Any]] = [{"$match": {"campaigns": name, "state": "done"}}]
        if query:
            pipeline += [{"$replaceWith": {"$mergeObjects": ["$$ROOT", row, {"_row": row}]}}, {"$match": query}]
        pipeline.append({"$replaceWith": "$_row" if query else row})
        try:
            return self.db.jobs.aggregate(pipeline, batchSize=2000)
        except OperationFailure as error:
            raise InputError(f"MongoDB refused the query: {(error.details or {}).get('errmsg')}") from None

    @patient
    def save_model(self, model: ModelDocument) -> None:
        """Training the same round again replaces its models. Other rounds' and revisions' stay."""
        self.db.models.replace_one({"_id": model["_id"]}, model, upsert=True)

    @patient
    def models(self, name: str, revision: int | None = None, arrays: bool = True) -> list[ModelDocument]:
        """The latest models, of one revision or of any."""
        query = {"campaign": name} | ({} if revision is None else {"revision": revision})
        if not (
            last := self.db.models.find_one(
                query, {"revision": True, "round": True}, sort=[("revision", -1), ("round", -1)]
            )
        ):
            return []
        latest = {"campaign": name, "revision": last["revision"], "round": last["round"]}
        return list(
            self.db.models.find(latest, None if arrays else {"name": True, "summary": True, "card": True}).sort("order")
        )
