"""A script's variables, as far as they can be known before it runs."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from orchestrator.engines.lammps import language
from orchestrator.engines.lammps.language import UNKNOWN

LISTS = ("index", "loop", "world", "universe", "uloop", "file", "atomfile")
"""The styles whose definition LAMMPS ignores if the variable exists, so that `-var` overrides them."""


class Variable(NamedTuple):
    style: str
    texts: tuple[str, ...]
    """Its values or its formula. For a loop, the last number and the format."""
    at: int | None
    """How far `next` has come, if that is known."""
    keys: frozenset[str]
    """The varied keys that went into it."""
    given: object = False
    """True for a varied key's own value, or the place of the definition that it has replaced."""


class Variables:
    """Of what is looked up, `used` collects the varied keys behind it, and `undefined` the names without a value."""

    def __init__(self, variables: dict[str, Variable]) -> None:
        self._variables = variables
        self._open: set[str] = set()
        self.get, self.set = variables.get, variables.__setitem__
        self.used: set[str] = set()
        self.undefined: set[str] = set()
        self.is_file: Callable[[str], float | None] = lambda _: None

    def copy(self) -> Variables:
        return Variables(dict(self._variables))

    def frozen(self) -> object:
        """Equal for equal variables."""
        return frozenset(self._variables.items())

    def define(self, name: str, style: str, arguments: list[str]) -> None:
        """As the `variable` command does."""
        at: int | None = 0
        if style in ("loop", "uloop"):
            bounds = [word for word in arguments if word != "pad"] or [UNKNOWN]
            first, last = ["1", *bounds][-2:]
            at = int(first) if first.isdigit() and last.isdigit() else None
            style, arguments = "loop", [last, f"%0{len(last)}d" if "pad" in arguments else "%d"]
        elif style == "string":
            arguments = [self.substitute(word) for word in arguments]
        elif style in ("file", "atomfile") and arguments == [UNKNOWN]:
            at = None
        self.set(name, Variable(style, tuple(arguments or [UNKNOWN]), at, frozenset(self.used)))

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            self._variables.pop(name, None)

    def advance(self, names: Iterable[str]) -> bool | None:
        """As `next` does. Returns whether all have another value, or None if that is not known."""
        more: list[bool | None] = []
        for name in names:
            if variable := self.get(name):
                self.used |= variable.keys
            if variable is None or variable.at is None:
                more.append(None)
                continue
            self.set(name, variable._replace(at=variable.at + 1))
            more.append(variable.at < (int(variable.texts[0]) if variable.style == "loop" else len(variable.texts) - 1))
        return False if False in more else None if None in more else True

    def forget_changes_since(self, earlier: Variables) -> None:
        """Take the numbers that a loop changes as unknown, so that following it comes to an end."""
        for name, variable in self._variables.items():
            if (before := earlier.get(name)) and before != variable:
                if variable.style == "loop":
                    self.set(name, variable._replace(at=None))
                elif variable.style not in LISTS and (
                    variable.style != "string" or language.NUMBER.fullmatch(variable.texts[0])
                ):
                    self.set(name, variable._replace(texts=(UNKNOWN,)))

    def substitute(self, text: str) -> str:
        """The text with each `$` replaced."""
        return language.substitute(text, self._text, self._evaluate)

    def _text(self, name: str) -> str:
        variable = self.get(name)
        if variable is None:
            self.undefined.add(name)
            return UNKNOWN
        self.used |= variable.keys
        if variable.at is None:
            return UNKNOWN
        if variable.style == "loop":
            return variable.texts[1] % variable.at
        if variable.style in (*LISTS, "string"):
            return variable.texts[variable.at]
        if variable.style == "format" and len(variable.texts) == 2:
            return language.formatted(self._number(variable.texts[0]), variable.texts[1])
        return language.formatted(self._number(name))

    def _number(self, name: str) -> float | None:
        variable = self.get(name)
        if variable is None or name in self._open:
            return None
        self.used |= variable.keys
        if variable.style in (*LISTS, "string"):
            text = self._text(name)
            return float(text) if text != UNKNOWN and language.NUMBER.fullmatch(text) else None
        if variable.style != "equal":
            return None
        self._open.add(name)
        try:
            return self._evaluate(variable.texts[0])
        finally:
            self._open.remove(name)

    def _evaluate(self, formula: str) -> float | None:
        if "is_file" in formula:
            formula = re.sub(
                r"is_file\(([^()]*)\)",
                lambda found: language.formatted(self.is_file(self.substitute(found[1].strip()))),
                formula,
            )
        return language.evaluate(formula, self._number)
