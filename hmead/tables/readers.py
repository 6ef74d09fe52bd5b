"""Reading a table from any supported source, whole or in chunks."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
from astropy.table import Column, Table
from astropy.utils.exceptions import AstropyWarning
lazy import pyarrow as pa

from hmead.errors import HmeadError
from hmead.tables import fits_format
from hmead.tables.cells import MAX_EXACT_FLOAT
from hmead.tables.columns import add_note, decode_text_columns
from hmead.tables.dataframes import (
    PARQUET_SIGNATURE,
    convert_arrow_table,
    convert_dataframe,
    read_parquet_chunks,
)
from hmead.tables.frames import annotate_frames
from hmead.tables.limits import MAX_BYTES, check_byte_count, check_row_count
from hmead.tables.sources import ZIP_SIGNATURE, get_source_name, open_source
from hmead.tables.text_formats import open_text_tables, read_workbook
from hmead.tables.votable_format import XML_PROLOGUE, read_votables
from hmead.utils.files import is_larger_than, read_head
from hmead.utils.warning_filters import ignore_warnings

type TableCheck = Callable[[Table], object]

_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:')
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"


def read_table(
    source: Any,
    name: str | None = None,
    *,
    max_bytes: int = MAX_BYTES,
    check: TableCheck | None = None,
) -> Table:
    """Read one table. The format is detected from the content.

    Parameters
    ----------
    source : path-like, bytes, file object or table
        A file may be FITS, VOTable, Parquet, .xlsx or text, and may be compressed. A table may be
        from astropy, pandas, Arrow or NumPy, or a dict of columns.
    name : str, optional
        The name of `source` in error messages. The default is its file name.
    max_bytes : int
        The size limit, after decompression.
    check : callable, optional
        Chooses among several tables in a file; see `select_table`.

    Returns
    -------
    astropy.table.Table
        ``meta["reading_notes"]``, if present, lists what was skipped or assumed.

    Raises
    ------
    HmeadError
        If `source` is damaged, ambiguous, past a size limit, or has no rows.

    Examples
    --------
    >>> read_table(b"ra;dec\\n10,5;-3,25").as_array().tolist()
    [(10.5, -3.25)]
    """
    tables = read_tables(source, name, max_bytes=max_bytes)
    return tables[select_table(tables, check)]


def read_tables(source: Any, name: str | None = None, *, max_bytes: int = MAX_BYTES) -> list[Table]:
    """Return every table of `source` that has rows. The parameters are those of `read_table`."""
    with open_tables(source, name, max_bytes=max_bytes) as readers:
        return [table for table, _ in read_first_chunks(readers, name or get_source_name(source))]


def select_table(tables: Sequence[Table], check: TableCheck | None = None) -> int:
    """Return the index of the first table for which `check` does not raise HmeadError.

    If there are several tables, the choice is added to that table's notes. If none passes, the
    error of the first is raised.
    """
    errors = []
    for index, table in enumerate(tables):
        try:
            if check:
                check(table)
        except HmeadError as error:
            errors.append(error)
            continue
        if len(tables) > 1:
            add_note(table, f"The file holds {len(tables)} tables; number {index + 1} was read.")
        return index
    raise errors[0]


@contextmanager
def open_tables(
    source: Any,
    name: str | None = None,
    *,
    max_bytes: int = MAX_BYTES,
    chunk_bytes: int | None = None,
) -> Iterator[list[Iterator[Table]]]:
    """Yield, for each table of `source`, an iterator over its chunks of about `chunk_bytes`.

    A table is one chunk if `chunk_bytes` is None or its format cannot be split. The size limits
    apply only to such tables.
    """
    name = name or get_source_name(source)

    def normalise_chunks(chunks: Iterator[Table]) -> Iterator[Table]:
        while True:
            with _translate_errors(name):
                if (chunk := next(chunks, None)) is None:
                    return
                _normalise_table(chunk)
            yield chunk

    with ExitStack() as stack:
        with _translate_errors(name):
            if (table := _convert_table(source)) is not None:
                readers: list[Iterator[Table]] = [iter([table])]
            else:
                stream = stack.enter_context(open_source(source, max_bytes))
                path = Path(source).expanduser() if isinstance(source, str | PathLike) else None
                readers = _open_stream(stream, path, max_bytes, chunk_bytes)
        yield list(map(normalise_chunks, readers))


def read_first_chunks(
    readers: list[Iterator[Table]], name: str
) -> list[tuple[Table, Iterator[Table]]]:
    """Return the first chunk and the remaining chunks of each table that has rows."""
    pairs = [(table, chunks) for chunks in readers if len(table := next(chunks, Table()))]
    if not pairs:
        raise HmeadError(
            f"Cannot read {name or 'the table'}: it holds no table with rows of numbers."
        )
    return pairs


def _convert_table(source: Any) -> Table | None:
    """Return an in-memory table as an astropy Table, and None for any other source."""
    if isinstance(source, Table):
        return Table(source, copy=False)
    if isinstance(source, dict | np.ndarray):
        return Table(source)
    if hasattr(source, "to_records"):
        return convert_dataframe(source)
    if hasattr(source, "__arrow_c_stream__"):
        return convert_arrow_table(pa.table(source))
    return None


def _open_stream(
    stream: IO[bytes], path: Path | None, max_bytes: int, chunk_bytes: int | None
) -> list[Iterator[Table]]:
    head = read_head(stream, 1 << 16)
    is_binary = head.startswith((fits_format.SIGNATURE, PARQUET_SIGNATURE))
    is_xml = XML_PROLOGUE.match(head)
    if (is_xml or (is_binary and chunk_bytes is None)) and is_larger_than(stream, max_bytes):
        check_byte_count(max_bytes + 1, max_bytes)
    if head.startswith(fits_format.SIGNATURE):
        return fits_format.open_fits_tables(stream, max_bytes, chunk_bytes)
    if head.startswith(PARQUET_SIGNATURE):
        return [read_parquet_chunks(stream, max_bytes, chunk_bytes)]
    if head.startswith(ZIP_SIGNATURE):
        with ignore_warnings(UserWarning):  # openpyxl reports each style that it skips
            return [iter([table]) for table in read_workbook(stream, max_bytes)]
    if head.startswith(_XLS_SIGNATURE):
        raise HmeadError("it is an Excel 97–2003 workbook. Save it as .xlsx or CSV.")
    if _JSON_START.match(head):
        raise HmeadError("it is JSON. Download the table as VOTable, FITS, ECSV or CSV.")
    if is_xml:
        return [iter([table]) for table in read_votables(stream, max_bytes)]
    return open_text_tables(stream, max_bytes, chunk_bytes, path)


def _normalise_table(table: Table) -> None:
    check_row_count(len(table))
    for name, column in list(table.items()):
        if column.shape[1:] == (1,):  # as the WFCAM archive writes every column
            table.replace_column(name, column[:, 0])
        if isinstance(table[name], Column) and _has_spurious_unit(table[name]):
            table[name].unit = None
    decode_text_columns(table)
    annotate_frames(table)


def _has_spurious_unit(column: Column) -> bool:
    """A QTable converts integers with any unit, even a blank one, to floats."""
    if column.unit is None:
        return False
    if not str(column.unit).strip("- "):
        return True
    is_integer = column.dtype.kind in "iu"
    return is_integer and bool((np.abs(np.ma.filled(column, 0)) > MAX_EXACT_FLOAT).any())


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    """Convert any exception to an HmeadError that names the source."""
    prefix = f"Cannot read {name or 'the table'}"
    try:
        with ignore_warnings(AstropyWarning):  # few real files conform to their standard
            yield
    except MemoryError:
        raise HmeadError(f"{prefix}: it does not fit in memory.") from None
    except (EOFError, zlib.error) as error:
        raise HmeadError(f"{prefix}: the compressed file is damaged or cut short.") from error
    except OSError as error:
        raise HmeadError(f"{prefix}: {error.strerror or error}.") from error
    except Exception as error:  # the parsers raise many types for a damaged file
        cause = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        raise HmeadError(f"{prefix}: {cause}") from error
