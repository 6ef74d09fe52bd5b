"""Resolving the `source` argument of the readers to named, decompressed byte streams."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path, PurePath
from typing import IO, Any

from astropy.table import Table

from hmead.errors import HmeadError
from hmead.tables.limits import check_byte_count
from hmead.utils.files import open_decompressed, read_head
from hmead.utils.text import format_names

ZIP_SIGNATURE = b"PK\x03\x04"
# Documentation, the notes and references of a CDS catalogue, and the files of other programs.
_AUXILIARY_NAME = re.compile(
    r"(?i)(\.|~\$).*|(read_?me|licen[cs]e|md5sums?)(\.\w+)?|.*\.md|(refs|notes)\.dat(\.gz)?"
    r"|thumbs\.db|desktop\.ini"
)


def get_source_name(source: object) -> str:
    """Return the file name of a path, and "" for any other source."""
    return Path(source).name if isinstance(source, str | PathLike) else ""


def list_sources(source: Any) -> list[tuple[str, Any]]:
    """Return a (name, content) pair for each file or table in `source`.

    A directory stands for its files, without hidden ones and documentation such as a ReadMe.
    """
    is_pair = isinstance(source, tuple) and len(source) == 2 and isinstance(source[0], str)
    if is_pair and isinstance(source[1], bytes | Table):
        return [source]
    if isinstance(source, str | PathLike):
        path = Path(source).expanduser()
        if not path.is_dir():
            return [(path.name, path)]
        source = sorted(file for file in path.iterdir() if file.is_file() and _is_data_file(file))
        if not source:
            raise HmeadError(f"The directory {path} holds no files of data.")
    is_iterator = isinstance(source, Iterator) and not hasattr(source, "read")
    if isinstance(source, list | tuple | set) or is_iterator:
        if pairs := [pair for item in source for pair in list_sources(item)]:
            return pairs
        raise HmeadError("No files were given.")
    return [("", source.to_table() if hasattr(source, "to_table") else source)]


@contextmanager
def open_source(source: Any, max_bytes: int) -> Iterator[IO[bytes]]:
    """Yield a seekable stream of a path, bytes or a file object, unpacked unless it is .xlsx."""
    with ExitStack() as stack:
        stream: IO[bytes]
        if isinstance(source, str | PathLike):
            stream = stack.enter_context(Path(source).expanduser().open("rb"))
            if not stream.seekable():
                stream = _copy_to_memory(stream, max_bytes)
        elif isinstance(source, bytes | bytearray | memoryview):
            stream = io.BytesIO(source)
        elif hasattr(source, "read"):
            stream = _copy_to_memory(source, max_bytes)
        else:
            raise HmeadError(f"expected a path, bytes or a table, not {type(source).__name__}.")
        if read_head(stream, 4) == ZIP_SIGNATURE:
            stream = stack.enter_context(_open_zip_member(stream, max_bytes))
        yield stack.enter_context(open_decompressed(stream))


def _is_data_file(path: PurePath) -> bool:
    return not _AUXILIARY_NAME.fullmatch(path.name)


def _copy_to_memory(stream: IO[Any], max_bytes: int) -> IO[bytes]:
    content = io.BytesIO()
    while block := stream.read(1 << 22):
        content.write(block.encode() if isinstance(block, str) else block)
        check_byte_count(content.tell(), max_bytes)
    return content


def _open_zip_member(stream: IO[bytes], max_bytes: int) -> IO[bytes]:
    """Open the only data file of a zip archive. A workbook is returned as it is."""
    archive = zipfile.ZipFile(stream)
    if "xl/workbook.xml" in archive.namelist():
        check_byte_count(sum(member.file_size for member in archive.infolist()), max_bytes)
        return stream
    names = [
        name for name in archive.namelist() if name[-1] != "/" and _is_data_file(PurePath(name))
    ]
    if len(names) != 1:
        raise HmeadError(
            f"a zip archive must hold one table, but this holds {len(names)} files: "
            f"{format_names(names)} Unpack it, or save the table as CSV."
        )
    return archive.open(names[0])
