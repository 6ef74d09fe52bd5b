from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import QTable, Table
from hypothesis import given
from hypothesis import strategies as st

import hmead
from hmead import HmeadError
from hmead.extinction.marginalisation import LocalProfiles, marginalise_distances
from hmead.utils.footprint import is_within_footprint

CENTRES = np.geomspace(50, 20_000, 60)
MEAN = (2 * (1 - np.exp(-CENTRES / 3000))).astype(np.float32)
GAIA_BANDS = ["gaia_G", "gaia_BP", "gaia_RP"]


def make_targets(**columns):
    row_count = max(map(np.size, columns.values()))
    return QTable({"l": [180.0] * row_count, "b": [0.0] * row_count} | columns)


def marginalise(distance=np.nan, distance_err=np.nan, parallax=np.nan, parallax_err=np.nan):
    profiles = LocalProfiles(
        *(np.zeros((1, 1), np.int32), np.ones((1, 1), np.float32), np.array([True]), CENTRES),
        *(np.float32(factor * MEAN[None]) for factor in (1, 0.05, 0.1, 1, 0.05)),
        *(np.array([0.0]), np.array([1e9])),
    )
    arrays = (np.array([x], float) for x in (distance, distance_err, parallax, parallax_err))
    return marginalise_distances(profiles, *arrays)[:2, 0]


def integrate_directly(log_density):
    distance = np.geomspace(1, 60_000, 20_000)
    log_weights = log_density(distance) + np.log(distance)
    weights = np.exp(log_weights - log_weights.max())
    A = np.interp(distance, np.r_[0, CENTRES], np.r_[0, MEAN])
    mean = np.average(A, weights=weights)
    return mean, np.sqrt(np.average((A - mean) ** 2 + (0.05**2 + 0.1**2) * A**2, weights=weights))


@given(st.floats(20, 15_000), st.floats(0.005, 1))
def test_marginalise_distances_matches_direct_integral_for_distance(distance, relative_error):
    error = distance * relative_error
    expected = integrate_directly(lambda d: -0.5 * ((d - distance) / error) ** 2)
    assert marginalise(distance, error) == pytest.approx(expected, rel=0.02)


@given(st.floats(0.01, 2), st.floats(-3, 50))
def test_marginalise_distances_matches_direct_integral_for_parallax(error, signal_to_noise):
    parallax = error * max(signal_to_noise, -0.1 / error)
    expected = integrate_directly(
        lambda d: -0.5 * ((parallax - 1000 / d) / error) ** 2 + 2 * np.log(d) - d / 1350
    )
    actual = marginalise(parallax=parallax, parallax_err=error)
    assert actual == pytest.approx(expected, abs=0.05 * expected[1])


@pytest.mark.parametrize("measurement", ["distance", "noisy distance", "parallax"])
def test_errors_cover_independent_simulated_stars(small_fit, measurement):
    stars, truth = hmead.simulate(
        n_stars=1000, clouds=[(1500, 1.0)], limits=(13, 18), parallax=True, seed=2
    )
    targets, distance = QTable({"l": stars.l, "b": stars.b}), truth.stars["distance"]
    if measurement == "parallax":
        targets["parallax"], targets["parallax_err"] = stars.parallax, stars.parallax_err
    elif measurement == "distance":
        targets["distance"] = distance
    else:
        targets["distance"] = distance * np.random.default_rng(0).normal(1, 0.15, len(stars))
        targets["distance_err"] = 0.15 * targets["distance"]
    table = small_fit.deredden_targets(targets)
    scores = ((table["A"] - truth.stars["A"]) / table["A_err"])[table["reliable"]]
    assert len(scores) > 850
    assert 0.60 < np.mean(abs(scores) < 1) < 0.78


def test_exact_distance_gives_mean_and_total_scatter(small_fit):
    distance = small_fit.distance[small_fit.reliable]
    for band in (None, "A_V", "E(B-V)", "E(BP-RP)"):
        table = small_fit.deredden_targets(make_targets(distance=distance), band)
        expected = small_fit.sample(distance, band)
        assert u.allclose(table["A"], expected["A"], rtol=0.01)
        assert u.allclose(
            table["A_err"], np.hypot(expected["A_err"], expected["sigma_A"]), rtol=0.02
        )


@pytest.mark.parametrize(("teff", "logg"), [(20_000, 4.1), (5800, 4.4), (3900, 4.7), (4700, 2.5)])
def test_magnitudes_are_dereddened_for_own_colour(small_fit, teff, logg):
    fit, distance = replace(small_fit, draws=2 * small_fit.draws), 3 * u.kpc
    reddened, intrinsic = (
        hmead.model_star(GAIA_BANDS, teff, logg, distance, A).magnitudes
        for A in (fit.extinction(distance).value, 0)
    )
    magnitudes = {band: [value] for band, value in reddened.items()}
    row = fit.deredden_targets(make_targets(distance=[3] * u.kpc, **magnitudes))[0]
    for band in GAIA_BANDS:
        assert row[f"{band}_dereddened"].value == pytest.approx(intrinsic[band], abs=0.03)

    colour = [reddened["gaia_BP"] - reddened["gaia_RP"]]
    targets = make_targets(distance=[3000], phot_g_mean_mag=magnitudes["gaia_G"], bp_rp=colour)
    other = fit.deredden_targets(targets, "A_G")[0]
    assert u.allclose([other["A"], other["A_gaia_G"]], row["A_gaia_G"])
    expected = row["gaia_BP_dereddened"] - row["gaia_RP_dereddened"]
    assert u.isclose(other["gaia_BP-gaia_RP_dereddened"], expected)


def test_every_row_and_column_is_kept_and_flagged(small_fit):
    content = (
        b"source_id,l,b,distance,A,gaia_G\n6917528997577384321,180,0,2000,x,15\n2,,,2000,x,15\n"
        b"3,181,0,2000,x,15\n4,180,0,,x,15\n5,180,0,90000,x,15\n6,180,0,2000,x,\n7,180,0,-99,x,15\n"
    )
    table = small_fit.deredden_targets(content)
    assert table["reason"].tolist() == [
        *("", "no position", "outside the field", "no distance", "outside the reliable range"),
        *("", "no distance"),
    ]
    assert table["reliable"].tolist() == [not reason for reason in table["reason"]]
    assert np.flatnonzero(np.isnan(table["A"])).tolist() == [1, 3, 6]
    assert (table["source_id"][0], table["input_A"][0]) == (6917528997577384321, "x")
    assert table["A_gaia_G"][5] == table["A_gaia_G"][0]
    assert np.isnan(table["gaia_G_dereddened"][5])
    assert table.meta["simulated"]


@pytest.mark.parametrize(
    "columns",
    [
        {"distance": [1.5] * u.kpc, "distance_error": [100] * u.pc},
        {"dist_kpc": [1.5], "dist_err_kpc": [0.1]},
        {"Dist": [1.5] * u.kpc, "e_Dist": [0.1]},
        {"r_med_geo": [1500], "r_lo_geo": [1420], "r_hi_geo": [1620]},
        {"rgeo": [1500], "b_rgeo": [1420], "B_rgeo": [1620]},
        {"dist": [3] * u.arcsec, "d_pc": [1500], "d_err": [100], "parallax": [2.0]},
    ],
)
def test_distance_columns_are_equivalent(small_fit, columns):
    expected = small_fit.deredden_targets(make_targets(distance=[1500], distance_err=[100]))
    targets = make_targets(**columns)
    actual = small_fit.deredden_targets(targets)
    assert u.allclose([actual["A"], actual["A_err"]], [expected["A"], expected["A_err"]])
    assert targets.colnames == ["l", "b", *columns]


def test_parallax_replaces_missing_or_contradictory_distance(small_fit):
    expected = small_fit.extinction([2, 0.5] * u.kpc).value
    for columns in ({"distance": [np.nan, 500]}, {"dist": [0.01, 0.02]}, {}):
        table = small_fit.deredden_targets(make_targets(parallax=[0.5, 2.0], **columns))
        assert u.allclose(table["A"], expected, rtol=1e-5)


def test_ambiguous_bands_follow_the_fit_or_are_reported(small_fit):
    table = small_fit.deredden_targets(make_targets(distance=[900], rmag=[15.0], imag=[14.5]))
    assert "A_iphas_r" in table.colnames
    targets = make_targets(distance=[900], Jmag=[12.0], Hmag=[11.5])
    assert "Jmag, Hmag could be" in small_fit.deredden_targets(targets).meta["target_notes"][-1]
    assert "A_2mass_J" in small_fit.deredden_targets(targets, surveys="2mass").colnames


@pytest.mark.parametrize(
    ("targets", "cause"),
    [
        (Table({"distance": [1.0]}), "No positions"),
        (make_targets(gaia_G=[15.0]), "need a column distance"),
        (make_targets(distance=[10.0] * u.mag), "not a length"),
        (make_targets(distance=["far"]), "'far' in row 1"),
    ],
)
def test_deredden_targets_rejects_invalid_tables(small_fit, targets, cause):
    with pytest.raises(HmeadError, match=cause):
        small_fit.deredden_targets(targets)


def test_map_targets_match_queries(monkeypatch):
    monkeypatch.setattr("hmead.parallel.scheduler._ROWS_PER_CHUNK", 700)
    dust, rng = hmead.example_map(), np.random.default_rng(0)
    l, b, distance = rng.uniform([128, -4, 10], [142, 4, 30_000], (2000, 3)).T
    centres = dust.sightlines["l"], dust.sightlines["b"], rng.choice(dust.distance.value, len(dust))
    l[: len(dust)], b[: len(dust)], distance[: len(dust)] = np.array(centres)
    coords = SkyCoord(l * u.deg, b * u.deg, distance * u.pc, frame="galactic")
    icrs = coords.icrs
    table = dust.deredden_targets(QTable({"ra": icrs.ra, "dec": icrs.dec, "distance": distance}))
    expected = dust(coords)
    assert 0 < table["reliable"].sum() < np.isfinite(table["A"]).sum() < len(table)
    np.testing.assert_allclose(table["A"], expected.value, rtol=1e-5)
    error = np.hypot(expected.error, dust.scatter(coords))
    np.testing.assert_allclose(table["A_err"][: len(dust)], error[: len(dust)], rtol=1e-4)
    # Between the centres a target mixes variances, and a query interpolates standard deviations.
    assert np.nanmin(table["A_err"] / error) > 0.999
    np.testing.assert_array_equal(table["reliable"], expected.reliable)
    np.testing.assert_array_equal(table["reason"] == "outside the field", np.isnan(expected.value))


@pytest.mark.parametrize("latitude", [0, 60, -89])
def test_footprint_follows_a_strip_across_longitude_zero(latitude):
    lon, lat = np.random.default_rng(0).uniform([-1, -0.05], [1, 0.05], (5000, 2)).T
    queries = np.array([[359.1, 0], [0.9, 0.04], [0, 0.3], [180, -2 * latitude], [np.nan, 0]]).T
    actual = is_within_footprint(queries[0], queries[1] + latitude, lon % 360, lat + latitude)
    assert actual.tolist() == [True, True, False, False, False]
