"""`hexworks predict vacancies`."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.common import Json, ModelChoice, Timestep, choose_model, print_json
from orchestrator.errors import InputError
from workflows.vacancy import SHIPPED
lazy from analysis.plots import panels
lazy from analysis.vibration.detector import KINDS, VACANCY, Detector
lazy from analysis.vibration.familiarity import Texture
lazy from analysis.vibration.probe import probe_map
lazy from orchestrator.formats.dumps import is_dump
lazy from orchestrator.formats.frames import reader_of
lazy from workflows.vacancy.figures import draw_map
lazy from workflows.vacancy.map_files import read_map
lazy from workflows.vacancy.recordings import read_recording


def predict(
    file: Annotated[Path, typer.Argument(help="A table of x, y and msd, a LAMMPS dump, or a folder of frames.")],
    probe_width: Annotated[float, typer.Option(help="The probe's σ in Å, from 1 to 3.")] = 1.5,
    timestep_fs: Timestep = 1.0,
    types: Annotated[str, typer.Option(help="The atom types or elements of a dump's sheet, such as 1,2.")] = "",
    sheet: Annotated[int | None, typer.Option(min=1, help="Which of a dump's sheets, counted from the lowest.")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the map and the findings in this .png, .pdf or .svg file.")
    ] = None,
    model: ModelChoice = None,
    as_json: Json = False,
) -> None:
    """Find the vacancies and Stone-Wales defects in a probe map or a trajectory of a graphene sheet."""
    if not 1 <= probe_width <= 3:
        raise InputError("--probe-width should be from 1 to 3 Å, the range that detectors are trained on")
    if plot and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError("--plot should name a .png, .pdf or .svg file")
    detector = Detector.from_arrays(choose_model(model, SHIPPED / "detector.npz").arrays)
    weakness = None
    if reader_of(file) or is_dump(file):
        recording = read_recording(file, timestep_fs, types.replace(",", " ").split(), sheet)
        probe = probe_map(*recording.with_images(recording.energy), probe_width)
        drawn = detector.defects(probe)
        if recording.has_free_edges:
            weakness = "the sheet has free edges, whose flapping hides vacancies, above all within 2.5 Å of them"
            drawn = drawn[~recording.on_free_edge(drawn[:, :2])]
        found = drawn[recording.own(drawn[:, :2])]
        found[:, :2] = recording.in_the_box(found[:, :2])
    else:
        if types or sheet:
            raise InputError(f"{file}: --types and --sheet pick the sheet in a dump, and this is no dump")
        found = drawn = detector.defects(probe := read_map(file, probe_width))
    if (texture := Texture.of(probe)).faint:
        weakness = "it is almost flat, as when a drift, a slow ripple or an offset is common to all atoms"
    rows = [dict(zip(("x", "y", "score"), row, strict=True)) for row in found[:, :3].round(3).tolist()]
    kinds = found[:, 3].astype(int)
    vacancies = [row for row, kind in zip(rows, kinds, strict=True) if kind == VACANCY]
    others = [row | {"kind": KINDS[kind]} for row, kind in zip(rows, kinds, strict=True) if kind != VACANCY]
    # What is found in a weak map is still there, but to find nothing in one says nothing.
    doubt = (weakness or texture.fault) if texture.fault or not vacancies else None
    if plot:
        figure, (axes,) = panels(1, height=4.2)
        verdict = "cannot tell" if doubt else f"{len(vacancies)} vacancies"
        draw_map(axes, probe, drawn[:0] if doubt else drawn, None, f"{file.name}: {verdict}")
        figure.savefig(plot, dpi=150)
    if doubt:
        raise InputError(
            f"{file}: cannot tell whether there are vacancies. The map is unlike any that the detector learnt from: "
            f"{doubt}. --plot draws it"
        )
    if weakness:
        typer.echo(f"warning: {file}: there may be more vacancies than the map shows: {weakness}", err=True)
    if as_json:
        return print_json({"vacancies": vacancies, "other_defects": others})
    place = "x = {x:.2f} Å, y = {y:.2f} Å, score {score:.2f}"
    print(f"{len(vacancies)} vacancies", *map(place.format_map, vacancies), sep="\n")
    if others:
        print(f"{len(others)} other defects", *map(("{kind}: " + place).format_map, others), sep="\n")
    return None
