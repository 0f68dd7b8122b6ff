"""Jobs of many shapes in one allocation."""

import json
import os
import shlex
import shutil
import subprocess
from collections import Counter, defaultdict
from datetime import timedelta
from pathlib import Path

import pytest

from tests.support import BIN, MPI_SIESTA, SELFTEST, SITE_LAMMPS, wait_until

OPEN_MPI_4 = "/usr/bin/mpirun.openmpi -np {ranks} --bind-to none --oversubscribe"
SRUN = "srun --mpi=pmix --ntasks {ranks} --overlap --nodes 1 --nodelist {hosts}"
# No job goes on until one has started on each node, so the node whose agent is up first cannot take them all.
MEETING = """
case "$PWD" in */runs/??/*)
    touch "$0.$(hostname)"
    until test -e "$0.n1" -a -e "$0.n2"; do sleep 0.1; done
esac
exec "$@"
"""
TINY = "lattice fcc 0.8\nregion r block 0 3 0 3 0 3\ncreate_box 1 r\ncreate_atoms 1 box\nmass 1 ${m}\nrun 1\n"


@pytest.fixture
def witnessed(tmp_path, monkeypatch):
    """Puts `witness` on PATH, which runs its arguments. Gives each job's (host, GPUs seen, CPUs) for each process."""
    log = tmp_path / "witness.log"
    line = '"$(basename "$(dirname "$PWD")") $(hostname) [$CUDA_VISIBLE_DEVICES] $SLURM_CPUS_ON_NODE"'
    (tmp_path / "witness").write_text(f'#!/bin/sh\necho {line} >> {shlex.quote(str(log))}\nexec "$@"\n')
    (tmp_path / "witness").chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def read():
        seen = defaultdict(list)
        for job, host, gpus, *cpus in map(str.split, log.read_text().splitlines()):
            seen[job].append((host, gpus.strip("[]"), *cpus))
        return seen

    return read


def one_allocation(lab, file):
    lab.stock(f"lpad add {file}; qlaunch singleshot")
    wait_until(lambda: not lab.allocations(), 1500, every=0.5)


def sweep_file(lab, points, **step):
    (lab.root / "in.tiny").write_text(TINY)
    file = lab.write(SELFTEST, "tiny.yaml", "sweep")
    parameters = {"name": "tiny", "vary": {"m": f"1..{points}..1"}, "steps": [{"input": "in.tiny", **step}]}
    content = json.loads((lab.root / file).read_text())
    (lab.root / file).write_text(json.dumps({**content, "spec": content["spec"] | {"parameters": parameters}}))
    return file


def share_inside_jobs(jobs, cores):
    """From the first start to the last, which is for as long as work waits."""
    first, last = (pick(job["started_at"] for job in jobs) for pick in (min, max))
    busy = [job["provenance"]["ranks"] * (min(job["finished_at"], last) - job["started_at"]) for job in jobs]
    return sum(busy, timedelta()) / (cores * (last - first))


def test_one_allocation_runs_jobs_of_every_shape_and_gives_nothing_twice(lab, witnessed):
    """With HEXWORKS_FULL_DEMOS set, the jobs are long enough for the share of core time to mean something."""
    full = os.environ.get("HEXWORKS_FULL_DEMOS")
    count, seconds = (16, 30) if full else (5, 1)
    lab.configure(
        lammps={**SITE_LAMMPS, "command": "witness /usr/bin/lmp"},
        siesta={"command": f"witness {MPI_SIESTA}"},
        lost_after_seconds=60,
    )
    lab.queue(nodes=2, ntasks_per_node=4, gres="gpu:2")
    shutil.copy(Path(__file__).with_name("mixed.py"), lab.root / "workflows")
    one_allocation(lab, lab.write(SELFTEST, "workflows/mixed.yaml", "mixed.py", jobs=count, seconds=seconds))
    jobs, seen = list(lab.db.jobs.find()), witnessed()
    assert (lab.state(), {job["state"] for job in jobs}) == ("completed", {"done"}), lab.log()
    assert len(list(lab.root.glob("slurm-*.out"))) == 1
    for job in jobs:
        ranks, shape = seen[job["_id"]], job["inputs"]["shape"]
        per_node = sorted(Counter(host for host, *_ in ranks).values())
        assert per_node == {"wide": [4, 4], "siesta": [2]}.get(shape, [1])
        assert {gpus for _, gpus, *_ in ranks} <= ({"0", "1"} if shape in ("wide", "gpu") else {""})
        beside = [each for each in jobs if each["started_at"] <= job["started_at"] < each["finished_at"]]
        assert max(Counter(host for each in beside for host, *_ in seen[each["_id"]]).values()) <= 4
        gpus = [gpu for each in beside for gpu in {(host, gpu) for host, gpu, *_ in seen[each["_id"]] if gpu}]
        assert len(gpus) == len(set(gpus))
    said = {job["inputs"]["shape"]: (lab.root / job["folder"] / "engine.out").read_text("latin1") for job in jobs}
    assert "on 8 procs" in said["wide"]
    assert "Running on 2 nodes" in " ".join(said["siesta"].split())
    print(f"{(share := share_inside_jobs(jobs, 8)):.1%} of core time was inside {len(jobs)} jobs\n{lab.log()}")
    assert not full or share >= 0.95


@pytest.mark.parametrize(("cores", "launcher"), [(1, OPEN_MPI_4), (2, OPEN_MPI_4), (2, SRUN)], ids=["1", "2", "srun"])
def test_debians_lammps_runs_on_each_node_with_all_its_threads_and_stays_there(lab, witnessed, cores, launcher):
    """The second node's agent is an srun step, in which Open MPI 4 would take itself to be launched directly."""
    (meeting := lab.root.parent / "meeting.sh").write_text(MEETING)
    command = f"witness sh {meeting} /usr/bin/lmp"
    lab.configure(lammps={**SITE_LAMMPS, "command": command, "mpi_launcher": launcher})
    lab.queue(nodes=2, ntasks_per_node=2)
    one_allocation(lab, sweep_file(lab, 6, resources={"cores": cores}))
    assert (lab.state("tiny"), lab.count("done", "tiny")) == ("completed", 6), lab.log()
    jobs, seen = list(lab.db.jobs.find()), witnessed()
    assert {job["provenance"]["host"] for job in jobs} == {"n1", "n2"}
    for job in jobs:
        assert seen[job["_id"]] == [(job["provenance"]["host"], "", "4")] * cores


def test_a_launcher_of_another_mpi_is_found_out_before_any_job_runs(lab):
    lab.configure(lammps={**SITE_LAMMPS, "mpi_launcher": f"{BIN}/python {lab.root.parent}/copies.py {{ranks}}"})
    copies = "import subprocess, sys\nfor _ in range(int(sys.argv[1])): subprocess.run(sys.argv[2:])"
    (lab.root.parent / "copies.py").write_text(copies)
    refusal = lab("run", sweep_file(lab, 2, resources={"cores": 2}), "--workers", 2, status=2).stderr
    assert "starts separate copies of lammps. Set env.lammps.mpi_launcher" in refusal
    assert lab.count("waiting", "tiny") == 2


def test_idle_cores_are_reported_with_their_reasons(lab):
    """Only the first node has the engine, and SLURM gives whole nodes."""
    own = lab.local_disk / "lmp"
    own.symlink_to("/usr/bin/lmp")
    lab.slurm("srun", "--nodelist=n1", "ln", "-s", "/usr/bin/lmp", own)
    lab.configure(lammps={"command": str(own)})
    lab.queue(nodes=2, ntasks_per_node=1, walltime="9-00")
    lab.edit("#SBATCH --nodes", "#SBATCH --exclusive\n#SBATCH --nodes", "fw_config/slurm_template.sh")
    file = sweep_file(lab, 3)
    lab.edit("run 1", "run 1000000000", "in.tiny")
    lab("add", file)
    lab.stock("rlaunch singleshot; qlaunch singleshot")
    reasons = [f"1 core idle on n2: the program '{own}' is not installed", "6 cores idle on n1, n2: SLURM has granted"]
    wait_until(lambda: all(each in " ".join(lab.status("tiny")["waiting_for"]) for each in reasons), every=1)
    lab("cancel", "tiny")
    wait_until(lambda: not lab.allocations(), every=0.5)
    assert all(each in lab.log() for each in [*reasons, "Idle for "]), lab.log()


def test_a_node_whose_agent_cannot_start_is_reported_and_the_other_does_the_work(lab, tmp_path, monkeypatch):
    (tmp_path / "srun").write_text("#!/bin/sh\necho srun: error: Task launch failed >&2; exit 1\n")
    (tmp_path / "srun").chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    lab.queue(nodes=2, ntasks_per_node=1)
    one_allocation(lab, lab.write(SELFTEST, jobs=3, seconds=1))
    lab.assert_complete(3)
    assert "1 core idle on n2: a node's agent does not start" in next(lab.root.glob("slurm-*.out")).read_text()


def test_a_job_that_fills_the_scratch_disk_goes_on_in_runs(lab, tmp_path):
    (small := tmp_path / "small").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=15m", "none", small], check=True)
    try:
        lab.configure(scratch=str(small))
        file = sweep_file(lab, 1, input=None, command="dd if=/dev/zero of=large bs=20M count={m}")
        assert "has filled up" in lab("run", file, "--workers", 1).stderr
        job = lab.db.jobs.find_one()
        assert (job["losses"], (lab.root / job["folder"] / "large").stat().st_size) == (0, 20 * 2**20)
        assert not list(small.iterdir())
    finally:
        subprocess.run(["umount", "--lazy", small], check=True)
