"""Each feature through Python and the command line, on a small and a large simulated input.

A `measure_` function returns the seconds in Python, on the command line, and in Python without the
feature. None marks a measurement that does not apply.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import astropy.units as u
import numpy as np
from astropy.table import QTable

import hmead
from benchmarks.crossmatch_fields import simulate_xray_field
from benchmarks.pages import check_threshold, format_page, format_table
from benchmarks.performance.processes import time_call, time_command

SCENE = {"b": -2, "surveys": ["gaia"], "parallax": True, "proper_motion": True, "radius": 0.2}
LONGITUDE = 75
SOURCES_PER_XRAY_SOURCE = 30


def simulate_file(path, star_count, seed=0, l=LONGITUDE, **scene):
    hmead.simulate(l, **SCENE, n_stars=star_count, seed=seed, **scene).catalogue.save(path)
    return path


def fit_files(paths, **settings):
    fit = hmead.fit(hmead.read_catalogue(paths), seed=0, **settings)
    check_threshold(fit.converged, f"convergence of {len(fit.stars):,} stars, with {[*settings]}")
    return fit


def compare_fits(paths, **settings_without_feature):
    output = paths[0].with_name("fit.fits")
    return (
        time_call(fit_files, paths)[0],
        time_command("fit", *paths, "--seed=0", "--quiet", "-o", output),
        time_call(fit_files, paths, **settings_without_feature)[0],
    )


def measure_cluster(directory, star_count):
    """A tenth of the stars are members."""
    cluster = hmead.Cluster(1300, log_age=8.6, member_count=star_count // 10)
    field_count = star_count - cluster.member_count
    path = simulate_file(directory / "field.fits", field_count, clusters=[cluster])
    return compare_fits([path], clusters=False)


def measure_sky_structure(directory, star_count):
    """Two adjacent cones, one of them behind a cloud."""
    paths = [
        simulate_file(directory / f"{seed}.fits", star_count // 2, seed, l, clouds=clouds)
        for seed, (l, clouds) in enumerate([(LONGITUDE, []), (LONGITUDE + 0.4, [(900, 1.5)])])
    ]
    return compare_fits(paths, sky_structure=False)


def measure_warm_start(directory, star_count):
    paths = [simulate_file(directory / "field.fits", star_count)]
    fresh_seconds, fit = time_call(fit_files, paths)
    warm_seconds, _ = time_call(fit_files, paths, dust_density=1.0, warm_start=fit)
    return warm_seconds, None, fresh_seconds


def measure_dereddening(directory, target_count):
    fit = fit_files([simulate_file(directory / "field.fits", 300)])
    rng = np.random.default_rng(0)
    ranges = {
        "l": [LONGITUDE - 0.1, LONGITUDE + 0.1] * u.deg,
        "b": [SCENE["b"] - 0.1, SCENE["b"] + 0.1] * u.deg,
        "parallax": [0.2, 3] * u.mas,
        "parallax_error": [0.02, 0.2] * u.mas,
        "phot_g_mean_mag": [10, 19] * u.mag,
        "bp_rp": [0.5, 2.5] * u.mag,
    }
    columns = {name: rng.uniform(*r.value, target_count) * r.unit for name, r in ranges.items()}
    fit_path, targets, output = (directory / f"{name}.fits" for name in ("fit", "in", "out"))
    fit.save(fit_path)
    QTable(columns).write(targets)
    python_seconds, _ = time_call(fit.deredden_targets, targets)
    return python_seconds, time_command("deredden", fit_path, targets, "-o", output), None


def measure_three_way_match(directory, source_count):
    paths = [directory / f"{name}.fits" for name in ("xray", "optical", "infrared")]
    primary_count = source_count // SOURCES_PER_XRAY_SOURCE
    for path, table in zip(paths, simulate_xray_field(primary_count, seed=0), strict=True):
        table.write(path)
    python_seconds, _ = time_call(
        hmead.crossmatch.match_catalogues, paths, ["error"] * 3, [None, "mag", "mag"]
    )
    options = "--error1=error --error2=error --error3=error --magnitude2=mag --magnitude3=mag"
    output = directory / "associations.fits"
    return python_seconds, time_command("match", *paths, *options.split(), "-o", output), None


# Each feature's function, its small and large sizes, and their unit.
FEATURES = {
    "A cluster": (measure_cluster, (1000, 10_000), "stars"),
    "Sky structure": (measure_sky_structure, (1000, 10_000), "stars"),
    "Warm start, after changing the dust prior": (measure_warm_start, (1000, 10_000), "stars"),
    "Dereddening": (measure_dereddening, (100, 1_000_000), "targets"),
    "Three-way match": (measure_three_way_match, (6000, 600_000), "sources"),
}


def measure_in_temporary_directory(measure, size):
    with TemporaryDirectory() as directory:
        return measure(Path(directory), size)


def load_kernels():
    """Compile or load the kernels of every feature, and import their modules."""
    fit = hmead.fit(hmead.load_sample("ngc2516")[:100], seed=0, max_draws=50)
    fit.deredden_targets(fit.catalogue.to_table())
    hmead.crossmatch.match_catalogues(simulate_xray_field(100, seed=0), ["error"] * 3)


def format_seconds(seconds):
    return f"{seconds:.{2 if seconds < 1 else 1}f}"


def build_section(features=FEATURES):
    load_kernels()
    rows = []
    for name, (measure, sizes, unit) in features.items():
        times = zip(*(measure_in_temporary_directory(measure, size) for size in sizes), strict=True)
        cells = [" / ".join(format_seconds(s) for s in each if s is not None) for each in times]
        rows.append([name, f"{' / '.join(f'{size:,}' for size in sizes)} {unit}", *cells])
    return format_page(
        "## Features",
        """Wall seconds, from one run on a small and a large simulated file. The fits have Gaia's
        bands and astrometry. The last column is Python's time with the feature off, or for the
        first fit.""",
        format_table(["", "Size", "Python", "Command", "Off"], rows),
    )
