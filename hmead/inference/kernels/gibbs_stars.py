"""The Gibbs sampler's data, and its updates of the stars given the extinction profile."""

import math
from typing import NamedTuple

import numpy as np

from hmead.inference.kernels import profile_likelihood as profile
from hmead.inference.kernels.compilation import jit_helper
from hmead.inference.kernels.profile_likelihood import (
    SELECTION_NORMALISATION,
    ProfileData,
    ProfileWorkspace,
)
from hmead.inference.kernels.profile_prior import (
    DENSITY,
    LEVEL_MEAN,
    LEVEL_SIGMA,
)
from hmead.inference.kernels.simd import LANE_COUNT, Vector, broadcast, store
from hmead.inference.kernels.star_model import (
    SelectionParameters,
    StarData,
    compute_selection_probability,
    predict_magnitude,
    take_gauss_newton_step,
)
from hmead.inference.likelihood_grid import (
    CELL_COUNT,
    CELL_WIDTH,
    FIRST_LEVEL,
    KNOT_STEP,
    LEVEL_SMOOTHING,
    LEVEL_STEP,
    SOFTENING,
)
from hmead.inference.type_table import TypeBlocks

MU_STEP = 0.02  # of the tables over distance modulus
MU_STEP_COUNT = round(CELL_WIDTH * CELL_COUNT / MU_STEP)
# The columns of `GibbsChain.stars`. BEST_MU and BEST_A are the least-squares fit of the star's
# type.
TYPE, LAW, MU, A, BEST_MU, BEST_A, LOG_DENSITY, IS_INLIER = range(8)
# The columns of `GibbsModel.star_constants`. The odds are of being an inlier, under the
# pseudo-prior.
_PARALLAX, _PARALLAX_PRECISION, _INITIAL_A, _INLIER_ODDS = range(4)
_MAX_PARALLAX_CHI2 = 60  # matches MIN_LOG_LIKELIHOOD of the parallax kernel
_TYPE_CHANGE_PROBABILITY = 0.75
_INDICATOR_UPDATE_PROBABILITY = 0.1  # per star and sweep


class GibbsModel(NamedTuple):
    """The read-only data that the chains share."""

    types: TypeBlocks  # one for each cell of the grid
    selection: SelectionParameters
    stars: StarData
    star_constants: np.ndarray  # (star, column)
    lattice: np.ndarray  # (log Teff, log g, [Fe/H], companion) type index, or -1
    cell: np.ndarray  # (type, 4) lattice coordinates
    # type indices, each repeated in proportion to its proposal probability
    proposal_types: np.ndarray
    log_proposal_counts: np.ndarray  # (type,) log of the number of repeats
    log_density: np.ndarray  # (step in μ,) log of the distance prior
    bin_edges: np.ndarray  # (bin - 1,) interior edges, in μ
    prior_mean: np.ndarray
    prior_precision: np.ndarray
    # An outlier's parameters follow a fixed pseudo-prior (Carlin & Chib 1995). Under it, a star's
    # inlier odds are known up to the selection normalisation and the outlier fraction.
    pseudo_prior_bins: np.ndarray


class GibbsChain(NamedTuple):
    """The mutable state of one chain."""

    stars: np.ndarray  # (star, column)
    states: np.ndarray  # (current | trial | scratch | ones, parameter)
    proposal_widths: np.ndarray  # (one parameter | two adjacent increments, parameter)
    level_sums: np.ndarray  # (bin, power) sufficient statistics of the inliers' levels
    band: np.ndarray  # scratch
    mu_counts: np.ndarray  # (star, step in μ) histogram of the kept draws in which it is an inlier
    sums: np.ndarray  # (star, A | Teff) over the same draws


@jit_helper
def _extract_lane(workspace: ProfileWorkspace, values: Vector, type_index: int) -> float:
    """Return one type's value from the vector of its block."""
    store(workspace.lanes, (0,), values)
    return float(workspace.lanes[type_index % LANE_COUNT])


@jit_helper
def _compute_star_density(
    model: GibbsModel,
    chain: GibbsChain,
    workspace: ProfileWorkspace,
    star_index: int,
    parameters: tuple,
) -> float:
    """Return a star's log likelihood plus its log priors on type and distance.

    `parameters` is (type, law, μ, A). The type prior includes the Jacobian.
    """
    type_index, law, mu, extinction = parameters
    types, stars = model.types, model.stars
    block, position = (
        law * len(types.labels) + type_index // LANE_COUNT,
        (broadcast(mu), broadcast(extinction)),
    )
    weight_sum, residual_sum, residual_squares = (
        1 / model.selection.luminosity_scatter**2,
        broadcast(0),
        broadcast(0),
    )
    is_complete = stars.label_weight[star_index, 0, 0] + stars.label_weight[star_index, 1, 1] == 0
    for band in range(len(types.knee)):
        weight = stars.weight[star_index, band]
        residual = (
            stars.magnitude[star_index, band]
            - predict_magnitude(
                types.photometry_coefficients, block, band, types.knee, position[0], position[1]
            )[0]
        )
        weight_sum, residual_sum, residual_squares = (
            weight_sum + weight,
            residual_sum + weight * residual,
            residual_squares + weight * residual * residual,
        )
        is_complete &= weight > 0
    chi2 = _extract_lane(
        workspace, residual_squares - residual_sum * residual_sum * (1 / weight_sum), type_index
    )
    if model.star_constants[star_index, _PARALLAX_PRECISION] > 0:
        chi2 += min(
            (10 ** (2 - mu / 5) - model.star_constants[star_index, _PARALLAX]) ** 2
            * model.star_constants[star_index, _PARALLAX_PRECISION],
            _MAX_PARALLAX_CHI2,
        )
    knot, knot_fraction = int(mu / KNOT_STEP), mu / KNOT_STEP % 1
    probability = (1 - knot_fraction) * types.prior[knot, type_index] * types.law[knot, law]
    probability += knot_fraction * types.prior[knot + 1, type_index] * types.law[knot + 1, law]
    if not is_complete or stars.label_weight[star_index, 2, 2] > 0:
        probability *= _extract_lane(
            workspace,
            compute_selection_probability(
                types, model.selection, stars, star_index, chain.band, block, position
            ),
            type_index,
        )
    return math.log(probability + 1e-300) + model.log_density[int(mu / MU_STEP)] - chi2 / 2


@jit_helper
def _find_bin_and_level(model: GibbsModel, mu: float, extinction: float) -> tuple:
    """Return the bin index of `mu` and the fractional level index of `extinction`."""
    low, high = 0, len(model.bin_edges)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if model.bin_edges[middle] < mu else (low, middle)
    return low, (math.log(extinction + SOFTENING) - FIRST_LEVEL) / LEVEL_STEP


@jit_helper
def compute_level_sigma(bins: np.ndarray, k: int) -> float:
    """Return bin `k`'s width in levels, with the smoothing that the tabulated likelihoods have."""
    return math.sqrt(bins[LEVEL_SIGMA, k] ** 2 + LEVEL_SMOOTHING**2)


@jit_helper
def _compute_extinction_prior(bins: np.ndarray, position: tuple) -> float:
    """Return the log prior per unit A at a (bin, level) `position` (Sale 2012, equation 27)."""
    (k, level), sigma = position, compute_level_sigma(bins, position[0])
    z = (level - bins[LEVEL_MEAN, k]) / sigma
    return math.log(bins[DENSITY, k] / sigma) - z * z / 2 - level * LEVEL_STEP


@jit_helper
def _draw_lattice_step(max_step: float) -> int:
    return round(max_step * (2 * np.random.random() - 1))


@jit_helper
def _propose_type(model: GibbsModel, type_index: int, law: int, jump_probability: float) -> tuple:
    """Return a proposed type (-1 if off the lattice), a law and the log Hastings ratio."""
    choice = np.random.random()
    # An independence proposal, since the lattice is disconnected.
    if choice < jump_probability:
        proposed_type = model.proposal_types[int(np.random.random() * len(model.proposal_types))]
        return (
            proposed_type,
            law,
            model.log_proposal_counts[type_index] - model.log_proposal_counts[proposed_type],
        )
    if choice > _TYPE_CHANGE_PROBABILITY:
        return type_index, law, 0.0
    max_step, (teff_count, logg_count, feh_count, companion_count) = (
        3 * np.random.random(),
        model.lattice.shape,
    )
    teff, logg = (
        model.cell[type_index, 0] + _draw_lattice_step(max_step),
        model.cell[type_index, 1] + _draw_lattice_step(max_step),
    )
    feh, companion = (
        model.cell[type_index, 2] + _draw_lattice_step(max_step),
        model.cell[type_index, 3] + _draw_lattice_step(max_step / 2),
    )
    law_count = model.types.law.shape[1]
    law += _draw_lattice_step(max_step / 2) if law_count > 1 else 0
    is_inside = (
        0 <= teff < teff_count
        and 0 <= logg < logg_count
        and 0 <= feh < feh_count
        and 0 <= companion < companion_count
    )
    return (
        model.lattice[teff, logg, feh, companion] if is_inside and 0 <= law < law_count else -1,
        law,
        0.0,
    )


@jit_helper
def _update_star(
    model: GibbsModel,
    chain: GibbsChain,
    workspace: ProfileWorkspace,
    star_index: int,
    jump_probability: float,
) -> None:
    """Apply one Metropolis-Hastings update to a star's type, law, μ and A."""
    star, types = chain.stars[star_index], model.types
    type_index, law, log_hastings = _propose_type(
        model, int(star[TYPE]), int(star[LAW]), jump_probability
    )
    if type_index < 0:
        return
    block, start = (
        law * len(types.labels) + type_index // LANE_COUNT,
        (broadcast(10), broadcast(model.star_constants[star_index, _INITIAL_A])),
    )
    fitted = take_gauss_newton_step(
        types.photometry_coefficients,
        block,
        types.knee,
        model.stars,
        star_index,
        start[0],
        start[1],
    )
    best_mu, best_A = (
        _extract_lane(workspace, fitted[0], type_index),
        _extract_lane(workspace, fitted[1], type_index),
    )
    # The proposal's width follows the photometric errors.
    if type_index == star[TYPE] and law == star[LAW]:
        max_step = 4 * np.random.random()
        delta_A = (
            (2 * np.random.random() - 1)
            * max_step
            / math.sqrt(_extract_lane(workspace, fitted[4], type_index))
        )
        delta_mu = (2 * np.random.random() - 1) * max_step * model.selection.luminosity_scatter
        delta_mu -= _extract_lane(workspace, fitted[3], type_index) * delta_A
    else:  # μ and A follow the best fit
        delta_mu, delta_A = best_mu - star[BEST_MU], best_A - star[BEST_A]
    if model.star_constants[star_index, _PARALLAX_PRECISION] > 0 and np.random.random() < 0.5:
        # A parallax may constrain μ tightly.
        delta_mu *= 0.1 * (type_index == star[TYPE] and law == star[LAW])
    mu, extinction = star[MU] + delta_mu, star[A] + delta_A
    if not (0 <= mu < CELL_WIDTH * CELL_COUNT and extinction > -SOFTENING):
        return
    bins = workspace.bins if star[IS_INLIER] else model.pseudo_prior_bins
    log_density = _compute_star_density(
        model, chain, workspace, star_index, (type_index, law, mu, extinction)
    )
    log_ratio = (
        log_density
        - star[LOG_DENSITY]
        + _compute_extinction_prior(bins, _find_bin_and_level(model, mu, extinction))
    )
    log_ratio -= _compute_extinction_prior(bins, _find_bin_and_level(model, star[MU], star[A]))
    if math.log(np.random.random()) < log_ratio + log_hastings:
        star[TYPE], star[LAW], star[MU], star[A] = type_index, law, mu, extinction
        star[BEST_MU], star[BEST_A], star[LOG_DENSITY] = best_mu, best_A, log_density


@jit_helper
def update_stars(
    model: GibbsModel,
    data: ProfileData,
    chain: GibbsChain,
    workspace: ProfileWorkspace,
    jump_probability: float,
) -> None:
    """Update each star and its outlier indicator, and accumulate `chain.level_sums`."""
    outlier_fraction = profile.compute_outlier_fraction(data, chain.states[0])
    for k in range(len(chain.level_sums)):
        chain.level_sums[k, 0] = chain.level_sums[k, 1] = chain.level_sums[k, 2] = 0
    for star_index in range(len(chain.stars)):
        _update_star(model, chain, workspace, star_index, jump_probability)
        k, level = position = _find_bin_and_level(
            model, chain.stars[star_index, MU], chain.stars[star_index, A]
        )
        if np.random.random() < _INDICATOR_UPDATE_PROBABILITY:
            log_prior_ratio = _compute_extinction_prior(
                workspace.bins, position
            ) - _compute_extinction_prior(model.pseudo_prior_bins, position)
            odds = (
                model.star_constants[star_index, _INLIER_ODDS]
                * math.exp(min(log_prior_ratio, 100))
                * (1 - outlier_fraction)
                / outlier_fraction
            )
            odds /= workspace.stars[SELECTION_NORMALISATION, star_index]
            chain.stars[star_index, IS_INLIER] = np.random.random() * (1 + odds) > 1
        if chain.stars[star_index, IS_INLIER]:
            for power in range(3):
                chain.level_sums[k, power] += level**power
