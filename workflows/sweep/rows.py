"""A sweep's finished jobs as columns, for its fits and figures."""

from collections.abc import Mapping
from typing import Any

lazy from orchestrator.dataset import Sample
lazy from workflows.sweep.step import Step

STRUCTURE = "structure"
"""The field of a row that names its structure."""
FRAME = "frame"
"""The field of a row that counts the frames of the earlier step's dump, from 0."""
Row = dict[str, Any]


def varied(inputs: Mapping[str, Any]) -> Row:
    """What says which point a job belongs to, and which frame."""
    return {key: value for key, value in inputs.items() if not key.startswith("_")}


def keys_used(sample: Sample, step: Step) -> set[str]:
    """The varied keys that a job took. Points that differ only in a later step's keys share its run."""
    return {STRUCTURE, FRAME, *(sample.inputs["_recipe"]["values"].keys() - step.values.keys())}


def measured(sample: Sample) -> Row:
    """A job's single numbers, named as in `hexworks results`. One that the job could not give is None."""
    return {
        f"result_{key}" if key in sample.inputs else key: value
        for key, value in {**sample.result, **sample.features}.items()
        if (value is None or type(value) in (int, float)) and not key.startswith("_")
    }
