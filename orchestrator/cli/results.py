from __future__ import annotations

import sys
from typing import Annotated

import typer

from orchestrator.cli.common import Name, Output, connect
from orchestrator.errors import InputError


def results(
    name: Name,
    query: Annotated[str, typer.Option(help="""A MongoDB query, such as '{"gap_ev": {"$gt": 1}}'.""")] = "{}",
    form: Annotated[
        str | None, typer.Option("--format", help="json, csv, parquet or extxyz; by default as -o ends, or json.")
    ] = None,
    output: Output = None,
) -> None:
    """Write one row for each finished job."""
    from orchestrator.host.files import replacing
    from orchestrator.results.export import WRITERS
    from orchestrator.store.base import from_json

    endings = {f".{each}": each for each in WRITERS} | {".xyz": "extxyz"}
    form = (form or endings.get(output.suffix.lower() if output else "", "json")).lower()
    if form not in WRITERS:
        raise InputError(f"--format should be one of {', '.join(WRITERS)}")
    if form == "parquet" and not output and sys.stdout.isatty():
        raise InputError("Parquet is binary; give a file with -o")
    try:
        condition = dict(from_json(query).items())
    except (ValueError, AttributeError) as error:
        raise InputError(f'--query should be a JSON object, such as \'{{"role": "test"}}\' ({error})') from None
    _, store = connect()
    kind = store.campaigns.get(name)["kind"]
    store.results.rows(name, condition)  # A bad query must fail before anything is written.
    with replacing(output) if output else open(sys.stdout.fileno(), "wb", closefd=False) as file:
        WRITERS[form](lambda: store.results.rows(name, condition), file, kind)
