"""Measuring the angular correlation function from pair counts outside the positional errors.

The model of the counts per unit area is (a + b θ^−δ)(1 − e θ/θ_max). The free constant a absorbs
the integral constraint, masks and large-scale structure, so no random catalogue is needed. e is
the loss of pairs across the edges of the footprint. The amplitude is b over the mean density.
"""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import least_squares

from hmead.crossmatch.angles import Floats, Indices, compute_annulus_areas
from hmead.crossmatch.candidates import Candidates, ErrorModel, find_candidates
from hmead.crossmatch.clustering import AMPLITUDE, SLOPE
from hmead.crossmatch.inputs import Sources
from hmead.crossmatch.search import find_neighbour_radius

DETECTION_SIGMAS = 2.5  # a less significant amplitude is taken as zero
# A fitted slope is used if its error is below the first value, or if it is below the second and
# the slope differs significantly from the paper's.
MAX_SLOPE_ERRORS = (0.05, 0.2)

_SLOPE_SIGMAS = 4.0  # conservative, since a few rich clusters skew the slope's distribution
_BLOCK_COUNT = 32  # sky regions of the jackknife
_BINS_PER_OCTAVE = 2
_PAIR_BUDGET = 200_000
_MAX_NEIGHBOURS = 200  # per source
_MAX_NEIGHBOUR_FRACTION = 0.02  # of the second catalogue, which keeps the edge term small
_MIN_PAIR_COUNT = 300
_MIN_BIN_COUNT = 4
_DEFICIT_SIGMAS = 4.0
_MODEL_ERROR = 0.02  # fractional; keeps the well-filled outer bins from dominating the fit
_SLOPE_RANGE = (0.2, 1.7)
_MAX_EVALUATIONS = 40
_MIN_EDGE_ERROR = 0.01
_MEAN_DENSITY_ERROR = 0.03  # fractional, from cells that the footprint covers in part
_MAX_DENSITY_RATIO = 2.0  # between the mean density and the constant a
# Wider bins are fitted only until there are this many bins and pairs.
_SUFFICIENT_BIN_COUNT, _SUFFICIENT_PAIR_COUNT = 7, 20_000


class CorrelationFit(NamedTuple):
    """A power law fitted to binned pair counts. `slope_error` is None for a fixed slope.

    `separation` (radians), `correlation` and `correlation_error` have one value for each bin.
    """

    amplitude: float
    amplitude_error: float
    slope: float
    slope_error: float | None
    separation: Floats
    correlation: Floats
    correlation_error: Floats
    is_significant: bool


class PairCounts:
    """Counts of the second sources around the first, by sky region and separation.

    Parameters
    ----------
    first, second : Sources
    rank : ndarray, shape (first_count,)
        Any ordering of the first sources in which runs are compact on the sky.
    model : ErrorModel
        Supplies the frame offset.
    min_separation : float
        The inner edge of the first bin, in radians.
    mean_density : float
        Of the second catalogue, per steradian.
    """

    def __init__(
        self,
        first: Sources,
        second: Sources,
        rank: Indices,
        model: ErrorModel,
        min_separation: float,
        mean_density: float,
    ):
        neighbour_count = min(
            _PAIR_BUDGET / len(first), _MAX_NEIGHBOURS, _MAX_NEIGHBOUR_FRACTION * len(second)
        )
        radius = find_neighbour_radius(
            first.index, np.arange(len(first)), second.index, min_separation, neighbour_count
        )
        bin_count = int(_BINS_PER_OCTAVE * math.log2(radius / min_separation))
        self._edges = radius * 2 ** (np.arange(-bin_count, 1) / _BINS_PER_OCTAVE)
        self._model = ErrorModel(model.east, model.north)
        self._block = np.argsort(np.argsort(rank)) * _BLOCK_COUNT // len(first)
        self._second_count = len(second) if second.weight is None else second.weight.sum()
        self._mean_density = mean_density * self._second_count / len(second)
        self._counts = np.zeros((_BLOCK_COUNT, bin_count))
        if bin_count >= _MIN_BIN_COUNT:
            search_radius = radius + math.hypot(model.east, model.north)
            pairs = find_candidates(first, second, self._model, search_radius)
            weights = None if second.weight is None else second.weight[pairs.second]
            self._counts = self._count_pairs(pairs, weights)

    def fit_power_law(
        self,
        true_pairs: tuple[Candidates, Floats] | None,
        min_separation: float,
        slope: float | None,
        scale: float,
    ) -> CorrelationFit | None:
        """Fit the bins beyond `min_separation`, or return None if they hold too few pairs.

        `true_pairs` holds candidates and their probabilities, which are subtracted from the
        counts. A `slope` of None is fitted if the data constrain it.
        """
        start = int(np.searchsorted(self._edges, min_separation))
        start = max(start, self._find_resolution_limit())
        cumulative = self._counts[:, start:].sum(axis=0).cumsum()
        if len(cumulative) < _MIN_BIN_COUNT or cumulative[-1] < _MIN_PAIR_COUNT:
            return None
        bin_count = np.searchsorted(cumulative, _SUFFICIENT_PAIR_COUNT) + 1
        stop = start + max(int(bin_count), _SUFFICIENT_BIN_COUNT)
        counts = self._counts - (self._count_pairs(*true_pairs) if true_pairs else 0)
        counts, edges = counts[:, start:stop], self._edges[start : stop + 1]
        fit = self._fit_counts(counts, edges, SLOPE if slope is None else slope, scale, False)
        if slope is None and fit.amplitude > _SLOPE_SIGMAS * fit.amplitude_error:
            free_fit = self._fit_counts(counts, edges, SLOPE, scale, True)
            error = free_fit.slope_error or 0
            is_different = abs(free_fit.slope - SLOPE) > _SLOPE_SIGMAS * error
            if error < MAX_SLOPE_ERRORS[is_different] and free_fit.amplitude > 0:
                return free_fit._replace(is_significant=True)
        return fit

    def _find_resolution_limit(self) -> int:
        """Return the first bin beyond any deficit of close pairs, which a survey cannot deblend."""
        area = np.diff(self._edges**2)
        total = self._counts.sum(axis=0)
        wider_density = total[::-1].cumsum()[::-1] / area[::-1].cumsum()[::-1]
        expected = wider_density[1:] * area[:-1]
        deficits = np.flatnonzero(total[:-1] < expected - _DEFICIT_SIGMAS * np.sqrt(expected))
        return int(deficits[-1]) + 2 if len(deficits) else 0

    def _count_pairs(self, pairs: Candidates, weights: Floats | None) -> Floats:
        bin_count = len(self._edges) - 1
        ratio = np.maximum(pairs.compute_residuals(self._model) / self._edges[0], 0.5)
        bins = np.clip(np.floor(_BINS_PER_OCTAVE * np.log2(ratio)), -1, bin_count).astype(np.int64)
        cells = self._block[pairs.first] * (bin_count + 2) + bins + 1
        counts = np.bincount(cells, weights, _BLOCK_COUNT * (bin_count + 2))
        return counts.reshape(_BLOCK_COUNT, -1)[:, 1:-1].astype(float)

    def _fit_counts(
        self, counts: Floats, edges: Floats, slope: float, scale: float, fit_slope: bool
    ) -> CorrelationFit:
        """Fit by weighted least squares, with errors from the infinitesimal block jackknife."""
        total = counts.sum(axis=0)
        area = compute_annulus_areas(edges)
        centres = 2 / 3 * np.diff(edges**3) / np.diff(edges**2)
        outer_density = max(total[-2:].sum(), 1) / area[-2:].sum()  # summed over first sources
        uniform = outer_density * area
        field_width = math.sqrt(self._second_count * len(self._block) / outer_density)
        # For a square field, the fraction of pairs lost at separation θ is 4θ/πL.
        edge_loss = min(4 / np.pi * edges[-1] / field_width, 0.5)
        edge_error = max(edge_loss, _MIN_EDGE_ERROR)
        sigma = np.sqrt(np.maximum(total, uniform) + 1 + (_MODEL_ERROR * total) ** 2)

        def compute_exposure(loss: float) -> Floats:
            return uniform * (1 - loss * centres / edges[-1])

        def compute_residuals(parameters: Floats) -> Floats:
            """The parameters are a, e, b and δ, with a and b in units of the outer density."""
            constant, loss, coefficient = parameters[:3]
            delta, ratio = parameters[3] if fit_slope else slope, edges / scale
            power_law = 2 / (2 - delta) * np.diff(ratio ** (2 - delta)) / np.diff(ratio**2)
            predicted = compute_exposure(loss) * (constant + coefficient * power_law)
            return np.append((predicted - total) / sigma, (loss - edge_loss) / edge_error)

        size = 4 if fit_slope else 3
        lower, upper = (
            (-np.inf, -1, -np.inf, _SLOPE_RANGE[0]),
            (np.inf, 0.9, np.inf, _SLOPE_RANGE[1]),
        )
        initial = (1, edge_loss, AMPLITUDE * (edges[-1] / scale) ** slope, slope)
        result = least_squares(
            compute_residuals,
            initial[:size],
            bounds=(lower[:size], upper[:size]),
            x_scale="jac",
            ftol=1e-4,
            max_nfev=_MAX_EVALUATIONS,
        )
        sensitivity = np.linalg.pinv(result.jac)
        block_fractions = np.bincount(self._block, minlength=_BLOCK_COUNT) / len(self._block)
        deviations = counts - np.outer(block_fractions, total)
        influence = sensitivity[:, :-1] @ (deviations / sigma).T
        variance = np.square(influence).sum(axis=1) * _BLOCK_COUNT / (_BLOCK_COUNT - 1)
        # Shot noise is a floor for catalogues so small that the blocks underestimate it.
        shot_variance = np.square(sensitivity[:, :-1]) @ (np.maximum(total, uniform) / sigma**2)
        errors = np.sqrt(np.maximum(variance, shot_variance) + sensitivity[:, -1] ** 2)

        # Around a dense cluster the mean over the footprint does not describe the pairs.
        constant, loss, coefficient = result.x[:3]
        mean_density = self._mean_density * len(self._block) / outer_density
        density = max(mean_density, constant / _MAX_DENSITY_RATIO, 1e-3)
        amplitude, expected = coefficient / density, density * compute_exposure(loss)
        count_error = np.sqrt(np.maximum(np.square(deviations).sum(axis=0), uniform))
        return CorrelationFit(
            amplitude=float(amplitude),
            amplitude_error=math.hypot(errors[2] / density, _MEAN_DENSITY_ERROR * amplitude),
            slope=float(result.x[3]) if fit_slope else slope,
            slope_error=float(errors[3]) if fit_slope else None,
            separation=centres,
            correlation=total / expected - constant / density,
            correlation_error=count_error / expected,
            is_significant=bool(coefficient > DETECTION_SIGMAS * errors[2]),
        )
