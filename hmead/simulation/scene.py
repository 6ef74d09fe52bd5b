"""What a simulation contains: a sightline, its dust, and the surveys that observe it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any

import astropy.units as u
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from hmead.bands import SURVEYS
from hmead.errors import HmeadError
from hmead.models import Models
from hmead.models.grid import REFERENCE_R
from hmead.priors import Priors
from hmead.priors.galaxy import Sightline
from hmead.priors.sampling import transform_to_lognormal
from hmead.simulation.clusters import Cluster
from hmead.simulation.observation import Simulation, observe_scene
from hmead.utils.fields import make_value_error, validate_number, validate_type
from hmead.utils.units import to_unit_value

MAX_STAR_COUNT = 1_000_000
# The minimum, maximum and unit of each numeric field.
_CLOUD_RANGES = {
    "distance": (1e-3, 1e6, "pc"),
    "depth": (0, 1e3, "mag"),
    "thickness": (1e-6, 1e6, "pc"),
    "cover": (1e-6, 1, None),
    "R": (2, 7, None),
}
_SCENE_RANGES = {
    "l": (-720, 720, "deg"),
    "b": (-90, 90, "deg"),
    "radius": (0, 180, "deg"),
    "deeper": (-10, 10, "mag"),
    "spectra": (0, 1, None),
    "outliers": (0, 1, None),
}
_EXTINCTION_BOUND_SIGMAS = 3.5


@dataclass(frozen=True)
class Cloud:
    """A dust cloud with a Gaussian density profile along the sightline.

    Parameters
    ----------
    distance : float or Quantity
        In pc, if a bare number.
    depth : float or Quantity
        What the cloud adds to the field's mean A, in mag at 6250 Å.
    thickness : float or Quantity, optional
        The standard deviation of the profile, in pc.
    cover : float, optional
        The fraction of stars behind the cloud's distance that it reddens, by ``depth / cover``.
    R : float, optional
        The parameter of its reddening law, from 2 to 7.
    """

    distance: float
    depth: float
    thickness: float = 20.0
    cover: float = 1.0
    R: float = REFERENCE_R

    def __post_init__(self) -> None:
        for name, (low, high, unit) in _CLOUD_RANGES.items():
            value = validate_number(f"Cloud.{name}", getattr(self, name), low, high, unit=unit)
            vars(self)[name] = float(value)

    def extinction(self, distance: np.ndarray) -> np.ndarray:
        """Return the cloud's contribution to the mean A in mag, at `distance` in pc."""
        return self.depth * ndtr((distance - self.distance) / self.thickness)


@dataclass(frozen=True, kw_only=True)
class Scene:
    """A sightline, its dust, and the surveys that observe it. Every parameter is optional.

    Parameters
    ----------
    l, b : float or Quantity
        The Galactic coordinates of the field's centre, in degrees.
    surveys : str or sequence of str
        Names from `hmead.bands.SURVEYS`. Stars are selected in one band of the first.
    n_stars : int
        The number of field stars, up to a million.
    clouds : sequence of Cloud or of (distance, depth)
    clusters : sequence of Cluster
        Their members are further rows, after the field stars.
    extinction : callable
        Maps distance in pc to the mean A without the clouds. The default is the dust disc of
        `priors`.
    density : callable
        Maps distance in pc to a factor on the stellar density of `priors`.
    priors : Priors
    models : Models
    limits : (float, float)
        The bright and the faint limit in the selection band. The default is the survey's.
    deeper : float
        Added, in mag, to every band's depth and to the default faint limit.
    colours : sequence of (str, str)
        Pairs of (blue, red) bands that the catalogue has only as a colour, such as
        ``[("gaia_BP", "gaia_RP")]``. The selection band remains a magnitude.
    parallax : bool
        Whether to add parallaxes with errors like those of Gaia DR3.
    proper_motion : bool
        Whether to add proper motions, likewise.
    spectra : float
        The fraction of rows, the brightest, that have Teff, log g and [Fe/H].
    miscalibrated : bool
        Whether to draw the models' systematic errors from `priors`.
    outliers : float
        The fraction of rows that are galaxies or have a wrong magnitude.
    radius : float or Quantity
        The field's radius, in degrees.

    Examples
    --------
    >>> scene = hmead.Scene(l=90, b=2, surveys="gaia", clouds=[hmead.Cloud(800, 1.0)])
    >>> catalogue, truth = scene.observe(seed=1)
    """

    l: float = 180.0
    b: float = 0.0
    surveys: Sequence[str] = ("iphas",)
    n_stars: int = 1000
    clouds: Sequence[Cloud] = ()
    clusters: Sequence[Cluster] = ()
    extinction: Callable[[np.ndarray], np.ndarray] | None = None
    density: Callable[[np.ndarray], np.ndarray] = np.ones_like
    priors: Priors = field(default_factory=Priors)
    models: Models = field(default_factory=Models)
    limits: tuple[float, float] | None = None
    deeper: float = 0.0
    colours: Sequence[tuple[str, str]] = ()
    parallax: bool = False
    proper_motion: bool = False
    spectra: float = 0.0
    miscalibrated: bool = False
    outliers: float = 0.0
    radius: float = 0.05

    def __post_init__(self) -> None:
        for name, (low, high, unit) in _SCENE_RANGES.items():
            value = validate_number(name, getattr(self, name), low, high, unit=unit)
            vars(self)[name] = float(value)
        validate_type("priors", self.priors, Priors)
        validate_type("models", self.models, Models)
        if not (callable(self.extinction) or self.extinction is None):
            raise make_value_error("extinction", "a function of distance", self.extinction)
        if not callable(self.density):
            raise make_value_error("density", "a function of distance", self.density)
        for name in ("parallax", "proper_motion", "miscalibrated"):
            if not isinstance(getattr(self, name), int | np.bool_):
                raise make_value_error(name, "True or False", getattr(self, name))
        vars(self).update(
            n_stars=validate_number("n_stars", self.n_stars, 1, MAX_STAR_COUNT, integer=True),
            surveys=_validate_surveys(self.surveys),
            clouds=_validate_clouds(self.clouds),
            clusters=_validate_clusters(self.clusters),
            colours=_validate_colours(self.colours),
            limits=None if self.limits is None else _validate_limits(self.limits),
        )
        for colour in self.colours:
            if len(colour) != 2 or not set(colour) <= set(self.bands):
                raise HmeadError(f"Each of colours must be two of {self.bands}, got {colour}.")

    @property
    def bands(self) -> tuple[str, ...]:
        """The bands of the surveys, before any are replaced by `colours`."""
        return tuple(band for survey in self.surveys for band in SURVEYS[survey])

    @property
    def has_astrometry(self) -> bool:
        """Whether the catalogue has parallaxes or proper motions."""
        return bool(self.parallax or self.proper_motion)

    def observe(self, seed: int | None = None) -> Simulation:
        """Simulate a catalogue.

        Parameters
        ----------
        seed : int, optional
            The same seed gives the same stars.

        Returns
        -------
        Simulation
            The named tuple ``(catalogue, truth)``.
        """
        if not isinstance(seed, np.random.Generator | np.random.SeedSequence | None):
            seed = validate_number("seed", seed, 0, integer=True)
        return observe_scene(self, np.random.default_rng(seed))

    def mean_extinction(self, distance: ArrayLike) -> u.Quantity:
        """Return the true mean A over the field, clouds included.

        Parameters
        ----------
        distance : Quantity or array_like
            In pc, if bare numbers.

        Returns
        -------
        Quantity
            In mag at 6250 Å, with the shape of `distance`.
        """
        parsecs = to_unit_value(distance, u.pc)
        in_clouds = sum(cloud.extinction(parsecs) for cloud in self.clouds)
        return (self._compute_smooth_extinction(parsecs) + in_clouds) * u.mag

    def compute_extinction_bounds(self, distance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the minimum and maximum plausible A of single stars, at `distance` in pc."""
        low = high = self._compute_smooth_extinction(distance)
        for cloud in self.clouds:
            if cloud.cover == 1:
                low = low + cloud.extinction(distance)
            high = high + cloud.extinction(distance) / cloud.cover
        width = self.priors.differential_extinction
        return (
            transform_to_lognormal(low, width, -_EXTINCTION_BOUND_SIGMAS),
            transform_to_lognormal(high, width, _EXTINCTION_BOUND_SIGMAS),
        )

    def draw_extinction(
        self, distance: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw A and R for stars at `distance` in pc. 1/R is the mean over the dust, by its A."""
        mean = self._compute_smooth_extinction(distance)
        weighted_inverse_r_offset = np.zeros(len(distance))
        for cloud in self.clouds:
            is_covered = rng.random(len(distance)) < cloud.cover
            in_cloud = np.where(is_covered, cloud.extinction(distance) / cloud.cover, 0)
            mean = mean + in_cloud
            weighted_inverse_r_offset += in_cloud * (1 / cloud.R - 1 / REFERENCE_R)
        R = 1 / (1 / REFERENCE_R + weighted_inverse_r_offset / np.maximum(mean, 1e-9))
        width = self.priors.differential_extinction
        A = transform_to_lognormal(mean, width, rng.normal(size=len(distance)))
        if not (A >= 0).all():
            raise HmeadError(
                f"extinction must return 0 or more at every distance, got {mean.min():g}."
            )
        return A, R

    def _compute_smooth_extinction(self, distance: np.ndarray) -> np.ndarray:
        disc = Sightline(self.l, self.b, self.priors).compute_disc_extinction
        return to_unit_value((self.extinction or disc)(distance), u.mag)


def simulate(
    l: float | u.Quantity = 180.0,
    b: float | u.Quantity = 0.0,
    *,
    seed: int | None = None,
    **scene: Any,
) -> Simulation:
    """Simulate a catalogue with a known truth: ``Scene(l=l, b=b, **scene).observe(seed)``.

    Parameters
    ----------
    l, b : float or Quantity, optional
        The Galactic coordinates of the field's centre, in degrees.
    seed : int, optional
        The same seed gives the same stars.
    **scene
        The other parameters of `Scene`.

    Returns
    -------
    Simulation
        The named tuple ``(catalogue, truth)``.

    Raises
    ------
    HmeadError
        If a parameter is unknown or out of range, or too few stars lie within the limits.

    Examples
    --------
    >>> stars, truth = hmead.simulate(90, 2, n_stars=500, clouds=[(1500, 1.0)], seed=1)
    >>> len(stars), truth.stars["distance"].unit
    (500, Unit("pc"))
    """
    if unknown := set(scene) - {item.name for item in fields(Scene)}:
        raise HmeadError(f"simulate has no {min(unknown)!r} parameter; see hmead.Scene.")
    return Scene(l=l, b=b, **scene).observe(seed)


def _validate_surveys(value: Any) -> tuple[str, ...]:
    with suppress(AttributeError, TypeError):
        names = [value] if isinstance(value, str) else value
        surveys = tuple(dict.fromkeys(name.lower() for name in names))
        if surveys and set(surveys) <= set(SURVEYS):
            return surveys
    raise make_value_error("surveys", f"among {', '.join(SURVEYS)}", value)


def _validate_clouds(value: Any) -> tuple[Cloud, ...]:
    with suppress(TypeError):
        items = [value] if isinstance(value, Cloud) else value
        return tuple(item if isinstance(item, Cloud) else Cloud(*item) for item in items)
    raise make_value_error("clouds", "a sequence of Cloud or (distance, depth)", value)


def _validate_clusters(value: Any) -> tuple[Cluster, ...]:
    with suppress(TypeError):
        items = (value,) if isinstance(value, Cluster) else tuple(value)
        if all(isinstance(item, Cluster) for item in items):
            return items
    raise make_value_error("clusters", "a sequence of Cluster", value)


def _validate_colours(value: Any) -> tuple[tuple, ...]:
    with suppress(TypeError):
        return tuple(map(tuple, value))
    raise make_value_error("colours", "a sequence of (blue, red) bands", value)


def _validate_limits(value: Any) -> tuple[float, float]:
    with suppress(TypeError, ValueError):
        bright, faint = (validate_number("limits", item, unit="mag") for item in value)
        if bright < faint:
            return bright, faint
    raise make_value_error("limits", "(bright, faint) in mag, with bright < faint", value)
