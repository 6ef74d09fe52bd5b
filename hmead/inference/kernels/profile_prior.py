"""The state vector, and the prior that its piecewise-constant extinction profile puts on a star.

A state holds, in order: the log of each bin's increment in mean A; the coefficients of
`ProfilePrior.scatter_basis`; those of `ProfilePrior.density_basis`; the log of a floor on σ_A, at
`SCATTER_FLOOR_INDEX`; and the log odds of an outlier, at `OUTLIER_ODDS_INDEX`. All but the log
increments are scaled to standard normal priors.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hmead.inference.kernels.compilation import jit_helper, jit_kernel
from hmead.inference.kernels.simd import (
    LANE_COUNT,
    exp,
    load,
    store,
)
from hmead.inference.likelihood_grid import FIRST_LEVEL, LEVEL_STEP, LEVELS, SOFTENING

MAX_RELATIVE_SCATTER = 1.1  # of σ_A / A; a wider bin would absorb outliers
MIN_LOG_WIDTH = 0.6 * LEVEL_STEP  # the narrowest distribution that the levels resolve
WITHIN_BIN_VARIANCE_FACTOR = 0.25  # between 1/12 for evenly spread dust, and 1 for a thin cloud
# The floor's prior median, and its log's width.
_SCATTER_FLOOR_MAG, _SCATTER_FLOOR_LOG_ERROR = 0.025, 0.8
_TRUNCATION_SIGMAS = 4.2
# Subtracted, so that the truncated prior is continuous.
_DENSITY_AT_TRUNCATION = math.exp(-(_TRUNCATION_SIGMAS**2) / 2)
LEVEL_INDICES = np.arange(len(LEVELS) + LANE_COUNT, dtype=np.float32)
# The rows of `ProfileWorkspace.bins`. LEVEL_MEAN and LEVEL_SIGMA describe the distribution of A, in
# levels.
BIN_ROW_COUNT = 9
(
    MEAN,
    SCATTER,
    DENSITY,
    LEVEL_MEAN,
    LEVEL_SIGMA,
    _VARIANCE_DERIVATIVE,
    _VARIANCE,
    _RELATIVE_VARIANCE,
    SMOOTH_SCATTER,
) = range(BIN_ROW_COUNT)
SCATTER_FLOOR_INDEX, OUTLIER_ODDS_INDEX = -2, -1  # the last elements of a state


class ProfilePrior(NamedTuple):
    """The hyperparameters and bases that map a state to a profile."""

    # (bin,) log of the prior median of the increment in mean A, in mag
    log_median_increment: np.ndarray
    clumpiness: float  # prior standard deviation of a log increment
    scatter_logit: float  # prior median of logit(σ_A / A / MAX_RELATIVE_SCATTER)
    scatter_basis: np.ndarray  # (bin, component) of that logit
    density_basis: np.ndarray  # (bin, component) of the log stellar density


class DiscretisedPrior(NamedTuple):
    """A profile's prior on a star, by level. `ProfileWorkspace` starts with the same fields."""

    bins: np.ndarray  # (quantity, bin)
    window: np.ndarray  # (bin, first level | last level + 1)
    prior: np.ndarray  # (bin, power of z, level) the prior mass times a power of its z score

    @classmethod
    def allocate(cls, bin_count: int) -> DiscretisedPrior:
        prior = np.zeros((bin_count, 3, len(LEVEL_INDICES)), np.float32)
        return cls(np.zeros((BIN_ROW_COUNT, bin_count)), np.zeros((bin_count, 2), np.int64), prior)


@jit_helper
def _evaluate_basis(basis: np.ndarray, k: int, state: np.ndarray, first: int) -> float:
    """Return row `k` of `basis` times the coefficients that start at `state[first]`."""
    value = 0.0
    for j in range(basis.shape[1]):
        value += basis[k, j] * state[first + j]
    return value


@jit_helper
def compute_floor_variance(state: np.ndarray) -> float:
    return _SCATTER_FLOOR_MAG**2 * math.exp(
        2 * _SCATTER_FLOOR_LOG_ERROR * state[SCATTER_FLOOR_INDEX]
    )


@jit_helper
def unpack_state(profile_prior: ProfilePrior, state: np.ndarray, bins: np.ndarray) -> None:
    """Write each bin's mean A, σ_A / A and stellar density factor to `bins`.

    Two variances add to the smooth scatter. Dust inside a bin lies in front of only some of its
    stars, which adds a term proportional to the increments into and out of the bin. Model errors
    mimic extinction, which adds a floor; without it, they would be taken as evidence of dust.
    """
    bin_count, mean, increment = len(profile_prior.log_median_increment), 0.0, math.exp(state[0])
    floor_variance = compute_floor_variance(state)
    for k in range(bin_count):
        mean, next_increment = mean + increment, math.exp(state[k + 1]) * (k + 1 < bin_count)
        logit = profile_prior.scatter_logit + _evaluate_basis(
            profile_prior.scatter_basis, k, state, bin_count
        )
        smooth = MAX_RELATIVE_SCATTER / (1 + math.exp(-logit))
        scatter = math.sqrt(
            smooth**2
            + (WITHIN_BIN_VARIANCE_FACTOR * increment * next_increment + floor_variance) / mean**2
        )
        density = _evaluate_basis(
            profile_prior.density_basis, k, state, bin_count + profile_prior.scatter_basis.shape[1]
        )
        bins[MEAN, k], bins[SCATTER, k], bins[SMOOTH_SCATTER, k], increment = (
            mean,
            scatter,
            smooth,
            next_increment,
        )
        bins[DENSITY, k] = math.exp(density)


@jit_kernel
def unpack_states(profile_prior: ProfilePrior, states: np.ndarray, bins: np.ndarray) -> None:
    """Apply `unpack_state` to (draw, parameter) `states`, into (draw, row, bin) `bins`."""
    for n in range(len(states)):
        unpack_state(profile_prior, states[n], bins[n])


@jit_kernel
def discretise_prior(workspace: Any) -> None:
    """Discretise each bin's lognormal, as the moment-matched normal in ln(A + SOFTENING)."""
    bins = workspace.bins
    for k in range(bins.shape[1]):
        shifted = bins[MEAN, k] + SOFTENING
        relative_variance = (bins[SCATTER, k] * bins[MEAN, k] / shifted) ** 2
        variance = math.log1p(relative_variance)
        floored_variance = math.sqrt(variance**2 + MIN_LOG_WIDTH**4)
        width = math.sqrt(floored_variance) / LEVEL_STEP
        centre = (math.log(shifted) - floored_variance / 2 - FIRST_LEVEL) / LEVEL_STEP
        bins[LEVEL_SIGMA, k], bins[_VARIANCE, k], bins[_RELATIVE_VARIANCE, k] = (
            width,
            floored_variance,
            relative_variance,
        )
        bins[_VARIANCE_DERIVATIVE, k], bins[LEVEL_MEAN, k] = variance / floored_variance, centre
        # The comparisons give an empty window for an infinite or NaN state.
        first, last = (
            centre - _TRUNCATION_SIGMAS * width + 1,
            centre + _TRUNCATION_SIGMAS * width + 1,
        )
        workspace.window[k, 0] = int(min(first, len(LEVELS))) if first > 0 else 0
        workspace.window[k, 1] = int(min(last, len(LEVELS))) if last > 0 else 0
        normalisation = bins[DENSITY, k] / (math.sqrt(2 * math.pi) * width)
        for level in range(workspace.window[k, 0], workspace.window[k, 1], LANE_COUNT):
            z = (load(LEVEL_INDICES, (level,)) - centre) * (1 / width)
            mass = normalisation * exp(-0.5 * z * z)
            store(workspace.prior, (k, 0, level), mass - normalisation * _DENSITY_AT_TRUNCATION)
            store(workspace.prior, (k, 1, level), mass * z)
            store(workspace.prior, (k, 2, level), mass * z * z)


@jit_helper
def backpropagate_gradient(
    profile_prior: ProfilePrior, state: np.ndarray, workspace: Any, gradient: np.ndarray
) -> None:
    """Backpropagate `workspace.moment_adjoint` to the state, and add it to `gradient`."""
    bins, bin_count, d_mean = workspace.bins, len(profile_prior.log_median_increment), 0.0
    scatter_component_count, floor_variance = (
        profile_prior.scatter_basis.shape[1],
        compute_floor_variance(state),
    )
    for k in range(bin_count - 1, -1, -1):
        zeroth_moment, first_moment, second_moment = (
            workspace.moment_adjoint[k, 0],
            workspace.moment_adjoint[k, 1],
            workspace.moment_adjoint[k, 2],
        )
        d_centre = first_moment / (bins[LEVEL_SIGMA, k] * LEVEL_STEP)
        d_variance = (
            ((second_moment - zeroth_moment) / bins[_VARIANCE, k] - d_centre)
            / 2
            * bins[_VARIANCE_DERIVATIVE, k]
        )
        d_scatter = 2 * d_variance * bins[_RELATIVE_VARIANCE, k] / (1 + bins[_RELATIVE_VARIANCE, k])
        d_smooth = d_scatter * (bins[SMOOTH_SCATTER, k] / bins[SCATTER, k]) ** 2
        d_mean += (d_centre - d_scatter) / (bins[MEAN, k] + SOFTENING) + d_smooth / bins[MEAN, k]
        gradient[k] += d_mean * (bins[MEAN, k] - (bins[MEAN, k - 1] if k else 0.0))
        d_floor = d_scatter * floor_variance / (bins[SCATTER, k] * bins[MEAN, k]) ** 2
        gradient[SCATTER_FLOOR_INDEX] += d_floor * _SCATTER_FLOOR_LOG_ERROR
        gradient[k] += (d_scatter - d_smooth - d_floor) / 2
        gradient[k + 1] += (d_scatter - d_smooth - d_floor) / 2
        d_smooth *= 1 - bins[SMOOTH_SCATTER, k] / MAX_RELATIVE_SCATTER
        for j in range(scatter_component_count):
            gradient[bin_count + j] += d_smooth * profile_prior.scatter_basis[k, j]
        for j in range(profile_prior.density_basis.shape[1]):
            gradient[bin_count + scatter_component_count + j] += (
                zeroth_moment * profile_prior.density_basis[k, j]
            )
