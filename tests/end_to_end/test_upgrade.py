"""What release 0.2.0 stored opens whole. That release's own code, from the repository's history, stores it.

With HEXWORKS_FULL_DEMOS set, the demo files run as they are shipped.
"""

import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

from orchestrator import FORMAT
from orchestrator.host.site import Site
from orchestrator.host.workspace import Workspace
from orchestrator.lifecycle import campaign_file
from orchestrator.lifecycle.identity import Identifier
from orchestrator.results import archive
from orchestrator.store import Store, database, migrations
from tests.support import BIN, CHECKOUT, GAP, SELFTEST, TINY_GAP, TINY_VACANCY, VACANCY, Lab, sets, wait_until

FORMAT_1 = "ae84f9a"
DEMOS = {"demo-vacancy": (VACANCY, TINY_VACANCY), "demo-gap": (GAP, TINY_GAP)}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Its checkout, with its example installed in example/ and itself in old/."""
    folder = tmp_path_factory.mktemp("release")
    files = subprocess.check_output(["git", "archive", FORMAT_1], cwd=CHECKOUT)
    subprocess.run(["tar", "x"], input=files, cwd=folder, check=True)
    for source, target in ((".", "old"), ("./docs/example", "example")):
        install = [
            "pip",
            "install",
            "-q",
            "--no-index",
            "--no-deps",
            "--no-build-isolation",
            "--target",
            target,
            source,
        ]
        subprocess.run([sys.executable, "-m", *install], cwd=folder, check=True, capture_output=True)
    return folder


def with_old(release):
    return {"env": {**os.environ, "PYTHONPATH": f"{release}/old:{release}/example"}}


def test_a_workspace_of_format_1_opens_whole_and_finishes_without_running_a_finished_job(
    release, tmp_path, monkeypatch, capsys
):
    old, new = with_old(release), {"env": {**os.environ, "PYTHONPATH": f"{release}/example"}}
    subprocess.run([BIN / "hexworks", "init", tmp_path], check=True, **old)
    lab, example = Lab(tmp_path), release / "docs/example/stiffness.yaml"
    options = {
        name: [file, *([] if os.environ.get("HEXWORKS_FULL_DEMOS") else sets(**tiny))]
        for name, (file, tiny) in DEMOS.items()
    }
    try:
        for name, words in options.items():
            lab("run", *words, *sets(keep_trajectories=name != "demo-vacancy"), **old)
        lab("archive", *DEMOS, "-o", "old.jsonl.gz", **old)
        running = lab.start("run", example, "--workers", 1, *sets(shard=2), **old)
        db = Store(database.MongoClient(**database.connection(Workspace(lab.root))[1])["hexworks"]).db
        wait_until(lambda: db.jobs.count_documents({"kind": "stiffness", "state": "done"}) >= 5, every=0.02)
        assert "older hexworks is at work" in lab("status", status=2).stderr
        wait_until(lambda: db.jobs.count_documents({"kind": "stiffness", "state": "running"}), every=0.02)
        os.killpg(running.pid, signal.SIGKILL)
        wait_until(lambda: not lab.processes())
        assert db.meta.find_one("format")["format"] == 1
        rows = {name: json.loads(lab("results", name, **old).stdout) for name in DEMOS}
        done = {job["_id"]: job["finished_at"] for job in db.jobs.find({"state": "done"})}
        features, models = list(db.features.find({"kind": {"$ne": "stiffness"}})), list(db.models.find())
        assert db.jobs.count_documents({"state": {"$ne": "done"}})

        lab("pilot", **new)
        lab.assert_complete(11, "stiffness")
        for name, words in options.items():
            assert "complete already" in lab("add", *words, *sets(keep_trajectories=name != "demo-vacancy")).stdout
            now = {row["job_id"]: row for row in lab.json("results", name)}
            assert all(now.pop(row["job_id"]).items() >= row.items() for row in rows[name])
            assert not now
            assert list(lab.view(name).models()) == [each["name"] for each in models if each["campaign"] == name]
        for before in [*features, *models]:
            after = db["models" if "arrays" in before else "features"].find_one(before["_id"])
            assert after.items() >= {**before, "format": FORMAT}.items()
        assert "newer hexworks" in lab("status", status=2, **old).stderr

        monkeypatch.chdir(lab.root)
        for page in ("database.md", "using-results.md"):
            scope = {}
            for block in re.findall(r"```python\n(.*?)```", (release / "docs" / page).read_text(), re.DOTALL):
                exec(block, scope)
                assert capsys.readouterr().out.strip() not in ("", "None", "[]"), block

        variances = lab.view("demo-vacancy").features("mean_variance")
        lab("run", *options["demo-vacancy"], *sets(**{"detector.maps": 20}))
        np.testing.assert_array_equal(lab.view("demo-vacancy").features("mean_variance"), variances)
        lab("run", example, **new)
        assert {key: db.jobs.find_one(key)["finished_at"] for key in done} == done
        lab("delete", "demo-vacancy", "--yes")
        lab("run", *options["demo-vacancy"], *sets(load="old.jsonl.gz", **{"detector.maps": 20}))
        assert {row["source"] for row in lab.rows("demo-vacancy")} == {"loaded"}
        np.testing.assert_array_equal(lab.view("demo-vacancy").features("mean_variance"), variances)
    finally:
        lab.close()


def test_a_migration_that_is_killed_is_finished_by_the_next_command_and_runs_once_at_a_time(release, lab):
    lab("run", SELFTEST, *sets(jobs=2500, seconds=0, bundle=500), **with_old(release))
    stopping = """
import os, signal
from orchestrator.cli import main
from orchestrator.store import migrations
def migrate(db, workspace, real=migrations.MIGRATIONS[2]):
    yield next(real(db, workspace))
    os.kill(os.getpid(), signal.SIGSTOP)
migrations.MIGRATIONS[2] = migrate
main()
"""
    first = lab.spawn(sys.executable, "-P", "-c", stopping, "status")
    name, options = database.connection(Workspace(lab.root))
    db = database.MongoClient(**options)[name]
    wait_until(lambda: db.jobs.count_documents({"format": 2}) == 1000)
    second = lab.start("status")
    with pytest.raises(subprocess.TimeoutExpired):
        second.wait(3)
    assert db.jobs.count_documents({"format": 2}) == 1000
    first.kill()
    first.wait()
    assert second.wait(60) == 0, lab.log()
    assert migrations.reached(db.meta.find_one("format")) == FORMAT
    lab.assert_complete(2500)
    assert lab.view("selftest").features("value").mean() == pytest.approx(
        lab.view("selftest").model("mean").metrics["mean"]
    )


@pytest.mark.parametrize(
    ("file", "overrides"),
    [
        ("vacancy.yaml", ["sheets.test.count=240"]),
        *((file, []) for file in ("gap.yaml", "paper/gap-small.yaml", "paper/gap.yaml")),
    ],
)
def test_every_shipped_result_keeps_its_id_and_the_shipped_campaigns_find_theirs(file, overrides):
    """This also notices if numpy's random streams change, from which the jobs are drawn."""
    loaded = campaign_file.load(CHECKOUT / "workflows" / file, overrides, Workspace(CHECKOUT))
    campaign, identify = loaded.campaign, Identifier(Site())

    def job_id(inputs):
        return identify(campaign.calculation(inputs)).ids(loaded.kind)[0]

    records = archive.read(campaign.published)
    assert [job_id(first["inputs"]) for first, *_ in records.values()] == list(records)
    assert {job_id(job.inputs) for job in campaign.jobs()} <= records.keys()
