"""Files that may be compressed, whatever their names."""

import bz2
import gzip
import io
import lzma
import zlib
from compression import zstd
from pathlib import Path

DAMAGED = (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError)
"""What reading a damaged file raises. One that is only cut off raises EOFError."""
_OPENERS = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ\0": lzma.open, b"\x28\xb5\x2f\xfd": zstd.open}


def open_bytes(path: Path) -> io.BufferedReader:
    """The content of a plain, gzip, bzip2, xz or Zstandard file."""
    with path.open("rb") as file:
        start = file.read(6)
    for magic, opener in _OPENERS.items():
        if start.startswith(magic):
            return io.BufferedReader(opener(path))  # type: ignore[operator]
    return io.BufferedReader(io.FileIO(path), 2**16)


def beginning(path: Path) -> bytes:
    """Enough of a file's content to tell its kind, or nothing if it cannot be read."""
    try:
        if not path.is_file():
            return b""
        with open_bytes(path) as file:
            return file.read(4096)
    except (*DAMAGED, EOFError):
        return b""


def plain_name(path: Path) -> Path:
    """`path` without the ending that a compressor added."""
    return path.with_suffix("") if path.suffix.lower() in (".gz", ".bz2", ".xz", ".zst") else path
