"""Short runs of SIESTA, which show a bad input before any job is spent on it."""

import contextlib
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from orchestrator.engines.siesta import physics, quantities, refusals, structure
from orchestrator.engines.siesta.needs import INPUT
from orchestrator.errors import InputError
from orchestrator.formats.fdf.deck import Deck, packed
from orchestrator.host.process import Guarded, last_lines

CHECK_SECONDS, STAND_IN_SECONDS, POLL_SECONDS = 4.0, 20.0, 0.03
AT_ONCE_SECONDS = 0.8
"""After this long, a run that has read its input and built its structure is let be."""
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
                (folder / file).write_text(source, "utf-8", "surrogateescape")
            else:
                shutil.copyfile(source, folder / file)
        with (folder / _OUTPUT).open("wb") as output:
            process = Guarded([*command, INPUT], folder, output, {"GFORTRAN_UNBUFFERED_ALL": "y"})
        try:
            while (status := process.poll()) is None and time.monotonic() < deadline and not enough(folder):
                time.sleep(POLL_SECONDS)
        finally:
            process.close()
        yield folder, status


def check(
    command: list[str], deck: Deck, files: Mapping[str, Path | str], typed: Collection[str], chosen: Collection[str]
) -> None:
    """Raises InputError if SIESTA stops before its first SCF step, or would do what the user cannot have meant."""

    soon = time.monotonic() + AT_ONCE_SECONDS

    def under_way(folder: Path) -> bool:
        if time.monotonic() > soon and quantities.structure(folder / f"{physics.label(deck)}.STRUCT_OUT"):
            return True
        return _has_begun(quantities.read_text(folder / _OUTPUT))

    with _trial(command, deck, files, CHECK_SECONDS, under_way) as (folder, status):
        output = quantities.read_text(folder / _OUTPUT)
        if status is not None and not _has_begun(output):
            raise InputError(f"SIESTA stops at once: {quantities.error_lines(output) or last_lines(folder / _OUTPUT)}")
        if reason := refusals.wrong_functional(deck, output) or refusals.gamma_by_accident(deck, folder):
            raise InputError(reason)
        asked = quantities.options_read(folder)
        # A block is logged before its rows are parsed, so the last one may be what the run has just died of.
        parsed = set(map(packed, re.findall(r"(?s)%block (\S+)(?=.*?%endblock \S+\s+\S)", quantities.fdf_log(folder))))
    # A block that refers to the atoms is no part of the stand-in.
    stand_in = _stand_in(deck)
    late = [
        each.label
        for each in filter(None, map(deck.find, typed))
        if packed(each.label) not in (asked if each.rows is None else parsed) and stand_in.find(each.label)
    ]
    if not late:
        return
    doubted = set(map(packed, late)) & set(map(packed, chosen))
    unknown, error = _ask_one_atom(command, deck, files, late, STAND_IN_SECONDS if doubted else CHECK_SECONDS)
    if error:
        raise InputError(f"SIESTA would stop at this: {error}")
    if unknown := {label: close for label, close in unknown.items() if packed(label) in doubted}:
        raise InputError(refusals.never_read(unknown))


def _has_begun(output: str) -> bool:
    return bool(quantities.scf_rows(output)) or quantities.is_harris(output)


def unknown_options(
    command: list[str], deck: Deck, files: Mapping[str, Path | str], labels: Collection[str]
) -> dict[str, list[str]]:
    """The labels that SIESTA never asks for, each with any like it. Empty if that cannot be told."""
    if (key := (*command, *labels, *(entry.label for entry in deck.entries))) not in _unknown:
        # A block that refers to the atoms is no part of the stand-in, which would therefore never ask for it.
        kept = [label for label in labels if not deck.rows(label) or _stand_in(deck).find(label)]
        _unknown[key] = _ask_one_atom(command, deck, files, kept, STAND_IN_SECONDS)[0] if kept else {}
    return _unknown[key]


def _ask_one_atom(
    command: list[str], deck: Deck, files: Mapping[str, Path | str], labels: Collection[str], seconds: float
) -> tuple[dict[str, list[str]], str | None]:
    """The labels that a whole run never asks for, and any complaint about the way that the input is written.

    Some options are read only at the end of a run, so this one has a single atom.
    """

    def all_read(folder: Path) -> bool:
        # A block is logged before its rows are parsed.
        plain = all(not deck.rows(label) for label in labels)
        return plain and bool(quantities.options_read(folder)) and not refusals.unread(labels, folder)

    with _trial(command, _stand_in(deck), files, seconds, all_read) as (folder, _):
        output = quantities.read_text(folder / _OUTPUT)
        error = quantities.error_lines(output) if re.search("(?:FDF|PARSE) module", output) else None
        return refusals.unread(labels, folder) if "End of run" in output else {}, error


def _stand_in(deck: Deck) -> Deck:
    """The same options, for one atom on a coarse mesh."""
    options = _ONE_STEP | {"MeshCutoff": "30 Ry", "MD.UseSaveXV": "false", "DM.UseSaveDM": "false"}
    options |= {"MD.Steps": int(physics.motion(deck) != "none"), "MD.InitialTimeStep": 1, "MD.FinalTimeStep": 1}
    options |= {"LatticeConstant": "14 Ang", "LatticeParameters": ["1. 1. 1. 90. 90. 90."]}
    options |= {"NetCharge": 0, "NumberOfAtoms": 1, "AtomicCoordinatesAndAtomicSpecies": ["0. 0. 0. 1"]}
    if deck.find("kgrid.MonkhorstPack"):
        options["kgrid.MonkhorstPack"] = ["1 0 0 0.", "0 1 0 0.", "0 0 1 0."]
    return deck.without([*structure.CELL, *structure.ATOMS, *_OF_THE_ATOMS]).overridden(options)
