"""Which bins mix slowly, so that the sampler can concentrate its Metropolis moves on them."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from hmead.inference.likelihood_grid import SOFTENING
from hmead.inference.posterior import ProfilePosterior
from hmead.inference.reliability import find_reliable_bins

_BATCH_LENGTH = 10  # draws
_MULTIMODAL_TIME = 6.0  # autocorrelation time, in draws
_UNRELIABLE_WEIGHT = 0.3


class Mixing(NamedTuple):
    """The autocorrelation of the latest draws."""

    weights: np.ndarray  # (bin,) high where the mean A mixes slowly
    is_multimodal: bool  # whether some reliable bin mixes too slowly for one mode

    @property
    def exchange_weights(self) -> np.ndarray:
        """(bin,) as in `propose_increment_exchange`, which involves a bin's neighbours."""
        return maximum_filter1d(self.weights, 3)


def estimate_mixing(posterior: ProfilePosterior, draws: np.ndarray) -> Mixing:
    """Estimate autocorrelation times from the batch means of (chain, draw, parameter) `draws`.

    The estimate saturates at the batch length.
    """
    batch_count = draws.shape[1] // _BATCH_LENGTH
    if batch_count < 2:
        return Mixing(np.ones(posterior.bin_count), False)
    levels = np.log(
        posterior.compute_profiles(draws[:, -batch_count * _BATCH_LENGTH :])[0] + SOFTENING
    )
    batch_means = levels.reshape(-1, _BATCH_LENGTH, posterior.bin_count).mean(1)
    time = _BATCH_LENGTH * batch_means.var(0) / (levels.var((0, 1)) + 1e-30)
    reliable = find_reliable_bins(*posterior.compute_bin_moments(draws[0, -1]))
    time = np.where(reliable, np.maximum(time, 1), 1)
    weights = time**2 * np.where(reliable, 1, _UNRELIABLE_WEIGHT)
    return Mixing(weights, bool(time.max() > _MULTIMODAL_TIME))
