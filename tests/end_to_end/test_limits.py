"""`max_core_hours`, and the site's command for a campaign that has stopped."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.lifecycle import gates
from tests.support import SELFTEST, sets, wait_until

MAIL = """
import json, os, sys
with open("mail", "a") as file:
    print(json.dumps([*sys.argv[1:], os.environ["HEXWORKS_STATE"], sys.stdin.read()]), file=file)
"""


def listen(lab):
    (lab.root / "mail.py").write_text(MAIL)
    lab.configure(on_campaign_end=f"{sys.executable} mail.py '{{name}} is {{state}}; $(touch run)'")


def mail(lab):
    return [json.loads(line) for line in (lab.root / "mail").read_text().splitlines()]


def test_a_campaign_pauses_at_its_limit_and_goes_on_under_a_higher_one_with_nothing_done_twice(lab):
    listen(lab)
    words = [SELFTEST, *sets(jobs=6, seconds=1.2)]
    limit = sets(max_core_hours=2 / 3600)
    assert "--max-core-hours" in lab("run", *words, *limit, "--workers", 1, status=1).stdout
    paused, before = lab.status("selftest"), lab.attempts()
    assert paused["paused"]
    assert paused["core_seconds"] >= 2
    assert paused["jobs"]["done"] <= 3
    assert "cannot go on" in lab("retry", "selftest", status=2).stderr
    assert "paused" in lab("add", *words, *limit, status=1).stdout
    assert "above 0" in lab("retry", "selftest", "--max-core-hours", "nan", status=2).stderr
    lab("retry", "selftest", "--max-core-hours", 1)
    lab("pilot", "--workers", 4)
    lab.assert_complete(6)
    assert lab.attempts().items() >= before.items()
    trained = lab.db.campaigns.find_one()["models"]
    assert "complete already" in lab("add", *words, *sets(max_core_hours=5)).stdout
    assert (lab.db.campaigns.find_one()["models"], lab.db.campaigns.find_one()["revision"]) == (trained, 1)
    first, second = mail(lab)
    assert first[:2] == ["selftest is paused; $(touch run)", "paused"]
    assert "max_core_hours" in first[2]
    assert second[1] == "completed"
    assert "6/6 jobs done" in second[2]
    assert not (lab.root / "run").exists()

    # Another campaign pays only for its own jobs.
    lab("run", SELFTEST, *sets(name="wider", jobs=8, seconds=1.2, max_core_hours=6 / 3600), "--workers", 1)


def test_a_job_that_is_still_running_counts_towards_the_limit(lab):
    lab("run", SELFTEST, *sets(jobs=1, seconds=600, max_core_hours=1 / 3600), status=1)
    row = lab.status("selftest")
    assert (row["paused"], row["jobs"]["waiting"]) == (True, 1)


def test_a_stop_that_nobody_lived_to_report_is_reported_once_and_a_failed_command_is_shown(lab):
    listen(lab)
    lab("add", SELFTEST)
    lab.db.campaigns.update_one({}, {"$set": {"state": "failed", "notice": "due"}})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: gates.advance(lab.store, "selftest"), range(4)))
    assert [each[1] for each in wait_until(lambda: mail(lab))] == ["failed"]
    lab.configure(on_campaign_end="false")
    lab("retry", "selftest")
    lab("cancel", "selftest")
    assert "on_campaign_end failed: it exited with status 1" in lab.status("selftest")["message"]


@pytest.mark.parametrize(
    ("site", "limit", "key"), [({"on_campaign_end": "no-such-mail"}, 1, "on_campaign_end"), ({}, 0, "max_core_hours")]
)
def test_a_bad_setting_is_refused_before_any_work(lab, site, limit, key):
    lab.configure(**site)
    assert key in lab("add", SELFTEST, *sets(max_core_hours=limit), status=2).stderr
    assert lab.state() is None
