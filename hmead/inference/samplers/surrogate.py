"""The surrogate posterior for delayed acceptance, in which groups of stars are merged.

A group's likelihood is the mean of its members', each divided by its marginal likelihood under a
reference profile, and its multiplicity is the group's size. That preserves the gradient at the
reference, and loses only the curvature due to differences within the group. The surrogate is
therefore slightly wider than the posterior, as a proposal should be.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, logit

from hmead.inference.kernels.batching import bisect_points, pack_blocks, sum_by_index
from hmead.inference.kernels.profile_likelihood import (
    LOG_LIKELIHOOD,
    MARGINAL_LIKELIHOOD,
    SELECTION_NORMALISATION,
    TINY,
    ParallaxTerms,
)
from hmead.inference.kernels.simd import LANE_COUNT, pad_to_lanes
from hmead.inference.kernels.tiles import Tiles
from hmead.inference.likelihood import split_into_chunks
from hmead.inference.posterior import ProfilePosterior, build_terms, interpolate_nodes
from hmead.parallel.scheduler import Job, map_parallel

_BINS_PER_TASK = 8
# The surrogate's error in a group is the covariance of its stars' log likelihoods with their log
# selection normalisations, plus half the variance of the former. Groups are made alike in both.
_NORMALISATION_WEIGHT = 0.5


def evaluate_star_terms(posterior: ProfilePosterior, states: np.ndarray) -> Job[np.ndarray]:
    """Return the (row, star, state) values of `ProfilePosterior.compute_star_terms`."""
    return np.stack((yield from map_parallel(posterior.compute_star_terms, states)), -1)


def group_stars(star_terms: np.ndarray, target_count: float) -> np.ndarray:
    """Return (star,) group indices, clustering stars whose terms vary alike over the states."""
    features = (
        star_terms[LOG_LIKELIHOOD],
        _NORMALISATION_WEIGHT * np.log(star_terms[SELECTION_NORMALISATION]),
    )
    variations = np.hstack([values - values.mean(1, keepdims=True) for values in features])
    return bisect_points(variations, LANE_COUNT * math.ceil(target_count / LANE_COUNT))


def build_surrogate(
    posterior: ProfilePosterior, group: np.ndarray, states: np.ndarray, star_terms: np.ndarray
) -> Job[ProfilePosterior]:
    """Merge each group of stars, with the mean of `star_terms` over `states` as the reference."""
    data, size = posterior.data, np.bincount(group)
    normalisation, marginal = (
        star_terms[row].mean(1, float) for row in (SELECTION_NORMALISATION, MARGINAL_LIKELIHOOD)
    )
    workspace, outlier_fraction = posterior.evaluate_selection(states.mean(0))
    prior_odds = -logit(outlier_fraction)
    log_odds = data.log_scale[: len(group)] + np.log(marginal / normalisation) + prior_odds
    inlier, outlier = (expit(np.clip(sign * log_odds, -60, 60)) for sign in (1, -1))
    weight_in_group = inlier / np.bincount(group, inlier)[group]
    sum_groups = partial(data.stars.sum_groups, group, weight_in_group / marginal)
    sums = yield [
        partial(sum_groups, bins) for bins in split_into_chunks(posterior.bin_count, _BINS_PER_TASK)
    ]
    stars = Tiles.join(
        (yield [partial(_pack_groups, sums, rows) for rows in split_into_chunks(len(size))])
    )
    node_weights = (
        csr_array((weight_in_group / normalisation, (group, np.arange(len(group)))))
        @ posterior.node_weights
    )
    terms = _merge_terms(
        data.terms, group, weight_in_group / normalisation, workspace.bin_counts[0]
    )
    group_normalisation = np.bincount(group, weight_in_group / normalisation)
    terms.weight[:] /= group_normalisation[terms.indices[:, :1]]
    log_odds = np.log(np.bincount(group, inlier) / np.bincount(group, outlier))
    data = data._replace(
        stars=stars,
        log_scale=pad_to_lanes(
            log_odds - prior_odds + stars.log_scale - np.log(group_normalisation)
        ),
        weight=pad_to_lanes(size),
        node_weights=pack_blocks(node_weights / group_normalisation[:, None]),
        terms=terms,
    )
    return replace(posterior, data=data)


def _merge_terms(
    terms: ParallaxTerms, group: np.ndarray, star_weight: np.ndarray, bin_counts: np.ndarray
) -> ParallaxTerms:
    """The weighted sum of the terms of each group's stars.

    Terms between the same two selection nodes become one, at their mean position. Its weights
    preserve the sum's count in each bin under the reference (node, bin) `bin_counts`.
    """
    (star, below), node_count = terms.indices.T, len(bin_counts)
    keys, merged = np.unique(group[star] * node_count + below, return_inverse=True)
    counts = bin_counts.astype(float) + TINY
    mass = star_weight[star, None] * terms.weight * interpolate_nodes(counts, below, terms.fraction)
    term_mass = mass.sum(1) + np.finfo(float).tiny
    fraction = np.bincount(merged, term_mass * terms.fraction) / np.bincount(merged, term_mass)
    weight = sum_by_index(merged, mass, len(keys))
    weight /= interpolate_nodes(counts, keys % node_count, fraction)
    return build_terms(keys // node_count, keys % node_count + fraction.clip(0, 0.999), weight)


def _pack_groups(sums: list[np.ndarray], groups: slice) -> Tiles:
    """Pack the likelihoods of `groups`, from (group, bin, level) `sums` over ranges of bins."""
    dense = np.hstack([part[groups] for part in sums])
    maximum = dense.max((1, 2)) + 1e-30
    dense /= maximum[:, None, None]
    return Tiles.pack(pack_blocks(dense * (dense > 1e-20)), np.log(maximum, dtype=float))
