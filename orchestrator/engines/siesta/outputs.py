"""Reading whole SIESTA runs, ours or anyone's, of versions 2.6 to 5."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.engines.siesta import quantities, spectra
from orchestrator.engines.siesta.quantities import read_text
from orchestrator.errors import InputError
from orchestrator.formats.compressed import plain_name

_FERMI_TOLERANCE_EV = 1e-3


@dataclass(frozen=True)
class SiestaRun:
    """A converged run. What only the output file can tell is None for a lone .EIG file."""

    gap_ev: float | None
    """Zero for a metal. With a fixed spin, the smaller of the two spins' gaps. None without an empty level."""
    levels_ev: list[float]
    """Up to four levels on each side of the gap, for a run at one k-point without spin."""
    fermi_ev: float | None
    electrons: float | None
    scf_steps: int | None
    """Of the last geometry."""
    version: str | None
    settings: dict[str, Any] | None
    eigenvalue_file: Path | None
    energy_ev: float | None
    max_force_ev_per_angstrom: float | None
    moment_bohr: float | None
    relaxed: bool | None
    """Whether a relaxation met its tolerances. None for any other run."""


def _is_output(path: Path) -> bool:
    try:
        return "WELCOME TO SIESTA" in read_text(path, 16_384)
    except InputError:
        return False


def _is_eigenvalues(path: Path) -> bool:
    return plain_name(path).name.upper().endswith(".EIG")


def _stem(path: Path) -> str:
    return plain_name(path).stem


def find_files(path: Path) -> tuple[Path | None, Path | None]:
    """The .EIG file and the output file of the run that `path` names: a folder, or either file."""
    folder = path if path.is_dir() else path.parent
    files = sorted(each for each in folder.iterdir() if each.is_file())
    eigenvalues = list(filter(_is_eigenvalues, files))
    outputs = [each for each in files if each not in eigenvalues and _is_output(each)]
    labelled = set(map(_stem, eigenvalues))
    eigenvalues, outputs = ([path] if path in each else each for each in (eigenvalues, outputs))
    if eigenvalues and outputs:
        labels = {each: quantities.label(read_text(each, 2**24)) for each in outputs}
        pairs = [(eig, out) for eig in eigenvalues for out in outputs if labels[out] == _stem(eig)]
        pairs = pairs or [(eig, out) for eig in eigenvalues for out in outputs if _stem(out) == _stem(eig)]
        if pairs:
            eigenvalues, outputs = (sorted(set(each)) for each in zip(*pairs, strict=True))
        elif path in outputs:
            eigenvalues = eigenvalues[:1] if len(eigenvalues) == 1 and labels[path] not in labelled else []
        else:  # Files get renamed, but an output is never taken from the run that it plainly belongs to.
            outputs = [out for out in outputs if labels[out] not in labelled]
    if len(eigenvalues) > 1 or len(outputs) > 1:
        names = ", ".join(each.name for each in (eigenvalues if len(eigenvalues) > 1 else outputs)[:5])
        raise InputError(f"{folder} holds several SIESTA runs ({names}); give the path of one of those files")
    return next(iter(eigenvalues), None), next(iter(outputs), None)


def is_run(path: Path) -> bool:
    """Whether `path` looks like a SIESTA run, finished or not."""
    return any(find_files(path)) if path.is_dir() else _is_eigenvalues(path) or _is_output(path)


def read_run(path: Path) -> SiestaRun:
    """Read a run, or raise InputError with the reason why it is no result."""
    eigenvalue_file, output_file = find_files(path)
    if not eigenvalue_file and not output_file:
        raise InputError(f"{path}: there is no .EIG file and no output of SIESTA; keep those that it writes")
    output = read_text(output_file) if output_file else ""
    if output_file and (reason := quantities.why_unfinished(output)):
        raise InputError(f"{output_file}: {reason}, so it gives no result")
    fermi, electrons = quantities.fermi_ev(output), quantities.stated("Total number of electrons", output)
    settings = quantities.settings(output) if output else None
    gap, around = None, list[float]()
    if eigenvalue_file:
        printed = fermi
        fermi, levels, spin = spectra.read_eigenvalues(eigenvalue_file)
        if printed is not None and abs(printed - fermi) > _FERMI_TOLERANCE_EV:
            raise InputError(
                f"{output_file} has a Fermi level of {printed:.3f} eV, and {eigenvalue_file.name} one of "
                f"{fermi:.3f} eV, so they are from different runs; keep each run in a folder of its own"
            )
        gap, around = _gap(levels, spin, fermi, electrons, output)
        settings = settings and settings | {"spin_components": spin}
    return SiestaRun(
        gap_ev=gap,
        levels_ev=around,
        fermi_ev=fermi,
        electrons=electrons,
        scf_steps=len(quantities.scf_rows(output)) or None,
        version=quantities.last(
            r"(?i)^ *(?:Siesta Version *:|Version +:|SIESTA(?= \d)) *(?:siesta-)?(\S+)", output[:4000]
        ),
        settings=settings,
        eigenvalue_file=eigenvalue_file,
        energy_ev=quantities.energy_ev(output),
        max_force_ev_per_angstrom=quantities.max_force_ev_per_angstrom(output),
        moment_bohr=quantities.moment_bohr(output),
        relaxed=quantities.is_relaxed(output),
    )


def _gap(
    levels: spectra.Array, spin: int, fermi: float, electrons: float | None, output: str
) -> tuple[float | None, list[float]]:
    """Levels are filled by counting electrons, since smearing may put the Fermi level on either side of one."""
    if spin == 2 and electrons and quantities.spin_is_fixed(output):
        if (moment := quantities.moment_bohr(output)) is None:
            return None, []
        gaps = [spectra.gap_ev(levels[:, side], (electrons + sign * moment) / 2) for side, sign in enumerate([1, -1])]
        return min((each for each in gaps if each is not None), default=None), []
    both = np.sort(levels.reshape(len(levels), -1))
    filled = electrons / (2 if spin == 1 else 1) if electrons else float((both < fermi).sum(axis=1).mean())
    gap, top = spectra.gap_ev(both, filled), round(filled)
    reach = min(4, top, both.shape[1] - top) if gap is not None and filled == top and spin == len(both) == 1 else 0
    return gap, both[0, top - reach : top + reach].round(6).tolist()
