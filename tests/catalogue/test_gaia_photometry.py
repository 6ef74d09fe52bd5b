import numpy as np
import pytest
from astropy.table import Table

from hmead import read_catalogue
from hmead.catalogue import Status
from hmead.catalogue.gaia_photometry import compute_excess_factor, compute_expected_excess
from hmead.tables import read_table
from hmead.tables.columns import read_float_column

MEASURED, _, TOO_FAINT, _, REJECTED = Status


def make_table(g, **columns):
    return Table({"l": 10 + np.arange(len(g)) / 1000, "b": np.zeros(len(g)), "Gmag": g} | columns)


def test_faint_bp_is_too_faint_and_rp_stays():
    stars = read_catalogue(make_table([19.4, 19.6], BPmag=[20.2, 20.4], RPmag=[18.55, 18.75]))
    assert stars.status.tolist() == [[MEASURED] * 3, [MEASURED, TOO_FAINT, MEASURED]]


def test_biased_bp_does_not_reject_rp_of_reddened_star():
    """Both have the G − RP of BP − RP = 3.9, which gives BP = 21.15; the second is also blended."""
    columns = {"BPmag": [20.75] * 2, "RPmag": [17.25] * 2, "E(BP/RP)": [1.72, 2.5]}
    stars = read_catalogue(make_table([18.7] * 2, **columns))
    assert stars.status[:, 2].tolist() == [MEASURED, REJECTED]


def test_faint_bp_is_too_faint_in_colour_band():
    stars = read_catalogue(make_table([18.0, 20.0], bp_rp=[2.0, 2.0]))
    assert stars.status[:, 1].tolist() == [MEASURED, TOO_FAINT]


@pytest.mark.parametrize(
    "columns",
    [
        {"BPmag": [15.5, 15.5, 14.5], "RPmag": [14.375, 14.375, 13.375]},
        {"bp_rp": [1.125] * 3, "phot_bp_rp_excess_factor": [1.23, 1.0, 1.5]},
        {"bp_rp": [1.125] * 3, "E(BP/RP)corr": [0.0, -0.2, 0.3]},
        {"bp_rp": [1.125] * 3, "E(BR/RP)": [1.23, 1.35, 1.5]},
    ],
)
def test_high_excess_factor_rejects_bp_and_rp(columns):
    stars = read_catalogue(make_table([15.0] * 3, **columns))
    assert (stars.status[:2] == MEASURED).all()
    assert stars.status[2].tolist() == [MEASURED] + [REJECTED] * (len(stars.bands) - 1)


def test_compute_excess_factor_matches_real_dr2_column(shared):
    table = read_table(shared / "fields/ophiuchus_parallax_cut.vot")
    mags = (read_float_column(table, f"phot_{x}_mean_mag") for x in ("g", "bp", "rp"))
    expected = read_float_column(table, "phot_bp_rp_excess_factor")
    np.testing.assert_allclose(compute_excess_factor(*mags, "DR2"), expected, rtol=1e-4)


def test_corrected_excess_of_real_bright_stars_is_near_zero(shared):
    table = read_table(shared / "fields/gaia_l110.csv")
    g, bp, rp = (read_float_column(table, name) for name in ("g", "bp", "rp"))
    corrected = compute_excess_factor(g, bp, rp, "DR3") - compute_expected_excess(bp - rp)
    assert abs(np.nanmedian(corrected[g < 17])) < 0.01
