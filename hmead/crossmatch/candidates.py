"""The pairs close enough to be one source, with their offsets and errors at a common epoch."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hmead.crossmatch.angles import Ellipse, Floats, Indices, compute_bearing, offset_positions
from hmead.crossmatch.bayes_factor import compute_evidence
from hmead.crossmatch.clustering import Clustering
from hmead.crossmatch.inputs import Sources, take_ellipses, take_rows
from hmead.crossmatch.search import find_overlapping_pairs
from hmead.errors import HmeadError
from hmead.utils.coordinates import compute_separation
from hmead.utils.numba_cache import jit_cached

SEARCH_SIGMAS = 6.0  # a Gaussian offset exceeds this once in 66 million
MAX_PAIRS = 20_000_000  # or MAX_PAIRS_PER_ROW for each input row, if that is more
MAX_PAIRS_PER_ROW = 3
_CORE_SIGMAS, _TAIL_SIGMAS = 4.0, 2.5
_SMALL_ANGLE = 1e-3  # below this, sin x = x − x³/6 to double precision


@dataclass(frozen=True)
class ErrorModel:
    """The distribution of a true pair's offset. Angles are in radians.

    It is a mixture of two Gaussians centred on (`east`, `north`). The core's covariance is
    `scale`² times the sum of the quoted covariances, plus `systematic`² on each axis. The tail
    has weight `tail_fraction`, and is `tail_scale` times wider.
    """

    east: float = 0.0
    north: float = 0.0
    scale: float = 1.0
    systematic: float = 0.0
    tail_fraction: float = 0.0
    tail_scale: float = 1.0

    def compute_core_error(self, quoted: float) -> float:
        """Return the core's σ for a pair whose quoted errors sum in quadrature to `quoted`."""
        return math.hypot(self.scale * quoted, self.systematic)

    def compute_chance_radii(self, quoted: float) -> tuple[float, float]:
        """Return the offsets beyond which few pairs belong to the core, and few to either part."""
        sigma = self.compute_core_error(quoted)
        return _CORE_SIGMAS * sigma, max(_CORE_SIGMAS, _TAIL_SIGMAS * self.tail_scale) * sigma

    def rescale_ellipse(self, quoted: Ellipse, factor: float = 1.0) -> Ellipse:
        """Return one source's core ellipse, with half the systematic variance, times `factor`."""
        major, minor = (
            factor * np.sqrt((self.scale * axis) ** 2 + self.systematic**2 / 2)
            for axis in quoted[:2]
        )
        return Ellipse(major, minor, quoted.angle)

    def compute_search_error(self, quoted: Ellipse) -> Floats:
        """Return the semi-major axis of one source's tail ellipse, or the quoted one if larger."""
        major = np.maximum(quoted.major, quoted.minor)
        return np.maximum(self.rescale_ellipse(Ellipse(major, 0.0), self.tail_scale).major, major)


class Candidates(NamedTuple):
    """Pairs of sources. Offsets and position angles are in the first source's tangent plane."""

    first: Indices
    second: Indices
    separation: Floats
    east: Floats
    north: Floats
    error1: Ellipse
    error2: Ellipse

    def compute_residuals(self, model: ErrorModel) -> Floats:
        """Return the separations after removing the frame offset."""
        if model.east == model.north == 0:
            return self.separation
        return np.sqrt((self.east - model.east) ** 2 + (self.north - model.north) ** 2)


class _Positions(NamedTuple):
    """One side of each pair."""

    ra: Floats
    dec: Floats
    error: Ellipse


def can_propagate(first: Sources, second: Sources) -> bool:
    """Return whether there are proper motions, and both epochs with which to apply them."""
    has_epochs = first.epoch is not None and second.epoch is not None
    return has_epochs and (first.motion is not None or second.motion is not None)


def find_candidates(
    first: Sources,
    second: Sources,
    model: ErrorModel,
    min_radius: float = 0.0,
    sigmas: float = SEARCH_SIGMAS,
) -> Candidates:
    """Find the pairs within `sigmas` errors of the frame offset, or closer than `min_radius`."""
    radius1 = _compute_search_radii(first, second, model, min_radius, sigmas)
    radius2 = _compute_search_radii(second, first, model, min_radius, sigmas)
    max_pairs = max(MAX_PAIRS, MAX_PAIRS_PER_ROW * (len(first) + len(second)))
    pairs = find_overlapping_pairs(first.index, radius1, second.index, radius2, max_pairs)
    if pairs is None:
        raise HmeadError(
            f"There are more than {max_pairs:,} candidate pairs: check the units of the errors, "
            "or match the sky in parts."
        )
    i, j, separation = pairs
    a = _Positions(first.index.ra[i], first.index.dec[i], take_ellipses(first.error, i))
    b = _Positions(second.index.ra[j], second.index.dec[j], take_ellipses(second.error, j))
    if can_propagate(first, second):
        a, b = (
            _propagate_positions(a, first, i, second, j),
            _propagate_positions(b, second, j, first, i),
        )
        separation = np.radians(compute_separation(*np.degrees([a.ra, a.dec, b.ra, b.dec])))
    east, north = compute_offsets(a.ra, a.dec, b.ra, b.dec, separation)
    error1, error2 = a.error, b.error
    if np.any(error2.major != error2.minor):
        # Parallel transport along the pair's great circle: near a pole the two norths differ.
        rotation = np.arctan2(east, north) - compute_bearing(b.ra, b.dec, a.ra, a.dec)
        error2 = error2._replace(angle=error2.angle + rotation)
    del a, b

    candidates = Candidates(i, j, separation, east, north, error1, error2)
    error = np.hypot(model.compute_search_error(error1), model.compute_search_error(error2))
    is_close = candidates.compute_residuals(model) <= sigmas * error
    kept = np.flatnonzero(is_close | (separation <= min_radius))
    arrays = (values[kept] for values in (i, j, separation, east, north))
    return Candidates._make([*arrays, take_ellipses(error1, kept), take_ellipses(error2, kept)])


def compute_mixture_evidence(
    candidates: Candidates, model: ErrorModel, clustering: Clustering
) -> tuple[Floats, Floats]:
    """Return ln B and ⟨w⟩ of each pair, both averaged over the core and the tail."""
    residuals = candidates.compute_residuals(model)
    errors = [candidates.error1, candidates.error2]
    if any(np.any(error.major != error.minor) for error in errors):
        direction = np.arctan2(candidates.east - model.east, candidates.north - model.north)
        errors = [error._replace(angle=error.angle - direction) for error in errors]

    def evaluate_component(factor: float) -> tuple[Floats, Floats]:
        error1, error2 = (model.rescale_ellipse(error, factor) for error in errors)
        return compute_evidence(residuals, error1, error2, clustering)

    ln_factor, correlation = evaluate_component(1.0)
    if model.tail_fraction:
        tail_ln_factor, tail_correlation = evaluate_component(model.tail_scale)
        ln_factor = np.logaddexp(
            ln_factor + math.log1p(-model.tail_fraction),
            tail_ln_factor + math.log(model.tail_fraction),
        )
        correlation += model.tail_fraction * (tail_correlation - correlation)
    return ln_factor, correlation


def _compute_search_radii(
    sources: Sources, other: Sources, model: ErrorModel, min_radius: float, sigmas: float
) -> Floats:
    """Return each source's part of the search radius, including its largest displacement."""
    error, displacement = sources.error, np.zeros(())
    if sources.motion is not None and sources.epoch is not None and other.epoch is not None:
        years = np.maximum(sources.epoch - other.epoch.min(), other.epoch.max() - sources.epoch)
        displacement = years * np.hypot(sources.motion.east, sources.motion.north)
        error = _inflate_ellipse(error, years * sources.motion.error)
    radius = sigmas * model.compute_search_error(error)
    radius = np.maximum(radius + math.hypot(model.east, model.north) / 2, min_radius / 2)
    return np.atleast_1d(np.minimum(displacement + radius, np.pi))


def _propagate_positions(
    positions: _Positions, sources: Sources, indices: Indices, other: Sources, partners: Indices
) -> _Positions:
    """Move sources to their partners' epochs, or half way where the partner also moves."""
    if sources.motion is None or sources.epoch is None or other.epoch is None:
        return positions
    years = take_rows(other.epoch, partners) - take_rows(sources.epoch, indices)
    if other.motion is not None:
        years = np.where(other.motion.known[partners], years / 2, years)
    east, north, error = (rate[indices] * years for rate in sources.motion[:3])
    ra, dec = offset_positions(positions.ra, positions.dec, east, north)
    return _Positions(ra, dec, _inflate_ellipse(positions.error, error))


def _inflate_ellipse(error: Ellipse, extra: Floats) -> Ellipse:
    """Add `extra` in quadrature to both axes."""
    if not np.any(extra):
        return error
    return Ellipse(np.hypot(error.major, extra), np.hypot(error.minor, extra), error.angle)


@jit_cached(nogil=True, inline="always")
def _compute_sine(angle: float) -> float:
    return angle - angle**3 / 6 if abs(angle) < _SMALL_ANGLE else math.sin(angle)


@jit_cached(nogil=True)
def compute_offsets(
    ra1: Floats, dec1: Floats, ra2: Floats, dec2: Floats, separation: Floats
) -> tuple[Floats, Floats]:
    """Return the second points' east and north in the first's azimuthal equidistant projection."""
    east, north = np.zeros(len(ra1)), np.zeros(len(ra1))
    for k in range(len(ra1)):
        delta_ra, cos_dec2 = ra2[k] - ra1[k], math.cos(dec2[k])
        x = _compute_sine(delta_ra) * cos_dec2
        y = 2 * math.sin(dec1[k]) * cos_dec2 * _compute_sine(delta_ra / 2) ** 2
        y += _compute_sine(dec2[k] - dec1[k])
        length = math.sqrt(x * x + y * y)
        if length > 0:
            east[k], north[k] = x * separation[k] / length, y * separation[k] / length
    return east, north
