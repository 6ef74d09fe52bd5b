"""Linear interpolation between the centres of distance bins."""

import numpy as np


def locate_distances(centres: np.ndarray, distance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Locate distances among the knots 0, ``centres[0]``, ``centres[1]``, ...

    Returns
    -------
    lower_index : ndarray of int
        The index of the knot below each distance.
    fraction : ndarray
        The weight of the next knot: 1 beyond the last centre, and NaN for a NaN distance.
    """
    knots = np.r_[0, centres]
    fractional_index = np.interp(distance, knots, np.arange(len(knots)))
    lower_index = np.minimum(np.nan_to_num(fractional_index).astype(int), len(knots) - 2)
    return lower_index, fractional_index - lower_index
