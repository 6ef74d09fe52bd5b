"""The prior on stellar type: initial mass function, star formation history and companions."""

from functools import lru_cache

import numpy as np

from hmead.models.grid import REFERENCE_IMF_SLOPE, StellarGrid
from hmead.priors.components import COMPONENTS
from hmead.priors.parameters import Priors

_IMF_BREAK_MASS = 0.5  # M☉; the other break is at 1 M☉


def evaluate_imf(mass: np.ndarray, priors: Priors) -> np.ndarray:
    """Return the broken power law dN/dm at `mass` in M☉, normalised to 1 at 1 M☉."""
    return (
        np.maximum(mass, 1) ** -priors.imf_slope
        * np.clip(mass, _IMF_BREAK_MASS, 1) ** -priors.imf_middle_slope
        * np.minimum(mass / _IMF_BREAK_MASS, 1) ** -priors.imf_low_slope
    )


def compute_star_formation_rates(age_edges: np.ndarray, priors: Priors) -> np.ndarray:
    """Return the fraction of each component's stars formed per Gyr, of shape (component, age)."""
    age = (age_edges[1:] + age_edges[:-1]) / 2
    rates = np.stack([component.compute_star_formation(age, priors) for component in COMPONENTS])
    return rates / (rates @ np.diff(age_edges))[:, None]


@lru_cache(1)  # a fit calls this repeatedly with the same arguments
def compute_type_weights(grid: StellarGrid, priors: Priors) -> np.ndarray:
    """Return the relative number of stars of each type, without the prior on [Fe/H].

    Returns
    -------
    ndarray of float32, shape (component, type)
        Read-only, because it is cached.
    """
    companion_probabilities = priors.binary_fraction * grid.companion_fractions.astype(float)
    companion_probabilities[0] += 1 - priors.binary_fraction
    imf_ratio = evaluate_imf(grid.mass, priors) * grid.mass**REFERENCE_IMF_SLOPE
    factors = (imf_ratio * companion_probabilities[grid.cell[:, 3]]).astype(np.float32)
    weights = _integrate_star_formation(grid, priors, age_power=0) * factors
    weights.flags.writeable = False
    return weights


def compute_age_moments(grid: StellarGrid, priors: Priors) -> np.ndarray:
    """Return each type's mean age in Gyr and its mean square, of shape (2, component, type)."""
    total = _integrate_star_formation(grid, priors, age_power=0) + np.float32(1e-30)
    return np.stack([_integrate_star_formation(grid, priors, power) / total for power in (1, 2)])


def _integrate_star_formation(grid: StellarGrid, priors: Priors, age_power: int) -> np.ndarray:
    """Return the sum of ``age**age_power`` over each type's stars, of shape (component, type)."""
    age = (grid.age_edges[1:] + grid.age_edges[:-1]) / 2
    integrand = compute_star_formation_rates(grid.age_edges, priors) * age**age_power
    return integrand.astype(np.float32) @ grid.number.T
