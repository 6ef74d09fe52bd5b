"""Colour bands in the grid, the priors, the simulator, the diagrams and a saved fit."""

import numpy as np
import pytest

import hmead
from hmead.models import Filter, Models, band_extinction, load_grid
from hmead.priors.model_offsets import build_offset_basis
from hmead.surveys import format_colour, make_colour_band
from hmead.visualization.diagrams import choose_default_axes

GAIA = ("gaia_G", "gaia_BP", "gaia_RP")
BP_RP = make_colour_band(*GAIA)
COLOURS = [
    GAIA,
    ("gaia_G", "gaia_G", "gaia_RP"),
    ("johnson_V", "johnson_B", "johnson_V"),
    ("johnson_V", "johnson_U", "johnson_B"),
    ("gaia_G", "gaia_RP", "2mass_J"),
]


@pytest.mark.parametrize("components", COLOURS)
def test_grid_combines_the_three_real_bands(components):
    real = load_grid(tuple(dict.fromkeys(components)))
    grid = load_grid((make_colour_band(*components), components[0]))

    def combine(values):
        reference, blue, red = (values[:, real.bands.index(band)] for band in components)
        return np.column_stack([reference + blue - red, reference])

    np.testing.assert_allclose(grid.magnitude, combine(real.magnitude), atol=1e-5)
    types = np.flatnonzero(grid.log_teff > np.log10(3000))[::23]
    for A, tolerance in [(1, 0.01), (5, 0.015), (10, 0.03), (20, 0.06)]:
        for R in (2.5, 3.1):
            expected = combine(real.compute_extinction(types, A, R))
            np.testing.assert_allclose(
                grid.compute_extinction(types, A, R), expected, atol=tolerance
            )
    for array in (grid.magnitude, grid.slope, grid.curve, grid.r_slope, grid.knee):
        assert array.dtype == np.float32
        assert array.flags.c_contiguous


def test_band_extinction_of_a_colour_band():
    G, BP, RP = (band_extinction(band, 3.0, teff=4500) for band in GAIA)
    assert band_extinction(BP_RP, 3.0, teff=4500) == pytest.approx(G + BP - RP)


def test_colour_band_uses_a_replaced_passband():
    models = Models(Filter("gaia_RP", ([7000, 8000], [1, 1]), "Vega"))
    expected = models.grid(GAIA).magnitude @ [1, 1, -1]
    np.testing.assert_allclose(models.grid(BP_RP).magnitude[:, 0], expected, atol=1e-4)


def test_offset_basis_propagates_the_real_bands_covariance():
    priors = hmead.Priors()
    real = build_offset_basis(priors, load_grid((*GAIA, "2mass_J")))
    basis = build_offset_basis(priors, load_grid(("gaia_G", BP_RP, "2mass_J")))
    weights = np.array([[1, 0, 0, 0], [1, 1, -1, 0], [0, 0, 0, 1]])
    assert basis.shape == (len(real), 3, 3)
    expected = weights @ real @ real.mT @ weights.T
    np.testing.assert_allclose((basis @ basis.mT)[:-1], expected[:-1], atol=1e-9)
    assert np.abs(basis[-1]).max() > 1e-3


def test_offset_basis_fixes_the_reddening_of_a_single_colour():
    """One colour cannot tell the shape of the law from the scale of A."""
    law = build_offset_basis(hmead.Priors(), load_grid(("gaia_G", BP_RP)))[-1]
    np.testing.assert_allclose(law[1] - law[0], 0, atol=1e-7)


def test_simulated_colours_match_the_real_bands():
    scene = {"surveys": "gaia", "n_stars": 100, "seed": 1}
    real = hmead.simulate(**scene).catalogue
    catalogue = hmead.simulate(**scene, colours=[GAIA[1:]]).catalogue
    assert catalogue.bands == ("gaia_G", BP_RP)
    np.testing.assert_allclose(catalogue.mag @ [-1, 1], real.mag @ [0, 1, -1], atol=1e-9)
    assert catalogue.usable.tolist() == np.isfinite(real.mag).all(axis=1).tolist()
    with pytest.raises(hmead.HmeadError, match="colours"):
        hmead.simulate(**scene, colours=[("gaia_BP", "2mass_J")])


def test_default_diagram_is_g_against_bp_rp():
    colours = [("gaia_G", "gaia_RP"), GAIA[1:]]
    axes = choose_default_axes(hmead.simulate(surveys="gaia", n_stars=9, colours=colours).catalogue)
    assert (format_colour(*axes.x), format_colour(*axes.y)) == ("BP − RP", "G − RP")
    assert axes.magnitude == "gaia_G"


def test_fit_with_a_colour_band_recovers_the_profile_and_round_trips(tmp_path):
    catalogue, truth = hmead.simulate(
        surveys="gaia", colours=[GAIA[1:]], n_stars=200, limits=(10, 17), parallax=True, seed=1
    )
    fit = hmead.fit(catalogue, seed=1, min_ess=50)
    distance = np.median(truth.stars["distance"])
    value, error = fit.extinction(distance)
    assert abs(value - truth.extinction(distance)) < 3 * error
    fit.save(tmp_path / "fit.fits")
    loaded = hmead.load(tmp_path / "fit.fits")
    assert loaded.catalogue.bands == catalogue.bands
    np.testing.assert_allclose(loaded.catalogue.mag, catalogue.mag)
    assert loaded.star(0).summary["A"] == fit.star(0).summary["A"]
