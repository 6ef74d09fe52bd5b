"""Spherical geometry in degrees."""

from typing import Any

import numpy as np

# ICRS to Galactic. From astropy; as a constant it avoids importing astropy.coordinates.
_TO_GALACTIC = np.array(
    [
        [-0.05487565771259168, -0.8734370519556163, -0.4838350736167155],
        [0.4941094371927275, -0.44482972122329517, 0.7469821839866676],
        [-0.8676661375596587, -0.19807633727300075, 0.4559838136873016],
    ]
)


def to_unit_vectors(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return Cartesian unit vectors of shape (..., 3), from angles in degrees."""
    lon, lat = np.radians(lon), np.radians(lat)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def to_lon_lat(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the longitude and latitude in degrees of vectors of shape (..., 3) and any norm."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


def to_galactic(ra: np.ndarray, dec: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Galactic l and b from ICRS `ra` and `dec`, all in degrees."""
    return to_lon_lat(to_unit_vectors(ra, dec) @ _TO_GALACTIC.T)


def to_icrs(l: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ICRS right ascension and declination from Galactic `l` and `b`, all in degrees."""
    return to_lon_lat(to_unit_vectors(l, b) @ _TO_GALACTIC)


def compute_separation(lon1: Any, lat1: Any, lon2: Any, lat2: Any) -> np.ndarray:
    """Return the great-circle angle between two positions, all in degrees."""
    chord = np.linalg.norm(to_unit_vectors(lon1, lat1) - to_unit_vectors(lon2, lat2), axis=-1)
    return np.degrees(2 * np.arcsin(np.minimum(chord / 2, 1)))


def wrap_longitude(lon: Any, centre: Any = 0.0) -> Any:
    """Return the longitude equivalent to `lon` in [centre - 180, centre + 180), in degrees."""
    return centre + (lon - centre + 180) % 360 - 180


def format_galactic(l: float, b: float, decimals: int = 2) -> str:
    """Format Galactic coordinates in degrees, as in "l = 135.00°, b = +2.00°"."""
    return f"l = {l:.{decimals}f}°, b = {b:+.{decimals}f}°"
