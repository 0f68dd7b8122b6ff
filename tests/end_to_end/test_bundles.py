"""With `bundle` left out, short jobs share a Firework and long ones never wait for each other."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.lifecycle import bundles
from tests.support import SELFTEST, sets, wait_until

# Each run of a job leaves a line in `ran`. The jobs in LONG go on only once all of them are running at the same time.
LOGGED = """
class Logged(Writes):
    def estimate(self):
        from orchestrator.engines.calculation import Estimate
        return Estimate({estimate}, {estimate}, 0)

    def run(self, attempt):
        with (HERE / "ran").open("a") as log:
            print(self.tag, file=log)
        {action}
        if self.tag in (LONG := {long}):
            (HERE / f"long{{self.tag}}").touch()
            while not all((HERE / f"long{{each}}").exists() for each in LONG) or (HERE / "hold").exists():
                time.sleep(0.05)
        return self.result

calculation = staticmethod(lambda i: Toy.Logged(0, {{"value": 1.0 * i["index"]}}, i["index"]))
"""


def logged(lab, estimate=0, long=(), action="", **parameters):
    return lab.campaign(LOGGED.format(estimate=estimate, long=long, action=action), **parameters)


def runs(lab):
    return Counter(map(int, (lab.root / "workflows/ran").read_text().split()))


def listed(lab, **query):
    return [each["spec"]["jobs"] for each in lab.db.fireworks.find({"spec.jobs": {"$exists": True}, **query})]


def assert_each_job_has_one_firework(lab):
    for firework in lab.db.fireworks.find({"spec.jobs": {"$exists": True}}):
        assert sorted(firework["spec"]["jobs"]) == sorted(lab.db.jobs.distinct("_id", {"fw_id": firework["fw_id"]}))
    assert sum(map(len, listed(lab))) == lab.db.jobs.count_documents({})
    assert sorted(lab.db.workflows.distinct("nodes")) == sorted(lab.db.fireworks.distinct("fw_id"))


@settings(derandomize=True, max_examples=60)
@given(st.lists(st.sampled_from([0, 0.01, 0.3, 5]), max_size=300), st.none() | st.integers(1, 50))
def test_a_cut_keeps_every_job_and_puts_no_long_one_with_another(seconds, size):
    parts = [seconds[cut] for cut in bundles._cut(seconds, size, bundles.SHARES)]
    assert [each for part in parts for each in part] == seconds
    if size:
        assert all(len(part) == size for part in parts[:-1])
    else:
        assert all(len(part) == 1 or sum(part) <= bundles.AIM_SECONDS + 1e-9 for part in parts)
        assert len(parts) >= min(len(seconds), bundles.SHARES)


@pytest.mark.parametrize(("estimate", "worker"), [(0, "hexworks pilot --workers 2"), (3600, "rlaunch rapidfire")])
def test_short_jobs_share_fireworks_whatever_was_guessed(lab, estimate, worker):
    lab.stock(f"lpad add {logged(lab, estimate, jobs=800)}; {worker}")
    lab.assert_complete(800, "toy")
    assert set(runs(lab).values()) == {1}
    assert len(listed(lab)) < 200
    assert_each_job_has_one_firework(lab)


def test_long_jobs_that_were_thought_short_all_run_at_once_and_hold_up_nothing(lab):
    (hold := lab.root / "workflows/hold").touch()
    running = lab.start("run", logged(lab, long=(40, 41, 42), jobs=320), "--workers", 4)
    wait_until(lambda: (lab.count("done", "toy"), lab.count("running", "toy")) == (317, 3))
    hold.unlink()
    assert running.wait(60) == 0, lab.log()
    lab.assert_complete(320, "toy")
    assert set(runs(lab).values()) == {1}
    assert_each_job_has_one_firework(lab)


def test_a_defused_firework_is_not_taken_into_another(lab):
    lab.stock(f"lpad add {logged(lab, 3600, jobs=100)}; rlaunch singleshot; lpad defuse_fws -i 4; rlaunch rapidfire")
    assert listed(lab, state="DEFUSED") == [lab.db.jobs.distinct("_id", {"state": "waiting"})]


def test_a_worker_that_is_killed_loses_only_the_job_in_hand(lab):
    action = "self.tag == 150 and once('killed') and os.kill(os.getpid(), signal.SIGKILL)"
    lab("run", logged(lab, action=action, jobs=300, bundle=300), "--workers", 1)
    lab.assert_complete(300, "toy")
    assert runs(lab) == Counter([*range(300), 150])
    assert lab.db.jobs.distinct("inputs.index", {"losses": {"$gt": 0}}) == [150]
    assert not list(lab.root.glob(".hexworks/unrecorded/*"))


def test_a_failed_job_fizzles_its_bundle_and_rerun_fws_runs_it_alone(lab):
    file = logged(lab, action="assert self.tag != 77 or not once('failed')", jobs=320)
    lab("run", file, "--workers", 1)
    (bundle,) = listed(lab, state="FIZZLED")
    assert lab.db.jobs.find_one({"state": "failed"})["_id"] in bundle
    lab.stock("lpad rerun_fws -s FIZZLED; hexworks pilot")
    lab.assert_complete(320, "toy")
    assert runs(lab) == Counter([*range(320), 77])


def test_leaving_out_the_bundle_of_a_finished_campaign_does_not_revise_it(lab):
    lab("run", SELFTEST, *sets(jobs=40, seconds=0, bundle=1))
    assert len(listed(lab)) == 40
    assert "complete already" in lab("add", SELFTEST, *sets(jobs=40, seconds=0)).stdout


def test_a_reduce_takes_fewer_jobs_after_losses_and_the_next_takes_the_rest(lab):
    lab.stock(f"lpad add {lab.campaign('', jobs=100, bundle=100)}; rlaunch rapidfire --nlaunches 2")
    lab.db.campaigns.update_one({}, {"$set": {"losses": 7}})
    for reduced in (5000 // 2**7, 100):
        lab.stock("rlaunch singleshot")
        assert lab.db.features.count_documents({}) == reduced
