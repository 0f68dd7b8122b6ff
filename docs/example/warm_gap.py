"""How heat moves ethylene's gap: LAMMPS shakes it, SIESTA takes snapshots, and a line is fitted."""

from ase import Atoms
from ase.build import molecule
from pydantic import Field

from orchestrator.campaign import Campaign, Job, Parameters
from orchestrator.engines.lammps import AIREBO, Lammps, Stage, Trajectory
from orchestrator.engines.siesta import Siesta, boxed
from orchestrator.models import Model
from workflows import PSEUDOPOTENTIALS


class WarmGapParameters(Parameters):
    temperatures_k: list[float] = Field([300, 900, 600], min_length=2)  # The last is held out.
    duration_ps: float = Field(2, ge=1)


class WarmGap(Campaign):
    parameter_type = WarmGapParameters

    def jobs(self):
        *known, held_out = self.parameters.temperatures_k
        for kelvin in [*known, held_out]:
            inputs = {"temperature_k": kelvin, "duration_ps": self.parameters.duration_ps}
            yield Job(inputs, role="md_test" if kelvin == held_out else "md")

    def calculation(self, inputs):
        if "positions" in inputs:
            return Siesta(boxed(Atoms("C2H4", inputs["positions"]), 6, 60), PSEUDOPOTENTIALS, "SZ", mesh_cutoff_ry=60)
        kelvin, picoseconds = inputs["temperature_k"], inputs["duration_ps"]
        bath = ["mobile nve", f"mobile langevin {kelvin} {kelvin} 0.1 {self.parameters.seed + 1} zero yes"]
        return Lammps(molecule("C2H4"), AIREBO, 0.5, [Stage(bath, picoseconds, sample_fs=250 * picoseconds)])

    def then(self, run):
        if run.role.startswith("md"):
            for frame in Trajectory.read(run.folder).positions:
                yield Job({"positions": frame}, role="test" if run.role == "md_test" else "train")

    def features(self, run):
        if "positions" not in run.inputs:
            return {}
        atoms = Atoms("C2H4", run.inputs["positions"])
        return {"bond_angstrom": atoms.get_distance(0, 1), "gap_ev": run.result["gap_ev"]}

    def train(self, data):
        from sklearn.linear_model import LinearRegression

        def table(role):
            rows = [sample.features for sample in data.samples(role)]
            return [[row["bond_angstrom"]] for row in rows], [row["gap_ev"] for row in rows]

        line, (bonds, gaps) = LinearRegression().fit(*table("train")), table("test")
        error = abs(line.predict(bonds) - gaps).mean()
        summary = f"{line.coef_[0]:.1f} eV for each Å of the C=C bond; held-out MAE {error:.2f} eV"
        return [Model("line", summary, {"mae_ev": error}, {"slope": line.coef_, "intercept": line.intercept_})]
