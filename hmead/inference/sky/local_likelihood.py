"""Each star's likelihood as a function of the extinction profile in its own direction."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from hmead.inference.kernels.batching import pack_blocks, unpack_blocks
from hmead.inference.kernels.local_likelihood import integrate_local_priors
from hmead.inference.kernels.profile_likelihood import TINY
from hmead.inference.kernels.profile_prior import DENSITY, MIN_LOG_WIDTH
from hmead.inference.likelihood_grid import FIRST_LEVEL, LEVEL_STEP, LEVELS, SOFTENING
from hmead.inference.posterior import ProfilePosterior


class LocalScores(NamedTuple):
    """A star's log likelihood, and its derivatives by the normal prior on y = ln(A + SOFTENING)."""

    log_likelihood: np.ndarray  # (star,)
    probability: np.ndarray  # (star, bin) of the distance, for an inlier
    mean_score: np.ndarray  # (star, bin) derivative by the mean of y
    variance_score: np.ndarray  # (star, bin) derivative by the variance of y
    curvature: np.ndarray  # (star,) negative second derivative by a shift of every bin's mean


def to_log_variance(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return the variance of ln(A + SOFTENING) from the moments of A, as in `discretise_prior`."""
    return np.hypot(np.log1p(variance / (mean + SOFTENING) ** 2), MIN_LOG_WIDTH**2)


class LocalLikelihood:
    """The stars of `posterior`, with the stellar density and the outlier fraction of `state`.

    `node_index` (star,) is as in `FieldData`.
    """

    def __init__(
        self, posterior: ProfilePosterior, state: np.ndarray, node_index: np.ndarray
    ) -> None:
        data = self._data = posterior.data
        workspace, outlier_fraction = posterior.evaluate_selection(state)
        self._density = workspace.bins[DENSITY].astype(np.float32)
        self._log_prior_odds = data.log_scale[: len(posterior)] - logit(outlier_fraction)
        self._node = np.rint(node_index).astype(int)
        self._bin_weights = posterior.bin_weights * self._density
        nodes = np.arange(len(data.node_scale))
        self._nodes = data.nodes.sum_groups(nodes, data.node_scale, slice(None))

    def compute_scores(self, mean: np.ndarray, variance: np.ndarray) -> LocalScores:
        """Evaluate it, given the (star, bin) `mean` and `variance` of ln(A + SOFTENING)."""
        sigma = np.sqrt(variance)
        centres, widths = (mean - FIRST_LEVEL) / LEVEL_STEP, sigma / LEVEL_STEP
        packed_centres = pack_blocks(centres)
        packed = np.empty((3, *packed_centres.shape), np.float32)
        integrate_local_priors(self._data.stars, packed_centres, pack_blocks(widths), packed)
        moments = np.array([unpack_blocks(values, len(mean)) for values in packed]) * self._density
        marginal = moments[0].sum(1) + TINY
        probability, first, second = moments / marginal[:, None]
        counts, count_slope, count_curvature = self._interpolate_counts(centres, widths.mean(0))
        normalisation = counts.sum(1, keepdims=True) + TINY
        log_odds = self._log_prior_odds + np.log(marginal) - np.log(normalisation[:, 0])
        inlier = expit(log_odds)
        mean_score = first / sigma - count_slope / normalisation
        second_derivative = (second - probability) / variance
        variance_score = (second_derivative - count_curvature / normalisation) / 2
        curvature = inlier * (first / sigma).sum(1) ** 2 - second_derivative.sum(1)
        return LocalScores(
            log_likelihood=np.logaddexp(log_odds, 0),
            probability=probability,
            mean_score=inlier[:, None] * mean_score,
            variance_score=inlier[:, None] * variance_score,
            curvature=inlier * curvature,
        )

    def _interpolate_counts(self, centres: np.ndarray, widths: np.ndarray) -> list[np.ndarray]:
        """Return the (star, bin) expected counts, and their two derivatives by the mean of y.

        The counts vary slowly with A, so each bin's stars share one of the (bin,) `widths`.
        """
        levels = np.arange(len(LEVELS), dtype=np.float32)
        widths = widths.astype(np.float32)[:, None, None]
        z = (levels[:, None] - levels) / widths
        kernel = np.exp(-(z**2).clip(max=60) / 2) / (np.float32(np.sqrt(2 * np.pi)) * widths)
        by_bin, sigma = self._nodes.swapaxes(0, 1), widths * LEVEL_STEP
        centres = centres.clip(0, len(LEVELS) - 1.001)
        lower, bins = centres.astype(int), np.arange(len(by_bin))
        index = (bins * len(self._nodes) + self._node[:, None]) * len(LEVELS) + lower
        fraction, results = (centres - lower).astype(np.float32), []
        for factor in (1, z / sigma, (z**2 - 1) / sigma**2):
            table = (by_bin @ (kernel * factor)).ravel()
            below = table[index]
            results.append(self._bin_weights * (below + fraction * (table[index + 1] - below)))
        return results
