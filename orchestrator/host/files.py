"""Files that are whole or absent, and their digests."""

import contextlib
import hashlib
import json
import os
import stat
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import IO

from orchestrator.errors import InputError

PRIVATE = 0o600
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


@contextlib.contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole. After an error or a crash, the old one stands.

    A new file has `mode` less the umask. One that is replaced is never opened to more people than it was.
    """
    if path.exists() and not path.is_file():  # Such as /dev/stdout, which must not be replaced.
        with path.open("wb") as special:
            yield special
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise InputError(f"{path.parent}: there is no such folder")
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    with contextlib.suppress(FileNotFoundError):
        mode &= stat.S_IMODE(path.stat().st_mode)
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Readers see the old file or the whole new one."""
    with replacing(path, mode) as file:
        file.write(content)


def stamp(path: Path | str) -> tuple[int, ...]:
    """Changes whenever the file does, even if a copy has kept its modification time."""
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_hash(path: Path) -> str:
    """SHA-256 of a file, read once for as long as it stays the same."""
    return _file_hash(path, stamp(path))


def content_hash(path: Path) -> str:
    """SHA-256 of a file, or of the names and contents of all that is in a folder."""
    if not path.is_dir():
        return file_hash(path)
    return digest([(str(each.relative_to(path)), file_hash(each)) for each in files_in(path)])


def files_in(folder: Path) -> list[Path]:
    """At any depth, in order of name."""
    return sorted(path for path in folder.rglob("*") if path.is_file())


def canonical(value: object) -> str:
    """The one way to write a JSON value."""
    return _CANONICAL.encode(value)


def digest(value: object) -> str:
    """SHA-256 of a JSON value."""
    return hashlib.sha256(canonical(value).encode()).hexdigest()


@lru_cache(maxsize=10_000)
def _file_hash(path: Path, _stamp: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def make_durable(folder: Path) -> None:
    """Put a folder and all that it holds safely on disk."""
    paths = [path for path in folder.rglob("*") if not path.is_symlink() and (path.is_file() or path.is_dir())]
    # Each waits for the disk, which serves many together about as soon as one.
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(_sync, [*paths, folder, folder.parent]))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
