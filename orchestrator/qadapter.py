"""The queue adapter that fw_config/my_qadapter.yaml names, so that stock qlaunch works from any folder."""

import hashlib
import re
import shlex
from pathlib import Path
from typing import Any

from fireworks import explicit_serialize
from fireworks.user_objects.queue_adapters.common_adapter import CommonAdapter

from orchestrator.errors import InputError
from orchestrator.host.programs import search_path
from orchestrator.host.slurm import seconds
from orchestrator.host.workspace import WORKSPACE_VARIABLE, Workspace

_SHELL_LINES = ("pre_rocket", "rocket_launch", "enter_workspace")
_NEED_NO_LINE = ("job_name", "enter_workspace", "logdir")


def _fault(key: str, value: str, template: Path) -> str | None:
    """Why a setting would not reach SLURM as it is written."""
    if key not in _SHELL_LINES and len(value.split()) > 1:
        return "should be one word"
    if "$$" in value:
        return "holds `$$`, and FireWorks drops every such line from the script. For the shell's id, use $BASHPID"
    if key not in _NEED_NO_LINE and not key.startswith("_") and f"$${{{key}}}" not in template.read_text():
        return f"has no place in {template}. Rename or remove it, or add a line with $${{{key}}} there"
    return None


@explicit_serialize
class SlurmAdapter(CommonAdapter):
    """FireWorks' SLURM adapter, with the workspace's template and a job name of the workspace's own."""

    def __init__(self, **settings: Any) -> None:
        workspace = Workspace.of_launchpad()
        root = shlex.quote(str(workspace.root))
        enter = f"export {WORKSPACE_VARIABLE}={root} PATH={shlex.quote(search_path())}; cd {root} || exit"
        if "$$" in enter:
            raise InputError("FireWorks cannot write a SLURM script for a workspace or PATH that holds `$$`")
        name = "hexworks-" + hashlib.sha256(root.encode()).hexdigest()[:8]
        settings = {"job_name": name, **settings, "enter_workspace": enter}
        if "warning_seconds" in settings:  # A short allocation must not be warned as soon as it starts.
            settings["warning_seconds"] = int(
                min(settings["warning_seconds"], seconds(str(settings.get("walltime"))) / 4)
            )
        template = workspace.config / "slurm_template.sh"
        for key, value in settings.items():
            if value is not None and (fault := _fault(key, str(value), template)):
                raise InputError(f"{workspace.config / 'my_qadapter.yaml'}: {key} {fault}")
        super().__init__("SLURM", template_file=str(template), timeout=30, **settings)

    def _parse_jobid(self, output_str: str) -> str:
        """With the cluster, if `--clusters` has sent the job to one. Recovery asks there about a reservation."""
        cluster = re.search(r" on cluster (\S+)", output_str)
        return str(super()._parse_jobid(output_str)) + (f";{cluster[1]}" if cluster else "")

    @classmethod
    def from_dict(cls, m_dict: dict[str, Any]) -> SlurmAdapter:
        """From my_qadapter.yaml, or from `to_dict`."""
        return cls(**{key: value for key, value in m_dict.items() if not key.startswith("_fw")})
