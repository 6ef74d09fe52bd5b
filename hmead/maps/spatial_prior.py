"""The correlation of the dust between sightlines, as a nearest-neighbour process.

The sightlines are ordered from coarse to fine, and each is conditioned on its nearest predecessors
(Vecchia 1988). The cost is linear in their number, and they need not lie on one grid.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import k1

_PARENT_COUNT = 6
_LENGTH_COUNT = 8
_MIN_LENGTH, _MAX_LENGTH = 0.5, 12.0  # in sides of the smallest and of the largest pixel
_NUGGET = 0.003  # the fraction of the variance that is uncorrelated


class SpatialPrior(NamedTuple):
    """A unit-variance process, for each of several correlation lengths.

    A sightline's value is ``coefficients @ values[parents] + widths * innovation``.
    """

    lengths: np.ndarray  # (length,) radians
    parents: np.ndarray  # (sightline, parent) indices, padded with zero coefficients
    coefficients: np.ndarray  # (length, sightline, parent)
    widths: np.ndarray  # (length, sightline)
    # A sparse matrix of the innovations that depend on each sightline's value, its own included
    dependent_offsets: np.ndarray  # (sightline + 1,)
    dependents: np.ndarray  # (entry,) indices
    derivatives: np.ndarray  # (length, entry) of the innovation by the value


def order_coarse_to_fine(vectors: np.ndarray) -> np.ndarray:
    """Order (sightline, 3) unit `vectors` so that each is the farthest from its predecessors."""
    separations = cdist(vectors, vectors).round(12)
    order = [int(separations.sum(0).argmin())]
    nearest = separations[order[0]]
    while len(order) < len(vectors):
        order.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, separations[order[-1]])
    return np.array(order)


def compute_correlation(scaled_separation: np.ndarray) -> np.ndarray:
    """Return the Matérn correlation of order 1, with a nugget, at a separation over the length."""
    argument = np.sqrt(2) * np.maximum(scaled_separation, 1e-9)
    return np.where(scaled_separation > 0, (1 - _NUGGET) * argument * k1(argument), 1.0)


def build_spatial_prior(vectors: np.ndarray, sides: np.ndarray) -> SpatialPrior:
    """Build the prior of ordered (sightline, 3) unit `vectors`, with pixel `sides` in radians."""
    count, separations = len(vectors), cdist(vectors, vectors).round(12)
    lengths = np.geomspace(_MIN_LENGTH * sides.min(), _MAX_LENGTH * sides.max(), _LENGTH_COUNT)
    correlation = compute_correlation(separations / lengths[:, None, None])
    parents = np.zeros((count, _PARENT_COUNT), np.int64)
    coefficients = np.zeros((_LENGTH_COUNT, *parents.shape))
    widths = np.ones((_LENGTH_COUNT, count))
    derivatives = np.tile(np.eye(count), (_LENGTH_COUNT, 1, 1))  # (length, value, innovation)
    for index in range(1, count):
        nearest = np.argsort(separations[index, :index], kind="stable")[:_PARENT_COUNT]
        cross = correlation[:, index, nearest]
        weights = np.linalg.solve(correlation[:, nearest[:, None], nearest], cross[..., None])
        parents[index, : len(nearest)] = nearest
        coefficients[:, index, : len(nearest)] = weights[..., 0]
        widths[:, index] = np.sqrt(1 - np.vecdot(weights[..., 0], cross))
        derivatives[:, nearest, index] = -weights[..., 0]
    values, dependents = np.nonzero(derivatives.any(0))
    return SpatialPrior(
        lengths=lengths,
        parents=parents,
        coefficients=coefficients,
        widths=widths,
        dependent_offsets=np.searchsorted(values, np.arange(count + 1)),
        dependents=np.ascontiguousarray(dependents),
        derivatives=np.ascontiguousarray((derivatives / widths[:, None])[:, values, dependents]),
    )
