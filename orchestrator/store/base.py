"""What the collections' wrappers share."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import batched
from typing import Any, Concatenate

import bson
from bson import json_util
from bson.errors import BSONError
from pymongo import WriteConcern
from pymongo.collection import Collection
from pymongo.database import Database
from pymongo.errors import BulkWriteError, ConnectionFailure, OperationFailure, PyMongoError

DatabaseError = PyMongoError
# Interrupted, ShutdownInProgress, CursorNotFound, InterruptedAtShutdown, OutOfDiskSpace
_PASSING = {11601, 91, 43, 11600, 14031}
_DUPLICATE_KEY = 11000
_WRITE_BYTES = 4 * 2**20


def journaled(db: Database[Any]) -> Database[Any]:
    """`db`, with writes that are acknowledged only once a crash cannot undo them."""
    return db.with_options(write_concern=WriteConcern(**db.write_concern.document | {"j": True}))


def is_passing(error: BaseException) -> bool:
    """Whether it means that the server is away, and not that it has refused."""
    return isinstance(error, ConnectionFailure) or (isinstance(error, OperationFailure) and error.code in _PASSING)


@dataclass
class Patience:
    """How long an operation waits for a server that is away, and what it does meanwhile."""

    seconds: float
    revive: Callable[[], None] = lambda: None

    def run[**P, R](self, operation: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Try again while the server is away. The operation must be harmless to repeat."""
        started = time.monotonic()
        while True:
            try:
                return operation(*args, **kwargs)
            except (ConnectionFailure, OperationFailure) as error:
                if not is_passing(error) or time.monotonic() - started > self.seconds:
                    raise
                self.revive()
                time.sleep(0.2)


class Table:
    """Part of the database. An operation waits for a server that is away.

    Its caller may therefore never hear of a crash, so writes through `db` wait for the journal. Those
    through `unjournaled` are quicker, and are only for what recovery mends if it is lost.
    """

    def __init__(self, db: Database[Any], patience: Patience) -> None:
        self.patience = patience
        self.bind(db)

    def bind(self, db: Database[Any]) -> None:
        """Use this connection from now on."""
        self.db, self.unjournaled = journaled(db), db

    def set_up(self) -> None:
        """Make its indexes."""

    def group_jobs(self, pipeline: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        """For a pipeline with few groups. Allowed the disk, MongoDB 8 groups fifteen times more slowly."""
        return self.db.jobs.aggregate(pipeline, allowDiskUse=False)


def patient[T: Table, **P, R](method: Callable[Concatenate[T, P], R]) -> Callable[Concatenate[T, P], R]:
    """Have a method of a Table run under its Patience."""

    @functools.wraps(method)
    def wrapper(self: T, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.patience.run(method, self, *args, **kwargs)

    return wrapper


def now() -> datetime:
    """In UTC."""
    return datetime.now(UTC)


def token() -> str:
    """A name that nothing else has."""
    return os.urandom(6).hex()


def write_all(collection: Collection[Any], writes: Sequence[Any]) -> set[int]:
    """Make the writes in any order. Returns the places of those that met a document with their `_id`."""
    try:
        if writes:
            collection.bulk_write(writes, ordered=False)
    except BulkWriteError as error:
        if any(each["code"] != _DUPLICATE_KEY for each in error.details["writeErrors"]):
            raise
        return {each["index"] for each in error.details["writeErrors"]}
    return set()


def literal(changes: Mapping[str, Any]) -> dict[str, Any]:
    """For `$set` in a pipeline, which would otherwise take text that starts with `$` for a field."""
    return {key: {"$literal": value} for key, value in changes.items()}


def by_id(values: Mapping[str, Any]) -> dict[str, Any]:
    """An expression that gives each document its own value, for an update of those with these ids.

    One such update costs the server half as much as an update for each document.
    """
    place = {"$indexOfArray": [{"$literal": list(values)}, "$_id"]}
    return {"$arrayElemAt": [{"$literal": list(values.values())}, place]}


def in_parts[R](values: Mapping[str, R]) -> Iterator[Mapping[str, R]]:
    """Parts that are each small enough for `by_id`."""
    if len(values) > 1 and len(to_bson(values)) > _WRITE_BYTES:
        for half in batched(values.items(), (len(values) + 1) // 2):
            yield from in_parts(dict(half))
    elif values:
        yield values


def to_bson(document: Mapping[str, Any]) -> bytes:
    """As MongoDB holds it."""
    return bson.encode(document)


def from_bson(data: bytes) -> Iterator[dict[str, Any]]:
    """The documents that stand one after another in `data`, up to any that is cut off."""
    with contextlib.suppress(BSONError):
        yield from bson.decode_iter(data)


def to_json(document: Any) -> str:
    """MongoDB's extended JSON, which can hold bytes and dates."""
    return json_util.dumps(document, separators=(",", ":"))


def from_json(text: str | bytes) -> Any:
    """The inverse of `to_json`. Raises ValueError for what is not extended JSON."""
    try:
        return json_util.loads(text)
    except (BSONError, RecursionError, TypeError) as error:
        raise ValueError(str(error)) from None
