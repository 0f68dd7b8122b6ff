"""What each step will run at one point, worked out before anything runs.

A recipe is part of a job's inputs. It holds the recipes of the steps that follow, so their files are stored when the
sweep is planned, and an edit made while it runs cannot mix two versions.
"""

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from orchestrator.engines.command import STRUCTURE, inputs, split
from orchestrator.errors import InputError
from orchestrator.host.files import files_in
from orchestrator.host.site import Site
from workflows.sweep.step import Step
lazy from orchestrator.engines.lammps import LammpsScript
lazy from orchestrator.engines.siesta import SiestaInput

Values = Mapping[str, str]
MAX_FILES = 10_000
_MAX_REMEMBERED = 10_000


class Recipe(TypedDict):
    """One step at one point."""

    engine: str
    main: str
    """The input's name among `files`, or the command."""
    files: dict[str, Path]
    values: dict[str, str]
    data_file: NotRequired[str]
    """The file of a LAMMPS script that a structure replaces."""
    atoms: NotRequired[str]
    """From the earlier step, in ASE's JSON."""
    structure_in: NotRequired[tuple[Path, int]]
    """From the sweep's `structures`: a file, and an index in it."""
    then: NotRequired[list[Link]]


class Link(TypedDict):
    """A later step, and what it takes. See Step."""

    role: str
    recipe: Recipe
    take: dict[str, str]
    structure: str | None
    every: int | None
    elements: list[str]


def engine_class(engine: str) -> Any:
    """Only the engine in use is imported."""
    if engine == "lammps":
        return LammpsScript
    return SiestaInput


def named(pattern: str, values: Values) -> str:
    """The name of a run's file, with each `{KEY}` filled in."""
    for key in inputs.placeholders([pattern]):
        if key not in values:
            raise InputError(f"{pattern}: nothing gives {{{key}}} a value")
        pattern = pattern.replace(f"{{{key}}}", values[key])
    if os.path.isabs(pattern) or ".." in Path(pattern).parts:
        raise InputError(f"{pattern} should name a file inside the run's folder")
    return pattern


class StepReader:
    """Makes one step's recipes. It reads the input again only for values that can change what that finds."""

    def __init__(self, step: Step, site: Site, gets_atoms: bool) -> None:
        self.step, self.role, self._site, self._gets_atoms = step, step.role, site, gets_atoms
        self._folder = Path(step.input).parent if step.input else Path(step.folder or "")
        self._extra = [path for pattern in step.files for path in self._matches(pattern)]
        self._engine = engine_class(step.runs_with) if step.input else None
        self._known: dict[tuple[str, ...], dict[tuple[str, ...], Recipe]] = {}
        self.used: set[str] = set()
        """The keys that it has been seen to use."""

    def _matches(self, pattern: str) -> Iterator[Path]:
        whole = self._folder / os.path.expanduser(pattern)
        found = [whole] if whole.exists() else sorted(Path("/").glob(str(whole).lstrip("/")))
        if not found:
            raise InputError(f"files: there is no {whole}")
        for count, file in enumerate(file for each in found for file in (files_in(each) if each.is_dir() else [each])):
            if count == MAX_FILES:
                raise InputError(f"files: {pattern} stands for more than the limit of {MAX_FILES} files")
            yield file

    def recipe(self, point: Values) -> Recipe:
        """With those of the point's keys that the step uses."""
        values = {**point, **self.step.values}
        for keys, by_values in self._known.items():
            if found := by_values.get(tuple(values[key] for key in keys)):
                break
        else:
            found, keys = self._read(values)
            if len(by_values := self._known.setdefault(keys, {})) < _MAX_REMEMBERED:
                by_values[tuple(values[key] for key in keys)] = found
            self.used.update(found["values"])
        own = {key: values[key] for key in found["values"]}
        if self._engine:
            self._engine(found["main"], found["files"], own)  # It refuses a value that is not safe.
        return {**found, "values": own}

    def _read(self, values: Values, insist: Collection[str] = ()) -> tuple[Recipe, tuple[str, ...]]:
        """A recipe, and the keys whose values decided its files and its keys."""
        step, insist = self.step, {*insist, *self.step.values}
        provided = {named(name, values) for name in step.take}
        naming = inputs.placeholders(list(step.take))
        if step.command:
            words = split(step.command)
            keys = dict.fromkeys(inputs.placeholders(words) & values.keys(), True)
            if unused := insist - keys.keys():
                raise InputError(f"`{step.command}` never uses {min(unused)}. Write {{{min(unused)}}} where it belongs")
            own = {key: values[key] for key in values if key in keys}
            provided |= {STRUCTURE} if self._gets_atoms else set()
            files = inputs.gather(words, self._folder, own, self._extra, provided)
            return Recipe(engine="command", main=step.command, files=files, values=own), (*own, *naming)
        path, engine = Path(step.input or ""), engine_class(step.runs_with)
        recipe = Recipe(engine=step.runs_with, main=path.name, files={}, values={})
        if self._gets_atoms and step.runs_with == "lammps":
            if not (data_file := engine.data_file(path, values, self._site)):
                raise InputError(f"{path} has no `read_data`, so it cannot be given a structure")
            recipe["data_file"] = data_file
            provided.add(data_file)
        keys = engine.keys(path, values, self._site, self._extra, provided)
        recipe["values"] = own = {key: value for key, value in values.items() if key in keys or key in insist}
        recipe["files"] = engine.gather(path, own, self._site, self._extra, provided)
        if step.runs_with == "lammps" and step.take and not self._extra:
            # Otherwise a slip in `take` would let the script read an old file from its own folder.
            stand_ins = dict.fromkeys(provided, Path(os.devnull))
            reads = engine(path.name, recipe["files"] | stand_ins, own).scan().ledger.reads
            if unread := provided - reads.keys():
                raise InputError(f"{path} never reads {min(unread)}. Write `take: {{NAME IT READS: {min(unread)}}}`")
        # A key that is unused here may be used in another branch, which any of the others may choose.
        deciding = [key for key in own if keys[key] or len(own) < len(values)]
        return recipe, (*deciding, *naming)

    def refuse_unused(self, key: str, point: Values) -> None:
        """Raise the engine's own InputError about a key that this step does not use."""
        self._read({**point, **self.step.values}, [key])

    def link(self, point: Values, recipe: Recipe, earlier: Recipe) -> Link:
        """Names of the earlier step's files may hold its own values."""
        step, here, there = self.step, {**point, **self.step.values}, {**point, **earlier["values"]}
        return Link(
            role=step.role,
            recipe=recipe,
            take={named(name, here): named(source, there) for name, source in step.take.items()},
            structure=step.structure and named(step.structure, there),
            every=step.every,
            elements=step.elements,
        )
