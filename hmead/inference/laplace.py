"""The Laplace approximation to the posterior of the nuisance parameters.

They change every star's tabulated likelihood, which is too costly for a sampler to repeat. Many
stars constrain each, so their posterior is nearly Gaussian. The profile is sampled at their mode,
and its linear response to draws of the nuisance parameters is added afterwards.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from hmead.inference.density_roughness import select_roughness
from hmead.inference.field_data import FieldData
from hmead.inference.likelihood import Likelihood
from hmead.inference.posterior import BACKTRACKING_FACTOR, ProfilePosterior, build_profile_prior
from hmead.inference.scores import compute_nuisance_scores
from hmead.inference.systematics import ERROR_FLOOR_INDEX
from hmead.parallel.scheduler import Job

_MAX_NEWTON_ITERATIONS = 14
# The squared Newton decrement, per parameter, at which the search takes its last step. It also
# ends after a step that gains as little as that decrement predicts.
_DECREMENT_TOLERANCE = 0.4
# The same where parameters are reported, since all of it could lie in one of them.
_REPORTED_DECREMENT_TOLERANCE = 0.04
_ANNEALING_DECREMENT = 500.0  # total decrement above which the search starts with annealing
_ANNEALING_STAR_COUNT, _ANNEALING_FLOORS = 500, (2.4, 1.2, 0.0)  # the floors are in prior widths
_MIN_FLOOR_PARAMETER = -2.0
_MAX_STEP = 2.0  # in prior widths
_CONSTRAINT_PENALTY = 1e7
_MIN_CURVATURE_RATIO = 0.25  # for one BFGS update or parabolic fit
_PARABOLA_HALF_WIDTH, _MIN_PARABOLA_STEP = 2.5, 0.25  # in standard deviations
# Discretisation leaves local maxima of about this height in the log posterior.
_LOG_POSTERIOR_TOLERANCE = 1.0
_MAX_BACKTRACKS = 3
_START_CLOUD_POSITIONS = (0.25, 0.45, 0.65)  # as fractions of the bin count


@dataclass(frozen=True, eq=False)
class LaplaceApproximation:
    """A Gaussian posterior of the nuisance parameters, and the profile's response to them."""

    likelihood: Likelihood  # at the nuisance parameters' mode
    posterior: ProfilePosterior
    mode: np.ndarray  # (state,) the profile's mode there, from at most `calibration_stars` stars
    log_posterior: float  # at both modes
    covariance_cholesky: np.ndarray  # (nuisance parameter, nuisance parameter)
    mode_jacobian: np.ndarray  # (state, nuisance parameter) derivative of `mode`
    nuisance_scores: np.ndarray | None = (
        None  # (star, nuisance parameter) at the last linearisation
    )

    def draw_nuisance_parameters(self, noise: np.ndarray) -> np.ndarray:
        """Transform (..., parameter) standard normal `noise` to draws of the parameters."""
        return self.likelihood.nuisance_parameters + noise @ self.covariance_cholesky.T

    @property
    def extinction_error(self) -> np.ndarray:
        """(bin,) the nuisance parameters' contribution to the error of mean A, in mag."""
        bins = self.posterior.bin_count
        increments = (self.mode_jacobian @ self.covariance_cholesky)[:bins] * np.exp(
            self.mode[:bins, None]
        )
        return np.linalg.norm(increments.cumsum(0), axis=1)

    def compute_profiles(
        self, states: np.ndarray, noise: np.ndarray, first_empty_bin: int
    ) -> tuple[np.ndarray, ...]:
        """Return mean A, σ_A and the density factor of `states`, shifted by nuisance `noise`.

        The increments from `first_empty_bin` on follow the prior, so they are not shifted.
        """
        bins, shift = (
            self.posterior.bin_count,
            noise @ (self.mode_jacobian @ self.covariance_cholesky).T,
        )
        shift[..., first_empty_bin:bins] = 0
        # The response is linear in A, not in the log increments. Sorting restores monotonicity.
        extinction_shift = (shift[..., :bins] * np.exp(self.mode[:bins])).cumsum(-1)
        shift[..., :bins] = 0
        mean, sigma, density = self.posterior.compute_profiles(states + shift)
        shifted_mean = np.sort(np.maximum(mean + extinction_shift, mean / 10), -1)
        return shifted_mean, sigma * shifted_mean / mean, density


def tabulate_posterior(likelihood: Likelihood) -> Job[ProfilePosterior]:
    """Tabulate every star and selection node, and return the profile's posterior."""
    return ProfilePosterior.build(likelihood.field, *(yield from likelihood.tabulate()))


def make_dispersed_starts(posterior: ProfilePosterior) -> list[np.ndarray]:
    """Return initial states: the smooth disc, and the disc with a cloud at several distances."""
    starts = [posterior.prior_mean.copy() for _ in range(4)]
    starts[0][: posterior.bin_count] += 1
    for start, position in zip(starts[1:], _START_CLOUD_POSITIONS, strict=True):
        start[int(position * posterior.bin_count)] = 0.0
    return starts


def find_best_mode(
    posterior: ProfilePosterior, starts: list[np.ndarray]
) -> Job[tuple[float, np.ndarray]]:
    """Return the log posterior and the state of the highest mode reached from `starts`."""
    modes = yield [partial(posterior.find_mode, start) for start in starts]
    return max(modes, key=lambda mode: mode[0])


def fit_laplace_approximation(
    full_likelihood: Likelihood,
    report_progress: Callable[[LaplaceApproximation, float], None],
    log_increments: np.ndarray | None = None,
) -> Job[LaplaceApproximation]:
    """Fit the approximation, on at most `calibration_stars` stars of the field.

    `report_progress` receives the current approximation and the fraction of the iterations used.
    The search starts at the likelihood's nuisance parameters, and at the (bin,) `log_increments` if
    given. The returned `posterior` holds all the stars.
    """
    field, size = full_likelihood.field, full_likelihood.systematics.size
    likelihood = replace(full_likelihood, field=field.thin_stars(field.settings.calibration_stars))
    laplace = yield from start_approximation(likelihood, log_increments)
    laplace, direction = yield from _run_newton(laplace, report_progress)
    # Calibration errors also favour a rough density, so it is tested once they have been fitted.
    has_free_density = field.settings.selection and field.settings.priors.density_freedom > 0
    if has_free_density and not field.density_roughness:
        (rough,) = yield [partial(select_density_model, laplace)]
        if rough is not laplace:
            # The smooth model's nuisance parameters have partly absorbed its misfit.
            rough = yield from evaluate_at(rough, np.zeros(size), rough.likelihood.field)
            laplace, direction = yield from _run_newton(rough, report_progress)
    if full_likelihood.systematics.has_free_parameters:
        laplace = yield from _refine_by_parabolic_fit(laplace, direction)
    return (yield from finish_approximation(laplace, field))


def start_approximation(
    likelihood: Likelihood, log_increments: np.ndarray | None = None
) -> Job[LaplaceApproximation]:
    """Tabulate `likelihood` and find the profile's mode. The covariance is the prior's."""
    posterior = (yield from tabulate_posterior(likelihood)).match_prior_moments()
    starts = make_dispersed_starts(posterior)
    if log_increments is not None:
        starts = [np.r_[log_increments, posterior.prior_mean[posterior.bin_count :]], starts[0]]
    log_posterior, mode = yield from find_best_mode(posterior, starts)
    log_posterior -= likelihood.nuisance_parameters @ likelihood.nuisance_parameters / 2
    size = likelihood.systematics.size
    mode_jacobian = np.zeros((len(mode), size))
    return LaplaceApproximation(
        likelihood=likelihood,
        posterior=posterior,
        mode=mode,
        log_posterior=log_posterior,
        covariance_cholesky=np.eye(size),
        mode_jacobian=mode_jacobian,
    )


def finish_approximation(
    laplace: LaplaceApproximation, field: FieldData
) -> Job[LaplaceApproximation]:
    """Return the approximation with every star of `field`, and the prior that is sampled."""
    field = replace(field, density_roughness=laplace.likelihood.field.density_roughness)
    likelihood, posterior = replace(laplace.likelihood, field=field), laplace.posterior
    if len(posterior) < len(field):
        posterior = yield from tabulate_posterior(likelihood)
    posterior = replace(
        posterior, prior=build_profile_prior(field.likelihood_grid, field.density_roughness)
    )
    return replace(laplace, likelihood=likelihood, posterior=posterior)


def select_density_model(smooth: LaplaceApproximation) -> LaplaceApproximation:
    """Return the approximation with a rough stellar density, or `smooth` if that is unsupported."""
    if (selected := select_roughness(smooth.posterior, smooth.mode)) is None:
        return smooth
    roughness, posterior, mode, log_posterior = selected
    likelihood, parameters = smooth.likelihood, smooth.likelihood.nuisance_parameters
    field = replace(likelihood.field, density_roughness=roughness)
    systematics = replace(likelihood.systematics, fix_parallax_offset=True)
    likelihood = replace(likelihood, field=field, systematics=systematics)
    mode_jacobian = np.zeros((len(mode), len(parameters)))
    return LaplaceApproximation(
        likelihood=likelihood,
        posterior=posterior,
        mode=mode,
        log_posterior=log_posterior - parameters @ parameters / 2,
        covariance_cholesky=smooth.covariance_cholesky,
        mode_jacobian=mode_jacobian,
    )


def _run_newton(
    laplace: LaplaceApproximation, report_progress: Callable[[LaplaceApproximation, float], None]
) -> Job[tuple[LaplaceApproximation, np.ndarray]]:
    """Maximise over the nuisance parameters by a quasi-Newton method, profiling out the state.

    Also returns the direction in which they change A most.
    """
    if not laplace.likelihood.systematics.has_free_parameters:
        return laplace, np.zeros_like(laplace.likelihood.nuisance_parameters)
    history: list[tuple[np.ndarray, np.ndarray]] = []
    settings = laplace.likelihood.field.settings
    reported = settings.infer or settings.vary_law
    tolerance = len(laplace.likelihood.nuisance_parameters) * (
        _REPORTED_DECREMENT_TOLERANCE if reported else _DECREMENT_TOLERANCE
    )
    for iteration in range(_MAX_NEWTON_ITERATIONS):
        report_progress(laplace, iteration / _MAX_NEWTON_ITERATIONS)
        laplace, curvature, gradient = yield from linearise_posterior(laplace)
        parameters, field = laplace.likelihood.nuisance_parameters, laplace.likelihood.field
        history.append((parameters, gradient))
        is_floor_at_bound = (
            parameters[ERROR_FLOOR_INDEX] < _MIN_FLOOR_PARAMETER + 0.01
            and gradient[ERROR_FLOOR_INDEX] < 0
        )
        penalty = _build_constraint_penalty(
            np.eye(len(parameters))[ERROR_FLOOR_INDEX] * is_floor_at_bound
        )
        direction = _compute_max_extinction_direction(laplace, curvature + penalty)
        step = np.linalg.solve(_apply_bfgs_updates(curvature, history) + penalty, gradient)
        unupdated_step = np.linalg.solve(curvature + penalty, gradient)
        # Distant secants have overestimated the curvature.
        if step @ gradient < tolerance < unupdated_step @ gradient:
            step, history = unupdated_step, history[-1:]
        if not iteration and step @ gradient > _ANNEALING_DECREMENT:
            annealed = yield from _anneal_error_floor(laplace)
            if annealed.log_posterior > laplace.log_posterior:
                laplace, history = annealed, []
                continue
        is_last = step @ gradient < tolerance
        step = clip_step(step)
        step[ERROR_FLOOR_INDEX] = max(
            step[ERROR_FLOOR_INDEX], _MIN_FLOOR_PARAMETER - parameters[ERROR_FLOOR_INDEX]
        )
        for _ in range(1 if is_last else _MAX_BACKTRACKS):
            trial = yield from evaluate_at(laplace, parameters + step, field)
            if trial.log_posterior > laplace.log_posterior:
                is_last |= 2 * (trial.log_posterior - laplace.log_posterior) < tolerance
                laplace = trial
                break
            step /= BACKTRACKING_FACTOR
        if is_last or laplace is not trial:
            break
    return laplace, direction


def _compute_max_extinction_direction(
    laplace: LaplaceApproximation, curvature: np.ndarray
) -> np.ndarray:
    """Return the step of one standard deviation that most increases A at the median star."""
    counts = laplace.posterior.compute_star_counts(laplace.mode).cumsum()
    bins = np.searchsorted(counts, counts[-1] / 2) + 1
    gradient = np.exp(laplace.mode[:bins]) @ laplace.mode_jacobian[:bins]
    step = np.linalg.solve(curvature, gradient)
    return step / np.sqrt(step @ gradient + 1e-300)


def _refine_by_parabolic_fit(
    laplace: LaplaceApproximation, step: np.ndarray
) -> Job[LaplaceApproximation]:
    """Refine the mode and the variance along `step`, with a parabola through three points.

    Where a zero point is degenerate with nearby dust, the empirical Fisher information
    overestimates the curvature.
    """
    parameters, field = laplace.likelihood.nuisance_parameters, laplace.likelihood.field
    below = yield from evaluate_at(laplace, parameters - _PARABOLA_HALF_WIDTH * step, field)
    above = yield from evaluate_at(laplace, parameters + _PARABOLA_HALF_WIDTH * step, field)
    curvature_ratio = max(
        (2 * laplace.log_posterior - below.log_posterior - above.log_posterior)
        / _PARABOLA_HALF_WIDTH**2,
        _MIN_CURVATURE_RATIO,
    )
    vertex = np.clip(
        (above.log_posterior - below.log_posterior) / (2 * _PARABOLA_HALF_WIDTH * curvature_ratio),
        -_PARABOLA_HALF_WIDTH,
        _PARABOLA_HALF_WIDTH,
    )
    if abs(vertex) > _MIN_PARABOLA_STEP:
        trial = yield from evaluate_at(laplace, parameters + vertex * step, field)
        laplace = (
            trial
            if trial.log_posterior > laplace.log_posterior - _LOG_POSTERIOR_TOLERANCE
            else laplace
        )
    # The Jacobian is valid only at its own mode, since its increments nearly cancel.
    laplace, _, _ = _solve_normal_equations(laplace)
    extra_covariance = max(1 / curvature_ratio - 1, 0) * np.outer(step, step)
    return replace(
        laplace,
        covariance_cholesky=np.linalg.cholesky(
            laplace.covariance_cholesky @ laplace.covariance_cholesky.T + extra_covariance
        ),
    )


def _anneal_error_floor(laplace: LaplaceApproximation) -> Job[LaplaceApproximation]:
    """Approach the mode with a large error floor that decreases at each step.

    Far from the mode, most stars are outliers and contribute no gradient unless the floor is large.
    """
    field, parameters = laplace.likelihood.field, laplace.likelihood.nuisance_parameters
    subsample, floor_penalty = (
        field.thin_stars(_ANNEALING_STAR_COUNT),
        _build_constraint_penalty(np.eye(len(parameters))[ERROR_FLOOR_INDEX]),
    )
    for floor in _ANNEALING_FLOORS:
        trial = yield from evaluate_at(
            laplace, np.r_[parameters[:ERROR_FLOOR_INDEX], floor], subsample
        )
        laplace, curvature, gradient = yield from linearise_posterior(trial)
        parameters = parameters + clip_step(np.linalg.solve(curvature + floor_penalty, gradient))
    return (yield from evaluate_at(laplace, parameters, field))


def evaluate_at(
    laplace: LaplaceApproximation, parameters: np.ndarray, field: FieldData
) -> Job[LaplaceApproximation]:
    """Tabulate `field` at the nuisance `parameters`, and find the profile's mode there."""
    likelihood = replace(laplace.likelihood, field=field, nuisance_parameters=parameters)
    posterior = (yield from tabulate_posterior(likelihood)).match_prior_moments()
    shift = np.clip(
        laplace.mode_jacobian @ (parameters - laplace.likelihood.nuisance_parameters), -1, 1
    )
    log_posterior, mode = yield from find_best_mode(posterior, [laplace.mode, laplace.mode + shift])
    log_posterior -= parameters @ parameters / 2
    return replace(
        laplace, likelihood=likelihood, posterior=posterior, mode=mode, log_posterior=log_posterior
    )


def _build_constraint_penalty(direction: np.ndarray) -> np.ndarray:
    """Return a Hessian that penalises steps along a unit `direction`, or each row of several."""
    rows = np.atleast_2d(direction)
    return _CONSTRAINT_PENALTY * rows.T @ rows


def clip_step(step: np.ndarray) -> np.ndarray:
    return step / max(1, np.abs(step).max() / _MAX_STEP)


def linearise_posterior(
    laplace: LaplaceApproximation,
) -> Job[tuple[LaplaceApproximation, np.ndarray, np.ndarray]]:
    """Update the covariance and the Jacobian. Also return the marginal curvature and gradient."""
    scores = yield from compute_nuisance_scores(laplace.likelihood, laplace.posterior, laplace.mode)
    return _solve_normal_equations(replace(laplace, nuisance_scores=scores))


def _solve_normal_equations(
    laplace: LaplaceApproximation,
) -> tuple[LaplaceApproximation, np.ndarray, np.ndarray]:
    """Do the work of `linearise_posterior`, given `laplace.nuisance_scores`."""
    posterior, parameters = laplace.posterior, laplace.likelihood.nuisance_parameters
    state_scores = posterior.compute_scores(
        laplace.mode, posterior.evaluate_likelihood(laplace.mode)
    )
    scores, state_size = np.c_[state_scores, laplace.nuisance_scores], len(laplace.mode)
    centred = scores - scores.mean(0) if len(scores) > 1 else scores
    information = centred.T @ centred
    (state_block, cross_block), (_, nuisance_block) = (
        np.hsplit(part, [state_size]) for part in np.split(information, [state_size])
    )
    state_block = state_block + posterior.compute_base_curvature(laplace.mode)
    mode_jacobian = -np.linalg.solve(state_block, cross_block)
    fixed = laplace.likelihood.systematics.fixed_directions
    curvature = (
        nuisance_block
        + np.eye(len(parameters))
        + cross_block.T @ mode_jacobian
        + _build_constraint_penalty(fixed)
    )
    gradient = (
        scores[:, state_size:].sum(0) - parameters + posterior(laplace.mode)[1] @ mode_jacobian
    )
    covariance = np.linalg.inv(curvature)
    fixed_error = _CONSTRAINT_PENALTY * covariance @ fixed.T
    factor = np.linalg.cholesky(covariance + fixed_error @ fixed_error.T)
    return (
        replace(laplace, covariance_cholesky=factor, mode_jacobian=mode_jacobian),
        curvature,
        gradient,
    )


def _apply_bfgs_updates(
    curvature: np.ndarray, history: list[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Apply damped BFGS updates from the (parameters, gradient) pairs in `history`.

    The empirical Fisher information equals the curvature only if the error model is correct.
    """
    for (start, before), (end, after) in pairwise(history):
        step, change = end - start, before - after
        expected = curvature @ step
        # Powell's damping keeps the matrix positive definite.
        if (curvature_ratio := step @ change / (step @ expected)) < _MIN_CURVATURE_RATIO:
            change = expected + (1 - _MIN_CURVATURE_RATIO) / (1 - curvature_ratio) * (
                change - expected
            )
        curvature = curvature + np.outer(change, change) / (step @ change)
        curvature -= np.outer(expected, expected) / (step @ expected)
    return curvature
