"""Importing the user's own Python, as it is on disk now."""

import contextlib
import importlib
import importlib.util
import json
import site
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import Distribution
from pathlib import Path
from types import ModuleType
from typing import Any

from orchestrator.errors import InputError
from orchestrator.host.files import stamp

OUR_PACKAGES = ("orchestrator", "analysis", "workflows")
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())

campaign_packages: set[str] = set()
"""Packages that hold a campaign. They are the user's wherever they are installed."""
_stamps: dict[Path, tuple[int, ...] | None] = {}
_set_aside: dict[Path, dict[str, ModuleType]] = {}
_folder: list[Path] = []


@cache
def _installed_from_folders() -> set[str]:
    """What pip installed from a folder on this machine is the user's, and no library."""
    names = set()
    for record in (path for folder in _LIBRARY_FOLDERS for path in Path(folder).glob("*.dist-info/direct_url.json")):
        found = Distribution.at(record.parent)
        if "dir_info" in json.loads(record.read_text()) and "conda" not in (found.read_text("INSTALLER") or ""):
            names |= {file.parts[0].removesuffix(".py") for file in found.files or ()}
    return names


def _top_spec(name: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except ImportError, ValueError:
        return None


def is_users(module: str) -> bool:
    """Whether a module is neither Python's, nor a library's, nor ours."""
    top = module.partition(".")[0]
    if top in OUR_PACKAGES or top in sys.stdlib_module_names or (spec := _top_spec(top)) is None:
        return False
    place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
    return top in campaign_packages or not place.startswith(_LIBRARY_FOLDERS) or top in _installed_from_folders()


def locate(module: str) -> ModuleSpec | None:
    """Where a module is, without importing it or its packages."""
    top, *parts = module.split(".")
    spec = _top_spec(top)
    for part in parts:
        if spec is None or not spec.submodule_search_locations:
            return None
        spec = PathFinder.find_spec(part, list(spec.submodule_search_locations))
    return spec


def refuse_shadowed(module: str) -> None:
    """Raise InputError if a file beside the user's has the name of a module that is imported in its place."""
    top = module.partition(".")[0]
    if _folder and (own := _folder[0] / f"{top}.py").exists() and (spec := _top_spec(top)) and spec.origin != str(own):
        raise InputError(f"{own} has the name of an installed module, which is imported in its place. Rename it")


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        return stamp(path)
    except OSError:
        return None


def watch(path: Path) -> None:
    """Note a source file as it is now, before it is imported or read."""
    if path not in _stamps:
        _stamps[path] = _stamp(path)
        # Python trusts its bytecode after an edit that keeps the file's size and is made in the same second.
        with contextlib.suppress(OSError):
            compiled = Path(importlib.util.cache_from_source(str(path)))
            if compiled.stat().st_mtime_ns <= path.stat().st_ctime_ns:
                compiled.unlink()


def edited() -> bool:
    """Whether a watched file has changed."""
    return any(_stamp(path) != seen for path, seen in _stamps.items())


def forget() -> None:
    """Have each watched module imported afresh."""
    _take_out(name for name, module in sys.modules.items() if _file_of(module) in _stamps)
    _stamps.clear()
    _set_aside.clear()
    importlib.invalidate_caches()


def _file_of(module: object) -> Path | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    return Path(file) if isinstance(file, str) else None


def _take_out(names: Iterable[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(names) if name.partition(".")[0] not in OUR_PACKAGES}


def enter(folder: Path) -> None:
    """Let `import` find the modules in this folder, and no longer those of the last, which may have the same names."""
    if _folder == [folder]:
        return
    if _folder:
        last = _folder.pop()
        sys.path.pop(len(sys.path) - 1 - sys.path[::-1].index(str(last)))
        tops = {name for name, module in sys.modules.items() if _is_in(last, name, module)}
        _set_aside[last] = _take_out(name for name in sys.modules if name.partition(".")[0] in tops)
    _folder.append(folder)
    sys.path.append(str(folder))
    sys.modules.update(_set_aside.pop(folder, {}))


def _is_in(folder: Path, name: str, module: object) -> bool:
    file = _file_of(module)
    packages = [Path(each).parent for each in getattr(module, "__dict__", {}).get("__path__") or ()]
    return "." not in name and folder in (packages or ([file.parent] if file else []))


def module_name(file: Path) -> str:
    """Make a file of the user's importable, and return the name that it then has."""
    if not file.is_file():
        raise InputError(f"there is no file {file}")
    enter(file.parent)
    if "." in file.stem:
        raise InputError(f"{file}: Python cannot import a file with a `.` in its name. Rename it")
    refuse_shadowed(file.stem)
    watch(file)
    return file.stem


def load(function: str) -> Any:
    """What an InputFunction names."""
    file, _, name = function.rpartition(":")
    if not hasattr(module := importlib.import_module(module_name(Path(file))), name):
        raise InputError(f"{file} defines no {name}")
    return getattr(module, name)
