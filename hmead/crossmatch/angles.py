"""Angles and error ellipses: parsing, validation and tangent-plane geometry."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import astropy.units as u
import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmead.errors import HmeadError

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Booleans = NDArray[np.bool_]
ARCSEC = np.pi / 648_000  # in radians

# One value (a circle), two (RA, Dec) or three (an ellipse); each an angle or a column name.
type PositionError = u.Quantity | str | Sequence[u.Quantity | str]


class Ellipse(NamedTuple):
    """A 1σ error ellipse.

    Parameters
    ----------
    major, minor : Quantity or str
        The semi-axes: angles or, for `match`, column names.
    angle : Quantity or str, optional
        The position angle of the major axis, east of north.
    """

    major: Any
    minor: Any
    angle: Any = 0 * u.deg

    @classmethod
    def from_ra_dec(
        cls, ra_error: u.Quantity, dec_error: u.Quantity, corr: ArrayLike = 0
    ) -> Ellipse:
        """Build the ellipse of correlated errors in RA and Dec.

        Parameters
        ----------
        ra_error, dec_error : Quantity
            1σ errors on the sky, so `ra_error` includes cos δ.
        corr : array_like, optional
            Their correlation coefficient.

        Returns
        -------
        Ellipse
        """
        east, north = to_radians(ra_error, "ra_error"), to_radians(dec_error, "dec_error")
        covariance = np.asarray(corr) * east * north
        major, minor, angle = compute_principal_axes(north**2, east**2, covariance)
        return cls(
            np.sqrt(major) / ARCSEC * u.arcsec,
            np.sqrt(minor) / ARCSEC * u.arcsec,
            np.degrees(angle) * u.deg,
        )


def to_radians(angle: u.Quantity, name: str) -> Floats:
    """Convert parameter `name` to radians. A number without a unit is ambiguous, and rejected."""
    try:
        return np.asarray(u.Quantity(angle, dtype=float).to_value(u.rad))
    except u.UnitsError, TypeError, ValueError:
        raise HmeadError(
            f"{name} must be an angle with units, such as 0.1 * u.arcsec, got {angle!s:.40}."
        ) from None


def to_ellipse(error: PositionError, name: str) -> Ellipse:
    """Convert one error (a circle), two (RA, Dec) or three (major, minor, angle) to an ellipse."""
    parts = tuple(error) if isinstance(error, tuple | list) else (error,)
    if len(parts) == 1:
        return Ellipse(parts[0], parts[0])
    if len(parts) == 2:
        return Ellipse(parts[0], parts[1], 90 * u.deg)
    if len(parts) == 3:
        return Ellipse(*parts)
    raise HmeadError(
        f"{name} must be one error, (RA, Dec) errors, or (major, minor, angle), "
        f"got {len(parts)} values."
    )


def parse_error(text: str) -> tuple[u.Quantity | str, ...]:
    """Parse a positional error as the command line and the dashboard accept it.

    Parameters
    ----------
    text : str
        Up to three comma-separated numbers or column names, such as "0.1", "30mas" or "a,b,pa".
        Numbers without a unit are arcseconds, and degrees for an ellipse's position angle.

    Returns
    -------
    tuple of Quantity or str
        A value for `error1` or `error2` of `match`.
    """

    def parse_token(token: str, default_unit: u.Unit) -> u.Quantity | str:
        try:
            value = u.Quantity(token.replace('"', "arcsec").replace("″", "arcsec"))
        except TypeError, ValueError:
            return token
        return value * default_unit if value.unit == u.one else value

    if re.fullmatch(r"\s*0,\d+\s*", text):
        raise HmeadError(f"Write the error {text.strip()} with a decimal point, not a comma.")
    return tuple(
        parse_token(token.strip(), u.deg if index == 2 else u.arcsec)
        for index, token in enumerate(text.split(","))
    )


def compute_principal_axes(xx: Floats, yy: Floats, xy: Floats) -> tuple[Floats, Floats, Floats]:
    """Return a covariance's larger and smaller eigenvalue, and the major axis's angle from x."""
    mean, half_difference = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    angle = np.arctan2(2 * xy, xx - yy) / 2
    return mean + half_difference, np.maximum(mean - half_difference, 0), angle


def compute_annulus_areas(radii: Floats) -> Floats:
    """Return the solid angle between each two consecutive `radii`, in steradians."""
    return 4 * np.pi * np.diff(np.sin(radii / 2) ** 2)


def compute_bearing(ra1: Floats, dec1: Floats, ra2: Floats, dec2: Floats) -> Floats:
    """Return the position angle of the second point at the first, east of north, in radians."""
    delta_ra = ra2 - ra1
    north = np.sin(dec2 - dec1) + 2 * np.sin(dec1) * np.cos(dec2) * np.sin(delta_ra / 2) ** 2
    return np.arctan2(np.sin(delta_ra) * np.cos(dec2), north)


def offset_positions(ra: Floats, dec: Floats, east: Floats, north: Floats) -> tuple[Floats, Floats]:
    """Move points by tangent-plane offsets, in radians. Valid across the poles."""
    x = np.cos(dec) - north * np.sin(dec)
    z = np.sin(dec) + north * np.cos(dec)
    return ra + np.arctan2(east, x), np.arctan2(z, np.hypot(east, x))
