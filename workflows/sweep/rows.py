"""A sweep's finished jobs as columns, for its fits and figures."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.dataset import Sample

FRAME = "frame"
"""The field of a row that counts the frames of the earlier step's dump, from 0."""
Row = dict[str, Any]


def varied(inputs: Mapping[str, Any]) -> Row:
    """What says which point a job belongs to, and which frame."""
    return {key: value for key, value in inputs.items() if not key.startswith("_")}


def measured(sample: Sample) -> Row:
    """A job's single numbers. One that the job could not give is None."""
    both = {**sample.result, **sample.features}
    return {
        key: value
        for key, value in both.items()
        if (value is None or type(value) in (int, float)) and key not in sample.inputs and not key.startswith("_")
    }
