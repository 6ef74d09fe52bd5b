"""Neighbour search on the sphere, by the zones algorithm (Gray, Nieto-Santisteban & Szalay 2006).

Points are sorted by declination zone, then by RA. Angles are in radians.
"""

import math
from typing import NamedTuple

import numpy as np

from hmead.crossmatch.angles import Floats, Indices
from hmead.utils.numba_cache import jit_cached

ZONE_COUNT = 1 << 15  # each 20″ high
_ZONE_STRIDE = 8.0  # sort key = zone * _ZONE_STRIDE + RA, so this exceeds 2π
_MAX_RA = 7.0  # between 2π and _ZONE_STRIDE
_RA_TOLERANCE = 1e-9  # exceeds the rounding error of an RA within the sort key
_POLAR_RADIUS_RATIO = 0.7  # for radius / cos δ above this, whole zones are scanned
_PROBE_COUNT = 2000  # approximate count of queries, or of pairs, used to choose a radius
_MAX_OVERSHOOT = 6  # of the pair count, when the radius is doubled


class ZoneIndex(NamedTuple):
    """Positions in the order of their `key`. Zone z is `starts[z]:starts[z + 1]`."""

    ra: Floats
    dec: Floats
    cos_dec: Floats
    key: Floats
    starts: Indices


class Pairs(NamedTuple):
    """Indices into two `ZoneIndex` objects, and each pair's separation."""

    first: Indices
    second: Indices
    separation: Floats


def build_zone_index(ra: Floats, dec: Floats) -> tuple[ZoneIndex, Indices]:
    """Return the index of these positions, and the permutation that sorts them into it."""
    ra = ra - 2 * np.pi * np.floor(ra / (2 * np.pi))
    zone = np.minimum(np.floor((dec / np.pi + 0.5) * ZONE_COUNT), ZONE_COUNT - 1)
    key = zone * _ZONE_STRIDE + ra
    order = np.argsort(key)
    key, dec = key[order], dec[order]
    starts = np.searchsorted(key, np.arange(ZONE_COUNT + 1) * _ZONE_STRIDE)
    return ZoneIndex(ra[order], dec, np.cos(dec), key, starts), order


def select_positions(index: ZoneIndex, indices: Indices) -> ZoneIndex:
    """Return the index of a subset of the positions. `indices` must be ascending."""
    ra, dec, cos_dec, key = (array[indices] for array in index[:4])
    return ZoneIndex(ra, dec, cos_dec, key, np.searchsorted(indices, index.starts))


def find_overlapping_pairs(
    first: ZoneIndex, radius1: Floats, second: ZoneIndex, radius2: Floats, max_pairs: int
) -> Pairs | None:
    """Return the pairs within the sum of their radii, or None if they exceed `max_pairs`.

    The source with the larger radius issues each pair's query, so a few large radii cost little.
    A radius array of length 1 applies to every source.
    """
    queries1 = np.flatnonzero(np.broadcast_to(radius1 >= radius2.min(), len(first.ra)))
    queries2 = np.flatnonzero(np.broadcast_to(radius2 > radius1.min(), len(second.ra)))
    forward = _search_zones(first, queries1, radius1, second, radius2, True, max_pairs)
    remaining = max_pairs - len(forward[0])
    if remaining < 0:
        return None
    backward = _search_zones(second, queries2, radius2, first, radius1, False, remaining)
    if len(backward[0]) > remaining:
        return None
    return Pairs(
        np.concatenate([forward[0], backward[1]]),
        np.concatenate([forward[1], backward[0]]),
        np.concatenate([forward[2], backward[2]]),
    )


def find_neighbours(
    first: ZoneIndex, queries: Indices, second: ZoneIndex, radius: float, max_pairs: int
) -> Pairs | None:
    """Return the pairs within `radius` of `first[queries]`, or None if they exceed `max_pairs`."""
    radius1, radius2 = np.full(1, radius), np.zeros(1)
    pairs = Pairs(*_search_zones(first, queries, radius1, second, radius2, True, max_pairs))
    return pairs if len(pairs.first) <= max_pairs else None


def sample_neighbours(
    first: ZoneIndex, queries: Indices, second: ZoneIndex, radius: float, max_pairs: int
) -> tuple[Pairs, Indices]:
    """Thin `queries` until they have at most `max_pairs` neighbours, and return both."""
    max_pairs = max(max_pairs, len(second.ra)) if len(queries) == 1 else max_pairs
    if pairs := find_neighbours(first, queries, second, radius, max_pairs):
        return pairs, queries
    return sample_neighbours(first, np.ascontiguousarray(queries[::3]), second, radius, max_pairs)


def find_neighbour_radius(
    first: ZoneIndex, queries: Indices, second: ZoneIndex, min_radius: float, count: float
) -> float:
    """Return a radius R ≥ `min_radius` with `count` neighbours per query between R/2 and R."""
    probes = np.ascontiguousarray(queries[:: max(1, len(queries) * int(count + 1) // _PROBE_COUNT)])
    radius, target = min(min_radius, np.pi), count * len(probes)
    previous = radius
    while radius < np.pi:
        pairs = find_neighbours(first, probes, second, radius, _MAX_OVERSHOOT * int(target + 100))
        if pairs is None:  # the radius is already too large, or has reached a distant field
            return float(previous)
        growth = np.sqrt(target / (np.count_nonzero(pairs.separation > radius / 2) + 1))
        # Beyond the far edge of the second catalogue, a larger radius only loses neighbours.
        if growth <= 1 or 2 * len(pairs.first) > len(probes) * len(second.ra):
            break
        previous, radius = radius, min(radius * min(growth, 2), np.pi)
        if growth < 1.5:
            break
    return float(radius)


@jit_cached(nogil=True)
def _search_zones(
    sources: ZoneIndex,
    queries: Indices,
    radii: Floats,
    targets: ZoneIndex,
    target_radii: Floats,
    include_ties: bool,
    max_pairs: int,
) -> tuple[Indices, Indices, Floats]:
    """Return each query's pairs with targets of smaller radius. Stops after `max_pairs`."""
    capacity = min(max_pairs + 1, 2 * len(queries) + 1024)
    while True:
        output = np.empty(capacity, np.int64), np.empty(capacity, np.int64), np.empty(capacity)
        count = _fill_pairs(
            sources, queries, radii, targets, target_radii, include_ties, max_pairs, *output
        )
        if count <= capacity:
            return output[0][:count], output[1][:count], output[2][:count]
        if count > max_pairs:  # callers read only the length, so these pages are never committed
            return np.empty(count, np.int64), output[1], output[2]
        capacity = count


@jit_cached(nogil=True)
def _fill_pairs(
    sources: ZoneIndex,
    queries: Indices,
    radii: Floats,
    targets: ZoneIndex,
    target_radii: Floats,
    include_ties: bool,
    max_pairs: int,
    source_indices: Indices,
    target_indices: Indices,
    separations: Floats,
) -> int:
    """Count the pairs, and store as many as fit in the output arrays."""
    count, max_target_radius = 0, target_radii.max()
    key, starts = targets.key, targets.starts
    for i in queries:
        ra, dec, cos_dec = sources.ra[i], sources.dec[i], sources.cos_dec[i]
        own_radius = radii[min(i, len(radii) - 1)]
        radius = own_radius + min(own_radius, max_target_radius)
        if abs(dec) + radius >= np.pi / 2 or radius > _POLAR_RADIUS_RATIO * cos_dec:
            ra_ranges = (0.0, _MAX_RA), (1.0, 0.0)
        else:
            width = (
                radius / math.sqrt(cos_dec**2 - radius**2) + _RA_TOLERANCE
            )  # ≥ asin(sin r/cos δ)
            wrapped = ra + 2 * np.pi if ra < np.pi else ra - 2 * np.pi
            ra_ranges = (
                (max(ra - width, 0.0), min(ra + width, _MAX_RA)),
                (max(wrapped - width, 0.0), min(wrapped + width, 2 * np.pi + _RA_TOLERANCE)),
            )
        first_zone = max(int(((dec - radius) / np.pi + 0.5) * ZONE_COUNT), 0)
        last_zone = min(int(((dec + radius) / np.pi + 0.5) * ZONE_COUNT), ZONE_COUNT - 1)
        for west, east in ra_ranges:
            if west > east:
                continue
            for zone in range(min(first_zone, last_zone), last_zone + 1):
                start, stop = starts[zone], starts[zone + 1]
                start += np.searchsorted(key[start:stop], zone * _ZONE_STRIDE + west)
                for j in range(start, stop):
                    if key[j] > zone * _ZONE_STRIDE + east:
                        break
                    delta_dec = targets.dec[j] - dec
                    target_radius = target_radii[min(j, len(target_radii) - 1)]
                    if abs(delta_dec) > own_radius + target_radius or target_radius > own_radius:
                        continue
                    if target_radius == own_radius and not include_ties:
                        continue
                    ra_term = math.sin((targets.ra[j] - ra) / 2) ** 2
                    haversine = (
                        math.sin(delta_dec / 2) ** 2 + cos_dec * targets.cos_dec[j] * ra_term
                    )
                    separation = 2 * math.asin(math.sqrt(min(haversine, 1.0)))
                    if separation <= own_radius + target_radius:
                        if count < len(source_indices):
                            source_indices[count], target_indices[count] = i, j
                            separations[count] = separation
                        count += 1
        if count > max_pairs:
            break
    return count
