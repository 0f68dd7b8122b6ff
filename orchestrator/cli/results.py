import shutil
import sys
import tempfile
from typing import IO, Annotated

import typer

from orchestrator.cli.common import Name, Output, connect
from orchestrator.errors import InputError
lazy from orchestrator.host.files import replacing
lazy from orchestrator.lifecycle.definition import load
lazy from orchestrator.results import export, status
lazy from orchestrator.store.base import from_json


def results(
    name: Name,
    query: Annotated[str, typer.Option(help="""A MongoDB query, such as '{"gap_ev": {"$gt": 1}}'.""")] = "{}",
    form: Annotated[
        str | None, typer.Option("--format", help="json, csv, parquet or extxyz; by default as -o ends, or json.")
    ] = None,
    output: Output = None,
) -> None:
    """Write one row for each finished job."""
    forms = [*export.WRITERS, "extxyz"]
    endings = {f".{each}": each for each in forms} | {".xyz": "extxyz"}
    form = (form or endings.get(output.suffix.lower() if output else "", "json")).lower()
    if form not in forms:
        raise InputError(f"--format should be one of {', '.join(forms)}")
    if form == "parquet" and not output and sys.stdout.isatty():
        raise InputError("Parquet is binary; give a file with -o")
    try:
        condition = dict(from_json(query).items())
    except (ValueError, AttributeError) as error:
        raise InputError(f'--query should be a JSON object, such as \'{{"role": "test"}}\' ({error})') from None
    workspace, store = connect(writing=False)
    campaign = store.campaigns.get(name)
    store.results.check(condition)  # A bad query must fail before any output.
    if note := status.outdated(workspace, campaign):
        print(f"warning: {note}", file=sys.stderr)

    def write(file: IO[bytes]) -> None:
        if form == "extxyz":
            with (loaded := load(workspace, campaign)).at_home():
                export.write_extxyz(workspace, store, campaign, condition, loaded.campaign, file)
        else:
            export.WRITERS[form](lambda: export.rows(store, campaign, condition), file)

    def write_whole(file: IO[bytes]) -> None:
        """The allocation that serves the rows may end between two of them."""
        with tempfile.TemporaryFile() as draft:
            write(draft)
            draft.seek(0)
            shutil.copyfileobj(draft, file)

    with replacing(output) if output else open(sys.stdout.fileno(), "wb", closefd=False) as file:
        if workspace.is_submitted:
            store.patience.run(write_whole, file)
        else:
            write(file)
