"""The fits that a sweep's file asks for."""

import difflib
import re
from collections.abc import Sequence

lazy import numpy as np

from orchestrator.errors import InputError, WorkError
from workflows.sweep import rows
from workflows.sweep.parameters import Fit
from workflows.sweep.step import Step, lineage
from workflows.sweep.values import is_replica_key, quantities
lazy from analysis import regression
lazy from orchestrator.dataset import Dataset
lazy from orchestrator.models import Model
lazy from workflows.sweep.points import Points

MIN_GROUPS = 3


def group_keys(fit: Fit, fields: Sequence[str]) -> list[str]:
    """The varied keys that rows of one group share. A frame is never among them, so a run's frames stay together.

    Leaving out the keys that the fit does not see also holds replicas together whose seed has an unusual name.
    """
    if unknown := [key for key in fit.group_by if key not in fields]:
        raise InputError(f"group_by: {unknown[0]} is not varied (the varied keys are: {', '.join(fields) or 'none'})")
    proper = [key for key in fields if not is_replica_key(key)]
    return fit.group_by or [key for key in proper if key in fit.using] or proper


def check(fit: Fit, points: Points) -> None:
    """Raise InputError, before anything runs, if the sweep has too few groups to cross-validate."""
    keys, groups = group_keys(fit, points.fields), set()
    for structure, point in points:
        groups.add(tuple(point.get(key, structure) for key in keys))
        if len(groups) == MIN_GROUPS:
            return
    raise InputError(
        f"the fit of {fit.predict} needs at least {MIN_GROUPS} different values of {', '.join(keys) or 'a varied key'} "
        "to hold out, and seeds and frames do not count. Vary more, or name other keys under `group_by`"
    )


def _joined(data: Dataset, steps: list[Step], role: str) -> tuple[list[rows.Row], list[str]]:
    """A step's rows, with the columns of the runs that led to each as STEP.COLUMN, and the keys that acted on them."""
    earlier: dict[frozenset[tuple[str, object]], rows.Row] = {}
    used: set[str] = set()
    point: rows.Row = {}
    for step in lineage(steps, role):
        found = {}
        for sample in data.samples(step.role):
            point, numbers = rows.varied(sample.inputs), rows.measured(sample)
            used |= rows.keys_used(sample, step)
            before = {key: value for key, value in point.items() if key != rows.FRAME}
            above = earlier.get(frozenset(point.items())) or earlier.get(frozenset(before.items()), {})
            named = {f"{step.role}.{key}": value for key, value in numbers.items()}
            found[frozenset(point.items())] = above | named | (numbers if step.role == role else {}) | point
        earlier = found
    keys = [key for key in point if key in used]
    distinct = {tuple(row[key] for key in keys): row for row in earlier.values()}
    return list(distinct.values()), [key for key in keys if key != rows.FRAME or not any(each.every for each in steps)]


def _columns(table: list[rows.Row], names: list[str]) -> list[list[float]]:
    """Of the rows that have them all."""
    columns = []
    for name in names:
        if (numbers := quantities([row[name] for row in table])) is None:
            raise ValueError(f"{name} is not a number with one unit in every row")
        columns.append(numbers[0])
    return columns


def _complete(table: list[rows.Row], names: list[str]) -> list[rows.Row]:
    known = sorted({key for row in table for key in row})
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            raise ValueError(
                f"no column is called {name} ({f'did you mean {close[0]}?' if close else ', '.join(known)})"
            )
    if not (kept := [row for row in table if all(row.get(name) is not None for name in names)]):
        raise ValueError(f"no row has all of {', '.join(names)}")
    return kept


def train(data: Dataset, steps: list[Step], fit: Fit, number: int) -> Model:
    """`number` counts the fits from 1."""
    role = fit.step or steps[-1].role
    (table, fields), names = _joined(data, steps, role), [fit.predict, *fit.using]
    keys = group_keys(fit, fields)
    try:
        kept = _complete(table, names)
        y, *x = map(np.array, _columns(kept, names))
        labels: dict[object, int] = {}
        groups = np.array([labels.setdefault(tuple(row[key] for key in keys), len(labels)) for row in kept])
        found = regression.fit(np.column_stack(x), y, groups, fit.model)
    except ValueError as error:
        raise WorkError(
            f"the fit of {fit.predict}: {error}. Mend `fits` and run the file again; no job will run twice"
        ) from None
    metrics = {**found.metrics, "rows_without_a_value": len(table) - len(kept)}
    what = f"{fit.model} fit of {fit.predict} on {', '.join(fit.using)}"
    if fit.model == "linear":
        slopes = found.arrays["weights"] / found.arrays["scale"]
        metrics["intercept"] = float(found.arrays["offset"] - slopes @ found.arrays["centre"])
        metrics["slopes"] = dict(zip(fit.using, slopes.tolist(), strict=True))
        terms = " ".join(
            f"{'-' if slope < 0 else '+'} {abs(slope):.4g} {key}" for key, slope in metrics["slopes"].items()
        )
        what = f"{fit.predict} = {metrics['intercept']:.6g} {terms}"
    summary = (
        f"{what}; mean error {metrics['mean_absolute_error']:.2g} on held-out values of {', '.join(keys)}, "
        f"where guessing the mean gives {metrics['mean_absolute_error_of_the_mean']:.2g} ({len(kept)} rows)"
    )
    card = {"predict": fit.predict, "using": fit.using, "model": fit.model, "step": role, "group_by": keys}
    arrays = {**found.arrays, "computed": y, "held_out": found.held_out, "folds": found.folds}
    return Model(re.sub(r"\W+", "_", f"fit{number} {fit.predict}", flags=re.ASCII), summary, metrics, arrays, card)


def scores(model: Model) -> dict[str, object]:
    """A fit's row in the report."""
    return {
        "Predicts": model.card["predict"],
        "From": model.card["using"],
        "Model": model.card["model"],
        "Rows": len(model.arrays["computed"]),
        "Mean error, held out": f"{model.metrics['mean_absolute_error']:.3g}",
        "The same by guessing the mean": f"{model.metrics['mean_absolute_error_of_the_mean']:.3g}",
    }
