"""Makes FireWorks' own lpad, rlaunch and qlaunch use a workspace."""

import json
import shlex
from pathlib import Path
from typing import Any

from orchestrator.host.files import PRIVATE, write_atomically
from orchestrator.host.programs import search_path
from orchestrator.host.workspace import WORKSPACE_VARIABLE, Workspace
from orchestrator.store import database
from orchestrator.store.address import Address
from orchestrator.validation import read_yaml


def _generate(path: Path, content: dict[str, Any]) -> str:
    text = json.dumps(content, indent=1).encode()  # JSON is YAML.
    if not path.exists() or path.read_bytes() != text:
        write_atomically(path, text, PRIVATE)
    return str(path)


def environment(workspace: Workspace) -> dict[str, str]:
    """Write FireWorks' files in the private folder, and return the variables that point to them."""
    launchpad = database.stock_launchpad(*database.connection(workspace))
    config = {
        **read_yaml(workspace.config / "FW_config.yaml"),
        "CONFIG_FILE_DIR": str(workspace.config),
        "LAUNCHPAD_LOC": _generate(workspace.private / "my_launchpad.yaml", launchpad),
        "FWORKER_LOC": str(workspace.config / "my_fworker.yaml"),
        "QUEUEADAPTER_LOC": str(workspace.config / "my_qadapter.yaml"),
    }
    return {
        WORKSPACE_VARIABLE: str(workspace.root),
        "FW_CONFIG_FILE": _generate(workspace.private / "FW_config.yaml", config),
        "PATH": search_path(),
    }


def exports(workspace: Workspace) -> str:
    """Shell commands with the same effect. They hold no password."""
    lines = [f"export {name}={shlex.quote(value)}" for name, value in environment(workspace).items()]
    # FireWorks prefers these files to $FW_CONFIG_FILE, and they could name another database.
    folders = (Path.cwd(), workspace.root, Path.home() / ".fireworks")
    # Between the allocations of `hexworks submit`, no server runs unless a command has it started.
    needs_server = workspace.is_submitted and Address.of(workspace).embedded
    if needs_server or any((folder / "FW_config.yaml").exists() for folder in folders):
        files = [
            workspace.private / "my_launchpad.yaml",
            workspace.config / "my_fworker.yaml",
            workspace.config / "my_qadapter.yaml",
        ]
        options = [f"-{flag} {shlex.quote(str(path))}" for flag, path in zip("lwq", files, strict=True)]
        runner = "hexworks db exec --" if needs_server else "command"
        for count, tool in enumerate(("lpad", "rlaunch", "qlaunch"), 1):
            lines.append(f'{tool}() {{ {runner} {tool} {" ".join(options[:count])} "$@"; }}')
    return "\n".join(lines)
