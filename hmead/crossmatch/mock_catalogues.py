"""Two simulated catalogues of the same clustered galaxies."""

import math

import astropy.units as u
import numpy as np
from astropy.table import QTable

from hmead.crossmatch.angles import ARCSEC, Floats, Indices, offset_positions, to_radians
from hmead.crossmatch.clustering import AMPLITUDE, SCALE, SLOPE, Clustering
from hmead.errors import HmeadError

MAX_ROWS = 20_000_000
_MAX_FIELD_WIDTH = np.radians(30)  # limit of the flat-sky approximation
_MIN_CLUMP_WIDTH = 1e-3 * ARCSEC
_FIELD_RA = np.radians(150)
# Fractions of all galaxies: at most the first in pairs, and the second in clumps of any size.
_MAX_PAIR_FRACTION, _CLUMP_FRACTION = 0.45, 0.95


def simulate_pair(
    rows: int = 5000,
    error1: u.Quantity = 0.1 * u.arcsec,
    error2: u.Quantity = 0.3 * u.arcsec,
    amplitude: float = AMPLITUDE,
    slope: float = SLOPE,
    scale: u.Quantity = SCALE,
    *,
    density: u.Quantity = 50_000 / u.deg**2,
    common: float = 0.7,
    seed: int | None = None,
) -> tuple[QTable, QTable]:
    """Simulate two catalogues of a square field of clustered galaxies.

    Parameters
    ----------
    rows : int, optional
        The row count of each catalogue.
    error1, error2 : Quantity, optional
        Gaussian positional errors, 1σ per axis.
    amplitude, slope, scale : float, float, Quantity, optional
        w(θ) = amplitude (θ/scale)^−slope. ``amplitude=0`` gives a Poisson field.
    density : Quantity, optional
        Sources per solid angle in each catalogue.
    common : float, optional
        The fraction of each catalogue that is also in the other.
    seed : int, optional
        Seeds the random number generator.

    Returns
    -------
    left, right : QTable
        The columns are `ra`, `dec`, `error` and `galaxy`, which is equal in true pairs.
    """
    clustering = Clustering.from_parameters(amplitude, slope, scale)
    if not 1 <= rows <= MAX_ROWS:
        raise HmeadError(f"rows must be between 1 and {MAX_ROWS:,}, got {rows}.")
    if not 0 <= common <= 1:
        raise HmeadError(f"common must be between 0 and 1, got {common}.")
    per_steradian = u.Quantity(density).to_value(u.rad**-2)
    if not rows / _MAX_FIELD_WIDTH**2 <= per_steradian < np.inf:
        raise HmeadError(
            f"density must be finite and fit {rows:,} rows in a 30° square, got {density}."
        )
    field_width = math.sqrt(rows / per_steradian)
    galaxy_count = 2 * rows - round(common * rows)
    rng = np.random.default_rng(seed)
    x, y = _draw_clustered_points(galaxy_count, field_width, clustering, rng).T - field_width / 2
    ra, dec = _FIELD_RA + x, np.arcsin(y)

    def observe_galaxies(galaxies: Indices, error: u.Quantity, name: str) -> QTable:
        galaxies, sigma = rng.permutation(galaxies), to_radians(error, name)
        east, north = sigma * rng.standard_normal((2, rows))
        observed = np.degrees(offset_positions(ra[galaxies], dec[galaxies], east, north)) * u.deg
        errors = np.full(rows, sigma / ARCSEC) * u.arcsec
        columns = {"galaxy": galaxies, "ra": observed[0], "dec": observed[1], "error": errors}
        return QTable(columns, meta={"simulated": True})

    left = observe_galaxies(np.arange(rows), error1, "error1")
    return left, observe_galaxies(np.arange(galaxy_count - rows, galaxy_count), error2, "error2")


def _draw_clustered_points(
    count: int, field_width: float, clustering: Clustering, rng: np.random.Generator
) -> Floats:
    """Draw a Neyman-Scott process with a power-law correlation function on a periodic square.

    A power law is a sum of Gaussians, θ^−2a = ∫ t^(a−1) exp(−tθ²) dt / Γ(a), and Gaussian clumps
    of width σ have the correlation exp(−θ²/4σ²). Each octave of σ gets the clump count that its
    term needs: pairs on the smallest scales, and richer clumps above.
    """
    clumps = []
    a = float(clustering.slope) / 2
    if clustering.amplitude > 0 and a > 0:
        widths = 2 ** np.arange(np.log2(_MIN_CLUMP_WIDTH), np.log2(field_width / 8))
        peaks = clustering.coefficient * (2 * widths) ** (-2 * a) * np.log(4) / math.gamma(a)
        mean_companions = peaks * 4 * np.pi * widths**2 * count / field_width**2
        is_rich = np.cumsum(mean_companions) > _MAX_PAIR_FRACTION
        # Rich clumps divide the remaining galaxies so that all octaves are equally overdense.
        fractions = mean_companions.copy()
        remainder = _CLUMP_FRACTION - mean_companions[~is_rich].sum()
        fractions[is_rich] = remainder * peaks[is_rich] / peaks[is_rich].sum()
        for width, companions, fraction in zip(widths, mean_companions, fractions, strict=True):
            size = math.ceil(1 + companions / fraction)
            clump_count = int(count * companions / (size * (size - 1)) + rng.random())
            centres = rng.uniform(0, field_width, (clump_count, 1, 2))
            clumps.append(rng.normal(centres, width, (clump_count, size, 2)).reshape(-1, 2))
    field = rng.uniform(0, field_width, (max(count - sum(map(len, clumps)), 0), 2))
    points = np.concatenate([field, *clumps]) % field_width
    return points[rng.permutation(len(points))[:count]]
