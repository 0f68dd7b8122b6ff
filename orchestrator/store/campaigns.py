"""The `campaigns` collection."""

import contextlib
from collections.abc import Mapping
from typing import Any

from pymongo import ReturnDocument
from pymongo.errors import DuplicateKeyError

from orchestrator.errors import InputError
from orchestrator.store.base import Table, now, patient, token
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

    def take_notice(self, seen: CampaignDocument) -> str | None:
        """A mark, for the one caller who is to report this stop."""
        return mark if self._mark_notice(seen, mark := token()) else None

    @patient
    def _mark_notice(self, seen: CampaignDocument, mark: str) -> bool:
        same_stop = {"_id": seen["_id"], "version": seen["version"], "notice": {"$in": ["due", mark]}}
        return bool(self.db.campaigns.update_one(same_stop, {"$set": {"notice": mark}}).matched_count)

    @patient
    def fail_notice(self, seen: CampaignDocument, mark: str, why: str) -> None:
        """For `status` to show."""
        self.db.campaigns.update_one({"_id": seen["_id"], "notice": mark}, {"$set": {"notice_failure": why}})

    @patient
    def take_count(self, name: str, seconds: float, force: bool = False) -> bool:
        """Whether it is time to count the campaign's core-hours. If so, it is not again for `seconds`."""
        due = {} if force else {"$expr": {"$lte": ["$next_count", "$$NOW"]}}
        later = [{"$set": {"next_count": {"$add": ["$$NOW", round(1000 * seconds)]}}}]
        return bool(self.unjournaled.campaigns.update_one({"_id": name, **due}, later).matched_count)

    @patient
    def core_seconds_used(self, campaign: CampaignDocument, exact_from: float) -> float:
        """By its jobs, with those in hand. Results that it found ready count only in a sum below `exact_from`."""

        def total(query: Mapping[str, Any]) -> float:
            group = {"_id": None, "seconds": {"$sum": "$core_seconds"}}
            return sum(row["seconds"] for row in self.group_jobs([{"$match": query}, {"$group": group}]))

        ours = {"campaigns": campaign["_id"]}
        ended = total(
            ours
        )  # From the index alone. Asked first, so that a job that ends meanwhile is not counted twice.
        # Jobs that were claimed together run one after another.
        in_hand = {
            job["attempt"]: max(0, (now() - job["started_at"]).total_seconds()) * job["provenance"].get("ranks", 1)
            for job in self.db.jobs.find({**ours, "state": "running"}, ["attempt", "started_at", "provenance.ranks"])
        }
        if (used := ended + sum(in_hand.values())) < exact_from:
            return used
        ready = [{"provenance.source": {"$ne": "run"}}, {"finished_at": {"$lt": campaign["created_at"]}}]
        return used - total({**ours, "state": "done", "$or": ready})
