from typing import Annotated

import typer

from orchestrator.cli.common import OptionalName, conclude, connect
from orchestrator.cli.progress import Progress
lazy from orchestrator.launch import feeder


def feed(
    name: OptionalName = None,
    allocations: Annotated[int, typer.Option(min=1, help="The most SLURM jobs to have at once.")] = 4,
) -> None:
    """Keep SLURM's queue supplied with pilots until the campaigns end."""
    workspace, store = connect(patient=True)
    with Progress(workspace, store, name) as progress:
        feeder.Feeder(workspace, store, name, allocations).run(progress)
    conclude(workspace, store, name)
