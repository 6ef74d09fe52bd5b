"""The stellar components of the Galaxy. To add one, append a `Component` to `COMPONENTS`.

Lengths are in parsecs, ages in Gyr, and densities relative to the thin disc at the Sun.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hmead.priors.parameters import Priors

SUN_RADIUS = 8200.0
SUN_HEIGHT = 20.0

_THIN_DISC_MAX_AGE = 10.0
_THIN_DISC_FEH_CHANGE_LIMITS = -0.9, 0.4  # dex from the solar circle; real gradients level off
_THICK_DISC_SCALE_LENGTH = 2600.0
_THICK_DISC_SCALE_HEIGHT = 900.0  # Jurić et al. (2008)
# The oblate power law of Jurić et al. (2008), with a core to keep it finite at the centre.
_HALO_FLATTENING = 0.64
_HALO_INDEX = 2.8
_HALO_CORE_RADIUS = 1000.0
# A boxy Gaussian bar, with the scale lengths of Robin et al. (2003).
_BAR_SCALE_LENGTHS = 1590.0, 424.0, 424.0
_BAR_ANGLE = np.radians(25)  # of the major axis from the line to the Sun
_BAR_CENTRAL_DENSITY = 250.0


class GalacticPosition(NamedTuple):
    """Points in Galactocentric coordinates, each field of shape (point,)."""

    x: np.ndarray  # toward the Sun
    y: np.ndarray  # along the Sun's orbit
    z: np.ndarray  # toward the north Galactic pole
    radius: np.ndarray  # cylindrical
    disc_height: np.ndarray  # distance from the warped mid-plane, divided by `flare`
    flare: np.ndarray  # the factor on the disc's scale heights


@dataclass(frozen=True, kw_only=True)
class Component:
    """A stellar population with its own spatial, metallicity and age distributions.

    Attributes
    ----------
    name : str
    compute_density : callable
        ``(position, priors)`` to the number density, of shape (point,).
    compute_mean_feh : callable
        ``(position, priors)`` to the mean [Fe/H]: a scalar, or of shape (point,).
    get_feh_sigma : callable
        ``priors`` to the standard deviation of [Fe/H], which is normally distributed.
    compute_star_formation : callable
        ``(age, priors)`` to the unnormalised star formation rate at the centres of the age bins.
    is_enabled : callable
        ``priors`` to whether the component has any stars.
    """

    name: str
    compute_density: Callable[[GalacticPosition, Priors], np.ndarray]
    compute_mean_feh: Callable[[GalacticPosition, Priors], np.ndarray | float]
    get_feh_sigma: Callable[[Priors], float]
    compute_star_formation: Callable[[np.ndarray, Priors], np.ndarray]
    is_enabled: Callable[[Priors], bool] = lambda _: True


def _compute_disc_profile(
    position: GalacticPosition, priors: Priors, scale_length: float, scale_height: float
) -> np.ndarray:
    """Return a double exponential that steepens beyond ``priors.truncation_radius``."""
    inner = np.minimum(position.radius, priors.truncation_radius) - SUN_RADIUS
    outer = np.maximum(position.radius - priors.truncation_radius, 0) / priors.outer_scale_length
    return np.exp(-inner / scale_length - outer - position.disc_height / scale_height)


def _compute_thin_disc_density(position: GalacticPosition, priors: Priors) -> np.ndarray:
    profile = _compute_disc_profile(position, priors, priors.scale_length, priors.scale_height)
    return profile / position.flare


def _compute_thick_disc_density(position: GalacticPosition, priors: Priors) -> np.ndarray:
    profile = _compute_disc_profile(
        position, priors, _THICK_DISC_SCALE_LENGTH, _THICK_DISC_SCALE_HEIGHT
    )
    return priors.thick_disc * profile / position.flare


def _compute_halo_density(position: GalacticPosition, priors: Priors) -> np.ndarray:
    squared = position.radius**2 + (position.z / _HALO_FLATTENING) ** 2 + _HALO_CORE_RADIUS**2
    return priors.halo * (SUN_RADIUS / np.sqrt(squared)) ** _HALO_INDEX


def _compute_bulge_density(position: GalacticPosition, _: Priors) -> np.ndarray:
    major = position.x * np.cos(_BAR_ANGLE) + position.y * np.sin(_BAR_ANGLE)
    minor = position.y * np.cos(_BAR_ANGLE) - position.x * np.sin(_BAR_ANGLE)
    a, b, c = _BAR_SCALE_LENGTHS
    squared_radius = np.hypot((major / a) ** 2 + (minor / b) ** 2, (position.z / c) ** 2)
    return _BAR_CENTRAL_DENSITY * np.exp(-squared_radius / 2)


def _compute_thin_disc_feh(position: GalacticPosition, priors: Priors) -> np.ndarray:
    """Return the radial gradient of Sale (2012), equation 23, clipped far from the Sun."""
    change = priors.metallicity_gradient * (position.radius - SUN_RADIUS) / 1000
    return priors.metallicity + np.clip(change, *_THIN_DISC_FEH_CHANGE_LIMITS)


def _compute_thin_disc_star_formation(age: np.ndarray, priors: Priors) -> np.ndarray:
    rate = np.exp(priors.star_formation_decline * age / _THIN_DISC_MAX_AGE)
    return np.where(age < _THIN_DISC_MAX_AGE, rate, 0)


def _make_early_star_formation(min_age: float) -> Callable[[np.ndarray, Priors], np.ndarray]:
    """Return a history that is constant before `min_age`. It always includes the oldest bin."""
    return lambda age, _: (age > min_age) | (age == age.max())


THIN_DISC = Component(
    name="thin disc",
    compute_density=_compute_thin_disc_density,
    compute_mean_feh=_compute_thin_disc_feh,
    get_feh_sigma=lambda priors: priors.metallicity_spread,
    compute_star_formation=_compute_thin_disc_star_formation,
)
COMPONENTS = (
    THIN_DISC,
    Component(
        name="thick disc",
        compute_density=_compute_thick_disc_density,
        compute_mean_feh=lambda *_: -0.6,
        get_feh_sigma=lambda _: 0.3,
        compute_star_formation=_make_early_star_formation(min_age=8),
    ),
    Component(
        name="halo",
        compute_density=_compute_halo_density,
        compute_mean_feh=lambda *_: -1.5,
        get_feh_sigma=lambda _: 0.4,
        compute_star_formation=_make_early_star_formation(min_age=10),
    ),
    Component(
        name="bulge",
        compute_density=_compute_bulge_density,
        compute_mean_feh=lambda *_: -0.1,
        get_feh_sigma=lambda _: 0.4,
        compute_star_formation=_make_early_star_formation(min_age=8),
        is_enabled=lambda priors: priors.bulge,
    ),
)
