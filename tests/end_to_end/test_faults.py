"""Faults that need no SLURM. Each campaign must end complete, with no step by a person."""

import os
import signal

import pytest

from orchestrator.host.site import Site
from orchestrator.lifecycle import recovery
from orchestrator.lifecycle.enrolment import BATCH
from tests.support import SELFTEST, VACANCY, sets, wait_until

KEEP_GOING = "rlaunch rapidfire --nlaunches infinite --sleep 1"
ONE_LONG_SHEET = {
    "sample_ps": 4,
    "timestep_fs": 1,
    "sheets": {"train": {"count": 1, "rows": 10, "columns": 5, "max_defects": 1}},
    "detector": {"maps": 10},
}
STUCK = "time.sleep(9999 * once('stuck'))"
STUCK_IN = {
    "Plan": f"""
        def jobs(self):
            for index in range(self.parameters.jobs):
                if index == {BATCH + 1} and __import__("sys").argv[0].endswith("agent.py"):
                    {STUCK}
                yield Job({{"index": index, "seed": 0, "seconds": 0}})
        """,
    "Reduce": f"features_on_ranks = True\nfeatures = staticmethod(lambda run: {STUCK} or run.result)",
    "Train": f"def train(self, data):\n    {STUCK}\n    return [Model('mean', '')]",
}


def finish(lab, worker, name="selftest"):
    wait_until(lambda: lab.state(name) != "running")
    os.killpg(worker.pid, signal.SIGTERM)


def test_a_killed_stock_worker_takes_its_engine_along_and_the_job_goes_on_from_its_checkpoint(lab):
    first = lab.stock(f"lpad add {lab.write(VACANCY, **ONE_LONG_SHEET)}; exec rlaunch rapidfire", wait=False)
    wait_until(lambda: list(lab.root.glob("runs/*/*/*/checkpoint.*")))
    assert lab.engines()
    first.kill()
    wait_until(lambda: not lab.engines(), 5)
    finish(lab, lab.stock(KEEP_GOING, wait=False), "demo-vacancy")
    lab.assert_complete(1, "demo-vacancy")
    job = lab.db.jobs.find_one()
    assert job["losses"] == 1
    assert "read_restart" in (lab.root / job["folder"] / "in.lammps").read_text()


def test_a_healthy_job_is_never_run_twice_however_short_the_timeout(lab):
    lab.configure(lost_after_seconds=2)
    lab.stock(f"lpad add {lab.write(SELFTEST, jobs=1, seconds=7)}; rlaunch rapidfire")
    lab.assert_complete(1)
    assert lab.db.launches.count_documents({"action.stored_data.jobs": {"$exists": True}}) == 1
    assert lab.db.jobs.find_one()["losses"] == 0


def test_a_job_that_lpad_reruns_while_it_is_running_leaves_one_result(lab):
    first = lab.stock(f"lpad add {lab.write(SELFTEST, jobs=1, seconds=8)}; rlaunch rapidfire", wait=False)
    wait_until(lambda: lab.count("running"))
    lab.stock("lpad rerun_fws -s RUNNING; rlaunch rapidfire")
    first.wait(60)
    lab("pilot")
    lab.assert_complete(1)


def test_a_killed_mongod_comes_back_by_itself(embedded_lab):
    lab = embedded_lab
    running = lab.start("run", SELFTEST, *sets(jobs=40, seconds=0.1))
    wait_until(lambda: (lab.root / ".hexworks/mongod.json").exists() and lab.count("done") > 5)
    lab.server.process("mongod").kill()
    assert running.wait(120) == 0, lab.log()
    lab.assert_complete(40)


def test_a_worker_killed_holding_a_workflow_lock(lab):
    lab.stock(f"lpad add {lab.write(SELFTEST, jobs=3, seconds=0)}; rlaunch rapidfire --nlaunches 2")
    code = """
import os, fireworks, fireworks.core.launchpad as launchpad
pad = fireworks.LaunchPad.auto_load()
for fw_id in (2, pad.checkout_fw(fireworks.FWorker(), ".")[0].fw_id):
    launchpad.WFLock(pad, fw_id).__enter__()
os.kill(os.getpid(), 9)
"""
    lab.stock(f"python -c '{code}' || true")
    assert lab.db.workflows.count_documents({"locked": True}) == 2
    finish(lab, lab.stock(KEEP_GOING, wait=False))
    lab.assert_complete(3)
    wait_until(lambda: not lab.db.workflows.count_documents({"locked": True}))


def test_the_gate_opens_when_the_last_job_fails(lab):
    from workflows.selftest import Selftest, SelftestParameters

    failing = {"seconds": 0, "fail_fraction": 0.2, "max_failed_fraction": 0.5}
    fails = [job.inputs["fails"] for job in Selftest(SelftestParameters(name="x", **failing)).jobs()]
    jobs = fails.index(True, 4) + 1
    lab.stock(f"lpad add {lab.write(SELFTEST, jobs=jobs, **failing)}; rlaunch rapidfire")
    assert lab.db.jobs.find_one(sort=[("finished_at", -1)])["state"] == "failed"
    assert (lab.state(), lab.count("done")) == ("completed", jobs - sum(fails[:jobs]))


def test_a_campaign_added_twice_runs_once(lab):
    file = lab.write(SELFTEST, jobs=5, seconds=0)
    lab.stock(f"lpad add {file} {file}; rlaunch rapidfire; lpad add {file}; rlaunch rapidfire")
    lab.assert_complete(5)
    assert lab.db.fireworks.count_documents({"name": {"$regex": "Simulate|Train"}}) == 6


def test_a_worker_that_cannot_import_the_tasks_does_no_lasting_harm(lab, tmp_path):
    (tmp_path / "orchestrator.py").write_text("raise ImportError('not installed here')")
    broken = f"PYTHONPATH={tmp_path} rlaunch rapidfire"
    lab.stock(f"lpad add {lab.write(SELFTEST, jobs=5, seconds=0)}; rlaunch singleshot; {broken}")
    assert "Failed to deserialize" in lab.log()
    assert lab.count("done") == 0
    finish(lab, lab.stock(KEEP_GOING, wait=False))
    lab.assert_complete(5)


def test_jobs_whose_fireworks_were_deleted_are_queued_again(lab):
    lab.stock(f"lpad add {lab.write(SELFTEST, jobs=4, seconds=0)}; rlaunch singleshot; lpad delete_wflows -s READY")
    lab("pilot")
    lab.assert_complete(4)


@pytest.mark.parametrize("step", STUCK_IN)
def test_a_kill_during_a_step(lab, step):
    jobs = BATCH + 100
    running = lab.start("run", lab.campaign(STUCK_IN[step], jobs=jobs, bundle=500, shard=5000), "--workers", 2)
    wait_until((lab.root / "workflows/stuck").exists)
    open_step = lab.store.campaigns.get("toy")["step"]
    assert (open_step["name"], lab.db.jobs.count_documents({})) == (step, BATCH if step == "Plan" else jobs)
    os.kill(lab.db.workers.find_one({"fw_id": open_step["fw_id"]})["pid"], signal.SIGKILL)
    assert running.wait(180) == 0, lab.log()
    lab.assert_complete(jobs, "toy")
    assert lab.db.fireworks.count_documents({"name": f"toy {step}"}) >= 2


def test_a_plan_that_dies_while_queueing_does_not_list_its_jobs_again(lab):
    dying = """
        def jobs(self):
            if __import__("sys").argv[0].endswith("agent.py"):
                assert once("listed")
                from orchestrator.lifecycle import bundles
                bundles.enqueue = lambda *_: __import__("os")._exit(1)
            return [Job({"index": index, "seed": 0, "seconds": 0}) for index in range(3)]
        """
    lab("run", lab.campaign(dying, jobs=3), "--workers", 1)
    lab.assert_complete(3, "toy")
    assert lab.db.fireworks.count_documents({"name": "toy Plan"}) >= 2


def test_of_two_old_reservations_the_one_that_starts_during_the_sweep_is_left_alone(lab, monkeypatch):
    lab.stock(f"lpad add {lab.write(SELFTEST, jobs=2, seconds=9)}; rlaunch singleshot")
    store, fireworks = lab.store, lab.db.fireworks
    lab.db.fireworks.update_many({"state": "READY"}, {"$set": {"state": "RESERVED"}})
    listed = store.queue.in_hand()
    starting, abandoned = (each.fw_id for each in listed)
    fireworks.update_one({"fw_id": starting}, {"$set": {"state": "RUNNING"}})
    monkeypatch.setattr(store.queue, "in_hand", lambda: listed)
    monkeypatch.setattr(recovery._Sweep, "has_lasted", lambda *_, **__: True)
    recovery.sweep(store, Site(), force=True)
    assert [store.queue.find(each).state for each in (starting, abandoned)] == ["RUNNING", "READY"]


def test_a_firework_that_is_queued_again_while_its_pilot_still_holds_it_runs_to_one_result(lab):
    running = lab.start("run", SELFTEST, "--workers", 2, *sets(jobs=1, seconds=4))
    lab.store.queue.requeue([wait_until(lambda: lab.db.jobs.find_one({"state": "running"}))["fw_id"]])
    assert running.wait(60) == 0, lab.log()
    lab.assert_complete(1)


def test_a_job_that_keeps_killing_its_worker_is_given_up(lab):
    lab.configure(max_attempts=2)
    running = lab.start("run", SELFTEST, *sets(jobs=1, seconds=600))
    for losses in range(2):
        job = wait_until(lambda: lab.db.jobs.find_one({"state": "running", "losses": losses}))  # noqa: B023
        os.kill(lab.db.workers.find_one(job["worker"])["pid"], signal.SIGKILL)
    assert running.wait(60) == 1
    assert lab.json("status", "--json")[0]["failures"][0]["cause"] == "lost too often"


def test_a_job_without_a_checkpoint_that_outlasts_its_allocations_is_given_up(lab):
    lab.configure(max_attempts=1, checkpoint_seconds=600)
    running = lab.start("run", SELFTEST, "--workers", 1, *sets(jobs=1, seconds=600))
    wait_until(lambda: lab.count("running"))
    running.send_signal(signal.SIGUSR1)
    wait_until(lambda: "has no checkpoint" in lab.log())
    running.terminate()
    running.wait(60)
    assert "Raise `walltime`" in lab.db.jobs.find_one({"state": "failed"})["failure"]["message"]


def test_a_killed_pilot_leaves_nothing_running(lab):
    running = lab.start("run", VACANCY, *sets(**{**ONE_LONG_SHEET, "sample_ps": 100}))
    wait_until(lab.engines)
    running.kill()
    wait_until(lambda: not lab.processes(), 10)
