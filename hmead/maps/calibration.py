"""Nuisance parameters that the sightlines of one tile have in common.

A sightline's parameters are ``projection @ common + local``. The common part has the prior
variance 1 − f and the local part f, so their sum keeps the prior of a single fit. The fraction f is
inferred. Each sightline's log likelihood is a quadratic in its parameters, from
`linearise_posterior`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from hmead.inference.laplace import (
    LaplaceApproximation,
    clip_step,
    evaluate_at,
    finish_approximation,
    fit_laplace_approximation,
    linearise_posterior,
    select_density_model,
    start_approximation,
)
from hmead.inference.likelihood import Likelihood
from hmead.inference.systematics import SystematicsModel
from hmead.models.grid import StellarGrid
from hmead.parallel.scheduler import Job
from hmead.priors.model_offsets import build_offset_basis

_LOCAL_FRACTIONS = (0.0, 0.01, 0.03, 0.1, 0.3, 1.0)
_MIN_LOG_BAYES_FACTOR = 3.0  # for a larger local fraction over a smaller one
_OUTLIER_LOG_BAYES_FACTOR = 10.0  # above which a sightline is calibrated independently
_MIN_INLIER_FRACTION = 0.7  # below which the quadratic does not describe a sightline
_MAX_ITERATIONS = 6
_DECREMENT_TOLERANCE = 0.4  # squared Newton decrement per parameter
# The foreground is the dust in front of this fraction of the stars. Its prior width is relative to
# the extinction of the smooth disc.
_FOREGROUND_STAR_FRACTION, _FOREGROUND_RELATIVE_ERROR = 0.03, 0.5
_PSEUDOINVERSE_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Calibration:
    """The Gaussian posterior of a tile's common nuisance parameters.

    They are those of `SystematicsModel` for `bands`, with a parallax offset.
    """

    bands: tuple[str, ...]
    mean: np.ndarray  # (parameter,)
    covariance: np.ndarray  # (parameter, parameter)
    local_fraction: float  # of the prior variance, by which the sightlines differ

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Calibration:
        """Invert `to_dict`."""
        mean, covariance = np.array(values["mean"]), np.array(values["covariance"])
        return cls(tuple(values["bands"]), mean, covariance, values["local_fraction"])


class Quadratic(NamedTuple):
    """The log likelihood ``linear @ x - x @ curvature @ x / 2``."""

    linear: np.ndarray
    curvature: np.ndarray

    def shift_origin(self, origin: np.ndarray) -> Quadratic:
        """Return the quadratic in ``x - origin``, without its constant."""
        return Quadratic(self.linear - self.curvature @ origin, self.curvature)

    def compute_posterior_covariance(self, prior: np.ndarray) -> np.ndarray:
        """Return the covariance of x under a normal prior, whose covariance may be singular."""
        return np.linalg.solve(np.eye(len(prior)) + prior @ self.curvature, prior)

    def compute_log_evidence(self, prior: np.ndarray) -> float:
        """Return the log of the likelihood's mean under a zero-mean normal prior."""
        _, log_determinant = np.linalg.slogdet(np.eye(len(prior)) + prior @ self.curvature)
        gain = self.linear @ self.compute_posterior_covariance(prior) @ self.linear
        return float(gain - log_determinant) / 2

    def convolve(self, covariance: np.ndarray) -> Quadratic:
        """Return the likelihood of x, with zero-mean normal noise on x marginalised."""
        matrix = np.eye(len(covariance)) + self.curvature @ covariance
        return Quadratic(*(np.linalg.solve(matrix, term) for term in self))


def build_projection(systematics: SystematicsModel, grid: StellarGrid) -> np.ndarray:
    """Return the matrix from the parameters for the bands of `grid` to those of `systematics`.

    Both then give the same offsets in magnitudes, in the bands of `systematics`.
    """
    rows = [grid.bands.index(band) for band in systematics.grid.bands]
    inverse = np.linalg.pinv(systematics.offset_basis, _PSEUDOINVERSE_TOLERANCE)
    offsets = inverse @ build_offset_basis(systematics.settings.priors, grid)[:, rows]
    # The law's prior depends on the set of bands, so its block can exceed the unit prior width.
    left, singular_values, right = np.linalg.svd(offsets, full_matrices=False)
    offsets = left * np.minimum(singular_values, 1)[:, None] @ right
    parallax = np.ones((int(systematics.parallax_offset_error > 0), 1))
    return block_diag(*offsets, np.eye(len(systematics.settings.infer)), parallax, 1.0)


def _compute_local_covariance(projection: np.ndarray, local_fraction: float) -> np.ndarray:
    return np.eye(len(projection)) - (1 - local_fraction) * projection @ projection.T


def _expand_likelihood(
    laplace: LaplaceApproximation,
) -> Job[tuple[LaplaceApproximation, Quadratic]]:
    """Return the approximation with its Jacobian, and the likelihood of its nuisance parameters."""
    laplace, curvature, gradient = yield from linearise_posterior(laplace)
    linear = gradient + curvature @ laplace.likelihood.nuisance_parameters
    return laplace, Quadratic(linear, curvature - np.eye(len(gradient)))


def _is_regular(laplace: LaplaceApproximation) -> bool:
    """Return whether most stars are inliers, and the smooth stellar density describes them."""
    field, posterior = laplace.likelihood.field, laplace.posterior
    if posterior.compute_star_counts(laplace.mode).sum() < _MIN_INLIER_FRACTION * len(field):
        return False
    has_free_density = field.settings.selection and field.settings.priors.density_freedom > 0
    return not has_free_density or select_density_model(laplace) is laplace


def combine_likelihoods(
    quadratics: Sequence[Quadratic], projections: Sequence[np.ndarray], foreground: np.ndarray
) -> tuple[float, Quadratic]:
    """Return the local fraction with the best evidence, and the common parameters' likelihood.

    The likelihood is that of their sum with a multiple of `foreground`, of unit prior variance.
    """
    best_evidence, best = -np.inf, (0.0, quadratics[0])
    for fraction in _LOCAL_FRACTIONS:
        evidence, linear, curvature = 0.0, [], []
        for quadratic, projection in zip(quadratics, projections, strict=True):
            local_covariance = _compute_local_covariance(projection, fraction)
            evidence += quadratic.compute_log_evidence(local_covariance)
            marginal = quadratic.convolve(local_covariance)
            linear.append(marginal.linear @ projection)
            curvature.append(projection.T @ marginal.curvature @ projection)
        total = Quadratic(np.sum(linear, 0), np.sum(curvature, 0))
        evidence += total.compute_log_evidence(_build_common_prior(fraction, foreground))
        if evidence > best_evidence + _MIN_LOG_BAYES_FACTOR:
            best_evidence, best = evidence, (fraction, total)
    return best


def _build_common_prior(local_fraction: float, foreground: np.ndarray) -> np.ndarray:
    return (1 - local_fraction) * np.eye(len(foreground)) + np.outer(foreground, foreground)


def _compute_foreground_offset(
    laplaces: Sequence[LaplaceApproximation], grid: StellarGrid, size: int
) -> np.ndarray:
    """Return the common parameters that mimic one standard deviation of foreground dust.

    Each sightline's prior on that dust constrains the zero points. Neighbours have much the same
    foreground, so without this term the constraint would count once per sightline.
    """
    counts = np.sum([x.posterior.compute_star_counts(x.mode) for x in laplaces], 0).cumsum()
    index = np.searchsorted(counts, _FOREGROUND_STAR_FRACTION * counts[-1])
    field = laplaces[0].likelihood.field
    bins = field.likelihood_grid
    extinction = bins.sightline.compute_disc_extinction(bins.centres)[index]
    basis = build_offset_basis(field.settings.priors, grid)[0]
    zero_points = np.linalg.pinv(basis, _PSEUDOINVERSE_TOLERANCE) @ grid.slope.mean(0)
    padded = np.pad(zero_points, (0, size - len(zero_points)))
    return _FOREGROUND_RELATIVE_ERROR * extinction * padded


def calibrate_sightlines(
    likelihoods: Sequence[Likelihood], grid: StellarGrid
) -> Job[Calibration | None]:
    """Fit the common parameters for the bands of `grid`, by Newton's method on `likelihoods`.

    The search starts at the first sightline's own mode. Returns None if no sightline is regular.
    """
    first = yield from fit_laplace_approximation(likelihoods[0], lambda *_: None)
    start = first.likelihood.nuisance_parameters @ build_projection(
        likelihoods[0].systematics, grid
    )
    laplaces = []
    for likelihood in likelihoods:
        parameters = build_projection(likelihood.systematics, grid) @ start
        laplace = yield from start_approximation(
            replace(likelihood, nuisance_parameters=parameters)
        )
        if _is_regular(laplace):
            laplaces.append(laplace)
    if not laplaces:
        return None
    projections = [build_projection(each.likelihood.systematics, grid) for each in laplaces]
    foreground = _compute_foreground_offset(laplaces, grid, len(start))

    for iteration in count(1):
        quadratics, steps, decrement = [], [], 0.0
        for index, laplace in enumerate(laplaces):
            laplaces[index], quadratic = yield from _expand_likelihood(laplace)
            quadratics.append(quadratic)
        fraction, total = combine_likelihoods(quadratics, projections, foreground)
        prior = _build_common_prior(fraction, foreground)
        mode = total.compute_posterior_covariance(prior) @ total.linear
        for laplace, quadratic, projection in zip(laplaces, quadratics, projections, strict=True):
            local_covariance = _compute_local_covariance(projection, fraction)
            target = _find_local_mode(quadratic, projection @ mode, local_covariance)
            steps.append(target - laplace.likelihood.nuisance_parameters)
            decrement += steps[-1] @ quadratic.curvature @ steps[-1]
        tolerance = _DECREMENT_TOLERANCE * len(start) * (1 + fraction * len(laplaces))
        if decrement < tolerance or iteration == _MAX_ITERATIONS:
            break
        # The empirical Fisher information can be too small, so later steps are damped.
        damping = min(2 / iteration, 1)
        for index, step in enumerate(steps):
            laplaces[index] = yield from _apply_step(laplaces[index], damping * step)

    total = total.convolve(np.outer(foreground, foreground))
    covariance = total.compute_posterior_covariance((1 - fraction) * np.eye(len(start)))
    mean = covariance @ total.linear
    return Calibration(grid.bands, mean, np.ascontiguousarray(covariance), fraction)


def _find_local_mode(quadratic: Quadratic, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return the mode of `quadratic` under a normal prior."""
    local = quadratic.shift_origin(mean)
    return mean + local.compute_posterior_covariance(covariance) @ local.linear


def _apply_step(laplace: LaplaceApproximation, step: np.ndarray) -> Job[LaplaceApproximation]:
    likelihood = laplace.likelihood
    parameters = likelihood.nuisance_parameters + clip_step(step)
    return (yield from evaluate_at(laplace, parameters, likelihood.field))


def apply_calibration(
    likelihood: Likelihood, calibration: Calibration | None
) -> Job[LaplaceApproximation]:
    """Return one sightline's Laplace approximation, given its tile's `calibration`.

    With no local part, that takes one tabulation and one linearisation. A member list, or a
    sightline whose stars contradict `calibration`, is calibrated independently.
    """
    field = likelihood.field
    if calibration is None or field.is_member_list:
        return (yield from fit_laplace_approximation(likelihood, lambda *_: None))
    grid = field.settings.models.grid(calibration.bands)
    projection = build_projection(likelihood.systematics, grid)
    mean, common = projection @ calibration.mean, projection @ calibration.covariance @ projection.T
    local = _compute_local_covariance(projection, calibration.local_fraction)
    sample = field.thin_stars(field.settings.calibration_stars)
    laplace = yield from start_approximation(
        replace(likelihood, field=sample, nuisance_parameters=mean)
    )
    laplace, quadratic = yield from _expand_likelihood(laplace)
    shared_evidence = quadratic.shift_origin(mean).compute_log_evidence(common + local)
    shared_evidence += quadratic.linear @ mean - mean @ quadratic.curvature @ mean / 2
    log_bayes_factor = quadratic.compute_log_evidence(np.eye(len(mean))) - shared_evidence
    if log_bayes_factor > _OUTLIER_LOG_BAYES_FACTOR or not _is_regular(laplace):
        return (yield from apply_calibration(likelihood, None))

    for iteration in range(_MAX_ITERATIONS):
        step = _find_local_mode(quadratic, mean, local) - laplace.likelihood.nuisance_parameters
        tolerance = _DECREMENT_TOLERANCE * (len(step) if iteration else 1)
        if step @ quadratic.curvature @ step < tolerance:
            break
        laplace, quadratic = yield from _expand_likelihood((yield from _apply_step(laplace, step)))
    covariance = quadratic.compute_posterior_covariance(local)
    response = np.eye(len(mean)) - covariance @ quadratic.curvature
    covariance += response @ common @ response.T
    laplace = replace(laplace, covariance_cholesky=np.linalg.cholesky(covariance))
    return (yield from finish_approximation(laplace, field))
