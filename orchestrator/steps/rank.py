"""What an MPI rank does with one finished job. It imports neither MongoDB's driver nor FireWorks."""

import traceback
from dataclasses import dataclass
from typing import Any, Literal

from orchestrator.campaign import Run
from orchestrator.errors import FilesGoneError
from orchestrator.lifecycle.code import Loaded


@dataclass(frozen=True)
class Answer:
    """Of a campaign's `features` or `then`."""

    value: Any = None
    error: tuple[str, str] | None = None
    """The exception's type, and the end of its traceback."""
    lacks_files: bool = False
    is_whole: bool = False
    """Whether all of the run's files are there, so that any analysis could be made again."""


def ask(loaded: Loaded, method: Literal["features", "then"], run: Run) -> Answer:
    """Whatever the campaign's code does, there is an answer."""
    try:
        with loaded.at_home():
            value = loaded.campaign.features(run) if method == "features" else list(loaded.campaign.then(run))
        return Answer(value, is_whole=run.is_whole)
    except FilesGoneError:
        return Answer(lacks_files=True)
    except (Exception, SystemExit) as error:
        return Answer(error=(type(error).__name__, traceback.format_exc(limit=-2)))
