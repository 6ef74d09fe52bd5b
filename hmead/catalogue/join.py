"""Joining catalogues of the same stars, through the cross-match."""

from dataclasses import replace

import numpy as np
from astropy import units as u
from astropy.table import MaskedColumn, Table

from hmead.catalogue.core import FEW_BANDS, Catalogue, Status
from hmead.catalogue.flags import SECONDARY
from hmead.catalogue.stacking import DUPLICATE
from hmead.crossmatch import match
from hmead.surveys import REGISTRY
from hmead.utils.coordinates import to_icrs

MIN_PROBABILITY = 0.9  # another star's measurement is worse than none
_UNKNOWN_ERROR = 0.2  # arcsec


def build_position_table(stars: Catalogue) -> Table:
    """Return ra, dec and error. Duplicates are NaN, so that they do not compete for a match."""
    ra, dec = to_icrs(stars.l, stars.b)
    ra[np.isin(stars.reason, (SECONDARY, DUPLICATE))] = np.nan
    floor = max(
        (REGISTRY[survey].position_error for survey in stars.surveys), default=_UNKNOWN_ERROR
    )
    min_mag_error = np.nan_to_num(np.fmin.reduce(stars.err, axis=1), nan=0.1)
    error = np.hypot(floor, 0.5 * min_mag_error)  # centroiding: the seeing over the S/N
    return Table({"ra": ra * u.deg, "dec": dec * u.deg, "error": error * u.arcsec})


def find_counterparts(left: Table, right: Table, epoch: float | None = None) -> np.ndarray:
    """Return the index in `right` of each row of `left`, or -1. Both have ra, dec and error."""
    pairs = match(left, right, "error", "error", epoch1=epoch)
    secure = pairs[pairs["best"] & (pairs["probability"] > MIN_PROBABILITY)]
    rows = np.full(len(left), -1)
    rows[secure["left"]] = secure["right"]
    return rows


def join_surveys(stars: Catalogue, other: Catalogue) -> Catalogue:
    """Add another survey's bands to the stars. Its sources that match none are left out."""
    rows = find_counterparts(build_position_table(stars), build_position_table(other))
    title = " and ".join(REGISTRY[survey].title for survey in other.surveys)
    match_count = int((rows >= 0).sum())
    note = (
        f"{title}: {match_count:,} of {len(stars):,} rows matched; its other "
        f"{len(other) - match_count:,} sources are left out."
    )
    joined = add_spectra(add_bands(stars, other, rows), other.spectra, other.spectra_cov, rows)
    ids = add_identifiers(stars.ids, other.ids, rows, other.surveys[0])
    return replace(joined, ids=ids, notes=(*stars.notes, *other.notes, note))


def add_bands(stars: Catalogue, other: Catalogue, rows: np.ndarray) -> Catalogue:
    """Add those bands of `other[rows]` that the stars lack; an index of -1 gives blanks."""
    other = other[rows]
    indices = [index for index, band in enumerate(other.bands) if band not in stars.bands]
    status = other.status[:, indices]
    status[~np.isin(other.reason, ("", FEW_BANDS))] = Status.NOT_OBSERVED
    status[rows < 0] = Status.MISSING
    is_measured = status == Status.MEASURED
    joined = replace(
        stars,
        bands=(*stars.bands, *(other.bands[index] for index in indices)),
        mag=np.hstack([stars.mag, np.where(is_measured, other.mag[:, indices], np.nan)]),
        err=np.hstack([stars.err, np.where(is_measured, other.err[:, indices], np.nan)]),
        status=np.hstack([stars.status, status]),
    )
    return joined.select(joined.bands)


def add_spectra(
    stars: Catalogue, spectra: np.ndarray | None, cov: np.ndarray | None, rows: np.ndarray
) -> Catalogue:
    """Give `spectra[rows]` to the stars that have none; an index of -1 gives blanks."""
    if spectra is None or cov is None:
        return stars
    own, own_cov = (values.copy() for values in stars.get_spectra_or_nan())
    is_new = (rows >= 0) & np.isnan(own).all(axis=1)
    own[is_new], own_cov[is_new] = spectra[rows[is_new]], cov[rows[is_new]]
    return replace(stars, spectra=own, spectra_cov=own_cov) if np.isfinite(own).any() else stars


def add_identifiers(ids: Table, others: Table, rows: np.ndarray, prefix: str) -> Table:
    """Return `ids` with the first column of `others[rows]`, as PREFIX_id; -1 is masked."""
    ids = Table(ids, copy=False)
    for column in others.columns[:1].values():
        mask = (rows < 0) | np.ma.getmaskarray(column)[rows]
        ids[f"{prefix}_id"] = MaskedColumn(np.asarray(column)[rows], mask=mask)
    return ids
