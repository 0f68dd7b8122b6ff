"""Cores, GPUs and memory for each job, and a node's own disk, on one machine."""

import json
import os
import signal
from itertools import combinations

import psutil

from orchestrator.host.workspace import Workspace
from orchestrator.launch.pilot import Pilot
from tests.support import SELFTEST, TINY_VACANCY, VACANCY, sets, wait_until

MIXED = """
def resources_of(self, job):
    from orchestrator.campaign import Resources

    asks = [None, Resources(gpus=1), Resources(cores=2), Resources(memory_gb=MEMORY), Resources(cores=3, gpus=2)]
    return asks[job.inputs["index"] % 5]

@staticmethod
def calculation(inputs):
    class Looks(Wait):
        def run(self, attempt):
            return {**super().run(attempt), "sees": os.environ["CUDA_VISIBLE_DEVICES"], "ranks": attempt.ranks}

    return Looks(0.2, {"value": 1.0}, inputs["index"])
"""


def test_mixed_jobs_share_a_machine_and_nothing_is_given_twice(lab):
    memory = round(0.6 * psutil.virtual_memory().total / 2**30, 1)
    file = lab.campaign(MIXED.replace("MEMORY", str(memory)), jobs=15)
    lab("run", file, "--workers", 3, env=os.environ | {"CUDA_VISIBLE_DEVICES": "4,7"})
    lab.assert_complete(15, "toy")
    jobs = list(lab.db.jobs.find())
    for job in jobs:
        asked = job.get("resources", {})
        assert job["result"]["ranks"] == asked.get("cores", 1)
        if "gpus" in asked:
            assert job["result"]["sees"] in (("4", "7"), ("4,7",))[asked["gpus"] - 1]
        beside = [each for each in jobs if each["started_at"] <= job["started_at"] < each["finished_at"]]
        assert sum(each["result"]["ranks"] for each in beside) <= 3
        assert sum("memory_gb" in each.get("resources", {}) for each in beside) <= 1
        gpus = [set(each["result"]["sees"].split(",")) for each in beside if "gpus" in each.get("resources", {})]
        assert not any(one & other for one, other in combinations(gpus, 2))


def test_a_job_that_cannot_fit_says_so_and_runs_under_the_same_id_once_it_asks_for_less(lab):
    steps = [
        {"name": "first", "command": "sh -c 'echo x = $HEXWORKS_CORES | tee out'", "resources": {"cores": 2}},
        {"name": "second", "command": "sh -c 'echo y = $HEXWORKS_CORES'", "take": "out", "resources": {"cores": 64}},
    ]
    spec = {"kind": "sweep", "parameters": {"name": "wide", "steps": steps}}
    content = json.loads((lab.root / lab.write(SELFTEST)).read_text())
    (lab.root / "wide.yaml").write_text(json.dumps({**content, "spec": content["spec"] | spec}))
    refusal = lab("run", "wide.yaml", "--workers", 2, status=2).stderr
    assert "a command job of wide needs 64 cores, and there is 1 node with 2 cores" in refusal
    ids, first = lab.db.jobs.distinct("_id"), lab.attempts()
    lab.edit('"cores": 64', '"cores": 1', "wide.yaml")
    lab("run", "wide.yaml", "--workers", 2)
    assert (lab.db.jobs.distinct("_id"), len(first)) == (ids, 1)
    assert first.items() <= lab.attempts().items()
    assert [row.get("y", row.get("x")) for row in lab.rows("wide")] == [2, 1]


def test_a_pilot_starts_no_more_workers_than_the_database_admits_and_says_so(lab, monkeypatch, capfd):
    lab("add", lab.campaign("", jobs=4, bundle=1))
    monkeypatch.setattr(lab.store, "room_for_workers", lambda: 0)
    Pilot(Workspace(lab.root), lab.store, cores=3, campaign="toy").run()
    assert (lab.state("toy"), len(lab.db.jobs.distinct("worker"))) == ("completed", 1)
    assert "Some cores are idle, because the database admits no more connections" in capfd.readouterr().err


def test_resources_that_make_no_sense_are_bad_input(lab):
    assert "no engine or step 'wiat'" in lab("add", SELFTEST, *sets(resources={"wiat": {}}), status=2).stderr
    uneven = {"wait": {"cores": 3, "nodes": 2}}
    assert "spread evenly over 2 nodes" in lab("add", SELFTEST, *sets(resources=uneven), status=2).stderr


def test_a_job_on_scratch_goes_on_from_its_copied_checkpoint_and_leaves_nothing_behind(lab, tmp_path):
    lab.configure(scratch="$LOCAL_DISK/mine")
    environment = os.environ | {"LOCAL_DISK": str(tmp_path)}
    sheets = {"train": {"count": 1, "rows": 22, "columns": 11, "max_defects": 1}}
    long = {**TINY_VACANCY, "sample_ps": 2, "timestep_fs": 1, "sheets": sheets, "detector": {"maps": 10}, "paper": {}}
    running = lab.start("run", VACANCY, "--workers", 1, *sets(**long), env=environment)
    saved = wait_until(lambda: list(lab.root.glob("runs/*/*/*.checkpoint-*/checkpoint.*")))
    (engine,) = lab.engines()
    assert engine.cwd().startswith(str(tmp_path / "mine"))
    os.kill(engine.ppid(), signal.SIGKILL)
    assert running.wait(300) == 0, lab.log()
    lab.assert_complete(1, "demo-vacancy")
    script = (lab.root / lab.db.jobs.find_one()["folder"] / "in.lammps").read_text()
    assert int(script.split("read_restart checkpoint.")[1].split()[0]) >= int(saved[0].suffix[1:])
    wait_until(lambda: not list((tmp_path / "mine").iterdir()), 30)


def test_a_failed_job_on_scratch_brings_its_files_home_and_a_missing_scratch_is_reported(lab, tmp_path):
    (tmp_path / "in.bad").write_text('if "${x} == 2" then "variable y equal 1/0" "print ${y}"\n')
    lab.configure(scratch=str(tmp_path / "local"))
    lab("sweep", tmp_path / "in.bad", "--vary", "x=1,2", "--workers", 1, status=1)
    failed = lab.db.jobs.find_one({"state": "failed"})
    assert "Divide by 0" in (lab.root / failed["folder"] / "engine.out").read_text()
    lab.configure(scratch="$NO_SUCH_DISK")
    said = lab("sweep", tmp_path / "in.bad", "--vary", "x=3", "--workers", 1).stderr
    assert "$NO_SUCH_DISK, but a variable in it is not set here. Jobs run in runs/" in said
