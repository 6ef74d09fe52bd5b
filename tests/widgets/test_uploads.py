"""The states of the upload form."""

from threading import Thread

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from hmead.widgets.common.file_transfer import DropZone
from hmead.widgets.common.session_tasks import remove_command_line_advice
from hmead.widgets.sightline.exports import format_python, format_query
from hmead.widgets.sightline.uploads import UploadState

import hmead
from hmead.widgets import SightlineTab


@pytest.fixture(scope="module")
def stars():
    return hmead.simulate(n_stars=80, clouds=[(1500, 0.8)], parallax=True, seed=3).catalogue


def format_csv(header, *columns):
    return "\n".join([header, *(",".join(map(str, row)) for row in np.c_[*columns])]).encode()


def format_photometry(stars, bands="iphas_r,iphas_i,iphas_ha"):
    return format_csv(f"l,b,{bands},quality", stars.l, stars.b, stars.mag, np.arange(len(stars)))


def format_gaia(stars):
    sky = SkyCoord(stars.l, stars.b, unit="deg", frame="galactic").icrs
    columns = sky.ra.deg, sky.dec.deg, stars.parallax, stars.parallax_err
    return format_csv("ra,dec,parallax,parallax_error", *columns)


def test_changing_columns_keeps_gaia_and_the_fit(tab, stars):
    uploads, store = tab.uploads, tab.store
    uploads.receive_files([("mine.csv", format_photometry(stars))])
    previous = store.source
    uploads.attach_gaia([("gaia.csv", format_gaia(stars))])
    assert store.source is previous
    assert "Confirm or cancel" in store.error_message
    uploads.confirm_columns()
    assert tab.picker.source_list.value == "mine (loaded)"
    assert tab.controls.inputs["parallax"].disabled
    uploads.attach_gaia([("gaia.csv", format_gaia(stars))])
    assert not tab.controls.inputs["parallax"].disabled, store.error_message
    tab.run()
    record = store.record

    for close_form in (uploads.reset_form, uploads.confirm_columns):
        uploads.edit_columns()
        assert uploads.form.visible
        close_form()
        assert (store.record, uploads.state) == (record, UploadState.IDLE)
    uploads.edit_columns()
    uploads.row_form.add_limit("quality", None, 59)
    uploads.confirm_columns()
    assert store.source.catalogue.usable.sum() <= 60
    assert np.isfinite(store.source.catalogue.parallax).any()
    assert store.ghost is record
    assert tab.fit is not None


def test_row_selection_is_in_the_python_and_the_link(stars, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "field.csv").write_bytes(format_photometry(stars))
    tab = SightlineTab(data_folder=tmp_path)
    tab.picker.source_list.value = "field.csv"
    tab.uploads.edit_columns()
    form = tab.uploads.row_form
    form.param.update(centre="l=180 b=0", radius="two")
    tab.uploads.confirm_columns()
    assert tab.uploads.state is UploadState.CONFIRMING
    form.radius = "2"
    form.add_limit("quality", 10, None)
    tab.uploads.confirm_columns()
    expected = (np.hypot(stars.l - 180, stars.b) < 2 / 60) & (np.arange(len(stars)) >= 10)
    np.testing.assert_array_equal(tab.store.source.catalogue.usable, expected)

    namespace = {}
    exec(format_python(tab.store).partition("fit =")[0], namespace)
    np.testing.assert_array_equal(namespace["stars"].usable, expected)
    other = SightlineTab(data_folder=tmp_path)
    other.apply_query(tab.get_query())
    np.testing.assert_array_equal(other.store.source.catalogue.usable, expected)


def test_drop_zone_reports_a_file_after_an_earlier_report_that_it_is_missing():
    """Panel can process the names and the file on two threads."""
    reports = []

    def deliver_file_concurrently(names):
        delivery.start()
        delivery.join(0.2)  # it would finish here, if the zone did not serialise its reports
        reports.append(names)

    zone = DropZone(reports.append, "test", on_incomplete=deliver_file_concurrently)
    dropper, names, _ = zone.objects
    delivery = Thread(target=dropper.param.update, kwargs={"value": {"a.csv": b"1"}})
    names.value = '["a.csv"]'
    delivery.join()
    assert reports == [["a.csv"], [("a.csv", b"1")]]


def test_ambiguous_survey_is_not_ticked(tab, stars):
    tab.uploads.receive_files([("mine.csv", format_photometry(stars, "g,r,i"))])
    form = tab.uploads.column_form
    assert form.surveys.value == []
    assert form.problem
    assert "--" not in form.problem
    assert "Python" not in form.problem


def test_saved_fit_replaces_pending_files_and_has_a_link(stars, small_fit, tmp_path):
    small_fit.save(path := tmp_path / "saved.fits")
    tab = SightlineTab(data_folder=tmp_path)
    tab.uploads.receive_files([("a.csv", format_photometry(stars)), ("b.fits", path.read_bytes())])
    assert (tab.uploads.state, len(tab.fit.stars)) == (UploadState.IDLE, len(small_fit.stars))
    tab.picker.source_list.value = "saved.fits"
    assert format_query(tab.store) == "file=saved.fits"
    assert "hmead.load('saved.fits')" in format_python(tab.store)


def test_unreadable_file_leaves_the_list_on_the_loaded_stars(tmp_path):
    (tmp_path / "notes.txt").write_bytes(b"\0\1\2")
    tab = SightlineTab(data_folder=tmp_path)
    label = tab.picker.source_list.value
    tab.picker.source_list.value = "notes.txt"
    assert "notes.txt" in tab.store.error_message
    assert (tab.picker.source_list.value, tab.uploads.state) == (label, UploadState.IDLE)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Name the surveys, as in --survey ps1 (surveys= in Python).", "Name the surveys."),
        ("Select a cone with --centre and --radius (centre= in Python). Go.", "Select a cone. Go."),
        ("Map columns by hand, as in --column iphas_r=mag1.", "Map columns by hand."),
        ("Row 3 has -- in r.", "Row 3 has -- in r."),
    ],
)
def test_remove_command_line_advice(message, expected):
    assert remove_command_line_advice(message) == expected
