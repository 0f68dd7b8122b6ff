"""Files that jobs' inputs refer to. Each is stored once, under the hash of its content, and never changes."""

import contextlib
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.host.files import content_hash, make_durable
from orchestrator.host.workspace import Workspace

MAX_DEPTH = 50
_REFERENCE = {"sha256", "file"}
_PLAIN = (str, int, float, bool, type(None))


def convert(value: Any, on_path: Callable[[Path], Any], depth: int = 0) -> Any:
    """Inputs as JSON values, with `on_path` of each Path. Raises InputError for what JSON cannot hold."""
    if type(value) in _PLAIN:
        return value
    if depth > MAX_DEPTH:
        raise InputError(f"a job's inputs are nested deeper than the limit of {MAX_DEPTH} levels")
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: each if type(each) in _PLAIN else convert(each, on_path, depth + 1) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [each if type(each) in _PLAIN else convert(each, on_path, depth + 1) for each in value]
    if isinstance(value, Path):
        return on_path(value)
    if hasattr(value, "tolist"):
        return convert(value.tolist(), on_path, depth + 1)
    if isinstance(value, _PLAIN):
        return value
    raise InputError(f"a job's inputs should be JSON values with text keys, or Paths, and not {value!r:.80}")


def references(value: Any) -> Iterator[dict[str, str]]:
    """The files that stored inputs refer to."""
    found: list[dict[str, str]] = []
    _replace(value, found.append)
    return iter(found)


def named(value: Any) -> Any:
    """Stored inputs with the name of each file in its place."""
    return _replace(value, lambda reference: reference["file"])


def _replace(value: Any, on_reference: Callable[[dict[str, str]], Any]) -> Any:
    if isinstance(value, list):
        return [each if type(each) in _PLAIN else _replace(each, on_reference) for each in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == _REFERENCE:
        return on_reference(value)
    return {key: each if type(each) in _PLAIN else _replace(each, on_reference) for key, each in value.items()}


class StoredFiles:
    """A view of runs/files/ for one pass over some jobs, in which each file is looked at once."""

    def __init__(self, workspace: Workspace, writing: bool = True) -> None:
        self._workspace, self._writing = workspace, writing
        self._references: dict[Path, dict[str, str]] = {}
        self._paths: dict[tuple[str, str], Path] = {}

    def folder(self, sha256: str) -> Path:
        """Where the file with this content is, under each of its names."""
        return self._workspace.root.joinpath("runs", "files", sha256[:2], sha256)

    def refer(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """`inputs` as the database holds them. Unless this view only reads, their files are stored."""
        return dict(convert(inputs, self._reference))

    def resolve(self, value: Any) -> Any:
        """The inverse of `refer`: each reference becomes the Path of the stored copy."""
        return _replace(value, self._path)

    def _path(self, value: dict[str, str]) -> Path:
        if (key := (value["sha256"], value["file"])) not in self._paths:
            self._paths[key] = self.folder(key[0]) / Path(key[1]).name
        return self._paths[key]

    def _reference(self, path: Path) -> dict[str, str]:
        if path not in self._references:
            if not path.exists():
                raise InputError(f"a job's inputs name {path}, but there is no such file")
            reference = self._references[path] = {"sha256": content_hash(path), "file": path.name}
            if not self._writing:
                self._paths[reference["sha256"], path.name] = path
            elif not self.resolve(reference).exists():
                reference["sha256"] = self._store(path)
        return self._references[path]

    def _store(self, path: Path) -> str:
        """The copy is what is hashed, since the original may be edited at any moment."""
        staging = self._workspace.runs / "files" / f".{uuid.uuid4().hex}"
        staging.mkdir(parents=True)
        try:
            copy = staging / path.name
            if path.is_dir():
                shutil.copytree(path, copy, copy_function=shutil.copy)
            else:
                shutil.copy(path, copy)
            make_durable(staging)
            folder = self.folder(sha256 := content_hash(copy))
            folder.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                if not (folder / path.name).exists():
                    copy.rename(folder / path.name)
            return sha256
        finally:
            shutil.rmtree(staging, ignore_errors=True)
