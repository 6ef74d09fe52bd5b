"""Parsing delimited text with Arrow, given its detected layout."""

import re
from contextlib import suppress
from itertools import islice

import numpy as np
from astropy import units as u
from astropy.table import Column, MaskedColumn, Table
lazy import pyarrow as pa
lazy from pyarrow import compute as pc
lazy from pyarrow import csv

from hmead.errors import HmeadError
from hmead.tables.cells import infer_column, match_cells, parse_numbers, to_text_column
from hmead.tables.columns import add_note, mark_as_identifier
from hmead.tables.csv_format import read_metadata, restore_table
from hmead.tables.layout import (
    UNIT_PATTERN,
    Layout,
    count_numbers,
    detect_layout,
    iterate_lines,
    split_cells,
)
from hmead.tables.schema import META_COLUMN

_QUOTED = r'"(?:[^"]|"")*+"'
_COMMENT = r'^[ \t"]*#(?!N/A).*'
_THOUSANDS = r"[^,]*|\s*[+-]?[1-9]\d{0,2}(,\d{3})+\s*"  # or no comma at all
_NAME_AND_UNIT = re.compile(r"(.+?)\s*[\[(]\s*([^\[\]()]+?)\s*[\])]")
_BLOCK_BYTES = 1 << 24  # Arrow's limit on the length of a row


def read_delimited(text: str, line_offset: int = 0) -> Table:
    """Parse one delimited table.

    Parameters
    ----------
    text : str
        The table with any preamble, with LF line breaks.
    line_offset : int
        Added to the line numbers in error messages.

    Raises
    ------
    HmeadError
        If a row has the wrong number of cells or an unclosed quotation mark.
    """
    layout = detect_layout(text)
    if layout is None:
        return Table()
    preamble = list(islice(iterate_lines(text), layout.first_row_index))
    body, commented_count = _remove_comments(text[sum(map(len, preamble)) :], layout)
    columns = _split_columns(body, layout, line_offset + layout.first_row_index)
    meta_cells = columns[layout.names.index(META_COLUMN)] if META_COLUMN in layout.names else None
    metadata = read_metadata(preamble, meta_cells)

    table = Table()
    for index, (name, unit, cells) in enumerate(
        zip(layout.names, layout.units, columns, strict=True)
    ):
        if name == META_COLUMN:
            continue
        is_text = metadata is not None and name in metadata.schema.get("text", ())
        column = to_text_column(cells) if is_text else infer_column(cells)
        if not name and np.ma.getmaskarray(column).all():
            continue
        if metadata is None or name not in metadata.schema.get("verbatim", ()):
            name, unit = _split_unit(name, unit)
        if unit:
            column.unit = u.Unit(re.sub("[µμ]", "u", unit.strip("[]()")), parse_strict="silent")
        if index == 0 and not name and any(layout.names):  # the index of pandas or R
            mark_as_identifier(column)
        name = name or f"col{index + 1}"
        if name in table.colnames:  # the mark lets callers detect a repeated name
            name = f"{name}#{index + 1}"
        table.add_column(column, name=name, copy=False)
    _convert_decimal_commas(table, metadata.schema.get("text", []) if metadata else [])

    if metadata is None:
        comments = (line.strip().lstrip('"#').strip() for line in preamble)
        table.meta["comments"] = list(filter(None, comments))
    else:
        restore_table(table, metadata)
    if commented_count:
        add_note(table, f"Rows commented out with # and so not read: {commented_count}.")
    if layout.has_row_names:
        add_note(table, "The header omits one name, so the first column is read as row names.")
    if not any(layout.names):
        width = layout.row_width
        add_note(
            table, f"No row has {width} names, one for each column, so they are col1, col2, ..."
        )
    return table


def _split_unit(name: str, unit: str) -> tuple[str, str]:
    """Split a name such as "plx [mas]" into the name and the unit."""
    match = _NAME_AND_UNIT.fullmatch(name)
    if match and (UNIT_PATTERN.fullmatch(match[2].lower()) or match[2] in ("h", "hr", "hrs")):
        return match[1], match[2]
    return name, unit


def _remove_comments(body: str, layout: Layout) -> tuple[str, int]:
    """Blank the comment lines, and count those that look like data rows."""
    if "#" not in body:
        return body, 0
    row_count = 0

    def replace_match(match: re.Match[str]) -> str:
        nonlocal row_count
        if match["comment"] is None:
            return match[0]
        cells = split_cells(match[0].replace("#", "", 1), layout.delimiter)
        row_count += len(cells) == len(layout.names) and count_numbers(cells[1:]) > 0
        return ""

    pattern = rf"(?m)(?P<comment>{_COMMENT})|(?<![^\s{layout.delimiter}]){_QUOTED}"
    return re.sub(pattern, replace_match, body), row_count


def _normalise_whitespace(body: str, delimiter: str) -> str:
    """Remove the padding that Arrow would take for empty cells or for the start of a cell."""
    if delimiter != " ":
        if not re.search(r' "(?!")', body):
            return body
        padded_cell = rf"(?<![^\n{delimiter}]) *({_QUOTED})"
        return re.sub(padded_cell, r"\1", body)
    if '"' in body:
        body = re.sub(rf"[ \t]*({_QUOTED}[^ \t\n]*|[^ \t\n]+)[ \t]*", r"\1 ", body)
    else:
        body = body.replace("\t", " ")
        while "  " in body:
            body = body.replace("  ", " ")
    return body.strip(" ").replace("\n ", "\n").replace(" \n", "\n")


def _split_columns(body: str, layout: Layout, line_offset: int) -> list[pa.ChunkedArray]:
    """Return the text cells of each column, without blank rows and repeated headers."""
    delimiter, width = layout.delimiter, len(layout.names)
    body = _normalise_whitespace(body.rstrip("\x1a"), delimiter)

    def find_line(fragment: str) -> int:
        return line_offset + body.count("\n", 0, max(body.find(fragment), 0)) + 1

    rows, invalid_row = _parse_rows(body, delimiter, width)
    if invalid_row and invalid_row.actual_columns > width:  # retry without trailing delimiters
        mark = re.escape(delimiter)
        cell = rf"(?:{_QUOTED})?+[^\n{mark}]*+"
        body = re.sub(rf"(?m)^((?:{cell}{mark}){{{width - 1}}}{cell})[ \t{mark}]+$", r"\1", body)
        rows, invalid_row = _parse_rows(body, delimiter, width)
    if invalid_row:
        start = f"\n{body}\n".find(f"\n{invalid_row.text}\n")
        line = line_offset + body.count("\n", 0, start if start >= 0 else None) + 1
        if "\n" in invalid_row.text or start < 0:
            raise HmeadError(f"a quotation mark on line {line} is not closed on its line.")
        message = f"line {line} has {invalid_row.actual_columns} values for {width} columns."
        if delimiter == "," and invalid_row.actual_columns > width:
            message += " Are commas also decimal marks?"
        raise HmeadError(message)
    if '"' in body and META_COLUMN not in layout.names:
        for cells in rows.columns:
            for cell in cells.filter(pc.match_substring(cells, "\n")).to_pylist():
                if cell.count(delimiter) >= width - 1:  # the cell has absorbed a whole row
                    line = find_line('"' + cell.partition("\n")[0])
                    raise HmeadError(f"a quotation mark on line {line} is not closed on its line.")
    rows = _remove_matching_rows(rows, [r"\s*"] * width)
    return _remove_matching_rows(
        rows, [rf"\s*{_escape_pattern(name)}\s*" for name in layout.names]
    ).columns


def _escape_pattern(text: str) -> str:
    """Escape `text` for RE2."""
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


def _parse_rows(body: str, delimiter: str, width: int) -> tuple[pa.Table, csv.InvalidRow | None]:
    """Return all cells as strings, or else the first non-blank row that is not `width` long."""
    invalid_rows = []

    def handle_invalid_row(row: csv.InvalidRow) -> str:
        if not row.text.strip(f' \t"{delimiter}'):
            return "skip"
        invalid_rows.append(row)
        return "error"

    names = [str(index) for index in range(width)]
    try:
        rows = csv.read_csv(
            pa.BufferReader(body.encode() or b"\n"),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=_BLOCK_BYTES),
            csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=handle_invalid_row
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not invalid_rows:
            raise HmeadError(f"a quotation mark is not closed ({error}).") from error
        return None, invalid_rows[0]
    return rows, None


def _remove_matching_rows(rows: pa.Table, patterns: list[str]) -> pa.Table:
    """Remove the rows in which every cell matches the RE2 pattern of its column."""
    matches = None
    for cells, pattern in zip(rows.columns, patterns, strict=True):
        cell_matches = pc.match_substring_regex(cells, f"^(?:{pattern})$")
        matches = cell_matches if matches is None else pc.and_(matches, cell_matches)
        if not pc.any(matches).as_py():
            return rows
    return rows.filter(pc.invert(matches))


def _convert_decimal_commas(table: Table, text_names: list[str]) -> None:
    """Convert 19,396 to 19.396, unless the rest of the table suggests that it means 19396."""
    converted: dict[str, Column] = {}
    is_certain = False
    for name, column in table.items():
        if column.dtype.kind != "U" or name in text_names:
            continue
        if not (np.strings.find(np.asarray(column), ",") >= 0).any():
            continue
        cells = pa.chunked_array([column.tolist()])
        with suppress(ValueError):
            values = parse_numbers(pc.replace_substring(cells, ",", "."))
            converted[name] = MaskedColumn(values, unit=column.unit)
            is_certain = is_certain or not match_cells(cells, _THOUSANDS).all()
    if is_certain or not any(column.dtype.kind == "f" for column in table.itercols()):
        for name, column in converted.items():
            table[name] = column
