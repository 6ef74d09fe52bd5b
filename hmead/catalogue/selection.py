"""Row selection by the user: a cone on the sky, and limits on any column."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy import units as u
from astropy.table import Table
lazy from astropy.coordinates import SkyCoord
lazy from astropy.coordinates.name_resolve import NameResolveError

from hmead.errors import HmeadError
from hmead.tables.columns import find_column, read_float_column
from hmead.tables.positions import find_positions, has_positions
from hmead.utils.coordinates import (
    compute_separation,
    format_galactic,
    to_galactic,
    to_lon_lat,
    to_unit_vectors,
)

if TYPE_CHECKING:
    from hmead.catalogue.core import Catalogue

type Limit = float | u.Quantity | None
type ColumnLimits = Mapping[str, tuple[Limit, Limit]]

_EQUATORIAL_TEXT = re.compile(r"[+\-−.\d][+\-−.,\d\s:hdms°'\"′″]*[+\-−,\s][+\-−.\d\s:dms°'\"′″]*")
_MISSING_RADIUS = "centre needs a radius too, such as 10 arcmin (--radius 10)."
_GALACTIC_TEXT = re.compile(r"l\s*=\s*(\S+?)°?[\s,;]+b\s*=\s*(\S+?)°?", re.I)


@dataclass(frozen=True)
class RowSelection:
    """A validated cone and column limits. Build it with `from_arguments`."""

    centre: tuple[float, float] | None  # Galactic l and b, degrees
    radius: float | None  # degrees
    column_limits: ColumnLimits

    @classmethod
    def from_arguments(
        cls,
        centre: SkyCoord | str | None,
        radius: u.Quantity | float | str | None,
        column_limits: ColumnLimits | None,
    ) -> RowSelection:
        """Validate the selection arguments of `read_catalogue`."""
        if not isinstance(column_limits, Mapping | None):
            raise HmeadError(
                "column_limits must map column names to (min, max), like {'ruwe': (None, 1.4)}, "
                f"got {column_limits!r}."
            )
        degrees = None if radius is None else parse_radius(radius)
        galactic = None
        if centre is not None:
            l, b = to_galactic(*map(np.array, resolve_target(centre)))
            galactic = float(l), float(b)
        return cls(galactic, degrees, dict(column_limits or {}))

    def to_map_options(self) -> dict[str, Any]:
        """Return the options of `read_catalogue` that select alike in every chunk of a file."""
        options: dict[str, Any] = (
            {"column_limits": self.column_limits} if self.column_limits else {}
        )
        if self.centre is not None and self.radius is None:
            raise HmeadError(_MISSING_RADIUS)
        if self.radius is not None:
            if self.centre is None:
                raise HmeadError("For a map, radius needs a centre too.")
            options |= {"centre": "l={} b={}".format(*self.centre), "radius": 60 * self.radius}
        return options

    def add_direction(self, table: Table, columns: Mapping[str, Any] | None) -> Table:
        """Return `table` with `centre` as every row's position, if it has no positions."""
        if self.centre is None:
            return table
        if has_positions(table, columns):
            if self.radius is None:
                raise HmeadError(_MISSING_RADIUS)
            return table
        table = table.copy(copy_data=False)
        table["l"], table["b"] = (np.full(len(table), angle) * u.deg for angle in self.centre)
        return table

    def apply_column_limits(
        self, stars: Catalogue, table: Table, mapping: Mapping[str, tuple[str, ...]]
    ) -> Catalogue:
        """Exclude the rows of `stars` whose value in `table` is blank or outside its limits.

        A name is that of a column or, failing that, a key of `mapping` such as ``gaia_G``.
        """
        for name, limits in self.column_limits.items():
            is_mapping_key = name not in table.colnames and name in mapping
            column = mapping[name][0] if is_mapping_key else find_column(table, name)
            low, high = _parse_limits(name, limits, table[column].unit)
            values = read_float_column(table, column)
            if table[column].dtype.kind == "f":  # so that a float32 value can equal its limit
                low, high = (table[column].dtype.type(limit) for limit in (low, high))
            stars = stars.exclude_rows(values < low, f"{column} is below {low:g}")
            stars = stars.exclude_rows(values > high, f"{column} is above {high:g}")
            stars = stars.exclude_rows(np.isnan(values), f"{column} is blank, but has limits")
        return stars

    def apply_cone(self, stars: Catalogue) -> Catalogue:
        """Exclude the rows outside the cone, whose default centre is the median position."""
        has_position = np.isfinite(stars.l)
        if self.radius is None or not has_position.any():
            return stars
        vectors = to_unit_vectors(stars.l[has_position], stars.b[has_position])
        l, b = self.centre or map(float, to_lon_lat(np.median(vectors, axis=0)))
        is_outside = compute_separation(stars.l, stars.b, l, b) > self.radius
        reason = f"over {60 * self.radius:g} arcmin from {format_galactic(l, b, 3)}"
        return stars.exclude_rows(is_outside, reason)


def resolve_target(target: SkyCoord | str) -> tuple[float, float]:
    """Return the ICRS right ascension and declination of `target`, in degrees.

    Parameters
    ----------
    target : SkyCoord or str
        Text is "72.0 +44.9" or "04:48:00 +44:54:00" (ICRS), "l=160 b=0", or an object's name.
        Only a name needs the network.
    """
    if not isinstance(target, str) and hasattr(target, "icrs"):
        if not target.isscalar:
            raise HmeadError(f"target must be one position, got {target.size}.")
        return float(target.icrs.ra.deg), float(target.icrs.dec.deg)
    if not isinstance(target, str) or not target.strip():
        raise HmeadError(
            f"A position must be a name, coordinates as text or a SkyCoord, got {target!r:.60}."
        )
    text = target.strip()
    if galactic := _GALACTIC_TEXT.fullmatch(text):
        keys, parts = ("l", "b"), list(galactic.groups())
    elif _EQUATORIAL_TEXT.fullmatch(text):
        keys = ("ra", "dec")
        tokens = re.sub(r"(?<=\S)([+\-−])", r" \1", text).replace(",", " ").split()
        halves = tokens[: len(tokens) // 2], tokens[len(tokens) // 2 :]
        parts = [" ".join(half).removesuffix("°") for half in halves]
        has_decimal_commas = len(tokens) == 4 and text.count(",") > 1  # would read as minutes
        if len(tokens) % 2 or has_decimal_commas:
            parts = []
    else:
        return _resolve_object_name(text)
    try:
        (ra,), (dec,) = find_positions(Table(rows=[parts], names=keys))
    except ValueError, IndexError:
        ra = dec = np.nan
    if np.isnan(ra):
        raise HmeadError(
            f"{text[:60]!r} is not a position. Write it like 72.0 +44.9, 04:48:00 +44:54:00 or "
            "l=160 b=0."
        )
    return float(ra), float(dec)


def parse_radius(radius: u.Quantity | float | str, max_degrees: float = 180) -> float:
    """Return `radius` in degrees. A bare number is in arcminutes."""
    try:
        angle = u.Quantity(re.sub("['′]$", "arcmin", radius) if isinstance(radius, str) else radius)
        degrees = float((angle if angle.unit != u.one else angle * u.arcmin).to_value(u.deg))
    except TypeError, ValueError:
        raise HmeadError(f"radius must be an angle, such as 5 arcmin, got {radius}.") from None
    if not 0 < degrees <= max_degrees:
        raise HmeadError(
            f"radius must be positive and at most {max_degrees:g} deg, got {degrees:g} deg."
        )
    return degrees


def _resolve_object_name(name: str) -> tuple[float, float]:
    try:
        return resolve_target(SkyCoord.from_name(name))
    except (NameResolveError, OSError) as error:
        is_unknown = str(error).startswith("Unable to find")
        cause = "Sesame does not know it" if is_unknown else "the name service cannot be reached"
        raise HmeadError(f"Cannot find {name[:60]!r}: {cause}. Give its coordinates.") from None


def _parse_limits(
    name: str, limits: tuple[Limit, Limit], unit: u.UnitBase | None
) -> tuple[float, float]:
    """Return (min, max) in the column's `unit`, with None replaced by an infinity."""

    def to_float(limit: Limit, default: float) -> float:
        if isinstance(limit, u.Quantity):
            return float(limit.to_value(unit or u.one))
        return default if limit is None else float(limit)

    try:
        low, high = limits
        low, high = to_float(low, -np.inf), to_float(high, np.inf)
    except TypeError, ValueError:
        low = high = np.nan
    if isinstance(limits, str) or not low <= high:
        raise HmeadError(
            f"The limits of column {name} must be (min, max) with min <= max, each None or a "
            f"number in the column's unit ({unit or 'none is declared'}), got {limits!r}."
        )
    return low, high
