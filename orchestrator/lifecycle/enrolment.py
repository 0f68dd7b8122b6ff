"""Giving a campaign's Jobs their ids, and storing them."""

from collections.abc import Sequence
from typing import Any

from orchestrator import FORMAT
from orchestrator.campaign import Job, asked_for
from orchestrator.host.stored import StoredFiles
from orchestrator.lifecycle import code
from orchestrator.lifecycle.code import Loaded
from orchestrator.lifecycle.identity import Identifier, Identity
from orchestrator.results import archive
from orchestrator.store import Store
from orchestrator.store.base import token
from orchestrator.store.derived import Choice
from orchestrator.store.documents import CampaignDocument, JobDocument, Mark, Membership, Use

BATCH = 2000


def new_job(job: str, kind: str, name: str, revision: int | None, use: Use) -> JobDocument:
    """A waiting job with one use. The caller adds what describes its calculation."""
    member = Membership(
        revision=revision,
        role=use["role"],
        round=use["round"],
        uses=[use],
        parents=use.get("parents", []),
        stamp=token(),
    )
    blank = {"_id": job, "format": FORMAT, "kind": kind, "campaigns": [name], "member": {name: member}}
    return {**blank, "inputs": use["inputs"], "state": "waiting", "reduced": False, "core_seconds": 0.0, "losses": 0}  # type: ignore[typeddict-item]


class Enrolment:
    """Adds jobs to one revision of a campaign. A calculation that any campaign or archive has is not run again."""

    def __init__(self, store: Store, campaign: CampaignDocument, loaded: Loaded, files: StoredFiles) -> None:
        self._store, self._campaign, self._loaded, self._files = store, campaign, loaded, files
        self._family, self._identify = code.family(campaign["kind"]), Identifier(loaded.workspace.site)
        self._records = archive.known_results(loaded.campaign)
        if self._family not in (families := store.jobs.families()):
            store.jobs.add_family(self._family)
        # An archive of format 1 does not say of which kind its jobs are.
        archived = {first.get("kind") for first, *_ in self._records.values()}
        families += code.kinds() if None in archived else []
        self._families = [self._family, *sorted({*families, *filter(None, archived)} - {self._family})]

    def add(self, uses: Sequence[Use]) -> list[JobDocument]:
        """Store a job for each use, whose inputs are as the database holds them."""
        name, store, jobs, identities = self._campaign["_id"], self._store, [], []
        for use in uses:
            calculation = self._loaded.campaign.calculation(inputs := self._files.resolve(use["inputs"]))
            identities.append(identity := self._identify(calculation))
            job = new_job("", self._family, name, self._campaign["revision"], use)
            estimate = calculation.estimate()
            job["engine"], job["settings"] = calculation.engine, calculation.settings()
            job["estimate_seconds"], job["checkpoint_seconds"] = estimate.core_seconds, estimate.checkpoint_seconds
            job["provenance"] = identity.provenance
            if asked := asked_for(self._loaded.campaign, Job(inputs, use["role"]), calculation.engine):
                job["resources"] = asked
            jobs.append(job)
        self._name(jobs, identities)
        self._load([job for job in jobs if job["_id"] in self._records])
        due: list[Mark] = ["features", "then"] if self._campaign["chained"] else ["features"]
        store.members.add(name, jobs, due)
        return jobs

    def _name(self, jobs: Sequence[JobDocument], identities: Sequence[Identity]) -> None:
        """An id also holds the kind of the campaign that first asked, so each kind is tried."""
        choices = [[(key, kind) for kind in self._families for key in each.ids(kind)] for each in identities]
        unsure = [key for each in choices if len(each) > 1 for key, _ in each]
        known: dict[str, Any] = {job["_id"]: job for job in self._store.jobs.find(unsure, "kind", "provenance")}
        for job, identity, own in zip(jobs, identities, choices, strict=True):
            stored = [(key, kind) for key, kind in own if key in known and identity.describes(known[key])]
            archived = [(key, kind) for key, kind in own if key in self._records and key not in known]
            job["_id"], job["kind"] = [*stored, *archived, *own][0]

    def _load(self, jobs: Sequence[JobDocument]) -> None:
        ids = [job["_id"] for job in jobs]
        done = {job["_id"] for job in self._store.jobs.find(ids, "state") if job["state"] == "done"} if ids else set()
        jobs = [job for job in jobs if job["_id"] not in done]
        for job in jobs:
            archive.apply(job, self._records[job["_id"]][0])
        for table, field in ((self._store.features, "features"), (self._store.sequels, "then")):
            found = {job["_id"]: (job, archive.entries(self._records[job["_id"]], field)) for job in jobs}
            known = table.of(list(found), values=False) if found else {}
            table.save(None, [Choice(job, known.get(key, ()), entries) for key, (job, entries) in found.items()])
