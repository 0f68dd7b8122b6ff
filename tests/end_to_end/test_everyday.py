"""Tables, disk, privacy, and reading what a campaign has left."""

import csv
import io
import os
import shutil
import stat
import subprocess
import sys

import numpy as np
import pytest

from tests.support import CHECKOUT, SELFTEST, TINY_VACANCY, VACANCY, WITH_FILES, hexworks, sets


def test_features_and_results_come_back_as_they_were_given(lab):
    source = """
    calculation = staticmethod(lambda i: Wait(0, {"value": 1.0}, i["index"]) if not i["index"] else Toy.Arrays(0, {}))

    class Arrays(Wait):
        def run(self, attempt):
            return {"value": 2.0, "levels": np.arange(3.0), "seed": 9}

    @staticmethod
    def features(run):
        return {"value": 1, "kind": 3, "format": 7, "_id": "x", "msd_1.5": run.result["value"], "$x": 1,
                "spectra": [np.arange(2)], "by_size": {4: "four"}, "total": np.sum(run.result.get("levels", 0))}
    """
    lab("run", lab.campaign(source, jobs=2))
    sample = list(lab.view().samples())[1]
    np.testing.assert_equal(
        sample.features,
        {"value": 1, "kind": 3, "format": 7, "_id": "x", "msd_1.5": 2, "$x": 1, "spectra": [np.arange(2)]}
        | {"by_size": {4: "four"}, "total": 3},
    )
    assert isinstance(sample.features["spectra"][0], np.ndarray)
    assert isinstance(sample.result["levels"], np.ndarray)
    (row,) = lab.json("results", "toy", "--query", '{"msd_1.5": 2, "kind": 3}')
    assert row.items() >= {"levels": [0, 1, 2], "value": 2, "feature_value": 1, "seed": 9, "input_seed": 0}.items()
    assert [each["total"] for each in csv.DictReader(io.StringIO(lab("results", "toy", "--format", "csv").stdout))] == [
        "0",
        "3.0",
    ]
    assert lab.view().dataframe({"total": {"$gt": 0}})[["index", "msd_1.5"]].values.tolist() == [[1, 2]]


def test_one_calculation_with_two_sets_of_inputs_gives_two_samples_but_never_one_on_each_side(lab):
    source = """
    def jobs(self):
        first = {"index": 1, "seed": 0, "seconds": 0, "scale": 1}
        return [Job(first), Job({**first, "scale": 3}), Job(first), Job({**first, "scale": 5}, "test")]

    features = staticmethod(lambda run: {"value": run.inputs["scale"]})
    """
    said = lab("run", lab.campaign(source)).stdout
    assert "the mean of 2 is 2" in said
    assert "more than once" in said
    assert [(row["role"], row["scale"]) for row in lab.rows()] == [("train", 1), ("train", 3)]


def test_sets_of_sheets_that_differ_only_in_name_get_sheets_of_their_own(lab):
    alike = {"count": 2, "rows": 10, "columns": 5, "max_defects": 2}
    lab("add", VACANCY, *sets(**{**TINY_VACANCY, "sheets": {"train": alike, "train_more": alike}}))
    lab.stock("rlaunch singleshot")
    assert lab.count("waiting", "demo-vacancy") == 4


def test_more_jobs_than_the_limit_are_refused(lab):
    many = {"count": 1_000_000, "rows": 10, "columns": 5, "max_defects": 2}
    sheets = dict.fromkeys(["train", "train_more", "test"], many)
    assert "limit of 2,000,000" in lab("add", VACANCY, *sets(sheets=sheets), status=2).stderr
    file = lab.campaign("def jobs(self):\n    return [Job({})] * 2_000_001")
    assert "limit of 2,000,000" in lab("add", file, status=2).stderr


def test_trajectories_go_once_no_campaign_wants_them(lab):
    def left():
        return len(list(lab.root.glob("runs/*/*/*/big.dump")))

    lab("add", lab.campaign(WITH_FILES, "a", jobs=2, keep_trajectories=False))
    lab("add", file := lab.campaign(WITH_FILES, "b", jobs=3))
    lab("pilot")
    assert left() == 3
    lab("run", file, *sets(keep_trajectories=False))
    assert left() == 0


def test_clean_and_delete_say_what_goes_and_spare_what_is_shared(lab):
    source = (
        WITH_FILES
        + """
def jobs(self):
    return [Job({"index": i, "seed": 0, "seconds": 0, "notes": HERE / f"{i}.txt"}) for i in range(self.parameters.jobs)]
"""
    )
    for index in range(5):
        (lab.root / f"workflows/{index}.txt").write_text(str(index))
    lab("run", lab.campaign(source, "small", jobs=2))
    lab("add", lab.campaign(source, "large", jobs=5))
    assert "large has been added but not yet planned" in lab("delete", "small", "--yes", status=2).stderr
    lab("pilot")
    assert "3 bulk files of 3 jobs of large, and frees 30.0 kB" in lab("clean", "large", status=2, input="").stdout
    assert len(list(lab.root.glob("runs/*/*/*/big.dump"))) == 5
    lab("clean", "large", "--yes")
    assert len(list(lab.root.glob("runs/*/*/*/big.dump"))) == 2
    said = lab("delete", "large", "--yes").stdout
    assert "with 3 jobs" in said
    assert "2 jobs stay" in said
    lab.assert_complete(2, "small")
    assert sorted(path.name for path in lab.root.glob("runs/files/*/*/*")) == ["0.txt", "1.txt"]
    assert [lab.db[name].count_documents({}) for name in ("campaigns", "jobs", "features", "models")] == [1, 2, 2, 1]
    assert not lab.db.fireworks.count_documents({"spec.campaign_name": "large"})
    assert not (lab.root / "results/large").exists()
    lab("delete", "small", "--yes")
    assert not [path for path in lab.root.glob("runs/*/**/*") if path.is_file()]


def test_files_follow_the_umask_and_a_private_one_stays_private(lab):
    lab("run", SELFTEST, *sets(jobs=1, seconds=0), umask=0o077)
    for command, file in (("results", "a.csv"), ("archive", "a.jsonl.gz"), ("report", "a.html")):
        lab(command, "selftest", "-o", file, umask=0o077)
    lab("results", "selftest", "-o", "a.csv", umask=0o022)
    lab("report", "selftest", umask=0o022)
    files = [*lab.root.glob("a.*"), *lab.root.glob("results/selftest/*")]
    assert [stat.S_IMODE(path.stat().st_mode) for path in files] == [0o600] * 6


def test_init_gives_the_default_files_even_if_the_checkouts_have_been_edited(tmp_path):
    checkout = tmp_path / "checkout"
    for name in ("orchestrator", "fw_config", "workflows"):
        shutil.copytree(CHECKOUT / name, checkout / name, symlinks=True)
    (checkout / "launchpad.yaml").write_text("password: secret\n")
    (checkout / "fw_config/my_qadapter.yaml").write_text("account: secret\n")
    (checkout / "workflows/private.yaml").touch()
    hexworks("init", tmp_path / "new", cwd=checkout, env={**os.environ, "PYTHONPATH": str(checkout)})
    for name in ("launchpad.yaml", "fw_config/my_qadapter.yaml"):
        assert "secret" not in (tmp_path / "new" / name).read_text()
    assert not (tmp_path / "new/workflows/private.yaml").exists()


@pytest.mark.parametrize("published", [True, False])
def test_an_archive_that_matches_no_job_is_refused_with_the_reason(lab, published):
    (lab.root / "potentials").mkdir()
    (lab.root / "potentials/CH.airebo").write_text("another potential")
    lab.configure(lammps={"potentials": "potentials"})
    loading = (
        {"use_published": True} if published else {"load": str(CHECKOUT / "workflows/vacancy/shipped/sheets.jsonl.gz")}
    )
    assert "another potential" in lab("add", "workflows/vacancy.yaml", *sets(**loading), status=2).stderr


def test_results_and_models_are_read_without_the_code_from_a_workspace_that_cannot_be_written_to(embedded_lab):
    lab = embedded_lab
    lab("run", lab.campaign(WITH_FILES, jobs=3))
    lab("db", "stop")
    (lab.root / "workflows/toy.py").unlink()
    subprocess.run(["chmod", "-R", "a-w", lab.root], check=True)
    before = {path: path.stat().st_mtime_ns for path in lab.root.rglob("*")}
    script = f"""
import subprocess, sys
from orchestrator.api import open_campaign
campaign = open_campaign("toy")
print(campaign.model("mean").summary, campaign.features("value"), len(campaign.dataframe()), flush=True)
for words in ["status"], ["results", "toy"], ["report", "toy", "-o", "{lab.root.parent}/report.html"], ["retry", "toy"]:
    print("exit", subprocess.call([sys.prefix + "/bin/hexworks", *words]), flush=True)
"""
    # Root would write regardless.
    powerless = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    said = subprocess.check_output([*powerless, sys.executable, "-P", "-c", script], cwd=lab.root, text=True)
    assert "the mean of 3 is 2 [0. 2. 4.] 3" in said
    assert said.count("job_id") == 3
    assert [line for line in said.splitlines() if line.startswith("exit")] == ["exit 0"] * 3 + ["exit 2"]
    assert {path: path.stat().st_mtime_ns for path in lab.root.rglob("*")} == before
    subprocess.run(["chmod", "-R", "u+w", lab.root], check=True)


def test_a_campaigns_own_migration_changes_its_stored_parameters_once(lab):
    lab("add", lab.campaign("", jobs=2, scale=2))
    lab.edit("    features_on_ranks = False\n", "    migrations = [lambda old: {**old, 'scale': 10 * old['scale']}]\n")
    lab("pilot")
    assert {row["scale"] for row in lab.rows()} == {20}
    assert lab.db.campaigns.find_one()["parameters"]["scale"] == 20
