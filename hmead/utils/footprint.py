"""Whether positions lie within the area that a set of points samples."""

import numpy as np

from hmead.utils.coordinates import to_lon_lat, to_unit_vectors

_SIDE_COUNT = 24
_MIN_MARGIN_RADIANS = np.radians(1 / 3600)


def is_within_footprint(
    lon: np.ndarray, lat: np.ndarray, sample_lon: np.ndarray, sample_lat: np.ndarray
) -> np.ndarray:
    """Return whether each position is in the convex polygon that bounds a sample of points.

    The polygon has sides in fixed directions, and a margin of about twice the points' mean spacing.
    Angles are in degrees, and the sample must lie within one hemisphere.
    """
    sample = to_unit_vectors(sample_lon, sample_lat)
    centre = sample.mean(0) / np.linalg.norm(sample.mean(0))
    east = to_unit_vectors(to_lon_lat(centre)[0] + 90, np.zeros(()))
    angles = np.linspace(0, 2 * np.pi, _SIDE_COUNT, endpoint=False)
    normals = np.outer(np.cos(angles), east) + np.outer(np.sin(angles), np.cross(centre, east))
    limits = (sample @ normals.T).max(0)
    limits += max(4 * limits.mean() / np.sqrt(len(sample)), _MIN_MARGIN_RADIANS)
    vectors = to_unit_vectors(lon, lat)
    is_inside = vectors @ centre > 0
    for normal, limit in zip(normals, limits, strict=True):
        is_inside &= vectors @ normal <= limit
    return is_inside
