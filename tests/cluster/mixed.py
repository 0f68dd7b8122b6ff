"""A campaign of every shape of job. Each rank notes where it is, and which GPUs it sees."""

from dataclasses import replace

from ase.build import bulk, molecule

from orchestrator.campaign import Campaign, Job, Resources
from orchestrator.engines.command import Command
from orchestrator.engines.lammps import Lammps, Potential, Stage
from orchestrator.engines.siesta import boxed
from workflows.gap.campaign import GapCampaign
from workflows.selftest import SelftestParameters

ASKS = {
    "siesta": Resources(cores=2, memory_gb=1),
    "wide": Resources(cores=8, nodes=2, gpus=1),
    "gpu": Resources(gpus=1),
    "single": None,
}


class Mixed(Campaign):
    parameter_type = SelftestParameters

    def jobs(self):
        count, seconds = self.parameters.jobs, self.parameters.seconds
        counts = {"siesta": max(2, count // 4), "wide": 1, "gpu": count, "single": 3 * count}
        for role, number in counts.items():
            for index in range(number):
                yield Job({"shape": role, "index": index, "seconds": seconds * (1 + index % 3 / 4)}, role)

    def resources_of(self, job):
        return ASKS[job.role]

    def calculation(self, inputs):
        if inputs["shape"] == "siesta":
            return replace(GapCampaign.trial(), atoms=boxed(molecule("CH4"), 5 + inputs["index"] / 10, 40), start=None)
        if inputs["shape"] == "wide":
            argon = Potential(pair_style="lj/cut 6", pair_coeff="* * 0.0104 3.4")
            return Lammps(bulk("Ar", cubic=True) * 4, argon, 2.0, [Stage(["mobile nve"], duration_ps=0.02)])
        words = ["witness", "sh", "-c", f"sleep {inputs['seconds']}", inputs["shape"], str(inputs["index"])]
        return Command(words, {}, {})
