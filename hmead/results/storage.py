"""Saving and loading a fit as one FITS file, in the format of docs/formats.md."""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.table import QTable, Table
from astropy.utils.exceptions import AstropyWarning

from hmead.catalogue import read_catalogue
from hmead.errors import HmeadError
from hmead.extinction.sky import SkyGrid, SkyStructure
from hmead.models import Filter, Models
from hmead.results.fit import TABLES, Fit
from hmead.settings import restore_settings
from hmead.tables.columns import to_native_table
from hmead.tables.fits_format import (
    BLOCK_BYTES,
    FIT_CARD,
    has_primary_card,
    read_fits_extension,
    write_extensions,
)
from hmead.utils.warning_filters import ignore_warnings
lazy from hmead.clusters.tables import build_cluster_table, build_isochrone_table

FORMAT_VERSION = 2
_IMAGE_UNITS = {
    "DRAWS": "mag",
    "SIGMA_DRAWS": "mag",
    "DENSITY_DRAWS": "",
    "SHARED_ERRORS": "",
    "LAW_SCALE": "",
}


def check_fit_suffix(path: str | PathLike[str]) -> None:
    """Raise HmeadError unless `path` has the suffix of a FITS file."""
    if Path(path).suffix.lower() not in (".fits", ".fit"):
        raise HmeadError(f"A fit is saved as FITS, so end {path} with .fits.")


def save(fit: Fit, path: str | PathLike[str]) -> None:
    """Write `fit` to `path`, a .fits file, replacing any existing file atomically."""
    check_fit_suffix(path)
    cards = {
        FIT_CARD: (FORMAT_VERSION, "version of hmead's format for fits"),
        "SEED": fit.settings.seed,
        "MODELS": fit.model_version,
        "SIMULATE": (bool(fit.catalogue.simulated), "the stars are simulated"),
        "CONVERGE": fit.converged,
    }
    tables = {name: getattr(fit, name) for name in TABLES} | {"catalogue": fit.catalogue.to_table()}
    if filters := fit.settings.models.filters:
        tables["filters"] = _build_filter_table(filters)
    images = {
        name: (np.asarray(getattr(fit, name.lower())), unit) for name, unit in _IMAGE_UNITS.items()
    }
    if fit.sky is not None:
        images["SKY"] = np.array(fit.sky[1:]), ""
        tables["sky_grid"] = Table([fit.sky.grid._asdict()])
    write_extensions(path, cards, tables, images)


def _build_filter_table(filters: tuple[Filter, ...]) -> Table:
    names = [field.name for field in fields(Filter)]
    return Table({name: [getattr(passband, name) for passband in filters] for name in names})


def is_saved_fit(content: bytes) -> bool:
    """Return whether a file that starts with `content`, 2,880 bytes or more, is a saved fit."""
    return has_primary_card(content, FIT_CARD)


def is_converged_fit(path: Path) -> bool:
    """Return whether the file at `path` is a saved fit that converged."""
    with suppress(OSError), path.open("rb") as stream:
        head = stream.read(BLOCK_BYTES)
        return is_saved_fit(head) and fits.Header.fromstring(head).get("CONVERGE") is True
    return False


def load(source: str | PathLike[str] | bytes, models: Models | None = None) -> Fit:
    """Load a fit that `Fit.save` or ``hmead fit`` wrote.

    Parameters
    ----------
    source : path-like or bytes
        The file, or its content.
    models : Models, optional
        The stellar models of the fit. The file stores custom filters but not custom isochrones,
        so `Fit.star` needs this if the fit used any.

    Returns
    -------
    Fit

    Raises
    ------
    HmeadError
        If `source` is not a saved fit, is damaged, or has a newer format version.

    Examples
    --------
    >>> hmead.load("fit.fits").extinction(2 * u.kpc)  # doctest: +SKIP
    """
    name = "The file" if isinstance(source, bytes) else source
    try:
        stream = (
            io.BytesIO(source)
            if isinstance(source, bytes)
            else Path(source).expanduser().open("rb")
        )
    except OSError as error:
        raise HmeadError(f"Cannot read {name}: {error.strerror}.") from error
    with stream, ignore_warnings(AstropyWarning):
        if not is_saved_fit(stream.read(BLOCK_BYTES)):
            raise HmeadError(f"{name} is not a fit saved by hmead.")
        stream.seek(0)
        try:
            with fits.open(stream, memmap=False, character_as_bytes=True) as hdus:
                if hdus[0].header[FIT_CARD] <= FORMAT_VERSION:
                    return _read_fit(hdus, models)
        except Exception as error:  # astropy raises many types for a damaged file
            cause = str(error).strip().partition("\n")[0][:200]
            raise HmeadError(f"{name} is damaged or cut short ({cause}).") from error
    raise HmeadError(f"{name} was saved by a newer hmead. Upgrade to open it.")


def _read_fit(hdus: fits.HDUList, models: Models | None) -> Fit:
    for hdu in hdus:
        if not hdu.verify_datasum():
            raise ValueError(f"{hdu.name} fails its checksum")
    absent = {}
    if "CLUSTERS" not in hdus:
        absent = {"clusters": build_cluster_table(), "isochrones": build_isochrone_table()}
    tables = {
        name: read_fits_extension(hdus[name.upper()]) for name in TABLES if name not in absent
    }
    meta = dict(tables["profile"].meta)
    catalogue = read_catalogue(
        read_fits_extension(hdus["CATALOGUE"]), extra_bands=meta["catalogue_bands"]
    )
    id_names = tables["stars"].colnames[: len(catalogue.ids.colnames)]
    tables = {
        name: to_native_table(table, id_names if name == "stars" else ())
        for name, table in tables.items()
    }
    profile, clouds = tables.pop("profile"), tables.pop("clouds")
    arrays: dict[str, Any] = {
        name.lower(): hdus[name].data.astype(hdus[name].data.dtype.type)
        for name in _IMAGE_UNITS
        if name in hdus
    }
    if hdus[0].header[FIT_CARD] == 1:  # its draws do not include the law's scale
        arrays["law_scale"] = np.ones(arrays["draws"].shape[:2])
    for name in ("draws", "sigma_draws"):
        arrays[name] = arrays[name] * profile["A"].unit
        if arrays[name].shape != (*arrays["density_draws"].shape[:2], len(profile)):
            raise ValueError("the draws do not match the profile")
    models = models or Models(_read_filters(hdus))
    settings, settings_warnings = restore_settings(meta["settings"])
    fit = Fit(
        edges=np.append(profile["distance_min"], profile["distance_max"][-1]),
        star_counts=np.array(profile["n_stars"]),
        reliable=np.array(profile["reliable"]),
        ess=np.array(profile["ess"]),
        r_hat=np.array(profile["r_hat"]),
        catalogue=catalogue,
        settings=replace(settings, models=models),
        models=models,
        model_version=meta["models"],
        converged=meta["converged"],
        warnings=(*meta["warnings"], *settings_warnings),
        notes=tuple(meta.get("notes", ())),
        law_scale_error=meta.get("law_scale_error", 0.0),
        sky=_read_sky_structure(hdus) if "SKY" in hdus else None,
        cloud_distances=np.c_[clouds["distance"].value, clouds["distance_err"].value],
        _saved_meta=meta,
        **tables,
        **absent,
        **arrays,
    )
    vars(fit)["clouds"] = QTable(clouds, meta=fit.meta)  # as the saving version listed them
    return fit


def _read_sky_structure(hdus: fits.HDUList) -> SkyStructure:
    (row,) = read_fits_extension(hdus["SKY_GRID"])
    grid = SkyGrid(*(row[name].item() for name in SkyGrid._fields))
    values = hdus["SKY"].data.astype(np.float32)
    if values.shape != (3, grid.row_count * grid.column_count, hdus["DRAWS"].shape[-1]):
        raise ValueError("SKY does not match SKY_GRID and the profile")
    return SkyStructure(grid, *values)


def _read_filters(hdus: fits.HDUList) -> Iterator[Filter]:
    """Yield the filters with their stored, binned responses, bypassing `Filter.__init__`."""
    for row in read_fits_extension(hdus["FILTERS"]) if "FILTERS" in hdus else ():
        passband, response = object.__new__(Filter), tuple(row["response"].tolist())
        vars(passband).update(name=str(row["name"]), system=str(row["system"]), response=response)
        yield passband
