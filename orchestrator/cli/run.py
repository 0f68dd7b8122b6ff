import sys
from typing import Annotated

import typer

from orchestrator.cli.add import add_campaign
from orchestrator.cli.common import CampaignFile, Overrides, conclude
from orchestrator.cli.progress import Progress
lazy from orchestrator.host.workspace import Workspace
lazy from orchestrator.launch.pilot import Pilot
lazy from orchestrator.store import Store

Workers = Annotated[int | None, typer.Option(min=1, max=4096, help="Cores to use; by default all.")]


def run(file: CampaignFile, workers: Workers = None, overrides: Overrides = None) -> None:
    """Add a campaign and work on it here until it ends. Run again, it resumes."""
    work(*add_campaign(file, overrides), workers)


def work(workspace: Workspace, store: Store, name: str, workers: int | None) -> None:
    """Work on a campaign here until it ends, and say how it did."""
    pilot = Pilot(workspace, store, workers, name)
    with Progress(workspace, store, name) as progress:
        pilot.run(tick=progress)
    pilot.raise_problems()
    if pilot.signal:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
    conclude(workspace, store, name)
