"""The files, keys and refusals of a user's own fdf file."""

import shutil

import numpy as np
import pytest
from ase import Atoms
from ase.build import graphene
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.engines.siesta import SiestaInput, trial
from orchestrator.errors import CalculationError, InputError
from orchestrator.host.site import Site
from tests.orchestrator.engines.siesta_files import (
    BN,
    BN_AT_GAMMA,
    H2,
    block,
    by_hand,
    kgrid,
    point,
    run,
    total,
    write,
)


def test_the_id_follows_the_files_that_are_read_and_no_others(tmp_path):
    path = write(tmp_path, "%include a.fdf\n" + H2, a="NetCharge < b.fdf\n", b="NetCharge 0\n", unrelated="")
    first = point(path).identity()
    assert set(first["files"]) == {"in.fdf", "a.fdf", "b.fdf", "H.psf"}
    for name in ("unrelated.fdf", "C.psf", "siesta.DM", "siesta.XV", "H.psml"):
        (tmp_path / name).write_text("changed")
    seen = [first]
    assert point(path).identity() == first
    for name in first["files"]:
        with (tmp_path / name).open("a") as file:
            file.write("\n")
        seen.append(point(path).identity())
        assert seen[-1] not in seen[:-1]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("MD.UseSaveXV", "siesta.XV"),
        ("UseSaveData T", "siesta.DM"),
        ("SystemLabel h\nUseStructFile yes", "h.STRUCT_IN"),
        ("User.Basis .true.", "H.ion"),
        ("kgrid.File ../points.KP", "../points.KP"),
    ],
)
def test_a_file_that_an_option_asks_for_is_gathered(tmp_path, line, name):
    path = write(tmp_path / "own", f"{line}\n{H2}")
    (path.parent / name).write_text("")
    assert name in point(path).files
    assert name.removeprefix("../") in point(path).staged()


def test_an_included_file_may_have_any_name(tmp_path):
    path = write(tmp_path, '%include "ma géométrie.fdf"\n', **{"ma géométrie": H2})
    assert point(path).settings()["basis"] == "SZ"


def test_pseudopotentials_are_found_where_siesta_finds_them(tmp_path, monkeypatch):
    path, library = write(tmp_path / "own", H2), write(tmp_path / "library", "").parent
    (path.parent / "H.psf").unlink()
    with pytest.raises(InputError, match=r"no H\.vps or H\.psf or H\.psml"):
        point(path)
    assert SiestaInput.gather(path, {}, Site(siesta={"potentials": library}))["H.psf"] == library / "H.psf"
    monkeypatch.setenv("SIESTA_PS_PATH", f":{tmp_path}/none:{library}")
    assert point(path).files["H.psf"] == library / "H.psf"
    (path.parent / "H.psml").write_text("")
    assert set(point(path).files) == {"in.fdf", "H.psml"}


def test_it_runs_from_stored_copies_and_a_saved_geometry_is_not_overwritten(tmp_path):
    path = write(tmp_path / "own", H2.replace("0.9 1", "0.8 1"))
    wanted = total(by_hand(path))
    path.write_text("MD.UseSaveXV T\n" + H2)
    saved = (path.parent / "siesta.XV").stat().st_mtime_ns
    files = {name: shutil.copy(file, tmp_path / f"{n}") for n, (name, file) in enumerate(point(path).files.items())}
    assert run(SiestaInput("in.fdf", files, {}), tmp_path / "job/1")[0]["energy_ev"] == pytest.approx(wanted, abs=1e-4)
    assert (path.parent / "siesta.XV").stat().st_mtime_ns == saved
    assert not (tmp_path / "job/1/H.psf").exists()
    with pytest.raises(InputError, match=r"LatticeConstant would change nothing, as siesta\.XV prevails"):
        point(path, {"LatticeConstant": "8"}).check(Site())


@pytest.mark.parametrize(
    ("text", "values", "typed"),
    [
        (BN, {"mesh.cut_off": "70"}, BN.replace("50 Ry", "70 Ry")),
        (BN, {"MeshCutoff": "900eV"}, BN.replace("50 Ry", "900 eV")),
        ("Spin polarized\n" + BN, {"SpinPolarized": "F"}, BN),
        (BN, {"kgrid.MonkhorstPack": "2x2x1"}, BN_AT_GAMMA + kgrid(2, 2, 1)),
        (BN_AT_GAMMA + kgrid("${k}", "{{ k }}", 1), {"k": "2"}, BN_AT_GAMMA + kgrid(2, 2, 1)),
        (BN.replace("0. 0. 0. 1", "0. 0. @z@ 1"), {"z": "2"}, BN),
        ("%include ${case}.fdf\n" + BN, {"case": "hot"}, "ElectronicTemperature 2 eV\n" + BN),
    ],
    ids=["spelling", "unit", "synonym", "k-grid", "in a block", "whole coordinate", "file name"],
)
def test_a_value_acts_as_if_it_had_been_typed(tmp_path, text, values, typed):
    varied = point(write(tmp_path / "own", text, hot="ElectronicTemperature 2 eV\n"), values)
    result, _ = run(varied, tmp_path / "job/1")
    assert result["energy_ev"] == pytest.approx(total(by_hand(write(tmp_path / "typed", typed))), abs=2e-6)
    assert varied.settings()["spin_components"] == 1


@pytest.mark.parametrize("placeholder", ["${q}", "$q", "{{q}}", "@q@", "{q}", "%q%", "__q__"])
def test_the_usual_placeholders(tmp_path, placeholder):
    path = write(tmp_path, f"NetCharge {placeholder} # not ${{this}}\n{H2}")
    assert point(path, {"q": "-1"}).settings()["net_charge"] == -1
    assert SiestaInput.keys(path, {"q": "-1"}, Site()) == {"q": False}


def test_any_value_is_refused_or_stays_one_value(tmp_path):
    path = write(tmp_path, "NetCharge ${q}\n" + BN_AT_GAMMA + kgrid("${q}", 1, 1))
    files, labels = point(path, {"q": "1"}).files, [each.label for each in point(path, {"q": "1"}).deck.entries]

    @settings(derandomize=True, database=None, deadline=None, max_examples=200)
    @given(st.lists(st.sampled_from(["1", " ", "\n", "\r", "<", "in.fdf", "%endblock", "#", "'", "${q}", ","])))
    def holds(parts):
        try:
            text = SiestaInput("in.fdf", files, {"q": "".join(parts)}).deck.text()
        except InputError:
            assert not "".join(parts).strip(" ") or set(parts) - {"1", " ", "in.fdf"} or len("".join(parts)) > 100
        else:
            assert [each.label for each in point(write(tmp_path / "again", text)).deck.entries] == labels

    holds()


@pytest.mark.parametrize(
    ("text", "values", "reason"),
    [
        ("%include gone.fdf\n" + H2, {}, r"no file .*gone\.fdf"),
        ("%include in.fdf\n" + H2, {}, "includes itself"),
        ("%block PAO.Basis\n" + H2, {}, "needs a name, and an %endblock"),
        ("NetCharge ${q}\n" + H2, {}, "placeholder q in NetCharge has no value"),
        ("MD.TypeOfRun Lua\nLua.Script a.lua\n" + H2, {}, "cannot tell which files"),
        ("SystemLabel ../h\n" + H2, {}, "outside the run's folder"),
        (H2, {"MeshCutoff": "60", "Mesh.Cutoff": "70"}, "the same SIESTA option"),
        (H2 + "Mesh.Cutoff $m Ry\n", {"m": "60"}, "set twice"),
        (H2 + block("PAO.BasisSizes", "H DZ"), {"PAO.BasisSize": "DZP"}, "would change nothing"),
        ("Spin polarized\n" + H2 + block("DM.InitSpin", "3 +"), {}, "stops at once"),
        (H2, {"LatticeParameters": "2"}, "is a block"),
        (H2, {"MeshCutof": "70 Ry"}, "never reads an option MeshCutof .* did you mean MeshCutoff"),
        ("ElectronicTemp 1 K\n" + H2, {"ElectronicTemp": "2"}, "never reads an option ElectronicTemp"),
        ("ElectronicTemp $t K\n" + H2, {"t": "2"}, "never reads an option ElectronicTemp"),
        (BN, {"kgrid.Cutoff": "9 Ang"}, r"never reads an option kgrid\.Cutoff"),
        (H2, {"ElectronicTemperature": "100"}, "(?s)stops at once.*no unit"),
        (H2 + block("ProjectedDensityOfStates", "-20 10 0.2 50 eV"), {}, "(?s)would stop.*Not enough reals"),
        ("XC.Authors nobody\n" + H2, {}, "(?is)stops at once.*nobody"),
        ("XC.Functional GGA\nXC.Authors PBE\n" + H2, {}, "of H was generated with the functional LDA CA"),
        (BN_AT_GAMMA, {}, r"no k-points.*kgrid\.MonkhorstPack \[12 12 1\]"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_input_is_refused_before_any_job(tmp_path, monkeypatch, text, values, reason):
    for limit in ("CHECK_SECONDS", "AT_ONCE_SECONDS"):  # A busy machine must not decide the outcome.
        monkeypatch.setattr(trial, limit, 60)
    with pytest.raises(InputError, match=reason):
        point(write(tmp_path, text), values).check(Site())


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("kgrid.MonkhorstPack [1 1 1]\n" + BN_AT_GAMMA, {}),
        ("XC.Functional GGA\nXC.Authors PBE\nHexworks.AnyPseudopotential true\n" + H2, {}),
        ("XC.Authors PW92\n" + H2, {"OccupationFunction": "MP"}),
        ("MD.TypeOfRun Broyden\nMD.Steps 9\n" + H2, {"MD.Broyden.History.Steps": "3"}),
    ],
    ids=["explicit Gamma", "pseudopotential meant", "another LDA", "an option that is read late"],
)
def test_what_is_meant_passes_the_check(tmp_path, text, values):
    calculation = point(write(tmp_path / "own", text), values)
    calculation.check(Site())
    assert run(calculation, tmp_path / "job/1")[0]["energy_ev"] < 0


def test_a_misspelt_option_is_found_in_an_input_too_large_to_start_in_time(tmp_path, monkeypatch):
    monkeypatch.setattr(trial, "CHECK_SECONDS", 0.05)
    with pytest.raises(InputError, match="never reads an option NetCharg "):
        point(write(tmp_path, "NetCharg 0\n" + H2), {"NetCharg": "1"}).check(Site())


@pytest.mark.parametrize(
    ("text", "values", "cause"),
    [
        (BN_AT_GAMMA, {}, "no k-points"),
        ("XC.Functional $xc\nXC.Authors PBE\n" + H2, {"xc": "GGA"}, "wrong pseudopotential"),
        ("NetCharg 0\n" + H2, {"NetCharg": "1"}, "unused key"),
    ],
    ids=["Gamma", "functional", "key"],
)
def test_a_later_point_that_was_never_checked_fails_for_the_same_reasons(tmp_path, text, values, cause):
    with pytest.raises(CalculationError) as failure:
        run(point(write(tmp_path / "own", text), values), tmp_path / "job/1")
    assert failure.value.cause == cause


def test_keys_tells_another_steps_key_from_an_option(tmp_path):
    path = write(tmp_path, "%include $case\n" + H2, a="")
    values = {"case": "a.fdf", "T": "300", "NetCharge": "1", "SystemLabel": "h"}
    assert SiestaInput.keys(path, values, Site()) == {"case": True, "NetCharge": False, "SystemLabel": True}


def test_atoms_take_the_place_of_the_inputs_structure(tmp_path):
    path = write(tmp_path / "own", BN)
    sheet = graphene("NB", a=2.6, vacuum=5)
    result, _ = run(point(path, atoms=sheet), tmp_path / "job/1")
    assert result["structure"]["numbers"] == [7, 5]
    assert result["structure"]["positions"] == pytest.approx(sheet.positions, abs=1e-6)
    assert np.array(result["structure"]["cell"]) == pytest.approx(sheet.cell.array, abs=1e-6)
    magnetic = sheet.copy()
    magnetic.set_initial_magnetic_moments([1, 0])
    for other, reason in [(Atoms("C"), "atomic number 6"), (magnetic, "set Spin polarized")]:
        with pytest.raises(InputError, match=reason):
            point(path, atoms=other).identity()
    with pytest.raises(InputError, match="would change nothing"):
        point(path, {"LatticeConstant": "3"}, sheet).identity()


def test_an_unconverged_scf_is_corrected_though_the_input_would_accept_it(tmp_path):
    path = write(tmp_path / "own", "MaxSCFIterations 2\nSCF.MustConverge F\n" + BN)
    result, corrections = run(point(path), tmp_path / "job/1")
    assert corrections == ["SCF not converging"]
    assert result["energy_ev"] == pytest.approx(total(by_hand(write(tmp_path / "typed", BN))), abs=1e-4)


def test_a_run_without_levels_still_has_an_energy(tmp_path):
    result, _ = run(point(write(tmp_path / "own", "SolutionMethod OMM\n" + H2)), tmp_path / "j/1")
    assert (result["gap_ev"], result["energy_ev"]) == (None, pytest.approx(total(by_hand(tmp_path / "own/in.fdf"))))


def test_a_bad_block_is_found_also_if_the_run_has_died_of_it_before_it_is_looked_at(tmp_path, monkeypatch):
    for limit, seconds in {"CHECK_SECONDS": 60, "POLL_SECONDS": 4}.items():
        monkeypatch.setattr(trial, limit, seconds)
    with pytest.raises(InputError, match="Not enough reals"):
        point(write(tmp_path, H2 + block("ProjectedDensityOfStates", "-20 10 0.2 50 eV")), {}).check(Site())
