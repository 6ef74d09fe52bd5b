"""Real X-ray sources in COSMOS against optical and infrared catalogues, beside nway.

Run: python -m benchmarks.crossmatch_cosmos [PATH_TO_NWAY.PY]

Install nway in an environment of its own. Without it, only hmead is timed.
"""

import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import astropy.units as u
import numpy as np
from astropy.table import Table

from benchmarks.pages import SHARED
from hmead import crossmatch

NAMES = ("xmm", "optical", "irac")
ERRORS = ["pos_err", 0.1 * u.arcsec, 0.5 * u.arcsec]
MAGNITUDES = [None, "MAG", "mag_ch1"]
SECURE_PROBABILITY = 0.9
HMEAD_ARGUMENTS = """match xmm.fits optical.fits irac.fits --error1 pos_err --error2 0.1
    --error3 0.5 --magnitude2 MAG --magnitude3 mag_ch1 --join -o hmead.fits"""
NWAY_ARGUMENTS = """xmm.fits :pos_err optical.fits 0.1 irac.fits 0.5 --out nway.fits --radius 15
    --mag OPT:MAG auto --mag IRAC:mag_ch1 auto --mag-radius 3.5"""


def read_cosmos(directory):
    """Return the X-ray, optical and infrared tables."""
    return [Table.read(directory / f"cosmos_{name}.fits") for name in NAMES]


def count_agreements(associations, catalogues, reference):
    """Return the number of nway's secure associations that are also ours, and their total."""
    best = crossmatch.join_catalogues(associations, catalogues)
    best = best[[list(best["ID_1"]).index(source_id) for source_id in reference["xmm_id"]]]
    agrees = (best["ID_2"].filled(-1) == reference["optical_id"].filled(-1)) & (
        best["ID_3"].filled(-1) == reference["irac_id"].filled(-1)
    )
    is_secure = np.minimum(reference["p_any"], reference["p_i"]) > SECURE_PROBABILITY
    return int(agrees[is_secure].sum()), int(is_secure.sum())


def count_secure_after_shift(catalogues, east, north):
    """Return how many X-ray sources, shifted by these arcminutes, have a secure counterpart."""
    shifted = catalogues[0].copy()
    shifted["RA"] += east / 60
    shifted["DEC"] += north / 60
    associations = crossmatch.match_catalogues([shifted, *catalogues[1:]], ERRORS, MAGNITUDES)
    best = associations[associations["best"]]
    return int(np.sum(1 - best["p_no_counterpart"] > SECURE_PROBABILITY))


def measure_cpu_time(command, directory):
    """Return the CPU seconds of a command, including its start-up."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(nway=None):
    source = SHARED / "crossmatch"
    catalogues = read_cosmos(source)
    pairs = crossmatch.match(*catalogues[:2], *ERRORS[:2])
    print(f"Optical alone: {pairs['best'].sum()} of {len(catalogues[0])} sources matched")
    associations = crossmatch.match_catalogues(catalogues, ERRORS, MAGNITUDES)
    counts = count_agreements(associations, catalogues, Table.read(source / "cosmos_nway.csv"))
    print("Agreement with nway's secure associations: {} of {}".format(*counts))
    shifts = (1, 0), (-1, 0), (0, 1), (0, -1)
    print("Secure after a 1′ shift:", [count_secure_after_shift(catalogues, *s) for s in shifts])

    commands = {"hmead": [sys.executable, "-m", "hmead", *HMEAD_ARGUMENTS.split()]}
    if nway:
        commands["nway"] = [nway, *NWAY_ARGUMENTS.split()]
    with tempfile.TemporaryDirectory() as directory:
        for name in NAMES:
            shutil.copy(source / f"cosmos_{name}.fits", Path(directory, f"{name}.fits"))
        times = [
            [measure_cpu_time(item, directory) for item in commands.values()] for _ in range(2)
        ]
    for name, seconds in zip(commands, np.min(times, axis=0), strict=True):
        print(f"{name}: {seconds:.2f} CPU s")


if __name__ == "__main__":
    main(*sys.argv[1:])
