"""Whatever is edited, no number of the old definition is served, and no engine runs that need not."""

import gzip
import json
import os
import shutil

import ase.io
import pytest

from orchestrator.errors import InputError
from tests.support import GAP, TINY_GAP, WITH_FILES, sets, wait_until
from workflows import PSEUDOPOTENTIALS
from workflows.gap import selection

SMALL_GAP = {"dft": TINY_GAP["dft"], "networks": {}}


def test_an_edit_to_features_train_or_an_imported_module_runs_only_the_analysis(lab):
    (lab.root / "workflows/units.py").write_text("FACTOR = 2\n")
    source = WITH_FILES.replace("    return {", "    import units\n    return {").replace(
        "2 * float", "units.FACTOR * float"
    )
    file = lab.campaign(source + "features_on_ranks = True", jobs=3)
    assert "the mean of 3 is 2" in lab("run", file).stdout
    before = lab.attempts()
    lab.edit("2", "5", "workflows/units.py")
    assert "units.py has been edited" in lab("status").stdout
    assert "has been edited" in lab("results", "toy").stderr
    assert "the mean of 5 is 10" in lab("run", file, *sets(jobs=5)).stdout
    assert [row["feature_value"] for row in lab.rows()[1:]] == [5, 10, 15, 20]
    assert sorted(each["value"] for each in lab.db.features.find({"campaigns": "toy"})) == [0, 5, 10, 15, 20]
    assert {each["_id"] for each in lab.db.features.find()} == lab.attempts().keys()
    lab("clean", "toy", "--yes")
    lab.edit("np.mean(values):g", "np.max(values):g")
    lab("retry", "toy")
    lab("pilot")
    assert lab.status()["models"][0]["summary"] == "the mean of 5 is 20"
    lab.edit("class Toy", "# A comment changes nothing.\nclass Toy")
    revision = lab.db.campaigns.find_one()["revision"]
    assert "edited" not in lab("run", file, *sets(jobs=5)).stdout
    assert lab.db.campaigns.find_one()["revision"] == revision
    assert lab.attempts().items() >= before.items()


def test_an_edit_to_the_analysis_while_jobs_run_never_mixes_two_definitions(lab):
    lab("add", lab.campaign(WITH_FILES, jobs=4, shard=1))
    lab.stock("rlaunch rapidfire --nlaunches 3")
    assert lab.db.features.count_documents({}) == 1
    lab.edit("2 * float", "3 * float")
    lab("pilot")
    assert lab.view().model("mean").arrays["values"].tolist() == [0, 3, 6, 9]


def test_an_installed_campaign_is_watched_like_a_file(lab):
    lab.campaign(WITH_FILES, folder="site")
    (info := lab.root / "site/toy-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[hexworks.campaigns]\ntoy = toy:Toy\n")
    file = lab.write("site/toy.yaml", "installed.yaml", "toy", jobs=3)
    options = {"env": {**os.environ, "PYTHONPATH": str(lab.root / "site")}}
    lab("run", file, **options)
    lab.edit("2 * float", "4 * float", "site/toy.py")
    assert "the mean of 3 is 4" in lab("run", file, **options).stdout


def test_campaigns_that_share_jobs_keep_their_own_inputs_and_features(lab):
    source = "features = staticmethod(lambda run: {'value': run.result['value'] * run.inputs['scale']})"
    lab("run", lab.campaign(source, "a", jobs=3))
    before = lab.attempts()
    shutil.copy(lab.root / "workflows/toy.py", lab.root / "workflows/other.py")
    assert (
        "is 10" in lab("run", lab.write("workflows/a.yaml", "workflows/b.yaml", "other.py", name="b", scale=10)).stdout
    )
    assert [{row["scale"] for row in lab.rows(name)} for name in "ab"] == [{1}, {10}]
    assert [lab.view(name).features("value").tolist() for name in "ab"] == [[0, 1, 2], [0, 10, 20]]
    assert lab.attempts() == before


def test_a_change_to_one_late_job_runs_that_job(lab):
    source = "calculation = staticmethod(lambda i: Wait(0, {'value': 1.0 if i['index'] < 119 else 121.0}, i['index']))"
    file = lab.campaign(source, jobs=120, bundle=40)
    assert "is 2" in lab("run", file).stdout
    lab.edit("121.0", "1.000")
    assert "the mean of 120 is 1\n" in lab("run", file).stdout
    assert lab.db.jobs.count_documents({}) == 121


def test_a_change_to_the_calculation_of_a_later_round_runs_those_jobs(lab):
    source = """
    calculation = staticmethod(lambda i: Wait(0, {"value": 8.0 if i["index"] == "late" else 0.0}, i["index"]))
    def next_jobs(self, data, models):
        return [Job({"index": "late"})] if data.round == 0 else []
    """
    file = lab.campaign(source, jobs=1)
    assert "the mean of 2 is 4" in lab("run", file).stdout
    lab.edit("8.0", "6.0")
    assert "the mean of 2 is 3" in lab("run", file).stdout


def test_a_change_to_the_users_own_engine_runs_its_jobs(lab):
    file = lab.campaign(WITH_FILES, jobs=2)
    lab("run", file)
    lab.edit("{self.result['value']:<", "{7 * self.result['value']:<")
    assert "the mean of 2 is 7" in lab("run", file).stdout


def test_a_calculation_that_is_changed_while_jobs_wait_and_changed_back_never_runs(lab):
    file = lab.campaign("calculation = staticmethod(lambda i: Wait(0, {'value': 300.0}, i['index']))", jobs=4)
    lab("add", file)
    lab.stock("rlaunch rapidfire --nlaunches 2")
    lab.edit("300.0", "1500.0")
    lab("pilot")
    assert lab.status()["paused"]
    assert "have changed since it was added" in lab.status()["message"]
    lab.edit("1500.0", "300.0")
    lab("run", file)
    assert [job["result"]["value"] for job in lab.db.jobs.find()] == [300] * 4


def test_a_pseudopotential_that_is_edited_during_a_run_is_not_used(lab):
    own = shutil.copytree(PSEUDOPOTENTIALS, lab.root / "ps")
    flakes = {"train": {"count": 3, "rows": 3, "columns": 1}}
    command = ["run", GAP, "--workers", 1, *sets(flakes=flakes, **SMALL_GAP), "--set", "dft.pseudopotentials=ps"]
    running = lab.start(*command)
    wait_until(lambda: lab.count("done", "demo-gap"))
    original = (own / "C.psf").read_text()
    (own / "C.psf").write_text(original + "\n")
    assert running.wait(120) == 1
    assert lab.status("demo-gap")["paused"]
    assert lab.count("waiting", "demo-gap")
    (own / "C.psf").write_text(original)
    lab(*command)
    lab.assert_complete(3, "demo-gap")
    assert lab.db.jobs.count_documents({}) == 3
    lab("archive", "demo-gap", "-o", "a.jsonl.gz")
    assert b"/ps" not in (text := gzip.decompress((lab.root / "a.jsonl.gz").read_bytes()))
    assert str(lab.root).encode() not in text


def test_rows_follow_the_users_structures_when_their_file_is_reordered(lab):
    shape = selection.lattice(3, 1)
    flakes = [shape.atoms(domain) for domain in list(shape.distinct(shape.rectangles()))[:3]]
    for chosen in (flakes[1:], flakes):
        ase.io.write(lab.root / "mine.xyz", chosen)
        lab("run", GAP, *sets(structures="mine.xyz", **SMALL_GAP))
    assert [(row["index"], row["numbers"]) for row in lab.rows("demo-gap")] == [
        (index, flake.numbers.tolist()) for index, flake in enumerate(flakes)
    ]
    assert lab.db.jobs.count_documents({}) == 3


def test_a_shared_job_that_one_campaign_mends_reaches_the_others_model(lab):
    source = """
    class Flaky(Wait):
        def run(self, attempt):
            assert self.tag != 3 or (HERE / "mended").exists()
            return self.result

    calculation = staticmethod(lambda i: Toy.Flaky(0, {"value": 1.0}, i["index"]))
    """
    for name in "ab":
        assert "the mean of 39" in lab("run", lab.campaign(source, name, jobs=40, bundle=20)).stdout
    (lab.root / "workflows/mended").touch()
    lab("retry", "a")
    lab("pilot")
    assert [lab.status(name)["models"][0]["summary"] for name in "ab"] == ["the mean of 40 is 1"] * 2


def test_no_model_of_an_earlier_revision_is_served_or_left_on_disk(lab):
    source = """
    def train(self, data):
        assert self.parameters.seed != 2
        return [Model(name, "") for name in (["mean"] if self.parameters.seed else ["mean", "extra"])]
    """
    file, folder = lab.campaign(source, jobs=1), lab.root / "results/toy"
    lab("run", file)
    (folder / "notes.txt").touch()
    lab("run", file, *sets(seed=1))
    assert sorted(path.name for path in folder.iterdir()) == ["mean.json", "mean.npz", "notes.txt", "report.html"]
    shutil.rmtree(folder)
    lab("run", file, *sets(seed=1))
    assert json.loads((folder / "mean.json").read_text())["card"]["revision"] == 2
    lab("run", file, *sets(seed=2), status=1)
    assert not list(folder.iterdir())
    with pytest.raises(InputError, match="no mean model"):
        lab.view().model("mean")
    assert lab.db.models.count_documents({}) == 3


def test_features_whose_files_are_gone_are_asked_for_and_come_back_with_the_old_code(lab):
    file = lab.campaign(WITH_FILES, jobs=3, keep_trajectories=False)
    lab("run", file)
    before = lab.attempts()
    lab.edit("2 * float", "3 * float")
    assert "hexworks rerun toy --gone" in lab("run", file, status=1).stdout
    assert not lab.view().models()
    assert not list(lab.view().samples())
    assert all("feature_value" not in row for row in lab.rows())
    lab.edit("3 * float", "2 * float")
    assert "the mean of 3 is 2" in lab("run", file).stdout
    assert lab.attempts() == before
    lab.edit("2 * float", "3 * float")
    lab("run", file, status=1)
    lab("rerun", "toy", "--gone")
    lab("pilot")
    assert lab.view().features("value").tolist() == [0, 3, 6]


def test_an_upgrade_alone_reruns_nothing_and_loses_no_feature_whose_files_are_gone(lab):
    file = lab.campaign(WITH_FILES, jobs=2, keep_trajectories=False)
    lab("run", file)
    before = lab.attempts()
    lab.db.campaigns.update_one({}, {"$set": {"code.library": "older", "code.version": "0"}})
    lab.db.features.update_many({}, {"$set": {"_made.library": "older"}})
    assert "complete already" in lab("add", file).stdout
    assert "the mean of 3 is 2" in lab("run", file, *sets(jobs=3)).stdout
    assert lab.attempts().items() >= before.items()


def test_an_edit_to_the_report_alone_trains_nothing_and_one_to_training_asks_before_later_rounds_change(lab):
    source = """
    def next_jobs(self, data, models):
        return [] if data.round else [Job({"index": 7, "seed": 0, "seconds": 0})]

    def methods(self):
        return "Teh methods"
    """
    file = lab.campaign(source, jobs=1)
    lab("run", file)
    models = list(lab.db.models.find())
    lab.edit("Teh", "The")
    lab("run", file)
    assert "The methods" in (lab.root / "results/toy/report.html").read_text()
    assert list(lab.db.models.find()) == models
    lab.edit("the mean of", "a mean of")
    lab("retry", "toy")
    lab("pilot")
    assert "later rounds" in lab.status()["message"]
    assert "a mean of 2" in lab("run", file).stdout


def test_a_campaigns_code_finds_its_own_files_and_may_write_to_one_that_it_names(lab):
    source = """
    class Own(Parameters):
        log: Path = HERE / "log.txt"
        Mass_u: float = 12

    parameter_type = Own

    def jobs(self):
        return [Job({"index": 1, "seed": 0, "seconds": 0, "source": path}) for path in Path("own").glob("*")]

    def train(self, data):
        self.parameters.log.write_text(str(time.time()))
        return []
    """
    file = lab.campaign(source, mass_u=13)
    (lab.root / "workflows/own").mkdir()
    for name in ("own/a.xyz", "log.txt"):
        (lab.root / "workflows" / name).touch()
    lab("run", file)
    assert [(row["source"], row["input_source"]) for row in lab.rows()] == [("run", "a.xyz")]
    assert lab.db.campaigns.find_one()["parameters"]["Mass_u"] == 13


def test_a_validator_that_changes_its_value_each_time_is_refused(lab):
    source = """
    class Own(Parameters):
        warmer = __import__("pydantic").field_validator("scale")(lambda value: value + 273)

    parameter_type = Own
    """
    assert "a validator changes `scale`" in lab("add", lab.campaign(source, scale=27), status=2).stderr


@pytest.mark.parametrize("own_features", [False, True])
def test_a_subclass_of_a_shipped_campaign_loads_its_results_but_only_features_that_are_its_own_too(lab, own_features):
    body = "features = staticmethod(lambda run: {'files': str(run.folder)})" if own_features else "pass"
    (lab.root / (kind := "vacancy.py" if own_features else "mine.py")).write_text(
        f"import workflows.vacancy.campaign as ours\nclass Mine(ours.VacancyCampaign):\n    {body}\n"
        "    train = figures = lambda *_: []"
    )
    sheets = {"train": {"count": 2, "rows": 38, "columns": 19}}
    file = lab.write("workflows/vacancy.yaml", "mine.yaml", kind, sheets=sheets, use_published=True)
    said = lab("run", file, status=int(own_features)).stdout
    assert ("which are gone" in said) == own_features
    assert [(row["source"], "mean_variance" in row) for row in lab.rows("vacancy")] == [
        ("loaded", not own_features)
    ] * 2
