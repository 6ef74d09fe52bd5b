"""CSV files that any reader opens, and that still carry their units and metadata.

The first line is the header, and there are no comment lines. The metadata is JSON, wrapped over
the first cells of an extra column in numbered fragments: ``[1/3] {"meta": ...``. Short cells keep
the column small in readers that pad every cell to the longest.
"""

import csv
import json
import re
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from astropy.table import Column, Table
lazy import pyarrow as pa
lazy from pyarrow import compute as pc

from hmead.tables.columns import add_note
from hmead.tables.schema import (
    META_COLUMN,
    Schema,
    apply_schema,
    escape_json,
    rename_invalid_columns,
    to_json_meta,
    to_plain_table,
)

_LABEL_COLUMN = "simulated"  # on every row, so that the label survives any selection of rows
_FILLER = "."  # not blank, or `DataFrame.dropna` would drop the row
_MIN_FRAGMENT_WIDTH = 60
_ESCAPED_PREFIXES = tuple("=+-@\t\r\n#'")  # of a spreadsheet formula, a comment or an escape
_ROWS_PER_WRITE = 50_000


class CsvMetadata(NamedTuple):
    """What `write_csv` stored beside the values."""

    meta: dict[str, Any]
    schema: Schema
    is_complete: bool = True


def write_csv(table: Table, path: Path) -> None:
    """Write `table` to `path` as UTF-8 CSV."""
    meta = to_json_meta(table.meta)
    table, schema = to_plain_table(table, keep_arrays=False)
    schema |= {
        "names": rename_invalid_columns(table, _is_valid_name),
        "units": {name: str(column.unit) for name, column in table.items() if column.unit},
        "text": [name for name, column in table.items() if column.dtype.kind == "U"],
        "flags": [name for name, column in table.items() if column.dtype.kind == "b"],
        "verbatim": [name for name in table.colnames if name.endswith(("]", ")"))],
    }
    schema = {key: value for key, value in schema.items() if value}
    if meta.get("simulated") is True:
        table.add_column(np.ones(len(table), bool), name=_LABEL_COLUMN)
    fragments = _split_json({"columns": schema, "meta": meta}, len(table))
    with path.open("w", encoding="utf-8", errors="replace", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow([*table.colnames, META_COLUMN])
        for start in range(0, len(table), _ROWS_PER_WRITE):
            rows = table[start : start + _ROWS_PER_WRITE]
            meta_cells = fragments[start : start + len(rows)]
            meta_cells += [_FILLER] * (len(rows) - len(meta_cells))
            writer.writerows(zip(*map(_format_cells, rows.itercols()), meta_cells, strict=True))


def read_metadata(preamble: list[str], cells: pa.ChunkedArray | None) -> CsvMetadata | None:
    """Return the metadata of a file that hmead wrote, or None for any other file.

    Parameters
    ----------
    preamble : list of str
        The lines above the data, where hmead 0.1 stored the metadata as comments.
    cells : pyarrow.ChunkedArray or None
        The metadata column, if the file has one.
    """
    if cells is not None:
        return _join_json(cells.filter(pc.starts_with(cells, "[")).to_pylist())
    entries: dict[str, dict[str, Any]] = {"meta": {}, "hmead": {}}
    for kind, entry in re.findall(r"(?m)^# (meta|hmead): (\{.*\})", "".join(preamble)):
        with suppress(ValueError):  # a spreadsheet may have split the line
            entries[kind].update(json.loads(entry))
    return CsvMetadata(entries["meta"], entries["hmead"]) if entries["hmead"] else None


def restore_table(table: Table, metadata: CsvMetadata) -> None:
    """Reverse `write_csv` in place, on the table parsed from its file."""
    table.meta = dict(metadata.meta)
    for name in set(metadata.schema.get("text", ())) & set(table.colnames):
        table[name][:] = [cell.removeprefix("'") for cell in table[name].tolist()]
    if _LABEL_COLUMN in table.colnames and _LABEL_COLUMN not in metadata.schema.get("flags", ()):
        labels = np.strings.lower(np.asarray(table[_LABEL_COLUMN], str))
        if "true" in labels:
            table.meta["simulated"] = True
            table.remove_column(_LABEL_COLUMN)
    apply_schema(table, metadata.schema)
    if not metadata.is_complete:
        add_note(table, f"Cells of {META_COLUMN} are missing, so the units and metadata are lost.")


def _is_valid_name(name: str) -> bool:
    """Return whether `name` reads back as itself, and cannot be taken for another format."""
    is_reserved = name in (META_COLUMN, _LABEL_COLUMN)
    has_prefix = name.startswith((*_ESCAPED_PREFIXES, *'"<|\\'))
    return name.isprintable() and name == name.strip() and not (is_reserved or has_prefix)


def _format_cells(column: Column) -> list[Any]:
    if column.dtype.kind == "f":  # the shortest digits that round-trip at the column's precision
        values = np.asarray(np.ma.filled(column, np.nan))
        return np.where(np.isnan(values), "", values.astype(str)).tolist()
    return [_escape_text(cell) if isinstance(cell, str) else cell for cell in column.tolist()]


def _escape_text(cell: str) -> str:
    needs_escape = cell.lstrip(' "').startswith(_ESCAPED_PREFIXES) or cell.startswith(" ")
    return f"'{cell}" if needs_escape else cell


def _split_json(content: dict[str, Any], max_count: int) -> list[str]:
    """Return `content` as up to `max_count` numbered fragments, split at single spaces."""
    text = escape_json(json.dumps(content), r"#|(?<= ) |(?<=[,;])[=+@-]")
    # Any two consecutive lines of a greedy wrap are together longer than the width.
    width = max(_MIN_FRAGMENT_WIDTH, 2 * len(text) // max(max_count, 1) + 1)
    lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    return [f"[{number}/{len(lines)}] {line}" for number, line in enumerate(lines, 1)]


def _join_json(fragments: list[str]) -> CsvMetadata:
    """Reverse `_split_json`. The rows may have been sorted, repeated or removed."""
    lines: dict[int, str] = {}
    for fragment in fragments:
        if match := re.fullmatch(r"\[(\d+)/\d+\] (.*)", fragment):
            lines.setdefault(int(match[1]), match[2])
    count = len(lines)
    if fragments and f"/{count}] " in fragments[0]:
        with suppress(ValueError, KeyError):
            content = json.loads(" ".join(lines[number] for number in range(1, count + 1)))
            return CsvMetadata(content["meta"], content["columns"])
    return CsvMetadata({}, {}, is_complete=False)
