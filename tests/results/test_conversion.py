from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest
from astropy.table import MaskedColumn, QTable, Table

import hmead
from hmead.models import AV_PER_A, EBV_PER_A, band_extinction
from hmead.results.fit import TABLES
from hmead.tables import read_table
from hmead.tables.writers import write_table


def test_get_table_scales_every_extinction_and_nothing_else(small_fit):
    scaled_prefixes = ("A_", "sigma_A", "dust_density", "depth")
    for name in TABLES:
        original, table = getattr(small_fit, name), small_fit.get_table(name, "V")
        assert table.colnames == original.colnames
        for column in table.colnames:
            if table[column].dtype.kind == "f":
                factor = AV_PER_A if column == "A" or column.startswith(scaled_prefixes) else 1
                np.testing.assert_allclose(table[column], factor * original[column], rtol=1e-3)
        assert "band" not in original.meta


def test_get_table_converts_clusters(small_fit):
    clusters = QTable({"A": [1.0], "A_err": [0.1], "sigma_A": [0.2]}, units=[u.mag] * 3)
    (row,) = replace(small_fit, clusters=clusters).get_table("clusters", "A_V")
    assert u.allclose(list(row.values()), AV_PER_A * np.array([1, 0.1, 0.2]) * u.mag)


def test_get_table_uses_each_stars_teff(small_fit):
    stars, table = small_fit.stars, small_fit.get_table("stars", "A_G")
    assert table.meta["quantity"] == "A: extinction of each star in gaia_G"
    for row in (np.nanargmin(stars["teff"]), np.nanargmax(stars["teff"])):
        expected = band_extinction("gaia_G", stars["A"][row].value, stars["teff"][row].value)
        assert table["A"][row].value == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("band", ["E(B-V)", "E(r-i)"])
def test_colour_excess_is_independent_of_law_scale(small_fit, band):
    scale = np.random.default_rng(0).lognormal(0, 0.1, small_fit.law_scale.shape)
    stars = small_fit.stars.copy()
    stars["A_err"] = np.hypot(stars["A_err"], 0.1 * stars["A"])
    wider = replace(
        small_fit,
        draws=small_fit.draws * scale[..., None],
        sigma_draws=small_fit.sigma_draws * scale[..., None],
        law_scale=small_fit.law_scale * scale,
        law_scale_error=np.hypot(small_fit.law_scale_error, 0.1),
        stars=stars,
    )
    for name, column in [("profile", "A_err"), ("stars", "A_err"), ("clouds", "depth_err")]:
        assert np.nansum(getattr(wider, name)[column] - getattr(small_fit, name)[column]) > 0
        actual, expected = (fit.get_table(name, band)[column] for fit in (wider, small_fit))
        np.testing.assert_allclose(actual, expected, rtol=0.01)


def test_sample_has_sigma_a_in_band(small_fit):
    table = small_fit.sample(small_fit.distance, "E(BP-RP)")
    expected = small_fit.get_table("profile", "E(BP-RP)")
    for name in ("A", "A_err", "sigma_A"):
        np.testing.assert_allclose(table[name], expected[name], rtol=1e-4)


def test_map_colour_excess_matches_its_fit(small_field, small_fit, monkeypatch, tmp_path):
    monkeypatch.setattr("hmead.maps.task.run_job", lambda *_: small_fit)
    with ThreadPoolExecutor(1) as pool:
        hmead.make_map(
            small_field.catalogue, tmp_path, nside=64, scheduler=pool, keep_fits=False, share=False
        )
    dust = hmead.load_map(tmp_path)
    index = np.flatnonzero(dust.sightlines["status"] == "converged")[0]
    actual, expected = dust.profile(index, "E(B-V)"), small_fit.get_table("profile", "E(B-V)")
    for name in ("A", "A_err", "A_low", "A_high"):
        np.testing.assert_allclose(actual[name].value, expected[name].value, atol=1e-5)
    assert actual["A_err"][30] < 0.99 * EBV_PER_A * dust.profile(index)["A_err"][30]


def test_exported_band_is_read_back_as_overlay(small_fit, tmp_path):
    small_fit.export(path := tmp_path / "excess.csv", band="E(BP-RP)")
    assert read_table(path).colnames == small_fit.profile.colnames
    (line,) = [x for x in small_fit.plot(overlays=path).axes[0].lines if x.get_label() == "excess"]
    np.testing.assert_allclose(line.get_ydata()[:40], small_fit.profile["A"][:40].value, rtol=0.02)


def test_latex_rounds_to_errors_and_escapes_text(tmp_path):
    table = Table(
        {
            "source_id": MaskedColumn([2**62 + 1, 0], mask=[False, True]),
            "name": [r"\input{x} 50%", "[a]&b\n"],
            "A": [1.23456, np.nan] * u.mag,
            "A_err": [0.0456, np.nan] * u.mag,
            "l": [180.123456, -1] * u.deg,
        },
        meta={"simulated": True, "name": "a_b\nc"},
    )
    write_table(table, path := tmp_path / "table.tex")
    assert path.read_text().splitlines()[1:-3] == [
        r"\begin{table}",
        r"\caption{Simulated data. a\_b c.}",
        r"\begin{tabular}{rrrr}",
        r"\hline",
        r"source\_id & name & A & l \\",
        r" &  & (mag) & (deg) \\",
        r"\hline",
        r"4611686018427387905 & \textbackslash{}input\{x\} 50\% & "
        r"$1.235 \pm 0.046$ & $180.12346$ \\",
        r"-- & {[}a{]}\&b  & -- & $-1.00000$ \\",
    ]
