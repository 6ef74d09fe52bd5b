"""Selection, ordering and packing of rows into SIMD blocks whose lanes do similar work."""

import heapq

import numpy as np
from scipy.sparse import csc_array

from hmead.inference.kernels.simd import LANE_COUNT


def order_by_similarity(points: np.ndarray) -> np.ndarray:
    """Return a k-d tree order of (point, axis) `points`, with leaves of `LANE_COUNT` rows."""
    order = np.arange(len(points))
    pending = [(0, len(points))]
    while pending:
        start, stop = pending.pop()
        if stop - start <= LANE_COUNT:
            continue
        rows = order[start:stop]
        members = points[rows]
        half = -(-(stop - start) // (2 * LANE_COUNT)) * LANE_COUNT
        order[start:stop] = rows[np.argpartition(members[:, members.std(0).argmax()], half)]
        pending += [(start, start + half), (start + half, stop)]
    return order


def bisect_points(points: np.ndarray, count: int) -> np.ndarray:
    """Cluster (point, axis) `points` into `count` groups by principal direction partitioning."""
    if len(points) <= count:
        return np.arange(len(points))
    group, rows = np.zeros(len(points), np.int64), [np.arange(len(points))]
    pending: list[tuple] = []
    for new_group in range(1, count):
        for members in rows:
            deviation = points[members]
            deviation -= deviation.sum(0) / len(members)
            squares = np.vecdot(deviation, deviation)
            heapq.heappush(pending, (-squares.sum(), members[0], members, deviation, squares))
        *_, members, deviation, squares = heapq.heappop(pending)
        is_positive = deviation @ ((deviation @ deviation[squares.argmax()]) @ deviation) > 0
        left, right = members[is_positive], members[~is_positive]
        if not (len(left) and len(right)):
            break
        group[left], rows = new_group, [left, right]
    return group


def select_even_indices(count: int, max_count: int = LANE_COUNT) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices into `count` rows."""
    return np.linspace(0, count - 1, min(max_count, count)).round().astype(int)


def thin_draws(draws: np.ndarray) -> np.ndarray:
    """Return at most `LANE_COUNT` evenly spaced rows of (..., parameter) `draws`."""
    flat = draws.reshape(-1, draws.shape[-1])
    return flat[select_even_indices(len(flat))]


def sum_by_index(index: np.ndarray, values: np.ndarray, length: int) -> np.ndarray:
    """Sum the rows of (row, column) `values` into `length` rows, by each row's `index`."""
    ones, rows = np.ones(len(index), values.dtype), np.arange(len(index) + 1)
    return csc_array((ones, index, rows), (length, len(index))) @ values


def pack_blocks(values: np.ndarray) -> np.ndarray:
    """Reshape (row, ...) to float32 (block, ..., lane), padding with copies of the last row."""
    rows = np.minimum(np.arange(-(-len(values) // LANE_COUNT) * LANE_COUNT), len(values) - 1)
    blocks = values[rows].reshape(-1, LANE_COUNT, *values.shape[1:])
    return np.ascontiguousarray(np.moveaxis(blocks, 1, -1), np.float32)


def unpack_blocks(blocks: np.ndarray, count: int) -> np.ndarray:
    """Reshape (block, ..., lane) to (row, flattened rest), for the first `count` rows."""
    return np.moveaxis(blocks, -1, 1).reshape(len(blocks) * LANE_COUNT, -1)[:count]
