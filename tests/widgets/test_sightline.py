"""The Sightline tab's runs, history, overlays and exports."""

import asyncio
import gc
import tracemalloc
from dataclasses import replace
from urllib.parse import parse_qsl

import astropy.units as u
import numpy as np
import panel as pn
import pytest
from astropy.table import QTable
from bokeh.models import Plot
from hmead.widgets.server.memory import estimate_size
from hmead.widgets.sightline import store as store_module
from hmead.widgets.sightline.exports import format_python, format_query, write_download
from hmead.widgets.sightline.records import label_overlays
from hmead.widgets.sightline.saved_fits import load_opening_record

import hmead
from hmead.errors import HmeadError
from hmead.extinction.quantities import QUANTITIES
from hmead.provenance.catalogue_source import simulate_source
from hmead.provenance.url_state import decode_scene, decode_settings
from hmead.settings import Settings
from hmead.tables import read_table
from hmead.widgets import LESSONS, SightlineTab


async def wait_until(condition):
    async with asyncio.timeout(300):
        while not condition():
            await asyncio.sleep(0.01)


def test_opening_fit_is_of_the_current_sample_and_model():
    """If this fails, run sample_data/make_opening_fit.py."""
    record = load_opening_record()
    fit, catalogue = record.fit, record.source.catalogue
    assert fit.converged
    assert fit.settings.get_changes().keys() == {"seed"}
    np.testing.assert_array_equal(fit.catalogue.mag, catalogue.mag)
    assert fit.star(int(fit.stars["used"].argmax())).summary["A"] > 0
    fresh = hmead.fit(catalogue, seed=2, min_ess=100)
    difference = np.abs(fit.profile["A"] - fresh.extinction(fit.distance).value)
    assert np.all((difference < 0.5 * fit.profile["A_err"])[fit.reliable])


def test_python_and_link_describe_the_downloadable_fit(tab):
    tab.store.live_updates = False
    tab.store.update_settings(binary_fraction=0.2, parallax=False)
    tab.run()
    tab.store.update_settings(binary_fraction=0.9)
    assert tab.store.is_stale
    namespace = {}
    exec(format_python(tab.store), namespace)
    np.testing.assert_array_equal(namespace["fit"].draws, tab.fit.draws)
    assert decode_settings(dict(parse_qsl(format_query(tab.store)))) == tab.fit.settings
    tab.store.update_settings(binary_fraction=0.2)
    assert not tab.store.is_stale


def test_fit_from_python_claims_no_file(small_fit):
    script = format_python(SightlineTab(small_fit).store)
    assert "your_fit" in script
    assert ".fits" not in script


def test_live_update_refits_and_labels_name_the_difference(tab):
    store = tab.store
    store.update_settings(imf_slope=2.2, max_draws=Settings().max_draws)
    assert tab.fit is None  # nothing runs before the first fit
    tab.run()
    first = store.record
    store.add_overlay(first.fit, record=first)
    store.update_settings(imf_slope=2.25)
    assert (tab.fit.settings.priors.imf_slope, store.ghost) == (2.25, first)
    assert label_overlays(store.overlays, store.record, "A6250") == (
        ["Run 2: IMF slope, high mass: 2.2"],
        "Run 3: IMF slope, high mass: 2.25",
    )
    tab.picker.simulator.move_clouds([(900, 1.0)])
    assert store.record.source.scene.clouds[0].distance == 900
    _, label = label_overlays(store.overlays, store.record, "E(B-V)")
    assert f"E(B−V) {QUANTITIES['E(B-V)']:.2f} at 900 pc" in label
    store.open_record(first)
    assert (tab.fit, store.settings.priors.imf_slope) == (first.fit, 2.2)
    assert len(store.history) == 4


def test_looking_at_the_simulator_keeps_a_real_fit(small_fit):
    tab = SightlineTab(small_fit)
    tab.picker.modes.show_page("Simulate")
    assert tab.fit is small_fit
    label = tab.picker.source_list.value
    tab.picker.simulator.simulate(n_stars=30)
    assert tab.fit is None
    assert tab.picker.source_list.value.startswith("Your simulated")
    tab.picker.source_list.value = label
    assert tab.fit is small_fit


def test_history_evicts_live_updates_first(tab, monkeypatch):
    monkeypatch.setattr(store_module, "MAX_HISTORY_LENGTH", 4)
    fields = {k: v for k, v in vars(load_opening_record()).items() if k != "number"}
    for is_live_update in (True, False, True, True, True):
        tab.store.add_record(**fields | {"is_live_update": is_live_update})
    assert [record.number for record in tab.store.history] == [1, 3, 5, 6]
    monkeypatch.setattr(store_module, "MAX_HISTORY_BYTES", 1000)
    tab.store.add_record(**fields)
    assert [record.number for record in tab.store.history] == [6, 7]


def test_history_size_counts_the_arrays_that_a_fit_retains(tab, small_fit):
    """`small_fit` fills the caches that all fits share, so only this fit's arrays are traced."""
    tracemalloc.start()
    try:
        fit = hmead.fit(tab.store.source.catalogue, tab.store.settings)
        estimate, has_tables = estimate_size(fit), fit.get_likelihood() is not None
        sizes = [measure_array_bytes()]
        del fit
        sizes.append(measure_array_bytes())
    finally:
        tracemalloc.stop()
    assert has_tables
    assert estimate > 0.9 * (sizes[0] - sizes[1]) > 0


def measure_array_bytes():
    gc.collect()
    arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
    return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([arrays]).traces)


def test_overlay_limit_is_stated(tab):
    profile = load_opening_record().fit.profile
    for index in range(store_module.MAX_OVERLAYS):
        tab.store.add_overlay(profile, f"curve {index}")
    assert len(tab.profile_plot.plot.select_one({"name": "overlay_legend"}).items) == 20
    with pytest.raises(HmeadError, match="20 overlays"):
        tab.store.add_overlay(profile, "one more")


@pytest.mark.parametrize("burn_in", [10**7, 0])
def test_stop_keeps_posterior_draws_but_no_warm_up_state(tab, burn_in):
    async def run_and_stop():
        tab.store.update_settings(sampler="gibbs", iterations=10**8, burn_in=burn_in, thin=1)
        tab.run()
        await wait_until(lambda: tab.store.frame is not None)
        run = tab.store.active_run.run
        await wait_until(lambda: run.snapshot().stage == "Warming up" or run.snapshot().draws)
        await wait_until(lambda: burn_in or run.snapshot().draws)
        tab.runner.stop_run()
        await tab.store.tasks.wait_until_idle()

    asyncio.run(run_and_stop())
    assert tab.store.status.label == "Stopped"
    if burn_in:
        assert (tab.fit, tab.store.frame, len(tab.store.history)) == (None, None, 1)
    else:
        assert label_overlays([], tab.store.record, "A6250")[1] == "Run 2 (stopped)"


@pytest.mark.parametrize("extension", ["csv", "fits"])
def test_downloads_are_in_the_chosen_quantity(small_fit, extension):
    scale = QUANTITIES["A_V"]  # a colour excess is no plain multiple: it omits the law's scale
    for name, columns in {
        "clouds": ["depth", "depth_err"],
        "profile": ["A", "A_high95", "sigma_A", "dust_density"],
        "stars": ["A", "A_err"],
    }.items():
        original = getattr(small_fit, name).copy()
        content = write_download(small_fit, name, extension, "A_V").read()
        table = read_table(content, f"table.{extension}")
        assert "A_V" in table.meta["quantity"]
        assert len(table) > 0
        for column, factor in {"distance": 1, **dict.fromkeys(columns, scale)}.items():
            values = np.ma.filled(table[column].value, np.nan)
            np.testing.assert_allclose(values, factor * original[column].value, 1e-5)
            np.testing.assert_array_equal(getattr(small_fit, name)[column], original[column])


def test_colour_excess_on_screen_equals_its_download(small_fit):
    """The errors of E(B−V) omit the law's scale, so they are not a multiple of those of A6250."""
    tab = SightlineTab(small_fit)
    tab.store.add_overlay(small_fit, "same fit")
    tab.store.quantity = "E(B-V)"
    profile, stars, clouds = (
        small_fit.get_table(name, "E(B-V)") for name in ("profile", "stars", "clouds")
    )
    scaled_error = QUANTITIES["E(B-V)"] * small_fit.profile["A_err"]
    assert np.any(profile["A_err"] < 0.9 * scaled_error)
    plot = tab.profile_plot.plot
    drawn = plot.select_one({"name": "profile"}).data
    for name in ("A", "A_low", "A_high95"):
        np.testing.assert_allclose(drawn[name][::2], profile[name].value, 1e-5)
    overlay_band = plot.select_one({"name": "overlay_legend"}).items[0].renderers[0].data_source
    expected = (profile["A"] + profile["A_err"]).value[small_fit.reliable]
    np.testing.assert_allclose(overlay_band.data["y2"], expected, 1e-5)
    table = tab.views.show_page("Stars").table.value
    np.testing.assert_allclose(table["± E(B−V)"], stars["A_err"].value, atol=0.0051)
    panes = tab.views.show_page("Clouds and distances").layout.select(pn.pane.HTML)
    depth = f"{clouds['depth'][0].value:.2f} ± {clouds['depth_err'][0].value:.2f}"
    assert any(depth in pane.object for pane in panes)


def test_every_download_is_written(small_fit):
    tab = SightlineTab(small_fit)
    exports, tab.store.quantity = tab.views.show_page("Save and share"), "A_V"
    for contents in exports.param.contents.objects:
        exports.contents = contents
        assert asyncio.run(exports.create_file()).read(6).startswith((b"SIMPLE", b"%PDF"))
    exports.contents = "clouds"
    assert exports.download.filename == "simulated_clouds_AV.fits"


def test_colour_key_follows_the_quantity():
    tab = SightlineTab()
    diagrams = tab.views.show_page("Diagrams")
    limit = diagrams.colour_mapper.high
    tab.store.quantity = "A_V"
    assert "Aᵥ" in diagrams.key.object
    assert diagrams.colour_mapper.high == pytest.approx(QUANTITIES["A_V"] * limit, abs=0.01)


def test_archives_receive_the_tapped_direction(tab, monkeypatch):
    requests = []

    def fetch_catalogue(*arguments, cancel):
        requests.append(arguments)
        raise HmeadError("VizieR did not answer.")

    monkeypatch.setattr("hmead.provenance.catalogue_source.fetch_catalogue", fetch_catalogue)
    tab.picker.modes.show_page("Archives")
    tab.picker.select_direction(-20, 1.5)
    tab.picker.fetch_catalogue()
    assert requests == [("l=340 b=1.5", 5, ["iphas"])]
    assert (tab.store.error_message, tab.store.activity) == ("VizieR did not answer.", "")


def test_query_round_trips_the_scene_and_the_settings(tab):
    tab.store.update_settings(edges=[0, 500, 900], bulge=True, seed=2**62)
    other = SightlineTab()
    other.apply_query(tab.get_query())
    assert other.store.settings == tab.store.settings
    assert replace(other.store.source.scene) == tab.store.source.scene
    assert SightlineTab().store.settings == Settings()


@pytest.mark.parametrize(
    "query",
    [
        {"chains": "2.5"},
        {"parallax": "perhaps"},
        {"metallicity": "NaN"},
        {"limits": "[[1]]"},
        {"sample": "../app"},
        {"scene": '{"n_stars": 900000}'},
        {"scene": "[]"},
        {"scene": '{"clusters": [[1000, 8]]}'},
        {"scene": '{"clusters": [{"distance": 900, "log_age": 8, "member_count": 90000}]}'},
        {"file": "app.py"},
        {"file": "app.py", "read": '{"max_bytes": 1}'},
    ],
)
def test_apply_query_rejects_invalid_values(query, shared_tab):
    with pytest.raises(HmeadError):
        shared_tab.apply_query(query)


@pytest.fixture(scope="module")
def shared_tab():
    return SightlineTab()


def test_checks_and_galaxy_views_render_every_plot(small_fit):
    law = {"distance": [500, 1000] * u.pc}
    law |= {
        f"{p}{n}{e}": [3.0, 3.2]
        for p in ("", "prior_")
        for n in ("R", "sigma_R")
        for e in ("", "_err")
    }
    inferred = {"name": ["imf_slope"], "value": [2.5], "error": [0.1]}
    inferred |= {"prior_value": [2.7], "prior_error": [0.4]}
    tab = SightlineTab(replace(small_fit, law=QTable(law), inferred=QTable(inferred)))
    for name, count in [("Checks", len(set(small_fit.checks["quantity"]))), ("Galaxy", 4)]:
        root = tab.views.show_page(name).layout.get_root()
        assert len(list(root.select({"type": Plot}))) == count, tab.store.error_message


@pytest.mark.parametrize("name", [name for name, lesson in LESSONS.items() if lesson.scene])
def test_lesson_scene_is_within_the_limits_of_a_link(name):
    source = simulate_source(LESSONS[name].scene, 1)
    assert decode_scene(source.query["scene"])[0] == LESSONS[name].scene
