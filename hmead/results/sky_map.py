"""The extinction of a fit in given directions."""

from typing import TYPE_CHECKING

import astropy.units as u
import numpy as np
from astropy.table import QTable

from hmead.errors import HmeadError
from hmead.extinction.marginalisation import LocalProfiles
from hmead.extinction.sky import SkyGrid
from hmead.utils.fields import validate_number
from hmead.utils.footprint import is_within_footprint
from hmead.utils.interpolation import locate_distances
from hmead.utils.units import to_parsecs

if TYPE_CHECKING:
    from hmead.results.fit import Fit

_MAX_SIZE = 2000
_DEFAULT_STAR_FRACTION = 0.9  # in front of the default distance


def _get_star_positions(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    is_used = np.array(fit.stars["used"])
    return fit.stars["l"].value[is_used], fit.stars["b"].value[is_used]


def find_local_profiles(fit: Fit, l: np.ndarray, b: np.ndarray) -> LocalProfiles:
    """Return the profiles toward Galactic `l` and `b`, in degrees."""
    A, error, sigma = (fit.profile[name].value for name in ("A", "A_err", "sigma_A"))
    unscaled_A, unscaled_error = (fit.unscaled.profile[name].value for name in ("A", "A_err"))
    if fit.sky is None:
        rows = np.zeros((len(l), 1), np.int32)
        weights = np.where(np.isnan(l), np.nan, 1).astype(np.float32)[:, None]
        factor, relative_error, sigma = np.ones((1, len(A))), np.zeros(len(A)), sigma[None]
    else:
        rows, weights = fit.sky.grid.compute_weights(l, b)
        factor, relative_error, sigma = fit.sky.factor, fit.sky.error, fit.sky.scatter * A
    limits = [np.nan] * 2 if fit.reliable_range is None else fit.reliable_range.value
    return LocalProfiles(
        rows=rows,
        weights=weights,
        is_inside=is_within_footprint(l, b, *_get_star_positions(fit)),
        distance=fit.distance.value,
        mean=np.array(factor * A, np.float32),
        error=np.array(np.hypot(factor * error, relative_error * A), np.float32),
        sigma=np.array(sigma, np.float32),
        unscaled_mean=np.array(factor * unscaled_A, np.float32),
        unscaled_error=np.array(
            np.hypot(factor * unscaled_error, relative_error * unscaled_A), np.float32
        ),
        near=np.full(len(l), limits[0]),
        far=np.full(len(l), limits[1]),
    )


def tabulate_sky_map(fit: Fit, distance: u.Quantity | None, band: str | None, size: int) -> QTable:
    """Return the table of `Fit.get_sky_map`."""
    size, quantity = (
        validate_number("size", size, 2, _MAX_SIZE, integer=True),
        fit.parse_quantity(band),
    )
    if distance is None:
        counts = fit.star_counts.cumsum()
        distance = fit.distance[np.searchsorted(counts, _DEFAULT_STAR_FRACTION * counts[-1])]
    if np.size(parsecs := to_parsecs(distance)) != 1:
        raise HmeadError(f"A sky map takes one distance, got {np.size(parsecs)}.")
    positions = _get_star_positions(fit)
    grid = SkyGrid.from_positions(*positions, size)
    width = 2 * np.abs(grid.project_positions(*positions)).max() + 1e-6
    grid = grid._replace(step=width / size, row_count=size, column_count=size)
    l, b = grid.deproject_offsets(*grid.offsets)
    profiles = find_local_profiles(fit, l, b)
    lower, fraction = locate_distances(profiles.distance, np.ravel(parsecs)[0])

    def interpolate_pixels(values: np.ndarray) -> np.ndarray:
        near, far = np.pad(values, [(0, 0), (1, 0)]).T[lower : lower + 2]
        pixels = np.vecdot((near + fraction * (far - near))[profiles.rows], profiles.weights)
        return np.where(profiles.is_inside, pixels, np.nan)

    A, error = profiles.mean, profiles.error
    if quantity.is_colour_excess:
        A, error = profiles.unscaled_mean, profiles.unscaled_error
    A, error, sigma = map(interpolate_pixels, (A, error, profiles.sigma))
    columns = dict(zip("xylb", np.array([*grid.offsets, l, b]) * u.deg, strict=True))
    columns["A"] = quantity.convert(A) * u.mag
    columns["A_err"] = quantity.convert_increment(A, error) * u.mag
    columns["sigma_A"] = quantity.convert_increment(A, sigma) * u.mag
    meta = {
        "distance_pc": float(np.ravel(parsecs)[0]),
        "reliable": bool(fit.extinction(distance).reliable),
    }
    return QTable(columns, meta=fit.build_meta(band) | meta)
