"""The local source density, from an adaptive partition of the sky along a Morton curve."""

from typing import NamedTuple

import numpy as np

from hmead.crossmatch.angles import ARCSEC, Floats, Indices
from hmead.crossmatch.search import ZoneIndex
from hmead.utils.numba_cache import jit_cached

MIN_STRATUM_SIZE = 300  # sources with a candidate, for a prior good to about 20%
_STRATUM_RATIO = 1.5  # between the densities of neighbouring strata
_MAX_CELL_COUNT = 128  # detections in a cell, which is halved until it holds no more
_INDEX_BITS = 28  # the low bits of a sort key; they allow 268 million detections
_AXIS_BITS = 17
_EDGE_GAP = 20  # in units of the mean spacing of a cell's points along one axis
_EVEN_BITS = 0x5555555555555555


class SkyPartition(NamedTuple):
    """Each source's rank along the Morton curve, and the density at each first source.

    Both catalogues are ranked and counted together. `mean_density2` is that of the second
    catalogue, over the cells that both cover. Densities are per steradian.
    """

    rank1: Indices
    rank2: Indices
    density: Floats
    mean_density2: float


def partition_sky(first: ZoneIndex, second: ZoneIndex) -> SkyPartition:
    """Partition the detections of both catalogues, in an equal-area sinusoidal projection."""
    keys, cell_width = _compute_morton_keys(first, second)
    keys.sort()
    rank, density, mean_density2 = _count_in_cells(keys, len(first.ra), cell_width**2)
    return SkyPartition(rank[: len(first.ra)], rank[len(first.ra) :], density, mean_density2)


def assign_strata(density: Floats, active: Indices) -> Indices:
    """Label sources by density, from 0, so that each stratum has enough of the `active` ones."""
    level = (np.log(density / density.min()) / np.log(_STRATUM_RATIO)).astype(np.int64)
    is_active = np.zeros(len(density), bool)
    is_active[active] = True
    counts = np.bincount(level[is_active], minlength=level.max() + 1)
    labels = np.zeros(len(counts), np.int64)
    # Merge from the densest level down, since small dense regions hold most ambiguous pairs.
    label, size, remaining = 0, 0, counts.sum()
    for index in reversed(range(len(counts))):
        if size >= MIN_STRATUM_SIZE and remaining >= MIN_STRATUM_SIZE:
            label, size = label + 1, 0
        labels[index] = label
        size, remaining = size + counts[index], remaining - counts[index]
    return (label - labels)[level]


@jit_cached(nogil=True, inline="always")
def _interleave_zeros(value: int) -> int:
    value = (value | (value << 16)) & 0x0000FFFF0000FFFF
    value = (value | (value << 8)) & 0x00FF00FF00FF00FF
    value = (value | (value << 4)) & 0x0F0F0F0F0F0F0F0F
    value = (value | (value << 2)) & 0x3333333333333333
    return (value | (value << 1)) & _EVEN_BITS


@jit_cached(nogil=True, inline="always")
def _project_longitude(index: ZoneIndex, i: int, central_ra: float) -> float:
    delta_ra = index.ra[i] - central_ra
    if abs(delta_ra) > np.pi:
        delta_ra -= np.copysign(2 * np.pi, delta_ra)
    return delta_ra * index.cos_dec[i]


@jit_cached(nogil=True)
def _compute_morton_keys(first: ZoneIndex, second: ZoneIndex) -> tuple[Indices, float]:
    """Return each detection's Morton code and index in one key, and the finest cell's width."""
    central_ra = first.ra[len(first.ra) // 2]
    west, east, south, north = np.inf, -np.inf, np.inf, -np.inf
    for index in (first, second):
        for i in range(len(index.ra)):
            x = _project_longitude(index, i, central_ra)
            west, east = min(west, x), max(east, x)
            south, north = min(south, index.dec[i]), max(north, index.dec[i])
    width = max(east - west, north - south, ARCSEC) / ((1 << _AXIS_BITS) - 1)
    keys = np.empty(len(first.ra) + len(second.ra), np.int64)
    k = 0
    for index in (first, second):
        for i in range(len(index.ra)):
            column = int((_project_longitude(index, i, central_ra) - west) / width)
            row = int((index.dec[i] - south) / width)
            code = _interleave_zeros(column) | (_interleave_zeros(row) << 1)
            keys[k] = (code << _INDEX_BITS) | k
            k += 1
    return keys, width


@jit_cached(nogil=True)
def _count_in_cells(
    keys: Indices, first_count: int, unit_area: float
) -> tuple[Indices, Floats, float]:
    """Return the fields of `SkyPartition`, with the ranks of both catalogues in one array."""
    rank, density = np.empty(len(keys), np.int64), np.empty(first_count)
    start, previous_code, shared_count, shared_area = 0, -1, 0, 0.0
    while start < len(keys):
        # The largest aligned cell that starts a new run and holds at most _MAX_CELL_COUNT keys.
        code, limit = keys[start] >> _INDEX_BITS, start + _MAX_CELL_COUNT
        limit_code = keys[limit] >> _INDEX_BITS if limit < len(keys) else -1
        bits = 2 * _AXIS_BITS
        while bits > 0 and code >> bits in (previous_code >> bits, limit_code >> bits):
            bits -= 1
        stop = start
        while stop < len(keys) and keys[stop] >> (_INDEX_BITS + bits) == code >> bits:
            stop += 1
        second_count = 0
        for k in range(start, stop):
            source = keys[k] & ((1 << _INDEX_BITS) - 1)
            rank[source] = k
            if source < first_count:
                density[source] = (stop - start) / (unit_area * (1 << bits))
            else:
                second_count += 1
        if 0 < second_count < stop - start:
            area = unit_area * _measure_extent(keys[start:stop], bits)
            shared_count, shared_area = shared_count + second_count, shared_area + area
        start, previous_code = stop, code
    return rank, density, shared_count / shared_area if shared_area else 0.0


@jit_cached(nogil=True, inline="always")
def _measure_extent(keys: Indices, bits: int) -> float:
    """Estimate the area that a cell's points cover, from their bounding box, in finest cells."""
    area = 1.0
    for axis in range(2):
        low, high = 1 << 62, 0
        for key in keys:
            coordinate = (key >> (_INDEX_BITS + axis)) & _EVEN_BITS
            low, high = min(low, coordinate), max(high, coordinate)
        extent, side = _remove_zeros(high) - _remove_zeros(low) + 1, 1 << ((bits + 1 - axis) // 2)
        # A gap that random points would leave is not an edge of the footprint.
        area *= side if extent * (1 + _EDGE_GAP / len(keys)) >= side else extent
    return area


@jit_cached(nogil=True, inline="always")
def _remove_zeros(value: int) -> int:
    """Invert `_interleave_zeros`."""
    result = 0
    for bit in range(_AXIS_BITS):
        result |= ((value >> (2 * bit)) & 1) << bit
    return result
