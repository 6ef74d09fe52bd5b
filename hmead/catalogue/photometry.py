"""From the mapped columns to one magnitude, error and status for each star and band."""

import re
from typing import NamedTuple

import numpy as np
from astropy import units as u
from astropy.table import Column, Table

from hmead.catalogue import gaia_photometry
from hmead.catalogue.colours import (
    Derivation,
    derive_error,
    plan_derivations,
    read_colour,
)
from hmead.catalogue.column_mapping import GAIA_DR2, ColumnGuess
from hmead.catalogue.column_names import get_column_survey
from hmead.catalogue.core import Status
from hmead.catalogue.flags import FlagReader
from hmead.catalogue.other_columns import find_saved_bands
from hmead.errors import HmeadError
from hmead.surveys import get_band_limits, get_survey, make_colour_band, parse_colour_band
from hmead.tables.astrometry import identify_gaia_release
from hmead.tables.columns import read_float_column

MAX_ERROR = 0.3  # mag; beyond it a magnitude is neither a detection nor Gaussian
# Added to the catalogue's magnitudes, to put them on the AB system (SDSS's flux calibration notes)
AB_OFFSETS = {"sdss_u": -0.04, "sdss_z": 0.02}
_SDSS_SATURATING_Z = 13.3  # g, r and i saturate at 14, and g − z is about 0.7 for the Sun
_SDSS_UNSATURATED = 18  # a magnitude this faint belongs to a very red star, not a saturated one
_MAX_REPEAT_OFFSET = 0.15  # mag between two observations of one band
_MAG_PER_FRACTION = 2.5 / np.log(10)
_NULL_MARK = re.compile(r"-.*|(99|88|10000).*|100?0?\.0|inf|.*e\+\d+")


class Photometry(NamedTuple):
    """One band's arrays, of shape (row,). `mag` and `err` are NaN unless measured."""

    mag: np.ndarray
    err: np.ndarray
    status: np.ndarray

    def reject_rows(self, rows: np.ndarray, status: Status) -> None:
        """Give the measurements in the mask `rows` this `status`, in place."""
        rows = rows & (self.status == Status.MEASURED)
        self.mag[rows] = self.err[rows] = np.nan
        self.status[rows] = status


class _RawMagnitudes(NamedTuple):
    """One column's values, before they are classified."""

    column: str
    mag: np.ndarray
    err: np.ndarray
    is_limit: np.ndarray
    has_own_errors: bool


def read_photometry(
    table: Table, guess: ColumnGuess, flags: FlagReader
) -> tuple[list[Photometry], list[str]]:
    """Return the photometry in each of `guess.bands`, and notes on what was done to it."""
    mapping, saved_bands = guess.mapping, find_saved_bands(table)
    photometry: dict[str, Photometry] = {}
    raw: dict[str, _RawMagnitudes] = {}
    for band in guess.magnitude_bands:
        errors = mapping.get(f"{band}_err") or (None,) * len(mapping[band])
        if band in saved_bands and mapping[band] == (band,):
            photometry[band] = _read_saved_band(table, band)
            continue
        observations = [_read_raw(table, *pair) for pair in zip(mapping[band], errors, strict=True)]
        raw[band] = observations[0]
        classified = [
            _classify_magnitudes(band, observation, flags) for observation in observations
        ]
        photometry[band] = _combine_observations(band, mapping[band], classified)
    for derivation in plan_derivations(guess.magnitude_bands, mapping):
        band, parent = derivation.band, derivation.parent
        if parent not in raw:  # a band of a saved catalogue
            raw[parent] = _read_raw(table, parent, f"{parent}_err")
        raw[band] = _derive_raw(table, guess, derivation, raw[parent])
        photometry[band] = _classify_magnitudes(band, raw[band], flags)
        if parse_colour_band(band):
            photometry[band].reject_rows(np.isnan(photometry[parent].mag), Status.NOT_OBSERVED)

    notes = []
    unsaved = {band: photometry[band] for band in raw if band not in saved_bands}
    _reject_hidden_saturation(unsaved)
    if not table.meta.get("simulated"):
        notes += _apply_ab_offsets(unsaved)
        for survey in ("gaia", GAIA_DR2):
            notes += _reject_biased_gaia(survey, unsaved, raw, flags)
    return [photometry[band] for band in guess.bands], notes


def _read_saved_band(table: Table, band: str) -> Photometry:
    """Read a band that was classified before it was saved."""
    mag, err = read_float_column(table, band), read_float_column(table, f"{band}_err")
    status = np.nan_to_num(read_float_column(table, f"{band}_status"), nan=Status.MISSING)
    if not np.isin(status, list(Status)).all():
        raise HmeadError(f"Column {band}_status may hold only the numbers 0 to {max(Status)}.")
    status[~np.isfinite(mag) & (status == Status.MEASURED)] = Status.MISSING
    return Photometry(np.where(status == Status.MEASURED, mag, np.nan), err, status.astype(np.int8))


def _read_raw(table: Table, column: str, error: str | None) -> _RawMagnitudes:
    mag, is_limit = read_magnitudes(table, column)
    err = _read_errors(table, error) if error else np.full(len(table), np.nan)
    return _RawMagnitudes(column, mag, err, is_limit, has_own_errors=error is not None)


def _derive_raw(
    table: Table, guess: ColumnGuess, derivation: Derivation, parent: _RawMagnitudes
) -> _RawMagnitudes:
    """Add a colour to its parent band. Two error columns are those of the colour's two bands."""
    column = guess.mapping[derivation.colour_key][0]
    colour = read_colour(table, column) * _get_magnitude_scale(table[column], column)
    errors = [_read_errors(table, n) for n in guess.mapping.get(f"{derivation.colour_key}_err", ())]
    colour_err = np.hypot.reduce(errors) if errors else np.full(len(table), np.nan)
    mag, err = parent.mag + derivation.sign * colour, derive_error(colour_err, parent.err)
    return _RawMagnitudes(column, mag, err, np.zeros(len(table), bool), has_own_errors=False)


def _classify_magnitudes(band: str, raw: _RawMagnitudes, flags: FlagReader) -> Photometry:
    """Give each value a status, from its error, the survey's limits and the table's flags."""
    mag, err, survey = raw.mag, raw.err, get_survey(band)
    has_value = np.isfinite(mag)
    bright_limit, depth = get_band_limits(band) or (-np.inf, np.nan)

    # Some archives leave the error blank where the magnitude is no measurement.
    has_errors = raw.has_own_errors and (np.isfinite(err).any() or has_value.sum() < 20)
    blank_is_limit = has_errors and survey is not None and survey.blank_error_is_limit
    is_unmeasured = has_value & np.isnan(err) & blank_is_limit
    is_noisy = has_value & (err > MAX_ERROR) | is_unmeasured
    is_upper_limit = raw.is_limit | (is_unmeasured & (get_column_survey(band) != "ps1"))
    # Far below a survey's depth, SDSS's asinh magnitudes have errors that look modest again.
    is_beyond_depth = np.where(err > 0, (mag > depth + 1.5) & (err > 0.15), mag > depth + 0.75)

    status = np.where(has_value, Status.MEASURED, Status.MISSING).astype(np.int8)
    status[is_noisy] = np.where(mag[is_noisy] < depth - 2, Status.NOT_OBSERVED, Status.TOO_FAINT)
    status[is_beyond_depth | is_upper_limit] = Status.TOO_FAINT
    for rows, flagged_status in flags.classify_measurements(band, raw.column):
        status[rows] = flagged_status
    status[(mag < bright_limit) & (status != Status.TOO_FAINT)] = Status.SATURATED
    is_measured = status == Status.MEASURED
    return Photometry(
        np.where(is_measured, mag, np.nan), np.where(is_measured & (err > 0), err, np.nan), status
    )


def _combine_observations(
    band: str, columns: tuple[str, ...], observations: list[Photometry]
) -> Photometry:
    """Average the measured observations of a band, weighted by inverse variance."""
    if len(observations) == 1:
        return observations[0]
    mag, err, status = (np.array(part) for part in zip(*observations, strict=True))
    for other, column in zip(mag[1:], columns[1:], strict=True):
        differences = (other - mag[0])[np.isfinite(other - mag[0])]
        if len(differences) >= 10 and (offset := abs(np.median(differences))) > _MAX_REPEAT_OFFSET:
            raise HmeadError(
                f"{columns[0]} and {column} differ by {offset:.2f} mag, so they are not both "
                f"{band}. Say which is, as in --column {band}={columns[0]} (columns= in Python)."
            )
    is_measured = status == Status.MEASURED
    has_error = (is_measured & np.isfinite(err)).any(axis=0)
    weight = np.where(has_error, np.nan_to_num(err**-2.0), 1) * is_measured
    total_weight = np.where(is_measured.any(axis=0), weight.sum(axis=0), np.nan)
    combined = np.full(mag.shape[1], Status.MISSING, np.int8)
    for candidate in (Status.NOT_OBSERVED, Status.TOO_FAINT, Status.SATURATED, Status.MEASURED):
        combined[(status == candidate).any(axis=0)] = candidate
    mean = (np.nan_to_num(mag) * weight).sum(axis=0) / total_weight
    return Photometry(mean, np.where(has_error, total_weight**-0.5, np.nan), combined)


def _reject_hidden_saturation(photometry: dict[str, Photometry]) -> None:
    """Reject SDSS's g, r and i where the other bands show that a star must saturate.

    A saturated core loses flux, so the star can come out well below the bright limit. SDSS's z
    saturates last, and hardly any star is fainter in a band than in a bluer one.
    """
    is_suspect = np.False_
    if z := photometry.get("sdss_z"):
        is_suspect = (z.mag < _SDSS_SATURATING_Z) | (z.status == Status.SATURATED)
    for band in filter(None, map(photometry.get, ("sdss_g", "sdss_r", "sdss_i"))):
        band.reject_rows(is_suspect & (band.mag < _SDSS_UNSATURATED), Status.NOT_OBSERVED)
        is_suspect = is_suspect | (band.status == Status.SATURATED)


def _apply_ab_offsets(photometry: dict[str, Photometry]) -> list[str]:
    applied = []
    for band, (mag, _, _) in photometry.items():
        reference, blue, red = (
            AB_OFFSETS.get(b, 0) for b in parse_colour_band(band) or (band, "", "")
        )
        if offset := reference + blue - red:
            mag += offset
            applied.append(f"{band} {offset:+.2f}")
    return [f"Offsets to the AB system were added: {', '.join(applied)} mag."] if applied else []


def _reject_biased_gaia(
    survey: str,
    photometry: dict[str, Photometry],
    raw: dict[str, _RawMagnitudes],
    flags: FlagReader,
) -> list[str]:
    """Reject faint BP, and the BP and RP of blends, in the bands of one Gaia `survey`."""
    bands = [band for band in photometry if (s := get_survey(band)) and s.name == survey]
    if not bands:
        return []
    g, bp, rp = (f"{survey}_{symbol}" for symbol in ("G", "BP", "RP"))
    colour_band = make_colour_band(g, bp, rp)
    notes = []
    for band, limit, label in (
        (bp, gaia_photometry.MAX_BP, "BP"),
        (colour_band, gaia_photometry.MAX_COLOUR_BAND, "G + (BP − RP)"),
    ):
        if band in bands and (is_faint := photometry[band].mag > limit).any():
            photometry[band].reject_rows(is_faint, Status.TOO_FAINT)
            notes.append(
                f"Faint BP fluxes are biased, so {label} above {limit:g} counts as too faint: "
                f"{is_faint.sum():,}."
            )

    has_magnitudes = {g, bp, rp} <= set(bands)
    if not (has_magnitudes or colour_band in bands):
        return notes
    release = "DR2" if survey == GAIA_DR2 else identify_gaia_release(flags.table, raw[g].column)
    if release == "DR4":
        return [*notes, "Gaia DR4 magnitudes are modelled with DR3's passbands."]
    release = "DR2" if survey == GAIA_DR2 else "DR3"
    colour = raw[bp].mag - raw[rp].mag if has_magnitudes else raw[colour_band].mag - raw[g].mag
    excess = flags.read_gaia_excess(raw[g].column, colour)
    is_computed = excess is None
    if excess is None:
        if not has_magnitudes:
            return notes
        excess = gaia_photometry.compute_excess_factor(
            raw[g].mag, raw[bp].mag, raw[rp].mag, release
        )
    if has_magnitudes:
        colour, excess = gaia_photometry.allow_for_bp_bias(raw[bp].mag, colour, excess, release)
    is_blend = gaia_photometry.find_blends(raw[g].mag, colour, excess, release)
    if is_computed and is_blend.sum() > np.isfinite(excess).sum() / 2:
        return [*notes, "BP and RP hold too much flux for G in most rows. Are they as published?"]
    if is_blend.any():
        for band in set(bands) - {g}:
            photometry[band].reject_rows(is_blend, Status.NOT_OBSERVED)
        notes.append(f"BP and RP are rejected for a high flux excess factor: {is_blend.sum():,}.")
    return notes


def read_magnitudes(table: Table, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the values, with NaN for null marks, and a mask of limits written like >19.5."""
    column = table[name]
    is_limit = np.zeros(len(table), bool)
    if column.dtype.kind == "U":
        cells = np.strings.strip(np.ma.filled(column, ""))
        is_limit = np.asarray(np.strings.startswith(cells, ">") | np.strings.startswith(cells, "<"))
        table = Table({name: np.where(is_limit, "", cells)})
    mag = read_float_column(table, name) * _get_magnitude_scale(column, name)
    is_out_of_range = (mag <= 0) | (mag > 40)
    for value in np.unique(mag[is_out_of_range]).tolist():
        if value and not _NULL_MARK.fullmatch(str(value)):
            raise HmeadError(
                f"Column {name} holds {value:g} in row {np.argmax(mag == value) + 1}, which is "
                "not a magnitude. Is it a flux, or was a decimal mark lost?"
            )
    mag[is_out_of_range] = np.nan
    known = mag[np.isfinite(mag)]
    if len(known) >= 5 and np.median(known) < 3:
        raise HmeadError(
            f"Column {name} is typically {np.median(known):.2g}, so it does not hold apparent "
            "magnitudes. Rename it, or map the band by hand."
        )
    return mag, is_limit


def _read_errors(table: Table, name: str) -> np.ndarray:
    """Return errors in mag, from a column of errors, flux errors or signal-to-noise ratios."""
    err = read_float_column(table, name)
    err[err < 0] = np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        if re.search(r"(?i)flux.?over.?error", name):
            return _MAG_PER_FRACTION / err
        if (flux := re.sub(r"(?i)(?<=flux)_?error", "", name)) != name:
            if flux not in table.colnames:
                raise HmeadError(f"Column {name} is of no use without {flux}.")
            return _MAG_PER_FRACTION * err / read_float_column(table, flux)
    return err * _get_magnitude_scale(table[name], name)


def _get_magnitude_scale(column: Column, name: str) -> float:
    """Return the factor that converts the column's unit to magnitudes."""
    unit = column.unit
    if unit == u.mmag:
        return 1e-3
    if unit is None or re.search(r"(?i)mag(?!g)|^$|^-+$|vega|^ab$|none", str(unit)):
        return 1
    raise HmeadError(f"Column {name} is in {unit}, not magnitudes.")
