"""Per-star scores: gradients of the log likelihood by the nuisance parameters."""

import numpy as np

from hmead.inference.field_data import FieldData
from hmead.inference.kernels.batching import order_by_similarity, sum_by_index
from hmead.inference.kernels.profile_likelihood import ProfileWorkspace
from hmead.inference.kernels.simd import LANE_COUNT
from hmead.inference.likelihood import Likelihood
from hmead.inference.posterior import ProfilePosterior, compute_level_prior, interpolate_nodes
from hmead.parallel.scheduler import Job


def compute_nuisance_scores(
    likelihood: Likelihood, posterior: ProfilePosterior, state: np.ndarray
) -> Job[np.ndarray]:
    """Return the (star, nuisance parameter) scores at `state`.

    Their sum over the stars is exact. The derivative of the selection normalisation is computed for
    each selection node, not each star, so its variation with parallax is estimated by regression.
    """
    workspace, field = posterior.evaluate_likelihood(state), likelihood.field
    normalisation, _, _, inlier = workspace.stars[:, : len(posterior)].astype(float)
    below, fraction = field.node_index.astype(int), field.node_index % 1
    bin_weights, node_count = posterior.bin_weights, len(workspace.counts)
    bin_counts = _compute_node_counts(posterior, workspace)
    scale = (inlier / normalisation)[:, None]
    node_weights = sum(
        sum_by_index(below + side, bin_weights * scale * side_weight[:, None], node_count)
        for side, side_weight in enumerate([1 - fraction, fraction])
    )
    node_weights /= np.max(node_weights, 1, keepdims=True) + 1e-300
    stars, nodes = yield from likelihood.compute_scores(
        compute_level_prior(*posterior.compute_profiles(state[None])),
        posterior.compute_outlier_thresholds(state[None]),
        node_weights,
        interpolate_nodes(bin_counts, below, fraction)
        * scale
        * field.is_conditioned_on_parallax[:, None],
    )
    for side, side_weight in enumerate([1 - fraction, fraction]):
        weight = scale[:, 0] * side_weight * np.vecdot(bin_weights, bin_counts[below + side])
        stars -= weight[:, None] * nodes[below + side]
    _remove_parallax_trend(stars, field, inlier)
    return stars


def _compute_node_counts(posterior: ProfilePosterior, workspace: ProfileWorkspace) -> np.ndarray:
    """Return the (node, bin) expected number of catalogue stars."""
    counts = np.moveaxis(workspace.moments[:-1, :, 0], -1, 1).reshape(-1, posterior.bin_count)
    return counts[: len(workspace.counts)] * posterior.data.node_scale[:, None]


def _remove_parallax_trend(scores: np.ndarray, field: FieldData, inlier: np.ndarray) -> None:
    """Give the scores the same mean in each cell of anchor magnitude and parallax, in place.

    A star's true score has zero expectation at any magnitude and parallax. Their sum is preserved.
    """
    rows = np.flatnonzero(field.is_conditioned_on_parallax)
    if len(rows) < 2 * LANE_COUNT:
        return
    parallax = np.arcsinh(field.stars.parallax[rows] / np.median(field.stars.parallax_err[rows]))
    rows = rows[order_by_similarity(np.c_[field.node_index[rows] / 8, parallax])]
    cell, weight = np.arange(len(rows)) // LANE_COUNT, inlier[rows, None]
    sums, sizes = (sum_by_index(cell, values, cell[-1] + 1) for values in (scores[rows], weight))
    scores[rows] += weight * (sums.sum(0) / sizes.sum() - (sums / (sizes + 1e-30))[cell])
