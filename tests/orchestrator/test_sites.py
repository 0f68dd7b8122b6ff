"""What sites do differently, where a stand-in must show it. The rest is in tests/cluster."""

import errno
import math
import mmap
import os
import shutil
import subprocess
from dataclasses import replace

import pytest
from ase.build import molecule

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.lammps import Lammps
from orchestrator.engines.lammps.outputs import Trajectory
from orchestrator.engines.siesta import Siesta, boxed
from orchestrator.engines.siesta.outputs import read_run
from orchestrator.errors import InputError
from orchestrator.host import slurm
from orchestrator.host.environment import for_child
from orchestrator.host.site import Site
from orchestrator.host.workspace import Workspace
from orchestrator.launch import doctor
from orchestrator.launch.feeder import Feeder
from orchestrator.lifecycle import recovery
from orchestrator.store.settings import accepted, differences
from tests.support import BIN, CHECKOUT, SELFTEST, sets
from workflows.gap.campaign import GapCampaign
from workflows.vacancy.campaign import VacancyCampaign


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a shell script first on PATH. Its calls are logged in NAME.calls beside it."""
    (folder := tmp_path / "stand-ins").mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{BIN}:{os.environ['PATH']}")

    def make(name, script):
        (folder / name).write_text(f'#!/bin/sh\necho "$*" >> "$0.calls"\n{script}\n')
        (folder / name).chmod(0o700)
        (folder / f"{name}.calls").write_text("")
        return folder / name

    before = dict(os.environ)
    yield make
    os.environ.clear()  # `feed` exports the workspace's settings.
    os.environ.update(before)


def calls(program):
    return program.with_suffix(".calls").read_text().splitlines()


def test_an_sbatch_that_hangs_is_a_refusal_that_may_pass(stand_in, monkeypatch, tmp_path):
    stand_in("sbatch", "exec sleep 60")
    monkeypatch.setattr(slurm, "SBATCH_SECONDS", 0.2)
    with pytest.raises(slurm.RefusedError, match="timed out") as refusal:
        slurm.submit("#!/bin/sh", cwd=tmp_path)
    assert refusal.value.is_passing


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0-04:00", 14_400),
        ("2-12", 216_000),
        ("1-00:00:01", 86_401),
        ("2:00:01", 7201),
        ("1:05", 65),
        ("90", 5400),
        ("0", math.inf),
        ("UNLIMITED", math.inf),
    ],
)
def test_a_time_limit_is_read_as_sbatch_reads_it(text, seconds):
    assert slurm.seconds(text) == seconds


@pytest.mark.parametrize(
    ("setting", "refusal"),
    [({"partition": "gpu"}, "partition has no place in"), ({"pre_rocket": "mkdir /tmp/$$"}, "pre_rocket holds")],
)
def test_a_setting_that_would_not_reach_the_slurm_script_is_refused(lab, monkeypatch, setting, refusal):
    from orchestrator.qadapter import SlurmAdapter

    monkeypatch.setenv("HEXWORKS_WORKSPACE", str(lab.root))
    assert "--partition=gpu" in SlurmAdapter(queue="gpu", post_rocket=None).get_script_str(".")
    with pytest.raises(InputError, match=refusal):
        SlurmAdapter(**setting)


def test_a_file_system_without_mmap_runs_and_reads_lammps(tmp_path, monkeypatch):
    def refuse(*_arguments, **_options):
        raise OSError(errno.ENODEV, "No such device")

    monkeypatch.setattr(mmap, "mmap", refuse)
    VacancyCampaign.trial().run(Attempt(tmp_path / "1", Site()))
    positions = Trajectory.read(tmp_path / "1").positions
    assert positions.shape[0] > 1
    assert positions.std(axis=0).max() > 0


@pytest.mark.parametrize(
    ("engine", "says", "named"),
    [
        (Siesta, "Siesta Version  : 4.1.5", "SIESTA 4.1.5, and the oldest that works is 5.0"),
        (Siesta, "Siesta Version: siesta-4.1-b3", "SIESTA siesta-4.1-b3, and"),
        (Siesta, "Siesta Version  : MaX-1.0-3", "SIESTA MaX-1.0-3, and"),
        (Lammps, "Large-scale Atomic/Molecular Massively Parallel Simulator - 3 Mar 2020", "LAMMPS 3 Mar 2020, and"),
    ],
)
def test_an_engine_that_is_too_old_is_refused_by_name(stand_in, engine, says, named):
    old = stand_in("old", f"echo '{says}'; exit 1")
    with pytest.raises(InputError, match=named):
        engine.version(Site(**{engine.engine: {"command": str(old)}}))


def test_doctor_refuses_an_old_slurm_or_open_mpi(lab, stand_in):
    stand_in("sbatch", "echo slurm 20.11.9")
    mpirun = stand_in("mpirun.old", "echo 'mpirun (Open MPI) 3.1.6'")
    lab.configure(lammps={"mpi_launcher": f"{mpirun} -np {{ranks}}"})
    with pytest.raises(InputError, match=r"SLURM 20\.11\.9, and the oldest that works is 21\.08"):
        doctor._slurm(Workspace(lab.root))
    with pytest.raises(InputError, match=r"Open MPI 3\.1\.6, and the oldest .* env\.lammps\.mpi_launcher"):
        doctor._mpi(Workspace(lab.root))


@pytest.mark.parametrize("engine", [Lammps, Siesta])
def test_a_serial_build_is_never_given_two_ranks(engine):
    with pytest.raises(InputError, match="built without MPI"):
        engine.check_ranks(Site(), 2, launching=False)


def test_a_campaign_is_refused_if_its_site_gives_a_serial_engine_two_ranks(lab):
    lab.configure(lammps={"ranks": 2})
    refusal = lab("sweep", CHECKOUT / "workflows/examples/in.melt", status=2).stderr
    assert "built without MPI" in refusal
    assert not list(lab.root.glob("runs/??"))


def test_building_on_arm_names_the_cause(stand_in, tmp_path):
    stand_in("uname", "echo aarch64")
    command = ["bash", CHECKOUT / ".ci/conda.sh", "env", CHECKOUT / "environment.yml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "aarch64, and conda-forge has the LAMMPS" in done.stderr


def test_children_see_nothing_of_the_step_but_keep_the_sites_settings(monkeypatch):
    step = ["SLURM_STEP_ID", "SLURM_STEPID", "SLURM_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "PMIX_RANK", "PMI_FD"]
    kept = ["SLURM_JOB_ID", "SLURM_MPI_TYPE", "SLURM_TMPDIR", "PMIX_MCA_gds", "SLURM_PMIX_DIRECT_CONN"]
    for name in step + kept:
        monkeypatch.setenv(name, "1")
    assert for_child().keys() & {*step, *kept} == set(kept)


class EnoughError(Exception):
    pass


def feed(lab, monkeypatch, minutes):
    """With default settings, on a clock that only `sleep` moves."""
    clock = [0.0]

    def sleep(seconds):
        clock[0] += seconds
        if clock[0] > 60 * minutes:
            raise EnoughError

    lab.configure(lost_after_seconds=60)
    lab("add", SELFTEST, *sets(jobs=30))
    lab.stock("rlaunch singleshot")
    fake = type("Clock", (), {"sleep": staticmethod(sleep), "monotonic": staticmethod(lambda: clock[0])})
    monkeypatch.setattr("orchestrator.launch.feeder.time", fake)
    with pytest.raises(EnoughError):
        Feeder(Workspace(lab.root), lab.store, None, 2).run(lambda: None)


def test_feed_follows_its_jobs_to_another_cluster_and_asks_about_them_once_a_minute(lab, stand_in, monkeypatch):
    """With --parsable and --clusters, sbatch prints ID;CLUSTER, and squeue heads its list with the cluster's name."""
    stand_in("scontrol", "echo ClusterName = near")
    sbatch = stand_in("sbatch", 'cat > /dev/null; echo "$(wc -l < "$0.calls");far"')
    jobs = f'seq "$(wc -l < "{sbatch}.calls")" | sed s/$/:PENDING/'
    squeue = stand_in("squeue", f'case "$*" in *--clusters=far*) echo CLUSTER: far; {jobs}; esac')
    feed(lab, monkeypatch, minutes=5)
    assert len(calls(sbatch)) == 2
    assert 4 <= sum("--clusters=far" in call for call in calls(squeue)) <= 6
    assert all("--user=" in call for call in calls(squeue))


def test_recovery_asks_only_about_its_own_jobs_and_once_in_each_timeout(lab, stand_in):
    stand_in("scontrol", "echo ClusterName = near")
    stand_in("sbatch", "echo Submitted batch job 7 on cluster far")
    squeue = stand_in("squeue", 'case "$*" in *--jobs=7*--clusters=far*) echo 7:PENDING; esac')
    lab.configure(lost_after_seconds=3600)
    # The keeper would sweep too, at a moment of its own.
    lab.stock(f"hexworks db stop; lpad add {SELFTEST}; qlaunch -r singleshot")
    for _ in range(5):
        recovery.sweep(lab.store, Workspace(lab.root).site, force=True)
    assert lab.db.fireworks.distinct("state") == ["RESERVED"]
    assert [call.split()[-2:] for call in calls(squeue)] == [["--jobs=7", "--clusters=far"]]
    stand_in("squeue", "echo slurm_load_jobs error: Invalid job id specified >&2; exit 1")
    lab.db.meta.delete_one({"_id": "sweep"})
    recovery.sweep(lab.store, Workspace(lab.root).site, force=True)
    assert lab.db.fireworks.distinct("state") == ["READY"]


def test_a_run_with_another_pseudopotential_differs_in_that_element(tmp_path):
    own = replace(GapCampaign.trial(), atoms=boxed(molecule("CH4"), 5, 40), basis="SZ")
    other = shutil.copytree(own.pseudopotentials, tmp_path / "other")
    (other / "C.psf").write_text((other / "C.psf").read_text().replace("r= 1.49", "r= 1.25", 1))
    (elsewhere := replace(own, pseudopotentials=other)).run(Attempt(tmp_path / "job/1", Site()))
    ran = read_run(tmp_path / "job/1").settings
    assert ran == elsewhere.settings()
    assert list(differences(ran, own.settings())) == ["pseudopotentials.C"]


def test_runs_train_together_if_they_agree_in_each_element_that_they_share():
    own = [{"basis": "DZP", "ps": {"C": "a"}}]
    with_boron, other_boron = {"basis": "DZP", "ps": {"B": "a", "C": "a"}}, {"basis": "DZP", "ps": {"B": "b"}}
    ingested = [with_boron, other_boron, {"basis": "DZP", "ps": {"C": "b"}}, {"basis": "SZ"}, {"basis": "DZP"}]
    assert [each in accepted(own, ingested) for each in ingested] == [True, False, False, False, True]
    assert [each in accepted([], ingested[1:]) for each in ingested[1:]] == [True, True, False, True]
