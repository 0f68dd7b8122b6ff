"""Reading users' YAML into typed settings, with errors that name the file, the key and the remedy."""

import difflib
import reprlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from orchestrator.errors import InputError

MAX_YAML_BYTES = 256 * 1024
MAX_YAML_DEPTH = 20
MAX_YAML_VALUES = 100_000


class Strict(BaseModel):
    """Settings in which an unknown key is an error. Keys may be in any letter case."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = [field.alias or name for name, field in cls.model_fields.items()]
        spelt = {name.lower(): name for name in known}
        tidy: dict[str, Any] = {}
        for key, value in data.items():
            name = key if key in known else spelt.get(str(key).strip().lower(), str(key).strip().lower())
            if name not in known:
                close = difflib.get_close_matches(name, known, n=1)
                remedy = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(known)}"
                raise ValueError(f"unknown key {reprlib.repr(key)}; {remedy}")
            if name in tidy:
                raise ValueError(f"the key {name!r} is given twice; keep one")
            tidy[name] = value
        return tidy


def _existing(path: Path, info: ValidationInfo) -> Path:
    bases = (info.context or {}).get("folders", ())
    tried = [(base / path.expanduser()).resolve() for base in bases]
    found = next((each for each in tried if each.exists()), None)
    if tried and found is None:
        raise ValueError(f"there is no file or folder {tried[0]}")
    return found or path


InputPath = Annotated[Path, AfterValidator(_existing)]
"""A file or folder that must exist. It is made absolute, and its content identifies the campaign."""


class FunctionName(str):
    """The value of an InputFunction."""


def _function(text: str, info: ValidationInfo) -> FunctionName:
    file, _, name = text.strip().rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise ValueError("should name a function as FILE.py:NAME")
    return FunctionName(f"{_existing(Path(file), info)}:{name}")


InputFunction = Annotated[str, AfterValidator(_function)]
"""A function of the user's, as FILE.py:NAME. Its code counts as the campaign's."""

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
"""Annotate a Literal with this to accept its words in any letter case."""


def validate[M: BaseModel](model: type[M], data: Any, source: object, folders: Sequence[Path] = ()) -> M:
    """Build `model`, or raise InputError. Relative paths are looked for in `folders`, in order."""
    try:
        return model.model_validate(data, context={"folders": folders})
    except ValidationError as error:
        raise InputError(f"{source}: " + "; ".join(map(_explain, error.errors()[:5]))) from None


def _explain(error: ErrorDetails) -> str:
    """Never quotes text, which could be a password."""
    key = ".".join(map(str, error["loc"]))
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if error["type"] == "string_pattern_mismatch":
        message = "should be one plain word, without spaces or punctuation"
    if isinstance(error["input"], int | float) and "password" not in key:
        message += f", not {error['input']}"
    return f"{key}: {message}" if key else message


def parse_yaml(content: bytes | str, source: object) -> Any:
    """Parse as FireWorks does. Errors give the line but never quote it, for the sake of passwords."""
    try:
        data = YAML(typ="safe", pure=True).load(content)
    except RecursionError:
        raise InputError(f"{source}: nested deeper than the limit of {MAX_YAML_DEPTH} levels") from None
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{source}, line {mark.line + 1}" if mark else source
        fault = "a key is given twice" if "Duplicate" in type(error).__name__ else "this is not valid YAML"
        raise InputError(
            f"{where}: {fault}. Write `key: value`, indent with plain spaces, quote text that holds "
            "punctuation, and save as UTF-8"
        ) from None
    for count, depth in enumerate(_depths(data)):
        if depth > MAX_YAML_DEPTH or count > MAX_YAML_VALUES:
            raise InputError(f"{source}: over the limit of {MAX_YAML_DEPTH} levels or {MAX_YAML_VALUES} values")
    return data


def _depths(data: Any, depth: int = 0) -> Iterator[int]:
    yield depth
    if isinstance(data, dict | list):
        for value in data.values() if isinstance(data, dict) else data:
            yield from _depths(value, depth + 1)


def check_file(path: Path, max_bytes: int) -> None:
    """Raise InputError unless `path` is a file within the limit."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file")
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path}: larger than the limit of {max_bytes / 2**20:g} MiB for such a file")


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping in a YAML file. An empty file is an empty mapping."""
    check_file(path, MAX_YAML_BYTES)
    data = parse_yaml(path.read_bytes(), path)
    if not isinstance(data, dict | None):
        raise InputError(f"{path}: should hold `key: value` lines")
    return data or {}
