"""A database belongs to one workspace, because its jobs' folders are there."""

from pathlib import Path
from typing import Any

from pymongo import ReturnDocument
from pymongo.database import Database

from orchestrator.errors import InputError
from orchestrator.host.files import write_atomically
from orchestrator.host.workspace import Workspace
from orchestrator.store.adapter.queue import Queue
from orchestrator.store.base import Patience, token


def _id_of(root: Path) -> str | None:
    try:
        return (root / ".hexworks" / "id").read_text()
    except OSError:
        return None


def own(db: Database[Any], workspace: Workspace, force: bool = False) -> None:
    """Take a database that holds no campaign, or that has moved with this workspace, or raise InputError."""
    had_id = _id_of(workspace.root)
    ours = {"root": str(workspace.root), "id": had_id or token()}
    owner: Any = db.meta.find_one({"_id": "workspace"}) or db.meta.find_one_and_update(
        {"_id": "workspace"}, {"$setOnInsert": ours}, upsert=True, return_document=ReturnDocument.AFTER
    )
    is_here = owner["root"] == ours["root"] and had_id in (None, owner["id"])
    has_moved = owner["id"] == had_id and _id_of(Path(owner["root"])) != had_id
    if is_here:
        ours["id"] = owner["id"]
    elif force or has_moved or not (db.campaigns.find_one({}, {}) or Queue(db, Patience(0)).seeds()):
        db.meta.update_one({"_id": "workspace"}, {"$set": ours})
    else:
        raise InputError(
            f"the database {db.name} belongs to the workspace {owner['root']}. Give this one another `name` in "
            "launchpad.yaml. If that workspace has moved here with its runs/, run `hexworks db adopt`"
        )
    if not had_id:
        write_atomically(workspace.private / "id", ours["id"].encode())
