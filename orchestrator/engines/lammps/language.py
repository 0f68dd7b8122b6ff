"""LAMMPS's input language: lines, words, `$` substitution and formulas."""

import glob
import math
import operator
import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import InputError
from orchestrator.host.files import stamp

UNKNOWN = "\x01"
"""Stands, in a word, for a number that only the running simulation knows."""
MAX_SCRIPT_BYTES = 64 * 2**20
NUMBER = re.compile(rf"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|{UNKNOWN})")
_QUOTED = r"\"\"\".*?\"\"\"|\"[^\"]*\"|'[^']*'"
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^#])*+", re.DOTALL)
_WORD = re.compile(r"\"\"\"(.*?)\"\"\"|\"([^\"]*)\"|'([^']*)'|(\S+)", re.DOTALL)
_QUOTE_OR_DOLLAR = re.compile(rf"{_QUOTED}|\$(?:\{{([^}}]*)\}}|(.))", re.DOTALL)
_MAX_SUBSTITUTIONS = 10_000


class Line(NamedTuple):
    """One command, without its comment, and the lines of the file that it takes up, counted from 1."""

    text: str
    first: int
    last: int


def read_text(path: Path) -> str:
    """The text of a script, such that it can be written back byte for byte."""
    if path.stat().st_size > MAX_SCRIPT_BYTES:
        raise InputError(f"{path}: a script may hold at most {MAX_SCRIPT_BYTES // 2**20} MB")
    return path.read_bytes().decode(errors="surrogateescape")


def commands(path: Path) -> tuple[Line, ...]:
    """The commands of a script."""
    return _commands(path, stamp(path))


@lru_cache(maxsize=256)
def _commands(path: Path, _stamp: object) -> tuple[Line, ...]:
    found, text, first, whole = [], "", 1, read_text(path)
    if "\0" in whole or ("\r" in whole.strip() and "\n" not in whole):
        raise InputError(f"{path}: LAMMPS reads only plain text (not UTF-16), with Unix or Windows line endings")
    # LAMMPS takes a byte order mark for a blank.
    for number, line in enumerate([*whole.replace("\ufeff", " ").split("\n"), ""], 1):
        text += line.rstrip()
        if text.endswith("&"):
            text = text[:-1]
        elif text.count('"""') % 2:
            text += "\n"
        else:
            if command := without_comment(text):
                found.append(Line(command, first, number))
            text, first = "", number + 1
    return tuple(found)


def without_comment(text: str) -> str:
    """A `#` inside quotes starts no comment."""
    return (_BEFORE_COMMENT.findall(text)[0] if "#" in text else text).strip()


def words(text: str) -> list[str]:
    """The words of a command, without their quotes."""
    return ["".join(groups) for groups in _WORD.findall(text)]


def substitute(text: str, variable: Callable[[str], str], formula: Callable[[str], float | None]) -> str:
    """Replace `$x`, `${name}` and `$(formula)` outside quotes. As in LAMMPS, what is put in is read again."""
    at = 0
    for _ in range(_MAX_SUBSTITUTIONS if "$" in text else 0):
        if not (found := _QUOTE_OR_DOLLAR.search(text, at)):
            break
        start, end = found.span()
        if found[0][0] != "$":
            at = end
            continue
        if found[2] == "(":
            depth = 1
            while depth and end < len(text):
                depth += {"(": 1, ")": -1}.get(text[end], 0)
                end += 1
            body, colon, style = text[start + 2 : end - 1].partition(":%")
            value = formatted(formula(body), f"%{style}" if colon else "%.20g")
        else:
            value = variable(found[2] or found[1])
        text, at = text[:start] + value + text[end:], start
    return text


def as_glob(pattern: str) -> str:
    """A pattern for `glob` that finds at least the files that a name with wildcards stands for."""
    return re.sub(f"[%{UNKNOWN}]+", "*", "[0-9]*".join(map(glob.escape, pattern.split("*")))).replace("**", "*")


def formatted(value: float | None, style: str = "%.15g") -> str:
    """A number as LAMMPS prints it."""
    try:
        return UNKNOWN if value is None else style % value
    except TypeError, ValueError:
        return UNKNOWN


_LEVELS: list[dict[str, Callable[..., object]]] = [
    {"||": lambda a, b: bool(a or b), "|^": lambda a, b: bool(a) != bool(b)},
    {"&&": lambda a, b: bool(a and b)},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": operator.truediv, "%": math.fmod},
    {"^": math.pow},
]
_FUNCTIONS: dict[str, Callable[[float], float]] = {
    **{name: getattr(math, name) for name in ("sqrt", "exp", "sin", "cos", "tan", "ceil", "floor")},
    "abs": abs,
    "ln": math.log,
    "log": math.log10,
    "round": lambda value: math.floor(value + 0.5),
}
_CONSTANTS = {"PI": math.pi, "on": 1.0, "true": 1.0, "yes": 1.0, "off": 0.0, "false": 0.0, "no": 0.0}
_FORMULA_TOKEN = re.compile(r"[\d.]+(?:[eE][-+]?\d+)?|\w+|[=!<>]=|&&|\|[|^]|\S")
_CONDITION_TOKEN = re.compile(r"[=!<>]=|&&|\|[|^]|[()!<>]|[^\s()!<>=&|]+")


def evaluate(text: str, variable: Callable[[str], float | None]) -> float | None:
    """The value of an equal-style formula, or None if it depends on the simulation."""

    def operand(token: str) -> float | None:
        if token.startswith("v_"):
            return variable(token[2:])
        return _CONSTANTS[token] if token in _CONSTANTS else float(token)

    return _value(_FORMULA_TOKEN.findall(text), operand)


def holds(condition: str) -> bool | None:
    """Whether the condition of an `if` is true, or None if that depends on the simulation."""
    if UNKNOWN in condition:
        return None
    value = _value(_CONDITION_TOKEN.findall(condition), lambda word: float(word) if NUMBER.fullmatch(word) else word)
    return None if value is None else bool(value)


def _value(tokens: list[str], operand: Callable[[str], object]) -> float | None:
    """LAMMPS works from left to right at every level, and binds a sign more tightly than a power."""
    tokens = ["", *reversed(tokens)]

    def expression(level: int) -> object:
        if level == len(_LEVELS):
            return term()
        value = expression(level + 1)
        while tokens[-1] in _LEVELS[level]:
            value = _LEVELS[level][tokens.pop()](value, expression(level + 1))
        return value

    def term() -> object:
        token = tokens.pop()
        if token in ("-", "!"):
            return (operator.neg if token == "-" else operator.not_)(term())  # type: ignore[arg-type]
        if token == "(":
            value = expression(0)
            tokens.pop()
            return value
        value = _FUNCTIONS[token](term()) if tokens[-1] == "(" else operand(token)  # type: ignore[arg-type]
        if value is None:
            raise ValueError
        return value

    try:
        value = expression(0)
        return float(value) if tokens == [""] else None  # type: ignore[arg-type]
    except ArithmeticError, LookupError, RecursionError, TypeError, ValueError:
        return None
