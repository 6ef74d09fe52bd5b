"""The density of the field stars, against which a star's membership is weighed.

It is a Gaussian mixture, deconvolved from the stars' errors (Bovy, Hogg & Roweis 2011). Minimum
widths in parallax and proper motion keep it from absorbing a cluster.
"""

from dataclasses import dataclass

import numpy as np

from hmead.clusters.kernels import evaluate_gaussians
from hmead.clusters.stars import ClusterStars, select_evenly
from hmead.priors.galaxy import KM_S_PER_AU_YR

_MIN_RELATIVE_PARALLAX_WIDTH, _MIN_PARALLAX_WIDTH = 0.15, 0.03  # the second is in mas
_MIN_VELOCITY_WIDTH, _MIN_MOTION_WIDTH = 6.0, 0.35  # km/s and mas/yr
_BROAD_VELOCITY_WIDTH, _BROAD_MOTION_WIDTH = 30.0, 2.0
_BROAD_COLOUR_WIDTH = 0.15  # mag
_BROAD_WEIGHT = 0.01  # of a fixed component that covers all the stars
# Copies of that component, with weights relative to its own. Two wider ones give the density long
# tails. The last stands for quasars and galaxies, whose astrometry is 0 as if they were a cluster.
_FIXED_SCALES, _FIXED_WEIGHTS = np.array([3.0, 15.0, 1.0]), np.array([0.1, 0.01, 1.0])
_EXTRAGALACTIC_WIDTH = 0.03  # mas and mas/yr
_MAX_TRAINING_STARS = 1500
_STARS_PER_DIMENSION = 12  # for each component
_MAX_COMPONENTS = 8
_ITERATIONS = 12


@dataclass(frozen=True, eq=False)
class GaussianMixture:
    """A mixture whose last three dimensions are the astrometry. The last component is broad."""

    weights: np.ndarray  # (component,)
    means: np.ndarray  # (component, dimension)
    covariances: np.ndarray  # (component, dimension, dimension)

    def compute_log_density(self, values: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Return the log density of (star, dimension) values, marginalised where they are NaN."""
        weights = np.r_[self.weights, self.weights[-1] * _FIXED_WEIGHTS]
        means = np.vstack([self.means, *[self.means[-1]] * len(_FIXED_WEIGHTS)])
        scaled = self.covariances[-1] * _FIXED_SCALES[:, None, None] ** 2
        covariances = np.concatenate([self.covariances, scaled])
        means[-1, -3:], covariances[-1, -3:, -3:] = 0, _EXTRAGALACTIC_WIDTH**2 * np.eye(3)
        log_density = np.empty((len(weights), len(values)))
        skipped = np.empty((0, 0, 0)), np.empty((0, 0, 0, 0))
        evaluate_gaussians(values, variance, means, covariances, log_density, *skipped)
        peak = log_density.max(0)
        return peak + np.log(weights @ np.exp(log_density - peak))


def compute_astrometric_density(stars: ClusterStars, weights: np.ndarray) -> np.ndarray:
    """Return the field's log density of each star's astrometry, given its anchor magnitude.

    `weights` are the stars' probabilities of belonging to the field.
    """
    values = np.c_[stars.brightness, stars.astrometry]
    variance = np.c_[np.full(len(stars), 1e-2), stars.astrometry_variance]
    mixture = fit_mixture(values, variance, weights)
    anchors = values * [1, np.nan, np.nan, np.nan]
    return mixture.compute_log_density(values, variance) - mixture.compute_log_density(
        anchors, variance
    )


@dataclass(frozen=True, eq=False)
class FieldDensity:
    """The field's density of photometry and astrometry."""

    mixture: GaussianMixture
    error_floor: float  # mag

    @classmethod
    def from_stars(
        cls, stars: ClusterStars, weights: np.ndarray, error_floor: float
    ) -> FieldDensity:
        """Fit it to `stars`, whose probabilities of belonging to the field are `weights`."""
        return cls(fit_mixture(*_stack_measurements(stars, error_floor), weights), error_floor)

    def compute_log_densities(self, stars: ClusterStars) -> tuple[np.ndarray, np.ndarray]:
        """Return two log densities of each star, given its anchor magnitude.

        They are the field's, of photometry and astrometry, and an outlier's, of photometry alone.
        An outlier is as likely to have a field star's colours as those of the broad component.
        """
        field, (values, variance) = self.mixture, _stack_measurements(stars, self.error_floor)
        broad = GaussianMixture(
            1 / (1 + _FIXED_WEIGHTS.sum(keepdims=True)), field.means[-1:], field.covariances[-1:]
        )
        anchors, photometry = (
            np.c_[mag, stars.astrometry * np.nan] for mag in (stars.anchor_only, stars.mag)
        )
        field_anchor, broad_anchor = (
            mixture.compute_log_density(anchors, variance) for mixture in (field, broad)
        )
        log_outlier = np.logaddexp(
            field.compute_log_density(photometry, variance) - field_anchor,
            broad.compute_log_density(photometry, variance) - broad_anchor,
        )
        return field.compute_log_density(values, variance) - field_anchor, log_outlier - np.log(2)


def _stack_measurements(stars: ClusterStars, error_floor: float) -> tuple[np.ndarray, np.ndarray]:
    variance = np.nan_to_num(stars.mag_variance) + error_floor**2
    return np.c_[stars.mag, stars.astrometry], np.c_[variance, stars.astrometry_variance]


def fit_mixture(values: np.ndarray, variance: np.ndarray, weights: np.ndarray) -> GaussianMixture:
    """Fit (star, dimension) values by expectation maximisation, with one pseudo-star as prior."""
    filled = _fill_missing(values)
    broad_mean, broad = _build_broad_component(filled)
    rows, weights = select_evenly(weights, _MAX_TRAINING_STARS)
    values, variance, filled = values[rows], variance[rows], filled[rows]
    size, total = values.shape[1], weights.sum()
    count = int(np.clip(min(total, len(rows)) / (_STARS_PER_DIMENSION * size), 1, _MAX_COMPONENTS))

    # (component, star) responsibilities, and the stars' deconvolved values in each component.
    labels = _split_stars(filled / np.sqrt(np.diag(broad)), count)
    responsibility = (labels == np.arange(count)[:, None]) * weights
    estimates, uncertainty = np.tile(filled, (count, 1, 1)), np.zeros((count, size, size))
    for iteration in range(_ITERATIONS + 1):
        sums = responsibility.sum(1)[:, None] + 1
        means = (np.vecmat(responsibility, estimates) + broad_mean) / sums
        residuals = estimates - means[:, None]
        scatter = (residuals * responsibility[..., None]).mT @ residuals + uncertainty
        covariances = _apply_minimum_widths(means, (scatter + broad / 4) / sums[..., None])
        mixture = GaussianMixture(
            np.r_[(1 - _BROAD_WEIGHT) * sums[:, 0] / sums.sum(), _BROAD_WEIGHT],
            np.vstack([means, broad_mean]),
            np.concatenate([covariances, broad[None]]),
        )
        if iteration == _ITERATIONS or not len(rows):
            break
        log_density, scores = np.empty((count + 1, len(rows))), np.zeros((count + 1, *values.shape))
        precisions = np.zeros((*scores.shape, size))
        evaluate_gaussians(
            values, variance, mixture.means, mixture.covariances, log_density, scores, precisions
        )
        density = np.exp(log_density - log_density.max(0)) * mixture.weights[:, None]
        responsibility = (density * weights / density.sum(0))[:-1]
        estimates = means[:, None] + scores[:-1] @ covariances
        precision = np.vecmat(responsibility, precisions[:-1].reshape(count, len(rows), -1))
        uncertainty = covariances * responsibility.sum(1)[:, None, None]
        uncertainty -= covariances @ precision.reshape(covariances.shape) @ covariances
    return mixture


def _fill_missing(values: np.ndarray) -> np.ndarray:
    """Impute magnitudes from the median colours, and astrometry by its median."""

    def compute_medians(array: np.ndarray) -> np.ndarray:
        return np.array(
            [np.median(c[np.isfinite(c)]) if np.isfinite(c).any() else 0 for c in array.T]
        )

    mag, astrometry = np.hsplit(values, [-3])
    level = np.nanmean(mag - compute_medians(mag), 1, keepdims=True)
    guess = np.c_[
        level + compute_medians(mag - level), np.tile(compute_medians(astrometry), (len(mag), 1))
    ]
    return np.where(np.isfinite(values), values, guess)


def _build_broad_component(filled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean, band_count = filled.mean(0), filled.shape[1] - 3
    covariance = np.zeros((len(mean), len(mean)))
    covariance[:-3, :-3] = 2 * np.cov(filled[:, :-3].T) + 1
    covariance[:-3, :-3] += _BROAD_COLOUR_WIDTH**2 * np.eye(band_count)
    parallax = abs(np.median(filled[:, -3]))
    motion = np.hypot(_BROAD_MOTION_WIDTH, _BROAD_VELOCITY_WIDTH * parallax / KM_S_PER_AU_YR)
    covariance[-3:, -3:] = np.diag(np.square([0.3 + parallax / 2, motion, motion]))
    covariance[-3:, -3:] += np.diag(filled[:, -3:].var(0))
    return mean, covariance


def _split_stars(points: np.ndarray, count: int) -> np.ndarray:
    """Label the points by repeatedly halving the largest group along its principal axis."""
    labels = np.zeros(len(points), int)
    for label in range(1, count):
        rows = np.flatnonzero(labels == np.bincount(labels).argmax())
        projection = points[rows] @ np.linalg.eigh(np.cov(points[rows].T))[1][:, -1]
        labels[rows[np.argsort(projection)[: len(rows) // 2]]] = label
    return labels


def _apply_minimum_widths(means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Raise the covariance of the astrometry, conditional on the photometry, to its minimum."""
    parallax = np.abs(means[:, -3])
    motion = np.hypot(_MIN_MOTION_WIDTH, _MIN_VELOCITY_WIDTH * parallax / KM_S_PER_AU_YR)
    widths = np.c_[
        np.hypot(_MIN_PARALLAX_WIDTH, _MIN_RELATIVE_PARALLAX_WIDTH * parallax), motion, motion
    ]
    scale = widths[:, :, None] * widths[:, None, :]
    conditional = np.linalg.inv(np.linalg.inv(covariances)[:, -3:, -3:])
    eigenvalues, vectors = np.linalg.eigh(conditional / scale)
    covariances[:, -3:, -3:] += (
        vectors * np.maximum(1 - eigenvalues, 0)[:, None] @ vectors.mT * scale
    )
    return covariances
