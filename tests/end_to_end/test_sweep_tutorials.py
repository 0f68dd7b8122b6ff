"""Each tutorial's own commands, and the figures that its page states."""

import json
import re
import textwrap

import ase.io
import pandas as pd
import pytest

from orchestrator.validation import parse_yaml, read_yaml
from tests.support import CHECKOUT
from tests.sweeps import captions, commands


def follow(lab, page):
    (lab.root / "docs").symlink_to(CHECKOUT / "docs")
    lab.stock(commands(page))
    return (CHECKOUT / "docs/tutorials" / page).read_text()


def test_thermal_expansion(lab):
    page = follow(lab, "expansion.md")
    table = pd.read_csv(lab.root / "expansion.csv")
    assert len(table) == len(list(lab.root.glob("runs/??/*/*"))) == 8
    assert ((table["Temp_mean"] - table["T"]).abs() < 4 * table["Temp_error"]).all()
    fit = json.loads((lab.root / "results/expansion/fit1_v_a_mean.json").read_text())["metrics"]
    stated = float(re.search(r"([\d.]+) × 10⁻⁵", page)[1]) * 1e-5
    assert fit["slopes"]["T"] / fit["intercept"] == pytest.approx(stated, rel=0.1)
    assert fit["groups"] == 4


def test_convergence(lab):
    page = follow(lab, "convergence.md")
    first = pd.read_csv(lab.root / "diamond.csv").set_index(["k", "Mesh.Cutoff"])
    stated = re.findall(r"^\| (\d) \| (\S+) \| (\S+) \| (\S+) \|", page, re.MULTILINE)
    assert len(stated) == 3
    for k, *energies in stated:
        found = [first["energy_ev"][int(k), f"{mesh} Ry"] for mesh in (50, 100, 200)]
        assert found == pytest.approx(list(map(float, energies)), abs=1e-3)
    folders = {row["folder"] for row in lab.json("results", "diamond")}
    assert len(folders) == 12 and folders > set(first["folder"])


def test_relax_then_bands(lab):
    follow(lab, "bands.md")
    relaxed = ase.io.read(lab.root / "relaxed.extxyz")
    assert relaxed.cell.lengths() == pytest.approx([2.49, 2.49, 10], abs=0.005)
    relax, bands = sorted(lab.json("results", "hbn"), key=lambda row: row["role"], reverse=True)
    assert bands["parents"] == [relax["job_id"]]
    assert bands["energy_ev"] == pytest.approx(relax["energy_ev"], abs=1e-3)
    assert bands["gap_ev"] == pytest.approx(4.55, abs=0.01)
    assert [caption.split(",")[0] for caption in captions(lab, "hbn")] == [
        "bands: the density of states",
        "bands: the bands",
    ]


@pytest.mark.parametrize(
    ("page", "file"), [("expansion.md", "expansion/expansion.yaml"), ("bands.md", "bands/hbn.yaml")]
)
def test_a_page_quotes_its_file(page, file):
    folder = CHECKOUT / "docs/tutorials"
    quoted = parse_yaml(textwrap.dedent(re.search(r"```yaml\n(.*?)```", (folder / page).read_text(), re.S)[1]), page)
    assert quoted.items() <= read_yaml(folder / file)["spec"]["parameters"].items()
