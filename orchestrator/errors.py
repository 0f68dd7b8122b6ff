"""The failures that the rest of the code tells apart."""

import errno


class InputError(ValueError):
    """A file, option or setting is wrong. The message names it and the remedy. Exit status 2."""


class WorkError(RuntimeError):
    """The input was fine, but the work could not be done. Exit status 1."""


class CalculationError(Exception):
    """The engine ran and failed beyond correction. Running it again would fail again."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(f"{cause}: {message}")
        self.cause, self.message = cause, message


class InterruptionError(Exception):
    """The machine stopped the work, which should run again from its checkpoint.

    An interruption that was not `planned` counts towards the cap on attempts.
    """

    def __init__(self, reason: str, *, planned: bool) -> None:
        super().__init__(reason)
        self.planned = planned


class DecisionError(Exception):
    """Going on would spend engine time that the user has not asked for. The campaign pauses, and says why."""


class FilesGoneError(BaseException):
    """The analysis asked for a run's files, which have been deleted.

    It is no Exception, so that an `except` in a campaign's code cannot turn it into a number.
    """


def is_full_disk(error: BaseException) -> bool:
    """Whether a write failed for want of room or quota."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
