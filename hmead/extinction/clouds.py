"""Detecting clouds as peaks in the posterior draws of the dust density."""

import astropy.units as u
import numpy as np
from astropy.table import QTable

_MIN_DEPTH_MAG = 0.1
_MIN_CONTRAST = 2.0  # of the dust in a cloud's three densest bins, over the background
_MIN_PROBABILITY = 0.9
_MIN_STARS_BEHIND, _MIN_FRACTION_BEHIND = 8, 0.01
_BACKGROUND_HALF_WIDTH = 8  # bins of the running median
# A bin belongs to a cloud if its increment exceeds this factor and offset on the background.
_EXTENT_FACTOR, _EXTENT_OFFSET_MAG = 1.25, 0.005
# Two peaks within this many bins of a dip are deblended if it is this much below the lower one.
_DEBLEND_BINS, _DEBLEND_RATIO = 3, 3


def find_clouds(
    edges: np.ndarray, draws: np.ndarray, star_counts: np.ndarray, depth_scale: np.ndarray
) -> QTable:
    """Detect clouds in the draws of a profile.

    A cloud is a run of bins whose mean increments of A exceed their running median. It is listed
    if its depth is significant and enough stars lie behind it.

    Parameters
    ----------
    edges : ndarray, shape (bin + 1,)
        The bins' edges, in pc.
    draws : ndarray, shape (draw, bin)
        The mean A6250, in mag.
    star_counts : ndarray, shape (bin,)
        The expected number of stars.
    depth_scale : ndarray, shape (draw,)
        Multiplies the reported depths, but does not affect the detection.

    Returns
    -------
    QTable
        A row per cloud: `distance` (pc) and `depth` (mag), each with `_err`, and `probability`.
    """
    increments = np.diff(draws, prepend=0)
    mean = increments.mean(0)
    background = estimate_background(mean)
    knots = np.r_[0, (edges[1:] + edges[:-1]) / 2]
    midpoints, widths = (knots[1:] + knots[:-1]) / 2, np.diff(knots)
    min_stars_behind = max(_MIN_STARS_BEHIND, _MIN_FRACTION_BEHIND * star_counts.sum())

    rows = []
    for start, stop in find_cloud_candidates(mean, background):
        extent = slice(max(start - 1, 0), stop + 1)
        excess = increments[:, extent] - background[extent]
        depth, peak = excess.sum(1), start + mean[start:stop].argmax()
        min_depth = max(_MIN_DEPTH_MAG, 3 * (_MIN_CONTRAST - 1) * background[peak])
        probability = np.mean(depth > min_depth)
        if probability >= _MIN_PROBABILITY and star_counts[peak + 1 :].sum() >= min_stars_behind:
            weights = np.maximum(excess, 1e-9)
            distance = weights @ midpoints[extent] / weights.sum(1)
            error = np.hypot(distance.std(), widths[peak] / np.sqrt(12))  # uniform within a bin
            depth = depth * depth_scale
            rows.append([distance.mean(), error, depth.mean(), depth.std(), probability])
    return QTable(
        np.reshape(rows, (-1, 5)),
        names=["distance", "distance_err", "depth", "depth_err", "probability"],
        units=[u.pc, u.pc, u.mag, u.mag, None],
    )


def estimate_background(increments: np.ndarray) -> np.ndarray:
    """Return the running median of (bin,) `increments`."""
    bins = np.arange(len(increments))
    return np.array([np.median(increments[abs(bins - k) <= _BACKGROUND_HALF_WIDTH]) for k in bins])


def find_cloud_candidates(increments: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return the (start, stop) bin indices of each run of `increments` above the background."""
    lower_peaks = [
        min(
            increments[max(k - _DEBLEND_BINS, 0) : k + 1].max(),
            increments[k : k + _DEBLEND_BINS + 1].max(),
        )
        for k in range(len(increments))
    ]
    is_cloud = increments > _EXTENT_FACTOR * background + _EXTENT_OFFSET_MAG
    is_cloud &= increments > np.array(lower_peaks) / _DEBLEND_RATIO
    return np.flatnonzero(np.diff(is_cloud, prepend=False, append=False)).reshape(-1, 2)
