"""A campaign of jobs that only wait, for trying out a cluster."""

import hashlib
from collections.abc import Iterator
from typing import Any

from pydantic import Field

from orchestrator.campaign import MAX_JOBS, Campaign, Job, Parameters
from orchestrator.engines.wait import Wait
lazy from orchestrator.dataset import Dataset
lazy from orchestrator.models import Model


class SelftestParameters(Parameters):
    """The parameters of a selftest campaign."""

    jobs: int = Field(20, ge=1, le=MAX_JOBS)
    """How many jobs."""
    seconds: float = Field(1.0, ge=0, le=86_400)
    """How long each one waits."""
    fail_fraction: float = Field(0.0, ge=0, le=1)
    """The share of jobs that fail, to see what happens then."""


def _draw(seed: int, index: int) -> float:
    """A number in [0, 1) that depends on nothing else."""
    return int.from_bytes(hashlib.blake2b(f"{seed} {index}".encode(), digest_size=6).digest()) / 2**48


class Selftest(Campaign[SelftestParameters]):
    """Each job returns a number. The model is their mean, which is the same however the jobs ran."""

    parameter_type = SelftestParameters
    features_on_ranks = True

    def jobs(self) -> Iterator[Job]:
        """One for each index."""
        p = self.parameters
        for index in range(p.jobs):
            fails = _draw(~p.seed, index) < p.fail_fraction
            yield Job({"index": index, "seed": p.seed, "seconds": p.seconds, "fails": fails})

    @staticmethod
    def calculation(inputs: dict[str, Any]) -> Wait:
        """Wait, then give the job's number."""
        result = None if inputs["fails"] else {"value": _draw(inputs["seed"], inputs["index"])}
        return Wait(inputs["seconds"], result, [inputs["seed"], inputs["index"]])

    def train(self, data: Dataset) -> list[Model]:
        """Streams the samples, as a campaign of any size should."""
        count, total = 0, 0.0
        for sample in data.samples():
            count, total = count + 1, total + sample.features["value"]
        mean = total / max(1, count)
        return [Model("mean", f"the mean of {count} numbers is {mean:.6f}", {"count": count, "mean": mean})]
