"""What several commands share."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from ase import Atoms
lazy from rich.filesize import decimal

from orchestrator.errors import InputError
lazy from orchestrator.api import open_campaign
lazy from orchestrator.formats.structures import named_structures, structure_files
lazy from orchestrator.host.workspace import Workspace
lazy from orchestrator.models import Model
lazy from orchestrator.results import status
lazy from orchestrator.store import Store, database

CampaignFile = Annotated[Path, typer.Argument(help="A campaign file, such as workflows/demo-gap.yaml.")]
Name = Annotated[str, typer.Argument(help="The campaign's name.")]
OptionalName = Annotated[str | None, typer.Argument(help="One campaign; by default all.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a parameter. KEY may be dotted.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="The file to write.")]
Timestep = Annotated[float, typer.Option("--timestep-fs", min=1e-3, max=100, help="The MD time step of a dump.")]
ModelChoice = Annotated[
    str | None, typer.Option("--model", help="A campaign or a model file; by default the shipped model.")
]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]


def connect(patient: bool = False, writing: bool = True) -> tuple[Workspace, Store]:
    """The workspace and its database. A patient store waits out a long outage."""
    workspace = Workspace.find()
    return workspace, Store.open(workspace, database.WORKER_PATIENCE if patient else 10, writing)


def choose_model(choice: str | None, shipped: Path) -> Model:
    """What `--model` names: a model file, or a campaign's model of the same name as the shipped one."""
    if choice is None or choice.endswith((".npz", ".json")):
        model = Model.load(shipped if choice is None else Path(choice))
        if model.name != shipped.stem:
            raise InputError(f"{choice} is a {model.name} model, and this command needs a {shipped.stem} model")
        return model
    return open_campaign(choice).model(shipped.stem)


class Refusals:
    """For a command that answers what it can of many inputs, and reports the rest."""

    def __init__(self) -> None:
        self._count = 0

    @contextmanager
    def reported(self) -> Iterator[None]:
        """Bad input ends the block, and not the command."""
        try:
            yield
        except BrokenPipeError:  # As after `| head`, which is no fault of this input.
            raise
        except (InputError, OSError) as error:
            self._count += 1
            typer.echo(f"error: {error}", err=True)

    def structures(self, given: list[Path]) -> Iterator[tuple[Path, int, str, Atoms]]:
        """Each structure of the files and folders: its file, its place there, its name for messages, and its atoms."""
        paths: list[Path] = []
        for each in given:
            with self.reported():
                paths += structure_files(each)
        for path in paths:
            with self.reported():
                yield from ((path, index, *named) for index, named in enumerate(named_structures(path)))

    def conclude(self) -> None:
        """Exit with 2 if anything was refused."""
        if self._count:
            raise typer.Exit(2)


def confirm(yes: bool) -> None:
    """Go on only if the user says so."""
    if not yes and not sys.stdin.isatty():
        raise InputError("nothing was removed. Add --yes to go ahead")
    if not yes and not typer.confirm("Go ahead?"):
        raise typer.Exit(1)


def size(count: float) -> str:
    """Bytes, such as "1.2 GB"."""
    return decimal(int(count))


def print_json(value: Any) -> None:
    """On standard output."""
    print(json.dumps(value, indent=1))


def print_status(rows: list[dict[str, Any]]) -> None:
    """Each campaign's headline, and its details below."""
    for row in rows:
        print(status.headline(row), *(f"  {line}" for line in status.details(row)), sep="\n")


def conclude(workspace: Workspace, store: Store, name: str | None) -> None:
    """Say what was learnt and where it is. Exit with 1 unless everything is complete."""
    rows = status.describe_all(workspace, store, name)
    for row in rows:
        print_status([row])
        if row["state"] == "completed":
            what = "The models and report.html are" if row["models"] else "report.html is"
            print(f"  {what} in {workspace.results(row['name'])}")
    if any(row["state"] != "completed" for row in rows):
        raise typer.Exit(1)
