"""`dft.spin` and `dft.relax`."""

import json

import ase.io
import numpy as np
import pytest

from orchestrator.errors import InputError
from tests.orchestrator.engines.siesta_files import run
from tests.workflows.test_own_flakes import TRIANGULENE, hydrocarbon
from workflows.gap import dft
from workflows.gap.own_files import own_flakes
from workflows.gap.parameters import Dft

CHEAP = {"basis": "sz", "mesh_cutoff_ry": 40, "vacuum": 6}


def test_a_radical_is_refused_without_spin(tmp_path):
    ase.io.write(tmp_path / "triangulene.xyz", TRIANGULENE)
    with pytest.raises(InputError, match=r"radical.*dft\.spin"):
        list(own_flakes(tmp_path))


def test_with_spin_radicals_get_their_moments_and_stay_out_of_the_model(lab):
    ase.io.write(lab.root / "radicals.xyz", [hydrocarbon((0, 0), (1, 0), (0, 1)), TRIANGULENE])
    options = ["structures=radicals.xyz", f"dft={json.dumps(CHEAP | {'spin': True})}", "networks.starts=0"]
    lab("run", "workflows/demo-gap.yaml", "--workers", 1, *(word for each in options for word in ("--set", each)))
    rows = json.loads(lab("results", "demo-gap", "--format", "json").stdout)
    assert [row["moment_bohr"] for row in rows] == pytest.approx([1, 2], abs=0.02)
    assert all(row["gap_ev"] > 0.3 for row in rows)


def test_a_relaxed_flake_has_no_force_left(tmp_path):
    benzene = hydrocarbon((0, 0))
    calculation = dft.calculation(benzene, Dft(**CHEAP, relax=True).model_dump())
    assert calculation.identity() != dft.calculation(benzene, Dft(**CHEAP).model_dump()).identity()
    final = calculation.final_structure(run(calculation, tmp_path / "1")[0])
    assert np.abs(final.get_forces()).max() < 0.02
    assert np.abs(final.positions - calculation.atoms.positions).max() > 0.02
