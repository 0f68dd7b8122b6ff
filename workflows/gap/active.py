"""Active learning: which flakes the next round computes."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from analysis.gap.predictor import GapPredictor
from orchestrator.campaign import Job
from orchestrator.dataset import Dataset
from orchestrator.models import Model
from workflows.gap import dft, selection
from workflows.gap.parameters import Active

_BUDGET_MARGIN = 1.15
"""Some flakes take more SCF steps than others, and the budget must hold."""


def _cost(inputs: selection.Inputs) -> float:
    return dft.calculation(selection.atoms_of(inputs), inputs["dft"]).estimate().core_seconds


def choose(settings: Active, candidates: list[Job], data: Dataset, model: Model) -> Iterator[Job]:
    """Nothing, once the model expects to meet the target or the budget is spent."""
    trained = [sample for sample in data.samples() if sample.role.startswith("train")]
    known = {(sample.inputs.get("rows"), sample.inputs.get("species")) for sample in trained}
    candidates = [job for job in candidates if (job.inputs["rows"], job.inputs["species"]) not in known]
    if not candidates or not trained:
        return
    predictor = GapPredictor.from_arrays(model.arrays)
    slopes = np.array([predictor.gap_and_slopes(selection.terms_of(job.inputs))[1] for job in candidates])
    if predictor.expected_error(slopes) <= settings.target_mae_ev:
        return
    spent = sum(sample.core_seconds for sample in trained)
    pace = _BUDGET_MARGIN * spent / sum(_cost(sample.inputs) for sample in trained)
    costs = np.array([_cost(job.inputs) for job in candidates])
    for pick in islice(predictor.most_informative(slopes, costs), settings.batch):
        if spent + pace * costs[pick] <= 3600 * settings.budget_core_hours:
            spent += pace * costs[pick]
            yield candidates[pick]
