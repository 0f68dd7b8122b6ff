"""Each failure here is one that the real LAMMPS produces."""

import os
import re
import signal
from dataclasses import replace

import numpy as np
import pytest

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.lammps import AIREBO, Lammps, Stage, Trajectory
from orchestrator.errors import CalculationError, InputError, InterruptionError
from orchestrator.host import process
from orchestrator.host.site import Site
from tests.lammps_support import when
from tests.support import BIN
from workflows.vacancy.sheets import Sheet


def calculation(picoseconds=0.2, sites=(), **changes):
    atoms = Sheet(10, 5, frame_rows=6, frame_columns=2).atoms("vacancy", [[site] for site in sites])
    stages = [
        Stage(["mobile nve"], 0.05, report={"kelvin": "temp"}),
        Stage(["mobile nvt temp 300 300 0.1"], picoseconds, sample_fs=50),
    ]
    return replace(Lammps(atoms, AIREBO, 1.0, stages, ["velocity mobile create 600 1"], bond_cutoff=2.0), **changes)


def run(calculation, folder, **site):
    attempt = Attempt(folder, Site(**site))
    return calculation.run(attempt), [each["cause"] for each in attempt.corrections]


def test_a_run_leaves_a_whole_trajectory_of_the_mobile_atoms(tmp_path):
    result, corrections = run(calculation(), tmp_path / "1")
    trajectory = Trajectory.read(tmp_path / "1")
    assert trajectory.positions.shape == (4, 50, 3)
    assert np.abs(trajectory.positions - calculation().atoms.positions[:50]).max() < 0.6
    assert 50 < result["kelvin"] < 300
    assert not corrections
    assert not list(tmp_path.glob("1/*.bin"))


def test_a_stopped_run_goes_on_from_its_checkpoint_to_the_same_trajectory(tmp_path, monkeypatch):
    monkeypatch.setattr("orchestrator.engines.lammps.dynamics.ATOM_STEPS_PER_CHECKPOINT", 112 * 120)
    run(calculation(0.8), tmp_path / "calm/1")
    when(lambda: list(tmp_path.glob("cut/1/checkpoint.170")), process.stop_at_checkpoint.set)
    with pytest.raises(InterruptionError, match="checkpoint"):
        run(calculation(0.8), tmp_path / "cut/1")
    process.stop_at_checkpoint.clear()
    result, _ = run(calculation(0.8), tmp_path / "cut/2")
    assert "read_restart" in (tmp_path / "cut/2/in.lammps").read_text()
    assert "kelvin" in result
    calm, resumed = (Trajectory.read(tmp_path / name).positions for name in ("calm/1", "cut/2"))
    np.testing.assert_allclose(resumed, calm, atol=1e-3)


def test_a_restart_file_that_a_crash_cut_short_is_dropped(tmp_path):
    run(calculation(), tmp_path / "1")
    (tmp_path / "1/checkpoint.50").write_bytes(b"LammpS RestartT")
    assert run(calculation(), tmp_path / "2")[1] == ["bad checkpoint"]


def test_a_blow_up_halves_the_step_and_keeps_the_sampling(tmp_path):
    result, corrections = run(calculation(1.0, timestep_fs=12.5), tmp_path / "1")
    assert set(corrections) == {"blow-up"}
    assert result["timestep_fs"] == 12.5 / 2 ** len(corrections)
    assert len(Trajectory.read(tmp_path / "1").positions) == 20


def test_lost_atoms_that_no_step_cures_fail_with_the_engines_message(tmp_path):
    shot = calculation(prepare=["change_box all boundary p p f", "velocity mobile set 0 0 900"], max_temperature_k=1e12)
    with pytest.raises(CalculationError, match=r"blow-up: ERROR: Lost atoms"):
        run(shot, tmp_path / "1")


def test_an_atom_freed_by_vacancies_is_taken_out(tmp_path):
    around = Sheet(10, 5).neighbours[22].tolist()
    kick = [f"group one id {23 - sum(s < 22 for s in around)}", "velocity one set 0 0 20"]
    loose = calculation(sites=around, prepare=["velocity mobile create 600 1", *kick])
    result, corrections = run(loose, tmp_path / "1")
    assert corrections == ["detached atoms"]
    np.testing.assert_allclose(loose.atoms.positions[result["removed_atoms"], :2], Sheet(10, 5).positions[[22]])
    assert Trajectory.read(tmp_path / "1").positions.shape[1] == 46


def test_a_neighbour_overflow_raises_the_limit(tmp_path):
    assert run(calculation(setup=["neigh_modify one 20 page 300"]), tmp_path / "1")[1] == ["neighbour overflow"]


def test_a_stalled_run_is_restarted(tmp_path):
    when(lambda: process.Guarded.running, lambda: os.kill(process.Guarded.running.pid, signal.SIGSTOP))
    assert run(calculation(), tmp_path / "1", stall_seconds=1.5)[1] == ["stalled"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_kill_is_the_machines_failure(tmp_path, number):
    when(lambda: process.Guarded.running, lambda: os.kill(process.Guarded.running.pid, number))
    with pytest.raises(InterruptionError):
        run(calculation(5), tmp_path / "1")


def test_a_run_that_quits_early_with_status_zero_is_no_result(tmp_path):
    with pytest.raises(CalculationError, match="cut off"):
        run(calculation(prepare=["quit 0"]), tmp_path / "1")


def test_corrections_are_capped(tmp_path):
    with pytest.raises(CalculationError, match="Neighbor list overflow"):
        run(calculation(setup=["neigh_modify one 20 page 300"]), tmp_path / "1", max_corrections=0)


def test_a_sites_own_potential_file_gives_the_same_run(tmp_path):
    own = tmp_path / "my potentials; $x"
    own.mkdir()
    site = {"lammps": {"command": "lmp", "potentials": own}}
    with pytest.raises(InputError, match=r"CH\.airebo is missing"):
        calculation().potential_hash(Site(**site))
    # OpenKIM's library holds, as plain bytes, the file that LAMMPS distributes.
    (library,) = (BIN / "lmp").resolve().parents[1].glob(f"lib/openkim-models/*/{AIREBO.kim_model}/*.so")
    (own / "CH.airebo").write_bytes(re.search(rb"# DATE: 2011[\t\n -~]+", library.read_bytes())[0])
    run(calculation(), tmp_path / "kim/1")
    run(calculation(), tmp_path / "own/1", **site)
    np.testing.assert_allclose(
        *(Trajectory.read(tmp_path / name / "1").positions for name in ("kim", "own")), atol=1e-5
    )
    assert calculation().potential_hash(Site(**site)) != calculation().potential_hash(Site())
