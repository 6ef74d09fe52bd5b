"""The marginal likelihood of the extinction profile, with the stars integrated out.

Each star is a mixture of an inlier and an outlier. The inlier's likelihood is divided by its
*selection normalisation*: the expected number of catalogue stars at its anchor magnitude, which is
interpolated between selection nodes. Gradients are by reverse-mode differentiation.
"""

import math
from typing import NamedTuple

import numpy as np

from hmead.inference.kernels.compilation import jit_helper, jit_inline, jit_kernel
from hmead.inference.kernels.profile_prior import (
    LEVEL_INDICES,
    LEVEL_MEAN,
    LEVEL_SIGMA,
    OUTLIER_ODDS_INDEX,
    DiscretisedPrior,
    ProfilePrior,
    backpropagate_gradient,
    discretise_prior,
    unpack_state,
)
from hmead.inference.kernels.simd import (
    LANE_COUNT,
    Vector,
    allocate_aligned,
    broadcast,
    exp,
    gather,
    load,
    log,
    log1p,
    prefetch,
    reduce_sum,
    store,
)
from hmead.inference.kernels.tiles import Tiles

OUTLIER_LOG_ODDS, OUTLIER_LOG_ODDS_ERROR = -4.0, 1.0
TINY = 1e-30  # added before a log or a division
# The rows of `ProfileWorkspace.stars`.
SELECTION_NORMALISATION, MARGINAL_LIKELIHOOD, LOG_LIKELIHOOD, INLIER_PROBABILITY = range(4)


class ParallaxTerms(NamedTuple):
    """The selection normalisation of the stars that have a parallax, as a sum of terms.

    Such a star is conditioned on its observed parallax, so that any cut in parallax cancels. A term
    is the sum over bins of a weight times the selection nodes' count in that bin. A real star has
    one term; a star of the surrogate may have several.
    """

    indices: np.ndarray  # (term, star | the selection node below its anchor magnitude)
    fraction: np.ndarray  # (term,) of the way from that node to the next
    weight: np.ndarray  # (term, bin padded to LANE_COUNT) the bin's mean parallax likelihood


class ProfileData(NamedTuple):
    """The tabulated likelihoods. Per-star arrays are padded to a multiple of `LANE_COUNT`."""

    stars: Tiles
    log_scale: np.ndarray  # (star,) log of the tile's scale over the star's outlier density
    weight: np.ndarray  # (star,) multiplicity: 1, or the group's size in a surrogate
    # (tile, node, lane) interpolation weights of the stars without a parallax
    node_weights: np.ndarray
    terms: ParallaxTerms
    nodes: Tiles  # the selection nodes' likelihoods
    node_scale: np.ndarray  # (node,) the scale of those
    selection: bool  # if False, `node_scale` holds fixed normalisations
    outliers: bool
    constraints: np.ndarray  # (constraint, bin + 1), from `pack_constraints`


class ProfileWorkspace(NamedTuple):
    """Preallocated arrays for one chain."""

    bins: np.ndarray
    window: np.ndarray
    prior: np.ndarray
    moments: np.ndarray  # (each tile of nodes, then the current tile of stars; bin, power, lane)
    sums: np.ndarray  # (bin, power, lane)
    lanes: np.ndarray  # (lane,)
    stars: np.ndarray  # (row, star)
    counts: np.ndarray  # (node,) expected number of catalogue stars
    count_adjoint: np.ndarray  # (node, lane)
    moment_adjoint: np.ndarray  # (bin, power)
    bin_counts: np.ndarray  # (count | its adjoint, node, bin padded to LANE_COUNT)
    star_adjoint: np.ndarray  # (star,) derivative of the log likelihood by the normalisation

    @classmethod
    def allocate(cls, data: ProfileData) -> ProfileWorkspace:
        (tile_count, bin_count, _), node_count = data.nodes.spans.shape, len(data.node_scale)
        return cls(
            *DiscretisedPrior.allocate(bin_count),
            moments=allocate_aligned((tile_count + 1, bin_count, 3, LANE_COUNT)),
            sums=allocate_aligned((bin_count, 3, LANE_COUNT)),
            lanes=allocate_aligned((LANE_COUNT,)),
            stars=allocate_aligned((4, len(data.weight))),
            counts=allocate_aligned((node_count,)),
            count_adjoint=allocate_aligned((node_count, LANE_COUNT)),
            moment_adjoint=np.zeros((bin_count, 3)),
            bin_counts=allocate_aligned((2, node_count, data.terms.weight.shape[1])),
            star_adjoint=allocate_aligned((len(data.weight),)),
        )


@jit_inline
def _integrate_tile(
    tiles: Tiles, tile: int, workspace: ProfileWorkspace, moments: np.ndarray, slot: int
) -> Vector:
    """Return the marginal likelihoods of a tile's stars under `workspace.prior`.

    Each bin's moments of the standard score are stored in `moments[slot]`. A negative `slot` skips
    them, which is faster.
    """
    prior, marginal, next_tile = workspace.prior, broadcast(0), min(tile + 1, len(tiles.spans) - 1)
    for k in range(len(prior)):
        first, last = tiles.spans[tile, k, 0], tiles.spans[tile, k, 1]
        row = tiles.spans[tile, k, 2] - first
        zeroth_moment = first_moment = second_moment = broadcast(0)
        levels = range(max(first, workspace.window[k, 0]), min(last, workspace.window[k, 1]))
        if slot < 0:
            next_row = tiles.spans[next_tile, k, 2] - tiles.spans[next_tile, k, 0]
            for level in levels:
                # Large fields are bound by memory latency.
                prefetch(tiles.rows, (next_row + level, 0))
                zeroth_moment += load(tiles.rows, (row + level, 0)) * prior[k, 0, level]
            marginal += zeroth_moment
            continue
        for level in levels:
            values = load(tiles.rows, (row + level, 0))
            zeroth_moment += values * prior[k, 0, level]
            first_moment += values * prior[k, 1, level]
            second_moment += values * prior[k, 2, level]
        store(moments, (slot, k, 0, 0), zeroth_moment)
        store(moments, (slot, k, 1, 0), first_moment)
        store(moments, (slot, k, 2, 0), second_moment)
        marginal += zeroth_moment
    return marginal


@jit_helper
def compute_normalisations(data: ProfileData, workspace: ProfileWorkspace) -> None:
    """Compute the selection normalisations of the nodes and stars, given `workspace.bins`."""
    discretise_prior(workspace)
    for tile in range(len(data.nodes.spans)):
        store(
            workspace.lanes,
            (0,),
            _integrate_tile(data.nodes, tile, workspace, workspace.moments, tile),
        )
        for node in range(tile * LANE_COUNT, min((tile + 1) * LANE_COUNT, len(data.node_scale))):
            marginal = workspace.lanes[node % LANE_COUNT] + 1e-20 if data.selection else 1.0
            workspace.counts[node] = data.node_scale[node] * marginal
    for tile in range(len(data.node_weights)):
        count = broadcast(TINY)
        for node in range(len(workspace.counts)):
            count += workspace.counts[node] * load(data.node_weights, (tile, node, 0))
        store(workspace.stars, (SELECTION_NORMALISATION, tile * LANE_COUNT), count)
    if len(data.terms.indices):
        _add_parallax_terms(data, workspace)


@jit_inline
def _add_parallax_terms(data: ProfileData, workspace: ProfileWorkspace) -> None:
    """Add each term of `data.terms` to its star's selection normalisation."""
    terms, counts = data.terms, workspace.bin_counts
    for node in range(len(data.node_scale)):
        tile, lane, scale = node // LANE_COUNT, node % LANE_COUNT, np.float32(data.node_scale[node])
        for k in range(len(workspace.sums)):
            counts[0, node, k] = scale * workspace.moments[tile, k, 0, lane]
    for term in range(len(terms.indices)):
        star, node, count = terms.indices[term, 0], terms.indices[term, 1], broadcast(0)
        for k in range(0, terms.weight.shape[1], LANE_COUNT):
            below, above = load(counts, (0, node, k)), load(counts, (0, node + 1, k))
            prefetch(terms.weight, (term + 4, k))
            count += load(terms.weight, (term, k)) * (
                below + terms.fraction[term] * (above - below)
            )
        workspace.stars[SELECTION_NORMALISATION, star] += reduce_sum(count)


@jit_inline
def _backpropagate_counts(data: ProfileData, workspace: ProfileWorkspace) -> None:
    """Add the adjoints of the stars' selection normalisations to `workspace.sums`."""
    terms, counts = data.terms, workspace.bin_counts
    for node in range(len(data.node_scale)):
        adjoint = reduce_sum(load(workspace.count_adjoint, (node, 0)))
        for k in range(0, counts.shape[2], LANE_COUNT):
            store(counts, (1, node, k), broadcast(adjoint))
    for term in range(len(terms.indices)):
        star, node = terms.indices[term, 0], terms.indices[term, 1]
        for k in range(0, terms.weight.shape[1], LANE_COUNT):
            term_adjoint = workspace.star_adjoint[star] * load(terms.weight, (term, k))
            above = terms.fraction[term] * term_adjoint
            store(counts, (1, node, k), load(counts, (1, node, k)) + (term_adjoint - above))
            store(counts, (1, node + 1, k), load(counts, (1, node + 1, k)) + above)
    last_node, row_length = len(data.node_scale) - 1, counts.shape[2]
    for tile in range(len(data.nodes.spans)):
        store(workspace.lanes, (0,), broadcast(0))
        for node in range(tile * LANE_COUNT, min((tile + 1) * LANE_COUNT, last_node + 1)):
            workspace.lanes[node % LANE_COUNT] = data.node_scale[node]
        nodes = min(load(LEVEL_INDICES, (0,)) + tile * LANE_COUNT, last_node)
        scale, offsets = load(workspace.lanes, (0,)), (nodes + (last_node + 1)) * row_length
        for k in range(len(workspace.sums)):
            weight = scale * gather(counts, offsets + k)
            for power in range(3):
                product = weight * load(workspace.moments, (tile, k, power, 0))
                store(workspace.sums, (k, power, 0), load(workspace.sums, (k, power, 0)) + product)


@jit_helper
def compute_outlier_fraction(data: ProfileData, state: np.ndarray) -> float:
    """Return the prior probability that a star is an outlier."""
    if not data.outliers:
        return 1e-12
    return 1 / (
        1 + math.exp(-OUTLIER_LOG_ODDS - OUTLIER_LOG_ODDS_ERROR * state[OUTLIER_ODDS_INDEX])
    )


@jit_inline
def _accumulate_moments(workspace: ProfileWorkspace, slot: int, weight: Vector) -> None:
    """Add the weighted moments of the tile in `slot` to `workspace.sums`."""
    for k in range(len(workspace.sums)):
        for power in range(3):
            term = weight * load(workspace.moments, (slot, k, power, 0))
            store(workspace.sums, (k, power, 0), load(workspace.sums, (k, power, 0)) + term)


@jit_inline
def add_constraints(constraints: np.ndarray, state: np.ndarray, gradient: np.ndarray) -> float:
    """Return the log likelihood of the constraints, and add to `gradient` unless it is empty."""
    value, bin_count = 0.0, constraints.shape[1] - 1
    for c in range(len(constraints)):
        score = -constraints[c, bin_count]
        for k in range(bin_count):
            score += constraints[c, k] * math.exp(state[k])
        value -= score**2 / 2
        for k in range(min(bin_count, len(gradient))):
            gradient[k] -= score * constraints[c, k] * math.exp(state[k])
    return value


@jit_kernel
def compute_log_likelihood(
    profile_prior: ProfilePrior,
    data: ProfileData,
    workspace: ProfileWorkspace,
    state: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """Return the log likelihood of `state`, and write its `gradient` unless that is empty."""
    value, outlier_score, with_gradient = 0.0, 0.0, len(gradient) > 0
    unpack_state(profile_prior, state, workspace.bins)
    compute_normalisations(data, workspace)
    if with_gradient:
        for j in range(len(gradient)):
            gradient[j] = 0.0
        for j in range(len(workspace.counts)):
            store(workspace.count_adjoint, (j, 0), broadcast(0))
        for k in range(len(workspace.sums)):
            for power in range(3):
                store(workspace.sums, (k, power, 0), broadcast(0))
    outlier_fraction, slot = compute_outlier_fraction(data, state), len(workspace.moments) - 1
    log_outlier_fraction, prior_log_odds = (
        math.log(outlier_fraction),
        math.log(1 / outlier_fraction - 1),
    )
    for tile in range(len(data.stars.spans)):
        first_star = tile * LANE_COUNT
        marginal = _integrate_tile(
            data.stars, tile, workspace, workspace.moments, slot if with_gradient else -1
        )
        marginal, normalisation, weight = (
            marginal + TINY,
            load(workspace.stars, (SELECTION_NORMALISATION, first_star)),
            load(data.weight, (first_star,)),
        )
        log_odds = (
            load(data.log_scale, (first_star,))
            + log(marginal)
            - log(normalisation)
            + prior_log_odds
        )
        minor_odds = exp(min(log_odds, 0 - log_odds))
        log_likelihood = max(log_odds, 0) + log1p(minor_odds) + log_outlier_fraction
        inlier = exp(min(log_odds, 0)) / (1 + minor_odds)
        store(workspace.stars, (MARGINAL_LIKELIHOOD, first_star), marginal)
        store(workspace.stars, (LOG_LIKELIHOOD, first_star), log_likelihood)
        store(workspace.stars, (INLIER_PROBABILITY, first_star), inlier)
        value += reduce_sum(weight * log_likelihood)
        if with_gradient:
            outlier_score += reduce_sum(weight * (1 - outlier_fraction - inlier))
            _accumulate_moments(workspace, slot, weight * inlier / marginal)
            adjoint = weight * inlier / normalisation
            store(workspace.star_adjoint, (first_star,), 0 - adjoint)
            for j in range(len(workspace.counts)):
                term = adjoint * load(data.node_weights, (tile, j, 0))
                store(workspace.count_adjoint, (j, 0), load(workspace.count_adjoint, (j, 0)) - term)
    if not with_gradient:
        return value + add_constraints(data.constraints, state, gradient)
    if data.selection:
        _backpropagate_counts(data, workspace)
    for k in range(len(workspace.sums)):
        for power in range(3):
            workspace.moment_adjoint[k, power] = reduce_sum(load(workspace.sums, (k, power, 0)))
    backpropagate_gradient(profile_prior, state, workspace, gradient)
    gradient[OUTLIER_ODDS_INDEX] += data.outliers * OUTLIER_LOG_ODDS_ERROR * outlier_score
    return value + add_constraints(data.constraints, state, gradient)


@jit_kernel
def compute_moment_jacobian(
    profile_prior: ProfilePrior,
    data: ProfileData,
    workspace: ProfileWorkspace,
    state: np.ndarray,
    moments: np.ndarray,
    jacobian: np.ndarray,
) -> None:
    """Write the `moments` of every tile, and the `jacobian` that maps moments to a gradient.

    `jacobian` is shaped (bin × power, parameter). Call `compute_log_likelihood` first.
    """
    for tile in range(len(moments)):
        _integrate_tile(data.stars, tile, workspace, moments, tile)
    for k in range(len(workspace.moment_adjoint)):
        workspace.moment_adjoint[k, 0] = workspace.moment_adjoint[k, 1] = workspace.moment_adjoint[
            k, 2
        ] = 0
    for k in range(len(workspace.moment_adjoint)):
        for power in range(3):
            workspace.moment_adjoint[k, power] = 1
            backpropagate_gradient(profile_prior, state, workspace, jacobian[3 * k + power])
            workspace.moment_adjoint[k, power] = 0


@jit_kernel
def evaluate_selection(
    profile_prior: ProfilePrior, data: ProfileData, workspace: ProfileWorkspace, state: np.ndarray
) -> float:
    """Compute the selection normalisations of `state`, and return its outlier fraction."""
    unpack_state(profile_prior, state, workspace.bins)
    compute_normalisations(data, workspace)
    return compute_outlier_fraction(data, state)


@jit_kernel
def compute_star_moments(
    data: ProfileData, workspace: ProfileWorkspace, mu: np.ndarray, out: np.ndarray
) -> None:
    """Write the posterior means out[μ | μ² | level | level², star], given the bins' `mu`.

    Call `compute_log_likelihood` first. `workspace.sums` receives the inliers' probabilities of
    lying in each bin, times the powers of their standard scores in A.
    """
    for tile in range(len(data.stars.spans)):
        marginal = _integrate_tile(data.stars, tile, workspace, workspace.moments, 0)
        # The weight is 0 for a star that no model fits.
        scale = min(marginal * 1e9, 1) / (marginal + 1e-20)
        inliers = load(workspace.stars, (INLIER_PROBABILITY, tile * LANE_COUNT)) * load(
            data.weight, (tile * LANE_COUNT,)
        )
        _accumulate_moments(workspace, 0, scale * inliers)
        mu_sum = mu_squares = level_sum = level_squares = broadcast(0)
        for k in range(len(mu)):
            centre, width = workspace.bins[LEVEL_MEAN, k], workspace.bins[LEVEL_SIGMA, k]
            zeroth_moment, first_moment = (
                load(workspace.moments, (0, k, 0, 0)),
                load(workspace.moments, (0, k, 1, 0)),
            )
            mu_sum, mu_squares = (
                mu_sum + mu[k] * zeroth_moment,
                mu_squares + mu[k] ** 2 * zeroth_moment,
            )
            level_sum += centre * zeroth_moment + width * first_moment
            level_squares += centre**2 * zeroth_moment + 2 * centre * width * first_moment
            level_squares += width**2 * load(workspace.moments, (0, k, 2, 0))
        for row, moment in enumerate((mu_sum, mu_squares, level_sum, level_squares)):
            store(out, (row, tile * LANE_COUNT), moment * scale)
