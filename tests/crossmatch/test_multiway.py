"""Magnitude priors, and matches of three or more catalogues."""

import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import crossmatch_cosmos
from benchmarks.crossmatch_fields import (
    assert_calibrated,
    find_true_associations,
    find_true_pairs,
    simulate_scenario,
    simulate_xray_field,
)
from hmead.crossmatch import join, join_catalogues, match, match_catalogues, summarise
from hmead.errors import HmeadError

arcsec = u.arcsec


@pytest.fixture(scope="module")
def xray_field():
    return simulate_xray_field(2000, seed=1)


def count_wrong_matches(pairs, left, right):
    return np.sum(~find_true_pairs(pairs, left, right)[pairs["best"]])


def test_magnitude_prior_reduces_wrong_matches_and_is_calibrated(xray_field):
    tables = xray_field[:2]
    pairs = match(*tables, "error", "error", magnitude2="mag")
    baseline = count_wrong_matches(match(*tables, "error", "error"), *tables)
    assert count_wrong_matches(pairs, *tables) < 2 / 3 * baseline
    is_true = find_true_pairs(pairs, *tables)
    assert_calibrated(pairs["probability"], is_true)


def test_magnitude_prior_does_not_learn_its_own_answer():
    """Eight columns of noise: without cross-fitting, true pairs would score well above chance."""
    tables = simulate_xray_field(150, seed=2)[:2]
    noise = list(np.random.default_rng(0).normal(size=(8, len(tables[1]))))
    pairs = match(*tables, "error", "error", magnitude2=noise)
    is_true = find_true_pairs(pairs, *tables)
    factor = pairs["log10_magnitude_factor"]
    assert abs(factor[is_true].mean() - factor[~is_true].mean()) < 0.1


@pytest.mark.parametrize(
    ("options"), [{"magnitude1": "g", "magnitude2": "r"}, {"magnitude2": ["r", "r-i"]}]
)
def test_colours_reduce_wrong_matches(options):
    left, right = simulate_scenario(3000, seed=3, density=1e6)
    rng = np.random.default_rng(3)
    magnitudes = rng.uniform(15, 22, 6000)
    left["g"] = magnitudes[left["id"]] + rng.normal(0.5, 0.2, 3000)
    right["r"] = np.where(rng.random(3000) < 0.05, -99, magnitudes[right["id"]])
    right["i"] = right["r"] - rng.normal(np.isin(right["id"], left["id"]), 0.2)
    pairs = match(left, right, "error", "error", **options)
    baseline = count_wrong_matches(match(left, right, "error", "error"), left, right)
    assert count_wrong_matches(pairs, left, right) < 0.8 * baseline
    is_true = find_true_pairs(pairs, left, right)
    assert_calibrated(pairs["probability"], is_true)


def test_match_catalogues_is_normalised_one_to_one_and_calibrated(xray_field):
    associations = match_catalogues(xray_field, ["error"] * 3, [None, "mag", "mag"])
    primary, best = associations["index_0"], associations[associations["best"]]
    assert_allclose(np.bincount(primary, associations["probability"]), 1)
    assert_array_equal(best["index_0"], np.arange(2000))
    for name in ("index_1", "index_2"):
        assert np.bincount(best[name].compressed()).max() == 1
    is_empty = associations["index_1"].mask & associations["index_2"].mask
    assert_allclose(associations["probability"][is_empty], best["p_no_counterpart"])
    is_true = find_true_associations(associations, xray_field)
    assert_calibrated(associations["probability"], is_true)


def test_match_catalogues_agrees_with_match_for_two_catalogues():
    left, right = simulate_xray_field(300, seed=4)[:2]
    associations = match_catalogues([left, right], ["error", "error"])
    associations = associations[~associations["index_1"].mask]
    associations.sort(["index_0", "index_1"])
    pairs = match(left, right, "error", "error")
    assert_array_equal(associations["index_1"], pairs["right"])
    assert_allclose(associations["probability"], pairs["probability"], atol=1e-4)


def test_match_catalogues_merges_four_frames():
    left, right = simulate_scenario(1000, seed=5, density=5000)
    catalogues = [left, right]
    for seed, offset in ((1, 1.0), (2, -2.0)):
        rng = np.random.default_rng(seed)
        table = left[rng.random(1000) < 0.6]
        table["ra"] += rng.normal(0, 0.2, len(table)) * arcsec
        table["dec"] += rng.normal(offset, 0.2, len(table)) * arcsec
        catalogues.append(table)
    associations = match_catalogues(catalogues, ["error", "error", 0.2 * arcsec, 0.2 * arcsec])
    assert find_true_associations(associations, catalogues)[associations["best"]].mean() > 0.98
    joined = join_catalogues(associations, catalogues)
    assert np.ma.mean(joined["id_4"] == joined["id_1"]) > 0.99


def test_match_catalogues_applies_proper_motions():
    def make_star(north, **columns):
        return Table({"ra": [10.0], "dec": [north / 3600], **columns})

    stars = [make_star(0), make_star(10), make_star(16, pmra=[0.0], pmdec=[1000.0])]
    associations = match_catalogues(stars, [0.1 * arcsec] * 3, epochs=[2000, 2010, 2016])
    assert list(associations[associations["best"]].iterrows("index_1", "index_2")) == [(0, 0)]


@pytest.mark.parametrize("empty_index", range(3))
def test_match_catalogues_accepts_an_empty_catalogue(empty_index):
    catalogues = simulate_xray_field(20, seed=6)
    catalogues[empty_index] = catalogues[empty_index][:0]
    associations = match_catalogues(catalogues, ["error"] * 3, [None, "mag", "mag"])
    assert len(join_catalogues(associations, catalogues)) == len(catalogues[0])
    assert associations[f"index_{empty_index}"].mask.all()
    assert "too few" in summarise(associations)


def test_match_catalogues_rejects_invalid_arguments():
    catalogues = simulate_xray_field(5, seed=7)
    with pytest.raises(HmeadError, match="errors must have 3 entries, got 2"):
        match_catalogues(catalogues, ["error"] * 2)
    with pytest.raises(HmeadError, match="magnitudes must be a list of 3"):
        match_catalogues(catalogues, ["error"] * 3, "mag")
    with pytest.raises(HmeadError, match="at least 2"):
        match_catalogues(catalogues[:1], ["error"])
    with pytest.raises(HmeadError, match="use join_catalogues"):
        join(match_catalogues(catalogues, ["error"] * 3))


def test_cosmos_xray_sources_agree_with_nway(shared):
    catalogues = crossmatch_cosmos.read_cosmos(shared / "crossmatch")
    errors, magnitudes = crossmatch_cosmos.ERRORS, crossmatch_cosmos.MAGNITUDES
    assert match(*catalogues[:2], *errors[:2])["best"].sum() >= 0.8 * 277
    reference = Table.read(shared / "crossmatch/cosmos_nway.csv")
    associations = match_catalogues(catalogues, errors, magnitudes)
    agreed, secure = crossmatch_cosmos.count_agreements(associations, catalogues, reference)
    assert secure == 139
    assert agreed >= 0.95 * secure
    assert crossmatch_cosmos.count_secure_after_shift(catalogues, 0, 1) < 0.02 * 277
