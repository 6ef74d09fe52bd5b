"""A million simulated rows against a million: 50,000 per deg², 70% in common, and errors of 0.1″
and 0.3″. Times are the least of three. astropy's `search_around_sky` finds only the pairs, at 2″.

Run: python -m benchmarks.crossmatch_speed [ROWS]
"""

import resource
import sys
from functools import partial
from time import process_time
from timeit import timeit

import astropy.units as u
import numpy as np
lazy from astropy.coordinates import SkyCoord, search_around_sky

from benchmarks.pages import check_threshold, print_measurements
from benchmarks.performance.timed_fit import BYTES_PER_RSS_UNIT
from hmead.crossmatch import match, simulate_pair

ERRORS = 0.1 * u.arcsec, 0.3 * u.arcsec
SKIES = {"unclustered": 0, "clustered": 0.08}
COMMON_FRACTION = 0.7
MIN_SCORE = 0.993
MAX_GIGABYTES = 1
MAX_TIME_OVER_ASTROPY = {"unclustered": 0.5, "clustered": 0.625}


def search_with_astropy(left, right):
    # New coordinates each time, or astropy would reuse its trees.
    search_around_sky(
        *(SkyCoord(table["ra"], table["dec"]) for table in (left, right)), 2 * u.arcsec
    )


def score_best_pairs(left, right):
    """Return the purity and the completeness of the one-to-one match."""
    pairs = match(left, right, *ERRORS)
    best = pairs[pairs["best"]]
    true_count = np.sum(left["galaxy"][best["left"]] == right["galaxy"][best["right"]])
    return true_count / len(best), true_count / (COMMON_FRACTION * len(left))


def measure_matching(row_count=1_000_000):
    def simulate_sky(label):
        return simulate_pair(row_count, *ERRORS, SKIES[label], common=COMMON_FRACTION, seed=1)

    scores = {label: score_best_pairs(*simulate_sky(label)) for label in SKIES}
    for label, (purity, completeness) in scores.items():
        yield f"Purity and completeness, {label}", f"{purity:.3f}, {completeness:.3f}"
    check_threshold(min(scores["unclustered"]) >= MIN_SCORE, "purity and completeness")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * BYTES_PER_RSS_UNIT / 1e9
    check_threshold(peak < MAX_GIGABYTES, f"peak memory of {peak:.2f} GB")
    yield "Peak memory", f"{peak:.2f} GB"

    for label in SKIES:
        tables = simulate_sky(label)
        jobs = partial(search_with_astropy, *tables), partial(match, *tables, *ERRORS)
        times = [[timeit(job, timer=process_time, number=1) for job in jobs] for _ in range(3)]
        astropy_seconds, seconds = np.min(times, axis=0)
        ratio = seconds / astropy_seconds
        check_threshold(ratio <= MAX_TIME_OVER_ASTROPY[label], f"{label}: {ratio:.2f} of astropy's")
        yield f"CPU time, {label}", f"{seconds:.2f} s; astropy {astropy_seconds:.2f} s"


if __name__ == "__main__":
    print_measurements(measure_matching(*map(int, sys.argv[1:])))
