"""The posterior of one cluster in a field: its value, its mode and its moments."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import erfcx, expit, log_expit, softmax

from hmead.clusters.astrometry import compute_log_odds, compute_member_astrometry
from hmead.clusters.parameters import ClusterPrior
from hmead.clusters.parameters import Parameter as P
from hmead.clusters.photometry import MemberPhotometry
from hmead.clusters.stars import ClusterStars
from hmead.models.coeval import INTRINSIC_COLOUR_ERROR, LOG_AGE_SCALE_ERROR

_MAX_ITERATIONS = 40
_MAX_BACKTRACKS = 4
_MIN_CURVATURE_RATIO = 0.2  # Powell's damping of the BFGS update
# The profile likelihood in log age.
_MIN_AGE_STEP, _MAX_AGE_STEP = 0.04, 0.2  # dex
_MAX_AGE_STEPS = 10  # on each side of the mode
_MAX_LOG_POSTERIOR_DROP = 4.0


class Evaluation(NamedTuple):
    """The posterior at one parameter vector."""

    vector: np.ndarray
    log_posterior: float  # relative to the likelihood of the field alone
    gradient: np.ndarray
    scores: np.ndarray  # (star, parameter)
    membership: np.ndarray  # (star,) probability
    outlier: np.ndarray  # (star,) the probability, for a member, of not being on the isochrone


@dataclass(frozen=True, eq=False)
class ClusterPosterior:
    """Each star is a member or a field star, given its position and its anchor magnitude.

    Without `photometry` the likelihood is of the astrometry alone. With it, only the `candidates`
    can be members.
    """

    stars: ClusterStars
    prior: ClusterPrior
    parallax_offset_error: float  # mas
    log_field: np.ndarray  # (star,) the field's density of the same data
    photometry: MemberPhotometry | None = None
    candidates: np.ndarray | None = None  # (star,) mask
    log_outlier: np.ndarray | None = None  # (star,) an outlier's density of the photometry

    @cached_property
    def _candidate_stars(self) -> ClusterStars:
        return self.stars if self.candidates is None else self.stars[self.candidates]

    def evaluate(self, vector: np.ndarray) -> Evaluation:
        """Evaluate the log posterior and its derivatives."""
        stars, rows = (
            self._candidate_stars,
            np.s_[:] if self.candidates is None else self.candidates,
        )
        log_member, member_scores = compute_member_astrometry(
            stars, vector, self.parallax_offset_error
        )
        outlier = np.zeros(len(self.stars))
        if self.photometry is not None and self.log_outlier is not None:
            log_inlier, inlier_scores = self.photometry.compute_log_density_and_scores(
                stars, vector
            )
            log_inlier += log_expit(-vector[P.OUTLIER_LOGIT])
            log_outlier = self.log_outlier[rows] + log_expit(vector[P.OUTLIER_LOGIT])
            log_member += np.logaddexp(log_inlier, log_outlier)
            outlier[rows] = expit(log_outlier - log_inlier)
            member_scores += (1 - outlier[rows, None]) * inlier_scores
            member_scores[:, P.OUTLIER_LOGIT] = outlier[rows] - expit(vector[P.OUTLIER_LOGIT])
        log_odds, odds_gradient = compute_log_odds(self.stars, vector)
        posterior_odds = np.full(len(self.stars), -np.inf)
        posterior_odds[rows] = log_odds[rows] + log_member - self.log_field[rows]
        membership = expit(posterior_odds)
        scores = np.zeros((len(self.stars), len(vector)))
        scores[rows] = membership[rows, None] * member_scores
        scores[:, P.X : P.LOG_AGE] = (membership - expit(log_odds))[:, None] * odds_gradient
        log_likelihood = (log_expit(-log_odds) - log_expit(-posterior_odds)).sum()
        mean, width = self.prior.mean[: len(vector)], self.prior.width[: len(vector)]
        z = (vector - mean) / width
        gradient = scores.sum(0) - z / width
        return Evaluation(vector, log_likelihood - z @ z / 2, gradient, scores, membership, outlier)

    def compute_precision(self, point: Evaluation) -> np.ndarray:
        """Return the outer product of the stars' scores (Berndt et al. 1974), plus the prior's."""
        precision = point.scores.T @ point.scores
        return precision + np.diag(self.prior.width[: len(precision)] ** -2)

    def find_mode(
        self,
        start: np.ndarray,
        fixed: tuple[int, ...] = (),
        tolerance: float = 0.1,
        max_iterations: int = _MAX_ITERATIONS,
    ) -> Evaluation:
        """Maximise over all but the `fixed` parameters, by scoring with a BFGS correction."""
        size = len(start)
        low, high, max_step = (
            bound[:size] for bound in (self.prior.low, self.prior.high, self.prior.max_step)
        )
        point = self.evaluate(start.clip(low, high))
        secants: list[tuple[np.ndarray, np.ndarray]] = []
        for _ in range(max_iterations):
            vector, gradient = point.vector, point.gradient
            is_free = ~((vector <= low) & (gradient < 0) | (vector >= high) & (gradient > 0))
            is_free[[index for index in (*fixed, P.LOG_TEFF_SHIFT) if index < size]] = False
            precision = _apply_secants(self.compute_precision(point), secants[-3:])
            step = np.zeros(size)
            step[is_free] = np.linalg.solve(precision[np.ix_(is_free, is_free)], gradient[is_free])
            if step @ gradient < tolerance:
                break
            step /= max(1, np.abs(step / max_step).max())
            for _ in range(_MAX_BACKTRACKS):
                trial = self.evaluate((vector + step).clip(low, high))
                if trial.log_posterior > point.log_posterior:
                    break
                step /= 3
            else:
                if not secants:
                    break
                secants = []
                continue
            secants.append((trial.vector - vector, gradient - trial.gradient))
            gain, point = trial.log_posterior - point.log_posterior, trial
            if gain < tolerance / 10:
                break
        return point

    def compute_moments(self, mode: Evaluation) -> tuple[Evaluation, np.ndarray, np.ndarray]:
        """Return the best point, and the posterior's mean and covariance.

        Without a turn-off the posterior in age is far from normal. So it is traced on a grid, with
        a Laplace approximation to the other parameters at each age.
        """
        covariance = np.linalg.inv(
            self.compute_precision(mode) + self._hold(P.LOG_TEFF_SHIFT, 1e-5)
        )
        error = np.sqrt(covariance[P.LOG_AGE, P.LOG_AGE])
        spacing = np.clip(1.2 * error, _MIN_AGE_STEP, _MAX_AGE_STEP)
        points, best = [mode], mode
        for direction in (-1, 1):
            point, slope = mode, covariance[P.LOG_AGE] / error**2 * min(1, 2 * error / spacing)
            for _ in range(_MAX_AGE_STEPS):
                start = point.vector + direction * spacing * slope
                start[P.LOG_AGE] = point.vector[P.LOG_AGE] + direction * spacing
                if not self.prior.low[P.LOG_AGE] <= start[P.LOG_AGE] <= self.prior.high[P.LOG_AGE]:
                    break
                point, slope = self.find_mode(start, (P.LOG_AGE,), 0.3, 6), 0 * slope
                points.append(point)
                best = max(best, point, key=lambda item: item.log_posterior)
                if point.log_posterior < best.log_posterior - _MAX_LOG_POSTERIOR_DROP:
                    break
        weights = softmax([point.log_posterior for point in points])
        vectors = np.array([point.vector for point in points])
        mean = weights @ vectors
        # Each grid point stands for the ages within about half a spacing of it.
        within = self._hold(P.LOG_AGE, spacing / 2) + self._hold(P.LOG_TEFF_SHIFT, 1e-5)
        covariance = (vectors - mean).T * weights @ (vectors - mean)
        for weight, point in zip(weights, points, strict=True):
            covariance += weight * np.linalg.inv(self.compute_precision(point) + within)
        return best, *self._add_systematic_errors(best, mean, covariance)

    def _hold(self, index: int, width: float) -> np.ndarray:
        """Return the precision matrix that restricts one parameter to `width`."""
        return np.diag((np.arange(len(self.prior.mean)) == index) / width**2)

    def _add_systematic_errors(
        self, mode: Evaluation, mean: np.ndarray, covariance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add the errors of the isochrones' Teff, ages and colours, and require A ≥ 0.

        A shift in Teff mimics dust, and only details that the models lack could tell them apart.
        So it is not fitted, and the other parameters' response to its prior is added.
        """
        column = np.linalg.inv(self.compute_precision(mode))[P.LOG_TEFF_SHIFT]
        response = column / column[P.LOG_TEFF_SHIFT] * self.prior.width[P.LOG_TEFF_SHIFT]
        covariance = covariance + np.outer(response, response)
        covariance[P.LOG_AGE, P.LOG_AGE] += LOG_AGE_SCALE_ERROR**2
        covariance[P.EXTINCTION, P.EXTINCTION] += INTRINSIC_COLOUR_ERROR**2
        # The moments of a normal distribution that is truncated in one variable.
        error = np.sqrt(covariance[P.EXTINCTION, P.EXTINCTION])
        direction, z = covariance[P.EXTINCTION] / error, mean[P.EXTINCTION] / error
        hazard = np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2))
        shrinkage = hazard * (hazard + z) * np.outer(direction, direction)
        return mean + hazard * direction, covariance - shrinkage


def _apply_secants(
    precision: np.ndarray, secants: list[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Apply a damped BFGS update for each pair of a step and the fall of the gradient along it."""
    for step, change in secants:
        expected = precision @ step
        if (ratio := step @ change / (step @ expected)) < _MIN_CURVATURE_RATIO:
            change = expected + (1 - _MIN_CURVATURE_RATIO) / (1 - ratio) * (change - expected)
        precision = precision + np.outer(change, change) / (step @ change)
        precision -= np.outer(expected, expected) / (step @ expected)
    return precision
