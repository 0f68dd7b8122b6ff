"""Flakes with their gaps, for the benchmarks that train on them."""

from itertools import islice

from analysis.gap.tight_binding import Solution
from orchestrator.dataset import Sample
from orchestrator.results import archive
from workflows.gap import selection
from workflows.gap.campaign import GapCampaign
from workflows.gap.commands import predictor
from workflows.gap.parameters import FlakeSet


def _all_shipped() -> list[Sample]:
    """Their cost is their CPU time, since many ran at a low priority."""
    return [
        Sample("", "", 0, each["inputs"], each["result"], each["features"], each.get("cpu_seconds", 0), None)
        for each, *_ in archive.read(GapCampaign.published).values()
    ]


def small() -> list[Sample]:
    """The shipped C62H20 flakes, with SIESTA's gaps."""
    return [each for each in _all_shipped() if each.inputs["rows"] == 5]


def shipped(flakes: list[selection.Inputs]) -> list[Sample]:
    """These flakes, with SIESTA's gaps."""
    by_species = {each.inputs["species"]: each for each in _all_shipped()}
    if missing := sum(each["species"] not in by_species for each in flakes):
        raise SystemExit(f"{missing} of {len(flakes)} flakes are not in {GapCampaign.published}")
    return [by_species[each["species"]] for each in flakes]


def large(count: int) -> list[Sample]:
    """C166H34 flakes drawn as in the paper. They are model-labelled, by the shipped tight binding."""
    samples, parameters = [], predictor().parameters
    for inputs in islice(selection.draw(FlakeSet(count=count, rows=9, columns=7), 0, False, set()), count):
        result = {"gap_ev": Solution(selection.terms_of(inputs), parameters).gap_ev, "levels_ev": []}
        samples.append(Sample("", "", 0, inputs, result, selection.features(inputs, result), 0, None))
    return samples
