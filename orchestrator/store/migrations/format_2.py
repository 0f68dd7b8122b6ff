"""Format 2 gives each campaign its own uses of a job, and notes what made each job's features and each model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pymongo import ReplaceOne, UpdateOne
from pymongo.database import Database

from orchestrator.host.workspace import Workspace
from orchestrator.store.adapter.queue import Queue
from orchestrator.store.base import Patience, token, write_all
from orchestrator.store.derived import Entry
from orchestrator.store.values import scalars

OLD = {"format": 1}
_TRAJECTORY = "trajectory.npy"
Document = dict[str, Any]


def migrate(db: Database[Any], workspace: Workspace) -> Iterator[None]:
    """A job's features are written before the job, which then says that both are done."""
    kinds = {campaign["_id"]: campaign["kind"] for campaign in db.campaigns.find()}
    db.meta.update_one({"_id": "kinds"}, {"$addToSet": {"kinds": {"$each": [*kinds.values()]}}}, upsert=True)
    for index, definition in db.jobs.index_information().items():
        if "reduced" in dict(definition["key"]):
            db.jobs.drop_index(index)
    last = ""
    while jobs := list(db.jobs.find({"_id": {"$gt": last}, **OLD}).sort("_id").limit(1000)):
        last = jobs[-1]["_id"]
        features = {each["_id"]: each for each in db.features.find({"_id": {"$in": [job["_id"] for job in jobs]}})}
        entries = {job["_id"]: _entry(job, features[job["_id"]]) for job in jobs if job["_id"] in features}
        documents = [{**entries[job["_id"]].document(job, job["campaigns"]), "format": 2} for job in jobs
                     if job["_id"] in entries]  # fmt: skip
        write_all(db.features, [ReplaceOne({"_id": each["job_id"], **OLD}, each) for each in documents])
        changes = {job["_id"]: _job(job, entries.get(job["_id"]), kinds, workspace.root) for job in jobs}
        write_all(db.jobs, [UpdateOne({"_id": key, **OLD}, each) for key, each in changes.items()])
        yield
    db.features.delete_many(OLD)  # A crash came between these and their jobs, which were never stored.
    attempt = {"$concat": [{"$toString": "$revision"}, "/", {"$toString": "$round"}]}
    db.models.update_many(OLD, [{"$set": {"format": 2, "attempt": attempt}}])
    for campaign in db.campaigns.find(OLD):
        own = {"campaign": campaign["_id"], "revision": campaign["revision"]}
        latest = db.models.find_one(own, {"attempt": True}, sort=[("round", -1)]) or {}
        unknown = dict.fromkeys(["code", "files", "planned", "carry", "streak"])
        new = {
            "format": 2,
            "models": latest.get("attempt"),
            "migrated": 0,
            "redo": 0,
            "unasked": 0,
            "chained": False,
            **unknown,
        }
        db.campaigns.update_one({"_id": campaign["_id"], **OLD}, {"$set": new, "$unset": {"fingerprint": 1}})
    Queue(db, Patience(0)).rename_refusals()


def _attempt(job: Document) -> str:
    return Path(job.get("folder") or job["provenance"]["source"]).name


def _entry(job: Document, features: Document) -> Entry:
    if features["format"] != 1:
        return Entry.from_document(features)
    values = {key: value for key, value in features.items() if key not in ("_id", "format", "kind", "campaigns")}
    return Entry({"attempt": _attempt(job), "code": None, "library": None, "inputs": job["inputs"]}, values)


def _files(folder: Path) -> list[tuple[str, int]]:
    """With no list of what the job left, any file that must have been there and is not gets an impossible size."""
    sizes = {path.name: path.stat().st_size for path in folder.glob("*") if path.is_file()}
    expected = ["job.json", _TRAJECTORY] if "sampled.npy" in sizes else ["job.json"]
    return list((dict.fromkeys(expected, -1) | sizes).items())


def _job(job: Document, features: Entry | None, kinds: dict[str, str], root: Path) -> Document:
    new: Document = {"format": 2, "marks": []}
    # Format 1 failed a finished job if its features could not be made.
    finished = job["state"] == "done" or (job.get("failure", {}).get("cause") == "no features" and "result" in job)
    is_reduced = finished and features is not None and job["reduced"]
    if finished:
        files = _files(root / job["folder"]) if job.get("folder") else []
        bulk = [name for name, size in files if name == _TRAJECTORY and size >= 0]
        new |= {"state": "done", "attempt": _attempt(job), "files": files, "bulk": bulk}
    if not job["campaigns"]:
        new["former"] = [name for name, kind in kinds.items() if kind == job["kind"]]
    for name, old in job["member"].items():
        use = {"role": old["role"], "round": old["round"], "order": f"{old['order']:07d}", "inputs": job["inputs"]}
        member = {key: old[key] for key in ("revision", "role", "round")} | {"parents": [], "stamp": token()}
        if features and is_reduced:
            use |= {"features": features.key, "scalars": scalars(features.values, job["inputs"], job["result"])}
        elif finished and "failure" in job:
            member["failure"] = job["failure"]
            new["marks"].append(f"{name}:failed")
        else:
            new["marks"].append(f"{name}:features")
        new[f"member.{name}"] = {**member, "uses": [use]}
    return {"$set": new} | ({"$unset": {"failure": 1}} if finished else {})
