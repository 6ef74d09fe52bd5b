import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import Table
from zero_point import zpt

from hmead import HmeadError, read_catalogue


def make_table(**columns):
    """Return six Gaia stars at G = 12.65. A column given as None is left out."""
    defaults = {"ra": 120 + np.arange(6) / 100, "dec": -20.0, "Gmag": 12.65, "bp_rp": 1.0}
    defaults |= {"parallax": 1.0, "parallax_error": 0.02}
    values = {name: value for name, value in (defaults | columns).items() if value is not None}
    return Table({name: np.broadcast_to(value, 6) for name, value in values.items()})


DR3_ERROR = 0.02 * 1.3024  # El-Badry et al. (2021), at the peak of equation 16


@pytest.mark.parametrize(
    ("columns", "options", "parallax", "error", "offset_error"),
    [
        ({}, {}, 1.017, DR3_ERROR, 0.015),
        ({"Gmag": 20.0, "bp_rp": 0.5}, {}, 1.017, 0.02, 0.015),
        ({"DR3Name": 1, "dr2_source_id": 2}, {}, 1.017, DR3_ERROR, 0.015),
        ({"DR2Name": 1}, {}, 1.029, 0.0216, 0.03),
        ({"designation": "Gaia DR2 1"}, {}, 1.029, 0.0216, 0.03),
        ({}, {"surveys": "gaiadr2"}, 1.029, 0.0216, 0.03),
        ({"ref_epoch": 2017.5}, {}, 1.0, 0.02, 0.03),
        ({"tentative_parallax_bias": -0.005}, {}, 1.005, 0.02, 0.01),
        ({"parallax_corrected": 1.035}, {}, 1.035, 0.02, 0.01),
        ({"parallax": None, "plx_corr": 1.035}, {}, 1.035, 0.02, 0.01),
        ({"parallax_corr": -0.03}, {}, 1.017, DR3_ERROR, 0.015),
        ({}, {"zero_point": 0}, 1.0, 0.02, 0.01),
        ({}, {"zero_point": -0.04}, 1.04, DR3_ERROR, 0.01),
    ],
)
def test_corrections_follow_release(columns, options, parallax, error, offset_error, tmp_path):
    stars = read_catalogue(make_table(**columns), **options)
    stars.save(tmp_path / "stars.csv")
    for each in (stars, read_catalogue(tmp_path / "stars.csv")):
        np.testing.assert_allclose(each.parallax, parallax)
        np.testing.assert_allclose(each.parallax_err, error, rtol=1e-4)
        assert each.parallax_offset_error == offset_error


@pytest.mark.parametrize(
    "names", [("nu_eff_used_in_astrometry", "pseudocolour"), ("nueff", "pscol")]
)
def test_dr3_zero_point_is_per_star(names):
    g = np.array([9, 12, 15, 18, 19.5, 17.0])
    wavenumber = np.array([1.7, 1.5, 1.2, np.nan, np.nan, np.nan])
    pseudocolour = np.array([np.nan, np.nan, np.nan, 1.4, 1.0, np.nan])
    table = make_table(Gmag=g, **dict(zip(names, (wavenumber, pseudocolour), strict=True)))
    table["dec"] = np.linspace(-70, 70, 6)
    latitude = SkyCoord(table["ra"], table["dec"], unit="deg").barycentricmeanecliptic.lat.deg
    pseudocolour[4] = 1.2401  # the end of the valid range
    zpt.load_tables()
    expected = zpt.get_zpt(
        g[:5], wavenumber[:5], pseudocolour[:5], latitude[:5], [31] * 3 + [95] * 2
    )
    stars = read_catalogue(table)
    np.testing.assert_allclose(1 - stars.parallax, [*expected, -0.017], atol=3e-5)
    assert stars.parallax_offset_error == 0.01


@pytest.mark.parametrize(("parallax", "error"), [(400.0, 15.0), (50.0, 200.0)])
def test_unlabelled_microarcseconds_are_rejected(parallax, error):
    with pytest.raises(HmeadError, match="in µas"):
        read_catalogue(make_table(parallax=parallax, parallax_error=error))


@pytest.mark.parametrize(("suffix", "scale"), [("_uas", 1000), ("_arcsec", 1e-3), ("_2", 1)])
def test_suffixed_parallaxes_are_read(suffix, scale):
    columns = {f"parallax{suffix}": 0.5 * scale, f"parallax_error{suffix}": 0.2 * scale}
    stars = read_catalogue(make_table(parallax=None, parallax_error=None, **columns), zero_point=0)
    np.testing.assert_allclose(np.c_[stars.parallax, stars.parallax_err], [[0.5, 0.2]] * 6)


@pytest.mark.parametrize(
    ("columns", "expected_error"),
    [
        ({"Gmag": 20.0}, 0.6164),  # sqrt(40 + 800 z + 30 z²) µas, with z = 100
        ({"Gmag": 20.0, "parallax": -1.0, "parallax_over_error": -4.0}, 0.25),
        ({"Gmag": 20.0, "DR2Name": 1}, np.nan),  # the model is DR3's
    ],
)
def test_gaia_table_without_error_columns_keeps_its_astrometry(columns, expected_error):
    table = make_table(parallax_error=None, pmra=2.0, pmdec=-3.0, **columns)
    stars = read_catalogue(table)
    np.testing.assert_allclose(stars.parallax_err, expected_error, rtol=1e-3)
    np.testing.assert_allclose(stars.proper_motion_err, 0.9 * expected_error, rtol=1e-3)
    assert np.isnan(stars.parallax).all() == np.isnan(expected_error)
    assert "parallax has no error column" in " ".join(stars.notes)


def test_gaia_table_without_error_columns_can_be_attached():
    gaia = make_table(Gmag=20.0, parallax_error=None)
    stars = read_catalogue(make_table(parallax=None, parallax_error=None)).with_gaia(gaia)
    np.testing.assert_allclose(stars.parallax_err, 0.6164, rtol=1e-3)
