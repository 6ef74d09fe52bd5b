"""Reading a column of angles: decimal in any unit, sexagesimal, or split over several columns."""

import re

import numpy as np
from astropy import units as u
from astropy.table import Table

from hmead.errors import HmeadError
from hmead.tables.cells import NULLS
from hmead.tables.columns import normalise_column_name, read_float_column

# The machine-readable tables of journals give each sexagesimal component its own column.
_COMPONENTS = {"rah": ("rah", "ram", "ras"), "ded": ("ded", "dem", "des")}
_SEXAGESIMAL = re.compile(
    r"([+-]?)\s*(\d+)\s*([hd°:\s])\s*(\d+(?:\.\d*)?)(?:\s*[m'′:\s]\s*(\d+(?:\.\d*)?))?\s*[ms'′\"″]*"
)
_UNIT_SUFFIX = re.compile(r"(deg|rad|(?<=ra)(?:h|hr|hours?))$")
_HOUR_UNITS = ("h", "hr", "hrs", "hour", "hours", "hourangle")
_PROBE_ROWS = 20


def read_degrees(table: Table, name: str, *, is_right_ascension: bool = False) -> np.ndarray:
    """Return the column `name` in degrees, with NaN for nulls.

    The unit is the column's own, or else the one that ends its name (``ra_rad``), or else
    degrees. A sexagesimal right ascension is in hours, unless it is marked with d or °.
    """
    column = table[name]
    if normalise_column_name(name) in _COMPONENTS:
        return _combine_components(table, normalise_column_name(name))
    if column.dtype.kind in "US":
        cells = np.strings.strip(np.ma.filled(column, "").astype(str))
        if any(map(_match_sexagesimal, cells[cells != ""][:_PROBE_ROWS])):
            return np.array(
                [
                    _parse_sexagesimal(cell, name, index, is_right_ascension)
                    for index, cell in enumerate(cells.tolist())
                ]
            )
    unit = _get_unit_name(table, name)
    if unit.startswith("rad"):
        scale = 180 / np.pi
    elif unit in _HOUR_UNITS:
        scale = 15
    elif unit in ("", "d", "°") or unit.startswith("deg"):
        scale = 1
    elif column.unit.is_equivalent(u.deg):
        scale = column.unit.to(u.deg)
    else:
        raise HmeadError(f"Column {name} is in {column.unit}, which is not an angle.")
    return read_float_column(table, name) * scale


def has_implicit_unit(table: Table, name: str) -> bool:
    """Return whether the column `name` holds decimal angles of unstated unit."""
    is_component = normalise_column_name(name) in _COMPONENTS
    return table[name].dtype.kind == "f" and not (is_component or _get_unit_name(table, name))


def _get_unit_name(table: Table, name: str) -> str:
    suffix = _UNIT_SUFFIX.search(normalise_column_name(name))
    return str(table[name].unit or "").lower() or (suffix[0] if suffix else "")


def _combine_components(table: Table, leading: str) -> np.ndarray:
    names = {normalise_column_name(name): name for name in table.colnames}
    terms = [
        read_float_column(table, names[component]) / 60**power
        for power, component in enumerate(_COMPONENTS[leading])
        if component in names
    ]
    value = np.sum(terms, axis=0)
    if leading == "rah":
        return 15 * value
    if len(terms) == 1 and "de-" not in names:
        return value
    # In delimited text a column of dashes reads as nulls, which could be either hemisphere.
    if "de-" not in names or table[names["de-"]].dtype.kind != "U":
        raise HmeadError("The signs of DEd are not in a text column DE-. Give dec as one column.")
    return np.where(np.isin(np.ma.filled(table[names["de-"]], ""), ("-", "−")), -value, value)


def _match_sexagesimal(cell: str) -> re.Match[str] | None:
    return _SEXAGESIMAL.fullmatch(cell.replace("−", "-").replace(",", "."))


def _parse_sexagesimal(cell: str, name: str, index: int, is_right_ascension: bool) -> float:
    if cell.lower() in NULLS:
        return np.nan
    match = _match_sexagesimal(cell)
    if not match or float(match[4]) >= 60 or float(match[5] or 0) > 60:
        raise HmeadError(
            f"Column {name} holds {cell[:40]!r} in row {index + 1}, which is not an angle "
            "like 12:34:56.7, as the others are."
        )
    sign, leading, separator, minutes, seconds = match.groups()
    value = int(leading) + float(minutes) / 60 + float(seconds or 0) / 3600
    if is_right_ascension and separator not in "d°":
        value *= 15
    return -value if sign == "-" else value
