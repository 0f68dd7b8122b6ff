"""The campaign file that `hexworks sweep` writes, and may write again for as long as nobody edits it."""

import hashlib
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from orchestrator.errors import InputError
from orchestrator.validation import MAX_YAML_BYTES
from workflows.sweep.values import shown

_MARK = "# Written by `hexworks sweep`, which will not replace it once it has been edited. Checksum: "
_HINTS = {
    "lammps": "        # averages: [Temp, Press]\n",
    "siesta": "      # - {input: bands.fdf, structure: final}\n",
}


def _checksum(body: str) -> str:
    return hashlib.sha256(body.encode()).hexdigest()[:12]


def place(path: Path, root: Path) -> str:
    """A file inside the workspace is named from its root, so that the two move together."""
    path = path.absolute().parent.resolve() / path.name
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def varied(options: Sequence[str]) -> dict[str, list[str]]:
    """The keys and values of each `--vary KEY=V1,V2`."""
    found: dict[str, list[str]] = {}
    for option in options:
        key, equals, text = (part.strip() for part in option.partition("="))
        if not key or not equals:
            raise InputError(f"--vary {option[:80]!r}: write KEY=V1,V2,... or KEY=FIRST..LAST..STEP")
        if key in found:
            raise InputError(f"--vary {key} is given twice. List its values once, with commas between them")
        found[key] = [value.strip() for value in text.split(",")]
    return found


def text_of(parameters: Mapping[str, Any], engine: str) -> str:
    """A FireWorks file whose one Firework holds the parameters."""
    yaml = YAML()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = 116

    def in_line(entries: Sequence[Any]) -> Any:
        sequence = yaml.seq(entries)
        sequence.fa.set_flow_style()
        return sequence

    # 0.10 stays in quotes: YAML would hand it back as 0.1, which names another file.
    vary = {
        key: in_line([shown(each) if str(shown(each)) == each else each for each in entries])
        for key, entries in parameters["vary"].items()
    }
    spec = {
        "_tasks": [{"_fw_name": "{{orchestrator.tasks.Plan}}"}],
        "_add_launchpad_and_fw_id": True,
        "_priority": 10,
        "kind": "sweep",
        "parameters": {key: value for key, value in {**parameters, "vary": vary}.items() if value},
    }
    yaml.dump({"name": parameters["name"], "spec": spec}, stream := io.StringIO())
    body = stream.getvalue() + _HINTS[engine]
    if len(text := f"{_MARK}{_checksum(body)}\n{body}".encode()) > MAX_YAML_BYTES:
        raise InputError("--vary has too many values for a campaign file. Write ranges, or give a CSV with --points")
    return text.decode()


def refuse_if_not_ours(path: Path, root: Path) -> None:
    """Raise InputError if writing `path` would lose someone's work."""
    if not path.exists() and not path.is_symlink():
        return
    small = path.is_file() and path.stat().st_size <= MAX_YAML_BYTES
    found = re.fullmatch(rf"(?s){re.escape(_MARK)}(\w+)\n(.*)", path.read_text("utf-8", "replace") if small else "")
    if not found or found[1] != _checksum(found[2]):
        shown_path = path.relative_to(root)
        raise InputError(
            f"{shown_path} {'has been edited' if found else 'exists, and was not written by this command'}. "
            f"Run it as it is with `hexworks run {shown_path}`, choose another --name, or delete it"
        )
