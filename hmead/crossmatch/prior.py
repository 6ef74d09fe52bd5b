"""The prior odds of a match, estimated from the catalogues in strata of local density.

If N sources are in both catalogues, and K chance pairs per steradian form among the sources that
are in only one, a pair's prior odds are N / 4πK. K is counted in annuli around the sources, so it
needs no sky area and holds for any footprints. N and K depend on the match probabilities, which
depend on the odds, so the odds are the root of a fixed-point equation.
"""

import math
from typing import NamedTuple

import numpy as np

from hmead.crossmatch.angles import ARCSEC, Floats, Indices, compute_annulus_areas
from hmead.crossmatch.assignment import Marginals, MatchGraph
from hmead.crossmatch.candidates import Candidates, ErrorModel, compute_offsets
from hmead.crossmatch.clustering import Clustering
from hmead.crossmatch.search import Pairs, ZoneIndex, find_neighbour_radius, sample_neighbours

_MAX_QUERY_COUNT = 20_000  # per stratum
_PAIR_COUNT_RANGE = (300, 8000)  # the target number of chance pairs per stratum
_PAIRS_PER_SOURCE = 3
_MAX_PAIR_FRACTION = 0.05  # of all possible pairs, so that the annulus is small beside the field
_MAX_PAIR_COUNT = 200_000
_DEFAULT_RADIUS = 60 * ARCSEC  # for catalogues with too few rows to show their density
_ANNULUS_RATIO = 4  # the largest ratio of the outer to the inner radius
_BIN_COUNT = 24
_LN_CONTRASTS, _LN_CONTRAST_SIGMA = np.linspace(-6, 4, 201), 1.5  # a grid, and the prior's width
# In ln odds: the last step of the first iteration, and of a secant iteration, which leaves an
# error several times smaller than itself.
_TOLERANCE, _SECANT_TOLERANCE = 0.005, 0.1
_MAX_ITERATIONS = 40


class PriorOdds(NamedTuple):
    """The prior odds in each stratum, and those of all strata pooled."""

    by_stratum: Floats
    pooled: float


class _Stratum:
    """The chance pairs around a sample of one stratum's sources.

    Their density is measured in a profile that starts just outside the errors' core. The fraction
    of them in which both sources are unmatched is measured outside the errors' tail.
    """

    def __init__(
        self,
        first: ZoneIndex,
        second: ZoneIndex,
        members: Indices,
        active_count: int,
        model: ErrorModel,
        quoted_error: float,
    ):
        core_radius, tail_radius = model.compute_chance_radii(quoted_error)
        queries = np.ascontiguousarray(members[:: max(1, active_count // _MAX_QUERY_COUNT)])
        target = np.clip(_PAIRS_PER_SOURCE * active_count, *_PAIR_COUNT_RANGE)
        target = min(target, _MAX_PAIR_FRACTION * len(queries) * (len(second.ra) - 1))
        radius = min(max(2 * core_radius, _DEFAULT_RADIUS), np.pi)
        if target >= 1:
            count = target / len(queries)
            radius = find_neighbour_radius(first, queries, second, 2 * core_radius, count)
        inner_radius = np.clip(core_radius, radius / _ANNULUS_RATIO, radius / 2)
        self.edges = np.linspace(inner_radius, radius, _BIN_COUNT + 1)
        outer_radius = min(max(radius, 1.5 * tail_radius), np.pi)
        self.outer_range = np.clip(tail_radius, inner_radius, outer_radius / 1.5), outer_radius

        search_radius = outer_radius + math.hypot(model.east, model.north)
        (i, j, separation), queries = sample_neighbours(
            first, queries, second, search_radius, _MAX_PAIR_COUNT
        )
        positions = first.ra[i], first.dec[i], second.ra[j], second.dec[j]
        east, north = compute_offsets(*positions, separation)
        separation = np.hypot(east - model.east, north - model.north)
        self.queries, self.sampling_factor = queries, len(members) / len(queries)
        self.counts = np.histogram(separation, self.edges)[0]
        is_outer = (separation > self.outer_range[0]) & (separation <= outer_radius)
        self.outer_pairs = Pairs(i[is_outer], j[is_outer], separation[is_outer])
        self.areas = compute_annulus_areas(self.edges)
        self.profile, self._outer_to_profile = np.ones(_BIN_COUNT), 0.0
        self.select_candidates(np.empty(0, np.int64), np.empty(0))

    def select_candidates(self, indices: Indices, residuals: Floats) -> None:
        """Record the candidates of `queries`, whose true pairs must not count as chance pairs."""
        bins = np.searchsorted(self.edges, residuals) - 1
        in_profile = (bins >= 0) & (bins < _BIN_COUNT)
        self._binned, self._bins = indices[in_profile], bins[in_profile]
        self._outer = indices[
            (residuals > self.outer_range[0]) & (residuals <= self.outer_range[1])
        ]

    def count_chance_pairs(self, probability: Floats | None) -> Floats:
        if probability is None:
            return self.counts.astype(float)
        return self.counts - np.bincount(self._bins, probability[self._binned], _BIN_COUNT)

    def fit_contrast(self, clustering: Clustering, probability: Floats | None, free: bool) -> float:
        """Set the profile to 1 + c w(θ), and return c: its posterior mode if `free`, or else 1."""
        correlation = clustering.compute_correlation((self.edges[1:] + self.edges[:-1]) / 2)
        contrast = 1.0
        if free:
            expected = self.areas * (
                1 + np.outer(np.exp(_LN_CONTRASTS), np.maximum(correlation, 0))
            )
            fractions = expected / expected.sum(axis=1, keepdims=True)
            counts = np.maximum(self.count_chance_pairs(probability), 0)
            ln_prior = -((_LN_CONTRASTS / _LN_CONTRAST_SIGMA) ** 2) / 2
            contrast = math.exp(_LN_CONTRASTS[np.argmax(np.log(fractions) @ counts + ln_prior)])
        self.profile = 1 + contrast * np.maximum(correlation, 0)
        edges = np.linspace(*self.outer_range, _BIN_COUNT + 1)
        correlation = clustering.compute_correlation((edges[1:] + edges[:-1]) / 2)
        outer_volume = compute_annulus_areas(edges) @ (1 + contrast * np.maximum(correlation, 0))
        self._outer_to_profile = float(self.areas @ self.profile / outer_volume)
        return contrast

    def compute_chance_density(self, unmatched_count: float) -> float:
        """Return K for this many unmatched pairs in the profile, plus a half (Jeffreys prior)."""
        return self.sampling_factor * (unmatched_count + 0.5) / float(self.areas @ self.profile)

    def count_unmatched_pairs(self, marginals: Marginals) -> float:
        """Return the expected number of pairs in the profile that join two unmatched sources."""
        i, j, _ = self.outer_pairs
        unmatched = np.sum(marginals.unmatched1[i] * marginals.unmatched2[j])
        outer_count = len(i) - marginals.probability[self._outer].sum()
        count = max(self.count_chance_pairs(marginals.probability).sum(), 0)
        inner_estimate = count * unmatched / max(outer_count, unmatched, 1e-9)
        # Blending removes close pairs from the profile, so the outer annulus is a lower limit.
        return float(max(inner_estimate, unmatched * self._outer_to_profile))


class PriorEstimator:
    """The chance pairs of two catalogues, from which the prior odds follow.

    Parameters
    ----------
    first, second : ZoneIndex
    labels : ndarray, shape (first_count,)
        The stratum of each first source, from 0.
    candidates : Candidates
    model : ErrorModel
    quoted_error : float
        The median quoted error of a pair, in radians.
    """

    def __init__(
        self,
        first: ZoneIndex,
        second: ZoneIndex,
        labels: Indices,
        candidates: Candidates,
        model: ErrorModel,
        quoted_error: float,
    ):
        self.pair_strata = labels[candidates.first]
        is_active = np.zeros(len(labels), bool)
        is_active[candidates.first] = True
        self._active_counts = np.bincount(labels[is_active], minlength=labels.max() + 1)
        self._strata = [
            _Stratum(first, second, np.flatnonzero(labels == label), count, model, quoted_error)
            for label, count in enumerate(self._active_counts.tolist())
        ]
        is_query = np.zeros(len(labels), bool)
        for stratum in self._strata:
            is_query[stratum.queries] = True
        residuals = candidates.compute_residuals(model)
        min_radius = min(stratum.edges[0] for stratum in self._strata)
        wide = np.flatnonzero((residuals > min_radius) & is_query[candidates.first])
        for label, stratum in enumerate(self._strata):
            indices = wide[self.pair_strata[wide] == label]
            stratum.select_candidates(indices, residuals[indices])

    def fit_contrasts(self, clustering: Clustering, probability: Floats | None) -> Floats:
        """Return c for each stratum, whose chance pairs follow 1 + c w(θ).

        Close companions are a smaller fraction of the neighbours in a dense region than in a
        sparse one. Later estimates of the odds use this profile.
        """
        free = bool(clustering.amplitude) and len(self._strata) > 1
        return np.array([item.fit_contrast(clustering, probability, free) for item in self._strata])

    def update_odds(self, marginals: Marginals) -> PriorOdds:
        """Return the odds that `marginals` imply: one step of the fixed-point iteration."""
        matches = np.bincount(self.pair_strata, marginals.probability, len(self._strata))
        counts = [stratum.count_unmatched_pairs(marginals) for stratum in self._strata]
        return self._compute_odds(matches, np.array(counts))

    def solve_odds(
        self, graph: MatchGraph, ratio: Floats | float, initial_odds: Floats | None
    ) -> PriorOdds:
        """Find the fixed point by a bracketed secant method, in all strata at once.

        `ratio` multiplies each pair's odds.
        """
        counts = np.array([stratum.counts.sum() for stratum in self._strata], float)
        low = np.log(self._compute_odds(0 * counts, counts).by_stratum)
        high = np.log(self._compute_odds(self._active_counts, 0 * counts).by_stratum)
        if initial_odds is None:
            # As if two thirds of the sources with a candidate were matched.
            initial_odds = self._compute_odds(self._active_counts * 2 / 3, counts / 9).by_stratum
        ln_odds = np.clip(np.log(initial_odds), low, high)
        slope, step, previous = np.full(len(low), -1.0), np.zeros(len(low)), np.zeros(len(low))
        for iteration in range(_MAX_ITERATIONS):
            pair_odds = np.exp(ln_odds)[self.pair_strata] * ratio
            odds = self.update_odds(graph.compute_marginals(pair_odds, approximate=True))
            residual = np.log(odds.by_stratum) - ln_odds
            has_moved = np.abs(step) > _TOLERANCE
            slope[has_moved] = (residual - previous)[has_moved] / step[has_moved]
            low, high = np.where(residual > 0, ln_odds, low), np.where(residual > 0, high, ln_odds)
            step = -residual / np.minimum(slope, -1e-9)
            is_bracketed = (low <= ln_odds + step) & (ln_odds + step <= high)
            step = np.where(is_bracketed, step, (low + high) / 2 - ln_odds)
            ln_odds, previous = ln_odds + step, residual
            if np.abs(step).max() < (_SECANT_TOLERANCE if iteration else _TOLERANCE):
                break
        return PriorOdds(np.exp(ln_odds), odds.pooled)

    def _compute_odds(self, matches: Floats | Indices, unmatched_counts: Floats) -> PriorOdds:
        # Half a count each keeps the odds finite when none or all of the sources are matched.
        chance = (
            4
            * np.pi
            * np.array(
                [
                    stratum.compute_chance_density(count)
                    for stratum, count in zip(self._strata, unmatched_counts, strict=True)
                ]
            )
        )
        return PriorOdds((matches + 0.5) / chance, float(np.sum(matches + 0.5) / chance.sum()))
