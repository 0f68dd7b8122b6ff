"""A SIESTA calculation of the user's own fdf file."""

import os
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

lazy from ase import Atoms

from orchestrator.engines.calculation import Attempt, Estimate, structure_hash
from orchestrator.engines.siesta import needs, physics, refusals, structure, trial
from orchestrator.engines.siesta.base import SiestaCalculation
from orchestrator.errors import InputError
from orchestrator.formats.fdf.deck import Deck, Entry, packed, spellings
from orchestrator.formats.fdf.loading import A_FILE, Loaded, check_values
from orchestrator.host.files import file_hash
from orchestrator.host.site import Site
lazy from orchestrator.engines.siesta.own_job import OwnInputJob

_STRUCTURE = {name for label in (*structure.CELL, *structure.ATOMS) for name in spellings(label)}


class SiestaInput(SiestaCalculation):
    """The fdf file `main` at one point of a sweep. `atoms`, if given, take the place of its structure.

    With `atoms_are_earlier` they come from an earlier step, on which the keys that shape a structure have acted.
    """

    patience = 200  # The user's mixer may be slow and still arrive, and another one may find another magnetic state.
    bulk_files = ("*.DM", "*.HSX", "*.TSHS", "*.WFSX", "*.ORB_INDX", "*.ion", "*.ion.*", "*.RHO", "*.grid.nc")

    def __init__(
        self,
        main: str,
        files: Mapping[str, Path],
        values: Mapping[str, str],
        atoms: Atoms | None = None,
        atoms_are_earlier: bool = False,
    ) -> None:
        self.main, self.files, self.atoms = main, files, atoms
        self._atoms_are_earlier = atoms_are_earlier
        self.values = {key: str(value) for key, value in values.items()}
        check_values(self.values)

    @classmethod
    def keys(
        cls,
        path: Path,
        values: Mapping[str, str],
        site: Site,
        extra: Sequence[Path] = (),
        provided: Collection[str] = (),
    ) -> dict[str, bool]:
        """Each key that the input uses, and whether its value can change which files are read."""
        loaded, files = _gathered(path, values, site, extra, provided)
        unknown = cls._unknown(loaded, files, site)
        places = {key: loaded.placeholders.get(key) or {packed(key)} for key in values if key not in unknown}
        return {key: A_FILE in labels or bool(labels & needs.DECIDING) for key, labels in places.items()}

    @classmethod
    def gather(
        cls,
        path: Path,
        values: Mapping[str, str],
        site: Site,
        extra: Sequence[Path] = (),
        provided: Collection[str] = (),
    ) -> dict[str, Path]:
        """Every file that the input reads at this point, by the name under which it asks for it."""
        loaded, files = _gathered(path, values, site, extra, provided)
        if idle := loaded.idle_keys():
            raise InputError(f"{path}: {idle[0]} stands in an option that is set twice, and SIESTA heeds the other one")
        if unknown := cls._unknown(loaded, files, site):
            raise InputError(f"{path}: {refusals.never_read(unknown)}")
        return files

    @classmethod
    def _unknown(cls, loaded: Loaded, files: Mapping[str, Path], site: Site) -> Mapping[str, list[str]]:
        """The keys that the file does not have and that SIESTA does not ask for, each with names like it."""
        if not (absent := [key for key in loaded.options if not loaded.written.find(key)]):
            return {}
        deck = loaded.deck()
        return trial.unknown_options(cls.command(site, 1), needs.localised(deck), _staged(deck, files, loaded), absent)

    @cached_property
    def _loaded(self) -> Loaded:
        def locate(name: str) -> Path:
            if name not in self.files:
                raise InputError(f"{self.main} reads {name}, which is not among its files")
            return self.files[name]

        return Loaded(self.main, locate, self.values)

    @cached_property
    def _prepared(self) -> tuple[Deck, dict[str, Path | str]]:
        deck = self._loaded.deck()
        label = physics.label(deck)
        written: dict[str, str] = {}
        if self.atoms is not None:
            deck, written = _with_atoms(deck, self.atoms)
        staged = _staged(deck, self.files, self._loaded) | written
        for need in needs.needs(deck):
            if need.required and not any(name in self.files for name in need.names):
                raise InputError(f"{self.main} reads {need.names[0]}, which is not among its files")
        saved = f"{label}.XV" in staged and deck.flag("MD.UseSaveXV", deck.flag("UseSaveData"))
        source = f"{label}.XV" if saved else f"{label}.STRUCT_IN" if deck.flag("MD.UseStructFile") else None
        if self.atoms is not None:
            source = None if self._atoms_are_earlier else "the structure that it is given"
        if source:
            for key in self.values:
                if (self._loaded.placeholders.get(key) or {packed(key)}) <= _STRUCTURE - {*spellings("UseStructFile")}:
                    raise InputError(f"{self.main}: {key} would change nothing, as {source} prevails; remove one")
        own_basis = {row[0] for block in ("PAO.Basis", "PAO.BasisSizes") for row in deck.rows(block)}
        sized = any((self._loaded.placeholders.get(key) or {packed(key)}) == {"paobasissize"} for key in self.values)
        if sized and own_basis >= {row[2] for row in physics.species(deck)}:
            raise InputError(
                f"{self.main}: PAO.BasisSize would change nothing, as a block gives each species its basis"
            )
        return needs.localised(deck), staged

    @property
    def deck(self) -> Deck:
        """The user's file, with its includes and this point's values in place."""
        return self._prepared[0]

    def staged(self) -> Mapping[str, Path | str]:
        """All its files but the fdf ones."""
        return self._prepared[1]

    def chosen(self) -> Collection[str]:
        """The varied options, and an option or block for each placeholder that stands in only one."""
        places = [labels for labels in self._loaded.placeholders.values() if len(labels) == 1]
        entries = [self.deck.find(label) for (label,) in places if self.atoms is None or label not in _STRUCTURE]
        return [*self._loaded.options, *(entry.label for entry in entries if entry)]

    def typed(self) -> Collection[str]:
        """All of them."""
        return [entry.label for entry in self.deck.entries]

    def identity(self) -> dict[str, Any]:
        """Every byte of every file, the values, and all that the atoms bring."""
        files = {name: file_hash(path) for name, path in self.files.items()}
        identity: dict[str, Any] = {"main": self.main, "files": files, "values": self.values}
        if self.atoms is not None:
            brought = [self.deck.find(label) for label in ("DM.InitSpin", "Geometry.Constraints", "AtomicMass")]
            texts = [each for each in self.staged().values() if isinstance(each, str)]
            identity["atoms"] = [structure_hash(self.atoms), *map(Entry.text, filter(None, brought)), *texts]
        return identity

    def structure(self) -> Atoms | None:
        """The atoms that it was given, if any."""
        return self.atoms

    def estimate(self) -> Estimate:
        """By its atoms and settings. The density matrix and the basis files are kept, and outweigh the rest."""
        deck = self.deck
        atoms = len(entry.rows or ()) if (entry := deck.find("AtomicCoordinatesAndAtomicSpecies")) else 0
        atoms, kinds = atoms or int(deck.number("NumberOfAtoms", 10)), len(physics.species(deck))
        cost = physics.estimate(deck, 0, atoms, kinds)
        return Estimate(cost.core_seconds, cost.checkpoint_seconds, cost.disk_bytes, 8e5 * kinds + 2e5 * atoms)

    def run(self, attempt: Attempt) -> dict[str, Any]:
        """Run under custodian."""
        return OwnInputJob(self, attempt).finish()


def _gathered(
    path: Path, values: Mapping[str, str], site: Site, extra: Sequence[Path], provided: Collection[str]
) -> tuple[Loaded, dict[str, Path]]:
    """SIESTA looks for every name from the folder that it runs in, whichever file names it."""
    check_values(values)
    folder = path.absolute().parent

    def locate(name: str) -> Path | None:
        if name in provided:
            return None
        if not (folder / name).is_file():
            raise InputError(f"{path}: there is no file {folder / name}")
        return folder / name

    loaded = Loaded(path.name, locate, values)
    deck, files = loaded.deck(), dict(loaded.files)
    if not physics.species(deck):
        raise InputError(f"{path}: it has no ChemicalSpeciesLabel block, so its pseudopotentials cannot be told")
    if (option := needs.opaque(deck)) and not extra and not provided:
        raise InputError(f"{path}: with {option} we cannot tell which files SIESTA reads; list them under `files`")
    for each in extra:
        for file in sorted(filter(Path.is_file, each.rglob("*"))) if each.is_dir() else [each]:
            base = folder if Path(os.path.abspath(each)).is_relative_to(folder) else each.parent
            files[os.path.relpath(file, base)] = file
    libraries = [*os.environ.get("SIESTA_PS_PATH", "").split(":"), SiestaInput.site_settings(site).potentials]
    for need in needs.needs(deck):
        if any(name in provided or name in files for name in need.names):
            continue
        folders = [folder, *(folder / each for each in libraries if each and need.species)]
        found = [(name, each / name) for each in folders for name in need.names if (each / name).is_file()]
        files.update(found[:1])
        if need.required and not found:
            remedy = "put one there, or in SIESTA_PS_PATH or env.siesta.potentials" if need.species else "add it"
            raise InputError(f"{path}: there is no {' or '.join(need.names)} in {folder}; {remedy}")
    return loaded, files


def _staged(deck: Deck, files: Mapping[str, Path], loaded: Loaded) -> dict[str, Path | str]:
    staged: dict[str, Path | str] = {}
    used = set(loaded.files)
    for need in needs.needs(deck):
        for name in [name for name in need.names if name in files][:1]:
            staged[need.staged_name(name)] = files[name]
            used.add(name)
    for name in files.keys() - used:
        if PurePath(name).is_absolute() or ".." in PurePath(name).parts:
            raise InputError(f"{name} would lie outside the run's folder; give it a plain name")
        staged.setdefault(name, files[name])
    return staged


def _with_atoms(deck: Deck, atoms: Atoms) -> tuple[Deck, dict[str, str]]:
    """The input with these atoms in place of its own, and any file that it then needs."""
    numbers = {row[0]: row[1] for row in physics.species(deck)}
    indices = physics.species_of_atoms(deck)
    if [numbers.get(index) for index in indices] != list(map(str, atoms.numbers)):
        choices = {number: [each for each in numbers if numbers[each] == str(number)] for number in set(atoms.numbers)}
        for number, found in choices.items():
            if len(found) != 1:
                raise InputError(
                    f"the structure holds the element of atomic number {number}, for which ChemicalSpeciesLabel "
                    f"has {len(found)} species; it needs exactly one"
                )
        indices = [choices[number][0] for number in atoms.numbers]
    # BandLines may be scaled by the lattice constant, so it stays.
    options = structure.geometry(atoms, indices, deck.quantity("LatticeConstant", "ang", 1) or 1)
    options |= structure.properties(atoms)
    if masses := structure.own_masses(atoms):
        options["AtomicMass"] = rows = sorted(set(zip(indices, masses, strict=True)))
        if len(rows) > len(set(indices)):
            raise InputError("the structure has several masses for one species, which SIESTA cannot honour")
    structure.refuse_dropped(atoms, deck)
    moving = physics.motion(deck) == "dynamics" and structure.with_velocities(atoms, indices)
    options |= {"MD.UseSaveXV": str(bool(moving)).lower(), "MD.UseSaveZM": "false"}
    deck = deck.without([*structure.ATOMS, *(structure.CELL if atoms.cell.rank else ())]).overridden(options)
    return deck, {f"{physics.label(deck)}.XV": moving} if moving else {}
