"""Atomic writes, output path checks, decompression and digests."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, cast
lazy from hashlib import file_digest

from hmead.errors import HmeadError

# The standard library's module for each file signature.
_COMPRESSION_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d1AY",
    "lzma": rb"\xfd7zXZ",
    "compression.zstd": rb"\x28\xb5\x2f\xfd",
}


def check_output_path(path: Path) -> None:
    """Raise HmeadError unless a file can be created at `path`."""
    with _create_temporary_path(path):
        pass


def check_not_input(path: Path, *inputs: str | PathLike[str] | None) -> None:
    """Raise HmeadError if `path` is one of `inputs`, or lies in a directory that is one."""
    for input_path in map(Path, filter(None, inputs)):
        if path.exists() and path.samefile(input_path):
            raise HmeadError(f"{path} would overwrite an input; choose another name.")
        if path.parent.exists() and path.parent.samefile(input_path):
            raise HmeadError(
                f"Every file in {input_path} is an input, so write {path.name} elsewhere."
            )


@contextmanager
def write_atomically(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` unless the block raises.

    A symbolic link is followed, and a replaced file keeps its permissions.
    """
    target = Path(path).expanduser()
    with _create_temporary_path(target) as temporary_path:
        yield temporary_path
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target.resolve())


@contextmanager
def _create_temporary_path(target: Path) -> Iterator[Path]:
    """Yield an unused path with the name of `target`, on the same file system."""
    if not os.path.isdir(target.parent):
        raise HmeadError(f"Cannot write {target}: the directory {target.parent} does not exist.")
    if os.path.isdir(target):
        raise HmeadError(f"Cannot write {target}: it is a directory.")
    with ExitStack() as stack:
        try:
            directory = TemporaryDirectory(dir=target.resolve().parent, prefix=".hmead-")
            path = Path(stack.enter_context(directory), target.name)
            path.touch()  # fails for a name that the file system rejects
            path.unlink()
        except OSError as error:
            raise HmeadError(f"Cannot write {target}: {error.strerror}.") from error
        yield path


def open_decompressed(stream: IO[bytes]) -> IO[bytes]:
    """Return a seekable `stream` at its start, wrapped if it is gzip, bzip2, xz or Zstandard."""
    head = read_head(stream, 8)
    for module, signature in _COMPRESSION_SIGNATURES.items():
        if re.match(signature, head):
            return cast(IO[bytes], import_module(module).open(stream))
    return stream


def read_head(stream: IO[bytes], byte_count: int) -> bytes:
    """Return the first `byte_count` bytes of a seekable `stream`, and rewind it."""
    stream.seek(0)
    head = stream.read(byte_count)
    stream.seek(0)
    return head


def is_larger_than(stream: IO[bytes], byte_count: int) -> bool:
    """Return whether a seekable `stream` exceeds `byte_count`, in constant memory. Rewinds it."""
    stream.seek(byte_count)
    is_larger = bool(stream.read(1))
    stream.seek(0)
    return is_larger


def compute_digest(path: Path) -> bytes:
    """Return the SHA-256 digest of the file at `path`."""
    try:
        with path.open("rb") as file:
            return file_digest(file, "sha256").digest()
    except OSError as error:
        raise HmeadError(f"Cannot read {path}: {error.strerror}.") from error
