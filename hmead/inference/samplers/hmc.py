"""The delayed-acceptance HMC sampler: its warm-up, and the adaptation of surrogate and metric."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle, pairwise

import astropy.units as u
import numpy as np

from hmead.inference.kernels.batching import thin_draws
from hmead.inference.kernels.hmc import SCRATCH_ROW_COUNT, HmcMetric, HmcSchedule, run_hmc_chain
from hmead.inference.kernels.simd import LANE_COUNT
from hmead.inference.laplace import LaplaceApproximation
from hmead.inference.posterior import ProfilePosterior
from hmead.inference.samplers.mixing import estimate_mixing
from hmead.inference.samplers.reparameterisation import build_metric
from hmead.inference.samplers.surrogate import build_surrogate, evaluate_star_terms, group_stars
from hmead.parallel.scheduler import Job, interleave_iterators, map_parallel

_SCHEDULE = HmcSchedule(
    trajectory_count=1,
    metropolis_step_count=2,
    inverse_temperature=1.0,
    trajectory_length=3.3,
    max_leapfrog_steps=40,
    adaptation_rate=0.0,
)
# These replace them while the chains mix slowly, and for good once a long window has.
_MULTIMODAL_STEP_COUNT, _MULTIMODAL_TRAJECTORY_LENGTH, _LONG_WINDOW_LENGTH = 10, 5.0, 80
# The warm-up windows, as (draw count, schedule). The surrogate and the metric are rebuilt after
# each but the last.
_WARM_UP = (
    (10, _SCHEDULE._replace(inverse_temperature=0.15, max_leapfrog_steps=12, adaptation_rate=0.6)),
    (14, _SCHEDULE._replace(inverse_temperature=0.4, adaptation_rate=0.2)),
    (30, _SCHEDULE._replace(adaptation_rate=0.1)),
    (10, _SCHEDULE._replace(adaptation_rate=0.05)),
)
# While the chains lie in different modes, the warm-up gains windows of these lengths. A chain can
# then jump out of a minor mode before its draws are kept.
_EXTRA_WINDOW_LENGTHS = (40, 80)
_FIRST_WINDOW_LENGTH = 200  # kept draws per chain; each later window doubles
# The step size adapts after the warm-up at this rate over the window's length, so the adaptation
# diminishes (Roberts & Rosenthal 2007).
_ADAPTATION_SCALE = 6.0
_GROUP_COUNT_FACTOR = 4.5  # groups in the surrogate, over the square root of the star count
# Below this acceptance rate the group count grows by this factor, up to this total factor.
_MIN_ACCEPTANCE, _REFINEMENT_FACTOR, _MAX_REFINEMENT = 0.6, 1.5, 4.0
# Balances the cost of the exact likelihood against that of the trajectories.
_GROUP_SIZE_PER_TRAJECTORY = 12
# During the warm-up, a chain this far below the best in log posterior restarts from the best: first
# at one state, and later on average over a window.
_EARLY_RESTART_GAP, _RESTART_GAP = 30.0, 10.0
_STAR_DRAWS_PER_TASK = 150_000  # so that a large field still gives several frames a second
# Fractions of a batch. The tasks shrink, so that the threads finish together.
_TASK_BOUNDARIES = np.array([0, 0.6, 0.88, 1])


class DelayedAcceptanceHmcSampler:
    """Adaptive HMC chains on the profile, with the stars marginalised. See `Sampler`."""

    stops_early = True

    def __init__(
        self,
        posterior: ProfilePosterior,
        starts: list[np.ndarray],
        rngs: list[np.random.Generator],
        max_draws: int,
    ) -> None:
        self.posterior, self.rngs, self.max_draws = posterior, rngs, max_draws
        self._states, self._step_size, self._refinement = np.array(starts), 0.25, 1.0
        self._log_posteriors = np.full(len(starts), np.nan)  # the states' log posteriors
        self._batch_size = int(np.clip(_STAR_DRAWS_PER_TASK // len(posterior), 1, 25))
        self._windows, self._has_modes = list(_WARM_UP), False
        self._recent, self._extra_lengths = self._states[:, None], list(_EXTRA_WINDOW_LENGTHS)
        self._window, self._window_length = self._recent[:, :0], _FIRST_WINDOW_LENGTH
        self._adaptation: tuple[ProfilePosterior, HmcMetric] | None = None

    @classmethod
    def from_laplace(
        cls,
        laplace: LaplaceApproximation,
        starts: list[np.ndarray],
        rngs: list[np.random.Generator],
    ) -> DelayedAcceptanceHmcSampler:
        return cls(laplace.posterior, starts, rngs, laplace.likelihood.field.settings.max_draws)

    @property
    def warm_up_remaining(self) -> float:
        """The fraction of the warm-up that remains."""
        remaining = sum(count for count, _ in self._windows) - self._window.shape[1]
        return float(np.clip(remaining / sum(count for count, _ in _WARM_UP), 0, 1))

    def draw_batch(self) -> Job[np.ndarray]:
        """Advance every chain, and return the (chain, draw, parameter) states."""
        self._adaptation = tuning = self._adaptation or (yield from self._adapt())
        sampling_schedule = _SCHEDULE._replace(
            adaptation_rate=_ADAPTATION_SCALE / self._window_length
        )
        count, schedule = (
            self._windows[0] if self._windows else (self._window_length, sampling_schedule)
        )
        draw_count, chains = (
            min(self._batch_size, count - self._window.shape[1]),
            range(len(self.rngs)),
        )
        results = yield from interleave_iterators(
            [self._advance_chain(c, *tuning, schedule, draw_count) for c in chains]
        )
        draws, step_sizes, self._log_posteriors = map(
            np.array, zip(*(result[-1] for result in results), strict=True)
        )
        self._states, self._step_size = (
            draws[:, -1].copy(),
            float(np.exp(np.log(step_sizes).mean())),
        )
        self._window = np.concatenate([self._window, draws], 1)
        if self._window.shape[1] == count:
            self._end_window()
        return draws

    def build_star_columns(self) -> dict[str, u.Quantity]:
        """Return no columns, since the stars are marginalised."""
        return {}

    def _advance_chain(
        self,
        chain: int,
        surrogate: ProfilePosterior,
        metric: HmcMetric,
        schedule: HmcSchedule,
        count: int,
    ) -> Iterator[tuple[np.ndarray, float, float]]:
        """Yield the batch's draws so far, the step size and the log posterior, after each task."""
        mean_group_size = len(self.posterior) / len(surrogate)
        schedule = schedule._replace(
            trajectory_count=int(mean_group_size / _GROUP_SIZE_PER_TRAJECTORY) + 1
        )
        if len(metric.mode_centres):
            schedule = schedule._replace(
                metropolis_step_count=_MULTIMODAL_STEP_COUNT,
                trajectory_length=_MULTIMODAL_TRAJECTORY_LENGTH,
            )
        draws = np.tile(self._states[chain], (count + 1, 1))
        scratch = np.zeros((SCRATCH_ROW_COUNT, draws.shape[1]))
        targets = [
            (p.prior, p.data, p.allocate_workspace(), metric) for p in (self.posterior, surrogate)
        ]
        step_size, log_posterior = self._step_size, float(self._log_posteriors[chain])
        log_posterior = self.posterior(draws[0])[0] if np.isnan(log_posterior) else log_posterior
        for first, last in pairwise(np.unique(np.ceil(_TASK_BOUNDARIES * count).astype(int))):
            seed, task_draws = int(self.rngs[chain].integers(2**32)), draws[first : last + 1]
            step_size, log_posterior = run_hmc_chain(
                *targets, schedule, scratch, seed, (step_size, log_posterior), task_draws
            )
            yield draws[1 : last + 1], step_size, log_posterior

    def _end_window(self) -> None:
        self._recent, self._window = self._window, self._window[:, :0]
        finished, self._windows = self._windows[:1], self._windows[1:]
        if not finished:
            self._window_length *= 2
        elif not self._windows:
            return  # the last warm-up window tunes only the step size
        self._adaptation = None
        if len(self._windows) == len(_WARM_UP) - 2:
            self._restart_chains(self._log_posteriors, _EARLY_RESTART_GAP)
            return
        if len(self._windows) == 1 and estimate_mixing(self.posterior, self._recent).is_multimodal:
            self._restart_chains(self.posterior.average_by_chain(self._recent), _RESTART_GAP)
            if self._extra_lengths:
                self._windows.insert(0, (self._extra_lengths.pop(0), self._windows[0][1]))
        if np.diff(self._recent, axis=1).any(-1).mean() < _MIN_ACCEPTANCE:
            self._refinement = min(self._refinement * _REFINEMENT_FACTOR, _MAX_REFINEMENT)

    def _restart_chains(self, log_posteriors: np.ndarray, max_gap: float) -> None:
        """Copy the best chain over those whose `log_posteriors` are more than `max_gap` lower."""
        needs_restart = log_posteriors < log_posteriors.max() - max_gap
        best = log_posteriors.argmax()
        for values in (self._states, self._log_posteriors, self._recent):
            values[needs_restart] = values[best]

    def _adapt(self) -> Job[tuple[ProfilePosterior, HmcMetric]]:
        """Build a surrogate and a metric from the last window's states."""
        posterior, recent = self.posterior, self._recent
        draws = recent[:, recent.shape[1] // 5 :].reshape(-1, recent.shape[-1])
        states = thin_draws(draws)
        star_terms = grouping_terms = yield from evaluate_star_terms(posterior, states)
        # too few distinct states to cluster the stars
        if len(np.unique(draws[:, 0])) < LANE_COUNT // 3:
            draws = _jitter_states(posterior, states, self.rngs[0])
            grouping_terms = yield from evaluate_star_terms(posterior, draws)
        groups = _GROUP_COUNT_FACTOR * self._refinement * len(posterior) ** 0.5
        (group,) = yield [partial(group_stars, grouping_terms, groups)]
        surrogate = yield from build_surrogate(posterior, group, states, star_terms)
        information = yield from map_parallel(surrogate.compute_information, states[::2])
        mixing = estimate_mixing(posterior, recent)
        mixing = mixing._replace(is_multimodal=mixing.is_multimodal or self._has_modes)
        self._has_modes = mixing.is_multimodal and recent.shape[1] >= _LONG_WINDOW_LENGTH
        return surrogate, build_metric(posterior, draws, states[::2], np.array(information), mixing)


def _jitter_states(
    posterior: ProfilePosterior, centres: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return `LANE_COUNT` states near `centres`, at 0.3 of the posterior's local width."""
    covariance = np.linalg.inv(posterior.estimate_curvature(centres[0]))
    noise = rng.normal(size=(LANE_COUNT, len(covariance)))
    steps = 0.3 * noise @ np.linalg.cholesky(covariance).T
    return np.array(
        [posterior.apply_step(centre, step) for centre, step in zip(cycle(centres), steps)]
    )
