"""Reading a campaign's finished jobs."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pymongo.errors import OperationFailure

from orchestrator.errors import InputError
from orchestrator.store.base import Table, patient
from orchestrator.store.documents import CampaignDocument
from orchestrator.store.settings import accepted

Pipeline = list[dict[str, Any]]


def _finished(campaign: CampaignDocument) -> dict[str, Any]:
    """The done jobs. Those of other revisions are never read."""
    current = {f"member.{campaign['_id']}.revision": {"$in": [campaign["revision"], None]}}
    return {"campaigns": campaign["_id"], "state": "done", **current}


def _finished_uses(campaign: CampaignDocument) -> Pipeline:
    """One document for each use of a done job, as `use`."""
    return [
        {"$match": _finished(campaign)},
        {"$set": {"use": f"$member.{campaign['_id']}.uses"}},
        {"$unwind": "$use"},
    ]


def _keys(query: Any) -> Iterator[str]:
    for key, value in query.items() if isinstance(query, Mapping) else ():
        if key in ("$and", "$or", "$nor") and isinstance(value, list):
            yield from (inner for each in value for inner in _keys(each))
        else:
            yield key


def _renamed(query: Any, names: Mapping[str, str]) -> Any:
    if isinstance(query, list):
        return [_renamed(each, names) for each in query]
    if not isinstance(query, Mapping):
        return query
    return {names.get(key, key): _renamed(value, names) if key[:1] == "$" else value for key, value in query.items()}


@contextlib.contextmanager
def _refusal_as_bad_input() -> Iterator[None]:
    try:
        yield
    except OperationFailure as error:
        raise InputError(f"MongoDB refused the query: {(error.details or {}).get('errmsg')}") from None


class Results(Table):
    """What campaigns learn from, and what users query."""

    @patient
    def analysed(
        self, campaign: CampaignDocument, roles: Sequence[str] = (), settings: Sequence[Any] | None = None
    ) -> list[tuple[str, int, str]]:
        """The job, the place among its uses and the key of the features of each sample, in the order planned.

        Ingested runs count only if they have one of `settings`.
        """
        name = campaign["_id"]
        query = _finished(campaign) | {
            "marks": {"$nin": [f"{name}:{mark}" for mark in ("features", "failed", "gone")]},
            "$or": [{"provenance.source": {"$ne": "ingested"}}, {"settings": {"$in": settings or []}}],
        }
        fields = [f"member.{name}.uses.{key}" for key in ("role", "round", "order", "features")]
        found = sorted(
            (use["round"], use["order"], job["_id"], place, use["features"])
            for job in self.db.jobs.find(query, fields, batch_size=5000)
            for place, use in enumerate(job["member"][name]["uses"])
            if "features" in use and use["round"] <= campaign["round"] and (not roles or use["role"] in roles)
        )
        return [each[2:] for each in found]

    @patient
    def settings(self, name: str) -> list[dict[str, Any]]:
        """What the campaign trains on: its own jobs' settings, commonest first, and ingested ones that agree."""
        pipeline: Pipeline = [
            {"$match": {"campaigns": name}},
            {"$group": {"_id": "$settings", "own": {"$max": f"$member.{name}.revision"}, "jobs": {"$sum": 1}}},
            {"$sort": {"own": -1, "jobs": -1, "_id": 1}},
            {"$limit": 1000},
        ]
        groups = list(self.group_jobs(pipeline))
        own, ingested = ([each["_id"] or {} for each in groups if bool(each["own"]) == is_own] for is_own in (1, 0))
        return accepted(own, ingested)

    @patient
    def count_foreign(self, name: str, settings: Sequence[Mapping[str, Any]]) -> int:
        """Ingested runs whose settings are none of `settings`."""
        query = {"campaigns": name, "provenance.source": "ingested", "settings": {"$nin": settings}}
        return self.db.jobs.count_documents(query)

    def rows(
        self, campaign: CampaignDocument, query: Mapping[str, Any], parts: bool = False
    ) -> Iterator[dict[str, Any]]:
        """A flat row for each use of a done job, in the order planned, with its values as they are stored.

        `query` may name the row's fields or the job document's. With `parts`, `_parts` has its inputs and result.
        """
        name = campaign["_id"]
        own = {"job_id": "$_id", "role": "$use.role", "round": "$use.round", "core_seconds": "$core_seconds"}
        more = {
            "corrections": {"$size": {"$ifNull": ["$corrections", []]}},
            "source": "$provenance.source",
            "folder": {"$ifNull": ["$folder", None]},
            "parents": "$use.parents",
            "_order": "$use.order",
            **({"_parts": ["$use.inputs", "$result"]} if parts else {}),
        }
        scalars = {"$cond": [{"$in": [f"{name}:features", "$marks"]}, None, "$use.scalars"]}
        row = {"$mergeObjects": [own, {"engine": "$engine"}, "$use.inputs", "$result", scalars, own, more]}
        pipeline = _finished_uses(campaign)
        with _refusal_as_bad_input():
            if query:
                whole = {"$mergeObjects": ["$$ROOT", {"inputs": "$use.inputs"}, row, {"_row": row}]}
                pipeline += self._matching([*pipeline, {"$replaceWith": whole}], query)[len(pipeline) :]
            pipeline += [{"$replaceWith": "$_row" if query else row}, {"$sort": {"round": 1, "_order": 1, "job_id": 1}}]
            return self.db.jobs.aggregate(pipeline, batchSize=2000, allowDiskUse=True)

    @patient
    def check(self, query: Mapping[str, Any]) -> None:
        """Raises InputError unless MongoDB understands the query. No job is read."""
        with _refusal_as_bad_input():
            self.db.jobs.aggregate([{"$match": {"_id": None}}, {"$replaceWith": "$inputs"}, {"$match": query}])

    def _matching(self, pipeline: Pipeline, query: Mapping[str, Any]) -> Pipeline:
        """To MongoDB a dot leads into a document, so a field with a dot in its own name gets another."""
        names: dict[str, str] = {}
        for key in {key for key in _keys(query) if "." in key}:
            alias = f"_dotted{len(names)}"
            copied = [*pipeline, {"$set": {alias: {"$getField": {"$literal": key}}}}]
            if list(self.db.jobs.aggregate([*copied, {"$match": {alias: {"$exists": True}}}, {"$limit": 1}])):
                names[key], pipeline = alias, copied
        return [*pipeline, {"$match": _renamed(query, names)}]
