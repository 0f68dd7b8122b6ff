"""A pilot's nodes, and the pipes to the agent on each."""

import contextlib
import json
import os
import select
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.host.programs import PYTHON
from orchestrator.host.slurm import Allocation, srun
from orchestrator.host.workspace import Workspace
from orchestrator.launch.packing import Room
from orchestrator.store.adapter.tickets import Kind

START_SECONDS = 180
"""An agent that has not answered by then is started again."""
_MAX_PAUSE_SECONDS = 300


class Node:
    """One node's agent and resources. It takes work once its agent has said what the node has."""

    def __init__(self, name: str, cores: int, command: list[str], allocation: Allocation | None = None) -> None:
        self.name, self.cores, self.room = name, cores, Room(name, cores)
        self.unfit: dict[Kind, str] = {}
        """Why this node cannot run some work."""
        self.proven: set[str] = set()
        """The engines that it has run."""
        self.failures = 0
        """How often in a row its agent has not started."""
        self.agent: subprocess.Popen[bytes] | None = None
        self._command, self._allocation, self._unread, self._due = command, allocation, b"", 0.0

    @property
    def failure(self) -> str | None:
        """Why the node is out of use."""
        return "a node's agent does not start; the pilot's log has its last words" if self.failures else None

    def tend(self, environment: Mapping[str, str]) -> None:
        """Start the agent if that is due, and end one that takes too long to answer."""
        if self.room.is_open or time.monotonic() < self._due:
            return
        if self.agent:
            return self.agent.kill()
        self._due = time.monotonic() + START_SECONDS
        self.agent = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, bufsize=0, process_group=0
        )

    def open(self, gpus: Sequence[str], memory_gb: float) -> None:
        """With the agent's first words."""
        granted = self._allocation.memory_gb(self.name, len(gpus)) if self._allocation else memory_gb
        self.room.open(gpus, min(memory_gb, granted))
        self.failures = 0

    def close(self) -> None:
        """Its agent has ended."""
        self.failures += not self.room.is_open
        self.room.is_open = False
        self._due = time.monotonic() + min(_MAX_PAUSE_SECONDS, 2**self.failures - 1)

    def send(self, message: Mapping[str, Any]) -> None:
        """An agent that has died is no error here: `receive` reports it."""
        if self.agent and self.agent.stdin:
            with contextlib.suppress(OSError):
                self.agent.stdin.write(json.dumps(message).encode() + b"\n")

    def receive(self) -> list[dict[str, Any]] | None:
        """The replies that are waiting, or None if the agent has ended."""
        if self.agent and self.agent.stdout and (chunk := self.agent.stdout.read(65_536)):
            *lines, self._unread = (self._unread + chunk).split(b"\n")
            return [json.loads(line) for line in lines if line.startswith(b'{"fw_id"')]
        self.wait()
        return None

    def hang_up(self) -> None:
        """Close the agent's input, which ends it, its workers and their engines."""
        if self.agent and self.agent.stdin:
            self.agent.stdin.close()
            self.agent.stdin = None
            if not self.room.is_open:
                self.agent.terminate()

    def wait(self) -> None:
        """For the agent to go."""
        if agent := self.agent:
            self.agent, self._unread = None, b""
            try:
                agent.communicate(timeout=10)
            except subprocess.TimeoutExpired:
                agent.kill()


def nodes_of(workspace: Workspace, allocation: Allocation | None, cores: int | None) -> list[Node]:
    """Those of the allocation, or this machine if there is none or `cores` is given."""
    agent = [*PYTHON, "-m", "orchestrator.launch.agent", str(workspace.root)]
    if cores or not allocation:
        return [Node("localhost", cores or len(os.sched_getaffinity(0)), agent)]
    return [
        Node(name, count, agent if name == allocation.this_node else [*srun(name), *agent], allocation)
        for name, count in allocation.cores.items()
    ]


def with_news(nodes: Sequence[Node], timeout: float) -> list[Node]:
    """Wait until some agents have replied or ended, and return their nodes."""
    pipes = {node.agent.stdout.fileno(): node for node in nodes if node.agent and node.agent.stdout}
    poller = select.poll()
    for pipe in pipes:
        poller.register(pipe, select.POLLIN)
    return [pipes[pipe] for pipe, _ in poller.poll(1000 * timeout)]
