"""The astrometric part of a cluster's likelihood, and the prior odds of membership."""

import numpy as np
from scipy.special import gammaln

from hmead.clusters.parameters import Parameter as P
from hmead.clusters.stars import ClusterStars
from hmead.priors.galaxy import modulus_to_distance

_DEGREES_OF_FREEDOM = 6  # of Student's t; binaries and bad solutions give the errors long tails
_LOG_DISTANCE_PER_MAG = np.log(10) / 5


def compute_member_astrometry(
    stars: ClusterStars, vector: np.ndarray, parallax_offset_error: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a member's log density of the astrometry, and its (star, parameter) score."""
    distance = modulus_to_distance(vector[P.MODULUS])
    parallax = 1000 / distance
    parallax_width = parallax * np.exp(vector[P.LOG_DEPTH]) / distance
    centre = parallax + parallax_offset_error * vector[P.PARALLAX_OFFSET]
    scores = np.zeros((len(stars), len(vector)))
    log_parallax, by_centre, scores[:, P.LOG_DEPTH] = _evaluate_student(
        stars.astrometry[:, :1] - centre, stars.astrometry_variance[:, :1], parallax_width
    )
    scores[:, P.PARALLAX_OFFSET] = by_centre[:, 0] * parallax_offset_error
    scores[:, P.MODULUS] = -_LOG_DISTANCE_PER_MAG * (
        by_centre[:, 0] * parallax + 2 * scores[:, P.LOG_DEPTH]
    )
    motion = slice(P.PMRA, P.PMDEC + 1)
    log_motion, scores[:, motion], scores[:, P.LOG_MOTION_DISPERSION] = _evaluate_student(
        stars.astrometry[:, 1:] - vector[motion],
        stars.astrometry_variance[:, 1:],
        np.exp(vector[P.LOG_MOTION_DISPERSION]),
    )
    return log_parallax + log_motion, scores


def compute_log_odds(stars: ClusterStars, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log odds of membership given position and magnitude, and their (star, 6) gradient.

    The gradient is by the parameters from `X` to `ODDS_CURVATURE`. The likelihood is conditional
    on position, so neither the field's footprint nor its completeness has to be known.
    """
    radius = np.exp(vector[P.LOG_RADIUS])
    offset = (stars.position - vector[[P.X, P.Y]]) / radius
    profile = 1 + np.vecdot(offset, offset)
    powers = np.c_[np.ones(len(stars)), stars.brightness, stars.brightness**2]
    log_odds = powers @ vector[P.LOG_ODDS : P.ODDS_CURVATURE + 1] - 2 * np.log(profile)
    return log_odds, np.c_[4 * offset / (radius * profile[:, None]), 4 - 4 / profile, powers]


def _evaluate_student(
    residual: np.ndarray, noise: np.ndarray, width: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the log density of (star, dimension) residuals, 0 if they are NaN, and its scores.

    The scores are by the centre, and by the log of the intrinsic `width`.
    """
    dof, size = _DEGREES_OF_FREEDOM, residual.shape[1]
    is_measured, variance = np.isfinite(residual[:, 0]), noise + width**2
    residual = np.where(is_measured[:, None], residual, 0)
    standardised, ones = residual**2 / variance, np.ones(size)
    chi2 = standardised @ ones
    log_density = gammaln((dof + size) / 2) - gammaln(dof / 2) - size / 2 * np.log(dof * np.pi)
    log_density -= (np.log(variance) @ ones + (dof + size) * np.log1p(chi2 / dof)) / 2
    weight = ((dof + size) / (dof + chi2))[:, None]
    by_width = (weight * standardised - 1) * width**2 / variance @ ones
    return log_density * is_measured, weight * residual / variance, by_width * is_measured
