"""The layout of a map's directory, as described in docs/maps.md."""

from pathlib import Path

FORMAT_VERSION = 2
MAP_FILE = "map.fits"
PLAN_FILE = "plan.fits"
JOURNAL_FILE = "journal.jsonl"
CALIBRATION_FILE = "calibration.jsonl"
SHARING_FILE = "sharing.jsonl"
LOCK_FILE = ".hmead-map.lock"
STARS_DIRECTORY = "stars"
FITS_DIRECTORY = "fits"


def get_stars_path(directory: Path, part: int) -> Path:
    """Return the catalogue file of `part`, a coarse pixel that holds several sightlines."""
    return directory / STARS_DIRECTORY / f"{part:d}.fits"


def get_fit_path(directory: Path, part: int, nside: int, pixel: int) -> Path:
    """Return the file of one sightline's saved fit."""
    return directory / FITS_DIRECTORY / f"{part:d}" / f"{nside:d}-{pixel:d}.fits"
