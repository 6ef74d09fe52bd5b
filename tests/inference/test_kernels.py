"""The compiled likelihoods, against plain NumPy and against finite differences."""

from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest
from numba import njit
from scipy.special import expit
from scipy.stats import norm

import hmead
from hmead.bands import SURVEYS
from hmead.inference import laplace
from hmead.inference.field_data import FieldData
from hmead.inference.kernels import simd
from hmead.inference.kernels.profile_likelihood import LOG_LIKELIHOOD
from hmead.inference.likelihood import Likelihood
from hmead.inference.likelihood_grid import LEVELS
from hmead.inference.posterior import compute_level_prior
from hmead.inference.samplers.surrogate import build_surrogate, evaluate_star_terms, group_stars
from hmead.parallel.scheduler import run_job
from hmead.priors.galaxy import Sightline, distance_to_modulus, modulus_to_distance
from hmead.priors.stellar_population import compute_type_weights


def prepare_posterior(catalogue, **settings):
    field = FieldData.prepare(catalogue, hmead.Settings().override(**settings))
    likelihood = run_job(Likelihood.build(field))
    posterior = run_job(laplace.tabulate_posterior(likelihood))
    return likelihood, posterior, posterior.find_mode(posterior.prior_mean + 0.5)[1]


@pytest.fixture(scope="module")
def model():
    stars = hmead.simulate(n_stars=300, parallax=True, outliers=0.03, seed=4).catalogue
    return prepare_posterior(
        replace(stars, parallax=np.where(np.arange(300) % 4, stars.parallax, np.nan))
    )


def test_simd_functions_match_numpy():
    @njit
    def apply(x, out):
        values = simd.load(x, (0,))
        simd.store(out, (0, 0), simd.exp(20 - values))
        simd.store(out, (1, 0), simd.log(values))
        simd.store(out, (2, 0), simd.sqrt(max(values, 2)) / values)
        return simd.reduce_sum(values)

    x, out = (
        np.geomspace(1e-3, 45, simd.LANE_COUNT, dtype="f4"),
        np.zeros((3, simd.LANE_COUNT), "f4"),
    )
    assert apply(x, out) == pytest.approx(x.sum())
    expected = [np.exp(20 - x), np.log(x), np.sqrt(np.maximum(x, 2)) / x]
    np.testing.assert_allclose(out, expected, rtol=1e-5, atol=1e-5)


def compute_brute_force_posterior(magnitudes, parallax):
    """The (μ, A) posterior under a flat prior on A, summed over every cell of the models."""
    grid, sightline = hmead.Models().grid(tuple(magnitudes)), Sightline(180, 0, hmead.Priors())
    observed, cells = np.array(list(magnitudes.values())), np.arange(len(grid.mass))
    mu, levels = np.arange(4, 17, 0.02), np.arange(0.025, 5, 0.05)
    mixture = sightline.compute_mixture_weights(
        mu, grid.feh_edges
    ) * sightline.compute_stars_per_modulus(mu)
    if parallax:
        mixture *= norm.pdf(1000 / modulus_to_distance(mu), *parallax)
    type_weights, result = (
        compute_type_weights(grid, sightline.priors),
        np.zeros((len(mu), len(levels))),
    )
    for a, A in enumerate(levels):
        residual = (
            observed - grid.magnitude - grid.compute_extinction(cells, np.full(len(cells), A))
        )
        best, chi2 = residual.mean(1), len(observed) * residual.var(1) / 0.02**2
        near = np.flatnonzero((chi2 < 25) & (np.abs(best - 10.5) < 6))
        steps = np.searchsorted(mu, best[near])[:, None] + np.arange(-20, 21)
        prior = (type_weights[:, near, None] * mixture[:, grid.cell[near, 2:3], steps]).sum(0)
        along = norm.pdf(mu[steps], best[near, None], np.hypot(0.1, 0.02 / np.sqrt(len(observed))))
        np.add.at(result[:, a], steps, prior * along * np.exp(-chi2[near, None] / 2))
    return mu, levels, result / result.sum()


@pytest.mark.parametrize(
    ("survey", "teff", "logg", "parallax"),
    [
        ("iphas", 9600, 4.3, None),
        ("sdss", 5500, 4.5, (0.5, 0.03)),
        ("vista", 4700, 2.5, (-0.2, 0.3)),
    ],
)
def test_star_posterior_matches_brute_force(survey, teff, logg, parallax):
    star = hmead.model_star(SURVEYS[survey], teff, logg, 2 * u.kpc, 2.0)
    result = hmead.star_posterior(star.magnitudes, parallax=parallax).summary
    mu, A, probability = compute_brute_force_posterior(star.magnitudes, parallax)
    low, middle, high = np.interp([0.1587, 0.5, 0.8413], probability.sum(1).cumsum(), mu + 0.01)
    actual = distance_to_modulus([result[f"distance{end}"].value for end in ("_low", "", "_high")])
    np.testing.assert_allclose(actual, [low, middle, high], atol=0.1 * (high - low))
    mean = probability.sum(0) @ A
    error = np.sqrt(probability.sum(0) @ (A - mean) ** 2)
    assert result["A"].value == pytest.approx(mean, abs=0.15 * error)
    assert result["A_err"].value == pytest.approx(error, rel=0.1)


def unpack_tiles(tiles):
    """(star, bin, level)"""
    values = np.zeros((*tiles.spans.shape[:2], len(LEVELS), simd.LANE_COUNT))
    rows = (tiles.rows.astype(np.uint32) << 16).view(np.float32)
    for index in np.ndindex(tiles.spans.shape[:2]):
        first, last, row = tiles.spans[index]
        values[index][first:last] = rows[row : row + last - first]
    return np.moveaxis(values, -1, 1).reshape(-1, *values.shape[1:3])[: len(tiles.log_scale)]


def test_profile_likelihood_matches_numpy(model):
    likelihood, posterior, mode = model
    data, prior = (
        posterior.data,
        compute_level_prior(*posterior.compute_profiles(mode[None]))[0, :, : len(LEVELS)],
    )
    field, likelihood_grid = likelihood.field, likelihood.field.likelihood_grid
    node_counts = data.node_scale[:, None] * (unpack_tiles(data.nodes) * prior).sum(2)
    nodes = np.arange(len(node_counts))
    counts = np.transpose([np.interp(field.node_index, nodes, column) for column in node_counts.T])
    weights = likelihood_grid.compute_distance_weights(
        field.stars.parallax, field.stars.parallax_err
    ).sum(2)
    flat = likelihood_grid.compute_distance_weights(*np.full((2, 1), np.nan)).sum(2)
    in_bin = likelihood_grid.segment_bin[:, None] == np.arange(likelihood_grid.bin_count)
    counts *= (weights @ in_bin) / (flat @ in_bin) + 1e-8
    inlier = (unpack_tiles(data.stars) * prior).sum((1, 2))
    inlier *= np.exp(data.stars.log_scale - field.outlier_log_density) / counts.sum(1)
    outlier_fraction = expit(mode[-1] - 4)
    expected = np.log((1 - outlier_fraction) * inlier + outlier_fraction).sum()
    assert posterior.compute_log_likelihood(mode)[0] == pytest.approx(expected, abs=0.01)


def test_level_prior_has_requested_mean_and_sigma():
    mean = np.array([[0.3, 1.0, 5.0, 20.0]])
    prior = compute_level_prior(mean, 0.25 * mean, np.ones_like(mean))[0, :, : len(LEVELS)]
    np.testing.assert_allclose(prior.sum(1), 1, atol=1e-3)
    np.testing.assert_allclose(prior @ LEVELS, mean[0], rtol=0.005)
    np.testing.assert_allclose(
        np.sqrt(prior @ LEVELS**2 - (prior @ LEVELS) ** 2), 0.25 * mean[0], rtol=0.05
    )


def test_profile_gradient_matches_finite_differences(model):
    _, posterior, mode = model
    rng = np.random.default_rng(0)
    state = mode + 0.3 * rng.normal(size=len(mode))
    _, gradient = posterior.compute_log_likelihood(state)
    perturbations = 0.01 * np.eye(len(state))
    derivatives = [
        posterior.compute_log_likelihood(state + n)[0]
        - posterior.compute_log_likelihood(state - n)[0]
        for n in perturbations
    ]
    np.testing.assert_allclose(gradient, np.array(derivatives) / 0.02, rtol=0.02, atol=0.03)
    scores = posterior.compute_scores(state, posterior.evaluate_likelihood(state))
    np.testing.assert_allclose(scores.sum(0), gradient, rtol=1e-3, atol=1e-3)


def test_surrogate_preserves_gradient_and_most_curvature(model):
    _, posterior, mode = model
    factor = np.linalg.cholesky(
        np.linalg.inv(posterior.compute_information(mode) + posterior.prior_precision)
    )
    nearby = mode + 0.5 * np.random.default_rng(0).normal(size=(32, len(mode))) @ factor.T
    group = group_stars(run_job(evaluate_star_terms(posterior, nearby)), 90)
    surrogate = run_job(
        build_surrogate(posterior, group, mode[None], posterior.compute_star_terms(mode)[..., None])
    )
    assert len(surrogate) == 96
    derivatives = [p.compute_log_likelihood(mode)[1] @ factor for p in (surrogate, posterior)]
    np.testing.assert_allclose(*derivatives, atol=0.02)
    surrogate_trace, exact_trace = (
        np.trace(factor.T @ p.compute_information(mode) @ factor) for p in (surrogate, posterior)
    )
    assert 0.8 * exact_trace < surrogate_trace < exact_trace


@pytest.mark.parametrize("parallax", [False, True])
def test_joint_scores_match_finite_differences(parallax):
    catalogue = hmead.simulate(n_stars=200, surveys=["sdss"], parallax=parallax, seed=4).catalogue
    likelihood, posterior, mode = prepare_posterior(catalogue, infer=["imf_slope", "scale_length"])
    scores = run_job(laplace.compute_nuisance_scores(likelihood, posterior, mode))
    # A zero point, a cool offset, the law, both priors, any parallax offset, and the floor.
    for element in (1, 7, 26, *range(30, likelihood.systematics.size)):
        step = 0.1 * np.eye(likelihood.systematics.size)[element]
        lower, upper = (
            run_job(
                laplace.tabulate_posterior(replace(likelihood, nuisance_parameters=parameters))
            ).compute_star_terms(mode)[LOG_LIKELIHOOD]
            for parameters in (-step, step)
        )
        expected = (upper - lower) / 0.2
        tolerance = 0.2 * np.linalg.norm(expected)
        if parallax:  # the selection term is exact only in the sum over the stars
            assert abs(scores[:, element].sum() - expected.sum()) < tolerance, element
        else:
            assert np.linalg.norm(scores[:, element] - expected) < tolerance, element
