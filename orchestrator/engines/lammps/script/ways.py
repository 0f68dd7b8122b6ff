"""Where a script has come to, on one of the ways that it may take."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from orchestrator.engines.lammps import language
from orchestrator.engines.lammps.language import Line
from orchestrator.engines.lammps.mentions import Use, mentions
from orchestrator.engines.lammps.script.ledger import Place
from orchestrator.engines.lammps.script.sources import clean
from orchestrator.engines.lammps.script.variables import Variables


class Frame(NamedTuple):
    """A file that is being read, or the commands that one of its lines holds."""

    name: str
    lines: tuple[Line, ...]
    at: int = 0
    inline: bool = False


class Step(NamedTuple):
    """A command that the run may execute."""

    words: list[str]
    keys: frozenset[str]
    """The varied keys that went into it."""
    folder: str
    first_way: bool
    """Whether it lies on the first way through the script that was followed."""

    @property
    def writes(self) -> list[str]:
        """The files that it writes."""
        return [clean(word, self.folder) for use, word in mentions(self.words) if use is Use.WRITE]


@dataclass
class Way:
    """The open files, innermost last, and all else that decides what the script does next."""

    frames: list[Frame]
    variables: Variables
    place: Place = field(default_factory=Place)
    skip_jump: bool = False
    first: bool = True
    has_run: bool = False
    restarted: bool = False
    """Whether it has read a restart file."""
    counted_steps: bool = False
    """Whether it has since run a number of steps, and not up to a step."""
    restarting: tuple[str, ...] = ()
    """The files of the `restart` command that is in force."""

    def note(self, step: Step) -> list[str]:
        """Take in a command. Returns the restart files that it writes from which the script would run too far."""
        name, *words = step.words
        if name in ("run", "minimize", "rerun", "write_data", "clear") and "noinit" not in words:
            self.has_run = name != "clear"
        if name == "restart":
            self.restarting = tuple(step.writes)
        elif name == "read_restart":
            self.restarted = True
        elif name == "run" and self.restarted and "upto" not in words and "".join(words[:1]).strip("0").isdigit():
            self.counted_steps = True
            return list(self.restarting)
        return step.writes if name == "write_restart" and self.counted_steps else []

    def fork(self) -> Way:
        """Another way from here. Neither is certain any more."""
        self.place.certain = False
        copies = {"frames": list(self.frames), "variables": self.variables.copy(), "place": replace(self.place)}
        return replace(self, first=False, **copies)  # type: ignore[arg-type]


def at_label(frame: Frame, label: str | None) -> Frame:
    """The file from its label on, or from its start."""
    if label is None:
        return frame._replace(at=0)
    places = (at for at, line in enumerate(frame.lines) if language.words(line.text) == ["label", label])
    return frame._replace(at=next(places, len(frame.lines)))
