"""Colours as input: finding their columns, and planning the bands that they give.

A colour that chains to a magnitude gives a true magnitude: B = V + (B − V). Any other gives a
colour band, such as G + (BP − RP).
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from astropy.table import Table

from hmead.catalogue.column_names import ColumnIndex, ColumnName
from hmead.catalogue.magnitude_columns import BAND_SPELLINGS, is_redder
from hmead.surveys import BAND_REGISTRY, get_survey, make_colour_band
from hmead.tables.columns import read_float_column

_SPELLING = "|".join(sorted(map(re.escape, BAND_SPELLINGS), key=len, reverse=True))
_COLOUR_STEM = re.compile(
    rf"(?:colou?r)?(?P<blue>{_SPELLING})(?:mag)?(?P<sign>[-−–]|m|min|minus|)(?P<red>{_SPELLING})"
    r"(?:mag|pnt|colou?r)?",
    re.I,
)
# E(B-V) and the like, whose stems are those of a colour's error
_COLOUR_EXCESS = re.compile(r"(?i:e\(.*|e_?bv|e_.*_)")
_MAX_COLOUR = 15  # mag; larger values are null marks
_MAX_TYPICAL_COLOUR, _MAX_MAGNITUDE = 7, 40
_NULL_MARKS = (9.99, 9.999, 9.9999)


class ColourColumn(NamedTuple):
    """One column that holds the colour ``blue - red``."""

    column: ColumnName
    error: str | None
    blue: str  # as from `get_band_letter`
    red: str


class Derivation(NamedTuple):
    """How a band follows from a colour: ``band = parent + sign * colour``."""

    band: str
    parent: str
    sign: int
    colour_key: str


def make_colour_key(blue: str, red: str) -> str:
    """Return the key of a colour in a column mapping, such as ``"gaia_BP-gaia_RP"``."""
    return f"{blue}-{red}"


def parse_colour_key(key: str) -> tuple[str, str] | None:
    """Return the (blue, red) bands of a colour's key, or None if `key` is not one."""
    blue, _, red = key.partition("-")
    return (blue, red) if blue != red and {blue, red} <= BAND_REGISTRY.keys() else None


def find_colour_columns(table: Table, index: ColumnIndex) -> list[ColourColumn]:
    """Return the numeric columns that are named like BP-RP, bp_rp, (B-V) or rmi."""
    has_lower_case_errors = any(name.startswith("e_") for name in table.colnames)
    colours = []
    for column in index.columns.values():
        if (letters := _parse_colour_column(table, column)) is None:
            continue
        blue, red = letters
        error = index.find_error(column.name, [blue + red, f"{blue}-{red}"])
        base = index.columns[error].base if error else ""
        if _COLOUR_EXCESS.fullmatch(base) or (base.startswith("E_") and has_lower_case_errors):
            others = ColumnIndex([name for name in table.colnames if name != error])
            error = others.find_error(column.name)
        colours.append(ColourColumn(column, error, blue, red))
    return colours


def _parse_colour_column(table: Table, column: ColumnName) -> tuple[str, str] | None:
    """Return the (blue, red) letters of a column that holds a colour, or None."""
    parts, values = _COLOUR_STEM.fullmatch(column.stem), table[column.name]
    if not parts or getattr(values, "dtype", np.dtype("O")).kind not in "fi" or values.ndim > 1:
        return None
    blue, red = (BAND_SPELLINGS[parts[side].lower()] for side in ("blue", "red"))
    if parts["sign"] in ("-", "−", "–"):
        return (blue, red) if blue != red else None
    # Without a minus sign, v_r and vmic are velocities, R_V is a ratio, an integer u_g is a flag,
    # and G_RP may be a magnitude.
    is_in_mag = not str(values.unit or "") or "mag" in str(values.unit).lower()
    is_velocity = column.stem.lower() in ("vr", "vmic")
    if is_velocity or values.dtype.kind == "i" or not (is_in_mag and is_redder(red, blue)):
        return None
    sizes = np.abs(read_float_column(table, column.name))
    sizes = sizes[sizes < _MAX_MAGNITUDE]
    return None if len(sizes) and np.median(sizes) > _MAX_TYPICAL_COLOUR else (blue, red)


def plan_derivations(magnitude_bands: Iterable[str], keys: Iterable[str]) -> list[Derivation]:
    """Return the bands that the colours among the mapping `keys` give, each after its parent.

    A colour whose two bands are both known already gives nothing.
    """
    known = list(magnitude_bands)
    pending = {key: bands for key in keys if (bands := parse_colour_key(key))}
    derivations = []
    while chained := [
        key for key, (blue, red) in pending.items() if (blue in known) != (red in known)
    ]:
        blue, red = pending.pop(key := chained[0])
        band, parent, sign = (red, blue, -1) if blue in known else (blue, red, 1)
        derivations.append(Derivation(band, parent, sign, key))
        known.append(band)
    for key, (blue, red) in pending.items():
        references = [band for band in known if band in BAND_REGISTRY]
        if references and blue not in known:
            reference = min(references, key=lambda band: get_survey(band) is not get_survey(blue))
            derivations.append(
                Derivation(make_colour_band(reference, blue, red), reference, 1, key)
            )
    return derivations


def read_colour(table: Table, name: str) -> np.ndarray:
    """Return a colour column's values, with NaN for null marks such as 99.99 and -9.999."""
    colour = read_float_column(table, name)
    is_null = np.isin(np.abs(colour).round(4), _NULL_MARKS) | ~(np.abs(colour) < _MAX_COLOUR)
    return np.where(is_null, np.nan, colour)


def derive_error(colour_err: np.ndarray, parent_err: np.ndarray) -> np.ndarray:
    """Return the error of a band that is derived from a colour and a parent band, in mag.

    The model takes the errors of bands to be independent, so it sees a colour variance of
    ``err**2 + parent_err**2``, which this makes equal to ``colour_err**2``. That recovers the
    original error exactly where the colour was computed from two magnitudes. A colour that was
    measured better than its parent keeps half of its variance.
    """
    variance = colour_err**2
    return np.sqrt(np.maximum(variance - np.nan_to_num(parent_err) ** 2, variance / 2))
