"""Inputs that SIESTA would run without complaint, to a result that nobody meant."""

import difflib
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from orchestrator.engines.siesta import physics, quantities, structure
from orchestrator.formats.fdf.deck import Deck, packed

ANY_PSEUDOPOTENTIAL = "Hexworks.AnyPseudopotential"
GAMMA_CELL_ANGSTROM = 8.0
"""An input without k-points is taken to mean Γ alone if its cell is at least this long wherever it is periodic."""
_MAY_GO_UNREAD = tuple(map(packed, (ANY_PSEUDOPOTENTIAL, "Diag.", "BlockSize", "Processor")))
"""Ours, and those that only share out the work, which a run on one rank has no use for."""


def wrong_functional(deck: Deck, output: str) -> str | None:
    """SIESTA only warns. The LDAs differ by their fit alone, and van der Waals functionals are used with GGA files."""
    used = deck.word("XC.Functional", "LDA").upper()
    suited = {"LDA": ("LDA",), "LSD": ("LDA",), "VDW": ("GGA", "VDW")}.get(used, ())
    for warning in re.finditer(
        r"xc_check: WARNING: Pseudopotential generated with (LDA|GGA|VDW)(.*) functional", output
    ):
        if warning[1] not in suited and not deck.flag(ANY_PSEUDOPOTENTIAL):
            species = quantities.last(r"atom: Called for (\S+)", output[: warning.start()])
            return (
                f"the pseudopotential of {species} was generated with the functional {warning[1]}{warning[2]}, but "
                f"the run uses {used} {deck.word('XC.Authors', 'CA')}; use one that matches, or set "
                f"`{ANY_PSEUDOPOTENTIAL} true` if you mean it"
            )
    return None


def gamma_by_accident(deck: Deck, folder: Path) -> str | None:
    """Judged on the structure that SIESTA itself made of the input, once it has written it."""
    if physics.names_kpoints(deck) or not (read := quantities.structure(folder / f"{physics.label(deck)}.STRUCT_OUT")):
        return None
    lengths = read[0].cell.lengths()
    if lengths.min() >= GAMMA_CELL_ANGSTROM or not (short := lengths[structure.periodic_axes(read[0])]).size:
        return None
    if short.min() >= GAMMA_CELL_ANGSTROM:
        return None
    grid = " ".join(map(str, structure.default_kpoints(read[0])))
    return (
        f"the structure repeats every {short.min():.2f} Å, but the input has no k-points, so SIESTA would use "
        f"Gamma alone; add `kgrid.MonkhorstPack [{grid}]`, or `kgrid.MonkhorstPack [1 1 1]` if you mean Gamma"
    )


def unread(labels: Collection[str], folder: Path) -> dict[str, list[str]]:
    """The labels that the run in `folder` has not asked for, each with any like it that it has."""
    if not labels or not (read := quantities.options_read(folder)):
        return {}
    missed = [label for label in labels if packed(label) not in read and not packed(label).startswith(_MAY_GO_UNREAD)]
    return {label: [read[each] for each in difflib.get_close_matches(packed(label), read, 1, 0.8)] for label in missed}


def never_read(labels: Mapping[str, list[str]]) -> str:
    """The message for what `unread` has found."""
    label, close = next(iter(labels.items()))
    remedy = f"did you mean {close[0]}?" if close else f"check its spelling, or use it as a placeholder: ${{{label}}}"
    return f"SIESTA never reads an option {label} in this run, so its value would change nothing; {remedy}"
