"""Faults that need root, namespaces or minutes."""

import contextlib
import operator
import os
import random
import signal
import subprocess
import time
from functools import partial, reduce

import psutil
import pytest

from orchestrator.host import mpi
from orchestrator.host.workspace import Workspace
from orchestrator.store import database
from orchestrator.store.mongod import end
from tests.support import BIN, SELFTEST, TINY_VACANCY, VACANCY, Lab, sets, wait_until

# In a PID namespace of its own, a worker is as invisible to recovery as one on another node.
ELSEWHERE = "exec unshare --pid --fork --mount-proc --kill-child"
HELD = """
class Held(Wait):
    def run(self, attempt):
        while (HERE / "hold").exists():
            time.sleep(0.1)
        return self.result

calculation = staticmethod(lambda i: Toy.Held(0, {"value": 1.0}, i["index"]))
"""


def test_with_default_settings_a_job_lost_on_another_node_is_back_within_two_minutes(lab):
    lab.configure(lost_after_seconds=60)
    worker = lab.stock(f"lpad add {lab.write(SELFTEST, jobs=1, seconds=5)}; {ELSEWHERE} rlaunch rapidfire", wait=False)
    wait_until(lambda: (lab.root / ".hexworks/mongod.json").exists() and lab.count("running"))
    worker.kill()
    started = time.monotonic()
    wait_until(lambda: lab.db.fireworks.count_documents({"state": "READY"}), 120, every=0.5)
    print(f"back in the queue after {time.monotonic() - started:.0f} s")
    lab("pilot")
    lab.assert_complete(1)


def test_a_database_that_is_away_for_40_seconds_costs_no_job(lab):
    lab("db", "start")
    (hold := lab.root / "workflows/hold").touch()
    lab.stock(f"lpad add {lab.campaign(HELD, jobs=3, bundle=1)}; rlaunch singleshot")
    workers = [lab.stock(f"{ELSEWHERE} rlaunch rapidfire", wait=False), lab.start("pilot", "--workers", 2)]
    wait_until(lambda: lab.count("running", "toy") == 3)
    (keeper := lab.server.process("keeper")).suspend()
    end(lab.server.process("mongod"))
    hold.unlink()
    time.sleep(40)
    keeper.resume()
    assert [worker.wait(120) for worker in workers] == [0, 0], lab.log()
    lab.assert_complete(3, "toy")
    assert lab.db.jobs.distinct("losses") == [0]
    assert lab.db.fireworks.distinct("state") == ["COMPLETED"]


def test_a_second_login_node_leaves_a_database_alone_whose_keeper_has_died(lab):
    (lab.root / "launchpad.yaml").write_text("name: hexworks\n")
    lab("run", SELFTEST, *sets(jobs=2, seconds=0))
    mongod = lab.server.process("mongod")
    lab.server.process("keeper").kill()
    there = ["unshare", "--uts", *ELSEWHERE.split()[2:], "sh", "-c", f"hostname login2; {BIN}/hexworks status"]
    assert lab.spawn(*there).wait(60) == 2
    assert "listens there alone" in lab.log()
    assert "selftest (completed)" in lab("status").stdout
    assert lab.server.process("mongod") == mongod
    lab("db", "stop")
    assert not lab.server.process("mongod")


def fill(path):
    with contextlib.suppress(OSError), path.open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(65_536))


def test_a_full_disk_pauses_work_until_there_is_room(lab):
    (runs := lab.root / "runs").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "none", runs], check=True)
    running = lab.start("run", VACANCY, "--workers", 2, *sets(**{**TINY_VACANCY, "sample_ps": 3}))
    wait_until(lab.engines)
    fill(runs / "filler")
    wait_until(lambda: "GB of room" in lab("status").stdout and not lab.count("running", "demo-vacancy"))
    done = lab.count("done", "demo-vacancy")
    time.sleep(3)
    assert (lab.count("done", "demo-vacancy"), lab.count("failed", "demo-vacancy")) == (done, 0)
    (runs / "filler").unlink()
    assert running.wait(200) == 0, lab.log()
    lab.assert_complete(8, "demo-vacancy")
    subprocess.run(["umount", runs], check=True)


def test_a_full_disk_under_the_database_too(tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1g", "none", tmp_path], check=True)
    lab = Lab(tmp_path / "all on one disk")
    try:
        running = lab.start("run", SELFTEST, "--workers", 2, *sets(jobs=30, seconds=0.3))
        wait_until(lambda: (lab.root / ".hexworks/mongod.json").exists() and lab.count("done") > 3)
        running.send_signal(signal.SIGSTOP)  # Filling takes seconds, in which the campaign must not end.
        fill(tmp_path / "filler")
        lab.server.process("mongod").kill()  # As it does itself at its next checkpoint.
        running.send_signal(signal.SIGCONT)
        time.sleep(8)
        assert running.poll() is None
        (tmp_path / "filler").unlink()
        assert running.wait(200) == 0, lab.log()
        lab.assert_complete(30)
    finally:
        lab.close()
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_an_item_is_not_blamed_for_a_full_disk_on_which_its_rank_cannot_say_why_it_died(tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "none", tmp_path], check=True)
    try:
        filling = ["dd", "if=/dev/zero", f"of={tmp_path}/filler", "status=none"]
        run_quietly = partial(subprocess.call, stderr=subprocess.DEVNULL)
        with pytest.raises(OSError, match="No space left"):
            list(mpi.run(Workspace(Lab(tmp_path).root), ["here"], run_quietly, [filling]))
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_another_user_can_neither_read_the_password_nor_use_the_database(lab):
    lab("add", SELFTEST)
    _, options = database.connection(Workspace(lab.root))
    client = f"""
import os, pymongo
client = pymongo.MongoClient("{options["host"]}", {options["port"]}, tls=True, tlsInsecure=True)
client.admin.command("ping")
folder = os.open(".", os.O_RDONLY)
os.setgroups([]), os.setgid(65534), os.setuid(65534)
tries = [
    lambda: os.open("launchpad.yaml", os.O_RDONLY, dir_fd=folder),
    lambda: os.open(".hexworks/password", os.O_RDONLY, dir_fd=folder),
    lambda: os.open(".hexworks/db", os.O_RDONLY, dir_fd=folder),
    lambda: client.hexworks.jobs.find_one(),
    lambda: client.hexworks.fireworks.insert_one({{}}),
    lambda: client.admin.command("createUser", "x", pwd="x", roles=["root"]),
]
for attempt in tries:
    try:
        attempt(), print("allowed")
    except (PermissionError, pymongo.errors.OperationFailure):
        print("refused")
"""
    said = subprocess.check_output([BIN / "python", "-c", client], cwd=lab.root, text=True)
    assert said.split() == ["allowed", *["refused"] * 5]


def test_chaos_gives_the_results_of_a_calm_run(lab):
    """2,000 jobs, with 50 kills of workers, allocations and mongod at seeded moments."""
    from workflows.selftest import Selftest, SelftestParameters

    rng, jobs = random.Random(0), 2000
    lab.queue(ntasks_per_node=4)
    lab("add", SELFTEST, *sets(jobs=jobs, seconds=0.6))
    feeding = lab.start("feed", "--allocations", 2)
    kills = ["worker"] * 34 + ["allocation"] * 8 + ["mongod"] * 8
    rng.shuffle(kills)
    for number, kind in enumerate(kills):
        wait_until(lambda: lab.count("done") >= 25 * (number + 1) and lab.count("running"), 200, every=0.2)  # noqa: B023
        time.sleep(rng.random() / 2)
        wait_until(lambda: kill(lab, kind, rng))  # noqa: B023
    assert lab.state() == "running"
    assert feeding.wait(600) == 0, lab.log()
    lab.assert_complete(jobs)
    calm = [
        Selftest.calculation(job.inputs).result["value"]
        for job in Selftest(SelftestParameters(name="x", jobs=jobs)).jobs()
    ]
    assert [row["value"] for row in sorted(lab.json("results", "selftest"), key=lambda row: row["index"])] == calm
    # Added one by one, as the campaign does. `sum` makes up for rounding.
    assert lab.db.models.find_one()["metrics"] == {"count": jobs, "mean": reduce(operator.add, calm) / jobs}
    assert lab.db.jobs.count_documents({"losses": {"$gt": 0}}) > 20


def test_a_crash_of_the_database_after_each_kind_of_write(lab):
    crashes = lab.run_with_crashes(".*", SELFTEST, "--workers", 1, *sets(jobs=12, seconds=0, bundle=3))
    assert crashes >= {"claim-jobs", "finish-jobs", "record-jobs", "save-models", "_record-launches"}
    lab.assert_complete(12)
    assert lab.db.models.find_one()["metrics"]["count"] == 12


def kill(lab, kind, rng):
    """Returns whether there was something of this kind to kill."""
    if kind == "mongod":
        victims = list(filter(None, [lab.server.process("mongod")]))
    elif kind == "worker":
        busy = {worker["pid"] for worker in lab.db.workers.find({"fw_id": {"$ne": None}})}
        victims = [process for process in lab.processes() if process.pid in busy]
    elif allocations := lab.allocations("running"):
        lab.slurm("scancel", *rng.choice([[], ["--full", "--signal=KILL"]]), rng.choice(allocations))
        return True
    else:
        return False
    with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError, IndexError):
        os.kill(rng.choice(victims).pid, signal.SIGKILL)
        return True
    return False
