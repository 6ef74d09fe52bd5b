"""The interface between the fitting pipeline and a sampler."""

from typing import Protocol

import astropy.units as u
import numpy as np

from hmead.parallel.scheduler import Job


class Sampler(Protocol):
    """MCMC chains on the extinction profile's state, which advance together in batches.

    Attributes
    ----------
    max_draws : int
        The number of kept draws per chain at which sampling ends.
    stops_early : bool
        Whether the convergence diagnostics may end sampling before `max_draws`.
    """

    max_draws: int
    stops_early: bool

    @property
    def warm_up_remaining(self) -> float:
        """The fraction of the warm-up that remains. Once it is 0, the draws are kept."""

    def draw_batch(self) -> Job[np.ndarray]:
        """Advance every chain, and return the (chain, draw, parameter) states."""

    def build_star_columns(self) -> dict[str, u.Quantity]:
        """Return the sampler's own (star,) columns for the table of stars."""
