import asyncio
import io

import astropy.units as u
import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.crossmatch_fields import simulate_scenario, simulate_xray_field
from hmead import crossmatch
from hmead.errors import HmeadError
from hmead.tables import read_table
from hmead.widgets import CrossmatchTab


@pytest.fixture
def tab():
    return CrossmatchTab()


def upload_file(tab, side, name, content):
    tab.controls.slots[side].drop_zone[0].value = {name: content}


def upload_tables(tab, tables):
    for side, table in zip(("left", "right", "third"), tables, strict=False):
        table.write(buffer := io.StringIO(), format="ascii.csv")
        upload_file(tab, side, f"{side}.csv", buffer.getvalue())


def read_download(tab):
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return read_table(runner.run(tab.catalogues.write_download()).getvalue())


def test_curves_follow_the_settings_of_their_own_tab(tab):
    other = CrossmatchTab()
    tab.settings.param.update(slope=1.0, error2=0.5)
    data = tab.curves.source.data
    expected = crossmatch.log10_bayes_factor(
        data["separation"] * u.arcsec, 0.1 * u.arcsec, 0.5 * u.arcsec, slope=1.0
    )
    assert_allclose(data["log10_clustered"], expected)
    assert 1 / other.curves.source.data["correction"][0] == pytest.approx(49, abs=0.5)


def test_pinned_curves_persist_until_a_preset_replaces_them(tab):
    before = tab.curves.source.data["correction"]
    tab.settings.pin_curve()
    tab.settings.slope = 1.2
    assert_allclose(tab.curves.pinned.data["correction"], [before])
    tab.apply_preset("Figure 1")
    at_zero = [1 / curve[0] for curve in tab.curves.pinned.data["correction"][1::3]]
    assert_allclose(at_zero, [10, 49, 256], atol=0.5)
    with pytest.raises(HmeadError, match="Figure 3"):
        tab.apply_preset("Figure 4")


def test_polynomial_and_monte_carlo_overlays_follow_the_settings(tab):
    tab.settings.param.update(polynomial=True, monte_carlo=True)
    five_terms = abs(tab.curves.polynomial.data["residual"]).max()
    tab.settings.terms = 3
    assert abs(tab.curves.polynomial.data["residual"]).max() > 3 * five_terms
    sampled, exact = tab.curves.monte_carlo.data["value"], tab.curves.source.data["correction"]
    assert_allclose(sampled, exact[8::32], rtol=0.2)


def test_simulation_is_labelled_and_follows_the_sliders_only_on_request(tab):
    tab.catalogues.simulate(seed=1)
    measured = tab.catalogues.pairs
    assert "Simulated" in tab.status.object
    assert "Expected false matches" in tab.status.object
    assert tab.controls.download.filename == "simulated_pairs.fits"
    tab.settings.param.update(amplitude=0, log10_prior=-10)
    assert tab.catalogues.pairs is measured
    tab.catalogues.param.update(use_slider_clustering=True, use_slider_prior=True)
    assert tab.catalogues.pairs.meta["amplitude"] == 0
    assert tab.catalogues.pairs.meta["prior"] == pytest.approx(1e-10, abs=0)


def test_adopt_buttons_set_the_sliders_to_the_measurements(tab):
    left, right = simulate_scenario(3000, seed=1, amplitude=0.04, error_scale=2)
    upload_tables(tab, [left, right[:2500]])
    for slot in tab.catalogues.slots.values():
        slot.error = "error"
    plots, meta = tab.calibration_plots, tab.catalogues.pairs.meta
    plots.adopt_button.clicks += 1
    assert tab.settings.amplitude == pytest.approx(meta["amplitude"], rel=0.01)
    assert_allclose(plots.correlation.data["sliders"], plots.correlation.data["used"], rtol=0.01)
    plots.adopt_errors_button.clicks += 1
    assert_allclose([tab.settings.error1, tab.settings.error2], [0.2, 0.6], rtol=0.05)
    offsets = tab.catalogues.output.offsets
    assert_allclose(offsets.matches, offsets.fitted, atol=4 * np.sqrt(offsets.fitted.max()))
    assert offsets.quoted.argmax() < offsets.fitted.argmax()


def test_presets_keep_the_errors_of_uploaded_catalogues(tab):
    tab.settings.error2 = 0.3
    upload_tables(tab, simulate_scenario(100, seed=2))
    pairs = tab.catalogues.pairs
    tab.apply_preset("Figure 3")
    assert tab.catalogues.pairs is pairs
    meta = read_download(tab).meta
    assert (meta["file2"], meta["error2"]) == ("right.csv", "0.3 arcsec")
    assert meta["error_scale"] == pairs.meta["error_scale"]


def test_third_catalogue_shows_identifiers_and_survives_a_restore(tab):
    catalogues = simulate_xray_field(80, seed=3, field_ratio=10)
    for table in catalogues:
        table["id"] += 2**62
    tab.catalogues.slots["left"].error = "error"
    tab.catalogues.slots["third"].param.update(error="error", magnitudes="mag")
    tab.catalogues.rows = "Every row of both"
    upload_tables(tab, catalogues)
    assert tab.calibration_plots.feature.value == "mag (3)"
    data = tab.match_views.source.data
    index = int(np.argmax(data["probability"]))
    tab.match_views.source.selected.indices = [index]
    source = catalogues[2][data["row3"][index]]
    for text in (str(source["id"]), f"{source['ra'].value:.6f}", f"mag = {source['mag']:.2f}"):
        assert text in tab.match_views.details.object
    assert read_download(tab)["index_0"].tolist() == list(range(80))

    restored = CrossmatchTab()
    restored.restore_state(tab.get_state())
    assert_allclose(restored.catalogues.pairs["probability"], tab.catalogues.pairs["probability"])
    restored.catalogues.remove_table("third")
    assert "right" in restored.catalogues.pairs.colnames


def test_uploaded_text_is_never_a_path_or_markup(tab, tmp_path):
    path = tmp_path / "mine.csv"
    path.write_text("name,ra,dec\n<i>star,1,2\n")
    upload_file(tab, "left", "a.csv", path.read_text())
    upload_file(tab, "right", "<i>b.csv", str(path))
    assert tab.catalogues.pairs is None
    assert tab.controls.download.disabled
    assert "&lt;i&gt;b.csv was not loaded" in tab.status.object
    assert not tab.controls.slots["right"].drop_zone[0].value
    upload_file(tab, "right", "b.csv", path.read_bytes())
    tab.match_views.source.selected.indices = [0]
    assert "&lt;i&gt;star" in tab.match_views.details.object


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("error", "", "Give the left"),
        ("error", "-1", "not negative"),
        ("error", "0,3", "decimal point"),
        ("error", "1,2,3,4", "got 4 values"),
        ("error", "3 kg", "angle"),
        ("magnitudes", "r", "no column"),
        ("epoch", "16", "year"),
    ],
)
def test_invalid_entries_are_explained(tab, name, text, message):
    upload_tables(tab, simulate_scenario(5, seed=4))
    setattr(tab.catalogues.slots["left"], name, text)
    assert message in tab.status.object
    assert tab.controls.download.disabled


def test_unexpected_error_is_reported_without_its_path(tab, monkeypatch):
    def raise_error(*_, **__):
        raise OSError("/private/file")

    monkeypatch.setattr("hmead.crossmatch.matcher.solve_match", raise_error)
    tab.catalogues.simulate(seed=1)
    assert "Unexpected error" in tab.status.object
    assert "private" not in tab.status.object
