"""The documents in MongoDB. docs/database.md describes them for users."""

from datetime import datetime
from typing import Any, Literal, NotRequired, TypedDict

JobState = Literal["waiting", "running", "done", "failed"]
CampaignState = Literal["running", "completed", "failed", "cancelled"]
Phase = Literal["plan", "enqueue", "simulate", "report"]
StepName = Literal["Plan", "Reduce", "Train", "Report"]
Analysis = Literal["features", "then"]
Mark = Literal["features", "then", "failed", "gone", "assumed", "repeated"]
"""What a campaign notes on a job: an analysis that is due, failed, lacks its files or is taken on trust from format 1,
or a repeated use."""


class Step(TypedDict):
    """The one Plan, Reduce, Train or Report Firework that a campaign has open."""

    name: StepName
    fw_id: int
    attempt: NotRequired[str]
    """Set when a worker starts it. Only that worker's writes count."""


class Code(TypedDict):
    """Digests of a campaign's code. Those of the user's code are empty if there is none."""

    jobs: str
    """The user's code that decides which jobs there are."""
    then: str
    features: str
    """The user's code and the parameters that the method can reach."""
    ingest: str
    models: str
    """The user's code that decides the jobs, the features or the models."""
    all: str
    """All of the user's code."""
    library: str
    """hexworks' own analysis and campaigns."""
    version: str
    files: list[list[str]]
    """The path and the SHA-256 of each of the user's source files."""


class CampaignDocument(TypedDict):
    """`campaigns`, keyed by name."""

    _id: str
    format: int
    kind: str
    parameters: dict[str, Any]
    migrated: int
    """How many of the class's `migrations` the parameters have had."""
    code: Code | None
    """None until a campaign of format 1 has met its code."""
    files: dict[str, Any] | None
    """The parameters that name files, with digests in place of the paths."""
    planned: str | None
    """A digest of the first jobs' inputs and roles, as Plan stored them."""
    carry: int | None
    """A revision whose first jobs this one takes over as they are, because only the analysis has changed."""
    unasked: int
    """Revisions that edits have started since the user last added or resumed it."""
    redo: int
    """How often the user has asked for the features to be made again."""
    models: str | None
    """The attempt of the Train whose models are current."""
    streak: dict[str, Any] | None
    """The `cause` and number of the `jobs` that have failed in a row, and how many were `done` before them."""
    chained: bool
    parallel_training: bool
    state: CampaignState
    paused: bool
    message: str
    revision: int
    """Rises when its parameters, files or code change."""
    round: int
    phase: Phase
    step: Step | None
    losses: int
    """Steps in a row that lost their machine."""
    untrained: bool
    """Runs were ingested that the models have not seen."""
    next_reduce: float
    """Unix time before which no early Reduce opens."""
    notice: NotRequired[str | None]
    """`due` from when it stops until someone takes it upon them to run the site's command, and then their mark."""
    notice_failure: NotRequired[str | None]
    next_count: NotRequired[datetime]
    """The server's time before which nobody counts its core-hours again."""
    version: int
    """Rises with every write, so that a decision made on an older document fails."""
    created_at: datetime
    started_at: datetime


class Use(TypedDict):
    """One Job of a campaign. Several may ask for the same calculation."""

    role: str
    round: int
    order: str
    """Sorts as planned, with a job's children after it."""
    inputs: dict[str, Any]
    parents: NotRequired[list[str]]
    features: NotRequired[str]
    """The key of its features."""
    scalars: NotRequired[dict[str, Any]]
    """Those of its features that tables show."""


class Membership(TypedDict):
    """A job's place in one campaign. Ingested runs have no revision: they stay through all."""

    revision: int | None
    role: str
    round: int
    uses: list[Use]
    parents: list[str]
    """Of all of its uses."""
    stamp: str
    """Changes with the rest, so that an analysis of an older membership cannot be recorded."""
    repeats: NotRequired[list[str]]
    """The round and order of Jobs that only repeat one of `uses`."""
    followed: NotRequired[str]
    """The attempt whose files gave this job's children."""
    failure: NotRequired[Failure]
    """Of the analysis."""


class Provenance(TypedDict):
    """Where a result came from."""

    source: Literal["run", "loaded", "ingested"]
    engine_version: str | None
    potential_hash: str | None
    engine_code: NotRequired[str]
    hexworks_version: NotRequired[str]
    host: NotRequired[str]
    ranks: NotRequired[int]


class Failure(TypedDict):
    """A short cause to group by, and the engine's own message."""

    cause: str
    message: str


class JobDocument(TypedDict):
    """`jobs`, keyed by the hash of everything that decides the result."""

    _id: str
    resources: NotRequired[dict[str, Any]]
    """What its campaign has asked for, if anything. See Resources."""
    placement: NotRequired[list[dict[str, Any]]]
    """If it had GPUs or several cores: each `node`, with its `cores` and `gpus`."""
    format: int
    kind: str
    engine: str
    campaigns: list[str]
    former: NotRequired[list[str]]
    """The campaigns of which only an earlier revision used it."""
    member: dict[str, Membership]
    marks: list[str]
    """Each is CAMPAIGN:MARK."""
    inputs: dict[str, Any]
    settings: dict[str, Any]
    provenance: Provenance
    state: JobState
    reduced: bool
    estimate_seconds: float
    checkpoint_seconds: float
    core_seconds: float
    losses: int
    cpu_seconds: NotRequired[float]
    result: NotRequired[dict[str, Any]]
    corrections: NotRequired[list[dict[str, Any]]]
    failure: NotRequired[Failure]
    retried: NotRequired[bool]
    folder: NotRequired[str | None]
    files: NotRequired[list[tuple[str, int]]]
    """The name and the bytes of each file that it left."""
    bulk: NotRequired[list[str]]
    """Those of them that may be deleted, and have not been."""
    attempt: NotRequired[str]
    """The one that may record an outcome, or that has."""
    worker: NotRequired[str]
    fw_id: NotRequired[int]
    started_at: NotRequired[datetime]
    finished_at: NotRequired[datetime]


class Made(TypedDict):
    """What made a document of `features` or `sequels`."""

    attempt: str
    code: str | None
    """None if format 1 did not record it."""
    library: str | None
    inputs: str | dict[str, Any]
    """A digest, or from format 1 the inputs themselves."""


class ModelDocument(TypedDict):
    """`models`. `arrays` is an .npz file."""

    _id: str
    format: int
    campaign: str
    revision: int
    round: int
    attempt: str
    order: int
    name: str
    summary: str
    metrics: dict[str, Any]
    card: dict[str, Any]
    arrays: bytes
    created_at: datetime


class WorkerDocument(TypedDict):
    """`workers`: one heartbeat for each process that runs Fireworks."""

    _id: str
    format: int
    host: str
    machine: str
    """Two workers with the same value can see each other's processes."""
    pid: int
    process_start: float
    slurm_job: str | None
    fw_id: int | None
    note: str
    beat: NotRequired[datetime]
