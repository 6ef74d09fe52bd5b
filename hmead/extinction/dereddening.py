"""Dereddening a user's objects with the profiles of a fit or a map."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import QTable

from hmead.catalogue.targets import Targets
from hmead.errors import HmeadError
from hmead.extinction.dwarf_sequence import DwarfSequence
from hmead.extinction.marginalisation import LocalProfiles, marginalise_distances
from hmead.extinction.quantities import ExtinctionQuantity
from hmead.models import Models
from hmead.parallel.scheduler import map_row_chunks

# The values of the column `reason`, in order of precedence
REASONS = ("no position", "outside the field", "no distance", "outside the reliable range")
_MIN_RELIABLE_PROBABILITY = 0.5


def deredden_targets(
    targets: Targets,
    find_profiles: Callable[[np.ndarray, np.ndarray], LocalProfiles],
    quantity: ExtinctionQuantity,
    models: Models,
    meta: dict[str, Any],
) -> QTable:
    """Return the table of `Fit.deredden_targets`.

    Parameters
    ----------
    find_profiles : callable
        Takes Galactic l and b in degrees. It is called on several threads.
    quantity : ExtinctionQuantity
        That of the columns `A` and `A_err`.
    meta : dict
        The metadata of the fit or map.
    """

    def compute_chunk(rows: slice) -> dict[str, np.ndarray]:
        return _compute_columns(find_profiles, quantity, models, _slice_targets(targets, rows))

    parts = map_row_chunks(compute_chunk, len(targets.l))
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    failures, columns["reason"] = (
        columns["reason"],
        np.zeros(len(targets.l), np.array(REASONS).dtype),
    )
    for text, rows in zip(REASONS[::-1], failures.T[::-1], strict=True):
        columns["reason"][rows] = text

    meta = meta | quantity.build_meta("each target") | {"target_notes": targets.notes}
    meta["simulated"] = bool(meta["simulated"] or targets.table.meta.get("simulated"))
    table = QTable(targets.table, copy=False, meta=meta)
    new_names = {name.lower() for name in columns}  # FITS ignores letter case
    for name in table.colnames:
        if name.lower() in new_names:
            new_name = f"input_{name}"
            while new_name in table.colnames:
                new_name = f"input_{new_name}"
            table.rename_column(name, new_name)
    table.add_columns(list(columns.values()), names=list(columns), copy=False)
    return table


def _slice_targets(targets: Targets, rows: slice) -> Targets:
    """Return `targets` with only `rows` of its arrays. The table stays whole."""
    arrays: dict[str, Any] = {
        name: value[rows] for name, value in vars(targets).items() if isinstance(value, np.ndarray)
    }
    return replace(
        targets,
        **arrays,
        magnitudes={band: values[rows] for band, values in targets.magnitudes.items()},
        colours={pair: values[rows] for pair, values in targets.colours.items()},
    )


def _compute_columns(
    find_profiles: Callable[[np.ndarray, np.ndarray], LocalProfiles],
    quantity: ExtinctionQuantity,
    models: Models,
    targets: Targets,
) -> dict[str, np.ndarray]:
    """Return the columns of `deredden_targets`. Its "reason" has a flag for each of `REASONS`."""
    distances = targets.distance, targets.distance_err, targets.parallax, targets.parallax_err
    profiles = find_profiles(targets.l, targets.b)
    unscaled = profiles._replace(mean=profiles.unscaled_mean, error=profiles.unscaled_error)
    moments = marginalise_distances(unscaled if quantity.is_colour_excess else profiles, *distances)
    A, error, reliable_probability = moments
    if quantity.is_colour_excess and (targets.magnitudes or targets.colours):
        moments = marginalise_distances(profiles, *distances)
    teff, band_columns = _deredden_photometry(targets, moments[0], moments[1], models)

    failures = [
        np.isnan(targets.l),
        ~profiles.is_inside,
        np.isnan(reliable_probability),
        reliable_probability < _MIN_RELIABLE_PROBABILITY,
    ]
    return {
        "A": quantity.convert(A, teff) << u.mag,
        "A_err": quantity.convert_increment(A, error, teff) << u.mag,
        "reliable": ~np.any(failures, axis=0),
        "reason": np.transpose(failures),
    } | {name: values << u.mag for name, values in band_columns.items()}


def _deredden_photometry(
    targets: Targets, A: np.ndarray, error: np.ndarray, models: Models
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return each target's Teff in K, NaN without a colour, and the columns of its bands."""
    bands = {*targets.magnitudes, *(band for pair in targets.colours for band in pair)}
    if not bands:
        return np.full(len(A), np.nan), {}
    if unknown := bands - set(models.bands):
        raise HmeadError(f"The fit's models have no filter {min(unknown)!r}.")
    by_wavelength = sorted(bands, key=lambda band: (models.wavelength(band), band))
    sequence = DwarfSequence(models, by_wavelength)
    teff = sequence.estimate_teff(A, *_select_colours(targets, by_wavelength))
    extinctions, upper = (
        dict(zip(by_wavelength, sequence.compute_extinction(values, teff), strict=True))
        for values in (A, A + error)
    )
    columns = {}
    for band, magnitude in targets.magnitudes.items():
        columns[f"A_{band}"] = extinctions[band]
        columns[f"A_{band}_err"] = upper[band] - extinctions[band]
        columns[f"{band}_dereddened"] = magnitude - extinctions[band]
    for (blue, red), colour in targets.colours.items():
        columns[f"E({blue}-{red})"] = excess = extinctions[blue] - extinctions[red]
        columns[f"{blue}-{red}_dereddened"] = colour - excess
    return teff, columns


def _select_colours(
    targets: Targets, bands: list[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each target's colour, and the indices in `bands` of its blue and red bands.

    It is the table's own colour, if any, or else the bluest magnitude minus the reddest.
    """
    blue_magnitude, red_magnitude = np.full((2, len(targets.l)), np.nan)
    blue, red = np.zeros((2, len(targets.l)), np.int16)
    measured = [(i, targets.magnitudes[b]) for i, b in enumerate(bands) if b in targets.magnitudes]
    for indices, selected, order in [(red, red_magnitude, 1), (blue, blue_magnitude, -1)]:
        for index, magnitude in measured[::order]:
            is_known = np.isfinite(magnitude)
            np.copyto(indices, index, where=is_known)
            np.copyto(selected, magnitude, where=is_known)
    colour = np.where(blue == red, np.nan, blue_magnitude - red_magnitude)
    for pair, values in targets.colours.items():
        is_known, (first, second) = np.isfinite(values), map(bands.index, pair)
        blue[is_known], red[is_known] = sorted([first, second])
        colour[is_known] = values[is_known] if first < second else -values[is_known]
    return colour, blue, red
