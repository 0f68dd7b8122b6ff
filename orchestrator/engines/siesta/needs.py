"""The files that SIESTA reads besides its fdf input."""

from dataclasses import dataclass
from pathlib import PurePath

from orchestrator.engines.siesta import physics
from orchestrator.errors import InputError
from orchestrator.formats.fdf.deck import Deck, packed

INPUT = "siesta.fdf"
PSEUDOPOTENTIAL_SUFFIXES = (".vps", ".psf", ".psml")
"""In the order in which SIESTA tries them."""
MD_RESTARTS = ("VERLET_RESTART", "NOSE_RESTART", "PR_RESTART", "NPR_RESTART", "ANNEAL_RESTART")
_BESSEL = "-100"
_NAMING = ("kgrid.File", "DOS.kgrid.File", "PDOS.kgrid.File", "LDOS.kgrid.File", "File.DM.Init")
_SAVED = {"MD.UseSaveXV": ("XV", *MD_RESTARTS), "MD.UseSaveZM": ("ZM",), "MD.UseSaveCG": ("CG",)}
_SAVED |= {"DM.UseSaveDM": ("DM",), "ON.UseSaveLWF": ("LWF",)}
_GRIDS = {"SCF.Read.Charge.NetCDF": "Rho.IN.grid.nc", "SCF.Read.Deformation.Charge.NetCDF": "DeltaRho.IN.grid.nc"}
_OPAQUE_FLAGS = ("Read.H.From.File", "OMM.ReadCoeffs", "QMMM.Enabled", "DM.FormattedFiles", "DM.FormattedInput")
_OTHERS = ("ChemicalSpeciesLabel", "SystemLabel", "UseSaveData", "User.Basis", "User.Basis.NetCDF", "Lua.Script")
_KINDS = ("MD.UseStructFile", "UseStructFile", "MD.TypeOfRun", "SolutionMethod")
DECIDING = frozenset(map(packed, (*_NAMING, *_SAVED, *_GRIDS, *_OPAQUE_FLAGS, *_OTHERS, *_KINDS)))
"""The options that decide which files are read."""


@dataclass(frozen=True)
class Need:
    """One file, which may go by any of `names`."""

    names: tuple[str, ...]
    required: bool = True
    species: str | None = None
    """The label of the species whose pseudopotential it is."""

    def staged_name(self, name: str) -> str:
        """What it is called in the run's folder, where the input of `localised` finds it."""
        return self.species + PurePath(name).suffix if self.species else PurePath(name).name


def needs(deck: Deck) -> list[Need]:
    """A .DM counts only if the input asks for it. SIESTA 5 would also read one that was merely left there."""
    label, found = physics.label(deck), []
    own_basis = ".ion.nc" if deck.flag("User.Basis.NetCDF") else ".ion" if deck.flag("User.Basis") else None
    for _, number, species, *given in physics.species(deck):
        name = given[0] if len(given) == 1 and not given[0].isdigit() else species
        if own_basis:
            found.append(Need((species + own_basis,)))
        elif name.endswith(PSEUDOPOTENTIAL_SUFFIXES):
            found.append(Need((name,), species=species))
        elif number != _BESSEL:
            found.append(Need(tuple(name + suffix for suffix in PSEUDOPOTENTIAL_SUFFIXES), species=species))
    if deck.flag("MD.UseStructFile"):
        found.append(Need((f"{label}.STRUCT_IN",)))
    found += [Need((name,)) for option, name in _GRIDS.items() if deck.flag(option)]
    found += [Need((deck.word(option),)) for option in _NAMING if deck.word(option)]
    for option, suffixes in _SAVED.items():
        if deck.flag(option, deck.flag("UseSaveData")):
            found += [Need((f"{label}.{suffix}",), required=False) for suffix in suffixes]
    return found


def localised(deck: Deck) -> Deck:
    """The same input, but finding all its files in the run's own folder."""
    options: dict[str, object] = {each: f'"{PurePath(deck.word(each)).name}"' for each in _NAMING if deck.word(each)}
    if any(len(row) > 3 for row in physics.species(deck)):
        options["ChemicalSpeciesLabel"] = [row[:3] for row in physics.species(deck)]
    return deck.overridden(options) if options else deck


def opaque(deck: Deck) -> str | None:
    """The option that makes SIESTA read files which `needs` cannot name, if there is one."""
    kind = deck.word("MD.TypeOfRun").lower()
    if kind in ("master", "forces", "qmmm"):
        raise InputError(f"MD.TypeOfRun {kind} waits for another program; run that program as a command step")
    if kind in ("tded", "explicit"):
        return f"MD.TypeOfRun {kind}"
    if deck.word("SolutionMethod").lower() in ("transiesta", "transi"):
        return "SolutionMethod transiesta"
    wannier = [label for label in deck.starting("Siesta2Wannier90.Write") if deck.flag(label)]
    return next(iter([*filter(deck.flag, _OPAQUE_FLAGS), *wannier, *filter(deck.word, ["Lua.Script"])]), None)
