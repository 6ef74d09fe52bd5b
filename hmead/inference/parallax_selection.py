"""What the parallaxes show of how a sample was selected."""

import numpy as np
lazy from scipy.stats import rankdata

_MIN_STARS = 20
_MIN_PARALLAX_FRACTION = 0.9  # of the stars, for the parallax to have been a condition of listing
_MIN_CUT_SIGNAL_TO_NOISE = 2.0  # an uncut sample has some parallaxes that are worse
# A member list's best parallaxes are significant, and agree to within their errors and the
# cluster's depth. Its worst ones scatter by their whole errors, which a cut would have prevented.
_MIN_MEMBER_SIGNAL_TO_NOISE = 4.0
_CLUSTER_DEPTH = 0.02  # of its distance
_MAX_BEST_SCATTER, _MIN_WORST_SCATTER = 1.5, 0.7  # in errors
_MAD_TO_SIGMA = 1.4826


def _has_parallaxes(parallax: np.ndarray) -> bool:
    known = np.isfinite(parallax)
    return bool(known.sum() >= _MIN_STARS and known.mean() >= _MIN_PARALLAX_FRACTION)


def score_precision_bands(
    mag: np.ndarray, parallax: np.ndarray, error: np.ndarray
) -> np.ndarray | None:
    """Return each band's rank correlation with the parallax error, after a signal-to-noise cut.

    Such a cut depends on the magnitude that sets the error, so it cancels only if that band is the
    anchor. `mag` is shaped (star, band). The result is None for a sample with no such cut.
    """
    if not _has_parallaxes(parallax) or np.nanmin(parallax / error) < _MIN_CUT_SIGNAL_TO_NOISE:
        return None
    known = np.isfinite(mag) & np.isfinite(error)[:, None]
    scores = np.zeros(mag.shape[1])
    for band in np.flatnonzero(known.sum(0) >= _MIN_STARS):
        ranks = [rankdata(values[known[:, band]]) for values in (mag[:, band], error)]
        covariance = np.cov(ranks)
        scores[band] = max(covariance[0, 1], 0) / (covariance[0, 0] + 1e-9)
    return scores.clip(0, 1)


def has_common_distance(parallax: np.ndarray, error: np.ndarray) -> bool:
    """Whether the parallaxes are those of stars at one distance, with no cut on their values."""
    if not _has_parallaxes(parallax):
        return False
    known = np.flatnonzero(np.isfinite(parallax))
    order = known[np.argsort(error[known])]
    best, worst = order[: len(order) // 4], order[len(order) // 2 :]
    centre = np.median(parallax[best])
    best_scores = (parallax[best] - centre) / np.hypot(error[best], _CLUSTER_DEPTH * centre)
    worst_scores = (parallax[worst] - centre) / error[worst]
    return bool(
        centre > _MIN_MEMBER_SIGNAL_TO_NOISE * np.median(error[best])
        and _MAD_TO_SIGMA * np.median(np.abs(best_scores)) < _MAX_BEST_SCATTER
        and _MAD_TO_SIGMA * np.median(np.abs(worst_scores)) > _MIN_WORST_SCATTER
    )
