"""The first fit after installing, which compiles the kernels, beside the baseline release's."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.pages import ROOT, check_threshold, format_page, format_table
from benchmarks.performance.processes import BASELINE_VERSION, get_baseline_options, time_command

MAX_FIRST_FIT_RATIO = 0.5
MAX_HELP_SECONDS = 1


def time_first_commands(output_directory, source, kernel_cache):
    """Return the seconds of a first `hmead fit`, of a second, and of `hmead --help`."""
    shutil.rmtree(kernel_cache, ignore_errors=True)
    sample = source / "sample_data/simulated_l180.ecsv"
    fit = ["fit", sample, "--seed=0", "--quiet", "-o", output_directory / f"{source.name}.fits"]
    return [
        time_command(*arguments, source=source, kernel_cache=kernel_cache)
        for arguments in (fit, fit, ["--help"])
    ]


def build_section():
    with TemporaryDirectory() as name:
        directory = Path(name)
        current = time_first_commands(directory, ROOT, directory / "kernels")
        baseline = time_first_commands(directory, **get_baseline_options())
    ratio = current[0] / baseline[0]
    check_threshold(ratio <= MAX_FIRST_FIT_RATIO, f"first fit: {ratio:.2f} of the baseline's time")
    check_threshold(current[2] <= MAX_HELP_SECONDS, f"hmead --help: {current[2]:.2f} s")
    labels = ["`hmead fit` on 977 simulated stars, with an empty kernel cache", "The second run"]
    rows = [
        [label, f"{new:.1f}", f"{old:.1f}"]
        for label, new, old in zip([*labels, "`hmead --help`"], current, baseline, strict=True)
    ]
    return format_page("## The first fit", format_table(["", "Wall (s)", BASELINE_VERSION], rows))
