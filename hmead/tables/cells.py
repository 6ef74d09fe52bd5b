"""Type inference for text cells, on Arrow string arrays.

Arrow imports pandas, at a cost of 0.2 s, as soon as it converts a Python scalar or is asked for a
NumPy array. The functions here use regular expressions and DLPack, which do neither.
"""

import re

import numpy as np
from astropy.table import Column, MaskedColumn
lazy import pyarrow as pa
lazy from pyarrow import compute as pc

from hmead.errors import HmeadError

NULLS = ("", "nan", "null", "none", "na", "n/a", "#n/a", "<na>", "-", "--", "---", "...", "\\n")
_NULL_PATTERN = f"(?i:{'|'.join(map(re.escape, NULLS))})"
MAX_EXACT_FLOAT = 2**53
_PROBE_ROWS = 100
# NumPy pads every cell to the longest, so one very long cell could exhaust the memory.
_MAX_CELL_LENGTH, _MAX_PADDED_CHARACTERS = 200, 50_000_000


def match_cells(cells: pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Return a boolean array that is true where a whole cell matches the RE2 `pattern`."""
    return _to_mask(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def parse_numbers(cells: pa.ChunkedArray) -> np.ma.MaskedArray:
    """Convert `cells` to floats, masked where null. Raises ValueError for any other text."""
    return _parse_floats(cells)[0]


def infer_column(cells: pa.ChunkedArray) -> Column:
    """Return integers or floats, or else text: 007, -00 and 20-digit identifiers stay text."""
    try:
        parse_numbers(cells[:_PROBE_ROWS])  # Arrow is slow to reject a whole column of text
        values, numerals = _parse_floats(cells)
        is_large = bool((np.abs(values.data) >= MAX_EXACT_FLOAT).any())
        if is_large and pc.any(pc.ends_with(numerals, ".0")).as_py():
            numerals = pc.replace_substring_regex(numerals, r"^([+-]?\d+)\.0$", r"\1")
        has_fraction = ((np.trunc(values.data) != values.data) & ~values.mask).any()
        if not has_fraction and match_cells(numerals, r"[+-]?\d+").all():
            values = _parse_integers(numerals, np.ma.getmaskarray(values))
        elif is_large and match_cells(numerals, r"[+-]?\d{16,}").any():
            raise ValueError("A float would round these integers.")
    except ValueError:
        return to_text_column(pc.utf8_trim_whitespace(cells))
    return MaskedColumn(values) if values.mask.any() else Column(values.data)


def to_text_column(cells: pa.ChunkedArray) -> Column:
    """Return `cells` as a column of Unicode strings."""
    max_length = pc.max(pc.utf8_length(cells)).as_py() or 1
    if max_length > _MAX_CELL_LENGTH and max_length * len(cells) > _MAX_PADDED_CHARACTERS:
        raise HmeadError(f"one cell is {max_length:,} characters long; remove that column.")
    return Column(np.array(cells.to_pylist(), f"U{max_length}"), copy=False)


def _parse_floats(cells: pa.ChunkedArray) -> tuple[np.ma.MaskedArray, pa.ChunkedArray]:
    """Return the values, masked where null, and the text of those that are not null."""
    try:  # the fast path: plain numbers and empty cells
        is_filled = pc.cast(pc.binary_length(cells), pa.bool_())
        numerals = cells.filter(is_filled)
        _cast_to_numpy(numerals[:_PROBE_ROWS], pa.float64())
        numbers = _cast_to_numpy(numerals, pa.float64())
        is_plain = not np.isnan(numbers).any()
    except ValueError:
        is_plain = False
    if not is_plain:
        cells = pc.utf8_trim_whitespace(cells)
        is_filled = pc.invert(pc.match_substring_regex(cells, f"^{_NULL_PATTERN}$"))
        numerals = pc.replace_substring(cells.filter(is_filled), "−", "-")
        numbers = _cast_to_numpy(numerals, pa.float64())
    values = np.full(len(cells), np.nan)
    values[_to_mask(is_filled)] = numbers
    return np.ma.array(values, mask=np.isnan(values)), numerals


def _parse_integers(numerals: pa.ChunkedArray, is_null: np.ndarray) -> np.ma.MaskedArray:
    if match_cells(numerals, r"[+-]?0\d+|-0").any():
        raise ValueError("An integer would lose the leading zeros or the sign.")
    values = np.zeros(len(is_null), np.int64)
    values[~is_null] = _cast_to_numpy(pc.ascii_ltrim(numerals, "+"), pa.int64())
    return np.ma.array(values, mask=is_null)


def _to_mask(booleans: pa.ChunkedArray) -> np.ndarray:
    return _cast_to_numpy(booleans, pa.uint8()).astype(bool)


def _cast_to_numpy(values: pa.ChunkedArray, dtype: pa.DataType) -> np.ndarray:
    if not len(values):
        return np.empty(0)
    return np.from_dlpack(pc.cast(values, dtype).combine_chunks())
