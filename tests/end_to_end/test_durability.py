"""A mongod that is killed loses its unjournaled writes, though it has acknowledged them and shown them to readers."""

import pytest

from orchestrator.lifecycle import gates
from orchestrator.store.derived import Choice, Entry
from orchestrator.store.documents import Made
from tests.support import SELFTEST, sets

FEW = sets(jobs=4, seconds=0)


@pytest.mark.parametrize("write", ["add-jobs", "_insert-workflows", "save-features"])
def test_a_crash_just_after_a_write_that_the_next_relies_on(embedded_lab, write):
    lab = embedded_lab
    assert lab.run_with_crashes(write, SELFTEST, "--workers", 1, *FEW) == {write}
    lab.assert_complete(4)
    assert lab.db.models.find_one()["metrics"]["count"] == 4
    assert lab.db.workflows.count_documents({}) == lab.db.fireworks.count_documents({})
    assert lab.db.fireworks.count_documents({"name": "selftest Reduce"}) == 1


def test_features_whose_write_is_repeated_for_want_of_an_answer_are_stored_once(lab):
    entry = Entry(Made(attempt="a", code="c", library="l", inputs="i"), {"value": 1})
    for name in ("one", "one", "other"):
        lab.store.features.save(name, [Choice({"_id": "job", "kind": "k", "attempt": "a"}, [], [entry])])
    assert [each["campaigns"] for each in lab.db.features.find()] == [["one", "other"]]


@pytest.mark.parametrize("is_adopted", [False, True])
def test_new_features_replace_the_old_unless_another_campaign_has_just_taken_those(lab, is_adopted):
    job, features = {"_id": "job", "kind": "k", "attempt": "a"}, lab.store.features
    old, new = (Entry(Made(attempt="a", code=code, library="l", inputs="i"), {"by": code}) for code in ("old", "new"))
    features.save("one", [Choice(job, [], [old])])
    known = features.of(["job"])["job"]
    if is_adopted:
        features.save("other", [Choice(job, known, known)])
    for _ in range(2):
        features.save("one", [Choice(job, known, [new], replaceable=True)])
    stored = {each["by"]: each["campaigns"] for each in lab.db.features.find()}
    assert stored["new"] == ["one"]
    assert stored.get("old") == (["other"] if is_adopted else None)


def train_again(lab):
    """Put a finished campaign back to where its gate has just opened."""
    lab.db.models.delete_many({})
    lab.db.campaigns.update_one({}, {"$set": {"state": "running", "phase": "simulate"}})
    gates.advance(lab.store, "selftest")
    assert lab.store.campaigns.get("selftest")["step"]["name"] == "Train"


def test_a_result_that_is_lost_after_reduce_and_the_gate_have_seen_it(lab):
    lab("run", SELFTEST, *FEW)
    train_again(lab)
    lost = {"$set": {"state": "waiting", "reduced": False, "marks": ["selftest:features"]}, "$unset": {"result": 1}}
    job = lab.db.jobs.find_one_and_update({}, lost)
    assert not lab.store.members.record("selftest", [(job, ["features"], None)])
    assert lab.start("pilot").wait(60) == 0, lab.log()
    lab.assert_complete(4)
    assert lab.db.models.find_one()["metrics"]["count"] == 4


def test_features_that_are_gone_are_made_again(lab):
    lab("run", SELFTEST, *FEW)
    metrics = lab.db.models.find_one()["metrics"]
    train_again(lab)
    lab.db.features.delete_one({})
    lab("pilot")
    lab.assert_complete(4)
    assert lab.db.models.find_one()["metrics"] == metrics
