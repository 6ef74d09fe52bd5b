"""Nested HEALPix pixels in Galactic coordinates. Angles are in degrees."""

from collections.abc import Iterator
from typing import Any

import astropy.units as u
import numpy as np
from astropy_healpix import healpix_to_lonlat, lonlat_to_healpix
from numpy.typing import ArrayLike

from hmead.utils.fields import make_value_error

MIN_NSIDE = 64  # the largest pixels whose stars are always within a degree of their centre
MAX_NSIDE = 16_384  # 13 arcsec


def validate_nside(nside: int) -> int:
    """Return `nside` as an int, if it is a power of 2 up to `MAX_NSIDE`."""
    if nside not in [2**order for order in range(MAX_NSIDE.bit_length())]:
        raise make_value_error("nside", f"a power of 2 up to {MAX_NSIDE}, such as 256", nside)
    return int(nside)


def compute_pixel_sides(nside: ArrayLike) -> np.ndarray:
    """Return the square root of a pixel's area, in radians."""
    return np.sqrt(np.pi / 3) / np.asarray(nside)


def galactic_to_pixel(l: np.ndarray, b: np.ndarray, nside: int) -> np.ndarray:
    """Return the pixel of each position, or -1 where the position is NaN."""
    is_finite = np.isfinite(l + b)
    lon, lat = (np.radians(np.where(is_finite, angle, 0)) << u.rad for angle in (l, b))
    return np.where(is_finite, lonlat_to_healpix(lon, lat, nside, order="nested"), -1)


def pixel_to_galactic(
    nside: ArrayLike, pixel: ArrayLike, dx: ArrayLike = 0.5, dy: ArrayLike = 0.5
) -> tuple[Any, Any]:
    """Return l and b at offsets `dx` and `dy`, from 0 to 1, within a pixel. All broadcast."""
    l, b = healpix_to_lonlat(pixel, nside, dx=dx, dy=dy, order="nested")
    return l.deg, b.deg


def subdivide_pixels(
    finest_pixels: np.ndarray, usable: np.ndarray, nside: int, max_stars: float
) -> Iterator[tuple[int, int, np.ndarray]]:
    """Partition rows by a quadtree, and yield each leaf's nside, pixel and row indices.

    Parameters
    ----------
    finest_pixels : ndarray of int, shape (row,)
        Each row's pixel at `MAX_NSIDE`.
    usable : ndarray of bool, shape (row,)
    nside : int
        The coarsest resolution.
    max_stars : float
        A pixel with more usable rows is divided into four.
    """

    def subdivide_rows(rows: np.ndarray, nside: int) -> Iterator[tuple[int, int, np.ndarray]]:
        for pixel, members in group_indices(finest_pixels[rows] // (MAX_NSIDE // nside) ** 2):
            if nside < MAX_NSIDE and usable[rows[members]].sum() > max_stars:
                yield from subdivide_rows(rows[members], 2 * nside)
            else:
                yield nside, pixel, rows[members]

    return subdivide_rows(np.arange(len(finest_pixels)), nside)


def group_indices(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct key, in ascending order, with the indices at which it occurs."""
    order = np.argsort(keys, kind="stable")
    unique_keys, starts = np.unique(keys[order], return_index=True)
    return zip(unique_keys.tolist(), np.split(order, starts)[1:], strict=True)
