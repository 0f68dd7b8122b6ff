"""Follows a script as LAMMPS would, without simulating. Where only the simulation can decide, it goes both ways."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

from orchestrator.engines.lammps import language
from orchestrator.engines.lammps.language import UNKNOWN, Line
from orchestrator.engines.lammps.mentions import Use
from orchestrator.engines.lammps.script.ledger import Ledger
from orchestrator.engines.lammps.script.sources import Sources, clean, matches
from orchestrator.engines.lammps.script.variables import LISTS, Variable, Variables
from orchestrator.engines.lammps.script.ways import Frame, Step, Way, at_label
from orchestrator.errors import InputError

MAX_COMMANDS = 1_000_000
_MAX_INCLUDES = 15
_USE = re.compile(r"\$\{(\w+)\}|\$(\w)|\bv_(\w+)|\bformat\s+(\w+)\s+\S*%|\(variable,\s*(\w+)\)")
_TURNS = {True: 1000, False: 30}
"""How often a loop is followed, on a certain way and on an uncertain one, before its counters are taken as unknown."""


class Scan:
    """What a script does with these values. Raises InputError for a missing file or an output outside its folder.

    With `lenient`, no file is called missing, as when the data file is yet to be made.
    """

    def __init__(
        self,
        main: str,
        sources: Sources,
        values: Mapping[str, str],
        provided: Collection[str] = (),
        lenient: bool = False,
    ) -> None:
        self.ledger = Ledger(sources, provided, strict=not lenient)
        self.values = values
        self.steps: list[Step] = []
        self.scripts: dict[str, Path] = {}
        self.overridden: dict[str, tuple[str, set[tuple[str, Line]]]] = {}
        """For each key that the script itself defines in a way that `-var` cannot override: the style, and where."""
        self.deciding: set[str] = set()
        """The keys whose values can change which files are read."""
        self.has_one_way, self.may_quit = True, False
        self.ends_with_atoms = True
        """Whether there is a simulated system wherever the script may end."""
        self._looked_for: set[str] = set()
        self._overrun: set[str] = set()
        self._ways: list[Way] = []
        self._seen: set[object] = set()
        self._visits: Counter[object] = Counter()
        self._earlier: dict[object, Variables] = {}
        given = {key: Variable("index", (value,), 0, frozenset([key]), given=True) for key, value in values.items()}
        self._follow(main, Way([], Variables(given)))

    @property
    def variables_used(self) -> set[str]:
        """The names of the variables whose values it looks up anywhere, in branches not taken too."""
        text = "\n".join(line.text for path in self.scripts.values() for line in language.commands(path))
        return {"".join(names) for names in _USE.findall(text)} | set(re.findall(r"\w+", self.ledger.python))

    @cached_property
    def restart_files(self) -> list[str]:
        """The patterns of the restart files that it writes, each as a single file."""
        steps = (step for step in self.steps if step.words[0] in ("restart", "write_restart"))
        return list(dict.fromkeys(name for step in steps for name in step.writes if "%" not in name))

    @cached_property
    def resumes(self) -> list[str]:
        """The restart files of its own for which it looks with `is_file`, which is how it says that it can resume."""
        if any(matches(pattern, name) for pattern in self._overrun for name in self._looked_for):
            return []  # Resumed, it would run its number of steps again, and so end elsewhere.
        return [name for name in self._looked_for if any(matches(pattern, name) for pattern in self.restart_files)]

    def _follow(self, main: str, way: Way) -> None:
        self.ledger.where, budget = main, MAX_COMMANDS
        self._ways.append(way)
        self._open(main, way)
        while self._ways:
            way = self._ways.pop()
            self.has_one_way &= way.first
            while way.frames and (budget := budget - 1) > 0:
                try:
                    self._advance(way)
                except InputError:
                    for name in way.variables.undefined:
                        raise self.ledger.refusal(f"{name} has no value. Give one, as in --vary {name}=VALUE") from None
                    raise
        if budget <= 0:
            self.ledger.doubt(way.place, f"it had not ended after {MAX_COMMANDS:,} commands")

    def _advance(self, way: Way) -> None:
        frame = way.frames.pop()
        if frame.at == len(frame.lines):
            self.ends_with_atoms &= bool(way.frames) or way.has_run
            return
        way.frames.append(frame._replace(at=frame.at + 1))
        line = frame.lines[frame.at]
        self.ledger.where = f"{frame.name}, line {line.first}"
        way.variables.used, way.variables.undefined = set(), set()
        way.variables.is_file = lambda name: self._is_file(name, way)
        if not (words := language.words(way.variables.substitute(line.text))):
            return
        name, decides = words[0], True
        if name == "variable" and len(words) > 2:
            decides = self._define(words, way, (frame.name, line))
        elif name == "if" and len(words) > 2:
            self._branch(words, way, line)
        elif name == "include" and len(words) > 1:
            self._open(way.variables.substitute(words[1]), way)
        elif name == "jump" and len(words) > 1:
            self._jump(words, way)
        elif name == "next":
            self._next(words[1:], way)
        elif name == "quit":
            self.may_quit = True
            way.frames.clear()
        elif name == "partition":
            self._inline([" ".join(line.text.split()[3:])], way, line)
        else:
            decides = self._other(words, way, line)
        if decides:
            self.deciding |= way.variables.used

    def _other(self, words: list[str], way: Way, line: Line) -> bool:
        name, keys = words[0], frozenset(way.variables.used)
        self.steps.append(step := Step(words, keys, way.place.folder, way.first))
        self._overrun.update(way.note(step))
        if name == "run" and "every" in words:
            self._inline(words[words.index("every") + 2 :], way, line)
        # A word may be a file's name at another point of the sweep, but hardly if it is a number here.
        return self.ledger.command(words, way.place) or any(
            not language.NUMBER.fullmatch(self.values[key]) for key in keys
        )

    def _is_file(self, name: str, way: Way) -> float | None:
        self._looked_for.add(clean(name, way.place.folder))
        self.deciding |= way.variables.used
        found = self.ledger.enter(Use.POTENTIAL, name, way.place)
        # One that is not there now may be when the script resumes.
        return 1.0 if any(found.values()) and UNKNOWN not in name else None

    def _open(self, word: str, way: Way, label: str | None = None) -> None:
        if sum(not frame.inline for frame in way.frames) > _MAX_INCLUDES:
            raise self.ledger.refusal(f"includes are nested more than {_MAX_INCLUDES} deep")
        files = self.ledger.enter(Use.READ, word, way.place)
        if clean(word, way.place.folder) in self.ledger.provided:
            way.place.certain = False
        elif None in files.values():
            self.ledger.doubt(way.place, f"{word} holds commands, and is written later")
        for number, (name, path) in enumerate(each for each in files.items() if each[1]):
            assert path
            self.scripts[name] = path
            frame = at_label(Frame(name, language.commands(path)), label)
            if number:
                self._ways.append(other := way.fork())
                other.frames[-1] = frame
            else:
                way.frames.append(frame)

    def _inline(self, commands: list[str], way: Way, line: Line) -> None:
        lines = tuple(line._replace(text=language.without_comment(text)) for text in commands if text != "NULL")
        way.frames.append(Frame(way.frames[-1].name, lines, inline=True))

    def _branch(self, words: list[str], way: Way, line: Line) -> None:
        starts = [at for at, word in enumerate(words) if word in ("if", "elif", "else")]
        for start, end in zip(starts, [*starts[1:], len(words)], strict=True):
            keyword, *clause = words[start:end]
            holds = keyword == "else" or language.holds(way.variables.substitute("".join(clause[:1])))
            commands = clause[{"if": 2, "elif": 1, "else": 0}[keyword] :]
            if holds:
                return self._inline(commands, way, line)
            if holds is None:
                if not self._is_new(way, start):
                    return None
                self._ways.append(other := way.fork())
                self._inline(commands, other, line)
        return None

    def _jump(self, words: list[str], way: Way) -> None:
        if way.skip_jump:
            way.skip_jump = False
        elif self._is_new(way):
            # The other commands of the same `if` still run, before the first of the new file.
            inline = []
            while way.frames[-1].inline:
                inline.append(way.frames.pop())
            left, label = way.frames.pop(), words[2] if len(words) > 2 else None
            if words[1] == "SELF":
                way.frames.append(at_label(left, label))
            else:
                self._open(words[1], way, label)
            way.frames += reversed(inline)

    def _next(self, names: list[str], way: Way) -> None:
        more = way.variables.advance(names)
        if more is None:
            self._ways.append(way.fork())
        if not more:
            way.variables.delete(names)
            way.skip_jump = True

    def _is_new(self, way: Way, clause: int = 0) -> bool:
        """Whether no way has come here in this state. If one has, this way ends."""
        position = (clause, *((frame.name, frame.at, frame.inline and frame.lines) for frame in way.frames))
        self._visits[position] += 1
        if many := self._visits[position] > _TURNS[way.place.certain]:
            way.variables.forget_changes_since(self._earlier[position])
        self._earlier[position] = way.variables.copy()
        state = (position, way.variables.frozen(), way.skip_jump, way.has_run, way.restarted, many or way.place.written)
        if state in self._seen:
            way.frames.clear()
            return False
        self._seen.add(state)
        return True

    def _define(self, words: list[str], way: Way, where: tuple[str, Line]) -> bool:
        _, name, style, *arguments = words
        variables, old = way.variables, way.variables.get(name)
        if style == "delete":
            variables.delete([name])
            return False
        if style in LISTS and old:
            return False
        if name in self.values and old and old.given in (True, where):
            style = style if style in ("string", "atom", "vector", "internal") else "equal"
            style = "string" if words[2] in ("getenv", "format") else style
            self.overridden.setdefault(name, (style, set()))[1].add(where)
            variables.set(name, Variable(style, (self.values[name],), 0, frozenset([name]), given=where))
            return False
        if name in self.values and name not in variables.used and not re.search(rf"\bv_{name}\b", " ".join(arguments)):
            raise self.ledger.refusal(
                f"it sets {name} anew, which would undo the value that is varied. Give this use another name"
            )
        if style == "getenv":
            raise self.ledger.refusal(
                f"we cannot tell what it reads, since {name} comes from the environment, which may differ "
                f"from job to job. Give its value, as in --vary {name}=VALUE"
            )
        if style in ("file", "atomfile") and arguments:
            files = list(self.ledger.enter(Use.READ, arguments[0], way.place).values())
            arguments = [UNKNOWN]
            if style == "file" and len(files) == 1 and files[0]:
                lines = (line.partition("#")[0].strip() for line in language.read_text(files[0]).splitlines())
                arguments = list(filter(None, lines))
        variables.define(name, style, arguments)
        return style in ("file", "atomfile")
