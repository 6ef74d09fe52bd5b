"""CPU time to read a simulated catalogue, beside astropy's bare parse of the same file.

python -m benchmarks.reading [ROWS]
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from astropy.table import Table

from benchmarks.pages import print_measurements
from hmead import read_catalogue


def measure_cpu_seconds(read, path):
    start = time.process_time()
    read(path)
    return time.process_time() - start


def measure_reading(row_count=1_000_000):
    rng = np.random.default_rng(0)
    table = Table({"source_id": 2**60 + np.arange(row_count)})
    table["ra"], table["dec"] = rng.uniform(40, 41, (2, row_count)).round(7)
    for band in ("r", "i", "ha"):
        table[band] = rng.uniform(13, 20, row_count).round(3)
        table[f"{band}Err"] = rng.uniform(0.01, 0.1, row_count).round(3)
    with TemporaryDirectory() as directory:
        for suffix in (".fits", ".csv"):
            path = Path(directory, "simulated").with_suffix(suffix)
            table.write(path)
            hmead_seconds, astropy_seconds = (
                measure_cpu_seconds(read_catalogue, path),
                measure_cpu_seconds(Table.read, path),
            )
            megabytes = path.stat().st_size / 1e6
            yield (
                f"{row_count:,} rows, {megabytes:.0f} MB of {suffix}",
                f"{hmead_seconds:.2f} s; astropy {astropy_seconds:.2f} s",
            )


if __name__ == "__main__":
    print_measurements(measure_reading(*map(int, sys.argv[1:])))
