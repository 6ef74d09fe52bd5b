"""Time one fit. As a script, it takes `time_fit`'s keywords and prints its result, both as JSON.

The baseline release runs it too, so it may use only the API that both versions have.
"""

import json
import resource
import sys
from time import perf_counter, process_time

import numpy as np

import hmead

BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
COMPARISON_DISTANCES = [1000, 2000, 3000, 4000, 5000]  # pc


def load_kernels(with_crossmatch=False):
    """Compile the kernels or load them from the cache, so that later timings exclude both."""
    hmead.fit(hmead.load_sample()[:30], seed=0, max_draws=50)
    if with_crossmatch:
        hmead.crossmatch.match(*hmead.crossmatch.simulate_pair(1000, seed=0), "error", "error")


def time_fit(paths, surveys=None, gaia=None, seed=0, timeout=None):
    """Read and fit a catalogue. After `timeout` seconds of fitting, stop the fit."""
    wall_start, cpu_start = perf_counter(), process_time()
    try:
        catalogue = hmead.read_catalogue(paths, surveys=surveys)
        run = hmead.start(catalogue.with_gaia(gaia) if gaia else catalogue, seed=seed)
        fit = run.wait(timeout)
    except hmead.HmeadError as error:
        return {"status": "refused", "message": str(error)}
    except TimeoutError:
        run.stop()
        fit = run.wait()
    wall, cpu = perf_counter() - wall_start, process_time() - cpu_start
    bins = fit.reliable if fit.reliable.any() else slice(None)
    comparison_bins = np.searchsorted(fit.edges.value, COMPARISON_DISTANCES) - 1
    return {
        "status": "converged" if fit.converged else "not converged",
        "wall": wall,
        "cpu": cpu,
        "star_count": int(catalogue.usable.sum()),
        "ess": float(fit.ess[bins].min()),
        "r_hat": float(fit.r_hat[bins].max()),
        "comparison_ess": float(fit.ess.take(comparison_bins, mode="clip").min()),
    }


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    load_kernels(with_crossmatch=bool(job.get("gaia")))
    result = time_fit(**job)
    peak_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps(result | {"peak_gigabytes": peak_rss * BYTES_PER_RSS_UNIT / 1e9}))
