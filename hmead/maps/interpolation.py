"""Continuous interpolation between sightlines, whose pixels may have different sizes.

The weights are Shepard's, with the compact support of Franke & Nielson (1980). They are exact at a
pixel's centre, and never negative, so the interpolated A still rises with distance.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from hmead.maps.pixels import compute_pixel_sides
from hmead.utils.numba_cache import jit_cached

NEIGHBOUR_COUNT = 4
# In pixel sides. No point of a HEALPix pixel is farther than 1.05 sides from its centre.
_SUPPORT_RADIUS = 1.1
_MIN_SEPARATION = 1e-12  # radians


class NeighbourIndex(NamedTuple):
    """For each pixel, the fitted sightlines whose support may overlap it, as a sparse matrix."""

    offsets: np.ndarray  # (sightline + 1,)
    candidates: np.ndarray  # (entry,) sightline indices
    supports: np.ndarray  # (sightline, x | y | z | radius)


def build_neighbour_index(
    vectors: np.ndarray, nside: np.ndarray, is_fitted: np.ndarray
) -> NeighbourIndex:
    """Index the pixels at the (sightline, 3) centres `vectors`. An unfitted one gets no entry."""
    radii = _SUPPORT_RADIUS * compute_pixel_sides(nside)
    levels = [np.flatnonzero(is_fitted & (nside == value)) for value in np.unique(nside[is_fitted])]
    trees = [(rows, KDTree(vectors[rows], balanced_tree=False)) for rows in levels]
    keys = [np.zeros(0, np.int64)]
    for rows, tree in trees:
        for other_rows, other_tree in trees:
            max_separation = radii[rows[0]] + radii[other_rows[0]]
            pairs = tree.sparse_distance_matrix(other_tree, max_separation, output_type="ndarray")
            keys.append(rows[pairs["i"]] * len(vectors) + other_rows[pairs["j"]])
    pixels, candidates = np.divmod(np.sort(np.concatenate(keys)), len(vectors))
    offsets = np.searchsorted(pixels, np.arange(len(vectors) + 1))
    return NeighbourIndex(offsets, candidates, np.c_[vectors, radii])


@jit_cached(nogil=True, error_model="numpy")
def compute_weights(
    index: NeighbourIndex, rows: np.ndarray, l: np.ndarray, b: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (position, `NEIGHBOUR_COUNT`) sightlines and weights at `l` and `b`, in degrees.

    `rows` holds the sightline that contains each position, or -1. The weights are NaN unless it is
    fitted. The largest weight that is left out is subtracted from the others, for continuity.
    """
    offsets, candidates, supports = index
    neighbours = np.zeros((len(rows), NEIGHBOUR_COUNT), np.int32)
    weights = np.full((len(rows), NEIGHBOUR_COUNT), np.nan, np.float32)
    best_rows, best_weights = np.zeros(NEIGHBOUR_COUNT + 1, np.int32), np.zeros(NEIGHBOUR_COUNT + 1)
    for position, row in enumerate(rows):
        if row < 0 or offsets[row] == offsets[row + 1]:
            continue
        lon, z = np.radians(l[position]), np.sin(np.radians(b[position]))
        x, y = np.sqrt(1 - z * z) * np.cos(lon), np.sqrt(1 - z * z) * np.sin(lon)
        for rank in range(NEIGHBOUR_COUNT + 1):
            best_rows[rank], best_weights[rank] = row, 0.0
        for entry in range(offsets[row], offsets[row + 1]):
            other = candidates[entry]
            squared = (x - supports[other, 0]) ** 2 + (y - supports[other, 1]) ** 2
            squared += (z - supports[other, 2]) ** 2
            radius = supports[other, 3]
            if squared >= radius**2:
                continue
            separation = np.sqrt(squared) + _MIN_SEPARATION
            weight, rank = ((radius - separation) / (radius * separation)) ** 2, NEIGHBOUR_COUNT
            if weight > best_weights[rank]:  # an insertion sort, in descending order
                while rank > 0 and weight > best_weights[rank - 1]:
                    best_rows[rank], best_weights[rank] = (
                        best_rows[rank - 1],
                        best_weights[rank - 1],
                    )
                    rank -= 1
                best_rows[rank], best_weights[rank] = other, weight
        total = 0.0
        for rank in range(NEIGHBOUR_COUNT):
            total += best_weights[rank] - best_weights[NEIGHBOUR_COUNT]
        for rank in range(NEIGHBOUR_COUNT):
            neighbours[position, rank] = best_rows[rank]
            weights[position, rank] = (best_weights[rank] - best_weights[NEIGHBOUR_COUNT]) / total
    return neighbours, weights


@jit_cached(nogil=True, error_model="numpy")
def interpolate_profiles(
    profiles: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
    lower_knot: np.ndarray,
    fraction: np.ndarray,
) -> np.ndarray:
    """Return the weighted mean and variance over `neighbours` of (sightline, bin) `profiles`.

    `lower_knot` and `fraction` are from `locate_distances`. The result has shape (2, position).
    """
    result = np.empty((2, len(neighbours)))
    for position, upper in enumerate(lower_knot):
        # Knot 0 is the Sun, where every profile is zero, and knot k is the centre of bin k - 1.
        lower, upper_weight = max(upper - 1, 0), fraction[position]
        lower_weight = 1 - upper_weight if upper else 0.0
        first = total = squares = 0.0
        for rank in range(neighbours.shape[1]):
            row = neighbours[position, rank]
            value = lower_weight * profiles[row, lower] + upper_weight * profiles[row, upper]
            first = first if rank else value
            total += weights[position, rank] * (value - first)
            squares += weights[position, rank] * (value - first) ** 2
        result[0, position], result[1, position] = first + total, abs(squares - total**2)
    return result
