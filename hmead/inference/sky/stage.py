"""The step of a fit that detects sky structure, and accounts for it in the profile's posterior."""

from dataclasses import replace
from functools import partial

import astropy.units as u
import numpy as np

from hmead.extinction.profile import ExtinctionProfile
from hmead.inference.field_data import FieldData
from hmead.inference.kernels.simd import LANE_COUNT
from hmead.inference.laplace import LaplaceApproximation, find_best_mode
from hmead.inference.likelihood_grid import SOFTENING
from hmead.inference.posterior import ProfilePosterior
from hmead.inference.sky.detection import has_correlated_residuals
from hmead.inference.sky.layers import remove_distant_clouds
from hmead.inference.sky.model import SkyModel, fit_sky_model
from hmead.inference.sky.normalisation import normalise_posterior
from hmead.parallel.scheduler import Job

_MIN_STAR_COUNT, _MAX_STAR_COUNT = 50, 10_000  # a larger field is subsampled
_MIN_CONTRAST = 0.15  # below it, the lognormal scatter of the uniform model suffices
_ROUND_COUNT = 2  # the second starts from a profile that the pattern no longer distorts


def fit_sky_structure(
    laplace: LaplaceApproximation,
) -> Job[tuple[SkyModel | None, LaplaceApproximation]]:
    """Return the pattern, if there is one, and `laplace` with the posterior to sample."""
    settings = laplace.likelihood.field.settings
    if not (settings.sky_structure and settings.selection and settings.sampler == "fast"):
        return None, laplace
    field, uniform, state = laplace.likelihood.field, laplace.posterior, laplace.mode
    (is_detected,) = yield [partial(_detect_pattern, field, uniform, state)]
    model, result, bins = None, laplace, uniform.bin_count
    for _ in range(_ROUND_COUNT if is_detected else 0):
        (fitted,) = yield [partial(_fit_pattern, field, uniform, state)]
        if fitted is None:
            break
        model, profiles = fitted
        if (
            result is laplace
            and _compute_contrast(model, uniform.compute_star_counts(state)) < _MIN_CONTRAST
        ):
            break
        posterior = yield from normalise_posterior(uniform, field, model, profiles)
        log_increments = np.log(np.diff(model.field_mean, prepend=0).clip(1e-6))
        starts = [np.r_[log_increments, state[bins:]], result.mode]
        _, mode = yield from find_best_mode(posterior.match_prior_moments(), starts)
        result = replace(
            laplace, posterior=posterior, mode=mode, mode_jacobian=_rescale_jacobian(laplace, mode)
        )
        scatter = slice(bins, bins + uniform.prior.scatter_basis.shape[1])
        state = mode.copy()
        state[scatter] = laplace.mode[scatter]
    return model, result


def _compute_contrast(model: SkyModel, star_counts: np.ndarray) -> float:
    """Return the rms variation of ln(A + SOFTENING) over the area, averaged over the stars."""
    log_profiles = np.log(model.nodes.expected + SOFTENING)
    variance = model.area_weights @ (log_profiles - model.area_weights @ log_profiles) ** 2
    return np.sqrt(np.average(variance, weights=star_counts))


def add_sky_structure(profile: ExtinctionProfile, model: SkyModel) -> ExtinctionProfile:
    """Return `profile` with its local profiles, and with the σ_A of the whole field."""
    scale = profile.law_scale[..., None]
    draws = profile.draws.value / scale
    sigma = model.scale_total_scatter(draws) * scale * u.mag
    return replace(profile, sky=model.build_structure(draws.mean((0, 1))), sigma_draws=sigma)


def _detect_pattern(field: FieldData, uniform: ProfilePosterior, state: np.ndarray) -> bool:
    if len(field) < _MIN_STAR_COUNT or not np.ptp(field.positions, axis=0).min() > 0:
        return False
    posterior, rows = uniform.thin_tiles(_MAX_STAR_COUNT // LANE_COUNT)
    l, b = field.positions[rows].T
    return has_correlated_residuals(l, b, posterior.compute_standard_scores(state))


def _fit_pattern(
    field: FieldData, uniform: ProfilePosterior, state: np.ndarray
) -> tuple[SkyModel, np.ndarray] | None:
    """Return the model, and the (star, bin) profile that the other stars predict for each star."""
    posterior, rows = uniform.thin_tiles(_MAX_STAR_COUNT // LANE_COUNT)
    increments = remove_distant_clouds(
        np.exp(state[: uniform.bin_count]), posterior.compute_star_counts(state)
    )
    state = np.r_[np.log(increments), state[uniform.bin_count :]]
    model = fit_sky_model(posterior, state, field.positions[rows], field.node_index[rows])
    if model is None:
        return None
    profiles = model.grid.interpolate_values(model.nodes.expected, *field.positions.T)
    profiles[rows] = model.cavities.expected
    return model, profiles


def _rescale_jacobian(laplace: LaplaceApproximation, mode: np.ndarray) -> np.ndarray:
    """Return the Jacobian at a new `mode` that changes each bin's mean A by the same fraction."""
    bins, jacobian = laplace.posterior.bin_count, laplace.mode_jacobian.copy()
    old, new = (np.exp(state[:bins, None]) for state in (laplace.mode, mode))
    response = (jacobian[:bins] * old).cumsum(0) * new.cumsum(0) / old.cumsum(0)
    jacobian[:bins] = np.diff(response, axis=0, prepend=0) / new
    return jacobian
