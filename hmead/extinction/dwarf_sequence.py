"""Band extinctions that depend on a star's temperature, and temperatures from reddened colours.

A broad band's extinction depends on the spectrum within it, which for a given colour varies little
with gravity and metallicity. Every object is therefore modelled as a dwarf of solar metallicity.
"""

from collections.abc import Sequence

import numpy as np

from hmead.models import Models
from hmead.models.grid import evaluate_extinction
from hmead.models.spectra import NODES, SUN_LIKE_TEFF
from hmead.utils.numba_cache import jit_cached

_MAGNITUDE, _SLOPE, _CURVE = range(3)  # the first columns of `BandTable.values`
_evaluate_extinction = jit_cached(error_model="numpy")(evaluate_extinction)


class DwarfSequence:
    """The colours and extinction coefficients of dwarfs against Teff, in some real `bands`."""

    def __init__(self, models: Models, bands: Sequence[str]) -> None:
        tables, knees = zip(*map(models.tabulate_dwarfs, bands), strict=True)
        self._table, self._knees = np.array(tables, float), np.array(knees, float)

    def compute_extinction(self, A: np.ndarray, teff: np.ndarray) -> np.ndarray:
        """Return the (band, star) extinctions in mag.

        `A` is A6250 in mag and `teff` is in K, both of shape (star,). A NaN `teff` is the Sun's.
        """
        log_teff = np.log10(np.where(np.isnan(teff), SUN_LIKE_TEFF, teff), dtype=float)
        A = np.ascontiguousarray(A, float)
        return _compute_extinction(self._table, self._knees, NODES[0], A, log_teff)

    def estimate_teff(
        self, A: np.ndarray, colour: np.ndarray, blue: np.ndarray, red: np.ndarray
    ) -> np.ndarray:
        """Return the Teff in K at which a dwarf behind `A` has the observed `colour`.

        All have shape (star,); `blue` and `red` index the bands. Teff is clamped to the models'
        range, and is NaN where `A` or `colour` is.
        """
        return 10 ** _solve_log_teff(self._table, self._knees, NODES[0], A, colour, blue, red)


@jit_cached(nogil=True, error_model="numpy")
def _compute_extinction(
    table: np.ndarray, knees: np.ndarray, nodes: np.ndarray, A: np.ndarray, log_teff: np.ndarray
) -> np.ndarray:
    extinction = np.empty((len(table), len(A)))
    for star in range(len(A)):
        upper = min(max(np.searchsorted(nodes, log_teff[star]), 1), len(nodes) - 1)
        lower = upper - 1
        weight = min(max((log_teff[star] - nodes[lower]) / (nodes[upper] - nodes[lower]), 0.0), 1.0)
        for band in range(len(table)):
            slope = (1 - weight) * table[band, lower, _SLOPE] + weight * table[band, upper, _SLOPE]
            curve = (1 - weight) * table[band, lower, _CURVE] + weight * table[band, upper, _CURVE]
            extinction[band, star] = _evaluate_extinction(A[star], slope, curve, knees[band])
    return extinction


@jit_cached(nogil=True, error_model="numpy")
def _solve_log_teff(
    table: np.ndarray,
    knees: np.ndarray,
    nodes: np.ndarray,
    A: np.ndarray,
    colour: np.ndarray,
    blue: np.ndarray,
    red: np.ndarray,
) -> np.ndarray:
    """Bisect over the nodes, along which the colour decreases, and interpolate between two."""

    def predict_magnitude(band: int, node: int, A: float) -> float:
        slope, curve = table[band, node, _SLOPE], table[band, node, _CURVE]
        return table[band, node, _MAGNITUDE] + _evaluate_extinction(A, slope, curve, knees[band])

    def compute_residual(star: int, node: int) -> float:
        blue_magnitude = predict_magnitude(blue[star], node, A[star])
        return blue_magnitude - predict_magnitude(red[star], node, A[star]) - colour[star]

    log_teff = np.full(len(A), np.nan)
    for star in range(len(A)):
        if np.isnan(A[star] + colour[star]):
            continue
        lower, upper = 0, len(nodes) - 1
        while upper - lower > 1:
            middle = (lower + upper) // 2
            if compute_residual(star, middle) > 0:
                lower = middle
            else:
                upper = middle
        cool, hot = compute_residual(star, lower), compute_residual(star, upper)
        weight = 1.0 if hot > 0 else 0.0 if cool <= 0 else cool / (cool - hot)
        log_teff[star] = nodes[lower] + weight * (nodes[upper] - nodes[lower])
    return log_teff
