from dataclasses import replace
from queue import Queue

import astropy.units as u
import numpy as np
import pytest

import hmead
from hmead.maps.example import EXAMPLE_FIELD
from hmead.widgets import MapTab

MODEL = "Bokeh.documents[0].get_model_by_name('map {}')"
MAX_EXTINCTION = f"{MODEL.format('sky')}.data.image[0].reduce((top, A) => A > top ? A : top, 0)"
MARKUP_NAME = "<img src=missing.png> & co"


@pytest.fixture(scope="module")
def example():
    return hmead.example_map()


def find_pixel(page, name, x, y):
    """Return the page coordinates of a point in a plot."""
    script = f"""([x, y]) => {{
        const view = Bokeh.index.get_one({MODEL.format(name + " plot")})
        const box = view.canvas_view.el.getBoundingClientRect()
        return [box.x + view.frame.x_scale.compute(x), box.y + view.frame.y_scale.compute(y)]
    }}"""
    return page.evaluate(script, [float(x), float(y)])


def test_map_tab_selects_and_opens_a_sightline(page, serve, example):
    opened = Queue()
    page.goto(serve(lambda: MapTab(on_open=opened.put).__panel__()))
    page.get_by_text("100 sightlines from").wait_for()
    page.wait_for_function("Bokeh.documents[0].is_idle")
    at_two_kpc = page.evaluate(MAX_EXTINCTION)
    true = np.max(example.query_sightlines(np.arange(len(example)), 2 * u.kpc).value)
    assert at_two_kpc == pytest.approx(true.value)

    page.locator(".map-distance .noUi-handle").press("Home")
    page.get_by_text("at 0.10 kpc").wait_for()
    page.wait_for_function(f"{MAX_EXTINCTION} < 0.3")
    assert page.locator(".tag", has_text="prior-dominated").count() == 1

    near, _, far = EXAMPLE_FIELD.clouds
    index = int(example.find_sightline(near.l, near.b))
    l, b = (example.sightlines[name][index].value for name in "lb")
    page.mouse.click(*find_pixel(page, "sky", l, b))
    page.wait_for_function(f"Math.abs({MODEL.format('sky markers')}.data.x[0][0] - {l}) < 0.01")
    drawn = page.evaluate(f"Array.from({MODEL.format('profile')}.data.A)")
    assert drawn[1:] == pytest.approx(example.profiles["A"][index])
    page.get_by_role("button", name="Open this sightline").click()
    stars = opened.get(timeout=60)
    assert stars.simulated
    assert all(example.find_sightline(stars.l, stars.b) == index)

    angle = np.radians(far.l - EXAMPLE_FIELD.l)
    page.mouse.click(*find_pixel(page, "face-on", 2.7 * np.cos(angle), 2.7 * np.sin(angle)))
    page.locator("p", has_text="at 2.7").or_(page.locator("p", has_text="at 2.6")).wait_for()
    direction_input = page.get_by_label("l and b (deg)")
    page.wait_for_function(f"Math.abs({MODEL.format('sky markers')}.data.x[0][0] - {far.l}) < 1")

    for typed, message in [("north", "Type l and b"), ("10 0", "no sightline at l = 10.00°")]:
        direction_input.fill(typed)
        direction_input.press("Enter")
        page.get_by_role("alert").filter(has_text=message).wait_for()


def test_map_tab_lists_only_maps_in_the_data_directory(page, serve, example, tmp_path):
    rows = example.sightlines.copy()
    rows.meta["name"], rows["pixel"] = MARKUP_NAME, rows["pixel"] - 4096
    rows["l"] = rows["l"] - 45 * u.deg
    (data := tmp_path / "data").mkdir()
    replace(example, sightlines=rows).save(data / "mine.fits")
    (data / "short.fits").write_bytes((data / "mine.fits").read_bytes()[:20_000])
    example.save(tmp_path / "private.fits")
    (data / "link.fits").symlink_to(tmp_path / "private.fits")

    page.goto(serve(lambda: MapTab(data).__panel__()))
    selector = page.get_by_label("Map")
    selector.wait_for()
    options = selector.locator("option").all_inner_texts()
    assert options == ["Simulated example", "mine.fits", "short.fits"]
    page.wait_for_function("Bokeh.documents[0].is_idle")
    page.mouse.move(*find_pixel(page, "sky", EXAMPLE_FIELD.l, 0))
    page.mouse.down()
    page.mouse.move(*find_pixel(page, "sky", EXAMPLE_FIELD.l + 3, 0), steps=3)
    page.mouse.up()

    selector.select_option("short.fits")
    page.get_by_role("alert").filter(has_text="damaged").wait_for()
    assert selector.input_value() == "Simulated example"
    selector.select_option("mine.fits")
    page.get_by_text(MARKUP_NAME).wait_for()
    # The view, though it was dragged, follows the new map to its part of the sky.
    page.wait_for_function(
        f"Math.abs({MODEL.format('sky plot')}.x_range.start - {EXAMPLE_FIELD.l}) > 20"
    )
    page.wait_for_function(f"{MODEL.format('truth')}.data.A.length == 0")
