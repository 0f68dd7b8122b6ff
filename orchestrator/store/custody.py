"""Custody of the embedded database: the right to run a server on its data folder.

Custody goes by numbered turns, each a folder in .hexworks/custody. Of all who try to make the next one, the file
system lets one succeed. Nobody may try until the last turn is known to be over. Neither a clock nor a free lock is
such knowledge: clocks disagree, file systems stall, and some keep each node's locks to that node.
"""

import contextlib
import errno
import fcntl
import json
import os
import shutil
import socket
import tempfile
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import psutil

from orchestrator import FORMAT
from orchestrator.host import slurm
from orchestrator.host.files import write_atomically
from orchestrator.store.workers import live_process, machine, process_start

_LOCAL_DISKS = {"btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
_BOOT_ID_LENGTH = 36
_SECONDS_BETWEEN_QUESTIONS = 2


@dataclass(frozen=True)
class Holder:
    """The keeper whose turn it is."""

    turn: int
    node: str
    inode: int
    """Of .hexworks, so that a copy of the workspace does not inherit the original's holder."""
    machine: str
    pid: int
    start: float
    format: int = 1
    job: slurm.Run | None = None
    is_lent: bool = False
    """It ends with the command that started it."""
    on_local_disk: bool = False

    def process(self) -> psutil.Process | None:
        """The keeper, if it runs where this process can see it."""
        return live_process(self.pid, self.start) if self.machine == machine() else None

    @property
    def remedy(self) -> str:
        """What the user can do about a holder that does not answer."""
        if self.job:
            return "It is free once `squeue` answers without that job, or else by `hexworks db stop --force`"
        return f"If it has died, run `hexworks db stop` on {self.node}, or with `--force` here if that node is down"

    def __str__(self) -> str:
        return f"{self.node}, in SLURM job {self.job.id}" if self.job else self.node


def _is_on_local_disk(folder: Path) -> bool:
    mounts = [each for each in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(each.mountpoint)]
    nearest = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    return nearest is not None and nearest.fstype in _LOCAL_DISKS


def _is_locked(path: Path) -> bool | None:
    """None on a file system that has no locks."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False
    except OSError:
        return None
    return False


class Custody:
    """The turns of one workspace."""

    def __init__(self, private: Path) -> None:
        self.private, self.folder = private, private / "custody"
        self.keeper_lock = private / "keeper.lock"
        self._ask_again_at = 0.0

    def _turns(self) -> list[int]:
        with contextlib.suppress(FileNotFoundError):
            return sorted(int(name) for name in os.listdir(self.folder) if name.isdigit())
        return []

    def last_turn(self) -> int:
        """0 before the first."""
        return max(self._turns(), default=0)

    def note(self, turn: int, name: str) -> Path:
        """A file of the turn: `holder`, `released`, a request to `stop`, or the keeper's `error`."""
        return self.folder / str(turn) / name

    def holder(self, turn: int | None = None) -> Holder | None:
        """That of a turn, by default the last, unless it has let go. Turn 0 is a keeper of format 1."""
        turn = self.last_turn() if turn is None else turn
        try:
            fields = json.loads((self.note(turn, "holder") if turn else self.private / "keeper.json").read_text())
        except FileNotFoundError:
            return None
        if fields["inode"] != self.private.stat().st_ino or self.note(turn, "released").exists():
            return None
        return Holder(**{**fields, "turn": turn, "job": slurm.Run(**fields["job"]) if fields.get("job") else None})

    def _has_ended(self, job: slurm.Run) -> bool:
        if time.monotonic() < self._ask_again_at:
            return False
        has_ended = job.has_ended()
        self._ask_again_at = 0 if has_ended else time.monotonic() + _SECONDS_BETWEEN_QUESTIONS
        return has_ended

    def is_over(self, holder: Holder) -> bool:
        """Whether the holder is known to have gone. A mongod that it left on this machine is its successor's."""
        if holder.process():
            return False
        if holder.job and holder.job != slurm.Run.current() and not self._has_ended(holder.job):
            return False
        if holder.machine == machine():
            return True
        locks = [_is_locked(path) for path in (self.keeper_lock, self.private / "db" / "mongod.lock")]
        if holder.job:
            return holder.job != slurm.Run.current() and not any(locks)
        # In another container, or before a reboot, the holder's locks were this machine's own.
        is_this_machine = (
            holder.node == socket.gethostname()
            or holder.machine[:_BOOT_ID_LENGTH] == machine()[:_BOOT_ID_LENGTH]
            or (holder.on_local_disk and _is_on_local_disk(self.private))
        )
        return is_this_machine and locks == [False, False]

    def take(self, turn: int, is_lent: bool) -> Holder | None:
        """Begin a turn in this process's name, or return None if another has. The one before must be over."""
        holder = Holder(
            turn=turn,
            node=socket.gethostname(),
            inode=self.private.stat().st_ino,
            machine=machine(),
            pid=os.getpid(),
            start=process_start(psutil.Process()),
            format=FORMAT,
            job=slurm.Run.current(),
            is_lent=is_lent,
            on_local_disk=_is_on_local_disk(self.private),
        )
        self.folder.mkdir(exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".", dir=self.folder))
        try:
            write_atomically(draft / "holder", json.dumps(asdict(holder)).encode())
            draft.rename(self.folder / str(turn))
        except OSError as error:
            # NFS can report a rename as failed that it has made, so the holder's file has the last word.
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOENT):
                raise
            if draft.exists():
                return None
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        # A process that was held up can make a turn again that has long been cleared away.
        if self.holder() != holder:
            return None
        for old in self._turns()[:-10]:
            shutil.rmtree(self.folder / str(old), ignore_errors=True)
        return holder

    def hand_to(self, holder: Holder, pid: int) -> None:
        """Put the keeper in the place of the process that took the turn."""
        keeper = replace(holder, pid=pid, start=process_start(psutil.Process(pid)))
        write_atomically(self.note(holder.turn, "holder"), json.dumps(asdict(keeper)).encode())

    def mark(self, turn: int, name: str, text: str = "") -> None:
        """Leave a note, if the disk allows. A turn is `released` only once its mongod has gone."""
        with contextlib.suppress(OSError):
            if not turn:
                self.note(turn, name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.note(turn, name), text.encode())
