"""The vacancy report's tables."""

from collections.abc import Iterator

from orchestrator.models import Model


def _shown(rate: float | None) -> str | None:
    return None if rate is None else f"{rate:.3f}"


def tables(models: list[Model]) -> Iterator[tuple[str, list[dict[str, object]]]]:
    """Our detector on each test set, and the paper's method beside its control."""
    named = {model.name: model.metrics for model in models}
    rows: list[dict[str, object]] = [
        {"Sheets": f"{each['sheets']} {role}", "Probe": probe, "F1": _shown(each["f1"])}
        | {key.capitalize(): each[key] for key in ("found", "missed", "false")}
        | {"F1 of peak finding": _shown(each["peak_finding_f1"])}
        | {"F1 for Stone-Wales defects": _shown(each.get("stone_wales", {}).get("f1"))}
        for role, probes in named.get("detector", {}).get("test", {}).items()
        for probe, each in probes.items()
    ]
    yield "Our detector on the test sheets", rows
    for case, scores in named.get("paper-logistic", {}).items():
        rows = [
            {"Cell (Å)": f"{mesh['cell_angstrom']:.2f}"}
            | {
                f"{rate.upper()}{note}": _shown(mesh[side]["dense"][rate][0])
                for side, note in (("test", ""), ("control", " without vibration"))
                for rate in ("tpr", "tnr")
            }
            for mesh in scores["meshes"]
        ]
        yield f"The paper's method with {case}, on {scores['test_sheets']} test sheets", rows
