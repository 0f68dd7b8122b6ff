"""The Train step: apply the failure policy, train, and store the models."""

from __future__ import annotations

import dataclasses
import json
import re
from typing import Any

from orchestrator import FORMAT
from orchestrator.campaign import Campaign, instance
from orchestrator.dataset import Dataset
from orchestrator.errors import WorkError
from orchestrator.steps.simulate import own_version
from orchestrator.steps.worker import Worker
from orchestrator.store.base import now
from orchestrator.store.documents import CampaignDocument, ModelDocument

MAX_MODEL_BYTES = 15 * 2**20


def _plain(value: Any) -> Any:
    """JSON values only: numpy's become Python's, and what is not a number becomes null."""
    return json.loads(json.dumps(value, default=lambda each: each.tolist()), parse_constant=lambda _: None)


def train(worker: Worker, campaign: CampaignDocument) -> dict[str, Any]:
    """Run the step, and return the changes to the campaign."""
    store, name = worker.store, campaign["_id"]
    store.results.unmark_featureless(name)
    # The gate may have opened on a result that a crash of the database then undid.
    if store.jobs.any_outstanding(name) or store.jobs.count_unreduced(name, 1):
        return {}
    study = instance(campaign["kind"], campaign["parameters"])
    done, failed = (store.jobs.count(name, state) for state in ("done", "failed"))
    if failed > (allowed := study.parameters.max_failed_fraction) * (done + failed):
        raise WorkError(
            f"{failed} of {done + failed} jobs failed, more than max_failed_fraction ({allowed:g}). "
            f"Mend the cause and run `hexworks retry {name}`, or raise the fraction"
        )
    data = Dataset(worker.workspace, store, name, campaign["round"], worker.hosts or [worker.document["host"]])
    foreign = store.results.count_foreign(name, data.settings)
    provenance = {
        "campaign": name,
        "kind": campaign["kind"],
        "hexworks_version": own_version(),
        "settings": data.settings,
        "engine_versions": [version for version, _ in store.jobs.tally(name, "provenance.engine_version")],
        "left_out": {"failed_jobs": failed, "runs_with_other_settings": foreign},
    }
    for order, trained in enumerate(study.train(data)):
        card = _plain({**trained.card, **provenance})
        model = dataclasses.replace(trained, metrics=_plain(trained.metrics), card=card)
        if not re.fullmatch(r"[\w-]+", model.name) or len(arrays := model.packed()) > MAX_MODEL_BYTES:
            raise WorkError(f"model {model.name!r} needs a plain name, and at most {MAX_MODEL_BYTES} bytes of arrays")
        model.save(worker.workspace.results(name))
        store.results.save_model(
            ModelDocument(
                _id=f"{name}/{campaign['revision']}/{campaign['round']}/{model.name}",
                format=FORMAT,
                campaign=name,
                revision=campaign["revision"],
                round=campaign["round"],
                order=order,
                name=model.name,
                summary=model.summary,
                metrics=model.metrics,
                card=card,
                arrays=arrays,
                created_at=now(),
            )
        )
    left_out = [
        f"{count} {what}" for count, what in [(failed, "failed jobs"), (foreign, "runs with other settings")] if count
    ]
    changes = {"message": f"training left out {' and '.join(left_out)}" if left_out else ""}
    has_rounds = type(study).next_jobs is not Campaign.next_jobs
    return changes | ({"phase": "plan", "round": campaign["round"] + 1} if has_rounds else {"phase": "report"})
