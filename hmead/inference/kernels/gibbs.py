"""The updates of the Metropolis-within-Gibbs sampler (Sale 2012, section 2.4).

Each star's type (on the lattice of Teff, log g, [Fe/H] and companion), μ and A are updated given
the extinction profile, and then the profile given the stars. The stars' tabulated likelihoods are
not used.
"""

import math

import numpy as np

from hmead.inference.kernels import profile_likelihood as profile
from hmead.inference.kernels.compilation import jit_helper, jit_kernel
from hmead.inference.kernels.gibbs_stars import (
    IS_INLIER,
    MU,
    MU_STEP,
    TYPE,
    A,
    GibbsChain,
    GibbsModel,
    compute_level_sigma,
    update_stars,
)
from hmead.inference.kernels.hmc import propose_increment_exchange
from hmead.inference.kernels.profile_likelihood import (
    SELECTION_NORMALISATION,
    ProfileData,
    ProfileWorkspace,
)
from hmead.inference.kernels.profile_prior import (
    DENSITY,
    LEVEL_MEAN,
    ProfilePrior,
    unpack_state,
)
from hmead.inference.kernels.simd import LANE_COUNT

_PROFILE_UPDATES = 6  # in each iteration
_TARGET_ACCEPTANCE = 0.4
_INITIAL_JUMP_PROBABILITY, _JUMP_PROBABILITY = 0.5, 0.15  # of an independence proposal for a type


@jit_helper
def _compute_profile_density(
    model: GibbsModel,
    profile_prior: ProfilePrior,
    data: ProfileData,
    chain: GibbsChain,
    workspace: ProfileWorkspace,
    state: np.ndarray,
) -> float:
    """Return the conditional log posterior of `state`, which is left unpacked in `workspace`."""
    unpack_state(profile_prior, state, workspace.bins)
    profile.compute_normalisations(data, workspace)
    value = profile.add_constraints(data.constraints, state, state[:0])
    outlier_fraction = profile.compute_outlier_fraction(data, state)
    for j in range(len(state)):
        for k in range(len(state)):
            deviation_product = (state[j] - model.prior_mean[j]) * (state[k] - model.prior_mean[k])
            value -= deviation_product * model.prior_precision[j, k] / 2
    for k in range(len(chain.level_sums)):
        count, level_sum, level_squares = (
            chain.level_sums[k, 0],
            chain.level_sums[k, 1],
            chain.level_sums[k, 2],
        )
        centre, sigma = workspace.bins[LEVEL_MEAN, k], compute_level_sigma(workspace.bins, k)
        value += count * math.log(workspace.bins[DENSITY, k] / sigma)
        value -= (level_squares - 2 * centre * level_sum + count * centre**2) / (2 * sigma**2)
    product = 1.0
    for star_index in range(len(chain.stars)):
        is_inlier = chain.stars[star_index, IS_INLIER]
        product *= (
            (1 - outlier_fraction) / workspace.stars[SELECTION_NORMALISATION, star_index]
            if is_inlier
            else outlier_fraction
        )
        if not 1e-200 < product < 1e200:
            value, product = value + math.log(product), 1.0
    return value + math.log(product)


@jit_helper
def _update_profile(
    model: GibbsModel,
    profile_prior: ProfilePrior,
    data: ProfileData,
    chain: GibbsChain,
    workspace: ProfileWorkspace,
    adaptation_rate: float,
) -> None:
    """Apply Metropolis updates to the profile, given the stars."""
    state, trial, scratch, bin_count = (
        chain.states[0],
        chain.states[1],
        chain.states[2],
        len(workspace.moment_adjoint),
    )
    value = _compute_profile_density(model, profile_prior, data, chain, workspace, state)
    for update in range(_PROFILE_UPDATES):
        for j in range(len(state)):
            trial[j] = state[j]
        paired, log_hastings = update % 2, 0.0
        j = int(np.random.random() * (bin_count - 1 if paired else len(state)))
        shift = chain.proposal_widths[paired, j] * np.random.standard_normal()
        if update == 0:
            log_hastings = propose_increment_exchange(trial, chain.states[3, :bin_count], scratch)
        elif paired:  # changes the mean A of one bin only
            log_total = math.log(math.exp(state[j]) + math.exp(state[j + 1]))
            log_ratio = state[j] - state[j + 1] + shift
            trial[j] = log_total - math.log1p(math.exp(-log_ratio))
            trial[j + 1] = trial[j] - log_ratio
        else:
            trial[j] += shift
        proposed = _compute_profile_density(model, profile_prior, data, chain, workspace, trial)
        accepted = math.log(np.random.random()) < proposed - value + log_hastings
        chain.proposal_widths[paired, j] *= math.exp(
            adaptation_rate * (accepted - _TARGET_ACCEPTANCE) * (update > 0)
        )
        if accepted:
            value = proposed
            for j in range(len(state)):
                state[j] = trial[j]
    unpack_state(profile_prior, state, workspace.bins)
    profile.compute_normalisations(data, workspace)


@jit_kernel
def run_gibbs_chain(
    model: GibbsModel,
    profile_prior: ProfilePrior,
    data: ProfileData,
    chain: GibbsChain,
    workspace: ProfileWorkspace,
    seed: int,
    initial_sweep_count: int,
    thin: int,
    adaptation_rate: float,
    draws: np.ndarray,
) -> None:
    """Fill (draw, parameter) `draws` with every `thin`-th state.

    The stars first take `initial_sweep_count` sweeps under a fixed profile. While `adaptation_rate`
    is positive, the proposal widths adapt and the stars' draws are not recorded.
    """
    np.random.seed(seed)
    unpack_state(profile_prior, chain.states[0], workspace.bins)
    profile.compute_normalisations(data, workspace)
    for iteration in range(-initial_sweep_count, len(draws) * thin):
        update_stars(
            model,
            data,
            chain,
            workspace,
            _INITIAL_JUMP_PROBABILITY if iteration < 0 else _JUMP_PROBABILITY,
        )
        if iteration < 0:
            continue
        _update_profile(model, profile_prior, data, chain, workspace, adaptation_rate)
        if (iteration + 1) % thin == 0:
            for j in range(draws.shape[1]):
                draws[iteration // thin, j] = chain.states[0, j]
            if adaptation_rate > 0:
                continue
            for star_index in range(len(chain.stars)):
                star, type_index = chain.stars[star_index], int(chain.stars[star_index, TYPE])
                chain.mu_counts[star_index, int(star[MU] / MU_STEP)] += star[IS_INLIER]
                chain.sums[star_index, 0] += star[IS_INLIER] * star[A]
                chain.sums[star_index, 1] += (
                    star[IS_INLIER]
                    * 10 ** model.types.labels[type_index // LANE_COUNT, 0, type_index % LANE_COUNT]
                )
