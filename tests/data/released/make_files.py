"""Write the files in this directory from simulated stars. Run it with hmead at commit 2aff702.

The files stand for what users have saved, so never regenerate them with a later version.
"""

import json
from dataclasses import replace
from pathlib import Path

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import MaskedColumn, Table

import hmead
from hmead.tables import read_table

DIRECTORY = Path(__file__).parent
CATALOGUE_FILES = ("catalogue.fits", "catalogue.ecsv", "catalogue.csv", "catalogue.vot")
FIT_TABLES = ("profile", "stars", "clouds", "bands", "checks", "inferred", "law")
FIT_OPTIONS = {"seed": 1, "chains": 2, "max_draws": 50, "edges": [0, 500, 1000, 2000, 4000, 8000]}
MAP_OPTIONS = FIT_OPTIONS | {"nside": 64, "workers": 1}
DISTANCES = [300, 1200, 2500] * u.pc


def get_table_values(table):
    values = {}
    for name, column in table.columns.items():
        values[name] = np.asarray(getattr(column, "unmasked", column))
        values[f"{name}.unit"] = str(column.unit or "")
        if np.any(mask := getattr(column, "mask", False)):
            values[name], values[f"{name}.mask"] = values[name][~mask], mask
    return values


def get_catalogue_values(catalogue):
    names = "l b bands mag err status parallax parallax_err reason spectra spectra_cov simulated"
    values = {name: getattr(catalogue, name) for name in [*names.split(), "name"]}
    values = {name: value for name, value in values.items() if value is not None}
    return values | add_prefix("ids", get_table_values(catalogue.ids))


def get_fit_values(fit):
    names = ["edges", "draws", "sigma_draws", "converged", "warnings", "model_version"]
    values = {name: getattr(fit, name) for name in names}
    for name in FIT_TABLES:
        values |= add_prefix(name, get_table_values(getattr(fit, name)))
    for band in ("A6250", "A_V", "iphas_r"):
        values[f"extinction.{band}"] = u.Quantity([*fit.extinction(DISTANCES, band)])
    stored = fit.meta["settings"]
    settings = {name: json.dumps(fit.settings.as_dict()[name]) for name in stored}
    catalogue = get_catalogue_values(fit.catalogue)
    return values | add_prefix("settings", settings) | add_prefix("catalogue", catalogue)


def get_map_values(dust_map):
    values = {"edges": dust_map.edges} | dust_map.profiles
    l, b = (dust_map.sightlines[name][:, None] for name in "lb")
    values["query"] = u.Quantity([*dust_map(SkyCoord(l, b, DISTANCES, frame="galactic"))])
    for name in ("sightlines", "clouds"):
        values |= add_prefix(name, get_table_values(getattr(dust_map, name)))
    return values


def add_prefix(prefix, values):
    return {f"{prefix}.{name}": value for name, value in values.items()}


def load_values(name):
    """Load one file or directory, and return its contents as arrays by name."""
    path = DIRECTORY / name
    if name in CATALOGUE_FILES:
        values = get_catalogue_values(hmead.read_catalogue(path))
    elif name == "fit.fits":
        values = get_fit_values(hmead.load(path))
    elif name == "stars.csv":
        values = get_table_values(read_table(path))
    else:
        dust_map = hmead.load_map(path)
        values = get_map_values(dust_map)
        values |= add_prefix("stars", get_catalogue_values(dust_map.stars(0)))
        values |= add_prefix("fit", get_fit_values(dust_map.fit(0)))
    return {key: np.asarray(value) for key, value in values.items()}


def write_files():
    catalogue, _ = hmead.simulate(
        n_stars=30, clouds=[(1500, 1.0)], parallax=True, spectra=0.1, seed=1
    )
    rows = np.arange(len(catalogue))
    ids = Table({"source_id": MaskedColumn(2**62 + rows, mask=rows == 3)})
    catalogue = replace(catalogue, ids=ids, reason=np.where(rows == 29, "a galaxy", ""))
    for name in CATALOGUE_FILES:
        catalogue.save(DIRECTORY / name)
    fit = hmead.fit(catalogue, limits=[("iphas_r", 13, 20)], imf_slope=2.5, **FIT_OPTIONS)
    fit.save(DIRECTORY / "fit.fits")
    fit.export(DIRECTORY / "stars.csv", "stars")

    hmead.simulate_map(sightlines=2, n_stars=25, seed=1).catalogue.save(DIRECTORY / "wide.fits")
    hmead.make_map(DIRECTORY / "wide.fits", DIRECTORY / "map", **MAP_OPTIONS)

    expected = {
        name: {key: value.tolist() for key, value in load_values(name).items()}
        for name in (*CATALOGUE_FILES, "fit.fits", "stars.csv", "map")
    }
    lines = [f"{json.dumps(name)}: {json.dumps(values)}" for name, values in expected.items()]
    (DIRECTORY / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_files()
