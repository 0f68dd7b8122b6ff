"""Cards, scores and parameters as HTML that a person can read."""

from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup, escape

MAX_ROWS, MAX_VALUES = 200, 24
_UNITS = {
    "_ev_per_angstrom": "eV/Å",
    "_mev_per_atom_ps": "meV/atom/ps",
    "_mev_per_atom": "meV/atom",
    "_angstrom": "Å",
    "_percent": "%",
    "_ev": "eV",
    "_ry": "Ry",
    "_ps": "ps",
    "_fs": "fs",
    "_k": "K",
}
_WORDS = {"r2": "R²", **{word: word.upper() for word in ("f1", "mae", "rmse", "mse", "dft", "lammps", "siesta", "nve")}}


def heading(key: object) -> str:
    """`test_mae_ev` becomes "test MAE (eV)"."""
    text = str(key)
    ending = next((each for each in _UNITS if text.endswith(each)), "")
    words = " ".join(_WORDS.get(word, word) for word in text.removesuffix(ending).split("_"))
    return f"{words} ({_UNITS[ending]})" if ending else words


def is_blank(value: Any) -> bool:
    """Whether there is nothing to show."""
    if isinstance(value, Mapping):
        return all(map(is_blank, value.values()))
    return all(map(is_blank, value)) if isinstance(value, list | tuple) else value is None or value == ""


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, list | tuple) else not isinstance(value, Mapping)


def _text(value: Any, digits: int, inside: bool = False) -> str:
    if isinstance(value, list | tuple):
        items = [_text(each, digits, inside=True) for each in value[:MAX_VALUES]]
        joined = ", ".join([*items, *([f"… ({len(value)} in all)"] if len(value) > MAX_VALUES else [])])
        return f"({joined})" if inside else joined or "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "–" if is_blank(value) else f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def _row(head: object, cells: Sequence[Markup], tag: str = "td") -> Markup:
    first = Markup("") if head is None else Markup("<th>{}</th>").format(head)
    return Markup("<tr>{}{}</tr>").format(
        first, Markup("").join(Markup(f"<{tag}>{{}}</{tag}>").format(c) for c in cells)
    )


def table(value: Any, digits: int = 4, as_typed: bool = False) -> Markup:
    """Any JSON value. Records of one kind share a table, and what is blank is left out. All text stays text."""
    if _is_plain(value) or is_blank(value):
        return escape(_text(None if is_blank(value) else value, digits))
    name = str if as_typed else heading
    is_named = isinstance(value, Mapping)
    items = [(key, each) for key, each in (value.items() if is_named else enumerate(value, 1)) if not is_blank(each)]
    records = [each for _, each in items[:MAX_ROWS] if isinstance(each, Mapping)]
    columns = list(dict.fromkeys(key for each in records for key, cell in each.items() if not is_blank(cell)))
    are_alike = len(records) == len(items[:MAX_ROWS]) and all(map(_is_plain, (c for r in records for c in r.values())))
    if are_alike and (not is_named or (len(records) > 1 and all(2 * len(each) > len(columns) for each in records))):
        rows = [_row("" if is_named else None, [escape(name(key)) for key in columns], "th")]
        for key, each in items[:MAX_ROWS]:
            rows.append(_row(key if is_named else None, [table(each.get(column), digits) for column in columns]))
    else:
        rows = [_row(name(key), [table(each, digits, as_typed)]) for key, each in items[:MAX_ROWS]]
    more = Markup("<p>The first {} of {}.</p>").format(MAX_ROWS, len(items)) if len(items) > MAX_ROWS else ""
    return Markup("<table>{}</table>{}").format(Markup("").join(rows), more)
