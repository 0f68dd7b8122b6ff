"""Dumps of real LAMMPS runs, from scripts such as users write."""

import json
import lzma
import subprocess
import tracemalloc
from compression import zstd

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, nanotube
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from orchestrator.engines.lammps import AIREBO
from orchestrator.errors import InputError
from orchestrator.formats.dumps import Dump
from tests.dumps import dump_text
from tests.support import BIN, hexworks
from workflows.vacancy import recordings
from workflows.vacancy.commands import predict

BOND = 1.41
CELL = np.diag([10 * 3**0.5 * BOND, 6 * 3 * BOND, 30])
BASIS = np.array([(0, 0), (0.5, 0.5), (0.5, 1.5), (0, 2)])
SITES = np.array([(3**0.5 * (i + u), 3 * j + v, 0) for i in range(10) for j in range(6) for u, v in BASIS]) * BOND
MIDDLE, ON_THE_EDGE = 132, 236
DUMP = "dump d all custom 25 dump id type x y z"


def simulate(folder, layers, commands, cell=CELL, output=DUMP):
    """4 ps at 300 K. The atoms of layers[0] are type 1. Those of type 2 feel no force from them."""
    atoms = Atoms(
        "".join(f"{'CH'[kind]}{len(layer)}" for kind, layer in enumerate(layers)), np.vstack(layers), cell=cell
    )
    atoms.write(folder / "data", "lammps-data", specorder=["C", "H"])
    (folder / "in").write_text(
        f"""kim init {AIREBO.kim_model} metal
        read_data data
        mass * 12.011
        kim interactions C C
        neigh_modify exclude type 1 2 exclude type 2 2
        timestep 0.002
        velocity all create 600 5 dist gaussian
        {commands}
        run 500
        reset_timestep 0
        {output}
        run 2000"""
    )
    subprocess.run([BIN / "lmp", "-in", "in", "-screen", "none"], cwd=folder, check=True)
    return folder


def without(*sites):
    return np.delete(SITES, sites, axis=0)


def found(capsys, path, **options):
    predict(path, **{"timestep_fs": 2.0, "as_json": True} | options)
    return np.array([[row["x"], row["y"]] for row in json.loads(capsys.readouterr().out)["vacancies"]])


def assert_at(places, sites, cell=CELL):
    """One report for each vacancy, inside the box."""
    assert len(places) == len(sites)
    inverse = np.linalg.inv(cell[:2, :2])
    assert (np.abs(places @ inverse - 0.5) <= 0.501).all()
    apart = (places[:, None] - SITES[sites, :2]) @ inverse
    assert np.linalg.norm((apart - apart.round()) @ cell[:2, :2], axis=2).min(axis=0).max() < BOND


@pytest.fixture(scope="module")
def free(tmp_path_factory):
    """A periodic sheet that lies across the box's floor, in every kind of dump."""
    output = f"""{DUMP}
        dump a all custom 25 timed element id xs ys zs ix iy iz
        dump_modify a time yes units yes element C C
        dump b all custom 25 dump.bin id type x y z
        dump_modify b time yes
        dump c all dcd 25 dump.dcd
        shell mkdir frames
        dump e all atom 25 frames/dump.*
        dump f all custom 25 sorted type x y z
        dump_modify f sort id
        dump g all custom 25 unsorted type x y z
        dump h all xyz 25 dump.xyz"""
    sheet = [without(MIDDLE, ON_THE_EDGE)]
    folder = simulate(tmp_path_factory.mktemp("free"), sheet, "fix 1 all nvt temp 300 300 0.1", output=output)
    for name, packer in (("xz", lzma), ("zst", zstd)):
        (folder / name).write_bytes(packer.compress((folder / "dump").read_bytes()))
    return folder


@pytest.mark.parametrize("name", ["dump", "timed", "dump.bin", "dump.dcd", "frames", "sorted", "xz", "zst"])
def test_every_kind_of_dump_gives_the_vacancies_inside_the_box(free, name, capsys):
    assert_at(found(capsys, free / name), [MIDDLE, ON_THE_EDGE])
    assert recordings.ingest(free / name, 2.0).result == {"atoms": 238, "defects": 2, "sample_ps": 4.05}


@pytest.mark.parametrize("name", ["dump.bin", "frames", "xz", "dump.xyz"])
def test_inspect_knows_them_for_trajectories(free, name):
    described = json.loads(hexworks("inspect", name, "--json", cwd=free).stdout)
    assert described.items() >= {"kind": "trajectory", "frames": 81, "atoms": 238, "steps": [0, 2000]}.items()


@pytest.mark.parametrize("name", ["dump.bin", "dump.dcd", "xz", "zst"])
def test_a_file_that_is_still_being_written_gives_its_whole_frames(free, tmp_path, name):
    (tmp_path / name).write_bytes((free / name).read_bytes()[:-2000])
    assert 50 < sum(1 for _ in Dump(tmp_path / name)) < 81


@pytest.mark.parametrize("name", ["unsorted", "dump.xyz"])
def test_atoms_that_cannot_be_followed_are_refused(free, name):
    with pytest.raises(InputError, match=r"no id column|gives no box"):
        recordings.read_recording(free / name, 2.0)


def test_a_folder_of_different_dumps_is_refused(free):
    with pytest.raises(InputError, match="different dumps"):
        Dump(free)


@pytest.mark.parametrize("name", ["timed", "dump.bin"])
def test_time_records_outweigh_the_time_step(free, name):
    recording = recordings.read_recording(free / name, 0.1)
    assert not recording.has_free_edges
    assert (recording.frame_fs, recording.sample_ps) == (50, 4.05)


def test_steps_written_again_count_once_and_a_reset_clock_goes_on(free, tmp_path):
    frames = ["ITEM: TIMESTEP" + each for each in (free / "dump").read_text().split("ITEM: TIMESTEP")[1:]]
    (tmp_path / "restart").write_text("".join(frames[:60] + frames[40:]))
    (tmp_path / "reset").write_text("".join(frames + frames[:41]))
    assert [recordings.read_recording(tmp_path / name, 2.0).sample_ps for name in ("restart", "reset")] == [4.05, 6.1]


def test_a_sheet_that_drifts_in_a_tilted_box(tmp_path, capsys):
    cell = CELL + np.array([[0, 0, 0], [CELL[0, 0] / 2, 0, 0], [0, 0, 0]])
    bath = "fix 1 all nve\nfix 2 all temp/berendsen 300 300 0.5\ncompute t all temp/com\nfix_modify 2 temp t"
    output = f"velocity all set 2 -1 3 sum yes units box\n{DUMP}"
    simulate(tmp_path, [without(MIDDLE, ON_THE_EDGE)], bath, cell, output)
    assert_at(found(capsys, tmp_path / "dump"), [MIDDLE, ON_THE_EDGE], cell)


def test_gas_is_no_part_of_a_sheet_in_a_frame(tmp_path, capsys):
    gas = np.random.default_rng(0).uniform([0, 0, 3], [*CELL.diagonal()[:2], 14], (300, 3))
    commands = """region inner block 2 22.5 2 23 INF INF units box
        group free region inner
        fix 1 free nvt temp 300 300 0.1"""
    output = f"{DUMP}\ndump e free custom 25 unframed id type x y z"
    simulate(tmp_path, [without(MIDDLE), gas], commands, output=output)
    whole, unframed = (recordings.read_recording(tmp_path / name, 2.0) for name in ("dump", "unframed"))
    np.testing.assert_allclose(unframed.energy, whole.energy, rtol=1e-4)
    assert not (whole.has_free_edges or unframed.has_free_edges)
    assert_at(found(capsys, tmp_path / "dump"), [MIDDLE])
    assert recordings.ingest(tmp_path / "dump", 2.0).result["defects"] == 1


def test_the_free_edges_of_a_ribbon_are_no_vacancies(tmp_path, capsys):
    simulate(tmp_path, [without(MIDDLE)], "fix 1 all nvt temp 300 300 0.1", cell := CELL + np.diag([0, 15, 0]))
    assert_at(found(capsys, tmp_path / "dump"), [MIDDLE], cell)
    assert recordings.read_recording(tmp_path / "dump", 2.0).has_free_edges


def shaken(positions, frames=20):
    return positions + np.random.default_rng(0).normal(0, 0.04, (frames, len(positions), 3))


def test_a_last_frame_that_is_cut_off_is_left_out_and_reported(tmp_path, capsys):
    text = dump_text(shaken(SITES, 30), CELL)
    for name, content, warned in (("whole", text, False), ("cut", text[:-3], True)):
        (tmp_path / name).write_text(content)
        assert recordings.read_recording(tmp_path / name, 2.0).sample_ps == pytest.approx(2.9 if warned else 3.0)
        assert ("cut off" in capsys.readouterr().err) == warned


def test_of_two_layers_the_user_picks_one_unless_the_other_is_frozen(tmp_path):
    layers = np.vstack([without(MIDDLE) + np.array([0, 0, 8.4]), SITES + np.array([0, BOND, 5])])
    (tmp_path / "both").write_text(dump_text(frames := shaken(layers), CELL))
    with pytest.raises(InputError, match=r"2 sheets .1: 240 atoms at a height of 5.0 Å.*--sheet"):
        recordings.ingest(tmp_path / "both", 2.0)
    assert [len(recordings.read_recording(tmp_path / "both", 2.0, number=n).energy) for n in (1, 2)] == [240, 239]
    frames[:, 239:] = layers[239:]
    (tmp_path / "one").write_text(dump_text(frames, CELL))
    assert recordings.ingest(tmp_path / "one", 2.0).result["defects"] == 1


@pytest.mark.parametrize(
    "atoms",
    [bulk("Cu", cubic=True) * 3, bulk("C", cubic=True) * 3, nanotube(8, 8, 6, vacuum=6)],
    ids=["copper", "diamond", "nanotube"],
)
def test_what_is_no_sheet_is_refused(tmp_path, atoms):
    (tmp_path / "dump").write_text(dump_text(shaken(atoms.positions), atoms.cell))
    with pytest.raises(InputError, match="no graphene sheet"):
        recordings.ingest(tmp_path / "dump", 2.0)


@pytest.mark.parametrize(
    ("length", "turn"), [(90, [0.03, 0.05, 0.1]), (CELL[0, 0], [0.1, 0, 0])], ids=["flake", "ribbon"]
)
def test_a_free_sheet_may_tumble(tmp_path, length, turn):
    turns = Rotation.from_rotvec(np.outer(np.arange(3, 23), turn))
    frames = (shaken(without(MIDDLE)) - SITES[MIDDLE]) @ turns.as_matrix().mT + [12, 40, 40]
    (tmp_path / "dump").write_text(dump_text(frames, np.diag([length, 90, 90])))
    recording = recordings.read_recording(tmp_path / "dump", 2.0)
    assert np.median(recording.energy) == pytest.approx(0.04**2, rel=0.15)
    np.testing.assert_allclose(recording.in_the_box(recordings.holes(recording)), [[12, 40]], atol=0.3)


def test_a_sheet_that_comes_apart_is_refused(tmp_path):
    frames = shaken(SITES)
    frames[10:] = frames[10:, np.random.default_rng(0).permutation(240)]
    (tmp_path / "dump").write_text(dump_text(frames, CELL))
    with pytest.raises(InputError, match="comes apart"):
        recordings.ingest(tmp_path / "dump", 2.0)


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.integers(0, 239), st.integers(-5, 5), st.integers(0, 2**16), st.sampled_from([3.35, 30]))
def test_a_hole_is_found_once_wherever_the_box_cuts_the_sheet(tmp_path_factory, site, tilt, seed, height):
    rng = np.random.default_rng(seed)
    cell = np.array([CELL[0], CELL[1] + CELL[0] * tilt / 10, [0, 0, height]])
    shift, drift = rng.uniform(-30, 30, 3), rng.uniform(-0.3, 0.3, 3)
    frames = shaken(without(site)) + shift + drift * np.arange(20)[:, None, None]
    (path := tmp_path_factory.mktemp("cut") / "dump").write_text(dump_text(frames, cell))
    recording = recordings.read_recording(path, 2.0)
    assert np.median(recording.energy) == pytest.approx(0.04**2, rel=0.15)
    (place,) = recording.in_the_box(recordings.holes(recording))
    apart = (place - SITES[site, :2] - shift[:2]) @ np.linalg.inv(cell[:2, :2])
    np.testing.assert_allclose(apart, apart.round(), atol=0.02)


def test_memory_does_not_grow_with_the_frames(free, tmp_path):
    peaks = []
    for repeats in (25, 75):
        (tmp_path / "long.bin").write_bytes((free / "dump.bin").read_bytes() * repeats)
        tracemalloc.start()
        recordings.read_recording(tmp_path / "long.bin", 2.0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


def test_inspect_shows_a_logs_runs(free):
    (free / "log.xz").write_bytes(lzma.compress((free / "log.lammps").read_bytes()))
    described = json.loads(hexworks("inspect", "log.xz", "--json", cwd=free).stdout)
    assert (described["kind"], described["finished"], len(described["runs"])) == ("log", True, 2)
    assert described["last"]["Step"] == 2000
