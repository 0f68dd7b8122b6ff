"""`features` and `sequels`: what campaigns' `features` and `then` gave, with the code and inputs that made it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pymongo.collection
from pymongo import InsertOne, UpdateOne
from pymongo.database import Database

from orchestrator import FORMAT
from orchestrator.errors import InterruptionError
from orchestrator.host.files import digest
from orchestrator.store.base import Patience, Table, patient, token, write_all
from orchestrator.store.documents import JobDocument, Made

_OURS = ("_id", "format", "kind", "campaigns", "job_id", "_made")


@dataclass
class Entry:
    """One job's values by one definition. They never change, so a late writer can only add what is true."""

    made: Made
    values: dict[str, Any]
    stored: Mapping[str, Any] = field(default_factory=dict)
    """Its document, if it has one."""

    @cached_property
    def key(self) -> str:
        """Tells it from the job's other entries."""
        return str(self.stored["_made"]["key"]) if self.stored else digest(self.made)[:16]

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Entry:
        """The inverse of `document`."""
        note = document["_made"]
        values = {key: value for key, value in document.items() if key not in _OURS} | dict(note["shadowed"])
        return cls(Made(**{key: note[key] for key in Made.__annotations__}), values, document)  # type: ignore[typeddict-item]

    def document(self, job: Mapping[str, Any], campaigns: Sequence[str]) -> dict[str, Any]:
        """The values stand at the top, for users' queries, apart from any that has one of our names."""
        shadowed = [[key, value] for key, value in self.values.items() if key in _OURS]
        note = {**self.made, "key": self.key, "stamp": token(), "shadowed": shadowed}
        ours = {"format": FORMAT, "kind": job["kind"], "campaigns": campaigns, "job_id": job["_id"], "_made": note}
        return {**{key: value for key, value in self.values.items() if key not in _OURS}, **ours}


@dataclass(frozen=True)
class Choice:
    """The entries of one job that a campaign uses from now on, of those `known` and new."""

    job: JobDocument
    known: Sequence[Entry]
    chosen: Sequence[Entry]
    replaceable: bool = False
    """Whether what it no longer uses could be made again, and so need not be kept."""


class Derived(Table):
    """A job's first document has the job's id. Others have that id and their key."""

    def __init__(self, db: Database[Any], patience: Patience, name: str) -> None:
        super().__init__(db, patience)
        self._name = name

    @property
    def collection(self) -> pymongo.collection.Collection[Any]:
        """On the present connection, which moves with a submitted workspace's server."""
        return self.db[self._name]

    def set_up(self) -> None:
        """Users look them up by campaign, and we by job."""
        self.collection.create_index("campaigns")
        self.collection.create_index("job_id")

    @patient
    def of(self, job_ids: Sequence[str], values: bool = True) -> dict[str, list[Entry]]:
        """All entries of these jobs, with their values or only with what made them."""
        found = defaultdict(list)
        for document in self.collection.find({"job_id": {"$in": job_ids}}, None if values else _OURS):
            found[document["job_id"]].append(Entry.from_document(document))
        return found

    @patient
    def with_values(self, entries: Sequence[Entry]) -> list[Entry]:
        """The same entries, whole. Raises InterruptionError if another writer has replaced one."""
        found = self.collection.find({"_id": {"$in": [entry.stored["_id"] for entry in entries]}}) if entries else ()
        whole = {(each["_id"], each["_made"]["key"]): Entry.from_document(each) for each in found}
        try:
            return [whole[entry.stored["_id"], entry.key] for entry in entries]
        except KeyError:
            raise InterruptionError("features were replaced while they were being read", planned=True) from None

    @patient
    def keys(self, job_ids: Sequence[str]) -> set[tuple[str, str]]:
        """The job and the key of each of their entries."""
        found = self.collection.find({"job_id": {"$in": job_ids}}, {"job_id": True, "_made.key": True})
        return {(each["job_id"], each["_made"]["key"]) for each in found}

    @patient
    def save(self, name: str | None, choices: Sequence[Choice]) -> None:
        """Store the new entries, and let `campaigns` say which of each job's the campaign uses."""
        writes: list[InsertOne[Any] | UpdateOne] = []
        spent: dict[str, Entry] = {}
        new: dict[int, tuple[JobDocument, Entry]] = {}
        tags = [name] if name else []
        for choice in choices:
            job, chosen = choice.job, {entry.key: entry for entry in choice.chosen}
            first_is_free = True
            for entry in choice.known:
                old = entry.stored
                is_used = chosen.pop(entry.key, None) is not None
                if old["_id"] == job["_id"]:
                    is_spent = choice.replaceable or entry.made["attempt"] != job["attempt"]
                    if is_spent and not is_used and not {*old["campaigns"]} - {name} and _any_new(choice):
                        spent[old["_id"]] = entry
                        continue
                    first_is_free = False
                if name and (is_used or name in old["campaigns"]):
                    tagging = {"$addToSet" if is_used else "$pull": {"campaigns": name}}
                    writes.append(UpdateOne({"_id": old["_id"]}, _restamped(tagging)))
            for entry in chosen.values():
                if first_is_free:
                    new[len(writes)], first_is_free = (job, entry), False
                    writes.append(InsertOne({**entry.document(job, tags), "_id": job["_id"]}))
                else:
                    writes.append(_further(job, entry, tags))
        if spent:
            self._vacate(name, spent)
        if taken := [new[index] for index in write_all(self.collection, writes) & new.keys()]:
            # The first document may be this very entry, if the server died before it could acknowledge the write.
            stored = self.keys([job["_id"] for job, _ in taken])
            adopting = {"$addToSet": {"campaigns": {"$each": tags}}}
            writes = [
                UpdateOne({"job_id": job["_id"], "_made.key": entry.key}, _restamped(adopting))
                if (job["_id"], entry.key) in stored
                else _further(job, entry, tags)
                for job, entry in taken
            ]
            write_all(self.collection, writes)

    def _vacate(self, name: str | None, spent: Mapping[str, Entry]) -> None:
        """Delete these first documents. With the inserts that follow, that is far cheaper than replacing each."""
        stamps = [entry.stored["_made"]["stamp"] for entry in spent.values()]
        as_read = {"_id": {"$in": list(spent)}, "_made.stamp": {"$in": stamps}}
        if self.collection.delete_many(as_read).deleted_count < len(spent):  # Another campaign may use the rest now.
            kept = [{"_id": key, "_made.key": entry.key} for key, entry in spent.items()]
            write_all(self.collection, [UpdateOne(each, _restamped({"$pull": {"campaigns": name}})) for each in kept])

    @patient
    def retag(self, name: str, used: Mapping[str, Collection[str]]) -> None:
        """After a late write, let `campaigns` agree again with the keys that each job's uses name."""
        for job_id, keys in used.items():
            unused = {"job_id": job_id, "campaigns": name, "_made.key": {"$nin": list(keys)}}
            self.collection.update_many(unused, {"$pull": {"campaigns": name}})
            if keys:
                current = {"job_id": job_id, "_made.key": {"$in": list(keys)}}
                self.collection.update_many(current, {"$addToSet": {"campaigns": name}})


def _restamped(update: dict[str, Any]) -> dict[str, Any]:
    """No two documents have the same stamp."""
    return {**update, "$set": {"_made.stamp": token()}}


def _any_new(choice: Choice) -> bool:
    return bool({entry.key for entry in choice.chosen} - {entry.key for entry in choice.known})


def _further(job: JobDocument, entry: Entry, tags: Sequence[str]) -> UpdateOne:
    document = entry.document(job, tags)
    del document["campaigns"]
    # Unlike $set, a pipeline takes keys with dots in them as they are.
    campaigns = {"$setUnion": [{"$ifNull": ["$campaigns", []]}, tags]}
    whole = {"$mergeObjects": [{"$literal": document}, {"_id": "$_id", "campaigns": campaigns}]}
    return UpdateOne({"_id": f"{job['_id']}/{entry.key}"}, [{"$replaceWith": whole}], upsert=True)
