"""Independent Gaussian processes on a grid, one for each layer, conditioned on Gaussian sites."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, cho_factor, cho_solve
from scipy.linalg.lapack import dpotri
from scipy.sparse import csr_array

_MEAN_ERROR = 0.5  # prior width of a layer's constant term
# The hyperprior on a layer's amplitude is worth this many observations of this amplitude.
_AMPLITUDE_PRIOR_COUNT, PRIOR_AMPLITUDE = 1.0, 0.3
_AMPLITUDE_RANGE = (0.02, 2.5)


class Sites(NamedTuple):
    """Each star's Gaussian factor on the layers' values s at its position.

    Its log is `linear` · s - s · `precision` · s / 2.
    """

    precision: np.ndarray  # (star, layer, layer)
    linear: np.ndarray  # (star, layer)


class ProcessPosterior(NamedTuple):
    """The Gaussian posterior of the nodes' values."""

    mean: np.ndarray  # (layer, node)
    covariance: np.ndarray  # (layer, node, layer, node)
    amplitudes: np.ndarray  # (layer,) after one fixed-point update


def _build_sparse_rows(columns: np.ndarray, values: np.ndarray, column_count: int) -> csr_array:
    starts = np.arange(len(values) + 1) * values[0].size
    return csr_array((values.ravel(), columns.ravel(), starts), (len(values), column_count))


class LayeredProcess:
    """Layers with exponential covariance functions of one correlation length.

    `offsets` (x | y, node) are the nodes' positions. Each star's value is interpolated between
    its (star, corner) `nodes`, with `weights`.
    """

    def __init__(self, offsets: np.ndarray, nodes: np.ndarray, weights: np.ndarray) -> None:
        self._separation = np.linalg.norm(offsets[:, :, None] - offsets[:, None], axis=0)
        node_count = offsets.shape[1]
        self._interpolation = _build_sparse_rows(nodes, weights, node_count)
        # The same for a function of two nodes, on the pairs that some star uses.
        pairs, index = np.unique(
            nodes[:, :, None] * node_count + nodes[:, None], return_inverse=True
        )
        self._pairs = np.divmod(pairs, node_count)
        self._pair_interpolation = _build_sparse_rows(
            index, weights[:, :, None] * weights[:, None], len(pairs)
        )

    def _build_system(
        self, sites: Sites, amplitudes: np.ndarray, length: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the (layer, node, node) prior precisions, and the posterior's natural form."""
        correlation = np.exp(-self._separation / length)
        prior = np.linalg.inv(amplitudes[:, None, None] ** 2 * correlation + _MEAN_ERROR**2)
        precision, (layer_count, node_count, _) = block_diag(*prior), prior.shape
        blocks = self._pair_interpolation.T @ sites.precision.reshape(-1, layer_count**2)
        by_node = precision.reshape(layer_count, node_count, layer_count, node_count)
        by_node[:, self._pairs[0], :, self._pairs[1]] += blocks.reshape(
            -1, layer_count, layer_count
        )
        return prior, precision, (self._interpolation.T @ sites.linear).T.ravel()

    def compute_log_evidence(self, sites: Sites, amplitudes: np.ndarray, length: float) -> float:
        """Return the log of the integral of the sites under the prior."""
        prior, precision, linear = self._build_system(sites, amplitudes, length)
        factor = cho_factor(precision, overwrite_a=True, check_finite=False)
        log_volume = np.linalg.slogdet(prior)[1].sum() / 2 - np.log(factor[0].diagonal()).sum()
        return linear @ cho_solve(factor, linear, check_finite=False) / 2 + log_volume

    def compute_posterior(
        self, sites: Sites, amplitudes: np.ndarray, length: float
    ) -> ProcessPosterior:
        """Return the posterior, with the amplitudes updated as in MacKay (1992)."""
        prior, precision, linear = self._build_system(sites, amplitudes, length)
        upper = np.triu(dpotri(cho_factor(precision, check_finite=False)[0], overwrite_c=True)[0])
        covariance = upper + np.triu(upper, 1).T
        mean = (covariance @ linear).reshape(len(prior), -1)
        covariance = covariance.reshape(*mean.shape, *mean.shape)
        coefficients = np.einsum("lij,lj->li", prior, mean)
        squares = np.vecdot(coefficients, mean) - (_MEAN_ERROR * coefficients.sum(1)) ** 2
        degrees_of_freedom = mean.shape[1] - np.einsum("lij,lilj->l", prior, covariance)
        variances = amplitudes**2 * squares + _AMPLITUDE_PRIOR_COUNT * PRIOR_AMPLITUDE**2
        variances /= np.maximum(degrees_of_freedom - 1, 0) + _AMPLITUDE_PRIOR_COUNT
        return ProcessPosterior(mean, covariance, np.sqrt(variances).clip(*_AMPLITUDE_RANGE))

    def interpolate_posterior(self, posterior: ProcessPosterior) -> tuple[np.ndarray, np.ndarray]:
        """Return each star's (layer,) mean and (layer, layer) covariance."""
        blocks = posterior.covariance[:, self._pairs[0], :, self._pairs[1]]
        covariance = self._pair_interpolation @ blocks.reshape(len(blocks), -1)
        return self._interpolation @ posterior.mean.T, covariance.reshape(-1, *blocks.shape[1:])

    def compute_cavities(
        self, posterior: ProcessPosterior, sites: Sites
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the same as `interpolate_posterior`, without each star's own site."""
        mean, covariance = self.interpolate_posterior(posterior)
        inflation = np.linalg.inv(np.eye(mean.shape[1]) - covariance @ sites.precision)
        return np.matvec(
            inflation, mean - np.matvec(covariance, sites.linear)
        ), inflation @ covariance
