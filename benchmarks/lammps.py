"""The fast protocol beside the paper's: cost, and whether the statistics agree."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from analysis.vibration.statistics import power_spectrum, summarise
from benchmarks.common import Row, scratch, timed
from orchestrator.engines.calculation import Attempt
from orchestrator.engines.lammps import Trajectory
from orchestrator.host.site import Site
from workflows.vacancy import dynamics

BANDS_THZ = (0, 1, 2, 4, 7, 10.01)
NAMES = ["core-s", "variance", "step", "contrast of variance", "contrast of step"] + [
    f"power {low}-{high:.0f} THz" for low, high in pairwise(BANDS_THZ)
]


def measure(protocol: str, rows: int, columns: int, seed: int) -> list[float]:
    """The quantities in NAMES, for 30 ps of a sheet whose vacancies are the same for every seed."""
    places = [(0.27, 0.27), (0.27, 0.73), (0.5, 0.5), (0.73, 0.27), (0.73, 0.73)][: 1 + 4 * (rows > 20)]
    sites = [[int(up * rows) * columns + int(across * columns)] for up, across in places]
    inputs = {"protocol": protocol, "rows": rows, "columns": columns, "outline": "rectangle", "seed": seed}
    inputs |= {"defect": "vacancy", "sites": sites, "temperature_k": 300.0, "sample_ps": 30.0, "timestep_fs": 2.0}
    inputs["stretch"] = True
    with scratch() as folder:
        with timed() as cost:
            dynamics.calculation(inputs).run(Attempt(folder / "1", Site()))
        trajectory = Trajectory.read(folder / "1")
        summary = summarise([trajectory.positions])
        power = power_spectrum(np.array(trajectory.positions[:, :, 2], dtype=float)).mean(axis=1)
    sheet = dynamics.sheet_of(inputs)
    plane = sheet.atoms("vacancy", sites).positions[trajectory.atoms, :2]
    distance = np.linalg.norm(plane[:, None] - sheet.centres(sites), axis=2).min(axis=1)
    near, ring = distance < 1.6, (distance > 4) & (distance < 6)
    frequencies = np.fft.rfftfreq(len(trajectory.positions), dynamics.FRAME_FS / 1e3)
    return [
        cost.cpu,
        *(summary[name].mean() for name in ("energy", "step")),
        *(summary[name][near].mean() / summary[name][ring].mean() for name in ("energy", "step")),
        *np.histogram(frequencies, BANDS_THZ, weights=power)[0],
    ]


def run(quick: bool) -> Iterator[Row]:
    """One 60-atom sheet, or four of the paper's small sheets, under each protocol."""
    rows, columns, seeds = (10, 6, 1) if quick else (38, 19, 4)
    table = np.array(
        [[measure(protocol, rows, columns, seed) for protocol in ("fast", "paper")] for seed in range(1, seeds + 1)]
    )
    fast, paper = table.mean(axis=0)
    if seeds > 1:
        errors = table.std(axis=0, ddof=1) / np.sqrt(seeds)
        for name, *figures in zip(NAMES, paper, errors[1], fast, errors[0], strict=True):
            print("{}: paper {:.4g} ± {:.2g}, fast {:.4g} ± {:.2g}".format(name, *figures))
    yield Row(f"MD of {rows * columns} atoms, 30 ps sampled", "core-s", "the paper's protocol", paper[0], fast[0])
