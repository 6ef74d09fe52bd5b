"""Non-hierarchical inference of single stars (sections 2.1, 2.2 and 3 of Sale 2012)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import astropy.units as u
import numpy as np
from astropy.table import QTable

from hmead.catalogue import Catalogue
from hmead.extinction.profile import ExtinctionProfile
from hmead.inference.field_data import FieldData
from hmead.inference.kernels.star_model import SelectionParameters
from hmead.inference.likelihood import Likelihood, TypeMarginaliser, make_inlier_thresholds
from hmead.inference.likelihood_grid import CELL_COUNT, CELL_WIDTH, LikelihoodGrid
from hmead.inference.observations import Observations
from hmead.inference.posterior import build_flat_level_prior, compute_level_prior
from hmead.inference.star_posteriors import StarPosterior, summarise_stars
from hmead.inference.star_priors import share_prior
from hmead.inference.systematics import SystematicsModel
from hmead.inference.type_table import TypeTable, estimate_cell_weights
from hmead.models import Models
from hmead.parallel.scheduler import run_job
from hmead.priors import Priors
from hmead.priors.galaxy import Sightline, distance_to_modulus, modulus_to_distance
from hmead.results.tables import build_star_table
from hmead.settings import Settings, resolve_settings
from hmead.simulation import estimate_parallax_error
from hmead.utils.fields import make_value_error, validate_number, validate_type
from hmead.utils.units import to_parsecs, to_unit_value

type Scalar = float | u.Quantity

_BIN_EDGES_PC = np.r_[0, modulus_to_distance(CELL_WIDTH * np.arange(1, CELL_COUNT + 1))]
_MIN_ERROR_MAG = 0.01
_TEFF_RANGE_K = (2000, 60_000)
_LABEL_SCALES = (0.01, 0.1, 0.1)  # of log Teff, log g and [Fe/H], in the nearest-model metric
_ANCHOR_RESOLUTION_MAG, _COLOUR_RESOLUTION_MAG = 0.1, 0.02  # within which types are merged
_ANCHOR_RANGE_MAG = np.array([6, 22])
_MIN_STARS_PER_BIN = 3


class ModelStar(NamedTuple):
    """A noise-free simulated star.

    Attributes
    ----------
    magnitudes : dict of str to float
        Apparent magnitudes by band.
    parallax : tuple of Quantity
        The true parallax and an error like Gaia DR3's, in mas.
    teff : Quantity
    logg : float
        The parameters of the model that was chosen.
    """

    magnitudes: dict[str, float]
    parallax: tuple[u.Quantity, u.Quantity]
    teff: u.Quantity
    logg: float


def model_star(
    bands: Sequence[str],
    teff: Scalar,
    logg: float,
    distance: u.Quantity,
    A: Scalar,
    feh: float = 0.0,
    models: Models | None = None,
) -> ModelStar:
    """Simulate the single star of the model grid that is nearest to the given parameters.

    Parameters
    ----------
    bands : sequence of str
        The bands' names.
    teff : float or Quantity
        The effective temperature, from 2,000 to 60,000 K.
    logg : float
        The log10 of the surface gravity in cm/s².
    distance : Quantity
        A positive length.
    A : float or Quantity
        The extinction at 6250 Å, in mag.
    feh : float, optional
        [Fe/H], in dex.
    models : Models, optional
        The default is the built-in grid.

    Returns
    -------
    ModelStar

    Examples
    --------
    >>> star = hmead.model_star(["sdss_g", "sdss_r"], 9600, 4.28, 2 * u.kpc, A=2.0)
    """
    bands = [bands] if isinstance(bands, str) else bands
    logg, feh = validate_number("logg", logg), validate_number("feh", feh)
    teff = validate_number("teff", teff, *_TEFF_RANGE_K, unit="K")
    A, parsecs = validate_number("A", A, unit="mag"), to_parsecs(distance)
    if not parsecs > 0:
        raise make_value_error("distance", "positive", distance)
    grid = (models or Models()).grid(tuple(dict.fromkeys([*bands, "gaia_G"])))
    differences = np.array([grid.log_teff - np.log10(teff), grid.logg - logg, grid.feh - feh])
    chi_squared = np.square(differences.T / _LABEL_SCALES).sum(1)
    is_single = grid.cell[:, 3] == 0
    nearest: Any = np.where(is_single, chi_squared, np.inf).argmin()
    apparent_modulus = distance_to_modulus(parsecs) + grid.compute_extinction(nearest, A)
    mag = dict(zip(grid.bands, (grid.magnitude[nearest] + apparent_modulus).tolist(), strict=True))
    return ModelStar(
        magnitudes={band: mag[band] for band in bands},
        parallax=(1000 / parsecs * u.mas, estimate_parallax_error(mag["gaia_G"]) * u.mas),
        teff=10 ** grid.log_teff[nearest] * u.K,
        logg=grid.logg[nearest],
    )


@lru_cache(8)
def _build_marginaliser(
    bands: tuple[str, ...], sightline: Sightline, models: Models
) -> tuple[TypeMarginaliser, np.ndarray]:
    """Return a marginaliser with no selection function or systematics, and its types' moments."""
    resolution = np.r_[_ANCHOR_RESOLUTION_MAG, np.full(len(bands) - 1, _COLOUR_RESOLUTION_MAG)]
    grid = models.grid(bands)
    systematics = SystematicsModel(Settings(priors=sightline.priors), grid)
    weights = estimate_cell_weights(grid, sightline, 0, _ANCHOR_RANGE_MAG)
    table = TypeTable(
        grid, 0, resolution, systematics.inverse_r_offsets, weights, np.empty((len(weights), 0))
    )
    likelihood_grid = LikelihoodGrid(sightline, _BIN_EDGES_PC)
    no_cuts = np.zeros((0, 0, 4), np.float32), np.zeros((0, 0), np.float32)
    scatter = float(sightline.priors.luminosity_scatter)
    selection = SelectionParameters(
        False, *no_cuts, scatter, likelihood_grid.segment_cell, likelihood_grid.segment_bin
    )
    marginaliser = TypeMarginaliser.build(
        table, likelihood_grid, selection, systematics, np.zeros(systematics.size)
    )
    return replace(marginaliser, error_floor=0.0), marginaliser.compute_type_moments()


def star_posterior(
    magnitudes: Mapping[str, Scalar],
    errors: Mapping[str, Scalar] | Scalar = 0.02,
    *,
    l: Scalar = 180.0,
    b: Scalar = 0.0,
    extinction: ExtinctionProfile | Callable[[u.Quantity], Any] | None = None,
    parallax: tuple[Scalar, Scalar] | None = None,
    priors: Priors | None = None,
    models: Models | None = None,
) -> StarPosterior:
    """Compute one star's posterior in distance, extinction and stellar parameters.

    Parameters
    ----------
    magnitudes : mapping of str to float or Quantity
        Apparent magnitudes in two or more bands.
    errors : float, Quantity or mapping, optional
        Their 1σ errors, of at least 0.01 mag: one for all bands, or one for each.
    l, b : float or Quantity, optional
        Galactic coordinates in degrees, for the prior on distance and stellar type.
    extinction : Fit or callable, optional
        The mean A6250 in mag, as a function of distance (a Quantity). The default is a flat
        prior on A.
    parallax : tuple, optional
        The parallax and its error, in mas.
    priors : Priors, optional
    models : Models, optional

    Returns
    -------
    StarPosterior

    Examples
    --------
    >>> star = hmead.model_star(["sdss_g", "sdss_r", "sdss_i"], 9600, 4.28, 2 * u.kpc, A=2.0)
    >>> posterior = hmead.star_posterior(star.magnitudes, parallax=star.parallax)
    >>> A = posterior.summary["A"]
    """
    star = _build_observations(magnitudes, errors, parallax)
    priors = validate_type("priors", priors or Priors(), Priors)
    sightline = Sightline(float(to_unit_value(l, u.deg)), float(to_unit_value(b, u.deg)), priors)
    marginaliser, moments = _build_marginaliser(tuple(magnitudes), sightline, models or Models())
    centres = marginaliser.likelihood_grid.centres * u.pc
    if extinction is None:
        return StarPosterior.compute(
            marginaliser, star, build_flat_level_prior(len(centres)), moments
        )
    if isinstance(extinction, ExtinctionProfile):
        profile, mean = extinction.profile, extinction.extinction(centres).value.value
        sigma = (
            mean * np.interp(centres, profile["distance"], profile["sigma_A"] / profile["A"]).value
        )
    else:
        mean = np.maximum(to_unit_value(extinction(centres), u.mag), 1e-6) * np.ones(len(centres))
        sigma = mean * priors.differential_extinction
    prior = compute_level_prior(mean[None], sigma[None], np.ones((1, len(mean))))
    return StarPosterior.compute(marginaliser, star, prior, moments)


def _build_observations(
    magnitudes: Mapping[str, Scalar],
    errors: Mapping[str, Scalar] | Scalar,
    parallax: tuple[Scalar, Scalar] | None,
) -> Observations:
    if not isinstance(magnitudes, Mapping):
        raise make_value_error("magnitudes", "a mapping from band to magnitude", magnitudes)
    band_errors = errors if isinstance(errors, Mapping) else dict.fromkeys(magnitudes, errors)
    mag, sigma = (
        np.array([[to_unit_value(values.get(band, np.nan), u.mag) for band in magnitudes]], float)
        for values in (magnitudes, band_errors)
    )
    if len(magnitudes) < 2 or not np.isfinite(mag).all():
        raise make_value_error("magnitudes", "two or more finite numbers", magnitudes)
    if not (sigma >= _MIN_ERROR_MAG).all():
        raise make_value_error("errors", f"at least {_MIN_ERROR_MAG} mag in every band", errors)
    star = Observations.from_photometry(mag, sigma, np.zeros(mag.shape, np.int8), 0)
    if parallax is None:
        return star
    if not (np.iterable(parallax) and len(parallax) == 2):
        raise make_value_error("parallax", "a pair (value, error)", parallax)
    value, error = (np.array([to_unit_value(part, u.mas)], float) for part in parallax)
    if not (np.isfinite(value) and error > 0):
        raise make_value_error("parallax", "a finite value and a positive error", parallax)
    return replace(star, parallax=value, parallax_err=error)


class StarByStar(NamedTuple):
    """The result of `star_by_star`.

    Attributes
    ----------
    profile : QTable
        A row per distance bin with at least three stars: their mean `A`, its error and `sigma_A`.
    stars : QTable
        A row per input row, as in `Fit.stars`.
    """

    profile: QTable
    stars: QTable


def star_by_star(
    catalogue: Catalogue, settings: Settings | None = None, **options: Any
) -> StarByStar:
    """Estimate each star independently under a flat prior on A, and bin the estimates.

    This is the non-hierarchical baseline, for comparison with `fit`.

    Parameters
    ----------
    catalogue, settings, **options
        As for `fit`.

    Returns
    -------
    StarByStar

    Examples
    --------
    >>> profile, stars = hmead.star_by_star(hmead.load_sample())
    """
    validate_type("catalogue", catalogue, Catalogue)
    field = FieldData.prepare(catalogue, resolve_settings(settings, options))
    grid, marginaliser = field.likelihood_grid, run_job(Likelihood.build(field)).star_marginaliser
    priors = share_prior(build_flat_level_prior(grid.bin_count), len(field))
    thresholds = make_inlier_thresholds(len(field))
    moments = marginaliser.compute_type_moments()
    stars = run_job(summarise_stars(marginaliser, field.stars, priors, thresholds, moments))
    del stars["p_outlier"]

    fitted = stars[np.isfinite(stars["distance"])]
    bins, A = grid.find_bins(fitted["distance"].value), fitted["A"].value
    moment_sums = np.array([np.bincount(bins, A**power, grid.bin_count) for power in range(3)])
    is_populated = moment_sums[0] >= _MIN_STARS_PER_BIN
    count, total, sum_of_squares = moment_sums[:, is_populated]
    mean = total / count
    sigma = np.sqrt(np.maximum(sum_of_squares - count * mean**2, 0) / (count - 1))
    columns = {
        "distance": grid.centres[is_populated] * u.pc,
        "distance_min": grid.edges[:-1][is_populated] * u.pc,
        "distance_max": grid.edges[1:][is_populated] * u.pc,
        "A": mean * u.mag,
        "A_err": sigma / np.sqrt(count) * u.mag,
        "sigma_A": sigma * u.mag,
        "n_stars": count.astype(int),
    }
    profile = QTable(columns, meta={"simulated": catalogue.simulated})
    return StarByStar(profile, build_star_table(catalogue, field, stars))
