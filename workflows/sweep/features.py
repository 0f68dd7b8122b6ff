"""What a sweep works out from one finished run, on an MPI rank."""

import difflib
import math
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
lazy from ase.calculators.lammps import convert

from analysis import series, trajectory
from orchestrator.campaign import Run
from orchestrator.errors import InputError
from orchestrator.host import modules
from workflows.sweep.recipes import named
from workflows.sweep.step import Msd, Rdf, Step
lazy from orchestrator.engines.lammps import ScriptRun
lazy from orchestrator.engines.siesta import read_bands, read_dos
lazy from orchestrator.formats.dumps import Snapshot

Features = dict[str, Any]
MAX_MSD_VALUES = 250_000_000
MAX_CURVE_LENGTH = 2000
_CURVE_NAMES = {"rdf", "msd", "bands", "dos"}


def _curve(x: Any, y: Any, x_label: str, y_label: str) -> Features:
    return {"x": np.asarray(x), "y": np.asarray(y), "x_label": x_label, "y_label": y_label}


def _averages(finished: ScriptRun, columns: list[str], discard: float) -> Features:
    """A closing `run 0` has one line, and is passed over."""
    table = next((each for each in reversed(finished.thermo) if len(next(iter(each.values()))) > 1), {})
    found: Features = {}
    for name in columns:
        if name not in table:
            close = difflib.get_close_matches(name.capitalize(), table, n=1)
            hint = f"did you mean {close[0]}?" if close else f"it has {', '.join(table) or 'none'}"
            raise InputError(f"averages: the script's last run has no thermo column {name}; {hint}")
        try:
            average = series.average(table[name][int(discard * len(table[name])) :])
        except ValueError as error:
            raise InputError(f"averages of {name} over the last run: {error}") from None
        found |= dict(zip((f"{name}_mean", f"{name}_error", f"{name}_samples"), average, strict=True))
    return found


def _snapshots(run: Run, finished: ScriptRun, settings: Msd, discard: float) -> tuple[int, Iterator[Snapshot]]:
    """About how many frames are left after the start is discarded, and those frames."""
    name = settings.dump and named(settings.dump, run.inputs["_recipe"]["values"])
    if not name and len(finished.dumps) > 1:
        raise InputError(f"the run has the dumps {', '.join(finished.dumps)}; choose one with `dump`")
    count = sum(1 for _ in finished.dump(name))
    skipped = int(discard * count)
    return count - skipped, islice(finished.dump(name).snapshots(), skipped, None)


def _of_types(finished: ScriptRun, frame: Snapshot, types: list[str]) -> Any:
    """A type may be named by its number or its element, whichever of them the dump has."""
    chosen = np.full(len(frame.ids), not types)
    for kind in types:
        same = [
            (str(number), element) for number, element in finished.elements.items() if kind in (str(number), element)
        ]
        if not (these := np.isin(frame.types, [kind, *(name for pair in same for name in pair)])).any():
            raise InputError(
                f"types: no atom of the dump is of type {kind} (it has: {', '.join(np.unique(frame.types))})"
            )
        chosen |= these
    return chosen


def _rdf(run: Run, finished: ScriptRun, settings: Rdf, discard: float) -> Features:
    pairs, size = None, finished.dimension
    for frame in _snapshots(run, finished, settings, discard)[1]:
        if pairs is None:
            r_max = settings.r_max or trajectory.default_range(len(frame.ids), frame.cell, frame.periodic, size)
            pairs = trajectory.PairCorrelation(r_max, settings.bins, size)
            centres, neighbours = (_of_types(finished, frame, settings.types[n : n + 1]) for n in (0, 1))
        pairs.add(frame.positions, frame.cell, frame.periodic, centres, neighbours)
    if pairs is None:
        raise InputError("no frame of the dump is left; lower `discard`")
    r, g = pairs.curve()
    name, unit = ("sigma", "σ") if finished.units == "lj" else ("angstrom", "Å")
    peak = {f"rdf_peak_{name}": r[g.argmax()], "rdf_peak_height": g.max()}
    return {"rdf": _curve(r, g, f"r ({unit})", "g(r)"), **peak}


def _frame_interval(finished: ScriptRun, steps: list[int], times_ps: list[Any]) -> float:
    """In ps, or in τ for `units lj`."""
    timed = None not in times_ps
    gaps = np.diff(times_ps if timed else steps)
    if gaps.min() <= 0 or np.ptp(gaps) > 1e-4 * gaps.max():
        raise InputError(
            "the dump's frames are not evenly spaced in time. Start the dump where the run of interest does"
        )
    if timed:
        return float(gaps.mean())
    if finished.timestep is None:
        raise InputError("the script's time step varies, or cannot be told. Add `dump_modify ID time yes` to it")
    if finished.units == "lj":
        return float(gaps[0] * finished.timestep)
    return float(convert(gaps[0] * finished.timestep, "time", finished.units, "metal"))


def _msd(run: Run, finished: ScriptRun, settings: Msd, discard: float) -> Features:
    """Atoms' paths are measured from the centre of all atoms, so a drifting box does not count as diffusion."""
    count, frames = _snapshots(run, finished, settings, discard)
    paths, steps, times_ps = np.empty(0, np.float32), [], []
    for index, frame in enumerate(frames):
        if index == 0:
            start, chosen = frame.positions, _of_types(finished, frame, settings.types)
            if count * chosen.sum() * 3 > MAX_MSD_VALUES:
                raise InputError(f"over the limit of {MAX_MSD_VALUES} coordinates. Raise `discard`, or choose `types`")
            paths = np.empty((count, chosen.sum(), finished.dimension), np.float32)
        moved = (frame.positions - start)[:, : finished.dimension]
        paths[index] = (moved - moved.mean(axis=0))[chosen]
        steps.append(frame.step)
        times_ps.append(frame.time_ps)
    if len(steps) < trajectory.MIN_FRAMES:
        raise InputError(f"it needs {trajectory.MIN_FRAMES} frames, and {len(steps)} are left after `discard`")
    times = _frame_interval(finished, steps, times_ps) * np.arange(len(steps), dtype=float)
    squares = trajectory.mean_square_displacement(paths[: len(steps)])
    name, time, area = ("sigma2_per_tau", "τ", "σ²") if finished.units == "lj" else ("angstrom2_per_ps", "ps", "Å²")
    drawn = slice(0, len(steps) // 2 + 1, math.ceil(len(steps) / 2 / MAX_CURVE_LENGTH))
    return {
        "msd": _curve(times[drawn], squares[drawn], f"time ({time})", f"mean square displacement ({area})"),
        f"diffusion_{name}": trajectory.diffusion(times, squares, finished.dimension),
    }


def _of_lammps(run: Run, step: Step) -> Features:
    found: Features = {}
    if step.averages:
        found |= _averages(ScriptRun(_folder_with_output(run)), step.averages, step.discard)
    for key, analyse in (("rdf", _rdf), ("msd", _msd)):
        if (settings := step.rdf if key == "rdf" else step.msd) and run.folder:
            try:
                found |= analyse(run, ScriptRun(run.folder), settings, step.discard)  # type: ignore[arg-type]
            except ValueError as error:
                raise InputError(f"{key}: {error}") from None
    return found


def _folder_with_output(run: Run) -> Path:
    """For what stays when the bulk files are cleaned away."""
    return run.file("engine.out").parent


def _of_siesta(run: Run) -> Features:
    found: Features = {}
    if bands := read_bands(folder := _folder_with_output(run)):
        energies = (bands.energies_ev - bands.fermi_ev).transpose(1, 0, 2)
        near = np.sort(np.argsort(np.abs(energies).min(axis=(0, 1)))[:200])
        ticks, labels = [each[0] for each in bands.ticks], [each[1] for each in bands.ticks]
        path = bands.distances_per_angstrom
        found["bands"] = {
            "path": path,
            "energies_ev": energies[:, :, near].astype("f4"),
            "ticks": ticks,
            "labels": labels,
        }
    if dos := read_dos(folder):
        # One column counts one spin of two. Of four, the last two are the parts that mix the spins.
        total = dos.states_per_ev[:, :2].sum(axis=1) * (2 if dos.states_per_ev.shape[1] == 1 else 1)
        energy = "E (eV)" if dos.fermi_ev is None else "E − E_F (eV)"
        found["dos"] = _curve(dos.energies_ev - (dos.fermi_ev or 0), total, energy, "states per eV, both spins")
    return found


def _own(run: Run, function: str, taken: Mapping[str, Any]) -> Features:
    value = modules.load(function)(run)
    found = dict(value) if isinstance(value, Mapping) else {function.rpartition(":")[2]: value}
    if clashes := found.keys() & {*taken, *run.inputs, *run.result, *_CURVE_NAMES}:
        raise InputError(f"{function} gives {min(clashes)}, which the row has already. Choose another name")
    return found


def of_run(run: Run, step: Step) -> Features:
    """All that the step asks for."""
    found = _of_lammps(run, step) if step.runs_with == "lammps" else _of_siesta(run) if step.input else {}
    return found | (_own(run, step.feature, found) if step.feature else {})
