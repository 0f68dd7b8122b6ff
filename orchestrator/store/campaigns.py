"""The `campaigns` collection."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from pymongo import ReturnDocument
from pymongo.errors import DuplicateKeyError

from orchestrator.errors import InputError
from orchestrator.store.base import Table, patient
from orchestrator.store.documents import CampaignDocument


class Campaigns(Table):
    """Each write is conditional, so that any number of workers may act on one campaign."""

    @patient
    def find(self, name: str) -> CampaignDocument | None:
        """The campaign, if there is one."""
        found: CampaignDocument | None = self.db.campaigns.find_one({"_id": name})
        return found

    def get(self, name: str) -> CampaignDocument:
        """The campaign, or an InputError that lists the ones that there are."""
        if (found := self.find(name)) is None:
            names = ", ".join(campaign["_id"] for campaign in self.all()) or "none yet"
            raise InputError(f"there is no campaign {name!r} in this workspace (campaigns: {names})")
        return found

    @patient
    def all(self, running: bool = False) -> list[CampaignDocument]:
        """Oldest first."""
        return list(self.db.campaigns.find({"state": "running"} if running else {}).sort("created_at"))

    @patient
    def insert(self, campaign: Mapping[str, Any]) -> None:
        """Does nothing if the name is taken. Revisions count on from those of a deleted campaign of that name."""
        deleted = self.db.meta.find_one({"_id": f"deleted/{campaign['_id']}"}) or {"revision": 0}
        with contextlib.suppress(DuplicateKeyError):
            self.db.campaigns.insert_one({**campaign, "revision": deleted["revision"] + 1})

    @patient
    def delete(self, campaign: CampaignDocument) -> None:
        """Remove its document."""
        last = {"$max": {"revision": campaign["revision"]}}
        self.db.meta.update_one({"_id": f"deleted/{campaign['_id']}"}, last, upsert=True)
        self.db.campaigns.delete_one({"_id": campaign["_id"]})

    def update(self, seen: CampaignDocument, changes: Mapping[str, Any]) -> CampaignDocument | None:
        """Apply `changes` unless anyone has written since `seen` was read."""
        return self._update({key: seen[key] for key in ("_id", "revision", "version")}, changes)

    def update_step(self, seen: CampaignDocument, changes: Mapping[str, Any]) -> CampaignDocument | None:
        """Apply `changes` unless the campaign has gone on without the step, or the attempt at it, that it had."""
        return self._update({"_id": seen["_id"], "revision": seen["revision"], "step": seen["step"]}, changes)

    @patient
    def _update(self, condition: Mapping[str, Any], changes: Mapping[str, Any]) -> CampaignDocument | None:
        updated: CampaignDocument | None = self.db.campaigns.find_one_and_update(
            condition, {"$set": changes, "$inc": {"version": 1}}, return_document=ReturnDocument.AFTER
        )
        return updated
