"""The binary-tree log-ratio coordinates of the HMC sampler, and its mass matrix in them."""

import numpy as np
from scipy.special import expit
lazy from scipy.cluster.hierarchy import fcluster, ward

from hmead.inference.kernels.hmc import HmcMetric
from hmead.inference.likelihood_grid import SOFTENING
from hmead.inference.posterior import ProfilePosterior
from hmead.inference.samplers.mixing import Mixing

# 0 uses the curvature alone; 1 uses the draws' covariance where it is larger.
_EMPIRICAL_COVARIANCE_POWER = 0.5
_MAX_MODE_COUNT, _MAX_CLUSTERED_DRAWS = 5, 1000
_DRAWS_PER_INDEPENDENT_SAMPLE, _MIN_VARIANCE_RATIO = 3, 2.5


def _find_splits(increments: np.ndarray, first: int = 0) -> list[tuple[int, int, int]]:
    """Return the tree's (first, cut, end) bin indices in pre-order, from (draw, bin) increments.

    Each cut minimises the variance of the two parts' log ratio, so a cloud's bins stay together.
    """
    if increments.shape[1] == 1:
        return []
    near, far = increments.cumsum(1)[:, :-1], increments[:, ::-1].cumsum(1)[:, -2::-1]
    cut = int(np.log(near / far).std(0).argmin()) + 1
    parts = _find_splits(increments[:, :cut], first) + _find_splits(
        increments[:, cut:], first + cut
    )
    return [(first, first + cut, first + increments.shape[1]), *parts]


def build_metric(
    posterior: ProfilePosterior,
    draws: np.ndarray,
    reference_states: np.ndarray,
    information: np.ndarray,
    mixing: Mixing,
) -> HmcMetric:
    """Adapt the coordinates and the mass matrix to (draw, parameter) `draws`.

    `information` (state, parameter, parameter) is the Fisher information at `reference_states`.
    """
    bins, size, k = posterior.bin_count, draws.shape[-1], np.arange(posterior.bin_count)[:, None]
    first, cut, end = np.transpose(_find_splits(np.exp(draws[:, :bins])))
    near, far = (first <= k) & (k < cut), (cut <= k) & (k < end)

    def transform_states(states: np.ndarray) -> np.ndarray:
        x, increments = states.copy(), np.exp(states[:, :bins])
        x[:, 0], x[:, cut] = (
            np.log(increments.sum(1)),
            np.log((increments @ near) / (increments @ far)),
        )
        return x

    derivatives = np.tile(np.eye(size), (len(reference_states), 1, 1))
    derivatives[:, :bins, 0] = 1
    derivatives[:, :bins, cut] = near - (near | far) * expit(
        transform_states(reference_states)[:, None, cut]
    )
    base = np.array([posterior.compute_base_curvature(state) for state in reference_states])
    curvature = (derivatives.mT @ (information + base) @ derivatives).mean(0)
    factor = np.linalg.cholesky(np.linalg.inv(curvature))
    # Along a curved ridge, the draws' variance exceeds the inverse curvature. Eigenvalues below the
    # Marchenko-Pastur edge are sampling noise.
    x = transform_states(draws)
    variances, axes = np.linalg.eigh(np.cov(np.linalg.solve(factor, x.T)))
    noise_edge = (1 + np.sqrt(size / len(draws))) ** 2
    factor = (
        factor @ axes * np.maximum(variances / noise_edge, 1) ** (_EMPIRICAL_COVARIANCE_POWER / 2)
    )
    modes = np.empty((0, size)), np.empty((0, bins + 1))
    if mixing.is_multimodal:
        modes = _find_modes(x, posterior.compute_profiles(draws)[0], mixing.weights)
        modes = _denoise_centres(modes[0], x, np.linalg.inv(curvature)), modes[1]
    prior = posterior.prior_mean, posterior.prior_precision
    return HmcMetric(
        np.c_[first, cut], factor, factor.T.copy(), *modes, mixing.exchange_weights, *prior
    )


def _denoise_centres(centres: np.ndarray, x: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Keep the coordinates in which the `centres` of draws `x` differ, and regress the others."""
    deviations = centres - centres.mean(0)
    noise = x.var(0) * len(centres) * _DRAWS_PER_INDEPENDENT_SAMPLE / len(x)
    kept = deviations.var(0) > np.minimum(_MIN_VARIANCE_RATIO * noise, x.var(0) / 2)
    return deviations[:, kept] @ np.linalg.solve(covariance[kept][:, kept], covariance[kept])


def _find_modes(
    x: np.ndarray, mean_A: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the centres in `x` of Ward clusters of the draws, and their discriminants.

    The clustering is on the (draw, bin) `mean_A`, with (bin,) `weights`.
    """
    stride = -(-len(x) // _MAX_CLUSTERED_DRAWS)
    x, levels = x[::stride], np.log(mean_A[::stride] + SOFTENING)
    scale = weights / (levels.std(0) + 1e-9)
    cluster = fcluster(ward(levels * scale), _MAX_MODE_COUNT, "maxclust")
    centres, means = (
        np.array([values[cluster == c].mean(0) for c in np.unique(cluster)])
        for values in (x, levels * scale)
    )
    return centres, np.c_[means * scale, -np.vecdot(means, means) / 2]
