"""Flakes with their gaps, for the benchmarks that train on them."""

from __future__ import annotations

from itertools import islice

from analysis.gap.tight_binding import Solution
from orchestrator.dataset import Sample
from orchestrator.results import archive
from workflows.gap import selection
from workflows.gap.campaign import GapCampaign
from workflows.gap.commands import predictor
from workflows.gap.parameters import FlakeSet


def small() -> list[Sample]:
    """The shipped C62H20 flakes, with SIESTA's gaps."""
    records = [each for each, *_ in archive.read(GapCampaign.published).values() if each["inputs"]["rows"] == 5]
    return [Sample("", "", 0, each["inputs"], each["result"], each["features"], 0, None) for each in records]


def large(count: int) -> list[Sample]:
    """C166H34 flakes drawn as in the paper. They are model-labelled, by the shipped tight binding."""
    samples, parameters = [], predictor().parameters
    for inputs in islice(selection.draw(FlakeSet(count=count, rows=9, columns=7), 0, False, set()), count):
        result = {"gap_ev": Solution(selection.terms_of(inputs), parameters).gap_ev, "levels_ev": []}
        samples.append(Sample("", "", 0, inputs, result, selection.features(inputs, result), 0, None))
    return samples
