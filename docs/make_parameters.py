"""Print docs/parameters.md from the types. `make docs` runs this, and a test checks that it has."""

import json
import typing
from collections.abc import Iterator

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from orchestrator.campaign import Parameters
from orchestrator.host.site import EngineSettings, Site
from orchestrator.lifecycle.code import campaign_class
from orchestrator.store.address import Address

LIMITS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def parts(annotation: object) -> Iterator[object]:
    yield annotation
    for argument in typing.get_args(annotation):
        yield from parts(argument)


def rows(model: type[BaseModel], prefix: str = "", skip: tuple[str, ...] = ()) -> Iterator[str]:
    for name, field in model.model_fields.items():
        if name in skip or not field.description:
            continue
        inner = [each for each in parts(field.annotation) if isinstance(each, type) and issubclass(each, BaseModel)]
        named = typing.get_origin(field.annotation) is dict
        if not inner or named:
            yield f"| `{prefix}{name}` | {default(field)} | {allowed(field)} | {' '.join(field.description.split())} |"
        for each in inner:
            yield from rows(each, f"{prefix}{name}.{'NAME.' * named}")


def default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    return "" if value in (None, {}, [], "") else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def allowed(field: FieldInfo) -> str:
    words = [f"`{each}`" for each in parts(field.annotation) if isinstance(each, str)]
    bounds = [f"{sign} {getattr(m, key)}" for m in field.metadata for key, sign in LIMITS.items() if hasattr(m, key)]
    return ", ".join(words + bounds)


def page() -> str:
    common = tuple(Parameters.model_fields)
    sections = {"Every campaign": rows(Parameters)}
    for kind in ("sweep", "potential", "gap", "vacancy", "selftest"):
        sections[f"`kind: {kind}`"] = rows(campaign_class(kind).parameter_type, skip=common)
    sections |= {"`env` in fw_config/my_fworker.yaml": [*rows(EngineSettings, "ENGINE."), *rows(Site)]}
    sections |= {"launchpad.yaml": rows(Address)}
    lines = ["# Parameters", "", "`make docs` writes this page from the types. An unknown key is an error."]
    for title, table in sections.items():
        lines += ["", f"## {title}", "", "| Key | Default | Allowed | Meaning |", "|---|---|---|---|", *table]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
