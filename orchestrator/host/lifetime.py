"""What the kernel allows a process, and when it ends one."""

import ctypes
import resource
import signal

_LIBC = ctypes.CDLL(None)
_PR_SET_PDEATHSIG = 1


def raise_limits(wanted: int = 65_536) -> None:
    """Allow this process and its children `wanted` open files and threads, or as many as the hard limits do."""
    for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC):
        soft, hard = resource.getrlimit(kind)
        if soft != resource.RLIM_INFINITY and soft < wanted:
            resource.setrlimit(kind, (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard))


def die_with_parent() -> None:
    """Have the kernel kill this process when the thread that started it ends."""
    _LIBC.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
