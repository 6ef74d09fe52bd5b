"""Self-calibration on small simulations. benchmarks/crossmatch_calibration.py runs large ones."""

import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.spatial import KDTree

from benchmarks.crossmatch_fields import (
    SCENARIOS,
    assert_calibrated,
    find_true_pairs,
    list_injected_values,
    observe_positions,
    simulate_scenario,
    split_by_density,
)
from hmead.crossmatch import Ellipse, match, simulate_pair, summarise
from hmead.crossmatch.angles import ARCSEC
from hmead.crossmatch.candidates import ErrorModel
from hmead.crossmatch.clustering import Clustering
from hmead.crossmatch.density import partition_sky
from hmead.crossmatch.error_fit import OffsetLikelihood
from hmead.crossmatch.matcher import MatchInput, match_pair, validate_options
from hmead.crossmatch.search import build_zone_index

arcsec = u.arcsec


@pytest.mark.parametrize("name", SCENARIOS)
def test_match_recovers_injected_values_and_is_calibrated(name):
    left, right = simulate_scenario(20_000, seed=1, **SCENARIOS[name])
    pairs = match(left, right, "error", "error")
    for key, expected in list_injected_values(SCENARIOS[name]).items():
        assert abs(pairs.meta[key] - expected) <= 3.5 * pairs.meta.get(f"{key}_err", 0), key
    is_true = find_true_pairs(pairs, left, right)
    for in_region in split_by_density(pairs, left).values():
        assert_calibrated(pairs["probability"][in_region], is_true[in_region])


def test_calibrate_false_uses_the_errors_as_quoted():
    tables = simulate_scenario(2000, seed=2, amplitude=0.08, offset=(1, 0), error_scale=2)
    pairs = match(*tables, "error", "error", calibrate=False)
    assert [pairs.meta[key] for key in ("amplitude", "offset_east_arcsec", "error_scale")] == [
        0,
        0,
        1,
    ]
    assert "not estimated" in summarise(pairs)


def test_offset_is_right_minus_left_whichever_is_larger():
    left, right = simulate_scenario(2000, seed=3, offset=(3, -2), error_scale=0.3)
    for tables in ((left[:500], right), (left, right[:500])):
        meta = match(*tables, 0.03 * arcsec, 0.09 * arcsec).meta
        assert_allclose(
            [meta["offset_east_arcsec"], meta["offset_north_arcsec"]], [3, -2], atol=0.03
        )


def test_a_deliberate_shift_is_not_undone():
    pairs = match(*simulate_scenario(3000, seed=4, offset=(0, 15)), "error", "error")
    assert pairs.meta["offset_north_arcsec"] == 0
    assert not pairs["best"].any()


def test_clustered_neighbours_are_not_taken_for_large_errors():
    pairs = match(*simulate_pair(5000, common=0, seed=1), "error", "error")
    assert pairs.meta["error_scale"] == 1
    assert pairs["best"].sum() < 25


def test_match_returns_nothing_for_disjoint_fields():
    left, right = simulate_scenario(5000, seed=1)
    right["ra"] += 5 * u.deg
    assert len(match(left, right, "error", "error", magnitude2=np.ones(5000))) == 0


def test_small_catalogues_fall_back_to_neutral_values():
    left, right = simulate_scenario(8, seed=5, offset=(0.1, 0))
    pairs = match(left, right, "error", "error", magnitude2=np.arange(8.0))
    assert [pairs.meta[key] for key in ("amplitude", "offset_east_arcsec", "error_scale")] == [
        0,
        0,
        1,
    ]
    assert not pairs["log10_magnitude_factor"].any()
    for quantity in ("Clustering", "Frame offset", "Errors", "Magnitude prior"):
        assert f"{quantity}: too few" in summarise(pairs)
    assert find_true_pairs(pairs, left, right)[pairs["best"]].sum() == 6


def test_given_values_are_not_estimated():
    tables = simulate_scenario(3000, seed=6, amplitude=0.08, error_spread=0.5, systematic=0.3)
    meta = match(*tables, "error", "error", 0.02, systematic=0.1 * arcsec).meta
    assert_allclose([meta["amplitude"], meta["slope"], meta["systematic_arcsec"]], [0.02, 0.8, 0.1])
    assert not {"amplitude_err", "systematic_arcsec_err"} & meta.keys()


def test_match_recovers_a_slope_that_differs_from_the_default():
    meta = match(*simulate_scenario(20_000, 7, amplitude=0.005, slope=1.2), "error", "error").meta
    assert abs(meta["slope"] - 1.2) < 3 * meta["slope_err"] < 0.3


def test_clustering_is_measured_outside_a_blending_radius():
    left, right = simulate_scenario(20_000, seed=8, amplitude=0.08, density=10_000)
    positions = np.column_stack([right["ra"].value, right["dec"].value]) * 3600
    right.remove_rows(np.unique(KDTree(positions).query_pairs(2.5, output_type="ndarray")))
    assert match(left, right, "error", "error").meta["clustering"] == "measured"


def test_match_keeps_pairs_with_student_t_errors():
    rng = np.random.default_rng(9)
    ids, (east, north) = np.arange(300), rng.uniform(-360, 360, (2, 300))
    left = observe_positions(ids, east, north, 0.01, rng, 0.01)
    right = observe_positions(ids, east, north, 0.2 / np.sqrt(rng.chisquare(5, 300) / 5), rng, 0.2)
    pairs = match(left, right, "error", "error")
    assert find_true_pairs(pairs, left, right)[pairs["best"]].sum() >= 298


def test_match_keeps_the_shared_heavy_tailed_pairs(shared):
    paths = (shared / f"faults/heavy_tails_{side}.csv" for side in ("left", "right"))
    pairs = match(*paths, 0.01 * arcsec, 0.2 * arcsec)
    assert np.sum(pairs["best"] & (pairs["left"] == pairs["right"])) >= 298


def test_match_calibrates_elliptical_errors_near_a_pole():
    rng = np.random.default_rng(10)
    ra, dec = rng.uniform(0, 360, 2000), 90 - 0.5 * np.sqrt(rng.uniform(0.01, 1, 2000))
    angle = rng.uniform(0, np.pi, 2000)
    offsets = 2 * (rng.normal(0, 0.4, 2000) + 1j * rng.normal(0, 0.1, 2000)) * np.exp(1j * angle)
    right = Table(
        {"ra": ra + offsets.imag / 3600 / np.cos(np.radians(dec)), "dec": dec + offsets.real / 3600}
    )
    error = Ellipse(0.4 * arcsec, 0.1 * arcsec, angle * u.rad)
    meta = match(Table({"ra": ra, "dec": dec}), right, 0 * arcsec, error).meta
    assert abs(meta["error_scale"] - 2) < 3 * meta["error_scale_err"] < 0.1
    assert meta["tail_fraction"] == 0


def test_offset_likelihood_gradient_matches_finite_differences():
    left, right = simulate_scenario(500, seed=11, density=1e6)
    error = Ellipse(0.4 * arcsec, 0.2 * arcsec, 30 * u.deg)
    solution = match_pair(
        [MatchInput(left, "error"), MatchInput(right, error)], validate_options()
    ).solution
    model = ErrorModel(0.1 * ARCSEC, 0, 0.9, 0.1 * ARCSEC, 0.1, 3)
    likelihood = OffsetLikelihood(solution.candidates, solution.marginals, model, 0.3 * ARCSEC)
    vector = likelihood._to_vector(model) + 0.05
    expected = approx_fprime(vector, lambda point: likelihood._evaluate_likelihood(point)[0], 1e-7)
    assert_allclose(likelihood._evaluate_likelihood(vector)[1], expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("ra", "dec"), [(0, 0), (200, -70)])
def test_partition_sky_measures_density(ra, dec):
    rng = np.random.default_rng(12)
    indexes = []
    for count in (10_000, 20_000):
        x, y = rng.uniform(-0.005, 0.005, (2, count))
        y += np.radians(dec)
        indexes.append(build_zone_index(np.radians(ra) + x / np.cos(y), y)[0])
    sky = partition_sky(*indexes)
    assert np.median(sky.density) == pytest.approx(3e8, rel=0.05)
    assert sky.mean_density2 == pytest.approx(2e8, rel=0.05)
    assert sorted([*sky.rank1, *sky.rank2]) == list(range(30_000))


def test_correlation_look_up_table_matches_the_closed_form():
    clustering, separation = (
        Clustering.from_parameters(0.08, 1.3, 0.1 * u.deg),
        np.linspace(0, 30, 10_000) * ARCSEC,
    )
    variance = np.asarray((0.3 * ARCSEC) ** 2)
    expected = clustering.average_over_circle(separation[::10], variance)
    assert_allclose(clustering.average_over_circle(separation, variance)[::10], expected, rtol=1e-4)
