"""Reloads, dropped connections and several visitors."""

from threading import Event

import panel as pn
import pytest
from browser.dashboard_page import (
    ENDLESS,
    SMALL_SCENE,
    click_button,
    drop_files,
    expect,
    expect_text,
    format_catalogue,
    get_column,
    get_input,
    get_overlay_labels,
    open_dashboard,
    reload_dashboard,
    type_value,
    wait_for_change,
    wait_for_status,
    wait_until,
    wait_until_loaded,
)
from hmead.widgets.common.session_tasks import SessionTasks

from benchmarks.dashboard_server import HOST, run_server
from hmead.errors import HmeadError

RECORD_SOCKET = """
const NativeSocket = WebSocket
window.WebSocket = class extends NativeSocket {
    constructor(...args) { super(...args); window.socket = this }
}"""
# Sessions end soon after their page closes.
SHORT_SESSIONS = {
    "check_unused_sessions_milliseconds": 200,
    "unused_session_lifetime_milliseconds": 1000,
}


def test_panel_serve_restores_only_the_same_visitors_work(open_page):
    command = "-m panel serve app.py --address=127.0.0.1 --allow-websocket-origin=127.0.0.1:PORT"
    with run_server(*command.split()) as (address, _):
        owner = open_page()
        open_dashboard(owner, f"http://{address}/app", min_ess=50)
        assert owner.title() == "hmead: dust against distance"
        click_button(owner, "Keep as overlay")
        click_button(owner, "Upload")
        drop_files(owner, "catalogue", {"private.csv": format_catalogue()})
        click_button(owner, "Use these columns")
        expect_text(owner, "120 stars")
        type_value(owner, "Mean [Fe/H] at the Sun (dex)", "-0.2")
        click_button(owner, "Run")
        wait_for_status(owner, "Converged")
        profile, labels = get_column(owner, "profile", "A"), get_overlay_labels(owner)
        reload_dashboard(owner)
        assert (get_column(owner, "profile", "A"), get_overlay_labels(owner)) == (profile, labels)
        assert "private" in labels[1]

        other = open_page()
        open_dashboard(other, owner.url)
        expect_text(other, "loaded in another browser")
        expect(get_input(other, "Mean [Fe/H] at the Sun (dex)")).to_have_value("-0.2")
        assert not get_overlay_labels(other)
        assert "private" not in get_input(other, "Sightline").inner_text()

        open_dashboard(owner, owner.url.replace("-0.2", "0.1"))  # an edited URL takes precedence
        expect(get_input(owner, "Mean [Fe/H] at the Sun (dex)")).to_have_value("0.1")
        assert get_column(owner, "profile", "A") == profile
        for page in (owner, other):
            page.close()


def test_run_survives_a_dropped_connection_and_an_ended_session(page, serve_dashboard):
    url, dashboards = serve_dashboard(**SHORT_SESSIONS)
    page.add_init_script(RECORD_SOCKET)
    open_dashboard(page, url, scene=SMALL_SCENE, **ENDLESS)
    expect_text(page, "100 stars")
    click_button(page, "Run")
    wait_for_status(page, "Sampling")
    run = dashboards[-1].sightline.store.active_run.run
    try:
        with page.expect_event("load"):
            page.evaluate("socket.close()")
            expect_text(page, "Connection lost")
        wait_until_loaded(page)
        wait_for_status(page, "Sampling")
        click_button(page, "Pause")
        wait_for_status(page, "Paused")

        page.goto("about:blank")
        wait_until(page, lambda: not any(d.sightline.store.tasks.is_served for d in dashboards))
        page.go_back()
        wait_for_status(page, "Paused")
        assert dashboards[-1].sightline.store.active_run.run is run
        click_button(page, "Resume")
        wait_for_change(page, "profile", "A", get_column(page, "profile", "A"))
        click_button(page, "Stop")
        wait_for_status(page, "Stopped")
        assert dashboards[-1].fit is run.wait()
    finally:
        run.cancel()


def test_hung_archive_blocks_nobody_and_is_cancelled(open_page, serve_dashboard, monkeypatch):
    release, requests = Event(), []

    def hang(*_, cancel):
        requests.append(cancel)
        release.wait(600)
        raise HmeadError("VizieR did not answer.")

    monkeypatch.setattr("hmead.provenance.catalogue_source.fetch_catalogue", hang)
    url, _ = serve_dashboard()
    first, second = open_page(), open_page()
    try:
        open_dashboard(first, url)
        click_button(first, "Archives")
        for count in range(1, 6):
            click_button(first, "Fetch")
            wait_until(first, lambda count=count: len(requests) >= min(count, 4))
        wait_for_status(first, "Fetching from VizieR…")
        open_dashboard(second, url)
        for page in (second, first):
            if page is first:
                click_button(first, "Cancel")
                wait_for_status(first, "Converged")
                assert all(cancel.is_set() for cancel in requests)
            click_button(page, "Upload")
            drop_files(page, "catalogue", {"mine.csv": format_catalogue()})
            expect_text(page, "Confirm the columns of mine.csv")
    finally:
        release.set()


def test_twenty_visits_make_no_outside_request(page, serve_dashboard, monkeypatch):
    """The page fixture fails on any outside request. Other tests load the deferred plots."""
    monkeypatch.setattr(SessionTasks, "defer_until_loaded", lambda *_: None)
    url, dashboards = serve_dashboard()
    for _ in range(20):
        page.goto(url)
        page.locator("button", has_text="Upload").dispatch_event("click")
        page.locator(".drop-catalogue .filepond--root").wait_for()
    assert len(dashboards) >= 20


def test_page_that_outlives_its_session_makes_no_outside_request(page, serve_dashboard):
    """The page fixture fails on any outside request."""
    url, dashboards = serve_dashboard(**SHORT_SESSIONS)

    def delay_until_the_session_ends(route):
        wait_until(page, lambda: not dashboards[0].sightline.store.tasks.is_served)
        route.continue_()

    page.route("**/bokeh.min.js*", delay_until_the_session_ends, times=1)
    page.goto(url)
    click_button(page, "Upload")
    page.locator(".drop-catalogue .filepond--root").wait_for()
    assert len(dashboards) >= 2


def test_page_fixture_reports_a_request_to_another_host_name(page, serve, problems):
    url = serve(lambda: pn.pane.HTML("empty")).replace(HOST, "localhost")
    with pytest.raises(Exception, match="ERR_NAME_NOT_RESOLVED"):
        page.goto(url)
    wait_until(page, lambda: problems)
    assert f"outside request: {url}" in problems
    problems.clear()
