"""Campaign files: a FireWorks file whose one Firework holds the parameters."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.host.workspace import Workspace
from orchestrator.lifecycle.code import Loaded, campaign_class, find_kind, notice_edits
from orchestrator.validation import parse_yaml, read_yaml, validate

_SPEC_KEYS = ("kind", "parameters")


def _any_case(mapping: object, key: str) -> Any:
    return (
        next((value for name, value in mapping.items() if str(name).lower() == key), None)
        if isinstance(mapping, dict)
        else None
    )


def from_spec(spec: Mapping[str, Any], source: object, workspace: Workspace, folders: Sequence[Path]) -> Loaded:
    """The campaign that a seed Firework's spec describes. The last of `folders` is that of its file."""
    for key in spec:
        if not str(key).startswith("_") and str(key).lower() not in (*_SPEC_KEYS, "failure"):
            raise InputError(f"{source}: unknown key {key!r} in `spec`; parameters go under `parameters`")
    kind, parameters = (_any_case(spec, key) for key in _SPEC_KEYS)
    if not isinstance(kind, str) or not isinstance(parameters, dict):
        raise InputError(f"{source}: `spec` needs a `kind` and `parameters`, as in workflows/selftest.yaml")
    notice_edits()
    kind = find_kind(kind, workspace.root, folders[::-1])
    chosen = campaign_class(kind, workspace.root)
    return Loaded(workspace, kind, validate(chosen.parameter_type, parameters, source, folders))


def load(path: Path, overrides: Sequence[str], workspace: Workspace) -> Loaded:
    """Read a campaign file, with each `KEY=VALUE` of `overrides` set in its parameters."""
    content = read_yaml(path)
    if not isinstance(spec := _any_case(content, "spec"), dict):
        raise InputError(f"{path}: not a campaign file, since it has no `spec`. See workflows/selftest.yaml")
    for key in content:
        if str(key).lower() not in ("spec", "name", "fw_id"):
            raise InputError(f"{path}: unknown key {key!r}; parameters go under `spec`, then `parameters`")
    for override in overrides:
        _set(_any_case(spec, "parameters"), override)
    return from_spec(spec, path, workspace, [Path.cwd(), workspace.root, path.parent.resolve()])


def folder_of(spec: Mapping[str, Any], files: Sequence[str]) -> list[Path]:
    """The folder of the one among `files` from which `lpad add` made a seed Firework, if it can be told."""
    for path in (Path(file) for file in files):
        with contextlib.suppress(InputError):
            own = _any_case(read_yaml(path), "spec")
            if len(files) == 1 or all(_any_case(own, key) == _any_case(spec, key) for key in _SPEC_KEYS):
                return [path.parent]
    return []


def _set(parameters: Any, override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {override!r}: write KEY=VALUE")
    *parents, last = key.strip().split(".")
    for parent in parents:
        if isinstance(parameters, list) and parent.isdigit() and int(parent) < len(parameters):
            parameters = parameters[int(parent)]
        elif isinstance(parameters, dict):
            parameters = _any_case(parameters, parent.lower()) or parameters.setdefault(parent, {})
    if not isinstance(parameters, dict):
        raise InputError(
            f"--set {key}: {'.'.join(parents) or 'parameters'} has no keys; number a list's entries from 0"
        )
    last = next(
        (name for name in [last, *parameters] if name in parameters and str(name).lower() == last.lower()), last
    )
    # A name is text even when it looks like a number or a date.
    parameters[last] = text if key.strip().lower() == "name" else parse_yaml(text, f"--set {key}")
