"""A command's words: their placeholders, and the files that they name."""

import os
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from orchestrator.errors import InputError

STRUCTURE = "structure.extxyz"
"""Where a program finds the atoms that it is given."""
_PLACEHOLDER = re.compile(r"(?<!\$)\{([^\s{}]+)\}")
_PLAIN = re.compile(r"[\w.+/-]+", re.ASCII)
_NEGATIVE = re.compile(r"-\.?\d")
_OPTION = re.compile(r"(-[\w-]+=)?(.*)", re.DOTALL)
_SHELL_WORDS = re.compile(r"(?:^|\s)(\|\|?|&&?|;|\d?>|<)|;(?:\s|$)")
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.DOTALL)


@lru_cache(maxsize=100)
def split(command: str) -> tuple[str, ...]:
    """The words of a command line. Raises InputError for one that only a shell could run."""
    try:
        words = tuple(shlex.split(command))
    except ValueError as error:
        raise InputError(f"`{command}`: {str(error).lower()}") from None
    if not words:
        raise InputError("should name a program")
    if found := _SHELL_WORDS.search(_QUOTED.sub("x", command)):
        raise InputError(
            f"`{command}` holds `{found[0].strip()}`, but no shell runs it. Put it in a script, and run `sh SCRIPT`"
        )
    if placeholders(words[:1]):
        raise InputError(f"`{command}`: a value cannot choose the program. Give each program a step of its own")
    return words


def placeholders(words: Sequence[str]) -> set[str]:
    """Each `{key}` in the words."""
    return {key for word in words for key in _PLACEHOLDER.findall(word)}


def fill(word: str, values: Mapping[str, str]) -> str:
    """A word with its values in place. None of them can become an option, or code in a longer word."""

    def value_of(match: re.Match[str]) -> str:
        alone = match[0] == word.removeprefix(_parts(word)[0])
        if (value := values.get(match[1])) is None:
            if alone:
                raise InputError(f"nothing gives {match[0]} a value. Vary it, or put it under `values`")
            return match[0]
        if "\0" in value or (match.start() == 0 and value.startswith("-") and not _NEGATIVE.match(value)):
            raise InputError(f"{match[1]}={value!r} would be read as an option, and not as a value")
        if not alone and not _PLAIN.fullmatch(value):
            raise InputError(
                f"{match[1]}={value!r} stands inside {word!r}, so it may hold only letters, digits and `._+-/`. "
                f"Make {match[0]} a word of its own"
            )
        return value

    return _PLACEHOLDER.sub(value_of, word)


def _parts(word: str) -> tuple[str, str]:
    """Any leading `--option=`, and the rest."""
    option, rest = _OPTION.findall(word)[0]
    return option, rest


def _staged_name(name: str) -> str:
    """A file from outside the step's folder goes beside the others."""
    name = os.path.normpath(name)
    return os.path.basename(name) if name.startswith(("/", "../")) else name


def as_run(words: Sequence[str], values: Mapping[str, str], files: Collection[str]) -> list[str]:
    """The words that the program gets, in which each of `files` is named where its copy will be."""
    filled = []
    for option, rest in (_parts(fill(word, values)) for word in words):
        if rest in files and _staged_name(rest) != os.path.normpath(rest):
            rest = f"./{_staged_name(rest)}"
        filled.append(option + rest)
    return filled


def staged(files: Mapping[str, Path]) -> dict[str, Path]:
    """The files by their names in the run's folder."""
    found: dict[str, Path] = {}
    for name, path in files.items():
        if found.setdefault(_staged_name(name), path) != path:
            raise InputError(f"two of the command's files would both be called {_staged_name(name)}; rename one")
    return found


def gather(
    words: Sequence[str], folder: Path, values: Mapping[str, str], extra: Sequence[Path], provided: Collection[str]
) -> dict[str, Path]:
    """Each file that a word names, and those of `extra`. An installed program is not among them."""
    program, *arguments = (fill(word, values) for word in words)
    names = [_parts(word)[1] for word in arguments]
    if "/" in program and not os.path.isabs(os.path.expanduser(program)) and os.path.normpath(program) not in provided:
        if not os.access(folder / program, os.X_OK) or not (folder / program).is_file():
            raise InputError(f"{folder / program} is missing, or not executable")
        names.append(program)
    files = {
        name: folder / name
        for name in names
        if os.path.normpath(name) not in provided and os.path.isfile(folder / name)
    }
    return files | {os.path.relpath(path, folder): path for path in extra}
