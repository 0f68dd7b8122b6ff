"""Which words of a command name files, and whether it reads or writes them."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise

from orchestrator.engines.lammps.language import NUMBER


class Use(Enum):
    READ = auto()
    """The command fails without it."""
    POTENTIAL = auto()
    """Read if there is such a file, here or in a folder of potentials."""
    EITHER = auto()
    """Read if there is such a file, and otherwise perhaps written, by a style that we do not know."""
    FOLDER = auto()
    """A folder whose files are all read."""
    WRITE = auto()


_READ_AT = {"read_data": 1, "read_restart": 1, "read_dump": 1, "molecule": 2, "ndx2group": 1}
_WRITTEN_AT = {
    **dict.fromkeys(["log", "write_data", "write_restart", "write_coeff", "group2ndx"], 1),
    **{"write_dump": 3, "angle_write": 3, "dihedral_write": 3, "dump": 5, "bond_write": 5, "pair_write": 7},
}
_WRITTEN_AFTER = {
    **dict.fromkeys(["processors", "dynamical_matrix", "third_order"], ("file",)),
    **{"print": ("file", "append"), "info": ("append", "overwrite"), "balance": ("out",), "kim": ("dump",)},
}
_FIX_WRITES_AFTER = ("out", "outfile", "output", "append", "write_mat", "write_inv", "write_vec")
_FIX_WRITES_AT = {"reaxff/bonds": 5, "reax/c/bonds": 5, "reaxff/species": 7, "reax/c/species": 7, "tmd": 7, "phonon": 8}
_FIX_WRITES_FILE = re.compile(r"ave/.*|print|qeq/comb|saed/vtk|reax.*/species")
_FIX_READS = re.compile(
    r"(qeq|acks2|qtpie|orient|electron/stopping|ttm|amoeba|electrode)(/.*)?"
    r"|cmap|gle|colvars|plumed|bond/react|tmd|phonon|rx|eos/table.*|rigid.*|wall/table|polarize.*"
)
_RERUN_KEYWORDS = ("first", "last", "every", "skip", "start", "stop", "post", "dump")
_NO_FILES = re.compile(
    r"thermo.*|dump_modify|undump|unfix|uncompute|group|region|lattice|velocity|set|mass|units|run|minimize|echo"
    r"|neighbor|neigh_modify|timestep|labelmap|change_box|displace_atoms|create_box|boundary|label"
)
_IMPLIED = {"comb3": (Use.POTENTIAL, "lib.comb3"), "hdnnp": (Use.FOLDER, "hdnnp")}
NAMES_MORE_FILES = re.compile(r"\b(colvars|plumed|sw/angle/table|threebody/table|mlip|uf3)\b")
"""Styles whose parameter files name other files."""


def looks_like_a_file(word: str) -> bool:
    """Unlike a keyword or a number, it has a dot or starts as a path does."""
    return ("." in word or word.startswith("/")) and not NUMBER.fullmatch(word) and not re.search(r"\s", word)


def mentions(words: list[str]) -> Iterator[tuple[Use, str]]:
    """The files of one command, after substitution. Those that it writes come last."""
    name = words[0]
    written = _written(words)
    if name in _READ_AT:
        yield from ((Use.READ, word) for word in words[_READ_AT[name] :][:1])
    if name == "rerun":
        end = next((at for at, word in enumerate(words) if word in _RERUN_KEYWORDS), len(words))
        yield from ((Use.READ, word) for word in words[1:end])
    elif name == "molecule":
        yield from ((Use.POTENTIAL, word) for word in words[3:] if not NUMBER.fullmatch(word))
    elif name == "fix" and len(words) > 3:
        use = Use.POTENTIAL if _FIX_READS.fullmatch(words[3]) else Use.EITHER
        for at, word in enumerate(words[4:], 4):
            named = looks_like_a_file(word) or words[at - 1].endswith("file") or use is Use.POTENTIAL
            if named and at not in written and not NUMBER.fullmatch(word):
                yield use, word
        if words[3] == "colvars":
            prefixes = {"output": "out"} | dict(pairwise(words))
            if "input" in prefixes:
                yield use, f"{prefixes['input']}.colvars.state"
            yield Use.WRITE, f"{prefixes['output']}.colvars.state"
    elif name.endswith("_coeff") and name != "write_coeff":
        yield from ((Use.POTENTIAL, word) for word in words[2:] if word != "*" and not NUMBER.fullmatch(word))
    elif name in ("pair_style", "compute"):
        yield from _of_style(words)
    elif not (written or name in _READ_AT or name in _WRITTEN_AFTER or _NO_FILES.fullmatch(name)):
        for before, word in pairwise(words):
            if looks_like_a_file(word) or before in ("final", "mesh"):
                yield Use.POTENTIAL if name in ("create_atoms", "plugin") else Use.EITHER, word
    for at in sorted(written):
        if at < len(words) and (name, words[at]) != ("log", "none"):
            # Given one name without a wildcard, `restart` adds the step to it.
            numbered = name == "restart" and len(written) == 1 and "*" not in words[at]
            yield Use.WRITE, f"{words[at]}.*" if numbered else words[at]


def _of_style(words: list[str]) -> Iterator[tuple[Use, str]]:
    first = 2 if words[0] == "pair_style" else 4
    for at, word in enumerate(words[1:], 1):
        if word in _IMPLIED and "dir" not in words:
            yield _IMPLIED[word]
        elif words[at - 1] == "dir":
            yield Use.FOLDER, word
        elif at >= first and not NUMBER.fullmatch(word) and (first == 2 or looks_like_a_file(word)):
            yield Use.POTENTIAL, word


def _written(words: list[str]) -> set[int]:
    name = words[0]
    if name in _WRITTEN_AT:
        return {_WRITTEN_AT[name]}
    if name == "restart":
        return {2, 3} if len(words) % 2 == 0 and len(words) > 3 else {2}
    keywords, first, fixed = _WRITTEN_AFTER.get(name, ()), 2 if name == "print" else 1, set()
    if name == "fix" and len(words) > 3:
        keywords, first = _FIX_WRITES_AFTER, 4
        if _FIX_WRITES_FILE.fullmatch(words[3]):
            keywords = (*keywords, "file", "delete")
        if words[3] in _FIX_WRITES_AT:
            fixed = {_FIX_WRITES_AT[words[3]]} | {at + 2 for at, word in enumerate(words) if word == "position"}
        if words[3].startswith("ttm"):
            fixed = {at + 2 for at, word in enumerate(words) if word == "outfile"}
    return fixed | {at + 1 for at, word in enumerate(words) if at >= first and word in keywords}


def named_inside(text: str) -> Iterator[tuple[Use, str]]:
    """The files that a parameter file names, such as PLUMED's input or a Colvars configuration."""
    for line in text.splitlines():
        line = line.partition("#")[0]
        # PLUMED's FILE= is an output, unless its action is to read or the run is a restart.
        reads = "RESTART" in text or re.search(r"\b(INCLUDE|READ|EXTERNAL)\b", line)
        for key, word in re.findall(r"(?:(\w+)=)?([^\s=,{}\"']+)", line):
            if key in ("FILE", "OUTFILE", "GRID_WFILE", "STATE_WFILE"):
                yield Use.EITHER if reads else Use.WRITE, word
            elif looks_like_a_file(word) or key.endswith("FILE"):
                yield Use.POTENTIAL, word


_SAFE_MODULES = {"__future__", "ctypes", "lammps", "math", "numpy", "sys", "traceback"}
_PYTHON_READS = re.compile(r"\b(open|(load|read|command|exec|eval)\w*|\w*from(file|txt)|file|memmap|__import__)\s*\(")


def python_may_read(source: str) -> bool:
    """False only for code that calculates with LAMMPS and NumPy, and opens nothing."""
    imports = re.findall(r"^\s*(?:from\s+(\S+)\s+import|import\s+([^#\n]+))", source, re.MULTILINE)
    modules = {re.split(r"[\s.]", name.strip())[0] for names in imports for name in "".join(names).split(",")}
    return bool(modules - _SAFE_MODULES or _PYTHON_READS.search(source))
