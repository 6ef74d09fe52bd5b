"""The distance of a cloud within its bins, from the stars that have precise parallaxes.

The cloud's bins are replaced by a Gaussian in log distance, of the same depth. Its centre and its
thickness are integrated on a grid, with the rest of the profile fixed at its posterior mean.
"""

import numpy as np
from scipy.special import logit, ndtr, softmax

from hmead.extinction.clouds import estimate_background, find_cloud_candidates
from hmead.extinction.profile import ExtinctionProfile
from hmead.inference.laplace import LaplaceApproximation
from hmead.inference.likelihood_grid import LEVELS
from hmead.inference.posterior import compute_level_prior, interpolate_nodes
from hmead.priors.galaxy import modulus_to_distance

_MIN_PARALLAX_SIGNAL_TO_NOISE = 10
_STAR_COUNT_RANGE = (10, 1000)  # near the cloud; the most precise are used
_MARGIN_BINS = 2  # on each side of the cloud
_THICKNESSES = 0.004 * 2.0 ** np.arange(6)  # standard deviations of ln d, equally likely
_DEPTH_FRACTIONS = np.linspace(0, 1, 5)  # at which the stars' likelihoods are evaluated


def locate_clouds(
    laplace: LaplaceApproximation, states: np.ndarray, profile: ExtinctionProfile
) -> np.ndarray:
    """Return the (cloud, distance | error) of the `profile`'s clouds in pc, given some `states`.

    A cloud keeps the distance of its bins unless the parallaxes give a more precise one.
    """
    results = np.c_[profile.clouds["distance"].value, profile.clouds["distance_err"].value]
    likelihood, mean = laplace.likelihood, profile.unscaled.draws.value.mean((0, 1))
    increments = np.diff(mean, prepend=0)
    background = estimate_background(increments)
    candidates = find_cloud_candidates(increments, background)
    offset_error = np.linalg.norm(
        likelihood.systematics.compute_parallax_offset(laplace.covariance_cholesky.T)
    )
    for result in results:
        peak = likelihood.field.likelihood_grid.find_bins(result[0])
        start, stop = candidates[np.abs(candidates.mean(1) - 0.5 - peak).argmin()]
        excess = np.zeros_like(mean)
        excess[start:stop] = (increments - background)[start:stop]
        window = slice(max(start - 1 - _MARGIN_BINS, 0), min(stop + _MARGIN_BINS, len(mean)))
        if (located := _locate_cloud(laplace, states, mean, excess, window)) is not None:
            error = np.hypot(located[1], offset_error * located[0] ** 2 / 1000)
            if error < result[1]:
                result[:] = located[0], error
    return results


def _locate_cloud(
    laplace: LaplaceApproximation,
    states: np.ndarray,
    mean: np.ndarray,
    excess: np.ndarray,
    window: slice,
) -> tuple[float, float] | None:
    """Return the posterior mean and error in pc, of a cloud whose increments are `excess`."""
    field, marginaliser = laplace.likelihood.field, laplace.likelihood.star_marginaliser
    grid, stars = marginaliser.likelihood_grid, field.stars
    near, far = grid.edges[[window.start, window.stop]]
    is_useful = stars.parallax > _MIN_PARALLAX_SIGNAL_TO_NOISE * stars.parallax_err
    is_useful &= (stars.parallax * near < 1000) & (stars.parallax * far > 1000)
    rows = np.flatnonzero(is_useful & field.is_conditioned_on_parallax & field.settings.selection)
    rows = rows[np.argsort(stars.parallax_err[rows])[: _STAR_COUNT_RANGE[1]]]
    if len(rows) < _STAR_COUNT_RANGE[0]:
        return None

    weights = grid.compute_distance_weights(
        stars.parallax[rows] - marginaliser.parallax_offset, stars.parallax_err[rows]
    )
    point_bins = grid.segment_bin.repeat(weights.shape[2])
    is_inside = (window.start <= point_bins) & (point_bins < window.stop)
    weights, point_bins = weights.reshape(len(rows), -1)[:, is_inside], point_bins[is_inside]
    weights /= weights @ (point_bins[:, None] == point_bins) + 1e-30  # sum to 1 in each bin
    log_edges = np.log(modulus_to_distance(grid.point_edges))
    log_distance, widths = (
        ((log_edges[1:] + log_edges[:-1]) / 2)[is_inside],
        np.diff(log_edges)[is_inside],
    )

    # (point × depth fraction, thickness × centre) weights of linear interpolation in the fraction
    fraction = ndtr((log_distance[:, None, None] - log_distance) / _THICKNESSES[:, None])
    offsets = np.abs(fraction[:, None] - _DEPTH_FRACTIONS[:, None, None]) / _DEPTH_FRACTIONS[1]
    basis = np.maximum(1 - offsets, 0).reshape(-1, fraction[0].size).astype(np.float32)
    terms, log_odds = _compute_bin_terms(
        laplace, states, rows, _build_trial_profiles(laplace, states, mean, excess, window)
    )
    outside = np.delete(terms[..., 0], window, 2).sum(2, keepdims=True)
    inside = (terms[:, :, point_bins] * weights[:, :, None]).reshape(2, len(rows), -1) @ basis
    marginal, normalisation = np.log(inside + outside + 1e-30, dtype=float)
    log_likelihood = np.logaddexp(log_odds[:, None] + marginal - normalisation, 0).sum(0)
    probability = softmax(log_likelihood.reshape(len(_THICKNESSES), -1) + np.log(widths)).sum(0)
    distance = np.exp(log_distance)
    average = probability @ distance
    return average, np.sqrt(
        probability @ ((distance - average) ** 2 + (distance * widths) ** 2 / 12)
    )


def _build_trial_profiles(
    laplace: LaplaceApproximation,
    states: np.ndarray,
    mean: np.ndarray,
    excess: np.ndarray,
    window: slice,
) -> np.ndarray:
    """Return (mean A | σ_A | density, depth fraction, bin), with that much cloud in `window`."""
    profiles = np.mean(laplace.posterior.compute_profiles(states), 1)
    profiles[0] = mean
    profiles = profiles[:, None].repeat(len(_DEPTH_FRACTIONS), 1)
    fraction, depth = _DEPTH_FRACTIONS[:, None], excess.sum()
    profiles[0, :, window] += fraction * depth - excess.cumsum()[window]
    near, far = profiles[1, 0, [window.start, window.stop - 1]]
    spacing = depth * _DEPTH_FRACTIONS[1] * (fraction % 1 > 0)
    profiles[1, :, window] = np.hypot(near + fraction * (far - near), spacing / 2)
    return profiles


def _compute_bin_terms(
    laplace: LaplaceApproximation, states: np.ndarray, rows: np.ndarray, profiles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (likelihood | selection normalisation, star, bin, profile) terms of `rows`.

    Also returns the log of the factor that turns their ratio into the odds of an inlier.
    """
    posterior, data = laplace.posterior, laplace.posterior.data
    priors = compute_level_prior(*profiles)[..., : len(LEVELS)]
    group = np.full(len(posterior), len(rows))  # the other stars form one group
    group[rows] = np.arange(len(rows))
    stars = data.stars.sum_groups(group, np.ones(len(group)), slice(None))[: len(rows)]
    nodes = data.nodes.sum_groups(np.arange(len(data.node_scale)), data.node_scale, slice(None))
    likelihood, counts = (
        np.einsum("sbl,pbl->sbp", each, priors, optimize=True) for each in (stars, nodes)
    )
    terms = np.searchsorted(data.terms.indices[:, 0], rows)
    counts = interpolate_nodes(counts, data.terms.indices[terms, 1], data.terms.fraction[terms])
    counts *= data.terms.weight[terms, : posterior.bin_count, None]
    outlier_fraction = posterior.evaluate_selection(states.mean(0))[1]
    return np.array([likelihood, counts]), data.log_scale[rows] - logit(outlier_fraction)
