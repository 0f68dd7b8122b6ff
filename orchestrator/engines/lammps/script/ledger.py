"""The account of what a script reads and writes, kept while it is followed."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from fnmatch import fnmatch
from itertools import pairwise
from pathlib import Path

from orchestrator.engines.lammps import mentions
from orchestrator.engines.lammps.language import MAX_SCRIPT_BYTES, UNKNOWN, read_text
from orchestrator.engines.lammps.mentions import Use
from orchestrator.engines.lammps.script.sources import Sources, clean, is_pattern, matches
from orchestrator.errors import InputError

RESERVED = re.compile(r"engine(\.\d+)?\.out|(job|corrections|custodian)\.json|hexworks\..*")
_FILE_NAME = re.compile(r"[\w./+-]*[A-Za-z][\w./+-]*")
_DEVICES = ("/dev/null", "/dev/stdout", "/dev/stderr")
_HARMLESS = ("echo", "date", "sleep", "pwd", "hostname", "sync", "putenv")


@dataclass
class Place:
    """What one way through the script has done to its folder."""

    folder: str = ""
    """Where `shell cd` has led."""
    written: frozenset[str] = frozenset()
    certain: bool = True
    """Whether the run must come this way, with no file that we do not know of."""


@dataclass
class Ledger:
    """Names are as seen from the script's folder. Those of outputs may be patterns."""

    sources: Sources
    provided: Collection[str]
    strict: bool
    """Whether a missing file is an error."""
    reads: dict[str, Path] = field(default_factory=dict)
    writes: dict[str, None] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    """Folders that the script expects to be there."""
    doubts: list[str] = field(default_factory=list)
    """The commands of which we cannot tell what they read."""
    python: str = ""
    """The Python code that it runs, which may use its variables."""
    where: str = ""
    _pair_style: str = ""

    def refusal(self, reason: str) -> InputError:
        """An error that names the line in hand."""
        return InputError(f"{self.where}: {reason.replace(UNKNOWN, '*')}")

    def doubt(self, place: Place, what: str) -> None:
        """Note that the line in hand may read, or make, any file."""
        self.doubts.append(f"{self.where}: {what.replace(UNKNOWN, '*')}")
        place.certain = False

    def command(self, words: list[str], place: Place) -> bool:
        """Enter the files of one command. Returns whether it may read any."""
        if words[0] == "shell":
            self._shell(" ".join(words[1:]), place)
            return True
        if words[0] == "python" or "python/move" in words[:4]:
            return self._python(words, place)
        if words[0] in ("geturl", "kim_query") or words[:2] == ["kim", "query"]:
            self.doubt(place, f"`{words[0]}` asks a web service")
            return False
        found: dict[str, Path | None] = {}
        named = list(mentions.mentions(words))
        for use, word in named:
            found |= self.enter(use, word, place, newest=words[0] == "read_restart")
        if words[0] == "pair_coeff" and not found:
            found = self._potential_not_found(words, place)
        if words[0] == "pair_style":
            self._pair_style = " ".join(words)
        if mentions.NAMES_MORE_FILES.search(self._pair_style if "pair" in words[0] else "".join(words[3:4])):
            self._follow(found, place)
        may_read = (
            use is Use.READ or (use is not Use.WRITE and mentions.looks_like_a_file(word)) for use, word in named
        )
        return bool(found) or any(may_read)

    def enter(self, use: Use, word: str, place: Place, newest: bool = False) -> dict[str, Path | None]:
        """Enter one file, and return those that are read: None for one that is made or provided before then."""
        name = clean(word, place.folder)
        if use is Use.FOLDER:
            found = self.sources.inside(name)
        elif use is Use.WRITE or (use is Use.EITHER and os.path.isabs(name)):
            self._write(name, place)
            return {}
        elif (
            name in self.provided
            or name in place.written
            or any(
                matches(each, name) or (use is Use.READ and is_pattern(name) and matches(name, each))
                for each in place.written
            )
        ):
            return {name: None}
        else:
            found = self._find(use, name, place)
        if newest and "*" in name and "%" not in name and found:
            last = max(found, key=lambda each: (len(each), each))
            found = {last: found[last]}
        if not found and use is Use.READ and place.certain and self.strict:
            raise self.refusal(f"{word} is missing. Put it where the script, run by hand in its folder, would find it")
        if not found and use is Use.EITHER:
            self._write(name, place)
        self.reads |= found
        return dict(found)

    def _find(self, use: Use, name: str, place: Place) -> dict[str, Path]:
        if use is not Use.READ and re.search("[*%]", name):
            return {}
        found = self.sources.find(name)
        if not found and use is Use.POTENTIAL and (path := self.sources.potential(base := os.path.basename(name))):
            # A run looks for potentials in its own folder, as a run by hand does in $LAMMPS_POTENTIALS.
            return {clean(base, place.folder) if os.path.isabs(name) else name: path}
        return found

    def _write(self, name: str, place: Place) -> None:
        if name in _DEVICES or name in place.written:
            return
        if os.path.isabs(name):
            raise self.refusal(f"every job would write to {name}. Use a path that is relative to the script's folder")
        if RESERVED.fullmatch(name):
            raise self.refusal(f"hexworks keeps a file named {name} beside each run. Choose another name")
        self.writes[name] = None
        place.written |= {name}
        if not is_pattern(folder := os.path.dirname(name)):
            self.folders.add(folder)

    def _potential_not_found(self, words: list[str], place: Place) -> dict[str, Path | None]:
        for word in filter(mentions.looks_like_a_file, words[3:5]):
            if "python" in self._pair_style.split():
                return self._module(word, place)
            if place.certain and self.strict and _FILE_NAME.fullmatch(word):
                raise self.refusal(
                    f"{word} is not in the script's folder, in $LAMMPS_POTENTIALS, or in the folder that "
                    "env.lammps.potentials names in fw_config/my_fworker.yaml"
                )
        return {}

    def _follow(self, files: dict[str, Path | None], place: Place) -> None:
        for path in files.values():
            if path and path.stat().st_size < MAX_SCRIPT_BYTES:
                for use, word in mentions.named_inside(read_text(path)):
                    if clean(word, place.folder) not in self.reads:
                        self._follow(self.enter(use, word, place), place)

    def _python(self, words: list[str], place: Place) -> bool:
        files: dict[str, Path | None] = {}
        if words[0] == "fix":
            return bool(self._module(words[-1], place))
        for before, word in pairwise(words):
            if before == "here":
                self._code(word, place)
            elif before in ("file", "source") and word != "here":
                files |= self.enter(Use.READ, word, place)
        for path in filter(None, files.values()):
            self._code(read_text(path), place)
        return bool(files)

    def _module(self, dotted: str, place: Place) -> dict[str, Path | None]:
        files = self.enter(Use.POTENTIAL, dotted.rpartition(".")[0].replace(".", "/") + ".py", place)
        if not files:
            self.doubt(place, f"the Python class {dotted} is not in the script's folder")
        for path in filter(None, files.values()):
            self._code(read_text(path), place)
        return files

    def _code(self, source: str, place: Place) -> None:
        self.python += source
        if mentions.python_may_read(source):
            self.doubt(place, "its Python code may open files")

    def _shell(self, line: str, place: Place) -> None:
        program, *arguments = line.split() or [""]
        names = [word for word in arguments if not word.startswith("-")]
        plain = not re.search(r"[;|&<>`$(~]", line)
        if plain and program == "cd" and names:
            self._write(clean(f"{names[0]}/-", place.folder), place)
            place.folder = clean(names[0], place.folder)
        elif plain and program in ("mkdir", "rm", "rmdir", "touch"):
            if program == "rm" and any(fnmatch(ours, name) for name in names for ours in ("engine.out", "hexworks.in")):
                raise self.refusal(f"`shell {line}` would delete hexworks' own files. Name the files more closely")
            for name in names:
                self.enter(Use.WRITE, name, place)
        elif plain and program in ("cp", "mv") and len(names) == 2 and not re.search(r"[*?[]| -\w*[rRa]", line):
            self.enter(Use.POTENTIAL if program == "cp" else Use.EITHER, names[0], place)
            self.enter(Use.WRITE, names[1], place)
            place.written |= {clean(f"{names[1]}/{os.path.basename(names[0])}", place.folder)}
        elif not (plain and program in _HARMLESS and "LAMMPS_POTENTIALS" not in line):
            for target in re.findall(r">+\s*([^\s;|&]+)", line):
                self.enter(Use.WRITE, os.path.expanduser(target), place)
            if not re.fullmatch(r"echo [^;|&<`$(]*", line):
                self.doubt(place, f"`shell {line}` may read any file")
