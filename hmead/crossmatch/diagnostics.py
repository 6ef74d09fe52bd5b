"""Summaries with which to check a match against its model."""

from typing import NamedTuple

import numpy as np

from hmead.crossmatch.angles import ARCSEC, Floats
from hmead.crossmatch.candidates import ErrorModel
from hmead.crossmatch.solver import Solution

_BIN_COUNT_RANGE = (12, 40)
_ERROR_QUANTILES = np.linspace(0.01, 0.99, 50)
_RANGE_SIGMAS = 5.0


class OffsetHistogram(NamedTuple):
    """Pair counts by separation, after removing the frame offset. `edges` is in arcseconds.

    `candidates` counts all pairs, and `matches` weights them by their probability. `fitted` and
    `quoted` are the counts of true pairs that the fitted and the quoted errors predict.
    """

    edges: Floats
    candidates: Floats
    matches: Floats
    fitted: Floats
    quoted: Floats


def compute_offset_histogram(solution: Solution) -> OffsetHistogram | None:
    """Compare the candidates' offsets with the error model; None if there are no candidates.

    An ellipse counts as the circle of the same mean variance.
    """
    candidates, model = solution.candidates, solution.calibration.model
    probability = solution.marginals.probability
    match_count = probability.sum()
    if not match_count > 0:
        return None
    variance = sum(np.square(axis) for error in candidates[-2:] for axis in error[:2]) / 2  # type: ignore[index]
    quoted = np.quantile(
        np.sqrt(np.broadcast_to(variance, len(probability))),
        _ERROR_QUANTILES,
        weights=probability,
        method="inverted_cdf",
    )
    median = float(np.median(quoted))
    limit = model.compute_core_error(median) * max(_RANGE_SIGMAS, 3 * model.tail_scale)
    edges = np.linspace(0, limit, int(np.clip(np.sqrt(match_count), *_BIN_COUNT_RANGE)) + 1)

    def predict_counts(model: ErrorModel) -> Floats:
        variance = np.maximum((model.scale * quoted) ** 2 + model.systematic**2, 1e-30)
        exponent = -(edges[:, None] ** 2) / (2 * variance)
        survival = (1 - model.tail_fraction) * np.exp(exponent)
        survival += model.tail_fraction * np.exp(exponent / model.tail_scale**2)
        return -match_count * np.diff(survival.mean(axis=1))

    residuals = candidates.compute_residuals(model)
    return OffsetHistogram(
        edges=edges / ARCSEC,
        candidates=np.histogram(residuals, edges)[0].astype(float),
        matches=np.histogram(residuals, edges, weights=probability)[0],
        fitted=predict_counts(model),
        quoted=predict_counts(ErrorModel()),
    )


def compute_median_errors(solution: Solution) -> list[float]:
    """Return the median calibrated semi-major axis of each side's candidates, in arcseconds."""
    candidates, model = solution.candidates, solution.calibration.model
    if len(candidates.first) == 0:
        return []
    errors = map(model.rescale_ellipse, (candidates.error1, candidates.error2))
    return [float(np.median(np.maximum(error.major, error.minor))) / ARCSEC for error in errors]
