import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import MaskedColumn, Table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

from hmead import crossmatch
from hmead.crossmatch import Ellipse, candidates, join, match, simulate_pair
from hmead.errors import HmeadError

arcsec = u.arcsec
ERRORS = 0.1 * arcsec, 0.3 * arcsec


def make_sources(*offsets, **columns):
    """Sources at these distances north of one point, in arcseconds."""
    return Table({"ra": [30.0] * len(offsets), "dec": 10 + np.array(offsets) / 3600, **columns})


def list_best_pairs(pairs):
    return [(int(row["left"]), int(row["right"])) for row in pairs[pairs["best"]]]


def find_true_pairs(pairs, left, right):
    return np.asarray(left["galaxy"][pairs["left"]] == right["galaxy"][pairs["right"]])


@given(
    st.sampled_from([0, 1e-5, 180, 359.99999]),
    st.sampled_from([-90, -89.9995, -60, 0, 45, 89.99, 90]),
    st.sampled_from([1, 100, 30_000]),
    st.integers(0, 10_000),
)
def test_match_finds_every_close_pair_anywhere_on_the_sky(ra, dec, size, seed):
    rng = np.random.default_rng(seed)
    centre = SkyCoord(ra * u.deg, dec * u.deg)
    left, right = (
        centre.directional_offset_by(
            rng.uniform(0, 7, n) * u.rad, rng.random(n) * 9 * size * arcsec
        )
        for n in (30, 40)
    )
    error1, error2 = (size * 10 ** rng.uniform(-2, 0, n) * arcsec for n in (30, 40))
    pairs = match(left, right, error1, error2, calibrate=False)
    separation = left[:, None].separation(right)
    close = separation < 6 * np.hypot(error1[:, None], error2)
    assert_array_equal([pairs["left"], pairs["right"]], np.nonzero(close))
    assert_allclose(pairs["separation"].value, separation[close].arcsec, atol=1e-6)
    calibrated = match(left, right, error1, error2)
    for side in ("left", "right"):
        for table in (pairs, calibrated):
            assert np.bincount(table[side], table["probability"]).max() <= 1 + 1e-12
            assert np.bincount(table[side], table["best"]).max() <= 1


@pytest.mark.parametrize("density", [50_000, 2_000_000])
def test_match_is_symmetric_in_left_and_right(density):
    left, right = simulate_pair(1500, density=density / u.deg**2, seed=1)
    forward, backward = match(left, right, *ERRORS), match(right, left, *ERRORS[::-1])
    backward.sort(["right", "left"])
    assert_array_equal(forward["left"], backward["right"])
    for name in ("separation", "probability", "best"):
        assert_array_equal(forward[name], backward[name])


def test_match_gives_an_isolated_pair_the_closed_form_posterior():
    pairs = match(make_sources(0), make_sources(1.2), *ERRORS, 0.08, prior=1e-8)
    factor = crossmatch.log10_bayes_factor(1.2 * arcsec, *ERRORS)
    assert_allclose(pairs["probability"], crossmatch.posterior(factor, 1e-8))


def test_match_splits_probability_between_equal_candidates():
    pairs = match(make_sources(0), make_sources(-0.1, 0.1), *ERRORS)
    assert_allclose(pairs["probability"], 0.5, atol=0.01)
    assert pairs["best"].sum() == 1


@pytest.mark.parametrize("rows", [1, 2, 5, 50])
def test_match_pairs_a_small_catalogue_with_itself(rows):
    table = simulate_pair(rows, amplitude=0, seed=2)[0]
    assert list_best_pairs(match(table, table, *ERRORS)) == [(k, k) for k in range(rows)]


def test_simulate_pair_has_the_requested_correlation():
    table = simulate_pair(100_000, 0 * arcsec, seed=1)[0]
    tree = KDTree(np.column_stack([table["ra"].value, table["dec"].value]))
    edges = np.array([0.2, 0.6, 2, 6, 20]) / 3600
    chance_counts = len(table) * 50_000 * np.pi * np.diff(edges**2)
    expected = 1 + 0.08 * 0.1**0.8 * np.diff(edges**1.2) / 0.6 / np.diff(edges**2)
    assert_allclose(np.diff(tree.count_neighbors(tree, edges)) / chance_counts, expected, rtol=0.1)


def test_match_needs_the_clustering_term_to_be_calibrated():
    left, right = simulate_pair(150_000, density=20_000 / u.deg**2, seed=3)

    def compute_calibration_error(amplitude):
        pairs = match(left, right, *ERRORS, amplitude)
        given, true = pairs["probability"], find_true_pairs(pairs, left, right)
        bins = np.digitize(given, [0.1, 0.3, 0.5, 0.7, 0.9, 0.99])
        return np.abs(np.bincount(bins, given - true) / np.bincount(bins)).max()

    assert compute_calibration_error(0.08) < 0.03
    assert compute_calibration_error(0) > 0.05


def test_match_is_pure_and_complete_for_stars():
    left, right = simulate_pair(100_000, amplitude=0, seed=4)
    pairs = match(left, right, *ERRORS, amplitude=0)
    true = find_true_pairs(pairs, left, right)[pairs["best"]]
    assert min(true.mean(), true.sum() / 70_000) > 0.993


@pytest.mark.parametrize("common", [0.1, 0.7])
def test_prior_is_independent_of_the_footprints(common):
    left, right = simulate_pair(60_000, amplitude=0, common=common, seed=5)
    parts = left[left["ra"] < 150.1 * u.deg], right[right["ra"] > 149.9 * u.deg]
    expected = common / (1 - common) ** 2 / (50_000 * 41_253)
    assert match(*parts, *ERRORS, amplitude=0).meta["prior"] == pytest.approx(
        expected, rel=0.15, abs=0
    )


def test_match_finds_nothing_in_unrelated_catalogues():
    left, right = simulate_pair(20_000, amplitude=0, common=0, seed=6)
    pairs = match(left, right, *ERRORS, amplitude=0)
    assert len(pairs) > 500
    assert not pairs["best"].any()


def test_match_agrees_with_nway_on_zcosmos(shared):
    left, right, nway = (
        Table.read(shared / f"crossmatch/galaxies_{name}.csv")
        for name in ("zcosmos", "candels", "nway")
    )
    nway = nway[(nway["match_flag"] == 1) & (nway["p_any"] > 0.5) & (nway["ncat"] == 2)]
    expected = set(nway.iterrows("ZCOSMOS_ID", "CANDELS_ID"))
    pairs = match(left, right, 0.1 * arcsec, 0.1 * arcsec)
    actual = set(join(pairs, left, right).iterrows("ID_1", "ID_2"))
    assert len(expected) == 490
    assert len(actual & expected) >= 0.98 * max(len(expected), len(actual))


@pytest.mark.parametrize("dec", [0, 70])
def test_match_reads_ellipses_from_columns(dec):
    origin = SkyCoord([0] * u.deg, [dec] * u.deg)
    left = Table({"ra": origin.ra, "dec": origin.dec, "a": [900] * u.mas, "b": [0.2], "pa": [30.0]})
    directions = [30, 120, 250] * u.deg
    right = origin.directional_offset_by(directions, 1 * arcsec)
    pairs = match(left, right, Ellipse("a", "b", "pa"), (0.1 * arcsec, 0.3 * arcsec), 0.08)
    errors = Ellipse(0.9 * arcsec, 0.2 * arcsec, 30 * u.deg), (0.1 * arcsec, 0.3 * arcsec)
    expected = crossmatch.log10_bayes_factor(1 * arcsec, *errors, position_angle=directions)
    assert_allclose(pairs["log10_bayes_factor"], expected, atol=1e-4)


def test_match_transports_ellipses_across_a_pole():
    def compute_factor(ra, dec, angles):
        tables = (Table({"ra": [x], "dec": [dec]}) for x in ra)
        errors = (Ellipse(1 * arcsec, 0.1 * arcsec, angle * u.deg) for angle in angles)
        return match(*tables, *errors)["log10_bayes_factor"]

    at_pole = compute_factor((0.0, 90.0), 90 - 1 / 3600, (45, 135))
    assert_allclose(at_pole, compute_factor((0, 2**0.5 / 3600), 0.0, (90, 90)), atol=1e-4)


@pytest.mark.parametrize(
    ("column", "values", "given"),
    [
        ("err", [300] * u.mas, "err"),
        ("err", [0.3], "err"),
        ("PosErr", [0.3], "poserr"),
        ("err", [300], "err:mas"),
        ("err_mas", [300], "err_mas"),
        ("ra_error", [300], "ra_error"),
    ],
)
def test_match_infers_the_unit_of_an_error_column(column, values, given):
    left, right = make_sources(0), make_sources(0.2, source_id=[1], **{column: values})
    expected = crossmatch.log10_bayes_factor(0.2 * arcsec, *ERRORS)
    assert_allclose(match(left, right, ERRORS[0], given, 0.08)["log10_bayes_factor"], expected)


def test_match_propagates_to_the_epoch_of_each_row():
    gaia = Table(
        {
            "ra": [0.0, 10.0, 20.0],
            "dec": [60.0] * 3,
            "pmra": MaskedColumn([1000.0, 0, 0], mask=[False, False, True]),
            "pmdec": MaskedColumn([0, -500.0, 0], mask=[False, False, True]),
            "ref_epoch": [2016.0] * 3,
        }
    )
    old = Table({"ra": [360 - 32 / 3600, 10, 20], "dec": [60, 60 + 3 / 3600, 60]})
    without_epoch = match(old, gaia, *ERRORS, amplitude=0)
    assert list_best_pairs(without_epoch) == [(2, 2)]
    assert "not applied" in crossmatch.summarise(without_epoch)
    old["mjd"] = [51_544.5, 55_197.0, 53_000.0]
    pairs = match(old, gaia, *ERRORS, amplitude=0, epoch1="mjd")
    assert list_best_pairs(pairs) == [(0, 0), (1, 1), (2, 2)]
    assert pairs["separation"].max() < 2 * u.mas


@pytest.mark.parametrize(
    ("names", "columns", "epoch"),
    [
        (("ra", "dec"), {"ruwe": [1.0]}, 2016.0),
        (("ra", "dec"), {"designation": ["Gaia DR2 1"]}, 2015.5),
        (("RAJ2000", "DEJ2000"), {"RUWE": [1.0], "Epoch": [2016.0]}, 2000.0),
    ],
)
def test_match_recognises_the_epoch_of_a_gaia_table(names, columns, epoch):
    gaia = make_sources(epoch - 1990, pmra=[0], pmdec=[1000], **columns)
    gaia.rename_columns(("ra", "dec"), names)
    pairs = match(make_sources(0), gaia, *ERRORS, epoch1=1990)
    assert pairs.meta["epoch2"] == epoch
    assert pairs["separation"][0] < 1 * u.mas


def test_match_propagates_two_moving_catalogues_to_the_mean_epoch():
    early = make_sources(0, pmra=[0], pmdec=[1000])
    late = make_sources(10, pmra=[0], pmdec=[1000])
    assert match(early, late, *ERRORS, epoch1=2000, epoch2=2010)["separation"][0] < 1 * u.uas
    with pytest.raises(HmeadError, match="epoch2"):
        match(early, late, *ERRORS, epoch1=2000)


def test_match_counts_unusable_rows_and_keeps_row_indices():
    left = make_sources(np.nan, 50, 100, 0, err=[0.1, np.nan, -99, 0.1])
    pairs = match(left, make_sources(0, 50, 100), "err", ERRORS[1])
    assert list_best_pairs(pairs) == [(3, 0)]
    assert (pairs.meta["left_without_position"], pairs.meta["left_without_error"]) == (1, 2)
    assert "usable error: 2 in the left" in crossmatch.summarise(pairs)


@pytest.mark.parametrize("right", [make_sources(), make_sources(500)])
def test_match_returns_an_empty_table_without_candidates(right):
    left = make_sources(0, 1)
    pairs = match(left, right, *ERRORS)
    assert len(pairs) == 0
    assert pairs["separation"].unit == arcsec
    assert len(join(pairs, left, right, unmatched="both")) == 2 + len(right)


@pytest.mark.parametrize(
    ("errors", "options", "message"),
    [
        ((0 * arcsec, 0 * arcsec), {}, "error1 is zero in 1 rows and error2 in 1"),
        ((0.1, ERRORS[1]), {}, "units"),
        ((ERRORS[0], "err"), {}, "right catalogue.*no column 'err'"),
        (([1, 2] * arcsec, ERRORS[1]), {}, "2 values for 1 rows"),
        ((np.nan * arcsec, ERRORS[1]), {}, "finite"),
        (ERRORS, {"prior": 1}, "between 0 and 1"),
        (ERRORS, {"epoch1": 16}, "year"),
        (ERRORS, {"slope": 2}, "slope .* got 2"),
        (ERRORS, {"systematic": -1 * arcsec}, "systematic .* got -1"),
        (ERRORS, {"magnitude2": "r"}, "magnitude2.*no column 'r'"),
        (ERRORS, {"magnitude1": np.ones(3)}, "magnitude1 has 3 values for 1 rows"),
        (ERRORS, {"magnitude1": np.array([-99.0])}, "magnitude1 must have values"),
    ],
)
def test_match_rejects_invalid_arguments(errors, options, message):
    with pytest.raises(HmeadError, match=message):
        match(make_sources(0), make_sources(0), *errors, **options)


def test_match_applies_a_given_systematic_error_and_radius():
    tables = make_sources(0), make_sources(0.2, 3)
    zero = 0 * arcsec
    pairs = match(*tables, zero, zero, 0.08, systematic=np.hypot(*ERRORS), radius=4 * arcsec)
    expected = crossmatch.log10_bayes_factor([0.2, 3] * arcsec, *ERRORS)
    assert_allclose(pairs["log10_bayes_factor"], expected)


def test_radius_filters_pairs_without_changing_probabilities():
    tables = simulate_pair(2000, seed=7)
    pairs, close = (match(*tables, *ERRORS, radius=radius) for radius in (None, 0.2 * arcsec))
    assert_array_equal(close, pairs[pairs["separation"] <= 0.2 * arcsec])


def test_prior_is_robust_to_a_few_huge_errors():
    left, right = simulate_pair(20_000, amplitude=0, seed=8)
    prior = match(left, right, *ERRORS, amplitude=0).meta["prior"]
    left["error"][:5] = 999 * arcsec
    actual = match(left, right, "error", "error", amplitude=0).meta["prior"]
    assert actual == pytest.approx(prior, rel=0.02, abs=0)


def test_match_rejects_too_many_candidates(monkeypatch):
    monkeypatch.setattr(candidates, "MAX_PAIRS", 10_000)
    with pytest.raises(HmeadError, match="units of the errors"):
        match(*simulate_pair(1000, seed=0), 1 * u.deg, 1 * u.deg)
