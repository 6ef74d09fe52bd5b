from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from hmead.crossmatch.assignment import MatchGraph


def enumerate_marginals(odds):
    """Return each edge's fraction of the total weight of all matchings, by recursion."""

    @cache
    def sum_matchings(rows, columns):
        if not rows:
            return 1.0
        return sum_matchings(rows[1:], columns) + sum(
            odds[rows[0], j] * sum_matchings(rows[1:], columns - {j})
            for j in columns
            if odds[rows[0], j]
        )

    rows, columns = tuple(range(len(odds))), frozenset(range(odds.shape[1]))
    weights = [
        odds[i, j] * sum_matchings(rows[:i] + rows[i + 1 :], columns - {j})
        for i, j in np.argwhere(odds)
    ]
    return np.array(weights) / sum_matchings(rows, columns)


def compute_marginals(odds):
    first, second = np.array(np.nonzero(odds))
    return MatchGraph(first, second, np.log(odds[first, second]), odds.shape).compute_marginals(1.0)


@given(st.integers(1, 7), st.integers(1, 7), st.integers(0, 10_000))
def test_marginals_are_exact_for_small_components(row_count, column_count, seed):
    rng = np.random.default_rng(seed)
    shape = row_count, column_count
    odds = 10 ** rng.uniform(-3, 6, shape) * (rng.random(shape) < 0.6)
    odds[0, 0] = 5
    assert_allclose(compute_marginals(odds).probability, enumerate_marginals(odds), rtol=1e-9)


def test_marginals_are_exact_for_one_source_with_many_candidates():
    odds = np.random.default_rng(0).random((1, 500))
    assert_allclose(compute_marginals(odds).probability, odds[0] / (1 + odds.sum()), rtol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_belief_propagation_approximates_large_components(seed):
    rng = np.random.default_rng(seed)
    true_positions = rng.uniform(0, 12, (12, 2))
    offsets = true_positions[:, None] - (true_positions + rng.normal(size=true_positions.shape))
    odds = 100 * np.exp(-np.sum(offsets**2, axis=-1) / 2)
    probability, unmatched1, _ = compute_marginals(odds)
    assert_allclose(probability, enumerate_marginals(odds), atol=0.05)
    assert_allclose(probability.reshape(odds.shape).sum(axis=1) + unmatched1, 1, atol=1e-4)
