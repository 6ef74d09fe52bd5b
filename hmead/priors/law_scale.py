"""The prior on the scale of A, which colours cannot measure.

Photometry measures colour excesses, and the reddening law converts them to A. An error of the law
therefore multiplies every extinction by one factor, and leaves the colour excesses unchanged.
"""

import numpy as np

from hmead.models.grid import REFERENCE_R, StellarGrid
from hmead.priors.parameters import Priors

_R_SCATTER = 0.18  # of R between sightlines (Schlafly et al. 2016)
_LAW_FAMILY_ERROR = 0.03  # of A per colour excess, between published laws of the same R


def compute_law_scale_error(priors: Priors, grid: StellarGrid, vary_law: bool = False) -> float:
    """Return the standard deviation of the log of the factor on A, for the bands of `grid`.

    It is proportional to `priors.law_error`. With `vary_law`, R is inferred and adds nothing here.
    """
    types = slice(None, None, len(grid.slope) // 100 + 1)
    slope, r_slope = (values[types].mean(0) for values in (grid.slope, grid.r_slope))
    excess = slope - slope.mean()
    sensitivity = 0.0 if vary_law else excess @ r_slope / (excess @ excess + 1e-6)
    default_error = np.hypot(_LAW_FAMILY_ERROR, sensitivity * _R_SCATTER / REFERENCE_R**2)
    return float(default_error * priors.law_error / Priors.law_error)
