"""Short runs of SIESTA, which show a bad input before any job is spent on it."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from orchestrator.engines.siesta import physics, quantities, refusals, structure
from orchestrator.engines.siesta.base import INPUT, SiestaCalculation
from orchestrator.engines.siesta.deck import Deck
from orchestrator.errors import InputError
from orchestrator.host.process import Guarded, last_lines
from orchestrator.host.site import Site

CHECK_SECONDS, STAND_IN_SECONDS = 4.0, 20.0
_OUTPUT = "trial.out"
_ONE_STEP = {"MaxSCFIterations": 1, "MinSCFIterations": 0, "SCF.MustConverge": "false", "GeometryMustConverge": "false"}
_OF_THE_ATOMS = ("Geometry.Constraints", "DM.InitSpin", "NumberOfEigenStates", "Mesh.Sizes", "FC.First", "FC.Last")
_unknown: dict[object, dict[str, list[str]]] = {}


@contextlib.contextmanager
def _trial(
    command: list[str], deck: Deck, files: Mapping[str, Path | str], seconds: float, enough: Callable[[Path], bool]
) -> Iterator[tuple[Path, int | None]]:
    """The folder of a run that has ended or been stopped, and its exit status if it ended."""
    with tempfile.TemporaryDirectory(prefix="hexworks-") as name:
        folder, deadline = Path(name), time.monotonic() + seconds
        for file, source in {**files, INPUT: deck.text()}.items():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(source, str):
                (folder / file).write_text(source, "latin-1")
            else:
                shutil.copyfile(source, folder / file)
        with (folder / _OUTPUT).open("wb") as output:
            process = Guarded([*command, INPUT], folder, output, {"GFORTRAN_UNBUFFERED_ALL": "y"})
        try:
            while (status := process.poll()) is None and time.monotonic() < deadline and not enough(folder):
                time.sleep(0.03)
        finally:
            process.close()
        yield folder, status


def check(calculation: SiestaCalculation, site: Site) -> None:
    """Raises InputError if SIESTA stops before its first SCF step, or would do what the user cannot have meant."""
    deck, files = calculation.deck, calculation.staged()

    def under_way(folder: Path) -> bool:
        return "new_DM" in quantities.read_text(folder / _OUTPUT)

    with _trial(calculation.command(site, 1), deck, files, CHECK_SECONDS, under_way) as (folder, status):
        output = quantities.read_text(folder / _OUTPUT)
        if status is not None and not under_way(folder):
            raise InputError(f"SIESTA stops at once: {quantities.error_lines(output) or last_lines(folder / _OUTPUT)}")
        if reason := refusals.wrong_functional(deck, output) or refusals.gamma_by_accident(deck, folder):
            raise InputError(reason)
        not_yet = refusals.unread(calculation.chosen(), folder)
    # A block that refers to the atoms is no part of the stand-in.
    labels = [label for label in not_yet if _stand_in(deck).find(label)]
    if labels and (unknown := unknown_options(type(calculation), deck, files, labels, site)):
        raise InputError(refusals.never_read(unknown))


def unknown_options(
    kind: type[SiestaCalculation], deck: Deck, files: Mapping[str, Path | str], labels: Collection[str], site: Site
) -> dict[str, list[str]]:
    """The labels that SIESTA never asks for, each with any like it. Empty if that cannot be told.

    Some options are read only at the end of a run, so the question is put to a run of one atom.
    """
    command = kind.command(site, 1)
    if (key := (*command, *labels, *(entry.label for entry in deck.entries))) not in _unknown:

        def all_read(folder: Path) -> bool:
            return bool(quantities.options_read(folder)) and not refusals.unread(labels, folder)

        with _trial(command, _stand_in(deck), files, STAND_IN_SECONDS, all_read) as (folder, status):
            _unknown[key] = refusals.unread(labels, folder) if status == 0 else {}
    return _unknown[key]


def _stand_in(deck: Deck) -> Deck:
    """The same options, for one atom on a coarse mesh."""
    options = _ONE_STEP | {"MeshCutoff": "30 Ry", "MD.UseSaveXV": "false", "DM.UseSaveDM": "false"}
    options |= {"MD.Steps": int(physics.motion(deck) != "none"), "MD.InitialTimeStep": 1, "MD.FinalTimeStep": 1}
    options |= {"LatticeConstant": "14 Ang", "LatticeParameters": ["1. 1. 1. 90. 90. 90."]}
    options |= {"NumberOfAtoms": 1, "AtomicCoordinatesAndAtomicSpecies": ["0. 0. 0. 1"]}
    if deck.find("kgrid.MonkhorstPack"):
        options["kgrid.MonkhorstPack"] = ["1 0 0 0.", "0 1 0 0.", "0 0 1 0."]
    return deck.without([*structure.CELL, *structure.ATOMS, *_OF_THE_ATOMS]).overridden(options)
