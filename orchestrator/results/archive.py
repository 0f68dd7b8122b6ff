"""Archives: finished jobs with their features, which any campaign can load in place of running them.

An archive is gzipped lines of MongoDB's extended JSON: a header, then one job on each line. A job's
id covers its engine version and potential, so only exactly the same calculation is ever reused.
"""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from orchestrator import FORMAT
from orchestrator.campaign import Campaign
from orchestrator.errors import InputError
from orchestrator.host.files import replacing
from orchestrator.store import Store
from orchestrator.store.base import batches, from_json, now, to_json
from orchestrator.store.documents import JobDocument
from orchestrator.validation import check_file

MAX_BYTES = 2**30
MAX_UNPACKED_BYTES = 4 * 2**30
_KEPT = ("inputs", "settings", "result", "corrections", "core_seconds", "cpu_seconds")
_PROVENANCE = ("engine_version", "potential_hash", "hexworks_version", "ranks")
Record = dict[str, Any]


def write(store: Store, names: list[str], path: Path) -> int:
    """Add the finished jobs of these campaigns to the archive at `path`. Returns how many it then holds.

    Hosts and folders are left out, so that the file can be shared.
    """
    written: set[str] = set()
    with replacing(path) as raw, gzip.GzipFile("", "wb", fileobj=raw, mtime=0) as file:
        file.write(to_json({"hexworks_archive": FORMAT}).encode() + b"\n")
        for record in chain(_finished(store, names), _records(path) if path.exists() else ()):
            if record["job_id"] not in written:
                written.add(record["job_id"])
                file.write(to_json(record).encode() + b"\n")
    return len(written)


def _finished(store: Store, names: list[str]) -> Iterator[Record]:
    own = {"provenance.source": {"$ne": "ingested"}}
    for name in names:
        for ids in batches(store.results.reduced_ids(store.campaigns.get(name)["_id"], own), 500):
            for job, features in store.results.with_features(ids):
                record: Record = {"job_id": job["_id"], **{key: value for key, value in job.items() if key in _KEPT}}
                provenance = {key: value for key, value in job["provenance"].items() if key in _PROVENANCE}
                yield {**record, "provenance": provenance, "features": features}


def read(path: Path) -> dict[str, Record]:
    """The archive's records by job id."""
    return {record["job_id"]: record for record in _records(path)}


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


def known_results(study: Campaign[Any]) -> dict[str, Record]:
    """What the campaign's parameters say to load."""
    paths = [study.published if study.parameters.use_published else None, study.parameters.load]
    return {key: record for path in paths if path for key, record in read(path).items()}


def apply(job: JobDocument, record: Record) -> dict[str, Any]:
    """Make a newly planned job done, with the record's outcome. Returns its features."""
    job["state"], job["reduced"], job["finished_at"] = "done", True, now()
    job["result"], job["corrections"] = record["result"], record.get("corrections", [])
    job["core_seconds"], job["provenance"]["source"] = record["core_seconds"], "loaded"
    if "cpu_seconds" in record:
        job["cpu_seconds"] = record["cpu_seconds"]
    return dict(record["features"])
