"""The `Catalogue` class: the photometry, astrometry and spectra of one field."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy.table import Column, Table
from numpy.typing import ArrayLike

from hmead.catalogue.column_names import get_column_survey
from hmead.catalogue.plots import plot_catalogue
from hmead.catalogue.spectroscopy import build_spectra_columns
from hmead.catalogue.summary import format_html_summary, format_text_summary
from hmead.errors import HmeadError
from hmead.surveys import get_survey
from hmead.tables.writers import write_table
from hmead.utils.coordinates import compute_separation, to_lon_lat, to_unit_vectors
lazy from hmead.catalogue.gaia import attach_gaia

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_SIGHTLINE_RADIUS = 1.0  # degrees: 50 pc at 3 kpc, the size of a large cloud
MAX_MEMBER_LIST_RADIUS = 15.0  # degrees: 35 pc at the distance of the Pleiades
DEFAULT_PARALLAX_OFFSET_ERROR = 0.015  # mas; also that of a saved catalogue that states none
FEW_BANDS = "fewer than two measured bands"
NO_POSITION = "no position"
# The attributes that have one entry per row. Those of the second tuple may be None.
ROW_ATTRIBUTES = ("l", "b", "mag", "err", "status", "parallax", "parallax_err", "reason")
OPTIONAL_ROW_ATTRIBUTES = ("spectra", "spectra_cov", "proper_motion", "proper_motion_err")

_RADIUS_TOLERANCE = 1.05  # the mean position of a cone's stars is not exactly its centre
_MIN_MEMBER_COUNT = 10
_MIN_MEMBER_FRACTION = 0.8
_MEMBER_PARALLAX_SPREAD = 0.25  # relative to the median
_MEMBER_MOTION_SPREAD = 0.15  # relative to the median
_MEMBER_MOTION_DISPERSION = 0.3  # mas/yr: 1.4 km/s at 1 kpc
_MAX_MEMBER_MOTION_ERROR = 0.5  # mas/yr; with larger errors a field can look comoving


class Status(IntEnum):
    """The status of one star's measurement in one band."""

    MEASURED = 0
    MISSING = 1  # blank, with no reason given: too faint, saturated or not observed
    TOO_FAINT = 2
    SATURATED = 3
    NOT_OBSERVED = 4  # also a measurement rejected for its quality


@dataclass(frozen=True, eq=False, repr=False)
class Catalogue:
    """The stars of a field, with one row per input row, usable or not.

    Attributes
    ----------
    l, b : ndarray, shape (row,)
        Galactic coordinates in degrees.
    bands : tuple of str
        Band names. See `hmead.surveys.make_colour_band` for a band that holds a colour.
    mag, err : ndarray, shape (row, band)
        Magnitudes, NaN unless measured, and their errors, NaN where none is quoted. Repeated
        observations are already combined.
    status : ndarray of Status, shape (row, band)
    parallax, parallax_err : ndarray, shape (row,)
        In mas, with the zero point subtracted; NaN where there is none.
    reason : ndarray of str, shape (row,)
        Why a row cannot be used; "" where it can.
    ids : Table
        The identifier columns of the input.
    name : str
    simulated : bool
    notes : tuple of str
        What the reader assumed or did.
    spectra, spectra_cov : ndarray or None, shapes (row, 3) and (row, 3, 3)
        Teff in K, log g and [Fe/H], and their covariance; NaN where unknown.
    proper_motion, proper_motion_err : ndarray or None, shape (row, 2)
        μα cos δ and μδ (ICRS) in mas/yr, and their errors; NaN where unknown.
    parallax_offset_error : float
        The prior standard deviation, in mas, of the residual offset common to all parallaxes.
    """

    l: np.ndarray
    b: np.ndarray
    bands: tuple[str, ...]
    mag: np.ndarray
    err: np.ndarray
    status: np.ndarray
    parallax: np.ndarray
    parallax_err: np.ndarray
    reason: np.ndarray
    ids: Table = field(default_factory=Table)
    name: str = ""
    simulated: bool = False
    notes: tuple[str, ...] = ()
    spectra: np.ndarray | None = None
    spectra_cov: np.ndarray | None = None
    proper_motion: np.ndarray | None = None
    proper_motion_err: np.ndarray | None = None
    parallax_offset_error: float = DEFAULT_PARALLAX_OFFSET_ERROR

    def __len__(self) -> int:
        return len(self.l)

    def __getitem__(self, rows: ArrayLike | slice) -> Catalogue:
        """Return the rows given by a slice, a boolean mask or indices."""
        indices = np.atleast_1d(np.arange(len(self))[rows])  # type: ignore[index]
        arrays = {
            name: values[indices]
            for name in (*ROW_ATTRIBUTES, *OPTIONAL_ROW_ATTRIBUTES)
            if (values := getattr(self, name)) is not None
        }
        return replace(self, ids=self.ids[indices] if self.ids.colnames else self.ids, **arrays)

    def exclude_rows(self, mask: np.ndarray, reason: str) -> Catalogue:
        """Return a copy in which the rows in the boolean `mask` have this `reason`.

        An earlier reason stays, except `FEW_BANDS`, which adding bands would lift.
        """
        is_excluded = mask & (self.usable | (self.reason == FEW_BANDS))
        if not is_excluded.any():
            return self
        return replace(self, reason=np.where(is_excluded, reason, self.reason))

    def select(self, bands: str | Iterable[str]) -> Catalogue:
        """Return a copy with only some bands. Rows left with fewer than two become unusable.

        Parameters
        ----------
        bands : str or iterable of str
            Names of bands, or of surveys for all of their bands.
        """
        selected: list[str] = []
        for name in [bands] if isinstance(bands, str) else bands:
            matches = [
                b for b in self.bands if name in (b, get_survey_name(b), get_column_survey(b))
            ]
            if not matches:
                raise HmeadError(f"The catalogue has no {name}, only {', '.join(self.bands)}.")
            selected += [band for band in matches if band not in selected]
        indices = [self.bands.index(band) for band in selected]
        stars = replace(
            self,
            bands=tuple(selected),
            mag=self.mag[:, indices],
            err=self.err[:, indices],
            status=self.status[:, indices],
            reason=np.where(self.reason == FEW_BANDS, "", self.reason),
        )
        return stars.exclude_rows((stars.status == Status.MEASURED).sum(axis=1) < 2, FEW_BANDS)

    @property
    def usable(self) -> np.ndarray:
        """Boolean mask of the rows whose `reason` is empty."""
        return self.reason == ""

    @property
    def surveys(self) -> tuple[str, ...]:
        """The names of the surveys of `bands`."""
        return tuple(dict.fromkeys(filter(None, map(get_survey_name, self.bands))))

    @property
    def centre(self) -> tuple[float, float]:
        """Galactic l and b of the mean position of the usable rows, in degrees."""
        l, b = self._get_usable_positions()
        if not len(l):
            return np.nan, np.nan
        lon, lat = to_lon_lat(to_unit_vectors(l, b).mean(axis=0))
        return float(lon), float(lat)

    @property
    def radius(self) -> float:
        """Degrees from the centre to the farthest usable row."""
        l, b = self._get_usable_positions()
        return float(compute_separation(l, b, *self.centre).max()) if len(l) else np.nan

    def _get_usable_positions(self) -> tuple[np.ndarray, np.ndarray]:
        rows = np.isfinite(self.l) & (self.usable if self.usable.any() else True)
        return self.l[rows], self.b[rows]

    @property
    def is_one_sightline(self) -> bool:
        """Whether the usable rows lie within `MAX_SIGHTLINE_RADIUS` of their centre."""
        return not self.radius > _RADIUS_TOLERANCE * MAX_SIGHTLINE_RADIUS

    @property
    def is_member_list(self) -> bool:
        """Whether most usable rows share one parallax or, lacking those, one proper motion."""
        rows = self.usable & np.isfinite(self.parallax)
        min_count = max(_MIN_MEMBER_COUNT, self.usable.sum() / 2)
        if rows.sum() >= min_count:
            values, errors = self.parallax[rows, None], self.parallax_err[rows, None]
            tolerance = _MEMBER_PARALLAX_SPREAD * np.median(values)
            max_error = tolerance
        elif self.proper_motion is not None and self.proper_motion_err is not None:
            rows = self.usable & np.isfinite(self.proper_motion).all(axis=1)
            if rows.sum() < min_count:
                return False
            values, errors = self.proper_motion[rows], np.nan_to_num(self.proper_motion_err[rows])
            speed = np.hypot(*np.median(values, axis=0))
            tolerance = _MEMBER_MOTION_DISPERSION + _MEMBER_MOTION_SPREAD * speed
            max_error = _MAX_MEMBER_MOTION_ERROR
        else:
            return False
        deviation = np.abs(values - np.median(values, axis=0))
        is_consistent = (deviation < tolerance + 2 * errors).all(axis=1)
        return bool(np.median(errors) < max_error and is_consistent.mean() >= _MIN_MEMBER_FRACTION)

    @property
    def width_note(self) -> str:
        """The note for a member list that is fitted although wider than a sightline, or ""."""
        if self.is_one_sightline or self.radius > MAX_MEMBER_LIST_RADIUS or not self.is_member_list:
            return ""
        return (
            f"These stars look like a member list, {self.radius:.1f}° in radius. They are fitted "
            "as one sightline, so A(d) is the mean over that area."
        )

    def require_one_sightline(self) -> None:
        """Check that the catalogue can be fitted as one sightline.

        Raises
        ------
        HmeadError
            If no row is usable, or the field is too wide and is not a member list.
        """
        if not self.usable.any():
            reasons, counts = np.unique(self.reason, return_counts=True)
            causes = "; ".join(f"{n:,}: {text}" for text, n in zip(reasons, counts, strict=True))
            raise HmeadError(
                f"None of the {len(self):,} rows can be used ({causes or 'it is empty'})."
            )
        if not (self.is_one_sightline or self.width_note):
            separation = compute_separation(*self._get_usable_positions(), *self.centre)
            raise HmeadError(
                f"The field is {self.radius:.1f}° in radius, too wide to be one sightline: "
                f"{(separation > MAX_SIGHTLINE_RADIUS).sum():,} of {len(separation):,} stars lie "
                f"over {MAX_SIGHTLINE_RADIUS:g}° from its centre. Use `hmead map`, or select a "
                "cone with --centre and --radius (centre= and radius= in Python)."
            )

    def with_gaia(self, source: Any, **options: Any) -> Catalogue:
        """Return a copy with parallaxes and proper motions from a Gaia table.

        Parameters
        ----------
        source
            Anything that `read_catalogue` takes.
        **options
            Those of `hmead.catalogue.gaia.attach_gaia`: `epoch`, `max_ruwe`, `zero_point`,
            `photometry` and `columns`.
        """
        return attach_gaia(self, source, **options)

    def without_parallaxes(self) -> Catalogue:
        """Return a copy whose parallaxes are all NaN."""
        parallax, parallax_err = np.full((2, len(self)), np.nan)
        return replace(self, parallax=parallax, parallax_err=parallax_err)

    def get_spectra_or_nan(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `spectra` and `spectra_cov`, all NaN if the catalogue has none."""
        if self.spectra is None or self.spectra_cov is None:
            return np.full((len(self), 3), np.nan), np.full((len(self), 3, 3), np.nan)
        return self.spectra, self.spectra_cov

    def to_table(self) -> Table:
        """Return a table that `read_catalogue` reads back, with no arguments."""
        table = Table(
            [Column(self.l, "l", unit="deg"), Column(self.b, "b", unit="deg")],
            meta={
                "name": self.name,
                "simulated": bool(self.simulated),
                "notes": list(self.notes),
                "parallax_offset_error": float(self.parallax_offset_error),
            },
        )
        legend = ", ".join(f"{status.value} {status.name.lower()}" for status in Status)
        for index, band in enumerate(self.bands):
            table[band] = Column(self.mag[:, index], unit="mag")
            table[f"{band}_err"] = Column(self.err[:, index], unit="mag")
            table[f"{band}_status"] = Column(self.status[:, index], dtype="i2", description=legend)
        if np.isfinite(self.parallax).any():
            table["parallax"] = Column(self.parallax, unit="mas", description="zero point applied")
            table["parallax_err"] = Column(self.parallax_err, unit="mas")
        if self.proper_motion is not None and self.proper_motion_err is not None:
            for index, name in enumerate(("pmra", "pmdec")):
                table[name] = Column(self.proper_motion[:, index], unit="mas/yr")
                table[f"{name}_err"] = Column(self.proper_motion_err[:, index], unit="mas/yr")
        if self.spectra is not None:
            table.update(build_spectra_columns(*self.get_spectra_or_nan()))
        table["reason"] = Column(np.asarray(self.reason, str), description="why a row is not used")
        for index, name in enumerate(self.ids.colnames):
            label = f"input_{name}" if name in table.colnames else name
            table.add_column(self.ids[name], name=label, index=index)
        return table

    def save(self, path: str | PathLike[str]) -> None:
        """Write `to_table()` to `path`, as FITS, ECSV, CSV or VOTable by its extension."""
        write_table(self.to_table(), path)

    def report(self, every_row: bool = False) -> str:
        """Return a text summary: the field, each band, the unused rows and the notes.

        Parameters
        ----------
        every_row : bool
            Whether to list the number of every unused row, not only the first few.
        """
        return format_text_summary(self, every_row)

    def plot(self) -> Figure:
        """Plot the field on the sky, and the diagrams of its three best-measured bands."""
        return plot_catalogue(self)

    def __repr__(self) -> str:
        kind = "Simulated catalogue" if self.simulated else "Catalogue"
        return f"<{kind} {self.name!r}: {len(self):,} rows in {', '.join(self.bands)}>"

    def _repr_html_(self) -> str:
        return format_html_summary(self)


def get_survey_name(band: str) -> str:
    """Return the name of the survey of `band`, or "" for a user's filter."""
    return survey.name if (survey := get_survey(band)) else ""
