"""How busy a pilot keeps its cores, and what its workers ask of the database.

The jobs only wait, so any machine can hold many workers, though a small one is slow to start them.
"""

import contextlib
import resource
import statistics
import subprocess
import time
from collections.abc import Iterator

import psutil

from benchmarks.common import HEXWORKS, hexworks, sets, timed, workspace
from orchestrator.host.workspace import Workspace
from orchestrator.store import Store
from orchestrator.store.server import Server


def run(quick: bool) -> None:
    """Under the usual soft limit on open files."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    short_jobs(8, 6 if quick else 12)
    short_jobs(64, 6 if quick else 24)
    long_jobs(64 if quick else 512)


@contextlib.contextmanager
def encrypted() -> Iterator[tuple[Workspace, Store]]:
    """A workspace whose server uses TLS, as on a cluster."""
    with workspace() as (place, _):
        hexworks(place.root, "db", "stop")
        (place.root / "launchpad.yaml").write_text("listen: 127.0.0.2\n")
        yield place, Store.open(place)


def start(place: Workspace, store: Store, workers: int, **parameters: object) -> subprocess.Popen[bytes]:
    """A pilot, once all of its workers have a job."""
    options = ["--workers", str(workers), *sets(shard=5000, **parameters)]
    pilot = subprocess.Popen([HEXWORKS, "run", "workflows/selftest.yaml", *options], cwd=place.root)
    started = time.monotonic()
    while store.jobs.count("selftest", "running") < workers:
        if pilot.poll() is not None:
            raise SystemExit(f"the {workers} workers never ran all at once")
        if time.monotonic() - started > 60 + workers:
            pilot.terminate()
        time.sleep(0.5)
    return pilot


def print_load(place: Workspace, store: Store, workers: int, seconds: float) -> None:
    """What each worker costs the server over the next `seconds`."""
    mongod = Server(place).process("mongod")

    def load() -> tuple[float, float, float]:
        status = store.db.client.admin.command("serverStatus")
        return status["network"]["numRequests"], sum(mongod.cpu_times()[:2]), status["connections"]["current"]

    before = load()
    time.sleep(seconds)
    after = load()
    requests, cpu = ((after[i] - before[i]) / seconds / workers for i in (0, 1))
    print(
        f"Each worker: {requests:.2f} requests/s, {1e3 * cpu:.3f} ms/s of mongod's CPU, "
        f"{after[2] / workers:.1f} connections. mongod has {mongod.memory_info().rss / 1e6:.0f} MB"
    )


def short_jobs(workers: int, waves: int) -> None:
    """Each worker runs `waves` jobs of 10 seconds."""
    print(f"{workers} workers, jobs of 10 s")
    with encrypted() as (place, store):
        with timed() as cost:
            pilot = start(place, store, workers, jobs=workers * waves, seconds=10)
            print_load(place, store, workers, 10 * (waves - 3))
            pilot.wait()
        jobs = list(store.db.jobs.find())
    span = (max(job["finished_at"] for job in jobs) - min(job["started_at"] for job in jobs)).total_seconds()
    print(f"{1e3 * waves / span:.1f}% of the cores' time was inside jobs, from the first start to the last end")
    print(f"The command took {cost.wall - span:.0f} s more, to start and for Plan, Reduce, Train and Report")


def long_jobs(workers: int) -> None:
    """No job ends, so the load is that of heartbeats and recovery."""
    print(f"{workers} workers, long jobs")
    with encrypted() as (place, store):
        with timed() as cost:
            pilot = start(place, store, workers, jobs=2 * workers, seconds=1800)
        try:
            print(f"All were running after {cost.wall:.0f} s")
            time.sleep(20)
            print_load(place, store, workers, 40)
            costs = [hexworks(place.root, "status") for _ in range(5)]
            wall, cpu = (statistics.median(getattr(each, key) for each in costs) for key in ("wall", "cpu"))
            print(f"status: median {wall:.2f} s ({cpu:.2f} s of CPU), at most {max(each.wall for each in costs):.2f} s")
            memory = sum(each.memory_full_info().pss for each in psutil.Process(pilot.pid).children(recursive=True))
            running = store.jobs.count("selftest", "running")
            print(f"{running} are still running, in {memory / workers / 1e6:.0f} MB each")
            print(f"The server has room for {store.room_for_workers()} more")
        finally:
            pilot.terminate()
            pilot.wait()
