"""The Sightline tab in Chromium: runs, controls, live refits and views."""

import numpy as np
import pytest
from browser.dashboard_page import (
    ENDLESS,
    GET_MODEL,
    SMALL_SCENE,
    click_button,
    download_file,
    expect,
    expect_in_viewport,
    expect_text,
    find_pixel,
    get_button,
    get_column,
    get_input,
    get_overlay_labels,
    open_dashboard,
    type_value,
    wait_for_change,
    wait_for_status,
    wait_until,
)

from hmead.extinction.quantities import QUANTITIES
from hmead.tables import read_table


def test_opening_fit_fills_every_view_in_the_chosen_quantity(page, serve_dashboard, tmp_path):
    url, dashboards = serve_dashboard()
    open_dashboard(page, url)
    fit, scale = dashboards[0].fit, QUANTITIES["E(B-V)"]
    wait_for_status(page, "Converged")
    before = get_column(page, "profile", "A")
    np.testing.assert_allclose(before[::2], fit.profile["A"].value, 1e-5)
    click_button(page, "E(B−V)")
    wait_for_change(page, "profile", "A", before)
    expected = fit.get_table("profile", "E(B-V)")["A"].value
    np.testing.assert_allclose(get_column(page, "profile", "A")[::2], expected, 1e-5)

    click_button(page, "Stars")
    page.locator(".tabulator-col-title", has_text="± d").click()
    best = int(np.nanargmin(fit.stars["distance_err"].value.round()))
    first_cell = page.locator(".tabulator-row").first.locator("[tabulator-field=row]")
    expect(first_cell).to_have_text(str(best), timeout=30_000)
    row = int(np.nanargmax(fit.stars["A"].value * (fit.stars["distance"].value < 1500)))
    x, y = fit.stars["distance"][row].value / 1000, scale * fit.stars["A"][row].value
    page.mouse.click(*find_pixel(page, "profile_plot", x, y))
    expect_text(page, f"Star in row {row}")
    selected_cell = page.locator(".tabulator-selected [tabulator-field=row]")
    expect(selected_cell).to_have_text(str(row), timeout=30_000)
    other_row = (
        first_cell
        if first_cell.inner_text() != str(row)
        else page.locator(".tabulator-row [tabulator-field=row]").last
    )
    other = other_row.inner_text()
    other_row.click()
    expect_text(page, f"Star in row {other}")

    click_button(page, "Clouds and distances")
    depth = fit.get_table("clouds", "E(B-V)")["depth"][0].value
    expect_text(page, f"{depth:.2f} ±")
    type_value(page, "Its E(B−V) (mag)", "0.4")
    expect_text(page, f"{fit.distance_to(0.4, 0.1 * scale, 'E(B-V)').value.value:,.0f} pc")
    click_button(page, "Chains")
    wait_for_change(page, "traces", "colour", [])
    for view, text in [("Checks", "Probable outliers"), ("Galaxy", "Grey: the prior")]:
        click_button(page, view)
        expect_text(page, text)
    click_button(page, "Catalogue")
    expect_text(page, "977 rows")
    click_button(page, "Save and share")
    get_input(page, "Contents").select_option(label="Table: clouds")
    expect_text(page, "Extinctions are given as E(B−V)")
    clouds = read_table(download_file(page, tmp_path / "clouds.fits"))
    assert clouds["depth"][0] == pytest.approx(depth)


def test_pause_resume_and_stop_keep_the_zoom_and_the_draws(page, serve_dashboard):
    url, dashboards = serve_dashboard()
    open_dashboard(page, url, scene=SMALL_SCENE, **ENDLESS)
    expect_text(page, "100 stars")
    click_button(page, "Run")
    wait_for_status(page, "Sampling")
    axis, selection = f"{GET_MODEL}('profile_plot').x_range", f"{GET_MODEL}('stars').selected"
    page.evaluate(f"{axis}.setv({{start: 1, end: 2}}); {selection}.indices = [3, 5]")
    assert page.evaluate(f"{GET_MODEL}('badge').text") == "Preview: not converged"
    click_button(page, "Pause")
    wait_for_status(page, "Paused")
    paused = get_column(page, "profile", "A")
    click_button(page, "Resume")
    wait_for_change(page, "profile", "A", paused)
    click_button(page, "Stop")
    wait_for_status(page, "Stopped")
    assert dashboards[0].fit.draws.size > 0
    assert page.evaluate(f"[{axis}.start, {axis}.end, ...{selection}.indices]") == [1, 2, 3, 5]
    click_button(page, "Stars")
    expect_text(page, "2 selected rows")
    click_button(page, "Clouds and distances")
    expect_text(page, "its clouds are not listed")
    click_button(page, "History")
    expect_text(page, "Run 2 (stopped)")


def test_controls_show_the_values_in_force_and_refit_live(page, serve_dashboard):
    url, dashboards = serve_dashboard()
    open_dashboard(page, url, scene=SMALL_SCENE, min_ess=50, imf_slope=2.2)
    store = dashboards[0].sightline.store
    expect_text(page, "100 stars")
    for section in ("Priors", "Masses, ages and metallicities"):
        click_button(page, section)
    for text, key in [("9", "Enter"), ("", "Enter"), ("9", "Tab"), ("abc", "Enter")]:
        (box := get_input(page, "IMF slope, high mass")).fill(text)
        box.press(key)
        expect_text(page, f"“{text}” was not applied. Enter a number (1 to 4.5).")
        expect(box).to_have_value("2.2")
    get_input(page, "Binary fraction").fill("0.25")  # committed by the click on Run
    click_button(page, "Run")
    wait_for_status(page, "Converged")
    first = store.record
    assert (first.fit.settings.priors.imf_slope, first.fit.settings.priors.binary_fraction) == (
        2.2,
        0.25,
    )

    type_value(page, "IMF slope, high mass", "2.25")
    wait_until(page, lambda: store.record not in (None, first))
    wait_for_change(page, "ghost", "A", [])
    ghost = np.array(get_column(page, "ghost", "A"), float)[::2]
    reliable = first.fit.reliable
    np.testing.assert_allclose(ghost[reliable], first.fit.profile["A"].value[reliable], 1e-5)
    assert "imf_slope=2.25" in page.url
    click_button(page, "History")
    page.locator(".history").get_by_role("button", name="Overlay").nth(1).click()
    wait_until(page, lambda: get_overlay_labels(page))
    assert [label.rpartition(" ")[2] for label in get_overlay_labels(page)] == ["2.2", "2.25"]

    second = store.record
    (x,), (y,) = (get_column(page, "clouds", name) for name in ("x", "y"))
    page.mouse.move(*find_pixel(page, "profile_plot", x, y))
    page.mouse.down()
    page.wait_for_timeout(600)  # a long press
    page.mouse.move(*find_pixel(page, "profile_plot", 2.5, y + 0.5), steps=4)
    page.mouse.up()
    wait_until(page, lambda: store.record not in (None, second))
    assert store.record.source.scene.clouds[0].distance == pytest.approx(2500, abs=150)

    page.mouse.click(*find_pixel(page, "galactic_plane", 40, -5))
    expect_text(page, "b = -")
    assert (store.source.scene.l, store.source.scene.b) == pytest.approx((40, -5), abs=3)
    page.locator(".history").get_by_role("button", name="Reopen").nth(2).click()
    expect(get_input(page, "IMF slope, high mass")).to_have_value("2.2", timeout=30_000)
    assert store.record is first


def test_sidebar_collapses_on_a_phone(open_page, serve_dashboard):
    page = open_page(390, 844, is_mobile=True, has_touch=True)
    open_dashboard(page, serve_dashboard()[0])
    expect_in_viewport(page, "profile_plot", "density_plot")
    expect(get_button(page, "Upload")).to_have_count(0)
    click_button(page, "☰ Controls")
    expect(get_button(page, "Upload")).to_be_in_viewport(timeout=30_000)
    for tab, text in [
        ("Single star", "Simulated A0"),
        ("Map", "sightlines from"),
        ("Cross-match", "galax"),
    ]:
        click_button(page, tab)
        expect_text(page, text)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
