"""Monte Carlo and polynomial approximations from Mallinar, Budavári & Lemson (2017)."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import astropy.units as u
import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import ArrayLike, NDArray

from hmead.crossmatch.angles import ARCSEC, Floats, PositionError, to_radians
from hmead.crossmatch.bayes_factor import LN10, log10_bayes_factor, validate_pair
from hmead.crossmatch.clustering import AMPLITUDE, SCALE, SLOPE, Clustering
from hmead.errors import HmeadError

MAX_TERMS = 12  # rounding error exceeds the gain from further terms
_BATCH_SIZE = 250_000
_DEFAULT_LIMIT_SIGMAS = 5
_FIT_POINT_COUNT = 201


class MonteCarloEstimate(NamedTuple):
    """A Monte Carlo mean and its standard error."""

    value: Floats
    error: Floats


def monte_carlo_correction(
    separation: u.Quantity,
    error1: PositionError,
    error2: PositionError,
    amplitude: ArrayLike = AMPLITUDE,
    slope: ArrayLike = SLOPE,
    scale: u.Quantity = SCALE,
    *,
    position_angle: u.Quantity = 0 * u.deg,
    samples: int = 4_000_000,
    seed: int | None = None,
) -> MonteCarloEstimate:
    """Estimate `correction` by averaging w(θ) over random pairs of true positions.

    Parameters
    ----------
    separation, error1, error2, amplitude, slope, scale, position_angle
        As for `log10_bayes_factor`.
    samples : int, optional
        The number of draws for each element of the result.
    seed : int, optional
        Seeds the random number generator.

    Returns
    -------
    MonteCarloEstimate
        `value` and `error`, in the broadcast shape. For ``slope >= 1`` the estimator has infinite
        variance, so `error` is too small.
    """
    if samples < 2:
        raise HmeadError(f"samples must be at least 2, got {samples}.")
    offset, first, second = validate_pair(separation, error1, error2, position_angle)
    model = Clustering.from_parameters(amplitude, slope, scale)
    cases = np.broadcast(offset, *first, *second, model.amplitude, model.slope, model.scale)
    rng = np.random.default_rng(seed)

    def draw_offsets(count: int, major: float, minor: float, angle: float) -> NDArray:
        along, across = rng.standard_normal((2, count))
        return (major * along + 1j * minor * across) * np.exp(1j * angle)

    moments = np.zeros((cases.size, 2))
    for moment, (observed, *values) in zip(moments, cases, strict=True):
        ellipse1, ellipse2, clustering = values[:3], values[3:6], Clustering(*values[6:])
        for start in range(0, samples, _BATCH_SIZE):
            count = min(_BATCH_SIZE, samples - start)
            true_offset = observed + draw_offsets(count, *ellipse2) - draw_offsets(count, *ellipse1)
            correlation = clustering.compute_correlation(np.abs(true_offset))
            moment += correlation.sum() / samples, np.square(correlation).sum() / samples
    mean, mean_square = moments.T.reshape(2, *cases.shape)
    standard_error = np.sqrt(np.maximum(mean_square - mean**2, 0) / (samples - 1))
    return MonteCarloEstimate(1 / (1 + mean), standard_error / (1 + mean) ** 2)


@dataclass(frozen=True)
class EvenPolynomial:
    """log₁₀ B′ ≈ Σ coefficients[k] φ^2k, for a separation φ in arcseconds. Call it with φ.

    Attributes
    ----------
    coefficients : ndarray, shape (terms,)
    limit : Quantity
        The end of the fitted range. The polynomial diverges beyond it, so the Gaussian's own
        decline replaces it there.
    fall : float
        That decline, in dex per square arcsecond.
    worst_residual : float
        The largest error within `limit`, in dex.
    """

    coefficients: Floats
    limit: u.Quantity
    fall: float
    worst_residual: float

    def __call__(self, separation: u.Quantity) -> Floats:
        squared = (to_radians(separation, "separation") / ARCSEC) ** 2
        limit_squared = self.limit.value**2
        inside = polynomial.polyval(np.minimum(squared, limit_squared), self.coefficients)
        return inside - self.fall * np.maximum(squared - limit_squared, 0)

    def sql(self, column: str = "separation") -> str:
        """Return the function as an SQL expression.

        Parameters
        ----------
        column : str, optional
            The SQL column that holds the separation in arcseconds.

        Returns
        -------
        str
        """
        if not re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", column, re.ASCII):
            raise HmeadError(f"column must be an unquoted SQL column name, got {column!r}.")
        squared = f"{column} * {column}"
        inside = f"{self.coefficients[-1]:.14e}"
        for coefficient in self.coefficients[-2::-1]:
            inside = f"{coefficient:.14e} + {squared} * ({inside})"
        intercept = self(self.limit) + self.fall * self.limit.value**2
        return (
            f"CASE WHEN {column} <= {self.limit.value:.14e} THEN {inside} "
            f"ELSE {intercept:.14e} - {self.fall:.14e} * {squared} END"
        )


def fit_polynomial(
    error1: u.Quantity,
    error2: u.Quantity,
    amplitude: float = AMPLITUDE,
    slope: float = SLOPE,
    scale: u.Quantity = SCALE,
    *,
    terms: int = 5,
    limit: u.Quantity | None = None,
) -> EvenPolynomial:
    """Fit an even polynomial in the separation to log₁₀ B′, for use in a database.

    Parameters
    ----------
    error1, error2 : Quantity
        Scalar circular errors, 1σ per axis.
    amplitude, slope, scale
        As for `log10_bayes_factor`.
    terms : int, optional
        The number of coefficients, from 2 to 12.
    limit : Quantity, optional
        The end of the fitted range; by default five times the combined error.

    Returns
    -------
    EvenPolynomial
    """
    sigma = np.hypot(to_radians(error1, "error1"), to_radians(error2, "error2")) / ARCSEC
    if np.ndim(sigma):
        raise HmeadError(f"error1 and error2 must be scalars, got shape {np.shape(sigma)}.")
    if not 2 <= terms <= MAX_TERMS:
        raise HmeadError(f"terms must be between 2 and {MAX_TERMS}, got {terms}.")
    end = _DEFAULT_LIMIT_SIGMAS * sigma if limit is None else to_radians(limit, "limit") / ARCSEC
    if not 0 < end < np.inf:
        raise HmeadError(f"limit, or else the errors, must be positive, got {end:g} arcsec.")
    fraction = np.linspace(0, 1, _FIT_POINT_COUNT)
    exact = log10_bayes_factor(fraction * end * u.arcsec, error1, error2, amplitude, slope, scale)
    scaled = polynomial.polyfit(fraction**2, exact, terms - 1)
    return EvenPolynomial(
        coefficients=scaled / end ** (2 * np.arange(terms)),
        limit=end * u.arcsec,
        fall=float(1 / (2 * LN10 * sigma**2)),
        worst_residual=float(np.abs(polynomial.polyval(fraction**2, scaled) - exact).max()),
    )
