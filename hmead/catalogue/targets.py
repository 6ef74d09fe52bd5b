"""Reading the objects to deredden: positions, distances or parallaxes, and any magnitudes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy import units as u
from astropy.table import Table

from hmead.catalogue.colours import plan_derivations, read_colour
from hmead.catalogue.column_mapping import ColumnGuess, Columns, guess_columns
from hmead.catalogue.column_names import ColumnIndex, get_column_survey, is_dereddened
from hmead.catalogue.other_columns import find_saved_bands
from hmead.catalogue.parallaxes import read_in_mas, read_parallaxes
from hmead.catalogue.photometry import read_magnitudes
from hmead.errors import HmeadError
from hmead.parallel.scheduler import map_row_chunks
from hmead.surveys import is_builtin_band, parse_colour_band
from hmead.tables import read_table
from hmead.tables.columns import NOTES_KEY, find_column, read_float_column
from hmead.tables.positions import read_positions, require_positions
from hmead.utils.coordinates import to_galactic
from hmead.utils.text import format_names

_DISTANCE_KEYS = ("distance", "distance_err")
_PLAIN_STEMS = ("distance", "dist", "d")
_UNIT_SUFFIXES = {"kpc": u.kpc, "pc": u.pc, "": None}
# Published distances of Gaia sources, each with the ends of its 68% interval
_INTERVAL_STEMS = {
    "rmedphotogeo": ("rlophotogeo", "rhiphotogeo"),
    "rmedgeo": ("rlogeo", "rhigeo"),
    "rest": ("rlo", "rhi"),
    "distancegspphot": ("distancegspphotlower", "distancegspphotupper"),
}
_VIZIER_STEMS = ("rpgeo", "rgeo")  # their intervals are b_NAME and B_NAME
_MAX_DISTANCE_RATIO = 5  # between a column without a unit and the inverse parallax
_MIN_PARALLAX_OVER_ERROR = 3  # for that comparison


@dataclass(frozen=True, eq=False)
class Targets:
    """A table of objects, and the arrays of shape (row,) read from it. Unknown values are NaN.

    Attributes
    ----------
    table : Table
    l, b : ndarray
        Galactic coordinates in degrees.
    distance, distance_err : ndarray
        In pc. The error is 0 where the table gives none.
    parallax, parallax_err : ndarray
        In mas, corrected for the zero point. They apply where `distance` is NaN.
    magnitudes : dict of ndarray
        By real band.
    colours : dict of ndarray
        By (blue, red) bands, for a colour neither of whose magnitudes is known.
    notes : list of str
        What the reader assumed.
    """

    table: Table
    l: np.ndarray
    b: np.ndarray
    distance: np.ndarray
    distance_err: np.ndarray
    parallax: np.ndarray
    parallax_err: np.ndarray
    magnitudes: dict[str, np.ndarray]
    colours: dict[tuple[str, str], np.ndarray]
    notes: list[str]


def read_targets(
    source: Any,
    surveys: str | Iterable[str] | None = None,
    columns: Columns | None = None,
    catalogue_bands: Sequence[str] = (),
) -> Targets:
    """Read a table of targets.

    Parameters
    ----------
    source
        As for `read_table`.
    surveys, columns
        As for `read_catalogue`. `columns` also takes the keys distance and distance_err.
    catalogue_bands
        The bands of the fit, whose surveys resolve ambiguous names such as Jmag.
    """
    manual = dict(columns or {})
    distance_columns = {key: manual.pop(key) for key in _DISTANCE_KEYS if key in manual}
    positions = {key: name for key, name in manual.items() if isinstance(name, str)}
    table = read_table(source, check=lambda table: require_positions(table, positions))
    guess = _guess_target_columns(table, surveys, manual, catalogue_bands)
    mapping = {key: names for key, names in guess.mapping.items() if key != "ruwe"}
    is_galactic, lon, lat = read_positions(table, {key: names[0] for key, names in mapping.items()})
    l, b = lon, lat
    if not is_galactic:
        l, b = np.hstack(map_row_chunks(lambda rows: to_galactic(lon[rows], lat[rows]), len(lon)))

    notes = list(table.meta.get(NOTES_KEY, ()))
    distance, distance_err, parallax, parallax_err = np.full((4, len(table)), np.nan)
    name, unit = _find_distance_column(table, distance_columns)
    if name is None and "parallax" not in mapping:
        raise HmeadError(
            "The targets need a column distance (in pc, or with a unit) or parallax. "
            f"The columns are: {format_names(table.colnames)}"
        )
    if name is not None:
        distance = read_float_column(table, name) * (unit or u.pc).to(u.pc)
        distance[~((distance > 0) & (distance < np.inf))] = np.nan
        distance_err = _read_distance_errors(table, name, unit or u.pc, distance_columns)
    if "parallax" in mapping:
        parallax, parallax_err, parallax_notes = _read_parallaxes(table, mapping, l, b)
        is_assumed_pc = name and not unit and "distance" not in distance_columns
        if is_assumed_pc and _contradicts_parallaxes(distance, parallax, parallax_err):
            notes.append(f"Column {name} is not used: in pc, it contradicts the parallaxes.")
            distance[:], name = np.nan, None
        if np.isnan(distance).any():
            notes += [f"Parallaxes are from {mapping['parallax'][0]}.", *parallax_notes]
    if name is not None:
        notes.append(f"Distances are from {name}, in {unit or 'pc (assumed)'}.")

    magnitudes, colours = _read_photometry(table, guess, notes)
    return Targets(
        table=table,
        l=l,
        b=b,
        distance=distance,
        distance_err=distance_err,
        parallax=parallax,
        parallax_err=parallax_err,
        magnitudes=magnitudes,
        colours=colours,
        notes=notes,
    )


def _guess_target_columns(
    table: Table,
    surveys: str | Iterable[str] | None,
    columns: Columns,
    catalogue_bands: Sequence[str],
) -> ColumnGuess:
    filters = [b for b in catalogue_bands if not is_builtin_band(b) and b in table.colnames]
    guess = guess_columns(table, surveys, columns, filters)
    if surveys is None and guess.ambiguous:
        options = {get_column_survey(band) for bands in guess.ambiguous.values() for band in bands}
        if fitted := sorted(options & set(map(get_column_survey, catalogue_bands))):
            return guess_columns(table, [*guess.surveys, *fitted], columns, filters)
    return guess


def _find_distance_column(table: Table, manual: Columns) -> tuple[str | None, u.UnitBase | None]:
    """Return the name of the column of distances and its declared unit, each None if absent."""
    if "distance" in manual:
        if not manual["distance"]:
            return None, None
        name = find_column(table, str(manual["distance"]))
        return name, _get_length_unit(table, name)
    index = ColumnIndex(table.colnames)
    stems = [stem + suffix for stem in _PLAIN_STEMS for suffix in _UNIT_SUFFIXES]
    for stem in (*stems, *_INTERVAL_STEMS, *_VIZIER_STEMS):
        for column in index.get_columns(stem):
            unit = getattr(table[column.name], "unit", None)
            if not (unit and unit.is_equivalent(u.deg)):  # a cone search's separation
                default = None if stem in stems else u.pc
                return column.name, _get_length_unit(table, column.name) or default
    return None, None


def _get_length_unit(table: Table, name: str) -> u.UnitBase | None:
    """Return a column's declared unit or, failing that, the unit at the end of its name."""
    if unit := getattr(table[name], "unit", None):
        if not unit.is_equivalent(u.pc):
            raise HmeadError(f"Column {name} is in {unit}, which is not a length.")
        return unit
    return next(unit for end, unit in _UNIT_SUFFIXES.items() if name.lower().endswith(end))


def _read_distance_errors(table: Table, name: str, unit: u.UnitBase, manual: Columns) -> np.ndarray:
    """Return the errors in pc of distance column `name`: its own, or half of its interval."""

    def read_parsecs(column: str) -> np.ndarray:
        return read_float_column(table, column) * (_get_length_unit(table, column) or unit).to(u.pc)

    index = ColumnIndex(table.colnames)
    error_stems = [
        pattern.format(stem) + suffix
        for stem in _PLAIN_STEMS
        for pattern in ("{}err", "{}error", "e{}")
        for suffix in _UNIT_SUFFIXES
    ]
    stem = index.columns[name].stem.lower()
    is_plain = stem not in (*_INTERVAL_STEMS, *_VIZIER_STEMS)
    error = manual.get("distance_err", index.find_error(name, (), error_stems if is_plain else ()))
    bounds = [str(index.find_column(end)) for end in _INTERVAL_STEMS.get(stem, ())]
    bounds = bounds or [f"b_{name}", f"B_{name}"]
    if error:
        errors = read_parsecs(find_column(table, str(error)))
    elif "distance_err" not in manual and set(bounds) <= set(table.colnames):
        errors = (read_parsecs(bounds[1]) - read_parsecs(bounds[0])) / 2
    else:
        return np.zeros(len(table))
    return np.where((errors > 0) & (errors < np.inf), errors, 0)


def _read_parallaxes(
    table: Table, mapping: dict[str, tuple[str, ...]], l: np.ndarray, b: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the parallaxes, their errors and notes. A parallax with no error is taken as exact."""
    raw = read_in_mas(table, mapping["parallax"][0])
    if "parallax_err" not in mapping:
        return raw, np.zeros(len(table)), ["They have no errors, so they are inverted as given."]
    zero_point = 0 if find_saved_bands(table) else None  # already subtracted
    value, error, _, notes = read_parallaxes(table, mapping, l, b, zero_point=zero_point)
    raw_error = read_float_column(table, mapping["parallax_err"][0])
    is_exact = np.isnan(raw_error) | (raw_error == 0)
    return np.where(is_exact, raw, value), np.where(is_exact, 0, error), notes


def _contradicts_parallaxes(distance: np.ndarray, parallax: np.ndarray, error: np.ndarray) -> bool:
    """Detect a column in kpc, or the separation that the Gaia archive's cone search calls dist."""
    rows = np.isfinite(distance) & (parallax > _MIN_PARALLAX_OVER_ERROR * error)
    ratio = np.median(distance[rows] * parallax[rows]) / 1000 if rows.any() else 1
    return not 1 / _MAX_DISTANCE_RATIO < ratio < _MAX_DISTANCE_RATIO


def _read_photometry(
    table: Table, guess: ColumnGuess, notes: list[str]
) -> tuple[dict[str, np.ndarray], dict[tuple[str, str], np.ndarray]]:
    """Return the magnitudes and colours as given, with no quality cuts. Append to `notes`."""
    magnitudes, colours, index = {}, {}, ColumnIndex(table.colnames)
    for band in guess.magnitude_bands:
        name = guess.mapping[band][0]
        if is_dereddened(index.columns[name], table[name].info.description):
            notes.append(f"Column {name} is already dereddened, so it is not used.")
        else:
            magnitudes[band] = read_magnitudes(table, name)[0]
    if magnitudes:
        sources = (f"{band} = {guess.mapping[band][0]}" for band in magnitudes)
        notes.append(f"Magnitudes: {', '.join(sources)}.")
    for band, parent, sign, key in plan_derivations(list(magnitudes), guess.mapping):
        magnitudes[band] = magnitudes[parent] + sign * read_colour(table, guess.mapping[key][0])
    for band in list(magnitudes):
        if components := parse_colour_band(band):
            reference, blue, red = components
            colours[blue, red] = magnitudes.pop(band) - magnitudes.get(reference, np.nan)
    if guess.ambiguous:
        notes.append(
            f"{', '.join(guess.ambiguous)} could be from several surveys, and are not dereddened. "
            "Name the survey with --survey (surveys= in Python)."
        )
    return magnitudes, colours
