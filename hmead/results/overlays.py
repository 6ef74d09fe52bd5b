"""Converting what `Fit.plot` accepts as overlays to tables of distance and A6250."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from astropy.table import QTable

from hmead.extinction.profile import ExtinctionProfile
from hmead.extinction.readers import read_profile

if TYPE_CHECKING:
    from hmead.results.fit import Fit


def resolve_overlays(fit: Fit, overlays: Any) -> list[tuple[str, QTable]]:
    """Return the label and the profile of each of `overlays`, as described in `Fit.plot`."""
    if isinstance(overlays, Mapping):
        return [(str(label), _resolve_overlay(fit, item)[1]) for label, item in overlays.items()]
    items = overlays if isinstance(overlays, list | tuple) else [overlays]
    return [_resolve_overlay(fit, item) for item in items if item is not None]


def _resolve_overlay(fit: Fit, overlay: Any) -> tuple[str, QTable]:
    if isinstance(overlay, ExtinctionProfile):
        return getattr(overlay, "title", "Other fit"), overlay.profile[overlay.reliable]
    if callable(overlay):
        table = fit.query_dust_map(overlay)
        return table.meta["name"], table
    if isinstance(overlay, str | PathLike):
        return Path(overlay).stem, read_profile(overlay)
    return str(getattr(overlay, "meta", {}).get("name", "Other profile")), read_profile(overlay)
