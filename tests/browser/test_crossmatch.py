import pytest

from benchmarks.crossmatch_fields import simulate_xray_field
from hmead.tables import read_table
from hmead.tables.writers import write_table
from hmead.widgets import CrossmatchTab

SOURCE = "Bokeh.documents[0].get_model_by_name('{}').data"


@pytest.fixture
def tab(page, serve):
    page.goto(serve(lambda: CrossmatchTab().__panel__()))
    page.get_by_text("B/B′ = 48.9").wait_for()
    return page


def test_slider_redraws_the_curves(tab):
    assert tab.evaluate("window.hmeadIsPatched")
    canvas = tab.locator(".bk-Canvas").first
    before = canvas.screenshot()
    handle = tab.locator(".crossmatch-slope .noUi-handle")
    for _ in range(4):
        handle.press("PageUp")
    tab.get_by_text("B/B′ = 256").wait_for()
    assert 1 / tab.evaluate(SOURCE.format("crossmatch") + ".correction[0]") == pytest.approx(
        256, abs=1
    )
    assert canvas.screenshot() != before

    tab.get_by_role("button", name="Figure 3").click()
    tab.get_by_text("δ 0.6, A 0.08, σ 0.5″ and 0.5″").wait_for()
    tab.get_by_text("Even polynomial").click()
    tab.get_by_text("CASE WHEN").wait_for()


def test_simulate_then_upload_three_tables_and_download(tab, tmp_path):
    tab.get_by_role("button", name="Simulate a clustered pair").click()
    tab.wait_for_function(SOURCE.format("crossmatch_pairs") + ".probability.length > 2000")
    tab.get_by_text("Simulated galaxies").wait_for()
    assert tab.evaluate(SOURCE.format("crossmatch_w") + ".value[0]") > 2

    catalogues = simulate_xray_field(100, seed=1, field_ratio=10)
    messages = "Add the right catalogue", "from 100 left", "100 rows of catalogue 1"
    for side, table, message in zip(("left", "right", "third"), catalogues, messages, strict=True):
        write_table(table, path := tmp_path / f"{side}.fits")
        tab.locator(f".drop-{side} input[type=file]").set_input_files(path)
        tab.get_by_text(message).wait_for()
    for text, message in (("poserr", "no column 'poserr'"), ("error", "100 rows of catalogue 1")):
        tab.locator(".left-error input").fill(text)
        tab.keyboard.press("Enter")
        tab.get_by_text(message).wait_for()
    tab.locator(".slick-row").first.click()
    tab.get_by_role("cell", name=f"{catalogues[0]['ra'][0].value:.6f}").wait_for()

    with tab.expect_download() as download:
        tab.get_by_text("Download the table").click()
    associations = read_table(download.value.path())
    assert len(associations) == 100
    assert (associations["id_1"] == associations["id_2"]).mean() > 0.7
    assert associations.meta["error1"] == "error"

    tab.get_by_role("button", name="Simulate a clustered pair").click()
    tab.get_by_text("from 3,000 left").wait_for()
    assert tab.get_by_text("left.fits").count() == 0
    tab.get_by_text("Select a point or a row").wait_for()
