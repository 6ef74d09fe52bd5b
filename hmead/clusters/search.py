"""Finding the clusters of a field, and fitting each with an isochrone."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from hmead.catalogue import Catalogue
from hmead.clusters.background import FieldDensity
from hmead.clusters.detection import (
    MIN_MEMBER_COUNT,
    Candidate,
    compute_max_dispersion,
    find_candidate,
    has_proper_motions,
    is_comoving,
    is_concentrated,
)
from hmead.clusters.parameters import ASTROMETRIC_COUNT, build_prior
from hmead.clusters.parameters import Parameter as P
from hmead.clusters.photometry import MemberPhotometry
from hmead.clusters.posterior import ClusterPosterior
from hmead.clusters.stars import ClusterStars, select_evenly
from hmead.inference.bad_measurements import NO_BAD_BAND, Trials
from hmead.inference.field_data import FieldData
from hmead.inference.systematics import INVERSE_R_ERROR
from hmead.models.coeval import CoevalPhotometry
from hmead.priors.galaxy import modulus_to_distance
from hmead.priors.model_offsets import build_isochrone_basis

MEMBERSHIP_THRESHOLD = 0.5
_MAX_CANDIDATES = 6
_MIN_CANDIDATE_SIZE = 10
_MAX_MODULUS = 15.5  # 12.6 kpc; a farther group is taken to be extragalactic
_MIN_CANDIDATE_MEMBERSHIP = 0.003  # by astrometry; a star below it is not tried on the isochrone
# The fit uses the brightest candidates, which set the age, and an even sample of the others.
_BRIGHT_CANDIDATES, _FAINT_CANDIDATES = 250, 350
# The grid from which the fit starts.
_START_STARS = 80
_START_LOG_AGES = [6.3, 6.8, 7.25, 7.75, 8.2, 8.6, 8.95, 9.3, 9.55, 9.8]
# Each is a mean A in mag, and the width of ln(A + 0.5).
_START_EXTINCTIONS = [(A, 0.2) for A in (0.1, 0.5, 1.1, 2.0, 3.4, 5.5, 9.0)]
_EMBEDDED_EXTINCTIONS = [(1.0, 0.7), (3.0, 0.7)]
_START_COUNT = 3
# A group that fills the field must stand out from it, by its members' mean probability. Without
# proper motions it must also be young.
_MIN_DIFFUSE_MEMBERSHIP, _MIN_COMOVING_MEMBERSHIP = 0.5, 0.75
_MAX_STREAM_MEMBERSHIP = 0.1  # of the stars that are searched again after a rejected stream
_MAX_YOUNG_LOG_AGE = 7.3
_MAX_OUTLIER_FRACTION = 0.6
_MIN_GAIN = 40.0  # the log posterior ratio to the field alone


@dataclass(frozen=True, eq=False)
class ClusterFit:
    """One cluster's posterior."""

    photometry: MemberPhotometry
    mode: np.ndarray  # (parameter,)
    mean: np.ndarray
    covariance: np.ndarray
    stars: ClusterStars  # those that may be members
    membership: np.ndarray  # (star,) probability
    outlier: np.ndarray  # (star,) the probability, for a member, of not being on the isochrone
    bad_band: (
        np.ndarray
    )  # (star,) the class of the bands that are masked in `stars`, or NO_BAD_BAND
    log_gain: float

    @property
    def members(self) -> np.ndarray:
        """The indices in the field of the probable members."""
        return self.stars.indices[self.membership > MEMBERSHIP_THRESHOLD]

    @property
    def distance(self) -> float:
        """The mean distance in pc."""
        return float(modulus_to_distance(self.mean[P.MODULUS]))

    @property
    def errors(self) -> np.ndarray:
        """The (parameter,) standard deviations."""
        return np.sqrt(np.diag(self.covariance))


def find_clusters(field: FieldData, catalogue: Catalogue) -> list[ClusterFit]:
    """Return the clusters among the stars of `field`, the most significant first.

    The search is deterministic. It is repeated on the stars that each cluster leaves. It is
    skipped with a user's isochrones, which the cluster model cannot interpolate.
    """
    settings = field.settings
    if not settings.clusters or settings.models.isochrones:
        return []
    stars, guess = ClusterStars.from_field(field, catalogue), settings.cluster_distance
    sightline, clusters = field.likelihood_grid.sightline, list[ClusterFit]()
    for _ in range(_MAX_CANDIDATES):
        if len(stars) < MIN_MEMBER_COUNT:
            break
        candidate = find_candidate(stars, sightline, field.parallax_offset_error, guess)
        if candidate is None or candidate.membership.sum() < _MIN_CANDIDATE_SIZE:
            break
        is_remote = guess is None and candidate.vector[P.MODULUS] > _MAX_MODULUS
        if is_remote or any(_is_duplicate(candidate, cluster) for cluster in clusters):
            stars = stars[candidate.membership <= MEMBERSHIP_THRESHOLD]
            continue
        is_compact = guess is not None or _is_compact(candidate, stars)
        if not is_compact and has_proper_motions(stars) and is_comoving(candidate.vector):
            stars = stars[candidate.membership <= _MAX_STREAM_MEMBERSHIP]  # it may hide a cluster
            continue
        if not (is_compact or _may_be_young(candidate, stars)):
            break
        cluster = _fit_candidate(field, stars, candidate, is_compact)
        if cluster is None or not _is_accepted(cluster, is_compact, guess is not None):
            break
        clusters.append(cluster)
        stars, guess = stars[~np.isin(stars.indices, cluster.members)], None
    return clusters


def _compute_mean_membership(candidate: Candidate) -> float:
    return float(np.average(candidate.membership, weights=candidate.membership))


def _is_compact(candidate: Candidate, stars: ClusterStars) -> bool:
    """Whether astrometry alone shows a cluster, and not a stream or a feature of the field."""
    if not has_proper_motions(stars):
        return is_concentrated(stars, candidate.membership)
    return is_comoving(candidate.vector) and (
        _compute_mean_membership(candidate) > _MIN_COMOVING_MEMBERSHIP
        or is_concentrated(stars, candidate.membership)
    )


def _may_be_young(candidate: Candidate, stars: ClusterStars) -> bool:
    """Whether a group that only its parallaxes define stands out enough to try an isochrone."""
    is_distinct = _compute_mean_membership(candidate) > _MIN_DIFFUSE_MEMBERSHIP
    return is_distinct and not has_proper_motions(stars)


def _is_duplicate(candidate: Candidate, cluster: ClusterFit) -> bool:
    """Whether `candidate` is the outskirts of `cluster`, in velocity, distance and on the sky."""
    difference = candidate.vector - cluster.mean[:ASTROMETRIC_COUNT]
    radii = np.exp([candidate.vector[P.LOG_RADIUS], cluster.mean[P.LOG_RADIUS]])
    return bool(
        abs(difference[P.MODULUS]) < 0.3
        and np.hypot(*difference[[P.PMRA, P.PMDEC]]) < 2 * compute_max_dispersion(cluster.mean)
        and np.hypot(*difference[[P.X, P.Y]]) < radii.sum()
    )


def _is_accepted(cluster: ClusterFit, is_compact: bool, is_guessed: bool) -> bool:
    inlier_count = (1 - cluster.outlier) @ (cluster.membership > MEMBERSHIP_THRESHOLD)
    return bool(
        inlier_count >= MIN_MEMBER_COUNT / (1 + is_guessed)
        and (is_guessed or cluster.log_gain > _MIN_GAIN)
        and np.average(cluster.outlier, weights=cluster.membership) < _MAX_OUTLIER_FRACTION
        and (is_compact or cluster.mean[P.LOG_AGE] < _MAX_YOUNG_LOG_AGE)
    )


def _fit_candidate(
    field: FieldData, stars: ClusterStars, candidate: Candidate, is_compact: bool
) -> ClusterFit | None:
    """Fit photometry and astrometry together. Return None for a diffuse group that is not young."""
    settings = field.settings
    photometry = MemberPhotometry(
        CoevalPhotometry.from_bands(settings.models, field.grid.bands),
        settings.priors,
        build_isochrone_basis(settings.priors, field.grid, INVERSE_R_ERROR * settings.vary_law),
    )
    sightline = field.likelihood_grid.sightline
    prior = build_prior(candidate.vector, stars.field_radius, sightline, photometry.offset_count)
    is_candidate = candidate.membership > _MIN_CANDIDATE_MEMBERSHIP

    def build_posterior(membership: np.ndarray) -> tuple[ClusterPosterior, FieldDensity]:
        density = FieldDensity.from_stars(stars, 1 - membership, settings.priors.error_floor)
        log_field, log_outlier = density.compute_log_densities(stars)
        offset_error = field.parallax_offset_error
        return ClusterPosterior(
            stars, prior, offset_error, log_field, photometry, is_candidate, log_outlier
        ), density

    posterior, _ = build_posterior(candidate.membership)
    sample = _thin_stars(posterior, candidate.membership)
    starts = _list_starts(posterior, photometry, candidate)
    if not is_compact and starts[0][P.LOG_AGE] > _MAX_YOUNG_LOG_AGE:
        return None
    modes = [sample.find_mode(start, tolerance=2, max_iterations=8) for start in starts]
    mode = max(modes, key=lambda point: point.log_posterior)
    mode = sample.find_mode(mode.vector, tolerance=1)
    posterior, density = build_posterior(posterior.evaluate(mode.vector).membership)
    sample = _thin_stars(posterior, candidate.membership)
    mode, mean, covariance = sample.compute_moments(sample.find_mode(mode.vector))
    final = posterior.evaluate(mode.vector)
    cluster = ClusterFit(
        photometry=photometry,
        mode=mode.vector,
        mean=mean,
        covariance=covariance,
        stars=stars[is_candidate],
        membership=final.membership[is_candidate],
        outlier=final.outlier[is_candidate],
        bad_band=np.full(is_candidate.sum(), NO_BAD_BAND),
        log_gain=final.log_posterior,
    )
    return _mask_bad_measurements(cluster, density)


def _mask_bad_measurements(cluster: ClusterFit, density: FieldDensity) -> ClusterFit:
    """Find the members that are on the isochrone except in one band, and mask that band."""
    stars, is_member = cluster.stars, cluster.membership > MEMBERSHIP_THRESHOLD
    trials = Trials.from_outliers(stars.mag, stars.anchor, cluster.outlier * is_member)
    if not len(trials.stars):
        return cluster
    masked = replace(stars[trials.stars], mag=trials.mask_magnitudes(stars.mag))
    logit = cluster.mode[P.OUTLIER_LOGIT]
    log_ratio = density.compute_log_densities(masked)[1]
    log_ratio -= cluster.photometry.compute_log_density(masked, cluster.mode)
    outlier, accepted = trials.classify_outliers(
        cluster.outlier, expit(logit + log_ratio), expit(logit)
    )
    rows, mag, bad_band = trials.stars[accepted], stars.mag.copy(), cluster.bad_band.copy()
    mag[rows], bad_band[rows] = masked.mag[accepted], trials.classes[accepted]
    return replace(cluster, stars=replace(stars, mag=mag), outlier=outlier, bad_band=bad_band)


def _thin_stars(posterior: ClusterPosterior, membership: np.ndarray) -> ClusterPosterior:
    """Drop a fraction of the faint stars. The likelihood is conditional on magnitude."""
    assert posterior.candidates is not None
    assert posterior.log_outlier is not None
    order = np.argsort(posterior.stars.brightness, kind="stable")
    is_faint = membership[order].cumsum() > _BRIGHT_CANDIDATES
    stride = max(posterior.candidates[order[is_faint]].sum() / _FAINT_CANDIDATES, 1)
    rows = np.sort(order[~is_faint | (np.arange(len(order)) % stride < 1)])
    return replace(
        posterior,
        stars=posterior.stars[rows],
        log_field=posterior.log_field[rows],
        candidates=posterior.candidates[rows],
        log_outlier=posterior.log_outlier[rows],
    )


def _list_starts(
    posterior: ClusterPosterior, photometry: MemberPhotometry, candidate: Candidate
) -> list[np.ndarray]:
    """Return the best starting vectors on a grid of age and A, with a broadened isochrone."""
    assert posterior.log_outlier is not None
    rows, weights = select_evenly(candidate.membership**2, _START_STARS)
    stars, vector = posterior.stars[rows], posterior.prior.mean.copy()
    vector[:ASTROMETRIC_COUNT] = candidate.vector
    vector[[P.LOG_LUMINOSITY_SCATTER, P.LOG_ERROR_FLOOR]] = np.log([0.1, 0.035])
    best = []
    for log_age in _START_LOG_AGES:
        trials = []
        for A, width in _START_EXTINCTIONS + _EMBEDDED_EXTINCTIONS * (log_age < _MAX_YOUNG_LOG_AGE):
            vector[[P.LOG_AGE, P.EXTINCTION, P.LOG_EXTINCTION_WIDTH]] = log_age, A, np.log(width)
            log_density = photometry.compute_log_density(stars, vector)
            value = np.logaddexp(log_density, posterior.log_outlier[rows] - 3) @ weights
            trials.append((value, vector.copy()))
        best.append(max(trials, key=lambda trial: trial[0]))
    best.sort(key=lambda trial: -trial[0])
    return [start for _, start in best[:_START_COUNT]]
