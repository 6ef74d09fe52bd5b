"""The built-in stars, band tables and isochrones, as stored in grid.npz and isochrones.npz."""

from dataclasses import fields
from functools import cache
from pathlib import Path

import numpy as np

from hmead.models.assembly import Population
from hmead.models.spectra import BandTable

GRID_FILE = Path(__file__).with_name("grid.npz")
ISOCHRONE_FILE = Path(__file__).with_name("isochrones.npz")
# Zeroing the 7 lowest mantissa bits, a relative error of at most 2⁻¹⁶, makes tables compressible.
_MANTISSA_MASK = ~0x7F


@cache
def load_grid_digest() -> str:
    """Return the digest that identifies the grid's values. Adding bands leaves it unchanged."""
    with np.load(GRID_FILE) as file:
        return str(file["digest"])


@cache
def load_population() -> Population:
    """Return the built-in single stars."""
    with np.load(GRID_FILE) as file:
        return Population(**{field.name: file[field.name] for field in fields(Population)})


@cache
def load_band_table(band: str) -> BandTable:
    """Return the table of a band in the registry."""
    with np.load(GRID_FILE) as file:
        return BandTable(file[band], *file[f"{band}.constants"].tolist())


def pack_band_tables(tables: dict[str, BandTable]) -> dict[str, np.ndarray]:
    """Return the arrays that store band tables in `GRID_FILE`."""
    arrays = {}
    for band, table in tables.items():
        arrays[band] = (table.values.view(np.int32) & _MANTISSA_MASK).view(np.float32)
        arrays[f"{band}.constants"] = np.array([table.knee, table.wavelength])
    return arrays


@cache
def load_isochrones() -> dict[float, dict[float, np.ndarray]]:
    """Return the built-in isochrones, by [Fe/H] and then by log age in years."""
    with np.load(ISOCHRONE_FILE) as file:
        rows = np.split(file["rows"].T.astype(float), file["row_counts"].cumsum()[:-1])
        isochrones, log_ages = iter(rows), file["log_age"].tolist()
        return {feh: {age: next(isochrones) for age in log_ages} for feh in file["feh"].tolist()}


def pack_isochrones(isochrones: dict[float, dict[float, np.ndarray]]) -> dict[str, np.ndarray]:
    """Return the arrays that store isochrones, with the same ages at every [Fe/H]."""
    rows = [rows for by_age in isochrones.values() for rows in by_age.values()]
    return {
        "feh": np.array(list(isochrones)),
        "log_age": np.array(list(next(iter(isochrones.values())))),
        "row_counts": np.array([len(isochrone) for isochrone in rows]),
        "rows": np.concatenate(rows).T.astype(np.float32, order="C"),
    }
