"""Runs that start from something: their own last geometry, or a neighbour's density."""

import re
import threading

import numpy as np
import pytest

from orchestrator.engines.siesta import warm
from orchestrator.errors import CalculationError, InterruptionError
from orchestrator.host import process
from tests.orchestrator.engines.siesta_files import BN, H2, by_hand, point, run, total, write
from tests.support import wait_until

STRETCHED = H2.replace("0.9 1", "1.05 1")
FINE = "MeshCutoff 200 Ry\n"  # Slow enough to be stopped halfway.
RELAXATION = FINE + "MD.TypeOfRun CG\nMD.MaxForceTol 0.01 eV/Ang\nMD.MaxDispl 0.01 Ang\n"


def stop_at(calculation, folder, words):
    def stop():
        output = folder / "engine.out"
        wait_until(lambda: output.exists() and re.search(words, output.read_text(errors="replace")), every=0.005)
        process.stop_at_checkpoint.set()

    threading.Thread(target=stop, daemon=True).start()
    try:
        with pytest.raises(InterruptionError):
            run(calculation, folder)
    finally:
        process.stop_at_checkpoint.clear()


def moves(folder):
    return [int(each) for each in re.findall(r"Begin .*= *(\d+)", (folder / "engine.out").read_text(errors="replace"))]


@pytest.fixture(scope="module")
def relaxed(tmp_path_factory):
    output = by_hand(write(tmp_path_factory.mktemp("relaxed"), RELAXATION + "MD.Steps 100\n" + STRETCHED))
    return total(output), output.count("Begin CG")


@pytest.mark.parametrize("must", ["F", "T"])
def test_a_relaxation_that_runs_out_of_steps_goes_on_or_fails(tmp_path, relaxed, must):
    calculation = point(
        write(tmp_path / "own", f"{RELAXATION}MD.NumCGsteps 3\nGeometryMustConverge {must}\n{STRETCHED}")
    )
    with pytest.raises(CalculationError, match="ran out of steps at a force of"):
        run(calculation, tmp_path / "strict/1", max_corrections=0)
    result, corrections = run(calculation, tmp_path / "job/1")
    assert corrections == ["not relaxed"]
    assert result["max_force_ev_per_angstrom"] < 0.01
    assert result["energy_ev"] == pytest.approx(relaxed[0], abs=1e-3)
    assert len(moves(tmp_path / "job/1")) < relaxed[1]


def test_a_relaxation_that_runs_out_of_time_goes_on_from_where_it_was(tmp_path, relaxed):
    calculation = point(write(tmp_path / "own", RELAXATION + "MD.Steps 100\n" + STRETCHED))
    stop_at(calculation, tmp_path / "job/1", r"move = +3\n")
    result, corrections = run(calculation, tmp_path / "job/2")
    assert (result["energy_ev"], corrections) == (pytest.approx(relaxed[0], abs=1e-3), [])
    assert len(moves(tmp_path / "job/2")) < relaxed[1]


@pytest.mark.parametrize("kind", ["Verlet", "Nose"])
def test_dynamics_that_is_stopped_twice_ends_where_it_would_have(tmp_path, kind):
    dynamics = f"MD.TypeOfRun {kind}\nMD.Steps 16\nMD.InitialTemperature 900 K\nMD.TargetTemperature 300 K\n"
    path = write(tmp_path / "own", FINE + dynamics + "WriteMDHistory T\nSCF.DM.Tolerance 1e-6\n" + H2)
    stop_at(point(path), tmp_path / "job/1", r"step = +3\n")
    stop_at(point(path), tmp_path / "job/2", r"step = +8\n")
    result, _ = run(point(path), last := tmp_path / "job/3")
    assert moves(last)[0] >= 8
    assert moves(last)[-1] == 16
    assert result["energy_ev"] == pytest.approx(total(by_hand(path)), abs=1e-3)
    assert np.loadtxt(last / "siesta.MDE") == pytest.approx(np.loadtxt(path.parent / "siesta.MDE"), abs=0.5)
    assert (last / "siesta.ANI").read_text().count("\n") == (path.parent / "siesta.ANI").read_text().count("\n")


def sweep(folder, text, constants, shared):
    path = write(folder / "own", text)
    return [run(point(path, {"LatticeConstant": each}), folder / each / "1", shared)[0] for each in constants]


def test_a_point_starts_from_its_neighbours_and_ends_as_it_would_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(warm, "MAX_FILES", 3)
    constants = ["2.50", "2.51", "2.52", "2.53", "2.525"]
    cold = sweep(tmp_path / "cold", BN, constants, None)
    started = sweep(tmp_path / "warm", BN, constants, tmp_path / "shared")
    for key, tolerance in [("energy_ev", 1e-5), ("gap_ev", 2e-3), ("max_force_ev_per_angstrom", 1e-3)]:
        assert [each[key] for each in started] == pytest.approx([each[key] for each in cold], abs=tolerance)
    steps = [each["scf_steps"] for each in started]
    assert cold[0]["scf_steps"] >= steps[0] > steps[1] > steps[-1]
    assert len(list((tmp_path / "shared/siesta").iterdir())) == 3


@pytest.mark.parametrize("line", ["Spin polarized", "DM.UseSaveDM F", "SCF.H.Tolerance 0.1 eV\nDM.Tolerance 0.1"])
def test_no_density_is_shared_where_the_start_could_show(tmp_path, line):
    sweep(tmp_path, f"{line}\n{BN}", ["2.5"], tmp_path / "shared")
    assert not (tmp_path / "shared").exists()


def test_a_convergence_test_gives_what_cold_starts_give_and_a_test_of_the_mixer_starts_cold(tmp_path):
    path, shared = write(tmp_path / "own", BN), tmp_path / "shared"
    run(point(path, {"DM.MixingWeight": "0.3"}), tmp_path / "mixer/1", shared)
    assert not shared.exists()
    for grid, mesh in [("1x1x1", "50"), ("3x3x1", "80"), ("1x1x1", "80")]:
        calculation = point(path, {"kgrid.MonkhorstPack": grid, "MeshCutoff": mesh})
        started, cold = (run(calculation, tmp_path / f"{grid}{mesh}{bool(each)}/1", each)[0] for each in (shared, None))
        assert started["energy_ev"] == pytest.approx(cold["energy_ev"], abs=1e-4)


def test_a_damaged_or_foreign_density_is_passed_over(tmp_path):
    (first,) = sweep(tmp_path / "a", BN, ["2.5"], shared := tmp_path / "shared")
    (stored,) = (shared / "siesta").iterdir()
    sweep(tmp_path / "b", BN.replace("Size SZ", "Size DZ"), ["2.5"], shared)
    stored.write_bytes(stored.read_bytes()[:500])
    assert sweep(tmp_path / "c", BN, ["2.5"], shared) == [first]


def test_a_start_that_siesta_dies_of_is_followed_by_a_cold_one(tmp_path):
    (first,) = sweep(tmp_path / "a", BN, ["2.5"], shared := tmp_path / "shared")
    (path,) = (shared / "siesta").iterdir()
    stored = dict(np.load(path))
    np.savez(path, **stored | {"values": stored["values"].astype(np.float32)})
    again = run(point(tmp_path / "a/own/in.fdf", {"LatticeConstant": "2.5"}), tmp_path / "b/1", shared)
    assert (again[0]["energy_ev"], again[1]) == (pytest.approx(first["energy_ev"], abs=1e-5), ["bad start"])


def test_a_constraint_may_be_a_key(tmp_path):
    path = write(tmp_path / "own", "MD.TypeOfRun Broyden\nMD.Steps 30\n" + H2)
    result, _ = run(point(path, {"Geometry.Constraints": "atom 1"}), tmp_path / "job/1")
    (held, moved) = np.array(result["structure"]["positions"])[:, 2]
    assert held == pytest.approx(0, abs=1e-6)
    assert abs(moved - 0.9) > 0.005
