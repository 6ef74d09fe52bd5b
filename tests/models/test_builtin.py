"""The built-in grid."""

import subprocess
import sys
from dataclasses import fields

import astropy.units as u
import numpy as np
import pytest
from scipy.ndimage import binary_fill_holes

from benchmarks import models as benchmark
from hmead import HmeadError, model_star
from hmead.bands import BANDS, SURVEYS
from hmead.models import AV_PER_A, Filter, Models, band_extinction, load_grid
from hmead.models.spectra import NODES, WAVELENGTH, SpectralLibrary, bin_response, interpolate_nodes

IPHAS = SURVEYS["iphas"]


@pytest.fixture(scope="module")
def grid():
    return load_grid(BANDS)


def test_grid_arrays_are_contiguous_finite_and_typed(grid):
    for field in fields(grid)[1:]:
        array = getattr(grid, field.name)
        assert array.dtype == (np.int32 if field.name == "cell" else np.float32), field.name
        assert array.flags.c_contiguous, field.name
        assert np.isfinite(array).all(), field.name
    assert (grid.number >= 0).all()
    assert (grid.number.sum(axis=1) > 0).all()
    assert len(np.unique(grid.cell, axis=0)) == len(grid.cell)


def test_grid_types_lie_within_their_cells(grid):
    for axis, name in enumerate(["log_teff", "logg", "feh"]):
        edges, value = getattr(grid, f"{name}_edges"), getattr(grid, name)
        assert (edges[grid.cell[:, axis]] <= value + 1e-6).all()
        assert (value <= edges[grid.cell[:, axis] + 1] + 1e-6).all()


def test_load_grid_preserves_band_order_and_caches(grid):
    subset = load_grid(("gaia_G", "iphas_r"))
    columns = [BANDS.index(band) for band in subset.bands]
    np.testing.assert_allclose(subset.magnitude, grid.magnitude[:, columns], atol=1e-5)
    assert load_grid(["gaia_G", "iphas_r"]) is subset


@pytest.mark.parametrize(
    ("bands", "message"), [(("iphas_z",), "iphas_z"), ((), "one band"), (IPHAS * 2, "twice")]
)
def test_load_grid_rejects_invalid_bands(bands, message):
    with pytest.raises(HmeadError, match=message):
        load_grid(bands)


def test_load_grid_imports_no_slow_libraries():
    code = (
        "import sys, hmead.models; hmead.models.load_grid(('iphas_r',));"
        "assert not {'numba', 'scipy', 'astropy', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_grid_number_integrates_the_imf(grid):
    """All but the 2% that have died are counted, where the isochrones start at 0.09 M☉."""
    for metallicity in np.unique(grid.cell[(grid.feh > -0.9) & (grid.feh < 0.1), 2]):
        selected = (grid.cell[:, 2] == metallicity) & (grid.cell[:, 3] == 0)
        counted = grid.number[selected, 6:].sum(axis=0) / np.diff(grid.age_edges)[6:]
        np.testing.assert_allclose(counted, 0.09**-1.7 / 1.7, rtol=0.025)


def test_grid_number_is_smooth_at_the_turnoff(grid):
    for metallicity in np.unique(grid.cell[grid.feh > -0.9, 2]):
        selected = (grid.cell[:, 2] == metallicity) & (grid.cell[:, 3] == 0)
        selected &= (grid.log_teff > 3.87) & (grid.log_teff < 4) & (abs(grid.logg - 4) < 0.2)
        cells = grid.cell[selected, :2] - grid.cell[selected, :2].min(axis=0)
        image = np.zeros(cells.max(axis=0) + 1)
        image[*cells.T] = grid.number[selected].sum(axis=1)
        assert (binary_fill_holes(image > 0) == (image > 0)).all()
        second_difference = (
            np.diff(np.log(image), 2, axis=0) / 2
        )  # each cell against its two neighbours
        assert second_difference.std() < 0.1


def test_grid_reproduces_solar_magnitudes(grid):
    """Its absolute magnitudes are about 4.67 in Gaia G and 3.27 in Ks."""
    sun = (abs(grid.log_teff - 3.7613) < 0.004) & (abs(grid.logg - 4.44) < 0.04)
    sun &= (abs(grid.feh) < 0.1) & (grid.cell[:, 3] == 0)
    log_l = np.log10(grid.mass) + 4 * (grid.log_teff - 3.7613) - (grid.logg - 4.438)
    at_solar_luminosity = (grid.magnitude + 2.5 * log_l[:, None])[sun].mean(axis=0)
    assert grid.mass[sun].mean() == pytest.approx(1, abs=0.05)
    selected = [BANDS.index("gaia_G"), BANDS.index("2mass_Ks")]
    assert at_solar_luminosity[selected] == pytest.approx([4.67, 3.27], abs=0.04)


def test_grid_binaries_add_the_companion_flux(grid):
    single = (grid.cell[:, 3] == 0) & (abs(grid.feh - 0.05) < 0.01) & (grid.mass < 0.8)
    dwarfs = np.flatnonzero(single & (grid.number[:, 7] > 0))
    dwarfs = dwarfs[np.argsort(grid.mass[dwarfs])]
    primary = dwarfs[np.searchsorted(grid.mass[dwarfs], 0.6)]
    for index, q in list(enumerate(grid.mass_ratios))[1:]:
        pair = primary + index * (grid.cell[:, 3] == 0).sum()
        mass = q * grid.mass[primary]
        companion = [np.interp(mass, grid.mass[dwarfs], m) for m in grid.magnitude[dwarfs].T]
        flux = 10 ** (-0.4 * grid.magnitude[primary]) + 10 ** (-0.4 * np.array(companion))
        np.testing.assert_allclose(grid.magnitude[pair], -2.5 * np.log10(flux), atol=0.03)


@pytest.mark.parametrize("R", [2.3, 3.1, 5.5])
def test_compute_extinction_is_monotonic(grid, R):
    types = np.arange(0, len(grid.mass), 37)
    curves = [
        grid.compute_extinction(types, np.full(len(types), A), R) for A in np.linspace(-0.5, 40, 28)
    ]
    assert (np.diff(curves, axis=0) > 0).all()


def test_r_slope_decreases_with_wavelength(grid):
    r_slope = dict(zip(BANDS, grid.r_slope.mean(axis=0), strict=True))
    assert r_slope["sdss_u"] > r_slope["sdss_g"] > 0 > r_slope["iphas_ha"] > r_slope["sdss_z"]


@pytest.mark.parametrize(("low", "high", "max_A"), [(4000, 5500, 10), (11700, 13300, 30)])
def test_tabulate_band_extinction_matches_reddened_spectra(low, high, max_A):
    library = SpectralLibrary.load()
    response = bin_response(np.array([low, high], float), np.ones(2))
    table = library.tabulate_band(response, "AB")
    photons = 10 ** library.log_flux[::9, 9, 6] * response
    _, slope, curve, _ = table.values[::9, 9, 6].T
    for A in (-0.5, 1, max_A / 2, max_A):
        exact = -2.5 * np.log10(photons @ 10 ** (-0.4 * A * library.law) / photons.sum(axis=1))
        np.testing.assert_allclose(
            A * slope + curve * A**2 / (1 + abs(A) / table.knee), exact, atol=0.02
        )


def test_reddening_law_normalisation_and_a_v():
    assert np.interp(6250, WAVELENGTH, SpectralLibrary.load().law) == pytest.approx(1, abs=1e-4)
    V = Filter("V", ([5050, 6000], [1, 1]))
    assert Models(V).band_extinction("V", 1.0) == pytest.approx(AV_PER_A, abs=0.015)


def test_interpolate_nodes_is_exact_for_a_linear_function():
    slopes = np.array([3.0, -0.5, 2.0])
    table = np.stack(np.meshgrid(*NODES, indexing="ij"), axis=-1) @ slopes[:, None]
    points = np.random.default_rng(0).uniform([3.4, 0, -2.5], [4.6, 5.5, 0.5], (200, 3))
    np.testing.assert_allclose(interpolate_nodes(table, *points.T)[:, 0], points @ slopes)


def test_band_extinction_shape_and_teff_dependence():
    assert band_extinction("iphas_r", 1.0) == pytest.approx(1, abs=0.03)
    assert band_extinction("gaia_G", np.ones((2, 3))).shape == (2, 3)
    assert band_extinction("gaia_G", 1, teff=3500) < band_extinction("gaia_G", 1, teff=10000)
    assert Models().wavelength("iphas_ha") == pytest.approx(6568, abs=2)
    with pytest.raises(HmeadError, match="Teff"):
        band_extinction("gaia_G", 1, teff=3.76)


def test_warm_stars_match_parsec(shared):
    paths = [shared / f"reference/parsec/iphas/mh{feh}.dat.gz" for feh in ("-0.6", "+0.0", "+0.2")]
    error = benchmark.compare_warm_stars(paths).abs().quantile(0.95)
    assert error["r-Ha"] < 0.01
    assert error["r"] < 0.02
    assert error["r-i"] < 0.02


def test_band_extinctions_match_sale_and_magorrian(shared):
    path = shared / "reference/band_extinction_rv31.txt"
    published, concave = (
        benchmark.compare_band_extinctions(path, each).abs() for each in (False, True)
    )
    assert (published[1] < 4).all()
    # Only their VISTA Z grows faster than A, which takes a negative transmission.
    assert list(published.index[published[5] != concave[5]]) == ["vista_Z"]
    assert (concave[5] < 4).all()


def test_foreground_m_dwarfs_fit_zero_extinction(shared):
    residuals, A, _ = benchmark.fit_orion_dwarfs(shared / "fields/orion.csv")
    assert abs(A) < 0.1
    assert (residuals[list("grizy")].mean().abs() < 0.03).all()


def test_model_star_rejects_log_teff():
    assert model_star("iphas_r", 5800, 4.4, 1 * u.kpc, 0).teff.value == pytest.approx(5800, abs=60)
    with pytest.raises(HmeadError, match="teff must be"):
        model_star("iphas_r", 3.76, 4.4, 1 * u.kpc, 0)
