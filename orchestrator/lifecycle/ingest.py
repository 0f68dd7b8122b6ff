"""Adding runs that were made elsewhere to a campaign."""

from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

from orchestrator.campaign import INGESTED, Ingested
from orchestrator.errors import InputError
from orchestrator.host.files import file_hash
from orchestrator.host.workspace import Workspace
from orchestrator.lifecycle import code, definition, transitions
from orchestrator.lifecycle.code import Loaded
from orchestrator.lifecycle.enrolment import new_job
from orchestrator.lifecycle.identity import job_id
from orchestrator.store import Store
from orchestrator.store.base import now
from orchestrator.store.derived import Choice, Entry
from orchestrator.store.documents import JobDocument, Made, Provenance, Use
from orchestrator.store.settings import differences
from orchestrator.store.values import scalars, storable
from orchestrator.validation import validate


def made_by(loaded: Loaded) -> Made:
    """What an ingested run's features are recorded with. They cannot be made again without its files."""
    return Made(attempt=INGESTED, code=loaded.code["features"] + loaded.code["ingest"], library="", inputs="")


def _read(root: Path, paths: Sequence[Path], kinds: list[str], timestep_fs: float) -> Iterator[tuple[str, Ingested]]:
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder")
        for kind in kinds:
            if run := code.campaign_class(kind, root).ingest(path, timestep_fs):
                kinds = [kind]
                yield kind, run
                break
        else:
            raise InputError(f"{path}: not a run that a {' or '.join(kinds)} campaign can take; see `hexworks inspect`")


def _document(loaded: Loaded, path: Path, run: Ingested) -> tuple[JobDocument, Entry]:
    try:
        result, features = storable(run.result), Entry(made_by(loaded), storable(run.features))
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    use = Use(role=INGESTED, round=0, order="", inputs=run.inputs)
    use["features"], use["scalars"] = features.key, scalars(features.values, run.inputs, result)
    family = code.family(loaded.kind)
    plain = {key: value for key, value in run.settings.items() if key != "pseudopotentials"}  # 0.2.0 had none.
    key = job_id(family, INGESTED, [file_hash(each) for each in run.files], plain)
    job = new_job(key, family, loaded.campaign.parameters.name, None, use)
    job["state"], job["attempt"], job["reduced"], job["finished_at"] = "done", INGESTED, True, now()
    job["engine"], job["result"], job["settings"] = run.engine or "", result, run.settings
    job["estimate_seconds"] = job["checkpoint_seconds"] = 0.0
    job["provenance"] = Provenance(source="ingested", engine_version=run.engine_version, potential_hash=None)
    return job, features


def ingest(workspace: Workspace, store: Store, name: str, paths: Sequence[Path], timestep_fs: float) -> dict[str, Any]:
    """Add all of the runs, or none. A campaign that does not exist is made, with no jobs of its own.

    Returns how many runs were `added`, and which of them are `set_apart` for having other `settings`.
    """
    campaign = store.campaigns.find(name)
    runs = list(_read(workspace.root, paths, [campaign["kind"]] if campaign else code.kinds(), timestep_fs))
    kind = runs[0][0]
    if campaign:
        loaded = definition.load(workspace, campaign)
    else:
        loaded = Loaded(workspace, kind, validate(code.campaign_class(kind).parameter_type, {"name": name}, "ingest"))
    documents = [_document(loaded, path, run) for path, (_, run) in zip(paths, runs, strict=True)]
    transitions.create(store, name, definition.of(loaded), only_ingests=True)
    before = store.jobs.count(name, "done")
    for batch in batched(documents, 500):
        known = store.features.of([job["_id"] for job, _ in batch])
        store.features.save(name, [Choice(job, known[job["_id"]], [features]) for job, features in batch])
        store.members.add(name, [job for job, _ in batch], [])
    added, settings = store.jobs.count(name, "done") - before, store.results.settings(name)
    apart = {
        str(path): differences(run.settings, settings[0])
        for path, (_, run) in zip(paths, runs, strict=True)
        if run.settings not in settings
    }
    while added and len(apart) < len(runs) and not transitions.note_ingest(store, store.campaigns.get(name)):
        pass
    return {"added": added, "settings": settings[0], "set_apart": apart}
