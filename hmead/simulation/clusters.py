"""Simulated clusters: their members' true properties, positions and proper motions."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import astropy.units as u
import numpy as np
from astropy.table import Table
lazy from astropy.coordinates import offset_by

from hmead.models.assembly import LOG_MASS, LOG_TEFF, LOGG
from hmead.models.coeval import (
    DISC_LIFETIME,
    DISC_VARIABILITY,
    FEH_RANGE,
    INTRINSIC_COLOUR_ERROR,
    LOG_AGE_RANGE,
    LOG_AGE_SCALE_ERROR,
    LOG_TEFF_SCALE_ERROR,
    CoevalPhotometry,
    find_isochrone_cell,
)
from hmead.models.grid import REFERENCE_R
from hmead.models.isochrones import interpolate_rows
from hmead.priors.galaxy import KM_S_PER_AU_YR, distance_to_modulus, modulus_to_distance
from hmead.priors.model_offsets import build_isochrone_basis, compute_isochrone_patterns
from hmead.priors.sampling import transform_to_lognormal
from hmead.priors.stellar_population import evaluate_imf
from hmead.utils.fields import validate_number

if TYPE_CHECKING:
    from hmead.simulation.scene import Scene

# The minimum, maximum and unit of each numeric field.
_RANGES = {
    "distance": (20, 30_000, "pc"),
    "log_age": (*LOG_AGE_RANGE, None),
    "feh": (*FEH_RANGE, None),
    "radius": (0, 100, "pc"),
    "differential_extinction": (0, 2, None),
    "pmra": (-1e3, 1e3, "mas/yr"),
    "pmdec": (-1e3, 1e3, "mas/yr"),
    "l_offset": (-90, 90, "deg"),
    "b_offset": (-90, 90, "deg"),
}
_MAX_MEMBER_COUNT = 100_000
_LUMINOSITY_SCATTER = 0.03  # mag
_MAX_SIMULTANEOUS_BANDS = 3  # as in Gaia, 2MASS or IPHAS; more bands come from several epochs
_CLUSTER_VELOCITY_DISPERSION = 0.6  # km/s
# The field's velocity dispersion in km/s is the first plus the second times √(age / Gyr).
_FIELD_VELOCITY_DISPERSION = 8.0, 10.0
_FIELD_VELOCITY = np.array([8.0, -7.0])  # km/s; a typical reflex of the Sun's motion
_FIELD_MOTION = np.array([-2.5, -0.5])  # mas/yr; typical of the Galaxy's rotation


@dataclass(frozen=True)
class Cluster:
    """A coeval group of stars, for `Scene.clusters`. Its mean A is the scene's at its distance.

    Parameters
    ----------
    distance : float or Quantity
        In pc, if a bare number.
    log_age : float
        The base-10 logarithm of the age in years, from 6 to 10.13.
    member_count : int, optional
        The number of members in the catalogue.
    feh : float, optional
    radius : float or Quantity, optional
        The projected half-number radius of a Plummer sphere, in pc. It is cut at the field's edge.
    differential_extinction : float, optional
        The standard deviation of the members' A, over its mean.
    pmra, pmdec : float or Quantity, optional
        The mean proper motion in mas/yr.
    l_offset, b_offset : float or Quantity, optional
        The position relative to the field's centre, in degrees.

    Examples
    --------
    >>> cluster = hmead.Cluster(1500, log_age=8.3, member_count=200)
    >>> stars, truth = hmead.simulate(surveys="gaia", proper_motion=True, clusters=[cluster])
    """

    distance: float
    log_age: float
    member_count: int = 200
    feh: float = 0.0
    radius: float = 1.5
    differential_extinction: float = 0.08
    pmra: float = -2.0
    pmdec: float = -1.5
    l_offset: float = 0.0
    b_offset: float = 0.0

    def __post_init__(self) -> None:
        for name, (low, high, unit) in _RANGES.items():
            value = validate_number(f"Cluster.{name}", getattr(self, name), low, high, unit=unit)
            vars(self)[name] = float(value)
        vars(self)["member_count"] = validate_number(
            "Cluster.member_count", self.member_count, 1, _MAX_MEMBER_COUNT, integer=True
        )


class MemberSampler:
    """Draws a cluster's stars. Under `Scene.miscalibrated` its isochrone has the models' errors.

    `offsets` (kind, band) are the errors that it shares with the field, and `law_scale` is the true
    A over the A that the models' law needs.
    """

    def __init__(
        self,
        scene: Scene,
        cluster: Cluster,
        bands: tuple[str, ...],
        offsets: np.ndarray,
        law_scale: float,
        rng: np.random.Generator,
    ) -> None:
        self._scene, self._cluster, self._law_scale, self._rng = scene, cluster, law_scale, rng
        self._model = CoevalPhotometry.from_bands(scene.models, bands)
        basis = build_isochrone_basis(scene.priors, scene.models.grid(bands))
        self._offsets = np.matvec(basis, rng.normal(size=basis.shape[:2])) * scene.miscalibrated
        self._offsets[[*range(len(offsets) - 1), -1]] = offsets
        errors = [LOG_AGE_SCALE_ERROR, LOG_TEFF_SCALE_ERROR, INTRINSIC_COLOUR_ERROR]
        age_error, teff_error, self._A_error = rng.normal(0, errors) * scene.miscalibrated
        log_age = float(np.clip(cluster.log_age + age_error, *LOG_AGE_RANGE))
        cell = find_isochrone_cell(log_age, cluster.feh)
        self._isochrone = cell.interpolate(log_age, cluster.feh, teff_error)

    def draw_stars(self, count: int) -> tuple[Table, np.ndarray]:
        """Return the true properties of `count` stars, and their (star, band) magnitudes."""
        scene, cluster, rng, isochrone = self._scene, self._cluster, self._rng, self._isochrone
        mass, indices = 10 ** isochrone[:, LOG_MASS], np.arange(len(isochrone))
        number = np.diff(mass) * evaluate_imf((mass[1:] + mass[:-1]) / 2, scene.priors)
        cumulative = np.r_[0, number.clip(0).cumsum()]
        index = np.interp(rng.uniform(0, cumulative[-1], count), cumulative, indices)
        rows = interpolate_rows(index, indices, isochrone)
        mass_ratio = rng.random(count) * (rng.random(count) < scene.priors.binary_fraction)
        mass_ratio[mass_ratio * 10 ** rows[:, LOG_MASS] < mass[0]] = 0
        photometry = self._model.compute_systems(isochrone, cluster.feh, rows, mass_ratio)
        has_disc = rng.random(count) < np.exp(-(10**cluster.log_age) / DISC_LIFETIME)
        photometry[0] += self._model.compute_disc_excess(has_disc * rng.lognormal(-0.2, 0.5, count))
        if has_disc.any() and len(scene.bands) > _MAX_SIMULTANEOUS_BANDS:
            photometry[0, has_disc] += rng.normal(
                0, DISC_VARIABILITY, photometry[0, has_disc].shape
            )

        mean_A = scene.mean_extinction(cluster.distance).value
        A = transform_to_lognormal(mean_A, cluster.differential_extinction, rng.normal(size=count))
        apparent_A = (A / self._law_scale + self._A_error)[:, None]
        modulus = distance_to_modulus(
            cluster.distance * rng.lognormal(0, cluster.radius / cluster.distance, count)
        )
        mag = (
            self._model.apply_extinction(photometry, apparent_A)[0] + apparent_A * self._offsets[-1]
        )
        mag += compute_isochrone_patterns(rows[:, LOG_TEFF]).T @ self._offsets[:-1]
        mag += rng.normal(modulus, _LUMINOSITY_SCATTER)[:, None]
        columns = {
            "modulus": modulus,
            "A": A,
            "R": np.full(count, REFERENCE_R),
            "age": np.full(count, 10 ** (cluster.log_age - 9)),
            "teff": 10 ** rows[:, LOG_TEFF],
            "logg": rows[:, LOGG],
            "feh": np.full(count, cluster.feh),
            "mass": 10 ** rows[:, LOG_MASS],
            "mass_ratio": mass_ratio,
        }
        return Table(columns), mag


def draw_member_positions(
    scene: Scene, cluster: Cluster, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw l and b in degrees from a Plummer profile, cut where it first meets the field's edge."""
    radius = np.degrees(cluster.radius / cluster.distance)
    limit = max(scene.radius - np.hypot(cluster.l_offset, cluster.b_offset), 1e-6)
    enclosed = rng.random(cluster.member_count) * limit**2 / (limit**2 + radius**2 + 1e-20)
    separation = radius * np.sqrt(enclosed / (1 - enclosed + 1e-20)) * u.deg
    centre = offset_by(
        scene.l * u.deg,
        scene.b * u.deg,
        np.arctan2(cluster.l_offset, cluster.b_offset) * u.rad,
        np.hypot(cluster.l_offset, cluster.b_offset) * u.deg,
    )
    l, b = offset_by(*centre, rng.uniform(0, 360, cluster.member_count) * u.deg, separation)
    return l.deg, b.deg


def draw_proper_motions(
    scene: Scene, stars: dict[str, np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Draw true (star, 2) proper motions in mas/yr. The field's have the same mean everywhere."""
    motion_per_km_s = 1000 / modulus_to_distance(stars["modulus"])[:, None] / KM_S_PER_AU_YR
    noise = rng.normal(size=(len(motion_per_km_s), 2)) * motion_per_km_s
    dispersion = np.polyval(_FIELD_VELOCITY_DISPERSION[::-1], np.sqrt(stars["age"]))
    motion = _FIELD_MOTION + _FIELD_VELOCITY * motion_per_km_s + dispersion[:, None] * noise
    for index, cluster in enumerate(scene.clusters):
        is_member = stars["cluster_index"] == index
        motion[is_member] = _CLUSTER_VELOCITY_DISPERSION * noise[is_member]
        motion[is_member] += [cluster.pmra, cluster.pmdec]
    return motion
