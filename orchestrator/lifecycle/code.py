"""Finding a campaign's code, and the digests by which an edit to it is noticed.

A `kind` is the name of an entry point, or a Python file as FILE.py or FILE.py:CLASS.
"""

import importlib
import inspect
import traceback
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, chdir
from functools import cache, cached_property
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from orchestrator.campaign import Campaign, Parameters
from orchestrator.errors import InputError
from orchestrator.host import modules
from orchestrator.host.files import canonical, content_hash, digest, file_hash
from orchestrator.host.tracing import Trace
from orchestrator.host.workspace import Workspace
from orchestrator.validation import FunctionName, validate
lazy from orchestrator.store.documents import Code

ENTRY_POINTS = "hexworks.campaigns"
_DECIDE_THE_JOBS = ("jobs", "calculation", "then", "next_jobs", "parameter_type")
_DECIDE_THE_MODELS = (*_DECIDE_THE_JOBS, "features", "train", "ingest", "chained", "inputs_lead")
_READ_ANY_PARAMETER = {"model_dump", "model_dump_json", "model_copy", "getattr", "vars", "__dict__"}
_classes: dict[str, type[Campaign[Any]]] = {}
_loaded: dict[str, Loaded] = {}


@cache
def own_version() -> str:
    """The installed hexworks."""
    return version("hexworks")


def kinds() -> list[str]:
    """The installed campaigns."""
    return sorted({point.name for point in entry_points(group=ENTRY_POINTS)})


def file_of(kind: str) -> tuple[Path, str] | None:
    """The file and the class that a kind names, unless it is an entry point. The class may be left out."""
    file, found, name = kind.rpartition(".py")
    return (Path(file + found), name[1:]) if found and name[:1] in ("", ":") else None


def find_kind(text: str, root: Path, folders: Sequence[Path]) -> str:
    """A `kind` as it is stored. A file is looked for in `folders`, and is relative to the workspace if it is inside."""
    if (named := file_of(text := text.strip())) is None:
        return text.lower()
    tried = [(folder / named[0].expanduser()).resolve() for folder in folders]
    if (file := next((each for each in tried if each.is_file()), None)) is None:
        raise InputError(f"kind: there is no file {tried[0]}. Put it beside the campaign file")
    return str(file.relative_to(root) if file.is_relative_to(root) else file) + (f":{named[1]}" if named[1] else "")


def family(kind: str) -> str:
    """The part of a kind that goes into its jobs' ids."""
    return named[0].stem if (named := file_of(kind)) else kind


def at_home(kind: str, root: Path) -> AbstractContextManager[None]:
    """A campaign's code runs in the folder of its file, or else in the workspace, whoever calls it."""
    folder = (root / named[0]).parent if (named := file_of(kind)) else root
    return chdir(folder if folder.is_dir() else root)


def notice_edits() -> bool:
    """If the user has edited any code that this process has loaded, load it afresh from now on."""
    if edited := modules.edited():
        modules.forget()
        _classes.clear()
        _loaded.clear()
    return edited


def campaign_class(kind: str, root: Path = Path()) -> type[Campaign[Any]]:
    """The class of a kind, or an InputError that says why it cannot be imported."""
    if named := file_of(kind):
        modules.enter((root / named[0]).parent)
    if (key := str(root / kind) if named else kind) not in _classes:
        try:
            with at_home(kind, root):
                _classes[key] = _from_file(root / named[0], named[1]) if named else _from_entry_point(kind)
        except InputError:
            raise
        except Exception:
            raise InputError(f"the code of {kind} cannot be imported:\n{traceback.format_exc(limit=-1)}") from None
    return _classes[key]


def _import(module: str) -> Any:
    Trace().name(module, None)  # Notes each of the user's files as it is before Python reads it.
    return importlib.import_module(module)


def _from_entry_point(kind: str) -> Any:
    for point in entry_points(group=ENTRY_POINTS, name=kind):
        modules.campaign_packages.add(point.module.partition(".")[0])
        _import(point.module)
        return point.load()
    raise InputError(
        f"no campaign of kind {kind!r} is installed; the kinds are {', '.join(kinds())}, or a Python file as FILE.py"
    )


def _from_file(file: Path, name: str) -> Any:
    module = _import(modules.module_name(file))
    found = {
        key: value
        for key, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, Campaign) and value.__module__ == module.__name__
    }
    if name in found or (len(found) == 1 and not name):
        return found[name or next(iter(found))]
    raise InputError(
        f"{file} defines the campaigns {', '.join(found)}. Write the kind as {file.name}:CLASS"
        if found
        else f"{file} defines no subclass of orchestrator.campaign.Campaign"
    )


def _package(chosen: type) -> str:
    return ".".join(chosen.__module__.split(".")[:2])


def _parts(value: Any) -> Iterator[Any]:
    """`value`, and all that is inside it at any depth."""
    yield value
    if isinstance(value, BaseModel):
        value = dict(value)
    if isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _parts(each)


@cache
def _library_digest(packages: frozenset[str]) -> str:
    specs = [spec for name in sorted(packages) if (spec := modules.locate(name)) and spec.origin]
    paths = [Path(spec.origin or "") for spec in specs]
    files = [file for path in paths for file in (path.parent.rglob("*.py") if path.stem == "__init__" else [path])]
    return digest(sorted(map(file_hash, files)))[:32]


class Reach(NamedTuple):
    """What one of a campaign's methods depends on."""

    digest: str
    """Of the user's code that it can reach, and of the parameters that this code names."""
    reads_role: bool


class Loaded:
    """A campaign with its parameters, from the code that this process has imported."""

    def __init__(self, workspace: Workspace, kind: str, parameters: Parameters) -> None:
        self.workspace, self.kind = workspace, kind
        try:
            self.campaign = campaign_class(kind, workspace.root)(parameters)
        except TypeError as error:
            raise InputError(f"{kind}: {error}") from None
        self.campaign.site = workspace.site
        self.parameters = parameters.model_dump(mode="json")
        self.paths = self._paths()
        """What stands for each file that the parameters name: its content, or for a function its name."""

    def at_home(self) -> AbstractContextManager[None]:
        """Enter this to call the campaign's methods."""
        return at_home(self.kind, self.workspace.root)

    def is_current(self) -> bool:
        """Whether its code and its files are still as they were."""
        return not modules.edited() and self.paths == self._paths()

    def __reduce__(self) -> tuple[Any, ...]:
        """An MPI rank imports the code before it unpickles anything that follows."""
        return load, (Workspace(self.workspace.root), self.kind, self.parameters)

    def _trace(self, *members: str | None, through_ours: bool = False) -> Trace:
        campaign_class(self.kind, self.workspace.root)
        trace = Trace(type(self.campaign).__mro__, through_ours)
        for member in members:
            trace.member(member)
        return trace

    def _follow_functions(self, trace: Trace, values: object) -> None:
        for value in _parts(values):
            if isinstance(value, FunctionName):
                file, _, name = value.rpartition(":")
                trace.name(modules.module_name(Path(file)), name)

    @cached_property
    def analyses(self) -> dict[str, Reach]:
        """What decides the answers of `features` and, if the campaign has chains, of `then`."""
        then = self._reach("then") if self.campaign.chained else Reach("", False)
        return {"then": then, "features": self._reach("features")}

    def _reach(self, method: str) -> Reach:
        is_static = isinstance(inspect.getattr_static(self.campaign, method), staticmethod | classmethod)
        trace = self._trace(method, through_ours=not is_static)
        reads_role = "role" in trace.words
        model = type(self.campaign.parameters)
        own = model.model_fields.keys() - Parameters.model_fields.keys()
        models = [each for each in _parts(self.campaign.parameters) if isinstance(each, BaseModel)]
        classes = {base for each in models for base in type(each).__mro__}
        methods = {name for each in classes - {*Parameters.__mro__} for name in vars(each) if name[:2] != "__"}
        named = model.model_fields.keys() & trace.words if not is_static else set()
        if trace.words & methods:
            trace.member("parameter_type")
        if not is_static and trace.words & (_READ_ANY_PARAMETER | methods):
            named |= own
        self._follow_functions(trace, [getattr(self.campaign.parameters, name) for name in named])
        values = {name: self.by_content(self.parameters[name]) for name in named & (own | {"seed"})}
        ours = [_package(each) for each in type(self.campaign).__mro__ if method in vars(each)]
        package = next(each for each in ours if not modules.is_users(each))
        return Reach(digest([trace.digest(), values, package])[:32], reads_role)

    def _paths(self) -> dict[str, str]:
        values = list(_parts(self.campaign.parameters))
        found = {str(each): each.rpartition(":")[2] for each in values if isinstance(each, FunctionName)}
        return found | {str(each): content_hash(each) for each in values if isinstance(each, Path) and each.exists()}

    def by_content(self, value: Any) -> Any:
        """`value` with each of `paths` replaced, so that it is the same wherever the files are."""
        if not self.paths:
            return value
        if isinstance(value, dict):
            return {key: self.by_content(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.by_content(each) for each in value]
        return self.paths.get(value, value) if isinstance(value, str) else value

    @cached_property
    def code(self) -> Code:
        """The digests by which an edit to each part of the campaign is noticed."""
        everything, models = self._trace(None), self._trace(*_DECIDE_THE_MODELS)
        for trace in (everything, models):
            self._follow_functions(trace, self.campaign.parameters)
        ours = set(map(_package, type(self.campaign).__mro__))
        root = self.workspace.root
        return {
            "jobs": self._trace(*_DECIDE_THE_JOBS).digest(),
            "then": self.analyses["then"].digest,
            "features": self.analyses["features"].digest,
            "ingest": self._trace("ingest").digest(),
            "models": models.digest(),
            "all": everything.digest(),
            "library": _library_digest(
                frozenset({"analysis", *(each for each in ours if each.startswith("workflows"))})
            ),
            "version": own_version(),
            "files": [
                [str(path.relative_to(root) if path.is_relative_to(root) else path), file_hash(path)]
                for path in sorted(everything.files)
            ],
        }


def load(workspace: Workspace, kind: str, parameters: dict[str, Any], afresh: bool = False) -> Loaded:
    """A campaign from stored parameters. Unless it is loaded `afresh`, its code and files may be out of date."""
    if afresh:
        notice_edits()
    chosen = campaign_class(kind, workspace.root)
    if (key := canonical([str(workspace.root), kind, parameters])) not in _loaded or afresh:
        source = f"the stored parameters of {parameters['name']} do not fit its code. Add its file again"
        _loaded[key] = Loaded(workspace, kind, validate(chosen.parameter_type, parameters, source))
    return _loaded[key]
