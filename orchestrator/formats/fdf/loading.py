"""Reading a user's fdf file: its includes and redirects, and the values of one point of a sweep."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.formats.fdf.deck import Deck, Entry, packed, real, refuse_repeats, split, words
from orchestrator.host.files import stamp
from orchestrator.validation import check_file

MAX_BYTES, MAX_DEPTH, MAX_READS = 32 * 2**20, 20, 2000
A_FILE = "%include"
"""Stands for a label in `Loaded.placeholders`, where the placeholder is in the name of an included file."""
_NAME = r"[A-Za-z_][\w.-]*"
# The first four can only be placeholders (but $K$ names a k-point).
# The others are left alone unless a key has their name.
_PLACEHOLDER = re.compile(
    rf"\$\{{({_NAME})\}}|\{{\{{ *({_NAME}) *\}}\}}|@({_NAME})@|\$([A-Za-z_]\w*+)(?!\$)|\{{({_NAME})\}}|%({_NAME})%|"
    rf"__({_NAME}?)__"
)
_VALUE = re.compile(r"[\w .+*/^\[\]-]{1,100}", re.ASCII)
_COORDINATES, _KGRID = packed("AtomicCoordinatesAndAtomicSpecies"), packed("kgrid.MonkhorstPack")
_CONSTRAINTS = packed("Geometry.Constraints")


def check_values(values: Mapping[str, str]) -> None:
    """Raises InputError for a key or value that could be more than that in an fdf file."""
    for key, value in values.items():
        if not re.fullmatch(_NAME, key, re.ASCII):
            raise InputError(f"{key!r} can be neither a SIESTA option nor a placeholder; use letters, digits and . _ -")
        if not _VALUE.fullmatch(value) or not value.strip():
            raise InputError(
                f"{key}: {value!r} is not a value for an fdf file; "
                "use up to 100 letters, digits, spaces and . _ + - * / ^ [ ]"
            )


@dataclass(frozen=True)
class _Statement:
    """An entry, or a file to read: whole, or only for some `labels`."""

    entry: Entry
    file: str | None = None
    labels: tuple[str, ...] = ()
    plain: bool = True
    """Whether it is the same at every point, and reads no file."""


def _statement(line: str) -> _Statement | None:
    # A brace would end a token, and so cut a file's name short.
    tokens, ends, line = split(re.sub(_PLACEHOLDER, _tidy, line))
    if not tokens:
        return None
    first = tokens[0].lower()
    if first == A_FILE and len(tokens) > 1:
        return _Statement(Entry(A_FILE), tokens[1], plain=False)
    if "<" in tokens[1:-1]:
        at = tokens.index("<")
        if first == "%block":
            return _Statement(Entry(tokens[1], rows=(f'{A_FILE} "{tokens[at + 1]}"',)), plain=False)
        return _Statement(Entry(A_FILE), tokens[at + 1], tuple(tokens[:at]), plain=False)
    return _Statement(Entry(tokens[0], line[ends[0] :].strip()), plain=not _PLACEHOLDER.search(line))


def _tidy(match: re.Match[str]) -> str:
    if match[1] or match[2]:
        return f"@{match[1] or match[2]}@"
    return f"%{match[5]}%" if match[5] else match[0]


@lru_cache(maxsize=200)
def _lines(path: Path, _stamp: tuple[int, ...]) -> tuple[str, ...]:
    """The lines that hold something, without comments."""
    check_file(path, MAX_BYTES)
    text = path.read_text("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise InputError(f"{path}: SIESTA reads only plain text; save it as UTF-8 or ASCII")
    return tuple(line for tokens, _, line in map(split, text.split("\n")) if tokens)


@lru_cache(maxsize=200)
def _statements(name: str, path: Path, _stamp: tuple[int, ...]) -> tuple[_Statement, ...]:
    found, lines = [], iter(_lines(path, _stamp))
    for line in lines:
        first, *rest = words(line)
        if first.lower() == "%block" and "<" not in rest:
            rows = []
            for row in lines:
                if words(row)[0].lower() in ("%endblock", "%block"):
                    break
                rows.append(row)
            else:
                row = line
            if not rest or words(row)[0].lower() != "%endblock":
                raise InputError(f"{name}: `{line.strip()}` needs a name, and an %endblock before the next block")
            plain = not re.search(f"{_PLACEHOLDER.pattern}|(?i:{A_FILE})", "\n".join(rows))
            found.append(_Statement(Entry(rest[0], rows=tuple(rows)), plain=plain))
        elif statement := _statement(line):
            found.append(statement)
    return tuple(found)


class Loaded:
    """An input at one point of a sweep. `locate` gives the file of a name, or None for one that is yet to come."""

    def __init__(self, main: str, locate: Callable[[str], Path | None], values: Mapping[str, str]) -> None:
        self.main, self._locate, self._values, self._reads = main, locate, values, 0
        self.files: dict[str, Path] = {}
        self.placeholders: dict[str, set[str]] = defaultdict(set)
        """For each key that filled a placeholder, the packed labels of the entries that hold it."""
        self.written = Deck(tuple(self._entries(main, ())))
        """With its placeholders filled, but without `options`."""
        self.options = {key: value for key, value in values.items() if key not in self.placeholders}

    def deck(self) -> Deck:
        """With every value in its place."""
        refuse_repeats(self.options)
        return self.written.overridden({key: self._option(key, value) for key, value in self.options.items()})

    def idle_keys(self) -> list[str]:
        """The keys whose placeholders all stand in entries that SIESTA passes over for another of the same name."""
        heeded = [self.written.find(entry.label) for entry in self.written.entries]
        filling = [key for key, labels in self.placeholders.items() if A_FILE not in labels]
        others = {key: Loaded(self.main, self._locate, {**self._values, key: "other"}).written for key in filling}
        return [key for key, deck in others.items() if [deck.find(each.label) for each in deck.entries] == heeded]

    def _open(self, name: str, within: tuple[str, ...]) -> Path | None:
        self._reads += 1
        if name in within:
            raise InputError(f"{name} includes itself")
        if len(within) > MAX_DEPTH or self._reads > MAX_READS:
            raise InputError(f"{self.main}: it may have {MAX_READS} includes, nested {MAX_DEPTH} deep")
        if path := self._locate(name):
            self.files[name] = path
        return path

    def _entries(self, name: str, within: tuple[str, ...]) -> Iterator[Entry]:
        if not (path := self._open(name, within)):
            return
        within = (*within, name)
        for statement in _statements(name, path, stamp(path)):
            entry = statement.entry
            if statement.plain:
                yield entry
            elif statement.file:
                yield from self._included(self._filled(statement.file, A_FILE), statement.labels, within)
            elif entry.rows is None:
                yield Entry(entry.label, self._filled(entry.value, entry.label))
            else:
                yield Entry(entry.label, rows=tuple(self._rows(entry.rows, entry.label, within)))

    def _included(self, name: str, labels: tuple[str, ...], within: tuple[str, ...]) -> Iterator[Entry]:
        other = Deck(tuple(self._entries(name, within)))
        if not labels:
            yield from other.entries
        for label in labels:
            if name in self.files and not other.exactly(label).entries:
                raise InputError(f"{within[-1]}: it takes {label} from {name}, which does not set it")
            yield from other.exactly(label).entries

    def _rows(self, rows: tuple[str, ...], label: str, within: tuple[str, ...]) -> Iterator[str]:
        for row in rows:
            if words(row)[0].lower() == A_FILE and (statement := _statement(row)) and statement.file:
                if path := self._open(name := self._filled(statement.file, A_FILE), within):
                    yield from self._rows(_lines(path, stamp(path)), label, (*within, name))
            elif (filled := self._filled(row, label)) != row and packed(label) == _COORDINATES:
                # SIESTA takes a row's first integer for the species, even where a coordinate belongs.
                x_y_z = [f"{each}.0" if each.lstrip("+-").isdigit() else each for each in words(filled)[:3]]
                yield " ".join([*x_y_z, *words(filled)[3:]])
            else:
                yield filled

    def _filled(self, text: str, label: str) -> str:
        def value(match: re.Match[str]) -> str:
            if (key := match[match.lastindex or 0]) in self._values:
                self.placeholders[key].add(packed(label))
                return self._values[key]
            if any(match.groups()[:4]) and packed(label) != packed("SystemName"):
                raise InputError(f"{self.main}: the placeholder {key} in {label} has no value; vary {key}")
            return match[0]

        return _PLACEHOLDER.sub(value, text)

    def _option(self, key: str, value: str) -> object:
        """The value as SIESTA needs it: with the file's unit, or as a block."""
        if packed(key) == _KGRID:
            counts = re.split(r"[ x]+", value.strip("[] "))
            if len(counts) != 3 or not all(each.isdigit() and int(each) for each in counts):
                raise InputError(f"{key}: {value!r} is no k-grid; give three counts, such as 6x6x1")
            shifts = [row[-1] if len(row) in (2, 4) else "0.0" for row in self.written.rows(key)] + ["0.0"] * 3
            return [[*(counts[i] if i == j else 0 for j in range(3)), shifts[i]] for i in range(3)]
        if (entry := self.written.find(key)) and entry.rows is not None:
            raise InputError(f"{self.main}: {key} is a block; put a placeholder such as ${{x}} in it, and vary x")
        if packed(key) == _CONSTRAINTS:
            return [value]
        given = self.written.words(key)
        if real(value.strip()) is not None and len(given) > 1 and real(given[0]) is not None:
            return f"{value} {given[1]}"
        joined = re.fullmatch(r"([-+]?[\d.]+(?:[eEdD][-+]?\d+)?)([A-Za-z][A-Za-z/]*)", value)
        return f"{joined[1]} {joined[2]}" if joined and packed(key) != packed("SystemLabel") else value
