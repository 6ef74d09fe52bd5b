"""Finding and fitting simulated clusters, alone and within a whole fit."""

from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest

import hmead
from hmead.clusters.search import find_clusters
from hmead.clusters.tables import build_cluster_table, build_member_table
from hmead.inference.constraints import ExtinctionConstraint, pack_constraints
from hmead.inference.field_data import FieldData
from hmead.results.assessment import _check_cluster_search

GAIA = {
    "surveys": "gaia",
    "colours": [("gaia_BP", "gaia_RP")],
    "limits": (5, 19),
    "parallax": True,
    "proper_motion": True,
    "radius": 0.3,
}
CLUSTER = hmead.Cluster(1200, log_age=8.7, member_count=150)


def search_catalogue(catalogue, **settings):
    field = FieldData.prepare(catalogue, hmead.Settings(**settings))
    return build_cluster_table(field, find_clusters(field, catalogue))


def assert_recovers(row, cluster, truth):
    expected = {
        "distance": cluster.distance * u.pc,
        "A": truth.extinction(cluster.distance),
        "log_age": cluster.log_age,
    }
    for name, value in expected.items():
        assert abs(row[name] - value) < 3 * row[f"{name}_err"], name


@pytest.fixture(scope="module")
def simulation():
    return hmead.simulate(n_stars=300, clusters=[CLUSTER], seed=1, **GAIA)


@pytest.fixture(scope="module")
def members(simulation):
    return simulation.catalogue[simulation.truth.stars["cluster_index"] == 0]


@pytest.fixture(scope="module")
def cone_fit(simulation):
    return hmead.fit(simulation.catalogue, seed=1, max_draws=50)


def test_fit_recovers_a_cluster_and_its_members(simulation, cone_fit):
    (row,) = cone_fit.clusters
    assert_recovers(row, CLUSTER, simulation.truth)
    assert row["distance_err"] < 30 * u.pc
    assert row["A_err"] < 0.12 * u.mag
    assert abs(row["pmra"] - CLUSTER.pmra * u.mas / u.yr) < 3 * row["pmra_err"]
    true_stars, is_member = simulation.truth.stars, cone_fit.is_member
    assert np.mean(is_member == (true_stars["cluster_index"] == 0)) > 0.95
    assert row["member_count"] == is_member.sum()
    assert (cone_fit.stars["cluster_index"][is_member] == 0).all()
    stars, true_stars = cone_fit.stars[is_member], true_stars[is_member]
    for name in ("distance", "A", "mass"):
        assert np.mean(abs(stars[name] - true_stars[name]) < 3 * stars[f"{name}_err"]) > 0.85
    assert np.median(abs(stars["mass"] / true_stars["mass"] - 1)) < 0.05


def test_star_is_conditional_on_the_cluster_for_a_member(simulation, cone_fit):
    row = np.argmax(cone_fit.catalogue.parallax_err * cone_fit.is_member)
    star, true_star = cone_fit.star(row), simulation.truth.stars[row]
    for name in ("distance", "A", "teff", "age", "feh"):
        assert star.summary[name] == cone_fit.stars[name][row]
    assert star.probability.sum() == pytest.approx(1)
    centres = (star.teff_edges[1:] + star.teff_edges[:-1]) / 2
    assert (star.teff @ centres).value == pytest.approx(true_star["teff"].value, 0.05)
    assert cone_fit.star(row, hierarchical=False).summary["age"] > 2 * star.summary["age"]


def test_clusters_are_saved_exported_and_printed(cone_fit, tmp_path):
    cone_fit.save(tmp_path / "fit.fits")
    loaded = hmead.load(tmp_path / "fit.fits")
    assert loaded.clusters["distance"] == cone_fit.clusters["distance"]
    assert (loaded.is_member == cone_fit.is_member).all()
    assert len(loaded.isochrones) == len(cone_fit.isochrones) > 100
    loaded.export(tmp_path / "clusters.csv", "clusters")
    assert "log_age_err" in (tmp_path / "clusters.csv").read_text()
    for name in ("A", "sigma_A"):
        ratio = loaded.get_table("clusters", "A_V")[name] / loaded.clusters[name]
        assert ratio.value == pytest.approx(1.2, 0.01)
    assert f"Cluster of {cone_fit.is_member.sum()} stars at" in loaded.summary()


def test_plots_mark_the_cluster(cone_fit):
    assert "Cluster" in cone_fit.plot("A_V").axes[0].get_legend_handles_labels()[1]
    diagram, *others = cone_fit.plot_clusters().axes
    assert diagram.get_xlabel() == "BP − RP (mag)"
    assert [len(ax.collections[1].get_offsets()) for ax in others] == [cone_fit.is_member.sum()] * 2
    colour, magnitude = np.asarray(diagram.collections[1].get_offsets()).T
    x, y = diagram.lines[0].get_data()
    assert np.median(np.hypot(colour[:, None] - x, magnitude[:, None] - y).min(1)) < 0.1


def test_profile_of_a_member_list_passes_through_the_cluster(simulation, members):
    fit = hmead.fit(members, seed=1, min_ess=100)
    (row,) = fit.clusters
    estimate = fit.extinction(row["distance"])
    assert fit.converged
    assert estimate.reliable
    assert (fit.warnings, fit.notes, len(fit.clouds)) == ((), (), 0)
    assert abs(estimate.value - row["A"]) < 0.5 * row["A_err"]
    assert estimate.error.value == pytest.approx(row["A_err"].value, 0.25)
    assert not fit.extinction([0.5, 3] * u.kpc).reliable.any()


def test_search_separates_two_clusters():
    clusters = [CLUSTER, hmead.Cluster(700, 7.5, 60, pmra=2, l_offset=0.1)]
    catalogue, truth = hmead.simulate(n_stars=300, clusters=clusters, seed=2, **GAIA)
    table = search_catalogue(catalogue)
    assert len(table) == 2
    for row, cluster in zip(table[np.argsort(-table["distance"])], clusters, strict=True):
        assert_recovers(row, cluster, truth)


def test_guess_fits_a_member_list_without_astrometry(simulation, members):
    photometry = replace(members.without_parallaxes(), proper_motion=None, proper_motion_err=None)
    assert not len(search_catalogue(photometry))
    (row,) = search_catalogue(photometry, cluster_distance=1 * u.kpc)
    assert_recovers(row, CLUSTER, simulation.truth)
    assert np.isnan(row["pmra"])


def test_free_law_widens_the_error_of_extinction(simulation, members, cone_fit):
    (row,) = search_catalogue(members, vary_law=True)
    assert_recovers(row, CLUSTER, simulation.truth)
    assert row["A_err"] > cone_fit.clusters["A_err"][0]


def test_young_members_with_variability_or_a_bad_band_are_not_outliers():
    cluster = hmead.Cluster(400, log_age=6.4, member_count=100)
    options = {"parallax": True, "proper_motion": True, "radius": 0.5, "n_stars": 30}
    catalogue, truth = hmead.simulate(
        surveys=["ps1", "2mass"], clusters=[cluster], seed=1, **options
    )
    is_bad = (np.arange(len(catalogue)) % 8 == 0) & np.isfinite(catalogue.mag).all(1)
    mag = catalogue.mag + 1.5 * np.outer(is_bad, np.equal(catalogue.bands, "ps1_z"))
    catalogue = replace(catalogue, mag=mag)
    field = FieldData.prepare(catalogue, hmead.Settings())
    (fitted,) = find_clusters(field, catalogue)
    members = build_member_table(field, [fitted])
    assert_recovers(build_cluster_table(field, [fitted])[0], cluster, truth)
    assert len(members) > 90
    assert members["p_outlier"].mean() < 0.05
    is_flagged = members["bad_band"] == field.grid.bands.index("ps1_z")
    assert is_bad[members["row"]].sum() > 5
    assert np.sum(is_flagged != is_bad[members["row"]]) <= 1


def test_search_is_skipped_with_a_note_for_custom_isochrones(members, tmp_path):
    (tmp_path / "table.dat").touch()
    field = FieldData.prepare(members, hmead.Settings())
    assert not list(_check_cluster_search(field))
    models = hmead.Models(isochrones=tmp_path / "table.dat")
    field = replace(field, settings=hmead.Settings(models=models))
    (finding,) = _check_cluster_search(field)
    assert not find_clusters(field, members)
    assert "no search for clusters" in finding.message


def test_setting_switches_the_search_off(members):
    assert not len(search_catalogue(members, clusters=False))


@pytest.mark.parametrize("proper_motion", [True, False])
@pytest.mark.parametrize("star_count", [3, 30, 1500])
def test_search_finds_nothing_in_a_plain_field(star_count, proper_motion):
    options = GAIA | {"proper_motion": proper_motion}
    catalogue, _ = hmead.simulate(n_stars=star_count, outliers=0.03, seed=3, **options)
    assert not len(search_catalogue(catalogue))


@pytest.mark.parametrize(("pmra", "expected_count"), [(-2.0, 0), (9.0, 1)])
def test_group_that_fills_the_field_must_stand_out_in_proper_motion(pmra, expected_count):
    group = hmead.Cluster(2500, 8.0, 45, radius=100, pmra=pmra, pmdec=-1)
    catalogue, _ = hmead.simulate(n_stars=2500, clusters=[group], seed=1, **GAIA)
    assert len(search_catalogue(catalogue)) == expected_count


def test_pack_constraints_interpolates_the_profile():
    centres, increments = np.array([50.0, 150, 400, 900]), np.array([0.1, 0.2, 0.4, 0.8])
    for distance in (20, 150, 300, 2000):
        form, counts = pack_constraints((ExtinctionConstraint(distance, 0.5, 0.1, 40),), centres)
        A = np.interp(distance, np.r_[0, centres], np.r_[0, increments.cumsum()])
        assert form[0] @ np.r_[increments, -1] == pytest.approx((A - 0.5) / 0.1)
        assert counts.sum() == 40
