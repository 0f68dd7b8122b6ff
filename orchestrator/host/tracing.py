"""Which statements of which source files a function can reach.

The digest of those statements tells whether an edit can change what the function returns. Comments,
layout and docstrings are left out. Where it cannot be told what is used, the whole module is.
"""

import ast
import builtins
import importlib.util
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from orchestrator.host import modules
from orchestrator.host.files import digest, file_hash, stamp

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_DYNAMIC = {"globals", "eval", "exec"}
_IMPORTING = {"import_module", "__import__"}
_CHANGING = {"setdefault", "pop", "popitem", "update", "append", "add", "register"}
_ANALYSIS = ("analysis", "workflows")
Imported = tuple[str, str | None]
"""A module, and the name taken from it, if any."""


def _bound(statement: ast.stmt) -> set[str]:
    """The names that a statement defines. One that only acts, as a call or `table[key] = value` does, has none."""
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        parts = [node for target in targets for node in ast.walk(target)]
        if not any(isinstance(node, ast.Attribute | ast.Subscript) for node in parts):
            return {node.id for node in parts if isinstance(node, ast.Name)}
    return set()


class _Source:
    """A module's top-level statements, by the names that they define."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self.package = name, name if path.stem == "__init__" else name.rpartition(".")[0]
        tree = ast.parse(path.read_bytes(), path)
        for node in ast.walk(tree):
            if isinstance(node, (ast.Module, *_DEFINITIONS)):
                kept = [each for each in node.body if not isinstance(getattr(each, "value", None), ast.Constant)
                        or not isinstance(each, ast.Expr)]  # fmt: skip
                node.body = kept or [ast.Pass(lineno=0, col_offset=0)]
        self.defined: dict[str, list[ast.stmt]] = defaultdict(list)
        self.imported: dict[str, list[Imported]] = defaultdict(list)
        self.statements: list[ast.stmt] = []
        for statement in tree.body:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                for alias, target in self.imports(statement):
                    self.imported[alias].append(target)
            elif not (isinstance(statement, ast.If) and _never_runs(statement)):
                for each in _bound(statement):
                    self.defined[each].append(statement)
                self.statements.append(statement)

    def imports(self, statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Imported]]:
        for alias in statement.names:
            if isinstance(statement, ast.Import):
                yield alias.asname or alias.name.partition(".")[0], (alias.name, None)
            else:
                module = importlib.util.resolve_name("." * statement.level + (statement.module or ""), self.package)
                yield alias.asname or alias.name, (module, None if alias.name == "*" else alias.name)


def _never_runs(statement: ast.If) -> bool:
    return not statement.orelse and ast.unparse(statement.test) in ("__name__ == '__main__'", "TYPE_CHECKING")


@lru_cache(maxsize=1000)
def _parsed(name: str, path: Path, _stamp: object) -> _Source:
    return _Source(name, path)


class Trace:
    """Grows with each call of `name` or `member`. `classes` is a campaign's MRO, whose methods count one by one.

    With `through_ours`, it also follows hexworks' own campaigns and analysis, but only to see which `words` they use.
    """

    def __init__(self, classes: Sequence[type] = (), through_ours: bool = False) -> None:
        self._classes = [(each.__module__, each.__qualname__) for each in classes]
        self._through_ours = through_ours
        self._seen: set[object] = set()
        self._sources: dict[str, _Source | None] = {}
        self._texts: dict[str, list[tuple[int, str]]] = defaultdict(list)
        self.files: set[Path] = set()
        """The user's files that were reached."""
        self.words: set[str] = set()
        """Every name and attribute in the statements that were reached."""

    def digest(self) -> str:
        """Of the user's statements, or empty if there are none. It does not depend on where the files are."""
        texts = sorted([text for _, text in sorted(each)] for each in self._texts.values())
        return digest(texts)[:32] if texts else ""

    def _is_new(self, *key: object) -> bool:
        return key not in self._seen and not self._seen.add(key)  # type: ignore[func-returns-value]

    def _source(self, module: str) -> _Source | None:
        if module not in self._sources:
            self._sources[module] = None
            users = modules.is_users(module)
            followed = users or (self._through_ours and module.partition(".")[0] in _ANALYSIS)
            if followed and (spec := modules.locate(module)) and spec.origin:
                self._open(module, Path(spec.origin), users)
        return self._sources[module]

    def _open(self, module: str, path: Path, users: bool) -> None:
        if users:
            modules.watch(path)
            self.files.add(path)
        if path.suffix != ".py":
            self._texts[module].append((0, file_hash(path)))
            return
        source = self._sources[module] = _parsed(module, path, stamp(path))
        if source.package and source.package != module:
            self._source(source.package)
        if users:
            for target in {target for group in source.imported.values() for target in group}:
                self._source(target[0])
                self._source(f"{target[0]}.{target[1]}")
        for statement in source.statements:
            if self._acts(source, statement) if users else not _bound(statement):
                self._add(source, statement)

    def _acts(self, source: _Source, statement: ast.stmt) -> bool:
        """Whether merely importing the module runs something of the statement that can change the user's own names."""

        def is_own(node: ast.AST) -> bool:
            names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
            names = {
                name if name in source.imported or name in source.defined else "*" for name in names - {*dir(builtins)}
            }
            origins = [module for name in names for module, _ in source.imported.get(name, ())]
            return bool(names & source.defined.keys()) or any(map(modules.is_users, origins))

        if isinstance(statement, _DEFINITIONS):  # A decorator may put it in a table.
            return any(map(is_own, statement.decorator_list))
        if _bound(statement):
            calls = [node.func for node in ast.walk(statement) if isinstance(node, ast.Call)]
            return any(isinstance(each, ast.Attribute) and each.attr in _CHANGING and is_own(each) for each in calls)
        # Setting a library's options, such as how it prints or draws, changes none of them.
        return not isinstance(statement, ast.Expr | ast.Assign) or is_own(statement) or "seed" in ast.unparse(statement)

    def name(self, module: str, name: str | None, attribute: str | None = None) -> None:
        """Reach `module.name`, or only one `attribute` of it. Without a name, reach the whole module."""
        if not self._is_new(module, name, attribute):
            return
        source = self._source(module)
        if name and (source or modules.is_users(module)) and modules.locate(f"{module}.{name}"):
            self.name(f"{module}.{name}", attribute)
        if source is None:
            return
        if name is None:
            for each in [*source.defined, *source.imported]:
                self.name(module, each)
        elif attribute and (module, name) in self._classes:
            self.member(attribute)
        else:
            for statement in source.defined.get(name, ()):
                self._add(source, statement)
            for target in source.imported.get(name, ()):
                self._import(source, name, target, attribute)
            for everything, _ in source.imported.get("*", ()):
                self.name(everything, name, attribute)

    def _import(self, source: _Source, alias: str, target: Imported, attribute: str | None) -> None:
        module, name = target
        if modules.is_users(source.name) and self._is_new(source.name, alias, target):
            modules.refuse_shadowed(module)
            self._texts[source.name].append((0, f"{alias} = {module} {name}"))
        if name:
            self.name(module, name, attribute)
        elif module.startswith(f"{alias}."):
            self.name(module, None)
            self.name(alias, attribute)
        else:
            self.name(module, attribute)

    def member(self, name: str | None) -> None:
        """Reach one attribute of the campaign, wherever its classes define it, or else all of them."""
        if not self._is_new("member", name):
            return
        for module, own in self._classes:
            if source := self._source(module):
                found = [each for each in source.defined.get(own, ()) if isinstance(each, ast.ClassDef)]
                if name is None or not found:
                    self.name(module, own if found else None)
                for statement in (each for definition in found for each in definition.body):
                    if name in (names := _bound(statement)) or not names:
                        self._add(source, statement, in_class=True)

    def _add(self, source: _Source, statement: ast.stmt, in_class: bool = False) -> None:
        if isinstance(statement, ast.Pass) or not self._is_new(id(statement)):
            return
        if modules.is_users(source.name):
            self._texts[source.name].append((statement.lineno, ast.unparse(statement)))
        nodes = list(_without_annotations(statement))
        attributes = {id(_owner(node.value)): node.attr for node in nodes if isinstance(node, ast.Attribute)
                      and node.attr != "__class__"}  # fmt: skip
        self.words.update(attributes.values())
        if in_class:
            for name in _in_class_scope(statement):
                self.member(name.id)
        for node in nodes:
            attribute = attributes.get(id(node))
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias, target in source.imports(node):
                    self._import(source, alias, target, None)
            elif isinstance(node, ast.Call):
                self._call(source, node, attribute)
            elif isinstance(node, ast.Name):
                self.words.add(node.id)
                # Outside any class, `self` is that of a decorator's wrapper, or of a function made into a method.
                if node.id in ("self", "cls") and (in_class or not isinstance(statement, ast.ClassDef)):
                    self.member(attribute)
                    self.member("__init__")
                self.name(source.name, None if node.id in _DYNAMIC else node.id, attribute)

    def _call(self, source: _Source, call: ast.Call, attribute: str | None) -> None:
        function = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
        if function == "super":
            self.member(attribute)
        elif function == "__subclasses__":
            self.name(source.name, None)
        elif function in _IMPORTING and call.args and isinstance(named := call.args[0], ast.Constant):
            self.name(str(named.value), None)
        elif function in ("dict", "str", "repr") and any(
            getattr(each, "attr", "") == "parameters" for each in call.args
        ):
            self.words.add("__dict__")


def _owner(node: ast.expr) -> ast.expr:
    """`type(x).name` and `x.__class__.name` reach what `x.name` does."""
    if isinstance(node, ast.Attribute) and node.attr == "__class__":
        return node.value
    is_type = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "type" and len(node.args) == 1
    return node.args[0] if is_type else node  # type: ignore[attr-defined]


def _in_class_scope(statement: ast.stmt) -> list[ast.Name]:
    """The names in a statement of a class's body that may be the class's own."""
    parts: list[ast.AST] = [statement]
    if isinstance(statement, ast.FunctionDef):
        parts = [*statement.decorator_list, *statement.args.defaults, *filter(None, statement.args.kw_defaults)]
    elif isinstance(statement, ast.ClassDef):
        parts = [*statement.decorator_list, *statement.bases]
    return [node for part in parts for node in ast.walk(part) if isinstance(node, ast.Name)]


def _without_annotations(node: ast.AST) -> Iterator[ast.AST]:
    """Those of functions do not run. A class's say what its fields are."""
    yield node
    for child in ast.iter_child_nodes(node):
        if child is not getattr(node, "returns", None) and not isinstance(child, ast.arg):
            yield from _without_annotations(child)
