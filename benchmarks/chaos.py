"""A campaign whose workers, pilots and database are killed at seeded moments must give a calm run's results."""

import contextlib
import json
import random
import subprocess
import time
from collections import Counter
from typing import Any

import psutil

from benchmarks.common import HEXWORKS, Cost, hexworks, sets, timed, workspace
from orchestrator.host.workspace import Workspace
from orchestrator.store import Store
from orchestrator.store.server import Server

PILOTS, WORKERS = 2, 2
KINDS = ["worker"] * 51 + ["pilot", "stopped pilot", "whole pilot"] * 2 + ["mongod"] * 3
SITE = {"max_attempts": 50}
"""On a busy machine, kills come sooner than an MPI program can start."""


class Run:
    """Pilots that are replaced whenever they end, as a feeder would replace allocations."""

    def __init__(self, place: Workspace, store: Store, jobs: int) -> None:
        self.place, self.store, self.pilots = place, store, list[psutil.Popen]()
        self.step_losses, store.patience.seconds = 0, 600
        (place.config / "my_fworker.yaml").write_text(json.dumps({**place.fworker, "env": SITE}))
        hexworks(place.root, "add", "workflows/selftest.yaml", *sets(jobs=jobs, seconds=0))

    def goes_on(self, pause: float) -> bool:
        """Wait, and say whether the campaign is still running."""
        self.pilots = [pilot for pilot in self.pilots if pilot.poll() is None]
        while len(self.pilots) < PILOTS:
            words = [HEXWORKS, "pilot", "--workers", str(WORKERS)]
            pilot = psutil.Popen(words, cwd=self.place.root, stdout=subprocess.DEVNULL, start_new_session=True)
            self.pilots.append(pilot)
        time.sleep(pause)
        campaign = self.store.campaigns.get("selftest")
        self.step_losses = max(self.step_losses, campaign["losses"])
        assert campaign["state"] in ("running", "completed"), campaign["message"]
        return campaign["state"] == "running"

    def kill(self, kind: str, rng: random.Random) -> bool:
        """Returns whether there was something of this kind at work."""
        with contextlib.suppress(psutil.NoSuchProcess, IndexError):
            pilot = rng.choice(self.pilots)
            busy = set(self.store.db.workers.distinct("pid", {"fw_id": {"$ne": None}}))
            family = pilot.children(recursive=True)
            worker = rng.choice([process for process in family if process.pid in busy])
            mongod = [*filter(None, [Server(self.place).process("mongod")])]
            victims = {"worker": [worker], "mongod": mongod, "whole pilot": [pilot, *family]}.get(kind, [pilot])
            for victim in victims:
                with contextlib.suppress(psutil.NoSuchProcess):
                    victim.terminate() if kind == "stopped pilot" else victim.kill()
            return bool(victims)
        return False

    def finish(self) -> tuple[list[Any], Any]:
        """The rows and the model, once the campaign has ended and each job has exactly one of everything."""
        while self.goes_on(1):
            pass
        psutil.wait_procs(self.pilots)
        campaign, db = self.store.campaigns.get("selftest"), self.store.db
        rows = json.loads(subprocess.check_output([HEXWORKS, "results", "selftest"], cwd=self.place.root))
        counts = {len(rows), len({row["job_id"] for row in rows}), db.jobs.count_documents({})}
        assert counts == {db.features.count_documents({"campaigns": "selftest"})}, counts
        (model,) = self.store.models.current(campaign)
        return [(row["job_id"], row["index"], row["value"]) for row in rows], model["metrics"]


def outcome(jobs: int, kills: list[str]) -> tuple[list[Any], Any]:
    """The kills are spread over the first nine tenths of the jobs."""
    rng = random.Random(0)
    with workspace() as (place, store), timed() as cost:
        run, done, counting = Run(place, store, jobs), 0, Cost()
        try:
            for number, kind in enumerate(rng.sample(kills, len(kills))):
                while done < 0.9 * jobs * number / len(kills) or not run.kill(kind, rng):
                    assert run.goes_on(rng.random() / 2 + 5 * counting.wall), f"it ended after {number} kills"
                    with timed() as counting:
                        done = store.jobs.count("selftest", "done")
                assert run.goes_on(rng.random() / 5), f"it ended after {number} kills"
            results = run.finish()
        finally:
            for pilot in run.pilots:
                if pilot.poll() is None:
                    pilot.kill()
        lost = {row["_id"]: row["count"] for row in store.db.jobs.aggregate([{"$sortByCount": "$losses"}])}
        fireworks = dict(Counter(each["state"] for each in store.db.fireworks.find({}, {"state": True})))
    print(f"{jobs} jobs, kills {dict(Counter(kills))}: {cost.wall:.0f} s; Fireworks {fireworks}")
    print(f"Jobs by their losses: {lost}; a step was lost at most {run.step_losses} times in a row", flush=True)
    return results


def run(quick: bool) -> None:
    """40,000 jobs and 60 kills, or 200,000 and 300."""
    jobs, kills = (40_000, KINDS) if quick else (200_000, 5 * KINDS)
    rows, metrics = outcome(jobs, kills)
    assert len(rows) == metrics["count"] == jobs
    assert (rows, metrics) == outcome(jobs, [])
    print("Each job has one result, and the results and the model equal the calm run's")
