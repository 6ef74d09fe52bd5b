"""The time from a slider's key press to the repainted curves, in headless Chromium: the median and
the 90th percentile.

Run: python -m benchmarks.crossmatch_slider
"""

import shutil
import socket

import numpy as np
import panel as pn
from playwright.sync_api import sync_playwright

from benchmarks.pages import check_threshold, print_measurements
from hmead.widgets import CrossmatchTab

MAX_MEDIAN_MILLISECONDS = 100
# The clock stops once the new curves have arrived and all three plots have painted them.
MOVE_SLIDER_SCRIPT = """async (handle, key) => {
    const source = Bokeh.documents[0].get_model_by_name("crossmatch")
    const plots = [...Bokeh.index.query((view) => view.model.type == "Figure")].slice(0, 3)
    const next = (signal) => new Promise((resolve) => {
        const slot = () => { signal.disconnect(slot); resolve() }
        signal.connect(slot)
    })
    const start = performance.now(), arrived = next(source.properties.data.change)
    handle.dispatchEvent(new KeyboardEvent("keydown", {key}))
    await arrived
    await Promise.all(plots.map((plot) => next(plot.repainted)))
    return performance.now() - start
}"""


def measure_latency(page, label):
    """Return the table row of 30 key presses on each of two sliders."""
    times = []
    for name in ("slope", "error2"):
        handle = page.locator(f".crossmatch-{name} .noUi-handle")
        for key in ["ArrowRight"] * 15 + ["ArrowLeft"] * 15:
            times.append(handle.evaluate(MOVE_SLIDER_SCRIPT, key))
            page.wait_for_timeout(100)
    median, percentile_90 = np.percentile(times, [50, 90])
    check_threshold(median <= MAX_MEDIAN_MILLISECONDS, f"{label}: median of {median:.0f} ms")
    return label, f"{median:.0f}, {percentile_90:.0f} ms"


def measure_slider():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = pn.serve(
        lambda: CrossmatchTab().__panel__(),
        port=port,
        address="127.0.0.1",
        websocket_origin=f"127.0.0.1:{port}",
        threaded=True,
        show=False,
        verbose=False,
    )
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1500, "height": 1100})
            page.wait_for_timeout(1000)
            page.goto(f"http://127.0.0.1:{port}/")
            page.get_by_text("The posterior is 50%").wait_for()
            page.wait_for_timeout(1000)
            yield measure_latency(page, "Curves alone")
            page.get_by_role("button", name="Simulate a clustered pair").click()
            page.get_by_text("Simulated galaxies").wait_for(timeout=120_000)
            page.wait_for_timeout(1000)
            yield measure_latency(page, "With a simulated pair")
    finally:
        server.stop()


if __name__ == "__main__":
    print_measurements(measure_slider())
