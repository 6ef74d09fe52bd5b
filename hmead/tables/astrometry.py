"""Proper motions, Gaia data releases and their epochs, as tables record them."""

import re
from typing import NamedTuple

import astropy.units as u
import numpy as np
from astropy.table import Table

from hmead.errors import HmeadError
from hmead.tables.columns import normalise_column_name, read_float_column

GAIA_EPOCHS = {"DR2": 2015.5, "DR3": 2016.0, "DR4": 2017.5}  # Julian years
ASSUMED_GAIA_RELEASE = "DR3"
MAX_PROPER_MOTION = 11_000.0  # mas/yr; Barnard's star has 10,400, so larger values are null codes

# Normalised column names, in order of preference.
_MOTION_NAMES = (("pmra", "pmracosdec"), ("pmdec", "pmde"))
_MOTION_ERROR_NAMES = (
    ("pmraerror", "epmra", "pmraerr"),
    ("pmdecerror", "epmde", "epmdec", "pmdecerr"),
)
_GAIA_NAMES = ("photgmeanmag", "ruwe", "bpmag", "bp", "bprp", "bp-rp")
# Columns that only one release has. Identifiers come last: a table may list another release's too.
_RELEASE_NAMES = (
    ("DR4", ("tentativeparallaxbias",)),
    ("DR3", ("nueffusedinastrometry", "nueff", "pseudocolour", "pscol", "ipdfracmultipeak")),
    ("DR3", ("ebp/rp", "teffgspphot")),
    ("DR2", ("teffval", "agval", "astrometricpseudocolour", "ebr/rp")),
    ("DR4", ("dr4name", "gaiadr4", "gaiadr4sourceid", "gaiadr4id")),
    ("DR3", ("dr3name", "edr3name", "gaiadr3", "gaiaedr3", "gaiadr3sourceid", "gaiadr3id")),
    ("DR2", ("dr2name", "gaiadr2", "gaiadr2sourceid", "gaiadr2id")),
)
# Archive and VizieR table names, and designations.
_RELEASE_PATTERNS = {
    "DR4": r"(?i)gaia[ _]?dr4",
    "DR3": r"(?i)gaia[ _]?e?dr3|\bI[/_]35[05]",
    "DR2": r"(?i)gaia[ _]?dr2|\bI[/_]345",
}
# What a join adds to a name: a table's prefix (gaia.pmra, gaia_pmra) or a suffix (pmra_2, pmra_y).
_JOIN_AFFIX = re.compile(r"^.{3,}\.(?=.{4})|^gaia_(e?dr\d_)?(?=pm|ruwe)|_[1-9xy]$", re.I)


class ProperMotions(NamedTuple):
    """Arrays of shape (row_count,) in mas/yr, NaN where unknown. `pmra` includes cos δ."""

    pmra: np.ndarray
    pmdec: np.ndarray
    pmra_error: np.ndarray
    pmdec_error: np.ndarray


def find_first_column(table: Table, *names: str) -> str | None:
    """Return the column that matches the earliest of the normalised `names`, or None.

    A name with a join's prefix or suffix matches too, if none does without.
    """
    columns = {}
    for pattern in (_JOIN_AFFIX, "^"):
        for column in reversed(table.colnames):
            columns[normalise_column_name(re.sub(pattern, "", column))] = column
    return next((columns[name] for name in names if name in columns), None)


def find_motion_columns(table: Table) -> list[str]:
    """Return the RA and Dec proper-motion columns, then any errors; [] unless both exist."""
    columns = [find_first_column(table, *names) for names in (*_MOTION_NAMES, *_MOTION_ERROR_NAMES)]
    return list(filter(None, columns)) if all(columns[:2]) else []


def read_proper_motions(table: Table) -> ProperMotions | None:
    """Read a table's proper motions and their errors.

    Parameters
    ----------
    table : Table
        Columns without a unit are in mas/yr, and those with an angular unit are per year.

    Returns
    -------
    ProperMotions or None
        None if the table has no proper-motion columns.

    Raises
    ------
    HmeadError
        If a column's unit is neither an angle nor an angular rate.
    """
    if not find_motion_columns(table):
        return None
    pmra, pmdec, pmra_error, pmdec_error = (
        _read_rate(table, find_first_column(table, *names))
        for names in (*_MOTION_NAMES, *_MOTION_ERROR_NAMES)
    )
    known = (np.hypot(pmra, pmdec) < MAX_PROPER_MOTION) & ~((np.abs(pmra) > 99) & (pmra == pmdec))
    return ProperMotions(
        *(np.where(known, values, np.nan) for values in (pmra, pmdec, pmra_error, pmdec_error))
    )


def identify_gaia_release(table: Table, column: str) -> str | None:
    """Identify the Gaia data release that a column comes from.

    Parameters
    ----------
    table : Table
        The evidence is, in order: the column's name, `ref_epoch`, its description, `designation`,
        the table's metadata, and columns that only one release has.
    column : str
        The name of a column of `table`.

    Returns
    -------
    str or None
        A key of `GAIA_EPOCHS`; "unstated" for Gaia data of an unknown release; None if nothing
        identifies the table as Gaia's.
    """
    if tag := re.search(r"(?i)(?:gaia_?|^|_)e?(dr[234])(?![a-z\d])", column):
        return tag[1].upper()
    if epoch_column := find_first_column(table, "refepoch"):
        epochs = read_float_column(table, epoch_column)
        for release, epoch in GAIA_EPOCHS.items():
            if (epochs == epoch).any():
                return release
    designation = find_first_column(table, "designation", "gaiadesignation", "name", "source")
    texts = [
        str(table[column].info.description),
        str(table[designation][0]) if designation and len(table) else "",
        " ".join(str(table.meta.get(key)) for key in ("name", "description", "EXTNAME")),
        " ".join(line for line in table.meta.get("comments", ()) if not line.startswith("Column")),
    ]
    for text in texts:
        for release, pattern in _RELEASE_PATTERNS.items():
            if re.search(pattern, text):
                return release
    for release, names in _RELEASE_NAMES:
        if find_first_column(table, *names):
            return release
    return "unstated" if find_first_column(table, *_GAIA_NAMES) else None


def get_gaia_epoch(release: str | None, ra_column: str) -> float:
    """Return the Julian year of the Gaia positions in `ra_column`.

    An unknown `release` stands for `ASSUMED_GAIA_RELEASE`. VizieR's RAJ2000 columns are already
    propagated to 2000.
    """
    if ra_column.upper().endswith("RAJ2000"):
        return 2000.0
    return GAIA_EPOCHS.get(release or "", GAIA_EPOCHS[ASSUMED_GAIA_RELEASE])


def _read_rate(table: Table, column: str | None) -> np.ndarray:
    """Read a column in mas/yr; all NaN if `column` is None."""
    if column is None:
        return np.full(len(table), np.nan)
    unit = getattr(table[column], "unit", None) or u.mas / u.yr
    if isinstance(unit, u.UnrecognizedUnit):  # a spreadsheet may have written MAS/YR
        unit = u.Unit(str(unit).lower(), parse_strict="silent")
    if unit.is_equivalent(u.mas):
        unit = unit / u.yr
    if not unit.is_equivalent(u.mas / u.yr):
        raise HmeadError(
            f"Column {column} must have a proper-motion unit such as mas/yr, got {unit}."
        )
    return read_float_column(table, column) * unit.to(u.mas / u.yr)
