"""A simulated IPHAS map of 100 sightlines with 1,000 stars each, on two workers. Queries and
targets lie in the example map. For recovery, 12 small sightlines run on a two-worker Dask cluster,
where a worker is killed, and then the run, which is resumed.

python -m benchmarks.maps [cost] [queries] [recovery] [sharing] [--sightlines N] [--seeds S...]

The section `sharing` gives the accuracy figures of docs/maps.md, and runs only when it is named.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import astropy.units as u
import numpy as np
import psutil

import hmead
from benchmarks.pages import check_threshold, print_measurements
from benchmarks.performance.processes import BASELINE_VERSION, get_baseline_options, run_python
from hmead.cli.fit import NOT_CONVERGED
from hmead.maps.storage import read_journal

IPHAS_SOURCES = 219e6  # in DR2 (Barentsen et al. 2014), before any cut on quality
RECOVERY_SIGHTLINES = 12
SHARING_DRAWS = 150  # per chain


def list_map_arguments(catalogue, directory, *options):
    return [
        "-m",
        "hmead",
        "map",
        catalogue,
        "--nside=64",
        "--seed=1",
        "-q",
        "-o",
        directory,
        *options,
    ]


def check_exit_status(status):
    if status not in (0, NOT_CONVERGED):
        raise subprocess.CalledProcessError(status, "hmead map")


def simulate_file(path, sightlines, stars):
    hmead.simulate_map(sightlines=sightlines, n_stars=stars, seed=1).catalogue.save(path)
    return path


def time_map(catalogue, directory, **options):
    """Return the wall time of `hmead map` in seconds. `options` are those of `run_python`."""
    start_time = time.perf_counter()
    arguments = list_map_arguments(catalogue, directory, "--workers=2")
    check_exit_status(run_python(*arguments, check=False, **options).returncode)
    return time.perf_counter() - start_time


def measure_cost(directory, options):
    catalogue = simulate_file(directory / "stars.fits", options.sightlines, 1000)
    warm_up_catalogue = simulate_file(directory / "warm_up.fits", 4, 20)
    seconds = {}
    for name, source in [("current", {}), ("baseline", get_baseline_options())]:
        time_map(warm_up_catalogue, directory / f"{name}_warm_up", **source)  # compiles the kernels
        seconds[name] = time_map(catalogue, directory / name, **source)
    dust = hmead.load_map(directory / "current")
    converged_count = np.sum(dust.sightlines["status"] == "converged")
    megabytes = sum(path.stat().st_size for path in dust.directory.rglob("*")) / len(dust) / 1e6
    check_threshold(seconds["current"] <= seconds["baseline"] / 2, f"map times: {seconds}")
    check_threshold(converged_count == len(dust), f"{converged_count} sightlines converged")
    yield "The map", f"{seconds['current']:.0f} s"
    yield f"The map, by version {BASELINE_VERSION}", f"{seconds['baseline']:.0f} s"
    yield "Sightlines converged; disk for each", f"{converged_count}; {megabytes:.1f} MB"
    hours = 2 * seconds["current"] / dust.meta["rows"] * IPHAS_SOURCES / 3600
    yield "At that rate, IPHAS DR2's 219 million sources", f"{hours:,.0f} core-hours"


def measure_queries(directory, options):
    script = Path(__file__).with_name("timed_queries.py")
    baseline, current = (
        json.loads(run_python(script, **source).stdout) for source in (get_baseline_options(), {})
    )
    for name, seconds in [(f", version {BASELINE_VERSION}", baseline), ("", current)]:
        yield (
            f"A million Galactic; ICRS queries{name}",
            "{galactic:.2f}; {icrs:.2f} s".format(**seconds),
        )
    for key, frame, description in [
        ("distances", "galactic", "A million Galactic targets with distances"),
        ("photometry", "icrs", "A million ICRS targets with parallaxes and three bands"),
        ("colour_excess", "icrs", "The same, as E(BP−RP)"),
    ]:
        ratio = current[key] / baseline[frame]
        check_threshold(ratio < 5, f"{description}: {ratio:.1f} times the baseline's queries")
        yield description, f"{current[key]:.2f} s"


def wait_for_entries(process, directory, count):
    while len(list(read_journal(directory))) < count:
        if process.poll() is not None:
            raise RuntimeError("The map finished before a process could be killed.")
        time.sleep(0.1)


def measure_recovery(directory, options):
    from distributed import Client, LocalCluster

    catalogue = simulate_file(directory / "stars.fits", RECOVERY_SIGHTLINES, 100)
    time_map(catalogue, directory / "local")
    output_directory = directory / "cluster"
    workers = {"n_workers": 2, "threads_per_worker": 1, "env": {"HMEAD_THREADS": "1"}}
    ports = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    with LocalCluster(**workers, **ports, silence_logs=50) as cluster, Client(cluster) as client:
        scheduler = f"--scheduler={cluster.scheduler_address}"
        command = [sys.executable, *list_map_arguments(catalogue, output_directory, scheduler)]
        with psutil.Popen(command) as process:
            try:
                wait_for_entries(process, output_directory, RECOVERY_SIGHTLINES // 4)
                psutil.Process(cluster.workers[0].pid).kill()
                wait_for_entries(process, output_directory, RECOVERY_SIGHTLINES // 2)
            finally:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        client.wait_for_workers(2, timeout=120)
        check_exit_status(subprocess.call(command))
    local, resumed = (hmead.load_map(path) for path in (directory / "local", output_directory))
    is_equal = [resumed.profiles[name] == values for name, values in local.profiles.items()]
    identical_count = np.all(is_equal, (0, 2)).sum()
    repeated_count = len(list(read_journal(output_directory))) - len(local)
    check_threshold(identical_count == len(local), f"{identical_count} sightlines are identical")
    check_threshold(repeated_count == 0, f"{repeated_count} sightlines were fitted twice")
    yield (
        "After recovery: sightlines identical to a local run; fitted twice",
        f"{identical_count} of {len(local)}; {repeated_count}",
    )


def compute_residuals(dust, truth):
    """Return the residuals of A and its errors in mag, in the sightlines' reliable ranges."""
    true = u.Quantity([truth.get_scene(p).mean_extinction(dust.distance) for p in truth.pixels])
    near, far = (dust.sightlines[name][:, None] for name in ("near", "far"))
    in_range = (near <= dust.distance) & (dust.distance <= far)
    return np.array([dust.profiles["A"] - true.value, dust.profiles["A_err"]])[:, in_range]


def format_accuracy(residuals, errors):
    coverage = (f"{np.mean(abs(residuals) < n * errors):.0%} within {n}σ" for n in (1, 2))
    return f"rms {np.sqrt(np.mean(residuals**2)):.3f} mag; {', '.join(coverage)}"


def measure_sharing(directory, options):
    results = {True: [], False: []}
    for seed in options.seeds:
        catalogue, truth = hmead.simulate_map(
            sightlines=options.sightlines, n_stars=100, miscalibrated=True, seed=seed
        )
        settings = {"nside": 64, "seed": 1, "max_draws": SHARING_DRAWS, "keep_fits": False}
        for share, residuals in results.items():
            dust = hmead.make_map(catalogue, directory / f"{seed}_{share}", share=share, **settings)
            residuals.append(compute_residuals(dust, truth))
            yield f"Seed {seed}, share={share}", format_accuracy(*residuals[-1])
    shared, independent = (np.hstack(residuals) for residuals in results.values())
    reduction = 1 - np.sqrt(np.mean(shared[0] ** 2) / np.mean(independent[0] ** 2))
    coverage = np.mean(abs(shared[0]) < shared[1])
    check_threshold(reduction >= 0.3, f"sharing lowers the rms error by {reduction:.0%}")
    check_threshold(0.6 <= coverage <= 0.78, f"{coverage:.0%} of the bins are within one error")
    yield "All seeds, share=True", format_accuracy(*shared)
    yield "All seeds, share=False", format_accuracy(*independent)


SECTIONS = {
    "cost": measure_cost,
    "queries": measure_queries,
    "recovery": measure_recovery,
    "sharing": measure_sharing,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, default=list(SECTIONS)[:-1])
    parser.add_argument("--sightlines", type=int, default=100, help="for cost and sharing")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1], help="for sharing")
    options, rows = parser.parse_args(), []
    for name in options.sections:
        with TemporaryDirectory() as directory:
            rows += SECTIONS[name](Path(directory), options)
    print_measurements(rows)


if __name__ == "__main__":
    main()
