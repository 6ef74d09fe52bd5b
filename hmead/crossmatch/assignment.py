"""Marginal probabilities of candidate pairs, given that a source has at most one counterpart.

The candidates form a bipartite graph. A matching (a set of edges with no node in common) has a
probability proportional to the product of its edges' odds. Small connected components are summed
exactly by dynamic programming over subsets. Large ones are partitioned at their weakest edges,
and loopy belief propagation across the cut edges couples the parts.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmead.crossmatch.angles import Booleans, Floats, Indices
from hmead.utils.numba_cache import jit_cached

# Node limits (smaller side, both sides) of a component summed exactly, and of a part of one.
MAX_COMPONENT_SIZE = (8, 64)
MAX_PART_SIZE = (6, 16)
_MAX_ODDS = 1e30  # a product of eight must not overflow
_MAX_LN_FACTOR = 300
_MIN_UNMATCHED = 1e-16
# Belief propagation: (maximum sweep count, tolerance in probability).
_PRECISE, _APPROXIMATE = (300, 1e-6), (30, 1e-3)


class Marginals(NamedTuple):
    """The probability of each pair, and of each first and second source having no counterpart."""

    probability: Floats
    unmatched1: Floats
    unmatched2: Floats


class _Partition(NamedTuple):
    """Group g's edges are `inner_edges[starts[g]:starts[g + 1]]`; `cut_edges` join two groups."""

    nodes: Indices  # shape (edge_count, 2), numbered through both catalogues
    inner_edges: Indices
    starts: Indices
    cut_edges: Indices
    cut_groups: Indices  # the groups that are parts of larger components
    approximate_edges: Indices  # the edges of those components


class MatchGraph:
    """The candidate pairs of two catalogues, partitioned once for use under any prior.

    Parameters
    ----------
    first, second : ndarray, shape (pair_count,)
        Each pair's source indices.
    ln_factor : ndarray, shape (pair_count,)
        Each pair's natural-log Bayes factor.
    sizes : tuple of int
        The source counts of the two catalogues.
    """

    def __init__(self, first: Indices, second: Indices, ln_factor: Floats, sizes: tuple[int, int]):
        self._first_count, self._node_count = sizes[0], sum(sizes)
        self._factor = np.exp(np.minimum(ln_factor, _MAX_LN_FACTOR))
        nodes = np.stack([first, second + sizes[0]], axis=1)
        unlimited = self._node_count, self._node_count
        group, counts = _merge_groups(nodes, np.arange(len(nodes)), *sizes, *unlimited)
        max_side, max_total = MAX_COMPONENT_SIZE
        too_large = (np.minimum(*counts.T) > max_side) | (np.add(*counts.T) > max_total)
        large_edges = np.flatnonzero(too_large[group[first]])
        if len(large_edges):
            order = large_edges[np.argsort(-ln_factor[large_edges], kind="stable")]
            large_nodes = nodes[large_edges].ravel()
            group[large_nodes] = _merge_groups(nodes, order, *sizes, *MAX_PART_SIZE)[0][large_nodes]
        edge_group = group[first]
        is_inner = edge_group == group[nodes[:, 1]]
        inner_edges, cut_edges = np.flatnonzero(is_inner), np.flatnonzero(~is_inner)
        inner_edges = inner_edges[np.argsort(edge_group[inner_edges], kind="stable")]
        starts = np.flatnonzero(np.diff(edge_group[inner_edges], prepend=-1, append=-1))
        is_cut = np.zeros(self._node_count, bool)
        is_cut[group[nodes[cut_edges]]] = True
        cut_groups = np.flatnonzero(is_cut[edge_group[inner_edges[starts[:-1]]]])
        self._partition = _Partition(nodes, inner_edges, starts, cut_edges, cut_groups, large_edges)
        self._messages = np.ones((2, len(cut_edges)))

    def compute_marginals(self, prior_odds: Floats | float, approximate: bool = False) -> Marginals:
        """Return the marginals under `prior_odds`: one value, or one for each pair."""
        odds = np.minimum(self._factor * prior_odds, _MAX_ODDS)
        limits = _APPROXIMATE if approximate else _PRECISE
        probability, unmatched = _propagate_beliefs(
            self._partition, odds, self._messages, self._node_count, *limits
        )
        return Marginals(probability, *np.split(unmatched, [self._first_count]))

    def select_best(self, marginals: Marginals) -> Booleans:
        """Select one-to-one matches greedily, of pairs likelier than a source being unmatched."""
        probability, unmatched1, unmatched2 = marginals
        nodes = self._partition.nodes
        unmatched = np.minimum(unmatched1[nodes[:, 0]], unmatched2[nodes[:, 1] - self._first_count])
        ambiguous = np.flatnonzero((probability > unmatched) & (probability <= 0.5))
        ambiguous = ambiguous[np.argsort(-probability[ambiguous], kind="stable")]
        order = np.concatenate([np.flatnonzero(probability > 0.5), ambiguous])
        return select_greedily(nodes, order, self._node_count)


class GroupedMatchGraph(MatchGraph):
    """A `MatchGraph` whose second sources are hypotheses, each true with probability `weight`.

    The hypotheses of one `group` are mutually exclusive, so they share one node of the graph.
    `unmatched2` is then the probability that a hypothesis is true and has no counterpart.
    """

    def __init__(
        self,
        first: Indices,
        second: Indices,
        ln_factor: Floats,
        first_count: int,
        group: Indices,
        weight: Floats,
    ):
        group_count = int(group.max()) + 1
        edges, self._edge = np.unique(first * group_count + group[second], return_inverse=True)
        factor = np.exp(np.clip(ln_factor, -_MAX_LN_FACTOR, _MAX_LN_FACTOR)) * weight[second]
        edge_factor = np.bincount(self._edge, factor)
        self._fraction = factor / edge_factor[self._edge]
        self._group, self._weight = group, weight
        edge_first, edge_second = np.divmod(edges, group_count)
        super().__init__(edge_first, edge_second, np.log(edge_factor), (first_count, group_count))

    def compute_marginals(self, prior_odds: Floats | float, approximate: bool = False) -> Marginals:
        pair_odds = self._fraction * prior_odds
        edge_odds = np.bincount(self._edge, pair_odds)
        probability, unmatched1, unmatched2 = super().compute_marginals(edge_odds, approximate)
        return Marginals(
            (probability / edge_odds)[self._edge] * pair_odds,
            unmatched1,
            unmatched2[self._group] * self._weight,
        )


@jit_cached(nogil=True, inline="always")
def _find_root(parent: Indices, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@jit_cached(nogil=True)
def _merge_groups(
    nodes: Indices, order: Indices, size1: int, size2: int, max_side: int, max_total: int
) -> tuple[Indices, NDArray[np.int32]]:
    """Run size-limited union-find over edges in `order`. Return each node's root, and counts."""
    parent = np.arange(size1 + size2)
    counts = np.zeros((size1 + size2, 2), np.int32)
    counts[:size1, 0] = 1
    counts[size1:, 1] = 1
    for edge in order:
        a, b = _find_root(parent, nodes[edge, 0]), _find_root(parent, nodes[edge, 1])
        count1, count2 = counts[a, 0] + counts[b, 0], counts[a, 1] + counts[b, 1]
        if a != b and min(count1, count2) <= max_side and count1 + count2 <= max_total:
            a, b = min(a, b), max(a, b)
            parent[b] = a
            counts[a, 0], counts[a, 1] = count1, count2
    for node in range(len(parent)):
        parent[node] = parent[parent[node]]  # a parent's index is below its child's
    return parent, counts


def _propagate_beliefs(
    partition: _Partition,
    odds: Floats,
    messages: Floats,
    node_count: int,
    max_sweeps: int,
    tolerance: float,
) -> tuple[Floats, Floats]:
    """Return each edge's probability, and each node's probability of being unmatched.

    `messages[side, cut]` is the cavity probability that the node on that side of a cut edge is
    unmatched. It is updated in place, as the starting point of the next call.
    """
    probability = np.zeros(len(odds))
    external = np.ones(node_count)  # 1 (unmatched) plus the weights of a node's cut edges
    available = np.ones(node_count)  # the probability that a node is unmatched within its group
    cut_odds = odds[partition.cut_edges]
    cut_nodes = [
        np.unique(nodes, return_inverse=True) for nodes in partition.nodes[partition.cut_edges].T
    ]

    def receive_messages(side: int) -> None:
        nodes, inverse = cut_nodes[side]
        external[nodes] = 1 + np.bincount(inverse, cut_odds * messages[1 - side])

    receive_messages(0)
    receive_messages(1)
    all_groups = np.arange(len(partition.starts) - 1)
    _solve_groups(partition, all_groups, odds, external, probability, available)
    if len(cut_odds) == 0:
        return probability, available

    cut_probability = np.full(len(cut_odds), np.inf)
    for sweep in range(max_sweeps):
        side = sweep % 2
        nodes, inverse = cut_nodes[side]
        free, total = available[nodes][inverse], external[nodes][inverse]
        weight = cut_odds * messages[1 - side]
        messages[side] = free / (np.maximum(total - weight, 1) + weight * (1 - free))
        previous, cut_probability = cut_probability, free * weight / total
        if np.bincount(inverse, np.abs(cut_probability - previous)).max() < tolerance:
            break
        receive_messages(1 - side)
        _solve_groups(partition, partition.cut_groups, odds, external, probability, available)
    probability[partition.cut_edges] = cut_probability

    # Renormalise, since unconverged messages can make a node's probabilities sum to more than 1.
    nodes = partition.nodes[partition.approximate_edges]
    total = np.bincount(nodes.ravel(), probability[partition.approximate_edges].repeat(2))
    probability[partition.approximate_edges] /= np.maximum(np.maximum(*total[nodes.T]), 1)
    return probability, available / external


@jit_cached(nogil=True, error_model="numpy")
def _solve_groups(
    partition: _Partition,
    groups: Indices,
    odds: Floats,
    external: Floats,
    probability: Floats,
    available: Floats,
) -> None:
    """Fill `probability` and `available` for `groups`, by summing over each one's matchings."""
    nodes, inner_edges = partition.nodes, partition.inner_edges
    max_side, max_total = MAX_COMPONENT_SIZE
    members = np.empty((2, max_total), np.int64)
    sizes = np.empty(2, np.int64)
    local_indices = np.empty((max_side * max_total, 2), np.int64)
    weights, marginals = np.empty((max_total, max_side)), np.empty((max_total, max_side))
    forward, backward = np.empty((max_total + 1, 1 << max_side)), np.empty(1 << max_side)
    for group in groups:
        start, stop = partition.starts[group], partition.starts[group + 1]
        if stop - start == 1:
            edge = inner_edges[start]
            a, b = nodes[edge, 0], nodes[edge, 1]
            null_weight = external[a] * external[b]
            probability[edge] = odds[edge] / (null_weight + odds[edge])
            available[a] = available[b] = null_weight / (null_weight + odds[edge])
            continue

        sizes[:] = 0
        for k in range(stop - start):
            for side in range(2):
                node, index = nodes[inner_edges[start + k], side], 0
                while index < sizes[side] and members[side, index] != node:
                    index += 1
                members[side, index], local_indices[k, side] = node, index
                sizes[side] = max(sizes[side], index + 1)
                available[node] = 1.0
        row_side = 0 if sizes[0] >= sizes[1] else 1
        row_count, column_count = sizes[row_side], sizes[1 - row_side]
        weights[:row_count] = 0.0
        for k in range(stop - start):
            edge = inner_edges[start + k]
            row, column = local_indices[k, row_side], local_indices[k, 1 - row_side]
            weights[row, column] = odds[edge] / (
                external[nodes[edge, 0]] * external[nodes[edge, 1]]
            )
        _sum_matchings(weights, row_count, column_count, forward, backward, marginals)
        for k in range(stop - start):
            edge = inner_edges[start + k]
            row, column = local_indices[k, row_side], local_indices[k, 1 - row_side]
            probability[edge] = marginals[row, column]
            for side in range(2):
                node = nodes[edge, side]
                available[node] = max(available[node] - probability[edge], _MIN_UNMATCHED)


@jit_cached(nogil=True, error_model="numpy", inline="always")
def _sum_matchings(
    weights: Floats,
    row_count: int,
    column_count: int,
    forward: Floats,
    backward: Floats,
    marginals: Floats,
) -> None:
    """Fill `marginals` with the probability of each (row, column), by a forward-backward pass.

    `forward[r, s]` is the weight of the matchings in which rows before r use exactly the columns
    in bit set s. `backward[s]` is the weight of those in which later rows use none of them.
    """
    subset_count = 1 << column_count
    for s in range(subset_count):
        forward[0, s], backward[s] = s == 0, 1.0
    for row in range(row_count):
        for s in range(subset_count):
            forward[row + 1, s] = forward[row, s]
        for column in range(column_count):
            weight, bit = weights[row, column], 1 << column
            if weight > 0:
                for s in range(subset_count):
                    if not s & bit:
                        forward[row + 1, s | bit] += forward[row, s] * weight
    normalisation = 0.0
    for s in range(subset_count):
        normalisation += forward[row_count, s]
    for row in range(row_count - 1, -1, -1):
        for column in range(column_count):
            marginals[row, column] = 0.0
        for s in range(subset_count):  # ascending, so supersets still hold the later rows' values
            for column in range(column_count):
                if not s & (1 << column):
                    weight = weights[row, column] * backward[s | (1 << column)]
                    marginals[row, column] += forward[row, s] * weight
                    backward[s] += weight
        for column in range(column_count):
            marginals[row, column] = min(marginals[row, column] / normalisation, 1.0)


@jit_cached(nogil=True)
def select_greedily(nodes: Indices, order: Indices, node_count: int) -> Booleans:
    """Select the rows of `nodes`, in `order`, that share no node with an earlier selection.

    Negative entries stand for no node.
    """
    is_matched, is_selected = np.zeros(node_count, np.bool_), np.zeros(len(nodes), np.bool_)
    for row in order:
        is_selected[row] = True
        for node in nodes[row]:
            if node >= 0 and is_matched[node]:
                is_selected[row] = False
        for node in nodes[row]:
            if node >= 0 and is_selected[row]:
                is_matched[node] = True
    return is_selected
