"""The parameters of a sweep."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from orchestrator.campaign import Parameters
from orchestrator.validation import AnyCase, InputPath, Strict
from workflows.sweep import values
from workflows.sweep.step import Key, Names, Step, Value, lineage, listed

MAX_STEPS = 12


def _counted(entries: list[str]) -> list[str]:
    values.count(entries)
    return entries


Values = Annotated[list[Value], BeforeValidator(listed), Field(min_length=1), AfterValidator(_counted)]


class Fit(Strict):
    """A cross-validated fit of one column on others."""

    predict: str
    """The column to fit."""
    using: Names = Field(min_length=1, max_length=30)
    """The columns to fit it on. One of an earlier step is STEP.COLUMN."""
    model: Annotated[Literal["linear", "quadratic", "cubic", "kernel"], AnyCase] = "linear"
    """A least-squares polynomial, or kernel ridge regression."""
    step: str | None = None
    """Whose rows are fitted. By default the last step's."""
    group_by: Names = []  # noqa: RUF012
    """Rows that agree in these varied keys share a fold. By default those in `using`, or else all, bar seeds."""


def _one_or_more(value: Any) -> Any:
    return [value] if isinstance(value, dict) else value


class SweepParameters(Parameters):
    """The parameters of a sweep."""

    vary: dict[Key, Values] = {}  # noqa: RUF012
    """For each key, its values: a list, in which FIRST..LAST..STEP is a range. Every combination is a point."""
    points: InputPath | None = None
    """A CSV file with a column for each key and a row for each point."""
    structures: InputPath | None = None
    """A folder or file of structures, each of which replaces the first step's own atoms."""
    steps: list[Step] = Field(min_length=1, max_length=MAX_STEPS)
    """What runs at each point."""
    fits: Annotated[list[Fit], BeforeValidator(_one_or_more)] = Field([], max_length=20)
    """Models to train on the rows."""

    @model_validator(mode="after")
    def _chained(self) -> Self:
        first, roles = self.steps[0], [step.role for step in self.steps]
        if first.after or first.take or first.structure:
            raise ValueError("steps.0: the first step follows none, so it has no `after`, `take` or `structure`")
        for index, step in enumerate(self.steps[1:], 1):
            if step.role in roles[:index]:
                raise ValueError(f"steps.{index}: two steps are called {step.role}; give one a `name`")
            if step.after and step.after not in roles[:index]:
                raise ValueError(f"steps.{index}.after: should be a step above it: {', '.join(roles[:index])}")
            if not step.take and not step.structure:
                raise ValueError(f"steps.{index} takes nothing from an earlier step. Add `structure: final` or `take`")
        for index, step in enumerate(self.steps):
            if step.every and any(each.every for each in lineage(self.steps, step.role)[:-1]):
                raise ValueError(f"steps.{index}.every: a step before it runs on frames already, and only one may")
        for index, fit in enumerate(self.fits):
            if fit.step and fit.step not in roles:
                raise ValueError(f"fits.{index}.step: should be one of {', '.join(roles)}")
            if fit.predict in fit.using:
                raise ValueError(f"fits.{index}: {fit.predict} cannot be fitted on itself")
        return self
