"""Layout detection for delimited text: the delimiter, the header, the units and the first row."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from astropy import units as u

from hmead.tables.cells import NULLS
from hmead.tables.limits import check_column_count
from hmead.tables.schema import META_COLUMN

UNIT_PATTERN = re.compile(
    r"[\[(]?(deg(rees?)?|°|rad(ians?)?|hour(s|angle)?|m?mag|[muµμ]as|mas/yr|arcsec|arcmin|.:m:s)"
    r"[\])]?"
)
_DELIMITERS = "\t;|, "  # in order of preference: a comma may be a decimal mark
_NUMBER_PATTERN = re.compile(r"[+\-−]?[.,]?\d[\d\s.,:eE+\-hdms°'\"′″]*")
_SAMPLE_ROWS = 200
_SAMPLE_COMMENTS = 50
_MAX_LINE_LENGTH = 100_000  # below the field size limit of the csv module


@dataclass(frozen=True)
class Layout:
    """The structure of one delimited table."""

    delimiter: str  # " " stands for any run of spaces and tabs
    names: list[str]  # "" for an unnamed column
    units: list[str]
    first_row_index: int  # the number of lines before the data
    row_width: int  # the most common number of cells in a data row
    has_row_names: bool = False  # the header omits the first column, as R's write.table does


class _Row(NamedTuple):
    line_index: int
    cells: list[str]


def detect_layout(text: str) -> Layout | None:
    """Return the layout that best explains the first rows of `text`, or None if none has data."""
    comments, sample = [], []
    for index, line in enumerate(iterate_lines(text)):
        if _is_comment(line):
            comments.append((index, line.strip().replace("#", "", 1)))
        elif line.strip(_DELIMITERS + '\n"'):
            sample.append((index, line))
            if len(sample) == _SAMPLE_ROWS:
                break
    candidates = (
        _fit_layout(delimiter, sample, comments[-_SAMPLE_COMMENTS:]) for delimiter in _DELIMITERS
    )
    layout = max(filter(None, candidates), key=_score_layout, default=None)
    if layout:
        check_column_count(len(layout.names))
    return layout


def iterate_lines(text: str) -> Iterator[str]:
    """Yield the lines of `text` with their line breaks, without splitting all of it."""
    return (match[0] for match in re.finditer(r"[^\n]*\n|[^\n]+", text))


def split_cells(line: str, delimiter: str) -> list[str]:
    """Return the stripped cells of one line."""
    line = line[:_MAX_LINE_LENGTH]
    if delimiter == " ":
        line = line.replace("\t", " ").strip()
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def count_numbers(cells: list[str]) -> int:
    """Return how many of `cells` look like a number or a sexagesimal angle."""
    return sum(bool(_NUMBER_PATTERN.fullmatch(cell)) for cell in cells)


def _score_layout(layout: Layout) -> tuple[bool | int, ...]:
    """Spaces split any text, so they win only where no other delimiter fits as well."""
    return (
        META_COLUMN in layout.names,
        any(layout.names),
        len(layout.names) == layout.row_width,
        layout.delimiter != " ",
        len(layout.names),
    )


def _fit_layout(
    delimiter: str, sample: list[tuple[int, str]], comments: list[tuple[int, str]]
) -> Layout | None:
    """Return the layout under the hypothesis that `delimiter` separates the columns."""
    rows = [_Row(index, split_cells(line, delimiter)) for index, line in sample]
    for position, row in enumerate(rows):
        if META_COLUMN in row.cells:  # the header of a file from `write_table`
            # Each of its data rows has a cell in that column, so a row without one may be units.
            meta_index = row.cells.index(META_COLUMN)
            below = [
                other
                for other in rows[position + 1 : position + 2]
                if not re.match(r"\.|\[\d", "".join(other.cells[meta_index : meta_index + 1]))
            ]
            return Layout(delimiter, row.cells, *_read_unit_rows(row, below), len(row.cells))
    numeric_rows = [row for row in rows if len(row.cells) > 1 and count_numbers(row.cells)]
    if not numeric_rows:
        return None
    width_counts = Counter(len(row.cells) for row in numeric_rows)
    width = max(width_counts, key=lambda width: (width_counts[width], width))
    data_rows = [row for row in numeric_rows if len(row.cells) == width]
    typical_filled = median(_count_filled(row.cells) for row in data_rows)

    def is_header(cells: list[str]) -> bool:
        min_filled = 2 if delimiter == "," and len(cells) < width else max(2, typical_filled - 1)
        is_other = count_numbers(cells) or _is_ruler(cells) or _is_unit_row(cells)
        return not is_other and _count_filled(cells) >= min_filled

    # A title may contain numbers too, so the header is above the first row with a typical count.
    typical_numbers = median(count_numbers(row.cells) for row in data_rows)
    data_index = next(
        index for index, cells in data_rows if count_numbers(cells) >= typical_numbers
    )
    preamble = [row for row in rows if row.line_index < data_index]
    comment_rows = [
        _Row(index, cells)
        for index, line in comments
        if index < data_index and len(cells := split_cells(line, delimiter)) == width
    ]
    for candidates in (
        [row for row in preamble if len(row.cells) == width],
        comment_rows,
        preamble,
    ):
        if headers := [row for row in candidates if is_header(row.cells)]:
            header = headers[-1]
            break
    else:
        return Layout(delimiter, [""] * width, [""] * width, numeric_rows[0].line_index, width)
    if len(header.cells) == width - 1 and _has_row_names(delimiter, dict(sample), data_rows):
        return Layout(
            delimiter, ["", *header.cells], [""] * width, header.line_index + 1, width, True
        )
    below = [row for row in sorted(preamble + comment_rows) if row.line_index > header.line_index]
    return Layout(delimiter, header.cells, *_read_unit_rows(header, below[:3]), width)


def _read_unit_rows(header: _Row, rows: list[_Row]) -> tuple[list[str], int]:
    """Return the units in the `rows` below `header`, and the index of the first data line."""
    width = len(header.cells)
    units, first_row_index = [""] * width, header.line_index + 1
    for index, cells in rows:
        if count_numbers(cells):
            break
        if _is_unit_row(cells) or (len(cells) == width and _parses_as_units(cells)):
            units = (cells + units)[:width]
        elif not _is_ruler(cells):
            break
        first_row_index = index + 1
    return units, first_row_index


def _has_row_names(delimiter: str, lines: dict[int, str], rows: list[_Row]) -> bool:
    """Return whether rows start with R's row names: quoted, or else numbered from 1."""
    if not any(row.cells[-1] for row in rows):  # the extra cell comes from a trailing delimiter
        return False
    is_numbered = [row.cells[0] for row in rows] == [str(n + 1) for n in range(len(rows))]
    is_quoted = all(lines[row.line_index].startswith('"') for row in rows)
    header_is_quoted = next(iter(lines.values())).startswith('"')
    return (is_quoted and header_is_quoted) or (is_numbered and delimiter != ",")


def _is_comment(line: str) -> bool:
    start = line.lstrip(' \t"')
    return start.startswith("#") and not start.startswith("#N/A")


def _count_filled(cells: list[str]) -> int:
    return sum(cell.lower() not in NULLS for cell in cells)


def _is_ruler(cells: list[str]) -> bool:
    return any(cells) and not "".join(cells).strip("-=+:")


def _is_unit_row(cells: list[str]) -> bool:
    """Return whether a row is certainly of units. The names l, b, g and K parse as units too."""
    unit_count = sum(
        bool(UNIT_PATTERN.fullmatch(cell.lower()) or re.fullmatch(r"[\[(].*[\])]", cell))
        for cell in cells
    )
    return 3 * unit_count > _count_filled(cells)


def _parses_as_units(cells: list[str]) -> bool:
    units = [u.Unit(cell, parse_strict="silent") for cell in cells if cell.lower() not in NULLS]
    return bool(units) and not any(isinstance(unit, u.UnrecognizedUnit) for unit in units)
