"""The vacancy study: LAMMPS on defective sheets, the paper's classifier, and a probe-map detector."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from analysis.vibration.statistics import summarise
from orchestrator.campaign import Campaign, Ingested, Job, Run
from orchestrator.engines.lammps import Lammps, Trajectory
from workflows.vacancy import SHIPPED, dynamics
from workflows.vacancy.parameters import VacancyParameters
from workflows.vacancy.sheets import PERIOD, marks, sheet
lazy from orchestrator.dataset import Dataset
lazy from orchestrator.models import Model
lazy from workflows.vacancy import figures, recordings, scores, training

_FRAMES_AT_ONCE = 1000


def _without_stretch(parameters: dict[str, Any]) -> dict[str, Any]:
    """A campaign that was stored before there was a `stretch` had none."""
    return {"stretch": False, **parameters}


class VacancyCampaign(Campaign[VacancyParameters]):
    """After Zheng et al., Nanomaterials 11, 2341 (2021)."""

    parameter_type = VacancyParameters
    published = SHIPPED / "sheets.jsonl.gz"
    migrations = (_without_stretch,)

    def jobs(self) -> Iterator[Job]:
        """A sheet's defects and seed follow from its set's description and its index there."""
        p = self.parameters
        described = Counter[str]()
        for name, sheets in p.sheets.items():
            common: dict[str, Any] = {"protocol": sheets.protocol or p.protocol}
            common["sample_ps"] = sheets.sample_ps or p.sample_ps
            common |= sheets.model_dump(include={"rows", "columns", "outline", "defect"})
            description = repr(
                [sorted(common.items()), sheets.min_defects, sheets.max_defects, name.startswith("test")]
            )
            stretch = p.stretch if sheets.stretch is None else sheets.stretch
            # Sets that differ only in name must not get the same sheets.
            alike = described[f"{description}{stretch}"]
            described[f"{description}{stretch}"] += 1
            if alike:
                description += str(alike)
            common |= {"temperature_k": p.temperature_k, "timestep_fs": sheets.timestep_fs or p.timestep_fs}
            common["stretch"] = stretch
            if p.strain != dynamics.STRAIN:
                common["strain"] = p.strain
            if p.potential != "airebo":
                common["potential"] = dynamics.FITTED if p.potential == "fitted" else p.potential
                common["pair_style"] = p.pair_style
            geometry = sheet(sheets.rows, sheets.columns, sheets.outline)
            for index in range(sheets.count):
                rng = np.random.default_rng([p.seed, zlib.crc32(description.encode()), index])
                count = int(rng.integers(sheets.min_defects, sheets.max_defects + 1))
                own = {"defects": count, "sites": geometry.random_defects(sheets.defect, count, rng)}
                yield Job({**common, **own, "seed": int(rng.integers(1, 900_000_000))}, name)

    calculation = staticmethod(dynamics.calculation)

    @staticmethod
    def features(run: Run) -> dict[str, Any]:
        """Each vibrating atom's statistics, and where the defects and the region's corners ended up."""
        trajectory, geometry = Trajectory.read(run.folder or Path()), dynamics.sheet_of(run.inputs)
        frames = trajectory.positions
        summary = summarise(frames[start : start + _FRAMES_AT_ONCE] for start in range(0, len(frames), _FRAMES_AT_ONCE))
        defect, sites = run.inputs["defect"], run.inputs["sites"]
        built = geometry.atoms(defect, sites).positions[:, :2]
        # Each missing atom is a vacancy, and so is one that came off during the run.
        places = geometry.centres(marks(defect, sites))
        places = np.vstack([places, built[run.result["removed_atoms"]]])
        # The paper measures a sheet's width along one row, and rows are staggered by half a period.
        corners = np.array([[PERIOD / 4, 0], geometry.extent - [PERIOD / 4, 0]]) + built[trajectory.atoms].min(
            axis=0
        ) * (geometry.outline == "drum")
        before, after = built[trajectory.atoms], summary["positions"].astype(float)
        scale = ((before - before.mean(axis=0)) * after).mean(axis=0) / before.var(axis=0)
        moved = [(each - before.mean(axis=0)) * scale + after.mean(axis=0) for each in (places, corners)]
        return {**summary, "vacancies": moved[0], "region": moved[1], "mean_variance": float(summary["energy"].mean())}

    def train(self, data: Dataset) -> list[Model]:
        """Our detector, and the paper's method beside its control."""
        return training.train(self.parameters, data)

    def figures(self, data: Dataset, models: list[Model]) -> Iterable[tuple[str, Figure]]:
        """The paper's six figures, and our detector's."""
        return figures.all_figures(data, models)

    def tables(self, data: Dataset, models: list[Model]) -> Iterable[tuple[str, list[dict[str, object]]]]:
        """The scores."""
        return scores.tables(models)

    def methods(self) -> str:
        """For the report."""
        p = self.parameters
        forces = {
            "airebo": "AIREBO (Stuart, Tutein and Harrison, J. Chem. Phys. 112, 6472, 2000)",
            "fitted": "the linear atomic cluster expansion that ships with hexworks, fitted to SIESTA",
        }.get(str(p.potential), f"pair_style {p.pair_style} and {Path(p.potential).name}")
        sets: dict[str, list[str]] = {}
        for name, sheets in p.sheets.items():
            stretch = p.stretch if sheets.stretch is None else sheets.stretch
            preparation = (
                "25 ps of NPT and 10 ps of stretching, with a 1 fs step"
                if (sheets.protocol or p.protocol) == "paper"
                else f"a short Langevin warm-up {'and stretch' if stretch else 'at the strained lattice'}, "
                f"with a {sheets.timestep_fs or p.timestep_fs:g} fs step"
            )
            if sheets.count:
                sets.setdefault(f"{sheets.sample_ps or p.sample_ps:g} ps after {preparation}", []).append(name)
        recorded = "; ".join(f"for {how} ({', '.join(names)})" for how, names in sets.items())
        return (
            "Graphene sheets in a frozen frame were simulated after Zheng et al., Nanomaterials 11, 2341 (2021), in "
            f"LAMMPS (Thompson et al., Comput. Phys. Commun. 271, 108171, 2022) with {forces}, at "
            f"{p.temperature_k:g} K and {100 * p.strain:g}% biaxial strain. z was recorded every 50 fs in the NVT "
            f"ensemble, {recorded}. Any ingested runs keep their own conditions. "
            "The paper's method sums spectral energies over cells for logistic regression. Such sums also "
            "count atoms, so it is shown beside a control in which every atom has the same energy. TA is the share "
            "of all queries that it answers rightly, TPR of those with a vacancy, and TNR of those without. Our "
            "detector sees only a Gaussian-weighted mean of the atoms' variances, which holds no count. A defect is "
            "found if a report of its kind lies within 1.42 Å of it, matched one to one. Test sheets had no part in "
            "training or in any choice. Jobs ran under FireWorks (Jain et al., Concurrency Computat. 27, 5037, 2015) "
            "and custodian, through hexworks."
        )

    @staticmethod
    def ingest(path: Path, timestep_fs: float) -> Ingested | None:
        """A text dump of a sheet. Its vacancies are read from the holes in its lattice."""
        return recordings.ingest(path, timestep_fs)

    @classmethod
    def trial(cls) -> Lammps:
        """Half a picosecond of 18 vibrating atoms."""
        tiny = {"protocol": "fast", "rows": 6, "columns": 3, "outline": "rectangle", "defect": "vacancy", "sites": []}
        return dynamics.calculation({**tiny, "sample_ps": 0.5, "timestep_fs": 2.0, "temperature_k": 300.0, "seed": 1})
