"""The cost of a job that does nothing, beside stock FireWorks on the same server, with one worker.

The largest cases would take hours, so each figure is the mean over a sample of jobs, timed while
the whole campaign is in the database.
"""

import contextlib
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from fireworks import Firework, FWorker, PyTask, Workflow
from fireworks.core.rocket_launcher import rapidfire

from benchmarks.common import HEXWORKS, Cost, Row, hexworks, measured, scratch, sets, stock_launchpad, timed, workspace
from orchestrator.host.workspace import Workspace
from orchestrator.launch import fireworks_tools
from orchestrator.store import Store
from orchestrator.store.base import now

SELFTEST = "workflows/selftest.yaml"
_DONE = {"state": "done", "finished_at": now(), "attempt": "bulk", "result": {"value": 0.5}, "folder": None}


def stock_cost(place: Workspace, jobs: int, joined: bool, sample: int) -> float:
    """Milliseconds per job in one workflow with a join, or with a workflow for each job."""
    launchpad = stock_launchpad(place, f"stock{int(joined)}")
    fireworks = [Firework(PyTask(func="time.sleep", args=[0])) for _ in range(jobs)]
    if joined:
        join = Firework(PyTask(func="time.sleep", args=[0]))
        launchpad.add_wf(Workflow([*fireworks, join], {each.fw_id: [join.fw_id] for each in fireworks}))
    else:
        launchpad.bulk_add_wfs(fireworks)
    with scratch() as folder, contextlib.chdir(folder), timed() as cost:
        rapidfire(launchpad, FWorker(), nlaunches=sample)
    return 1e3 * cost.wall / sample


def one_rocket(place: Workspace) -> Cost:
    """A stock `rlaunch singleshot`, as a whole process."""
    return measured(place.root, Path(HEXWORKS).with_name("rlaunch"), "singleshot", **fireworks_tools.environment(place))


def our_cost(place: Workspace, store: Store, sample: int) -> float:
    """Milliseconds per job, from the first result of a pilot to its last."""
    started, before = store.workers.clock(), store.db.launches.estimated_document_count()
    pilot = subprocess.Popen([HEXWORKS, "pilot", "--workers", "1"], cwd=place.root, stdout=subprocess.DEVNULL)
    while store.db.launches.estimated_document_count() - before < sample:
        time.sleep(0.2)
    pilot.terminate()
    pilot.wait()
    times = [job["finished_at"] for job in store.db.jobs.find({"finished_at": {"$gte": started}}, {"finished_at": 1})]
    return 1e3 * (max(times) - min(times)).total_seconds() / (len(times) - 1)


def skip_ahead(store: Store, left: int) -> None:
    """Leave the database as it would be with only `left` jobs to go, each in a Firework of its own."""
    last = store.db.fireworks.find_one({"state": "READY"}, sort=[("fw_id", -1)])["fw_id"]
    rest = [each["spec"]["jobs"][0] for each in store.db.fireworks.find({"fw_id": {"$gt": last - left}})]
    store.db.jobs.update_many({"_id": {"$nin": rest}}, {"$set": {**_DONE, "marks": []}})
    store.db.fireworks.update_many({"fw_id": {"$lte": last - left}}, {"$set": {"state": "COMPLETED"}})


def reduce_memory(place: Workspace, store: Store) -> float:
    """Peak MB of one Reduce, with every job of the campaign waiting to be reduced."""
    store.db.jobs.update_many({}, {"$set": {**_DONE, "marks": ["selftest:features"]}})
    store.queue.withdraw("selftest", before=store.queue.new_ids(1).start)
    while not store.db.fireworks.find_one({"name": "selftest Reduce", "state": "READY"}):
        time.sleep(0.5)
    return one_rocket(place).megabytes


def planned(place: Workspace, jobs: int) -> Cost:
    """Add a campaign, and return its Plan's cost."""
    hexworks(place.root, "add", SELFTEST, *sets(jobs=jobs, seconds=0, bundle=1, shard=5000))
    return one_rocket(place)


def run(quick: bool) -> Iterator[Row]:
    """With 20,000 jobs and a workflow of 4,000, or with 200,000 and 22,000."""
    many, joined = (20_000, 4000) if quick else (200_000, 22_000)
    with workspace() as (place, store):
        best, big = stock_cost(place, 1000, False, 300), stock_cost(place, joined, True, 10)
        planned(place, 1000)
        small = our_cost(place, store, 900)
    with workspace() as (place, store):
        planned(place, 5000)
        print(f"Reduce, 5000 jobs: {reduce_memory(place, store):.0f} MB")
    with workspace() as (place, store):
        print(f"Plan, {many} jobs: {planned(place, many)}")
        first = our_cost(place, store, 900)
        skip_ahead(store, 1200)
        print(f"status, {many} jobs: {hexworks(place.root, 'status')}")
        store.db.client.admin.command("fsync")  # Otherwise the sample would pay for the skipping.
        last = our_cost(place, store, 900)
        print(f"Reduce, {many} jobs: {reduce_memory(place, store):.0f} MB")
    note = f"ours with 1,000 jobs {small:.1f}; with {many:,}, {first:.1f} at the start and {last:.1f} at the end"
    yield Row(
        "A job that does nothing, in a Firework of its own",
        "ms",
        f"one workflow of {joined:,}",
        big,
        max(first, last),
        note,
    )
    yield Row("The same", "ms", "a workflow for each job", best, small)
