"""Selected samples, the reliable range, and what the errors and diagnostics mean."""

from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest
from arviz_stats.base import array_stats

import hmead
from benchmarks.validation import selection
from hmead.inference.colour_limits import detect_colour_limits
from hmead.inference.field_data import FieldData
from hmead.inference.parallax_selection import has_common_distance
from hmead.inference.reliability import count_informed_bins, find_reliable_bins


def draw_two_bands(star_count, seed):
    rng = np.random.default_rng(seed)
    return np.c_[rng.gamma(6, 0.15, star_count), np.zeros(star_count)] + 17


@pytest.mark.parametrize("quantile", [0.3, 0.6, 0.85])
def test_detect_colour_limits_finds_a_cut(quantile):
    mag = draw_two_bands(2000, seed=0)
    colour = mag[:, 0] - mag[:, 1]
    edge = np.quantile(colour, quantile)
    (limit,) = detect_colour_limits(mag[colour < edge].round(2), [0, 1])
    assert (limit.blue, limit.red, limit.low) == (0, 1, -np.inf)
    assert limit.high == pytest.approx(edge, abs=0.011)


@pytest.mark.parametrize("star_count", [500, 5000])
def test_detect_colour_limits_rarely_reports_a_natural_tail(star_count):
    found = [detect_colour_limits(draw_two_bands(star_count, seed), [0, 1]) for seed in range(100)]
    assert sum(map(bool, found)) <= 5


@pytest.mark.parametrize("seed", range(5))
def test_has_common_distance_tells_members_from_a_parallax_window(seed):
    rng = np.random.default_rng(seed)
    error = np.exp(rng.uniform(np.log(0.02), np.log(0.5), 5000))
    field = rng.lognormal(-0.7, 0.6, 5000) + error * rng.normal(size=5000)
    window = np.abs(field - 0.5) < 0.1
    assert has_common_distance(rng.normal(0.5, error), error)
    assert not has_common_distance(field, error)
    assert not has_common_distance(field[window], error[window])


def test_anchor_sets_the_parallax_error_after_a_signal_to_noise_cut():
    stars, _ = hmead.simulate(surveys=["gaia", "2mass"], parallax=True, seed=1)
    field = FieldData.prepare(stars[stars.parallax > 8 * stars.parallax_err], hmead.Settings())
    assert field.grid.bands[field.selection_function.anchors[0]] == "gaia_G"


def test_find_reliable_bins_ends_where_only_the_least_reddened_stars_remain():
    counts = np.array([1.0, 20, 20, 20, 20, 20, 2])
    assert find_reliable_bins(counts, 0 * counts).tolist() == [0, 1, 1, 1, 1, 1, 0]
    scores = counts * [0, 0, -1.5, 0, -1.5, -1.5, -2]  # the bin of a cloud does not end the range
    assert find_reliable_bins(counts, scores).tolist() == [0, 1, 1, 1, 0, 0, 0]
    assert count_informed_bins(counts) == 6


def test_fit_is_unbiased_on_selected_samples():
    scores = []
    for seed in range(len(selection.CUTS)):
        stars, truth = selection.simulate_selected_sample(seed)
        fit = hmead.fit(stars[:300], seed=seed, max_draws=100)
        assert fit.draws.max() <= 50 * u.mag
        true_A = truth.stars["A"].value[:300]
        scores.append(selection.score_fit(fit, lambda d, t=truth: t.extinction(d).value, true_A))
    misses, false_clouds, coverage, *_ = np.transpose(scores)
    # About one field in twenty draws calibration errors that put a bin beyond three errors.
    assert (misses > 1).sum() <= 1
    assert false_clouds.sum() == 0
    assert 0.58 < coverage.mean() < 0.78


def test_fit_reports_a_colour_cut():
    stars, _ = hmead.simulate(n_stars=600, seed=2)
    fit = hmead.fit(stars[stars.mag[:, 0] - stars.mag[:, 1] < 0.7], seed=1, max_draws=50)
    row = fit.bands[0]
    assert (row["band"], row["colour_band"]) == ("iphas_r", "iphas_i")
    assert row["colour_max"].value == pytest.approx(0.7, abs=0.01)
    assert any("r − i ends sharply at 0.70" in note for note in fit.notes)


def test_profile_follows_the_prior_beyond_the_last_stars():
    stars, truth = hmead.simulate(n_stars=2500, parallax=True, limits=(10, 15), seed=3)
    fit = hmead.fit(stars[stars.parallax > 2], seed=1, max_draws=100)
    assert fit.reliable_range[1] < 600 * u.pc
    assert not len(fit.clouds)
    low, high = fit.quantile(3 * u.kpc, [0.025, 0.975])
    assert low < truth.extinction(3 * u.kpc) < high < 5 * u.mag


def test_law_scale_widens_extinction_but_not_colour_excess(small_fit):
    distance = 3 * u.kpc
    A, excess = (small_fit.extinction(distance, band) for band in ("A_V", "E(B-V)"))
    variance = (A.error / A.value) ** 2 - (excess.error / excess.value) ** 2
    assert np.log(small_fit.law_scale).std() == pytest.approx(0.048, rel=0.15)
    assert np.sqrt(variance.value) == pytest.approx(0.048, rel=0.3)


def test_diagnostics_are_the_standard_ones_of_the_chains():
    stars, _ = hmead.simulate(n_stars=150, seed=5)
    exact = {"zero_point_error": 0, "cool_star_error": 0, "law_error": 0, "error_floor_freedom": 0}
    fit = hmead.fit(stars, seed=1, **exact)
    draws = fit.draws.value[..., fit.reliable]
    np.testing.assert_allclose(fit.ess[fit.reliable], array_stats.ess(draws, 0, 1), rtol=0.01)
    np.testing.assert_allclose(fit.r_hat[fit.reliable], array_stats.rhat(draws, 0, 1), atol=1e-3)


def test_outlier_with_a_good_parallax_keeps_its_distance(small_field):
    stars = small_field.catalogue
    mag, parallax, error = stars.mag.copy(), stars.parallax.copy(), stars.parallax_err.copy()
    mag[:3, 2] -= [0.8, 3, 6]
    parallax[:3], error[:3] = 2.0, 0.04
    stars = replace(stars, mag=mag, parallax=parallax, parallax_err=error)
    table = hmead.fit(stars, seed=1, max_draws=50).stars
    assert (table["p_outlier"][:3] > 0.99).all()
    np.testing.assert_allclose(table["distance"][:3].value, 500, rtol=0.03)
    for name in ("distance", "distance_err", "A", "A_err", "teff"):
        assert np.isfinite(table[name][table["used"]]).all()
    assert (table["reason"][~table["used"]] != "").all()
