"""Both studies, tiny, on the real engines."""

import csv
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import ase.io
import numpy as np
import pyarrow.parquet as pq
import pytest

from orchestrator import FORMAT
from orchestrator.api import open_campaign
from tests.dumps import dump_text
from tests.support import CHECKOUT, GAP, TINY_GAP, TINY_VACANCY, VACANCY, sets, wait_until
from workflows.vacancy.sheets import Sheet


@pytest.fixture(scope="module")
def studied(make_lab):
    """The vacancy study by stock FireWorks alone, and the gap study by `hexworks run`."""
    lab = make_lab()
    lab.stock(f"lpad add {lab.write(VACANCY, **TINY_VACANCY)}; rlaunch rapidfire")
    lab.summary = lab("run", GAP, "--workers", 2, *sets(**TINY_GAP)).stdout
    yield lab
    lab.close()


def test_stock_tools_alone_reach_the_models(studied):
    studied.assert_complete(8, "demo-vacancy")
    assert set(studied.db.fireworks.distinct("state")) == {"COMPLETED"}
    assert studied.db.models.distinct("name", {"campaign": "demo-vacancy"}) == ["detector", "paper-logistic"]
    assert len(list(studied.root.glob("launcher_*"))) <= 1


def test_run_says_what_was_learnt_and_where(studied):
    studied.assert_complete(6, "demo-gap")
    assert re.findall(r"  ([\w-]+): R²", studied.summary) == ["tight-binding", "method-1", "method-2", "geometric"]
    assert str(studied.root / "results/demo-gap") in studied.summary


def test_every_document_is_versioned_and_every_job_has_its_provenance(studied):
    for collection in ("campaigns", "jobs", "features", "models"):
        assert studied.db[collection].count_documents({"format": {"$ne": FORMAT}}) == 0
    for job in studied.db.jobs.find():
        assert all(job["provenance"][key] for key in ("engine_version", "potential_hash", "host", "hexworks_version"))
        assert job["core_seconds"] > 0
        assert json.loads((studied.root / job["folder"] / "job.json").read_text())["job_id"] == job["_id"]


@pytest.mark.parametrize("page", ["database.md", "using-results.md"])
def test_the_python_in_the_docs_runs(studied, page, monkeypatch, capsys):
    monkeypatch.chdir(studied.root)
    blocks = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs" / page).read_text(), re.DOTALL)
    scope = {}
    for block in blocks:
        exec(block, scope)
        assert capsys.readouterr().out.strip() not in ("", "None", "[]"), block
    assert blocks


def test_results_in_every_format_follow_the_query(studied):
    rows = studied.json("results", "demo-gap")
    middle = float(np.median([row["gap_ev"] for row in rows]))
    wanted = {row["job_id"] for row in rows if row["gap_ev"] > middle}
    command = ["results", "demo-gap", "--query", json.dumps({"gap_ev": {"$gt": middle}})]
    table = list(csv.DictReader(io.StringIO(studied(*command, "--format", "csv").stdout)))
    assert {row["job_id"] for row in table} == wanted
    assert {"formula", "scf_steps", "core_seconds"} <= table[0].keys()
    studied(*command, "-o", "a.parquet")
    assert set(pq.read_table(studied.root / "a.parquet")["job_id"].to_pylist()) == wanted
    studied(*command, "--format", "extxyz", "-o", "a.xyz")
    flakes = ase.io.read(studied.root / "a.xyz", ":")
    assert {(each.get_chemical_formula(), each.info["gap_ev"]) for each in flakes} == {
        (row["formula"], row["gap_ev"]) for row in rows if row["job_id"] in wanted
    }
    assert (
        len(ase.io.read(io.StringIO(studied("results", "demo-vacancy", "--format", "extxyz").stdout), ":", "extxyz"))
        == 8
    )
    for query in ("{", "[1]", '{"$nonsense": 1}', '{"$where": "true"}'):
        studied("results", "demo-gap", "--query", query, status=2)


def test_a_campaigns_model_predicts(studied):
    studied("results", "demo-gap", "--query", '{"role": "train"}', "-o", "known.xyz")
    predicted = studied.json("predict", "gap", "known.xyz", "--model", "demo-gap", "--json")
    known = [each.info["gap_ev"] for each in ase.io.read(studied.root / "known.xyz", ":")]
    assert [row["gap_ev"] for row in predicted] == pytest.approx(known, abs=0.05)
    assert (
        "no tight-binding model" in studied("predict", "gap", "known.xyz", "--model", "demo-vacancy", status=2).stderr
    )


def test_reports_are_self_contained(studied):
    for name, figures in (("demo-gap", 4), ("demo-vacancy", 7)):
        page = (studied.root / f"results/{name}/report.html").read_text()
        assert page.count('src="data:image/svg') >= figures
        assert not re.search(r'(src|href)="(?!data:)|<script', page)


def test_plan_scales_its_guess_for_other_jobs_by_how_slow_this_workspace_has_been(studied, lab):
    larger = sets(**{**TINY_GAP, "flakes": {"train": {"count": 9, "rows": 5, "columns": 4}}})
    guessed, finished = lab.json("plan", GAP, *larger, "--json"), list(studied.db.jobs.find({"campaigns": "demo-gap"}))
    try:
        for job in finished:
            studied.db.jobs.update_one({"_id": job["_id"]}, {"$set": {"core_seconds": 7 * job["estimate_seconds"]}})
        timed = studied.json("plan", GAP, *larger, "--json")
    finally:
        for job in finished:
            studied.db.jobs.replace_one({"_id": job["_id"]}, job)
    assert (guessed["jobs"], guessed["guess"], timed["guess"]) == (9, True, False)
    assert timed["core_hours"] == pytest.approx(7 * guessed["core_hours"], rel=0.01)


def test_another_analysis_or_an_archive_starts_no_engine(studied, lab):
    studied("archive", "demo-vacancy", "-o", lab.root / "saved.jsonl.gz")
    lab("run", VACANCY, *sets(**{**TINY_VACANCY, "load": "saved.jsonl.gz"}))
    same, first = (open_campaign("demo-vacancy", each.root) for each in (lab, studied))
    np.testing.assert_array_equal(same.features("mean_variance"), first.features("mean_variance"))
    np.testing.assert_allclose(same.model("detector").arrays["weights_0"], first.model("detector").arrays["weights_0"])
    lab("run", VACANCY, *sets(**{**TINY_VACANCY, "paper": {"meshes": [6]}}))
    assert same.model("paper-logistic").metrics["many defects"]["meshes"][0]["mesh"] == 6
    assert not list(lab.root.glob("runs/*/*"))


def test_runs_made_elsewhere_train_only_with_runs_of_the_same_settings(studied, lab):
    folders = [lab.root / f"<run {i}>" for i in range(4)]
    for folder, job in zip(folders, studied.db.jobs.find({"kind": "gap"}), strict=False):
        shutil.copytree(studied.root / job["folder"], folder)
    other = folders[3] / "engine.out"
    other.write_text(other.read_text(errors="replace").replace("=    40.0000 Ry", "=    90.0000 Ry"))
    said = lab("ingest", "mine", *folders).stdout
    assert "4 of 4 runs are new" in said
    assert "<run 3> is kept out of training, because its settings differ: mesh_cutoff_ry is 90.0, not 40.0" in said
    assert "0 of 1 runs are new" in lab("ingest", "mine", folders[0]).stdout
    lab("ingest", "mine", folders[0], lab.root / "launchpad.yaml", status=2)
    lab("retry", "mine")
    lab("pilot")
    card = open_campaign("mine", lab.root).model("tight-binding").card
    assert card["left_out"]["runs_with_other_settings"] == 1
    assert 1 <= sum(card["trained_on"].values()) <= 3


def test_an_ingested_flake_that_is_in_the_test_set_is_not_trained_on(studied, lab):
    studied("archive", "demo-gap", "-o", lab.root / "saved.jsonl.gz")
    lab("run", GAP, *sets(**{**TINY_GAP, "networks": {}, "load": "saved.jsonl.gz"}))
    before = lab.view("demo-gap").model("tight-binding")
    folders = [studied.root / row["folder"] for row in studied.rows("demo-gap") if row["role"] == "test"]
    assert "2 of 2 runs are new" in lab("ingest", "demo-gap", *folders).stdout
    lab("retry", "demo-gap")
    lab("pilot")
    after = lab.view("demo-gap").model("tight-binding")
    assert (after.card["trained_on"], after.metrics["test"]) == (before.card["trained_on"], before.metrics["test"])
    assert after.card["ingested_flakes_left_out_as_repeats"] == 2


def test_a_dump_is_ingested_with_its_vacancies(lab):
    sheet = Sheet(14, 7)
    atoms = sheet.atoms("vacancy", [[31], [66]])
    frames = (
        atoms.positions
        + np.random.default_rng(0).normal(0, 0.05, (30, len(atoms), 3)) * atoms.arrays["mobile"][:, None]
    )
    (lab.root / "dump").write_text(dump_text(frames, np.diag([*sheet.cell, 20])))
    assert (
        lab.json("inspect", "dump", "--json").items()
        >= {"kind": "trajectory", "frames": 30, "atoms": len(atoms)}.items()
    )
    lab("ingest", "mine", "dump")
    np.testing.assert_allclose(
        open_campaign("mine", lab.root).features("vacancies")[0], sheet.centres([[31], [66]]), atol=0.1
    )


def test_active_learning_adds_rounds_and_never_touches_the_test_flakes(lab):
    flakes = {"train": {"count": 2, "rows": 3, "columns": 1}, "test": {"count": 2, "rows": 3, "columns": 1}}
    active = {"rounds": 2, "batch": 1, "target_mae_ev": 0}
    lab("run", GAP, *sets(flakes=flakes, dft=TINY_GAP["dft"], networks={}, active=active))
    assert sorted((row["round"], row["role"]) for row in lab.json("results", "demo-gap")) == [
        *[(0, "test")] * 2, *[(0, "train")] * 2, (1, "train"), (2, "train")
    ]  # fmt: skip
    lab(
        "run", GAP, *sets(flakes=flakes, dft=TINY_GAP["dft"], networks={}, active={**active, "budget_core_hours": 1e-6})
    )
    lab.assert_complete(4, "demo-gap")


def test_ctrl_c_leaves_no_engine_and_the_same_command_resumes_then_only_new_jobs_run(lab):
    def command(count):
        sheets = {"train": {"count": count, "rows": 10, "columns": 5, "max_defects": 2}}
        return ["run", VACANCY, "--workers", 2, *sets(sheets=sheets, detector={"maps": 10}, keep_trajectories=False)]

    running = lab.start(*command(4))
    wait_until(lambda: lab.count("done", "demo-vacancy") and lab.engines())
    os.killpg(running.pid, signal.SIGINT)
    assert running.wait(30) == 1
    assert not lab.processes()
    lab(*command(4))
    lab.assert_complete(4, "demo-vacancy")
    before, launches = {job["_id"]: job for job in lab.db.jobs.find()}, lab.db.launches.count_documents({})
    lab(*command(4))
    assert lab.db.launches.count_documents({}) == launches
    lab(*command(5))
    lab.assert_complete(5, "demo-vacancy")
    assert all(lab.db.jobs.find_one(key)["finished_at"] == job["finished_at"] for key, job in before.items())
    assert not list(lab.root.glob("runs/**/trajectory.npy"))


def test_a_third_campaign_installs_and_runs_without_touching_the_core(lab, tmp_path):
    example = shutil.copytree(CHECKOUT / "docs/example", tmp_path / "example")
    install = ["-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, *install, example], check=True, capture_output=True)
    options = {"env": {**os.environ, "PYTHONPATH": str(tmp_path / "site")}}
    lab("run", example / "stiffness.yaml", "--set", "sheets=5", **options)
    lab.assert_complete(5, "stiffness")
    slope, pristine = open_campaign("stiffness", lab.root).model("line").arrays["line"]
    assert 250 < pristine < 450
    assert slope < 0
    assert "data:image/svg" in (lab.root / "results/stiffness/report.html").read_text()
