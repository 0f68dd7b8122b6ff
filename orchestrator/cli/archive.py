from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.common import connect
lazy from orchestrator.results.archive import write


def archive(
    names: Annotated[list[str], typer.Argument(help="The campaigns.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .jsonl.gz file, which is added to if it exists.")],
) -> None:
    """Save finished jobs and their features in a file that a campaign's `load` parameter takes."""
    print(f"{output} holds {write(connect(writing=False)[1], names, output)} jobs")
