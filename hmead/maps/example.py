"""The simulated map that ships with hmead. sample_data/make_map.py makes it."""

from functools import cache

from hmead.maps.dust_map import DustMap
from hmead.maps.simulation import WideField
from hmead.maps.storage import load_map
from hmead.samples import SAMPLE_DIRECTORY
from hmead.simulation import Scene

EXAMPLE_FIELD = WideField(sightlines=100, seed=2012, scene=Scene(n_stars=500, parallax=True))
EXAMPLE_FILE = SAMPLE_DIRECTORY / "simulated_map.fits"


@cache
def example_map() -> DustMap:
    """Load the simulated example: 100 sightlines and three clouds around l = 135°, b = 0°.

    Returns
    -------
    DustMap
        The same object on every call.
    """
    return load_map(EXAMPLE_FILE)
