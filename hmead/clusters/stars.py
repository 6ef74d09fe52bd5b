"""The measurements that the cluster model uses, as plain arrays."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hmead.catalogue import Catalogue
from hmead.inference.field_data import FieldData
from hmead.utils.coordinates import to_unit_vectors

_ANCHOR_STEP = 0.05  # mag


@dataclass(frozen=True, eq=False)
class ClusterStars:
    """The stars of a field. Values that were not measured are NaN."""

    indices: np.ndarray  # (star,) in the field
    mag: np.ndarray  # (star, band)
    mag_variance: np.ndarray  # (star, band) without the error floor
    anchor: np.ndarray  # (star,) the band on whose magnitude the likelihood is conditional
    astrometry: np.ndarray  # (star, parallax | pmra | pmdec) in mas and mas/yr
    astrometry_variance: np.ndarray
    position: np.ndarray  # (star, 2) degrees along l and b, in the tangent plane
    brightness: np.ndarray  # (star,) the anchor magnitude, standardised over the field

    @classmethod
    def from_field(cls, field: FieldData, catalogue: Catalogue) -> ClusterStars:
        """Combine the photometry and parallaxes of `field` with the rest of its `catalogue`."""
        stars, rows, selection = field.stars, field.rows, field.selection_function
        sightline = field.likelihood_grid.sightline
        values, errors = np.full((2, len(rows), 3), np.nan)
        values[:, 0], errors[:, 0] = stars.parallax, stars.parallax_err
        if catalogue.proper_motion is not None and catalogue.proper_motion_err is not None:
            values[:, 1:] = catalogue.proper_motion[rows]
            errors[:, 1:] = catalogue.proper_motion_err[rows]
            # Without quoted errors: Gaia's proper motions are about as precise as its parallaxes.
            errors[:, 1:] = np.where(errors[:, 1:] > 0, errors[:, 1:], errors[:, :1])
            values[~np.isfinite(values + errors)[:, 1:].all(1), 1:] = np.nan
        anchor = selection.anchors[selection.compute_anchor_rank(stars.mag)]
        magnitude = stars.mag[np.arange(len(rows)), anchor]
        axes = compute_tangent_axes(sightline.l, sightline.b)
        return cls(
            indices=np.arange(len(rows)),
            mag=np.ascontiguousarray(stars.mag, float),
            mag_variance=np.ascontiguousarray(stars.sigma, float) ** 2,
            anchor=anchor.astype(np.int64),
            astrometry=values,
            astrometry_variance=np.where(np.isfinite(values), errors, 1) ** 2,
            position=np.degrees(to_unit_vectors(catalogue.l[rows], catalogue.b[rows]) @ axes[1:].T),
            brightness=(magnitude - np.median(magnitude)) / max(magnitude.std(), 0.5),
        )

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: np.ndarray) -> ClusterStars:
        return replace(self, **{n: getattr(self, n)[rows] for n in self.__dataclass_fields__})

    @cached_property
    def anchor_only(self) -> np.ndarray:
        """`mag` with every band but each star's anchor set to NaN."""
        return np.where(np.arange(self.mag.shape[1]) == self.anchor[:, None], self.mag, np.nan)

    @cached_property
    def anchor_groups(self) -> tuple[np.ndarray, np.ndarray]:
        """One star of each group with nearly the same anchor magnitude, and each star's group."""
        steps = np.rint(np.nanmax(self.anchor_only, 1) / _ANCHOR_STEP)
        keys = steps * self.mag.shape[1] + self.anchor
        return np.unique(keys, return_index=True, return_inverse=True)[1:]

    @cached_property
    def anchor_ranges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The bands that are anchors, and the minimum and maximum anchor magnitude in each."""
        bands = np.unique(self.anchor)
        anchors = self.anchor_only[:, bands]
        return bands, np.nanmin(anchors, 0), np.nanmax(anchors, 0)

    @cached_property
    def field_radius(self) -> float:
        """The radius in degrees of a uniform disc with the stars' mean square separation."""
        return max(float(np.sqrt(2 * self.position.var(0).sum())), 1e-4)


def compute_tangent_axes(l: float, b: float) -> np.ndarray:
    """Return the (3, 3) unit vectors toward `l` and `b` in degrees, and along l and b there."""
    return to_unit_vectors(np.array([l, l + 90, l]), np.array([b, 0, b + 90]))


def select_evenly(weights: np.ndarray, max_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and weights of a systematic sample of at most `max_count` stars."""
    indices = np.flatnonzero(weights > 0.01)
    if len(indices) <= max_count:
        return indices, weights[indices]
    total = weights.cumsum()
    quantiles = (np.arange(max_count) + 0.5) / max_count
    indices, counts = np.unique(np.searchsorted(total, quantiles * total[-1]), return_counts=True)
    return indices, counts * total[-1] / max_count
