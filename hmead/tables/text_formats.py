"""Tables in text: ECSV, IPAC, CDS, SExtractor, delimited columns, and workbooks as their CSV."""

import csv
import io
import json
import re
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import IO, Any

from astropy.table import Table
lazy from astropy.io import ascii
lazy from openpyxl import load_workbook

from hmead.errors import HmeadError
from hmead.tables.delimited import read_delimited
from hmead.tables.layout import detect_layout
from hmead.tables.limits import check_byte_count, check_column_count, check_row_count
from hmead.tables.schema import SCHEMA_KEY, apply_schema
from hmead.utils.files import read_head
from hmead.utils.text import decode_text

_HEAD_BYTES = 200_000
_BLOCK_BYTES = 1 << 22
_MAX_PREAMBLE_LINES = 10_000
_TABLE_MARK = r'(?m)^"?#Table'  # starts each table of VizieR and SkyServer
_CHUNKS_PER_PREFIX = 32


def open_text_tables(
    stream: IO[bytes], max_bytes: int, chunk_bytes: int | None, path: Path | None = None
) -> list[Iterator[Table]]:
    """Return an iterator of chunks for each table in a text file.

    If `path` has a CDS ReadMe beside it that describes it, that gives the columns.
    """
    readme = _find_readme(path) if path else None
    if chunk_bytes is not None and not readme and _is_splittable(stream, chunk_bytes):
        return [_read_chunks(stream, chunk_bytes)]
    _check_limits(stream, max_bytes)
    if not read_head(stream, 1):
        return []
    text = _decode_lines(stream.read())
    if path and readme:
        return [iter([_read_cds(text, path, readme)])]
    return [iter([table]) for table in _parse_text(text)]


def read_workbook(stream: IO[bytes], max_bytes: int) -> list[Table]:
    """Return a table for each sheet of an .xlsx file, with the layout detection of CSV."""
    tables = []
    for sheet in load_workbook(stream, read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()  # some programs store a wrong size
        rows, width = [], 0
        for row in sheet.values:
            cells = list(row)
            while cells and cells[-1] is None:
                cells.pop()
            rows.append(cells)
            width = max(width, len(cells))
            check_column_count(width)
            check_byte_count(8 * width * len(rows), max_bytes)
        writer = csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n")
        writer.writerows(cells + [None] * (width - len(cells)) for cells in rows)
        tables += _parse_text(text.getvalue())
    return tables


def _decode_lines(data: bytes) -> str:
    return decode_text(data).replace("\r\n", "\n").replace("\r", "\n")


def _check_limits(stream: IO[bytes], max_bytes: int) -> None:
    """Check the size limits in constant memory, and rewind `stream`."""
    line_count = byte_count = 0
    while block := stream.read(_BLOCK_BYTES):
        byte_count += len(block)
        line_count += block.count(b"\n") or block.count(b"\r")
        check_byte_count(byte_count, max_bytes)
        check_row_count(line_count - _MAX_PREAMBLE_LINES)
    head = read_head(stream, _HEAD_BYTES)
    if byte_count > 16 * _BLOCK_BYTES:
        detect_layout(_decode_lines(head))  # checks the column count


def _is_splittable(stream: IO[bytes], chunk_bytes: int) -> bool:
    """Return whether `stream` is one large table with a row on each line, and rewind it."""
    head = read_head(stream, chunk_bytes + 1)
    if len(head) <= chunk_bytes or b"\n" not in head or b"\0" in head:  # NUL implies UTF-16
        return False
    mark_count = 0
    while block := _read_lines(stream, _BLOCK_BYTES):
        if b"#Table" in block:
            mark_count += len(re.findall(_TABLE_MARK.encode(), block))
    stream.seek(0)
    return mark_count < 2


def _read_lines(stream: IO[bytes], byte_count: int) -> bytes:
    return stream.read(byte_count) + stream.readline(_BLOCK_BYTES)


def _read_chunks(stream: IO[bytes], chunk_bytes: int) -> Iterator[Table]:
    """Parse each block behind the file's first lines, so that all get the same layout."""
    prefix = _read_lines(stream, chunk_bytes // _CHUNKS_PER_PREFIX)
    prefix_row_count = len(_parse_text(_decode_lines(prefix))[0])
    start = line_offset = 0
    while block := _read_lines(stream, chunk_bytes):
        yield _parse_text(_decode_lines(prefix + block), line_offset)[0][start:]
        start, line_offset = prefix_row_count, line_offset + block.count(b"\n")


def _parse_text(text: str, line_offset: int = 0) -> list[Table]:
    head = text[:_HEAD_BYTES]
    if "\0" in head:
        raise HmeadError("it holds binary data (NUL bytes), and is neither FITS nor Parquet.")
    if re.match(r"\s*# %ECSV [\d.]+ *\n", head):
        nulls = [("", "0"), ("null", "0")]  # Gaia's bulk files write null
        table = _read_ascii(text.lstrip(), "ecsv", fill_values=nulls)
        apply_schema(table, json.loads(table.meta.pop(SCHEMA_KEY, "{}")))
        return [table]
    if re.match(r"(\s*\\.*\n)*\s*\|.*\|\s*\n(\|.*\n)* ", head):
        return [_read_ascii(text, "ipac")]
    if "Byte-by-byte Description" in head and not head.startswith("#"):
        return [_read_ascii(text, "mrt")]
    if re.match(r"#\s+1 \w+.*\n#\s+\d+ \w+", head):
        return [_read_ascii(text, "sextractor")]
    marks = re.finditer(_TABLE_MARK, text) if "#Table" in text else ()
    boundaries = [mark.start() for mark in marks][1:]
    return [
        read_delimited(text[start:end], line_offset + text.count("\n", 0, start))
        for start, end in zip([0, *boundaries], [*boundaries, len(text)], strict=True)
    ]


def _read_ascii(text: str, format: str, **options: Any) -> Table:
    return ascii.read(text.rstrip("\n").split("\n"), format=format, guess=False, **options)


def _find_readme(path: Path) -> Path | None:
    """Return the CDS ReadMe that gives the byte ranges of the columns in `path`, if any."""
    for readme in (path.with_name(name) for name in ("ReadMe", "ReadMe.txt")):
        if readme.is_file():
            with readme.open("rb") as stream:
                text = decode_text(stream.read(_BLOCK_BYTES))
            lines = re.findall(r"(?i)Byte-by-byte Description of file: (.+)", text)
            patterns = " ".join(lines).replace(",", " ").split()
            if any(fnmatch(path.name.removesuffix(".gz"), pattern) for pattern in patterns):
                return readme
    return None


def _read_cds(text: str, path: Path, readme: Path) -> Table:
    reader = ascii.get_reader(reader_cls=ascii.Cds, readme=str(readme))
    reader.data.table_name = path.name.removesuffix(".gz")
    return reader.read(text.rstrip("\n").split("\n"))
