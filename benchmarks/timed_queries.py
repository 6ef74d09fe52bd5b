"""Print, as JSON, the seconds that a million queries and targets take on the example map.

It also runs under the baseline release, which has no targets.
"""

import json
import timeit

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import Table
from astropy_healpix import healpix_to_lonlat

import hmead

COUNT = 1_000_000


def list_calls():
    dust, rng = hmead.example_map(), np.random.default_rng(0)
    pixels, (dx, dy) = rng.choice(dust.sightlines["pixel"], COUNT), rng.random((2, COUNT))
    l, b = healpix_to_lonlat(pixels, 64, dx=dx, dy=dy, order="nested")
    distance, error = rng.uniform([100, 0.02], [5000, 0.4], (COUNT, 2)).T
    galactic = SkyCoord(l.deg * u.deg, b.deg * u.deg, distance * u.pc, frame="galactic")
    icrs = galactic.icrs
    yield "galactic", lambda: dust(galactic)
    yield "icrs", lambda: dust(icrs)
    if not hasattr(dust, "deredden_targets"):
        return
    positions = Table({"l": l.deg, "b": b.deg, "distance": distance})
    gaia = Table({"ra": icrs.ra.deg, "dec": icrs.dec.deg, "parallax_error": error})
    gaia["parallax"] = rng.normal(1000 / distance, error)
    for band, magnitude in [("g", 15.0), ("bp", 15.6), ("rp", 14.3)]:
        gaia[f"phot_{band}_mean_mag"] = rng.normal(magnitude, 0.2, COUNT)
    yield "distances", lambda: dust.deredden_targets(positions)
    yield "photometry", lambda: dust.deredden_targets(gaia)
    yield "colour_excess", lambda: dust.deredden_targets(gaia, "E(BP-RP)")


if __name__ == "__main__":
    times = {name: min(timeit.repeat(call, number=1, repeat=3)) for name, call in list_calls()}
    print(json.dumps(times))
