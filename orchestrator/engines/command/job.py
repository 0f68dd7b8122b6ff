"""The custodian job that runs a command. Nothing is known about the program, so nothing is corrected."""

from pathlib import Path
from typing import Any

from orchestrator.engines.command.inputs import STRUCTURE
from orchestrator.engines.supervision import EngineJob
from orchestrator.host.files import stamp


class CommandJob(EngineJob[Any]):
    """An interrupted command starts again from the beginning."""

    def write_inputs(self) -> list[str]:
        """Copy its files, and return all its words."""
        command = self.calculation
        for name, source in command.files.items():
            self.stage(source, name)
            # A stored copy has the mode of the first file with that content, so any of them may be a program.
            target = self.folder / name
            mode = target.stat().st_mode
            target.chmod(mode | (mode & 0o444) >> 2)
            self._staged[target] = stamp(target)
        if command.atoms is not None:
            command.atoms.write(self.folder / STRUCTURE, format="extxyz")
        return [str(command.installed_program() or Path(self.folder, command.words[0])), *command.words[1:]]

    def checkpoint(self) -> None:
        """It has none."""

    def error(self) -> None:
        """Its last lines must do."""
