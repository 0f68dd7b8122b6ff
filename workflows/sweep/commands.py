"""`hexworks sweep`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.cli.run import Workers, work
lazy from orchestrator.cli.add import add_loaded
lazy from orchestrator.host.files import write_atomically
lazy from orchestrator.host.workspace import Workspace
lazy from orchestrator.lifecycle import definition
lazy from orchestrator.lifecycle.campaign_file import from_spec
lazy from orchestrator.validation import parse_yaml
lazy from workflows.sweep import own_file
lazy from workflows.sweep.step import engine_of, name_of

SOURCE = "hexworks sweep"


def sweep(
    file: Annotated[Path, typer.Argument(metavar="INPUT", help="A LAMMPS script, or a SIESTA file that ends in .fdf.")],
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=V1,V2,...", help="A key's values. FIRST..LAST..STEP is a range.")
    ] = None,
    points: Annotated[Path | None, typer.Option(help="A CSV file, with a column for each key.")] = None,
    structures: Annotated[Path | None, typer.Option(help="A folder of structures, to replace the input's own.")] = None,
    files: Annotated[
        list[str] | None, typer.Option("--file", help="A further file that the input reads, from the input's folder.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The campaign's name; by default from the input's.")] = None,
    workers: Workers = None,
    run: Annotated[bool, typer.Option(help="With --no-run, only check the sweep and write its file.")] = True,
) -> None:
    """Run your own input at every combination of values, and write workflows/NAME.yaml."""
    workspace = Workspace.find()
    root, name = workspace.root, name_of(file.name) if name is None else name
    step: dict[str, Any] = {"input": own_file.place(file, root)}
    if files:
        step["files"] = files
    parameters = {
        "name": name,
        "vary": own_file.varied(vary or []),
        "points": points and own_file.place(points, root),
        "structures": structures and own_file.place(structures, root),
        "steps": [step],
    }
    text = own_file.text_of(parameters, engine_of(file))
    loaded = from_spec(parse_yaml(text, SOURCE)["spec"], SOURCE, workspace, [root])
    own_file.refuse_if_not_ours(target := root / "workflows" / f"{name}.yaml", root)
    if run:
        workspace, store, name = add_loaded(loaded)
    else:
        definition.check(loaded)
    target.parent.mkdir(exist_ok=True)
    write_atomically(target, text.encode())
    print(f"Wrote {target.relative_to(root)}", flush=True)
    if run:
        work(workspace, store, name, workers)
