"""The spatial priors of stars and dust along a sightline. Lengths are in parsecs."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from hmead.priors.components import COMPONENTS, SUN_HEIGHT, SUN_RADIUS, THIN_DISC, GalacticPosition
from hmead.priors.parameters import Priors

# The warp and the flare of Robin et al. (2003): where each starts, and its slope with radius.
_WARP_RADIUS = 8400.0
_WARP_SLOPE = 0.18
_FLARE_RADIUS = 9500.0
_FLARE_SLOPE = 5.4e-5  # per pc
_MIN_DENSITY = 1e-30  # keeps the components' fractions defined where every density underflows
_DUST_INTEGRATION_EDGES = np.r_[0, np.geomspace(1, 1e5, 1500)]
KM_S_PER_AU_YR = 4.74047  # v km/s at a parallax of ϖ mas is v ϖ / 4.74 mas/yr


def modulus_to_distance(modulus: np.ndarray | float) -> np.ndarray:
    """Convert a distance modulus in mag to a distance in pc."""
    return 10 ** (np.asarray(modulus) / 5 + 1)


def distance_to_modulus(distance: np.ndarray | float) -> np.ndarray:
    """Convert a distance in pc to a distance modulus in mag."""
    return 5 * np.log10(distance) - 5


@dataclass(frozen=True)
class Sightline:
    """The priors along one direction. Distances are in pc, and have shape (distance,).

    Parameters
    ----------
    l, b : float
        Galactic coordinates in degrees.
    priors : Priors
    """

    l: float
    b: float
    priors: Priors

    def compute_position(self, distance: np.ndarray) -> GalacticPosition:
        """Return the Galactocentric coordinates of the points at these distances."""
        l, b = np.radians([self.l, self.b])
        in_plane = distance * np.cos(b)
        x, y = SUN_RADIUS - in_plane * np.cos(l), in_plane * np.sin(l)
        z = SUN_HEIGHT + distance * np.sin(b)
        radius = np.hypot(x, y)
        height, flare = z, np.ones_like(radius)
        if self.priors.warp:
            amplitude = _WARP_SLOPE * np.maximum(radius - _WARP_RADIUS, 0)
            height = z - amplitude * np.sin(np.arctan2(y, x))
        if self.priors.flare:
            flare = 1 + _FLARE_SLOPE * np.maximum(radius - _FLARE_RADIUS, 0)
        return GalacticPosition(x, y, z, radius, disc_height=np.abs(height) / flare, flare=flare)

    def compute_star_density(self, distance: np.ndarray) -> np.ndarray:
        """Return number densities, (component, distance), relative to the thin disc at the Sun."""
        position = self.compute_position(distance)
        densities = [
            component.compute_density(position, self.priors)
            if component.is_enabled(self.priors)
            else np.zeros_like(position.radius)
            for component in COMPONENTS
        ]
        return np.stack(densities) + _MIN_DENSITY

    def compute_stars_per_modulus(self, modulus: np.ndarray) -> np.ndarray:
        """Return the unnormalised prior on distance modulus (Sale 2012, equation 24)."""
        distance = modulus_to_distance(modulus)
        return self.compute_star_density(distance).sum(0) * (distance / 1000) ** 3

    def compute_mean_metallicity(self, distance: np.ndarray) -> np.ndarray:
        """Return the thin disc's mean [Fe/H]."""
        return np.asarray(THIN_DISC.compute_mean_feh(self.compute_position(distance), self.priors))

    def compute_mixture_weights(self, modulus: np.ndarray, feh_edges: np.ndarray) -> np.ndarray:
        """Return the joint probability of component and [Fe/H] cell at each distance modulus.

        Parameters
        ----------
        modulus : ndarray, shape (distance,)
        feh_edges : ndarray, shape (cell + 1,)
            The first and the last cell extend to infinity.

        Returns
        -------
        ndarray, shape (component, cell, distance)
        """
        distance = modulus_to_distance(modulus)
        position = self.compute_position(distance)
        means = np.stack(
            np.broadcast_arrays(*(c.compute_mean_feh(position, self.priors) for c in COMPONENTS))
        )
        sigmas = np.array([component.get_feh_sigma(self.priors) for component in COMPONENTS])
        edges = np.r_[-np.inf, feh_edges[1:-1], np.inf]
        z_scores = (edges[:, None] - means[:, None]) / sigmas[:, None, None]
        density = self.compute_star_density(distance)
        return np.diff(ndtr(z_scores), axis=1) * (density / density.sum(0))[:, None]

    def compute_disc_extinction(self, distance: np.ndarray) -> np.ndarray:
        """Return the cumulative extinction of the smooth dust disc, in mag at 6250 Å."""
        priors, edges = self.priors, _DUST_INTEGRATION_EDGES
        position = self.compute_position((edges[1:] + edges[:-1]) / 2)
        radial = (position.radius - SUN_RADIUS) / priors.dust_scale_length
        vertical = position.disc_height / priors.dust_scale_height
        increments = priors.dust_density / 1000 * np.exp(-(radial + vertical)) * np.diff(edges)
        return np.interp(distance, edges, np.r_[0, np.cumsum(increments)])
