"""Stars with one bad measurement are fitted without it, and other outliers are not."""

from dataclasses import replace

import numpy as np
import pytest

import hmead

BAD_ROWS, SCRAMBLED_ROWS = np.arange(0, 200, 10), np.arange(5, 200, 20)
PAIR_ROWS = np.arange(3, 200, 40)


@pytest.fixture(scope="module")
def fit_and_truth():
    catalogue, truth = hmead.simulate(
        surveys=["iphas", "2mass"], n_stars=200, limits=(13, 16), parallax=True, seed=1
    )
    rng, mag = np.random.default_rng(0), catalogue.mag.copy()
    mag[BAD_ROWS, catalogue.bands.index("2mass_J")] += rng.choice([-1.0, 2.0], len(BAD_ROWS))
    mag[PAIR_ROWS, -2:] += [1.5, -1.0]
    mag[SCRAMBLED_ROWS] += rng.normal(0, 0.5, mag[SCRAMBLED_ROWS].shape)
    return hmead.fit(replace(catalogue, mag=mag), seed=1, max_draws=50), truth


def test_bad_band_is_identified_and_left_out(fit_and_truth):
    fit, truth = fit_and_truth
    stars, true_stars = fit.stars[BAD_ROWS], truth.stars[BAD_ROWS]
    assert np.mean(stars["bad_band"] == "2mass_J") >= 0.9
    assert stars["p_outlier"].mean() < 0.1
    assert np.mean(abs(stars["A"] - true_stars["A"]) < 3 * stars["A_err"]) >= 0.9
    assert not any(np.delete(fit.stars["bad_band"], np.r_[BAD_ROWS, PAIR_ROWS, SCRAMBLED_ROWS]))
    assert np.mean(fit.stars["bad_band"][PAIR_ROWS] == "2mass_H 2mass_Ks") >= 0.8
    assert any("most often in J" in note for note in fit.notes)


def test_star_with_every_band_wrong_remains_an_outlier(fit_and_truth):
    assert fit_and_truth[0].stars["p_outlier"][SCRAMBLED_ROWS].mean() > 0.85


def test_saved_fit_leaves_the_bad_band_out_of_a_star(fit_and_truth, tmp_path):
    fit_and_truth[0].save(tmp_path / "fit.fits")
    fit = hmead.load(tmp_path / "fit.fits")
    row = np.argmax(fit.stars["bad_band"] == "2mass_J")
    assert fit.star(row).summary["A"].value == pytest.approx(fit.stars["A"][row].value, abs=0.03)
