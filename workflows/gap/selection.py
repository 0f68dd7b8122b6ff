"""Flakes as a job's inputs, and the draw of a campaign's sets."""

import zlib
from collections.abc import Iterator
from functools import cache, partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from analysis.gap.descriptors import neighbourhoods
from analysis.gap.hamiltonian import Terms, terms
from analysis.gap.skeleton import skeleton
from orchestrator.errors import InputError
from orchestrator.host.files import digest
from orchestrator.validation import read_yaml
from workflows.gap.flakes import Lattice, Mask
from workflows.gap.parameters import FlakeSet, GapParameters

lattice = cache(Lattice)
Inputs = dict[str, Any]
_GOLDEN = (5**0.5 - 1) / 2
_DRAWS_BEFORE_GIVING_UP = 3000


def atoms_of(inputs: Inputs) -> Atoms:
    """The flake of a job."""
    if "positions" in inputs:
        return Atoms(inputs["numbers"], inputs["positions"])
    return lattice(inputs["rows"], inputs["columns"]).atoms(domain_of(inputs))


def terms_of(flake: Inputs | Atoms) -> Terms:
    """A flake, or that of a job, as the tight-binding model takes it."""
    atoms = flake if isinstance(flake, Atoms) else atoms_of(flake)
    return terms(skeleton(atoms.numbers, atoms.positions))


def features(inputs: Inputs, result: dict[str, Any]) -> dict[str, Any]:
    """The gap, the levels around it, and Method 2's inputs."""
    atoms = atoms_of(inputs)
    described = neighbourhoods(skeleton(atoms.numbers, atoms.positions, radicals=True))
    return {
        "gap_ev": result["gap_ev"],
        "levels_ev": result["levels_ev"],
        "bn_fraction": (described["B"] + described["N"]) / (1 - described["H"]),
        "neighbourhoods": described,
    }


def domain_of(inputs: Inputs) -> Mask:
    """The BN sites of a generated flake."""
    return np.array([symbol != "C" for symbol in inputs["species"]])


def describe(shape: Lattice, domain: Mask, domains: str) -> Inputs:
    """A generated flake as a job's inputs. `species` has one letter for each site."""
    species = "".join(np.where(domain, np.where(shape.boron_sites, "B", "N"), "C"))
    inputs = {"rows": shape.rows, "columns": shape.columns, "domains": domains, "species": species}
    return inputs | {"bn_fraction": round(float(domain.mean()), 6)}


def draw(flakes: FlakeSet, seed: int, test: bool, taken: set[tuple[Lattice, bytes]]) -> Iterator[Inputs]:
    """Flakes that are not yet `taken`, until there are no more. Each one drawn is added to `taken`."""
    shape = lattice(flakes.rows, flakes.columns)
    rng = np.random.default_rng([seed, test, flakes.rows, flakes.columns, zlib.crc32(flakes.domains.encode())])
    whole_chains = flakes.domains == "chains"
    others = {"round": shape.random_disc, "multiple": shape.random_patches}
    random = others.get(flakes.domains, partial(shape.random_rectangle, whole_chains=whole_chains))

    def fresh(domains: Iterator[Mask]) -> Iterator[Mask]:
        return (domain for domain in shape.distinct(domains) if (shape, domain.tobytes()) not in taken)

    for index in count(1):
        draws = (random(rng) for _ in range(_DRAWS_BEFORE_GIVING_UP))
        found = list(islice(fresh(draws), 1))
        if found and flakes.spread:
            wanted = index * _GOLDEN % 1
            for domain in fresh(draws):
                if abs(found[-1].mean() - wanted) < 0.04:
                    break
                found.append(min(found[-1], domain, key=lambda each: abs(each.mean() - wanted)))
        if not found and flakes.domains not in others:  # The last few are too rare to wait for.
            found = list(islice(fresh(shape.rectangles(whole_chains)), 1))
        if not found:
            return
        taken.add((shape, found[-1].tobytes()))
        yield describe(shape, found[-1], flakes.domains)


def generated(parameters: GapParameters) -> tuple[dict[str, list[Inputs]], dict[str, Iterator[Inputs]]]:
    """Each set's flakes, and for each `train` set the further flakes that it could have had."""
    taken: set[tuple[Lattice, bytes]] = set()
    chosen, further = {}, {}
    # Test sets draw first, so that adding training flakes never changes them.
    for name, flakes in sorted(parameters.flakes.items(), key=lambda item: not item[0].startswith("test")):
        stream = draw(flakes, parameters.seed, name.startswith("test"), taken)
        chosen[name] = list(islice(stream, flakes.count))
        if len(chosen[name]) < flakes.count:
            raise InputError(
                f"flakes.{name}.count is {flakes.count}, but only {len(chosen[name])} such flakes are left"
            )
        if name.startswith("train"):
            further[name] = stream
    chosen = {name: chosen[name] for name in parameters.flakes}
    return _dealt(chosen, parameters) if parameters.random_split else chosen, further


def of_the_paper() -> dict[str, list[Inputs]]:
    """The `train` and `test` flakes of workflows/paper/gap.yaml."""
    parameters = read_yaml(Path(__file__).parents[1] / "paper" / "gap.yaml")["spec"]["parameters"]
    return generated(GapParameters.model_validate(parameters))[0]


def _dealt(chosen: dict[str, list[Inputs]], parameters: GapParameters) -> dict[str, list[Inputs]]:
    """The same flakes. The set that draws first takes the few large domains, which the draw gives most often."""
    kinds = {name: flakes.model_dump_json(exclude={"count"}) for name, flakes in parameters.flakes.items()}
    pools = {}
    for kind in set(kinds.values()):
        alike = [flake for name in chosen if kinds[name] == kind for flake in chosen[name]]
        pools[kind] = iter(sorted(alike, key=lambda flake: digest([parameters.seed, flake["species"]])))
    return {name: list(islice(pools[kinds[name]], len(flakes))) for name, flakes in chosen.items()}
