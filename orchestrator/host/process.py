"""Child programs that cannot outlive the worker that started them."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import IO

from orchestrator.errors import InterruptionError
from orchestrator.host.environment import for_child

# `read` returns when the worker's end of the pipe closes, which even SIGKILL brings about.
# SIGTERM comes first so that an MPI launcher can take its ranks with it.
_WATCHDOG = "trap '' TERM INT HUP USR1; read _; kill -TERM 0; kill -CONT 0; sleep 2; kill -KILL 0"
_FROM_OUTSIDE = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1}

stop_now = threading.Event()
"""Set to stop this process's job at once."""
stop_at_checkpoint = threading.Event()
"""Set to stop this process's job once it has saved its progress."""


class Guarded(subprocess.Popen[bytes]):
    """A program in a process group of its own, which dies with this process.

    `checkpoint` returns a value that changes whenever the program has saved its progress.
    """

    running: Guarded | None = None

    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        output: IO[bytes],
        environment: Mapping[str, str] | None = None,
        checkpoint: Callable[[], object] = lambda: None,
        across_nodes: bool = False,
        stdin: int = subprocess.DEVNULL,
    ) -> None:
        self._checkpoint = checkpoint
        self._seen: list[object] = []
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            super().__init__(
                command,
                cwd=folder,
                env=for_child(environment, across_nodes),
                bufsize=0,
                stdin=stdin,
                stdout=output,
                stderr=subprocess.STDOUT,
                process_group=self._watchdog.pid,
            )
        except BaseException:
            self._kill_group()
            raise
        Guarded.running = self

    def poll(self) -> int | None:
        """As Popen.poll, but raises InterruptionError when the program should stop or was stopped."""
        status = super().poll()
        ours = self._watchdog.returncode is not None  # Closed by a monitor that found a failure.
        if status is not None and not ours and (-status in _FROM_OUTSIDE or status - 128 in _FROM_OUTSIDE):
            raise InterruptionError("the engine was stopped from outside", planned=False)
        if status is None and stop_now.is_set():
            raise InterruptionError("told to stop", planned=True)
        if status is None and stop_at_checkpoint.is_set():
            self._seen = self._seen or [self._checkpoint()]
            if self._checkpoint() not in (None, *self._seen):
                raise InterruptionError("stopped at a checkpoint", planned=True)
        return status

    def has_checkpoint(self) -> bool:
        """Whether another attempt could go on from it."""
        return self._checkpoint() is not None

    def close(self) -> None:
        """End the whole group, and wait for it to go."""
        if self._watchdog.returncode is not None:
            return
        if super().poll() is None:
            os.killpg(self._watchdog.pid, signal.SIGTERM)
            os.killpg(self._watchdog.pid, signal.SIGCONT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.wait(2)
        self._kill_group()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(2)
        Guarded.running = None

    def _kill_group(self) -> None:
        os.killpg(self._watchdog.pid, signal.SIGKILL)
        self._watchdog.communicate()
        if pipe := getattr(self, "stdin", None):
            pipe.close()


@cache
def say_once(text: str) -> None:
    """Put a line in the log, unless this process has before."""
    print(text, file=sys.stderr, flush=True)


def last_lines(path: Path, count: int = 6) -> str:
    """The end of a program's output."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 4096))
        lines = file.read().decode(errors="replace").splitlines()
    return "\n".join([line.strip() for line in lines if line.strip()][-count:])
