"""The layout of a cluster's parameter vector, and its prior."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from hmead.models.coeval import DISC_VARIABILITY, FEH_RANGE, LOG_AGE_RANGE, LOG_TEFF_SCALE_ERROR
from hmead.priors.galaxy import KM_S_PER_AU_YR, Sightline, modulus_to_distance

_FEH_SCATTER = 0.1  # dex, of open clusters about the disc's radial gradient
# Below this fraction of its prior median, the error floor would let details that the models lack
# decide the fit.
_MIN_FLOOR_RATIO = 2 / 3
_DEPTH = 3.0  # pc; a typical standard deviation of the members' distances
_VELOCITY_DISPERSION = 0.6  # km/s
_MIN_MOTION_DISPERSION = 0.04  # mas/yr; the errors that the quoted ones leave out


class Parameter(IntEnum):
    """Indices into the vector. The models' offsets follow, each with a standard normal prior."""

    MODULUS = 0
    PARALLAX_OFFSET = 1  # in units of its prior width
    LOG_DEPTH = 2  # pc
    PMRA = 3
    PMDEC = 4
    LOG_MOTION_DISPERSION = 5  # mas/yr
    X = 6  # the centre in degrees, in the tangent plane
    Y = 7
    LOG_RADIUS = 8  # degrees, of the Plummer profile
    LOG_ODDS = 9  # of membership, at the centre and at the median magnitude
    ODDS_SLOPE = 10  # its polynomial coefficients in the standardised magnitude
    ODDS_CURVATURE = 11
    # The parameters below affect only the photometry.
    LOG_AGE = 12  # base 10, in years
    FEH = 13
    LOG_TEFF_SHIFT = 14  # held at 0, with its whole prior in the errors
    EXTINCTION = 15  # the members' mean A
    LOG_EXTINCTION_WIDTH = 16  # of ln(A + 0.5)
    LOG_LUMINOSITY_SCATTER = 17  # mag
    LOG_AGE_SPREAD = 18  # Myr
    BINARY_LOGIT = 19  # of a companion with a mass ratio above 0.3
    DISC_LOGIT = 20  # relative to the fraction of discs that is usual at the cluster's age
    OUTLIER_LOGIT = 21
    LOG_ERROR_FLOOR = 22  # mag
    LOG_VARIABILITY = 23  # mag; of a star with a disc, between the epochs of its bands


ASTROMETRIC_COUNT = int(Parameter.LOG_AGE)


class ClusterPrior(NamedTuple):
    """Independent normal distributions, truncated to bounds. Arrays have shape (parameter,)."""

    mean: np.ndarray
    width: np.ndarray
    max_step: np.ndarray  # of one iteration of the optimiser
    low: np.ndarray
    high: np.ndarray


def build_prior(
    seed: np.ndarray, field_radius: float, sightline: Sightline, offset_count: int
) -> ClusterPrior:
    """Return the prior of a cluster near `seed`, a vector with at least the astrometric part."""
    P, priors = Parameter, sightline.priors
    distance = modulus_to_distance(seed[[P.MODULUS]])
    motion = _VELOCITY_DISPERSION * 1000 / distance[0] / KM_S_PER_AU_YR
    # Each is the mean, the width and the maximum step, and optionally the bounds.
    rows = {
        P.MODULUS: (seed[P.MODULUS], 3, 0.3, 1, 18),
        P.PARALLAX_OFFSET: (0, 1, 2),
        P.LOG_DEPTH: (np.log(_DEPTH), 0.6, 1),
        P.PMRA: (seed[P.PMRA], 10, 1),
        P.PMDEC: (seed[P.PMDEC], 10, 1),
        P.LOG_MOTION_DISPERSION: (np.log(np.hypot(motion, _MIN_MOTION_DISPERSION)), 0.6, 1),
        P.X: (0, field_radius, field_radius / 4),
        P.Y: (0, field_radius, field_radius / 4),
        P.LOG_RADIUS: (np.log(field_radius / 2), 1.2, 0.7),
        P.LOG_ODDS: (0, 4, 2),
        P.ODDS_SLOPE: (0, 0.7, 1),
        P.ODDS_CURVATURE: (0, 0.2, 0.5),
        P.LOG_AGE: (8.3, 2, 0.2, *LOG_AGE_RANGE),
        P.FEH: (sightline.compute_mean_metallicity(distance)[0], _FEH_SCATTER, 0.15, *FEH_RANGE),
        P.LOG_TEFF_SHIFT: (0, LOG_TEFF_SCALE_ERROR, 0.01),
        P.EXTINCTION: (1, 10, 0.5, -0.3, 50),
        P.LOG_EXTINCTION_WIDTH: (np.log(0.08), 0.9, 0.7, -6, 0),
        P.LOG_LUMINOSITY_SCATTER: (np.log(0.04), 0.6, 0.7, -6, np.log(0.2)),
        P.LOG_AGE_SPREAD: (np.log(2), 0.7, 1),
        P.BINARY_LOGIT: (logit(np.clip(0.7 * priors.binary_fraction, 1e-3, 1)), 0.6, 1),
        P.DISC_LOGIT: (0, 1, 1),
        P.OUTLIER_LOGIT: (-4, 1, 1),
        P.LOG_ERROR_FLOOR: (
            np.log(priors.error_floor),
            priors.error_floor_freedom + 1e-3,
            0.7,
            np.log(_MIN_FLOOR_RATIO * priors.error_floor),
            0,
        ),
        P.LOG_VARIABILITY: (np.log(DISC_VARIABILITY), 0.5, 0.7),
    }
    all_rows = [*rows.values(), *[(0, 1, 2)] * offset_count]
    table = [(*row, -np.inf, np.inf)[:5] for row in all_rows]
    return ClusterPrior(*np.array(table, float).T)
