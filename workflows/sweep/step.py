"""One step of a sweep, as its file describes it."""

import os
import re
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from orchestrator.engines.command import split
from orchestrator.host.resources import Resources
from orchestrator.validation import AnyCase, InputFunction, Strict
from workflows.sweep import values

FINAL = "final"


def listed(value: Any) -> Any:
    """`a, b` and a lone value are lists too."""
    if isinstance(value, str):
        return [each.strip() for each in value.split(",")]
    return value if isinstance(value, list) else [value]


def _input_file(name: str, info: ValidationInfo) -> str:
    """A link keeps its own place, since an input runs in the folder where the user sees it.

    It stays text: the jobs hold a copy, so the original may be edited or moved while the sweep runs.
    """
    path = Path(name)
    tried = [base / path.expanduser() for base in (info.context or {}).get("folders", ())]
    if tried and not (path := next((each for each in tried if each.is_file()), tried[0])).is_file():
        raise ValueError(f"there is no file {os.path.normpath(path)}")
    return str(path.parent.resolve() / path.name) if tried else name


def _inside(name: str) -> str:
    if not name or os.path.isabs(name) or ".." in Path(name).parts:
        raise ValueError(f"{name!r} should name a file inside the run's folder")
    return os.path.normpath(name)


def _by_name(value: Any) -> Any:
    return value if isinstance(value, dict) else {str(each): each for each in listed(value)}


def _switch(value: Any) -> Any:
    return {} if value is True else None if value is False else value


def name_of(file: str) -> str:
    """A plain name for a campaign or a step: `melt` for in.melt, melt.in or melt.fdf."""
    stem = re.sub(r"^in\.|\.(fdf|in|lmp|lammps|txt)$", "", file, flags=re.IGNORECASE)
    return re.sub(r"\W+", "-", stem, flags=re.ASCII).strip("-")[:40] or "sweep"


def engine_of(file: Path) -> str:
    """The engine that a file's name suggests."""
    return "siesta" if file.suffix.lower() == ".fdf" else "lammps"


Key = Annotated[str, AfterValidator(values.check_key)]
Value = Annotated[str, BeforeValidator(values.as_text)]
Names = Annotated[list[str], BeforeValidator(listed)]
RunFile = Annotated[str, AfterValidator(_inside)]


class Msd(Strict):
    """The mean square displacement of a LAMMPS dump."""

    dump: RunFile | None = None
    """The dump's name, or a pattern for one file a frame. It may be left out if the run writes only one."""
    types: Names = []  # noqa: RUF012
    """Atom types. `msd` follows only these. `rdf` takes two: the centres and their neighbours."""


class Rdf(Msd):
    """The radial distribution function of a LAMMPS dump."""

    r_max: float | None = Field(None, gt=0)
    """In Å, or in σ for `units lj`. By default four atomic spacings, or less in a small box."""
    bins: int = Field(100, ge=2, le=10_000)
    """Between 0 and `r_max`."""

    @field_validator("types")
    @classmethod
    def _pair(cls, types: list[str]) -> list[str]:
        if len(types) not in (0, 2):
            raise ValueError("should be two types, as in [1, 2] or [1, 1]")
        return types


class Step(Strict):
    """One run at each point."""

    name: str = Field("", pattern=r"^[A-Za-z0-9_-]{0,40}$")
    """The `role` of its rows. By default it comes from the input's or the program's name."""
    input: Annotated[str, AfterValidator(_input_file)] | None = None
    """A LAMMPS script or a SIESTA file. It runs as it would by hand in its own folder."""
    engine: Annotated[Literal["lammps", "siesta"], AnyCase] | None = None
    """By default `siesta` for a name that ends in .fdf, and otherwise `lammps`."""
    command: str | None = None
    """In place of `input`: any program and its arguments, with `{KEY}` for a value. No shell runs it."""
    folder: str | None = Field(None, validate_default=True)
    """Where a command's files are. By default the workspace."""
    files: Names = []  # noqa: RUF012
    """Further files that it reads, where hexworks cannot tell: names, folders or patterns, from its own folder."""
    values: dict[Key, Value] = {}  # noqa: RUF012
    """Keys with one value, for this step alone. They win over those that are varied."""
    resources: Resources | None = None
    """What each of its runs takes, in place of the site's settings for the engine."""
    after: str | None = None
    """The step that it follows. By default the one above it."""
    take: Annotated[dict[RunFile, RunFile], BeforeValidator(_by_name)] = {}  # noqa: RUF012
    """Files that the earlier step wrote: a list of names, or `NAME HERE: NAME THERE`."""
    structure: RunFile | None = None
    """Replaces the input's own atoms: `final`, or a dump or structure file that the earlier step wrote."""
    every: int | None = Field(None, ge=1)
    """Runs on every such frame of `structure`, from the first, and not only on the last."""
    elements: Names = []  # noqa: RUF012
    """The element of each atom type of a dump, in order, where the dump and the masses do not tell."""
    averages: Names = []  # noqa: RUF012
    """Thermo columns to average over the script's last run."""
    rdf: Annotated[Rdf | None, BeforeValidator(_switch)] = None
    """`true`, or its settings."""
    msd: Annotated[Msd | None, BeforeValidator(_switch)] = None
    """`true`, or its settings."""
    discard: float = Field(0.2, ge=0, lt=1)
    """The share at the start of a run or dump that `averages`, `rdf` and `msd` leave out."""
    feature: InputFunction | None = None
    """FILE.py:NAME, a function of the finished run that returns a number, or a dict of numbers and arrays."""

    @field_validator("folder")
    @classmethod
    def _absolute(cls, folder: str | None, info: ValidationInfo) -> str | None:
        """It stays text: of a Path, every file would count towards the campaign."""
        bases = (info.context or {}).get("folders", ())
        if not bases or not info.data.get("command"):
            return folder
        root = next((each for each in bases if (each / "launchpad.yaml").is_file()), bases[0])
        if not (found := (root / os.path.expanduser(folder or ".")).resolve()).is_dir():
            raise ValueError(f"there is no folder {found}")
        return str(found)

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if bool(self.input) == bool(self.command):
            raise ValueError("a step needs either `input` or `command`")
        if self.command:
            split(self.command)
        if (self.command and self.engine) or (self.input and self.folder):
            raise ValueError("`engine` goes only with `input`, and `folder` only with `command`")
        if (self.averages or self.rdf or self.msd) and self.runs_with != "lammps":
            raise ValueError("`averages`, `rdf` and `msd` are for a LAMMPS step")
        if self.every and self.structure in (None, FINAL):
            raise ValueError("`every` needs `structure` to name a dump or a file of structures")
        if self.elements and not self.structure:
            raise ValueError("`elements` goes only with `structure`")
        return self

    @property
    def runs_with(self) -> str:
        """Its engine."""
        if not self.input:
            return "command"
        return self.engine or engine_of(Path(self.input))

    @property
    def role(self) -> str:
        """Its name."""
        return self.name or name_of(os.path.basename(self.input or split(self.command or "")[0]))


def parents(steps: list[Step]) -> dict[str, str]:
    """For each later step, the one that it follows."""
    return {step.role: step.after or above.role for above, step in pairwise(steps)}


def lineage(steps: list[Step], role: str) -> list[Step]:
    """The steps that lead to one, from the first to itself."""
    chain, follows = [role], parents(steps)
    while chain[0] in follows:
        chain.insert(0, follows[chain[0]])
    return [step for step in steps if step.role in chain]
