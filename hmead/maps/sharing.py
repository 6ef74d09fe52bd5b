"""Sharing dust between neighbours: each sightline's likelihood, and a tile's joint posterior."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from hmead.extinction.estimate import ONE_SIGMA
from hmead.inference.kernels.batching import select_even_indices
from hmead.inference.likelihood_grid import MAX_EXTINCTION
from hmead.inference.samplers.trace import Trace
from hmead.maps.joint_sampler import LENGTH_INDEX, LOG_AMPLITUDE, JointModel, run_chain
from hmead.maps.spatial_prior import SpatialPrior, build_spatial_prior, order_coarse_to_fine
from hmead.parallel.blas import limit_blas_threads

_GRADIENT_DRAW_COUNT, _INFORMATION_STRIDE = 128, 8
# A mode is kept if its curvature is this fraction of the posterior's precision.
_MIN_RELATIVE_CURVATURE, _MAX_RANK = 0.002, 32
_COVARIANCE_JITTER = 1e-3
_CHAIN_COUNT, _DRAW_COUNT, _BURN_IN, _THINNING = 4, 110, 30, 4
# The hyperprior. Lengths are indices in `SpatialPrior.lengths`.
_LEVEL_WIDTH = 1.0  # of the log of a factor on all the dust
_MEDIAN_AMPLITUDE, _LOG_AMPLITUDE_WIDTH = 0.7, 1.0
_LAYER_LENGTH_WIDTH, _CENTRE_LENGTH_WIDTH = 1.5, 2.0
_BACKGROUND_BIN_COUNT = 17  # of the running median above which an increment is a cloud


class SightlineLikelihood(NamedTuple):
    """A sightline's log likelihood, ``-|design @ increments - target|² / 2``, and its errors.

    The increments are those of mean A6250, in mag, at the mode of the nuisance parameters.
    """

    design: np.ndarray  # (rank, bin)
    target: np.ndarray  # (rank,)
    log_disc_increments: np.ndarray  # (bin,) the prior's median
    increments: np.ndarray  # (bin,) the posterior mean, without the neighbours
    statistical_error: np.ndarray  # (bin,) of A, likewise
    systematic_error: np.ndarray  # (bin,) of A, from the nuisance parameters
    law_scale_error: np.ndarray  # (1,)


@limit_blas_threads()
def approximate_likelihood(trace: Trace) -> SightlineLikelihood:
    """Fit a Gaussian to the likelihood of the increments, over the region that `trace` sampled.

    Its gradient and its curvature, the empirical Fisher information, are averaged over the draws.
    The state's other parameters are marginalised. It holds none of the prior on the dust.
    """
    laplace, posterior = trace.laplace, trace.laplace.posterior
    bin_count, states = posterior.bin_count, trace.states.reshape(-1, len(laplace.mode))
    dust, rest = slice(bin_count), slice(bin_count, None)
    all_increments = np.exp(states[:, dust])
    states = states[select_even_indices(len(states), _GRADIENT_DRAW_COUNT)]
    scales = np.ones_like(states)  # the derivatives of (increments, rest) by the state
    scales[:, dust] = np.exp(states[:, dust])
    gradients = [posterior.compute_log_likelihood(state)[1] for state in states]
    gradient = np.mean(gradients / scales, 0)
    gradient[rest] -= states[:, rest].mean(0)  # their priors are standard normal

    def compute_curvature(index: int) -> np.ndarray:
        curvature = posterior.estimate_curvature(states[index]) - posterior.prior_precision
        return curvature / np.outer(scales[index], scales[index])

    curvature = np.mean([*map(compute_curvature, range(0, len(states), _INFORMATION_STRIDE))], 0)
    response = np.linalg.solve(
        curvature[rest, rest] + posterior.prior_precision[rest, rest], curvature[rest, dust]
    )
    design, target = factorise_quadratic(
        curvature[dust, dust] - curvature[dust, rest] @ response,
        gradient[dust] - gradient[rest] @ response,
        scales[:, dust].mean(0),
        np.cov(all_increments.T).reshape(bin_count, bin_count),
    )
    return SightlineLikelihood(
        design=design,
        target=target,
        log_disc_increments=posterior.prior.log_median_increment,
        increments=all_increments.mean(0),
        statistical_error=all_increments.cumsum(1).std(0),
        systematic_error=laplace.extinction_error,
        law_scale_error=np.array([laplace.likelihood.field.law_scale_error]),
    )


def factorise_quadratic(
    curvature: np.ndarray, gradient: np.ndarray, origin: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the design and target of the log likelihood with these derivatives at `origin`.

    Modes that are nearly flat on the scale of the posterior's `covariance` are dropped.
    """
    factor = np.linalg.cholesky(covariance + _COVARIANCE_JITTER * np.diag(np.diag(covariance)))
    eigenvalues, eigenvectors = np.linalg.eigh(factor.T @ curvature @ factor)
    kept = np.flatnonzero(eigenvalues > _MIN_RELATIVE_CURVATURE)[-_MAX_RANK:]
    roots, eigenvectors = np.sqrt(eigenvalues[kept]), eigenvectors[:, kept]
    design = (roots * np.linalg.solve(factor.T, eigenvectors)).T
    return design, design @ origin + gradient @ factor @ eigenvectors / roots


def build_joint_model(
    likelihoods: Sequence[SightlineLikelihood], prior: SpatialPrior, clumpiness: float
) -> JointModel:
    """Stack `likelihoods`. `clumpiness` is the prior width of a layer's mean log increment."""
    rank = max(len(each.target) for each in likelihoods)
    design = np.zeros((len(likelihoods[0].increments), rank, len(likelihoods)))
    target = np.zeros(design.shape[1:])
    for index, each in enumerate(likelihoods):
        design[:, : len(each.target), index] = each.design.T
        target[: len(each.target), index] = each.target
    return JointModel(
        design=design,
        target=target,
        log_disc_increments=np.stack([x.log_disc_increments for x in likelihoods], 1, dtype=float),
        layer_widths=np.array([clumpiness, _LOG_AMPLITUDE_WIDTH, _LAYER_LENGTH_WIDTH]),
        centre_means=np.array([0, np.log(_MEDIAN_AMPLITUDE), (len(prior.lengths) - 1) / 2]),
        centre_widths=np.array([_LEVEL_WIDTH, _LOG_AMPLITUDE_WIDTH, _CENTRE_LENGTH_WIDTH]),
    )


@limit_blas_threads()
def share_dust(
    likelihoods: Sequence[SightlineLikelihood],
    vectors: np.ndarray,
    sides: np.ndarray,
    clumpiness: float,
    seed: int,
) -> list[dict[str, Any]]:
    """Sample the joint posterior, and return each sightline's profiles and hyperparameters.

    `vectors` (sightline, 3) are the pixels' centres, and `sides` their sizes in radians.
    """
    order = order_coarse_to_fine(vectors)
    prior = build_spatial_prior(vectors[order], sides[order])
    ordered = [likelihoods[index] for index in order]
    model = build_joint_model(ordered, prior, clumpiness)
    start = np.stack([each.increments for each in ordered], 1, dtype=float)
    chains = [
        run_chain(model, prior, start, _DRAW_COUNT, _THINNING, rng)
        for rng in np.random.default_rng(seed).spawn(_CHAIN_COUNT)
    ]
    increments, hyperparameters = (
        np.concatenate([draws[_BURN_IN:] for draws in each]) for each in zip(*chains, strict=True)
    )
    amplitudes = np.exp(hyperparameters[..., LOG_AMPLITUDE])
    lengths = np.degrees(prior.lengths)[hyperparameters[..., LENGTH_INDEX].astype(int)]
    results = []
    for likelihood, index in zip(likelihoods, np.argsort(order), strict=True):
        draws = increments[:, index].astype(float)
        profiles = _summarise_draws(draws, likelihood)
        results.append(
            {name: values.round(5).tolist() for name, values in profiles.items()}
            | {
                name: float(np.median(np.average(values, 1, draws)))
                for name, values in [("amplitude", amplitudes), ("correlation_length", lengths)]
            }
        )
    return results


def _summarise_draws(
    increments: np.ndarray, likelihood: SightlineLikelihood
) -> dict[str, np.ndarray]:
    """Return the profiles of (draw, bin) `increments`, with the errors that neighbours share."""
    draws = np.minimum(increments.cumsum(1), MAX_EXTINCTION)
    A, variance = draws.mean(0), draws.var(0)
    low, median, high = np.quantile(draws, [ONE_SIGMA[0], 0.5, ONE_SIGMA[1]], 0)
    # The likelihood of a cloud's distance has a mode in each bin, which a Gaussian cannot describe.
    # So at a cloud the error stays at the smaller of its depth and the sightline's own error.
    mean = increments.mean(0)
    excess = np.maximum(mean - median_filter(mean, _BACKGROUND_BIN_COUNT, mode="nearest"), 0)
    floor = np.minimum(excess + np.r_[excess[1:], 0], likelihood.statistical_error)
    unscaled = np.maximum(floor**2 - variance, 0) + likelihood.systematic_error**2
    scaled = unscaled + (likelihood.law_scale_error * A) ** 2
    profiles: dict[str, np.ndarray] = {}
    for prefix, extra_variance in [("", scaled), ("unscaled_", unscaled)]:
        profiles |= {
            f"{prefix}A": A,
            f"{prefix}A_err": np.sqrt(variance + extra_variance),
            f"{prefix}A_low": np.maximum(median - np.sqrt((median - low) ** 2 + extra_variance), 0),
            f"{prefix}A_high": median + np.sqrt((high - median) ** 2 + extra_variance),
        }
    return profiles
