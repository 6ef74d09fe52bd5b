"""Maximum-likelihood estimation of the `ErrorModel` from the offsets of candidate pairs."""

import math
from dataclasses import astuple, fields, replace
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize

from hmead.crossmatch.angles import Floats
from hmead.crossmatch.assignment import Marginals
from hmead.crossmatch.bayes_factor import sum_covariances
from hmead.crossmatch.candidates import Candidates, ErrorModel

MIN_MATCH_COUNT = 10  # to estimate the offset and the scale
MIN_SCALE = 0.2  # catalogues that share positions would otherwise drive the scale to zero
TAIL_FRACTION_RANGE = (1e-4, 0.4)
TAIL_SCALE_RANGE = (2.0, 8.0)

_FIELDS = tuple(field.name for field in fields(ErrorModel))
_MIN_PEAK_SIGNIFICANCE = 15.0  # ln likelihood ratio; a search tests up to 100,000 cells
_MAX_GRID_RADIUS = 48  # cells
_PEAK_RADIUS, _BACKGROUND_RADIUS = 1, 4  # half-widths of the two boxes, in cells
_MAX_BACKGROUND_PER_SOURCE = 3  # chance neighbours in the peak's box


class OffsetPeak(NamedTuple):
    """An excess of pairs in the plane of offsets: its centre and width in radians, and its size."""

    east: float
    north: float
    width: float
    pair_count: float


class ErrorFit(NamedTuple):
    """A fitted model, the standard errors of its free fields, and its relative log likelihood."""

    model: ErrorModel
    errors: dict[str, float]
    ln_likelihood: float


def find_offset_peak(
    candidates: Candidates, radius: float, max_offset: float, min_width: float, source_count: int
) -> OffsetPeak | None:
    """Find the most significant excess of pairs, by a coarse-to-fine matched filter.

    At each cell size, the count in a 3 × 3 box is compared with that in the 9 × 9 box around it by
    a binomial likelihood ratio. `candidates` must be complete out to `radius`.
    """
    is_inside = candidates.separation <= radius
    offsets = np.stack([candidates.east[is_inside], candidates.north[is_inside]])
    peak, best_significance = None, _MIN_PEAK_SIGNIFICANCE
    width = radius / 4
    while width >= min_width:
        centre = np.array(peak[:2] if peak else (0.0, 0.0))[:, None]
        half_size = min(math.ceil(radius / width), _MAX_GRID_RADIUS)
        size = 2 * half_size + 1
        cells = np.rint((offsets - centre) / width).astype(np.int64) + half_size
        cells = cells[:, ((cells >= 0) & (cells < size)).all(axis=0)]
        counts = np.bincount(cells[0] * size + cells[1], minlength=size**2).reshape(size, size)
        x, y = centre + width * np.arange(-half_size, half_size + 1)
        distance = np.hypot(x[:, None], y)
        coverage = np.clip((radius - distance) / width + 0.5, 1e-9, 1)

        inner, outer = (_sum_boxes(counts, r) for r in (_PEAK_RADIUS, _BACKGROUND_RADIUS))
        fraction = _sum_boxes(coverage, _PEAK_RADIUS) / _sum_boxes(coverage, _BACKGROUND_RADIUS)
        fraction = np.clip(fraction, 1e-9, 0.5)
        background = (outer - inner) * fraction / (1 - fraction)
        significance = sum(
            count * np.log(np.maximum(count, 1) / np.maximum(outer * expected, 1e-9))
            for count, expected in ((inner, fraction), (outer - inner, 1 - fraction))
        )
        is_plausible = (
            (distance <= max_offset + width)
            & (inner - background >= MIN_MATCH_COUNT)
            & (inner <= (1 + _MAX_BACKGROUND_PER_SOURCE) * source_count)
        )
        significance = np.where(is_plausible, significance, 0)
        row, column = np.unravel_index(np.argmax(significance), significance.shape)
        if significance[row, column] > best_significance:
            best_significance = significance[row, column]
            in_box = np.abs(offsets - [[x[row]], [y[column]]]).max(axis=0) <= 1.5 * width
            east, north = np.median(offsets[:, in_box], axis=1)
            peak = OffsetPeak(east, north, width, (inner - background)[row, column])
        width /= math.sqrt(2)
    return peak


def _sum_boxes(values: np.ndarray, radius: int) -> Floats:
    """Return the sum over the square box of half-width `radius` around each cell."""
    size = 2 * radius + 1
    total = np.pad(values.astype(float), (radius + 1, radius)).cumsum(axis=0).cumsum(axis=1)
    return total[size:, size:] - total[:-size, size:] - total[size:, :-size] + total[:-size, :-size]


class OffsetLikelihood:
    """The likelihood of an `ErrorModel`, with the competition between sources held fixed.

    A first source's likelihood is its probability of being unmatched, plus each candidate's
    probability rescaled by the change in its offset's density. At `model`, under which `marginals`
    were computed, the gradient equals that of the full likelihood (Fisher's identity).

    The parameter vector holds the offset, ln scale, the systematic variance, ln tail fraction,
    ln tail scale, and a nuisance shift in the log prior odds. Angles are in units of `unit`.
    """

    def __init__(
        self, candidates: Candidates, marginals: Marginals, model: ErrorModel, unit: float
    ):
        major, minor, angle = sum_covariances(candidates.error1, candidates.error2)
        self._unit, self._cos, self._sin = unit, np.cos(angle), np.sin(angle)
        self._variances = major / unit**2, minor / unit**2
        self._east, self._north = candidates.east / unit, candidates.north / unit
        active, self._source = np.unique(candidates.first, return_inverse=True)
        self._unmatched = marginals.unmatched1[active]
        self._source_count = len(marginals.unmatched1)
        self._matched_fraction = min(marginals.probability.sum() / self._source_count, 1 - 1e-9)
        density = sum(self._evaluate_components(self._to_vector(model))[:2])
        self._weight = marginals.probability / np.maximum(density, 1e-300)

    def fit_model(self, start: ErrorModel, free: set[str]) -> ErrorFit:
        """Maximise the likelihood over the `free` fields; the others keep their `start` values."""
        vector = self._to_vector(start)
        indices = [index for index, name in enumerate(_FIELDS) if name in free] + [len(_FIELDS)]
        bounds = np.array(
            [
                (vector[0] - 3, vector[0] + 3),
                (vector[1] - 3, vector[1] + 3),
                (math.log(MIN_SCALE), vector[2] + 2),
                (0, 25),
                np.log(TAIL_FRACTION_RANGE),
                np.log(TAIL_SCALE_RANGE),
                (-1, 1),
            ]
        )[indices]
        # Diagonal preconditioning by the information matrix, which preserves the box bounds.
        scaling = np.sqrt(np.diag(self._compute_information(vector))[indices] + 1)

        def compute_loss(scaled: Floats) -> tuple[float, Floats]:
            vector[indices] = scaled / scaling
            ln_likelihood, gradient, _ = self._evaluate_likelihood(vector)
            return -ln_likelihood, -gradient[indices] / scaling

        result = minimize(
            compute_loss,
            vector[indices] * scaling,
            jac=True,
            method="L-BFGS-B",
            bounds=bounds * scaling[:, None],
            options={"gtol": 0.05, "maxfun": 50, "ftol": 0},
        )
        vector[indices] = result.x / scaling
        # A uniform prior over the bounds limits the errors of unconstrained parameters.
        information = self._compute_information(vector)[np.ix_(indices, indices)]
        information += np.diag(12 / np.ptp(bounds, axis=1) ** 2)
        shifted = vector.copy()
        shifted[indices] += np.sqrt(np.diag(np.linalg.inv(information)))
        model, upper = self._to_model(vector), self._to_model(shifted)
        return ErrorFit(
            replace(start, **{name: getattr(model, name) for name in free}),
            {name: getattr(upper, name) - getattr(model, name) for name in _FIELDS if name in free},
            -result.fun,
        )

    def _to_vector(self, model: ErrorModel) -> Floats:
        east, north, scale, systematic, fraction, tail_scale = astuple(model)
        return np.array(
            [
                east / self._unit,
                north / self._unit,
                math.log(scale),
                (systematic / self._unit) ** 2,
                math.log(fraction) if fraction else -np.inf,
                math.log(tail_scale),
                0.0,
            ]
        )

    def _to_model(self, vector: Floats) -> ErrorModel:
        east, north, ln_scale, variance, ln_fraction, ln_tail_scale, _ = vector.tolist()
        return ErrorModel(
            east=east * self._unit,
            north=north * self._unit,
            scale=math.exp(ln_scale),
            systematic=math.sqrt(max(variance, 0)) * self._unit,
            tail_fraction=math.exp(ln_fraction),
            tail_scale=math.exp(ln_tail_scale),
        )

    def _evaluate_components(self, vector: Floats) -> tuple[Floats, ...]:
        """Return the core's and the tail's density, then the residuals and variances by axis."""
        east, north = self._east - vector[0], self._north - vector[1]
        along = north * self._cos + east * self._sin
        across = east * self._cos - north * self._sin
        major, minor = (math.exp(2 * vector[2]) * axis + vector[3] for axis in self._variances)
        half_chi_squared = (along**2 / major + across**2 / minor) / 2
        fraction, precision = math.exp(vector[4]), math.exp(-2 * vector[5])
        normalisation = 1 / np.sqrt(major * minor)
        # The floor avoids subnormal numbers, which are slow.
        core = (1 - fraction) * normalisation * np.exp(np.maximum(-half_chi_squared, -500))
        tail = np.exp(np.maximum(-half_chi_squared * precision, -500))
        return core, fraction * precision * normalisation * tail, along, across, major, minor

    def _evaluate_likelihood(self, vector: Floats) -> tuple[float, Floats, list[Floats]]:
        """Return the log likelihood, its gradient, and each pair's term in the gradient."""
        core, tail, along, across, major, minor = self._evaluate_components(vector)
        fraction, precision, odds = np.exp([vector[4], -2 * vector[5], vector[6]])
        likelihood = self._unmatched + odds * np.bincount(
            self._source, self._weight * (core + tail)
        )
        responsibility = odds * self._weight / likelihood[self._source]
        core, tail = core * responsibility, tail * responsibility
        probability, weighted_precision = core + tail, core + tail * precision
        along_score, across_score = along / major, across / minor
        # Twice the derivatives with respect to the two principal variances.
        major_score = weighted_precision * along_score**2 - probability / major
        minor_score = weighted_precision * across_score**2 - probability / minor
        scores = [
            weighted_precision * (along_score * self._sin + across_score * self._cos),
            weighted_precision * (along_score * self._cos - across_score * self._sin),
            math.exp(2 * vector[2])
            * (major_score * self._variances[0] + minor_score * self._variances[1]),
            (major_score + minor_score) / 2,
            tail - core * fraction / (1 - fraction),
            tail * (precision * (along * along_score + across * across_score) - 2),
            probability,
        ]
        gradient = np.array([score.sum() for score in scores])
        normalisation = 1 + self._matched_fraction * (odds - 1)
        gradient[-1] -= self._source_count * self._matched_fraction * odds / normalisation
        ln_likelihood = np.log(likelihood).sum() - self._source_count * math.log(normalisation)
        return float(ln_likelihood), gradient, scores

    def _compute_information(self, vector: Floats) -> Floats:
        """Estimate the Fisher information as the covariance of the sources' scores."""
        scores = np.array(
            [np.bincount(self._source, score) for score in self._evaluate_likelihood(vector)[2]]
        )
        total = scores.sum(axis=1)
        return np.einsum("ik,jk->ij", scores, scores) - np.outer(total, total) / self._source_count
