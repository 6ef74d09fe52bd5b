"""The samplers, against known distributions and against each other."""

from dataclasses import replace

import numpy as np
import pytest
from arviz_stats.base import array_stats

import hmead
from benchmarks.validation import samplers
from hmead.inference import laplace
from hmead.inference.field_data import FieldData
from hmead.inference.likelihood import Likelihood
from hmead.inference.samplers import hmc, registry
from hmead.inference.samplers.hmc import DelayedAcceptanceHmcSampler
from hmead.inference.samplers.trace import Trace, compute_ess_and_r_hat
from hmead.parallel.scheduler import run_job
from hmead.settings import SAMPLERS


def test_compute_ess_and_r_hat_matches_arviz():
    noise = np.random.default_rng(0).standard_cauchy((4, 200, 6))
    draws = np.repeat(noise.cumsum(1) * [0, 0, 0, 0.01, 0.1, 1] + noise, 2, axis=1)  # with ties
    draws[0, :, 0] *= 5  # only the folded draws show this
    ess, r_hat = compute_ess_and_r_hat(draws)
    np.testing.assert_allclose(ess, array_stats.ess(draws, 0, 1, method="bulk"))
    np.testing.assert_allclose(r_hat, array_stats.rhat(draws, 0, 1, method="rank"))


@pytest.mark.parametrize(
    ("stuck_count", "main_mode_is_higher", "discarded_count", "converged"),
    [(0, True, 0, True), (150, True, 200, True), (150, False, 0, False), (600, True, 0, False)],
)
def test_discard_burn_in_applies_only_after_a_low_mode(
    stuck_count, main_mode_is_higher, discarded_count, converged
):
    likelihood, rng = build_likelihood(200), np.random.default_rng(0)
    posterior = run_job(laplace.tabulate_posterior(likelihood))
    mode = posterior.find_mode(posterior.prior_mean)[1]
    result = laplace.LaplaceApproximation(
        likelihood=likelihood,
        posterior=posterior,
        mode=mode,
        log_posterior=0,
        covariance_cholesky=np.eye(1),
        mode_jacobian=np.zeros((len(mode), 1)),
    )
    states, in_other_mode = (
        mode + 2e-3 * rng.normal(size=(4, 600, len(mode))),
        np.zeros((4, 600), bool),
    )
    in_other_mode[0, :stuck_count] = True
    states[in_other_mode == main_mode_is_higher, : posterior.bin_count] += 0.3
    trace = Trace.from_states(result, mode).append_draws(states, rng).discard_burn_in()
    assert trace.is_converged(400) == converged
    if stuck_count < 600:
        assert (trace.discarded_count, trace.total_length) == (discarded_count, 600)
        np.testing.assert_array_equal(trace.states, states[:, discarded_count:])


def build_likelihood(stars, **settings):
    catalogue = hmead.simulate(n_stars=stars, clouds=[(1000, 1)], seed=2).catalogue
    field = FieldData.prepare(catalogue, hmead.Settings(**settings))
    return run_job(Likelihood.build(field))


def build_posterior(stars, **settings):
    return run_job(laplace.tabulate_posterior(build_likelihood(stars, **settings)))


def draw_states(posterior, draws):
    rngs = np.random.default_rng(0).spawn(4)
    chains = DelayedAcceptanceHmcSampler(
        posterior, laplace.make_dispersed_starts(posterior), rngs, draws
    )
    while chains.warm_up_remaining:
        run_job(chains.draw_batch())
    batches = []
    while sum(states.shape[1] for states in batches) < draws:
        batches.append(run_job(chains.draw_batch()))
    return np.concatenate(batches, 1)


def compute_monte_carlo_error(values):
    return array_stats.mcse(values, chain_axis=0, draw_axis=1)


def test_hmc_recovers_prior_from_uninformative_stars():
    posterior = build_posterior(30, outliers=False)
    uninformative = replace(
        posterior, data=posterior.data._replace(log_scale=0 * posterior.data.log_scale - 200)
    )
    factor = np.linalg.cholesky(uninformative.prior_precision)
    standard = (draw_states(uninformative, 1500) - uninformative.prior_mean) @ factor
    for values, expected in [(standard, 0), (standard**2, 1)]:
        scores = (values.mean((0, 1)) - expected) / compute_monte_carlo_error(values)
        assert np.abs(scores).max() < 4.5
        assert abs(scores.mean()) < 0.5


def test_hmc_matches_importance_sampling():
    posterior = build_posterior(6, edges=[0, 500, 1500, 4000, 10_000])
    covariance = np.linalg.inv(posterior.prior_precision)
    states = np.random.default_rng(1).multivariate_normal(posterior.prior_mean, covariance, 30_000)
    log_weight = np.array([posterior.compute_log_likelihood(state)[0] for state in states])
    weight = np.exp(log_weight - log_weight.max())
    weight /= weight.sum()
    values = np.log(posterior.compute_profiles(states)[0])
    expected = weight @ values
    drawn = np.log(posterior.compute_profiles(draw_states(posterior, 1500))[0])
    error = np.hypot(
        compute_monte_carlo_error(drawn), np.sqrt(weight**2 @ (values - expected) ** 2)
    )
    assert np.all(error < 0.1 * values.std(0))
    assert np.all(np.abs(drawn.mean((0, 1)) - expected) < 4 * error)


def test_hmc_is_unbiased_with_coarse_surrogate(monkeypatch):
    posterior, result = build_posterior(600, edges=[0, 500, 800, 1200, 2000, 4000, 10_000]), []
    for groups in (25, 1):  # a group for every star, and 32 for them all
        monkeypatch.setattr(hmc, "_GROUP_COUNT_FACTOR", groups)
        monkeypatch.setattr(hmc, "_MAX_REFINEMENT", 1)
        values = np.log(posterior.compute_profiles(draw_states(posterior, 800))[0])
        values = np.concatenate([values, (values - values.mean((0, 1))) ** 2], -1)
        result.append((values.mean((0, 1)), compute_monte_carlo_error(values)))
    (fine, coarse), errors = zip(*result, strict=True)
    assert np.all(np.abs(fine - coarse) < 4 * np.hypot(*errors))


def test_hmc_and_gibbs_agree():
    catalogue = hmead.simulate(n_stars=60, parallax=True, limits=(13, 19), seed=5).catalogue
    (_, _, gibbs_fit, _), z_scores, _, stars = samplers.compare_samplers(catalogue, 24_000)
    assert gibbs_fit.draws.shape[:2] == (2, 21_000 // 20)
    assert np.abs(z_scores).max() < 4
    for gap, _ in stars.values():
        assert np.nanmedian(np.abs(gap)) < 0.1


def test_registry_covers_the_sampler_setting():
    assert tuple(registry.SAMPLERS) == SAMPLERS


def test_gibbs_rejects_too_many_stars():
    catalogue = hmead.load_sample()[np.zeros(50_001, int)]
    with pytest.raises(hmead.HmeadError, match="50,000 stars at most"):
        hmead.fit(catalogue, sampler="gibbs")
