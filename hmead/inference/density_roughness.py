"""Empirical Bayes choice of how far the stellar density may vary from one bin to the next.

A smooth density cannot describe a member list, and the fit would explain the missing stars with
opaque dust. Independent terms for each bin remove that need. They also double the sampler's
dimension and can absorb errors of the stellar models, so they are added only where the Laplace
evidence supports them and most of the stars then lie at one distance.
"""

from dataclasses import replace

import numpy as np

from hmead.inference.field_data import MAX_DENSITY_ROUGHNESS
from hmead.inference.kernels.profile_prior import SCATTER_FLOOR_INDEX
from hmead.inference.posterior import ProfilePosterior

_ROUGHNESS_VALUES = (0.5, 1.0, 2.0, MAX_DENSITY_ROUGHNESS)  # prior widths of a bin's term
_MIN_LOG_BAYES_FACTOR = 3.0  # "strong" on the scale of Kass & Raftery (1995)
_MIN_PEAK_FRACTION, _PEAK_BIN_COUNT = 0.5, 3  # of the stars, within so many adjacent bins


def select_roughness(
    smooth: ProfilePosterior, mode: np.ndarray
) -> tuple[float, ProfilePosterior, np.ndarray, float] | None:
    """Return the roughness, the posterior, its mode and the log posterior there; None if smooth.

    The roughness rises while one Newton step from the current mode predicts a higher evidence.
    """
    roughness, posterior, log_posterior = 0.0, smooth, smooth(mode)[0]
    bin_terms = slice(SCATTER_FLOOR_INDEX - smooth.bin_count, SCATTER_FLOOR_INDEX)
    for trial_roughness in _ROUGHNESS_VALUES:
        basis = np.c_[smooth.prior.density_basis, trial_roughness * np.eye(smooth.bin_count)]
        trial = replace(smooth, prior=smooth.prior._replace(density_basis=basis))
        if roughness:
            start = mode.copy()
            start[bin_terms] *= roughness / trial_roughness
        else:
            start = np.insert(mode, SCATTER_FLOOR_INDEX, np.zeros(smooth.bin_count))
        gain = estimate_log_evidence(trial, start) - estimate_log_evidence(posterior, mode)
        if gain < (0 if roughness else _MIN_LOG_BAYES_FACTOR):
            break
        roughness, posterior = trial_roughness, trial
        log_posterior, mode = trial.find_mode(start)
    counts = posterior.compute_bin_moments(mode)[0]
    peak_count = np.convolve(counts, np.ones(_PEAK_BIN_COUNT)).max()
    if not roughness or peak_count < _MIN_PEAK_FRACTION * counts.sum():
        return None
    return roughness, posterior, mode, log_posterior


def estimate_log_evidence(posterior: ProfilePosterior, state: np.ndarray) -> float:
    """The Laplace approximation to the log evidence, from a quadratic expansion at `state`."""
    value, gradient = posterior(state)
    curvature = posterior.estimate_curvature(state)
    log_volume = np.linalg.slogdet(posterior.prior_precision)[1] - np.linalg.slogdet(curvature)[1]
    return value + (gradient @ np.linalg.solve(curvature, gradient) + log_volume) / 2
