"""What can be found wrong with a later step before the first has run."""

from collections.abc import Iterator
from typing import Any

from orchestrator.campaign import Campaign, Job, asked_for
from orchestrator.errors import InputError
from orchestrator.host.site import Site
from workflows.sweep.handover import calculation
from workflows.sweep.parameters import SweepParameters
from workflows.sweep.recipes import Link, Recipe, engine_class
from workflows.sweep.step import FINAL
lazy from orchestrator.engines.lammps.script.sources import matches


def links(recipe: Recipe) -> Iterator[tuple[Recipe, Link]]:
    """Each step that follows from a recipe, after the recipe of the one before it."""
    for link in recipe.get("then", ()):
        yield recipe, link
        yield from links(link["recipe"])


def runs_alone(link: Link) -> bool:
    """Whether a later step's calculation can be built already, with the input's own atoms."""
    recipe = link["recipe"]
    if recipe["engine"] == "command":
        return not any(f"./{name}" in recipe["main"].split()[:1] for name in link["take"])
    if recipe["engine"] == "lammps" or link["take"]:
        return False
    own: Any = calculation(recipe)
    return bool(own.deck.find("AtomicCoordinatesAndAtomicSpecies"))


def _refuse_unwritten(earlier: Recipe, link: Link) -> None:
    script: Any = calculation(earlier)
    ledger = script.scan().ledger
    written = [*ledger.writes, "log.lammps", "engine.out"]
    for name in {*link["take"].values(), link["structure"] or FINAL} - {FINAL}:
        if not ledger.doubts and name not in written and not any(matches(each, name) for each in written):
            raise InputError(f"{earlier['main']} writes no {name} (it writes: {', '.join(written)})")


def _check(earlier: Recipe, link: Link, site: Site, earlier_is_first: bool) -> None:
    if link["structure"] == FINAL and earlier["engine"] == "command":
        raise InputError("a command has no final structure. Give `structure` the name of a file that it writes")
    if earlier["engine"] == "lammps" and earlier_is_first:
        _refuse_unwritten(earlier, link)
    if link["recipe"]["engine"] != "command":
        engine_class(link["recipe"]["engine"]).version(site)
    if runs_alone(link):
        own = calculation(link["recipe"])
        own.potential_hash(site)
        own.check(site)


def check_later_steps(first: Recipe, site: Site) -> None:
    """Raises InputError. Their files and keys were checked as their recipes were made."""
    for earlier, link in links(first):
        try:
            _check(earlier, link, site, earlier is first)
        except InputError as error:
            raise InputError(f"step {link['role']}: {error}") from None


def check_resources(sweep: Campaign[SweepParameters]) -> None:
    """Raises InputError if a step's engine cannot use the cores that it would get."""
    for step in sweep.parameters.steps:
        try:
            needs = sweep.site.needs(step.runs_with, asked_for(sweep, Job({}, step.role), step.runs_with))
            if step.input:
                engine_class(step.runs_with).check_ranks(sweep.site, needs.cores, launching=False)
        except InputError as error:
            raise InputError(f"step {step.role}: {error}") from None
