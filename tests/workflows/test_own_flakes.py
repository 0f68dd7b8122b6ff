import json

import ase.io
import numpy as np
import pytest
from ase import Atoms

from orchestrator.errors import InputError
from tests.support import hexworks
from workflows.gap.own_files import check_closed_shell, checked, read_flakes


def hydrocarbon(*rings):
    """Of the hexagons at these places of a triangular lattice."""
    centres = np.array(rings) @ [[3**0.5, 0], [3**0.5 / 2, 1.5]]
    corners = np.array([(np.sin(turn), np.cos(turn)) for turn in np.arange(6) * np.pi / 3])
    carbons = 1.42 * np.unique((centres[:, None] + corners).reshape(-1, 2).round(5) + 0.0, axis=0)
    bonded = np.linalg.norm(carbons[:, None] - carbons, axis=2) < 1.5
    outwards = (3 * carbons - bonded @ carbons)[bonded.sum(axis=1) == 3]
    hydrogens = carbons[bonded.sum(axis=1) == 3] + outwards * 1.09 / 1.42
    return Atoms(f"C{len(carbons)}H{len(hydrogens)}", np.pad(np.vstack([carbons, hydrogens]), [(0, 0), (0, 1)]))


NAPHTHALENE = hydrocarbon((0, 0), (1, 0))
TRIANGULENE = hydrocarbon((0, 0), (1, 0), (2, 0), (0, 1), (1, 1), (0, 2))


def test_what_is_refused_is_reported_and_the_rest_is_answered(tmp_path):
    (tmp_path / "folder").mkdir()
    ase.io.write(tmp_path / "folder/three.xyz", [NAPHTHALENE, TRIANGULENE, NAPHTHALENE])
    (tmp_path / "folder/notes.txt").write_text("hello")
    ase.io.write(tmp_path / "last.pdb", NAPHTHALENE)
    ase.io.write(tmp_path / "ion.gjf", NAPHTHALENE, "gaussian-in", charge=2, mult=1)
    done = hexworks("predict", "gap", "folder", "absent", "ion.gjf", "last.pdb", "--json", cwd=tmp_path, status=2)
    rows = json.loads(done.stdout)
    assert [(row["file"], row["index"]) for row in rows] == [("folder/three.xyz", i) for i in (0, 2)] + [
        ("last.pdb", 0)
    ]
    assert np.ptp([row["gap_ev"] for row in rows]) < 0.01
    reasons = ["notes.txt: cannot read", "structure 2: it has no Kekulé", "absent: there is no", "its charge is 2"]
    assert all(reason in line for reason, line in zip(reasons, done.stderr.splitlines(), strict=True))


def test_two_nitrogens_close_the_shell_of_triangulene():
    doped = TRIANGULENE.copy()
    doped.symbols[[0, 21]] = "N"
    assert check_closed_shell(checked(doped, "doped")[1], "doped") is None
    with pytest.raises(InputError, match="radical"):
        check_closed_shell(checked(TRIANGULENE, "plain")[1], "plain")


def test_a_data_file_may_have_a_tight_box(tmp_path):
    atoms = NAPHTHALENE.copy()
    atoms.center(vacuum=0.5)
    atoms.write(tmp_path / "data.flake", "lammps-data", masses=True)
    assert [flake.size for *_, flake in read_flakes(tmp_path / "data.flake")] == [10]


def test_lengths_in_bohr_are_named_as_the_cause():
    with pytest.raises(InputError, match="are lengths in Å"):
        checked(Atoms(NAPHTHALENE.numbers, NAPHTHALENE.positions / 0.529), "a")
