import sqlite3

import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table
from numpy.testing import assert_allclose
from scipy.integrate import quad

from hmead import crossmatch
from hmead.crossmatch import Ellipse, correction, log10_bayes_factor
from hmead.errors import HmeadError

arcsec = u.arcsec


def assert_matches_reference(table, separation, error1, error2, **options):
    pair = separation, error1, error2
    model = table["A"], table["delta"]
    clustered = log10_bayes_factor(*pair, *model, **options)
    for actual, expected in (
        (log10_bayes_factor(*pair, amplitude=0, **options), table["log10_B"]),
        (clustered, table["log10_B_clustered"]),
        (np.log10(correction(*pair, *model, **options)), np.log10(table["correction"])),
    ):
        assert_allclose(actual, expected, rtol=0, atol=1e-6)
    assert_allclose(crossmatch.posterior(clustered, 1e-8), table["posterior"], rtol=2e-6)


def test_bayes_factor_matches_circular_reference_values(shared):
    table = Table.read(shared / "crossmatch/clustered_bayes_factor.csv")
    angles = (table[f"{name}_arcsec"] * arcsec for name in ("separation", "sigma1", "sigma2"))
    assert_matches_reference(table, *angles)


def test_bayes_factor_matches_elliptical_reference_values(shared):
    table = Table.read(shared / "crossmatch/clustered_bayes_factor_elliptical.csv")
    errors = [
        Ellipse(
            table[f"major{k}_arcsec"] * arcsec,
            table[f"minor{k}_arcsec"] * arcsec,
            table[f"pa{k}_deg_east_of_north"] * u.deg,
        )
        for k in (1, 2)
    ]
    east, north = table["d_east_arcsec"] * arcsec, table["d_north_arcsec"] * arcsec
    assert_matches_reference(
        table, np.hypot(east, north), *errors, position_angle=np.arctan2(east, north)
    )


@pytest.mark.parametrize("slope", [0, 0.01, 0.8, 1.5, 1.99])
def test_correction_quadrature_matches_closed_form(slope):
    separation = [0, 0.2, 1, 30] * arcsec
    nearly_circular = Ellipse(0.1 * (1 + 1e-12) * arcsec, 0.1 * arcsec, 20 * u.deg)
    assert_allclose(
        correction(separation, nearly_circular, 0.3 * arcsec, slope=slope),
        correction(separation, 0.1 * arcsec, 0.3 * arcsec, slope=slope),
        rtol=1e-7,
    )


@pytest.mark.parametrize("slope", [0.3, 0.8, 1.7])
def test_integral_constraint_matches_quadrature(slope):
    integral = quad(lambda x: (x / np.radians(0.5)) ** -slope * np.sin(x) / 2, 0, np.pi)[0]
    assert crossmatch.integral_constraint(0.2, slope, 0.5 * u.deg) == pytest.approx(0.2 * integral)


@pytest.mark.parametrize("error1", [0.1 * arcsec, Ellipse(0.5 * arcsec, 0.1 * arcsec, 30 * u.deg)])
def test_monte_carlo_correction_agrees_within_its_error(error1):
    pair = np.linspace(0, 1.5, 30) * arcsec, error1, 0.1 * arcsec
    options = {"slope": 0.6, "position_angle": 70 * u.deg}
    value, error = crossmatch.monte_carlo_correction(*pair, **options, samples=50_000, seed=0)
    pulls = (value - correction(*pair, **options)) / error
    assert np.abs(pulls).max() < 4
    assert 0.6 < np.sqrt(np.mean(pulls**2)) < 1.4


def test_bayes_factor_uses_fisher_form_for_large_errors():
    separation = np.radians([0, 20, 90, 179])
    w1, w2 = np.radians(30) ** -2, np.radians(50) ** -2
    w = np.sqrt(w1**2 + w2**2 + 2 * w1 * w2 * np.cos(separation))
    expected = np.sinh(w) / w * w1 / np.sinh(w1) * w2 / np.sinh(w2)
    actual = log10_bayes_factor(separation * u.rad, 30 * u.deg, 50 * u.deg, amplitude=0)
    assert_allclose(10**actual, expected)


def test_bayes_factor_is_finite_for_tiny_errors_and_wide_pairs():
    actual = log10_bayes_factor([0, 1, 180] * u.deg, 1 * u.uas, 1 * u.uas)
    assert np.all(np.isfinite(actual))
    assert np.all(np.diff(actual) < 0)


def test_bayes_factor_orients_ra_and_dec_errors():
    def compute_factor(error, direction):
        return log10_bayes_factor(
            1 * arcsec, error, 0 * arcsec, 0, position_angle=direction * u.deg
        )

    error = (1 * arcsec, 0.5 * arcsec)
    assert compute_factor(error, 90) - compute_factor(error, 0) == pytest.approx(1.5 / np.log(10))
    correlated = Ellipse.from_ra_dec(1 * arcsec, 1 * arcsec, corr=0.5)
    assert compute_factor(correlated, 45) - compute_factor(correlated, 135) == pytest.approx(
        (1 - 1 / 3) / np.log(10)
    )


def test_even_odds_separation_gives_posterior_of_one_half():
    errors = 0.1 * arcsec, 0.5 * arcsec
    separation = crossmatch.even_odds_separation(*errors, 1e-8)
    actual = crossmatch.posterior(log10_bayes_factor(separation, *errors), 1e-8)
    assert actual == pytest.approx(0.5, abs=1e-4)
    assert np.isnan(crossmatch.even_odds_separation(*errors, 1e-15))


def test_polynomial_sql_is_accurate_inside_limit_and_bounded_outside():
    errors = 0.1 * arcsec, 0.1 * arcsec
    fit = crossmatch.fit_polynomial(*errors)
    separation = np.linspace(0, 10, 500) * fit.limit
    database = sqlite3.connect(":memory:")
    query = f"SELECT {fit.sql('p.sep')} FROM (SELECT ? AS sep) AS p"
    actual = np.array([database.execute(query, [x]).fetchone()[0] for x in separation.value])
    database.close()
    assert_allclose(actual, fit(separation), rtol=1e-10)
    residual = np.abs(actual - log10_bayes_factor(separation, *errors))
    assert residual[separation <= fit.limit].max() < 0.01
    assert residual.max() < 1
    assert np.all(np.diff(actual) < 0)
    with pytest.raises(HmeadError, match="column name"):
        fit.sql("a + b")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"slope": 2}, "slope"),
        ({"amplitude": -1}, "amplitude"),
        ({"amplitude": 1e5}, "too strong"),
        ({"separation": 0.3}, "units"),
        ({"error1": -1 * arcsec}, "negative"),
        ({"error1": 0 * arcsec}, "both zero"),
    ],
)
def test_bayes_factor_rejects_invalid_parameters(change, message):
    settings = {"separation": 1 * arcsec, "error1": 1 * arcsec, "error2": 0 * arcsec}
    with pytest.raises(HmeadError, match=message):
        log10_bayes_factor(**settings | change)
