"""The cores and GPUs that this process holds for the work in hand, and how a program is started on them."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import ClassVar

from orchestrator.errors import InputError
from orchestrator.host.programs import program
from orchestrator.host.resources import Needs
from orchestrator.host.site import Site

_CUDA, _ROCM, _LEVEL_ZERO = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"
_INTEL = "0x8086"
_GPU_VARIABLES = (_CUDA, _ROCM, _LEVEL_ZERO, "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


@cache
def _gpu_variable() -> str:
    """SLURM sets all vendors' variables. Only one may stay, since on AMD's GPUs each counts within another."""
    vendors = {path.read_text().strip() for path in Path("/sys/class/drm").glob("renderD*/device/vendor")}
    has_card = {_CUDA: Path("/dev/nvidiactl").exists(), _ROCM: Path("/dev/kfd").exists()}
    has_card[_LEVEL_ZERO] = _INTEL in vendors
    given = [name for name in has_card if name in os.environ]
    return next(filter(has_card.get, given), next(iter(given), _CUDA))


@cache
def gpus_here() -> list[str]:
    """Those that this process was started with: SLURM's or the user's choice, or else the machine's NVIDIA cards."""
    if (listed := os.environ.get(_gpu_variable())) is not None:
        return [each for each in map(str.strip, listed.split(",")) if each not in ("", "-1", "NoDevFiles")]
    cards = [] if "SLURM_JOB_ID" in os.environ else list(Path("/dev").glob("nvidia[0-9]*"))
    return [str(number) for number in range(len(cards))]


def show_only(gpus: Sequence[str]) -> None:
    """Hide all other GPUs from this process and its children."""
    gpus_here()
    for name in _GPU_VARIABLES:
        os.environ.pop(name, None)
    os.environ[_gpu_variable()] = ",".join(gpus)


@dataclass(frozen=True)
class Placement:
    """Where one job or step runs."""

    hosts: Sequence[str] = ()
    """One entry for each core. The first is this node."""
    gpus: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By host."""
    held: ClassVar[Placement]

    @classmethod
    def without_pilot(cls, needs: Needs) -> Placement:
        """For stock rlaunch, which has this machine to itself. Raises InputError if that will not do."""
        if needs.nodes > 1:
            raise InputError(f"a job needs {needs}, which only `hexworks pilot` in an allocation can give")
        if needs.share.gpus > len(gpus_here()):
            raise InputError(f"a job needs {needs}, and this machine shows {len(gpus_here())} GPUs")
        gpus = {"localhost": gpus_here()[: needs.share.gpus]} if needs.share.gpus else {}
        return cls(["localhost"] * needs.cores, gpus)

    def hold(self) -> None:
        """Make it this process's."""
        Placement.held = self
        if self.gpus:
            show_only(self.gpus[self.hosts[0]])

    @property
    def gpus_per_node(self) -> int:
        """The same on each."""
        return len(self.gpus[self.hosts[0]]) if self.gpus else 0

    def spread(self, ranks: int) -> list[str]:
        """The host of each of this many ranks, which may be fewer than there are cores."""
        hosts = self.hosts or ["localhost"]
        return [hosts[rank * len(hosts) // ranks] for rank in range(ranks)]

    def fence(self) -> list[str]:
        """Words between a launcher and its program, since srun shows each rank all of the allocation's GPUs."""
        if (own := os.environ.get(variable := _gpu_variable())) is None:
            return []
        cases = [f"{shlex.quote(host)}) g={shlex.quote(','.join(ids))};;" for host, ids in self.gpus.items()]
        choice = f'case "$SLURMD_NODENAME" in {" ".join(cases)} *) g={shlex.quote(own)};; esac'
        return ["/bin/sh", "-c", f'unset {" ".join(_GPU_VARIABLES)}; {choice}; export {variable}="$g"; exec "$@"', "-"]


Placement.held = Placement()


def mpi_launcher(site: Site, hosts: Sequence[str], engine: str | None = None) -> list[str]:
    """The words that start one rank for each entry of `hosts`, the first of which is this node."""
    key, text = site.launcher(engine, across_nodes=len(set(hosts)) > 1)
    words = program(text, f"Set env.{key} in fw_config/my_fworker.yaml")
    for name, value in {"ranks": len(hosts), "nodes": len(set(hosts)), "hosts": ",".join(hosts)}.items():
        words = [word.replace(f"{{{name}}}", str(value)) for word in words]
    return [*words, *Placement.held.fence()]
