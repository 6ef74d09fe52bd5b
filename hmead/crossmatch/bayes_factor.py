"""The Bayes factor that two detections are one source (Mallinar, Budavári & Lemson 2017)."""

import astropy.units as u
import numpy as np
from numpy.typing import ArrayLike

from hmead.crossmatch.angles import (
    ARCSEC,
    Ellipse,
    Floats,
    PositionError,
    compute_principal_axes,
    to_ellipse,
    to_radians,
)
from hmead.crossmatch.clustering import AMPLITUDE, SCALE, SLOPE, Clustering
from hmead.errors import HmeadError

LN10 = np.log(10)
_MIN_ANTIPODAL_VARIANCE = 1e-4  # rad²; below (0.6°)² the antipodal term of Fisher's form vanishes


def log10_bayes_factor(
    separation: u.Quantity,
    error1: PositionError,
    error2: PositionError,
    amplitude: ArrayLike = AMPLITUDE,
    slope: ArrayLike = SLOPE,
    scale: u.Quantity = SCALE,
    *,
    position_angle: u.Quantity = 0 * u.deg,
) -> Floats:
    """Compute log₁₀ B′, the Bayes factor of one source against two clustered sources.

    All arguments broadcast.

    Parameters
    ----------
    separation : Quantity
        The observed angle between the detections.
    error1, error2 : Quantity, tuple or Ellipse
        1σ per axis: an angle, a tuple (RA, Dec), or an `Ellipse`. Circular errors use the Fisher
        distribution, so they may be degrees wide.
    amplitude, slope, scale : array_like, array_like, Quantity, optional
        w(θ) = amplitude (θ/scale)^−slope. The defaults are the paper's, for SDSS galaxies.
        ``amplitude=0`` gives the Bayes factor B of independent sources.
    position_angle : Quantity, optional
        The direction of the second detection from the first. It matters only for ellipses.

    Returns
    -------
    ndarray

    Examples
    --------
    >>> log10_bayes_factor(0.3 * u.arcsec, 0.1 * u.arcsec, 0.1 * u.arcsec, amplitude=0).round(2)
    np.float64(11.65)
    """
    pair = validate_pair(separation, error1, error2, position_angle)
    clustering = Clustering.from_parameters(amplitude, slope, scale)
    ln_factor, mean_correlation = compute_evidence(*pair, clustering)
    return (ln_factor - np.log1p(mean_correlation)) / LN10


def correction(
    separation: u.Quantity,
    error1: PositionError,
    error2: PositionError,
    amplitude: ArrayLike = AMPLITUDE,
    slope: ArrayLike = SLOPE,
    scale: u.Quantity = SCALE,
    *,
    position_angle: u.Quantity = 0 * u.deg,
) -> Floats:
    """Compute the clustering correction B′/B = 1 / (1 + ⟨w⟩).

    Parameters
    ----------
    separation, error1, error2, amplitude, slope, scale, position_angle
        As for `log10_bayes_factor`.

    Returns
    -------
    ndarray
    """
    pair = validate_pair(separation, error1, error2, position_angle)
    clustering = Clustering.from_parameters(amplitude, slope, scale)
    return 1 / (1 + compute_evidence(*pair, clustering)[1])


def integral_constraint(
    amplitude: ArrayLike = AMPLITUDE, slope: ArrayLike = SLOPE, scale: u.Quantity = SCALE
) -> Floats:
    """Compute the constant C for which w(θ) = A (θ/θ₀)^−δ − C averages zero over the sphere.

    Parameters
    ----------
    amplitude, slope, scale
        A, δ and θ₀, as for `log10_bayes_factor`.

    Returns
    -------
    ndarray
    """
    return Clustering.from_parameters(amplitude, slope, scale).constraint


def posterior(log10_bayes_factor: ArrayLike, prior: ArrayLike) -> Floats:
    """Compute the probability that a pair without competing candidates is one source.

    Parameters
    ----------
    log10_bayes_factor : array_like
    prior : array_like
        The prior probability P₀, between 0 and 1.

    Returns
    -------
    ndarray
    """
    ln_odds = np.asarray(log10_bayes_factor) * LN10 + to_ln_odds(prior)
    return np.exp(-np.logaddexp(0, -ln_odds))


def even_odds_separation(
    error1: u.Quantity,
    error2: u.Quantity,
    prior: float,
    amplitude: float = AMPLITUDE,
    slope: float = SLOPE,
    scale: u.Quantity = SCALE,
) -> u.Quantity:
    """Find the separation at which the posterior is 50%.

    Parameters
    ----------
    error1, error2 : Quantity
        Scalar circular errors, 1σ per axis.
    prior : float
        The prior probability P₀.
    amplitude, slope, scale
        As for `log10_bayes_factor`.

    Returns
    -------
    Quantity
        In arcseconds; NaN if the posterior never crosses 50%.
    """
    sigma = np.hypot(to_radians(error1, "error1"), to_radians(error2, "error2"))
    grid = np.linspace(min(40 * float(sigma), np.pi), 0, 2001) * u.rad
    ln_factor = LN10 * log10_bayes_factor(grid, error1, error2, amplitude, slope, scale)
    ln_odds = ln_factor + to_ln_odds(prior)
    squared = np.interp(0, ln_odds, grid.value**2, left=np.nan, right=np.nan)
    return (np.sqrt(squared) * u.rad).to(u.arcsec)


def to_ln_odds(prior: ArrayLike) -> Floats:
    """Validate a prior probability, and convert it to natural-log odds."""
    prior = np.asarray(prior, float)
    if not np.all((prior > 0) & (prior < 1)):
        raise HmeadError(f"prior must be a probability between 0 and 1, got {prior!s:.40}.")
    return np.log(prior) - np.log1p(-prior)


def compute_evidence(
    separation: Floats, first: Ellipse, second: Ellipse, clustering: Clustering
) -> tuple[Floats, Floats]:
    """Return ln B and ⟨w⟩. Angles are radians, and position angles are from the pair's axis."""
    is_clustered = np.any(clustering.amplitude)
    if all(np.all(error.major == error.minor) for error in (first, second)):
        ln_factor = _compute_ln_fisher_factor(separation, first.major**2, second.major**2)
        if is_clustered:
            variance = first.major**2 + second.major**2
            return ln_factor, clustering.average_over_circle(separation, variance)
    else:
        major, minor, angle = sum_covariances(first, second)
        along, across = separation * np.cos(angle), separation * np.sin(angle)
        ln_factor = np.log(2 / np.sqrt(major * minor)) - (along**2 / major + across**2 / minor) / 2
        if is_clustered:
            return ln_factor, clustering.average_over_ellipse(along, across, major, minor)
    return ln_factor, np.zeros(np.broadcast(ln_factor, clustering.coefficient).shape)


def _compute_ln_fisher_factor(separation: Floats, variance1: Floats, variance2: Floats) -> Floats:
    """Return ln B on the sphere, in a form that is stable down to (2/s²) exp(−φ²/2s²)."""
    total, chord_squared = variance1 + variance2, 4 * np.sin(separation / 2) ** 2
    # The floor handles the limit of two equal errors at antipodal points.
    pooled = np.sqrt(np.maximum(total**2 - variance1 * variance2 * chord_squared, 1e-300))
    ln_factor = np.log(2 / pooled) - chord_squared / (pooled + total)
    if np.any(total > _MIN_ANTIPODAL_VARIANCE):
        with np.errstate(divide="ignore"):
            ln_factor = ln_factor + np.log(
                -np.expm1(-2 * pooled / (variance1 * variance2))
                / (np.expm1(-2 / variance1) * np.expm1(-2 / variance2))
            )
    return ln_factor


def sum_covariances(first: Ellipse, second: Ellipse) -> tuple[Floats, Floats, Floats]:
    """Return the principal variances of two ellipses' summed covariance, and its position angle."""
    xx = yy = xy = np.zeros(())
    for major, minor, angle in (first, second):
        cos, sin = np.cos(angle), np.sin(angle)
        xx = xx + (major * cos) ** 2 + (minor * sin) ** 2
        yy = yy + (major * sin) ** 2 + (minor * cos) ** 2
        xy = xy + (major**2 - minor**2) * cos * sin
    return compute_principal_axes(xx, yy, xy)


def validate_pair(
    separation: u.Quantity,
    error1: PositionError,
    error2: PositionError,
    position_angle: u.Quantity,
) -> tuple[Floats, Ellipse, Ellipse]:
    """Validate a pair's separation and errors, and convert them for `compute_evidence`."""
    offset = to_radians(separation, "separation")
    if np.any(offset < 0):
        raise HmeadError(f"separation must not be negative, got {np.min(separation)}.")
    direction = to_radians(position_angle, "position_angle")
    ellipses = []
    for name, error in (("error1", error1), ("error2", error2)):
        major, minor, angle = (to_radians(part, name) for part in to_ellipse(error, name))
        if np.any(major < 0) or np.any(minor < 0):
            smallest = min(np.nanmin(major), np.nanmin(minor)) / ARCSEC
            raise HmeadError(f"{name} must not be negative, got {smallest:g} arcsec.")
        ellipses.append(Ellipse(major, minor, angle - direction))
    first, second = ellipses
    if np.any((first.major * first.minor == 0) & (second.major * second.minor == 0)):
        raise HmeadError("error1 and error2 are both zero: at least one must be positive.")
    return offset, first, second
