from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import Table
from click.testing import CliRunner

from hmead import HmeadError, read_catalogue
from hmead.cli.inspect import command as inspect

ROW_COUNT = 200


@pytest.fixture
def table():
    """A simulated field, 4° across."""
    rng = np.random.default_rng(0)
    table = Table({"l": rng.uniform(-2, 2, ROW_COUNT) % 360, "b": rng.uniform(-2, 2, ROW_COUNT)})
    table["j_m"], table["h_m"] = rng.uniform(11, 14, (2, ROW_COUNT))
    table["parallax"], table["parallax_error"] = rng.lognormal(-0.5, 0.6, ROW_COUNT), 0.05
    table["parallax"].unit = u.mas
    table["pmra"], table["pmdec"] = rng.normal(-2, 3, (2, ROW_COUNT))
    table["Score"] = np.r_[np.nan, 1.4, rng.uniform(0, 2, ROW_COUNT - 2)].astype(np.float32)
    return table


def test_cone_matches_astropy_separation(table):
    centre = SkyCoord(0.2, -0.3, unit="deg", frame="galactic")
    positions = SkyCoord(table["l"], table["b"], unit="deg", frame="galactic")
    expected = positions.separation(centre) < 50 * u.arcmin
    for target, radius in [(centre.fk4, 50 * u.arcmin), ("l=0.2 b=-0.3", 50)]:
        stars = read_catalogue(table, centre=target, radius=radius)
        assert stars.usable.tolist() == expected.tolist()
        assert set(stars.reason[~expected]) == {"over 50 arcmin from l = 0.200°, b = -0.300°"}
    stars.require_one_sightline()


def test_excluded_rows_stay_excluded_when_bands_change(table):
    table["h_m"] = 99.99
    stars = read_catalogue(table, centre="l=0 b=0", radius=50)
    restored = replace(stars, status=np.zeros_like(stars.status)).select("2mass")
    assert 0 < restored.radius < 1


def test_cone_defaults_to_median_position(table):
    assert read_catalogue(table, radius=60).centre[1] == pytest.approx(0, abs=0.3)


def test_column_limits_are_inclusive_and_exclude_blanks(table):
    limits = {"score": (None, 1.4), "parallax": (500 * u.uas, None), "2mass_J": (11.5, 13.5)}
    table["parallax"][1], table["j_m"][1] = 1, 12
    stars = read_catalogue(table, column_limits=limits)
    expected = (table["Score"] <= 1.4) & (table["parallax"] >= 0.5) & (abs(table["j_m"] - 12.5) < 1)
    assert stars.usable.tolist() == expected.tolist()
    assert stars.reason[:2].tolist() == ["Score is blank, but has limits", ""]


def test_centre_is_the_direction_of_a_table_without_positions():
    table = Table({"Gmag": [12.0, 13.0], "BP-RP": [0.6, 0.8]})
    stars = read_catalogue(table, centre="l=120 b=-1.5")
    assert stars.usable.all()
    assert stars.centre == pytest.approx((120, -1.5))
    assert table.colnames == ["Gmag", "BP-RP"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"centre": "l=0 b=0"}, "needs a radius"),
        ({"radius": -1}, "radius must be positive"),
        ({"radius": 2 * u.pc}, "radius must be an angle"),
        ({"centre": (10, 20), "radius": 5}, "must be a name, coordinates"),
        ({"column_limits": {"ruwe": (0, 1)}}, "no column 'ruwe'"),
        ({"column_limits": {"Score": (2, 1)}}, "min <= max"),
        ({"column_limits": {"Score": 1.4}}, "got 1.4"),
        ({"column_limits": ("Score", 0, 1)}, "must map column names"),
    ],
)
def test_invalid_selection_is_rejected(table, options, message):
    with pytest.raises(HmeadError, match=message):
        read_catalogue(table, **options)


def test_inspect_selects_rows(table, tmp_path):
    table.write(tmp_path / "wide.ecsv")
    arguments = ["--centre", "l=0 b=0", "--radius", "55", "--column-limit", "pmra", "-4", "none"]
    arguments += ["--column-limit", "pmra", "none", "1", "-o", str(tmp_path / "out.fits")]
    assert CliRunner().invoke(inspect, [str(tmp_path / "wide.ecsv"), *arguments]).exit_code == 0
    expected = read_catalogue(table, centre="l=0 b=0", radius=55, column_limits={"pmra": (-4, 1)})
    assert 0 < expected.usable.sum() < ROW_COUNT / 4
    assert read_catalogue(tmp_path / "out.fits").usable.tolist() == expected.usable.tolist()


def test_require_one_sightline_accepts_only_member_lists_when_wide(table):
    rng = np.random.default_rng(1)
    field = read_catalogue(table)
    for stars in (field, field.without_parallaxes()):
        with pytest.raises(HmeadError, match=r"hmead map.*--radius"):
            stars.require_one_sightline()
    members = replace(
        field,
        parallax=rng.normal(2.4, 0.08, ROW_COUNT),
        proper_motion=rng.normal([-4, 11], 0.5, (ROW_COUNT, 2)),
    )
    for stars in (members, members.without_parallaxes()):
        stars.require_one_sightline()
        assert "member list" in stars.report()
    with pytest.raises(HmeadError, match="hmead map"):
        replace(members, b=members.b * 30).require_one_sightline()
