"""The cluster model's kernels against plain NumPy, and its scores against finite differences."""

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import hmead
from hmead.clusters.background import fit_mixture
from hmead.clusters.kernels import evaluate_gaussians, integrate_components
from hmead.clusters.parameters import Parameter, build_prior
from hmead.clusters.photometry import MemberPhotometry
from hmead.clusters.posterior import ClusterPosterior
from hmead.clusters.stars import ClusterStars
from hmead.inference.field_data import FieldData
from hmead.models.builtin import load_isochrones
from hmead.models.coeval import CoevalPhotometry, find_isochrone_cell
from hmead.priors.model_offsets import build_isochrone_basis


@pytest.fixture(scope="module")
def posterior_and_vector():
    catalogue, truth = hmead.simulate(
        surveys=["gaia", "2mass"],
        n_stars=20,
        clusters=[hmead.Cluster(600, 6.8, 60)],
        parallax=True,
        proper_motion=True,
        radius=0.5,
        seed=1,
    )
    field = FieldData.prepare(catalogue, hmead.Settings())
    stars, priors = ClusterStars.from_field(field, catalogue), hmead.Priors()
    photometry = MemberPhotometry(
        CoevalPhotometry.from_bands(hmead.Models(), field.grid.bands),
        priors,
        build_isochrone_basis(priors, field.grid),
    )
    seed = np.array([8.85, 0, 0, -2.1, -1.4])
    prior = build_prior(seed, 0.5, field.likelihood_grid.sightline, photometry.offset_count)
    vector = prior.mean.copy()
    vector[[Parameter.LOG_AGE, Parameter.EXTINCTION]] = 6.78, truth.extinction(600).value
    log_field, is_candidate = np.zeros(len(stars)), np.ones(len(stars), bool)
    posterior = ClusterPosterior(
        stars, prior, 0.015, log_field, photometry, is_candidate, log_field
    )
    return posterior, vector


def test_integrate_components_matches_dense_gaussians(posterior_and_vector):
    posterior, vector = posterior_and_vector
    is_member = posterior.evaluate(vector).membership > 0.99
    stars = posterior.stars[np.flatnonzero(is_member)[::8]]
    mixture = posterior.photometry.build_components(stars, vector)
    variance = stars.mag_variance
    actual = integrate_components(mixture, stars.mag, variance, stars.anchor).log_density

    grey = mixture.grey_width[:, None] * np.ones_like(mixture.tangent)
    dust = mixture.slope * mixture.node_width[:, None, None]
    factors = np.stack(np.broadcast_arrays(grey, mixture.tangent, dust), -1)
    assert len(stars) > 3
    for mag, noise, value in zip(stars.mag, variance, actual, strict=True):
        bands = np.isfinite(mag)
        diagonal = noise[bands] + mixture.class_variance[mixture.noise_class, None]
        covariance = factors[:, :, bands] @ factors[:, :, bands].mT
        covariance += diagonal[..., None] * np.eye(bands.sum())
        residual = mag[bands] - mixture.mean[..., bands]
        chi2 = np.vecdot(residual, np.matvec(np.linalg.inv(covariance), residual))
        log_determinant = np.linalg.slogdet(2 * np.pi * covariance)[1]
        expected = logsumexp(mixture.log_weight - (chi2 + log_determinant) / 2)
        assert value == pytest.approx(expected, abs=0.01)


def test_gradient_matches_finite_differences(posterior_and_vector):
    posterior, vector = posterior_and_vector
    point = posterior.evaluate(vector)
    errors = np.diag(posterior.compute_precision(point)) ** -0.5
    for index in [*Parameter, *range(len(Parameter), len(vector), 7)]:
        step = 0.2 * errors[index] * (np.arange(len(vector)) == index)
        above, below = (posterior.evaluate(vector + sign * step).log_posterior for sign in (1, -1))
        # In nats per standard deviation. The scores neglect the change of a segment's direction.
        expected = (above - below) / 0.4
        assert point.gradient[index] * errors[index] == pytest.approx(expected, abs=0.15), index


def test_evaluate_gaussians_marginalises_missing_dimensions():
    rng = np.random.default_rng(0)
    values, variance = rng.normal(size=(6, 4)), rng.uniform(0.1, 1, (6, 4))
    values[rng.random(values.shape) < 0.25] = np.nan
    means, factors = rng.normal(size=(2, 4)), rng.normal(size=(2, 4, 4))
    covariances = factors @ factors.mT
    log_density, scores, precisions = np.empty((2, 6)), np.zeros((2, 6, 4)), np.zeros((2, 6, 4, 4))
    evaluate_gaussians(values, variance, means, covariances, log_density, scores, precisions)
    for k, i in np.ndindex(2, 6):
        used = np.isfinite(values[i])
        block = np.ix_(used, used)
        total, residual = (
            (covariances[k] + np.diag(variance[i]))[block],
            (values[i] - means[k])[used],
        )
        assert log_density[k, i] == pytest.approx(multivariate_normal(cov=total).logpdf(residual))
        assert scores[k, i, used] == pytest.approx(np.linalg.solve(total, residual))
        assert precisions[k, i][block] == pytest.approx(np.linalg.inv(total))


def test_fit_mixture_deconvolves_the_errors():
    rng = np.random.default_rng(0)
    mean, width = np.array([15, 1, -2, 1]), np.array([1, 0.3, 3, 3])
    variance = np.tile(width**2, (1500, 1))
    values = rng.normal(mean, width * np.sqrt(2), variance.shape)
    fitted = fit_mixture(values, variance, np.ones(len(values)))
    precise = rng.normal(mean, width, (2000, 4))
    loss = multivariate_normal(mean, width**2).logpdf(precise)
    loss -= fitted.compute_log_density(precise, 0 * precise)
    # Without deconvolution the loss would be 2 (ln 2 − 1/2) = 0.39.
    assert loss.mean() < 0.2


def test_isochrone_cell_reproduces_the_stored_main_sequence():
    stored = load_isochrones()[0.05][8.16]
    rows = find_isochrone_cell(8.16, 0.05).interpolate(8.16, 0.05)
    dwarfs = stored[(stored[:, 0] > -0.8) & (stored[:, 0] < 0.5)]
    assert np.interp(dwarfs[:, 0], rows[:, 0], rows[:, 2]) == pytest.approx(dwarfs[:, 2], abs=0.02)
