"""Finding the position columns of a table, and reading them in their declared unit and frame."""

from collections.abc import Mapping

import numpy as np
from astropy.table import Table

from hmead.errors import HmeadError
from hmead.tables.angle_columns import has_implicit_unit, read_degrees
from hmead.tables.columns import find_column, normalise_column_name
from hmead.tables.frames import B1950_FRAME, get_frame, transform_to_icrs
from hmead.utils.coordinates import compute_separation, to_galactic, to_icrs
from hmead.utils.text import format_names

# Pairs of normalised names, in order of preference.
_EQUATORIAL = """ra/dec raicrs/deicrs raicrs/decicrs raj2000/dej2000 raj2000/decj2000 radeg/dedeg
    radeg/decdeg ra/de ramean/decmean ra2000/dec2000 ra2000/de2000 rastack/decstack
    alphaj2000/deltaj2000 alphawinj2000/deltawinj2000 rightascension/declination alpha/delta
    rarad/decrad rahms/decdms rahms/dedms coordra/coorddec rah/ded rah/dec rah/decdeg rahr/dec
    rahr/decdeg rahours/dec rahours/decdeg"""
_GALACTIC = """l/b glon/glat gall/galb gallon/gallat gallong/gallat ldeg/bdeg gl/gb lii/bii
    galacticlongitude/galacticlatitude"""
_B1950 = """ra1950/de1950 ra1950/dec1950 rab1950/deb1950 rab1950/decb1950 alphab1950/deltab1950"""
_NULL_LATITUDES = (99, 999, 9999)  # of either sign; the WFCAM archive writes -9.99e8
_SAMPLE_ROWS = 1000
_GALACTIC_TOLERANCE_DEG = 0.01
_FIELD_CENTRE_TOLERANCE_DEG = 3.0
# Values in the range of radians, read as degrees, lie near b = -60°, where sources are sparse.
_MAX_DENSITY_PER_DEG2 = 1e5
_MIN_ROWS_FOR_SHAPE = 10


def find_positions(
    table: Table, columns: Mapping[str, str] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ICRS right ascension and declination of each row.

    Parameters
    ----------
    table : astropy.table.Table
    columns : mapping, optional
        Names the columns, as ``{"ra": ..., "dec": ...}`` or ``{"l": ..., "b": ...}``.

    Returns
    -------
    ra, dec : ndarray, shape (row,)
        In degrees; NaN where a row has no position.

    Raises
    ------
    HmeadError
        If there are no positions, their unit is ambiguous, or they contradict the table's l and b.
    """
    is_galactic, lon, lat = read_positions(table, columns)
    return to_icrs(lon, lat) if is_galactic else (lon, lat)


def read_positions(
    table: Table, columns: Mapping[str, str] | None = None
) -> tuple[bool, np.ndarray, np.ndarray]:
    """Like `find_positions`, but return ``(is_galactic, lon, lat)`` and keep l and b."""
    require_positions(table, columns)
    names = find_position_columns(table, columns)
    if not names:
        icrs = table[_find_coordinate_columns(table)[0]].icrs.spherical
        return False, np.ma.filled(icrs.lon.deg, np.nan), np.ma.filled(icrs.lat.deg, np.nan)
    is_galactic = "l" in names
    lon_name, lat_name = names.values()
    lon, lat = _read_pair(table, lon_name, lat_name, is_galactic)
    for name, is_invalid in ((lon_name, np.abs(lon) > 360), (lat_name, np.abs(lat) > 90)):
        if is_invalid.any():
            index = int(np.argmax(is_invalid))
            raise HmeadError(
                f"Column {name} holds {table[name][index]} in row {index + 1}, which is not on "
                "the sky."
            )
    if not is_galactic:
        lon, lat = _resolve_equatorial(table, lon_name, lat_name, lon, lat)
    return is_galactic, lon % 360, lat


def has_positions(table: Table, columns: Mapping[str, str] | None = None) -> bool:
    """Return whether `table` has position columns or a `SkyCoord` column."""
    return bool(find_position_columns(table, columns) or _find_coordinate_columns(table))


def require_positions(table: Table, columns: Mapping[str, str] | None = None) -> None:
    """Raise HmeadError unless `has_positions`."""
    if not has_positions(table, columns):
        raise HmeadError(
            "No positions found. Name the columns ra and dec, or l and b. The columns are: "
            + format_names(table.colnames)
        )


def find_position_columns(table: Table, columns: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return the position columns, keyed "ra" and "dec" or "l" and "b"; empty if there are none.

    A `SkyCoord` column is not reported.
    """
    for keys in (("ra", "dec"), ("l", "b")):
        given = {
            key: find_column(table, columns[key]) for key in keys if columns and columns.get(key)
        }
        if len(given) == 1:
            raise HmeadError(f"Give columns for both {keys[0]} and {keys[1]}, got only {given}.")
        if given:
            return given
    # A join adds _1 (TOPCAT) or _x (pandas) to the names that both sides share.
    for suffix in ("", "1", "x"):
        if names := _find_pair(table, _EQUATORIAL, suffix):
            return dict(zip(("ra", "dec"), names, strict=True))
        if names := _find_galactic_pair(table, suffix):
            return dict(zip(("l", "b"), names, strict=True))
    if names := _find_ucd_pair(table) or _find_pair(table, _B1950):
        return dict(zip(("ra", "dec"), names, strict=True))
    for prefix in dict.fromkeys(name.rpartition(".")[0] for name in table.colnames):
        for keys in (("ra", "dec"), ("l", "b")):  # such as gaia_source.ra, or a saved SkyCoord
            if all(f"{prefix}.{key}" in table.colnames for key in keys):
                return {key: f"{prefix}.{key}" for key in keys}
    return {}


def _find_coordinate_columns(table: Table) -> list[str]:
    return [name for name, column in table.items() if hasattr(type(column), "transform_to")]


def _find_pair(table: Table, pairs: str, suffix: str = "") -> list[str]:
    # Of two equivalent names the first wins, but VizieR's computed _RAJ2000 has the lowest rank.
    ranked = sorted(table.colnames[::-1], key=lambda name: not name.startswith("_"))
    names = {normalise_column_name(name): name for name in ranked}
    for pair in (pair.split("/") for pair in pairs.split()):
        if all(name + suffix in names for name in pair):
            return [names[name + suffix] for name in pair]
    return []


def _find_galactic_pair(table: Table, suffix: str = "") -> list[str]:
    """Return the columns of l and b, unless they are the Johnson magnitudes L and B."""
    names = _find_pair(table, _GALACTIC, suffix)
    is_johnson = names[1:] == ["B"] and "V" in table.colnames
    return [] if is_johnson or any(str(table[name].info.unit) == "mag" for name in names) else names


def _find_ucd_pair(table: Table) -> list[str]:
    names = {
        str((column.info.meta or {}).get("ucd")).lower(): name for name, column in table.items()
    }
    for ra, dec in (("pos.eq.ra;meta.main", "pos.eq.dec;meta.main"), ("pos.eq.ra", "pos.eq.dec")):
        if ra in names and dec in names:
            return [names[ra], names[dec]]
    return []


def _read_pair(
    table: Table, lon_name: str, lat_name: str, is_galactic: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return two columns in degrees, both NaN where either is null."""
    lon = read_degrees(table, lon_name, is_right_ascension=not is_galactic)
    lat = read_degrees(table, lat_name)
    is_null = ~np.isfinite(lon + lat) | np.isin(np.abs(lat), _NULL_LATITUDES) | (lat < -9e8)
    lon[is_null] = lat[is_null] = np.nan
    return lon, lat


def _resolve_equatorial(
    table: Table, ra_name: str, dec_name: str, ra: np.ndarray, dec: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return ICRS degrees, using the table's l and b to verify or infer the unit and the frame."""
    frame = get_frame(table, ra_name)
    is_known = np.isfinite(ra)
    if not is_known.any():
        return ra, dec
    is_implicit = has_implicit_unit(table, ra_name) and ra[is_known].min() >= 0
    may_be_hours = is_implicit and np.nanmax(ra) <= 24
    may_be_radians = (
        is_implicit
        and has_implicit_unit(table, dec_name)
        and np.nanmax(ra) <= 2 * np.pi
        and np.nanmax(np.abs(dec)) <= np.pi / 2
    )
    rows, l, b = _sample_galactic(table, is_known)
    if not len(rows):
        if may_be_radians:
            _reject_radians(table, ra_name, dec_name, ra[is_known], dec[is_known])
        if may_be_hours:
            _reject_hours(ra_name, ra[is_known], dec[is_known])
        return transform_to_icrs(ra, dec, frame)

    hypotheses = [(1.0, 1.0, frame)]  # the factors to degrees, and the frame
    if may_be_hours:
        hypotheses.append((15.0, 1.0, frame))
    if may_be_radians:
        hypotheses.append((180 / np.pi, 180 / np.pi, frame))
    offsets = []
    for ra_scale, dec_scale, candidate in hypotheses:
        icrs = transform_to_icrs(ra[rows] * ra_scale, dec[rows] * dec_scale, candidate)
        offsets.append(np.median(compute_separation(*to_galactic(*icrs), l, b)))
    tolerance = _estimate_tolerance(l, b)
    if min(offsets) <= tolerance:
        ra_scale, dec_scale, frame = hypotheses[int(np.argmin(offsets))]
        return transform_to_icrs(ra * ra_scale, dec * dec_scale, frame)
    b1950 = to_galactic(*transform_to_icrs(ra[rows], dec[rows], B1950_FRAME))
    advice = "Correct or remove one pair, or choose l and b with --column l=NAME --column b=NAME."
    if np.median(compute_separation(*b1950, l, b)) <= tolerance:
        advice = "They agree if the equinox is B1950; if so, name the columns RA1950 and DE1950."
    raise HmeadError(
        f"Columns {ra_name} and {dec_name} contradict {' and '.join(_find_galactic_pair(table))}: "
        f"the positions are typically {offsets[0]:.3g}° apart. {advice}"
    )


def _sample_galactic(table: Table, is_known: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the indices, l and b of a sample of the rows that have both kinds of position."""
    names = _find_galactic_pair(table)
    if not names or not all(table[name].dtype.kind in "fiu" for name in names):
        return np.empty(0, int), np.empty(0), np.empty(0)
    l, b = _read_pair(table, names[0], names[1], is_galactic=True)
    rows = np.flatnonzero(is_known & (np.abs(l) <= 360) & (np.abs(b) <= 90))
    rows = rows[:: len(rows) // _SAMPLE_ROWS + 1]
    return rows, l[rows], b[rows]


def _estimate_tolerance(l: np.ndarray, b: np.ndarray) -> float:
    """Return the offset in degrees that rounding explains, or that of stars from a field centre."""
    if len(l) > 1 and len(np.unique(l + 1j * b)) <= len(l) // 2:
        return _FIELD_CENTRE_TOLERANCE_DEG
    for decimals in (0, 1):
        if np.allclose([l, b], np.round([l, b], decimals), rtol=0, atol=1e-4):
            return 10.0**-decimals
    return _GALACTIC_TOLERANCE_DEG


def _reject_radians(
    table: Table, ra_name: str, dec_name: str, ra: np.ndarray, dec: np.ndarray
) -> None:
    """Raise HmeadError if positions within the range of radians are unlikely to be degrees."""
    advice = "Put the unit in the column names, as ra_rad and dec_rad or ra_deg and dec_deg."
    if any("apermag" in name.lower() for name in table.colnames):  # WFCAM and VISTA give either
        raise HmeadError(
            f"Columns {ra_name} and {dec_name} could be in radians or degrees. {advice}"
        )
    extent = max(np.ptp(ra), np.ptp(dec))
    if len(ra) >= _MIN_ROWS_FOR_SHAPE and 0 < _MAX_DENSITY_PER_DEG2 * extent**2 < len(ra):
        raise HmeadError(
            f"Columns {ra_name} and {dec_name} seem to be in radians: in degrees, {len(ra):,} "
            f"sources would lie within {3600 * extent:.3g} arcsec. {advice}"
        )


def _reject_hours(ra_name: str, ra: np.ndarray, dec: np.ndarray) -> None:
    """Raise HmeadError if the field has a plausible shape only with `ra` in hours."""
    if len(ra) < _MIN_ROWS_FOR_SHAPE:
        return
    offsets = (ra - ra[0] + 12) % 24  # continuous across 0 h
    width_in_hours = 15 * offsets.std() * np.cos(np.radians(dec.mean()))
    is_round = np.ptp(dec) < 5 and dec.std() / 2 < width_in_hours < 2 * dec.std()
    is_all_sky = np.ptp(ra) > 22 and np.ptp(dec) > 60
    if is_round or is_all_sky:
        raise HmeadError(
            f"Column {ra_name} seems to be in hours: it spans {ra.min():.5g} to {ra.max():.5g}, "
            "and in degrees the field would be a narrow strip. Put the unit in its name, as "
            f"'{ra_name} [h]' or '{ra_name} [deg]'."
        )
