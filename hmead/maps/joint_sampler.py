"""Metropolis-within-Gibbs sampling of the dust of many sightlines together.

A *layer* is one distance bin of all the sightlines. Its log increments in A, relative to the smooth
disc, are ``mean + amplitude * process``, where the process is a `SpatialPrior` with Student's t
innovations. Each layer has its own mean, amplitude and correlation length, under a common
hyperprior. Centred and non-centred moves alternate (Yu & Meng 2011), since the stars constrain some
layers tightly and others not at all.
"""

import math
from typing import NamedTuple

import numpy as np

from hmead.inference.kernels.compilation import jit_helper, jit_inline, jit_kernel
from hmead.maps.spatial_prior import SpatialPrior

DEGREES_OF_FREEDOM = 3  # of the innovations; heavy tails allow sharp edges on the sky
_TAIL_POWER = (DEGREES_OF_FREEDOM + 1) // 2
# An exponential cutoff on each increment, in mag, without which its prior would have no mean.
INCREMENT_CUTOFF = 5.0
MEAN, LOG_AMPLITUDE, LENGTH_INDEX = range(3)  # the hyperparameters of a layer
_INNOVATION, _LOG_RATIO, _INCREMENT = range(3)  # the rows of `_State.layers`
_SHIFT, _SCALE, _CHANGE_LENGTH, _REDRAW, _TRANSFER, _SWAP = range(6)
_LAYER_MOVES = (_SHIFT, _SCALE, _CHANGE_LENGTH, _REDRAW, _REDRAW, _TRANSFER, _SWAP)
_LOG_STEP_RANGE = 3.5  # a step's size is log-uniform over this range
_MAX_PARTNER_OFFSET = 3  # in bins, between two layers that exchange dust


class JointModel(NamedTuple):
    """The log likelihood ``-|design.T @ increments - target|² / 2`` and the hyperprior."""

    design: np.ndarray  # (bin, rank, sightline) per mag
    target: np.ndarray  # (rank, sightline)
    log_disc_increments: np.ndarray  # (bin, sightline)
    layer_widths: np.ndarray  # (hyperparameter,) of the layers about their centre
    centre_means: np.ndarray  # (hyperparameter,) the prior of that centre
    centre_widths: np.ndarray


class _State(NamedTuple):
    layers: np.ndarray  # (bin, row, sightline)
    hyperparameters: np.ndarray  # (bin, hyperparameter)
    centre: np.ndarray  # (hyperparameter,)
    residuals: np.ndarray  # (rank, sightline)


@jit_inline
def _is_accepted(log_ratio: float) -> bool:
    return log_ratio > 0 or np.random.random() < math.exp(log_ratio)


@jit_inline
def _draw_step(scale: float) -> float:
    uniform = 2 * np.random.random() - 1
    return math.copysign(scale * math.exp(-_LOG_STEP_RANGE * abs(uniform)), uniform)


@jit_inline
def _draw_partner(k: int, bin_count: int) -> int:
    """Return a layer just behind layer `k`, or `k` if there is none."""
    partner = k + 1 + int(_MAX_PARTNER_OFFSET * np.random.random() ** 3)
    return partner if partner < bin_count else k


@jit_inline
def _compute_transfer(first: float, second: float, step: float) -> float:
    """Return the change in log `second` that keeps their sum, if their log ratio gains `step`."""
    return math.log((first + second) / (first * math.exp(step) + second))


@jit_helper
def _compute_log_hyperprior(model: JointModel, centre: np.ndarray, values: np.ndarray) -> float:
    total = 0.0
    for index in range(len(values)):
        total -= ((values[index] - centre[index]) / model.layer_widths[index]) ** 2 / 2
    return total


@jit_helper
def _compute_innovations(
    prior: SpatialPrior, hyperparameters: np.ndarray, values: np.ndarray, out: np.ndarray
) -> float:
    """Write the innovations of a layer's log ratios `values`, and return their log density."""
    mean, log_amplitude = hyperparameters[MEAN], hyperparameters[LOG_AMPLITUDE]
    length, amplitude = int(hyperparameters[LENGTH_INDEX]), math.exp(log_amplitude)
    parents, coefficients, widths = prior.parents, prior.coefficients[length], prior.widths[length]
    log_density, product = -len(values) * log_amplitude, 1.0
    for i in range(len(values)):
        deviation = values[i] - mean
        for j in range(parents.shape[1]):
            deviation -= coefficients[i, j] * (values[parents[i, j]] - mean)
        out[i] = deviation / (amplitude * widths[i])
        product *= widths[i] * (DEGREES_OF_FREEDOM + out[i] ** 2) ** _TAIL_POWER
        if product > 1e200:  # one logarithm for many factors
            log_density, product = log_density - math.log(product), 1.0
    return log_density - math.log(product)


@jit_helper
def _expand_layer(
    model: JointModel,
    prior: SpatialPrior,
    k: int,
    hyperparameters: np.ndarray,
    layer: np.ndarray,
    old_increments: np.ndarray,
    residuals: np.ndarray,
) -> float:
    """Fill `layer` from its innovations, and update `residuals`. Return the cutoff's log ratio."""
    mean, amplitude = hyperparameters[MEAN], math.exp(hyperparameters[LOG_AMPLITUDE])
    length, design, total_change = int(hyperparameters[LENGTH_INDEX]), model.design[k], 0.0
    parents, coefficients, widths = prior.parents, prior.coefficients[length], prior.widths[length]
    for i in range(layer.shape[1]):
        value = mean + amplitude * widths[i] * layer[_INNOVATION, i]
        for j in range(min(i, parents.shape[1])):
            value += coefficients[i, j] * (layer[_LOG_RATIO, parents[i, j]] - mean)
        layer[_LOG_RATIO, i] = value
        layer[_INCREMENT, i] = math.exp(value + model.log_disc_increments[k, i])
        total_change += layer[_INCREMENT, i] - old_increments[i]
    for r in range(len(residuals)):
        for i in range(layer.shape[1]):
            residuals[r, i] += (layer[_INCREMENT, i] - old_increments[i]) * design[r, i]
    return -total_change / INCREMENT_CUTOFF


@jit_helper
def _copy_array(source: np.ndarray, destination: np.ndarray) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            destination[i, j] = source[i, j]


@jit_helper
def _move_layer(
    model: JointModel,
    prior: SpatialPrior,
    state: _State,
    trial: _State,
    k: int,
    move: int,
) -> None:
    """Make a non-centred `move` of layer `k`, or of it and a partner. `trial` is scratch space."""
    partner = _draw_partner(k, len(state.layers)) if move >= _TRANSFER else k
    if move >= _TRANSFER and partner == k:
        return
    changed, count = (k, partner), 1 + (partner != k)
    for n in range(count):
        source = changed[1 - n] if move == _SWAP else changed[n]
        _copy_array(state.layers[source], trial.layers[n])
        for index in range(len(state.centre)):
            trial.hyperparameters[n, index] = state.hyperparameters[source, index]
    first, second = trial.hyperparameters[0], trial.hyperparameters[1]
    disc_offset = model.log_disc_increments[partner, 0] - model.log_disc_increments[k, 0]
    if move in (_SHIFT, _SCALE):
        first[MEAN if move == _SHIFT else LOG_AMPLITUDE] += _draw_step(2.0)
    elif move == _CHANGE_LENGTH:
        first[LENGTH_INDEX] += 1 if np.random.random() < 0.5 else -1
        if not 0 <= first[LENGTH_INDEX] < len(prior.lengths):
            return
    elif move == _REDRAW:
        size = trial.layers.shape[2]
        for _ in range(int(size ** np.random.random())):  # the early, coarse innovations more often
            index = int(size * np.random.random() ** 2)
            trial.layers[0, _INNOVATION, index] = np.random.standard_t(DEGREES_OF_FREEDOM)
    elif move == _TRANSFER:
        step = _draw_step(4.0)
        change = _compute_transfer(math.exp(first[MEAN] - second[MEAN] - disc_offset), 1.0, step)
        first[MEAN] += change + step
        second[MEAN] += change
    else:
        first[MEAN] += disc_offset
        second[MEAN] -= disc_offset

    _copy_array(state.residuals, trial.residuals)
    log_ratio = 0.0
    for n in range(count):
        values, old_increments = trial.hyperparameters[n], state.layers[changed[n], _INCREMENT]
        log_ratio += _expand_layer(
            model, prior, changed[n], values, trial.layers[n], old_increments, trial.residuals
        )
        log_ratio += _compute_log_hyperprior(model, state.centre, values)
        log_ratio -= _compute_log_hyperprior(model, state.centre, state.hyperparameters[changed[n]])
    log_ratio -= (_sum_squares(trial.residuals) - _sum_squares(state.residuals)) / 2
    if _is_accepted(log_ratio):
        _copy_array(trial.residuals, state.residuals)
        for n in range(count):
            _copy_array(trial.layers[n], state.layers[changed[n]])
            for index in range(len(state.centre)):
                state.hyperparameters[changed[n], index] = trial.hyperparameters[n, index]


@jit_helper
def _sum_squares(values: np.ndarray) -> float:
    total = 0.0
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            total += values[i, j] ** 2
    return total


@jit_helper
def _move_hyperparameters(
    model: JointModel,
    prior: SpatialPrior,
    state: _State,
    trial: _State,
    k: int,
) -> None:
    """Make a centred move of each hyperparameter of layer `k`, which keeps its increments."""
    current, proposed = state.hyperparameters[k], trial.hyperparameters[0]
    values, innovations = state.layers[k, _LOG_RATIO], state.layers[k, _INNOVATION]
    log_density = _compute_innovations(prior, current, values, innovations)
    log_density += _compute_log_hyperprior(model, state.centre, current)
    for index in range(len(current)):
        for other in range(len(current)):
            proposed[other] = current[other]
        if index == MEAN:
            proposed[MEAN] += 0.7 * math.exp(current[LOG_AMPLITUDE]) * np.random.standard_normal()
        elif index == LOG_AMPLITUDE:
            proposed[LOG_AMPLITUDE] += 2 * np.random.standard_normal() / math.sqrt(len(values))
        else:
            proposed[index] += 1 if np.random.random() < 0.5 else -1
            if not 0 <= proposed[index] < len(prior.lengths):
                continue
            # The amplitude compensates, so that the fine innovations keep their size.
            old, new = prior.widths[int(current[index])], prior.widths[int(proposed[index])]
            proposed[LOG_AMPLITUDE] += math.log(old[len(old) // 2] / new[len(new) // 2])
        proposed_density = _compute_innovations(prior, proposed, values, innovations)
        proposed_density += _compute_log_hyperprior(model, state.centre, proposed)
        if _is_accepted(proposed_density - log_density):
            log_density = proposed_density
            for other in range(len(current)):
                current[other] = proposed[other]
    _compute_innovations(prior, current, values, innovations)


@jit_helper
def _move_sightlines(
    model: JointModel,
    prior: SpatialPrior,
    state: _State,
    k: int,
    partner: int,
) -> None:
    """Move each increment of layer `k`. If `partner` is another layer, the sum of both is kept."""
    layers, residuals, design = state.layers, state.residuals, model.design
    offsets, dependents, derivatives = prior.dependent_offsets, prior.dependents, prior.derivatives
    changed, count, hyperparameters = (k, partner), 1 + (partner != k), state.hyperparameters
    lengths = int(hyperparameters[k, LENGTH_INDEX]), int(hyperparameters[partner, LENGTH_INDEX])
    amplitudes = (
        math.exp(hyperparameters[k, LOG_AMPLITUDE]),
        math.exp(hyperparameters[partner, LOG_AMPLITUDE]),
    )
    for i in range(layers.shape[2]):
        step = _draw_step(8 * amplitudes[0] * prior.widths[lengths[0], -1])
        increment, transfer = layers[k, _INCREMENT, i], 0.0
        if count == 2:
            transfer = _compute_transfer(increment, layers[partner, _INCREMENT, i], step)
        steps = step + transfer, transfer
        change = increment * (math.exp(steps[0]) - 1)
        log_ratio, tail_ratio, partner_change = 0.0, 1.0, -change * (count - 1)
        for r in range(len(residuals)):
            shift = change * design[k, r, i] + partner_change * design[partner, r, i]
            log_ratio -= shift * (residuals[r, i] + shift / 2)
        for n in range(count):
            for entry in range(offsets[i], offsets[i + 1]):
                old = layers[changed[n], _INNOVATION, dependents[entry]]
                new = old + derivatives[lengths[n], entry] * (steps[n] / amplitudes[n])
                tail_ratio *= (DEGREES_OF_FREEDOM + new**2) / (DEGREES_OF_FREEDOM + old**2)
        log_ratio -= (change + partner_change) / INCREMENT_CUTOFF
        if not np.random.random() * tail_ratio**_TAIL_POWER < math.exp(log_ratio):
            continue
        for r in range(len(residuals)):
            residuals[r, i] += change * design[k, r, i] + partner_change * design[partner, r, i]
        for n in range(count):
            layers[changed[n], _LOG_RATIO, i] += steps[n]
            layers[changed[n], _INCREMENT, i] *= math.exp(steps[n])
            for entry in range(offsets[i], offsets[i + 1]):
                shift = derivatives[lengths[n], entry] * (steps[n] / amplitudes[n])
                layers[changed[n], _INNOVATION, dependents[entry]] += shift


@jit_kernel
def _sweep_layers(
    model: JointModel, prior: SpatialPrior, state: _State, trial: _State, seed: int
) -> None:
    np.random.seed(seed)
    for k in range(len(state.layers)):
        _move_hyperparameters(model, prior, state, trial, k)
    for k in range(len(state.layers)):
        _move_sightlines(model, prior, state, k, k)
        _move_sightlines(model, prior, state, k, _draw_partner(k, len(state.layers)))
        for move in _LAYER_MOVES:
            _move_layer(model, prior, state, trial, k, move)


def run_chain(
    model: JointModel,
    prior: SpatialPrior,
    start: np.ndarray,
    draw_count: int,
    thinning: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Run a chain from the (bin, sightline) increments `start`, with `thinning` sweeps per draw.

    Returns
    -------
    increments : ndarray, shape (draw, sightline, bin)
        In mag.
    hyperparameters : ndarray, shape (draw, bin, hyperparameter)
    """
    log_ratios = np.log(start) - model.log_disc_increments
    hyperparameters = np.tile(model.centre_means, (len(start), 1))
    hyperparameters[:, MEAN] = log_ratios.mean(1)
    hyperparameters[:, LENGTH_INDEX] = hyperparameters[:, LENGTH_INDEX].round()
    state = _State(
        layers=np.ascontiguousarray(np.stack([np.zeros_like(start), log_ratios, start], 1)),
        hyperparameters=hyperparameters,
        centre=model.centre_means.copy(),
        residuals=np.ascontiguousarray(np.einsum("kri,ki->ri", model.design, start) - model.target),
    )
    trial = _State(*(np.concatenate([each, each]) for each in state[:2]), *map(np.copy, state[2:]))
    precision = len(start) / model.layer_widths**2 + 1 / model.centre_widths**2
    increments = np.empty((draw_count, *start.T.shape), np.float32)
    hyperparameter_draws = np.empty((draw_count, *hyperparameters.shape))
    for draw in range(draw_count):
        for _ in range(thinning):
            linear = hyperparameters.sum(0) / model.layer_widths**2
            linear += model.centre_means / model.centre_widths**2
            state.centre[:] = rng.normal(linear / precision, precision**-0.5)
            _sweep_layers(model, prior, state, trial, int(rng.integers(2**32)))
        increments[draw], hyperparameter_draws[draw] = (
            state.layers[:, _INCREMENT].T,
            hyperparameters,
        )
    return increments, hyperparameter_draws
