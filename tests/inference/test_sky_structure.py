from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest
from astropy.table import QTable
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import hmead
from benchmarks.validation.patchy_fields import (
    PIXEL_COUNT,
    measure_targets,
    simulate_patchy_field,
)
from hmead.extinction.sky import SkyGrid
from hmead.inference.kernels.batching import pack_blocks
from hmead.inference.kernels.local_likelihood import integrate_local_priors
from hmead.inference.kernels.tiles import Tiles
from hmead.inference.likelihood_grid import LEVELS
from hmead.inference.sky.detection import has_correlated_residuals
from hmead.inference.sky.gaussian_process import LayeredProcess, Sites
from hmead.inference.sky.layers import split_into_layers
from hmead.utils.coordinates import compute_separation


@pytest.fixture(scope="module")
def half_covered():
    """A simulated cloud of 2.4 mag over the half of the field at greater l, and its fit."""
    pattern = np.tile(2.0 * (np.arange(PIXEL_COUNT) >= PIXEL_COUNT / 2), (PIXEL_COUNT, 1))
    scene, catalogue, targets = simulate_patchy_field(
        pattern,
        seed=1,
        l=150,
        n_stars=500,
        surveys=("iphas", "2mass"),
        parallax=True,
        clouds=[hmead.Cloud(700, 1.2)],
    )
    return scene, targets, hmead.fit(catalogue, seed=1, max_draws=100)


@given(l=st.floats(0, 360), b=st.floats(-90, 90), node_count=st.integers(4, 200))
def test_sky_grid_interpolates_linear_functions_exactly(l, b, node_count):
    offsets = np.random.default_rng(0).uniform(-1, 1, (2, 50)) * [[0.5], [0.2]]
    positions = SkyGrid(l, b, 1.0, 2, 2).deproject_offsets(*offsets)
    grid = SkyGrid.from_positions(*positions, node_count)
    nodes, weights = grid.compute_weights(*positions)
    interpolated = grid.deproject_offsets(*np.vecdot(grid.offsets[:, nodes], weights))
    assert compute_separation(*interpolated, *positions).max() < 1e-5


def test_integrate_local_priors_matches_numpy():
    rng = np.random.default_rng(0)
    dense = rng.integers(0, 9, (32, 3, len(LEVELS))) / 8  # exact in bfloat16
    centres, widths = rng.uniform(10, 70, (32, 3)), rng.uniform(1, 8, (32, 3))
    out = np.empty((3, 1, 3, 32), np.float32)
    tiles = Tiles.pack(pack_blocks(dense), np.zeros(32))
    integrate_local_priors(tiles, pack_blocks(centres), pack_blocks(widths), out)
    z = (np.arange(len(LEVELS)) - centres[..., None]) / widths[..., None]
    expected = [(dense * norm.pdf(z) * z**power).sum(-1) / widths for power in range(3)]
    np.testing.assert_allclose(out[:, 0].mT, expected, atol=1e-5)


def test_cavity_equals_the_posterior_without_that_star():
    rng, grid = np.random.default_rng(0), SkyGrid(0, 0, 0.1, 4, 5)
    l, b = rng.uniform(-0.15, 0.15, (2, 30))
    process = LayeredProcess(grid.offsets, *grid.compute_weights(l, b))
    roots = rng.normal(size=(30, 2, 2))
    sites, prior = Sites(roots.mT @ roots, rng.normal(size=(30, 2))), (np.array([0.5, 1]), 0.2)
    cavities = process.compute_cavities(process.compute_posterior(sites, *prior), sites)
    for values in sites:
        values[7] = 0
    expected = process.interpolate_posterior(process.compute_posterior(sites, *prior))
    for cavity, direct in zip(cavities, expected, strict=True):
        np.testing.assert_allclose(cavity[7], direct[7], rtol=1e-4)


def test_detection_separates_uniform_from_patterned_residuals():
    rng = np.random.default_rng(0)
    l, b, noise = rng.random((3, 200, 500))
    noise = norm.ppf(noise)

    def compute_detection_rate(residuals):
        return np.mean(list(map(has_correlated_residuals, l, b, residuals, strict=True)))

    assert compute_detection_rate(noise) < 0.05
    assert compute_detection_rate(noise + np.sin(9 * l)) == 1


def test_layers_conserve_the_dust_and_isolate_a_cloud():
    increments = np.full(58, 0.02)
    increments[20] += 1.5
    layers = split_into_layers(increments, np.ones(58))
    np.testing.assert_allclose(layers.sum(0), increments)
    np.testing.assert_allclose(layers[0], 1.5 * (np.arange(58) == 20))


def test_profile_is_the_mean_over_the_area(half_covered):
    scene, _, fit = half_covered
    distance = [1.5, 3, 5] * u.kpc
    A, error = fit.extinction(distance)
    assert (abs(A - scene.mean_extinction(distance)) < np.maximum(3 * error, 0.15 * u.mag)).all()
    assert fit.sample(1.5 * u.kpc)["sigma_A"][0].value == pytest.approx(1.2, abs=0.25)


def test_targets_get_the_extinction_of_their_own_direction(half_covered):
    _, targets, fit = half_covered
    error_ratio, coverage = measure_targets(fit, targets)
    assert error_ratio < 0.5
    assert 0.6 <= coverage <= 0.78


def test_sky_map_shows_the_cloud_only_behind_it(half_covered):
    near, far = (half_covered[2].get_sky_map(d * u.pc, size=8)["A"].value for d in (300, 1500))
    contrast = [np.nanmean(np.diff(A.reshape(8, 8)[:, [1, 6]])) for A in (near, far)]
    assert contrast == pytest.approx([0, 2.4], abs=0.35)


def test_sky_structure_is_saved_and_exported(half_covered, tmp_path):
    fit = half_covered[2]
    fit.save(tmp_path / "fit.fits")
    loaded = hmead.load(tmp_path / "fit.fits")
    for name in ("sky.ecsv", "sky.png"):
        loaded.export(tmp_path / name, "sky", "E(B-V)", 2 * u.kpc)
    expected = fit.get_sky_map(2 * u.kpc, "E(B-V)")
    np.testing.assert_allclose(QTable.read(tmp_path / "sky.ecsv")["A_err"], expected["A_err"], 1e-5)
    assert (tmp_path / "sky.png").read_bytes().startswith(b"\x89PNG")
    assert loaded.star(0).summary["A"].value == pytest.approx(fit.stars["A"][0].value, abs=0.05)
    with pytest.raises(hmead.HmeadError, match="one distance, got 2"):
        fit.get_sky_map([1, 2] * u.kpc)


def test_uniform_field_has_a_constant_sky_map(small_fit):
    assert small_fit.sky is None
    A = small_fit.get_sky_map(2 * u.kpc)["A"]
    np.testing.assert_allclose(A[np.isfinite(A)], small_fit.extinction(2 * u.kpc).value, 1e-5)


def test_stars_at_one_position_have_a_finite_sky_map(small_field):
    catalogue = small_field.catalogue[:60]
    catalogue = replace(catalogue, l=np.full(60, 180.0), b=np.zeros(60))
    fit = hmead.fit(catalogue, seed=1, max_draws=50)
    assert np.isfinite(fit.get_sky_map(size=4)["A"]).all()


def test_parallaxes_place_a_thin_cloud_within_its_bin():
    cloud = hmead.Cloud(326, 1.0, thickness=2)  # 3% from the centre of its bin
    catalogue, _ = hmead.simulate(
        n_stars=250,
        surveys="gaia",
        limits=(8, 16),
        parallax=True,
        clouds=[cloud],
        density=lambda distance: 1 / (1 + (distance / 400) ** 4),
        seed=1,
    )
    fit = hmead.fit(catalogue, seed=1, max_draws=50)
    (row,), (binned,) = fit.clouds, replace(fit, cloud_distances=None).clouds
    assert abs(row["distance"].value - cloud.distance) < 3 * row["distance_err"].value
    assert row["distance_err"] < binned["distance_err"] / 2
    assert fit.get_table("clouds", "E(B-V)")["distance"] == row["distance"]


def test_dense_nearby_cloud_without_parallaxes_is_not_reliable():
    catalogue, _ = hmead.simulate(n_stars=300, surveys="2mass", clouds=[(400, 9.0)], seed=1)
    fit = hmead.fit(catalogue, seed=1, max_draws=50)
    assert fit.reliable_range[0] > 500 * u.pc
    assert any("young stars" in warning for warning in fit.warnings)
