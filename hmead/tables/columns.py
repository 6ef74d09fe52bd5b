"""Finding, converting and combining table columns."""

import re
from bisect import bisect_left
from collections.abc import Collection

import numpy as np
from astropy.table import Column, MaskedColumn, QTable, Table, vstack
lazy import pyarrow as pa

from hmead.errors import HmeadError
from hmead.tables.cells import parse_numbers
from hmead.utils.text import format_names

NOTES_KEY = "reading_notes"  # in `Table.meta`: what the user should know of how it was read
_PROBE_ROWS = 1000


def add_note(table: Table, note: str) -> None:
    """Append `note` to ``table.meta["reading_notes"]``."""
    table.meta[NOTES_KEY] = [*table.meta.get(NOTES_KEY, ()), note]


def mark_as_identifier(column: Column) -> None:
    """Give `column` the UCD of a row identifier, unless it holds floats."""
    if column.dtype.kind != "f":
        column.meta["ucd"] = "meta.id;meta.main"


def normalise_column_name(name: str) -> str:
    """Return `name` without the letter case and punctuation in which archives differ."""
    return re.sub(r"[\s_.()\[\]]", "", name).lower()


def find_column(table: Table, name: str) -> str:
    """Return the name of the column `name`, ignoring letter case unless that is ambiguous."""
    if name in table.colnames:
        return name
    matches = [other for other in table.colnames if other.casefold() == name.strip().casefold()]
    if len(matches) > 1:
        raise HmeadError(f"Column {name!r} could be {' or '.join(matches)}. Give the exact name.")
    if not matches:
        available = format_names(table.colnames)
        raise HmeadError(f"There is no column {name!r}. The columns are: {available}")
    return matches[0]


def read_float_column(table: Table, name: str) -> np.ndarray:
    """Return the column `name` as a new float array of shape (row,), with NaN for nulls.

    Raises
    ------
    HmeadError
        If a cell is neither a number nor a null. The message names its row and value.
    """
    column = table[name]
    if np.ndim(column) != 1 or not hasattr(column, "dtype"):
        raise HmeadError(f"Column {name} does not hold one number in each row.")
    is_null = np.asarray(getattr(column, "mask", False))
    values = np.asarray(getattr(column, "unmasked", column))
    if values.dtype.kind in "USOT":
        cells = pa.chunked_array([np.where(is_null, "", values.astype(str)).tolist()], pa.string())
        try:
            values = parse_numbers(cells).data
        except ValueError:
            index = bisect_left(
                range(len(cells)), True, key=lambda end: _has_text(cells[: end + 1])
            )
            raise HmeadError(
                f"Column {name} holds {cells[index].as_py()[:40]!r} in row {index + 1}, which is "
                "not a number. Write it like 12.34, or leave it blank."
            ) from None
    return np.where(is_null, np.nan, values.astype(float))


def _has_text(cells: pa.ChunkedArray) -> bool:
    try:
        parse_numbers(cells)
    except ValueError:
        return True
    return False


def stack_rows(tables: list[Table]) -> Table:
    """Concatenate `tables`. A column whose type differs between them becomes text."""
    tables = [Table(table, copy=False) for table in tables]
    for name in {name for table in tables for name in table.colnames}:
        owners = [table for table in tables if name in table.colnames]
        kinds = {table[name].dtype.kind for table in owners if isinstance(table[name], Column)}
        if len(kinds) > 1:
            for table in owners:
                table[name] = table[name].astype(str)
    return vstack(tables, metadata_conflicts="silent")


def to_native_table(table: Table, ids: Collection[str] = ()) -> QTable:
    """Return a table read from FITS in native byte order, with NaN and "" in place of masks.

    The columns named in `ids` keep their masks.
    """
    for name, column in list(table.items()):
        if not isinstance(column, Column):
            continue
        if hasattr(column, "mask") and column.dtype.kind in "fU" and name not in ids:
            column = column.filled(np.nan if column.dtype.kind == "f" else "")
        table[name] = column.astype(column.dtype.newbyteorder("="))
    return QTable(table)


def decode_text_columns(table: Table) -> None:
    """Convert in place each column of bytes or of Python strings to NumPy Unicode."""
    for name, column in list(table.items()):
        if not isinstance(column, Column) or column.ndim != 1:
            continue
        values = np.asarray(column)
        if values.dtype.kind == "S":
            values = np.strings.rstrip(np.strings.decode(values, "utf-8", "replace"))
        elif values.dtype.kind in "OT" and any(isinstance(c, str) for c in values[:_PROBE_ROWS]):
            values = np.array([str(cell) for cell in values])
        else:
            continue
        mask = np.ma.getmaskarray(column)
        decoded = MaskedColumn(values, mask=mask) if mask.any() else Column(values)
        decoded.unit, decoded.description, decoded.meta = (
            column.unit,
            column.description,
            column.meta,
        )
        table.replace_column(name, decoded, copy=False)
