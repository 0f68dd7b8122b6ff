from __future__ import annotations

import sys
from typing import Annotated

import typer

from orchestrator.cli.add import add_campaign
from orchestrator.cli.common import CampaignFile, Overrides, conclude
from orchestrator.cli.progress import Progress

Workers = Annotated[int | None, typer.Option(min=1, max=4096, help="Cores to use; by default all.")]


def run(file: CampaignFile, workers: Workers = None, overrides: Overrides = None) -> None:
    """Add a campaign and work on it here until it ends. Run again, it resumes."""
    from orchestrator.launch.pilot import Pilot

    workspace, store, name = add_campaign(file, overrides)
    pilot = Pilot(workspace, store, workers, name)
    with Progress(store, name) as progress:
        pilot.run(tick=progress)
    pilot.raise_problems()
    if pilot.signal:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
    conclude(workspace, store, name)
