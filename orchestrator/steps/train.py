"""The Train step: apply the failure policy, train, and store the models."""

import json
import re
from itertools import batched
from typing import Any

from orchestrator import FORMAT
from orchestrator.dataset import Dataset
from orchestrator.errors import DecisionError, InterruptionError, WorkError
from orchestrator.host import modules
from orchestrator.lifecycle import transitions
from orchestrator.lifecycle.code import Loaded
from orchestrator.models import Model
from orchestrator.steps.worker import Worker
from orchestrator.store import Store
from orchestrator.store.base import now
from orchestrator.store.documents import CampaignDocument, ModelDocument

MAX_MODEL_BYTES = 15 * 2**20


def _plain(value: Any) -> Any:
    """JSON values only: numpy's become Python's, and what is not a number becomes null."""
    return json.loads(json.dumps(value, default=lambda each: each.tolist()), parse_constant=lambda _: None)


def train(worker: Worker, campaign: CampaignDocument, loaded: Loaded) -> None:
    """A campaign without `train` has no models, but the same policy."""
    store, name = worker.store, campaign["_id"]
    data = Dataset(worker.workspace, store, campaign, worker.hosts or [worker.document["host"]], loaded)
    if not _is_ready(store, campaign, data):
        transitions.skip_step(store, campaign)
        return
    left_out = {"failed_jobs": _count_failed(store, campaign)}
    left_out["runs_with_other_settings"] = store.results.count_foreign(name, data.all_settings)
    models = list(loaded.campaign.train(data))
    if modules.edited():
        raise InterruptionError("the campaign's code was edited", planned=True)
    earlier = store.models.attempts(campaign)
    if models:
        provenance = {
            "campaign": name,
            "kind": campaign["kind"],
            "revision": campaign["revision"],
            "hexworks_version": loaded.code["version"],
            "code": {key: loaded.code[key] for key in ("features", "models", "library")},
            "settings": data.settings,
            "engine_versions": [version for version, _ in store.jobs.tally(name)["engine_version"]],
            "left_out": left_out,
        }
        for document in _documents(campaign, models, provenance):
            store.models.save(document)
    attempt = transitions.attempt_of(campaign)
    transitions.finish_train(store, campaign, _message(store, campaign, left_out), loaded.campaign.defines("next_jobs"))
    has_won = (latest := store.campaigns.find(name)) and latest["models"] == attempt
    store.models.delete(name, earlier if has_won else [attempt])


def _is_ready(store: Store, campaign: CampaignDocument, data: Dataset) -> bool:
    """The gate may have seen a write that a crash then undid, or the jobs of a late Plan."""
    name = campaign["_id"]
    if campaign["revision"] > 1:
        store.members.drop(name, campaign["revision"])
    for batch in batched(store.results.analysed(campaign, (), data.all_settings), 5000):
        stored = store.features.keys([job_id for job_id, _, _ in batch])
        if lacking := [job_id for job_id, _, key in batch if (job_id, key) not in stored]:
            store.members.remark(name, [], ["features"], lacking)
    return not (store.jobs.any_outstanding(name) or store.members.count(name, "features", limit=1))


def _count_failed(store: Store, campaign: CampaignDocument) -> int:
    """Raises if the campaign cannot do without them."""
    name = campaign["_id"]
    if gone := store.members.marked(name, "gone"):
        own = [job for job in gone if job["provenance"]["source"] != "ingested"]
        hours = sum(job["core_seconds"] for job in own) / 3600
        remedies = (
            [f"run `hexworks rerun {name} --gone` to compute {len(own)} again ({hours:.3g} core-hours)"] if own else []
        )
        if len(own) < len(gone):
            remedies.insert(0, f"ingest {len(gone) - len(own)} again and run `hexworks retry {name}`")
        raise DecisionError(
            f"the analysis needs the files of {len(gone)} jobs, which are gone. Undo the change to the analysis, "
            f"or {', and '.join(remedies)}"
        )
    runs, analyses = store.jobs.count(name, "failed"), store.members.count(name, "failed")
    total = runs + store.jobs.count(name, "done")
    if runs + analyses > (allowed := campaign["parameters"]["max_failed_fraction"]) * total:
        kept = f" For {analyses} it was the analysis that failed, and their runs are kept." if analyses else ""
        raise WorkError(
            f"{runs + analyses} of {total} jobs failed, more than max_failed_fraction ({allowed:g}).{kept} "
            f"Mend the cause and run `hexworks retry {name}`, or raise the fraction"
        )
    return runs + analyses


def _message(store: Store, campaign: CampaignDocument, left_out: dict[str, int]) -> str:
    name, parameters = campaign["_id"], campaign["parameters"]
    counts = [f"{count} {what.replace('_', ' ')}" for what, count in left_out.items() if count]
    notes = [f"training left out {' and '.join(counts)}"] if counts else []
    if assumed := store.members.count(name, "assumed"):
        notes.append(
            f"{assumed} jobs keep the features that hexworks 0.2 made, since their files are gone; if you have edited "
            "`features` since they ran, `hexworks rerun` them"
        )
    if repeated := store.members.count(name, "repeated"):
        notes.append(f"{repeated} calculations were asked for more than once, and count once, in their first role")
    if (parameters["use_published"] or parameters["load"]) and "loaded" not in dict(store.jobs.tally(name)["source"]):
        notes.append("nothing was loaded, because no saved result is of a job that this campaign still needed")
    return "; ".join(notes)


def _documents(campaign: CampaignDocument, models: list[Model], provenance: dict[str, Any]) -> list[ModelDocument]:
    documents, attempt = list[ModelDocument](), transitions.attempt_of(campaign)
    for order, model in enumerate(models):
        is_plain = re.fullmatch(r"[\w-]+", model.name) and all(model.name != each["name"] for each in documents)
        if not is_plain or len(arrays := model.packed()) > MAX_MODEL_BYTES:
            raise WorkError(
                f"model {model.name!r} needs a plain name of its own, and at most {MAX_MODEL_BYTES} bytes of arrays"
            )
        document = ModelDocument(
            _id=f"{campaign['_id']}/{campaign['revision']}/{campaign['round']}/{model.name}/{attempt}",
            format=FORMAT,
            campaign=campaign["_id"],
            revision=campaign["revision"],
            round=campaign["round"],
            attempt=attempt,
            order=order,
            name=model.name,
            summary=model.summary,
            metrics=_plain(model.metrics),
            card=_plain({**model.card, **provenance}),
            arrays=arrays,
            created_at=now(),
        )
        documents.append(document)
    return documents
