"""Detection of sharp cuts in colour, from the extreme values of each colour."""

from itertools import combinations, compress
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

# Each test is a tail's (fraction of the stars, smallest size, largest size) and the fewest stars
# that must be missing beyond the edge. The short tail shows that the edge is sharp, and the long
# one that it is no chance clump.
_TAIL_TESTS = (((0.1, 20, 30), 10.0), ((0.25, 50, 150), 30.0))
_MIN_STARS = 120
_MIN_COLOUR_RANGE = 0.05  # mag; a narrower distribution is a constant, not a cut sample


class ColourLimit(NamedTuple):
    """The catalogue holds only rows with `low` <= band `blue` − band `red` <= `high`."""

    blue: int
    red: int
    low: float  # -inf where the distribution has a natural tail
    high: float


def estimate_missing_count(values: np.ndarray, tail_size: int) -> float:
    """The number of values that the upper tail would have beyond the largest, were it not cut.

    An upper-truncated exponential is fitted to the largest `tail_size` values by maximum likelihood
    (Aban, Meerschaert & Panorska 2006). For an uncut tail the result is of order 1.
    """
    tail = np.partition(values, -tail_size - 1)[-tail_size - 1 :]
    excess = tail[1:] - tail[0]
    mean = excess.mean() / excess.max() if excess.max() > 0 else 1.0
    if mean >= 0.499:  # the density does not fall toward the edge
        return np.inf
    decay = brentq(lambda rate: 1 / rate - 1 / np.expm1(rate) - mean, 1e-3, 2.0 * tail_size)
    return tail_size / np.expm1(decay)


def has_upper_cut(values: np.ndarray) -> bool:
    """Whether the distribution of `values` ends in a sharp edge."""
    return all(
        estimate_missing_count(values, int(np.clip(fraction * len(values), low, high)))
        > min_missing
        for (fraction, low, high), min_missing in _TAIL_TESTS
    )


def detect_colour_limits(mag: np.ndarray, bands: list[int]) -> list[ColourLimit]:
    """The sharp limits in the colours of (star, band) `mag`, at most one colour per blue band.

    `bands` lists the columns that nearly every star has, from blue to red.
    """
    limits: dict[int, tuple[float, ColourLimit]] = {}
    for blue, red in combinations(bands, 2):
        colour = mag[:, blue] - mag[:, red]
        colour = colour[np.isfinite(colour)]
        if len(colour) < _MIN_STARS or np.ptp(colour) < _MIN_COLOUR_RANGE:
            continue
        is_cut = [has_upper_cut(sign * colour) for sign in (-1, 1)]
        if not any(is_cut):
            continue
        low, high = np.where(is_cut, [colour.min(), colour.max()], [-np.inf, np.inf])
        edges = compress([-colour, colour], is_cut)
        # A cut in one colour also steepens the edges of the colours that correlate with it.
        relative_edge_width = min(np.ptp(np.sort(side)[-10:]) for side in edges) / colour.std()
        candidate = relative_edge_width, ColourLimit(blue, red, float(low), float(high))
        limits[blue] = min(candidate, limits.get(blue, candidate))
    return [limit for _, limit in limits.values()]
