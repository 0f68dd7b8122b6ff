"""The commands, on the selftest campaign."""

import importlib.util
import subprocess
import sys

import pytest

from tests.support import CHECKOUT, SELFTEST, TINY_VACANCY, VACANCY, hexworks, sets, wait_until


@pytest.mark.parametrize(
    ("file", "override", "site", "message"),
    [
        (SELFTEST, "jbos=3", {}, "did you mean 'jobs'"),
        (VACANCY, "sheets.train.count=-3", {}, "sheets.train.count: should be greater than or equal to 0"),
        (VACANCY, "seed=1", {"lammps": {"command": "no-such-lmp"}}, "'no-such-lmp' is not installed"),
        (VACANCY, "seed=1", {"lammps": {"command": "true"}}, "does not report a lammps version"),
        (SELFTEST, "seed=1", {"lamps": {}}, "did you mean 'lammps'"),
    ],
)
def test_bad_input_gives_one_message_and_adds_nothing(lab, file, override, site, message):
    lab.configure(**site)
    done = lab("run", file, "--set", override, status=2)
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert [lab.db[name].count_documents({}) for name in ("campaigns", "jobs", "fireworks")] == [0, 0, 0]


def test_a_bad_file_that_lpad_took_shows_in_status_and_is_not_run_again(lab):
    lab.stock(f"lpad add {lab.write(SELFTEST, jobs=-1)}; rlaunch rapidfire")
    assert "0 Fireworks" in lab("pilot").stdout
    (row,) = lab.json("status", "--json")
    assert row["state"] == "failed"
    assert "jobs: should be greater" in row["message"]


def test_stock_tools_ignore_a_fireworks_configuration_in_the_home_folder(lab, tmp_path):
    (tmp_path / ".fireworks").mkdir()
    (tmp_path / ".fireworks/FW_config.yaml").write_text(f"LAUNCHPAD_LOC: {tmp_path}/other.yaml\n")
    script = f'eval "$({sys.prefix}/bin/hexworks env)"; lpad add {SELFTEST}; rlaunch singleshot'
    subprocess.run(
        ["bash", "-ec", script], cwd=lab.root, env={"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}, check=True
    )
    assert lab.count("waiting") == 20


def test_campaigns_share_jobs_and_bundles_share_fireworks(lab):
    lab("run", SELFTEST, *sets(jobs=30, seconds=0, bundle=10))
    lab("run", SELFTEST, *sets(name="more", jobs=35, seconds=0))
    lab("run", SELFTEST, *sets(jobs=12, seconds=0))
    lab.assert_complete(35, "more")
    lab.assert_complete(12)
    assert lab.db.fireworks.count_documents({"spec.jobs": {"$exists": True}}) == 3 + 5


def test_reduce_starts_while_jobs_still_run(lab):
    lab("run", SELFTEST, "--workers", 2, *sets(jobs=12, seconds=0.4, shard=2))
    names = [
        lab.db.fireworks.find_one({"fw_id": each["fw_id"]})["name"] for each in lab.db.launches.find().sort("launch_id")
    ]
    assert "selftest Simulate" in names[names.index("selftest Reduce") :]


def test_training_goes_ahead_under_the_failure_fraction_and_says_what_it_left_out(lab):
    options = sets(jobs=40, seconds=0, bundle=5, fail_fraction=0.1)
    assert "more than max_failed_fraction" in lab("run", SELFTEST, *options, status=1).stdout
    said = lab("run", SELFTEST, *options, *sets(max_failed_fraction=0.3)).stdout
    failed = lab.count("failed")
    assert f"training left out {failed} failed jobs" in said
    assert f"{failed} failed: asked to fail" in said
    assert lab.db.models.find_one()["metrics"]["count"] == 40 - failed > 0


def test_a_campaign_pauses_when_its_first_jobs_all_fail_and_retry_resumes_it(lab):
    """The engine here reports its version, but then stops on an error of its own."""
    sheets = {"train": {**TINY_VACANCY["sheets"]["train"], "count": 9}}
    lab("add", VACANCY, *sets(**{**TINY_VACANCY, "sheets": sheets}))
    lab.configure(lammps={"command": "lmp -var unused 1 -package nonsense"})
    lab("pilot", "--workers", 1)
    (row,) = lab.json("status", "--json")
    assert (row["paused"], row["jobs"]["failed"], row["jobs"]["waiting"]) == (True, 5, 4)
    assert "ERROR" in row["failures"][0]["message"]
    assert (lab.root / row["failures"][0]["folder"] / "engine.out").exists()
    lab.configure()
    assert "5 failed jobs" in lab("retry", "demo-vacancy").stdout
    lab("pilot")
    lab.assert_complete(9, "demo-vacancy")


def test_cancel_stops_running_jobs_and_the_report_shows_text_as_text(lab):
    running = lab.start("run", SELFTEST, "--workers", 2, *sets(seconds=600))
    wait_until(lambda: lab.count("running") == 2)
    lab.db.campaigns.update_one({}, {"$set": {"message": "<script>alert(1)</script>"}})
    lab("report", "selftest", "-o", "now.html")
    page = (lab.root / "now.html").read_text()
    assert "No model has been trained yet" in page
    assert "&lt;script&gt;" in page
    lab("cancel", "selftest")
    assert running.wait(60) == 1
    assert (lab.state(), lab.count("waiting")) == ("cancelled", 20)
    assert "0 Fireworks" in lab("pilot").stdout


def test_a_pilot_without_the_engine_claims_nothing(lab):
    lab.stock(f"lpad add {VACANCY}; rlaunch singleshot")
    lab.configure(lammps={"command": "no-such-lmp"})
    assert "no-such-lmp" in lab("pilot", status=2).stderr
    assert lab.db.fireworks.count_documents({"state": "READY"}) == lab.count("waiting", "demo-vacancy") > 0


def test_a_pilot_also_runs_a_users_own_fireworks(lab):
    lab.stock("lpad add_scripts 'echo hello > said.txt'")
    lab("pilot")
    assert [path.read_text() for path in lab.root.glob("logs/launcher_*/said.txt")] == ["hello\n"]


def test_doctor_names_the_remedy(lab):
    lab.configure(siesta={"command": "no-such-siesta"})
    lines = lab("doctor", status=1).stdout.splitlines()
    (failed,) = (line for line in lines if line.startswith("FAIL"))
    assert "env.siesta.command" in failed
    assert any("lammps" in line and "ran a trial" in line for line in lines)


def test_plan_guesses_without_making_a_database(embedded_lab):
    cost = embedded_lab.json("plan", SELFTEST, *sets(jobs=7200, seconds=2), "--cores", 8, "--json")
    assert (cost["jobs"], cost["core_hours"], cost["wall_hours"], cost["guess"]) == (7200, 4, 0.5, True)
    assert not (embedded_lab.root / ".hexworks").exists()


def test_mistakes_exit_with_2(lab, tmp_path):
    assert "hexworks init" in hexworks("status", cwd=tmp_path, status=2).stderr
    for command in ("status", "results", "report", "retry", "cancel"):
        assert "no campaign 'nothing'" in lab(command, "nothing", status=2).stderr


def test_init_keeps_a_users_files(lab):
    (lab.root / SELFTEST).write_text("mine")
    lab("init", ".")
    assert (lab.root / SELFTEST).read_text() == "mine"
    assert (lab.root / "workflows/paper/gap.yaml").exists()


def test_help_imports_nothing_heavy():
    code = "import sys, orchestrator.cli as c; c.build(); print(*{'numpy', 'pymongo', 'pydantic'} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", code]).strip()


def test_the_parameter_reference_is_up_to_date():
    spec = importlib.util.spec_from_file_location("make_parameters", CHECKOUT / "docs/make_parameters.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert (CHECKOUT / "docs/parameters.md").read_text() == module.page() + "\n", "run `make docs`"


def test_the_engines_import_only_what_planning_needs():
    engines = "orchestrator.engines.lammps, orchestrator.engines.siesta"
    code = f"import sys, {engines}; print(*{{'scipy', 'custodian'}} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", code]).strip()
