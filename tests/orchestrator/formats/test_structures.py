import numpy as np
import pytest
from ase.build import graphene, molecule

from orchestrator.errors import InputError
from orchestrator.formats import structures
from orchestrator.formats.text import number

CLEAN = "2\nwater-like\nO 0.5 -1.25 0.0\nH 1.5 0.0 0.0\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("\n\n" + CLEAN.replace("\nH", "\n\nH") + "\n\n").encode(),
        CLEAN.lower().replace(".", ",").replace(" ", "\t").encode(),
        CLEAN.replace(" ", ",").encode(),
        CLEAN.replace("O ", "8 ").replace("H ", "H12 ").replace("-1.25", "\u22121.25D0").encode(),
        CLEAN.replace("water-like", 'a "title = with [odd parts').encode(),
    ],
    ids=["windows", "utf-16", "empty rows", "decimal comma", "commas", "numbers and labels", "title"],
)
def test_an_xyz_file_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "a@1.XYZ").write_bytes(content)
    (atoms,) = structures.read_structures(tmp_path / "a@1.XYZ")
    assert (atoms.numbers.tolist(), atoms.positions.tolist()) == ([8, 1], [[0.5, -1.25, 0], [1.5, 0, 0]])


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("a.xyz", CLEAN.replace("2", "3", 1), "3 atoms are announced"),
        ("a.xyz", CLEAN.replace("2", "1", 1), "line 4: expected the number of atoms"),
        ("a.xyz", CLEAN.replace("O ", "Q "), "line 3: expected an element"),
        ("a.xyz", "", "no atoms"),
        ("a.txt", "hello", "cannot read"),
        ("POSCAR", "sheet\n1.0\n2 0 0\n0 2 0\n0 0 9\n1\nCartesian\n0 0 0\n", "line of species"),
    ],
)
def test_a_broken_file_is_refused_with_the_reason(tmp_path, name, text, reason):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=reason):
        structures.read_structures(tmp_path / name)


def test_a_molecule_wrapped_round_its_box_is_made_whole_but_a_crystal_is_refused():
    boxed = molecule("C6H6", cell=[12, 12, 12], pbc=True)
    boxed.wrap()
    np.testing.assert_allclose(structures.molecule(boxed).get_all_distances(), molecule("C6H6").get_all_distances())
    with pytest.raises(ValueError, match="periodic cell"):
        structures.molecule(graphene(size=(3, 3, 1), vacuum=8))


def test_numbers_read_the_same_in_any_spelling():
    for value in np.random.default_rng(0).normal(0, 3000, 200).round(3):
        english = f"{value:,.3f}"
        spellings = [
            english,
            english.translate(str.maketrans(",.", ".,")),
            english.replace(",", "\u202f"),
            f"{value:.9E}",
        ]
        assert [number(each) for each in spellings] == [value] * 4
