"""The posterior of the dust's pattern on the sky, by expectation propagation (Minka 2001).

Each layer of dust is multiplied by softplus(1 + s), where s is a Gaussian process on the sky.
Unlike e^s, that describes a cloud's absence without exaggerating its unobserved parts. A star is
evaluated under its *cavity*, the posterior from all the other stars, so the fitted scatter is that
of a new object about the prediction.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import convolve1d
from scipy.special import expit

from hmead.extinction.sky import SkyGrid, SkyStructure
from hmead.inference.kernels.profile_prior import (
    MAX_RELATIVE_SCATTER,
    MEAN,
    SCATTER,
    SMOOTH_SCATTER,
    WITHIN_BIN_VARIANCE_FACTOR,
    compute_floor_variance,
)
from hmead.inference.likelihood_grid import SOFTENING
from hmead.inference.posterior import ProfilePosterior
from hmead.inference.sky.gaussian_process import PRIOR_AMPLITUDE, LayeredProcess, Sites
from hmead.inference.sky.layers import split_into_layers
from hmead.inference.sky.local_likelihood import LocalLikelihood, LocalScores, to_log_variance
from hmead.utils.footprint import is_within_footprint

_SOFTPLUS_WIDTH = 0.25
_STARS_PER_NODE, _NODE_COUNT_RANGE = 5, (25, 500)
_ITERATION_COUNT = 10
_LENGTH_UPDATES = (2, 4, 6)  # the iterations that try other correlation lengths
_DAMPING = 0.7  # the weight of the new sites
_MAX_LEVERAGE = 0.8  # the fraction by which one star may reduce its cavity's variance
_MIN_CURVATURE_RATIO = 0.05  # of the prior's precision; a site's precision is kept positive
_MIN_RELATIVE_SCATTER, _MAX_LOG_SCATTER_STEP = 0.03, 0.5
_INITIAL_SCATTER_FRACTION = 0.5  # of the uniform model's
_MIN_LOG_LIKELIHOOD_GAIN = 3.0  # of the leave-one-out predictions, over the uniform field's


@dataclass(frozen=True, eq=False)
class ResidualScatter:
    """The variance of A between stars in one direction."""

    relative_scatter: np.ndarray  # (bin,) the smooth part of σ_A / A
    floor_variance: float  # mag²

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        """Return it for (..., bin) profiles `mean`, as `unpack_state` does."""
        increments = np.diff(mean, prepend=0, append=mean[..., -1:]).clip(0)
        within_bin = WITHIN_BIN_VARIANCE_FACTOR * increments[..., :-1] * increments[..., 1:]
        return (self.relative_scatter * mean) ** 2 + within_bin + self.floor_variance


@dataclass(frozen=True, eq=False)
class LayerProfiles:
    """The profiles at some positions, linearised in the layers' values s."""

    cumulative: np.ndarray  # (layer, bin) each layer's A where s = 0, in mag
    mean: np.ndarray  # (position, layer) of s
    covariance: np.ndarray  # (position, layer, layer)

    @cached_property
    def _factors(self) -> tuple[np.ndarray, np.ndarray]:
        """The (position, layer) mean factor and its mean slope, by the probit approximation."""
        variance = np.einsum("pll->pl", self.covariance)
        width = np.sqrt(_SOFTPLUS_WIDTH**2 + np.pi / 8 * variance)
        return width * np.logaddexp(0, (1 + self.mean) / width), expit((1 + self.mean) / width)

    @cached_property
    def expected(self) -> np.ndarray:
        """(position, bin) the mean of A."""
        return self._factors[0] @ self.cumulative

    @cached_property
    def variance(self) -> np.ndarray:
        """(position, bin) the variance of A."""
        slope = self._factors[1]
        covariance = self.covariance * slope[:, :, None] * slope[:, None]
        products = self.cumulative[:, None] * self.cumulative
        return covariance.reshape(len(slope), -1) @ products.reshape(-1, products.shape[-1])

    def backpropagate_scores(self, scores: np.ndarray) -> np.ndarray:
        """Convert (position, bin) derivatives by ln(A + SOFTENING) to derivatives by s."""
        return self._factors[1] * (scores / (self.expected + SOFTENING) @ self.cumulative.T)


@dataclass(frozen=True, eq=False)
class SkyModel:
    """The fitted pattern, as a map from the field's mean A to the local mean A."""

    grid: SkyGrid
    area_weights: np.ndarray  # (node,) fractions of the field's area
    nodes: LayerProfiles
    cavities: LayerProfiles  # of the stars that were fitted
    scatter: ResidualScatter

    @cached_property
    def field_mean(self) -> np.ndarray:
        """(bin,) the mean A over the area, in mag."""
        return self.area_weights @ self.nodes.expected

    def interpolate_profiles(self, profiles: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Return (position, value) local A, where the field's mean A takes the values `mean`.

        `profiles` (position, bin) are the local profiles that go with `field_mean`. They are
        extrapolated in proportion, and a negative `mean` is returned unchanged.
        """
        knots = np.r_[0, self.field_mean]
        basis = np.array([np.interp(mean, knots, row) for row in np.eye(len(knots))[1:]])
        basis[-1] *= np.maximum(mean / knots[-1], 1)
        return profiles @ basis + np.minimum(mean, 0)

    def scale_total_scatter(self, draws: np.ndarray) -> np.ndarray:
        """Return σ_A over the whole field, for (..., bin) `draws` of its mean A, in mag."""
        sky = self.build_structure(draws.reshape(-1, draws.shape[-1]).mean(0))
        variance = self.area_weights @ ((sky.factor - 1) ** 2 + sky.error**2 + sky.scatter**2)
        return draws * np.sqrt(variance)

    def build_structure(self, mean: np.ndarray) -> SkyStructure:
        """Return the local profiles that go with the field's (bin,) `mean` A, in mag."""
        local = self.interpolate_profiles(self.nodes.expected, mean)
        variance = self.nodes.variance.reshape(self.grid.row_count, self.grid.column_count, -1)
        for axis in (0, 1):  # the variance alternates between the process's nodes and midpoints
            variance = convolve1d(variance, [0.25, 0.5, 0.25], axis, mode="mirror")
        error = self.interpolate_profiles(np.sqrt(variance.reshape(local.shape)), mean)
        values = np.array([local, error, np.sqrt(self.scatter.compute_variance(local))]) / mean
        return SkyStructure(self.grid, *values.astype(np.float32))


def fit_sky_model(
    posterior: ProfilePosterior,
    state: np.ndarray,
    positions: np.ndarray,
    node_index: np.ndarray,
) -> SkyModel | None:
    """Fit the pattern about the uniform field `state`. Return None if it predicts no better.

    `positions` and `node_index` are as in `FieldData`.
    """
    l, b = positions.T
    grid = SkyGrid.from_positions(l, b, np.clip(len(l) / _STARS_PER_NODE, *_NODE_COUNT_RANGE))
    process = LayeredProcess(grid.offsets, *grid.compute_weights(l, b))
    likelihood = LocalLikelihood(posterior, state, node_index)
    bins = posterior.evaluate_selection(state)[0].bins
    layers = split_into_layers(np.diff(bins[MEAN], prepend=0), posterior.compute_star_counts(state))
    cumulative, length = layers.cumsum(1), float(np.ptp(grid.offsets) / 2)
    amplitudes = np.full(len(layers), max(np.median(bins[SMOOTH_SCATTER]), PRIOR_AMPLITUDE))
    max_scatter = np.median(bins[SMOOTH_SCATTER]) * _INITIAL_SCATTER_FRACTION
    sites = Sites(np.zeros((len(l), len(layers), len(layers))), np.zeros((len(l), len(layers))))

    for iteration in range(_ITERATION_COUNT + 1):
        if iteration in _LENGTH_UPDATES:
            amplitudes, length = _select_length(process, sites, amplitudes, length, grid)
        fitted = process.compute_posterior(sites, amplitudes, length)
        amplitudes = fitted.amplitudes if iteration else amplitudes
        cavities = LayerProfiles(cumulative, *process.compute_cavities(fitted, sites))
        scatter = ResidualScatter(
            np.minimum(bins[SMOOTH_SCATTER], max_scatter), compute_floor_variance.py_func(state)
        )
        variance = to_log_variance(
            cavities.expected, scatter.compute_variance(cavities.expected) + cavities.variance
        )
        scores = likelihood.compute_scores(
            np.log(cavities.expected + SOFTENING) - variance / 2, variance
        )
        targets = _match_moments(cavities, scores, variance)
        sites = Sites(
            *(
                old + (_DAMPING if iteration else 1) * (new - old)
                for old, new in zip(sites, targets, strict=True)
            )
        )
        if iteration > 1:
            max_scatter = _update_scatter(
                max_scatter, cavities.expected, variance, scores, bins[SMOOTH_SCATTER]
            )

    variance = np.tile(to_log_variance(bins[MEAN], (bins[MEAN] * bins[SCATTER]) ** 2), (len(l), 1))
    uniform = likelihood.compute_scores(np.log(bins[MEAN] + SOFTENING) - variance / 2, variance)
    gain = float(np.sum(scores.log_likelihood - uniform.log_likelihood))
    if not gain > _MIN_LOG_LIKELIHOOD_GAIN:
        return None
    # The variance between nodes is less than at them, so the result has a finer grid.
    fine = grid.subdivide_cells()
    process = LayeredProcess(
        grid.offsets, *grid.compute_weights(*fine.deproject_offsets(*fine.offsets))
    )
    nodes = LayerProfiles(cumulative, *process.interpolate_posterior(fitted))
    return SkyModel(fine, _compute_area_weights(fine, l, b), nodes, cavities, scatter)


def _compute_area_weights(grid: SkyGrid, l: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the (node,) weights that average a bilinear function over the stars' footprint."""
    fine = grid.subdivide_cells()
    fine = fine._replace(row_count=fine.row_count - 1, column_count=fine.column_count - 1)
    fine_l, fine_b = grid.deproject_offsets(*fine.offsets)
    is_inside = is_within_footprint(fine_l, fine_b, l, b)
    nodes, weights = grid.compute_weights(fine_l[is_inside], fine_b[is_inside])
    return np.bincount(nodes.ravel(), weights.ravel(), grid.offsets.shape[1]) / len(nodes)


def _select_length(
    process: LayeredProcess, sites: Sites, amplitudes: np.ndarray, length: float, grid: SkyGrid
) -> tuple[np.ndarray, float]:
    """Return the amplitudes and correlation length of highest evidence, within a factor of two.

    The data constrain the variance over the length, so the candidates keep that ratio.
    """
    lengths = np.clip(length * np.array([0.5, 1, 2]), grid.step / 2, 2 * np.ptp(grid.offsets))
    candidates = [
        (amplitudes * np.sqrt(trial / length), float(trial)) for trial in np.unique(lengths)
    ]
    return max(candidates, key=lambda candidate: process.compute_log_evidence(sites, *candidate))


def _match_moments(cavities: LayerProfiles, scores: LocalScores, variance: np.ndarray) -> Sites:
    """Return the sites that give each cavity the moments of its product with the likelihood.

    Along the star's own mix of layers the curvature is exact. In other directions, which arise
    from its ambiguous distance and its selection, it is the square of the score.
    """
    direction = cavities.backpropagate_scores(scores.probability)
    gradient = cavities.backpropagate_scores(scores.mean_score)
    min_curvature = _MIN_CURVATURE_RATIO * (scores.probability / variance).sum(1)
    along = direction * np.sqrt(np.maximum(scores.curvature, min_curvature))[:, None]
    roots = np.stack([along, gradient - direction * scores.mean_score.sum(1, keepdims=True)], 1)
    curvature = roots.mT @ roots
    leverage = np.einsum("slm,slm->s", curvature, cavities.covariance)
    curvature /= np.maximum(leverage / _MAX_LEVERAGE, 1)[:, None, None]
    inflation = np.linalg.inv(np.eye(gradient.shape[1]) - curvature @ cavities.covariance)
    return Sites(
        inflation @ curvature, np.matvec(inflation, gradient + np.matvec(curvature, cavities.mean))
    )


def _update_scatter(
    max_scatter: float,
    mean: np.ndarray,
    variance: np.ndarray,
    scores: LocalScores,
    uniform_scatter: np.ndarray,
) -> float:
    """Take a Fisher-scoring step in the log of the cap on the bins' relative scatter."""
    derivative = 2 * (max_scatter * mean / (mean + SOFTENING)) ** 2 * np.exp(-variance)
    star_scores = np.vecdot(scores.variance_score, derivative * (uniform_scatter > max_scatter))
    step = star_scores.sum() / (star_scores @ star_scores + 1)
    step = _DAMPING * np.clip(step, -_MAX_LOG_SCATTER_STEP, _MAX_LOG_SCATTER_STEP)
    return float(np.clip(max_scatter * np.exp(step), _MIN_RELATIVE_SCATTER, MAX_RELATIVE_SCATTER))
