"""Matching two sets of sources: calibration on a sample, then probabilities for all pairs."""

from typing import NamedTuple

import numpy as np

from hmead.crossmatch.angles import Ellipse, Floats
from hmead.crossmatch.assignment import Marginals, MatchGraph
from hmead.crossmatch.calibrator import Calibration, Calibrator, create_neutral_calibration
from hmead.crossmatch.candidates import (
    SEARCH_SIGMAS,
    Candidates,
)
from hmead.crossmatch.density import partition_sky
from hmead.crossmatch.inputs import Sources
from hmead.crossmatch.magnitude_prior import (
    FOLD_COUNT,
    gather_features,
)
from hmead.crossmatch.prior import PriorOdds
from hmead.crossmatch.problem import MatchOptions, MatchProblem


class Solution(NamedTuple):
    """The candidates of two sets of sources, and their probabilities.

    `graph` and `prior` are None if there are no candidates.
    """

    candidates: Candidates
    ln_factor: Floats
    ln_magnitude_ratio: Floats
    marginals: Marginals
    calibration: Calibration
    graph: MatchGraph | None
    prior: PriorOdds | None


def solve_match(first: Sources, second: Sources, options: MatchOptions) -> Solution:
    """Calibrate the model, and compute every candidate's probability.

    It is fastest when `first` is the smaller. Only `second` may hold merged hypotheses.
    """
    calibration = create_neutral_calibration(options)
    calibration.has_features = bool(first.features or second.features)
    if not (first and second):
        return _create_empty_solution(first, second, calibration)
    density = None
    if options.calibrate or calibration.has_features:
        sky = partition_sky(first.index, second.index)
        Calibrator(first, second, sky, options, calibration).fit_calibration()
        density = sky.density if calibration.follows_density else None
        del sky

    problem = MatchProblem(
        first, second, density, calibration.model, options, options.radius or 0.0, SEARCH_SIGMAS
    )
    candidates = problem.candidates
    if len(candidates.first) == 0:
        return _create_empty_solution(first, second, calibration)
    graph, ln_factor = problem.build_graph(calibration.model, calibration.clustering)
    ln_ratio, ratio = np.zeros(len(ln_factor)), np.ones(())
    if calibration.magnitude_prior is not None:
        features = gather_features(first, second, candidates.first, candidates.second)
        folds = candidates.first % FOLD_COUNT
        ln_ratio = calibration.magnitude_prior.compute_ln_ratio(features, folds)
        ratio = np.exp(ln_ratio)
    marginals = problem.solve_marginals(graph, ratio)
    return Solution(candidates, ln_factor, ln_ratio, marginals, calibration, graph, problem.prior)


def _create_empty_solution(first: Sources, second: Sources, calibration: Calibration) -> Solution:
    indices, values = np.empty(0, np.int64), np.empty(0)
    error = Ellipse(values, values, values)
    candidates = Candidates(indices, indices, values, values, values, error, error)
    unmatched2 = np.ones(len(second)) if second.weight is None else second.weight
    marginals = Marginals(values, np.ones(len(first)), unmatched2)
    return Solution(candidates, values, values, marginals, calibration, None, None)
