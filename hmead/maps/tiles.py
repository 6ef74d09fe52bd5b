"""Tiles: compact groups of sightlines, which are calibrated and sampled together.

Their size is bounded, so the cost of a map is linear in the number of its sightlines.
"""

import numpy as np
from scipy.spatial import KDTree

MAX_TILE_SIZE = 128
MIN_TILE_SIZE = 4  # fewer sightlines cannot constrain how much they differ
_HALO_WIDTH = 2.5  # in pixel sides


def split_into_tiles(vectors: np.ndarray, indices: np.ndarray) -> list[np.ndarray]:
    """Partition `indices` of the (sightline, 3) `vectors` by bisecting their longest axis."""
    tile_count = -(-len(indices) // MAX_TILE_SIZE)
    if tile_count <= 1:
        return [np.sort(indices)]
    points = vectors[indices].round(12)
    order = indices[np.argsort(points[:, np.ptp(points, axis=0).argmax()], kind="stable")]
    halves = np.split(order, [len(indices) * (tile_count // 2) // tile_count])
    return [tile for half in halves for tile in split_into_tiles(vectors, half)]


def find_halo(tree: KDTree, sides: np.ndarray, tile: np.ndarray) -> np.ndarray:
    """Return at most `MAX_TILE_SIZE` sightlines of `tree` that surround `tile`, nearest first.

    `sides` (sightline,) holds the pixels' sides in radians.
    """
    nearby = tree.query_ball_point(tree.data[tile], _HALO_WIDTH * sides[tile])
    candidates = np.setdiff1d(np.concatenate(nearby), tile)
    separations, _ = KDTree(tree.data[tile]).query(tree.data[candidates])
    return candidates[np.argsort(separations.round(12), kind="stable")[:MAX_TILE_SIZE]]
