"""New features and a new model after an edit of `features`, beside the first Reduce and Train of the same jobs."""

import json
from collections.abc import Iterator

from benchmarks.common import Row, hexworks, workspace

CAMPAIGN = """
import numpy as np
from orchestrator.campaign import Campaign, Job
from orchestrator.engines.wait import Wait
from orchestrator.models import Model

class Signal(Wait):
    def run(self, attempt):
        attempt.folder.mkdir(parents=True)
        np.save(attempt.folder / "z.npy", np.random.default_rng(self.tag).normal(size=(200, 100)).astype("f4"))
        return self.result

class Mine(Campaign):
    def jobs(self):
        return [Job({{"index": index}}) for index in range({jobs})]

    def calculation(self, inputs):
        return Signal(0, {{"value": inputs["index"]}}, inputs["index"])

    def features(self, run):
        return {{"value": {factor} * {feature}}}

    def train(self, data):
        return [Model("mean", str(np.mean([sample.features["value"] for sample in data.samples()])))]
"""
FEATURES = {
    "a spectrum from a file": 'abs(np.fft.rfft(np.load(run.folder / "z.npy"), axis=0)).mean(axis=1)',
    "one number": 'run.result["value"]',
}


def measure(jobs: int, what: str) -> Row:
    """Both are whole commands, on two cores."""
    with workspace() as (place, store):
        root, fworker = place.root, place.config / "my_fworker.yaml"
        spec = {"kind": "mine.py", "parameters": {"name": "mine", "bundle": 100, "shard": 5000}}
        (root / "mine.yaml").write_text(json.dumps({"spec": spec}))
        (root / "mine.py").write_text(CAMPAIGN.format(jobs=jobs, factor=1, feature=FEATURES[what]))
        only_jobs = {"query": json.dumps({"name": {"$regex": "Plan|Simulate"}}), "env": {"idle_seconds": 0}}
        fworker.write_text(json.dumps(only_jobs))
        hexworks(root, "add", "mine.yaml")
        hexworks(root, "pilot", "--workers", 2)
        assert (store.jobs.count("mine", "done"), store.db.features.count_documents({})) == (jobs, 0)
        fworker.write_text("{}")
        first = hexworks(root, "run", "mine.yaml", "--workers", 2).wall
        (root / "mine.py").write_text(CAMPAIGN.format(jobs=jobs, factor=2, feature=FEATURES[what]))
        again = hexworks(root, "run", "mine.yaml", "--workers", 2).wall
        before, after = (float(model["summary"]) for model in store.db.models.find().sort("revision"))
        assert after == 2 * before
    note = f"{again / first:.2f} times as long"
    return Row(f"{jobs:,} jobs after an edit, {what}", "s", "their first Reduce and Train", first, again, note)


def run(quick: bool) -> Iterator[Row]:
    """With 5,000 jobs either way, since that takes only seconds. Of three turns, the one with the middle ratio."""
    for what in FEATURES:
        yield sorted((measure(5000, what) for _ in range(3)), key=lambda row: row.ours / row.peer)[1]
