"""Finding the programs that a site's settings name."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from orchestrator.errors import InputError

PYTHON = (sys.executable, "-P")
"""-P keeps a workspace's workflows/ folder from shadowing the package of that name."""


def search_path() -> str:
    """PATH with this Python's own programs first, so that nothing needs activating."""
    own = str(Path(sys.executable).parent)
    folders = os.environ.get("PATH", os.defpath).split(os.pathsep)
    return os.pathsep.join(folders if own in folders else [own, *folders])


def program(command: str, remedy: str) -> list[str]:
    """The words of `command`, with its program as a full path."""
    name, *options = shlex.split(command)
    if (found := shutil.which(os.path.expanduser(name), path=search_path())) is None:
        raise InputError(f"the program {name!r} is not installed or not on PATH. {remedy}")
    return [os.path.abspath(found), *options]
