"""Result rows as JSON, CSV, Parquet or extxyz, streamed."""

import csv
import io
import json
from collections.abc import Callable, Iterator, Mapping
from itertools import batched
from typing import IO, Any

lazy import pyarrow as pa
lazy import pyarrow.parquet as pq
lazy from ase.io.extxyz import write_xyz

from orchestrator.errors import InputError
from orchestrator.host.stored import StoredFiles, named
from orchestrator.host.workspace import Workspace
from orchestrator.store import Store
from orchestrator.store.documents import CampaignDocument
from orchestrator.store.values import SCALARS, decode
lazy from orchestrator.campaign import Campaign

Row = dict[str, Any]
Rows = Callable[[], Iterator[Row]]
"""Tables go through the rows twice, first to learn their columns."""
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _shown(row: Row) -> Row:
    return {
        key: value if type(value) in SCALARS else decode(named(value)) for key, value in row.items() if key[:1] != "_"
    }


def rows(store: Store, campaign: CampaignDocument, query: Mapping[str, Any]) -> Iterator[Row]:
    """One for each finished job that matches. A stored file is given by its name."""
    return map(_shown, store.results.rows(campaign, query))


def _as_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _flat(row: Row, prefix: str = "") -> Row:
    """Nested fields get dotted names, and lists become JSON text."""
    flat: Row = {}
    for key, value in row.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value if type(value) in SCALARS else json.dumps(value, default=_as_json)
    return flat


def _columns(rows: Rows) -> dict[str, set[type]]:
    columns: dict[str, set[type]] = {"job_id": {str}}
    for row in rows():
        for key, value in _flat(row).items():
            columns.setdefault(key, set()).add(type(value))
    return columns


def _json(rows: Rows, file: IO[bytes]) -> None:
    file.write(b"[")
    for index, row in enumerate(rows()):
        file.write((b",\n" if index else b"\n") + json.dumps(row, default=_as_json).encode())
    file.write(b"\n]\n")


def _as_text(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def _csv(rows: Rows, file: IO[bytes]) -> None:
    text = io.TextIOWrapper(file, encoding="utf-8", newline="")
    writer = csv.DictWriter(text, list(_columns(rows)), extrasaction="ignore")
    writer.writerow({key: _as_text(key) for key in writer.fieldnames})
    writer.writerows({key: _as_text(value) for key, value in _flat(row).items()} for row in rows())
    text.detach()


def _parquet(rows: Rows, file: IO[bytes]) -> None:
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
        for batch in batched(map(_flat, rows()), 10_000):
            cells = [{k: str(v) if k in texts and v is not None else v for k, v in row.items()} for row in batch]
            writer.write_table(pa.Table.from_pylist(cells, schema))


WRITERS: dict[str, Callable[[Rows, IO[bytes]], None]] = {"json": _json, "csv": _csv, "parquet": _parquet}


def write_extxyz(
    workspace: Workspace,
    store: Store,
    campaign: CampaignDocument,
    query: Mapping[str, Any],
    code: Campaign[Any],
    file: IO[bytes],
) -> None:
    """Each job's structure, with the scalars of its row. This alone of the formats needs the campaign's code."""
    files = StoredFiles(workspace)
    for row in store.results.rows(campaign, query, parts=True):
        inputs, result = row["_parts"]
        try:
            atoms = code.structure(files.resolve(inputs), decode(result))
        except KeyError:
            if row["source"] != "ingested":
                raise
            atoms = None
        if atoms is None and row["folder"] and (folder := workspace.root / row["folder"]).is_dir():
            atoms = code.calculation(files.resolve(inputs)).structure_in(folder)
        if atoms is None:
            raise InputError(f"job {row['job_id']} has no structure; choose another --format, or a --query without it")
        computed = atoms.calc.results if atoms.calc else {}
        # A line break in a file's name would end the comment line.
        atoms.info = {
            key: " ".join(value.split()) if isinstance(value, str) else value
            for key, value in _shown(row).items()
            if isinstance(value, str | int | float) and key not in computed
        }
        write_xyz(text := io.StringIO(), [atoms])
        file.write(text.getvalue().encode())
