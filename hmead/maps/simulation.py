"""A simulated wide field, with clouds at known positions."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import astropy.units as u
import numpy as np
from astropy.table import Table

from hmead.catalogue import Catalogue, read_catalogue
from hmead.errors import HmeadError
from hmead.maps.pixels import (
    MAX_NSIDE,
    MIN_NSIDE,
    compute_pixel_sides,
    galactic_to_pixel,
    pixel_to_galactic,
    validate_nside,
)
from hmead.simulation import Cloud, Scene
from hmead.simulation.observation import observe_scene
from hmead.tables.limits import MAX_ROWS
from hmead.utils.coordinates import compute_separation, format_galactic, wrap_longitude
from hmead.utils.fields import make_value_error, validate_number

_ASPECT_RATIO = 3.5  # of the field's length in l to its height in b
_MAX_SIGHTLINES = 10_000
_MAX_LATITUDE = 75  # degrees
# Offsets east and north, distance in pc, depth in mag, and radius. Angles are in field heights.
_DEFAULT_CLOUDS = [
    (1.05, 0.12, 900, 1.0, 0.3),
    (0.0, -0.15, 1700, 1.4, 0.28),
    (-1.0, 0.1, 2700, 1.3, 0.33),
]


class SkyCloud(NamedTuple):
    """A cloud whose depth is a circular Gaussian on the sky."""

    l: float  # degrees
    b: float  # degrees
    distance: float  # pc
    depth: float  # mag, at the centre
    radius: float  # the Gaussian's standard deviation, in degrees

    def evaluate_at(self, l: float, b: float) -> Cloud:
        """Return the cloud as seen along the sightline at `l` and `b`, in degrees."""
        scaled_separation = compute_separation(l, b, self.l, self.b) / self.radius
        return Cloud(self.distance, self.depth * np.exp(-(scaled_separation**2) / 2))


@dataclass(frozen=True, kw_only=True)
class WideField:
    """A strip of HEALPix pixels, each with the dust of its centre. See `simulate_map`."""

    l: float = 135.0
    b: float = 0.0
    sightlines: int = 100
    nside: int = 64
    clouds: Sequence[SkyCloud] | None = None
    seed: int = 0
    scene: Scene = field(default_factory=Scene)  # the survey, and the stars in each sightline

    def __post_init__(self) -> None:
        validate_number("nside", self.nside, MIN_NSIDE, MAX_NSIDE)
        vars(self).update(
            l=float(validate_number("l", self.l, -720, 720, unit="deg")),
            b=float(validate_number("b", self.b, -90, 90, unit="deg")),
            sightlines=validate_number(
                "sightlines", self.sightlines, 1, _MAX_SIGHTLINES, integer=True
            ),
            nside=validate_nside(self.nside),
            seed=validate_number("seed", self.seed, 0, integer=True),
        )
        validate_number("sightlines * n_stars", self.sightlines * self.scene.n_stars, 1, MAX_ROWS)
        if abs(self.b) + self._height > _MAX_LATITUDE:
            raise HmeadError(
                f"The field must lie within {_MAX_LATITUDE}° of the Galactic plane, got "
                f"b = {self.b:g}° and a height of {self._height:.1f}°."
            )
        vars(self).update(clouds=self._resolve_clouds())

    def _resolve_clouds(self) -> tuple[SkyCloud, ...]:
        if self.clouds is None:
            height, l_scale = self._height, self._height / np.cos(np.radians(self.b))
            return tuple(
                SkyCloud(self.l + x * l_scale, self.b + y * height, distance, depth, size * height)
                for x, y, distance, depth, size in _DEFAULT_CLOUDS
            )
        with suppress(TypeError):
            clouds = tuple(SkyCloud(*values) for values in self.clouds)
            if all(cloud.radius > 0 for cloud in clouds):
                return clouds
        requirement = "a sequence of (l, b, distance, depth, radius) with radius > 0"
        raise make_value_error("clouds", requirement, self.clouds)

    @property
    def _height(self) -> float:
        pixel_side = np.degrees(compute_pixel_sides(self.nside))
        return float(pixel_side * np.sqrt(self.sightlines / _ASPECT_RATIO))

    @cached_property
    def pixels(self) -> np.ndarray:
        """The pixels nearest to the centre, in a Chebyshev metric of the field's aspect ratio."""
        l_scale = 1 / np.cos(np.radians(self.b))
        point_count = 8 * int(np.sqrt(self.sightlines * _ASPECT_RATIO)) + 17
        offsets = np.linspace(-1, 1, point_count) * self._height
        l, b = np.meshgrid(self.l + offsets * _ASPECT_RATIO * l_scale, self.b + offsets)
        candidates = np.unique(galactic_to_pixel(l, b, self.nside))
        l, b = pixel_to_galactic(self.nside, candidates)
        l_offset = abs(wrap_longitude(l - self.l))
        separation = np.maximum(l_offset / l_scale / _ASPECT_RATIO, abs(b - self.b)).round(9)
        return np.sort(candidates[np.lexsort([l_offset, separation])[: self.sightlines]])

    def get_scene(self, pixel: int) -> Scene:
        """Return one pixel's true sightline, with its `mean_extinction` and `clouds`."""
        l, b = pixel_to_galactic(self.nside, pixel)
        clouds = [cloud.evaluate_at(l, b) for cloud in self.clouds or ()]
        return replace(self.scene, l=l, b=b, clouds=clouds)

    def simulate_pixel(self, pixel: int) -> Catalogue:
        """Simulate one pixel's stars. Only the systematic errors are common to all pixels."""
        rng = np.random.default_rng([self.seed, int(pixel)])
        scene, star_rng = self.get_scene(pixel), np.random.default_rng(rng.integers(2**31))
        calibration_rng = np.random.default_rng(self.seed) if scene.miscalibrated else None
        stars = observe_scene(scene, star_rng, calibration_rng).catalogue
        l, b = pixel_to_galactic(self.nside, pixel, *rng.uniform(1e-4, 1 - 1e-4, (2, len(stars))))
        name = f"Simulated map at {format_galactic(*pixel_to_galactic(self.nside, pixel))}"
        return replace(stars, l=l, b=b, name=name)

    def observe(self) -> Catalogue:
        """Simulate the stars of every pixel."""
        parts = [self.simulate_pixel(pixel) for pixel in self.pixels]
        catalogue = read_catalogue(parts, name="Simulated map")
        return replace(catalogue, ids=Table())


class WideSimulation(NamedTuple):
    """The result of `simulate_map`."""

    catalogue: Catalogue
    truth: WideField


def simulate_map(
    l: float | u.Quantity = 135.0,
    b: float | u.Quantity = 0.0,
    *,
    sightlines: int = 100,
    nside: int = 64,
    clouds: Sequence[SkyCloud] | None = None,
    seed: int | None = None,
    **scene: Any,
) -> WideSimulation:
    """Simulate the catalogue of a wide field, for `make_map`.

    Parameters
    ----------
    l, b : float or Quantity, optional
        The Galactic coordinates of the centre. Bare numbers are in degrees.
    sightlines : int, optional
        The number of HEALPix pixels, up to 10,000.
    nside : int, optional
        Their resolution: a power of 2, at least 64.
    clouds : sequence of (l, b, distance, depth, radius), optional
        In degrees, degrees, pc, mag and degrees. The default is three, along the field.
    seed : int, optional
        The random seed.
    **scene
        Fields of `Scene`. ``n_stars`` is the number in each pixel. With ``miscalibrated``, all
        pixels have the same systematic errors.

    Returns
    -------
    catalogue : Catalogue
    truth : WideField

    Examples
    --------
    >>> catalogue, truth = simulate_map(sightlines=2, n_stars=200, seed=1)
    >>> len(catalogue)
    400
    """
    if unknown := scene.keys() - {item.name for item in fields(Scene)}:
        raise HmeadError(f"A simulation has no {min(unknown)!r}; see hmead.Scene.")
    seed = secrets.randbits(31) if seed is None else seed
    truth = WideField(
        l=l, b=b, sightlines=sightlines, nside=nside, clouds=clouds, seed=seed, scene=Scene(**scene)
    )
    return WideSimulation(truth.observe(), truth)
