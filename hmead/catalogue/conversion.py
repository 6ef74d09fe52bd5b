"""Converting one table, whose columns are mapped, to a `Catalogue`."""

from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u
from astropy.table import Column, Table

from hmead.catalogue.colours import plan_derivations
from hmead.catalogue.column_mapping import ColumnGuess
from hmead.catalogue.core import (
    DEFAULT_PARALLAX_OFFSET_ERROR,
    NO_POSITION,
    Catalogue,
    Status,
    get_survey_name,
)
from hmead.catalogue.flags import FlagReader
from hmead.catalogue.other_columns import find_saved_bands
from hmead.catalogue.parallaxes import (
    MOTION_ERROR_RATIO,
    PSEUDOCOLOUR_STEMS,
    SIGNAL_TO_NOISE_STEMS,
    WAVENUMBER_STEMS,
    Parallaxes,
    read_parallaxes,
)
from hmead.catalogue.photometry import read_photometry
from hmead.catalogue.spectroscopy import read_spectra
from hmead.errors import HmeadError
from hmead.tables.astrometry import find_motion_columns, identify_gaia_release, read_proper_motions
from hmead.tables.columns import read_float_column
from hmead.tables.positions import read_positions
from hmead.utils.coordinates import to_galactic

_MAX_EXACT_FLOAT = 1e15  # spreadsheets keep 15 digits


def convert_table(
    table: Table,
    guess: ColumnGuess,
    label: str,
    zero_point: float | u.Quantity | None = None,
) -> Catalogue:
    """Return the stars of `table`. One that `Catalogue.to_table` made is taken as it is.

    Parameters
    ----------
    label
        The name of the table's file, or "".
    zero_point
        As for `read_catalogue`.
    """
    mapping, saved_bands = guess.mapping, find_saved_bands(table)
    flags = FlagReader(table, mapping)
    is_galactic, lon, lat = read_positions(table, {key: names[0] for key, names in mapping.items()})
    l, b = (lon, lat) if is_galactic else to_galactic(lon, lat)
    photometry, photometry_notes = read_photometry(table, guess, flags)
    mag, err, status = (np.stack(arrays, axis=1) for arrays in zip(*photometry, strict=True))
    ids = Table([table[name] for name in mapping.get("id", ())])
    for column in ids.itercols():
        if isinstance(column, Column):
            column.unit = None  # with one, even a blank, a QTable would round it to a float
    spectra, spectra_cov, spectra_notes = read_spectra(table, mapping)
    notes = list(table.meta.get("reading_notes", ()))

    if saved_bands:
        if zero_point is not None:
            raise HmeadError("A saved catalogue's parallaxes already have their zero point.")
        if is_galactic:  # as saved, without wrapping
            l = np.where(np.isfinite(l), read_float_column(table, "l"), np.nan)
        reason = np.asarray(np.ma.filled(table["reason"].astype(str), ""))
        row_flags = []
        parallaxes = _read_saved_parallaxes(table, guess)
        notes = [*table.meta.get("notes", ()), *notes]
        name = table.meta.get("name", Path(label).stem)
    else:
        reason = np.full(len(table), "")
        row_flags = flags.classify_rows()
        parallaxes = read_parallaxes(table, mapping, l, b, zero_point=zero_point)
        notes += _describe_columns(guess, flags, ids)
        notes += [*photometry_notes, *parallaxes.notes, *spectra_notes]
        name = table.meta.get("title") or Path(label.removesuffix(".gz")).stem
    motions, motion_notes = read_motion_attributes(table, parallaxes.error)
    stars = Catalogue(
        l=l,
        b=b,
        bands=guess.bands,
        mag=mag,
        err=err,
        status=status,
        parallax=parallaxes.value,
        parallax_err=parallaxes.error,
        parallax_offset_error=parallaxes.offset_error,
        reason=reason,
        ids=ids,
        name=str(name),
        simulated=str(table.meta.get("simulated", table.meta.get("SIMULATED"))).lower() == "true",
        notes=(*notes, *motion_notes),
        spectra=spectra,
        spectra_cov=spectra_cov,
        **motions,
    )
    for rows, cause in (*reversed(row_flags), (np.isnan(l), NO_POSITION)):
        stars = stars.exclude_rows(rows, cause)
    return stars if list(guess.bands) == saved_bands else stars.select(stars.bands)


def drop_blank_surveys(stars: Catalogue) -> Catalogue:
    """Drop each survey that is blank in every row, as in a join with a table that matched none."""
    has_values = (stars.status != Status.MISSING).any(axis=0)
    kept = list(dict.fromkeys(map(get_survey_name, compress(stars.bands, has_values))))
    if not kept or len(kept) == len(stars.surveys):
        return stars
    dropped = ", ".join(survey for survey in stars.surveys if survey not in kept)
    note = f"Surveys that are blank in every row are not used: {dropped}."
    return replace(stars.select(kept), notes=(*stars.notes, note))


def read_motion_attributes(
    table: Table, parallax_err: np.ndarray
) -> tuple[dict[str, Any], list[str]]:
    """Return `Catalogue.proper_motion` and `proper_motion_err` by name, if any, and notes.

    In a Gaia table with no columns for their errors, those are scaled from `parallax_err`.
    """
    try:
        motions = read_proper_motions(table)
    except HmeadError:  # no fit needs them, so an unreadable column must not prevent one
        motions = None
    if motions is None:
        return {}, []
    values, errors = (
        np.c_[motions.pmra, motions.pmdec],
        np.c_[motions.pmra_error, motions.pmdec_error],
    )
    pmra_column, _, *error_columns = find_motion_columns(table)
    notes = []
    if (
        not error_columns
        and np.isfinite(parallax_err).any()
        and identify_gaia_release(table, pmra_column)
    ):
        errors = np.where(np.isfinite(values), MOTION_ERROR_RATIO * parallax_err[:, None], np.nan)
        notes = ["Proper motions have no error columns, so their errors follow the parallaxes'."]
    return {"proper_motion": values, "proper_motion_err": errors}, notes


def list_used_columns(table: Table, guess: ColumnGuess) -> list[str]:
    """Return the columns of `table` that `convert_table` would read."""
    flags = FlagReader(table, guess.mapping)
    flags.classify_rows()
    for band in guess.magnitude_bands:
        for column in guess.mapping[band]:
            flags.classify_measurements(band, column)
    used = {name for names in guess.mapping.values() for name in names}
    if "gaia_G" in guess.mapping:
        flags.read_gaia_excess(guess.mapping["gaia_G"][0], np.zeros(len(table)))
        used |= {
            flags.index.find_column(*stems) or ""
            for stems in (WAVENUMBER_STEMS, PSEUDOCOLOUR_STEMS)
        }
    if "parallax_err" not in guess.mapping:
        used.add(flags.index.find_column(*SIGNAL_TO_NOISE_STEMS) or "")
    used |= {*flags.used, *find_motion_columns(table)}
    return [name for name in table.colnames if name in used]


def _read_saved_parallaxes(table: Table, guess: ColumnGuess) -> Parallaxes:
    value, error = (
        read_float_column(table, guess.mapping[key][0])
        if key in guess.mapping
        else np.full(len(table), np.nan)
        for key in ("parallax", "parallax_err")
    )
    offset_error = float(table.meta.get("parallax_offset_error", DEFAULT_PARALLAX_OFFSET_ERROR))
    return Parallaxes(value, error, offset_error, [])


def _describe_columns(guess: ColumnGuess, flags: FlagReader, ids: Table) -> list[str]:
    mapping = guess.mapping
    entries = []
    for key, names in mapping.items():
        if errors := mapping.get(f"{key}_err"):
            entries.append(f"{key} = {' and '.join(names)} ± {' and '.join(errors)}")
        elif not key.endswith("_err"):
            entries.append(f"{key} = {' and '.join(names)}")
    derivations = plan_derivations(guess.magnitude_bands, mapping)
    keys = [*guess.magnitude_bands, *(derivation.colour_key for derivation in derivations)]
    lists = {
        "Bands made from a magnitude and a colour": [each.band for each in derivations],
        "Repeated observations are combined by inverse variance": [
            band for band in guess.magnitude_bands if len(mapping[band]) > 1
        ],
        "No error column, so the error model is used": [
            k for k in keys if f"{k}_err" not in mapping
        ],
        "Magnitudes, colours, parallaxes and positions that are not used": list(guess.unused),
        "Quality flags applied": list(flags.used),
    }
    notes = [f"Columns: {'; '.join(entries)}."]
    notes += [f"{heading}: {', '.join(names)}." for heading, names in lists.items() if names]
    for column in ids.itercols():
        is_float = getattr(column, "dtype", np.dtype("O")).kind == "f"
        if is_float and (np.abs(np.ma.filled(column, 0)) > _MAX_EXACT_FLOAT).any():
            notes.append(f"The identifiers in {column.name} were rounded before they were read.")
    return notes
