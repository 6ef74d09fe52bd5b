"""Which distance bins the stars constrain, and the prior beyond the last stars."""

import numpy as np

from hmead.inference.field_data import FieldData

# Each is (number, fraction) of the inliers; the larger applies. The fraction matters in large
# catalogues, where the far tails of the stars' posteriors add up to many stars.
_MIN_IN_FRONT, _MIN_BEHIND, _MIN_BEHIND_TO_INFORM = (3, 0.001), (8, 0.01), (3, 0.002)
# The mean standard score in A of a normal distribution's lowest 30%. Below it, cuts or dust hide
# most of a bin's stars, and its mean A is an extrapolation from the least reddened ones.
_MIN_MEAN_SCORE = -1.16
# A cloud of this mean depth has parts dense enough to form stars (Lada, Lombardi & Alves 2010),
# and within this distance they are a large part of a catalogue.
_STAR_FORMING_DEPTH_MAG, _STAR_FORMING_BIN_COUNT, _STAR_FORMING_MAX_DISTANCE_PC = 4.0, 4, 1000
_YOUNG_STAR_DISTANCE_FACTOR = 2.5  # they are up to 2 mag brighter than dwarfs of their colour
_MIN_PARALLAX_COUNT, _MIN_PARALLAX_SIGNAL_TO_NOISE = 10, 5


def _has_enough(counts: np.ndarray, total: float, minimum: tuple[float, float]) -> np.ndarray:
    return counts >= max(minimum[0], minimum[1] * total)


def _sum_behind(values: np.ndarray) -> np.ndarray:
    """The sum over each bin and those behind it."""
    return values[::-1].cumsum()[::-1]


def find_reliable_bins(star_counts: np.ndarray, score_sums: np.ndarray) -> np.ndarray:
    """Return the contiguous (bin,) mask of the bins with representative stars on both sides.

    `star_counts` holds the inliers' summed probabilities of lying in each bin, and `score_sums`
    the same weighted by their standard scores in that bin's distribution of A.
    """
    total, behind = star_counts.sum(), _sum_behind(star_counts)
    populated = _has_enough(star_counts.cumsum(), total, _MIN_IN_FRONT)
    populated &= _has_enough(behind, total, _MIN_BEHIND)
    hidden = score_sums < _MIN_MEAN_SCORE * star_counts
    hidden &= _sum_behind(score_sums) < _MIN_MEAN_SCORE * behind
    return populated & ~np.logical_or.accumulate(hidden & populated)


def find_young_star_limit(field: FieldData, increments: np.ndarray) -> float:
    """Return the distance in pc within which young stars may have misplaced a cloud, or 0.

    Without parallaxes, a dense cloud's own young stars look like reddened dwarfs in front of it.
    `increments` (bin,) are those of the mean A, in mag.
    """
    stars, centres = field.stars, field.likelihood_grid.centres
    if (
        np.sum(stars.parallax > _MIN_PARALLAX_SIGNAL_TO_NOISE * stars.parallax_err)
        >= _MIN_PARALLAX_COUNT
    ):
        return 0.0
    depth = np.convolve(increments, np.ones(_STAR_FORMING_BIN_COUNT))[: len(centres)]
    is_dense = (depth > _STAR_FORMING_DEPTH_MAG) & (centres < _STAR_FORMING_MAX_DISTANCE_PC)
    return _YOUNG_STAR_DISTANCE_FACTOR * float(centres[is_dense][0]) if is_dense.any() else 0.0


def count_informed_bins(star_counts: np.ndarray) -> int:
    """Return the number of leading bins that have stars in or behind them."""
    return int(
        _has_enough(_sum_behind(star_counts), star_counts.sum(), _MIN_BEHIND_TO_INFORM).sum()
    )
