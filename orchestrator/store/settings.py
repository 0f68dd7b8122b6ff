"""Which runs' settings may train one model.

A setting that is a mapping, such as the pseudopotential of each element, need only agree in the keys that both have.
"""

from collections.abc import Mapping, Sequence
from typing import Any

Settings = Mapping[str, Any]


def _flat(settings: Settings) -> tuple[dict[str, Any], dict[str, Any]]:
    """The plain settings, and the entries of those that are mappings."""
    mappings = {key: value for key, value in settings.items() if isinstance(value, dict)}
    plain = {key: value for key, value in settings.items() if key not in mappings}
    return plain, {f"{key}.{name}": each for key, value in mappings.items() for name, each in value.items()}


def differences(one: Settings, other: Settings) -> dict[str, tuple[Any, Any]]:
    """Each setting in which they disagree, with its two values."""
    (plain, entries), (other_plain, other_entries) = _flat(one), _flat(other)
    pairs = {key: (plain.get(key), other_plain.get(key)) for key in plain | other_plain}
    pairs |= {key: (value, other_entries[key]) for key, value in entries.items() if key in other_entries}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _joined(one: Settings, other: Settings) -> dict[str, Any]:
    mappings = {key: value | one.get(key, {}) for key, value in other.items() if isinstance(value, dict)}
    return {**one, **mappings}


def accepted(own: Sequence[Settings], ingested: Sequence[Settings]) -> list[dict[str, Any]]:
    """All of `own`, and those of `ingested` that agree with them. With none of its own, the first decides.

    Where runs have been ingested, the list starts with the union of each family of settings that agree.
    """
    if not ingested:
        return list(map(dict, own))
    families: list[dict[str, Any]] = []
    members = []
    for place, settings in enumerate([*own, *ingested]):
        index = next((index for index, family in enumerate(families) if not differences(family, settings)), None)
        if index is not None:
            families[index] = _joined(families[index], settings)
        elif place < max(1, len(own)):
            families.append(dict(settings))
        else:
            continue
        members.append(dict(settings))
    # MongoDB tells apart documents whose keys are in another order.
    return list({repr(each): each for each in [*families, *members]}.values())
