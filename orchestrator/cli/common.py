"""What several commands share."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from orchestrator.host.workspace import Workspace
    from orchestrator.store import Store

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


def connect(patient: bool = False) -> tuple[Workspace, Store]:
    """The workspace and its database. A patient store waits out a long outage."""
    from orchestrator.host.workspace import Workspace
    from orchestrator.store import Store, database

    workspace = Workspace.find()
    return workspace, Store.open(workspace, database.WORKER_PATIENCE if patient else 10)


def print_json(value: Any) -> None:
    """On standard output."""
    print(json.dumps(value, indent=1))


def print_status(rows: list[dict[str, Any]]) -> None:
    """Each campaign's headline, and its details below."""
    from orchestrator.results import status

    for row in rows:
        print(status.headline(row), *(f"  {line}" for line in status.details(row)), sep="\n")


def conclude(workspace: Workspace, store: Store, name: str | None) -> None:
    """Say what was learnt and where it is. Exit with 1 unless everything is complete."""
    from orchestrator.results import status

    rows = status.describe_all(store, name)
    for row in rows:
        print_status([row])
        if row["state"] == "completed":
            print(f"  The models and report.html are in {workspace.results(row['name'])}")
    if any(row["state"] != "completed" for row in rows):
        raise typer.Exit(1)
