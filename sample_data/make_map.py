"""Make simulated_map.fits, the example map: python sample_data/make_map.py"""

from tempfile import TemporaryDirectory

from hmead import make_map
from hmead.maps.example import EXAMPLE_FIELD, EXAMPLE_FILE

if __name__ == "__main__":
    options = {"nside": EXAMPLE_FIELD.nside, "seed": EXAMPLE_FIELD.seed, "keep_fits": False}
    with TemporaryDirectory() as output_directory:
        dust_map = make_map(EXAMPLE_FIELD.observe(), output_directory, **options)
    print(dust_map)
    dust_map.save(EXAMPLE_FILE)
