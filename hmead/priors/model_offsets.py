"""The prior on the systematic errors of the stellar models, which are nuisance parameters.

Each band has `OFFSET_KIND_COUNT` offsets that all stars share: a zero point; one for each interval
of `COOL_TEFFS`, since the models' colours are less accurate for cool stars; and one per unit of A,
for the error of the reddening law.
"""

import numpy as np

from hmead.models.grid import StellarGrid
from hmead.priors.parameters import Priors

COOL_TEFFS = (4600, 4100, 3700, 3350, 2900)  # K
OFFSET_KIND_COUNT = len(COOL_TEFFS) + 1
# With the default law_error this is 1% in a band's extinction, a passband shift of about 50 Å.
_PASSBAND_ERROR = 0.15
# The intervals in K across which a cluster's sequence may drift from the models, away from the Sun.
_WARM_TEFF_INTERVALS = ((5800, 4600), (5800, 7500), (7500, 12_000))
_GREY_ERROR_RATIO = 2.0  # the error common to all bands, over a single band's independent error


def compute_offset_patterns(log_teff: np.ndarray) -> np.ndarray:
    """Return each type's coefficient on every kind of offset but the reddening law's.

    Returns
    -------
    ndarray, shape (OFFSET_KIND_COUNT - 1, type)
        Ones for the zero point, then a ramp from 0 to 1 across each interval of `COOL_TEFFS`.
    """
    knots = np.log10(COOL_TEFFS)[:, None]
    ramps = np.clip((log_teff - knots[:-1]) / np.diff(knots, axis=0), 0, 1)
    return np.vstack([np.ones_like(log_teff), ramps])


def build_offset_basis(priors: Priors, grid: StellarGrid) -> np.ndarray:
    """Return a square root of the prior covariance between bands, for each kind of offset.

    A colour band's offsets are the same linear combination of real bands as its magnitude.

    Returns
    -------
    ndarray, shape (OFFSET_KIND_COUNT, band, band)
        ``basis[kind] @ z`` is the offsets in mag, for standard normal ``z``.
    """
    weights = grid.band_weights
    band_count, real_band_count = weights.shape
    # The symmetric square root of I + ratio² 11ᵀ. The grey term is the models' luminosity error.
    grey_term = (np.sqrt(1 + real_band_count * _GREY_ERROR_RATIO**2) - 1) / real_band_count
    unit_basis = weights @ (np.eye(real_band_count) + grey_term)
    errors = [priors.zero_point_error] + [priors.cool_star_error] * (len(COOL_TEFFS) - 1)
    basis = np.array([*(error * unit_basis for error in errors), _build_law_basis(priors, grid)])
    if band_count == real_band_count:
        return basis
    return _compute_square_factor(basis)


def compute_isochrone_patterns(log_teff: np.ndarray) -> np.ndarray:
    """Return `compute_offset_patterns`, followed by a ramp across each interval of warmer stars.

    A cluster's sequence is narrow enough to show errors in the models that a field averages out.
    """
    start, end = np.log10(_WARM_TEFF_INTERVALS).T[..., None]
    ramps = np.clip((log_teff - start) / (end - start), 0, 1)
    return np.vstack([compute_offset_patterns(log_teff), ramps])


def build_isochrone_basis(
    priors: Priors, grid: StellarGrid, inverse_r_error: float = 0.0
) -> np.ndarray:
    """Return `build_offset_basis` for `compute_isochrone_patterns` and then the reddening law.

    Each ramp of the warmer stars has the prior of a zero point. `inverse_r_error` is the prior
    width of 1/R, if R is free.
    """
    basis = build_offset_basis(priors, grid)
    if inverse_r_error:
        basis[-1] = _compute_square_factor(np.c_[basis[-1], inverse_r_error * grid.r_slope.mean(0)])
    return basis[[*range(OFFSET_KIND_COUNT - 1), *[0] * len(_WARM_TEFF_INTERVALS), -1]]


def _compute_square_factor(factor: np.ndarray) -> np.ndarray:
    """Return U S Uᵀ, which is square and has the same covariance as `factor`, U S Vᵀ."""
    vectors, singular_values, _ = np.linalg.svd(factor, full_matrices=False)
    return vectors * singular_values[..., None, :] @ vectors.mT


def _build_law_basis(priors: Priors, grid: StellarGrid) -> np.ndarray:
    """Return the (band, real band) factor of the covariance of the bands' extinction slopes."""
    # Laws agree where the slope is 1 (6250 Å) or 0, so only the passband's error remains there.
    real_slope = grid.mean_slope
    errors = priors.law_error * real_slope * np.hypot(1 - real_slope, _PASSBAND_ERROR)
    basis = grid.band_weights @ np.diag(errors)
    # Project out the mode that scales all colour excesses together. It is degenerate with the scale
    # of A, so any small misspecification of the priors would determine it.
    slope = grid.band_weights @ real_slope
    scale_mode = np.atleast_2d(slope - slope.mean()) @ basis
    return basis - basis @ np.linalg.pinv(scale_mode) @ scale_mode
