"""Results, features and models, for a notebook.

>>> campaign = open_campaign("demo-gap")          # doctest: +SKIP
>>> gaps = campaign.features("gap_ev")            # doctest: +SKIP
"""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy from pandas import DataFrame

from orchestrator.dataset import Dataset, Sample
from orchestrator.errors import InputError
from orchestrator.host.workspace import Workspace
from orchestrator.models import Model
from orchestrator.results import export, status
from orchestrator.store import Store
from orchestrator.store.documents import CampaignDocument


@dataclass(frozen=True)
class CampaignResults:
    """A view of one campaign. Each call reads the database afresh, and none needs the campaign's code."""

    workspace: Workspace
    store: Store
    name: str

    def _campaign(self) -> CampaignDocument:
        self.store.follow()
        campaign = self.store.campaigns.get(self.name)
        if note := status.outdated(self.workspace, campaign):
            warnings.warn(note, stacklevel=3)
        return campaign

    def status(self) -> dict[str, Any]:
        """As `hexworks status --json` gives it."""
        self.store.follow()
        return status.describe(self.workspace, self.store, self.store.campaigns.get(self.name))

    def results(self, query: Mapping[str, Any] | None = None) -> Iterator[dict[str, Any]]:
        """One row for each finished job that matches a MongoDB query."""
        return export.rows(self.store, self._campaign(), query or {})

    def dataframe(self, query: Mapping[str, Any] | None = None) -> DataFrame:
        """The same rows, with a dotted name for each nested field."""
        return pd.json_normalize(list(self.results(query)))

    def parents(self, job_id: str) -> list[dict[str, Any]]:
        """The rows of the jobs that this one followed from."""
        found = self.store.jobs.find([job_id], f"member.{self.name}.parents")
        if not found or self.name not in found[0]["member"]:
            raise InputError(f"{self.name} has no job {job_id!r}")
        return list(self.results({"job_id": {"$in": found[0]["member"][self.name]["parents"]}}))

    def children(self, job_id: str) -> list[dict[str, Any]]:
        """The rows of the finished jobs that followed from this one."""
        return list(self.results({"parents": job_id}))

    def samples(self, *roles: str) -> Iterator[Sample]:
        """Each job's inputs, result and features, in the order planned."""
        return Dataset(self.workspace, self.store, self._campaign()).samples(*roles)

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
        """The latest models, by name. There are none from a change of the campaign until it has trained again."""
        return {each["name"]: Model.from_document(each) for each in self.store.models.current(self._campaign())}

    def model(self, name: str) -> Model:
        """One of the latest models."""
        if name not in (models := self.models()):
            raise InputError(f"{self.name} has no {name} model (it has: {', '.join(models) or 'none yet'})")
        return models[name]


def open_campaign(name: str, workspace: str | Path | None = None) -> CampaignResults:
    """A campaign of the given workspace, or of the one around the current folder."""
    found = Workspace(Path(workspace).resolve()) if workspace else Workspace.find()
    store = Store.open(found, writing=False)
    return CampaignResults(found, store, store.campaigns.get(name)["_id"])
