"""How an engine runs under custodian: the parts that do not depend on the engine."""

import contextlib
import errno
import json
import logging
import os
import re
import shutil
import stat
import subprocess
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import custodian.custodian as custodian

from orchestrator.engines.calculation import Attempt, ExternalCalculation
from orchestrator.engines.scratch import Saves
from orchestrator.errors import CalculationError, InterruptionError
from orchestrator.host.files import make_durable, stamp, write_atomically
from orchestrator.host.placement import Placement
from orchestrator.host.process import Guarded, last_lines

OUTPUT = "engine.out"
_STATE = "corrections.json"
_POLL_SECONDS = 0.05
_POLLS_PER_CHECK = 20
_CANNOT_START = (126, 127)

# Corrections go to the database. Without a handler, logging would also print each one.
logging.getLogger("custodian").addHandler(logging.NullHandler())


class Logged:
    """custodian writes its objects to custodian.json, where the name is enough."""

    def as_dict(self) -> dict[str, str]:
        """The object's entry in the log."""
        return {"name": type(self).__name__}


class _Engine(Guarded):
    """An engine whose `poll` does the waiting, which custodian would do in a sleep that its end cannot cut short."""

    def __init__(self, *arguments: Any, meanwhile: Callable[[], None]) -> None:
        self._ended, self._meanwhile = threading.Event(), meanwhile
        super().__init__(*arguments)
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        with contextlib.suppress(ChildProcessError):
            os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        self._ended.set()

    def poll(self) -> int | None:
        """The exit status, as soon as there is one, or None after a short wait."""
        if not self._ended.wait(_POLL_SECONDS):
            self._meanwhile()
        if (status := super().poll()) in _CANNOT_START:
            raise InterruptionError(f"the engine could not be started here (exit status {status})", planned=False)
        return status


class EngineJob[C: ExternalCalculation](Logged, custodian.Job):
    """Runs one calculation in its attempt's folder, from the last checkpoint of any attempt.

    `controls` holds the numerical choices that handlers may change. None of them is physics.
    """

    carried: Sequence[str] = ()
    """Patterns of the files that let a new attempt go on from an earlier one."""
    scratch: Sequence[str] = ()
    """Patterns of our own files that a finished job drops. It keeps all others, bar unchanged staged copies."""
    environment: ClassVar[Mapping[str, str]] = {}

    def __init__(self, calculation: C, attempt: Attempt, controls: dict[str, Any]) -> None:
        self.calculation, self.attempt, self.controls = calculation, attempt, controls
        self.folder = attempt.folder
        self.work = attempt.folder
        """Where the engine starts: the attempt's folder, or one inside it."""
        self.process: Guarded | None = None
        self.answer: Callable[[], bytes] | None = None
        """For a run that reads its standard input as it goes: whatever it waits for now."""
        self._staged: dict[Path, tuple[int, ...]] = {}
        self._saves = Saves(attempt.home) if attempt.home else None

    @abstractmethod
    def write_inputs(self) -> list[str]:
        """Write the engine's input for the present controls and checkpoint; return its arguments."""

    @abstractmethod
    def checkpoint(self) -> object:
        """A value that changes with each complete checkpoint, or None if there is none."""

    @abstractmethod
    def error(self) -> str | None:
        """The engine's own words about why it stopped."""

    def output(self) -> str:
        """What the engine has printed in this run."""
        return output_in(self.folder)

    def progress(self) -> object:
        """A value that changes for as long as the engine gets on with its work."""
        return (self.folder / OUTPUT).stat().st_size

    def message(self) -> str:
        """The engine's error, or else its last lines and exit status."""
        status = self.process.returncode if self.process else None
        return self.error() or f"{last_lines(self.folder / OUTPUT)}\n(exit status {status})".strip()

    def files(self, patterns: Sequence[str]) -> list[Path]:
        """The files of this attempt that match."""
        return [path for pattern in patterns for path in self.folder.glob(pattern)]

    def stage(self, source: Path, name: str, executable: bool = False) -> None:
        """Copy an input to `name` in the folder. Through a link, the engine could write to the original."""
        target = self.folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
        if executable:
            target.chmod(target.stat().st_mode | stat.S_IXUSR)
        self._staged[target] = stamp(target)

    def start_over(self) -> None:
        """Forget the checkpoint."""
        for path in self.files(self.carried):
            path.unlink(missing_ok=True)

    def setup(self, directory: str = "./") -> None:
        """Take over the checkpoint and the corrections of the latest earlier attempt."""
        states = (self.attempt.home or self.folder).parent.glob(f"*/{_STATE}")
        earlier = sorted(states, key=lambda path: path.stat().st_mtime, reverse=True)
        self.folder.mkdir(parents=True)
        for path in earlier:
            try:
                state = json.loads(path.read_text())
            except ValueError:  # That attempt's machine crashed as it began.
                continue
            self.controls.update(state["controls"])
            self.attempt.corrections[:] = state["corrections"]
            self._carry(path.parent, self.folder)
            break
        # No fsync: this says nothing that an earlier attempt's file does not.
        (self.folder / _STATE).write_bytes(self._state())

    def _carry(self, earlier: Path, later: Path) -> None:
        for pattern in self.carried:
            for path in filter(Path.is_file, earlier.glob(pattern)):
                target = later / path.relative_to(earlier)
                target.parent.mkdir(parents=True, exist_ok=True)
                with contextlib.suppress(FileNotFoundError):  # The earlier attempt may still be running.
                    shutil.copy2(path, target)

    def _save(self) -> None:
        """From a node's own disk, copy to runs/ what a later attempt needs."""

        def copy(target: Path) -> None:
            self._carry(self.folder, target)
            (target / _STATE).write_bytes(self._state())

        if self._saves:
            self._saves.keep(lambda: (self.checkpoint(), len(self.attempt.corrections)), copy)

    def _meanwhile(self) -> None:
        if self.answer and self.process and self.process.stdin and (said := self.answer()):
            with contextlib.suppress(BrokenPipeError):  # The engine's end is seen at the next poll.
                self.process.stdin.write(said)
        if self._saves and self._saves.is_due():
            self._save()

    def _state(self) -> bytes:
        return json.dumps({"controls": self.controls, "corrections": self.attempt.corrections}).encode()

    def save_state(self) -> None:
        """Record the controls and corrections, for any later attempt."""
        write_atomically(self.folder / _STATE, self._state())

    def command(self, ranks: int) -> list[str]:
        """The words that start the engine, before its arguments."""
        return self.calculation.command(self.attempt.site, ranks)

    def run(self, directory: str = "./") -> Guarded:
        """Start the engine."""
        self.terminate()
        ranks = min(self.attempt.ranks, self.controls.get("ranks", self.attempt.ranks))
        command = [*self.command(ranks), *self.write_inputs()]
        self.attempt.check_inputs()
        with (self.folder / OUTPUT).open("wb") as output:
            arguments = command, self.work, output, self.environment, self.checkpoint
            across_nodes = len(set(Placement.held.hosts)) > 1
            stdin = subprocess.PIPE if self.answer else subprocess.DEVNULL
            self.process = _Engine(*arguments, across_nodes, stdin, meanwhile=self._meanwhile)
        return self.process

    def terminate(self, directory: str = "./") -> None:
        """End the engine's own process group, and no other."""
        if self.process:
            self.process.close()

    def unwanted(self) -> Iterable[Path]:
        """The files that a finished job drops."""
        unchanged = [path for path, staged in self._staged.items() if path.exists() and stamp(path) == staged]
        return {*unchanged, *self.files(self.scratch)}

    def tidy(self) -> None:
        """Delete what is unwanted, and the folders that held nothing else."""
        for path in self.unwanted():
            path.unlink()
            with contextlib.suppress(OSError):  # It stops at the first folder that holds something.
                os.removedirs(path.parent)

    def postprocess(self, directory: str = "./") -> None:
        """Tidy the folder, and put it safely on disk."""
        self.tidy()
        # custodian is about to write its log again, and truncating a file that has reached the disk takes milliseconds.
        (self.folder / custodian.Custodian.LOG_FILE).unlink(missing_ok=True)
        if not self.attempt.home:
            make_durable(self.folder)

    def supervise(
        self,
        handlers: Sequence[Callable[[Any], custodian.ErrorHandler]],
        validators: Sequence[Callable[[], custodian.Validator]],
    ) -> None:
        """Run to a valid end, or raise CalculationError or InterruptionError."""
        keeper = custodian.Custodian(
            [handler(self) for handler in handlers],
            [self],
            [validator() for validator in validators],
            # Handler.correct enforces the cap, across attempts and with the engine's message.
            max_errors=self.attempt.site.max_corrections + 2,
            polling_time_step=0,
            monitor_freq=_POLLS_PER_CHECK,
            directory=str(self.folder),
        )
        try:
            keeper.run()
        except InterruptionError:
            self.terminate()
            self._save()
            raise
        except custodian.CustodianError as error:
            if re.search("No space left|Disk quota exceeded", self.output()):
                raise OSError(errno.ENOSPC, "the disk is full") from None
            cause = error.validator.cause if isinstance(error, custodian.ValidationError) else "engine error"
            raise CalculationError("engine error" if self.error() else cause, self.message()) from None
        finally:
            self.terminate()


def output_in(folder: Path) -> str:
    """What the engine printed in its last run there."""
    return (folder / OUTPUT).read_text(errors="replace")
