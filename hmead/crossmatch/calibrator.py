"""Estimating the errors, the clustering and the magnitude prior on a sample of the sky."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from hmead.crossmatch.angles import ARCSEC, Floats, Indices
from hmead.crossmatch.assignment import Marginals
from hmead.crossmatch.candidates import (
    SEARCH_SIGMAS,
    Candidates,
    ErrorModel,
    find_candidates,
)
from hmead.crossmatch.clustering import SLOPE, Clustering
from hmead.crossmatch.density import SkyPartition
from hmead.crossmatch.error_fit import MIN_SCALE, ErrorFit, OffsetLikelihood, find_offset_peak
from hmead.crossmatch.inputs import Sources
from hmead.crossmatch.magnitude_prior import (
    FOLD_COUNT,
    MagnitudePrior,
    learn_magnitude_prior,
)
from hmead.crossmatch.pair_counts import CorrelationFit, PairCounts
from hmead.crossmatch.problem import MatchOptions, MatchProblem
from hmead.crossmatch.search import find_neighbours
from hmead.parallel.blas import limit_blas_threads

# The largest frame offset is the larger of an angle and a multiple of the median error. Larger
# shifts are how users measure the false-match rate, so they must not be undone.
MAX_OFFSET, MAX_OFFSET_SIGMAS = 5 * ARCSEC, 3.0

_PEAK_RADIUS, _PEAK_RADIUS_SIGMAS = 8 * ARCSEC, 12.0
_MIN_SAMPLE_SIZE = 2000
_SAMPLE_PAIR_BUDGET = 60_000
_PATCH_COUNT = 16
_PROBE_COUNT = 500
_INITIAL_TAIL = {"tail_fraction": 0.03, "tail_scale": 3.0}
_MIN_TAIL_MATCH_COUNT = 30
_MIN_ERROR_RANGE = 1.3  # of quoted errors, 90th over 10th percentile, to fit a systematic error
# The gain in log likelihood that keeps the tail (two parameters) and the systematic error (one).
_MIN_TAIL_GAIN, _MIN_SYSTEMATIC_GAIN = 4.0, 3.0
# w(θ) omits higher-order correlations, which change the number of close pairs of unmatched
# sources by up to about half. True pairs must be these multiples of that number for the tail to
# be detected, and for the core's width to be measured.
_MIN_TAIL_RATIO, _MIN_CORE_RATIO = 0.5, 2.5
_MIN_UNCLUSTERED_RATIO = 0.2  # several times the sampling error of the chance pairs' density
_MAX_ITERATIONS = 8
_CONVERGENCE_SIGMAS = 0.5  # the largest change of a parameter, in standard errors


@dataclass
class Calibration:
    """The model used for a match. `model_errors` has the standard error of each fitted field."""

    model: ErrorModel
    clustering: Clustering
    model_errors: dict[str, float] = field(default_factory=dict)
    correlation: CorrelationFit | None = None
    follows_density: bool = False
    has_features: bool = False
    magnitude_prior: MagnitudePrior | None = None


def create_neutral_calibration(options: MatchOptions) -> Calibration:
    """Return the quoted errors and the given clustering, or none."""
    slope = SLOPE if options.slope is None else options.slope
    clustering = Clustering(*map(np.asarray, (options.amplitude or 0.0, slope, options.scale)))
    return Calibration(ErrorModel(systematic=options.systematic or 0.0), clustering)


class Calibrator:
    """Fits `calibration` in place, on patches of sky that hold a bounded number of sources."""

    def __init__(
        self,
        first: Sources,
        second: Sources,
        sky: SkyPartition,
        options: MatchOptions,
        calibration: Calibration,
    ):
        self.options = replace(options, prior=None)  # a wrong given prior would bias the fit
        self.calibration, self.all_second = calibration, second
        quoted_error = math.hypot(first.median_error, second.median_error)
        self.initial_error = calibration.model.compute_core_error(quoted_error)
        self.peak_radius = min(max(_PEAK_RADIUS, _PEAK_RADIUS_SIGMAS * self.initial_error), np.pi)
        self.indices, second_indices = _select_sample(
            first, second, sky, self.peak_radius, options.sample_size
        )
        self.first, self.second = (
            first.select_rows(self.indices),
            second.select_rows(second_indices),
        )
        self.mean_density = sky.mean_density2
        self.rank, self.density = sky.rank1[self.indices], sky.density[self.indices]
        self.quoted_error = math.hypot(self.first.median_error, self.second.median_error)

    @limit_blas_threads()  # the matrices are small, so further threads would only spin
    def fit_calibration(self) -> None:
        """Fit the positional model, then the magnitude prior under it."""
        if self.options.calibrate:
            self.calibration.follows_density = True
            self._fit_positions()
        if self.calibration.has_features:
            self._fit_magnitudes()

    def _fit_positions(self) -> None:
        """Alternate between the probabilities, the clustering and the error model."""
        calibration = self.calibration
        free = self._initialise_error_model()
        model = calibration.model
        min_separation = model.compute_chance_radii(self.quoted_error)[0] / 2
        counts = PairCounts(
            self.first, self.all_second, self.rank, model, min_separation, self.mean_density
        )
        self._fit_clustering(counts, None)
        problem, search_error = None, 0.0
        for iteration in range(_MAX_ITERATIONS if free else 0):
            model = calibration.model
            error = model.compute_core_error(self.quoted_error)
            if problem is None or not 0.5 < error * model.tail_scale / search_error < 1.3:
                problem = MatchProblem(self.first, self.second, self.density, model, self.options)
                search_error = error * model.tail_scale
            candidates = problem.candidates
            if len(candidates.first) == 0:
                break
            graph, _ = problem.build_graph(model, calibration.clustering)
            marginals = problem.solve_marginals(graph, approximate=True)
            likelihood = OffsetLikelihood(candidates, marginals, model, error)
            fit = likelihood.fit_model(model, free)
            if iteration == 1:
                if self._is_confused(candidates, marginals, in_tail=False):
                    self._keep_quoted_errors(fit)
                    self._fit_clustering(counts, None)
                    break
                is_confused = self._is_confused(candidates, marginals, in_tail=True)
                fit = self._drop_insignificant_terms(likelihood, fit, is_confused)
                free = set(fit.errors)
            calibration.model, calibration.model_errors = fit.model, fit.errors
            self._fit_clustering(counts, (candidates, marginals.probability))
            if iteration > 0 and all(
                abs(getattr(fit.model, name) - getattr(model, name)) <= _CONVERGENCE_SIGMAS * sigma
                for name, sigma in fit.errors.items()
            ):
                break

    def _initialise_error_model(self) -> set[str]:
        """Start the model at the peak of the offsets, and return the fields that can be fitted."""
        model = self.calibration.model
        pairs = find_candidates(self.first, self.second, model, self.peak_radius)
        max_offset = max(MAX_OFFSET, MAX_OFFSET_SIGMAS * self.initial_error)
        peak = find_offset_peak(
            pairs, self.peak_radius, max_offset, self.initial_error / 2, len(self.first)
        )
        if peak is None:
            return set()
        free, model = {"east", "north"}, replace(model, east=peak.east, north=peak.north)
        if self.quoted_error > 0:
            excess = math.sqrt(max(peak.width**2 - model.systematic**2, 0))
            model = replace(model, scale=max(excess / self.quoted_error, MIN_SCALE))
            free.add("scale")
            # With uniform quoted errors, a systematic error is indistinguishable from a scale.
            quoted = np.hypot(pairs.error1.major, pairs.error2.major)
            low, high = np.quantile(quoted, [0.1, 0.9])
            if self.options.systematic is None and high > _MIN_ERROR_RANGE * low:
                free.add("systematic")
                if model.scale > 1:
                    systematic = math.sqrt(peak.width**2 - self.quoted_error**2)
                    model = replace(model, scale=1.0, systematic=systematic)
        if peak.pair_count >= _MIN_TAIL_MATCH_COUNT:
            model = replace(model, **_INITIAL_TAIL)
            free |= set(_INITIAL_TAIL)
        self.calibration.model = model
        return free

    def _is_confused(self, candidates: Candidates, marginals: Marginals, in_tail: bool) -> bool:
        """Return whether the core, or the tail, has too few true pairs to tell from chance ones."""
        model = self.calibration.model
        sigma = model.compute_core_error(self.quoted_error)
        radii, fraction, ratio = (0.0, 3 * sigma), 1 - model.tail_fraction, _MIN_CORE_RATIO
        if in_tail:
            radii = model.compute_chance_radii(self.quoted_error)
            sigma, fraction, ratio = sigma * model.tail_scale, model.tail_fraction, _MIN_TAIL_RATIO
        enclosed = -np.diff(np.exp(-np.square(radii) / (2 * sigma**2)))[0]
        true_count = fraction * enclosed * marginals.probability.sum()

        residuals = candidates.compute_residuals(model)
        in_range = (residuals > radii[0]) & (residuals < radii[1])
        correlation = self.calibration.clustering.compute_correlation(residuals[in_range])
        unmatched = marginals.unmatched1[candidates.first] * marginals.unmatched2[candidates.second]
        both_unmatched = unmatched[in_range] / np.maximum(1 - marginals.probability[in_range], 1e-9)
        weights = (ratio * correlation + _MIN_UNCLUSTERED_RATIO) / (1 + correlation)
        return bool(true_count < np.sum(both_unmatched * weights))

    def _keep_quoted_errors(self, fit: ErrorFit) -> None:
        """Adopt only the frame offset, which clustered pairs share with true ones."""
        self.calibration.follows_density = False
        neutral = create_neutral_calibration(self.options).model
        self.calibration.model = replace(neutral, east=fit.model.east, north=fit.model.north)
        self.calibration.model_errors = {name: fit.errors[name] for name in ("east", "north")}

    def _drop_insignificant_terms(
        self, likelihood: OffsetLikelihood, fit: ErrorFit, is_tail_confused: bool
    ) -> ErrorFit:
        """Remove the tail and the systematic error unless likelihood-ratio tests support them."""
        for neutral, min_gain in (
            (
                {"tail_fraction": 0.0, "tail_scale": 1.0},
                np.inf if is_tail_confused else _MIN_TAIL_GAIN,
            ),
            ({"systematic": 0.0}, _MIN_SYSTEMATIC_GAIN),
        ):
            if neutral.keys() <= fit.errors.keys():
                start = replace(fit.model, **neutral)
                simpler = likelihood.fit_model(start, fit.errors.keys() - neutral.keys())
                if fit.ln_likelihood - simpler.ln_likelihood < min_gain:
                    fit = simpler
        return fit

    def _fit_clustering(
        self, counts: PairCounts, true_pairs: tuple[Candidates, Floats] | None
    ) -> None:
        """Measure w(θ), and adopt it unless the amplitude is given."""
        calibration, options = self.calibration, self.options
        # Once there are probabilities, the tail's true pairs are subtracted instead of avoided.
        core_radius, tail_radius = calibration.model.compute_chance_radii(self.quoted_error)
        min_separation = core_radius if true_pairs else tail_radius
        slope = options.slope if options.amplitude is None else None
        fit = counts.fit_power_law(true_pairs, min_separation, slope, options.scale)
        calibration.correlation = fit
        if options.amplitude is None:
            calibration.clustering = create_neutral_calibration(options).clustering
            if fit is not None and fit.is_significant:
                measured = replace(
                    calibration.clustering,
                    amplitude=np.asarray(fit.amplitude),
                    slope=np.asarray(fit.slope),
                )
                if measured.constraint < 1:
                    calibration.clustering = measured

    def _fit_magnitudes(self) -> None:
        model, clustering = self.calibration.model, self.calibration.clustering
        density = self.density if self.calibration.follows_density else None
        problem = MatchProblem(self.first, self.second, density, model, self.options)
        if len(problem.candidates.first) == 0:
            return
        graph, _ = problem.build_graph(model, clustering)
        self.calibration.magnitude_prior = learn_magnitude_prior(
            self.first,
            self.second,
            problem.candidates,
            folds=self.indices % FOLD_COUNT,
            marginals=problem.solve_marginals(graph, approximate=True),
            update_marginals=lambda *args: problem.update_marginals(graph, *args),
            min_separation=SEARCH_SIGMAS * model.compute_core_error(self.quoted_error)
            + math.hypot(model.east, model.north),
        )


def _select_sample(
    first: Sources, second: Sources, sky: SkyPartition, radius: float, max_size: int
) -> tuple[Indices, Indices]:
    """Select evenly spaced runs of the Morton curve, with a bounded number of pairs in `radius`."""
    everything = np.arange(len(first)), np.arange(len(second))
    probes = np.ascontiguousarray(everything[0][:: max(1, len(first) // _PROBE_COUNT)])
    pairs = find_neighbours(first.index, probes, second.index, radius, _SAMPLE_PAIR_BUDGET)
    pairs_per_source = (len(pairs.first) if pairs else _SAMPLE_PAIR_BUDGET) / len(probes)
    if pairs_per_source == 0:
        return everything
    # Only the first sources near the second catalogue are informative.
    overlap = len(np.unique(pairs.first)) / len(probes) if pairs else 1.0
    affordable_size = _SAMPLE_PAIR_BUDGET * overlap / pairs_per_source
    size = np.clip(affordable_size, _MIN_SAMPLE_SIZE, max_size) / overlap
    if 1.5 * size > len(first):
        return everything
    ranks = np.sort(sky.rank1)
    starts = ((np.arange(_PATCH_COUNT) + 0.5) * len(first) - size / 2) / _PATCH_COUNT
    is_selected = np.zeros(len(first) + len(second), bool)
    for start in starts:
        is_selected[ranks[int(start)] : ranks[int(start + size / _PATCH_COUNT)]] = True
    sample = np.flatnonzero(is_selected[sky.rank1]), np.flatnonzero(is_selected[sky.rank2])
    return sample if len(sample[1]) else everything
