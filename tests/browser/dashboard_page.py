"""Actions on the dashboard in a browser, and assertions about what it displays."""

import json
import time
from urllib.parse import urlencode

import numpy as np
import pytest

import hmead

expect = pytest.importorskip("playwright.sync_api").expect
TIMEOUT_MS = 180_000  # the first fit on a machine waits for Numba
SMALL_SCENE = json.dumps({"n_stars": 100, "clouds": [[1500, 0.8]], "parallax": True})
ENDLESS = {"min_ess": 100_000, "max_draws": 1_000_000}
GET_MODEL = "Bokeh.documents[0].get_model_by_name"


def wait_until(page, condition):
    """Poll a condition on the server's objects."""
    deadline = time.monotonic() + TIMEOUT_MS / 1000
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        page.wait_for_timeout(50)


def format_catalogue(band_names=("iphas_r", "iphas_i", "iphas_ha"), name_prefix="star"):
    """Return a CSV file of 120 simulated stars."""
    stars = hmead.simulate(n_stars=120, clouds=[(1500, 0.8)], seed=3).catalogue
    lines = [
        f"{name_prefix}{index}," + ",".join(f"{value:.5f}" for value in row)
        for index, row in enumerate(np.c_[stars.l, stars.b, stars.mag])
    ]
    return "\n".join([",".join(["name", "l", "b", *band_names]), *lines]).encode()


def wait_until_loaded(page):
    page.wait_for_function(
        f"window.Bokeh?.documents[0]?.is_idle && {GET_MODEL}('posterior')",
        timeout=TIMEOUT_MS,
        polling=100,
    )


def open_dashboard(page, url, **query):
    page.goto(f"{url}?{urlencode(query)}" if query else url)
    wait_until_loaded(page)


def reload_dashboard(page):
    page.reload()
    wait_until_loaded(page)


def get_button(page, label):
    return page.get_by_role("button", name=label, exact=True).filter(visible=True).first


def click_button(page, label):
    get_button(page, label).click()


def get_input(page, label):
    return page.get_by_label(label, exact=True).filter(visible=True).first


def type_value(page, label, text):
    (box := get_input(page, label)).fill(text)
    box.press("Enter")
    return box


def start_lesson(page, name):
    page.locator(".lessons select").select_option(label=name)
    expect(page.locator(".lesson-text")).to_contain_text(name, timeout=TIMEOUT_MS)


def wait_for_status(page, label):
    expect(page.locator(".status").get_by_role("status")).to_have_text(label, timeout=TIMEOUT_MS)


def expect_text(page, text):
    expect(page.get_by_text(text).filter(visible=True).first).to_be_visible(timeout=TIMEOUT_MS)


def get_column(page, source, name):
    return page.evaluate(f"([s, n]) => Array.from({GET_MODEL}(s).data[n])", [source, name])


def wait_for_change(page, source, name, before):
    script = f"""([s, n, before]) => {{
        const now = Array.from({GET_MODEL}(s)?.data[n] ?? [])
        return now.length && JSON.stringify(now) != JSON.stringify(before)
    }}"""
    page.wait_for_function(script, arg=[source, name, before], timeout=TIMEOUT_MS, polling=100)


def get_overlay_labels(page):
    return page.evaluate(f"{GET_MODEL}('overlay_legend').items.map((item) => item.label.value)")


def find_pixel(page, plot, x, y):
    """Scroll a plot into view, and return the page coordinates of a point in it."""
    script = f"""([name, x, y]) => {{
        const plot = Bokeh.index.find_one({GET_MODEL}(name))
        plot.el.scrollIntoView({{block: "center"}})
        const corner = plot.el.getBoundingClientRect(), {{x_scale, y_scale}} = plot.frame
        return [corner.x + x_scale.compute(x), corner.y + y_scale.compute(y)]
    }}"""
    return page.evaluate(script, [plot, float(x), float(y)])


def expect_in_viewport(page, *plots):
    """Assert that each named plot is wholly visible without scrolling."""
    script = f"""(name) => {{
        const model = {GET_MODEL}(name), view = model && Bokeh.index.find_one(model)
        const box = view?.el.getBoundingClientRect()
        return box?.height > 100 && box.width > 200 && scrollY == 0 && box.top >= 0
            && box.bottom <= innerHeight && box.left >= 0 && box.right <= innerWidth
    }}"""
    for name in plots:
        page.wait_for_function(script, arg=name, timeout=30_000, polling=100)


def drop_files(page, zone, files):
    payloads = [
        {"name": name, "mimeType": "application/octet-stream", "buffer": content}
        for name, content in files.items()
    ]
    page.locator(f".drop-{zone} input.filepond--browser").set_input_files(payloads)


def download_file(page, path):
    click_button(page, "Save and share")
    with page.expect_download() as download:
        click_button(page, "Download")
    download.value.save_as(path)
    return path
