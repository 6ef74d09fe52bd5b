"""Colour bands: linear combinations of real bands. See `hmead.surveys.make_colour_band`."""

from dataclasses import replace

import numpy as np

from hmead.models.grid import StellarGrid
from hmead.models.spectra import fit_extinction
from hmead.surveys import expand_band

_FIT_EXTINCTIONS = np.array([0.5, 1, 2, 3, 4, 6, 8, 10, 13, 16, 20])  # mag at 6250 Å
_KNEES = np.geomspace(3, 300, 201)
_KNEE_SAMPLE_SIZE = 200  # types that determine the knee


def combine_bands(grid: StellarGrid, bands: tuple[str, ...]) -> StellarGrid:
    """Return the grid in `bands`, given the grid in the real bands that they expand to.

    The combination follows the addition of companions, since fluxes add and magnitudes do not.
    """
    weights = np.array(
        [[expand_band(band).get(real, 0) for real in grid.bands] for band in bands], np.float32
    )
    # (real band, band): the part of each real band's curvature that goes into slope and curve.
    to_slope, to_curve = np.zeros_like(weights.T), weights.T.copy()
    knee = weights @ grid.knee  # right for real bands, and replaced for the others
    for index in np.flatnonzero(np.abs(weights).sum(axis=1) > 1):
        to_slope[:, index], to_curve[:, index], knee[index] = _refit_curvature(grid, weights[index])
    return replace(
        grid,
        bands=bands,
        magnitude=grid.magnitude @ weights.T,
        slope=grid.slope @ weights.T + grid.curve @ to_slope,
        curve=grid.curve @ to_curve,
        r_slope=grid.r_slope @ weights.T,
        knee=knee,
        wavelength=np.prod(grid.wavelength**weights, axis=1),
        band_weights=weights,
    )


def _refit_curvature(
    grid: StellarGrid, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Approximate the weighted sum of curvature terms, whose knees differ, with a single knee.

    Returns the slope and the curve per unit of each real band's `curve`, and the knee.
    """
    A = _FIT_EXTINCTIONS
    terms = weights[:, None] * A**2 / (1 + A / grid.knee[:, None])
    sample = grid.curve[:: len(grid.curve) // _KNEE_SAMPLE_SIZE + 1]
    *_, knee = fit_extinction(A, sample @ terms, A**-0.5, _KNEES)
    return fit_extinction(A, terms, A**-0.5, knees=np.array([knee]))
