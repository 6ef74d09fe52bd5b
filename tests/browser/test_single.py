from hmead.widgets import SingleStarTab

SOURCE = "Bokeh.documents[0].get_model_by_name('single {}').data"


def test_controls_redraw_the_posteriors(page, serve):
    page.goto(serve(lambda: SingleStarTab().__panel__()))
    page.get_by_text("parallax 0.50 ±").wait_for(timeout=180_000)
    assert page.get_by_role("cell", name="Known A(d)").count() == 3
    canvas = page.locator(".bk-Canvas").first
    before = canvas.screenshot()

    page.locator(".single-distance .noUi-handle").press("Home")
    page.get_by_text("In real data it would be saturated").wait_for()
    page.wait_for_function(SOURCE.format("IPHAS truth") + ".x[0] == 100")
    assert page.evaluate(SOURCE.format("SDSS 68") + ".x[0][0]") < 300
    assert canvas.screenshot() != before

    page.get_by_label("Example").select_option("Why Hα helps")
    page.get_by_role("cell", name="Flat prior, without Hα").wait_for()
    page.get_by_label("Type").select_option("K0 giant (red clump)")
    page.get_by_text("Simulated K0 giant (red clump) at 2,000 pc").wait_for()
    page.get_by_label("Gaia parallax").check()
    page.get_by_role("cell", name="Gaia parallax").first.wait_for()
    assert page.get_by_label("Example").input_value() == "Your own star"
    assert page.get_by_text("Hα lies inside the r band").count() == 0
    assert page.get_by_text("scatters about it by 20%").count() == 1
