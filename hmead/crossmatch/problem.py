"""The candidates of two sets of sources, and their marginals under a given model."""

import math
from dataclasses import dataclass

import numpy as np

from hmead.crossmatch.angles import Floats
from hmead.crossmatch.assignment import GroupedMatchGraph, Marginals, MatchGraph
from hmead.crossmatch.candidates import (
    ErrorModel,
    compute_mixture_evidence,
    find_candidates,
)
from hmead.crossmatch.clustering import Clustering
from hmead.crossmatch.density import assign_strata
from hmead.crossmatch.inputs import Sources
from hmead.crossmatch.prior import PriorEstimator, PriorOdds

_SAMPLE_SEARCH_SIGMAS = 4.2  # omits one true pair in 7,000


@dataclass(frozen=True)
class MatchOptions:
    """Validated options, with angles in radians. A value of None is estimated."""

    amplitude: float | None
    slope: float | None
    scale: float
    prior: float | None = None
    systematic: float | None = None
    radius: float | None = None
    calibrate: bool = True
    sample_size: int = 12_000  # first sources to calibrate on, unless they have many candidates


class MatchProblem:
    """The candidates of two sets of sources within one search radius, and their prior odds."""

    def __init__(
        self,
        first: Sources,
        second: Sources,
        density: Floats | None,
        model: ErrorModel,
        options: MatchOptions,
        min_radius: float = 0.0,
        sigmas: float = _SAMPLE_SEARCH_SIGMAS,
    ):
        self.first, self.second, self.options = first, second, options
        self.candidates = find_candidates(first, second, model, min_radius, sigmas)
        self.quoted_error = math.hypot(first.median_error, second.median_error)
        self._local_correction: Floats | float = 1.0
        self.prior: PriorOdds | None = None
        self.estimator: PriorEstimator | None = None
        if options.prior is not None:
            odds = options.prior / (1 - options.prior)
            self.prior = PriorOdds(np.array([odds]), odds)
        elif len(self.candidates.first):
            strata = np.zeros(len(first), np.int64)
            if density is not None:
                strata = assign_strata(density, self.candidates.first)
            self.estimator = PriorEstimator(
                first.index, second.index, strata, self.candidates, model, self.quoted_error
            )

    def build_graph(self, model: ErrorModel, clustering: Clustering) -> tuple[MatchGraph, Floats]:
        """Return the graph and each pair's ln B′, and adjust the clustering to each stratum."""
        ln_factor, correlation = compute_mixture_evidence(self.candidates, model, clustering)
        if clustering.amplitude:
            ln_factor -= np.log1p(correlation)
        i, j = self.candidates[:2]
        group, weight = self.second.group, self.second.weight
        if group is None or weight is None:
            graph = MatchGraph(i, j, ln_factor, (len(self.first), len(self.second)))
        else:
            graph = GroupedMatchGraph(i, j, ln_factor, len(self.first), group, weight)
        if self.estimator is not None:
            self._fit_contrasts(self.estimator, clustering, correlation, None)
            if clustering.amplitude and model.tail_fraction:  # the tail mimics clustering
                probability = self.solve_marginals(graph, approximate=True).probability
                self._fit_contrasts(self.estimator, clustering, correlation, probability)
        return graph, ln_factor

    def solve_marginals(
        self, graph: MatchGraph, ratio: Floats | float = 1.0, approximate: bool = False
    ) -> Marginals:
        """Solve for the prior odds unless they are given, and return the marginals under them."""
        ratio = ratio * self._local_correction
        if self.estimator is not None:
            initial = self.prior.by_stratum if self.prior else None
            self.prior = self.estimator.solve_odds(graph, ratio, initial)
        return graph.compute_marginals(self._get_pair_odds(self.prior) * ratio, approximate)

    def update_marginals(self, graph: MatchGraph, ratio: Floats, previous: Marginals) -> Marginals:
        """Return the marginals after one fixed-point step of the prior odds from `previous`."""
        prior = self.estimator.update_odds(previous) if self.estimator else self.prior
        odds = self._get_pair_odds(prior) * ratio * self._local_correction
        return graph.compute_marginals(odds, approximate=True)

    def _fit_contrasts(
        self,
        estimator: PriorEstimator,
        clustering: Clustering,
        correlation: Floats,
        probability: Floats | None,
    ) -> None:
        contrasts = estimator.fit_contrasts(clustering, probability)
        self._local_correction = 1.0
        if np.any(contrasts != 1):
            local_correlation = contrasts[estimator.pair_strata] * np.maximum(correlation, 0)
            self._local_correction = (1 + correlation) / (1 + local_correlation)

    def _get_pair_odds(self, prior: PriorOdds | None) -> Floats | float:
        assert prior is not None
        return prior.by_stratum[self.estimator.pair_strata] if self.estimator else prior.pooled
