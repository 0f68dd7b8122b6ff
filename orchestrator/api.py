"""Results, features and models, for a notebook.

>>> campaign = open_campaign("demo-gap")          # doctest: +SKIP
>>> gaps = campaign.features("gap_ev")            # doctest: +SKIP
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestrator.dataset import Dataset, Sample
from orchestrator.errors import InputError
from orchestrator.host.workspace import Workspace
from orchestrator.models import Model
from orchestrator.results import status
from orchestrator.store import Store


@dataclass(frozen=True)
class CampaignResults:
    """A view of one campaign. Each call reads the database afresh."""

    workspace: Workspace
    store: Store
    name: str

    def status(self) -> dict[str, Any]:
        """As `hexworks status --json` gives it."""
        return status.describe(self.store, self.store.campaigns.get(self.name))

    def results(self, query: Mapping[str, Any] | None = None) -> Iterator[dict[str, Any]]:
        """One row for each finished job that matches a MongoDB query."""
        return self.store.results.rows(self.name, query or {})

    def samples(self, *roles: str) -> Iterator[Sample]:
        """Each job's inputs, result and features, in the order planned."""
        return Dataset(self.workspace, self.store, self.name, self.store.campaigns.get(self.name)["round"]).samples(
            *roles
        )

    def features(self, field: str, *roles: str) -> NDArray[Any]:
        """One feature of every sample, stacked along a first axis, in the order of `samples`."""
        try:
            values = [sample.features[field] for sample in self.samples(*roles)]
        except KeyError:
            raise InputError(f"not every job of {self.name} has the feature {field!r}") from None
        if len({np.shape(value) for value in values}) > 1:
            raise InputError(f"{field!r} has another shape in each job; read it from samples()")
        return np.array(values)

    def models(self) -> dict[str, Model]:
        """The latest models, by name."""
        return {each["name"]: Model.from_document(each) for each in self.store.results.models(self.name)}

    def model(self, name: str) -> Model:
        """One of the latest models."""
        if name not in (models := self.models()):
            raise InputError(f"{self.name} has no {name} model (it has: {', '.join(models) or 'none yet'})")
        return models[name]


def open_campaign(name: str, workspace: str | Path | None = None) -> CampaignResults:
    """A campaign of the given workspace, or of the one around the current folder."""
    found = Workspace(Path(workspace).resolve()) if workspace else Workspace.find()
    store = Store.open(found)
    return CampaignResults(found, store, store.campaigns.get(name)["_id"])
