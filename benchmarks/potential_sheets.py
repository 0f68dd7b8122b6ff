"""The shipped detector, which learnt from AIREBO, on sheets that ran with the shipped potential."""

import numpy as np

from analysis.vibration.detector import VACANCY, Detector
from analysis.vibration.learning import Findings
from benchmarks.common import hexworks, sets, workspace
from orchestrator.api import open_campaign
from orchestrator.models import Model
from workflows.vacancy import SHIPPED, training


def run(quick: bool) -> None:
    """The campaign trains nothing, so its one set can have any name."""
    sheets = f"{{train: {{count: {1 if quick else 6}, rows: 38, columns: 19, min_defects: 5}}}}"
    detector, random = Detector.from_arrays(Model.load(SHIPPED / "detector.npz").arrays), np.random.default_rng(0)
    with workspace() as (place, _):
        options = sets(potential="fitted", sheets=sheets, detector="{maps: 0}", paper="{meshes: []}")
        hexworks(place.root, "run", "workflows/vacancy.yaml", "--workers", 1, *options)
        samples = list(open_campaign("vacancy", place.root).samples())
    found = [training.sheet_data(each) for each in samples]
    print(f"{len(found)} sheets, {sum(len(each.vacancies) for each in found)} vacancies,", end=" ")
    print(f"mean variance of z {np.mean([each.features['mean_variance'] for each in samples]):.4f} Å²")
    for name, probe in training.PROBES.items():
        findings = Findings(detector.candidates, [probe.measure(each, random) for each in found])
        print(name, findings.scores(detector.threshold[VACANCY]))
