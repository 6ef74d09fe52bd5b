"""A table's parallaxes, with the zero point and the error inflation of their Gaia release."""

import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from astropy import units as u
from astropy.table import Table
lazy from zero_point import zpt

from hmead.catalogue.column_names import ColumnIndex
from hmead.errors import HmeadError
from hmead.tables.astrometry import GAIA_EPOCHS, identify_gaia_release
from hmead.tables.columns import read_float_column
from hmead.utils.coordinates import to_icrs, to_unit_vectors

MAX_RUWE = 1.4
MOTION_ERROR_RATIO = 0.9  # a proper motion's error in mas/yr, over the parallax's in mas
# The median parallax of quasars in mas (Lindegren et al. 2018, 2021)
GLOBAL_ZERO_POINTS = {"DR2": -0.029, "DR3": -0.017}
# Prior standard deviations, in mas, of the common offset that a correction leaves
OFFSET_ERROR_CORRECTED = 0.01
OFFSET_ERROR_GLOBAL_DR3 = 0.015
OFFSET_ERROR_UNKNOWN = 0.03

WAVENUMBER_STEMS = ("nueffusedinastrometry", "nueff")
PSEUDOCOLOUR_STEMS = ("pseudocolour", "pscol")
SIGNAL_TO_NOISE_STEMS = ("parallaxovererror", "rplx")

_RELEASE_TITLES = {
    "DR2": "Gaia DR2",
    "DR3": "Gaia (E)DR3",
    "DR4": f"Gaia DR4 (epoch {GAIA_EPOCHS['DR4']})",
    "unstated": "Gaia DR3 (assumed, as the table names no release)",
}
_DR2_ERROR_INFLATION = 1.08  # Lindegren et al. (2018), IAU General Assembly 30
_OBLIQUITY = np.radians(23.43928)
_UNIT_SUFFIXES = {"mas": u.mas, "arcsec": u.arcsec} | dict.fromkeys(
    ("uas", "muas", "µas", "μas", "microas", "microarcsec"), u.uas
)
_RAW_STEMS = ("parallax", "plx", "varpi", "parallax1", "plx1")
_CORRECTED_STEMS = tuple(
    stem
    for tag in ("corrected", "corr", "cor", "zpcorrected", "zpcorr", "zptcorr", "zpcor")
    for name in ("parallax", "plx")
    for stem in (name + tag, tag + name)
)
_NULL_MARKS = (99, 99.9, 99.99, 99.999, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999)
_MAX_PARALLAX, _MAX_ERROR = 990, 99  # mas; larger values are null marks
# The medians of a table in mas lie within these limits.
_MIN_MEDIAN_ERROR, _MAX_MEDIAN_ERROR, _MAX_MEDIAN_PARALLAX = 0.004, 30, 100


class Parallaxes(NamedTuple):
    """Corrected parallaxes and errors in mas, of shape (row,), and NaN where there is none."""

    value: np.ndarray
    error: np.ndarray
    offset_error: float  # as `Catalogue.parallax_offset_error`
    notes: list[str]


def find_parallax_columns(
    table: Table, index: ColumnIndex, parallax: str | None = None
) -> tuple[str | None, str | None]:
    """Return the parallax column, unless given as `parallax`, and its error column.

    A corrected parallax takes precedence over a raw one, and Gaia's over one of unknown origin.
    """
    suffixes = ("", *_UNIT_SUFFIXES)
    raw, corrected = (
        index.find_column(*(stem + suffix for stem in stems for suffix in suffixes), survey="gaia")
        for stems in (_RAW_STEMS, _CORRECTED_STEMS)
    )
    if raw and corrected:  # parallax_corr may as well be the correction itself
        raw_values, values = (read_in_mas(table, name) for name in (raw, corrected))
        known = np.isfinite(raw_values - values)
        if (
            not known.any()
            or np.median(np.abs(raw_values - values)[known] - np.abs(values[known])) > 0
        ):
            corrected = None
    parallax = parallax or corrected or raw
    if parallax is None:
        return None, None
    error_stems = [
        pattern.format(name) + suffix
        for suffix in suffixes[1:]
        for name in ("parallax", "plx")
        for pattern in ("{}error", "{}err", "e{}")
    ]
    if _has_corrected_name(parallax):
        error_stems = [
            f"{name}{tag}"
            for name in ("parallaxerror", "parallaxerr", "eplx")
            for tag in ("corrected", "corr")
        ] + error_stems
    error = index.find_error(parallax, ("parallax", "plx"), error_stems)
    if error is None and raw and parallax != raw and _has_corrected_name(parallax):
        error = index.find_error(raw, ("parallax", "plx"), error_stems)
    return parallax, error


def _has_corrected_name(name: str) -> bool:
    """Return whether a parallax column's name says that its zero point is already subtracted."""
    return re.search(r"(?i)cor(?!e)|zp", name.rpartition(".")[2]) is not None


def read_parallaxes(
    table: Table,
    mapping: Mapping[str, tuple[str, ...]],
    l: np.ndarray,
    b: np.ndarray,
    *,
    zero_point: float | u.Quantity | None = None,
    max_ruwe: float = MAX_RUWE,
    is_gaia: bool = False,
) -> Parallaxes:
    """Read and correct a table's parallaxes. Negative ones stay: a cut would bias distances.

    Parameters
    ----------
    l, b : ndarray, shape (row,)
        Galactic coordinates in degrees, on which Gaia DR3's zero point depends.
    zero_point
        Subtracted in place of that of the table's Gaia release, in mas. Zero declares the
        parallaxes corrected, so their errors are not inflated either.
    is_gaia
        Whether the table is known to be Gaia's, even if nothing in it says so.
    """
    measurements = read_measurements(table, mapping, is_gaia)
    if measurements is None:
        names = mapping.get("parallax", ())
        notes = [f"Column {name} has no error column, so it is not used." for name in names]
        value, error = np.full((2, len(table)), np.nan)
        return Parallaxes(value, error, OFFSET_ERROR_UNKNOWN, notes)
    name = mapping["parallax"][0]
    value, error, notes = measurements
    if "ruwe" in mapping:
        is_poor = np.isfinite(value) & (read_float_column(table, mapping["ruwe"][0]) > max_ruwe)
        value[is_poor] = error[is_poor] = np.nan
        notes.append(f"Parallaxes with RUWE above {max_ruwe:g} are not used: {is_poor.sum():,}.")

    release = _identify_release(table, mapping, is_gaia)
    offset = None if zero_point is None else _parse_zero_point(zero_point)
    if offset == 0 or (
        offset is None and (_has_corrected_name(name) or table.meta.get("simulated"))
    ):
        cause = "as given" if offset == 0 else f"as {name} needs none"
        notes.append(f"No zero point was subtracted from the parallaxes, {cause}.")
        return Parallaxes(value, error, _get_offset_error(release, True), notes)

    reader = _GaiaColumns(table, name, mapping)
    title = _RELEASE_TITLES.get(release or "", "")
    release = "DR3" if release == "unstated" else release
    offsets, method = np.full(len(table), np.nan), ""
    if offset is not None:
        default, cause = offset, "as given"
    elif release in GLOBAL_ZERO_POINTS:
        default, cause = GLOBAL_ZERO_POINTS[release], f"for {title}"
    elif release:
        default, cause = 0.0, f"as no global value is known for {title}"
    else:
        default, cause = 0.0, "as the table names no Gaia release"
    if offset is None and release == "DR3":
        method = "Lindegren et al. (2021)"
        wavenumber, pseudocolour = (
            reader.read_values(*WAVENUMBER_STEMS),
            reader.read_values(*PSEUDOCOLOUR_STEMS),
        )
        offsets = compute_dr3_zero_points(reader.read_g(), wavenumber, pseudocolour, l, b)
    elif offset is None and release == "DR4":
        method = "the table's bias column"
        offsets = reader.read_values("tentativeparallaxbias", "parallaxbias")

    has_own = np.isfinite(offsets + value)
    own_count, default_count = has_own.sum(), (np.isfinite(value) & ~has_own).sum()
    if own_count:
        notes.append(f"Each star's own zero point was subtracted, from {method}, for {title}.")
    if default_count or not own_count:
        amount = f"A zero point of {default:+g} mas" if default else "No zero point"
        subject = "the other parallaxes" if own_count else "the parallaxes"
        notes.append(f"{amount} was subtracted from {subject}, {cause}.")
    if release == "DR2":
        error *= _DR2_ERROR_INFLATION
        notes.append(f"Parallax errors are multiplied by {_DR2_ERROR_INFLATION}, for Gaia DR2.")
    elif release == "DR3" and np.isfinite(g_mag := reader.read_g()).any():
        error *= compute_dr3_error_inflation(g_mag)
        notes.append("Parallax errors are inflated by 1–1.3 with G, after El-Badry et al. (2021).")
    offset_error = _get_offset_error(release, offset is not None or own_count > default_count)
    return Parallaxes(value - np.where(has_own, offsets, default), error, offset_error, notes)


def read_measurements(
    table: Table, mapping: Mapping[str, tuple[str, ...]], is_gaia: bool = False
) -> tuple[np.ndarray, np.ndarray, list[str]] | None:
    """Return the uncorrected parallaxes and errors in mas, with notes; None if either is unknown.

    The default columns of the Gaia archive's search form include no errors, so without an error
    column they come from the signal-to-noise ratio or, for Gaia DR3, from the mission's model.
    """
    if "parallax" not in mapping:
        return None
    name = mapping["parallax"][0]
    if "parallax_err" in mapping:
        return *_read_values(table, name, mapping["parallax_err"][0]), []
    reader, value = _GaiaColumns(table, name, mapping), read_in_mas(table, name)
    signal_to_noise = reader.read_values(*SIGNAL_TO_NOISE_STEMS)
    if np.isfinite(signal_to_noise).any():
        error = np.abs(value / np.where(signal_to_noise == 0, np.nan, signal_to_noise))
        source = "its signal-to-noise ratio"
    elif _identify_release(table, mapping, is_gaia) in ("DR3", "unstated"):
        error = estimate_parallax_error(reader.read_g())
        source = "Gaia's sky-averaged model at each G. Download parallax_error for a sharper fit"
    else:
        return None
    if not np.isfinite(error).any():
        return None
    error_name = f"{name}_error"
    values = Table({name: value * u.mas, error_name: error * u.mas})
    note = f"Column {name} has no error column, so its errors are from {source}."
    return *_read_values(values, name, error_name), [note]


def _identify_release(
    table: Table, mapping: Mapping[str, tuple[str, ...]], is_gaia: bool
) -> str | None:
    """Return the Gaia release of the parallaxes, as `identify_gaia_release` names it."""
    release = identify_gaia_release(table, mapping["parallax"][0])
    if release in (None, "unstated") and "gaiadr2_G" in mapping:
        return "DR2"
    return release or ("unstated" if is_gaia else None)


def estimate_parallax_error(G: np.ndarray | float) -> np.ndarray:
    """Return the error in mas of a Gaia DR3 parallax, from the mission's sky-averaged model."""
    z = 10 ** (0.4 * (np.maximum(G, 13) - 15))
    return np.sqrt(40 + 800 * z + 30 * z**2) / 1000


def compute_dr3_zero_points(
    g_mag: np.ndarray,
    wavenumber: np.ndarray,
    pseudocolour: np.ndarray,
    l: np.ndarray,
    b: np.ndarray,
) -> np.ndarray:
    """Return the zero points of Lindegren et al. (2021, A&A 649, A4) in mas; NaN where unknown.

    Parameters
    ----------
    g_mag : ndarray, shape (row,)
    wavenumber, pseudocolour : ndarray, shape (row,)
        In 1/µm. Only five-parameter solutions have the first, and six-parameter ones the second.
        Like `g_mag`, they are clipped to the range in which the recipe is valid.
    l, b : ndarray, shape (row,)
        Galactic coordinates in degrees.
    """
    has_five_parameters = wavenumber > 0
    rows = np.isfinite(g_mag + l) & (has_five_parameters | (pseudocolour > 0))
    zero_points = np.full(len(g_mag), np.nan)
    if rows.any():
        _load_zero_point_tables()
        ecliptic_pole = [0, -np.sin(_OBLIQUITY), np.cos(_OBLIQUITY)]
        sin_latitude = to_unit_vectors(*to_icrs(l[rows], b[rows])) @ ecliptic_pole
        margin = 1e-6  # the library excludes the ends of each range
        zero_points[rows] = zpt.get_zpt(
            np.clip(g_mag[rows], 6 + margin, 21 - margin),
            np.clip(wavenumber[rows], 1.1 + margin, 1.9 - margin),
            np.clip(pseudocolour[rows], 1.24 + margin, 1.72 - margin),
            np.degrees(np.arcsin(np.clip(sin_latitude, -1, 1))),
            np.where(has_five_parameters[rows], 31, 95),
        )
    return zero_points


def compute_dr3_error_inflation(g_mag: np.ndarray) -> np.ndarray:
    """Return the factor on DR3's parallax errors: El-Badry et al. (2021, MNRAS 506, 2269), eq. 16.

    It is never below 1, and is 1 where `g_mag` is NaN.
    """
    peak = 0.21 * np.exp(-(((g_mag - 12.65) / 0.90) ** 2))
    return np.fmax(peak + 1.141 + 0.0040 * g_mag - 0.00062 * g_mag**2, 1)


@cache
def _load_zero_point_tables() -> None:
    zpt.load_tables()


class _GaiaColumns:
    """Reads the columns that accompany a Gaia parallax, as all NaN where the table lacks them."""

    def __init__(self, table: Table, parallax: str, mapping: Mapping[str, tuple[str, ...]]) -> None:
        self._table, self._parallax, self._mapping = table, parallax, mapping
        self._index = ColumnIndex(table.colnames)

    def read_values(self, *stems: str) -> np.ndarray:
        return self._read_column(
            self._index.find_column(*stems, survey="gaia", near=self._parallax)
        )

    def read_g(self) -> np.ndarray:
        """Read G, even if it is not among the mapped bands. gmag is another survey's g."""
        names = [
            *self._mapping.get("gaia_G", ()),
            self._index.find_column("photgmeanmag", survey="gaia", near=self._parallax),
            *(
                column.name
                for column in (*self._index.get_columns("gmag"), *self._index.get_columns("g"))
                if column.survey == "gaia" or (column.stem == "Gmag" and not column.survey)
            ),
        ]
        g_mag = self._read_column(next(filter(None, names), None))
        return np.where((g_mag > 0) & (g_mag < 25), g_mag, np.nan)

    def _read_column(self, name: str | None) -> np.ndarray:
        return read_float_column(self._table, name) if name else np.full(len(self._table), np.nan)


def _get_offset_error(release: str | None, is_corrected: bool) -> float:
    """Return the offset error after a per-star or user's correction, or else a global one."""
    if release == "DR2":  # its zero point varies over the sky by more than any recipe removes
        return OFFSET_ERROR_UNKNOWN
    if is_corrected:
        return OFFSET_ERROR_CORRECTED
    return OFFSET_ERROR_GLOBAL_DR3 if release == "DR3" else OFFSET_ERROR_UNKNOWN


def _parse_zero_point(zero_point: float | u.Quantity) -> float:
    try:
        offset = float(u.Quantity(zero_point, u.mas).value)
    except TypeError, ValueError:
        offset = np.nan
    if not abs(offset) < 1:  # papers often quote it in µas
        raise HmeadError(f"zero_point is in mas, between -1 and 1, like -0.017; got {zero_point}.")
    return offset


def _get_unit(table: Table, name: str) -> u.UnitBase | None:
    """Return a column's declared unit or, failing that, the unit at the end of its name."""
    if unit := table[name].unit:
        text = str(unit).lower()
        return _UNIT_SUFFIXES.get(text) or u.Unit(text, parse_strict="silent")
    match = re.search(rf"({'|'.join(_UNIT_SUFFIXES)})\W*(_[1-9xy])?$", name, re.I)
    return _UNIT_SUFFIXES.get(match[1].lower()) if match else None


def read_in_mas(table: Table, name: str, default_unit: u.UnitBase | None = None) -> np.ndarray:
    """Return a column of angles in mas. One with no unit is in `default_unit`, or else mas."""
    unit = _get_unit(table, name) or default_unit or u.mas
    if not unit.is_equivalent(u.mas):
        raise HmeadError(f"Column {name} is in {unit}, which is not an angle.")
    return read_float_column(table, name) * unit.to(u.mas)


def _read_values(table: Table, name: str, error_name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return parallaxes and errors in mas, both NaN where either is a null mark."""
    value = read_in_mas(table, name, _get_unit(table, error_name))
    error = read_in_mas(table, error_name, _get_unit(table, name))
    is_null = np.isin(np.abs(value).round(3), _NULL_MARKS) & (np.abs(value) > _MAX_PARALLAX)
    is_null |= np.isin(error.round(3), _NULL_MARKS) | (np.abs(value) > 1e6)
    known = np.isfinite(value) & (error > 0) & (error < 1e6) & ~is_null
    if known.sum() >= 5:
        median_value, median_error = np.median(np.abs(value[known])), np.median(error[known])
        advice = f"Convert {name} and {error_name} to mas, or give the columns a unit."
        if median_error < _MIN_MEDIAN_ERROR:
            raise HmeadError(f"The errors in {error_name} are too small to be in mas. {advice}")
        if median_error > _MAX_MEDIAN_ERROR or median_value > _MAX_MEDIAN_PARALLAX:
            raise HmeadError(
                f"The parallaxes in {name} are typically {median_value:.3g} ± {median_error:.3g}, "
                f"too large to be in mas. Are they in µas? {advice}"
            )
    known &= (np.abs(value) < _MAX_PARALLAX) & (error < _MAX_ERROR)
    return np.where(known, value, np.nan), np.where(known, error, np.nan)
