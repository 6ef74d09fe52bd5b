"""A visitor's files and links, against a real `hmead serve`."""

import re
from urllib.parse import urlencode

import numpy as np
import pytest
from browser.dashboard_page import (
    click_button,
    download_file,
    drop_files,
    expect,
    expect_text,
    format_catalogue,
    get_button,
    get_column,
    get_input,
    open_dashboard,
    wait_for_status,
)

import hmead
from benchmarks.dashboard_server import run_server

MARKUP = "<img src=x onerror=console.error(1)>"
# Withholds the chunks of any file called slow.csv, as a slow network would.
HOLD_SLOW_FILE = """
const slice = File.prototype.slice
File.prototype.slice = function (...args) {
    if (this.name != "slow.csv") return slice.apply(this, args)
    return {arrayBuffer: () => new Promise(() => {})}
}"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    (root / "data").mkdir()
    for path in (root / "private.csv", root / "data" / "public.csv"):
        path.write_bytes(format_catalogue())
    (root / "data" / "link.csv").symlink_to(root / "private.csv")
    (root / "data" / "notes.txt").write_bytes(b"\0\1\2")
    return root


@pytest.fixture(scope="module")
def url(root):
    with run_server("-m", "hmead", "serve", "--no-show", "--data", root / "data") as (address, _):
        yield f"http://{address}/"


def upload_files(page, files):
    click_button(page, "Upload")
    drop_files(page, "catalogue", files)


def test_catalogue_is_selected_fitted_downloaded_and_reopened(page, url, tmp_path):
    open_dashboard(page, url, min_ess=50)
    upload_files(page, {"mine.csv": format_catalogue(["mag1", "i", "ha"])})
    expect_text(page, "Confirm the columns of mine.csv")
    page.locator(".surveys").get_by_label("IPHAS").check()
    get_input(page, "IPHAS r").select_option(label="mag1")
    click_button(page, "Add a column limit")
    get_input(page, "Column").select_option(label="b")
    get_input(page, "Minimum").fill("zero")
    click_button(page, "Use these columns")
    expect_text(page, "must be a finite number or empty, not 'zero'")
    get_input(page, "Minimum").fill("-0.02")
    click_button(page, "Use these columns")
    expect_text(page, "120 rows")
    expect(get_button(page, "SDSS")).to_be_disabled()
    expect_text(page, "This catalogue has none")
    click_button(page, "Run")
    wait_for_status(page, "Converged")
    shown = get_column(page, "profile", "A")
    click_button(page, "Simulate")
    expect_text(page, "Simulate this field")

    fit = hmead.load(download_file(page, tmp_path / "fit.fits"))
    expect_text(page, "column_limits={'b': (-0.02, None)}")
    assert fit.catalogue.bands == ("iphas_r", "iphas_i", "iphas_ha")
    assert fit.stars["name"][119] == "star119"
    assert 60 < fit.stars["used"].sum() <= np.sum(fit.catalogue.b >= -0.02) < 120
    np.testing.assert_allclose(fit.profile["A"].value, shown[::2], 1e-5)

    open_dashboard(page, url)
    upload_files(page, {"pending.csv": format_catalogue()})
    expect_text(page, "Confirm the columns of pending.csv")
    upload_files(page, {"fit.fits": (tmp_path / "fit.fits").read_bytes()})
    expect_text(page, "reopened from fit.fits")
    expect_text(page, "in sightline")
    expect(page.get_by_text("pending.csv").filter(visible=True)).to_have_count(0)
    np.testing.assert_allclose(get_column(page, "profile", "A"), shown, 1e-5)


def test_form_holds_exactly_the_files_in_the_drop_zone(page, url):
    def expect_files(names):
        heading = page.get_by_role("heading", name=f"Confirm the columns of {names}", exact=True)
        expect(heading).to_be_visible(timeout=60_000)

    def get_item(name):
        return page.locator(".filepond--item", has_text=name)

    page.add_init_script(HOLD_SLOW_FILE)
    open_dashboard(page, url)
    content = format_catalogue()
    upload_files(page, {"a.csv": content, "slow.csv": content})
    wait_for_status(page, "Receiving files…")
    get_item("a.csv").get_by_text("Upload complete").wait_for()
    expect(get_button(page, "Use these columns")).to_have_count(0)
    click_button(page, "Cancel")
    wait_for_status(page, "Converged")
    upload_files(page, {"a.csv": content})
    expect_files("a.csv")
    upload_files(page, {"b.csv": content})
    expect_files("a.csv, b.csv")
    get_item("a.csv").locator(".filepond--action-revert-item-processing").click()
    expect_files("b.csv")
    page.get_by_role("button", name="Cancel", exact=True).last.click()
    wait_for_status(page, "Converged")
    expect(page.get_by_text("b.csv").filter(visible=True)).to_have_count(0)
    upload_files(page, {"c.csv": content})
    expect_files("c.csv")


def test_markup_in_files_and_links_stays_text(page, url):
    open_dashboard(page, url, seed=MARKUP)
    table = format_catalogue(["iphas_r", "iphas_i", MARKUP], name_prefix=MARKUP)
    upload_files(page, {f"{MARKUP}.csv": table})
    expect_text(page, f"Confirm the columns of {MARKUP}.csv")
    expect(page.get_by_role("columnheader", name=MARKUP)).to_be_visible()
    click_button(page, "Use these columns")
    expect_text(page, "120 rows")
    click_button(page, "Stars")
    page.locator(".tabulator-cell", has_text=f"{MARKUP}3").click()
    expect_text(page, f"Star in row 3 · {MARKUP}3")
    click_button(page, "Save and share")
    expect_text(page, f"{MARKUP}.csv'")
    click_button(page, "Compare")
    drop_files(page, "curve", {f"{MARKUP}.csv": b"distance_pc,A_V\n100,0.1\n2000,1\n"})
    expect(page.locator(".overlay").get_by_text(MARKUP)).to_be_visible(timeout=30_000)
    drop_files(page, "curve", {f"{MARKUP}.csv": b"x,y\n1,2\n"})
    expect(page.locator(".notice[role=alert]")).to_contain_text("distance", timeout=30_000)
    assert page.locator("img[src=x]").count() == 0


def test_only_the_data_directory_is_reachable(page, url, root):
    for name in ("../private.csv", root / "private.csv", "link.csv"):
        page.goto(f"{url}?{urlencode({'file': name})}")
        expect_text(page, f"The data directory has no {str(name)[:60]!r}")
    choices = get_input(page, "Sightline")
    assert "link.csv" not in choices.inner_text()
    choices.select_option(label="notes.txt")
    alert = page.locator(".notice[role=alert]")
    expect(alert).to_contain_text("notes.txt", timeout=30_000)
    assert str(root) not in alert.inner_text()
    expect(choices).to_have_value(re.compile("Simulated IPHAS"))
    choices.select_option(label="public.csv")
    expect_text(page, "120 stars")

    upload_files(page, {"path.csv": str(root / "private.csv").encode()})  # text is never a path
    expect(page.locator(".notice").first).to_contain_text(re.compile("."), timeout=30_000)
    for path in ("private.csv", "public.csv", "data/public.csv", "app.py"):
        assert page.request.get(url + path).status == 404
