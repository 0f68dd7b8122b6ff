"""Archives: finished jobs with their features, which any campaign can load in place of running them.

An archive is gzipped lines of MongoDB's extended JSON: a header, then one use of a job on each line. A job's
id covers its engine version and potential, so only exactly the same calculation is ever reused.
"""

import gzip
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import batched, chain
from pathlib import Path
from typing import Any

from orchestrator import FORMAT
from orchestrator.campaign import Campaign
from orchestrator.errors import InputError
from orchestrator.host.files import replacing, stamp
from orchestrator.host.stored import references
from orchestrator.store import Store
from orchestrator.store.base import from_json, now, to_json
from orchestrator.store.derived import Entry
from orchestrator.store.documents import CampaignDocument, JobDocument, Made, Provenance
from orchestrator.validation import check_file

MAX_BYTES = 2**30
MAX_UNPACKED_BYTES = 4 * 2**30
LOADED = "loaded"
"""The source and the attempt of a job that came from an archive."""
_KEPT = ("kind", "settings", "result", "corrections", "core_seconds", "cpu_seconds")
_PROVENANCE = ("engine_version", "potential_hash", "engine_code", "hexworks_version", "ranks")
_FOLDERS = re.compile(r"^/.*/(?=.)|(?<![^\s'\"(=:])/(?:[^\s/]+/)+")
"""Of a text that is a path, or of a path within a text."""
Record = dict[str, Any]


def write(store: Store, names: list[str], path: Path) -> int:
    """Add the finished jobs of these campaigns to the archive at `path`. Returns how many it then holds.

    Hosts and folders are left out, so that the file can be shared.
    """
    written: dict[str, list[object]] = {}
    finished = (record for name in names for record in _finished(store, store.campaigns.get(name)))
    with replacing(path) as raw, gzip.GzipFile("", "wb", fileobj=raw, mtime=0) as file:
        file.write(to_json({"hexworks_archive": FORMAT}).encode() + b"\n")
        outcomes: dict[str, str] = {}
        for record in chain(finished, _records(path) if path.exists() else ()):
            record |= {key: _without_folders(record[key]) for key in ("inputs", "settings", "result", "corrections")
                       if key in record}  # fmt: skip
            made, seen = record.get("made", {}).get("features"), written.setdefault(record["job_id"], [])
            # Another use of a job is kept only if it is of the same run, and says what made it.
            outcome = to_json([record["core_seconds"], record.get("cpu_seconds")])
            if outcomes.setdefault(record["job_id"], outcome) == outcome and made not in seen and (made or not seen):
                seen.append(made)
                file.write(to_json(record).encode() + b"\n")
    return len(written)


def _without_folders(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_folders(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_without_folders(each) for each in value]
    return _FOLDERS.sub("", value) if isinstance(value, str) else value


def _finished(store: Store, campaign: CampaignDocument) -> Iterator[Record]:
    for batch in batched(store.results.analysed(campaign), 500):
        ids = [job_id for job_id, _, _ in batch]
        jobs, features, sequels = (
            {job["_id"]: job for job in store.jobs.find(ids)},
            *(table.of(ids) for table in (store.features, store.sequels)),
        )
        for job_id, place, key in batch:
            job, uses = jobs[job_id], jobs[job_id]["member"][campaign["_id"]]["uses"]
            record: Record = {"job_id": job_id, "inputs": uses[place]["inputs"], "made": {}}
            record |= {key: value for key, value in job.items() if key in _KEPT}
            record["provenance"] = {key: value for key, value in job["provenance"].items() if key in _PROVENANCE}
            own = {"features": [entry for entry in features[job_id] if entry.key == key]}
            # Jobs that refer to this one's files cannot be rebuilt without them.
            own["then"] = [each for each in sequels[job_id] if campaign["_id"] in each.stored["campaigns"]
                           and len(uses) == 1 and not any(references(each.values))]  # fmt: skip
            for field, entry in ((field, entry) for field, found in own.items() for entry in found[:1]):
                record[field] = entry.values
                if entry.made["code"] is not None:
                    record["made"][field] = {name: value for name, value in entry.made.items() if name != "attempt"}
            yield record


def read(path: Path) -> dict[str, list[Record]]:
    """The archive's records by job id. A chain asks for them after every job."""
    check_file(path, MAX_BYTES)
    return _read(path, stamp(path))


@lru_cache(maxsize=1)
def _read(path: Path, _stamp: object) -> dict[str, list[Record]]:
    found: dict[str, list[Record]] = {}
    for record in _records(path):
        found.setdefault(record["job_id"], []).append(record)
    return found


def _records(path: Path) -> Iterator[Record]:
    check_file(path, MAX_BYTES)
    try:
        with gzip.open(path) as file:
            if from_json(file.readline(1000))["hexworks_archive"] > FORMAT:
                raise ValueError("it comes from a newer hexworks")
            while line := file.readline(2**26):
                record = from_json(line)
                if (
                    not {"job_id", "result", "features", "core_seconds"} <= record.keys()
                    or file.tell() > MAX_UNPACKED_BYTES
                ):
                    raise ValueError("a record is incomplete, or it unpacks to over 4 GiB")
                yield record
    except (OSError, EOFError, ValueError, KeyError, TypeError, AttributeError, zlib.error) as error:
        raise InputError(f"{path} is not an archive made by `hexworks archive`: {error}") from None


def known_results(campaign: Campaign[Any]) -> dict[str, list[Record]]:
    """What the campaign's parameters say to load."""
    paths = [campaign.published if campaign.parameters.use_published else None, campaign.parameters.load]
    return {key: records for path in paths if path for key, records in read(path).items()}


def check_fit(records: Mapping[str, Sequence[Record]], wanted: Sequence[Provenance]) -> None:
    """Raise InputError if no record can match, because none was made with this site's engine and potential."""
    made = [first["provenance"] for first, *_ in records.values() if "provenance" in first]
    versions = {each["engine_version"] for each in made}
    pairs = {(each["engine_version"], each["potential_hash"]) for each in made}
    if made and not any((each["engine_version"], each["potential_hash"]) in pairs for each in wanted):
        here = wanted[0]["engine_version"]
        why = (
            "another potential"
            if here in versions
            else f"version {', '.join(sorted(versions))}, and this site has {here}"
        )
        raise InputError(
            f"nothing can be loaded: the saved results were made with {why}. Use the same in "
            "fw_config/my_fworker.yaml, or leave out `use_published` and `load` to compute every job"
        )


def apply(job: JobDocument, record: Record) -> None:
    """Make a newly planned job done, with the record's outcome."""
    job["state"], job["attempt"], job["finished_at"] = "done", LOADED, now()
    job["result"], job["corrections"] = record["result"], record.get("corrections", [])
    job["core_seconds"], job["provenance"] = record["core_seconds"], {**job["provenance"], "source": "loaded"}
    if "cpu_seconds" in record:
        job["cpu_seconds"] = record["cpu_seconds"]


def entries(records: Sequence[Record], field: str) -> list[Entry]:
    """A job's `features`, or what its `then` gave. Format 1 did not say what made them."""
    found = []
    for record in (record for record in records if field in record):
        unknown = {"code": None, "library": None, "inputs": record.get("inputs", {})}
        made: Made = {**record.get("made", {}).get(field, unknown), "attempt": LOADED}  # type: ignore[typeddict-item]
        found.append(Entry(made, record[field]))
    return found
