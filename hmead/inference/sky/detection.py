"""A score test for spatially correlated residuals, which spares a uniform field the full model."""

import numpy as np

from hmead.extinction.sky import SkyGrid

_CELL_COUNTS = (2, 4, 8, 16, 32)  # along the longer side
_MIN_STARS_PER_CELL = 3
# The statistic has a long upper tail, so about one uniform field in fifty exceeds this.
_MIN_SIGNIFICANCE = 3.5


def has_correlated_residuals(l: np.ndarray, b: np.ndarray, residuals: np.ndarray) -> bool:
    """Return whether the `residuals` of stars in the same cell are correlated, at any cell size."""
    offsets = np.array(SkyGrid.from_positions(l, b, 4).project_positions(l, b))
    positions = 0.5 + 0.4999 * offsets / (np.abs(offsets).max() + 1e-12)
    residuals = residuals - residuals.mean()
    for count in _CELL_COUNTS:
        if count**2 * _MIN_STARS_PER_CELL > len(residuals):
            break
        cell = [count, 1] @ (count * positions).astype(int)
        sums, squares, fourth_powers = (np.bincount(cell, residuals**power) for power in (1, 2, 4))
        # The sum of the products of distinct stars in a cell, and its variance if independent.
        statistic, variance = (sums**2 - squares).sum(), 2 * (squares**2 - fourth_powers).sum()
        if statistic > _MIN_SIGNIFICANCE * np.sqrt(abs(variance)):
            return True
    return False
