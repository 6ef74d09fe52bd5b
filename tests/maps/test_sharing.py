"""The joint sampler against known distributions, and the calibration against linear models."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

import hmead
from hmead.inference.field_data import FieldData
from hmead.inference.likelihood import Likelihood
from hmead.inference.systematics import SystematicsModel
from hmead.maps import joint_sampler
from hmead.maps.calibration import (
    Calibration,
    Quadratic,
    apply_calibration,
    build_projection,
    combine_likelihoods,
)
from hmead.maps.sharing import (
    SightlineLikelihood,
    build_joint_model,
    factorise_quadratic,
    share_dust,
)
from hmead.maps.spatial_prior import build_spatial_prior, compute_correlation, order_coarse_to_fine
from hmead.parallel.scheduler import run_job
from hmead.utils.coordinates import to_unit_vectors

BIN_COUNT, DISC_INCREMENT = 8, 0.1
L, B = np.mgrid[:6, :6].reshape(2, -1)
VECTORS, SIDES = to_unit_vectors(L, B), np.full(len(L), np.radians(1))


def make_likelihood(observed, error, disc_increment=DISC_INCREMENT):
    """Independent measurements of A in each bin."""
    count = len(observed)
    return SightlineLikelihood(
        design=np.tri(count) / error,
        target=observed / error,
        log_disc_increments=np.full(count, np.log(disc_increment)),
        increments=np.maximum(np.diff(observed, prepend=0), disc_increment / 3),
        statistical_error=np.full(count, error),
        systematic_error=np.zeros(count),
        law_scale_error=np.zeros(1),
    )


def share_measurements(cloud_depths, error, **fields):
    """Return the true, the measured and the shared A, and its error, for a cloud in bin 3."""
    increments = np.full((len(L), BIN_COUNT), DISC_INCREMENT)
    increments[:, 3] += cloud_depths
    true = increments.cumsum(1)
    observed = true + np.random.default_rng(0).normal(0, error, true.shape)
    likelihoods = [make_likelihood(each, error)._replace(**fields) for each in observed]
    results = share_dust(likelihoods, VECTORS, SIDES, 1.5, 1)
    return true, observed, *(np.array([x[name] for x in results]) for name in ("A", "A_err"))


def test_spatial_prior_has_the_matern_covariance():
    vectors = VECTORS[order_coarse_to_fine(VECTORS)]
    prior = build_spatial_prior(vectors, SIDES)
    for length, coefficients, widths in zip(
        prior.lengths, prior.coefficients, prior.widths, strict=True
    ):
        matrix = np.eye(len(L))
        np.subtract.at(matrix, (np.arange(len(L))[:, None], prior.parents), coefficients)
        factor = np.linalg.solve(matrix, np.diag(widths))
        expected = compute_correlation(cdist(vectors, vectors) / length)
        difference = factor @ factor.T - expected
        assert np.allclose(difference[:7, :7], 0)  # these are conditioned on all their predecessors
        assert np.mean(abs(difference)) < 0.05


def test_chain_without_data_samples_the_prior():
    count, disc_increment = 5, 1e-12  # far below the cutoff
    prior = build_spatial_prior(VECTORS[:count], SIDES[:count])
    likelihood = make_likelihood(np.zeros(3), np.inf, disc_increment)
    model = build_joint_model([likelihood] * count, prior, 1.5)
    start = np.full((3, count), disc_increment)
    increments, hyperparameters = joint_sampler.run_chain(
        model, prior, start, 3000, 6, np.random.default_rng(0)
    )
    mean, log_amplitude = hyperparameters[..., 0], hyperparameters[..., 1]
    log_ratios = np.log(np.maximum(increments[:, 0] / disc_increment, 1e-30))
    innovations = (log_ratios - mean) / np.exp(log_amplitude)
    for draws, distribution in [
        (mean, stats.norm(0, np.hypot(1.5, 1))),
        (log_amplitude, stats.norm(np.log(0.7), np.sqrt(2))),
        (innovations, stats.t(joint_sampler.DEGREES_OF_FREEDOM)),
    ]:
        assert stats.kstest(draws.ravel(), distribution.cdf).statistic < 0.04


def test_share_dust_averages_a_smooth_cloud_with_calibrated_errors():
    true, observed, A, error = share_measurements(np.exp(-((L - 2) ** 2 + (B - 3) ** 2) / 8), 0.3)
    assert np.std(A - true) < 0.4 * np.std(observed - true)
    assert np.mean(abs(A - true) < 2 * error) > 0.9
    assert np.median(error) < 0.15
    assert np.all(np.diff(A) >= 0)


@pytest.mark.parametrize("has_cloud", [L + B > 5, (L == 2) & (B == 3)], ids=["edge", "one pixel"])
def test_share_dust_keeps_sharp_structure(has_cloud):
    true, observed, A, error = share_measurements(1.0 * has_cloud, 0.25)
    is_on_edge = (cdist(VECTORS, VECTORS) < 1.1 * SIDES) @ ~has_cloud & has_cloud
    is_beside_edge = (cdist(VECTORS, VECTORS) < 1.1 * SIDES) @ has_cloud & ~has_cloud
    step, observed_step = (
        values[is_on_edge, 3:].mean() - values[is_beside_edge, 3:].mean()
        for values in (A, observed)
    )
    assert step > 0.75 * observed_step
    assert np.mean(abs(A - true) < 2 * error) > 0.9


def test_share_dust_does_not_average_the_common_errors():
    common = {"systematic_error": np.full(BIN_COUNT, 0.2), "law_scale_error": np.array([0.5])}
    _, _, A, error = share_measurements(0, 0.1, **common)
    assert np.allclose(error, np.hypot(0.2, 0.5 * A), rtol=0.05)


def test_factorise_quadratic_keeps_the_gradient_and_the_curvature():
    rng = np.random.default_rng(0)
    scores, origin = rng.normal(size=(3, 6)), rng.normal(size=6)
    curvature, gradient = scores.T @ scores, scores.sum(0)
    design, target = factorise_quadratic(curvature, gradient, origin, np.diag(np.arange(1.0, 7)))
    assert len(design) == 3
    assert np.allclose(design.T @ design, curvature)
    assert np.allclose(design.T @ (target - design @ origin), gradient)


@pytest.mark.parametrize("local_fraction", [0.0, 0.1, 1.0])
def test_combine_likelihoods_recovers_the_local_fraction(local_fraction):
    rng, size, error = np.random.default_rng(0), 12, 0.2
    common = np.sqrt(1 - local_fraction) * rng.normal(size=size)
    measured = common + np.sqrt(local_fraction + error**2) * rng.normal(size=(16, size))
    quadratics = [Quadratic(each / error**2, np.eye(size) / error**2) for each in measured]
    fraction, total = combine_likelihoods(quadratics, [np.eye(size)] * 16, np.zeros(size))
    assert fraction == local_fraction
    assert np.allclose(np.linalg.solve(total.curvature, total.linear), measured.mean(0))
    assert np.allclose(total.curvature, np.eye(size) * 16 / (local_fraction + error**2))


def test_projection_keeps_the_offsets_of_a_sightline_that_lacks_bands_and_parallaxes():
    settings = hmead.Settings()
    grid = settings.models.grid(["iphas_r", "iphas_i", "iphas_ha"])
    full = SystematicsModel(settings, grid, 0.015)
    reduced = SystematicsModel(settings, settings.models.grid(["iphas_r", "iphas_ha"]))
    parameters = np.random.default_rng(0).normal(size=full.size)
    projected = build_projection(reduced, grid) @ parameters
    expected = full.compute_offsets(parameters)[:-1, [0, 2]]
    assert np.allclose(reduced.compute_offsets(projected)[:-1], expected)
    assert reduced.compute_error_floor(projected) == full.compute_error_floor(parameters)


def test_apply_calibration_is_overruled_by_stars_that_contradict_it():
    stars, _ = hmead.simulate(n_stars=100, seed=1)
    likelihood = run_job(Likelihood.build(FieldData.prepare(stars, hmead.Settings())))
    size = likelihood.systematics.size + 1
    calibration = Calibration(stars.bands, np.full(size, 0.1), 0.01 * np.eye(size), 0.0)
    laplace = run_job(apply_calibration(likelihood, calibration))
    assert np.allclose(laplace.likelihood.nuisance_parameters[:3], 0.1)
    assert np.allclose(np.diag(laplace.covariance_cholesky)[:3], 0.1)

    wrong = replace(calibration, mean=4.0 * (np.arange(size) == 2))  # 0.08 mag in Hα
    parameters = run_job(apply_calibration(likelihood, wrong)).likelihood.nuisance_parameters
    assert abs(parameters[2] - parameters[0]) < 1.5
