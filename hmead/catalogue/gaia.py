"""Attaching Gaia's parallaxes to a catalogue."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from astropy import units as u
from astropy.table import Table

from hmead.catalogue.column_mapping import Columns, guess_columns
from hmead.catalogue.column_names import get_column_survey
from hmead.catalogue.conversion import read_motion_attributes
from hmead.catalogue.core import Catalogue
from hmead.catalogue.join import (
    add_bands,
    add_identifiers,
    add_spectra,
    build_position_table,
    find_counterparts,
)
from hmead.catalogue.other_columns import find_saved_bands
from hmead.catalogue.parallaxes import MAX_RUWE, read_measurements, read_parallaxes
from hmead.catalogue.read import read_catalogue
from hmead.catalogue.spectroscopy import read_spectra
from hmead.errors import HmeadError
from hmead.surveys import REGISTRY
from hmead.tables import read_table
from hmead.tables.astrometry import get_gaia_epoch, identify_gaia_release, read_proper_motions
from hmead.tables.columns import stack_rows
from hmead.tables.limits import MAX_BYTES
from hmead.tables.positions import find_positions
from hmead.tables.sources import list_sources
from hmead.utils.coordinates import format_galactic, to_galactic
from hmead.utils.text import format_names

_POSITION_ERROR = 0.01  # arcsec; generous for Gaia, and small beside any other survey's
_TYPICAL_MOTION = 0.007  # arcsec a year, for stars that have none measured
_UNKNOWN_EPOCH = (2008.0, 8.0)  # Julian year, and its uncertainty
_GIVEN_EPOCH_ERROR, _MIN_EPOCH_ERROR = 0.5, 3  # years


class NoMatchError(HmeadError):
    """The Gaia table holds none of the stars."""


def split_gaia_survey(surveys: tuple[str, ...], parallaxes: bool) -> tuple[tuple[str, ...], bool]:
    """Return the surveys to read from the stars' files, and whether to attach Gaia's magnitudes.

    Named beside other surveys, gaia asks for the magnitudes in the Gaia table.
    """
    others = tuple(survey for survey in surveys if get_column_survey(survey) != "gaia")
    photometry = bool(others) and others != surveys
    if not (parallaxes or photometry):
        raise HmeadError("Gaia's parallaxes would be attached and then discarded; drop one option.")
    return others or surveys, photometry


def attach_gaia(
    stars: Catalogue,
    source: Any,
    *,
    epoch: float | None = None,
    max_ruwe: float = MAX_RUWE,
    zero_point: float | u.Quantity | None = None,
    photometry: bool = False,
    columns: Columns | None = None,
    max_bytes: int = MAX_BYTES,
) -> Catalogue:
    """Cross-match the stars with a Gaia table. No row is dropped for lack of a parallax.

    Parameters
    ----------
    stars : Catalogue
    source
        Anything that `read_catalogue` takes.
    epoch : float, optional
        The Julian year of the stars' positions. The default is that of their first survey.
    max_ruwe : float, optional
        Parallaxes with a larger RUWE are not used.
    zero_point : float or Quantity, optional
        Subtracted from the parallaxes, in mas. The default is that of the table's release.
    photometry : bool, optional
        Whether to add G, BP and RP too.
    columns : mapping, optional
        The Gaia table's columns, where their names are unusual.
    max_bytes : int, optional
        The size limit of each file, uncompressed.

    Returns
    -------
    Catalogue
        `stars`, with the parallaxes, proper motions, spectra and identifiers of their matches.

    Raises
    ------
    NoMatchError
        If no star matches.
    """
    table = _read_gaia_table(source, columns, max_bytes)
    mapping = guess_columns(table, "gaia", columns).mapping
    if find_saved_bands(table) and zero_point is None:
        zero_point = 0
    ra, dec = find_positions(table, {key: names[0] for key, names in mapping.items()})
    l, b = to_galactic(ra, dec)
    parallaxes = read_parallaxes(
        table, mapping, l, b, zero_point=zero_point, max_ruwe=max_ruwe, is_gaia=True
    )

    epoch, epoch_error = _estimate_epoch(stars) if epoch is None else (epoch, _GIVEN_EPOCH_ERROR)
    sources = _build_match_table(table, mapping, ra, dec, epoch, epoch_error)
    has_motions = "pmra" in sources.colnames
    rows = find_counterparts(build_position_table(stars), sources, epoch if has_motions else None)
    is_matched = rows >= 0
    if not is_matched.any():
        raise NoMatchError(
            f"No star matches the Gaia table: the stars lie around {format_galactic(*stars.centre)}"
            f", and its sources around {format_galactic(np.nanmedian(l), np.nanmedian(b))}."
        )

    propagation = f"moved to {epoch:g}" if has_motions else "with no proper motions to apply"
    notes = [
        *table.meta.get("reading_notes", ()),
        f"Gaia: {is_matched.sum():,} of {len(stars):,} rows matched ({propagation}), "
        f"{np.isfinite(parallaxes.value[rows[is_matched]]).sum():,} with a usable parallax.",
        *parallaxes.notes,
    ]
    if "ruwe" not in mapping:
        notes.append("The Gaia table has no RUWE, so no parallax was rejected for it.")
    if np.isfinite(stars.parallax).any():
        notes.append("Gaia's parallaxes replace the catalogue's own where the stars match.")
    if photometry:
        bands = read_catalogue(table, "gaia", columns, parallaxes=False)
        notes += bands.notes
        stars = add_bands(stars, bands, rows)
    spectra, spectra_cov, spectra_notes = read_spectra(table, mapping)
    stars = add_spectra(stars, spectra, spectra_cov, rows)
    motions: dict[str, Any] = {}
    gaia_motions, motion_notes = read_motion_attributes(table, parallaxes.error)
    for name, values in gaia_motions.items():
        own = getattr(stars, name)
        motions[name] = np.where(is_matched[:, None], values[rows], np.nan if own is None else own)
    id_names = sorted(mapping.get("id", ()), key=lambda name: not name.lower().startswith("source"))
    return replace(
        stars,
        parallax=np.where(is_matched, parallaxes.value[rows], stars.parallax),
        parallax_err=np.where(is_matched, parallaxes.error[rows], stars.parallax_err),
        parallax_offset_error=parallaxes.offset_error,
        ids=add_identifiers(stars.ids, Table([table[name] for name in id_names[:1]]), rows, "gaia"),
        simulated=stars.simulated or bool(table.meta.get("simulated")),
        notes=tuple(dict.fromkeys([*stars.notes, *notes, *motion_notes, *spectra_notes])),
        **motions,
    )


def require_parallaxes(table: Table, columns: Columns | None = None, label: str = "") -> None:
    """Raise HmeadError unless `table` has parallaxes, and errors or a way to estimate them."""
    mapping = guess_columns(table, "gaia", columns).mapping
    has_columns = {"parallax", "parallax_err"} <= mapping.keys()
    if not has_columns and read_measurements(table, mapping, is_gaia=True) is None:
        raise HmeadError(
            f"{label or 'The Gaia table'} has no parallax and parallax_error (or Plx and "
            f"e_Plx) among its columns: {format_names(table.colnames)}"
        )


def _read_gaia_table(source: Any, columns: Columns | None, max_bytes: int) -> Table:
    tables = []
    for label, content in list_sources(source):
        check = partial(require_parallaxes, columns=columns, label=label)
        tables.append(read_table(content, label, max_bytes=max_bytes, check=check))
    if any(set(table.colnames) != set(tables[0].colnames) for table in tables):
        raise HmeadError("The Gaia tables must all have the same columns.")
    return stack_rows(tables) if len(tables) > 1 else tables[0]


def _estimate_epoch(stars: Catalogue) -> tuple[float, float]:
    """Return the likeliest Julian year of the positions, and its uncertainty in years."""
    if not stars.surveys:
        return _UNKNOWN_EPOCH
    first, *others = (REGISTRY[survey] for survey in stars.surveys)
    ambiguity = max((abs(other.epoch - first.epoch) / 2 for other in others), default=0)
    return first.epoch, float(np.hypot(max(first.epoch_spread, _MIN_EPOCH_ERROR), ambiguity))


def _build_match_table(
    table: Table,
    mapping: dict[str, tuple[str, ...]],
    ra: np.ndarray,
    dec: np.ndarray,
    epoch: float,
    epoch_error: float,
) -> Table:
    """Return Gaia's side of the cross-match. Its errors include motion during `epoch_error`."""
    is_duplicate = np.ones(len(table), bool)
    is_duplicate[np.unique(ra + 1j * dec, return_index=True)[1]] = False
    sources = Table({"ra": np.where(is_duplicate, np.nan, ra) * u.deg, "dec": dec * u.deg})
    release = identify_gaia_release(table, mapping["parallax"][0])
    speed = np.full(len(table), np.nan)
    if motions := read_proper_motions(table):
        sources["pmra"], sources["pmdec"] = motions[:2] * (u.mas / u.yr)
        sources["ref_epoch"] = get_gaia_epoch(release, mapping.get("ra", ("",))[0])
        speed = np.hypot(motions.pmra, motions.pmdec) / 1000
    typical_drift = _TYPICAL_MOTION * abs(get_gaia_epoch(release, "") - epoch)
    drift = np.where(np.isfinite(speed), speed * epoch_error, typical_drift)
    sources["error"] = np.hypot(_POSITION_ERROR, drift) * u.arcsec
    return sources
