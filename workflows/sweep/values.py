"""Keys and their values. A value is text, and reaches the engine as it was typed."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal

from orchestrator.campaign import MAX_JOBS

MAX_KEYS = 30
MAX_VALUE_LENGTH = 1000
KEY = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)
_ROW_FIELDS = ("job_id", "role", "round", "core_seconds", "corrections", "source", "folder", "parents")
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?"
_END = r"([-+]?\d{1,18}(?:\.\d{1,18})?(?:[eE][-+]?\d{1,2})?)"
_UNIT = r"(\s+[^\s\d.+-]\S*)?"
_RANGE = re.compile(rf"{_END}\s*\.\.\s*{_END}(?:\s*\.\.\s*{_END})?{_UNIT}", re.ASCII)
_OTHER_RANGE = re.compile(rf"{_NUMBER}(?:(?::|\.\.+){_NUMBER})+{_UNIT}", re.ASCII)
_PLAIN_NUMBER = re.compile(_NUMBER, re.ASCII)
_QUANTITY = re.compile(rf"({_NUMBER}){_UNIT}", re.ASCII)
_REPLICA = re.compile(r"seed|^(?:rep|replica|repeat|rand|random|rng|run|trial|sample)[_\d]*$", re.IGNORECASE)


def check_key(key: str) -> str:
    """Raises ValueError."""
    if not KEY.fullmatch(key):
        raise ValueError(f"{key[:70]!r} is no key: write up to 64 letters, digits and `._-`, and no `._-` first")
    if key in _ROW_FIELDS:
        raise ValueError(f"every row of results has a field {key!r} already. Give the key another name")
    return key


def as_text(value: object) -> str:
    """One value, from YAML. Raises ValueError."""
    if not isinstance(value, str | int | float):
        raise ValueError("a value should be a number or text. Put it in quotes if YAML reads it as something else")
    text = str(value).lower() if isinstance(value, bool) else str(value).strip().replace("\u2212", "-")
    if not text or not text.isprintable() or len(text) > MAX_VALUE_LENGTH:
        raise ValueError(f"a value should be one line of 1 to {MAX_VALUE_LENGTH} characters, not {text[:40]!r}")
    return text


def _span(match: re.Match[str]) -> tuple[Decimal, Decimal, int]:
    """A range's first value, its signed step and its length. Decimals keep 0.1 + 0.2 at 0.3."""
    first, last, step = Decimal(match[1]), Decimal(match[2]), abs(Decimal(match[3] or 1))
    if not step or (not match[3] and any(end != end.to_integral_value() for end in (first, last))):
        raise ValueError(f"the range {match[0]} needs a step: write FIRST..LAST..STEP")
    if step > abs(last - first) > 0:
        raise ValueError(f"the range {match[0]} has a step longer than itself: write FIRST..LAST..STEP")
    return first, step.copy_sign(last - first), int(abs(last - first) / step) + 1


def count(entries: Iterable[str]) -> int:
    """How many values `expand` would give. Raises ValueError."""
    total = 0
    for entry in entries:
        if not (match := _RANGE.fullmatch(entry)) and _OTHER_RANGE.fullmatch(entry):
            raise ValueError(f"{entry} is not a range as hexworks writes one: FIRST..LAST..STEP, as in 0.5..2..0.25")
        total += _span(match)[2] if match else 1
    if total > MAX_JOBS:
        raise ValueError(f"{total} values are more than the limit of {MAX_JOBS} jobs")
    return total


def expand(entries: Iterable[str]) -> list[str]:
    """The values, with each range written out. Raises ValueError."""
    values = []
    for entry in entries:
        if match := _RANGE.fullmatch(entry):
            first, step, length = _span(match)
            # Without trailing zeros, a finer range finds the jobs of a coarser one.
            values += [f"{(first + index * step).normalize() + 0:f}{match[4] or ''}" for index in range(length)]
        else:
            values.append(entry)
    if len(set(values)) < len(values):
        raise ValueError(f"the value {Counter(values).most_common(1)[0][0]} is given twice; keep one")
    return values


def shown(text: str) -> str | int | float:
    """A value as a row holds it: a number if it is one, so that queries can compare it."""
    if not _PLAIN_NUMBER.fullmatch(text) or not math.isfinite(number := float(text)):
        return text
    if text.lstrip("+-").isdigit():
        return int(text) if abs(number) < 2**63 else text
    return number


def quantities(values: Sequence[object]) -> tuple[list[float], str] | None:
    """The numbers and the unit of values such as 200 or `200 Ry`, unless some are words or their units differ."""
    numbers, units = [], set()
    for value in values:
        if isinstance(value, int | float):
            number, unit = float(value), ""
        elif isinstance(value, str) and (match := _QUANTITY.fullmatch(value)):
            number, unit = float(match[1]), (match[2] or "").strip()
        else:
            return None
        numbers.append(number)
        units.add(unit)
    return (numbers, units.pop()) if len(units) == 1 else None


def is_replica_key(key: str) -> bool:
    """Whether its name says that a key only repeats a run."""
    return bool(_REPLICA.search(key))
