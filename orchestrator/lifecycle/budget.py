"""`max_core_hours`: a campaign pauses once its jobs have used that much and more are to come."""

import time

from orchestrator.lifecycle import transitions
from orchestrator.store import Store
from orchestrator.store.documents import CampaignDocument

LIMIT = "max_core_hours"
_SECONDS_BETWEEN_CHECKS = 0.5
_SHARE_OF_SERVER = 0.05


def exhausted(store: Store, campaign: CampaignDocument) -> str | None:
    """Why the campaign may run no more jobs, if that is so."""
    name, limit = campaign["_id"], campaign["parameters"].get(LIMIT)
    if limit is None or (used := store.campaigns.core_seconds_used(campaign, 3600 * limit) / 3600) < limit:
        return None
    return (
        f"its jobs have used {used:.3g} core-hours, and `{LIMIT}` is {limit:g}. "
        f"To go on, run `hexworks retry {name} --max-core-hours HOURS` with a higher limit"
    )


def pause_if_exhausted(store: Store, campaign: CampaignDocument) -> bool:
    """Returns whether it paused. Any number of workers may ask at any rate: they take turns to count."""
    name = campaign["_id"]
    if campaign["parameters"].get(LIMIT) is None or not store.campaigns.take_count(name, _SECONDS_BETWEEN_CHECKS):
        return False
    started = time.monotonic()
    reason = exhausted(store, campaign)
    if (rest := (time.monotonic() - started) / _SHARE_OF_SERVER) > _SECONDS_BETWEEN_CHECKS:
        store.campaigns.take_count(name, rest, force=True)
    # What has been paid for is still analysed, if it is all that the campaign wanted.
    return bool(reason and store.jobs.any_outstanding(name) and transitions.pause(store, campaign, reason))
