"""Drawing stars from the priors, for the simulator and for posterior predictive checks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hmead.models.grid import StellarGrid
from hmead.priors.galaxy import Sightline, modulus_to_distance
from hmead.priors.model_offsets import compute_offset_patterns
from hmead.priors.stellar_population import compute_star_formation_rates, compute_type_weights

_MODULUS_STEP = 0.05
_MODULUS_CENTRES = np.arange(_MODULUS_STEP / 2, 20, _MODULUS_STEP)
_MAGNITUDE_STEP = 0.5
# Margins on the test of which stars can be observed. The first covers luminosity scatter and
# photometric noise; the factors cover the curvature of a band's extinction, and variations of R.
_MAGNITUDE_MARGIN = 0.6
_MIN_SLOPE_FACTOR = 0.6
_MAX_SLOPE_FACTOR = 1.3


class DrawnStars(NamedTuple):
    """Stars drawn from the priors. Each field has shape (star,)."""

    type: np.ndarray  # index into the grid
    component: np.ndarray  # index into COMPONENTS
    modulus: np.ndarray


class PriorSampler:
    """Draws stars along a sightline, omitting only those that cannot lie within `limits`.

    Sampling is by inverse transform, in two stages: first the component, the distance and a group
    of types with one [Fe/H] and a similar absolute magnitude; then the type within the group.

    Parameters
    ----------
    grid : StellarGrid
    sightline : Sightline
    band_index : int
        The band of `limits`.
    limits : tuple of float
        The bright and the faint apparent magnitude.
    extinction_bounds : callable
        Maps distances in pc to the minimum and the maximum plausible A.
    density : callable, optional
        Maps distances in pc to a factor on the prior's stellar density.
    """

    def __init__(
        self,
        grid: StellarGrid,
        sightline: Sightline,
        band_index: int,
        limits: tuple[float, float],
        extinction_bounds: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
        density: Callable[[np.ndarray], np.ndarray] = np.ones_like,
    ) -> None:
        self.grid, self.priors = grid, sightline.priors
        absolute = grid.magnitude[:, band_index]
        magnitude_bin = ((absolute - absolute.min()) / _MAGNITUDE_STEP).astype(int)
        shape = (len(grid.feh_edges) - 1, magnitude_bin.max() + 1)
        group = np.ravel_multi_index((grid.cell[:, 2], magnitude_bin), shape)
        self._sorted_types = np.argsort(group, kind="stable")
        self._group_starts = np.searchsorted(
            group[self._sorted_types], np.arange(np.prod(shape) + 1)
        )
        weights = compute_type_weights(grid, sightline.priors)[:, self._sorted_types]
        self._type_cdf = np.pad(weights.cumsum(1, dtype=float), [(0, 0), (1, 0)])
        group_weights = np.diff(self._type_cdf[:, self._group_starts]).reshape(-1, *shape)

        distance = modulus_to_distance(_MODULUS_CENTRES)
        min_A, max_A = extinction_bounds(distance)
        bin_edges = absolute.min() + _MAGNITUDE_STEP * np.arange(shape[1])
        apparent = bin_edges[:, None] + _MODULUS_CENTRES
        slope = grid.slope[:, band_index]
        brightest = apparent + _MIN_SLOPE_FACTOR * slope.min() * min_A - _MAGNITUDE_MARGIN
        faintest = apparent + _MAX_SLOPE_FACTOR * slope.max() * max_A + _MAGNITUDE_MARGIN
        is_observable = (brightest < limits[1]) & (faintest + _MAGNITUDE_STEP > limits[0])

        counts = sightline.compute_stars_per_modulus(_MODULUS_CENTRES) * density(distance)
        mixture = sightline.compute_mixture_weights(_MODULUS_CENTRES, grid.feh_edges) * counts
        # Flattened from (component, [Fe/H], magnitude bin, modulus).
        self._joint_cdf = (group_weights[..., None] * mixture[:, :, None] * is_observable).cumsum()

    def draw_stars(self, count: int, rng: np.random.Generator) -> DrawnStars:
        """Draw the type, component and distance modulus of `count` stars."""
        flat_index = np.searchsorted(self._joint_cdf, rng.random(count) * self._joint_cdf[-1])
        shape = len(self._type_cdf), len(self._group_starts) - 1, len(_MODULUS_CENTRES)
        component, group, modulus_index = np.unravel_index(flat_index, shape)
        cdf_value = rng.uniform(
            self._type_cdf[component, self._group_starts[group]],
            self._type_cdf[component, self._group_starts[group + 1]],
        )
        sorted_index = np.zeros(count, int)
        for index, cdf in enumerate(self._type_cdf):
            is_member = component == index
            sorted_index[is_member] = np.searchsorted(cdf, cdf_value[is_member]) - 1
        modulus = _MODULUS_CENTRES[modulus_index] + _MODULUS_STEP * rng.uniform(-0.5, 0.5, count)
        return DrawnStars(self._sorted_types[sorted_index], component, modulus)

    def draw_magnitudes(
        self,
        stars: DrawnStars,
        A: np.ndarray,
        R: np.ndarray | float,
        offsets: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Draw apparent magnitudes, with luminosity scatter but no photometric noise.

        Parameters
        ----------
        stars : DrawnStars
        A, R : ndarray, shape (star,)
            The extinction in mag at 6250 Å, and the reddening law's parameter.
        offsets : ndarray, shape (OFFSET_KIND_COUNT, band)
            The models' systematic errors in mag.
        rng : numpy.random.Generator

        Returns
        -------
        ndarray, shape (star, band)
        """
        grey = stars.modulus + rng.normal(0, self.priors.luminosity_scatter, len(A))
        offset = compute_offset_patterns(self.grid.log_teff[stars.type]).T @ offsets[:-1]
        offset += A[:, None] * offsets[-1]
        extinction = self.grid.compute_extinction(stars.type, A, R)
        return self.grid.magnitude[stars.type] + offset + grey[:, None] + extinction

    def draw_ages(self, stars: DrawnStars, rng: np.random.Generator) -> np.ndarray:
        """Draw ages in Gyr, conditional on each star's type and component."""
        edges = self.grid.age_edges
        rates = compute_star_formation_rates(edges, self.priors)[stars.component]
        cdf = (self.grid.number[stars.type] * rates).cumsum(1)
        age_bin = (cdf < rng.random((len(cdf), 1)) * cdf[:, -1:]).sum(1)
        return rng.uniform(edges[age_bin], edges[age_bin + 1])


def transform_to_lognormal(
    mean: np.ndarray, relative_width: np.ndarray | float, z: np.ndarray | float
) -> np.ndarray:
    """Map standard normal values `z` to a lognormal distribution (Sale 2012, equation 27).

    The distribution has this `mean`, and a standard deviation of ``relative_width * mean``.
    """
    variance = np.log1p(np.square(relative_width))
    return mean * np.exp(np.sqrt(variance) * z - variance / 2)
