"""Result rows as JSON, CSV, Parquet or extxyz, streamed."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Callable, Iterator
from typing import IO, Any

from orchestrator.campaign import campaign_class
from orchestrator.errors import InputError
from orchestrator.store.base import batches

Row = dict[str, Any]
Rows = Callable[[], Iterator[Row]]
"""Tables go through the rows twice, first to learn their columns."""
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _flat(row: Row, prefix: str = "") -> Row:
    """Nested fields get dotted names, and lists become JSON text."""
    flat: Row = {}
    for key, value in row.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = json.dumps(value) if isinstance(value, list) else value
    return flat


def _columns(rows: Rows) -> dict[str, set[type]]:
    columns: dict[str, set[type]] = {"job_id": {str}}
    for row in rows():
        for key, value in _flat(row).items():
            columns.setdefault(key, set()).add(type(value))
    return columns


def _json(rows: Rows, file: IO[bytes], _kind: str) -> None:
    file.write(b"[")
    for index, row in enumerate(rows()):
        file.write(b",\n"[not index :] + json.dumps(row, default=str).encode())
    file.write(b"\n]\n")


def _as_text(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def _csv(rows: Rows, file: IO[bytes], _kind: str) -> None:
    text = io.TextIOWrapper(file, encoding="utf-8", newline="")
    writer = csv.DictWriter(text, list(_columns(rows)), extrasaction="ignore")
    writer.writeheader()
    writer.writerows({key: _as_text(value) for key, value in _flat(row).items()} for row in rows())
    text.detach()


def _parquet(rows: Rows, file: IO[bytes], _kind: str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    options: list[tuple[set[type], Any]] = [({int}, pa.int64()), ({int, float}, pa.float64()), ({bool}, pa.bool_())]
    schema = pa.schema(
        (
            name,
            next((arrow for python, arrow in options if {type(None)} != types <= {*python, type(None)}), pa.string()),
        )
        for name, types in _columns(rows).items()
    )
    texts = {field.name for field in schema if field.type == pa.string()}
    with pq.ParquetWriter(file, schema) as writer:
        for batch in batches(map(_flat, rows()), 10_000):
            cells = [{k: str(v) if k in texts and v is not None else v for k, v in row.items()} for row in batch]
            writer.write_table(pa.Table.from_pylist(cells, schema))


def _extxyz(rows: Rows, file: IO[bytes], kind: str) -> None:
    from ase.io.extxyz import write_xyz

    for row in rows():
        if (atoms := campaign_class(kind).result_structure(row)) is None:
            raise InputError(f"job {row['job_id']} has no structure; choose another --format, or a --query without it")
        # A line break in a file's name would end the comment line.
        atoms.info = {
            key: " ".join(value.split()) if isinstance(value, str) else value
            for key, value in row.items()
            if isinstance(value, str | int | float)
        }
        write_xyz(text := io.StringIO(), [atoms])
        file.write(text.getvalue().encode())


WRITERS: dict[str, Callable[[Rows, IO[bytes], str], None]] = {
    "json": _json,
    "csv": _csv,
    "parquet": _parquet,
    "extxyz": _extxyz,
}
