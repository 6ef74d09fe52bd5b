"""The adjoint of a star's likelihood: its posterior, and its nuisance-parameter scores."""

import math
from typing import NamedTuple

import numpy as np

from hmead.inference.kernels.compilation import jit_helper, jit_inline, jit_kernel
from hmead.inference.kernels.histogram import (
    clear_region,
    convolve_gaussian,
    interpolate_type_prior,
    locate_trial,
)
from hmead.inference.kernels.simd import (
    LANE_COUNT,
    Vector,
    broadcast,
    floor,
    gather,
    load,
    reduce_max,
    reduce_sum,
    store,
)
from hmead.inference.kernels.star_likelihood import fill_likelihood_grid
from hmead.inference.kernels.star_model import (
    HISTOGRAM_COLUMNS,
    SelectionParameters,
    StarData,
    StarWorkspace,
    compute_selection_probability,
    predict_magnitude,
)
from hmead.inference.likelihood_grid import CELL_COUNT, CELL_WIDTH, KNOT_STEP, PADDED_LEVEL_COUNT
from hmead.inference.type_table import TypeBlocks

_MIN_TYPE_PROBABILITY = 1e-7  # a type with less posterior probability is skipped


class PosteriorSums(NamedTuple):
    """Sums over each star's posterior, whose total is the star's inlier probability."""

    segment: np.ndarray  # (star, segment)
    level: np.ndarray  # (star, padded level)
    best_fit_moments: np.ndarray  # (star, power) moments of the types' best-fitting A
    best_fit_sigma: np.ndarray  # (star,) error of that fit, mag
    law: np.ndarray  # (star, knot, law)
    features: np.ndarray  # (star, feature)
    offset_score: np.ndarray  # (star, offset, band) derivative of the log likelihood
    floor_score: np.ndarray  # (star,) its derivative by a variance added to every band
    types: np.ndarray  # (knot, type) summed over the stars; not written if it has no rows


@jit_helper
def _apply_prior(
    selection: SelectionParameters,
    stars: StarData,
    star: int,
    workspace: StarWorkspace,
    prior: np.ndarray,
    out: PosteriorSums,
) -> None:
    """Average the (draw, bin, level) `prior` over the draws, each divided by its evidence.

    `workspace.draw_weights` holds each draw's evidence for an outlier. Writes the result to
    `workspace.prior`, and the marginal posteriors to `out`.
    """
    binned, occupied, weights, count = (
        workspace.binned,
        workspace.occupied,
        workspace.draw_weights,
        0,
    )
    for k in range(len(binned)):
        for level in range(0, PADDED_LEVEL_COUNT, LANE_COUNT):
            occupied[count, 0], occupied[count, 1] = k, level
            count += reduce_max(load(binned, (k, level))) > 1e-30
    for draw in range(len(prior)):
        evidence = broadcast(0)
        for n in range(count):
            k, level = occupied[n, 0], occupied[n, 1]
            evidence += load(binned, (k, level)) * load(prior, (draw, k, level))
        weights[draw] = 1 / (len(prior) * (weights[draw] + reduce_sum(evidence) + 1e-30))
    for n in range(count):
        k, level, average = occupied[n, 0], occupied[n, 1], broadcast(0)
        for draw in range(len(prior)):
            average += weights[draw] * load(prior, (draw, k, level))
        store(binned, (k, level), average * (load(binned, (k, level)) > 1e-30))
    clear_region(workspace.prior, (0, CELL_COUNT, 0, PADDED_LEVEL_COUNT))
    for segment in range(len(selection.segment_bin)):
        k, cell = selection.segment_bin[segment], selection.segment_cell[segment]
        in_segment = broadcast(0)
        for level in range(0, PADDED_LEVEL_COUNT, LANE_COUNT):
            mass = stars.distance_weight[star, segment] * load(binned, (k, level))
            posterior = mass * load(workspace.likelihood, (cell, level))
            store(workspace.prior, (cell, level), load(workspace.prior, (cell, level)) + mass)
            store(out.level, (star, level), load(out.level, (star, level)) + posterior)
            in_segment += posterior
        out.segment[star, segment] = reduce_sum(in_segment)


@jit_inline
def _interpolate_adjoint(
    types: TypeBlocks,
    workspace: StarWorkspace,
    trial: int,
    frame: tuple,
    features: np.ndarray,
    star: int,
    out: PosteriorSums,
) -> tuple:
    """Interpolate the adjoint histogram at one trial, and add its posterior to `out`.

    Returns the posterior, its derivatives by μ and by A, and its second derivative by A.
    """
    histogram, lanes = workspace.histogram, workspace.lanes
    likelihood, row, column, knot = locate_trial(workspace, trial, frame)
    flat_index = floor(row) * HISTOGRAM_COLUMNS + floor(column)
    row_fraction, column_fraction = row - floor(row), column - floor(column)
    low, high = gather(histogram, flat_index), gather(histogram, flat_index + HISTOGRAM_COLUMNS)
    low_difference, high_difference = (
        gather(histogram, flat_index + 1) - low,
        gather(histogram, flat_index + (HISTOGRAM_COLUMNS + 1)) - high,
    )
    row_difference = high - low + column_fraction * (high_difference - low_difference)
    value = likelihood * (low + column_fraction * low_difference + row_fraction * row_difference)
    prior, prior_difference = interpolate_type_prior(workspace, trial, knot)
    posterior = value * prior
    if reduce_sum(posterior) < LANE_COUNT * _MIN_TYPE_PROBABILITY:
        return broadcast(0), broadcast(0), broadcast(0), broadcast(0)

    A = load(workspace.trial, (trial, 1, 0))
    for power, moment in enumerate((posterior, posterior * A, posterior * A * A)):
        out.best_fit_moments[star, power] += reduce_sum(moment)
    law, type_block = divmod(workspace.block[trial], len(types.labels))
    store(lanes, (0, 0), posterior)
    store(lanes, (1, 0), value)
    store(lanes, (2, 0), knot)
    needs_types = features.shape[2] > 0 or types.law.shape[1] > 1
    for lane in range(LANE_COUNT if needs_types else 0):
        if lanes[0, lane] > _MIN_TYPE_PROBABILITY:
            type_index, k = type_block * LANE_COUNT + lane, int(lanes[2, lane])
            for j, knot_weight in ((k, k + 1 - lanes[2, lane]), (k + 1, lanes[2, lane] - k)):
                weight = np.float32(lanes[1, lane] * knot_weight) * types.law[j, law]
                out.law[star, j, law] += weight * types.prior[j, type_index]
                if len(out.types):
                    out.types[j, type_index] += weight * types.prior[j, type_index]
                for feature in range(features.shape[2]):
                    out.features[star, feature] += weight * features[j, type_index, feature]

    nearest, mass = column_fraction > 0.5, likelihood * prior
    d2_A = gather(histogram, flat_index + nearest + 2 * HISTOGRAM_COLUMNS) + gather(
        histogram, flat_index + nearest - HISTOGRAM_COLUMNS
    )
    d2_A -= low + high + nearest * (low_difference + high_difference)
    d_u = (
        mass
        * (low_difference + row_fraction * (high_difference - low_difference))
        * (1 / CELL_WIDTH)
    )
    d_mu = d_u + value * prior_difference * (1 / KNOT_STEP)
    d_A = d_u * frame[0] + mass * row_difference * (1 / frame[3])
    return posterior, d_mu, d_A, mass * d2_A * (0.5 / frame[3] ** 2)


@jit_inline
def _accumulate_offset_scores(
    types: TypeBlocks,
    selection: SelectionParameters,
    stars: StarData,
    star: int,
    workspace: StarWorkspace,
    trial: int,
    derivatives: tuple,
) -> Vector:
    """Backpropagate a trial's derivatives to the model magnitudes and their offsets.

    Adds them to `workspace.sums`, and returns the derivative by a variance added to every band.
    """
    band_scratch, block = workspace.band, workspace.block[trial]
    position = load(workspace.trial, (trial, 0, 0)), load(workspace.trial, (trial, 1, 0))
    compute_selection_probability(types, selection, stars, star, band_scratch, block, position)
    posterior, d_mu, d_A, d2_A = derivatives
    weight_sum, slope_squares = np.float32(0), broadcast(0.01)
    slope_sum = residual_sum = cross_sum = curvature_sum = curvature_cross_sum = d_variance = (
        broadcast(0)
    )
    for band_index in range(len(types.knee)):
        model, slope = predict_magnitude(
            types.photometry_coefficients, block, band_index, types.knee, position[0], position[1]
        )
        store(band_scratch, (0, band_index, 0), model)
        store(band_scratch, (1, band_index, 0), slope)
        derivative = posterior * load(band_scratch, (2, band_index, 0))
        d_mu, d_A = d_mu + derivative, d_A + derivative * slope
        weight, residual = stars.weight[star, band_index], stars.magnitude[star, band_index] - model
        weight_sum, slope_sum, slope_squares = (
            weight_sum + weight,
            slope_sum + weight * slope,
            slope_squares + weight * slope * slope,
        )
        residual_sum, cross_sum = (
            residual_sum + weight * residual,
            cross_sum + weight * residual * slope,
        )
        curvature = (
            predict_magnitude(
                types.photometry_coefficients,
                block,
                band_index,
                types.knee,
                position[0],
                position[1] + 1,
            )[1]
            - slope
        )
        curvature_sum, curvature_cross_sum = (
            curvature_sum + weight * curvature,
            curvature_cross_sum + weight * curvature * slope,
        )
    shear = slope_sum * (1 / weight_sum)
    # of the best-fitting A
    variance = (
        broadcast(0) if selection.for_nodes else 1 / max(slope_squares - slope_sum * shear, 0.01)
    )
    # That variance depends on A too.
    d_A -= posterior * (curvature_cross_sum - curvature_sum * shear) * variance
    # The Gauss-Newton fit is inexact, and its remainder would bias a sum over thousands of stars.
    mean_residual, delta_A = (
        residual_sum * (1 / weight_sum),
        (cross_sum - residual_sum * shear) * variance,
    )
    # The posterior's first two moments of A about the best fit.
    first_moment = (d_A - shear * d_mu) * variance
    second_moment = (posterior + d2_A * variance) * variance
    slope_offset = len(workspace.sums) - 1
    for band_index in range(len(types.knee)):
        weight, centred_slope = (
            stars.weight[star, band_index],
            load(band_scratch, (1, band_index, 0)) - shear,
        )
        residual = (
            stars.magnitude[star, band_index]
            - load(band_scratch, (0, band_index, 0))
            - mean_residual
            - delta_A * centred_slope
        )
        fit_shift = d_mu * (1 / weight_sum) + first_moment * centred_slope
        score = weight * (posterior * residual - fit_shift) + posterior * load(
            band_scratch, (2, band_index, 0)
        )
        store(band_scratch, (2, band_index, 0), score)
        score = score * position[1] + weight * (
            residual * first_moment - centred_slope * second_moment
        )
        store(
            workspace.sums,
            (slope_offset, band_index, 0),
            load(workspace.sums, (slope_offset, band_index, 0)) + score,
        )
        square = posterior * (residual * residual + 1 / weight_sum) - 2 * residual * fit_shift
        d_variance += (
            weight
            / 2
            * (weight * (square + centred_slope * centred_slope * second_moment) - posterior)
        )
    for offset in range(slope_offset):
        pattern = load(types.patterns, (block % len(types.patterns), offset, 0))
        if reduce_sum(pattern * pattern) > 0:  # most blocks hold no cool dwarf
            for band_index in range(len(types.knee)):
                term = pattern * load(band_scratch, (2, band_index, 0))
                store(
                    workspace.sums,
                    (offset, band_index, 0),
                    load(workspace.sums, (offset, band_index, 0)) + term,
                )
    return d_variance


@jit_kernel
def accumulate_posteriors(
    types: TypeBlocks,
    selection: SelectionParameters,
    stars: StarData,
    workspace: StarWorkspace,
    prior: np.ndarray,
    log_threshold: np.ndarray,
    features: np.ndarray,
    out: PosteriorSums,
) -> None:
    """Fill `out` with each star's posterior, averaged over the (draw, bin, level) `prior`.

    `log_threshold` (star, draw) is the log likelihood at which a star's outlier probability is 1/2.
    `features` (knot, type, feature) are prior-weighted sums by type, like `types.prior`.
    """
    for star in range(len(stars.magnitude)):
        trial_count, frame, widths, region, log_scale = fill_likelihood_grid(
            types, selection, stars, star, workspace
        )
        out.best_fit_sigma[star] = widths[0]
        for draw in range(len(prior)):
            log_evidence = min(log_threshold[star, draw] - log_scale, 60.0)
            workspace.draw_weights[draw] = math.exp(log_evidence)
        _apply_prior(selection, stars, star, workspace, prior, out)
        convolve_gaussian(workspace, frame, widths, region, np.bool_(True))
        for trial in range(trial_count):
            derivatives = _interpolate_adjoint(types, workspace, trial, frame, features, star, out)
            if reduce_sum(derivatives[0]) > 0:
                out.floor_score[star] += reduce_sum(
                    _accumulate_offset_scores(
                        types, selection, stars, star, workspace, trial, derivatives
                    )
                )
        clear_region(workspace.histogram, region)
        for offset in range(len(workspace.sums)):
            for band_index in range(len(types.knee)):
                out.offset_score[star, offset, band_index] = reduce_sum(
                    load(workspace.sums, (offset, band_index, 0))
                )
                store(workspace.sums, (offset, band_index, 0), broadcast(0))
