import gzip

import numpy as np
import pytest

from orchestrator.errors import InputError
from orchestrator.formats.dumps import Dump
from tests.dumps import dump_text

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
