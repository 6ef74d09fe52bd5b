"""Binning the stars of a set of isochrones into the cells of the lattice."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.ndimage import label

from hmead.models.assembly import (
    AGE_EDGES,
    LOG_L,
    LOG_MASS,
    LOG_TEFF,
    LOG_TEFF_EDGES,
    LOGG,
    LOGG_EDGES,
    Population,
)
from hmead.models.grid import REFERENCE_IMF_SLOPE
from hmead.models.isochrones import (
    Isochrones,
    align_isochrones,
    interpolate_metallicity,
    interpolate_rows,
)

_METALLICITIES = np.append([-1.85, -1.5, -1.2, -0.95], np.arange(-0.825, 0.7, 0.125))
_LOG_AGE_STEP = 0.003
_MAX_MASS = 60.0  # M☉
_GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2

# Pruning of cells with a negligible fraction of the stars.
_MIN_CELL_FRACTION = 1.5e-6
_MIN_REGION_FRACTION = 100 * _MIN_CELL_FRACTION
_VOLUME_LIMITED_WEIGHT = 0.02  # relative to the fraction in a magnitude-limited sample
_LUMINOSITY_EXPONENT = 0.75  # the volume of a magnitude-limited sample grows as L to this power
_MAX_WEIGHTED_LOG_L = 3.5
# The Galaxy has almost no stars that are both younger than 1 Gyr and more metal-poor than this.
_MIN_YOUNG_FEH = -0.9
_YOUNG_METAL_POOR_WEIGHT = 1e-3

# The main sequence of companions.
_DWARF_LOG_MASSES = np.linspace(np.log10(0.07), np.log10(_MAX_MASS), 400)
_MAX_DWARF_LOG_AGE = 9.65
_DWARF_MASS_FRACTION = 0.65  # of an isochrone's largest mass; a third of the way through its life


def bin_isochrones(isochrones: Isochrones) -> Population:
    """Return the single stars of the lattice. Every metallicity must have the same ages."""
    metallicities = _select_metallicities(min(isochrones), max(isochrones))
    cells, mean_stars, numbers, dwarfs = [], [], [], []
    for index, feh in enumerate(metallicities):
        by_age = interpolate_metallicity(isochrones, feh)
        cell, mean_star, number = _bin_stars(by_age)
        is_kept = _select_significant_cells(cell, mean_star, number, feh)
        cells.append(np.column_stack([cell[is_kept], np.full(is_kept.sum(), index)]))
        mean_stars.append(mean_star[is_kept])
        numbers.append(number[is_kept])
        dwarfs.append(_build_main_sequence(by_age))
    return Population(
        feh=metallicities,
        cell=np.concatenate(cells).astype(np.int16),
        stars=np.concatenate(mean_stars).astype(np.float32),
        number=np.concatenate(numbers).astype(np.float32),
        dwarfs=np.array(dwarfs, np.float32),
    )


def _select_metallicities(low: float, high: float) -> np.ndarray:
    """Return `low`, `high`, and the standard values between that are half a step from both."""
    margin = np.where(_METALLICITIES < -1, 0.15, 0.06)
    inner = _METALLICITIES[(_METALLICITIES - margin > low) & (_METALLICITIES + margin < high)]
    return np.unique(np.round([low, *inner, high], 4))


def _bin_stars(by_age: dict[float, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the occupied cells in log Teff and log g, their mean star, and their number by age."""
    shape = len(LOG_TEFF_EDGES) - 1, len(LOGG_EDGES) - 1
    cell_count = shape[0] * shape[1]
    number = np.zeros((cell_count, len(AGE_EDGES) - 1))
    sums = np.zeros((next(iter(by_age.values())).shape[1], cell_count))
    for age_bin, weight, stars in _iterate_age_slices(by_age):
        i = np.searchsorted(LOG_TEFF_EDGES, stars[:, LOG_TEFF]) - 1
        j = np.searchsorted(LOGG_EDGES, stars[:, LOGG]) - 1
        is_inside = (i >= 0) & (i < shape[0]) & (j >= 0) & (j < shape[1])
        weight = np.where(is_inside & (stars[:, LOG_MASS] < np.log10(_MAX_MASS)), weight, 0)
        cell = np.ravel_multi_index((i, j), shape, mode="clip")
        number[:, age_bin] += np.bincount(cell, weight, cell_count)
        sums += [np.bincount(cell, weight * column, cell_count) for column in stars.T]
    total = number.sum(axis=1)
    occupied = np.flatnonzero(total > 0)
    cells = np.column_stack(np.unravel_index(occupied, shape))
    return cells, (sums[:, occupied] / total[occupied]).T, number[occupied]


def _iterate_age_slices(
    by_age: dict[float, np.ndarray],
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield the age bin, quadrature weights and stars of each interval of `_LOG_AGE_STEP`."""
    log_edges = np.log10(AGE_EDGES) + 9
    exponent = 1 - REFERENCE_IMF_SLOPE
    offset = 0.0
    for young, old in pairwise(sorted(by_age)):
        start, stop = np.clip([young, old], log_edges[0], log_edges[-1])
        if start == stop:
            continue
        first, second = align_isochrones(by_age[young], by_age[old])
        indices = np.arange(len(first))
        slice_edges = np.linspace(start, stop, int((stop - start) / _LOG_AGE_STEP) + 2)
        slice_edges = np.union1d(slice_edges, log_edges[(log_edges > start) & (log_edges < stop)])
        for low, high in pairwise(slice_edges):
            log_age = (low + high) / 2
            isochrone = first + (log_age - young) / (old - young) * (second - first)
            # A low-discrepancy offset of the mass intervals prevents aliasing with the cells.
            offset = (offset + _GOLDEN_RATIO_CONJUGATE) % 1
            bounds = np.arange(len(indices) + 1) - offset
            log_mass = np.interp(bounds, indices, isochrone[:, LOG_MASS])
            imf_integral = 10 ** (exponent * log_mass) / exponent
            weight = np.maximum(np.diff(imf_integral), 0) * (10**high - 10**low) / 1e9
            age_bin = np.clip(np.searchsorted(log_edges, log_age) - 1, 0, len(log_edges) - 2)
            yield int(age_bin), weight, interpolate_rows(bounds[1:] - 0.5, indices, isochrone)


def _select_significant_cells(
    cell: np.ndarray, stars: np.ndarray, number: np.ndarray, feh: float
) -> np.ndarray:
    """Return a mask of the cells that matter in a volume-limited or a magnitude-limited sample."""
    if feh < _MIN_YOUNG_FEH:
        number = number * np.where(AGE_EDGES[1:] > 1, 1, _YOUNG_METAL_POOR_WEIGHT)
    volume_limited = number.sum(axis=1)
    log_l = np.minimum(stars[:, LOG_L], _MAX_WEIGHTED_LOG_L)
    magnitude_limited = volume_limited * 10 ** (_LUMINOSITY_EXPONENT * log_l)
    fraction = np.maximum(
        _VOLUME_LIMITED_WEIGHT * volume_limited / volume_limited.sum(),
        magnitude_limited / magnitude_limited.sum(),
    )
    mask = np.zeros(cell.max(axis=0) + 1, bool)
    mask[*cell.T] = fraction > _MIN_CELL_FRACTION
    # Drop small disconnected regions: the Gibbs sampler moves only between adjacent cells.
    region = label(mask, np.ones((3, 3)))[0][*cell.T]
    return (region > 0) & (np.bincount(region, fraction)[region] > _MIN_REGION_FRACTION)


def _build_main_sequence(by_age: dict[float, np.ndarray]) -> np.ndarray:
    """Return a dwarf of each mass: 4 Gyr old, or a third of the way through a shorter life."""
    log_ages = sorted(by_age, reverse=True)
    log_ages = [log_age for log_age in log_ages if log_age < _MAX_DWARF_LOG_AGE] or log_ages[-1:]
    segments: list[np.ndarray] = []
    max_log_mass = -np.inf
    for log_age in log_ages:
        rows = by_age[log_age]
        limit = rows[-1, LOG_MASS] + np.log10(_DWARF_MASS_FRACTION)
        if not segments:
            segments.append(rows[rows[:, LOG_MASS] < limit])
        if limit > max_log_mass:
            segments.append(interpolate_rows(np.array([limit]), rows[:, LOG_MASS], rows))
            max_log_mass = limit
    sequence = np.concatenate(segments)
    return interpolate_rows(_DWARF_LOG_MASSES, sequence[:, LOG_MASS], sequence)
