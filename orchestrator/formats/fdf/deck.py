"""The options and blocks of an fdf input, looked up as SIESTA looks them up."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from orchestrator.errors import InputError

# libfdf's tokens: a comment, a quoted string, a list, "<", or a run of word characters. All else only separates.
_TOKEN = re.compile(
    r"""(?P<comment>[!#;])|(["'`])(?P<quoted>.*?)(?:\2|$)|\[[^]]*]?|<|[\w$%&*+\-./@^|~][\w$%&*+\-./@^|~"'`]*""",
    re.ASCII,
)
# Names of one option. If an input has several, SIESTA heeds the earliest here.
_SYNONYMS = (
    "Spin SpinOrbit NonCollinearSpin SpinPolarized",
    "Spin.Fix FixSpin",
    "Spin.Total TotalSpin",
    "SCF.Mix MixCharge MixHamiltonian TS.MixH",
    "SCF.Mix.First DM.MixSCF1",
    "SCF.Mixer.Weight DM.MixingWeight",
    "SCF.Mixer.History DM.NumberPulay",
    "SCF.Mixer.Kick DM.NumberKick",
    "SCF.Mixer.Kick.Weight DM.KickMixingWeight",
    "SCF.DM.Tolerance DM.Tolerance",
    "SCF.FreeE.Tolerance DM.EnergyTolerance",
    "SCF.FreeE.Converge DM.RequireEnergyConvergence",
    "SCF.Harris.Tolerance DM.HarrisTolerance",
    "SCF.Harris.Converge DM.RequireHarrisConvergence",
    "MD.Steps MD.NumCGsteps",
    "MD.MaxDispl MD.MaxCGDispl",
    "MD.UseStructFile UseStructFile",
    "Target.Pressure MD.TargetPressure",
    "Constant.Volume MD.ConstantVolume",
    "FC.Displacement MD.FCDispl",
    "FC.First MD.FCFirst",
    "FC.Last MD.FCLast",
    *(f"DFTU.{name} LDAU.{name}" for name in ("Proj", "ProjectorGenerationMethod", "EnergyShift", "CutoffNorm")),
    *(f"DFTU.{name} LDAU.{name}" for name in ("FirstIteration", "PopTol", "PotentialShift", "ThresholdTol")),
)
_TRUE = ("t", "true", ".true.", "y", "yes")
EV_PER_RY, ANGSTROM_PER_BOHR, KELVIN_PER_RY = 13.605693, 0.529177211, 157887.5
_RY_PER_UNIT = {"ry": 1, "mry": 1e-3, "ha": 2, "hartree": 2, "ev": 1 / EV_PER_RY, "mev": 1e-3 / EV_PER_RY}
_SIZES = (
    _RY_PER_UNIT | {"k": 1 / KELVIN_PER_RY, "kelvin": 1 / KELVIN_PER_RY},
    {"ang": 1, "bohr": ANGSTROM_PER_BOHR, "nm": 10, "pm": 0.01},
)


@lru_cache(maxsize=10_000)
def packed(label: str) -> str:
    """A label without its letter case, dots, dashes and underscores, all of which SIESTA ignores."""
    return re.sub(r"[._-]", "", label).lower()


_NAMES = {name: names for names in (tuple(map(packed, each.split())) for each in _SYNONYMS) for name in names}


@lru_cache(maxsize=10_000)
def spellings(label: str) -> tuple[str, ...]:
    """The packed names of the option that `label` names, the strongest first."""
    return _NAMES.get(name := packed(label), (name,))


def split(line: str) -> tuple[list[str], list[int], str]:
    """A line's tokens, where each ends, and the line without its comment."""
    tokens: list[str] = []
    ends: list[int] = []
    for match in _TOKEN.finditer(line):
        if match["comment"]:
            return tokens, ends, line[: match.start()].rstrip()
        tokens.append(match[0] if match["quoted"] is None else match["quoted"])
        ends.append(match.end())
    return tokens, ends, line.rstrip()


@lru_cache(maxsize=100_000)
def words(text: str) -> tuple[str, ...]:
    """The tokens of a value or of a block's row."""
    return tuple(split(text)[0])


@lru_cache(maxsize=10_000)
def real(word: str) -> float | None:
    """A number as Fortran writes it, or None."""
    return (
        float(word.lower().replace("d", "e"))
        if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eEdD][-+]?\d+)?", word)
        else None
    )


@dataclass(frozen=True)
class Entry:
    """An option with its value, or a block with its rows."""

    label: str
    value: str = ""
    rows: tuple[str, ...] | None = None

    @classmethod
    def of(cls, label: str, value: object) -> Entry:
        """A list or tuple makes a block, with a row for each item."""
        if isinstance(value, list | tuple):
            rows = (" ".join(map(str, row)) if isinstance(row, list | tuple) else str(row) for row in value)
            return cls(label, rows=tuple(rows))
        return cls(label, str(value))

    def text(self) -> str:
        """As SIESTA reads it."""
        if self.rows is None:
            return f"{self.label} {self.value}\n"
        return "\n".join([f"%block {self.label}", *self.rows, f"%endblock {self.label}\n"])


@dataclass(frozen=True)
class Deck:
    """A whole input, with nothing left to include."""

    entries: tuple[Entry, ...] = ()

    @cached_property
    def _first(self) -> dict[str, Entry]:
        return {packed(entry.label): entry for entry in reversed(self.entries)}

    def find(self, label: str) -> Entry | None:
        """The entry that SIESTA heeds for this option, under any of its names."""
        for name in spellings(label):
            if name in self._first:
                return self._first[name]
        return None

    def exactly(self, label: str) -> Deck:
        """Only the entry of this very name, for synonyms whose values differ in kind."""
        return Deck(tuple(entry for name, entry in self._first.items() if name == packed(label)))

    def starting(self, *prefixes: str) -> list[str]:
        """The labels that start with any of these."""
        starts = tuple(map(packed, prefixes))
        return [entry.label for name, entry in self._first.items() if name.startswith(starts)]

    def words(self, label: str) -> tuple[str, ...]:
        """The tokens of an option's value."""
        return words(entry.value) if (entry := self.find(label)) else ()

    def word(self, label: str, default: str = "") -> str:
        """The first of them."""
        return next(iter(self.words(label)), default)

    def flag(self, label: str, default: bool = False) -> bool:
        """A label by itself is true."""
        return self.word(label, "t").lower() in _TRUE if self.find(label) else default

    def number(self, label: str, default: float = 0.0) -> float:
        """A value without a unit."""
        return default if (value := real(self.word(label))) is None else value

    def quantity(self, label: str, unit: str, default: float) -> float | None:
        """An energy or a length in `unit`, or None if it is given in a unit that we do not know."""
        if not self.find(label):
            return default
        number, given, *_ = *self.words(label), "", ""
        sizes = next(each for each in _SIZES if unit in each)
        if (value := real(number)) is None or given.lower() not in sizes:
            return None
        return value if given.lower() == unit else float(f"{value * sizes[given.lower()] / sizes[unit]:.9g}")

    def rows(self, label: str) -> list[tuple[str, ...]]:
        """The tokens of each row of a block."""
        return [words(row) for row in entry.rows or ()] if (entry := self.find(label)) else []

    def without(self, labels: Iterable[str]) -> Deck:
        """With these options gone, under all their names."""
        names = {name for label in labels for name in spellings(label)}
        return Deck(tuple(entry for entry in self.entries if packed(entry.label) not in names))

    def overridden(self, options: Mapping[str, object]) -> Deck:
        """With these options in place of any that it has. See `Entry.of`."""
        return Deck((*self.without(options).entries, *(Entry.of(*each) for each in options.items())))

    def text(self) -> str:
        """As SIESTA reads it."""
        return "".join(entry.text() for entry in self.entries)


def refuse_repeats(labels: Collection[str]) -> None:
    """Raises InputError if two labels name one option, as SIESTA would silently heed only one."""
    seen: dict[str, str] = {}
    for label in labels:
        if (other := seen.setdefault(spellings(label)[0], label)) != label:
            raise InputError(f"{other} and {label} are the same SIESTA option; keep one")
