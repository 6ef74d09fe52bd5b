"""Rebuild the simulated samples: python sample_data/make_simulated.py"""

from dataclasses import replace

from hmead.samples import SAMPLE_DIRECTORY, SCENES, SEED

if __name__ == "__main__":
    for name, scene in SCENES.items():
        stars, _ = scene.observe(SEED)
        decimals = {"l": 5, "b": 5, "mag": 3, "err": 3, "parallax": 4, "parallax_err": 4}
        rounded = {column: getattr(stars, column).round(n) for column, n in decimals.items()}
        replace(stars, **rounded).save(SAMPLE_DIRECTORY / f"{name}.ecsv")
