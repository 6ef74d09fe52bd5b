"""The outlier component of the mixture model: the density of an outlier's data."""

import numpy as np
from scipy.special import expit, gammaln

from hmead.inference.kernels.star_model import NO_ROLE
from hmead.inference.likelihood_grid import compute_parallax_sigma
from hmead.inference.observations import Observations
from hmead.inference.selection import SelectionFunction, build_detection_curves

_LABEL_SIGMA = np.array([0.1, 0.8, 0.4])  # of log Teff, log g and [Fe/H] among all stars
_DEGREES_OF_FREEDOM = 3
_PARALLAX_WIDTH = 2.0  # in errors
_COLOUR_SIGMA = 0.15  # mag; added to each band's scatter in the field


def compute_outlier_log_density(
    selection_function: SelectionFunction,
    stars: Observations,
    colours: np.ndarray,
    rank: np.ndarray,
    predicted_mag: np.ndarray,
) -> np.ndarray:
    """Return each star's (star,) log density as an outlier, given its anchor magnitude.

    The (star, band) `colours`, relative to the field's medians, follow a broad multivariate
    Student's t. Non-detections are evaluated at `predicted_mag`. `rank` (star,) indexes each star's
    anchor band.
    """
    free = np.isfinite(colours) & (np.argsort(selection_function.anchors) != rank[:, None])
    log_density = _compute_colour_log_density(colours, free, colours)

    curves = build_detection_curves(selection_function)[
        stars.role, np.arange(predicted_mag.shape[1])
    ]
    peak_completeness, bright, faint, width = np.moveaxis(curves, -1, 0)
    p_detected = (
        peak_completeness
        * expit((predicted_mag - bright) / width)
        * expit((faint - predicted_mag) / width)
    )
    log_density += (np.log1p(-p_detected) * (stars.role != NO_ROLE)).sum(1)

    # A star's own term for its spectrum is exp(-χ²/2) alone, so its normalisation enters here.
    if stars.label_weight.any():
        log_density -= np.linalg.slogdet(np.eye(3) + stars.label_weight * _LABEL_SIGMA**2)[1] / 2
    return log_density


def compute_conditional_log_density(
    mag: np.ndarray, anchor: np.ndarray, rows: np.ndarray, is_kept: np.ndarray
) -> np.ndarray:
    """Return an outlier's log density of `mag[rows]`, given its entries where `is_kept`.

    `mag` (star, band) and the (star,) `anchor` bands are those of the whole field.
    """
    colours = mag - mag[np.arange(len(mag)), anchor, None]
    colours -= np.ma.median(np.ma.masked_invalid(colours), 0).filled(0)
    free = np.isfinite(colours[rows]) & (np.arange(mag.shape[1]) != anchor[rows, None])
    joint, marginal = (
        _compute_colour_log_density(colours[rows], mask, colours) for mask in (free, free & is_kept)
    )
    return joint - marginal


def _compute_colour_log_density(
    colours: np.ndarray, free: np.ndarray, field_colours: np.ndarray
) -> np.ndarray:
    """Return the (star,) log density of the `free` entries of (star, band) `colours`."""
    dof = _DEGREES_OF_FREEDOM
    low, high = np.quantile(np.nan_to_num(field_colours), [0.01, 0.99], axis=0)
    winsorised = np.clip(np.nan_to_num(field_colours), low, high)
    covariance = winsorised.T @ winsorised / len(winsorised) + _COLOUR_SIGMA**2 * (
        np.eye(colours.shape[1]) + 1
    )
    _, first, pattern = np.unique(
        free @ 2.0 ** np.arange(free.shape[1]), return_index=True, return_inverse=True
    )
    log_density = np.empty(len(colours))
    for p, bands in enumerate(free[first]):
        shape, x, n = covariance[np.ix_(bands, bands)], colours[pattern == p][:, bands], bands.sum()
        mahalanobis_squared = (x @ np.linalg.inv(shape) * x).sum(1)
        log_normalisation = gammaln((dof + n) / 2) - gammaln(dof / 2) - n / 2 * np.log(dof * np.pi)
        log_normalisation -= np.linalg.slogdet(shape)[1] / 2
        log_density[pattern == p] = log_normalisation - (dof + n) / 2 * np.log1p(
            mahalanobis_squared / dof
        )
    return log_density


def compute_parallax_log_density(stars: Observations) -> np.ndarray:
    """Return the (star,) log density of an outlier's parallax in a member list; 0 without one.

    It is a Cauchy distribution about the median parallax, over the normalisation that an inlier's
    exp(-χ²/2) omits.
    """
    width = _PARALLAX_WIDTH * compute_parallax_sigma(stars.parallax, stars.parallax_err)
    z = (stars.parallax - np.nanmedian(stars.parallax)) / width
    return np.nan_to_num(np.log(np.sqrt(2 / np.pi) / (_PARALLAX_WIDTH * (1 + z**2))))
