"""`python peer_tasks.py PEER TASKS WORKERS` runs empty tasks on Parsl or executorlib, in the current folder.

Each is set up for the least CPU that we could find. Nothing of hexworks is imported.
"""

import sys
from functools import partial

TASKS_PER_CACHE = 1000
"""executorlib lists its whole cache before each task, so one cache for all would cost many times as much."""


def empty(index: int) -> int:
    """The task."""
    return index


def on_parsl(tasks: int, workers: int, checkpoints: bool = False) -> list[int]:
    """With no logs, encryption, scaling or monitoring, and tasks fetched ahead. Only `checkpoints` keep results."""
    import parsl
    from parsl.dataflow.memoization import BasicMemoizer
    from parsl.executors import HighThroughputExecutor
    from parsl.logconfigs.noop import NoopLogging
    from parsl.providers import LocalProvider

    executor = HighThroughputExecutor(
        address="127.0.0.1",
        max_workers_per_node=workers,
        prefetch_capacity=1000,
        encrypted=False,
        provider=LocalProvider(init_blocks=1, max_blocks=1),
    )
    memoizer = BasicMemoizer(checkpoint_mode="task_exit") if checkpoints else None
    with parsl.load(parsl.Config([executor], memoizer, strategy="none", initialize_logging=NoopLogging())):
        app = parsl.python_app(empty, cache=checkpoints)
        return [future.result() for future in [app(index) for index in range(tasks)]]


def on_executorlib(tasks: int, workers: int) -> list[int]:
    """With workers that stay, and no tracking of dependencies."""
    from executorlib import SingleNodeExecutor

    results = []
    for first in range(0, tasks, TASKS_PER_CACHE):
        with SingleNodeExecutor(
            workers, f"cache/{first}", block_allocation=True, disable_dependencies=True, hostname_localhost=True
        ) as executor:
            futures = [executor.submit(empty, index) for index in range(first, min(tasks, first + TASKS_PER_CACHE))]
            results += [future.result() for future in futures]
    return results


if __name__ == "__main__":
    count = int(sys.argv[2])
    peers = {"parsl": on_parsl, "parsl-checkpoints": partial(on_parsl, checkpoints=True), "executorlib": on_executorlib}
    assert peers[sys.argv[1]](count, int(sys.argv[3])) == [*range(count)]
