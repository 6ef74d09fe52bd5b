"""Saving and loading maps: the FITS file, and the journal of an unfinished map."""

import io
import json
import os
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.table import QTable, Table
from astropy.utils.exceptions import AstropyWarning

from hmead.errors import HmeadError
from hmead.extinction.quantities import FREE_R_LAW, LAW
from hmead.maps import paths
from hmead.maps.dust_map import CLOUD_COLUMNS, MIN_STARS, PROFILE_COLUMNS, UNSCALED_COLUMNS, DustMap
from hmead.tables import read_table
from hmead.tables.columns import to_native_table
from hmead.tables.fits_format import (
    BLOCK_BYTES,
    MAP_CARD,
    has_primary_card,
    read_fits_extension,
    write_extensions,
)
from hmead.utils.warning_filters import ignore_warnings


def is_map(path: Path) -> bool:
    """Return whether `path` is a saved map, or the directory of one, finished or not."""
    if path.is_dir():
        return is_map(path / paths.MAP_FILE) or all(
            (path / name).is_file() for name in (paths.PLAN_FILE, paths.JOURNAL_FILE)
        )
    with suppress(OSError), path.open("rb") as file:
        return has_primary_card(file.read(BLOCK_BYTES), MAP_CARD)
    return False


def load_map(path: str | PathLike[str]) -> DustMap:
    """Load a map.

    Parameters
    ----------
    path : str or PathLike
        The map's directory, or its FITS file. Only the directory has the stars and saved fits.

    Returns
    -------
    DustMap
        In an unfinished map, the remaining sightlines have the status "pending".

    Raises
    ------
    HmeadError
        If `path` is not a map, is corrupt, or has a newer format.
    """
    path = Path(path).expanduser()
    if not is_map(path):
        raise HmeadError(f"There is no map made by hmead at {path}.")
    file = path / paths.MAP_FILE if path.is_dir() else path
    try:
        return _read_map_file(file) if file.exists() else assemble_map(path)
    except HmeadError:
        raise
    except (IndexError, KeyError, OSError, TypeError, ValueError) as error:
        raise HmeadError(f"The map {path.name} is damaged or truncated ({error}).") from error


def _check_version(version: int) -> None:
    if version > paths.FORMAT_VERSION:
        raise HmeadError(
            f"This map has format {version}, from a newer hmead; this one reads format "
            f"{paths.FORMAT_VERSION}. Upgrade to open it."
        )


def save_map(dust: DustMap, path: str | PathLike[str]) -> None:
    """Write a map as one FITS file."""
    if Path(path).suffix.lower() not in (".fits", ".fit"):
        raise HmeadError(f"A map is saved as FITS, so end {path} with .fits.")
    cards = {
        MAP_CARD: (paths.FORMAT_VERSION, "version of hmead's format for maps"),
        "SIMULATE": (dust.meta["simulated"], "the stars are simulated"),
        "PIXTYPE": "HEALPIX",
        "ORDERING": "NESTED",
        "COORDSYS": "G",
    }
    bins = QTable(
        {"distance": dust.distance, "distance_min": dust.edges[:-1], "distance_max": dust.edges[1:]}
    )
    tables = {"SIGHTLINES": dust.sightlines, "BINS": bins, "CLOUDS": dust.clouds}
    images = {name: (values, "mag") for name, values in dust.profiles.items()}
    write_extensions(path, cards, tables, images)


def _read_map_file(file: Path) -> DustMap:
    with ignore_warnings(AstropyWarning), fits.open(io.BytesIO(file.read_bytes())) as hdus:
        _check_version(hdus[0].header[MAP_CARD])
        sightlines, bins, clouds = (
            to_native_table(read_fits_extension(hdus[name]))
            for name in ("SIGHTLINES", "BINS", "CLOUDS")
        )
        profiles = {name: hdus[name].data.astype(np.float32) for name in PROFILE_COLUMNS}
        for key, name in UNSCALED_COLUMNS.items():  # in format 1, no profile has the law's scale
            has_scale = hdus[0].header[MAP_CARD] > 1
            profiles[key] = hdus[key].data.astype(np.float32) if has_scale else profiles[name]
    if any(values.shape != (len(sightlines), len(bins)) for values in profiles.values()):
        raise ValueError("the profiles do not match the sightlines")
    edges = np.append(bins["distance_min"], bins["distance_max"][-1])
    return DustMap(
        sightlines, edges, profiles, clouds, file.parent if file.name == paths.MAP_FILE else None
    )


def read_plan(directory: Path) -> Table:
    """Read the table of sightlines to fit, whose metadata holds the recipe."""
    plan = read_table(directory / paths.PLAN_FILE)
    _check_version(plan.meta["recipe"]["format"])
    return plan


@contextmanager
def open_journal(directory: Path, name: str) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yield a function that durably appends a finished task's entry to the journal `name`."""
    with (directory / name).open("a", encoding="utf-8") as file:

        def append_entry(entry: dict[str, Any]) -> None:
            # The newline comes first, to terminate any partial line that a killed run left.
            file.write("\n" + json.dumps(entry, separators=(",", ":")))
            file.flush()
            os.fsync(file.fileno())

        yield append_entry


def _scan_journal(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each entry's offset in bytes, and the entry."""
    offset = 0
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(ValueError):  # a partial line: that task runs again
                yield offset, json.loads(line)
            offset += len(line)


def read_journal(directory: Path, name: str = paths.JOURNAL_FILE) -> Iterator[dict[str, Any]]:
    """Yield the entries in order. A later entry for a task replaces an earlier one."""
    return (entry for _, entry in _scan_journal(directory / name))


def encode_arrays(arrays: Iterable[np.ndarray]) -> list[tuple[tuple[int, ...], str]]:
    """Return each array's shape, and its values as 32-bit floats in Base64."""
    return [(array.shape, b64encode(array.astype("<f4").tobytes()).decode()) for array in arrays]


def index_likelihoods(directory: Path) -> dict[int, int]:
    """Return the offset in the journal of each sightline whose entry holds a likelihood."""
    entries = _scan_journal(directory / paths.JOURNAL_FILE)
    return {entry["sightline"]: offset for offset, entry in entries if "likelihood" in entry}


def read_likelihoods(directory: Path, offsets: Iterable[int]) -> Iterator[list[np.ndarray]]:
    """Yield the arrays of the likelihood at each of `offsets`, from `index_likelihoods`."""
    with (directory / paths.JOURNAL_FILE).open("rb") as file:
        for offset in offsets:
            file.seek(offset)
            yield [
                np.frombuffer(b64decode(text), "<f4").astype(float).reshape(shape)
                for shape, text in json.loads(file.readline())["likelihood"]
            ]


def _read_sightline_entries(directory: Path) -> Iterator[dict[str, Any]]:
    """Yield the sightlines' own results, and then the values that sharing replaces."""
    yield from read_journal(directory)
    for tile in read_journal(directory, paths.SHARING_FILE):
        for index, result in zip(tile["core"], tile["results"], strict=True):
            yield {"sightline": index} | result


def assemble_map(directory: Path) -> DustMap:
    """Build the map from the plan and the journal's entries so far."""
    plan = read_plan(directory)
    edges, count = np.array(plan.meta.pop("edges")), len(plan)
    profiles = {
        name: np.full((count, len(edges) - 1), np.nan, np.float32)
        for name in (*PROFILE_COLUMNS, *UNSCALED_COLUMNS)
    }
    status = np.where(plan["n_stars"] < MIN_STARS, "too few stars", "pending")
    columns: dict[str, list] = {"n_used": [0] * count, "status": status.tolist()}
    columns |= {
        name: [0.0] * count
        for name in ("near", "far", "seconds", "amplitude", "correlation_length")
    }
    columns["message"] = [""] * count
    clouds = {}
    for entry in _read_sightline_entries(directory):
        index = entry["sightline"]
        for key, name in UNSCALED_COLUMNS.items():
            if name in entry:
                entry.setdefault(key, entry[name])  # format 1
        for name, values in (columns | profiles).items():
            if name in entry:
                values[index] = entry[name]
        if "status" in entry:
            clouds[index] = entry.get("clouds", [])

    units = {"l": u.deg, "b": u.deg, "near": u.pc, "far": u.pc, "seconds": u.s}
    units["correlation_length"] = u.deg
    law = FREE_R_LAW if plan.meta["recipe"]["vary_law"] else LAW
    meta = plan.meta | {"quantity": "A: extinction at 6250 Angstrom", "law": law}
    sightlines = QTable(
        to_native_table(Table(dict(plan.items()) | columns, units=units)), meta=meta
    )
    indices = np.array([index for index in sorted(clouds) for _ in clouds[index]], int)
    values = np.reshape([cloud for index in sorted(clouds) for cloud in clouds[index]], (-1, 4))
    cloud_table = QTable(
        {"sightline": indices, "l": sightlines["l"][indices], "b": sightlines["b"][indices]}
    )
    for (name, unit), column in zip(CLOUD_COLUMNS.items(), values.T, strict=True):
        cloud_table[name] = column * unit
    cloud_table.meta["simulated"] = meta["simulated"]
    return DustMap(sightlines, edges * u.pc, profiles, cloud_table, directory)
