"""Finding a candidate cluster from positions, parallaxes and proper motions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull

from hmead.clusters.background import compute_astrometric_density
from hmead.clusters.parameters import ASTROMETRIC_COUNT, build_prior
from hmead.clusters.parameters import Parameter as P
from hmead.clusters.posterior import ClusterPosterior
from hmead.clusters.stars import ClusterStars
from hmead.priors.galaxy import KM_S_PER_AU_YR, Sightline, distance_to_modulus, modulus_to_distance

MIN_MEMBER_COUNT = 12
_MAX_STARS = 10_000  # those with the best astrometry are searched
_MAX_PAIRS = 400_000, 12_000_000  # of a seed and a star, without and with proper motions
_MIN_PARALLAX = 0.08  # mas
_RADII = np.array([0.1, 0.35, 10.0])  # of the seeds' profiles, in field radii
_ODDS = np.array([0.1, 0.6, 4.0])
# A seed's stars are counted in bins of separation and of their log likelihood ratio to the field.
_ANNULUS_COUNT, _LOG_RATIO_STEP = 70, 0.25
_LOG_RATIOS = np.arange(-6, 12, _LOG_RATIO_STEP)
_PAIRS_PER_CHUNK = 50_000
# Thresholds on the log likelihood ratio to the field alone. As in the Bayesian information
# criterion, the last multiplies the log of the number of stars.
_MIN_SEED_GAIN, _MIN_GAIN, _MIN_GAIN_PER_LOG_COUNT = 5.0, 15.0, 2.2
_MAX_VELOCITY_DISPERSION, _MAX_MOTION_DISPERSION = 3.0, 0.12  # km/s, and mas/yr on top of that
_FIRST_DISPERSION_TOLERANCE = 1.3  # a factor on that limit, before the field's density is refitted
_MAX_AREA_FRACTION = 0.3  # within the median radius; 0.5 for uniformly distributed stars
_MIN_EXCESS_SIGMAS = 3.5
_GUESS_TOLERANCE = 0.25  # relative, between a guessed parallax and a seed's


class Candidate(NamedTuple):
    """A group of stars with common astrometry."""

    vector: np.ndarray  # the astrometric parameters
    membership: np.ndarray  # (star,) probability
    log_gain: float


def find_candidate(
    stars: ClusterStars,
    sightline: Sightline,
    parallax_offset_error: float,
    distance_guess: float | None = None,
) -> Candidate | None:
    """Return the most significant group, or None if there is none.

    With a `distance_guess` in pc, the best group near it is returned however weak it is.
    """
    is_forced = distance_guess is not None
    is_measured = np.isfinite(stars.astrometry)
    error = np.where(is_measured, stars.astrometry_variance, np.inf).min(1)
    rows = np.argsort(error, kind="stable")[: min(is_measured.any(1).sum(), _MAX_STARS)]
    if len(rows) < MIN_MEMBER_COUNT:
        return None if distance_guess is None else _assume_member_list(stars, distance_guess)
    searched = stars[np.sort(rows)]
    log_field = compute_astrometric_density(searched, np.ones(len(searched)))
    start, gain = _find_seed(searched, log_field, distance_guess)
    if gain < (-np.inf if is_forced else _MIN_SEED_GAIN) or start is None:
        return None
    prior = build_prior(start, stars.field_radius, sightline, 0)
    start[[P.LOG_DEPTH, P.LOG_MOTION_DISPERSION]] = prior.mean[
        [P.LOG_DEPTH, P.LOG_MOTION_DISPERSION]
    ]
    posterior = ClusterPosterior(searched, prior, parallax_offset_error, log_field)
    mode = posterior.find_mode(start, tolerance=0.5)
    gain, min_gain = mode.log_posterior, _MIN_GAIN_PER_LOG_COUNT * np.log(len(searched))
    may_be_bound = not has_proper_motions(stars) or is_comoving(
        mode.vector, _FIRST_DISPERSION_TOLERANCE
    )
    if not (is_forced or (may_be_bound and gain > max(_MIN_GAIN, min_gain))):
        return None
    # The field's density was fitted to the members too.
    for _ in range(2):
        log_field = compute_astrometric_density(searched, 1 - mode.membership)
        mode = replace(posterior, log_field=log_field).find_mode(mode.vector, tolerance=0.5)
    if len(searched) < len(stars):
        weights = np.ones(len(stars))
        weights[np.sort(rows)] = 1 - mode.membership
        log_field = compute_astrometric_density(stars, weights)
        mode = replace(posterior, stars=stars, log_field=log_field).evaluate(mode.vector)
    return Candidate(mode.vector, mode.membership, gain)


def has_proper_motions(stars: ClusterStars) -> bool:
    """Return whether most of the stars have proper motions."""
    return bool(np.isfinite(stars.astrometry[:, 1]).mean() > 0.5)


def compute_max_dispersion(vector: np.ndarray) -> float:
    """Return the largest dispersion in mas/yr of a comoving group at the distance in `vector`."""
    parallax = 1000 / modulus_to_distance(vector[P.MODULUS])
    return _MAX_MOTION_DISPERSION + _MAX_VELOCITY_DISPERSION * parallax / KM_S_PER_AU_YR


def is_comoving(vector: np.ndarray, tolerance: float = 1.0) -> bool:
    """Return whether the dispersion in `vector` is below `tolerance` times the largest allowed."""
    return bool(
        np.exp(vector[P.LOG_MOTION_DISPERSION]) < tolerance * compute_max_dispersion(vector)
    )


def is_concentrated(stars: ClusterStars, membership: np.ndarray) -> bool:
    """Return whether the members' median radius encloses a small part of the field.

    Without proper motions it must also enclose more stars than the annulus around it. Patchy dust
    concentrates the stars of one distance too, but without adding any.
    """
    if np.linalg.eigvalsh(np.cov(stars.position.T))[0] < 1e-12:
        return True  # a member list that was given one direction
    offset = stars.position - np.average(stars.position, 0, membership)
    square = np.vecdot(offset, offset)
    median = np.quantile(square, 0.5, weights=membership, method="inverted_cdf")
    area_fraction = np.pi * median / ConvexHull(stars.position).volume
    inside = np.sum(square <= median)
    outside = np.sum((square > 2 * median) & (square <= 5 * median)) / 3
    expected = max(outside, area_fraction * (len(stars) - membership.sum()))
    has_excess = inside - expected > max(
        _MIN_EXCESS_SIGMAS * np.sqrt(expected), membership.sum() / 4
    )
    return bool(area_fraction < _MAX_AREA_FRACTION and (has_excess or has_proper_motions(stars)))


def _assume_member_list(stars: ClusterStars, distance: float) -> Candidate:
    vector = np.zeros(ASTROMETRIC_COUNT)
    vector[[P.MODULUS, P.LOG_ODDS]] = distance_to_modulus(distance), 6
    vector[P.LOG_RADIUS] = np.log(_RADII[-1] * stars.field_radius)
    return Candidate(vector, np.ones(len(stars)), np.inf)


def _find_seed(
    stars: ClusterStars, log_field: np.ndarray, distance_guess: float | None
) -> tuple[np.ndarray | None, float]:
    """Try a cluster on each well-measured star. Return the best one's parameters and its gain."""
    values, variance = stars.astrometry, stars.astrometry_variance
    is_measured = np.isfinite(values)
    is_common = is_measured.mean(0) > 0.5
    is_seed = is_measured[:, is_common].all(1)
    parallax = values[:, 0]
    if not is_common[0]:
        if distance_guess is None:
            return None, 0.0
        parallax = np.full(len(stars), 1000 / distance_guess)
    elif distance_guess is not None:
        tolerance = _GUESS_TOLERANCE * 1000 / distance_guess + np.sqrt(variance[:, 0])
        is_seed &= np.abs(parallax - 1000 / distance_guess) < tolerance
    seeds = np.flatnonzero(is_seed & (parallax > _MIN_PARALLAX))
    if not len(seeds):
        return None, 0.0
    order = np.argsort(variance[seeds, is_common.argmax()], kind="stable")
    seeds = seeds[order[: _MAX_PAIRS[int(is_common[1])] // len(stars)]]
    motion = np.hypot(0.05, parallax[seeds] / KM_S_PER_AU_YR)  # 1 km/s
    widths = np.c_[np.hypot(0.01, 0.003 * parallax[seeds] ** 2), motion, motion]  # 3 pc deep
    radii = _RADII * stars.field_radius
    gains = _score_seeds(stars, log_field, seeds, widths, np.flatnonzero(is_common))
    best, radius, odds = np.unravel_index(gains.argmax(), gains.shape)
    seed, vector = seeds[best], np.zeros(ASTROMETRIC_COUNT)
    vector[P.MODULUS] = distance_to_modulus(1000 / parallax[seed])
    vector[[P.PMRA, P.PMDEC]] = np.nan_to_num(values[seed, 1:]) * is_common[1:]
    vector[[P.X, P.Y]] = stars.position[seed]
    vector[[P.LOG_RADIUS, P.LOG_ODDS]] = np.log(
        [min(radii[radius], 3 * stars.field_radius), _ODDS[odds]]
    )
    return vector, float(gains.max())


def _score_seeds(
    stars: ClusterStars,
    log_field: np.ndarray,
    seeds: np.ndarray,
    widths: np.ndarray,
    dimensions: np.ndarray,
) -> np.ndarray:
    """Return the (seed, radius, odds) log likelihood ratios of a cluster to the field alone.

    The cluster is a Gaussian about the seed's astrometry in `dimensions`, with (seed, 3) intrinsic
    `widths`. Its central odds fall with separation as a Plummer profile.
    """
    annulus_width = _RADII[0] / 3
    separation = (np.arange(_ANNULUS_COUNT) + 0.5) * annulus_width
    odds = _ODDS / (1 + (separation[:, None, None, None] / _RADII[:, None]) ** 2) ** 2
    bin_gains = np.log1p(odds * np.exp(_LOG_RATIOS)[:, None, None]) - np.log1p(odds)
    bin_gains = bin_gains.reshape(-1, *odds.shape[2:])
    values, variance, (x, y) = (
        np.array(array.T, np.float32, order="C")
        for array in (
            stars.astrometry,
            stars.astrometry_variance,
            stars.position / (annulus_width * stars.field_radius),
        )
    )
    is_measured, values = np.isfinite(values).astype(np.float32), np.nan_to_num(values)
    log_field = log_field + np.log(2 * np.pi) / 2 * is_measured[dimensions].sum(0)
    offset = (-2 * (log_field + _LOG_RATIOS[0]) + _LOG_RATIO_STEP).astype(np.float32)
    seed_variance = variance[:, seeds] + widths.T.astype(np.float32) ** 2
    gains = np.empty((len(seeds), *odds.shape[2:]))
    chunk_size = max(_PAIRS_PER_CHUNK // len(stars), 1)
    for start in range(0, len(seeds), chunk_size):
        chunk = slice(start, start + chunk_size)
        rows, deviance = seeds[chunk, None], np.float32(0)
        for d in dimensions:
            total = variance[d] + seed_variance[d, chunk, None]
            deviance += is_measured[d] * (
                (values[d] - values[d, rows]) ** 2 / total + np.log(total)
            )
        ratio_bin = np.clip((offset - deviance) / (2 * _LOG_RATIO_STEP), 0, len(_LOG_RATIOS) - 1)
        ratio_bin[np.arange(len(rows)), rows[:, 0]] = 0  # a seed is no evidence for itself
        annulus = np.minimum(np.sqrt((x - x[rows]) ** 2 + (y - y[rows]) ** 2), _ANNULUS_COUNT - 1)
        bins = annulus.astype(np.int32) * len(_LOG_RATIOS) + ratio_bin.astype(np.int32)
        bins = bins + len(bin_gains) * np.arange(len(rows))[:, None]
        counts = np.bincount(bins.ravel(), minlength=len(rows) * len(bin_gains))
        gains[chunk] = np.tensordot(counts.reshape(len(rows), -1), bin_gains, 1)
    return gains
