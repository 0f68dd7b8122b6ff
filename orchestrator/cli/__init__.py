"""The `hexworks` command. Commands import their work lazily, so that `--help` is instant."""

import contextlib
import os
import sys
from importlib import import_module
from importlib.metadata import entry_points

import typer

from orchestrator.errors import InputError, WorkError
from orchestrator.host.lifetime import raise_limits
lazy from orchestrator.cli import db
lazy from orchestrator.store.base import DatabaseError
lazy from orchestrator.store.server import give_back

_COMMANDS = """
    init run add submit plan pilot feed env status retry rerun cancel clean delete results report archive inspect
    ingest doctor
"""
_GROUPS = {"db": "Start or stop the embedded MongoDB.", "predict": "Use a trained model."}


def _group(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary, no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
    )


def build() -> typer.Typer:
    """Our commands, and those that campaigns register under the `hexworks.commands` entry point."""
    app = _group("Runs LAMMPS and SIESTA campaigns, from a YAML file to a trained model.")
    commands = {name: getattr(import_module(f"{__name__}.{name}"), name) for name in _COMMANDS.split()}
    commands |= {"db.start": db.start, "db.stop": db.stop, "db.adopt": db.adopt, "db.exec": db.execute}
    commands |= {point.name: point.load() for point in entry_points(group="hexworks.commands")}
    groups = {"": app}
    for name, command in commands.items():
        group, _, word = name.rpartition(".")
        if group not in groups:
            groups[group] = _group(_GROUPS.get(group, ""))
            app.add_typer(groups[group], name=group)
        groups[group].command(word)(command)
    return app


def main() -> None:
    """Exit with 0 for success, 1 when work failed and 2 for bad input."""
    # Our matrices are small: more threads would only fight the engines for cores.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    raise_limits()
    try:
        build()(prog_name="hexworks")
    except SystemExit as end:
        if end.code or "pymongo" not in sys.modules:
            raise
        give_back()
        # At exit pymongo waits for its sleeping threads, which would double the time of most commands.
        with contextlib.suppress(BrokenPipeError):
            sys.stdout.flush()
        os._exit(0)
    except (InputError, WorkError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError | FileNotFoundError | IsADirectoryError | NotADirectoryError) else 1)
    except Exception as error:
        if not isinstance(error, DatabaseError):
            raise
        said = (getattr(error, "details", None) or {}) if hasattr(error, "code") else {}
        sys.exit(
            f"error: the database failed ({said.get('errmsg', type(error).__name__)}); `hexworks doctor` may say why"
        )
