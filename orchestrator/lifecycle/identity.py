"""A job's id: a hash of all that decides its result."""

import hashlib
from dataclasses import dataclass
from functools import cache

from orchestrator.engines.calculation import Calculation
from orchestrator.errors import InputError
from orchestrator.host import modules
from orchestrator.host.files import canonical
from orchestrator.host.site import Site
from orchestrator.host.tracing import Trace
from orchestrator.store.documents import JobDocument, Provenance

_quoted = cache(canonical)


def job_id(family: str, *decisive: object) -> str:
    """`family` is that of the first campaign to ask for the job."""
    return _hash(family, canonical(decisive)[1:-1])


def _hash(family: str, text: str) -> str:
    return hashlib.sha256(f"[{_quoted(family)},{text}]".encode()).hexdigest()[:32]


@cache
def _engine_code(chosen: type[Calculation]) -> str:
    """A calculation of the user's own class is decided by that class's code too."""
    if not modules.is_users(chosen.__module__):
        return ""
    trace = Trace()
    trace.name(chosen.__module__, chosen.__qualname__.partition(".")[0])
    return trace.digest()


@dataclass(frozen=True)
class Identity:
    """Of one calculation, on one site."""

    provenance: Provenance
    _text: str

    @classmethod
    def of(cls, calculation: Calculation, site: Site, version: str | None = None) -> Identity:
        """Raises InputError if the engine or a file is missing. `version` saves asking the engine."""
        if not isinstance(calculation, Calculation):
            raise InputError(f"`calculation` should return a Calculation, and not {calculation!r:.80}")
        version, potential = version or calculation.version(site), calculation.potential_hash(site)
        provenance = Provenance(
            source="run", engine_version=version, potential_hash=potential, engine_code=_engine_code(type(calculation))
        )
        return cls(provenance, canonical([calculation.engine, version, potential, calculation.identity()])[1:-1])

    def ids(self, family: str) -> list[str]:
        """The id of a new job, and after it any that format 1 gave, which did not cover the user's engine code."""
        code = self.provenance["engine_code"]
        return [_hash(family, text) for text in ([f'{self._text},"{code}"', self._text] if code else [self._text])]

    def describes(self, job: JobDocument) -> bool:
        """Whether a stored job is this calculation."""
        code = self.provenance["engine_code"]
        same_code = not code or job["provenance"].get("engine_code", code) == code
        return same_code and job["_id"] in self.ids(job["kind"])


class Identifier:
    """Identifies many calculations in one pass, asking each engine for its version once."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._versions: dict[type, str | None] = {}

    def __call__(self, calculation: Calculation) -> Identity:
        """Raises InputError if the engine or a file is missing."""
        identity = Identity.of(calculation, self._site, self._versions.get(type(calculation)))
        self._versions[type(calculation)] = identity.provenance["engine_version"]
        return identity
