"""Any other program, started without a shell."""

from orchestrator.engines.command.calculation import Command
from orchestrator.engines.command.inputs import STRUCTURE, split

__all__ = ["STRUCTURE", "Command", "split"]
