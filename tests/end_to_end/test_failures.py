"""The machine's failures, the calculation's and the analysis's, and work that hangs."""

import shutil
import signal

import pytest

from tests.support import BIN, SELFTEST, TINY_VACANCY, VACANCY, WITH_FILES, sets, wait_until


def test_a_typo_in_features_keeps_the_runs(lab):
    file = lab.campaign(WITH_FILES.replace("big.dump", "bug.dump"), jobs=6, shard=1, keep_trajectories=False)
    said = lab("run", file, status=1).stdout
    assert "6 failed: features() raised FileNotFoundError" in said
    assert "their runs are kept" in said
    before = lab.attempts()
    assert len(before) == len(lab.rows()) == len(list(lab.root.glob("runs/*/*/*/big.dump"))) == 6
    lab.edit("bug.dump", "big.dump")
    assert "the mean of 6 is 5" in lab("run", file).stdout
    assert lab.attempts() == before


def test_bad_jobs_of_every_kind_leave_the_others_alone_and_are_named(lab):
    source = """
    features_on_ranks = True

    @staticmethod
    def features(run):
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        bad = {
            1: lambda: 1 / 0,
            2: lambda: {"value": 1.0, "big": np.zeros(2_500_000)},
            3: lambda: os.kill(os.getpid(), signal.SIGKILL),
            4: lambda: os.kill(os.getpid(), signal.SIGBUS),
            5: lambda: {"value": float("nan")},
            6: lambda: {"value": 1.0, "more": np.array([np.inf])},
            7: lambda: {"value": lambda: 1},
            8: lambda: [1.0],
        }
        return bad.get(run.inputs["index"], lambda: {"value": 1.0})()
    """
    said = lab("run", lab.campaign(source, jobs=200, bundle=100), "--workers", 2).stdout
    assert "the mean of 192 is 1" in said
    assert "training left out 8 failed jobs" in said
    failed = {
        job["inputs"]["index"]: job["member"]["toy"]["failure"] for job in lab.db.jobs.find({"marks": "toy:failed"})
    }
    words = [
        "ZeroDivisionError",
        "limit for one job",
        "rank died",
        "rank died",
        "value is not a finite",
        "more holds",
        "pickle",
        "dict",
    ]
    assert sorted(failed) == list(range(1, 9))
    assert all(word in str(failed[index]) for index, word in enumerate(words, 1))
    assert all(each["job_id"] in said for each in lab.status()["failures"])


def test_an_engine_that_is_away_for_a_while_costs_no_job(lab):
    (folder := lab.root / "opt").mkdir()
    (folder / "lmp").write_text(f'#!/bin/sh\nexec {BIN}/lmp "$@"\n')
    (folder / "lmp").chmod(0o755)
    lab.configure(lammps={"command": str(folder / "lmp")})
    running = lab.start("run", VACANCY, "--workers", 1, *sets(**{**TINY_VACANCY, "paper": {"meshes": []}}))
    wait_until(lambda: lab.count("done", "demo-vacancy"))
    folder.rename(lab.root / "away")
    wait_until(lambda: "is not installed" in str(lab.status("demo-vacancy")["waiting_for"]), every=0.5)
    (lab.root / "away").rename(folder)
    assert running.wait(200) == 0, lab.log()
    lab.assert_complete(8, "demo-vacancy")


def test_runs_that_are_purged_before_their_first_analysis_run_again(lab):
    lab("add", lab.campaign(WITH_FILES, jobs=3))
    lab.stock("rlaunch rapidfire --nlaunches 4")
    folders = [lab.root / row["folder"] for row in lab.rows()]
    shutil.rmtree(folders[0])
    (folders[1] / "big.dump").write_text("9")
    lab("pilot")
    assert lab.view().features("value").tolist() == [0, 2, 4]
    assert [folder.exists() for folder in folders] == [False, False, True]


def test_a_run_of_like_failures_pauses_a_campaign_that_had_been_going_well(lab):
    source = "calculation = staticmethod(lambda i: Wait(0, {'value': 1.0} if i['index'] < 10 else None, i['index']))"
    assert "5 jobs in a row" in lab("run", lab.campaign(source, jobs=40), "--workers", 1, status=1).stdout
    assert lab.status()["jobs"] == {"total": 40, "done": 10, "failed": 5, "running": 0, "waiting": 25}


@pytest.mark.parametrize("method", ["features", "train"])
def test_a_step_that_hangs_once_is_done_again(lab, method):
    lab.configure(lost_after_seconds=3, stall_seconds=2)
    hang = "time.sleep(9999 * once('hung'))"
    source = {
        "features": f"features_on_ranks = True\nfeatures = staticmethod(lambda run: {hang} or run.result)",
        "train": f"def train(self, data):\n    {hang}\n    return [Model('mean', '')]",
    }
    assert lab.start("run", lab.campaign(source[method], jobs=3)).wait(120) == 0, lab.log()
    lab.assert_complete(3, "toy")


def test_a_step_that_computes_for_long_is_not_taken_for_hung(lab):
    lab.configure(lost_after_seconds=2, stall_seconds=1)
    source = """
    features_on_ranks = True

    @staticmethod
    def features(run):
        assert once("features" if run else "train")
        end = time.time() + 3
        while time.time() < end:
            pass
        return {}

    def train(self, data):
        return [Model("mean", str(self.features(None)))]
    """
    lab("run", lab.campaign(source, jobs=1))


def test_a_frozen_worker_loses_its_job_and_cannot_overwrite_it_when_it_wakes(lab):
    lab.configure(lost_after_seconds=2)
    source = """
    class Noisy(Wait):
        def run(self, attempt):
            if once("frozen"):
                os.kill(os.getpid(), signal.SIGSTOP)
            return {"value": float(os.getpid())}

    calculation = staticmethod(lambda i: Toy.Noisy(0, {}))
    """
    lab("add", file := lab.campaign(source, jobs=1))
    frozen = lab.stock("exec rlaunch rapidfire", wait=False)
    wait_until((lab.root / "workflows/frozen").exists)
    lab("run", file)
    before = lab.db.jobs.find_one()
    frozen.send_signal(signal.SIGCONT)
    assert frozen.wait(60) == 0
    assert lab.db.jobs.find_one() == before
    assert before["result"]["value"] != frozen.pid
    (lab.root / "workflows/frozen").unlink()
    lab("rerun", "toy", before["_id"][:6])
    assert lab.start("pilot", "--workers", 1).wait(60) == 0
    lab.assert_complete(1, "toy")


def test_a_run_starts_the_keeper_and_the_database_again_when_both_are_killed(embedded_lab):
    lab = embedded_lab
    running = lab.start("run", SELFTEST, "--workers", 1, *sets(jobs=6, seconds=0.5))
    wait_until(lambda: (lab.root / ".hexworks/mongod.json").exists() and lab.count("done"))
    lab.store.close()
    del lab.store
    for name in ("keeper", "mongod"):
        lab.server.process(name).kill()
    assert running.wait(120) == 0, lab.log()
    assert "being started again" in lab.log()
    lab.assert_complete(6)


def test_a_second_workspace_on_one_database_can_read_it_but_not_take_its_work(lab, make_lab):
    lab("add", SELFTEST, *sets(jobs=2, seconds=0))
    other = make_lab()
    shutil.copy(lab.root / "launchpad.yaml", other.root)
    shutil.copytree(lab.root / ".hexworks", other.root / ".hexworks")
    assert f"belongs to the workspace {lab.root}" in other("pilot", status=2).stderr
    assert "selftest" in other("status").stdout
    (lab.root / ".hexworks/id").unlink()  # As if the workspace had been moved, and not copied.
    other("pilot")
    lab("pilot", status=2)
    lab("db", "adopt")
    lab("pilot")
    assert lab.state() == "completed"
