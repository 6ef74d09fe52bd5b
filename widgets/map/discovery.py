"""The maps that a visitor may open: the example, and those in the data directory."""

from pathlib import Path
from weakref import WeakValueDictionary

from hmead.catalogue import Catalogue
from hmead.maps.dust_map import DustMap
from hmead.maps.example import EXAMPLE_FIELD, example_map
from hmead.maps.paths import FITS_DIRECTORY, JOURNAL_FILE, MAP_FILE, PLAN_FILE, STARS_DIRECTORY
from hmead.maps.storage import is_map, load_map
from hmead.results.fit import Fit

EXAMPLE_NAME = "Simulated example"
_MAP_CACHE: WeakValueDictionary[tuple, DustMap] = WeakValueDictionary()  # shared by all sessions


def find_maps(directory: Path) -> dict[str, Path]:
    """Return, by name, `directory` if it is a map, or else the maps up to two levels below it."""
    directory = directory.resolve()
    candidates = {directory.name: directory}
    if not is_map(directory):
        paths = sorted([*directory.glob("[!.]*"), *directory.glob("[!.]*/[!.]*/")])
        candidates = {str(path.relative_to(directory)): path for path in paths}
    return {
        name: path
        for name, path in candidates.items()
        if _is_contained(path, directory)
        and (path.is_dir() or ".fit" in path.suffix)
        and is_map(path)
    }


def _is_contained(path: Path, directory: Path) -> bool:
    """Return whether no file of the map at `path` is a link that leaves `directory`."""
    members = ("", MAP_FILE, PLAN_FILE, JOURNAL_FILE, STARS_DIRECTORY, FITS_DIRECTORY)
    return all((path / member).resolve().is_relative_to(directory) for member in members)


def load_cached_map(path: Path) -> DustMap:
    """Load a map, or return the copy of another session if its files are unchanged."""
    files = (path, path / MAP_FILE, path / JOURNAL_FILE)
    key = path, *(file.stat().st_mtime_ns for file in files if file.is_file())
    dust_map = _MAP_CACHE[key] = _MAP_CACHE.get(key) or load_map(path)
    return dust_map


def load_sightline(dust_map: DustMap, index: int) -> Fit | Catalogue:
    """Return a sightline's fit or, if the map kept none, its stars."""
    if dust_map is example_map():  # it ships without its stars, which can be simulated again
        return EXAMPLE_FIELD.simulate_pixel(dust_map.sightlines["pixel"][index])
    return dust_map.fit(index) if dust_map.has_fit(index) else dust_map.stars(index)
