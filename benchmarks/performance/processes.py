"""Subprocesses that run either this checkout or the baseline release."""

import compileall
import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from time import perf_counter

from benchmarks.pages import ROOT, check_threshold
from hmead.cli.fit import NOT_CONVERGED

BASELINE_COMMIT = "2aff702"
BASELINE_VERSION = "0.1.0"
CACHE_DIRECTORY = ROOT / ".benchmark_cache"


def extract_baseline():
    """Return the directory of the baseline's source, extracting it from git if it is absent."""
    directory = CACHE_DIRECTORY / BASELINE_COMMIT
    if not directory.exists():
        command = ["git", "archive", BASELINE_COMMIT, "hmead", "sample_data"]
        archive = subprocess.check_output(command, cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(directory)
        compileall.compile_dir(directory, quiet=1)  # as pip does
    return directory


def run_python(*arguments, source=ROOT, kernel_cache=None, check=True):
    """Run Python with hmead imported from `source`. Standard output is captured."""
    environment = os.environ | {"PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": ""}
    if kernel_cache:
        environment["NUMBA_CACHE_DIR"] = str(kernel_cache)
    return subprocess.run(
        [sys.executable, "-P", *map(str, arguments)],
        env=environment,
        cwd=source,
        check=check,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    )


def time_call(function, *arguments, **keywords):
    """Return the wall time of a call in seconds, and its result."""
    start_time = perf_counter()
    result = function(*arguments, **keywords)
    return perf_counter() - start_time, result


def time_command(*arguments, **options):
    """Return the wall time of an `hmead` command. `options` are those of `run_python`."""
    seconds, process = time_call(run_python, "-m", "hmead", *arguments, check=False, **options)
    if process.returncode == NOT_CONVERGED:
        check_threshold(False, f"hmead {' '.join(map(str, arguments))}: not converged")
    else:
        process.check_returncode()
    return seconds


def time_fit_in_subprocess(job, **options):
    """Return the result of `timed_fit.time_fit(**job)`, with the process's peak memory."""
    script = Path(__file__).with_name("timed_fit.py")
    return json.loads(run_python(script, json.dumps(job), **options).stdout)


def get_baseline_options():
    """Return the options of `run_python` that select the baseline and its kernel cache."""
    return {"source": extract_baseline(), "kernel_cache": CACHE_DIRECTORY / "kernels"}
