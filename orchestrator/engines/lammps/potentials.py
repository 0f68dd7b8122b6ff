"""The potential of a `Lammps` calculation."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

lazy from ase.data import atomic_numbers

from orchestrator.errors import InputError

_PLAIN_NAME = re.compile(r"[\w.+\-@=,]+")


@dataclass(frozen=True)
class Potential:
    """An OpenKIM model, or a pair style with its coefficients and files, in metal units.

    One that has both a `kim_model` and a `file_name` runs from the file wherever the site has a folder of potentials.
    """

    kim_model: str = ""
    pair_style: str = ""
    file_name: str = ""
    """A file in the folder that the site's env.lammps.potentials names, or else in $LAMMPS_POTENTIALS."""
    files: Sequence[Path] = ()
    """Files of your own. Commands refer to them by their names, without the folder."""
    pair_coeff: Sequence[str] = ()
    """The arguments of each `pair_coeff` command, where elements may stand for the two atom types.

    `{species}` is the element of each type, and `{Si C}` the same with NULL for all other elements.
    By default there is one command, for all types, with the file.
    """
    atom_style: str = "atomic"
    """Or "charge", which takes the atoms' initial charges."""

    def __post_init__(self) -> None:
        if isinstance(self.pair_coeff, str):
            object.__setattr__(self, "pair_coeff", [self.pair_coeff])
        files = [self.files] if isinstance(self.files, str | Path) else self.files
        object.__setattr__(self, "files", tuple(map(Path, files)))
        if not (self.kim_model or (self.pair_style and (self.pair_coeff or self.names))):
            raise InputError("a Potential needs a kim_model, or a pair_style with pair_coeff, files or a file_name")
        if self.kim_model and (self.pair_coeff or self.files or self.atom_style != "atomic"):
            raise InputError("a kim_model has its own coefficients: leave out pair_coeff, files and atom_style")
        if self.atom_style not in ("atomic", "charge"):
            raise InputError(
                f"atom_style is 'atomic' or 'charge', not {self.atom_style!r}. Others need your own script"
            )
        for name in self.names:
            if not _PLAIN_NAME.fullmatch(name) or self.names.count(name) > 1:
                raise InputError(
                    f"{name!r}: each file of a potential needs a name of its own, of letters, digits and . + - _. "
                    "A file that is not in the site's folder of potentials belongs in `files`"
                )

    @property
    def names(self) -> list[str]:
        """Of all its files."""
        return [name for name in (self.file_name, *(path.name for path in self.files)) if name]

    def site_file(self, folder: Path | None) -> Path:
        """The file `file_name`, given the site's folder of potentials."""
        folders = [folder] if folder else map(Path, filter(None, os.environ.get("LAMMPS_POTENTIALS", "").split(":")))
        for each in folders:
            if (each / self.file_name).is_file():
                return each / self.file_name
        missing = folder / self.file_name if folder else self.file_name
        raise InputError(f"{missing} is missing. Check env.lammps.potentials in fw_config/my_fworker.yaml")

    def commands(self, species: Sequence[str]) -> Iterator[str]:
        """`pair_style` and each `pair_coeff`, for atom types of these elements."""
        yield f"pair_style {self.pair_style}"
        for line in self.pair_coeff or [self._default_coefficients(species)]:
            first, second, *rest = re.sub(r"\{([^}]*)\}", lambda found: _mapping(found[1], species), line).split()
            pairs = [(i, j) for i in _types(first, species) for j in _types(second, species)]
            # LAMMPS takes a pair once, with the lower type first.
            ordered = (sorted(pair, key=int) if all(map(str.isdigit, pair)) else pair for pair in pairs)
            yield from dict.fromkeys(" ".join(["pair_coeff", *pair, *rest]) for pair in ordered)

    def _default_coefficients(self, species: Sequence[str]) -> str:
        single_element = self.pair_style.split()[0] in ("eam", "eam/opt", "eam/omp")
        if len(self.names) > 1 or (single_element and len(set(species)) > 1):
            raise InputError(f"pair_style {self.pair_style}: say in `pair_coeff` which file is for which elements")
        return f"* * {self.names[0]}" if single_element else f"* * {self.names[0]} {{species}}"


def _mapping(chosen: str, species: Sequence[str]) -> str:
    return " ".join(name if chosen == "species" or name in chosen.split() else "NULL" for name in species)


def _types(word: str, species: Sequence[str]) -> list[str]:
    """An element stands for each of its isotopes, and for nothing if the structure lacks it."""
    return [str(kind) for kind, name in enumerate(species, 1) if name == word] if word in atomic_numbers else [word]


AIREBO = Potential(
    "Sim_LAMMPS_AIREBO_LJ_StuartTuteinHarrison_2000_CH__SM_069621990420_000", "airebo 3.0 1 1", "CH.airebo"
)
