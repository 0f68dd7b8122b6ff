"""A Simulate Firework's jobs in its worker's hands: claimed, recorded, added to and handed on as their times ask."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from orchestrator.campaign import MAX_BUNDLE
from orchestrator.lifecycle import bundles, code, outcomes
from orchestrator.steps.worker import Worker
from orchestrator.store.base import DatabaseError, token
from orchestrator.store.documents import CampaignDocument, JobDocument

GROUP_SECONDS = 0.1
"""Jobs that should take no longer together are claimed in one write, and recorded in another."""
MAX_GROUP = 500
UNJOURNALED_SECONDS = 1.0
_TRUST = 32
"""For each job that has been timed, this many more may be taken to be as short."""


class Claims:
    """Nothing waits for long behind the job that is running: a thread sees to that meanwhile."""

    def __init__(self, worker: Worker, spec: Mapping[str, Any], ranks: int) -> None:
        self._worker, self._store, self._spec, self._ranks = worker, worker.store, spec, ranks
        self.campaign: CampaignDocument | None = None
        """As it was when the job in hand was claimed."""
        self.listed: list[str] = list(spec["jobs"])
        """The jobs that the Firework lists."""
        self.ended: dict[str, JobDocument] = {}
        """Those whose outcome this worker has recorded."""
        self._unclaimed = deque(self.listed)
        self._claimed: deque[JobDocument] = deque()
        self._finished: list[tuple[JobDocument, dict[str, Any]]] = []
        self._unrecorded: outcomes.Unrecorded | None = None
        self._timed, self._spent, self._in_a_row = 0, 0.0, 0
        self._started: float | None = None
        self._claimed_at = self._journaled_at = time.monotonic()
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._watcher: threading.Thread | None = None

    def next(self) -> JobDocument | None:
        """The job to run now, if there is one and the campaign is running."""
        with self._lock:
            self._let_go()
            while not self._claimed:
                self._record()
                if not (self._unclaimed or self._take_more()):
                    return None
                self._worker.wait_for_room()
                if not self._claim():
                    return None
            job = self._claimed.popleft()
            if not self._watcher and (self._claimed or self._unclaimed or self._finished):
                self._watcher = threading.Thread(target=self._watch, daemon=True)
                self._watcher.start()
            return job

    @contextlib.contextmanager
    def timing(self, job: JobDocument | None = None) -> Iterator[None]:
        """Count the block as a job's time, or as more of the last's. A job that it leaves by an error is not claimed.

        The rest is not counted, since waiting for a busy database must not make bundles smaller.
        """
        self._started = started = time.monotonic()
        try:
            yield
        except BaseException:
            with self._lock:
                self._unclaimed.extendleft([job["_id"]] if job else [])
            raise
        finally:
            with self._lock:
                self._started = None
                self._timed, self._spent = self._timed + bool(job), self._spent + time.monotonic() - started

    def finish(self, job: JobDocument, outcome: dict[str, Any], at_once: bool) -> None:
        """Keep a job's outcome. Unless it is recorded `at_once`, that happens with the rest of its group."""
        with self._lock:
            self._finished.append((job, outcome))
            self._in_a_row = self._in_a_row + 1 if outcome["state"] == "done" else 0
            if at_once or not (self._claimed and self._unrecorded and self._unrecorded.add(job["_id"], outcome)):
                self._record(journaled=at_once)
                self._put_back()

    def close(self) -> None:
        """Record what has finished, and give up the other claims."""
        self._closed.set()
        with self._lock:
            self._record(journaled=True)
            self._put_back()

    def _watch(self) -> None:
        while not self._closed.wait(GROUP_SECONDS):
            with self._lock, contextlib.suppress(DatabaseError):  # The main thread meets it too.
                if self._started is not None:
                    self._let_go()

    @property
    def _is_automatic(self) -> bool:
        return self.campaign is not None and self.campaign["parameters"]["bundle"] is None

    def _measured(self) -> tuple[int, float]:
        """Jobs and their seconds, with the one that is running."""
        if (started := self._started) is None:
            return self._timed, self._spent
        return self._timed + 1, self._spent + time.monotonic() - started

    def _fitting(self, seconds: float) -> int:
        """How many more jobs like those so far would run in this time."""
        return min(_TRUST * self._in_a_row, int(seconds * self._timed / max(self._spent, 1e-9)))

    def _let_go(self) -> None:
        """Of what has been held for too long."""
        is_overdue = self._is_automatic and self._measured()[1] > bundles.HOLD_SECONDS
        if is_overdue or time.monotonic() - self._claimed_at > 2 * GROUP_SECONDS:
            self._record()
            self._put_back()
        if is_overdue:
            self.hand_on()

    def _claim(self) -> bool:
        """Returns False if the campaign is not running. A group runs in the order of its ids, as recovery expects."""
        worker, name, tried = self._worker, self._spec["campaign_name"], None
        start = {"attempt": (attempt := token()), "worker": worker.document["_id"], "fw_id": self._spec["fw_id"]}
        start |= {"provenance.ranks": self._ranks, "provenance.host": worker.document["host"]}
        start["provenance.hexworks_version"] = code.own_version()
        for afresh in (False, True):
            if (campaign := worker.running_campaign(name, afresh)) is None:
                return False
            size = 1 if campaign["chained"] else max(1, min(MAX_GROUP, self._fitting(GROUP_SECONDS)))
            self.campaign, ids = campaign, list(islice(self._unclaimed, size))
            if tried != (tried := campaign["revision"]) and (jobs := self._store.jobs.claim(ids, name, tried, start)):
                self._claimed.extend(sorted(jobs, key=lambda job: job["_id"]))
                break
        for _ in ids:
            self._unclaimed.popleft()
        if tried and not self._claimed and self._unclaimed:  # A Firework that runs again may have few jobs left.
            free = self._store.jobs.claimable(list(self._unclaimed), name, tried)
            self._unclaimed = deque(job_id for job_id in self._unclaimed if job_id in free)
        self._claimed_at = time.monotonic()
        self._unrecorded = outcomes.Unrecorded(worker.workspace, self._spec["fw_id"], attempt)
        return True

    def _record(self, journaled: bool = False) -> None:
        """Short jobs that are recorded one by one share a journaled write. If a crash comes first, they run again."""
        if not (finished := self._finished):
            return
        is_due = time.monotonic() - self._journaled_at > UNJOURNALED_SECONDS
        if journaled := journaled or is_due or len(finished) > 1 or not (self._claimed or self._unclaimed):
            self._journaled_at = time.monotonic()
        by_id = {job["_id"]: outcome for job, outcome in finished}
        won = outcomes.record(self._store, self._worker.workspace, finished[0][0]["attempt"], by_id, journaled)
        self.ended |= {job["_id"]: {**job, **outcome} for job, outcome in finished if job["_id"] in won}  # type: ignore[typeddict-item]
        self._finished = []
        if self._unrecorded:
            self._unrecorded.discard()

    def _put_back(self) -> None:
        if self._claimed:
            self._store.jobs.put_back(self._claimed)
            self._unclaimed.extendleft(job["_id"] for job in reversed(self._claimed))
            self._claimed.clear()

    def hand_on(self) -> None:
        """Give the jobs that are not claimed to other Fireworks."""
        if not (rest := list(self._unclaimed)):
            return
        if campaign := self._worker.running_campaign(self._spec["campaign_name"], afresh=True):
            jobs, seconds = self._measured()
            each = seconds / jobs if jobs else self._spec["checkpoint_seconds"]
            bundles.hand_on(self._store, campaign, self._spec, rest, each)
        self._unclaimed.clear()
        gone = set(rest)
        self.listed = [job_id for job_id in self.listed if job_id not in gone]
        self._store.queue.keep_jobs(self._spec["fw_id"], self.listed)

    def _take_more(self) -> bool:
        """The Firework's jobs have been quick, so it takes over those of others that wait and look the same."""
        room = min(MAX_BUNDLE - len(self.listed), self._fitting(bundles.AIM_SECONDS - self._spent))
        if self._is_automatic and room >= 2 * len(self._spec["jobs"]):
            more = self._store.queue.merge(self._spec, self.listed, room, bundles.SHARES)
            self.listed += more
            self._unclaimed += more
        return bool(self._unclaimed)
