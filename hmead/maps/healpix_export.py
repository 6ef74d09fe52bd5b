"""Writing a map as standard partial-sky HEALPix tables, with a column for each distance."""

from os import PathLike
from pathlib import Path

import astropy.units as u
import numpy as np
from astropy.table import QTable, Table

from hmead.errors import HmeadError
from hmead.maps.dust_map import DustMap
from hmead.maps.pixels import validate_nside
from hmead.tables.fits_format import write_extensions
from hmead.utils.units import to_parsecs

_MAX_DISTANCE_COUNT = 998  # a FITS table has at most 999 columns
_MAX_VALUE_COUNT = 200_000_000  # pixels times distances; 0.8 GB in each table


def save_healpix(
    dust: DustMap,
    path: str | PathLike[str],
    distances: u.Quantity | None,
    band: str | None,
    nside: int | None,
) -> None:
    """Write the file of `DustMap.save_healpix`."""
    if Path(path).suffix.lower() not in (".fits", ".fit"):
        raise HmeadError(f"A HEALPix map is saved as FITS, so end {path} with .fits.")
    parsecs = np.ravel(to_parsecs(dust.distance if distances is None else distances))
    if not 0 < len(parsecs) <= _MAX_DISTANCE_COUNT or not np.isfinite(parsecs).all():
        raise HmeadError(f"distances must hold 1 to {_MAX_DISTANCE_COUNT} finite lengths.")
    fitted = np.flatnonzero(dust.is_fitted)
    if not len(fitted):
        raise HmeadError("The map has no fitted sightline to write.")
    sizes, pixels = (
        np.asarray(dust.sightlines[name], np.int64)[fitted] for name in ("nside", "pixel")
    )
    nside = int(sizes.max()) if nside is None else validate_nside(nside)
    # A coarser sightline is repeated, and finer ones are averaged by area.
    repeats = np.maximum(nside // sizes, 1) ** 2
    if (value_count := repeats.sum() * len(parsecs)) > _MAX_VALUE_COUNT:
        raise HmeadError(
            f"At nside {nside} and {len(parsecs)} distances the map has {value_count:,} values, "
            f"and at most {_MAX_VALUE_COUNT:,} are written. Choose a smaller nside or fewer "
            "distances."
        )
    rows = np.repeat(np.arange(len(fitted)), repeats)
    first_pixels = pixels * repeats // np.maximum(sizes // nside, 1) ** 2
    output_pixels = (first_pixels - (repeats.cumsum() - repeats))[rows] + np.arange(len(rows))
    output_pixels, starts = np.unique(output_pixels, return_index=True)
    areas = sizes[rows] ** -2.0

    def resample_column(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(areas * values[rows], starts) / np.add.reduceat(areas, starts)

    meta = {
        "pixtype": "HEALPIX",
        "ordering": "NESTED",
        "coordsys": "G",
        "nside": nside,
        "indxschm": "EXPLICIT",
        "object": "PARTIAL",
        "grain": 1,
        "obs_npix": len(output_pixels),
    } | dust.build_meta(band)
    tables = {
        name: Table({"PIXEL": output_pixels}, meta=meta) for name in ("A", "A_ERR", "RELIABLE")
    }
    names = [f"D{index}_{distance:.0f}PC" for index, distance in enumerate(parsecs)]
    for name, distance in zip(names, parsecs, strict=True):
        estimate = dust.query_sightlines(fitted, distance * u.pc, band)
        for key, values in zip(("A", "A_ERR"), estimate, strict=True):
            tables[key][name] = resample_column(values.value).astype(np.float32)
            tables[key][name].unit = u.mag
        is_reliable = np.logical_and.reduceat(estimate.reliable[rows], starts)
        tables["RELIABLE"][name] = is_reliable.astype(np.float32)
    tables["DISTANCES"] = QTable({"column": names, "distance": parsecs * u.pc})
    cards = {"SIMULATE": (dust.meta["simulated"], "the stars are simulated")}
    write_extensions(path, cards, tables, {})
