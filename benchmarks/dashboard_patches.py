"""The gain of each patch to Bokeh and BokehJS, in CPU time.

Run: python -m benchmarks.dashboard_patches
"""

import gc
import socket
from dataclasses import replace
from time import process_time
from unittest.mock import patch

import numpy as np
import panel as pn
from bokeh.document import Document
from hmead.widgets.server import bokeh_patches
from hmead.widgets.server.bokehjs_patches import PAINT_PATCHES
from hmead.widgets.server.teardown import tear_down_page
from hmead.widgets.sightline.frames import create_fit_frame
from playwright.sync_api import sync_playwright

from benchmarks.dashboard_server import HOST, launch_chromium
from benchmarks.pages import format_table
from hmead.widgets import Dashboard

REPEAT_COUNT, FRAME_COUNT = 5, 12
GET_PROFILE = "Bokeh.documents[0].get_model_by_name('profile')"


def measure_cpu_ms(function, *args):
    start = process_time()
    result = function(*args)
    return 1000 * (process_time() - start), result


def create_session():
    dashboard, document = Dashboard(), Document()
    document.add_root(dashboard.__panel__().get_root(document))
    document.to_json()
    return dashboard, document


def measure_session():
    """Return the median ms to create a session, to tear it down, and to collect what is left."""
    times = []
    for _ in range(REPEAT_COUNT):
        creation, (dashboard, document) = measure_cpu_ms(create_session)
        models = list(document.models)
        for root in document.roots:
            dashboard.__panel__()._cleanup(root)
            pn.state._views.pop(root.ref["id"], None)
        for model in models:
            model.destroy()
        teardown, _ = measure_cpu_ms(tear_down_page, dashboard)
        del dashboard, document, models, model, root
        times.append((creation, teardown, gc.collect()))
    return np.median(times, 0)


def measure_python_patches():
    """Return rows of (patch, measure, without, with). Each patch is added to those before it."""
    create_session()
    gc.collect()
    gc.freeze()
    gc.disable()
    rows, before = [], measure_session()
    for apply_patch, index, label in [
        (bokeh_patches.cache_property_defaults, 0, "ms to create a session"),
        (bokeh_patches.skip_callback_checks, 0, "ms to create a session"),
        (bokeh_patches.break_cycles_on_destroy, 2, "objects left for the collector"),
    ]:
        apply_patch()
        after = measure_session()
        rows.append((apply_patch.__name__, label, f"{before[index]:.0f}", f"{after[index]:.0f}"))
        before = after
    sessions = [create_session() for _ in range(REPEAT_COUNT)]
    collection = measure_cpu_ms(gc.collect)[0] * 30 / len(sessions)
    gc.enable()
    label = "ms of the longest stall, scaled to 30 sessions"
    return [*rows, ("tear_down_page", label, f"{collection:.0f}", f"{before[1]:.0f}")]


def measure_frame_ms(browser, url, dashboards):
    """Return the renderer's CPU ms per frame, while the profile and its axes change."""
    page = browser.new_page(viewport={"width": 1440, "height": 1000})
    page.set_default_timeout(120_000)
    page.goto(url)
    page.wait_for_function("window.Bokeh?.documents[0]?.get_model_by_name('loci')?.get_length()")
    page.wait_for_timeout(2000)
    store, session = dashboards[-1].sightline.store, page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    fit, status = store.fit, store.status

    def get_cpu_seconds():
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    start = get_cpu_seconds()
    for index in range(FRAME_COUNT):
        frame = create_fit_frame(replace(fit, draws=fit.draws * (0.4 if index % 4 < 2 else 1)))
        changes = {"frame": frame, "status": status._replace(progress=index / FRAME_COUNT)}
        painted = page.evaluate(f"{GET_PROFILE}.tags[0] ?? 0")
        store.tasks.start_task(
            "frame", lambda changes=changes: store.tasks.update_page(store.param.update, changes)
        )
        page.wait_for_function(f"{GET_PROFILE}.tags[0] > {painted}", polling=100)
    elapsed = get_cpu_seconds() - start
    page.close()
    return 1000 * elapsed / FRAME_COUNT


def measure_paint_patches():
    """Return rows of (patch, measure, without it alone, with all)."""
    dashboards = []

    def create_page():
        dashboards.append(Dashboard())
        return dashboards[-1].__panel__()

    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    options = {"address": HOST, "websocket_origin": f"{HOST}:{port}", "verbose": False}
    server = pn.serve(create_page, port=port, threaded=True, show=False, **options)
    with sync_playwright() as playwright:
        browser = launch_chromium(playwright)
        inputs, rows = (browser, f"http://{HOST}:{port}/", dashboards), []
        baseline = measure_frame_ms(*inputs)
        for name in list(PAINT_PATCHES):
            with patch.dict(PAINT_PATCHES, {name: ""}):
                without = measure_frame_ms(*inputs)
            rows.append((name, "ms to paint a frame", f"{without:.0f}", f"{baseline:.0f}"))
    server.stop()
    return rows


if __name__ == "__main__":
    rows = measure_python_patches() + measure_paint_patches()
    print(format_table(["Patch", "Measure", "Without", "With"], rows))
