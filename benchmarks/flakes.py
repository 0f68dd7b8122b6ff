"""Flakes with their gaps, for the benchmarks that train on them."""

from orchestrator.dataset import Sample
from orchestrator.results import archive
from workflows.gap import selection
from workflows.gap.campaign import GapCampaign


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
