"""Delayed-acceptance Hamiltonian Monte Carlo (Christen & Fox 2005; Liu 2001).

A palindromic sequence of HMC and Metropolis updates targets the surrogate posterior q. Its end
point x′ is accepted with probability min(1, p(x′) q(x) / (p(x) q(x′))), where p is the exact
posterior, which is therefore invariant.
"""

import math
from typing import NamedTuple

import numpy as np

from hmead.inference.kernels.compilation import jit_helper, jit_kernel
from hmead.inference.kernels.profile_likelihood import (
    ProfileData,
    ProfileWorkspace,
    compute_log_likelihood,
)
from hmead.inference.kernels.profile_prior import ProfilePrior
from hmead.inference.likelihood_grid import SOFTENING

_TARGET_ACCEPTANCE = 0.8
# The rows of the `scratch` array.
SCRATCH_ROW_COUNT = 8
_PROPOSAL, _TRIAL, _GRADIENT, _X, _LOG_FRACTION, _MOMENTUM, _SELECTION, _DEVIATION = range(
    SCRATCH_ROW_COUNT
)
_SMALL_STEP_PROBABILITY, _SMALL_STEP_FACTOR = 0.15, 0.3
_MIN_STEP_FACTOR, _STEP_JITTER = 0.7, 0.5  # the usual step size is uniform from 0.7 to 1.2 times
_DIVERGENCE_THRESHOLD = -1000  # change in log density at which a trajectory is rejected
_LOG_RATIO_PROPOSAL_WIDTH = 8  # of the uniform proposal in an increment exchange
_JUMP_PROBABILITY = 0.35  # where there are several modes


class HmcMetric(NamedTuple):
    """The sampling coordinates x and the mass matrix in them, with the state's Gaussian prior.

    x replaces the log increments by the log of their total and a binary tree of log ratios. The
    data constrain sums of increments, which are curved ridges in the log increments but nearly
    linear in x. The transformation has a Jacobian of 1.
    """

    splits: np.ndarray  # (split, first bin | first bin of the far part), in pre-order
    inverse_mass_cholesky: np.ndarray  # a square root L of the inverse mass matrix, L Lᵀ
    cholesky_transposed: np.ndarray
    mode_centres: np.ndarray  # (mode, parameter) in x; often empty
    # (mode, bin + 1) linear functions of ln(A + SOFTENING) and 1. A state's mode has the largest.
    mode_discriminants: np.ndarray
    exchange_weights: np.ndarray  # (bin,) see `propose_increment_exchange`
    prior_mean: np.ndarray
    prior_precision: np.ndarray


class HmcSchedule(NamedTuple):
    """The updates that make up one draw."""

    trajectory_count: int
    metropolis_step_count: int  # before and after each trajectory
    # of the second-stage test; below 1, any gain in density is accepted too
    inverse_temperature: float
    trajectory_length: float  # mean integration time
    max_leapfrog_steps: int
    adaptation_rate: float  # of the log step size


Target = tuple[ProfilePrior, ProfileData, ProfileWorkspace, HmcMetric]


@jit_helper
def _add_product(target: np.ndarray, scale: float, matrix: np.ndarray, vector: np.ndarray) -> None:
    """Add `scale` × `matrix` @ `vector` to `target`."""
    for i in range(len(target)):
        product = 0.0
        for j in range(len(vector)):
            product += matrix[i, j] * vector[j]
        target[i] += scale * product


@jit_helper
def _copy_vector(source: np.ndarray, target: np.ndarray) -> None:
    for j in range(len(target)):
        target[j] = source[j]


@jit_helper
def _compute_log_density(
    target: Target, scratch: np.ndarray, state: np.ndarray, with_gradient: bool
) -> float:
    """Return the log posterior. If `with_gradient`, write its gradient to `scratch[_GRADIENT]`."""
    (profile_prior, data, workspace, metric), gradient, deviation = (
        target,
        scratch[_GRADIENT],
        scratch[_DEVIATION],
    )
    log_density = compute_log_likelihood(
        profile_prior, data, workspace, state, gradient[: len(state) if with_gradient else 0]
    )
    for j in range(len(state)):
        deviation[j] = state[j] - metric.prior_mean[j]
    for i in range(len(state)):
        prior_term = 0.0
        for j in range(len(state)):
            prior_term += metric.prior_precision[i, j] * deviation[j]
        log_density, gradient[i] = (
            log_density - deviation[i] * prior_term / 2,
            gradient[i] - prior_term,
        )
    return log_density


@jit_helper
def _compute_log_sigmoid(log_ratio: float) -> float:
    return min(log_ratio, 0.0) - math.log1p(math.exp(-abs(log_ratio)))


@jit_helper
def _compute_transformed_density(target: Target, scratch: np.ndarray) -> float:
    """Return the log posterior at `scratch[_X]`, and write its gradient with respect to x.

    The corresponding state is left in `scratch[_TRIAL]`.
    """
    splits, state, gradient, log_fraction = (
        target[3].splits,
        scratch[_TRIAL],
        scratch[_GRADIENT],
        scratch[_LOG_FRACTION],
    )
    _copy_vector(scratch[_X], state)
    for n in range(len(splits)):
        near, far = splits[n, 0], splits[n, 1]
        log_fraction[far] = _compute_log_sigmoid(state[far])
        state[near] += log_fraction[far]
        state[far] = state[near] - state[far]
    log_density = _compute_log_density(target, scratch, state, np.bool_(True))
    for n in range(len(splits) - 1, -1, -1):
        near, far = splits[n, 0], splits[n, 1]
        gradient_sum = gradient[near] + gradient[far]
        gradient[near], gradient[far] = (
            gradient_sum,
            gradient[near] - math.exp(log_fraction[far]) * gradient_sum,
        )
    return log_density


@jit_helper
def _transform_proposal(metric: HmcMetric, scratch: np.ndarray) -> None:
    """Transform the state `scratch[_PROPOSAL]` to `scratch[_X]`."""
    x = scratch[_X]
    _copy_vector(scratch[_PROPOSAL], x)
    for n in range(len(metric.splits) - 1, -1, -1):
        near, far = metric.splits[n, 0], metric.splits[n, 1]
        x[far] = x[near] - x[far]
        x[near] -= _compute_log_sigmoid(x[far])


@jit_helper
def _run_trajectory(
    target: Target, scratch: np.ndarray, schedule: HmcSchedule, step_size: float
) -> tuple[float, float]:
    """Update `scratch[_PROPOSAL]` by one leapfrog trajectory (Neal 2011).

    The length and the step size are jittered. Returns the acceptance probability, and the new
    log density.
    """
    metric, x, momentum = target[3], scratch[_X], scratch[_MOMENTUM]
    _transform_proposal(metric, scratch)
    log_acceptance = 0.0
    for j in range(len(x)):
        momentum[j] = np.random.standard_normal()
        log_acceptance += momentum[j] ** 2 / 2
    leapfrog_step_count = min(
        int(schedule.trajectory_length * (0.5 + np.random.random()) / step_size) + 1,
        schedule.max_leapfrog_steps,
    )
    # An occasional small step size takes a chain through regions of high curvature.
    step_size *= (
        _SMALL_STEP_FACTOR
        if np.random.random() < _SMALL_STEP_PROBABILITY
        else _MIN_STEP_FACTOR + _STEP_JITTER * np.random.random()
    )
    initial_density = log_density = 0.0
    for n in range(leapfrog_step_count + 1):
        log_density = _compute_transformed_density(target, scratch)
        initial_density = initial_density if n else log_density
        if not log_density - initial_density > _DIVERGENCE_THRESHOLD:
            return 0.0, initial_density
        momentum_step = step_size / 2 if n == 0 or n == leapfrog_step_count else step_size
        _add_product(momentum, momentum_step, metric.cholesky_transposed, scratch[_GRADIENT])
        _add_product(x, step_size, metric.inverse_mass_cholesky, momentum)
    log_acceptance += log_density - initial_density
    for j in range(len(x)):
        log_acceptance -= momentum[j] ** 2 / 2
    acceptance = (
        math.exp(min(log_acceptance, 0.0)) if log_acceptance > _DIVERGENCE_THRESHOLD else 0.0
    )
    if np.random.random() < acceptance:
        _copy_vector(scratch[_TRIAL], scratch[_PROPOSAL])
        return acceptance, log_density
    return acceptance, initial_density


@jit_helper
def _compute_selection_probabilities(
    state: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Write each bin's probability of starting an exchange, which is highest at a cloud."""
    mean, total = SOFTENING, 0.0
    for k in range(len(weights)):
        increment = math.exp(state[k])
        mean += increment
        out[k] = weights[k] * (increment / mean) ** 2
        total += out[k]
    for k in range(len(weights)):
        out[k] /= total


@jit_helper
def propose_increment_exchange(
    state: np.ndarray, weights: np.ndarray, scratch: np.ndarray
) -> float:
    """Redistribute the summed increments of two bins, usually adjacent, in `state`.

    The first is chosen in proportion to the (bin,) `weights` times its squared relative increment.
    Returns the log of the Hastings ratio, which is -inf if the second is out of range.
    """
    _compute_selection_probabilities(state, weights, scratch)
    remainder, source = np.random.random() - scratch[0], 0
    while remainder > 0 and source < len(weights) - 1:
        source += 1
        remainder -= scratch[source]
    separation = int(min(1 / math.sqrt(np.random.random() + 1e-9), len(weights)))
    sink = source + separation if np.random.random() < 0.5 else source - separation
    if not 0 <= sink < len(weights):
        return -math.inf
    forward_probability = scratch[source] + scratch[sink]
    log_ratio = float(state[source] - state[sink])
    log_total = state[source] - _compute_log_sigmoid(log_ratio)
    log_ratio = (
        -log_ratio
        if np.random.random() < 0.5
        else log_ratio + _LOG_RATIO_PROPOSAL_WIDTH * (np.random.random() - 0.5)
    )
    state[source] = log_total + _compute_log_sigmoid(log_ratio)
    state[sink] = state[source] - log_ratio
    _compute_selection_probabilities(state, weights, scratch)
    return math.log((scratch[source] + scratch[sink]) / forward_probability)


@jit_helper
def _classify_state(discriminants: np.ndarray, state: np.ndarray, features: np.ndarray) -> int:
    """Return the index of the mode to which `state` belongs. `features` is scratch."""
    bin_count, mean = discriminants.shape[1] - 1, SOFTENING
    for k in range(bin_count):
        mean += math.exp(state[k])
        features[k] = math.log(mean)
    best_mode, best_score = 0, -math.inf
    for mode in range(len(discriminants)):
        score = discriminants[mode, bin_count]
        for k in range(bin_count):
            score += discriminants[mode, k] * features[k]
        if score > best_score:
            best_mode, best_score = mode, score
    return best_mode


@jit_helper
def _run_metropolis_steps(
    target: Target, scratch: np.ndarray, count: int, log_density: float
) -> float:
    """Update `scratch[_PROPOSAL]`, of `log_density`, by increment exchanges or mode jumps.

    Returns its new log density.
    """
    state, trial, metric = scratch[_PROPOSAL], scratch[_TRIAL], target[3]
    centres = metric.mode_centres
    for _ in range(count):
        if len(centres) > 1 and np.random.random() < _JUMP_PROBABILITY:
            source = _classify_state(metric.mode_discriminants, state, scratch[_SELECTION])
            sink = (source + 1 + int(np.random.random() * (len(centres) - 1))) % len(centres)
            _transform_proposal(metric, scratch)
            for j in range(len(state)):
                scratch[_X, j] += centres[sink, j] - centres[source, j]
            log_hastings, proposed_density = 0.0, _compute_transformed_density(target, scratch)
            if _classify_state(metric.mode_discriminants, trial, scratch[_SELECTION]) != sink:
                continue  # no jump leads back
        else:
            _copy_vector(state, trial)
            log_hastings = propose_increment_exchange(
                trial, metric.exchange_weights, scratch[_SELECTION]
            )
            if log_hastings == -math.inf:
                continue
            proposed_density = _compute_log_density(target, scratch, trial, np.bool_(False))
        if math.log(np.random.random()) < proposed_density - log_density + log_hastings:
            log_density = proposed_density
            _copy_vector(trial, state)
    return log_density


@jit_kernel
def run_hmc_chain(
    exact: Target,
    surrogate: Target,
    schedule: HmcSchedule,
    scratch: np.ndarray,
    seed: int,
    start: tuple,
    draws: np.ndarray,
) -> tuple[float, float]:
    """Fill `draws[1:]`, shaped (draw, parameter), with the states that follow `draws[0]`.

    `start` holds the step size and the first state's log posterior. Returns the same for the last.
    """
    np.random.seed(seed)
    (step_size, log_posterior), state, without_gradient = start, scratch[_PROPOSAL], np.bool_(False)
    surrogate_error = log_posterior - _compute_log_density(
        surrogate, scratch, draws[0], without_gradient
    )
    for n in range(1, len(draws)):
        _copy_vector(draws[n - 1], state)
        # The sequence of updates is a palindrome, so the proposal is reversible.
        surrogate_density = _run_metropolis_steps(
            surrogate, scratch, schedule.metropolis_step_count, log_posterior - surrogate_error
        )
        for _ in range(schedule.trajectory_count):
            acceptance, surrogate_density = _run_trajectory(surrogate, scratch, schedule, step_size)
            step_size *= math.exp(schedule.adaptation_rate * (acceptance - _TARGET_ACCEPTANCE))
            surrogate_density = _run_metropolis_steps(
                surrogate, scratch, schedule.metropolis_step_count, surrogate_density
            )
        exact_density = _compute_log_density(exact, scratch, state, without_gradient)
        accepted = math.log(np.random.random()) < schedule.inverse_temperature * (
            exact_density - surrogate_density - surrogate_error
        )
        accepted |= schedule.inverse_temperature < 1 and exact_density > log_posterior
        if accepted:
            log_posterior, surrogate_error = exact_density, exact_density - surrogate_density
        _copy_vector(state if accepted else draws[n - 1], draws[n])
    return step_size, log_posterior
