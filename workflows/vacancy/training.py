"""Training the vacancy models, and scoring them on the held-out sheets."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from analysis.vibration import learning, paper
from analysis.vibration.cells import SheetData
from analysis.vibration.detector import KINDS, STONE_WALES, VACANCY, peaks
from analysis.vibration.learning import Findings, Probe
from orchestrator.campaign import INGESTED
from orchestrator.dataset import Dataset, Sample
from orchestrator.errors import WorkError
from orchestrator.models import Model
from workflows.vacancy.parameters import VacancyParameters
from workflows.vacancy.sheets import marks

_SCAN = Probe(noise=1e-6, margin=5.0)
"""It runs past the sheet's edges, and is as exact as a table with six digits."""
PROBES = {"σ 1.5 Å": _SCAN, "σ 1.5 Å, 2% noise": replace(_SCAN, noise=0.02), "σ 3 Å": replace(_SCAN, width=3.0)}
FURTHER_PROBES = {
    "σ 1.5 Å, up to the edges": replace(_SCAN, margin=0.0),
    "σ 1 Å, 0.5 Å pixels": replace(_SCAN, width=1.0, pixel=0.5),
    "σ 1.5 Å, 1.5 Å pixels": replace(_SCAN, pixel=1.5),
    "σ 2.2 Å, turned 17°": replace(_SCAN, width=2.2, angle=17),
}
"""Tried on the first test set only."""
_MAX_VALIDATION_SHEETS = 150
Sets = dict[str, list[SheetData]]


def sheet_data(sample: Sample) -> SheetData:
    """A sample's features, as the analysis takes them. Its `vacancies` hold the places of Stone-Wales defects too."""
    positions, energy, places, region = (sample.features[key] for key in ("positions", "energy", "vacancies", "region"))
    planned = marks(sample.inputs["defect"], sample.inputs["sites"]) if "sites" in sample.inputs else []
    rotated = [index for index, sites in enumerate(planned) if len(sites) == 2]
    return SheetData(positions, energy, np.delete(places, rotated, axis=0), region, places[rotated])


def train(parameters: VacancyParameters, data: Dataset) -> list[Model]:
    """Our detector first, then the paper's method."""
    sets: Sets = {}
    seconds: dict[str, float] = defaultdict(float)
    for sample in data.samples():
        sets.setdefault(sample.role, []).append(sheet_data(sample))
        seconds[sample.role] += sample.core_seconds
    if sets.keys() == {INGESTED} and len(sheets := sets[INGESTED]) >= 5:
        sets = {"test": sheets[4::5], INGESTED: [sheet for index, sheet in enumerate(sheets) if index % 5 != 4]}
    trained_on = {role: len(sheets) for role, sheets in sets.items() if not role.startswith("test")}
    if not trained_on:
        raise WorkError("there is no sheet to train on; add a `train` set to `sheets`")
    card = {
        "trained_on": {role: _described(parameters, role) | {"count": count} for role, count in trained_on.items()},
        "training_core_hours": sum(seconds[role] for role in trained_on) / 3600,
    }
    models = [detector(parameters, sets) if parameters.detector.maps else None, paper_method(parameters, sets)]
    return [replace(model, card=model.card | card) for model in models if model]


def _described(parameters: VacancyParameters, role: str) -> dict[str, Any]:
    own = parameters.sheets[role].model_dump(exclude_none=True) if role in parameters.sheets else None
    common = parameters.model_dump(include={"protocol", "stretch", "sample_ps", "temperature_k", "strain"})
    return common | {"potential": Path(parameters.potential).name} | own if own else {}


def split(sets: Sets) -> tuple[list[SheetData], list[SheetData]]:
    """Validation sheets, spread evenly over the training sets so that each kind of defect is there, and the rest."""
    known = [sheet for role, sheets in sets.items() if not role.startswith("test") for sheet in sheets]
    every = max(10, -(-len(known) // _MAX_VALIDATION_SHEETS))
    return known[::every], [sheet for index, sheet in enumerate(known) if index % every] or known


def detector(parameters: VacancyParameters, sets: Sets) -> Model:
    """A tenth of the training sheets is held back to choose the thresholds, ours and the baseline's."""
    rng = np.random.default_rng(parameters.seed)
    validation, training = split(sets)
    checks = {
        name: [probe.measure(sheet, rng) for sheet in validation] for name, probe in (PROBES | FURTHER_PROBES).items()
    }
    curve = []
    for seen, found in learning.train(training, parameters.detector.maps, parameters.seed):
        findings = Findings(found.candidates, [example for name in PROBES for example in checks[name]])
        threshold = np.array([findings.best_threshold(kind) for kind in range(len(KINDS))])
        curve.append([seen, findings.scores(threshold[VACANCY])["f1"]])
    found = replace(found, threshold=threshold)
    heights = {name: Findings(peaks, examples).best_threshold() for name, examples in checks.items()}
    scores: dict[str, dict[str, Any]] = {}
    for role in (role for role in sets if role.startswith("test")):
        scores[role] = {}
        for name, probe in (PROBES if len(scores) > 1 else PROBES | FURTHER_PROBES).items():
            examples = [probe.measure(sheet, rng) for sheet in sets[role]]
            findings = Findings(found.candidates, examples)
            scores[role][name] = findings.scores(threshold[VACANCY]) | {
                "stone_wales": findings.scores(threshold[STONE_WALES], STONE_WALES),
                "sheets": len(examples),
                "peak_finding_f1": Findings(peaks, examples).scores(heights[name])["f1"],
            }
    summary = f"F1 {curve[-1][1]:.3f} on {len(validation)} validation sheets, with no test set"
    if role := next(iter(scores), ""):
        said = [
            f"{scores[role][name]['f1']:.3f} at {name} (peak finding {scores[role][name]['peak_finding_f1']:.3f})"
            for name in PROBES
        ]
        summary = f"F1 on {len(sets[role])} held-out sheets: " + "; ".join(said)
    card = {
        "model": f"a {learning.HIDDEN} ReLU network on patches of the deblurred msd map and of its high derivatives",
        "valid_for": "probe widths of 1 to 3 Å, pixels of 0.5 to 1.5 Å, up to 5% noise, any scale and orientation",
        "maps": parameters.detector.maps,
    }
    return Model("detector", summary, {"test": scores, "learning_curve": curve}, found.arrays(), card)


def paper_method(parameters: VacancyParameters, sets: Sets) -> Model | None:
    """For the one-defect and the many-defect case, wherever each has a training and a test set."""
    cases: dict[str, tuple[list[SheetData], list[SheetData]]] = {}
    for role, each in parameters.sheets.items():
        plain = (each.outline, each.defect, each.protocol, each.sample_ps) == ("rectangle", "vacancy", None, None)
        if plain and each.min_defects <= 10 and each.max_defects and role in sets:
            case = cases.setdefault("one defect" if each.max_defects == 1 else "many defects", ([], []))
            case[role.startswith("test")].extend(sets[role])
    settings, arrays = parameters.paper, {}
    metrics: dict[str, Any] = {}
    for name, (training, test) in cases.items():
        if training and test and settings.meshes:
            results = [
                paper.analyse(training, test, mesh, settings.weight_ratios, parameters.seed) for mesh in settings.meshes
            ]
            metrics[name] = {
                "training_sheets": len(training),
                "test_sheets": len(test),
                "meshes": [own for own, _ in results],
            }
            arrays[name.replace(" ", "_")] = np.array([weights for _, weights in results])
    if not metrics:
        return None
    shown = metrics.get("many defects") or metrics["one defect"]
    middle = shown["meshes"][len(shown["meshes"]) // 2]
    five, dense, control = middle["test"]["five_points"], middle["test"]["dense"], middle["control"]["dense"]
    summary = (
        f"TA {five['ta'][0]:.2f}, TPR {dense['tpr'][0]:.2f} and TNR {dense['tnr'][0]:.2f} "
        f"on {shown['test_sheets']} held-out sheets, "
        f"with {middle['cell_angstrom']:.1f} Å cells; "
        f"without any vibration, TPR {control['tpr'][0]:.2f} and TNR {control['tnr'][0]:.2f}"
    )
    card = {"model": "logistic regression on 5 x 5 cell energies", "arrays": "for each mesh, 25 weights and a bias"}
    return Model("paper-logistic", summary, metrics, arrays, card)
