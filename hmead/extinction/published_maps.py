"""Querying a published dust map, from the `dustmaps` package, along a field's sightline."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import astropy.units as u
import numpy as np
from astropy.table import QTable
lazy from astropy.coordinates import SkyCoord

from hmead.catalogue import Catalogue
from hmead.errors import HmeadError
from hmead.extinction.estimate import Estimate
from hmead.extinction.quantities import parse_quantity
from hmead.models import Models
from hmead.utils.fields import validate_number

_MAX_DIRECTIONS = 50


class PublishedMap(NamedTuple):
    """How to interpret a query class of `dustmaps`: its values times `factor` are `band`."""

    label: str
    module: str
    band: str
    factor: float = 1.0
    mode: str | None = None  # replaces a default that returns a random draw


# Bayestar's unit is that of SFD: E(g - r) = 0.901 mag in Pan-STARRS1 (Green et al. 2019, Table 1).
_SFD_UNIT = "E(ps1_g-ps1_r)", 0.901
PUBLISHED_MAPS = {
    "BayestarQuery": PublishedMap("Bayestar", "bayestar", *_SFD_UNIT, mode="median"),
    "DECaPSQueryLite": PublishedMap("DECaPS", "decaps", "E(B-V)"),
    "Edenhofer2023Query": PublishedMap("Edenhofer et al. (2024)", "edenhofer2023", "A_V", 2.8),
    "IPHASQuery": PublishedMap("Sale et al. (2014)", "iphas", "A_V", mode="median"),
    "MarshallQuery": PublishedMap("Marshall et al. (2006)", "marshall", "2mass_Ks"),
    "Chen2014Query": PublishedMap("Chen et al. (2014)", "chen2014", "sdss_r"),
    "SFDQuery": PublishedMap("SFD (total)", "sfd", *_SFD_UNIT),
    "CSFDQuery": PublishedMap("CSFD (total)", "csfd", *_SFD_UNIT),
    "PlanckGNILCQuery": PublishedMap("Planck GNILC (total)", "planck", "E(B-V)"),
    "GaiaTGEQuery": PublishedMap("Gaia TGE (total)", "gaia_tge", "A_V"),
}
_EQUIVALENT_CLASSES = {
    "BayestarWebQuery": "BayestarQuery",
    "DECaPSQuery": "DECaPSQueryLite",
    "SFDWebQuery": "SFDQuery",
}


def create_query(class_name: str) -> Callable[..., Any]:
    """Load one of `PUBLISHED_MAPS` from the installed `dustmaps`, which can take gigabytes."""
    published = PUBLISHED_MAPS[class_name]
    options = {"integrated": True} if class_name == "Edenhofer2023Query" else {}
    try:
        return getattr(import_module(f"dustmaps.{published.module}"), class_name)(**options)
    except Exception as error:  # each map raises its own type for missing data
        raise HmeadError(
            f"Cannot load {published.label} ({type(error).__name__}). Install dustmaps, and "
            f"download the map with dustmaps.{published.module}.fetch()."
        ) from error


def query_dust_map(
    query: Callable[..., Any],
    catalogue: Catalogue,
    distance: u.Quantity,
    band: str | None = None,
    factor: float = 1.0,
    models: Models | None = None,
) -> QTable:
    """Return the table of `Fit.query_dust_map`, for the stars of `catalogue` at `distance`."""
    class_names = [_EQUIVALENT_CLASSES.get(c.__name__, c.__name__) for c in type(query).__mro__]
    known = next(filter(None, map(PUBLISHED_MAPS.get, class_names)), None)
    label = known.label if known else getattr(query, "__name__", type(query).__name__)
    if getattr(query, "integrated", True) is False:
        raise HmeadError(f"{label} returns densities. Create the query with integrated=True.")
    factor = validate_number("factor", factor, 0)
    if known and band is None:
        band, factor = known.band, factor * known.factor

    rows = np.flatnonzero(catalogue.usable)
    rows = rows[:: len(rows) // _MAX_DIRECTIONS + 1]
    l, b, parsecs = (
        array.ravel()
        for array in np.broadcast_arrays(
            catalogue.l[rows, None], catalogue.b[rows, None], distance.to_value(u.pc)
        )
    )
    coords = SkyCoord(l=l * u.deg, b=b * u.deg, distance=parsecs * u.pc, frame="galactic")
    values = query(coords, mode=known.mode) if known and known.mode else query(coords)
    if isinstance(values, Estimate):  # from a map of hmead's
        values, band, label = values.value, "A6250", getattr(query, "title", label)
    if band is None:
        raise HmeadError(
            f"The unit of {label} is unknown. State it, as in "
            "fit.query_dust_map(query, band='E(B-V)'), and overlay that table."
        )
    if np.shape(values) != l.shape:
        raise HmeadError(
            f"{label} must return one value per position: expected shape {l.shape}, "
            f"got {np.shape(values)}."
        )
    quantity = parse_quantity(band, models, catalogue.bands)
    A = quantity.convert_to_A6250(
        factor * np.ma.filled(np.ma.masked_invalid(np.asarray(values)), np.nan)
    )
    mean = np.ma.masked_invalid(A.reshape(len(rows), -1)).mean(0).filled(np.nan)
    if np.isnan(mean).all():
        raise HmeadError(f"{label} does not cover this field.")
    return QTable({"distance": distance, "A": mean * u.mag}, meta={"name": label})[~np.isnan(mean)]
