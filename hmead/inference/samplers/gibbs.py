"""The Metropolis-within-Gibbs sampler of Sale (2012), in which every star has parameters."""

from functools import partial

import astropy.units as u
import numpy as np

from hmead.inference.kernels import gibbs as kernels
from hmead.inference.kernels.gibbs_stars import (
    IS_INLIER,
    LAW,
    LOG_DENSITY,
    MU_STEP,
    MU_STEP_COUNT,
    TYPE,
    GibbsChain,
    GibbsModel,
)
from hmead.inference.kernels.profile_likelihood import MARGINAL_LIKELIHOOD, TINY
from hmead.inference.kernels.simd import LANE_COUNT, allocate_aligned
from hmead.inference.laplace import LaplaceApproximation
from hmead.inference.likelihood import TypeMarginaliser
from hmead.inference.likelihood_grid import compute_parallax_sigma
from hmead.inference.star_posteriors import compute_quantiles
from hmead.inference.type_table import TypeTable
from hmead.parallel.scheduler import Job
from hmead.priors.galaxy import distance_to_modulus, modulus_to_distance

_STAR_MOVES_PER_TASK = 300_000
_INITIAL_SWEEP_COUNT = 1000  # of the stars alone, before the profile is updated
_PSEUDO_PRIOR_WIDENING = 1.5  # in prior widths of σ_A
_PROPOSAL_TYPE_COUNT = 800_000  # drawn by weight; each type is also listed once
_BURN_IN_ADAPTATION_RATE = 0.1
_PROPOSAL_WEIGHT_POWER = 0.7  # below 1, to propose rare types more often


class GibbsSampler:
    """Chains that run for `settings.iterations`, whatever their diagnostics. See `Sampler`."""

    stops_early = False

    def __init__(
        self,
        laplace: LaplaceApproximation,
        starts: list[np.ndarray],
        rngs: list[np.random.Generator],
    ) -> None:
        settings = laplace.likelihood.field.settings
        self.posterior, self.rngs, self._thin = laplace.posterior, rngs, settings.thin
        self.max_draws = (settings.iterations - settings.burn_in) // settings.thin
        self._burn_in, self._draw_count, self._initial_sweeps_left = (
            -(-settings.burn_in // settings.thin),
            0,
            _INITIAL_SWEEP_COUNT,
        )
        self._model = _build_model(laplace, rngs[0])
        self._chains = [_initialise_chain(self._model, start) for start in starts]
        self._workspaces = [self.posterior.allocate_workspace() for _ in starts]

    @property
    def warm_up_remaining(self) -> float:
        """The fraction of the burn-in that remains."""
        return max(self._burn_in - self._draw_count, 0) / max(self._burn_in, 1)

    def draw_batch(self) -> Job[np.ndarray]:
        """Advance every chain, and return the (chain, draw, parameter) states."""
        iterations = _STAR_MOVES_PER_TASK // (len(self._model.star_constants) + 500) + 1
        chains = range(len(self._chains))
        while self._initial_sweeps_left > 0:
            yield [
                partial(self._advance_chain, chain_index, iterations, 0) for chain_index in chains
            ]
            self._initial_sweeps_left -= iterations
        end = self._burn_in + (self.max_draws if self._draw_count >= self._burn_in else 0)
        count = min(iterations // self._thin + 1, end - self._draw_count)
        draws = yield [
            partial(self._advance_chain, chain_index, 0, count) for chain_index in chains
        ]
        self._draw_count += count
        return np.array(draws)

    def build_star_columns(self) -> dict[str, u.Quantity]:
        """Return each star's median distance, mean A and mean Teff, from its own draws."""
        counts = np.sum([chain.mu_counts for chain in self._chains], 0)
        draws = np.where(counts.any(1), counts.sum(1), np.nan)[:, None]
        A, teff = (np.sum([chain.sums for chain in self._chains], 0) / draws).T
        mu = compute_quantiles(counts / draws, MU_STEP * np.arange(MU_STEP_COUNT + 1))[0]
        return {
            "chain_distance": modulus_to_distance(mu) * u.pc,
            "chain_A": A * u.mag,
            "chain_teff": teff * u.K,
        }

    def _advance_chain(self, chain_index: int, initial_sweep_count: int, count: int) -> np.ndarray:
        chain, seed = self._chains[chain_index], int(self.rngs[chain_index].integers(2**32))
        draws, adaptation_rate = (
            np.empty((count, chain.states.shape[1])),
            _BURN_IN_ADAPTATION_RATE if self._draw_count < self._burn_in else 0.0,
        )
        inputs = (
            self._model,
            self.posterior.prior,
            self.posterior.data,
            chain,
            self._workspaces[chain_index],
        )
        kernels.run_gibbs_chain(
            *inputs, seed, initial_sweep_count, self._thin, adaptation_rate, draws
        )
        return draws


def _build_model(laplace: LaplaceApproximation, rng: np.random.Generator) -> GibbsModel:
    likelihood, posterior, mode = laplace.likelihood, laplace.posterior, laplace.mode
    field, systematics = likelihood.field, likelihood.systematics
    grid, stars, weight = field.grid, field.stars, field.cell_weights
    unmerged = np.arange(len(weight))[:, None]
    table = TypeTable(
        grid, 0, np.ones(len(grid.bands)), systematics.inverse_r_offsets, weight, unmerged
    )
    marginaliser = TypeMarginaliser.build(
        table,
        field.likelihood_grid,
        field.selection_parameters,
        systematics,
        likelihood.nuisance_parameters,
    )

    lattice = np.full(grid.cell.max(0).astype(int) + 1, -1, np.int32)
    lattice[tuple(grid.cell.T)] = table.type_of_cell
    cell = grid.cell[np.argsort(table.type_of_cell)].astype(np.int16)
    drawn_cells = rng.choice(
        len(weight),
        _PROPOSAL_TYPE_COUNT,
        p=weight**_PROPOSAL_WEIGHT_POWER / (weight**_PROPOSAL_WEIGHT_POWER).sum(),
    )
    proposal_types = table.type_of_cell[np.r_[drawn_cells, np.arange(len(weight))]]

    # The pseudo-prior is wide, so that it covers the support of any sampled profile.
    pseudo_prior_state = mode + _PSEUDO_PRIOR_WIDENING * (
        np.arange(len(mode)) == posterior.bin_count
    )
    marginal = posterior.compute_star_terms(pseudo_prior_state)[MARGINAL_LIKELIHOOD].astype(float)
    odds = (
        np.exp(posterior.data.log_scale[: len(marginal)], dtype=float)
        * marginal
        * (marginal > 2 * TINY)
    )
    precision = np.nan_to_num(compute_parallax_sigma(stars.parallax, stars.parallax_err) ** -2)
    parallax = np.nan_to_num(stars.parallax - marginaliser.parallax_offset)
    initial_A = np.nan_to_num(posterior.locate_stars(mode, field.likelihood_grid.centres)[2])
    star_constants = np.stack([parallax, precision, initial_A, odds], 1)
    density = marginaliser.likelihood_grid.sightline.compute_stars_per_modulus(
        MU_STEP * (np.arange(MU_STEP_COUNT) + 0.5)
    )
    return GibbsModel(
        types=marginaliser.types,
        selection=field.selection_parameters,
        stars=stars.to_kernel_data(np.empty((len(stars), 0)), marginaliser.error_floor),
        star_constants=star_constants,
        lattice=lattice,
        cell=cell,
        proposal_types=proposal_types.astype(np.int32),
        log_proposal_counts=np.log(np.bincount(proposal_types)),
        log_density=np.log(density / density.max() + 1e-14),
        bin_edges=distance_to_modulus(field.likelihood_grid.edges[1:-1]),
        prior_mean=posterior.prior_mean,
        prior_precision=posterior.prior_precision,
        pseudo_prior_bins=posterior.evaluate_selection(pseudo_prior_state)[0].bins,
    )


def _initialise_chain(model: GibbsModel, start: np.ndarray) -> GibbsChain:
    """Start each star at zero density, so that it accepts its first valid proposal."""
    count, bands = model.stars.magnitude.shape
    stars = np.zeros((count, 8))
    stars[:, TYPE], stars[:, LAW] = (
        model.proposal_types[0],
        model.types.law[0].argmax(),
    )
    stars[:, LOG_DENSITY], stars[:, IS_INLIER] = -np.inf, 1
    return GibbsChain(
        stars=stars,
        states=np.array([start, start, start, np.ones_like(start)]),
        proposal_widths=np.full((2, len(start)), 0.5),
        level_sums=np.zeros((len(model.bin_edges) + 1, 3)),
        band=allocate_aligned((3, bands, LANE_COUNT)),
        mu_counts=np.zeros((count, MU_STEP_COUNT), np.float32),
        sums=np.zeros((count, 2)),
    )
