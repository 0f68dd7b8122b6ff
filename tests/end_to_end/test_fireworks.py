"""What `lpad` shows is so, and what it is told is done."""

import json
from importlib.metadata import requires, version
from pathlib import Path

import pytest
from fireworks import Firework, FWorker, LaunchPad, Workflow
from fireworks.core.rocket import Rocket

from orchestrator import tasks
from orchestrator.host.workspace import Workspace
from orchestrator.store import database
from orchestrator.store.adapter.launchpad import Launcher
from tests.support import WITH_FILES, sets

FLAKY = (
    WITH_FILES
    + """
class Flaky(Writes):
    def run(self, attempt):
        result = super().run(attempt)
        assert self.tag != 1 or (HERE / "mended").exists(), "not mended"
        return result

calculation = staticmethod(lambda i: Toy.Flaky(0, {"value": 1.0}, i["index"]))
"""
)


def ticket(lab, index):
    job = lab.db.jobs.find_one({"inputs.index": index})
    firework = lab.db.fireworks.find_one({"spec.jobs": job["_id"]}, sort=[("fw_id", -1)])
    return job, firework, lab.db.launches.find_one({"launch_id": {"$in": firework["launches"]}})


@pytest.mark.parametrize("worker", ["hexworks pilot", "rlaunch rapidfire"])
def test_a_failed_job_is_fizzled_in_its_own_folder_and_rerun_fws_runs_it_again(lab, worker):
    lab.stock(f"lpad add {lab.campaign(FLAKY, jobs=3, max_failed_fraction=0.5)}; {worker}; hexworks pilot")
    for index, state in enumerate(["COMPLETED", "FIZZLED"]):
        job, firework, launch = ticket(lab, index)
        assert (firework["state"], Path(launch["launch_dir"])) == (state, lab.root / job["folder"])
    assert "not mended" in launch["action"]["stored_data"]["_exception"]["_stacktrace"]
    before = lab.attempts()
    (lab.root / "workflows/mended").touch()
    lab.stock(f"lpad rerun_fws -s FIZZLED; {worker}")
    lab.assert_complete(3, "toy")
    assert lab.attempts().items() > before.items()
    assert set(lab.db.fireworks.distinct("state")) == {"COMPLETED"}
    job, firework, _ = ticket(lab, 0)
    lab.stock(f"lpad rerun_fws -i {firework['fw_id']}; {worker}")
    lab.assert_complete(3, "toy")
    assert ticket(lab, 0)[0]["attempt"] != job["attempt"]


def test_a_failed_step_is_fizzled_and_rerun_fws_does_any_step_again(lab):
    source = "def train(self, data):\n    assert not once('trained')\n    return [Model('mean', str(time.time()))]"
    lab("run", lab.campaign(source, jobs=1), status=1)
    assert lab.db.fireworks.distinct("name", {"state": "FIZZLED"}) == ["toy Train"]
    lab.stock("lpad rerun_fws -s FIZZLED; hexworks pilot")
    first = lab.view().model("mean").summary
    fw_id = lab.db.fireworks.find_one({"name": "toy Train"}, sort=[("fw_id", -1)])["fw_id"]
    lab.stock(f"lpad rerun_fws -i {fw_id}; hexworks pilot")
    assert lab.view().model("mean").summary != first


def test_a_defused_job_does_not_run_and_status_says_so_until_it_is_reignited(lab):
    lab.configure(idle_seconds=2, lost_after_seconds=2)
    lab.stock(f"lpad add {(file := lab.campaign('', jobs=3))}; rlaunch singleshot")
    ids = [ticket(lab, index)[1]["fw_id"] for index in (0, 1)]
    lab.stock(f"lpad defuse_fws -i {ids[0]},{ids[1]}; hexworks pilot")
    assert lab.count("waiting", "toy") == 2
    assert "2 Fireworks are defused" in lab("status").stdout
    lab.stock(f"lpad reignite_fws -i {ids[0]}; rlaunch rapidfire")
    assert lab.count("waiting", "toy") == 1
    lab("run", file)
    lab.assert_complete(3, "toy")


def test_lpad_add_finds_the_python_file_beside_a_campaign_file_anywhere(lab):
    files = [lab.campaign(WITH_FILES.replace("2 *", f"{n} *"), f"c{n}", f"project {n}", jobs=2) for n in (3, 4)]
    lab.stock(f"lpad add '{files[0]}' '{files[1]}'; rlaunch rapidfire")
    assert [lab.view(name).features("value").tolist() for name in ("c3", "c4")] == [[0, 3], [0, 4]]
    assert "complete already" in lab("add", files[0], *sets(jobs=2)).stdout


def test_fireworks_is_pinned_to_the_version_that_the_next_test_compares_with():
    assert f"fireworks=={version('fireworks')}" in requires("hexworks")


def test_the_adapter_writes_the_documents_that_fireworks_itself_writes(lab, monkeypatch):
    """Firework 1 is added, run, run again and archived by FireWorks alone, and Firework 2 by the adapter."""
    monkeypatch.chdir(lab.root)
    monkeypatch.setenv("HEXWORKS_WORKSPACE", str(lab.root))
    monkeypatch.setattr("orchestrator.steps.worker.Worker._current", None)
    workspace, queue = Workspace(lab.root), lab.store.queue
    stock = LaunchPad(**database.stock_launchpad(*database.connection(workspace)))
    launcher = Launcher(database.stock_launchpad(*database.connection(workspace)), workspace.fworker)
    spec = {"campaign_name": "gone", "fw_id": 1, "_launch_dir": "$HEXWORKS_WORKSPACE/logs"}
    stock.add_wf(
        Workflow([Firework(tasks.Train(), spec, "gone Train")], name="gone Train", metadata={"campaign": "gone"})
    )
    queue.add("gone", "Train", {queue.new_ids(1).start: {}})

    def plain(value, key=""):
        if isinstance(value, dict):
            return {
                "id" if name.isdigit() else name: plain(each, name)
                for name, each in value.items()
                if name not in ("checkpoint", "_lost_launch")
            }
        if isinstance(value, list):
            return [plain(each, key) for each in value]
        varies = key.endswith(("_id", "_on", "_secs", "launches")) or key.startswith("time_") or key == "nodes"
        return type(value).__name__ if varies else value

    def compare(state):
        for collection, field in (("fireworks", "fw_id"), ("workflows", "nodes"), ("launches", "fw_id")):
            theirs, ours = (plain(list(lab.db[collection].find({field: fw_id}))) for fw_id in (1, 2))
            assert json.dumps(ours, sort_keys=True, indent=1) == json.dumps(theirs, sort_keys=True, indent=1)
        assert stock.get_wf_by_fw_id(2).state == state

    compare("READY")
    with (lab.root / "errors").open("w") as errors:
        monkeypatch.setattr(tasks.Train, "run_task", lambda *_: None)
        Rocket(stock, FWorker.from_dict(workspace.fworker), 1).run(err_file=errors)
        launcher.launch(2, workspace.logs, True, True, errors)
        compare("COMPLETED")
        for fw_id in (1, 2):
            stock.rerun_fw(fw_id)
            stock.mark_fizzled(stock.checkout_fw(FWorker(), ".", fw_id)[1])
    stock.rerun_fw(1)
    queue.requeue([2])
    compare("READY")
    for fw_id in (1, 2):
        stock.defuse_fw(fw_id)
    stock.archive_wf(1)
    queue.release("gone")
    compare("ARCHIVED")
