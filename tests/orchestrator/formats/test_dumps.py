import gzip
import subprocess

import numpy as np
import pytest

from orchestrator.errors import InputError
from orchestrator.formats.dumps import Dump
from tests.dumps import dump_text
from tests.support import BIN

BOX, TILTED = np.diag([10, 12, 8]), [[10, 0, 0], [-3, 12, 0], [1, 2, 8]]
FRAMES = np.random.default_rng(0).uniform(0, 8, (7, 3)) * [1, 1, 0] + np.random.default_rng(1).normal(0, 0.2, (5, 7, 3))


def read(path):
    return np.array([each.positions for each in Dump(path).snapshots()])


@pytest.mark.parametrize("cell", [BOX, TILTED], ids=["box", "triclinic"])
@pytest.mark.parametrize("columns", ["id type x y z", "id xs ys zs", "zu id xu yu", "type id xsu ysu zsu"])
def test_every_form_gives_the_same_motion_though_atoms_cross_the_box_edge(tmp_path, cell, columns):
    extra = "ITEM: UNITS\nmetal\nITEM: TIME\n0.5\n"
    text = dump_text(FRAMES, cell, columns, ids=[3, 8, 9, 40, 41, 77, 900], origin=(-2, 1, 0), extra=extra)
    (tmp_path / "a.gz").write_bytes(gzip.compress(text.replace("\n", "\r\n").encode()))
    found = read(tmp_path / "a.gz")
    np.testing.assert_allclose(found - found[0], FRAMES - FRAMES[0], atol=1e-6)
    images = (found[0] - FRAMES[0]) @ np.linalg.inv(cell)
    np.testing.assert_allclose(images, images.round(), atol=1e-6)


def test_wherever_the_last_frame_is_cut_it_is_left_out(tmp_path):
    text = dump_text(FRAMES, BOX)
    for end in range(text.rindex("ITEM: TIMESTEP") + 1, len(text)):
        (tmp_path / "cut").write_text(text[:end])
        assert len(list(dump := Dump(tmp_path / "cut"))) == 4
        assert dump.cut_off


def test_a_cut_gzip_file_gives_its_whole_frames(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(dump_text(np.tile(FRAMES, (400, 1, 1)), BOX).encode())[:-2000])
    assert 1000 < len(read(tmp_path / "a.gz")) < 2000


def test_lengths_in_nanometres_become_angstroms(tmp_path):
    (tmp_path / "a").write_text("ITEM: UNITS\nnano\n" + dump_text(FRAMES / 10, BOX / 10, "id xu yu zu"))
    np.testing.assert_allclose(read(tmp_path / "a"), FRAMES, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (dump_text(FRAMES[:2, :6], BOX) + dump_text(FRAMES, BOX), "atom count goes from 6 to 7 at frame 3"),
        (dump_text(FRAMES, BOX) + dump_text(FRAMES, BOX, ids=range(7)), "ids change at frame 6"),
        (dump_text(FRAMES, BOX, "type x y z"), "no id column"),
        (dump_text(FRAMES, BOX, "id x y"), "no x, y and z"),
        (dump_text(FRAMES * np.nan, BOX, "id xu yu zu"), "not a finite number"),
        (dump_text(FRAMES, BOX).replace("ATOMS\n7", "ATOMS\n7000000000"), "limits"),
        (dump_text(FRAMES, BOX)[:100], "no whole frame"),
    ],
    ids=["count", "ids", "no id", "no z", "nan", "huge", "empty"],
)
def test_what_cannot_be_read_is_refused_with_the_reason(tmp_path, text, reason):
    (tmp_path / "a").write_text(text)
    with pytest.raises(InputError, match=reason):
        read(tmp_path / "a")


@pytest.mark.parametrize("general", ["no", "yes"])
def test_lammps_gives_the_same_tilted_box_and_times_in_text_and_binary(tmp_path, general):
    dumps = "".join(
        f"dump {name} all custom 5 a.{name} id type x y z\ndump_modify {name} time yes units yes "
        f"triclinic/general {general}\n"
        for name in ("txt", "bin")
    )
    script = f"""units real
        lattice custom 5 a1 1 0.2 0.1 a2 -0.3 1 0 a3 0.1 0.2 1 basis 0.2 0.2 0.2 triclinic/general
        create_box 1 NULL 1 3 0 2 0 2
        create_atoms 1 box
        mass 1 12
        velocity all create 300 1
        fix 1 all nve
        {dumps}dump c all dcd 5 a.dcd
        run 10"""
    subprocess.run([BIN / "lmp", "-screen", "none"], input=script, text=True, cwd=tmp_path, check=True)
    text, binary, dcd = (list(Dump(tmp_path / f"a.{name}").snapshots())[-1] for name in ("txt", "bin", "dcd"))
    assert (text.time_ps, binary.time_ps, dcd.step) == (0.01, 0.01, 10)
    assert np.linalg.det(text.cell) == pytest.approx(np.linalg.det(dcd.cell), rel=1e-4)
    for name in ("cell", "origin", "positions"):
        np.testing.assert_allclose(getattr(binary, name), getattr(text, name), atol=1e-3)
