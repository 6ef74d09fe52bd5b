"""Reading a table's positions, errors, motions and magnitudes, in radians and Julian years."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import astropy.units as u
import numpy as np
from astropy.table import Table

from hmead.crossmatch.angles import (
    ARCSEC,
    Booleans,
    Ellipse,
    Floats,
    Indices,
    PositionError,
    to_ellipse,
    to_radians,
)
from hmead.crossmatch.search import ZoneIndex, build_zone_index, select_positions
from hmead.errors import HmeadError
from hmead.tables import read_table
from hmead.tables.astrometry import (
    find_first_column,
    find_motion_columns,
    get_gaia_epoch,
    identify_gaia_release,
    read_proper_motions,
)
from hmead.tables.columns import find_column, read_float_column
from hmead.tables.positions import find_position_columns, find_positions, require_positions

# A Table, a path, a SkyCoord or a Catalogue; the last lies in a higher layer.
type CatalogueLike = Any
# A Julian year, MJD, JD, Time or column name, or an array with a value for each row.
type Epoch = Any
# A column name, a colour such as "g-r", an array with a value for each row, or a list of these.
type Magnitudes = str | np.ndarray | Sequence[str | np.ndarray]

_EPOCH_NAMES = ("refepoch", "epoch", "epochmean")
_GAIA_NAMES = ("sourceid", "refepoch", "parallaxerror", "pmraerror", "photgmeanmag")
_MIN_YEAR, _MAX_YEAR = 1800, 2200
_MAX_MAGNITUDE = 90  # larger absolute values, such as -99 and 99.999, are null codes
_MAS = ARCSEC / 1000


class Motion(NamedTuple):
    """Proper motions and their errors in radians per year; zero where not `known`."""

    east: Floats
    north: Floats
    error: Floats
    known: Booleans


class Feature(NamedTuple):
    """A quantity that helps to identify counterparts. `values` is NaN where it is missing."""

    label: str
    values: Floats
    is_magnitude: bool


@dataclass(frozen=True)
class Sources:
    """The usable rows of a catalogue, in index order.

    An error or epoch that is common to all rows is a 0-d array. `group` and `weight` are set for
    the merged hypotheses of a multi-way match (see `GroupedMatchGraph`).
    """

    index: ZoneIndex
    rows: Indices
    error: Ellipse
    epoch: Floats | None
    motion: Motion | None
    features: tuple[Feature, ...] = ()
    counts: dict[str, int] = field(default_factory=dict)
    group: Indices | None = None
    weight: Floats | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def median_error(self) -> float:
        """The median semi-major axis."""
        return float(np.median(np.maximum(self.error.major, self.error.minor)))

    def select_rows(self, indices: Indices) -> Sources:
        """Return the subset at the ascending `indices`."""
        if len(indices) == len(self):
            return self
        return Sources(
            index=select_positions(self.index, indices),
            rows=self.rows[indices],
            error=take_ellipses(self.error, indices),
            epoch=None if self.epoch is None else take_rows(self.epoch, indices),
            motion=self.motion and Motion._make(part[indices] for part in self.motion),
            features=tuple(item._replace(values=item.values[indices]) for item in self.features),
            group=None if self.group is None else np.unique_inverse(self.group[indices])[1],
            weight=None if self.weight is None else self.weight[indices],
        )


def to_table(catalogue: CatalogueLike) -> Table:
    """Convert a table, a SkyCoord, a `Catalogue` or any input of `read_table` to a table."""
    if isinstance(catalogue, Table):
        return catalogue
    if hasattr(catalogue, "transform_to"):
        icrs = catalogue.icrs.reshape(-1)
        return Table({"ra": icrs.ra.deg, "dec": icrs.dec.deg}, units={"ra": u.deg, "dec": u.deg})
    source = catalogue.to_table() if hasattr(catalogue, "to_table") else catalogue
    return read_table(source, check=require_positions)


def take_rows(values: Floats, indices: Indices) -> Floats:
    """Index `values`, unless it is a 0-d array that applies to all rows."""
    return values[indices] if np.ndim(values) else values


def take_ellipses(ellipses: Ellipse, indices: Indices) -> Ellipse:
    """Apply `take_rows` to each field of `ellipses`."""
    return Ellipse(*(take_rows(part, indices) for part in ellipses))


def read_sources(
    table: Table, error: PositionError, epoch: Epoch, magnitudes: Magnitudes | None, number: int
) -> Sources:
    """Read catalogue `number` (from 1), and count the rows that cannot be matched."""
    name = f"error{number}"
    ra, dec = find_positions(table) if len(table) else (np.empty(0), np.empty(0))
    ellipse = to_ellipse(error, name)
    major, minor = (_read_angles(table, part, name, u.arcsec) for part in ellipse[:2])
    angle = _read_angles(table, ellipse.angle, name, u.deg)
    if np.ndim(angle) or np.any(major != minor):
        angle = np.where(major == minor, 0, angle)
    has_error = np.isfinite(major + minor + angle) & (major >= 0) & (minor >= 0)
    if has_error.ndim == 0 and not has_error:
        raise HmeadError(f"{name} must be finite and not negative, got {format_error(error)}.")
    has_position = np.isfinite(ra) & (np.abs(dec) <= 90)
    rows = np.flatnonzero(has_position & has_error)
    if len(rows) < len(table):
        ra, dec = ra[rows], dec[rows]
    index, order = build_zone_index(np.radians(ra), np.radians(dec))
    rows = rows[order]
    features = tuple(
        read_feature(table, item, number, rows) for item in _list_magnitudes(magnitudes)
    )
    for feature in features:
        if len(rows) and np.isnan(feature.values).all():
            raise HmeadError(
                f"magnitude{number} must have values between -{_MAX_MAGNITUDE} and "
                f"{_MAX_MAGNITUDE}, but {feature.label} has none."
            )
    position_count = int(np.count_nonzero(has_position))
    return Sources(
        index=index,
        rows=rows,
        error=take_ellipses(Ellipse(major, minor, angle), rows),
        epoch=_read_epochs(table, epoch, f"epoch{number}", rows),
        motion=_read_motion(table, rows),
        features=features,
        counts={
            "rows": len(table),
            "without_position": len(table) - position_count,
            "without_error": position_count - len(rows),
        },
    )


def parse_magnitudes(text: str | None) -> list[str] | None:
    """Parse comma-separated column names and colours, such as "r, g-r". Blank text gives None."""
    return [name.strip() for name in (text or "").split(",") if name.strip()] or None


def format_error(error: PositionError) -> str:
    """Describe a positional error for the output's metadata, in the syntax of `parse_error`."""
    parts = error if isinstance(error, tuple | list) else (error,)
    return ",".join("per row" if np.ndim(part) else str(part) for part in parts)


def _resolve_column(table: Table, column: str, name: str) -> str:
    """Return the exact name of the column that parameter `name` refers to."""
    try:
        return find_column(table, column)
    except HmeadError as error:
        raise HmeadError(f"{name}: {error}") from None


def _read_column(table: Table, column: str, name: str) -> Floats:
    return read_float_column(table, _resolve_column(table, column, name))


def _check_length(values: Floats, table: Table, name: str) -> None:
    if values.shape not in ((), (len(table),)):
        raise HmeadError(f"{name} has {values.size} values for {len(table)} rows.")


def _read_angles(table: Table, value: u.Quantity | str, name: str, default_unit: u.Unit) -> Floats:
    """Read radians from a quantity, a column name, or "column:unit"."""
    if not isinstance(value, str):
        angles = to_radians(value, name)
        _check_length(angles, table, name)
        return np.where(getattr(value, "mask", False), np.nan, angles)
    column, _, stated_unit = (value, "", "") if value in table.colnames else value.partition(":")
    column = _resolve_column(table, column, name)
    angles = read_float_column(table, column)
    suffix = column.lower().rpartition("_")[2]
    if suffix in ("mas", "arcsec", "arcmin", "deg", "rad"):
        default_unit = u.Unit(suffix)
    elif column in ("ra_error", "dec_error") and find_first_column(table, *_GAIA_NAMES):
        default_unit = u.mas  # the Gaia archive's CSV files carry no units
    unit = stated_unit or getattr(table[column], "unit", None) or default_unit
    try:
        return angles * u.Unit(unit).to(u.rad)
    except ValueError:
        raise HmeadError(f"{name}: the unit of {column!r}, {unit}, is not an angle.") from None


def _read_epochs(table: Table, epoch: Epoch, name: str, rows: Indices) -> Floats | None:
    """Read Julian years from years, MJDs or JDs. Rows without an epoch take the median."""
    if len(rows) == 0:
        return None
    source = _find_default_epoch(table) if epoch is None else epoch
    if source is None:
        return None
    if isinstance(source, str) and (literal := re.fullmatch(r"J?(\d+\.?\d*)", source.strip())):
        values = np.asarray(float(literal[1]))
    elif isinstance(source, str):
        values = _read_column(table, source, name)
    else:
        values = np.asarray(getattr(source, "jyear", source), float)
    _check_length(values, table, name)
    values = take_rows(values, rows)
    mjd = np.where(values > 2e6, values - 2_400_000.5, values)
    years = np.where(mjd > 1e4, 2000 + (mjd - 51_544.5) / 365.25, values)
    is_valid = (years > _MIN_YEAR) & (years < _MAX_YEAR)
    if is_valid.any():
        return np.where(is_valid, years, np.median(years[is_valid]))
    if epoch is None:
        return None
    raise HmeadError(
        f"{name} must be a year from {_MIN_YEAR} to {_MAX_YEAR}, an MJD or a JD, got {epoch!s:.40}."
    )


def _find_default_epoch(table: Table) -> str | float | None:
    """Return a numeric epoch column's name, or the epoch of a Gaia table, or None."""
    column = find_first_column(table, *_EPOCH_NAMES)
    if column and getattr(table[column], "dtype", np.dtype(object)).kind not in "fiu":
        column = None
    ra_column = find_position_columns(table).get("ra")
    if ra_column and find_motion_columns(table):
        release = identify_gaia_release(table, ra_column)
        # An epoch column does not describe positions that VizieR has propagated to 2000.
        if release and (column is None or ra_column.upper().endswith("RAJ2000")):
            return get_gaia_epoch(release, ra_column)
    return column


def _read_motion(table: Table, rows: Indices) -> Motion | None:
    motions = read_proper_motions(table)
    if motions is None:
        return None
    error = np.hypot(motions.pmra_error, motions.pmdec_error) / np.sqrt(2)
    east, north, error = (
        np.nan_to_num(rate[rows]) * _MAS for rate in (motions.pmra, motions.pmdec, error)
    )
    return Motion(east, north, error, known=np.isfinite(motions.pmra[rows]))


def _list_magnitudes(magnitudes: Magnitudes | None) -> list[str | np.ndarray]:
    if magnitudes is None:
        return []
    return list(magnitudes) if isinstance(magnitudes, list | tuple) else [magnitudes]  # type: ignore[list-item]


def read_feature(
    table: Table, value: str | np.ndarray, number: int, rows: Indices | slice = slice(None)
) -> Feature:
    """Read a magnitude from an array or a column, or a colour from "column-column"."""
    name = f"magnitude{number}"

    def mask_nulls(values: Floats) -> Floats:
        return np.where(np.abs(values) < _MAX_MAGNITUDE, values, np.nan)[rows]

    if not isinstance(value, str):
        values = np.ma.filled(np.ma.asarray(getattr(value, "value", value), float), np.nan)
        if values.shape != (len(table),):
            raise HmeadError(f"{name} has {values.size} values for {len(table)} rows.")
        return Feature(name, mask_nulls(values), True)
    columns = _split_colour(value, table.colnames)
    blue, *red = (mask_nulls(_read_column(table, column, name)) for column in columns)
    return Feature(f"{value} ({number})", blue - red[0] if red else blue, not red)


def _split_colour(text: str, columns: list[str]) -> tuple[str, ...]:
    """Split `text` into two column names at a minus sign, unless it is itself a column."""
    names = {column.casefold() for column in columns}
    if text.casefold() not in names:
        for minus in re.finditer("[-−]", text):
            blue, red = text[: minus.start()].strip(), text[minus.end() :].strip()
            if {blue.casefold(), red.casefold()} <= names:
                return blue, red
    return (text,)
