from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest

import hmead
from hmead import HmeadError


class BayestarQuery:
    """A stand-in with the interface of the class in dustmaps: 0.2 per kpc, and NaN past 5 kpc."""

    def __call__(self, coords, mode="random_sample"):
        assert mode == "median"
        kpc = coords.distance.to_value(u.kpc)
        return np.where(kpc < 5, 0.2 * kpc, np.nan)


def get_line(figure, label):
    return next(line for line in figure.axes[0].lines if line.get_label() == label)


def replace_profile(fit, compute_extinction):
    A = compute_extinction(fit.distance.value) * np.ones(fit.draws.shape) * u.mag
    return replace(fit, draws=A, reliable=np.ones(len(fit.distance), bool), cloud_distances=None)


def test_plot_uses_requested_distance_axis(small_fit):
    for options, limits, scale in [
        ({"distance_range": [500, 2000] * u.pc}, (0.5, 2), "linear"),
        ({"distance_range": [0, 5] * u.kpc, "log_distance": True}, (0.05, 5), "log"),
        ({"distance_range": [900, 1000] * u.kpc}, (900, 1000), "linear"),
    ]:
        for ax in small_fit.plot(**options).axes:
            assert (ax.get_xlim(), ax.get_xscale()) == (pytest.approx(limits), scale)


@pytest.mark.parametrize("background_per_pc", [1e-7, 1e-4])
def test_default_axis_shows_a_nearby_cloud(small_fit, background_per_pc):
    fit = replace_profile(small_fit, lambda d: 3.0 * (d > 400) + background_per_pc * d.clip(0, 2e4))
    ax = fit.plot().axes[0]
    position = (ax.transData - ax.transAxes).transform((0.4, 0))[0]
    assert 0.15 < position < 0.85


def test_plot_overlays_dustmaps_query_in_band(small_fit):
    distance, excess = get_line(
        small_fit.plot("E(ps1_g-ps1_r)", overlays=BayestarQuery()), "Bayestar"
    ).get_data()
    assert 4.5 < distance.max() < 5
    np.testing.assert_allclose(excess, 0.901 * 0.2 * distance, rtol=1e-3)


def test_plot_overlays_fits_maps_and_functions(small_fit):
    table = small_fit.query_dust_map(lambda coords: np.ones(coords.shape), "V", factor=2)
    figure = small_fit.plot("A_V", overlays={"Constant": table, "Same": small_fit})
    np.testing.assert_allclose(get_line(figure, "Constant").get_ydata(), 2)
    np.testing.assert_allclose(
        get_line(figure, "Same").get_ydata(), get_line(figure, "Mean").get_ydata()[:-1], rtol=1e-4
    )
    dust, stars = hmead.example_map(), small_fit.catalogue
    l, b = (np.full(len(stars), dust.sightlines[name][5].value) for name in "lb")
    moved = replace(small_fit, catalogue=replace(stars, l=l, b=b))
    expected = dust.query_sightlines(5, moved.distance).value
    np.testing.assert_allclose(moved.query_dust_map(dust)["A"], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("query", "band", "cause"),
    [
        (lambda coords: np.ones(coords.shape), None, "unit of <lambda> is unknown"),
        (lambda coords: np.ones((*coords.shape, 5)), "A_V", "one value per position"),
        (lambda coords: np.full(coords.shape, np.nan), "A_V", "does not cover"),
        (type("Edenhofer2023Query", (), {"integrated": False})(), None, "integrated=True"),
    ],
)
def test_query_dust_map_rejects_unusable_maps(small_fit, query, band, cause):
    with pytest.raises(HmeadError, match=cause):
        small_fit.query_dust_map(query, band)
