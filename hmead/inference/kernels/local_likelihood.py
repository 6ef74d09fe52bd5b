"""The integral of each star's tabulated likelihood under a prior of its own."""

import math

import numpy as np

from hmead.inference.kernels.compilation import jit_kernel
from hmead.inference.kernels.simd import broadcast, exp, load, store
from hmead.inference.kernels.tiles import Tiles


@jit_kernel
def integrate_local_priors(
    tiles: Tiles, centres: np.ndarray, widths: np.ndarray, out: np.ndarray
) -> None:
    """Write out[power, tile, bin, lane], the moments of the standard score under normal priors.

    `centres` and `widths` are in levels, shaped (tile, bin, lane).
    """
    for tile in range(len(tiles.spans)):
        for k in range(tiles.spans.shape[1]):
            first, last, row = (
                tiles.spans[tile, k, 0],
                tiles.spans[tile, k, 1],
                tiles.spans[tile, k, 2],
            )
            centre, inverse_width = load(centres, (tile, k, 0)), 1 / load(widths, (tile, k, 0))
            zeroth_moment = first_moment = second_moment = broadcast(0)
            for level in range(first, last):
                z = (level - centre) * inverse_width
                mass = load(tiles.rows, (row + level - first, 0)) * exp(-0.5 * z * z)
                zeroth_moment += mass
                first_moment += mass * z
                second_moment += mass * z * z
            scale = inverse_width * (1 / math.sqrt(2 * math.pi))
            store(out, (0, tile, k, 0), scale * zeroth_moment)
            store(out, (1, tile, k, 0), scale * first_moment)
            store(out, (2, tile, k, 0), scale * second_moment)
