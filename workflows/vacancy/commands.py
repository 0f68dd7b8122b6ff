"""`hexworks predict vacancies`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.common import Json, ModelChoice, Timestep, print_json
from orchestrator.errors import InputError
from workflows.vacancy import SHIPPED


def predict(
    file: Annotated[Path, typer.Argument(help="A table of x, y and msd, or a LAMMPS text dump.")],
    probe_width: Annotated[float, typer.Option(help="The probe's σ in Å, from 1 to 3.")] = 1.5,
    timestep_fs: Timestep = 1.0,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the map and the findings in this .png, .pdf or .svg file.")
    ] = None,
    model: ModelChoice = None,
    as_json: Json = False,
) -> None:
    """Find the vacancies in a probe map or a trajectory of a graphene sheet."""
    from analysis.vibration.detector import Detector
    from analysis.vibration.probe import probe_map
    from orchestrator.formats.dumps import is_dump
    from orchestrator.models import choose

    if not 1 <= probe_width <= 3:
        raise InputError("--probe-width should be from 1 to 3 Å, the range that detectors are trained on")
    if plot and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError("--plot should name a .png, .pdf or .svg file")
    detector = Detector.from_arrays(choose(model, SHIPPED / "detector.npz").arrays)
    if is_dump(file):
        from workflows.vacancy.recordings import read_recording

        recording = read_recording(file, timestep_fs)
        probe = probe_map(*recording.with_images(recording.energy), probe_width)
        drawn = detector.detect(probe)
        inside, atoms = recording.own(drawn[:, :2])
        found = drawn[inside]
        found[:, :2] -= recording.shifts[atoms[inside]]
    else:
        from workflows.vacancy.map_files import read_map

        found = drawn = detector.detect(probe := read_map(file, probe_width))
    if plot:
        from analysis.plots import panels
        from workflows.vacancy.figures import draw_map

        figure, (axes,) = panels(1, height=4.2)
        draw_map(axes, probe, drawn, None, f"{file.name}: {len(found)} vacancies")
        figure.savefig(plot, dpi=150)
    rows = [dict(zip(("x", "y", "score"), row, strict=True)) for row in found.round(3).tolist()]
    if as_json:
        return print_json({"vacancies": rows})
    print(
        f"{len(rows)} vacancies",
        *("x = {x:.2f} Å, y = {y:.2f} Å, score {score:.2f}".format(**row) for row in rows),
        sep="\n",
    )
    return None
