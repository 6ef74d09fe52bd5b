"""Each time runs from a visitor's input until headless Chromium has painted the response. Those on
the opening sample (977 stars) are medians of three visits.

Run: python -m benchmarks.dashboard
"""

import json
from urllib.parse import urlencode

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.dashboard_server import compile_samplers, launch_chromium, run_server
from benchmarks.pages import check_threshold, print_measurements

REPEAT_COUNT = 3
ENDLESS = {"min_ess": 100_000, "max_draws": 1_000_000}
LARGE_SCENE = json.dumps({"n_stars": 50_000, "clouds": [[1800, 0.7]]})

# Records when the page is first complete, and when each input, frame, star and status is painted.
RECORDER = """
window.log = {inputs: [], frames: [], stars: [], stages: {}}
const afterPaint = (record) => requestAnimationFrame(
    () => setTimeout(() => record(performance.now())))
for (const type of ["pointerup", "keydown"])
    addEventListener(type, (event) => log.inputs.push(event.timeStamp), true)
const poll = setInterval(() => {
    const doc = window.Bokeh?.documents[0]
    if (!doc?.is_idle) return
    clearInterval(poll)
    afterPaint((now) => log.firstPaint = now)
    const watchSource = (source, name) => {
        let isPending = false  // changes that share a paint count once
        source.properties.data.change.connect(() => {
            if (isPending || !source.get_length()) return
            isPending = true
            afterPaint((now) => { log[name].push(now); isPending = false })
        })
    }
    watchSource(doc.get_model_by_name("profile"), "frames")
    window.watchStars = () => watchSource(doc.get_model_by_name("posterior"), "stars")
    const status = [...doc.all_models].find((model) => model.css_classes?.includes?.("status"))
    const container = Bokeh.index.find_one(status).container
    let previous = container.querySelector("b").textContent
    new MutationObserver(() => {
        const stage = container.querySelector("b").textContent
        if (stage != previous) afterPaint((now) => log.stages[stage] ??= now)
        previous = stage
    }).observe(container, {childList: true})
}, 10)
"""
FIND_STAR_PIXEL = """(index) => {
    const doc = Bokeh.documents[0], stars = doc.get_model_by_name("stars").data
    const plot = Bokeh.index.find_one(doc.get_model_by_name("profile_plot"))
    const corner = plot.el.getBoundingClientRect()
    return [corner.x + plot.frame.x_scale.compute(stars.distance[index]),
            corner.y + plot.frame.y_scale.compute(stars.A[index])]
}"""


class Visit:
    """A new visitor, with an empty browser cache. Times are in ms."""

    def __init__(self, browser, url, **query):
        self.page = browser.new_page(viewport={"width": 1440, "height": 1000})
        self.page.set_default_timeout(300_000)
        self.page.add_init_script(RECORDER)
        self.page.goto(f"{url}?{urlencode(query)}")
        self.first_paint = self.wait_for_value("log.firstPaint")
        self.wait_for_value("Bokeh.documents[0].get_model_by_name('loci')?.get_length()")
        self.page.wait_for_timeout(500)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.page.close()

    def wait_for_value(self, expression):
        return self.page.wait_for_function(expression, polling=50).json_value()

    def clear_log(self):
        self.page.evaluate("log.frames = []; log.stages = {}")

    def click_button(self, label):
        self.page.get_by_role("button", name=label, exact=True).click()
        return self.page.evaluate("log.inputs.at(-1)")

    def measure_run(self, start):
        """Return the delays to the first frame and to convergence, and the frames per second."""
        converged = self.wait_for_value("log.stages.Converged")
        frames = self.wait_for_value("log.frames")
        rate = 1000 * (len(frames) - 1) / max(frames[-1] - frames[0], 1)
        return frames[0] - start, converged - start, rate

    def measure_star_taps(self, count):
        self.page.wait_for_timeout(1000)
        self.page.evaluate("watchStars()")
        for index in range(count):
            self.page.mouse.click(*self.page.evaluate(FIND_STAR_PIXEL, index))
            self.page.wait_for_timeout(700)
        log = self.page.evaluate("log")
        taps = np.array(log["inputs"][-count:])
        return [painted - taps[taps < painted][-1] for painted in log["stars"]]


def measure_opening_sample(browser, url):
    visit = Visit(browser, url)
    fresh = visit.measure_run(visit.click_button("Run"))
    tap = np.median(visit.measure_star_taps(3))
    for section in ("Priors", "Dust"):
        visit.click_button(section)
    (box := visit.page.get_by_label("Dust clumpiness")).fill("1.2")
    visit.page.wait_for_timeout(500)
    visit.clear_log()
    box.press("Enter")
    live = visit.measure_run(visit.page.evaluate("log.inputs.at(-1)"))
    visit.page.close()
    return visit.first_paint, *fresh, tap, *live[:2]


def measure_stop(browser, url):
    visit = Visit(browser, url, **ENDLESS)
    visit.click_button("Run")
    visit.wait_for_value("log.stages.Sampling")
    visit.page.wait_for_timeout(1000)
    start = visit.click_button("Stop")
    stopped = visit.wait_for_value("log.stages.Stopped")
    acknowledged = visit.wait_for_value("log.stages.Stopping ?? log.stages.Stopped")
    visit.page.close()
    return acknowledged - start, stopped - start


def measure_large_field(browser, url, seconds=8):
    visit = Visit(browser, url, scene=LARGE_SCENE, **ENDLESS)
    visit.page.get_by_text("50,000 stars").first.wait_for()
    visit.click_button("Run")
    start = visit.wait_for_value("log.stages['Warming up'] ?? log.stages.Sampling")
    visit.page.wait_for_timeout(1000 * seconds)
    times = np.array(visit.wait_for_value("log.frames")) - start
    visit.page.close()
    return np.sum((times > 0) & (times <= 1000 * seconds)) / seconds


def measure_latencies():
    """Return rows of (description, value)."""
    compile_samplers()
    with run_server() as (address, _), sync_playwright() as playwright:
        inputs = (
            launch_chromium(playwright),
            f"http://{address}/",
        )
        Visit(*inputs).page.close()
        paint, first, converged, rate, tap, live_first, live_converged = np.median(
            [measure_opening_sample(*inputs) for _ in range(REPEAT_COUNT)], 0
        )
        stopping, stopped = measure_stop(*inputs)
        large_rate = measure_large_field(*inputs)
    rows = [
        ("First paint, with the opening fit", f"{paint / 1000:.2f} s", paint < 2000),
        ("Run to the first profile", f"{first / 1000:.2f} s", first < 1000),
        ("Run to Converged", f"{converged / 1000:.1f} s", converged < 8000),
        ("Frames a second, over that run", f"{rate:.1f}", rate >= 4),
        (
            "A changed dust prior, to the first profile",
            f"{live_first / 1000:.2f} s",
            live_first < converged / 10,
        ),
        (
            "A changed dust prior, to Converged",
            f"{live_converged / 1000:.1f} s",
            live_converged < converged / 2,
        ),
        ("A tapped star", f"{tap:.0f} ms", tap < 200),
        ("Stop, until the page says Stopping", f"{stopping:.0f} ms", stopping < 300),
        ("Stop, until the draws are a result", f"{stopped:.0f} ms", True),
        ("Frames a second while sampling 50,000 stars", f"{large_rate:.1f}", large_rate >= 2),
    ]
    for description, value, is_acceptable in rows:
        check_threshold(is_acceptable, f"{description}: {value}")
    return [row[:2] for row in rows]


if __name__ == "__main__":
    print_measurements(measure_latencies())
