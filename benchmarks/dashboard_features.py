"""Clusters, dereddening and three-way matching through the dashboard, on simulated inputs.

Each time runs from a visitor's input until headless Chromium shows the result.
Run: python -m benchmarks.dashboard_features
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

import numpy as np
from astropy.table import Table
from playwright.sync_api import sync_playwright

from benchmarks.crossmatch_fields import simulate_xray_field
from benchmarks.dashboard import Visit
from benchmarks.dashboard_server import compile_samplers, launch_chromium, run_server
from benchmarks.pages import print_measurements
from benchmarks.performance.features import LONGITUDE, SCENE, SOURCES_PER_XRAY_SOURCE


def measure_cluster(browser, url, _directory, star_count):
    """A tenth of the stars are members."""
    cluster = {"distance": 1300, "log_age": 8.6, "member_count": star_count // 10}
    field_count = star_count - cluster["member_count"]
    scene = SCENE | {"l": LONGITUDE, "n_stars": field_count, "clusters": [cluster], "seed": 0}
    with Visit(browser, url, scene=json.dumps(scene)) as visit:
        visit.page.get_by_text(f"{star_count:,} stars").first.wait_for()
        start_time = monotonic()
        visit.click_button("Run")
        visit.wait_for_value("Bokeh.documents[0].get_model_by_name('members').get_length()")
        return monotonic() - start_time


def measure_dereddening(browser, url, directory, target_count):
    ranges = {
        "l": (179.97, 180.03),
        "b": (-0.03, 0.03),
        "parallax": (0.2, 3),
        "parallax_error": (0.02, 0.2),
        "phot_g_mean_mag": (10, 19),
        "bp_rp": (0.5, 2.5),
    }
    rng, path = np.random.default_rng(0), directory / f"targets_{target_count}.fits"
    Table({name: rng.uniform(*limits, target_count) for name, limits in ranges.items()}).write(path)
    with Visit(browser, url) as visit:
        visit.click_button("Targets")
        return measure_upload(visit.page, {"targets": path}, "targets are reliable")


def measure_three_way_match(browser, url, directory, source_count):
    sides = "left", "right", "third"
    paths = {side: directory / f"{side}_{source_count}.fits" for side in sides}
    tables = simulate_xray_field(source_count // SOURCES_PER_XRAY_SOURCE, seed=0)
    for table, path in zip(tables, paths.values(), strict=True):
        table.write(path)
    with Visit(browser, url) as visit:
        visit.click_button("Cross-match")
        return measure_upload(visit.page, paths, "rows of catalogue 1")


def measure_upload(page, paths, result_text):
    """Return the seconds from dropping `paths`, by drop zone, until `result_text` appears."""
    inputs = {page.locator(f".drop-{zone} input.filepond--browser"): paths[zone] for zone in paths}
    for file_input in inputs:
        file_input.wait_for(state="attached")
    start_time = monotonic()
    for file_input, path in inputs.items():
        file_input.set_input_files(path)
    page.get_by_text(result_text).wait_for()
    return monotonic() - start_time


# Each feature's function, its small and large sizes, and their unit.
FEATURES = {
    "A cluster": (measure_cluster, (1000, 10_000), "stars"),
    "Dereddening": (measure_dereddening, (100, 1_000_000), "targets"),
    "Three-way match": (measure_three_way_match, (6000, 600_000), "sources"),
}


def measure_features():
    compile_samplers()
    with (
        run_server() as (address, _),
        sync_playwright() as playwright,
        TemporaryDirectory() as name,
    ):
        inputs = launch_chromium(playwright), f"http://{address}/", Path(name)
        return [
            (f"{feature}, {size:,} {unit}", f"{measure(*inputs, size):.1f} s")
            for feature, (measure, sizes, unit) in FEATURES.items()
            for size in sizes
        ]


if __name__ == "__main__":
    print_measurements(measure_features())
