"""Runs of other versions and kinds, written here in SIESTA's formats."""

import bz2
import gzip
import lzma

import numpy as np
import pytest

from orchestrator.engines.siesta import read_run
from orchestrator.engines.siesta.spectra import read_eigenvalues
from orchestrator.errors import InputError
from tests.orchestrator.engines.siesta_files import H2, NH, by_hand, write

NEW = "   scf:    {}     -467.597500     -462.729300     -462.729300  {:.6f} -4.144500  0.000100\n"
OLD = "siesta:    {}     -467.5975     -462.7293     -462.7293  {:.4f} -4.1445\n"


def write_run(folder, levels, electrons, spin=1, fermi=0.0, form="{:17.9E}", label="run", **options):
    """`levels` is (k-points, levels), with both spins in a row."""
    levels = np.atleast_2d(levels)
    rows = [f"{k + 1:5d}" + "".join(map(form.format, row)) for k, row in enumerate(levels)]
    bands = levels.shape[1] // (2 if spin == 2 else 1)
    (folder / f"{label}.EIG").write_text("\n".join([f" {fermi}", f"{bands} {spin} {len(levels)}", *rows, ""]))
    scf = "".join(options.get("row", NEW).format(i + 1, d) for i, d in enumerate(options.get("changes", [1.0, 1e-5])))
    text = (
        f"Siesta Version: siesta-4.0--500\n* WELCOME TO SIESTA *\nreinit: System Label: {label}\n"
        "redata: Max. number of SCF Iter = 3\nredata: DM Tolerance for SCF = 0.000100\n"
        f"Total number of electrons: {electrons:.6f}\n{scf}"
        + options.get("end", "SCF cycle converged after 2 iterations\n>> End of run:\n")
    )
    (folder / f"{label}.out").write_bytes(options.get("junk", b"") + text.encode())
    return folder


@pytest.mark.parametrize(
    ("levels", "electrons", "options", "gap"),
    [
        ([-12, -6, 2, 4], 4, {"form": "{:12.5f}"}, 8),
        ([-1200.5, -1100, -6, 2], 6, {"form": "{:11.5f}"}, 8),
        ([-12, -6, -5.9, 4], 4, {"fermi": -5.89}, 0.1),
        ([-9, -5, -1, 3, -8, -2, 1, 4], 3, {"spin": 2}, 3),
        ([-9, -8, -3, -2.5], 3, {"spin": 8}, 0.5),
        ([[-5, -1, 2], [-4, -2, 1]], 4, {}, 2),
        ([[-5, -0.002, 0.001], [-4, 1, 3]], 4, {}, 0),
        ([-9, -5, 2], 3, {}, 0),
        ([-12, -6, 2], 4, {"junk": b"\x00\xff\xfe \x80\n"}, 8),
        ([-12, -6, 2], 4, {"row": OLD, "end": ">> End of run:\n"}, 8),
    ],
    ids=["fixed point", "columns touch", "by count", "spin", "spin-orbit", "k-points", "metal", "odd", "bytes", "2.6"],
)
def test_the_gap_is_found_by_counting_electrons(tmp_path, levels, electrons, options, gap):
    write_run(tmp_path, levels, electrons, **options)
    assert read_run(tmp_path).gap_ev == read_run(tmp_path / "run.EIG").gap_ev == pytest.approx(gap)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"end": "SCF_NOT_CONV: SCF did not converge\n>> End of run:\n"}, "did not converge"),
        ({"row": OLD, "changes": [1, 0.5, 0.2], "end": ">> End of run:\n"}, "did not converge"),
        ({"end": ""}, "cut off"),
    ],
)
def test_an_unfinished_run_gives_no_gap(tmp_path, options, reason):
    write_run(tmp_path, [-12, -6, 2], 4, **options)
    for path in (tmp_path, tmp_path / "run.EIG"):
        with pytest.raises(InputError, match=reason):
            read_run(path)


def test_a_lone_eigenvalue_file_is_filled_to_its_fermi_level(tmp_path):
    (write_run(tmp_path, [-12, -6, 2], 4, fermi=-2) / "run.out").unlink()
    assert read_run(tmp_path / "run.EIG").gap_ev == 8


def test_a_short_eigenvalue_file_is_refused(tmp_path):
    path = write_run(tmp_path, [[-12, -6, 2], [-11, -5, 3]], 4) / "run.EIG"
    path.write_text(path.read_text()[:-20])
    with pytest.raises(InputError, match="not a whole"):
        read_run(tmp_path)


def test_two_runs_in_a_folder_are_not_confused(tmp_path):
    write_run(tmp_path, [-12, -6, 2], 4, label="a")
    write_run(tmp_path, [-12, -6, 2], 2, label="b")
    with pytest.raises(InputError, match="several SIESTA runs"):
        read_run(tmp_path)
    assert [read_run(tmp_path / name).gap_ev for name in ("a.EIG", "b.EIG", "b.out")] == [8, 6, 6]
    (tmp_path / "a.out").unlink()
    assert read_run(tmp_path / "a.EIG").electrons is None


def test_an_output_without_levels_is_a_run_without_a_gap(tmp_path):
    (write_run(tmp_path, [-12, -6, 2], 4) / "run.EIG").unlink()
    assert (read_run(tmp_path).gap_ev, read_run(tmp_path).scf_steps) == (None, 2)


@pytest.mark.parametrize(("ending", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files_are_read_as_plain_ones(tmp_path, ending, module):
    for folder, end in [(tmp_path / "good", "SCF cycle converged\nEnd of run"), (tmp_path / "bad", "SCF_NOT_CONV")]:
        folder.mkdir()
        for path in list(write_run(folder, [-12, -6, 2], 2, end=end).iterdir()):
            path.with_name(f"{path.name}.{ending}").write_bytes(module.compress(path.read_bytes()))
            path.unlink()
    assert read_run(tmp_path / "good").gap_ev == 6
    with pytest.raises(InputError, match="did not converge"):
        read_run(tmp_path / "bad")


def test_an_old_output_is_not_paired_with_newer_levels(tmp_path):
    for basis in ("SZ", "DZ"):
        (tmp_path / f"{basis}.out").write_text(by_hand(write(tmp_path, f"PAO.BasisSize {basis}\n{H2}")))
    assert read_run(tmp_path / "DZ.out").settings["basis"] == "DZ"
    with pytest.raises(InputError, match="from different runs"):
        read_run(tmp_path / "SZ.out")


def test_with_a_fixed_spin_each_spin_is_filled_by_itself(tmp_path):
    (tmp_path / "out").write_text(
        by_hand(write(tmp_path, "PAO.BasisSize DZ\nSpin polarized\nSpin.Fix\nSpin.Total 2\n" + NH))
    )
    up, down = read_eigenvalues(tmp_path / "siesta.EIG")[1][0]
    assert read_run(tmp_path).gap_ev == pytest.approx(min(up[4] - up[3], down[2] - down[1]), abs=1e-5)


def test_a_harris_run_is_read_and_marked(tmp_path):
    (tmp_path / "out").write_text(by_hand(write(tmp_path, "Harris.Functional T\n" + H2)))
    assert read_run(tmp_path).gap_ev > 5
    assert read_run(tmp_path).settings["self_consistent"] is False
