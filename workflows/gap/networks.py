"""The paper's three networks, as ensembles of random starts spread over MPI ranks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.gap.descriptors import SPECIES_CODE, site_codes, table
from analysis.irprop import IRpropRegressor
from analysis.metrics import r_squared
from orchestrator.models import Model
from workflows.gap import selection
from workflows.gap.parameters import GapParameters, Networks
lazy from orchestrator.dataset import Dataset, Sample

OUTPUT_SCALE_EV = 4.0
PAPER_BEST_R2 = {"method-1": 0.972, "method-2": 0.919, "geometric": 0.941}
PAPER_QUADRATIC_EV = 2.31
Array = NDArray[np.float64]


@dataclass(frozen=True)
class Trial:
    """One network to train, with its data: (inputs, gaps) for training and for testing."""

    training: tuple[Array, Array]
    test: tuple[Array, Array]
    settings: Networks
    hidden: int
    seed: int

    def network(self) -> IRpropRegressor:
        """The same on any rank."""
        network = IRpropRegressor(
            self.hidden, OUTPUT_SCALE_EV, self.settings.max_epochs, self.settings.target_mse, self.seed
        )
        return network.fit(*self.training)

    def scores(self) -> tuple[float, float, int]:
        """Test R², training MSE and epochs."""
        network = self.network()
        return r_squared(self.test[1], network.predict(self.test[0])), network.mse_, network.n_iter_


def quadratic_fit(fractions: Array, gaps: Array) -> float:
    """The least-squares c of gap = c * fraction², in eV."""
    return float(gaps @ fractions**2 / (fractions**4).sum())


def inputs_of(training: list[Sample], test: list[Sample]) -> dict[str, tuple[Array, Array, Any]]:
    """By model: its inputs for training and testing, and what the card says of them."""
    columns = sorted({name for sample in training for name in sample.features["neighbourhoods"]})
    shape = selection.lattice(training[0].inputs["rows"], training[0].inputs["columns"])
    size = np.tile(np.ptp(shape.sites, axis=0), 3)
    makers: dict[str, tuple[Any, Any]] = {
        "method-1": (lambda sample: site_codes(sample.inputs["species"]), SPECIES_CODE),
        "method-2": (lambda sample: table([sample.features["neighbourhoods"]], columns)[0], columns),
        "geometric": (
            lambda sample: shape.margins(selection.domain_of(sample.inputs)) / size,
            "distances to the left, bottom, right and top edges, then width and height, over the flake's size",
        ),
    }
    return {
        name: (np.array([*map(make, training)]), np.array([*map(make, test)]), said)
        for name, (make, said) in makers.items()
    }


def train(parameters: GapParameters, sets: dict[str, list[Sample]], data: Dataset) -> list[Model]:
    """On the first `train` set of rectangles, tested on the `test` sets of the same kind."""
    settings = parameters.networks
    kinds = {name: (each.rows, each.columns, each.domains) for name, each in parameters.flakes.items() if name in sets}
    rectangular = (name for name, kind in kinds.items() if kind[2] in ("rectangle", "chains"))
    first = next((name for name in rectangular if name.startswith("train")), None)
    if parameters.structures or not settings.starts or first is None:
        return []
    training = sets[first]
    test = [
        sample
        for name, kind in kinds.items()
        if name.startswith("test") and kind == kinds[first]
        for sample in sets[name]
    ]
    if len(test) < 2:
        return []
    gaps = [np.array([sample.features["gap_ev"] for sample in samples]) for samples in (training, test)]
    inputs = inputs_of(training, test)
    trials = {
        name: [
            Trial((known, gaps[0]), (unseen, gaps[1]), settings, hidden, parameters.seed * settings.starts + start)
            for hidden in settings.hidden
            for start in range(settings.starts)
        ]
        for name, (known, unseen, _) in inputs.items()
    }
    scores = np.reshape(data.parallel_map(Trial.scores, [*(t for each in trials.values() for t in each)]), (3, -1, 3))
    fractions = np.array([sample.features["bn_fraction"] for sample in training + test])
    quadratic = quadratic_fit(fractions, np.concatenate(gaps))
    return [
        _model(name, trials[name], own, inputs[name][2], quadratic) for name, own in zip(trials, scores, strict=True)
    ]


def _model(name: str, trials: list[Trial], scores: Array, inputs: object, quadratic: float) -> Model:
    """The stored network is the start with the least training error, so test scores choose nothing."""
    kept = trials[int(scores[:, 1].argmin())]
    network, settings = kept.network(), kept.settings
    r2, _, epochs = scores.reshape(len(settings.hidden), settings.starts, 3).transpose(2, 0, 1)
    arrays: dict[str, Any] = {"hidden_weights": network.hidden_weights_, "output_weights": network.output_weights_}
    arrays |= {"scale_ev": np.array(network.scale_), "hidden": np.array(settings.hidden), "test_r2": r2}
    for role, (known, truth) in {"train": kept.training, "test": kept.test}.items():
        arrays[f"parity_{role}"] = np.array([truth, network.predict(known)])
    metrics = {
        "test_r2": r_squared(*arrays["parity_test"]),
        "train_r2": r_squared(*arrays["parity_train"]),
        "best_test_r2": r2.max(),
        "paper_best_r2": PAPER_BEST_R2[name],
        "quadratic_fit_ev": quadratic,
        "by_hidden": [
            {
                "hidden": size,
                "median_epochs": np.median(own_epochs),
                "r2_quantiles": np.quantile(own, [0.05, 0.5, 0.95, 1]),
            }
            for size, own, own_epochs in zip(settings.hidden, r2, epochs, strict=True)
        ],
    }
    summary = (
        f"R² {metrics['test_r2']:.3f} on {len(kept.test[1])} held-out flakes. Over {r2.size} starts the median is "
        f"{np.median(r2):.3f} and the best {r2.max():.3f}; the paper's best, on C166H34, is {PAPER_BEST_R2[name]}"
    )
    card = {
        "inputs": inputs,
        "hidden": kept.hidden,
        "output_scale_ev": network.scale_,
        "training_flakes": len(kept.training[1]),
    }
    return Model(name, summary, metrics, arrays, card)
