"""The time and memory of a fit against the number of stars."""

from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import hmead
from benchmarks.pages import check_threshold, format_page, format_table
from benchmarks.performance.processes import time_fit_in_subprocess

SCENE = {"l": 115, "b": -1, "clouds": [(700, 0.4, 40), (2600, 0.7, 120)]}
MAX_GIGABYTES = 4


def measure_fit(star_count):
    with TemporaryDirectory() as directory:
        path = Path(directory, "field.fits")
        hmead.simulate(**SCENE, n_stars=star_count, seed=0).catalogue.save(path)
        return time_fit_in_subprocess({"paths": str(path)})


def build_section(star_counts=(2000, 20_000, 200_000)):
    results = {count: measure_fit(count) for count in star_counts}
    for smaller, larger in pairwise(star_counts):
        ratio = results[larger]["wall"] / results[smaller]["wall"]
        check_threshold(ratio <= larger / smaller, f"{larger:,} stars: {ratio:.1f} times as long")
    rows = []
    for count, result in results.items():
        peak = result["peak_gigabytes"]
        check_threshold(result["status"] == "converged", f"{count:,} stars: {result['status']}")
        check_threshold(peak <= MAX_GIGABYTES, f"{count:,} stars: {peak:.2f} GB")
        times = [f"{result[key]:.1f}" for key in ("wall", "cpu")]
        rows.append([f"{count:,}", *times, f"{peak:.2f}", f"{result['ess']:.0f}"])
    return format_page(
        "## More stars",
        "One fit each of a simulated IPHAS field with two clouds.",
        format_table(["Stars", "Wall (s)", "CPU (s)", "Peak memory (GB)", "ESS"], rows),
    )
