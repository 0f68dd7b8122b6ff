"""A campaign's `features` and `then` of finished jobs: from the database if they are there, and otherwise made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import batched
from typing import Any

from orchestrator.campaign import Run
from orchestrator.host import modules, mpi
from orchestrator.host.files import digest
from orchestrator.host.stored import StoredFiles
from orchestrator.lifecycle import code, ingest
from orchestrator.lifecycle.code import Loaded
from orchestrator.lifecycle.definition import Listed
from orchestrator.steps.rank import Answer, ask
from orchestrator.steps.step import check_unedited
from orchestrator.steps.worker import Worker
from orchestrator.store.derived import Choice, Entry
from orchestrator.store.documents import Analysis, CampaignDocument, Failure, JobDocument, Made, Mark, Use
from orchestrator.store.values import decode, storable

BATCH = 500
GONE = "its files are gone"


@dataclass
class Finding:
    """For one job: an entry for each of its uses, or else why not."""

    job: JobDocument
    known: list[Entry]
    """All that the database had."""
    entries: dict[int, Entry] = field(default_factory=dict)
    failure: Failure | None = None
    is_replaceable: bool = False
    is_assumed: bool = False
    unanswered: int = 0

    @property
    def mark(self) -> Mark | None:
        """What the job is to be marked with."""
        if self.failure:
            return "gone" if self.failure["cause"] == GONE else "failed"
        return "assumed" if self.is_assumed else None


class Analyser:
    """For one revision of a campaign, whose code is `loaded`."""

    def __init__(self, worker: Worker, campaign: CampaignDocument, loaded: Loaded, method: Analysis) -> None:
        self._worker, self._campaign, self._loaded, self._method = worker, campaign, loaded, method
        self._name, self._files = campaign["_id"], StoredFiles(worker.workspace)
        self._table = worker.store.features if method == "features" else worker.store.sequels

    def _made(self, job: JobDocument, use: Use) -> Made:
        loaded, method = self._loaded, self._method
        if job["provenance"]["source"] == "ingested":
            return ingest.made_by(loaded)
        # An upgrade of hexworks must not change which jobs follow, so only features depend on our own code.
        library = f"{loaded.code['library']}/{self._campaign['redo']}" if method == "features" else ""
        read = [loaded.by_content(use["inputs"]), use["role"] if loaded.analyses[method].reads_role else None]
        return Made(attempt=job["attempt"], code=loaded.code[method], library=library, inputs=digest(read)[:32])

    def _stand_in(self, finding: Finding, use: Use) -> Entry | None:
        """What another release of hexworks made by the same definition, for a job whose files are gone."""
        made = self._made(finding.job, use)
        for entry in (entry for entry in finding.known if entry.made["attempt"] == made["attempt"]):
            inputs = entry.made["inputs"]
            if isinstance(inputs, dict):
                is_same = self._inherits(finding, entry) and all(
                    use["inputs"].get(key, value) == value for key, value in inputs.items()
                )
            else:
                is_same = (entry.made["code"], inputs) == (made["code"], made["inputs"])
            if is_same:
                finding.is_replaceable = True
                return Entry(made, self._table.with_values([entry])[0].values)
        return None

    def _inherits(self, finding: Finding, entry: Entry) -> bool:
        """Format 1 has no note of the code. It is taken to be the first that the job's own kind of campaign brings."""
        kind, own = finding.job["kind"], type(self._loaded.campaign)
        if kind not in self._installed or own.features is not code.campaign_class(kind).features:
            return False
        if not modules.is_users(own.features.__module__):
            return True
        finding.is_assumed = finding.job["provenance"]["source"] != "ingested"
        return self._name in entry.stored["campaigns"] or all(each.made["code"] is None for each in finding.known)

    @cached_property
    def _installed(self) -> list[str]:
        return code.kinds()

    def _run(self, job: JobDocument, use: Use) -> Run:
        folder = self._worker.workspace.root / name if (name := job.get("folder")) else None
        sizes = dict(job.get("files", ())) if job["provenance"]["source"] == "run" else None
        return Run(self._files.resolve(use["inputs"]), decode(job["result"]), folder, use["role"], sizes)

    def find(self, jobs: Sequence[JobDocument], on_ranks: bool) -> Iterator[list[Finding]]:
        """Batches of findings, whose entries have been stored. The caller records them on the jobs."""
        asked: list[tuple[Finding, int]] = []
        for batch in batched(jobs, BATCH):
            known = self._table.of([job["_id"] for job in batch], values=False)
            findings = [self._look_up(job, known[job["_id"]], asked) for job in batch]
            if ready := [finding for finding in findings if not finding.unanswered]:
                yield self._save(ready)
        runs = [self._run(finding.job, finding.job["member"][self._name]["uses"][place]) for finding, place in asked]
        function, worker = partial(ask, self._loaded, self._method), self._worker
        if on_ranks:
            answers = mpi.run(worker.workspace, worker.hosts or [worker.document["host"]], function, runs, self._loaded)
        else:
            answers = ((index, function(run), None) for index, run in enumerate(runs))
        for outcomes in batched(answers, BATCH):
            check_unedited(self._loaded)
            answered = [self._take(*asked[index], answer, error) for index, answer, error in outcomes]
            if ready := list({id(each): each for each in answered if not each.unanswered}.values()):
                yield self._save(ready)
                for finding in ready:  # Memory holds the features of one batch at most.
                    finding.entries.clear()

    def _look_up(self, job: JobDocument, known: list[Entry], asked: list[tuple[Finding, int]]) -> Finding:
        finding = Finding(job, known)
        for place, use in enumerate(job["member"][self._name]["uses"]):
            made = self._made(job, use)
            if exact := next((entry for entry in known if entry.made == made), None):
                finding.entries[place] = exact
            elif job["provenance"]["source"] == "ingested":
                finding.unanswered += 1
                self._take(finding, place, Answer(lacks_files=True), None)
            else:
                finding.unanswered += 1
                asked.append((finding, place))
        return finding

    def _take(self, finding: Finding, place: int, answer: Answer | None, crash: str | None) -> Finding:
        job, method, entry = finding.job, self._method, None
        use = job["member"][self._name]["uses"][place]
        finding.unanswered -= 1
        if answer is None:
            finding.failure = Failure(cause=f"{method}() gave no answer", message=crash or "")
        elif answer.lacks_files or answer.error:
            # Format 1 did not list a job's files, so that one is gone shows only when it is opened.
            if answer.lacks_files or (finding.known and answer.error and answer.error[0] == "FileNotFoundError"):
                entry = self._stand_in(finding, use)
            if entry:
                finding.entries[place] = entry
            elif answer.error:
                finding.failure = Failure(cause=f"{method}() raised {answer.error[0]}", message=answer.error[1][-2000:])
            else:
                finding.failure = Failure(cause=GONE, message=f"{method}() needs them")
        else:
            try:
                finding.entries[place] = Entry(self._made(job, use), self._stored(answer.value))
                finding.is_replaceable = answer.is_whole
            except ValueError as error:
                finding.failure = Failure(cause=f"{method}() gave what cannot be kept", message=str(error))
        return finding

    def _stored(self, value: Any) -> dict[str, Any]:
        if self._method == "features":
            return storable(value)
        return storable({"jobs": [{"inputs": job.inputs, "role": job.role} for job in Listed(value, self._files)]})

    def _save(self, findings: list[Finding]) -> list[Finding]:
        kept = [(each, place) for each in findings for place, entry in each.entries.items() if entry.stored]
        whole = self._table.with_values([each.entries[place] for each, place in kept])
        for (finding, place), entry in zip(kept, whole, strict=True):
            finding.entries[place] = entry
        choices = [
            Choice(each.job, each.known, [] if each.failure else list(each.entries.values()), each.is_replaceable)
            for each in findings
        ]
        self._table.save(self._name, choices)
        return findings
