"""Running an engine on a node's own disk. Whatever reaches runs/ arrives whole, by a rename, or not at all."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from orchestrator.engines.calculation import Attempt, Calculation, ExternalCalculation
from orchestrator.errors import CalculationError, InputError, InterruptionError, is_full_disk
from orchestrator.host.files import make_durable
from orchestrator.host.placement import Placement
from orchestrator.host.process import say_once, stop_at_checkpoint
from orchestrator.host.site import Site

_COPYING_SHARE = 0.02
"""Of a job's time, at most, goes to copying its checkpoints."""
_LOOK_SECONDS = 1.0
_TOO_LARGE = "too-large-for-scratch"
"""A folder among a job's attempts, which sends the later ones to runs/."""
# If the worker is killed, its end of the pipe closes without a line. The engine takes two seconds more to go.
_SWEEPER = 'trap \'\' TERM INT HUP USR1; read _ || { rm -rf "$1"; sleep 3; }; rm -rf "$1"'


def root(site: Site) -> Path:
    """The site's scratch folder on this node. Raises InputError if it cannot be used."""
    path = os.path.expanduser(os.path.expandvars(site.scratch or ""))
    try:
        if "$" in path or not os.path.isabs(path):
            raise OSError("a variable in it is not set here")
        os.makedirs(path, mode=0o700, exist_ok=True)
        if not os.access(path, os.W_OK):
            raise OSError("it is not writable")
        if _is_low(site, Path(path)):
            raise OSError(f"it has less room than env.min_free_gb, {site.min_free_gb:g} GB")
    except OSError as error:
        raise InputError(f"env.scratch in fw_config/my_fworker.yaml is {site.scratch}, but {error}") from None
    return Path(path)


def _is_low(site: Site, folder: Path) -> bool:
    return shutil.disk_usage(folder).free < max(site.min_free_gb * 1e9, 1e5)


@contextlib.contextmanager
def _private_folder(inside: Path) -> Iterator[Path]:
    """It goes when the block ends, or when this process does."""
    folder = tempfile.mkdtemp(prefix="hexworks-", dir=inside)
    quiet = subprocess.DEVNULL
    command = ["/bin/sh", "-c", _SWEEPER, "-", folder]
    sweeper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0)
    try:
        yield Path(folder)
    finally:
        sweeper.communicate(b"\n")


def run(calculation: Calculation, attempt: Attempt) -> dict[str, Any]:
    """As `calculation.run`. A job on several nodes, or too large for the disk, runs in runs/."""
    home, site = attempt.folder, attempt.site
    is_local = isinstance(calculation, ExternalCalculation) and len(set(Placement.held.hosts)) <= 1
    if not is_local or (home.parent / _TOO_LARGE).exists():
        return calculation.run(attempt)
    try:
        disk = root(site)
    except InputError as error:
        say_once(f"{error}. Jobs run in runs/ for as long as that is so.")
        return calculation.run(attempt)
    with _private_folder(disk) as private:
        # An engine may remove folders that it has emptied, up to the first that holds something.
        (private / ".in-use").touch()
        attempt.folder, attempt.home = (local := private / home.name), home
        try:
            result = calculation.run(attempt)
        except Exception as error:
            if not getattr(error, "planned", False) and (is_full_disk(error) or _is_low(site, disk)):
                (home.parent / _TOO_LARGE).mkdir(parents=True, exist_ok=True)
                say_once(f"{disk} has filled up, so job {home.parent.name} goes on in runs/.")
                raise InterruptionError("the scratch disk is full", planned=True) from None
            if isinstance(error, CalculationError):
                _bring_home(local, home)
            raise
        finally:
            attempt.folder, attempt.home = home, None
        _bring_home(local, home)
        return result


def _bring_home(local: Path, home: Path) -> None:
    if local.exists():
        with _staged(home) as (staging, deliver):
            shutil.copytree(local, staging, symlinks=True, copy_function=shutil.copy, dirs_exist_ok=True)
            deliver(home)
    for checkpoint in home.parent.glob(f"{home.name}.checkpoint-*"):
        shutil.rmtree(checkpoint, ignore_errors=True)


@contextlib.contextmanager
def _staged(home: Path) -> Iterator[tuple[Path, Callable[[Path], None]]]:
    """A folder that no attempt looks into, and a function that puts it on disk under a name where they do."""
    staging = home.with_name(f"{home.name}.copying") / "files"
    staging.mkdir(parents=True, exist_ok=True)

    def deliver(target: Path) -> None:
        make_durable(staging)
        staging.rename(target)
        descriptor = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    try:
        yield staging, deliver
    finally:
        shutil.rmtree(staging.parent, ignore_errors=True)


class Saves:
    """Copies of an attempt's checkpoint in runs/. To the next attempt, each looks like an earlier one."""

    def __init__(self, home: Path) -> None:
        self._home, self._count, self._due = home, 0, 0.0
        self._saved: object = (None, 0)

    def is_due(self) -> bool:
        """An allocation that has been warned of its end cannot wait."""
        return time.monotonic() > self._due or stop_at_checkpoint.is_set()

    def keep(self, state: Callable[[], object], copy: Callable[[Path], None]) -> None:
        """If `state` has changed, have `copy` fill a folder. The last copy stays until the next is whole."""
        started = time.monotonic()
        # The job is worth more than its checkpoint. If runs/ is still away at its end, that counts as a fault.
        with contextlib.suppress(OSError):
            if (before := state()) != self._saved:
                with _staged(self._home) as (staging, deliver):
                    copy(staging)
                    if state() != before:  # The engine has written over what was being copied.
                        return
                    deliver(self._copy(self._count + 1))
                shutil.rmtree(self._copy(self._count), ignore_errors=True)
                self._saved, self._count = before, self._count + 1
        self._due = started + max(_LOOK_SECONDS, (time.monotonic() - started) / _COPYING_SHARE)

    def _copy(self, number: int) -> Path:
        return self._home.with_name(f"{self._home.name}.checkpoint-{number}")
