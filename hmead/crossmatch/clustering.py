"""The angular correlation function, and its mean over a pair's errors. Angles are in radians."""

import math
from dataclasses import dataclass

import astropy.units as u
import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import gamma, hyp1f1

from hmead.crossmatch.angles import Floats, to_radians
from hmead.errors import HmeadError
from hmead.utils.numba_cache import jit_cached

# Fiducial values of Mallinar, Budavári & Lemson (2017), measured on SDSS galaxies.
AMPLITUDE = 0.08
SLOPE = 0.8
SCALE = 0.1 * u.deg

_SINE_SERIES_TERMS = 16
_TABLE_SIZE, _TABLE_LIMIT = 8192, 100.0  # of the look-up table of ₁F₁, good to 1e-4 at the limit
_QUADRATURE_STEP = 0.5  # in ln t
_QUADRATURE_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Clustering:
    """w(θ) = amplitude (θ/scale)^−slope − constraint. The fields broadcast."""

    amplitude: Floats
    slope: Floats
    scale: Floats

    @classmethod
    def from_parameters(
        cls, amplitude: ArrayLike, slope: ArrayLike, scale: u.Quantity
    ) -> Clustering:
        """Validate user-supplied parameters, and build the model."""
        model = cls(
            np.asarray(amplitude, float), np.asarray(slope, float), to_radians(scale, "scale")
        )
        if not np.all(np.isfinite(model.amplitude) & (model.amplitude >= 0)):
            raise HmeadError(f"amplitude must be finite and at least 0, got {amplitude!s:.40}.")
        if not np.all((model.slope >= 0) & (model.slope < 2)):
            raise HmeadError(
                f"slope must be from 0 to below 2, where w(θ) diverges, got {slope!s:.40}."
            )
        if not np.all(np.isfinite(model.scale) & (model.scale > 0)):
            raise HmeadError(f"scale must be finite and positive, got {scale!s:.40}.")
        if np.any(model.compute_correlation(np.pi) <= -1):
            raise HmeadError(
                f"The clustering is too strong: with amplitude {amplitude!s:.40} at scale "
                f"{scale!s:.40}, 1 + w(θ) is negative at large angles."
            )
        return model

    @property
    def coefficient(self) -> Floats:
        """The power law's value at one radian."""
        return self.amplitude * self.scale**self.slope

    @property
    def constraint(self) -> Floats:
        """The integral constraint over the sphere, from the Taylor series of sin θ."""
        integral = sum(
            (-1) ** k * np.pi ** (2 * k + 2 - self.slope)
            / (math.factorial(2 * k + 1) * (2 * k + 2 - self.slope))
            for k in range(_SINE_SERIES_TERMS)
        )  # fmt: skip
        return self.coefficient * integral / 2

    def compute_correlation(self, angle: Floats | float) -> Floats:
        """Return w at a true separation `angle`."""
        return self.coefficient * angle**-self.slope - self.constraint

    def average_over_circle(self, separation: Floats, variance: Floats) -> Floats:
        """Return ⟨w⟩ when the true offset is a circular Gaussian about the observed offset."""
        half_slope = self.slope / 2
        peak = self.coefficient * gamma(1 - half_slope) * (2 * variance) ** -half_slope
        ratio = separation / np.sqrt(2 * variance)
        if np.ndim(half_slope) or ratio.size <= _TABLE_SIZE or not np.all(ratio < _TABLE_LIMIT):
            return peak * hyp1f1(half_slope, 1, -(ratio**2)) - self.constraint
        # Linear interpolation in ratio / (1 + ratio) is several times faster than hyp1f1.
        nodes = np.arange(_TABLE_SIZE) / _TABLE_SIZE
        table = hyp1f1(half_slope, 1, -((nodes / (1 - nodes)) ** 2))
        position = ratio / (1 + ratio) * _TABLE_SIZE
        node = position.astype(np.int64)
        return peak * (table[node] + (position - node) * np.diff(table)[node]) - self.constraint

    def average_over_ellipse(
        self, along: Floats, across: Floats, major: Floats, minor: Floats
    ) -> Floats:
        """Return ⟨w⟩ for an offset along and across the axes of a Gaussian with these variances."""
        arrays = np.broadcast_arrays(along**2, across**2, major, minor, self.slope / 2)
        moments = _compute_inverse_moments(*(array.flatten() for array in arrays))
        return self.coefficient * moments.reshape(arrays[0].shape) - self.constraint


@jit_cached(nogil=True, error_model="numpy")
def _compute_inverse_moments(
    along_squared: Floats, across_squared: Floats, major: Floats, minor: Floats, power: Floats
) -> Floats:
    """Return ⟨(θ²)^−a⟩ = ∫ t^(a−1) ⟨exp(−tθ²)⟩ dt / Γ(a), by the trapezoidal rule in ln t.

    The integrand is a power law at both ends, so each tail is summed as a geometric series. That
    keeps the error below `_QUADRATURE_TOLERANCE` however slowly the tails decay.
    """
    step = _QUADRATURE_STEP
    t_ratio = math.exp(step)
    result = np.ones(len(power))
    for k in range(len(power)):
        a = power[k]
        t = _QUADRATURE_TOLERANCE / (along_squared[k] + across_squared[k] + major[k] + minor[k])
        if not (t > 0 and minor[k] > 0):
            result[k] = np.nan
        elif a > 0:
            weight_ratio, weight, term = math.exp(a * step), t**a, 0.0
            total = weight / math.expm1(a * step)
            while t * minor[k] * _QUADRATURE_TOLERANCE < 1:
                major_factor, minor_factor = 1 / (1 + 2 * t * major[k]), 1 / (1 + 2 * t * minor[k])
                exponent = t * (along_squared[k] * major_factor + across_squared[k] * minor_factor)
                term = weight * math.exp(-exponent) * math.sqrt(major_factor * minor_factor)
                total += term
                t *= t_ratio
                weight *= weight_ratio
            total += term / math.expm1((1 - a) * step)
            result[k] = total * step / math.gamma(a)
    return result
