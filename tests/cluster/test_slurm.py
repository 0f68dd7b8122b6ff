"""Campaigns through stock qlaunch and `hexworks feed`, on two nodes."""

import os
import time

from orchestrator.engines.calculation import Attempt
from orchestrator.host import slurm
from orchestrator.host.site import Site
from tests.support import BIN, CHECKOUT, GAP, MPI_SIESTA, SELFTEST, TINY_GAP, TINY_VACANCY, VACANCY, sets, wait_until
from workflows.gap.campaign import GapCampaign

LONG_SHEET = {
    "sample_ps": 5,
    "timestep_fs": 1,
    "sheets": {"train": {"count": 1, "rows": 22, "columns": 11, "max_defects": 1}},
    "detector": {"maps": 10},
}


def drained(lab, seconds=600):
    wait_until(lambda: not lab.allocations(), seconds, every=0.5)


def launches(lab, task):
    ids = lab.db.fireworks.distinct("fw_id", {"name": {"$regex": f" {task}$"}})
    return list(lab.db.launches.find({"fw_id": {"$in": ids}, "state": "COMPLETED"}))


def test_qlaunch_finishes_both_studies_with_a_reduce_across_both_nodes(lab):
    """With HEXWORKS_FULL_DEMOS set, the demo files run as they are shipped."""
    full = os.environ.get("HEXWORKS_FULL_DEMOS")
    lab.queue(nodes=2, ntasks_per_node=1)
    for name, file, tiny, jobs in (("demo-vacancy", VACANCY, TINY_VACANCY, 8), ("demo-gap", GAP, TINY_GAP, 6)):
        lab.stock(f"lpad add {file if full else lab.write(file, **tiny)}; cd fw_config; qlaunch singleshot")
        drained(lab)
        lab.assert_complete(lab.json("plan", file, "--json")["jobs"] if full else jobs, name)
    assert [sorted(each["action"]["stored_data"]["hosts"]) for each in launches(lab, "Reduce")] == [["n1", "n2"]] * 2
    assert lab.db.jobs.distinct("provenance.host") == ["n1", "n2"]


def test_a_campaign_in_one_file_with_both_engines_finishes_through_stock_tools(lab):
    lab.queue(nodes=2, ntasks_per_node=1)
    lab.stock(f"lpad add {CHECKOUT}/docs/example/warm-gap.yaml; qlaunch singleshot")
    drained(lab)
    lab.assert_complete(15, "warm-gap")
    assert lab.db.jobs.distinct("provenance.host") == ["n1", "n2"]


def test_feed_says_that_a_job_cannot_fit_and_submits_nothing(lab):
    lab("add", SELFTEST, *sets(jobs=1, seconds=3600))
    lab.stock("rlaunch singleshot")
    assert "Raise `walltime`" in lab("feed", status=2).stderr
    assert not list(lab.root.glob("logs/slurm-*.out"))


def test_qlaunch_rapidfire(lab):
    lab.configure(idle_seconds=5)
    lab.stock(f"lpad add {lab.write(SELFTEST, jobs=30, seconds=0.3)}; qlaunch rapidfire -m 2 --sleep 2")
    drained(lab)
    lab.assert_complete(30)


def test_a_cancelled_reservation_goes_back_to_the_queue_and_a_live_one_does_not(lab):
    lab.slurm("scontrol", "update", "PartitionName=debug", "State=DOWN")
    try:
        lab.stock(f"lpad add {lab.write(SELFTEST, jobs=4, seconds=0)}; qlaunch -r singleshot")
        time.sleep(9)
        assert lab.db.fireworks.find_one()["state"] == "RESERVED"
        lab.slurm("scancel", *lab.allocations())
    finally:
        lab.slurm("scontrol", "update", "PartitionName=debug", "State=UP")
    wait_until(lambda: lab.db.fireworks.find_one()["state"] == "READY", 30)
    lab.stock("qlaunch -r singleshot")
    drained(lab)
    lab.assert_complete(4)


def test_feed_carries_a_job_on_scratch_through_preemption_and_slurms_warning_signal(lab):
    lab.configure(scratch=str(lab.local_disk / "scratch"), checkpoint_seconds=300)
    lab("add", VACANCY, *sets(**LONG_SHEET))
    feeding, attempts = lab.start("feed", "--allocations", 1), set()

    def saving():
        job = lab.db.jobs.find_one({"state": "running", "attempt": {"$nin": list(attempts)}})
        return job and lab.engines() and list(lab.root.glob(f"runs/*/*/{job['attempt']}.checkpoint-*")) and job

    attempts.add((job := wait_until(saving, 300))["attempt"])
    lab.preempt(job["provenance"]["host"])
    wait_until(saving, 300)
    lab.slurm("scancel", "--batch", "--signal=USR1", *lab.allocations())
    assert feeding.wait(400) == 0, lab.log()
    lab.assert_complete(1, "demo-vacancy")
    script = (lab.root / lab.db.jobs.find_one()["folder"] / "in.lammps").read_text()
    assert int(script.split("read_restart checkpoint.")[1].split()[0]) > 2000
    assert lab.slurm("srun", "--nodes=2", "find", lab.local_disk, "-name", "hexworks-*") == []


def test_feed_outlasts_a_drained_partition_and_a_submit_limit_under_the_users_job_name(lab):
    lab.limit_jobs(1)
    lab("add", SELFTEST, *sets(jobs=12, seconds=1))
    lab.stock("rlaunch singleshot")
    lab.configure(lost_after_seconds=2)
    lab.slurm("scontrol", "update", "PartitionName=debug", "State=DRAIN")
    try:
        feeding = lab.start("feed", "--allocations", 4, env=os.environ | {"SBATCH_JOB_NAME": "mine"})
        wait_until(lambda: "inactive or drain" in lab.log())
        time.sleep(8)  # Four more refusals.
        lab.slurm("scontrol", "update", "PartitionName=debug", "State=DOWN")  # Jobs are taken, and wait.
        wait_until(lambda: "QOSMaxSubmitJobPerUserLimit" in lab.log())
        lab.limit_jobs(10)
        wait_until(lambda: len(lab.allocations()) >= 4)
        time.sleep(5)
        assert (feeding.poll(), len(lab.allocations())) == (None, 4)
        lab.slurm("scancel", *lab.allocations()[2:])
        lab.limit_jobs(2)
        lab.configure()
    finally:
        lab.slurm("scontrol", "update", "PartitionName=debug", "State=UP")
    assert feeding.wait(300) == 0, lab.log()
    lab.assert_complete(12)


def test_a_time_limit_in_days_and_hours_keeps_its_warning(lab):
    lab.queue(walltime="0-04:00", pre_rocket="sleep 60")
    lab.stock(f"lpad add {SELFTEST}; qlaunch singleshot")
    assert slurm.seconds(*lab.slurm("squeue", "-h", "-o", "%l")) == slurm.seconds("0-04:00") == 14_400
    assert "--signal=B:USR1@120\n" in (lab.root / "FW_submit.script").read_text()


def test_ranks_span_nodes_from_inside_a_step_whose_srun_inherits_its_cpus(lab, tmp_path):
    """SLURM 21.08, and 23.11 and later, do so. This one reads another variable."""
    (tmp_path / "srun").write_text(
        '#!/bin/sh\nexec env ${SLURM_CPUS_PER_TASK:+SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK} /usr/bin/srun "$@"\n'
    )
    (tmp_path / "srun").chmod(0o700)
    (lab.root / "span.py").write_text(
        "from orchestrator.host import mpi, workspace\n"
        "launch = mpi.Launch(workspace.Workspace.find(), ['n2', 'n2', 'n1', 'n1'], [abs, range(4)])\n"
        "print(len(list(launch.outcomes(4))), 'ranks answered')"
    )
    step = f"/usr/bin/srun -N1 -n1 -c4 -w n2 --overlap {BIN}/python -P span.py"
    options = ["--wait", "-N2", "--ntasks-per-node=4", "-o", "slurm-span.out", "--wrap", step]
    job = lab.spawn("sbatch", *options, env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert (job.wait(200), "4 ranks answered" in lab.log()) == (0, True), lab.log()


def test_a_pilot_starts_no_job_that_the_time_limit_would_cut_off_and_feed_renews_it(lab):
    lab.queue(walltime="00:01:00", warning_seconds=0, ntasks_per_node=1)
    lab("add", SELFTEST, *sets(jobs=2, seconds=21))
    lab("feed", "--allocations", 1)
    lab.assert_complete(2)
    assert len(list(lab.root.glob("logs/slurm-*.out"))) >= 2
    assert [each["action"]["stored_data"]["jobs"].popitem()[1] for each in launches(lab, "Simulate")] == ["done"] * 2


def test_feed_says_that_a_job_is_wider_than_the_allocation_and_submits_nothing(lab):
    lab("add", SELFTEST, *sets(jobs=1, resources={"wait": {"cores": 4, "nodes": 2}}))
    lab.stock("rlaunch singleshot")
    assert "needs 2 cores on each of 2 nodes. Raise `nodes`" in lab("feed", status=2).stderr
    assert not list(lab.root.glob("logs/slurm-*.out"))


def test_feed_gives_up_on_allocations_that_do_nothing(lab):
    lab.queue(pre_rocket="exit 1")
    lab("add", SELFTEST)
    assert "ended without starting anything" in lab("feed", status=1).stderr


def test_wide_and_narrow_jobs_share_a_node_without_oversubscribing_it(lab):
    lab.configure(siesta={"command": str(MPI_SIESTA), "ranks": 2})
    lab.queue(ntasks_per_node=3)
    lab("add", SELFTEST, *sets(jobs=1, seconds=45))  # It outlasts the planning of the wide jobs.
    lab("add", GAP, *sets(**{**TINY_GAP, "networks": {}}))
    lab("feed", "--allocations", 1)
    lab.assert_complete(6, "demo-gap")
    jobs = list(lab.db.jobs.find())
    busy = [
        sum(
            other["provenance"]["ranks"]
            for other in jobs
            if other["started_at"] <= job["started_at"] < other["finished_at"]
        )
        for job in jobs
    ]
    assert max(busy) == 3
    output = (lab.root / lab.db.jobs.find_one({"kind": "gap"})["folder"] / "engine.out").read_text(errors="replace")
    assert "Running on 2 nodes" in " ".join(output.split())


def test_too_many_ranks_are_halved(tmp_path):
    from dataclasses import replace

    from ase.build import molecule

    from orchestrator.engines.siesta import boxed

    tiny = replace(GapCampaign.trial(), atoms=boxed(molecule("H2"), 6, 40), basis="DZ")
    attempt = Attempt(tmp_path / "1", Site(siesta={"command": str(MPI_SIESTA)}), ranks=6)
    assert tiny.run(attempt)["gap_ev"] > 5
    assert {each["cause"] for each in attempt.corrections} == {"too many ranks"}


def test_doctor_runs_on_the_compute_nodes(lab):
    lab("db", "start")
    job = lab.spawn(
        "sbatch", "--wait", "-N2", "-o", "slurm-doctor.out", "--wrap", f"srun -N1 -n1 {BIN}/hexworks doctor"
    )
    assert job.wait(200) == 0, lab.log()
    assert "2 ranks saw each other, on n1, n2" in lab.log()
