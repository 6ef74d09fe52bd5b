"""One star's likelihood on the grid in (μ, A), marginalised over stellar types.

A type's magnitudes are nearly linear in (μ, A), so its likelihood is a Gaussian about a
least-squares fit. All of a star's types share that Gaussian's covariance, so their best fits are
deposited in a histogram, which is convolved once. The histogram's columns follow u = μ + shear × A,
whose error is independent of A's.

A *selection node* is a notional star observed in one band only. It is evaluated at every A, and its
marginal likelihood is the expected number of catalogue stars at that magnitude.
"""

import math

import numpy as np

from hmead.inference.kernels.compilation import jit_helper, jit_inline, jit_kernel
from hmead.inference.kernels.histogram import (
    clear_region,
    convolve_gaussian,
    deposit_bilinear,
)
from hmead.inference.kernels.simd import (
    LANE_COUNT,
    Vector,
    broadcast,
    exp,
    load,
    reduce_max,
    reduce_sum,
    sqrt,
    store,
)
from hmead.inference.kernels.star_model import (
    COLUMN_MARGIN,
    NODE_EXTINCTIONS,
    SelectionParameters,
    StarData,
    StarWorkspace,
    compute_selection_probability,
    predict_magnitude,
    take_gauss_newton_step,
)
from hmead.inference.likelihood_grid import (
    CELL_COUNT,
    CELL_WIDTH,
    LEVEL_STEP,
    LEVELS,
    PADDED_LEVEL_COUNT,
    SOFTENING,
)
from hmead.inference.type_table import TypeBlocks

_MAX_DELTA_CHI2 = 25.0  # types that fit this much worse than the best are skipped
_MIN_ROW_STEP = 0.03  # mag; the histogram's finest spacing in A
_INITIAL_MU = 10  # starting point of the Gauss-Newton iteration
_MIN_FIT_A, _MAX_FIT_A = -8, 80  # mag; bounds during that iteration
_MIN_RELATIVE_LIKELIHOOD = 1e-5  # of the best fit's, for a block to be kept
_MAX_SINGLE_STEP_RADIUS = 0.15  # mag; a wider block needs a second Gauss-Newton step
_STAR_CUTOFF, _NODE_CUTOFF = 1e-5, 1e-12  # the smallest stored likelihood, over the maximum


@jit_inline
def _append_trial(
    workspace: StarWorkspace, trial: int, block: int, mu: Vector, A: Vector, likelihood: Vector
) -> int:
    workspace.block[trial] = block
    store(workspace.trial, (trial, 0, 0), mu)
    store(workspace.trial, (trial, 1, 0), A)
    store(workspace.trial, (trial, 2, 0), likelihood)
    return trial + 1


@jit_helper
def _fit_star(
    types: TypeBlocks,
    selection: SelectionParameters,
    stars: StarData,
    star: int,
    workspace: StarWorkspace,
) -> tuple:
    """Fit every block that could match a star, and store the trials.

    Returns the trial count, the shear, σ_A in mag and the log of the likelihood's scale.
    """
    fits, knee = workspace.centre_fits, types.knee
    for centre_block in range(len(types.centres)):
        mu, A, chi2 = broadcast(_INITIAL_MU), broadcast(0), broadcast(0)
        for _ in range(3):
            mu, A, chi2, shear, precision = take_gauss_newton_step(
                types.centres, centre_block, knee, stars, star, mu, A
            )
            A = min(max(A, _MIN_FIT_A), _MAX_FIT_A)
        store(fits, (0, centre_block * LANE_COUNT), mu)
        store(fits, (1, centre_block * LANE_COUNT), A)
        store(fits, (2, centre_block * LANE_COUNT), max(chi2, 0))
    best, min_penalised_chi2 = 0, np.inf
    for block in range(len(types.photometry_coefficients)):
        # penalises negative A
        penalised_chi2 = fits[2, block] + 100 * min(fits[1, block] + 0.5, 0) ** 2
        if penalised_chi2 < min_penalised_chi2:
            best, min_penalised_chi2 = block, penalised_chi2
    mu, A = broadcast(fits[0, best]), broadcast(fits[1, best])
    _, _, _, shear, precision = take_gauss_newton_step(
        types.photometry_coefficients, best, knee, stars, star, mu, A
    )
    star_shear, sigma_A = (
        reduce_sum(shear) / LANE_COUNT,
        math.sqrt(LANE_COUNT / reduce_sum(precision)),
    )

    max_weight = weight_sum = 0.0
    log_scale = math.log(2 * math.pi * sigma_A) - fits[2, best] / 2
    for band_index in range(len(knee)):
        if stars.weight[star, band_index] > 0:
            max_weight, weight_sum = (
                max(max_weight, stars.weight[star, band_index]),
                weight_sum + stars.weight[star, band_index],
            )
            log_scale += math.log(stars.weight[star, band_index] / (2 * math.pi)) / 2
    trial, max_chi = 0, math.sqrt(min_penalised_chi2 + _MAX_DELTA_CHI2)
    min_likelihood = _MIN_RELATIVE_LIKELIHOOD * math.exp((fits[2, best] - min_penalised_chi2) / 2)
    for block in range(len(types.photometry_coefficients)):
        radius = types.radius[block, 0] + types.radius[block, 1] * abs(fits[1, block])
        chi_margin = radius * math.sqrt(max_weight)
        needs_negative_A = fits[1, block] + (chi_margin + 4) * sigma_A < LEVELS[0]
        if needs_negative_A or math.sqrt(fits[2, block]) - chi_margin > max_chi:
            continue
        mu, A = broadcast(fits[0, block]), broadcast(fits[1, block])
        mu, A, chi2, shear, precision = take_gauss_newton_step(
            types.photometry_coefficients, block, knee, stars, star, mu, A
        )
        if reduce_sum(chi2 < min_penalised_chi2 + 2 * _MAX_DELTA_CHI2) == 0:
            continue
        if radius >= _MAX_SINGLE_STEP_RADIUS:
            mu, A, chi2, shear, precision = take_gauss_newton_step(
                types.photometry_coefficients, block, knee, stars, star, mu, A
            )
        likelihood = exp(0.5 * (fits[2, best] - chi2)) / (sqrt(precision) * sigma_A)
        if reduce_sum(likelihood) > min_likelihood:
            likelihood *= compute_selection_probability(
                types, selection, stars, star, workspace.band, block, (mu, A)
            )
            trial = _append_trial(workspace, trial, block, mu, A, likelihood)
    return trial, star_shear, sigma_A, log_scale - math.log(weight_sum) / 2


@jit_helper
def _scan_node(
    types: TypeBlocks,
    selection: SelectionParameters,
    stars: StarData,
    star: int,
    workspace: StarWorkspace,
) -> tuple:
    """Store a trial for every block and A, at the distance that gives the node's magnitude.

    Returns the same quantities as `_fit_star`.
    """
    band_index = trial = 0
    while stars.weight[star, band_index] == 0:
        band_index += 1
    for block in range(len(types.photometry_coefficients)):
        for level in range(len(NODE_EXTINCTIONS)):
            A = broadcast(NODE_EXTINCTIONS[level])
            mu = (
                stars.magnitude[star, band_index]
                - predict_magnitude(
                    types.photometry_coefficients, block, band_index, types.knee, broadcast(0), A
                )[0]
            )
            if reduce_sum(max(mu, 0)) == 0:
                break
            probability = compute_selection_probability(
                types, selection, stars, star, workspace.band, block, (mu, A)
            )
            if reduce_sum(probability) > 1e-6:
                trial = _append_trial(workspace, trial, block, mu, A, probability * (A + SOFTENING))
    return trial, types.centres[0, band_index, 1, 0], _MIN_ROW_STEP, math.log(LEVEL_STEP)


@jit_helper
def fill_likelihood_grid(
    types: TypeBlocks,
    selection: SelectionParameters,
    stars: StarData,
    star: int,
    workspace: StarWorkspace,
) -> tuple:
    """Write a star's likelihood, over e^log_scale, to `workspace.likelihood` and `.binned`.

    Returns the trial count, the histogram's frame, the Gaussian's widths, the occupied region and
    log_scale.
    """
    if selection.for_nodes:
        trial_count, shear, sigma_A, log_scale = _scan_node(
            types, selection, stars, star, workspace
        )
    else:
        trial_count, shear, sigma_A, log_scale = _fit_star(types, selection, stars, star, workspace)
    weight_sum = magnitude_sum = 0.0
    for band_index in range(len(types.knee)):
        weight_sum, magnitude_sum = (
            weight_sum + stars.weight[star, band_index],
            magnitude_sum + stars.weight[star, band_index] * stars.magnitude[star, band_index],
        )
    row_step = max(sigma_A, _MIN_ROW_STEP)
    frame = (
        float(shear),
        magnitude_sum / weight_sum - 20 - COLUMN_MARGIN * CELL_WIDTH,
        LEVELS[0] - 5 * row_step,
        row_step,
    )
    widths = (
        sigma_A,
        min(math.sqrt(1 / weight_sum + selection.luminosity_scatter**2 - CELL_WIDTH**2 / 6), 0.6),
    )
    region = deposit_bilinear(types, workspace, trial_count, frame)
    clear_region(workspace.likelihood, (0, CELL_COUNT, 0, PADDED_LEVEL_COUNT))
    convolve_gaussian(workspace, frame, widths, region, np.bool_(False))
    clear_region(workspace.histogram, region)
    clear_region(workspace.binned, (0, len(workspace.binned), 0, PADDED_LEVEL_COUNT))
    for segment in range(len(selection.segment_bin)):
        bin_index, cell, weight = (
            selection.segment_bin[segment],
            selection.segment_cell[segment],
            stars.distance_weight[star, segment],
        )
        for level in range(0, PADDED_LEVEL_COUNT, LANE_COUNT):
            term = weight * load(workspace.likelihood, (cell, level))
            store(
                workspace.binned,
                (bin_index, level),
                load(workspace.binned, (bin_index, level)) + term,
            )
    return trial_count, frame, widths, region, log_scale


@jit_kernel
def tabulate_likelihoods(
    types: TypeBlocks,
    selection: SelectionParameters,
    stars: StarData,
    workspace: StarWorkspace,
    out: np.ndarray,
    log_scales: np.ndarray,
) -> None:
    """Write each likelihood as out[tile, bin, level, lane] × e^log_scales[star].

    Each star's maximum in `out` is 1.
    """
    for star in range(len(stars.magnitude)):
        log_scale = fill_likelihood_grid(types, selection, stars, star, workspace)[4]
        binned, maxima = workspace.binned, broadcast(1e-30)
        for k in range(len(binned)):
            for first in range(0, PADDED_LEVEL_COUNT, LANE_COUNT):
                maxima = max(maxima, load(binned, (k, first)))
        maximum = reduce_max(maxima)
        log_scales[star] = log_scale + math.log(maximum)
        cutoff = np.float32((_NODE_CUTOFF if selection.for_nodes else _STAR_CUTOFF) * maximum)
        tile, lane, scale = star // LANE_COUNT, star % LANE_COUNT, np.float32(1 / maximum)
        for k in range(len(binned)):
            for first in range(0, PADDED_LEVEL_COUNT, LANE_COUNT):
                if reduce_max(load(binned, (k, first))) > cutoff:
                    for level in range(first, min(first + LANE_COUNT, len(LEVELS))):
                        if binned[k, level] > cutoff:
                            out[tile, k, level, lane] = binned[k, level] * scale
