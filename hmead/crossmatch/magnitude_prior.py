"""The likelihood ratio of a pair's magnitudes and colours, for true pairs against chance pairs.

The log ratio is a sum of piecewise-linear functions, one for each magnitude and colour. It is a
penalised logistic regression of candidates, weighted by their probabilities, against chance pairs
of unmatched sources, so correlated magnitudes are not counted twice. Expectation-maximisation
alternates between the ratio and the probabilities. By cross-fitting, each source is scored with
a ratio that was learned from the other folds.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import block_diag
lazy from scipy.sparse import csr_array
lazy from scipy.special import expit

from hmead.crossmatch.angles import Floats, Indices
from hmead.crossmatch.assignment import Marginals
from hmead.crossmatch.candidates import Candidates
from hmead.crossmatch.inputs import Feature, Sources
from hmead.crossmatch.search import find_neighbour_radius, sample_neighbours
from hmead.utils.numba_cache import jit_cached

FOLD_COUNT = 5
MIN_MATCH_COUNT = 30

_FIELD_PAIRS_PER_MATCH, _FIELD_PAIR_COUNT_RANGE = 30, (5000, 15_000)
_KNOT_COUNT_RANGE = (4, 16)
_MAX_ITERATIONS = 15
_TOLERANCE = 0.02  # mean change in a true pair's ln ratio
_MAX_NEWTON_STEP = 2.0
# Widths of the Gaussian priors on the ln ratio at the knots, and on its second differences.
_VALUE_SIGMA, _CURVATURE_SIGMA = 4.0, 0.7
_HISTOGRAM_BIN_COUNT = 30


class FeatureHistogram(NamedTuple):
    """The probability densities of one feature among counterparts and among chance pairs."""

    label: str
    edges: Floats
    counterparts: Floats
    field: Floats


class MagnitudePrior(NamedTuple):
    """The knots of each feature, and `coefficients` of shape (FOLD_COUNT, basis_size)."""

    knots: list[Floats]
    coefficients: Floats
    histograms: list[FeatureHistogram]

    def compute_ln_ratio(self, features: list[Feature], folds: Indices) -> Floats:
        """Return each pair's ln likelihood ratio, from the coefficients of its fold."""
        ln_ratio, offset = self.coefficients[folds, 0], 1
        for feature, knots in zip(features, self.knots, strict=True):
            columns, values = _evaluate_basis(feature.values, knots)
            ln_ratio += np.sum(self.coefficients[folds, columns + offset] * values, axis=0)
            offset += len(knots) + 1
        return ln_ratio


def gather_features(first: Sources, second: Sources, i: Indices, j: Indices) -> list[Feature]:
    """Return the features of pairs (i, j): both sources' own, and the colour between them."""
    sides = [
        [feature._replace(values=feature.values[indices]) for feature in sources.features]
        for sources, indices in ((first, i), (second, j))
    ]
    magnitudes = [next((item for item in side if item.is_magnitude), None) for side in sides]
    features = [*sides[0], *sides[1]]
    if magnitudes[0] and magnitudes[1]:
        blue, red = magnitudes[0], magnitudes[1]
        features.append(Feature(f"{blue.label} - {red.label}", blue.values - red.values, False))
    return features


def learn_magnitude_prior(
    first: Sources,
    second: Sources,
    candidates: Candidates,
    folds: Indices,
    marginals: Marginals,
    update_marginals: Callable[[Floats, Marginals], Marginals],
    min_separation: float,
) -> MagnitudePrior | None:
    """Learn the likelihood ratio, or return None if there are too few pairs to learn from.

    Parameters
    ----------
    first, second, candidates
        The sources and their candidate pairs.
    folds : ndarray, shape (first_count,)
        The fold of each first source.
    marginals : Marginals
        From the positions alone.
    update_marginals : callable
        Returns new marginals, given each candidate's likelihood ratio and the previous marginals.
    min_separation : float
        In radians. Pairs wider than this are rarely true.
    """
    match_count = marginals.probability.sum()
    field_count = int(np.clip(_FIELD_PAIRS_PER_MATCH * match_count, *_FIELD_PAIR_COUNT_RANGE))
    i, j = _find_field_pairs(first, second, min_separation, field_count)
    if min(match_count, len(i)) < MIN_MATCH_COUNT:
        return None
    pair_count = len(candidates.first)
    all_first = np.concatenate([candidates.first, i])
    features = gather_features(first, second, all_first, np.concatenate([candidates.second, j]))

    def compute_weights(marginals: Marginals) -> Floats:
        field = marginals.unmatched2[j] * (marginals.unmatched1[i] if first.features else 1)
        return np.concatenate([marginals.probability, field])

    knot_count = int(np.clip(math.sqrt(match_count) / 2, *_KNOT_COUNT_RANGE))
    weights = compute_weights(marginals)
    weights[pair_count:] *= match_count / weights[pair_count:].sum()
    knots = [_choose_knots(feature.values, weights, knot_count) for feature in features]
    columns, values = _build_design(features, knots)
    penalty = block_diag(1e-6, *(_build_penalty(len(item)) for item in knots))
    row_starts = np.arange(0, columns.size + 1, columns.shape[1])
    design = csr_array((values.ravel(), columns.ravel(), row_starts), (len(values), len(penalty)))
    is_true = np.arange(len(all_first)) < pair_count

    coefficients, mean_weights = np.zeros((FOLD_COUNT, len(penalty))), np.zeros(len(all_first))
    for fold, beta in enumerate(coefficients):
        is_training, current = folds[all_first] != fold, marginals
        ln_ratio = np.zeros(len(all_first))
        for _ in range(_MAX_ITERATIONS):
            weights = compute_weights(current) * is_training
            true, field = weights[:pair_count], weights[pair_count:]
            field *= field.sum() / np.square(field).sum()  # sums to the effective sample size
            predicted = expit(ln_ratio + math.log((true.sum() + 0.5) / field.sum()))
            gradient, hessian = _accumulate_derivatives(
                columns,
                values,
                weights * (is_true - predicted),
                weights * predicted * (1 - predicted),
                len(beta),
            )
            step = np.linalg.solve(hessian + hessian.T + penalty, gradient - penalty @ beta)
            beta += step * min(1, _MAX_NEWTON_STEP / max(np.abs(step).max(), 1e-9))
            previous, ln_ratio = ln_ratio, design @ beta
            current = update_marginals(np.exp(ln_ratio[:pair_count]), current)
            if np.sum(true * np.abs(ln_ratio - previous)[:pair_count]) < _TOLERANCE * true.sum():
                break
        mean_weights += compute_weights(current) * ~is_training
    histograms = [
        _build_histogram(feature, mean_weights, pair_count)
        for feature, item in zip(features, knots, strict=True)
        if len(item) > 2
    ]
    return MagnitudePrior(knots, coefficients, histograms)


def _find_field_pairs(
    first: Sources, second: Sources, min_separation: float, pair_count: int
) -> tuple[Indices, Indices]:
    """Return chance pairs from the surroundings of the first sources, which share their depth."""
    queries = np.arange(len(first))
    count = min(pair_count / len(first), len(second) / 4)
    radius = find_neighbour_radius(first.index, queries, second.index, 2 * min_separation, count)
    pairs, _ = sample_neighbours(first.index, queries, second.index, radius, 10 * pair_count)
    kept = np.flatnonzero(pairs.separation > min_separation)
    kept = kept[:: max(1, len(kept) // pair_count)]
    return pairs.first[kept], pairs.second[kept]


def _choose_knots(values: Floats, weights: Floats, count: int) -> Floats:
    """Return at least two distinct knots, at weighted quantiles of `values`."""
    is_known = np.isfinite(values) & (weights > 0)
    if not is_known.any():
        return np.array([0.0, 1.0])
    levels = np.linspace(0.2 / count, 1 - 0.2 / count, count)
    knots = np.unique(
        np.quantile(values[is_known], levels, weights=weights[is_known], method="inverted_cdf")
    )
    return knots if len(knots) > 1 else np.append(knots, knots + 1)


def _evaluate_basis(values: Floats, knots: Floats) -> tuple[Indices, Floats]:
    """Return the columns and values, each of shape (2, n), of the linear B-spline basis.

    The basis is constant beyond the outer knots. Column `len(knots)` indicates a missing value.
    """
    is_missing = np.isnan(values)
    position = np.interp(np.where(is_missing, knots[0], values), knots, np.arange(len(knots)))
    lower = np.minimum(position.astype(np.int64), len(knots) - 2)
    columns = np.stack([np.where(is_missing, len(knots), lower), lower + 1])
    return columns, np.stack([lower + 1 - position, position - lower])


def _build_design(features: list[Feature], knots: list[Floats]) -> tuple[Indices, Floats]:
    """Return the columns and values of each row of the sparse design matrix. Column 0 is 1."""
    row_count, offset = len(features[0].values), 1
    columns, values = [np.zeros((1, row_count), np.int64)], [np.ones((1, row_count))]
    for feature, item in zip(features, knots, strict=True):
        basis_columns, basis_values = _evaluate_basis(feature.values, item)
        columns.append(basis_columns + offset)
        values.append(basis_values)
        offset += len(item) + 1
    return np.vstack(columns).T.copy(), np.vstack(values).T.copy()


def _build_penalty(knot_count: int) -> Floats:
    """Return the prior precision of one feature's coefficients, the last being for missing."""
    differences = np.diff(np.eye(knot_count + 1)[:-1], n=2, axis=0) / _CURVATURE_SIGMA
    return differences.T @ differences + np.eye(knot_count + 1) / _VALUE_SIGMA**2


def _build_histogram(feature: Feature, weights: Floats, pair_count: int) -> FeatureHistogram:
    is_known = np.isfinite(feature.values)
    bin_count = int(np.clip(math.sqrt(weights[:pair_count].sum()), 10, _HISTOGRAM_BIN_COUNT))
    low, high = np.quantile(feature.values[is_known], [0.001, 0.999])
    edges = np.linspace(low, max(high, low + 1e-6), bin_count + 1)
    counterparts, field = (
        np.histogram(feature.values[part], edges, weights=weights[part])[0]
        / (max(weights[part].sum(), 1e-9) * np.diff(edges))
        for part in (slice(pair_count), slice(pair_count, None))
    )
    return FeatureHistogram(feature.label, edges, counterparts, field)


@jit_cached(nogil=True)
def _accumulate_derivatives(
    columns: Indices, values: Floats, residuals: Floats, curvatures: Floats, size: int
) -> tuple[Floats, Floats]:
    """Return Xᵀ residuals, and H such that H + Hᵀ = Xᵀ diag(curvatures) X, for the design X."""
    gradient, hessian = np.zeros(size), np.zeros((size, size))
    for row in range(len(columns)):
        if curvatures[row] > 0:
            for a in range(columns.shape[1]):
                gradient[columns[row, a]] += residuals[row] * values[row, a]
                weight = curvatures[row] * values[row, a]
                for b in range(a):
                    hessian[columns[row, a], columns[row, b]] += weight * values[row, b]
                hessian[columns[row, a], columns[row, a]] += weight * values[row, a] / 2
    return gradient, hessian
