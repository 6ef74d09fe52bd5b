"""Quick versions of docs/validation.md."""

from functools import partial

import numpy as np
import pytest

import hmead
from benchmarks.validation import calibration, common, limits, other_models, paper, sky


@pytest.fixture
def short_chains(monkeypatch):
    """Stop at 100 draws a chain, in tests of accuracy. Other tests check convergence."""
    monkeypatch.setattr(common, "fit_catalogue", partial(common.fit_catalogue, max_draws=100))


@pytest.mark.usefixtures("short_chains")
def test_intervals_hold_the_truth_about_as_often_as_they_say():
    bins, stars, _, _ = zip(*map(calibration.run_trial, range(8)), strict=True)
    # Eight catalogues fix the bins' share to about 0.08, since a catalogue's bins err together.
    (one, two), _ = calibration.compute_coverage(bins, np.isfinite)
    assert 0.68 - 0.2 < one < 0.68 + 0.2
    assert two > 0.85
    (one, two), _ = calibration.compute_coverage(stars, np.isfinite)
    assert 0.62 < one < 0.75
    assert two > 0.91


@pytest.mark.usefixtures("short_chains")
def test_errors_do_not_hinge_on_the_last_move_of_the_calibration(monkeypatch):
    # In this field that move carries dust between two bins.
    catalogue, _ = calibration.draw_scene(np.random.default_rng(1008)).observe(1008)
    _, usual = common.evaluate_extinction(common.fit_catalogue(catalogue), [3000, 5000])
    monkeypatch.setattr("hmead.inference.laplace._DECREMENT_TOLERANCE", 0.01)
    _, precise = common.evaluate_extinction(common.fit_catalogue(catalogue), [3000, 5000])
    assert usual == pytest.approx(precise, rel=0.3)


@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize(
    ("name", "change"), list(zip(other_models.FIELDS, other_models.CHANGES.values(), strict=True))
)
def test_fields_from_other_models(name, change):
    fit, _, near, far = other_models.run_trial(name, change)
    assert fit.converged
    assert max(near, far) <= 1


@pytest.mark.usefixtures("shared", "short_chains")
@pytest.mark.xfail(reason="the near cloud comes too near", strict=True)
def test_cygnus_nearby_whichever_star_is_left_out():
    for seed in range(6):
        assert other_models.run_trial("cygnus", other_models.drop_one_row, seed)[2] <= 1


@pytest.mark.usefixtures("shared", "short_chains")
def test_orion():
    near, step, far = sky.measure_orion(common.fit_catalogue(sky.read_field("Orion")))
    assert near < 0.2
    assert 370 < step < 550
    assert 0.4 < far < 0.8


@pytest.mark.usefixtures("shared")
def test_l160_agrees_with_the_original():
    fit, distance = common.fit_catalogue(sky.read_field("l = 160°, IPHAS")), np.linspace(1500, 4000)
    assert fit.converged
    assert not fit.warnings
    assert (
        np.abs(
            common.evaluate_extinction(fit, distance)[0] - sky.load_original_profile()(distance)
        ).max()
        < 0.3
    )


def test_the_shipped_real_field_is_flat_and_clear():
    fit = common.fit_catalogue(hmead.load_sample("ey_uma"))
    assert fit.reliable.any()
    assert np.abs(fit.profile["A"].value[fit.reliable] - 0.049).max() < 0.1


@pytest.mark.parametrize("survey", paper.TABLE_1)
def test_table_1(survey):
    for star, (distance, _, A, _) in zip(
        paper.compute_a0_posteriors(survey), paper.TABLE_1[survey], strict=True
    ):
        assert paper.compute_mean_distance(star) == pytest.approx(distance, rel=0.15)
        assert star.summary["A"].value == pytest.approx(A, abs=0.25)


@pytest.mark.usefixtures("short_chains")
@pytest.mark.parametrize("name", limits.CASES)
def test_awkward_fields_get_honest_answers(name):
    fit, truth = limits.run_trial(name)
    if name == "Five stars":
        assert not fit.reliable.any()
        assert "Too few stars" in " ".join(fit.warnings)
        return
    if name == "All at 2 kpc":
        assert "bunch in distance" in " ".join(fit.notes)
        return
    miss = np.abs(fit.profile["A"].value - common.compute_true_bin_means(truth, fit))[fit.reliable]
    assert np.mean(miss < 0.05 + 3 * fit.profile["A_err"].value[fit.reliable]) > 0.85
