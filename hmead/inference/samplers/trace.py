"""The draws of a run, and their convergence diagnostics."""

from dataclasses import dataclass, replace
from functools import cached_property

import astropy.units as u
import numpy as np
from scipy.special import ndtri
lazy from arviz_stats.base import array_stats
lazy from scipy.stats import rankdata

from hmead.extinction.profile import ExtinctionProfile
from hmead.inference.laplace import LaplaceApproximation
from hmead.inference.likelihood_grid import MAX_EXTINCTION
from hmead.inference.reliability import (
    count_informed_bins,
    find_reliable_bins,
    find_young_star_limit,
)

MAX_R_HAT = 1.01
_MIN_DRAWS_FOR_DIAGNOSTICS, _MIN_DRAWS_TO_DISCARD = 10, 400  # draws per chain
_POOR_MODE_LOG_POSTERIOR_GAP = 3.0  # in log posterior


def compute_ess_and_r_hat(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bulk ESS and the rank-normalised R-hat of (chain, draw, bin) `draws`.

    They follow Vehtari et al. (2021). ArviZ ranks each bin separately, which takes three times as
    long.
    """
    flat = np.ascontiguousarray(draws.reshape(-1, draws.shape[-1]).T)
    bulk, tail = (
        ndtri((rankdata(values, axis=1) - 3 / 8) / (flat.shape[1] + 1 / 4)).T.reshape(draws.shape)
        for values in (flat, np.abs(flat - np.median(flat, 1, keepdims=True)))
    )
    r_hats = [array_stats.rhat(scores, 0, 1, method="split") for scores in (bulk, tail)]
    return array_stats.ess(bulk, 0, 1, method="mean"), np.maximum(*r_hats)


def _count_noise_terms(laplace: LaplaceApproximation) -> int:
    """One for each nuisance parameter, the law's scale, each bin's prior and the dust's level."""
    return len(laplace.covariance_cholesky) + 1 + laplace.posterior.bin_count + 1


@dataclass(frozen=True, eq=False)
class Trace:
    """Immutable, so that a snapshot can share it with the running job."""

    laplace: LaplaceApproximation
    batches: tuple[np.ndarray, ...]  # each (chain, draw, state and then standard normal noise)
    has_kept_draws: bool  # False for the warm-up's states
    ess: np.ndarray
    r_hat: np.ndarray
    known_moments: np.ndarray | None = None  # `bin_moments`, if they have been computed
    diagnosed_length: int = 0  # the length at which `ess` and `r_hat` were found
    discarded_count: int = 0  # early draws per chain, discarded as burn-in

    @classmethod
    def from_states(cls, laplace: LaplaceApproximation, states: np.ndarray) -> Trace:
        """Build a trace of warm-up `states`, for display until there are kept draws."""
        states = np.array(states, ndmin=3)
        padded = np.pad(states, [(0, 0), (0, 0), (0, _count_noise_terms(laplace))])
        unknown = np.full(laplace.posterior.bin_count, np.nan)
        return cls(
            laplace=laplace, batches=(padded,), has_kept_draws=False, ess=unknown, r_hat=unknown
        )

    def append_draws(self, states: np.ndarray, rng: np.random.Generator) -> Trace:
        """Add (chain, draw, parameter) `states` as kept draws, replacing any warm-up states."""
        noise = rng.normal(size=(*states.shape[:2], _count_noise_terms(self.laplace)))
        batches = (
            *(self.batches if self.has_kept_draws else ()),
            np.concatenate([states, noise], -1),
        )
        moments = self.bin_moments if self.has_kept_draws else None
        return replace(self, batches=batches, has_kept_draws=True, known_moments=moments)

    @property
    def length(self) -> int:
        return sum(draws.shape[1] for draws in self.batches)

    @property
    def total_length(self) -> int:
        """The draws per chain, including those discarded as burn-in."""
        return self.length + self.discarded_count

    @property
    def states(self) -> np.ndarray:
        return np.concatenate([draws[..., : len(self.laplace.mode)] for draws in self.batches], 1)

    @property
    def latest_state(self) -> np.ndarray:
        return self.batches[-1][0, -1, : len(self.laplace.mode)].copy()

    @cached_property
    def bin_moments(self) -> np.ndarray:
        """As `ProfilePosterior.compute_bin_moments`."""
        if self.known_moments is not None:
            return self.known_moments
        return self.laplace.posterior.compute_bin_moments(self.latest_state)

    @property
    def reliable(self) -> np.ndarray:
        field, mode = self.laplace.likelihood.field, self.laplace.mode
        limit = find_young_star_limit(field, np.exp(mode[: field.likelihood_grid.bin_count]))
        return find_reliable_bins(*self.bin_moments) & (field.likelihood_grid.centres > limit)

    @property
    def worst_diagnostics(self) -> tuple[float, float]:
        """The lowest effective sample size and the highest R-hat, over the reliable bins."""
        if np.isnan(self.ess).all():
            return np.nan, np.nan
        bins = self.reliable
        bins = bins if bins.any() else ~bins
        return float(self.ess[bins].min()), float(self.r_hat[bins].max())

    def is_converged(self, min_ess: int) -> bool:
        ess, r_hat = self.worst_diagnostics
        return ess >= min_ess and r_hat <= MAX_R_HAT

    def compute_diagnostics(self) -> Trace:
        """Return the trace with its ESS, R-hat and reliable bins updated.

        They describe the chains alone: the independent draws of the nuisance parameters would hide
        the chains' autocorrelation.
        """
        if (
            not self.has_kept_draws
            or self.length < _MIN_DRAWS_FOR_DIAGNOSTICS
            or self.length == self.diagnosed_length
        ):
            return self
        posterior, states = self.laplace.posterior, self.states
        thinned_states = states[:, :: self.length // 4].reshape(-1, states.shape[-1])
        moments = np.mean([posterior.compute_bin_moments(state) for state in thinned_states], 0)
        ess, r_hat = compute_ess_and_r_hat(posterior.compute_profiles(states)[0])
        return replace(
            self, ess=ess, r_hat=r_hat, known_moments=moments, diagnosed_length=self.length
        )

    def discard_burn_in(self) -> Trace:
        """Compute the diagnostics, discarding the first third if a chain was in a low mode then.

        Such draws would bias the rest. A mode as high as the others is kept.
        """
        full_trace, early_count = self.compute_diagnostics(), self.length // 3
        if self.length < _MIN_DRAWS_TO_DISCARD or full_trace.worst_diagnostics[1] <= MAX_R_HAT:
            return full_trace
        before, after = map(
            self.laplace.posterior.average_by_chain, np.split(self.states, [early_count], 1)
        )
        if before.min() > after.mean() - _POOR_MODE_LOG_POSTERIOR_GAP:
            return full_trace
        rest = np.concatenate(self.batches, 1)[:, early_count:]
        later = replace(
            self,
            batches=(rest,),
            discarded_count=self.discarded_count + early_count,
            diagnosed_length=0,
        ).discard_burn_in()
        return later if later.worst_diagnostics[0] > full_trace.worst_diagnostics[0] else full_trace

    def build_profile(self, max_draws: int | None = None) -> ExtinctionProfile:
        """Return at most `max_draws` draws per chain, with the nuisance parameters' effect."""
        draws = np.concatenate(self.batches, 1)[:, :: -(-self.length // (max_draws or self.length))]
        laplace, field = self.laplace, self.laplace.likelihood.field
        ends = np.cumsum([len(laplace.mode), len(laplace.covariance_cholesky), 1])
        states, nuisance_noise, scale_noise, prior_noise = np.split(draws, ends, -1)
        first_empty_bin = count_informed_bins(self.bin_moments[0])
        states = laplace.posterior.redraw_from_prior(states, first_empty_bin, prior_noise)
        mean, sigma, density = laplace.compute_profiles(states, nuisance_noise, first_empty_bin)
        scale = np.exp(field.law_scale_error * scale_noise)
        scaled = np.minimum(mean * scale, MAX_EXTINCTION)
        return ExtinctionProfile(
            edges=field.likelihood_grid.edges * u.pc,
            draws=scaled * u.mag,
            sigma_draws=sigma * scaled / mean * u.mag,
            law_scale=scale[..., 0],
            reliable=self.reliable,
            density_draws=density,
            star_counts=self.bin_moments[0],
            ess=self.ess,
            r_hat=self.r_hat,
            models=field.settings.models,
        )
