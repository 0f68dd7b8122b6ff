"""Fireworks as the rest of the code sees them, and the queries that find them."""

import json
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

TASK_MODULE = "orchestrator.tasks"
OURS = {"spec._tasks._fw_name": {"$regex": rf"^\{{\{{{TASK_MODULE}\."}}
SEEDS = {"spec.campaign_name": None, **OURS}
"""The Fireworks that `lpad add` makes of campaign files."""
HELD = ("DEFUSED", "PAUSED")


def task_name(task: str) -> str:
    """The `_fw_name` by which FireWorks imports one of our Firetasks."""
    return f"{{{{{TASK_MODULE}.{task}}}}}"


@dataclass(frozen=True)
class Kind:
    """The Fireworks of one campaign that have the same needs. Seeds and users' own Fireworks have no campaign."""

    campaign: str | None = None
    engine: str | None = None
    """None for a step."""
    asked: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def of(cls, spec: Mapping[str, Any]) -> Kind:
        """Of one of our Fireworks."""
        if (name := spec.get("campaign_name")) is None:
            return cls()
        return cls(name, spec.get("engine"), tuple((spec.get("resources") or {}).items()))

    @property
    def resources(self) -> dict[str, Any]:
        """What the campaign has asked for."""
        return dict(self.asked)

    @property
    def label(self) -> str:
        """For messages."""
        return (
            f"a {f'{self.engine} job' if self.engine else 'step'} of {self.campaign}" if self.campaign else "a Firework"
        )

    def query(self) -> dict[str, Any]:
        """On `fireworks`."""
        needs = {"spec.engine": self.engine, "spec.resources": self.resources or None} if self.campaign else {}
        return {"spec.campaign_name": self.campaign, **needs}


@dataclass(frozen=True)
class Ticket:
    """One Firework."""

    fw_id: int
    state: str
    name: str
    spec: Mapping[str, Any]
    updated_on: object
    is_new: bool
    """It has never been launched or reserved by qlaunch."""
    reservation: str | None = None
    """The SLURM job for which qlaunch reserved it."""

    @classmethod
    def of(cls, firework: Mapping[str, Any], reservation: str | None = None) -> Ticket:
        """From its document."""
        fields = [firework[key] for key in ("fw_id", "state", "name", "spec", "updated_on")]
        return cls(*fields, is_new=not (firework["launches"] or firework["archived_launches"]), reservation=reservation)  # type: ignore[misc]

    @property
    def campaign(self) -> str | None:
        """None for a seed, and for a Firework of the user's own."""
        return self.spec.get("campaign_name") if self.task else None

    @cached_property
    def kind(self) -> Kind:
        """What decides where it can run."""
        return Kind.of(self.spec) if self.task else Kind()

    @cached_property
    def task(self) -> str | None:
        """Which of our Firetasks it runs, if any."""
        names = [task.get("_fw_name", "").strip("{}").rpartition(".") for task in self.spec["_tasks"]]
        return next((name for module, _, name in names if module == TASK_MODULE), None)


@dataclass(frozen=True)
class Wanted:
    """The Fireworks that a worker may run, as FWorker.query has it, and that it can."""

    fworker: Mapping[str, Any]
    campaign: str | None = None
    not_ids: Collection[int] = ()
    not_kinds: Collection[Kind] = ()
    seconds: float = math.inf
    """How long one job may take to finish or to save its progress."""
    ranks: Mapping[str, int] = field(default_factory=dict)
    """Of each engine that has more than one, for jobs that do not say."""
    kind: Kind | None = None

    def query(self) -> dict[str, Any]:
        """On `fireworks`."""
        query = {**json.loads(self.fworker["query"]), "spec._fworker": {"$in": [None, self.fworker["name"]]}}
        if category := self.fworker["category"]:
            names = [category] if isinstance(category, str) else category
            query["spec._category"] = {"$exists": False} if category == "__none__" else {"$in": names}
        conditions = [query]
        if self.campaign:
            conditions.append({"spec.campaign_name": self.campaign})
        if self.not_ids:
            conditions.append({"fw_id": {"$nin": list(self.not_ids)}})
        if self.kind:
            conditions.append(self.kind.query())
        if self.not_kinds:
            conditions.append({"$nor": [kind.query() for kind in self.not_kinds]})
        if self.seconds < math.inf:
            fitting: list[dict[str, Any]] = [
                {
                    "spec.engine": name,
                    "spec.resources.cores": None,
                    "spec.checkpoint_seconds": {"$lte": self.seconds * n},
                }
                for name, n in self.ranks.items()
            ]
            cores = {"$convert": {"input": "$spec.resources.cores", "to": "double", "onError": None}}
            fitting.append({"$expr": {"$lte": ["$spec.checkpoint_seconds", {"$multiply": [self.seconds, cores]}]}})
            short = {"spec.checkpoint_seconds": {"$not": {"$gt": self.seconds}}}
            conditions.append({"$or": [short, *fitting]})
        return {"$and": conditions}
