"""What each part of the model does to a fit."""

from dataclasses import replace

import numpy as np
import pytest

import hmead
from benchmarks.validation import hierarchy
from benchmarks.validation.common import evaluate_extinction
from hmead.catalogue.core import Status
from hmead.inference.field_data import FieldData
from hmead.inference.selection import ErrorModel
from hmead.priors.galaxy import Sightline

EXACT = {"zero_point_error": 0, "cool_star_error": 0, "law_error": 0, "error_floor_freedom": 0}


def run_quick_fit(catalogue, **settings):
    """Quick, and with the calibration taken as perfect so that small effects show."""
    settings = EXACT | {"min_ess": 100, "max_draws": 300} | settings
    return hmead.fit(catalogue, hmead.Settings().override(**settings), seed=1)


def compute_z_scores(result, truth, distance=(1000, 2000, 3000, 5000)):
    A, error = evaluate_extinction(result, distance)
    return (A - truth.extinction(np.array(distance)).value) / error


@pytest.mark.parametrize("parallax", [False, True])
@pytest.mark.parametrize("survey", ["iphas", "vista", "sdss"])
def test_fit_recovers_profile_for_each_survey(survey, parallax):
    catalogue, truth = hmead.simulate(
        120, 1, surveys=[survey], n_stars=500, parallax=parallax, seed=1
    )
    result = run_quick_fit(catalogue)
    assert np.abs(compute_z_scores(result, truth)).max() < 3.5
    assert evaluate_extinction(result, 3000)[1] < 0.3


def test_fit_recovers_thin_cloud():
    catalogue, _ = hmead.simulate(clouds=[(1300, 1.0, 5)], n_stars=600, parallax=True, seed=1)
    (cloud,) = run_quick_fit(catalogue).clouds
    assert abs(cloud["distance"].value - 1300) < 3 * cloud["distance_err"].value < 300
    assert abs(cloud["depth"].value - 1) < 3 * cloud["depth_err"].value


def test_fit_without_selection_underestimates_extinction():
    priors = hmead.Priors(dust_density=1.5, differential_extinction=0.3)
    catalogue, truth = hmead.simulate(90, 0, priors=priors, seed=1)
    corrected, ignored = (
        compute_z_scores(run_quick_fit(catalogue, selection=on), truth, [3500])
        for on in (True, False)
    )
    assert abs(corrected) < 3
    assert ignored < -3


def test_fit_flags_outliers():
    catalogue, truth = hmead.simulate(surveys=["sdss"], n_stars=400, outliers=0.1, seed=1)
    result, outlier = run_quick_fit(catalogue), truth.stars["outlier"]
    has_bad_band = result.stars["bad_band"] != ""
    assert np.maximum(result.stars["p_outlier"], has_bad_band)[outlier].mean() > 0.5
    assert result.stars["p_outlier"][~outlier].mean() < 0.05
    assert np.abs(compute_z_scores(result, truth)).max() < 3.5


def test_fit_recovers_small_zero_point_and_warns_of_large():
    catalogue, _ = hmead.simulate(n_stars=400, seed=1)

    def fit_with_offset(offset):
        return run_quick_fit(
            replace(catalogue, mag=catalogue.mag + np.array([0, 0, offset])), zero_point_error=0.02
        )

    r, i, ha = fit_with_offset(0.04).bands["zero_point"].value
    assert ha - 0.77 * r - 0.23 * i == pytest.approx(
        0.04, abs=0.01
    )  # the part that dust cannot mimic
    assert "of the rows fit no normal star" in " ".join(fit_with_offset(0.5).warnings)


@pytest.mark.parametrize(
    "cut",
    [
        {"cut_at_k4": True},
        {"colour_cuts": [("iphas_r", "iphas_i", -1, 0.8)]},
        {"limits": [("iphas_i", 14, 18)]},
    ],
)
def test_cuts_drop_rows_without_biasing_the_fit(cut):
    catalogue, truth = hmead.simulate(n_stars=1200, seed=1)
    result = run_quick_fit(catalogue, **cut)
    dropped = ~result.stars["used"]
    assert 30 < dropped.sum() < 900
    assert all(result.stars["reason"][dropped])
    assert np.abs(compute_z_scores(result, truth)).max() < 3.5


def test_too_faint_status_lowers_teff():
    catalogue, _ = hmead.simulate(surveys=["sdss"], n_stars=300, seed=1)
    row = np.nanargmin(np.abs(catalogue.mag[:, 0] - 20.5))
    mag, result = catalogue.mag.copy(), {}
    mag[row, :2] = np.nan
    for status in (Status.TOO_FAINT, Status.NOT_OBSERVED):
        statuses = catalogue.status.copy()
        statuses[row, :2] = status, Status.NOT_OBSERVED
        result[status] = hmead.star_by_star(replace(catalogue, mag=mag, status=statuses)).stars[row]
    assert result[Status.TOO_FAINT]["teff"] < result[Status.NOT_OBSERVED]["teff"]


def test_spectra_reduce_star_errors():
    catalogue, truth = hmead.simulate(n_stars=300, spectra=0.3, seed=1)
    rows = np.isfinite(catalogue.spectra[:, 0])
    without, used = (run_quick_fit(catalogue, spectroscopy=on).stars[rows] for on in (False, True))
    assert np.median(used["teff_err"] / without["teff_err"]) < 0.7
    assert np.median(used["distance_err"] / without["distance_err"]) < 0.9
    scores = (used["distance"] - truth.stars["distance"][rows]) / used["distance_err"]
    assert 0.5 < np.mean(np.abs(scores) < 1) < 0.85


def test_vary_law_recovers_r_behind_cloud():
    catalogue, truth = hierarchy.build_law_scene(["sdss", "2mass"], 300, cover=1).observe(1)
    law, distance = run_quick_fit(catalogue, vary_law=True).law, np.array([1000, 3000])
    R, error = (np.interp(distance, law["distance"].value, law[name]) for name in ("R", "R_err"))
    assert np.all(np.abs(R - hierarchy.compute_true_R(truth, distance)) < 3 * error)
    assert R[1] - 3.1 > 3 * error[1]


def test_infer_recovers_galactic_priors():
    for row in hierarchy.run_galaxy_trial(1, n_stars=800):
        assert abs(row["value"] - hierarchy.GALAXY[row["name"]]) < 3 * row["error"]
        assert row["error"] < 0.9 * row["prior_error"]


def test_star_density_includes_bulge_warp_and_flare():
    def compute_density_ratio(l, b, distance, **priors):
        densities = (
            Sightline(l, b, hmead.Priors(**p)).compute_star_density(np.array([distance])).sum()
            for p in (priors, {})
        )
        return next(densities) / next(densities)

    assert compute_density_ratio(0, -2, 8200, bulge=True) > 5
    assert compute_density_ratio(180, 0, 2000, bulge=True) == pytest.approx(1)
    assert (
        compute_density_ratio(90, 3, 8000, warp=True)
        > 1
        > compute_density_ratio(270, 3, 8000, warp=True)
    )
    assert (
        compute_density_ratio(180, 10, 6000, flare=True)
        > 1
        > compute_density_ratio(180, 0, 6000, flare=True)
    )


def test_error_model_fit_recovers_parameters():
    rng, true = np.random.default_rng(0), ErrorModel(0.004, 0.8, -19.0)
    magnitude = rng.uniform(13, 20, 2000)
    fitted = ErrorModel.fit(magnitude, true(magnitude) * rng.lognormal(0, 0.2, 2000))
    np.testing.assert_allclose(fitted(magnitude), true(magnitude), rtol=0.08)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"binary_fraction": 2}, "from 0 to 1"),
        ({"sampler": "nuts"}, "fast or gibbs"),
        ({"edges": [0, 500, 400]}, "increasing"),
        ({"infer": ["halo"]}, "infer must be among"),
        ({"bands": ["sdss_r", "iphas_r"]}, "has no sdss_r"),
        ({"limits": [("iphas_r", 1, 2)]}, "None of the"),
    ],
)
def test_fit_rejects_invalid_settings(settings, message):
    with pytest.raises(hmead.HmeadError, match=message):
        run_quick_fit(hmead.load_sample(), **settings)


def test_selection_function_detects_saturation():
    scene = {"surveys": ["vista"], "clouds": [(2000, 12)], "limits": (10, 19)}
    stars = hmead.simulate(30, 0, n_stars=6000, seed=3, **scene).catalogue
    bands = ("vista_J", "vista_H", "vista_Ks")
    mag = stars.mag[:, [stars.bands.index(band) for band in bands]]
    kept = np.isfinite(mag).all(1) & (mag[:, 2] > 12) & (mag[:, 2] < 15)

    def find_saturation_limits(rows):
        cuts = FieldData.prepare(stars[rows], hmead.Settings(bands=bands)).selection_function.cuts
        return {cut.name: -cut.limit for cut in cuts if "saturation" in cut.name}

    assert not find_saturation_limits(kept)
    assert find_saturation_limits(kept & (mag[:, 0] > 14.5))["vista_J saturation"] == pytest.approx(
        14.5, abs=0.25
    )
