import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import Table
from click.testing import CliRunner

from hmead import HmeadError, crossmatch, read_catalogue
from hmead.cli.inspect import command as inspect
from hmead.tables import read_table
from hmead.tables.columns import read_float_column
from hmead.tables.writers import write_table

STAR_COUNT, GAIA_COUNT, FIRST_ID = 600, 400, 2061130375579455745


@pytest.fixture
def tables():
    """Simulated 2MASS stars, and Gaia's view of the first of them 16.7 years later."""
    rng = np.random.default_rng(0)
    cells = np.divmod(rng.permutation(STAR_COUNT), 25)  # jittered, so that no pair is a blend
    ra, dec = (np.array(cells) + rng.uniform(0, 0.8, (2, STAR_COUNT))) / 250 + [[80], [0]]
    noise = rng.normal(0, 0.1 / 3600, (2, STAR_COUNT))
    stars = Table({"ra": ra + noise[0], "dec": dec + noise[1]})
    stars["j_m"], stars["h_m"] = rng.uniform(12, 15, (2, STAR_COUNT))
    motion = rng.normal(0, 5, (2, STAR_COUNT))
    motion[:, 0] = 400, -300
    moved = motion * 16.7 / 3.6e6
    gaia = Table({"source_id": FIRST_ID + np.arange(STAR_COUNT), "ra": ra + moved[0]})
    gaia["dec"], gaia["pmra"], gaia["pmdec"] = dec + moved[1], *motion
    gaia["parallax"], gaia["parallax_error"] = rng.normal(0.5, 1, STAR_COUNT), 0.1
    gaia["ruwe"] = np.where(np.arange(STAR_COUNT) == 1, 2.0, 1.0)
    gaia["phot_g_mean_mag"] = rng.uniform(14, 19, STAR_COUNT)
    return stars, gaia[:GAIA_COUNT]


def test_with_gaia_attaches_each_parallax(tables):
    table, gaia = tables
    stars = read_catalogue(table).with_gaia(gaia[::-1])
    expected = np.r_[gaia["parallax"] + 0.017, np.full(STAR_COUNT - GAIA_COUNT, np.nan)]
    expected[1] = np.nan
    np.testing.assert_allclose(stars.parallax, expected)
    assert stars.ids["gaia_id"][:GAIA_COUNT].tolist() == gaia["source_id"].tolist()
    assert stars.proper_motion[0].tolist() == [400, -300]
    assert np.isnan(stars.proper_motion[GAIA_COUNT:]).all()
    assert stars.usable.all()
    assert stars.bands == ("2mass_J", "2mass_H")
    assert "-0.017 mas" in stars.report()
    np.testing.assert_array_equal(stars.with_gaia(gaia).parallax, stars.parallax)


def test_with_gaia_skips_ambiguous_matches(tables):
    table, gaia = tables
    gaia.add_row(gaia[5])
    gaia["dec"][-1] += 0.01 / 3600
    assert np.isfinite(read_catalogue(table).with_gaia(gaia).parallax[4:7]).tolist() == [1, 0, 1]


def test_with_gaia_needs_proper_motion_for_fast_star(tables):
    table, gaia = tables
    gaia.remove_columns(["pmra", "pmdec"])
    has_parallax = np.isfinite(read_catalogue(table).with_gaia(gaia).parallax)
    assert not has_parallax[0]
    assert has_parallax[2:GAIA_COUNT].mean() > 0.98


def test_with_gaia_matches_rounded_positions_and_overlapping_files(tables):
    table, gaia = tables
    table["ra"], table["dec"] = table["ra"].round(3), table["dec"].round(3)
    ids = read_catalogue(table).with_gaia([gaia[:300], gaia[200:]]).ids["gaia_id"]
    is_correct = np.ma.filled(ids == FIRST_ID + np.arange(STAR_COUNT), False)
    assert is_correct.sum() > 0.8 * GAIA_COUNT
    assert is_correct.sum() > 0.97 * ids.count()


def test_with_gaia_rejects_unrelated_table(tables):
    table, gaia = tables
    with pytest.raises(HmeadError, match="no parallax"):
        read_catalogue(table).with_gaia(table)
    gaia["ra"] += 10
    with pytest.raises(HmeadError, match="No star matches"):
        read_catalogue(table).with_gaia(gaia)


def test_inspect_adds_gaia_magnitudes_when_named(tables, tmp_path):
    paths = [str(tmp_path / name) for name in ("stars.csv", "gaia.vot", "out.fits")]
    write_table(tables[0], paths[0])
    write_table(tables[1], paths[1])
    arguments = [
        paths[0],
        "--survey",
        "2mass",
        "--survey",
        "gaia",
        "--gaia",
        paths[1],
        "-o",
        paths[2],
    ]
    assert CliRunner().invoke(inspect, arguments).exit_code == 0
    G = read_catalogue(paths[2]).select("gaia_G").mag[:, 0]
    np.testing.assert_array_equal(G[:GAIA_COUNT], tables[1]["phot_g_mean_mag"])
    assert np.isnan(G[GAIA_COUNT:]).all()


def test_with_gaia_matches_real_sdss_stars(shared):
    stars = read_catalogue(shared / "fields/sdss_l110.csv", "sdss")
    stars = stars.with_gaia(shared / "fields/gaia_l110.csv")
    assert np.isfinite(stars.parallax).sum() == pytest.approx(3970, rel=0.01)
    gaia = read_table(shared / "fields/gaia_l110.csv")
    positions = SkyCoord(stars.l, stars.b, unit="deg", frame="galactic")
    nearest, separation, _ = positions.match_to_catalog_sky(
        SkyCoord(gaia["ra"], gaia["dec"], unit="deg")
    )
    is_close = separation.arcsec < 0.2
    np.testing.assert_allclose(
        stars.parallax[is_close], read_float_column(gaia, "parallax")[nearest[is_close]] + 0.017
    )
    assert np.isnan(stars.parallax[separation.arcsec > 2]).all()


def test_with_gaia_stacks_files_with_different_blank_columns(tables, tmp_path):
    table, gaia = tables
    gaia["library"] = ["MARCS"] * 200 + [""] * 200
    gaia["ruwe"][200:] = np.nan
    gaia[:200].write(tmp_path / "a.csv")
    gaia[200:].write(tmp_path / "b.csv")
    stars = read_catalogue(table)
    np.testing.assert_array_equal(
        stars.with_gaia(tmp_path).parallax, stars.with_gaia(gaia).parallax
    )


def test_with_gaia_rejects_zero_point_in_microarcseconds(tables):
    with pytest.raises(HmeadError, match="in mas"):
        read_catalogue(tables[0]).with_gaia(tables[1], zero_point=-17)


def test_match_accepts_catalogue(tables):
    pairs = crossmatch.match(
        read_catalogue(tables[0]), tables[0], 0.1 * u.arcsec, 0.1 * u.arcsec, 0
    )
    assert pairs["right"][pairs["best"]].tolist() == list(range(STAR_COUNT))
