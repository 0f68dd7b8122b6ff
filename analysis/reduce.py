"""The MPI program: `python -m analysis.reduce FOLDER RANKS SECONDS`.

FOLDER/task is a pickle of a list that ends with a function and its items. The ranks share the items out, and each
streams (index, value, error) to FOLDER/rank-N, so memory does not grow with the list. An item's
value never depends on the rank that computed it. A rank that is using the CPU on an item says so
every SECONDS, by adding to FOLDER/alive-N.
"""

import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mpi4py import MPI


def _show_life(path: Path, seconds: float, finished: threading.Event) -> None:
    before = time.process_time()
    while not finished.wait(seconds):
        if (now := time.process_time()) - before > 0.002 * seconds:
            with path.open("ab") as file:
                file.write(b".")
        before = now


def _outcome(index: int, function: Callable[[Any], Any], item: object) -> bytes:
    try:
        return pickle.dumps((index, function(item), None))
    except Exception as error:
        return pickle.dumps((index, None, f"{type(error).__name__}: {error}"))


def main(folder: Path, expected_ranks: int, seconds: float) -> None:
    """Do this rank's share. FOLDER/done appears only when every rank has done its own."""
    world = MPI.COMM_WORLD
    if world.size != expected_ranks:
        raise RuntimeError(
            f"{expected_ranks} ranks were started, but MPI sees {world.size}: "
            "the launcher does not match the MPI that mpi4py was built with"
        )
    *_, function, items = pickle.loads(world.bcast((folder / "task").read_bytes() if world.rank == 0 else None))
    share = range(world.rank, len(items), world.size)
    finished = threading.Event()
    threading.Thread(target=_show_life, args=(folder / f"alive-{world.rank}", seconds, finished), daemon=True).start()
    with (folder / f"rank-{world.rank}").open("wb") as file:
        for index in share:
            file.write(_outcome(index, function, items[index]))
            file.flush()  # If the next item kills this rank, the file tells which it was.
    finished.set()
    if world.reduce(len(share)) == len(items):
        (folder / "done").touch()


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
    except BaseException:
        try:
            Path(sys.argv[1], "error").write_text(traceback.format_exc())  # An abort can swallow printed text.
        finally:
            MPI.COMM_WORLD.Abort(1)  # Otherwise the other ranks would wait for ever.
