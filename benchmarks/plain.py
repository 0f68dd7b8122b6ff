"""The peer of a whole campaign: stock FireWorks and custodian, which looks at a run only once it has ended.

One workflow holds a Firework for each sheet, and a last one that trains. LAMMPS writes a text dump, which ASE reads.
"""

import subprocess
from pathlib import Path

import ase.io
import numpy as np
from custodian.custodian import Custodian, ErrorHandler, Job
from fireworks import FileWriteTask, FiretaskBase, Firework, FWAction, Workflow, explicit_serialize
from monty.json import MSONable


class LammpsJob(Job, MSONable):
    def __init__(self, command: list[str]) -> None:
        self.command = command

    def setup(self, directory: str = "./") -> None:
        """FireWorks has written the input."""

    def run(self, directory: str = "./") -> subprocess.Popen[bytes]:
        return subprocess.Popen([*self.command, "-in", "in.lammps", "-screen", "none"], cwd=directory)

    def postprocess(self, directory: str = "./") -> None:
        """The next Firetask reads the output."""


class LostAtoms(ErrorHandler, MSONable):
    def check(self, directory: str = "./") -> bool:
        return "Lost atoms" in Path(directory, "log.lammps").read_text()

    def correct(self, directory: str = "./") -> dict[str, object]:
        """No sheet of the benchmark blows up, so one that did should stop it."""
        return {"errors": ["lost atoms"], "actions": None}


@explicit_serialize
class RunSheet(FiretaskBase):
    def run_task(self, fw_spec: dict) -> FWAction:
        Custodian([LostAtoms()], [LammpsJob(self["command"])], max_errors=5).run()
        frames = np.array([atoms.positions for atoms in ase.io.read("dump", ":", "lammps-dump-text")])
        z = frames[:, :, 2] - frames[:, :, 2].mean(axis=0)
        energy = (np.abs(np.fft.fft(z, axis=0)) ** 2).sum(axis=0) / len(z) ** 2
        sheet = {"positions": frames.mean(axis=0)[:, :2].tolist(), "energy": energy.tolist(), **self["known"]}
        return FWAction(mod_spec=[{"_push": {"sheets": sheet}}])


@explicit_serialize
class Train(FiretaskBase):
    def run_task(self, fw_spec: dict) -> FWAction:
        from analysis.vibration import paper
        from analysis.vibration.cells import SheetData

        sets: dict[str, list[SheetData]] = {"train": [], "test": []}
        for sheet in fw_spec["sheets"]:
            arrays = (np.array(sheet[key]) for key in ("positions", "energy", "vacancies", "region"))
            sets[sheet["role"]].append(SheetData(*arrays))
        weights = paper.analyse(sets["train"], sets["test"], self["mesh"], [0.5, 1, 2], 0)[1]
        variance = np.mean([np.mean(sheet["energy"]) for sheet in fw_spec["sheets"]])
        return FWAction(stored_data={"weights": weights.tolist(), "mean_variance": variance})


def workflow(sheets: list[tuple[dict[str, str], dict]], command: list[str], mesh: int) -> Workflow:
    """`sheets` has each one's input files by name, and its role, vacancies and region."""
    runs = [
        Firework(
            [
                FileWriteTask(files_to_write=[{"filename": name, "contents": text} for name, text in files.items()]),
                RunSheet(command=command, known=known),
            ]
        )
        for files, known in sheets
    ]
    return Workflow([*runs, Firework(Train(mesh=mesh), parents=runs, name="train")])
