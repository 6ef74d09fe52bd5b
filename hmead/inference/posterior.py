"""The posterior of the extinction profile: its density, gradient, curvature and mode."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import logit

from hmead.inference.constraints import pack_constraints
from hmead.inference.field_data import FieldData
from hmead.inference.kernels import profile_likelihood as kernels
from hmead.inference.kernels.batching import pack_blocks, sum_by_index, thin_draws, unpack_blocks
from hmead.inference.kernels.profile_prior import (
    BIN_ROW_COUNT,
    DENSITY,
    MAX_RELATIVE_SCATTER,
    MEAN,
    OUTLIER_ODDS_INDEX,
    SCATTER,
    DiscretisedPrior,
    ProfilePrior,
    discretise_prior,
    unpack_states,
)
from hmead.inference.kernels.simd import LANE_COUNT, allocate_aligned, pad_to_lanes
from hmead.inference.kernels.tiles import Tiles
from hmead.inference.likelihood_grid import (
    LEVEL_STEP,
    LEVEL_WIDTHS,
    LEVELS,
    PADDED_LEVEL_COUNT,
    SOFTENING,
    LikelihoodGrid,
    level_to_extinction,
)
from hmead.priors.galaxy import distance_to_modulus, modulus_to_distance

_DUST_LEVEL_ERROR = 1.0  # prior width of the log of a factor on all increments
_MIN_DUST_GRADIENT = 0.004  # mag per mag of distance modulus, so that a cloud can lie off the disc
_SUBSAMPLE_TILE_COUNT = 48
# A floor under the mean parallax likelihood of a bin. It keeps the selection normalisation positive
# for a star whose parallax no type can have at its magnitude.
_MIN_BIN_WEIGHT = 1e-8
# Gaussian-process priors, as (correlation length in modulus, number of components).
_SCATTER_PROCESS, _DENSITY_PROCESS = (2.0, 5), (1.5, 7)
_SCATTER_CONSTANT_SIGMA, _SCATTER_PROCESS_SIGMA = 0.6, 0.45  # of logit(σ_A / A)
_MAX_MATCHED_CLUMPINESS = 3.0
_MAX_SCORING_ITERATIONS, _MAX_SCORING_STEP = 60, 1.5
_MAX_BACKTRACKS, BACKTRACKING_FACTOR = 8, 2.5


def _build_gaussian_process_basis(
    mu: np.ndarray, correlation_length: float, count: int
) -> np.ndarray:
    """Return the leading (bin, component) basis of a unit squared-exponential process in `mu`."""
    variance, eigenvectors = np.linalg.eigh(
        np.exp(-0.5 * ((mu - mu[:, None]) / correlation_length) ** 2)
    )
    eigenvectors *= np.sign(eigenvectors[0])  # makes the eigenvectors' signs independent of LAPACK
    return (eigenvectors * np.sqrt(np.maximum(variance, 0)))[:, : -count - 1 : -1]


def build_profile_prior(
    likelihood_grid: LikelihoodGrid, density_roughness: float = 0.0
) -> ProfilePrior:
    """Build the profile's prior. `density_roughness` adds a density term for each bin."""
    priors, mu = likelihood_grid.sightline.priors, distance_to_modulus(likelihood_grid.centres)
    increments = np.diff(
        likelihood_grid.sightline.compute_disc_extinction(likelihood_grid.centres), prepend=0
    )
    increments += _MIN_DUST_GRADIENT * np.diff(mu, prepend=mu[0])
    scatter = np.c_[
        np.full(len(mu), _SCATTER_CONSTANT_SIGMA),
        _SCATTER_PROCESS_SIGMA * _build_gaussian_process_basis(mu, *_SCATTER_PROCESS),
    ]
    density = priors.density_freedom * _build_gaussian_process_basis(mu, *_DENSITY_PROCESS)
    if density_roughness:
        density = np.c_[density, density_roughness * np.eye(len(mu))]
    return ProfilePrior(
        log_median_increment=np.log(increments) - priors.dust_clumpiness**2 / 2,
        clumpiness=float(priors.dust_clumpiness),
        scatter_logit=float(logit(priors.differential_extinction / MAX_RELATIVE_SCATTER)),
        scatter_basis=np.ascontiguousarray(scatter),
        density_basis=np.ascontiguousarray(density),
    )


def build_terms(star: np.ndarray, node: np.ndarray, weight: np.ndarray) -> kernels.ParallaxTerms:
    """Pack (term,) stars, their fractional selection-node indices and (term, bin) weights."""
    below = node.astype(np.int32)
    padded_weight = allocate_aligned((len(star), -(-weight.shape[1] // LANE_COUNT) * LANE_COUNT))
    padded_weight[:, : weight.shape[1]] = weight
    index = np.stack([star, below], 1).astype(np.int32)
    return kernels.ParallaxTerms(index, (node - below).astype(np.float32), padded_weight)


def interpolate_nodes(values: np.ndarray, below: np.ndarray, fraction: np.ndarray) -> np.ndarray:
    """Interpolate (selection node, bin, ...) `values` linearly between `below` and the next."""
    fraction = fraction.reshape(-1, *[1] * (values.ndim - 1))
    return values[below] * (1 - fraction) + values[below + 1] * fraction


def compute_level_prior(mean: np.ndarray, sigma: np.ndarray, density: np.ndarray) -> np.ndarray:
    """Return the (draw, bin, padded level) prior on a star, from up to `LANE_COUNT` profiles.

    `mean` and `sigma` (of A, in mag) and the stellar `density` factor are shaped (draw, bin).
    """
    discretised, levels = DiscretisedPrior.allocate(mean.shape[1]), np.arange(PADDED_LEVEL_COUNT)
    priors = allocate_aligned((*mean.shape, PADDED_LEVEL_COUNT))
    for prior, *profile in zip(priors, mean, sigma / mean, density, strict=True):
        discretised.bins[[MEAN, SCATTER, DENSITY]] = profile
        discretise_prior(discretised)
        inside = (discretised.window[:, :1] <= levels) & (levels < discretised.window[:, 1:])
        np.multiply(discretised.prior[:, 0, :PADDED_LEVEL_COUNT], inside, out=prior)
    return priors


def build_flat_level_prior(bin_count: int) -> np.ndarray:
    """Return the (1, bin, padded level) prior of a star that is uniform in A > 0."""
    widths = np.clip(LEVELS + LEVEL_WIDTHS / 2, 0, LEVEL_WIDTHS)
    return pad_to_lanes(np.tile(widths, (1, bin_count, 1)))


@dataclass(frozen=True, eq=False)
class ProfilePosterior:
    """The posterior over states, with the stars marginalised and the nuisance parameters fixed.

    `kernels.profile_prior` gives the layout of a state.
    """

    prior: ProfilePrior
    data: kernels.ProfileData
    outlier_log_density: np.ndarray  # (star,)
    member_counts: np.ndarray  # (bin,) of the stars behind the constraints

    @classmethod
    def build(
        cls, field: FieldData, stars: Tiles, nodes: Tiles, bin_weights: np.ndarray
    ) -> ProfilePosterior:
        """Build it from tiles and the (star, bin) mean parallax likelihoods `bin_weights`."""
        count, scale = len(field), np.exp(nodes.log_scale)
        below, node_weights = (
            field.node_index.astype(int),
            np.zeros((count, len(scale)), np.float32),
        )
        node_weights[np.arange(count), [below, below + 1]] = (
            below + 1 - field.node_index,
            field.node_index - below,
        )
        rows = np.flatnonzero(field.is_conditioned_on_parallax)
        node_weights[rows] = 0
        terms = build_terms(rows, field.node_index[rows], bin_weights[rows] + _MIN_BIN_WEIGHT)
        log_scale, weight = (
            pad_to_lanes(stars.log_scale - field.outlier_log_density),
            pad_to_lanes(np.ones(count)),
        )
        outliers = bool(field.settings.outliers)
        constraints, member_counts = pack_constraints(
            field.constraints, field.likelihood_grid.centres
        )
        data = kernels.ProfileData(
            stars=stars,
            log_scale=log_scale,
            weight=weight,
            node_weights=pack_blocks(node_weights),
            terms=terms,
            nodes=nodes,
            node_scale=scale,
            selection=True,
            outliers=outliers,
            constraints=constraints,
        )
        return cls(
            build_profile_prior(field.likelihood_grid, field.density_roughness),
            data,
            field.outlier_log_density,
            member_counts,
        )

    def __len__(self) -> int:
        return len(self.data.stars.log_scale)

    @cached_property
    def node_weights(self) -> np.ndarray:
        """(star, node): the weights of the nodes in each star's selection normalisation."""
        return unpack_blocks(self.data.node_weights, len(self))

    @property
    def bin_weights(self) -> np.ndarray:
        """(star, bin): the weights of the bins in each star's selection normalisation."""
        weights, terms = np.ones((len(self), self.bin_count), np.float32), self.data.terms
        weights[terms.indices[:, 0]] = terms.weight[:, : self.bin_count]
        return weights

    def disable_selection(self, state: np.ndarray) -> ProfilePosterior:
        """Return the model of Sale (2012): fixed density, and normalisations fixed at `state`."""
        profile_prior = self.prior._replace(density_basis=0 * self.prior.density_basis)
        workspace, _ = replace(self, prior=profile_prior).evaluate_selection(state)
        log_count = np.log(
            workspace.stars[kernels.SELECTION_NORMALISATION, : len(self)], dtype=float
        )
        data = self.data._replace(
            log_scale=self.data.log_scale - pad_to_lanes(log_count),
            node_weights=np.ones_like(self.data.node_weights),
            terms=kernels.ParallaxTerms(*(values[:0] for values in self.data.terms)),
            node_scale=np.full_like(self.data.node_scale, 1 / len(self.data.node_scale)),
            selection=False,
        )
        outlier_log_density = self.outlier_log_density + log_count
        return replace(
            self, prior=profile_prior, data=data, outlier_log_density=outlier_log_density
        )

    def match_prior_moments(self) -> ProfilePosterior:
        """Return it with a prior whose mode and curvature match an increment's mean and variance.

        The mode ignores the lognormal's long tail, so under the true prior it would exclude nearby
        clouds.
        """
        variance = self.prior.clumpiness**2
        width = min(np.sqrt(np.expm1(variance)), _MAX_MATCHED_CLUMPINESS)
        profile_prior = self.prior._replace(
            log_median_increment=self.prior.log_median_increment + variance / 2, clumpiness=width
        )
        return replace(self, prior=profile_prior)

    @property
    def bin_count(self) -> int:
        return len(self.prior.log_median_increment)

    @cached_property
    def prior_mean(self) -> np.ndarray:
        component_count = self.prior.scatter_basis.shape[1] + self.prior.density_basis.shape[1]
        return np.r_[self.prior.log_median_increment, np.zeros(component_count + 2)]

    @cached_property
    def prior_precision(self) -> np.ndarray:
        rows = np.eye(len(self.prior_mean))
        rows[: self.bin_count, : self.bin_count] = np.linalg.inv(
            self.prior.clumpiness**2 * np.eye(self.bin_count) + _DUST_LEVEL_ERROR**2
        )
        return rows

    def allocate_workspace(self) -> kernels.ProfileWorkspace:
        return kernels.ProfileWorkspace.allocate(self.data)

    def compute_log_likelihood(self, state: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log likelihood of `state` and its gradient."""
        gradient = np.empty_like(state)
        return kernels.compute_log_likelihood(
            self.prior, self.data, self.allocate_workspace(), state, gradient
        ), gradient

    def __call__(self, state: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log posterior of `state` and its gradient."""
        (value, gradient), deviation = self.compute_log_likelihood(state), state - self.prior_mean
        prior_term = self.prior_precision @ deviation
        return value - deviation @ prior_term / 2, gradient - prior_term

    def average_by_chain(self, states: np.ndarray) -> np.ndarray:
        """Return each chain's mean log posterior, from (chain, draw, parameter) `states`."""
        return np.array([np.mean([self(s)[0] for s in thin_draws(chain)]) for chain in states])

    def evaluate_likelihood(self, state: np.ndarray) -> kernels.ProfileWorkspace:
        """Evaluate the likelihood of `state`, and return the workspace with its intermediates."""
        kernels.compute_log_likelihood(
            self.prior, self.data, workspace := self.allocate_workspace(), state, np.empty(0)
        )
        return workspace

    def compute_star_terms(self, state: np.ndarray) -> np.ndarray:
        """Return the (row, star) terms of `ProfileWorkspace.stars` at `state`."""
        return self.evaluate_likelihood(state).stars[:, : len(self)]

    def _compute_moment_scores(
        self, state: np.ndarray, workspace: kernels.ProfileWorkspace
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (star, bin × power) scores, and their Jacobian to the state's."""
        data = self.data
        moments = allocate_aligned((len(data.node_weights), self.bin_count, 3, LANE_COUNT))
        jacobian = allocate_aligned((self.bin_count * 3, len(state)), np.float64)
        kernels.compute_moment_jacobian(self.prior, data, workspace, state, moments, jacobian)
        normalisation, marginal, _, inlier = workspace.stars[:, : len(self), None]
        stars = unpack_blocks(moments, len(self))
        nodes = unpack_blocks(workspace.moments[:-1], len(workspace.counts))
        nodes = nodes * (data.node_scale[:, None] * data.selection).astype(np.float32)
        selection, terms = self.node_weights @ nodes, data.terms
        by_term = interpolate_nodes(nodes, terms.indices[:, 1], terms.fraction)
        by_term *= terms.weight[:, : self.bin_count].repeat(3, 1)
        selection += sum_by_index(terms.indices[:, 0], by_term, len(self))
        return inlier * (stars / marginal - selection / normalisation), jacobian.astype(np.float32)

    def compute_standard_scores(self, state: np.ndarray) -> np.ndarray:
        """Return each star's standard score in A, less that expected of a catalogue star."""
        return self._compute_moment_scores(state, self.evaluate_likelihood(state))[0][:, 1::3].sum(
            1, float
        )

    def compute_scores(self, state: np.ndarray, workspace: kernels.ProfileWorkspace) -> np.ndarray:
        """Return the (star, parameter) scores, given the `workspace` of `evaluate_likelihood`."""
        data, scores = self.data, np.matmul(*self._compute_moment_scores(state, workspace))
        inlier = workspace.stars[kernels.INLIER_PROBABILITY, : len(self), None]
        outlier_fraction = kernels.compute_outlier_fraction.py_func(data, state)
        scores[:, OUTLIER_ODDS_INDEX:] = (
            data.outliers * kernels.OUTLIER_LOG_ODDS_ERROR * (1 - outlier_fraction - inlier)
        )
        return scores

    @cached_property
    def subsample(self) -> ProfilePosterior:
        """The posterior of at most `_SUBSAMPLE_TILE_COUNT` evenly spaced tiles."""
        return self.thin_tiles(_SUBSAMPLE_TILE_COUNT)[0]

    def thin_tiles(self, max_count: int) -> tuple[ProfilePosterior, np.ndarray]:
        """Return the posterior of at most `max_count` evenly spaced tiles, and their stars."""
        data, stride = self.data, -(-len(self.data.node_weights) // max_count)
        kept = np.arange(len(data.weight)) // LANE_COUNT % stride == 0
        stars = Tiles(
            data.stars.rows,
            data.stars.spans[::stride].copy(),
            data.stars.log_scale[kept[: len(self)]],
        )
        rows = kept[data.terms.indices[:, 0]]
        terms = kernels.ParallaxTerms(*(values[rows] for values in data.terms))
        terms.indices[:, 0] = (kept.cumsum() - 1)[terms.indices[:, 0]]
        data = data._replace(
            stars=stars, node_weights=data.node_weights[::stride].copy(), terms=terms
        )
        data = data._replace(log_scale=data.log_scale[kept], weight=data.weight[kept])
        return replace(self, data=data), np.flatnonzero(kept[: len(self)])

    def compute_information(self, state: np.ndarray) -> np.ndarray:
        """Return the empirical Fisher information: the sum of the scores' outer products."""
        scores = self.compute_scores(state, self.evaluate_likelihood(state))
        scores *= np.sqrt(self.data.weight[: len(self), None])
        return scores.T @ scores

    def estimate_curvature(self, state: np.ndarray) -> np.ndarray:
        """Estimate the negative Hessian of the log posterior, from `subsample`."""
        subsample = self.subsample
        return subsample.compute_information(state) * (
            len(self) / len(subsample)
        ) + self.compute_base_curvature(state)

    def compute_base_curvature(self, state: np.ndarray) -> np.ndarray:
        """Return the curvature of the prior and of the constraints: all but the stars'."""
        jacobian = np.zeros((len(self.data.constraints), len(state)))
        increments = np.exp(state[: self.bin_count])
        jacobian[:, : self.bin_count] = self.data.constraints[:, :-1] * increments
        return self.prior_precision + jacobian.T @ jacobian

    def find_mode(self, state: np.ndarray, tolerance: float = 0.2) -> tuple[float, np.ndarray]:
        """Find a local mode by Fisher scoring from `state`. Return its log posterior and state.

        The search ends when the squared Newton decrement falls below `tolerance`.
        """
        value, gradient = self(state)
        for _ in range(_MAX_SCORING_ITERATIONS):
            step = cho_solve(cho_factor(self.estimate_curvature(state)), gradient)
            newton_decrement = step @ gradient
            step /= max(1, np.abs(step).max() / _MAX_SCORING_STEP)
            for _ in range(_MAX_BACKTRACKS):
                trial = self.apply_step(state, step)
                trial_value, trial_gradient = self(trial)
                if trial_value > value:
                    break
                step /= BACKTRACKING_FACTOR
            else:
                break
            state, value, gradient = trial, trial_value, trial_gradient
            if newton_decrement < tolerance:
                break
        return value, state

    def apply_step(self, state: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Apply `step` linearly in the increments, since the data constrain their sums."""
        relative_changes = step[: self.bin_count]
        growth = np.maximum(
            1 + relative_changes, np.exp(relative_changes - 0.3) * (relative_changes < 0)
        )
        return state + np.r_[np.log(growth), step[self.bin_count :]]

    def compute_profiles(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return mean A, σ_A (mag) and the density factor as (..., bin), from (..., parameter)."""
        flat = np.ascontiguousarray(states).reshape(-1, states.shape[-1])
        bins = np.empty((len(flat), BIN_ROW_COUNT, self.bin_count))
        unpack_states(self.prior, flat, bins)
        mean, scatter, density = (
            bins[:, row].reshape(*states.shape[:-1], -1).copy() for row in (MEAN, SCATTER, DENSITY)
        )
        return mean, mean * scatter, density

    def evaluate_selection(self, state: np.ndarray) -> tuple[kernels.ProfileWorkspace, float]:
        """Return a workspace with the normalisations of `state`, and its outlier fraction."""
        workspace = self.allocate_workspace()
        return workspace, kernels.evaluate_selection(self.prior, self.data, workspace, state)

    def compute_outlier_thresholds(self, states: np.ndarray) -> np.ndarray:
        """Return the (star, draw) log likelihood at which the outlier probability is 1/2."""
        thresholds = [
            workspace.stars[kernels.SELECTION_NORMALISATION, : len(self)]
            * np.float64(outlier_fraction / (1 - outlier_fraction))
            for workspace, outlier_fraction in map(self.evaluate_selection, states)
        ]
        return (np.log(thresholds) + self.outlier_log_density).T

    def _compute_star_moments(
        self, state: np.ndarray, mu: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        moments = np.empty((4, len(self.data.stars.spans) * LANE_COUNT), np.float32)
        kernels.compute_star_moments(
            self.data, workspace := self.evaluate_likelihood(state), mu, moments
        )
        return np.where(moments[0] > 0, moments, np.nan), workspace.sums.sum(-1, dtype=float)

    def compute_star_counts(self, state: np.ndarray) -> np.ndarray:
        """The inliers' summed probabilities of lying in each bin."""
        return self.compute_bin_moments(state)[0]

    def compute_bin_moments(self, state: np.ndarray) -> np.ndarray:
        """(star counts | the same weighted by the standard score in A, bin), of the inliers."""
        moments = self._compute_star_moments(state, np.ones(self.bin_count))[1][:, :2].T
        return moments + [[1], [0]] * self.member_counts

    def redraw_from_prior(
        self, states: np.ndarray, first_bin: int, noise: np.ndarray
    ) -> np.ndarray:
        """Redraw the log increments from `first_bin` on from their prior, given the nearer ones.

        `noise` is standard normal, shaped (..., bin + 1).
        """
        median, width = self.prior.log_median_increment, self.prior.clumpiness
        precision = first_bin / width**2 + 1 / _DUST_LEVEL_ERROR**2
        level = (states[..., :first_bin] - median[:first_bin]).sum(-1) / width**2 / precision
        level += noise[..., -1] / np.sqrt(precision)
        redrawn = states.copy()
        far = slice(first_bin, self.bin_count)
        redrawn[..., far] = median[far] + level[..., None] + width * noise[..., far]
        return redrawn

    def locate_stars(self, state: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """Return (distance | its error | A | its error, star), in pc and mag, from the tiles."""
        moments, _ = self._compute_star_moments(state, distance_to_modulus(centres))
        mean = moments[::2, : len(self)]
        mu_err, level_err = np.sqrt(np.maximum(moments[1::2, : mean.shape[1]] - mean**2, 0))
        distance, A = modulus_to_distance(mean[0]), level_to_extinction(mean[1])
        A_err = (A + SOFTENING) * level_err * LEVEL_STEP
        return np.array([distance, distance * mu_err * np.log(10) / 5, A, A_err])
