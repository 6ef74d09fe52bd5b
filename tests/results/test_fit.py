import json
from dataclasses import replace
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import QTable, Table
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import hmead
from hmead import HmeadError
from hmead.results.fit import TABLES
from hmead.tables import read_table

FORMATS = ["fits", "ecsv", "csv", "vot"]


@pytest.fixture(scope="module")
def saved(small_fit, tmp_path_factory):
    small_fit.save(path := tmp_path_factory.mktemp("saved") / "fit.fits")
    return path


def assert_same_ids(table, ids):
    for name in ids.colnames:
        assert table["input_A" if name == "A" else name].tolist() == ids[name].tolist()


def assert_same_fit(first, second):
    assert first.meta == json.loads(json.dumps(second.meta))
    assert (first.settings, first.summary()) == (second.settings, second.summary())
    for name in ("edges", "draws", "sigma_draws", "density_draws", "shared_errors"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))
    for name in TABLES:
        one, other = getattr(first, name), getattr(second, name)
        assert one.colnames == other.colnames
        for column in one.colnames:
            assert one[column].unit == other[column].unit
            np.testing.assert_array_equal(one[column], other[column])


def test_fit_recovers_cloud_and_keeps_every_row(small_fit, small_field):
    assert small_fit.converged
    assert small_fit.draws.shape[::2] == (4, len(small_fit.profile))
    cloud = small_fit.clouds[small_fit.clouds["depth"].argmax()]
    assert abs(cloud["distance"] - 1500 * u.pc) < 3 * cloud["distance_err"]
    assert abs(cloud["depth"] - 1 * u.mag) < 3 * cloud["depth_err"]
    assert_same_ids(small_fit.stars, small_field.catalogue.ids)
    assert (small_fit.stars["used"][-1], small_fit.stars["reason"][-1]) == (False, "a galaxy")
    assert np.isnan(small_fit.stars["distance"][-1])


def test_save_and_load_round_trip(small_fit, saved, tmp_path):
    loaded = hmead.load(saved)
    assert_same_fit(loaded, small_fit)
    assert_same_ids(loaded.stars, small_fit.catalogue.ids)
    assert_same_ids(loaded.catalogue.ids, small_fit.catalogue.ids["source_id", "number", "name"])
    np.testing.assert_array_equal(loaded.catalogue.spectra, small_fit.catalogue.spectra)
    np.testing.assert_allclose(loaded.star(5).probability, small_fit.star(5).probability, atol=1e-6)
    loaded.save(tmp_path / "again.fits")
    assert_same_fit(hmead.load((tmp_path / "again.fits").read_bytes()), small_fit)


def test_save_writes_standard_fits(small_fit, saved):
    with fits.open(saved) as hdus:
        hdus.verify("exception")
        assert (hdus[0].header["SEED"], hdus[0].header["SIMULATE"]) == (1, True)
    np.testing.assert_array_equal(QTable.read(saved, "PROFILE")["A"], small_fit.profile["A"])
    assert len(Table.read(saved, "STARS")) == len(small_fit.catalogue)


@given(st.floats(0, 0.97))
def test_load_rejects_truncated_file(saved, fraction):
    content = saved.read_bytes()
    with pytest.raises(HmeadError, match=r"cut short|not a fit") as caught:
        hmead.load(content[: int(fraction * len(content))])
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("extension", ["PROFILE", "STARS", "CATALOGUE", "DRAWS"])
def test_load_rejects_checksum_mismatch(saved, extension):
    with fits.open(saved) as hdus:
        offset = hdus[extension].fileinfo()["datLoc"] + 100
    content = bytearray(saved.read_bytes())
    content[offset] ^= 1
    with pytest.raises(HmeadError, match=f"{extension} fails its checksum"):
        hmead.load(bytes(content))


def test_load_rejects_other_files(small_fit, saved, tmp_path):
    small_fit.export(tmp_path / "table.fits")
    newer = saved.read_bytes().replace(b"HMEADFMT=" + b"2".rjust(21), b"HMEADFMT=" + b"9".rjust(21))
    for source, cause in [
        (tmp_path / "table.fits", "not a fit"),
        (tmp_path / "absent.fits", "No such file"),
        (tmp_path, "Cannot read"),
        (newer, "newer hmead"),
    ]:
        with pytest.raises(HmeadError, match=cause):
            hmead.load(source)


def test_save_is_atomic(small_fit, tmp_path, monkeypatch):
    def write_partial_file(self, path, **_):
        Path(path).write_text("half")
        raise OSError("No space left on device")

    (path := tmp_path / "fit.fits").write_text("old")
    monkeypatch.setattr(fits.HDUList, "writeto", write_partial_file)
    with pytest.raises(OSError, match="No space"):
        small_fit.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_star_requires_refit_after_version_change(small_fit, tmp_path):
    settings = small_fit.meta["settings"] | {"retired": 1, "halo": 0.9, "chains": 8}
    older = small_fit.meta | {"models": "parsec-0.1", "hmead": "0.0.1", "settings": settings}
    for change in ({"_saved_meta": older}, {"shared_errors": small_fit.shared_errors[2:]}):
        other = replace(small_fit, **change)
        other.save(tmp_path / "fit.fits")
        loaded = hmead.load(tmp_path / "fit.fits")
        assert loaded.stars.meta["hmead"] == other.meta["hmead"]
        assert loaded.settings.chains == other.meta["settings"]["chains"]
        assert loaded.extinction(2 * u.kpc).value == small_fit.extinction(2 * u.kpc).value
        with pytest.raises(HmeadError, match="needs a refit"):
            loaded.star(0)


def test_load_reads_format_1(tmp_path):
    """tests/data/make_format_1.py made the file. It must never be made again."""
    path = Path(__file__).parents[1] / "data" / "format_1.fits"
    fit, stored = hmead.load(path), QTable.read(path, "PROFILE")
    assert (fit.catalogue.simulated, fit.settings.seed, len(fit.stars)) == (True, 1, 30)
    assert fit.stars["source_id"][29] == 2**62 + 29
    assert np.isfinite(fit.catalogue.spectra).sum() == 9
    np.testing.assert_allclose(fit.extinction(stored["distance"]).value, stored["A"], rtol=1e-5)
    assert "Simulated" in fit.summary()
    for table in TABLES:
        fit.export(tmp_path / "table.ecsv", table)
    assert fit.plot().axes


def test_save_keeps_custom_filters(small_fit, tmp_path):
    box = hmead.Filter("iphas_i", ([7400, 7500, 8000, 8100], [0, 1, 1, 0]), "Vega")
    models = hmead.Models([box, hmead.Filter("blue", ([4000, 4500, 5000], [0, 1, 0]))])
    settings = replace(small_fit.settings, models=models)
    custom_fit = replace(small_fit, settings=settings, models=models, model_version=models.version)
    custom_fit.save(tmp_path / "custom_fit.fits")
    loaded = hmead.load(tmp_path / "custom_fit.fits")
    assert loaded.settings.models == models
    for band in ("iphas_i", "blue"):
        assert (
            loaded.extinction(2 * u.kpc, band).value == custom_fit.extinction(2 * u.kpc, band).value
        )
    assert loaded.star(0).probability.sum() > 0


@pytest.mark.parametrize("suffix", FORMATS)
def test_export_writes_table_metadata(small_fit, tmp_path, suffix):
    path = tmp_path / f"table.{suffix}"
    small_fit.export(path, band="ebv", distance=[1, 30] * u.kpc)
    table = read_table(path)
    assert (table.meta["quantity"], table.meta["seed"]) == ("A: E(B-V)", 1)
    assert "Fitzpatrick" in table.meta["law"]
    assert table.meta["settings"]["imf_slope"] == small_fit.settings.priors.imf_slope
    assert table.meta["simulated"]
    assert table["reliable"].tolist() == [True, False]
    np.testing.assert_allclose(table["A"][0], small_fit.extinction(1 * u.kpc, "E(B-V)").value.value)

    for name in TABLES:
        small_fit.export(path, name)
        if suffix != "csv" or len(getattr(small_fit, name)):  # CSV keeps its metadata in the rows
            assert b"6250" in path.read_bytes()
    small_fit.export(path, "stars")
    stars = read_table(path)
    assert_same_ids(stars, small_fit.catalogue.ids["source_id", "number", "A"])
    assert np.ma.filled(stars["name"], "").tolist() == small_fit.stars["name"].filled("").tolist()


def test_star_table_is_not_read_as_spectroscopy(small_fit):
    table = Table(small_fit.stars)
    table["iphas_r"], table["iphas_i"] = small_fit.catalogue.mag.T[:2]
    assert hmead.read_catalogue(table).spectra is None


@pytest.mark.parametrize("suffix", ["pdf", "png", "svg"])
def test_export_writes_figure_metadata(small_fit, tmp_path, suffix):
    small_fit.export(path := tmp_path / f"figure.{suffix}", band="A_V")
    for text in (b"A: A_V", b"Fitzpatrick", b"imf_slope", b"seed"):
        assert text in path.read_bytes()


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("a.jpg", {}, r"\.csv, .* for a table, .*\.png .* for a figure"),
        ("absent/a.csv", {}, "does not exist"),
        ("a.csv", {"table": "draws"}, "The tables are"),
        ("a.csv", {"table": "stars", "distance": [1] * u.kpc}, "Only the profile's table"),
        ("a.csv", {"log_distance": True}, "figure takes log_distance"),
        ("a.pdf", {"distance_range": [2, 1] * u.kpc}, "two increasing distances"),
        ("a.pdf", {"table": "stars"}, "The figures are"),
        ("a.pdf", {"table": "law"}, "vary_law"),
        ("a.pdf", {"table": "inferred"}, "infer="),
    ],
)
def test_export_rejects_invalid_arguments_without_writing(
    small_fit, tmp_path, name, options, cause
):
    with pytest.raises(HmeadError, match=cause):
        small_fit.export(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_plot_draws_profile_in_requested_band(small_fit, small_field):
    figure = small_fit.plot("A_V", small_field.truth)
    lines = {line.get_label(): line for line in figure.axes[0].lines}
    expected = small_fit.sample(small_fit.distance, "A_V")
    np.testing.assert_allclose(
        lines["Mean"].get_ydata()[:-1], expected["A"][expected["reliable"]].value, rtol=1e-5
    )
    assert "Truth" in lines
    assert "Simulated" in figure.get_suptitle()
    assert "Seed 1" in figure.get_supxlabel().replace("\n", " ")
    ax = Figure().subplots()
    assert small_fit.plot(ax=ax) is ax.figure


def test_plot_inferred_law_and_checks_match_tables(small_fit):
    row = {"name": "imf_slope", "value": 2.2, "error": 0.1, "prior_value": 2.7, "prior_error": 0.4}
    law = QTable({"distance": [500, 2000] * u.pc, "reliable": [True, True]})
    for name, value in {"R": 4.0, "sigma_R": 0.3, "prior_R": 3.1, "prior_sigma_R": 0.2}.items():
        law[name], law[f"{name}_err"] = value, 0.1
    fit = replace(small_fit, inferred=QTable([row]), law=law)
    peaks = [
        line.get_xdata()[line.get_ydata().argmax()] for line in fit.plot_inferred().axes[0].lines
    ]
    assert peaks == pytest.approx([2.7, 2.2])
    assert [line.get_ydata()[0] for line in fit.plot_law().axes[0].lines] == [3.1, 4.0]
    assert "R = 4.00 ± 0.10" in fit.summary()
    checks = fit.plot_checks()
    assert checks.axes[0].lines[0].get_ydata().sum() == fit.stars["used"].sum()
    assert checks._repr_png_().startswith(b"\x89PNG")


def test_to_arviz_matches_profile(small_fit):
    import arviz

    tree = small_fit.to_arviz()
    summary = arviz.summary(tree, var_names=["A"], round_to="none")
    np.testing.assert_allclose(summary["mean"], small_fit.profile["A"].value, rtol=1e-4)
    assert summary["r_hat"].max() < 1.05
    assert tree.posterior.attrs["seed"] == "1"


def test_summary_and_plot_escape_field_name(small_fit):
    catalogue = replace(small_fit.catalogue, name="<script>\x1b[2J $\\frac$")
    fit = replace(small_fit, catalogue=catalogue)
    assert "<script>" not in fit._repr_html_()
    assert "\x1b" not in repr(fit)
    assert "(simulated)" in repr(fit)
    assert fit.plot()._repr_png_()
