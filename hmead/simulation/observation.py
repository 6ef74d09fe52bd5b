"""Observing a scene: drawing its stars, and adding the surveys' noise and selection."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import astropy.units as u
import numpy as np
from astropy.table import QTable, Table, vstack
from numpy.typing import ArrayLike
from scipy.special import expit
lazy from astropy.coordinates import offset_by

from hmead.catalogue.colours import derive_error
from hmead.catalogue.core import Catalogue, Status
from hmead.catalogue.parallaxes import MOTION_ERROR_RATIO, estimate_parallax_error
from hmead.errors import HmeadError
from hmead.models import StellarGrid
from hmead.priors.galaxy import Sightline, modulus_to_distance
from hmead.priors.law_scale import compute_law_scale_error
from hmead.priors.model_offsets import OFFSET_KIND_COUNT, build_offset_basis
from hmead.priors.sampling import DrawnStars, PriorSampler
from hmead.simulation.clusters import MemberSampler, draw_member_positions, draw_proper_motions
from hmead.surveys import BAND_REGISTRY, REGISTRY, make_colour_band

if TYPE_CHECKING:
    from hmead.simulation.scene import Scene

GAIA_LIMIT = 20.7  # the faintest G with a parallax
_MIN_BATCH_SIZE = 5000
_MAX_BATCH_COUNT = 200

# Photometric noise, in mag. At a band's depth the signal-to-noise ratio is 5.
_MIN_ERROR = 0.002
_ERROR_AT_DEPTH = 0.217
_MAX_MAGNITUDE_BEYOND_DEPTH = 2  # errors stop growing here
_COMPLETENESS_WIDTH = 0.2  # of the logistic detection probability

# Outliers are galaxies, with noisy power-law spectra, or stars with one wrong magnitude.
_GALAXY_FRACTION = 0.5
_GALAXY_SLOPE = 2, 1.5  # mean and standard deviation, in mag per e-fold of wavelength
_GALAXY_SCATTER = 0.15  # mag
_WRONG_MAGNITUDE_SIGMA = 0.7

# Errors typical of low-resolution spectroscopy: in Teff (relative), log g and [Fe/H].
_SPECTRUM_ERRORS = np.array([0.02, 0.15, 0.1])
_SPECTRUM_CORRELATION = np.array([[1, 0.4, 0.5], [0.4, 1, 0.3], [0.5, 0.3, 1]])


@dataclass(frozen=True, eq=False)
class Truth:
    """The true values behind a simulated catalogue.

    Attributes
    ----------
    scene : Scene
    stars : QTable
        A row per catalogue row: distance, A, teff, logg, feh, mass, age, mass_ratio, R, outlier,
        and cluster_index, which is -1 for a field star.
    offsets : ndarray, shape (kind, band)
        The systematic errors in mag of ``scene.bands``; see `hmead.priors.model_offsets`.
    """

    scene: Scene
    stars: QTable
    offsets: np.ndarray

    def extinction(self, distance: ArrayLike) -> u.Quantity:
        """Return the true mean A at `distance`, as `Scene.mean_extinction` does."""
        return self.scene.mean_extinction(distance)

    @property
    def profile(self) -> QTable:
        """The true mean A, from 10 pc to 20 kpc."""
        distance = np.geomspace(10, 20_000, 600) * u.pc
        columns = {"distance": distance, "A": self.extinction(distance)}
        return QTable(columns, meta={"simulated": True})


class Simulation(NamedTuple):
    """A simulated catalogue, and the truth behind it."""

    catalogue: Catalogue
    truth: Truth


def observe_scene(
    scene: Scene, rng: np.random.Generator, calibration_rng: np.random.Generator | None = None
) -> Simulation:
    """Simulate a catalogue of `scene` (Sale 2012, section 4).

    `calibration_rng` draws the systematic errors, so that several scenes can share them.
    """
    survey = REGISTRY[scene.surveys[0]]
    selection_band = survey.get_band_name(survey.selection_band)
    selection_index = scene.bands.index(selection_band)
    bright, faint = survey.selection_limits
    limits = scene.limits or (bright, faint + scene.deeper)
    grid_bands = scene.bands
    if scene.has_astrometry and "gaia_G" not in grid_bands:
        grid_bands += ("gaia_G",)  # it determines the parallax errors
    grid = scene.models.grid(grid_bands)

    offsets = _draw_offsets(scene, calibration_rng or rng)
    law_scale = _draw_law_scale(scene, calibration_rng or rng)
    stars = _draw_detected_stars(scene, grid, selection_index, limits, offsets, law_scale, rng)
    stars["outlier"] = rng.random(len(stars["A"])) < scene.outliers
    catalogue = _build_catalogue(scene, stars, selection_index, rng)
    truth = _build_truth_table(stars)
    if spectrum_count := round(scene.spectra * len(truth)):
        brightest = np.argsort(stars["mag"][:, selection_index])[:spectrum_count]
        catalogue = _add_spectra(catalogue, truth, brightest, rng)
    if scene.colours:
        catalogue = _convert_to_colours(catalogue, selection_band, scene)
    return Simulation(catalogue, Truth(scene, truth, offsets))


def _draw_offsets(scene: Scene, rng: np.random.Generator) -> np.ndarray:
    """Draw the (kind, band) systematic errors.

    The variates are drawn even if unused, so that `miscalibrated` does not change the stars.
    """
    z = rng.normal(size=(OFFSET_KIND_COUNT, 1, len(scene.bands)))
    if not scene.miscalibrated:
        return np.zeros_like(z[:, 0])
    return np.vecdot(build_offset_basis(scene.priors, scene.models.grid(scene.bands)), z)


def _draw_law_scale(scene: Scene, rng: np.random.Generator) -> float:
    """Draw the true A over the A that the models' law needs for the same colour excesses."""
    if not scene.miscalibrated:
        return 1.0
    error = compute_law_scale_error(scene.priors, scene.models.grid(scene.bands))
    return float(rng.spawn(1)[0].lognormal(0, error))


def _draw_detected_stars(
    scene: Scene,
    grid: StellarGrid,
    selection_index: int,
    limits: tuple[float, float],
    offsets: np.ndarray,
    law_scale: float,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Draw, by rejection, stars within `limits` that are detected in at least two bands."""
    sampler = PriorSampler(
        grid,
        Sightline(scene.l, scene.b, scene.priors),
        band_index=selection_index,
        limits=limits,
        extinction_bounds=lambda distance: tuple(
            A / law_scale for A in scene.compute_extinction_bounds(distance)
        ),
        density=scene.density,
    )
    band_count, (bright, faint) = len(scene.bands), limits
    offsets = np.pad(offsets, [(0, 0), (0, len(grid.bands) - band_count)])

    def draw_field_stars(count: int) -> tuple[Table, np.ndarray]:
        drawn = sampler.draw_stars(count, rng)
        A, R = scene.draw_extinction(modulus_to_distance(drawn.modulus), rng)
        true_mag = sampler.draw_magnitudes(drawn, A / law_scale, R, offsets, rng)
        columns = drawn._asdict() | {"A": A, "R": R} | _describe_types(grid, drawn.type)
        return Table(columns), true_mag

    def detect_stars(
        draw: Callable[[int], tuple[Table, np.ndarray]], count: int, name: str
    ) -> Table:
        batches: list[Table] = []
        while (row_count := sum(map(len, batches))) < count:
            if len(batches) == _MAX_BATCH_COUNT:
                raise HmeadError(
                    f"Too few stars lie within limits ({bright:g}, {faint:g}): found {row_count} "
                    f"of {name} = {count}."
                )
            batch, true_mag = draw(max(2 * count, _MIN_BATCH_SIZE))
            batch["G"] = true_mag[:, grid.bands.index("gaia_G")] if scene.has_astrometry else np.nan
            mag, batch["err"] = _measure_magnitudes(scene, true_mag[:, :band_count], rng)
            batch["mag"] = mag
            if "age" not in batch.colnames:
                drawn = DrawnStars(*(np.array(batch[field]) for field in DrawnStars._fields))
                batch["age"] = sampler.draw_ages(drawn, rng)
            is_selected = (bright < mag[:, selection_index]) & (mag[:, selection_index] < faint)
            batches.append(batch[is_selected & (np.isfinite(mag).sum(1) >= 2)])
        return vstack(batches)[:count]

    populations = [detect_stars(draw_field_stars, scene.n_stars, "n_stars")]
    for cluster in scene.clusters:
        members = MemberSampler(scene, cluster, grid.bands, offsets, law_scale, rng)
        populations.append(detect_stars(members.draw_stars, cluster.member_count, "member_count"))
    for index, population in enumerate(populations):
        population["cluster_index"] = index - 1
    return {name: np.array(column) for name, column in vstack(populations, "inner").items()}


def _describe_types(grid: StellarGrid, types: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "teff": 10 ** grid.log_teff[types],
        "logg": grid.logg[types],
        "feh": grid.feh[types],
        "mass": grid.mass[types],
        "mass_ratio": grid.mass_ratios[grid.cell[types, 3]],
    }


def _measure_magnitudes(
    scene: Scene, true_mag: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return noisy magnitudes, NaN where undetected, and their quoted errors."""
    depth = np.array([BAND_REGISTRY[band].simulated_depth for band in scene.bands]) + scene.deeper
    beyond_depth = np.minimum(true_mag - depth, _MAX_MAGNITUDE_BEYOND_DEPTH)
    err = _MIN_ERROR + _ERROR_AT_DEPTH * 10 ** (0.4 * beyond_depth)
    mag = rng.normal(true_mag, np.hypot(err, scene.priors.error_floor))
    mag[rng.random(mag.shape) > expit((depth - mag) / _COMPLETENESS_WIDTH)] = np.nan
    return mag, err


def _draw_outlier_residuals(
    scene: Scene, is_galaxy: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw the (star, band) change in magnitude that each star would have as an outlier."""
    star_count, band_count = len(is_galaxy), len(scene.bands)
    log_wavelength = np.log([scene.models.wavelength(band) for band in scene.bands])
    galaxy = rng.normal(0, _GALAXY_SCATTER, (star_count, band_count))
    galaxy -= rng.normal(*_GALAXY_SLOPE, (star_count, 1)) * log_wavelength
    wrong_band = np.eye(band_count)[rng.integers(band_count, size=star_count)]
    wrong_magnitude = wrong_band * rng.normal(0, _WRONG_MAGNITUDE_SIGMA, (star_count, 1))
    return np.where(is_galaxy[:, None], galaxy, wrong_magnitude)


def _build_catalogue(
    scene: Scene, stars: dict[str, np.ndarray], selection_index: int, rng: np.random.Generator
) -> Catalogue:
    """Add outliers, parallaxes and positions to the detected stars."""
    row_count = len(stars["A"])
    is_galaxy = stars["outlier"] & (rng.random(row_count) < _GALAXY_FRACTION)
    residuals = _draw_outlier_residuals(scene, is_galaxy, rng)
    residuals -= residuals[:, [selection_index]]  # so that outliers stay within the limits
    mag = stars["mag"] + np.where(stars["outlier"][:, None], residuals, 0)

    parallax_err = np.where(stars["G"] < GAIA_LIMIT, estimate_parallax_error(stars["G"]), np.nan)
    true_parallax = np.where(is_galaxy, 0, 1000 / modulus_to_distance(stars["modulus"]))
    parallax = true_parallax + parallax_err * rng.normal(size=row_count)
    l, b = _draw_positions(scene, rng)
    motion = motion_err = None
    if scene.proper_motion:
        motion_err = MOTION_ERROR_RATIO * parallax_err[:, None].repeat(2, 1)
        motion = draw_proper_motions(scene, stars, rng) * ~is_galaxy[:, None]
        motion += motion_err * rng.normal(size=motion.shape)
    if not scene.parallax:
        parallax, parallax_err = np.full((2, row_count), np.nan)
    surveys = " + ".join(scene.surveys).upper()
    return Catalogue(
        l=l,
        b=b,
        bands=scene.bands,
        mag=mag,
        err=np.where(np.isfinite(mag), stars["err"], np.nan),
        status=_compute_status(mag),
        parallax=parallax,
        parallax_err=parallax_err,
        reason=np.full(row_count, "", object),
        name=f"Simulated {surveys}, l = {scene.l:g}°, b = {scene.b:g}°",
        simulated=True,
        proper_motion=motion,
        proper_motion_err=motion_err,
    )


def _compute_status(mag: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(mag), Status.MEASURED, Status.MISSING).astype(np.int8)


def _draw_positions(scene: Scene, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw l and b in degrees, uniformly over a small cone, and then those of each cluster."""
    separation = scene.radius * np.sqrt(rng.random(scene.n_stars)) * u.deg
    position_angle = rng.uniform(0, 360, scene.n_stars) * u.deg
    l, b = offset_by(scene.l * u.deg, scene.b * u.deg, position_angle, separation)
    members = [draw_member_positions(scene, cluster, rng) for cluster in scene.clusters]
    return tuple(np.hstack([(l.deg, b.deg), *members]))


def _build_truth_table(stars: dict[str, np.ndarray]) -> QTable:
    table = QTable(
        {"distance": modulus_to_distance(stars["modulus"]) * u.pc}, meta={"simulated": True}
    )
    units = {"A": u.mag, "teff": u.K, "mass": u.Msun, "age": u.Gyr}
    for name in (
        "A",
        "teff",
        "logg",
        "feh",
        "mass",
        "age",
        "mass_ratio",
        "R",
        "outlier",
        "cluster_index",
    ):
        table[name] = stars[name] * units[name] if name in units else stars[name]
    return table


def _add_spectra(
    catalogue: Catalogue, truth: QTable, rows: np.ndarray, rng: np.random.Generator
) -> Catalogue:
    """Give `rows` noisy measurements of Teff, log g and [Fe/H]."""
    spectra, covariance = catalogue.get_spectra_or_nan()
    true_labels = np.c_[truth["teff"].value, truth["logg"], truth["feh"]][rows]
    errors = _SPECTRUM_ERRORS * np.where([True, False, False], true_labels, 1)
    noise = rng.multivariate_normal(
        np.zeros(3), _SPECTRUM_CORRELATION, len(rows), method="cholesky"
    )
    spectra[rows] = true_labels + errors * noise
    covariance[rows] = _SPECTRUM_CORRELATION * errors[:, :, None] * errors[:, None, :]
    return replace(catalogue, spectra=spectra, spectra_cov=covariance)


def _convert_to_colours(catalogue: Catalogue, reference: str, scene: Scene) -> Catalogue:
    """Replace the bands of each of ``scene.colours``, except `reference`, by a colour band."""
    mag = dict(zip(catalogue.bands, catalogue.mag.T, strict=True))
    err = dict(zip(catalogue.bands, catalogue.err.T, strict=True))
    replaced = {band for colour in scene.colours for band in colour} - {reference}
    columns = {band: (mag[band], err[band]) for band in catalogue.bands if band not in replaced}
    for blue, red in scene.colours:
        columns[make_colour_band(reference, blue, red)] = (
            mag[reference] + mag[blue] - mag[red],
            derive_error(np.hypot(err[blue], err[red]), err[reference]),
        )
    values, errors = np.stack(list(columns.values()), axis=-1)
    bands = tuple(columns)
    catalogue = replace(
        catalogue, bands=bands, mag=values, err=errors, status=_compute_status(values)
    )
    return catalogue.select(bands)  # marks the rows that are left with one band
