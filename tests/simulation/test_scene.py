"""The simulator against distributions that are known in closed form."""

import astropy.units as u
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import hmead
from hmead import HmeadError
from hmead.bands import SURVEYS
from hmead.priors.galaxy import Sightline, modulus_to_distance
from hmead.priors.sampling import PriorSampler
from hmead.samples import samples
from hmead.simulation import estimate_parallax_error
from hmead.utils.coordinates import compute_separation

SIGNIFICANCE = 1e-3


def is_standard_normal(values):
    return stats.kstest(values, "norm").pvalue > SIGNIFICANCE


@pytest.fixture(scope="module")
def field():
    return hmead.simulate(30, 5, n_stars=5000, parallax=True, spectra=0.3, outliers=0.1, seed=1)


def test_simulate_parallax_and_spectrum_noise_matches_errors(field):
    stars, true = field.catalogue, field.truth.stars
    is_inlier = np.isfinite(stars.parallax) & ~true["outlier"]
    pulls = (stars.parallax - 1 / true["distance"].to_value(u.kpc)) / stars.parallax_err
    assert is_standard_normal(pulls[is_inlier])
    assert estimate_parallax_error([12, 15, 20]) == pytest.approx([0.013, 0.03, 0.62], rel=0.1)

    observed = np.isfinite(stars.spectra[:, 0])
    assert observed.sum() == 1500
    assert stars.mag[observed, 0].max() <= stars.mag[~observed, 0].min()
    residuals = stars.spectra - np.c_[true["teff"].value, true["logg"], true["feh"]]
    whitened = np.linalg.solve(
        np.linalg.cholesky(stars.spectra_cov[observed]), residuals[observed, :, None]
    )
    assert all(map(is_standard_normal, whitened[..., 0].T))


def test_simulate_uniform_positions_and_outlier_fraction(field):
    separation = compute_separation(field.catalogue.l, field.catalogue.b, 30, 5)
    assert stats.kstest((separation / 0.05) ** 2, "uniform").pvalue > SIGNIFICANCE
    assert stats.binomtest(field.truth.stars["outlier"].sum(), 5000, 0.1).pvalue > SIGNIFICANCE


def test_simulate_extinction_is_lognormal():
    """The extinction is too small to affect the selection."""
    scene = {"n_stars": 3000, "extinction": lambda distance: 1e-7 * distance, "seed": 1}
    truth = hmead.simulate(**scene, priors=hmead.Priors(differential_extinction=0.5)).truth
    ratio = (truth.stars["A"] / truth.extinction(truth.stars["distance"])).value
    variance = np.log(1 + 0.5**2)
    assert is_standard_normal((np.log(ratio) + variance / 2) / np.sqrt(variance))


def test_cloud_cover_and_r_apply_to_stars_behind():
    cloud = hmead.Cloud(0.5 * u.kpc, 0.003, cover=0.3, R=5)
    stars = hmead.simulate(
        n_stars=3000, extinction=np.zeros_like, clouds=[cloud], seed=1
    ).truth.stars
    behind = stars[stars["distance"] > 700 * u.pc]
    covered = behind[behind["A"] > 0]
    assert stats.binomtest(len(covered), len(behind), 0.3).pvalue > SIGNIFICANCE
    assert behind["A"].mean().value == pytest.approx(0.003, rel=0.1)
    np.testing.assert_allclose(covered["R"], 5)


def make_sampler(limits):
    sightline, grid = Sightline(90, 20, hmead.Priors()), hmead.Models().grid(["iphas_r"])
    return PriorSampler(grid, sightline, 0, limits, lambda d: (0 * d, 0 * d)), sightline, grid


def test_prior_sampler_matches_the_distance_prior():
    sampler, sightline, _ = make_sampler((-99, 99))
    drawn = sampler.draw_stars(5000, np.random.default_rng(1))
    mu = np.linspace(0, 20, 4001)
    cdf = np.cumsum(sightline.compute_stars_per_modulus(mu))
    test = stats.kstest(drawn.modulus, lambda x: np.interp(x, mu, cdf / cdf[-1]))
    assert test.pvalue > SIGNIFICANCE


def test_prior_sampler_limits_do_not_bias_observable_stars():
    observed = []
    for limits, count in [((-99, 99), 400_000), ((14, 18), 8000)]:
        sampler, _, grid = make_sampler(limits)
        drawn = sampler.draw_stars(count, np.random.default_rng(count))
        inside = abs(grid.magnitude[drawn.type, 0] + drawn.modulus - 16) < 2
        observed.append([modulus_to_distance(drawn.modulus[inside]), grid.mass[drawn.type[inside]]])
    for unrestricted, restricted in zip(*observed, strict=True):
        assert min(len(unrestricted), len(restricted)) > 2000
        assert stats.ks_2samp(unrestricted, restricted).pvalue > SIGNIFICANCE


@settings(max_examples=8)
@given(st.floats(0, 360), st.floats(-90, 90), st.sampled_from(list(SURVEYS)), st.integers(1, 99))
def test_simulate_gives_usable_stars_for_any_direction_and_survey(l, b, survey, count):
    stars, truth = hmead.simulate(l, b, surveys=survey, n_stars=count, seed=count)
    assert len(stars) == len(truth.stars) == count
    assert stars.simulated
    assert (np.isfinite(stars.mag).sum(axis=1) >= 2).all()
    assert (np.isfinite(stars.mag) == (stars.err > 0)).all()
    assert (np.diff(truth.profile["A"].value) >= 0).all()


def test_simulate_respects_seed_and_limits():
    first, again, other = (
        hmead.simulate(n_stars=100, limits=(15, 17), seed=seed).catalogue.mag for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)
    assert (abs(first[:, 0] - 16) < 1).all()


@pytest.mark.parametrize("name", [name for name, each in samples().items() if each.scene])
def test_simulated_samples_match_their_scenes(name):
    regenerated = samples()[name].scene.observe(1).catalogue
    stars = hmead.load_sample(name)
    assert stars.simulated
    for weights in ([1, 0, 0], [1, -1, 0], [1, 0, -1]):
        test = stats.ks_2samp(stars.mag @ weights, regenerated.mag @ weights, nan_policy="omit")
        assert test.pvalue > SIGNIFICANCE


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        ({"b": 91}, "b must"),
        ({"l": 3 * u.pc}, "in deg"),
        ({"surveys": "hst"}, "surveys must be among"),
        ({"n_stars": 0}, "n_stars must be"),
        ({"limits": (20, 13)}, "bright < faint"),
        ({"limits": (40, 41), "n_stars": 1}, "Too few stars"),
        ({"spectra": 2}, "from 0 to 1"),
        ({"clouds": [(1000, -1)]}, "Cloud.depth"),
        ({"extinction": lambda distance: -distance}, "0 or more"),
        ({"stars": 5}, "no 'stars'"),
    ],
)
def test_simulate_rejects_invalid_parameters(scene, message):
    with pytest.raises(HmeadError, match=message):
        hmead.simulate(**scene)
