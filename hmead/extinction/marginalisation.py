"""The extinction of single objects, marginalised over their distances."""

from typing import NamedTuple

import numpy as np

from hmead.utils.numba_cache import jit_cached

# The prior for a parallax is an exponentially decreasing space density, p(d) ∝ d² exp(-d / L),
# with the L of Astraatmadja & Bailer-Jones (2016).
PRIOR_LENGTH_SCALE_PC = 1350.0
_MAX_PRIOR_DISTANCE_PC = 15 * PRIOR_LENGTH_SCALE_PC
# The midpoint rule's nodes span ±4σ of the likelihood. The prior grows as the volume, so toward
# small parallaxes they span 7σ.
_HALF_WIDTH_SIGMAS, _TAIL_SIGMAS = 4.0, 7.0
_NODE_COUNT, _MAX_NODE_COUNT = 16, 64
_MAX_LOG_STEP, _MAX_STEP_SIGMAS = 0.3, 0.8


class LocalProfiles(NamedTuple):
    """The profile of A6250 that applies in each target's direction.

    A target's profile is a mixture of a few rows: the sightlines of a map, or the cells of a field.

    Attributes
    ----------
    rows, weights : ndarray of int32 and of float32, shape (target, component)
        Each target's rows of the other arrays. Its weights sum to 1, or are NaN if it has none.
    is_inside : ndarray of bool, shape (target,)
        Whether the target is within the area of the stars.
    distance : ndarray, shape (bin,)
        The bins' centres in pc.
    mean, error, sigma : ndarray, shape (row, bin)
        The mean A, its error, and the star-to-star scatter about it, in mag.
    unscaled_mean, unscaled_error : ndarray, shape (row, bin)
        The same without the law's scale, for colour excesses.
    near, far : ndarray, shape (target,)
        The reliable range in pc, or NaN.
    """

    rows: np.ndarray
    weights: np.ndarray
    is_inside: np.ndarray
    distance: np.ndarray
    mean: np.ndarray
    error: np.ndarray
    sigma: np.ndarray
    unscaled_mean: np.ndarray
    unscaled_error: np.ndarray
    near: np.ndarray
    far: np.ndarray


@jit_cached(nogil=True, error_model="numpy")
def marginalise_distances(
    profiles: LocalProfiles,
    distance: np.ndarray,
    distance_err: np.ndarray,
    parallax: np.ndarray,
    parallax_err: np.ndarray,
) -> np.ndarray:
    """Return each target's mean A, its standard deviation, and P(distance is reliable).

    The variance sums that of the mean profile, σ_A², that between the rows, and that which the
    distance's error induces. The arguments are as in `Targets`. The result has shape (3, target),
    and is NaN for a target with no profile or no distance.
    """
    result = np.full((3, len(distance)), np.nan)
    nodes, weights = np.empty(_MAX_NODE_COUNT), np.empty(_MAX_NODE_COUNT)
    knots = np.append(0.0, profiles.distance)  # every profile is zero at the Sun
    inverse_widths, last_knot = 1 / np.diff(knots), len(knots) - 1
    means, widths = np.zeros(len(knots), np.float32), np.zeros(len(knots), np.float32)
    for target in range(len(distance)):
        if np.isnan(profiles.weights[target, 0]):
            continue
        if distance[target] > 0:
            count = _fill_distance_nodes(distance[target], distance_err[target], nodes, weights)
        else:
            count = _fill_parallax_nodes(parallax[target], parallax_err[target], nodes, weights)
        if not count:
            continue
        upper = min(max(np.searchsorted(knots, nodes[0]), 1), last_knot)
        stop = min(np.searchsorted(knots, nodes[count - 1]), last_knot) if count > 1 else upper
        _mix_rows(profiles, target, max(upper - 2, 0), stop, means[1:], widths[1:])
        near, far = profiles.near[target], profiles.far[target]
        total = first_moment = second_moment = reliable_weight = 0.0
        for node in range(count):  # in increasing order of distance
            parsecs, weight = nodes[node], weights[node]
            while upper < last_knot and knots[upper] < parsecs:
                upper += 1
            lower = upper - 1
            fraction = min((parsecs - knots[lower]) * inverse_widths[lower], 1.0)
            mean = means[lower] + fraction * (means[upper] - means[lower])
            width = widths[lower] + fraction * (widths[upper] - widths[lower])
            total += weight
            first_moment += weight * mean
            second_moment += weight * (mean**2 + width**2)
            if near <= parsecs <= far:
                reliable_weight += weight
        A = first_moment / total
        result[0, target] = A
        result[1, target] = np.sqrt(np.abs(second_moment / total - A**2))
        result[2, target] = reliable_weight / total
    return result


@jit_cached(error_model="numpy", forceinline=True, _nrt=False)
def _mix_rows(
    profiles: LocalProfiles,
    target: int,
    start: int,
    stop: int,
    means: np.ndarray,
    widths: np.ndarray,
) -> None:
    """Write the mean and the standard deviation of a target's A, in bins `start` to `stop`."""
    bins = range(np.uint64(start), np.uint64(stop))  # unsigned indices let the loops vectorise
    first_row = profiles.rows[target, 0]
    for k in bins:
        means[k] = widths[k] = 0
    for component in range(profiles.rows.shape[1]):
        row, weight = profiles.rows[target, component], profiles.weights[target, component]
        if weight > 0:
            for k in bins:
                offset = profiles.mean[row, k] - profiles.mean[first_row, k]
                error, sigma = profiles.error[row, k], profiles.sigma[row, k]
                means[k] += weight * offset
                widths[k] += weight * (offset * offset + error * error + sigma * sigma)
    for k in bins:
        widths[k] = np.sqrt(np.abs(widths[k] - means[k] * means[k]))
        means[k] += profiles.mean[first_row, k]


@jit_cached(error_model="numpy", inline="always")
def _fill_distance_nodes(
    distance: float, error: float, nodes: np.ndarray, weights: np.ndarray
) -> int:
    """Fill a quadrature rule for a normal distribution truncated at zero. Return its size."""
    if not error > 0:
        nodes[0], weights[0] = distance, 1.0
        return 1
    start = max(distance - _HALF_WIDTH_SIGMAS * error, 0.0)
    count = _NODE_COUNT if start > 0 else _MAX_NODE_COUNT
    step = (distance + _HALF_WIDTH_SIGMAS * error - start) / count
    for node in range(count):
        nodes[node] = start + (node + 0.5) * step
        weights[node] = np.exp(-0.5 * ((nodes[node] - distance) / error) ** 2)
    return count


@jit_cached(error_model="numpy", inline="always")
def _fill_parallax_nodes(
    parallax: float, error: float, nodes: np.ndarray, weights: np.ndarray
) -> int:
    """Fill a quadrature rule, uniform in log distance, for the posterior. Return its size."""
    if not (error > 0 and np.isfinite(parallax)):
        nodes[0], weights[0] = 1000 / parallax, 1.0
        return 1 if parallax > 0 else 0
    start = 1000 / (max(parallax, 0.0) + _HALF_WIDTH_SIGMAS * error)
    max_distance = max(_MAX_PRIOR_DISTANCE_PC, 3 * start)
    stop = 1000 / max(parallax - _TAIL_SIGMAS * error, 1000 / max_distance)
    log_range = np.log(stop / start)
    log_step = min(_MAX_STEP_SIGMAS * error / max(parallax, error), _MAX_LOG_STEP)
    count = min(max(int(log_range / log_step), _NODE_COUNT), _MAX_NODE_COUNT)
    ratio = np.exp(log_range / count)
    parsecs = start * np.sqrt(ratio)
    for node in range(count):
        log_likelihood = -0.5 * ((parallax - 1000 / parsecs) / error) ** 2
        nodes[node] = parsecs
        weights[node] = parsecs**3 * np.exp(log_likelihood - parsecs / PRIOR_LENGTH_SCALE_PC)
        parsecs *= ratio
    return count
