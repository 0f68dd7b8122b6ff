"""The numbers that a program prints."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

MAX_NUMBERS = 1000
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?|(?i:nan|inf(?:inity)?)\b)"
_NAMED = re.compile(rf"([A-Za-z][\w -]{{0,79}}?)\s*[=:]\s*({_NUMBER})(?:\s+[^\s\d]\S*)?")


def _number(text: str) -> float | None:
    value = float(re.sub("(?<=[\\d.])[dD]", "e", text))
    if not math.isfinite(value):
        return None
    return int(text) if text.lstrip("+-").isdigit() and abs(value) < 2**63 else value


def _flat(value: Any, name: str = "") -> Iterator[tuple[str, float | None]]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _flat(each, f"{name} {key}")
    elif name and (value is None or isinstance(value, int | float)):
        yield name, value


def _json(text: str) -> dict[str, Any] | None:
    if not text.startswith("{"):
        return None
    try:
        return dict(json.loads(text, parse_int=_number, parse_float=_number, parse_constant=_number))
    except ValueError, RecursionError:
        return None


def _pairs(output: str) -> Iterator[tuple[str, float | None]]:
    if whole := _json(output.strip()):
        yield from _flat(whole)
        return
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    for line in lines:
        if named := _NAMED.fullmatch(line):
            yield named[1], _number(named[2])
        else:
            yield from _flat(_json(line))
    if lines and re.fullmatch(_NUMBER, lines[-1]):
        yield "value", _number(lines[-1])


def numbers(output: str) -> dict[str, float | None]:
    """From lines of `name = 1.5` or `name: 1.5 unit`, from JSON objects, and as `value` from a last line of `1.5`.

    The last number of a name counts. One that is not finite is None. Raises ValueError.
    """
    found = {re.sub(r"\W+", "_", name.strip()): value for name, value in _pairs(output)}
    if len(found) > MAX_NUMBERS:
        raise ValueError(f"it printed {len(found)} named numbers, and the limit is {MAX_NUMBERS}")
    return found
