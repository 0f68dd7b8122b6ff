"""What defines a campaign, and whether the stored one is still that."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import islice
from typing import Any

from orchestrator.campaign import MAX_JOBS, Campaign, Job, asked_for
from orchestrator.engines.calculation import Calculation
from orchestrator.errors import InputError
from orchestrator.host.files import canonical
from orchestrator.host.placement import mpi_launcher
from orchestrator.host.site import Site, installed_engines
from orchestrator.host.stored import StoredFiles
from orchestrator.host.workspace import Workspace
from orchestrator.lifecycle import code
from orchestrator.lifecycle.code import Loaded
from orchestrator.lifecycle.identity import Identifier
from orchestrator.results import archive
from orchestrator.store import Store
from orchestrator.store.documents import CampaignDocument, Code, JobDocument, Use
from orchestrator.validation import validate

JOBS_CHECKED = 100


class Listed:
    """A round's jobs with their inputs as they are stored, and a digest of those that have gone by."""

    def __init__(self, jobs: Iterable[Job], files: StoredFiles) -> None:
        self._jobs, self._files, self._hash = jobs, files, hashlib.sha256()

    def __iter__(self) -> Iterator[Job]:
        known = len(self._jobs) if isinstance(self._jobs, Sized) else 0
        for count, job in enumerate(self._jobs, 1):
            if max(count, known) > MAX_JOBS:
                raise InputError(f"a round has more than the limit of {MAX_JOBS:,} jobs")
            if not isinstance(job, Job) or not isinstance(job.inputs, dict) or not isinstance(job.role, str):
                raise InputError(f"a job should be Job(inputs, role), with a dict and a text, and not {job!r:.80}")
            stored = Job(self._files.refer(job.inputs), job.role)
            self._hash.update(canonical([stored.inputs, stored.role]).encode())
            yield stored

    def digest(self) -> str:
        """Of their inputs, roles, files and order."""
        return self._hash.hexdigest()[:32]


def check(loaded: Loaded) -> str:
    """Raise InputError unless the campaign can run here. Returns the digest of its first jobs."""
    again = validate(type(loaded.campaign.parameters), loaded.parameters, loaded.kind).model_dump(mode="json")
    if changing := [key for key, value in loaded.parameters.items() if again[key] != value]:
        raise InputError(
            f"{loaded.kind}: a validator changes `{changing[0]}` each time, and stored parameters are checked again "
            "whenever they are read. Convert the value where it is used"
        )
    with loaded.at_home():
        return _check_jobs(loaded)


def _check_jobs(loaded: Loaded) -> str:
    campaign, site = loaded.campaign, loaded.workspace.site
    mpi_launcher(site, ["localhost"])
    records = archive.known_results(campaign)
    files, identify = StoredFiles(loaded.workspace, writing=False), Identifier(site)
    jobs = iter(listed := Listed(campaign.jobs(), files))
    first = [Job(files.resolve(job.inputs), job.role) for job in islice(jobs, JOBS_CHECKED)]
    calculations = [campaign.calculation(job.inputs) for job in first]
    _check_resources(campaign, site, first, calculations)
    identities = [identify(calculation) for calculation in calculations]
    if campaign.parameters.use_published and not campaign.published:
        raise InputError(f"use_published: no results ship with a {loaded.kind} campaign")
    if records and identities:
        archive.check_fit(records, [identity.provenance for identity in identities])
    for calculation in calculations[:1]:
        calculation.check(site)
    for _ in jobs:
        pass
    return listed.digest()


def _check_resources(
    campaign: Campaign[Any], site: Site, jobs: Sequence[Job], calculations: Sequence[Calculation]
) -> None:
    known = {"reduce", "train", *installed_engines(), *site.engines, *(each.engine for each in calculations)}
    for name, resources in campaign.parameters.resources.items():
        if name not in known:
            raise InputError(f"resources: there is no engine or step {name!r}; they are {', '.join(sorted(known))}")
        site.needs(name, resources.asked())
    for job, calculation in zip(jobs, calculations, strict=True):
        needs = site.needs(calculation.engine, asked_for(campaign, job, calculation.engine))
        calculation.check_ranks(site, needs.cores, launching=False)


def has_same_resources(store: Store, campaign: CampaignDocument, loaded: Loaded) -> bool:
    """Whether each job that has yet to succeed is stored with what the campaign now asks for it."""
    name, files = campaign["_id"], StoredFiles(loaded.workspace)

    def is_as_asked(job: JobDocument, use: Use) -> bool:
        asked = asked_for(loaded.campaign, Job(files.resolve(use["inputs"]), use["role"]), job["engine"])
        return asked == job.get("resources", {})

    with loaded.at_home():
        jobs = (job for job in store.members.own(name, campaign["revision"]) if job["state"] != "done")
        return all(any(is_as_asked(job, use) for use in job["member"][name]["uses"]) for job in jobs)


def of(loaded: Loaded) -> dict[str, Any]:
    """The fields of a campaign's document that follow from its file and its code."""
    campaign = loaded.campaign
    by_content = loaded.by_content(loaded.parameters)
    return {
        "kind": loaded.kind,
        "parameters": loaded.parameters,
        "files": {key: value for key, value in by_content.items() if value != loaded.parameters[key]},
        "migrated": len(campaign.migrations),
        "code": loaded.code,
        "chained": campaign.chained,
        "parallel_training": campaign.parallel_training,
    }


def load(workspace: Workspace, campaign: CampaignDocument, afresh: bool = True) -> Loaded:
    """A stored campaign. Parameters that lack some of its `migrations` get them; its next step saves them so."""
    parameters = campaign["parameters"]
    if afresh:
        code.notice_edits()
    chosen = code.campaign_class(campaign["kind"], workspace.root)
    for migration in chosen.migrations[campaign["migrated"] :]:
        parameters = migration(dict(parameters))
    return code.load(workspace, campaign["kind"], {**chosen.earlier_defaults, **parameters}, afresh)


def has_other_code(stored: Code | None, now: Code) -> bool:
    """Whether the code may give other results. An upgrade of hexworks alone does not count."""
    if stored is None:
        return bool(now["models"])
    is_edited = stored["library"] != now["library"] and stored["version"] == now["version"]
    return is_edited or stored["models"] != now["models"]


def has_other_jobs_code(stored: Code | None, now: Code) -> bool:
    """Whether the user's code may now ask for other engine runs."""
    return stored is not None and (stored["jobs"], stored["then"]) != (now["jobs"], now["then"])


def digest_of_stored(workspace: Workspace, store: Store, campaign: CampaignDocument) -> str:
    """What `check` would give for the first jobs as they are stored, for a campaign that has no note of it."""
    members = (job["member"][campaign["_id"]] for job in store.members.own(campaign["_id"], campaign["revision"]))
    uses = sorted((use for each in members for use in each["uses"] if not use["round"]), key=lambda use: use["order"])
    listed = Listed((Job(use["inputs"], use["role"]) for use in uses), StoredFiles(workspace, writing=False))
    for _ in listed:
        pass
    return listed.digest()


def is_as_planned(store: Store, campaign: CampaignDocument, loaded: Loaded) -> bool:
    """Whether each stored job is still the calculation that its inputs give, with today's engines and files."""
    name, files, identify = campaign["_id"], StoredFiles(loaded.workspace), Identifier(loaded.workspace.site)
    try:
        with loaded.at_home():
            return all(
                identify(loaded.campaign.calculation(files.resolve(use["inputs"]))).describes(job)
                for job in store.members.own(name, campaign["revision"])
                for use in job["member"][name]["uses"]
            )
    except Exception:  # Planning afresh mends a stored file that has gone, and reports anything else.
        return False
