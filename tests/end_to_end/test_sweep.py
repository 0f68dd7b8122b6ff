import shutil
import subprocess

import ase.io
import pytest

from tests.support import BIN, hexworks
from tests.sweeps import DIMER_FDF, captions, write_campaign, write_inputs


def folders(lab, name):
    """A job that has run again has another folder."""
    return [row["folder"] for row in lab.json("results", name)]


def test_a_sweep_gives_what_the_script_gives_by_hand_and_spares_an_edited_file(lab, tmp_path):
    inputs = write_inputs(tmp_path / "my inputs")
    before, file = sorted(inputs.iterdir()), lab.root / "workflows/liquid.yaml"
    lab("sweep", inputs / "in.liquid", "--vary", "T=0.2,1.50,2", "--vary", "seed=1..2")
    assert sorted(inputs.iterdir()) == before
    (row,) = lab.json("results", "liquid", "--query", '{"T": {"$gt": 1, "$lt": 2}, "seed": 2}')
    said = subprocess.check_output(
        [BIN / "lmp", *["-in", "in.liquid", "-var", "T", "1.5", "-var", "seed", "2"]], cwd=inputs, text=True
    )
    by_hand = said.partition("\nLoop time")[0].splitlines()[-1].split()
    assert [row[name] for name in ("Step", "Temp", "E_pair", "E_mol", "TotEng", "Press")] == list(map(float, by_hand))
    assert [caption.split(".")[0] for caption in captions(lab, "liquid")] == [
        f"liquid: each result against {key}" for key in ("T", "seed")
    ]

    assert "reduced units" in lab("results", "liquid", "--format", "extxyz", status=2).stderr

    first = folders(lab, "liquid")
    (lab.root / "workflows/mine.py").write_text("def twice(run):\n    return 2 * run.result['Temp']\n")
    analysis = "averages: [Temp]\n        rdf: true\n        msd: true\n        feature: mine.py:twice\n"
    fits = "    fits: [{predict: twice, using: Temp}]"
    file.write_text(edited := file.read_text().replace("# averages: [Temp, Press]", analysis + fits))
    assert "has been edited" in lab("sweep", inputs / "in.liquid", status=2).stderr
    assert file.read_text() == edited
    assert "+ 2 Temp" in lab("run", file).stdout
    rows = lab.json("results", "liquid")
    assert [row["folder"] for row in rows] == first
    assert all(0 < row["Temp_error"] < 0.1 < row["Temp_mean"] and row["rdf_peak_height"] > 2 for row in rows)
    assert rows[-1]["diffusion_sigma2_per_tau"] > 5 * abs(rows[0]["diffusion_sigma2_per_tau"])
    assert len(captions(lab, "liquid")) == 5


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--vary", "T"], "write KEY=V1"),
        (["--vary", "t=1"], "never uses a variable t"),
        (["--vary", "T=hot"], "ERROR"),
        (["--name", "selftest"], "not written by this command"),
    ],
)
def test_bad_input_leaves_nothing_behind(embedded_lab, tmp_path, arguments, words):
    lab = embedded_lab
    before = {path: path.read_bytes() for path in lab.root.rglob("*") if path.is_file()}
    assert words in lab("sweep", write_inputs(tmp_path / "in") / "in.liquid", *arguments, status=2).stderr
    assert {path: path.read_bytes() for path in lab.root.rglob("*") if path.is_file()} == before


def test_the_shipped_example_moves_with_its_workspace_and_runs_through_stock_fireworks(lab):
    hexworks("sweep", "examples/in.melt", "--vary", "T=600", "--no-run", cwd=lab.root / "workflows")
    lab.root = shutil.move(lab.root, lab.root.with_name(f"{lab.root.name} moved"))
    lab.stock("lpad add workflows/melt.yaml; rlaunch -s rapidfire")
    (row,) = lab.json("results", "melt")
    assert row["T"] == 600 and 8 < row["Density"] < 9


def test_dft_on_every_tenth_frame_then_a_command_and_an_edit_reruns_only_its_step(lab):
    inputs = write_inputs(lab.root / "in")
    (inputs / "bond.awk").write_text('NR == 3 {x = $2} NR == 4 {print "bond =", scale * ($2 - x)}\n')
    steps = [
        {"input": "in/in.md"},
        {"input": "in/dft.fdf", "structure": "frames.dump", "every": 10},
        {"command": "awk -v scale={scale} -f in/bond.awk structure.extxyz", "structure": "final"},
    ]
    lab("run", file := write_campaign(lab.root, vary={"r": 0.85, "scale": 1}, steps=steps))
    rows = {(row["role"], row.get("frame")): row for row in lab.json("results", "mine")}
    assert set(rows) == {("md", None)} | {(role, frame) for role in ("dft", "awk") for frame in (0, 10, 20)}
    frames = ase.io.read(lab.root / rows["md", None]["folder"] / "frames.dump", "::10", format="lammps-dump-text")
    assert [rows["awk", n]["bond"] for n in (0, 10, 20)] == pytest.approx(
        [each.get_distance(0, 1) for each in frames], abs=1e-4
    )
    lab("results", "mine", "--query", '{"role": "md"}', "-o", "md.extxyz")
    ended = ase.io.read(lab.root / "md.extxyz")
    assert (ended.get_chemical_formula(), ended.info["Step"], ended.info["r"]) == ("H2", 20, 0.85)
    assert ended.get_distance(0, 1) == pytest.approx(frames[-1].get_distance(0, 1), abs=1e-4)
    (inputs / "hand.fdf").write_text(
        DIMER_FDF.replace(
            "0.0 0.0 0.0 1\n0.74 0.0 0.0 1", "\n".join(f"{x} {y} {z} 1" for x, y, z in frames[1].positions)
        )
    )
    said = subprocess.check_output([BIN / "siesta", "hand.fdf"], cwd=inputs, text=True)
    assert rows["dft", 10]["energy_ev"] == pytest.approx(float(said.rpartition("Total =")[2].split()[0]), abs=1e-3)

    (inputs / "bond.awk").write_text('END {print "bond = 0"}\n')
    lab("run", file)
    again = {(row["role"], row.get("frame")): row for row in lab.json("results", "mine")}
    assert again.keys() == rows.keys()
    assert {role for role, frame in rows if rows[role, frame]["folder"] != again[role, frame]["folder"]} == {"awk"}
    assert again["awk", 10]["bond"] == 0
