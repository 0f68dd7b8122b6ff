"""Each failure here is one that the real SIESTA produces."""

import os
import re
import shutil
import signal
import threading
from dataclasses import replace

import numpy as np
import pytest
from ase.build import molecule
from ase.units import Rydberg
from scipy.sparse import csr_array

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.siesta import Siesta, Start, boxed, density, guide, quantities, read_run
from orchestrator.errors import CalculationError, InputError, InterruptionError
from orchestrator.host import process
from orchestrator.host.site import Site
from tests.support import wait_until
from workflows import PSEUDOPOTENTIALS


def benzene(**changes):
    return replace(Siesta(boxed(molecule("C6H6"), 6, 40), PSEUDOPOTENTIALS, basis="SZ", mesh_cutoff_ry=40.0), **changes)


def diagonal(occupation):
    return csr_array(np.diag(np.full(30, occupation)))


def run(calculation, folder, **site):
    attempt = Attempt(folder, Site(**site))
    return calculation.run(attempt), [each["cause"] for each in attempt.corrections]


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calm") / "1"
    return run(benzene(), folder)[0], folder


def test_benzene_has_the_gap_that_siestas_own_pseudopotentials_give(tmp_path):
    result, corrections = run(Siesta(boxed(molecule("C6H6"), 12.7, 100), PSEUDOPOTENTIALS), tmp_path / "1")
    assert result["gap_ev"] == pytest.approx(5.1924, abs=0.005)
    assert (result["formula"], corrections) == ("C6H6", [])


def test_the_settings_read_from_a_run_are_those_that_it_was_given(calm):
    assert read_run(calm[1]).settings == benzene().settings()


def test_a_stopped_run_goes_on_from_its_density_matrix(tmp_path, calm):
    slow = benzene(mesh_cutoff_ry=300.0, options={"MinSCFIterations": 90})
    output = tmp_path / "1/engine.out"

    def stop():
        wait_until(lambda: output.exists() and "scf:    6" in output.read_text(errors="replace"), every=0.005)
        process.stop_at_checkpoint.set()

    threading.Thread(target=stop, daemon=True).start()
    with pytest.raises(InterruptionError):
        run(slow, tmp_path / "1")
    process.stop_at_checkpoint.clear()
    result, _ = run(replace(slow, options={}), tmp_path / "2")
    assert result["scf_steps"] <= 2 < calm[0]["scf_steps"]
    assert result["gap_ev"] == pytest.approx(calm[0]["gap_ev"], abs=0.03)


def test_a_density_matrix_that_a_kill_cut_short_is_not_used(tmp_path):
    density.Density.of(diagonal(1.0)).write(path := tmp_path / "siesta.DM")
    assert density.is_whole(path)
    whole = path.read_bytes()
    for size in (0, 10, 100, len(whole) - 4):
        path.write_bytes(whole[:size])
        assert not density.is_whole(path)


def test_a_start_takes_a_gentle_first_step(tmp_path):
    run(benzene(start=lambda: Start(diagonal(1.0), 0.01)), tmp_path / "1")
    first, second, *_ = quantities.scf_rows((tmp_path / "1/engine.out").read_text())
    assert second[-1] == pytest.approx(first[-1], rel=0.05)


def guided(share, seen):
    def response(residual, overlap):
        seen.append(abs(residual).max() * Rydberg)
        assert overlap.diagonal() == pytest.approx(1, abs=1e-4)
        return share * residual

    return benzene(start=lambda: Start(diagonal(1.0), 0.01, response=response))


def test_a_response_takes_the_first_steps_and_siesta_the_rest(tmp_path, calm):
    result, corrections = run(guided(0.3, seen := []), tmp_path / "1")
    first, second, *_ = quantities.scf_rows((tmp_path / "1/engine.out").read_text())
    assert seen[0] == pytest.approx(first[-1], abs=1e-4)
    assert second[-1] < 0.8 * first[-1]
    assert (len(seen), corrections) == (min(guide.STEPS, result["scf_steps"] - 1), [])
    assert result["gap_ev"] == pytest.approx(calm[0]["gap_ev"], abs=0.002)
    assert not {path.name for path in (tmp_path / "1").iterdir()} & {*guide.FILES}


@pytest.mark.parametrize("share", [-3.0, 0.0, 30.0, np.nan])
def test_a_wrong_response_costs_steps_and_changes_no_number(tmp_path, calm, share):
    result, _ = run(guided(share, seen := []), tmp_path / "1")
    assert seen
    assert result["gap_ev"] == pytest.approx(calm[0]["gap_ev"], abs=0.002)


def test_a_siesta_that_cannot_hear_the_guide_mixes_gently_by_itself(tmp_path, calm):
    (deaf := tmp_path / "deaf").write_text('#!/bin/sh\nexec siesta "$@" < /dev/null\n')
    deaf.chmod(0o755)
    result, corrections = run(guided(0.3, seen := []), tmp_path / "job/1", siesta={"command": str(deaf)})
    first, second, *_ = quantities.scf_rows((tmp_path / "job/1/engine.out").read_text())
    assert second[-1] == pytest.approx(first[-1], rel=0.05)
    assert (seen, corrections) == ([], [])
    assert result["gap_ev"] == pytest.approx(calm[0]["gap_ev"], abs=0.002)


def test_an_oscillation_is_caught_long_before_the_step_limit(tmp_path, calm):
    """Linear mixing at full weight makes benzene's charge slosh for ever. The fix must take its place."""
    reckless = {"SCF.Mixer.Method": "linear", "SCF.Mixer.Weight": 1.0, "MaxSCFIterations": 2000}
    attempt = Attempt(tmp_path / "1", Site())
    result = benzene(options=reckless).run(attempt)
    (correction,) = attempt.corrections
    assert correction["cause"] == "SCF not converging"
    assert Siesta.patience < int(correction["evidence"].split()[1]) < 200
    assert result["gap_ev"] == pytest.approx(calm[0]["gap_ev"], abs=0.002)


def test_an_unconverged_run_is_never_a_result(tmp_path):
    with pytest.raises(CalculationError, match="SCF_NOT_CONV"):
        run(benzene(options={"MaxSCFIterations": 2}), tmp_path / "1", max_corrections=0)
    with pytest.raises(InputError, match="did not converge"):
        read_run(tmp_path / "1")


def test_a_kill_for_memory_is_met_with_less_memory(tmp_path, calm):
    def kill():
        os.kill(wait_until(lambda: process.Guarded.running, every=0.005).pid, signal.SIGKILL)

    threading.Thread(target=kill, daemon=True).start()
    result, corrections = run(benzene(), tmp_path / "1")
    assert corrections == ["out of memory"]
    assert "DirectPhi true" in (tmp_path / "1/siesta.fdf").read_text()
    assert result["gap_ev"] == pytest.approx(calm[0]["gap_ev"], abs=0.002)


def test_a_failed_diagonalisation_is_tried_with_another_solver(tmp_path, calm):
    result, corrections = run(benzene(start=lambda: Start(diagonal(np.nan), 0.1)), tmp_path / "1")
    assert corrections == ["failed diagonalisation"]
    assert result["gap_ev"] == pytest.approx(calm[0]["gap_ev"], abs=0.002)


def test_an_error_that_no_handler_knows_fails_with_siestas_words(tmp_path):
    with pytest.raises(CalculationError, match=r"(?i)engine error.*(XC|authors)"):
        run(benzene(functional=("LDA", "nonsense")), tmp_path / "1")


def test_a_users_own_pseudopotentials_are_used_and_hashed(tmp_path, calm):
    shutil.copy(PSEUDOPOTENTIALS / "H.psf", tmp_path)
    with pytest.raises(InputError, match=r"no C\.psf or C\.psml"):
        benzene(pseudopotentials=tmp_path).potential_hash(Site())
    write_psml(PSEUDOPOTENTIALS / "C.psf", tmp_path / "C.psml")
    own = benzene(pseudopotentials=tmp_path)
    assert own.potential_hash(Site()) != benzene().potential_hash(Site())
    assert run(own, tmp_path / "job/1")[0]["gap_ev"] == pytest.approx(calm[0]["gap_ev"], abs=0.02)


def write_psml(psf, path):
    """The same semilocal carbon potential in PSML 1.1, which holds V(r) in Hartree."""
    blocks = re.split(r"^ .*follows.*\n", psf.read_text(), flags=re.MULTILINE)[1:]
    radius = np.array(blocks[0].split(), dtype=float)

    def data(values):
        return " ".join(map(repr, np.append(values[0], values).tolist()))

    potentials = "".join(
        f'<slps n="{n}" l="{ell}" rc="{rc}"><radfunc><data>'
        f"{data(np.array(block.split()[1:], float) / radius / 2)}</data></radfunc></slps>"
        for block, (n, ell, rc) in zip(blocks[1:4], [(2, "s", 1.49), (2, "p", 1.52), (3, "d", 1.58)], strict=True)
    )
    path.write_text(
        f"""<?xml version="1.0" encoding="UTF-8"?>
<psml version="1.1" energy_unit="hartree" length_unit="bohr" uuid="00000000-0000-0000-0000-000000000000">
<provenance creator="hexworks tests" date="2027-01-01"/>
<pseudo-atom-spec atomic-label="C" atomic-number="6" z-pseudo="4" flavor="Troullier-Martins"
 relativity="no" spin-dft="no" core-corrections="no">
<exchange-correlation><libxc-info number-of-functionals="2">
<functional name="Slater exchange" type="exchange" id="1"/><functional name="Perdew-Zunger" type="correlation" id="9"/>
</libxc-info></exchange-correlation>
<valence-configuration total-valence-charge="4"><shell n="2" l="s" occupation="2"/><shell n="2" l="p" occupation="2"/>
</valence-configuration></pseudo-atom-spec>
<grid npts="{len(radius) + 1}"><grid-data>0.0 {" ".join(map(repr, radius.tolist()))}</grid-data></grid>
<valence-charge total-charge="4"><radfunc><data>{data(np.array(blocks[5].split(), float) / radius**2)}</data></radfunc>
</valence-charge>
<semilocal-potentials set="non_relativistic">{potentials}</semilocal-potentials>
</psml>
""".replace("e-0", "E-0")
        .replace(" 0.0", "\n0.0")
        .replace("5 ", "5\n")
    )
