"""The grid in distance modulus and extinction on which each star's likelihood is tabulated."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hmead.inference.kernels.parallax import MIN_LOG_LIKELIHOOD, integrate_parallaxes
from hmead.inference.kernels.simd import LANE_COUNT
from hmead.priors.galaxy import Sightline, distance_to_modulus, modulus_to_distance

# Distance modulus runs from 0 to 20 (10 pc to 100 kpc) in cells.
CELL_WIDTH = 0.1
CELL_COUNT = 200
# The priors on type change slowly with distance, so they are interpolated between knots.
KNOT_STEP = 0.5
KNOTS = np.arange(0, CELL_WIDTH * CELL_COUNT + KNOT_STEP / 2, KNOT_STEP)
# Extinction levels are even in ln(A + SOFTENING): fine near zero, and reaching past 50 mag.
SOFTENING = 0.5
LEVEL_STEP = 0.0625
FIRST_LEVEL = -1.1875


def level_to_extinction(level: np.ndarray) -> np.ndarray:
    """Convert a fractional level index to A, in mag."""
    return np.exp(FIRST_LEVEL + LEVEL_STEP * level) - SOFTENING


def extinction_to_level(A: np.ndarray) -> np.ndarray:
    """Convert A, in mag, to a fractional level index."""
    return (np.log(A + SOFTENING) - FIRST_LEVEL) / LEVEL_STEP


LEVELS = level_to_extinction(np.arange(84))
PADDED_LEVEL_COUNT = -(-len(LEVELS) // LANE_COUNT) * LANE_COUNT  # in whole SIMD vectors
MAX_EXTINCTION = 50.0  # mag; the range of the levels, less a margin for the smoothing
LEVEL_WIDTHS = (LEVELS + SOFTENING) * LEVEL_STEP
# Standard deviation, in levels, of the smoothing in A. It adds to σ_A in quadrature.
LEVEL_SMOOTHING = 0.5

DEFAULT_EDGES = np.r_[0, modulus_to_distance(np.arange(5, 16.41, 0.2))]
_POINTS_PER_SEGMENT = 8  # they resolve a parallax known to 0.5%
_MIN_RELATIVE_PARALLAX_ERROR = 0.005


@dataclass(frozen=True, eq=False)
class LikelihoodGrid:
    """Distance bins, and segments: the intersections of the bins with the cells in modulus.

    Stars nearer than the first edge count in the first bin, and those beyond the last in the last.
    """

    sightline: Sightline
    edges: np.ndarray  # (bin + 1,) pc

    @property
    def bin_count(self) -> int:
        return len(self.edges) - 1

    @cached_property
    def centres(self) -> np.ndarray:
        return (self.edges[1:] + self.edges[:-1]) / 2

    @cached_property
    def segment_edges(self) -> np.ndarray:
        """(segment + 1,) distance moduli."""
        inner = np.clip(distance_to_modulus(self.edges[1:-1]), 0, CELL_WIDTH * CELL_COUNT)
        return np.unique(np.r_[np.arange(CELL_COUNT + 1) * CELL_WIDTH, inner].round(6))

    @cached_property
    def _segment_centres(self) -> np.ndarray:
        return (self.segment_edges[1:] + self.segment_edges[:-1]) / 2

    @cached_property
    def segment_cell(self) -> np.ndarray:
        return (self._segment_centres / CELL_WIDTH).astype(np.int64)

    @cached_property
    def segment_bin(self) -> np.ndarray:
        return self.find_bins(modulus_to_distance(self._segment_centres))

    def find_bins(self, distance: np.ndarray) -> np.ndarray:
        """Return the bin index of each `distance`, in pc."""
        return np.searchsorted(self.edges[1:-1], distance)

    @cached_property
    def point_edges(self) -> np.ndarray:
        """The edges, in distance modulus, of the quadrature intervals."""
        segments = np.arange(len(self.segment_edges))
        points = np.arange(segments[-1] * _POINTS_PER_SEGMENT + 1) / _POINTS_PER_SEGMENT
        return np.interp(points, segments, self.segment_edges)

    @cached_property
    def _quadrature_points(self) -> tuple[np.ndarray, np.ndarray]:
        mu = (self.point_edges[1:] + self.point_edges[:-1]) / 2
        prior = self.sightline.compute_stars_per_modulus(mu) * np.diff(self.point_edges)
        parallax = 1000 / modulus_to_distance(mu)
        return parallax.astype(np.float32), (prior / prior.max() + 1e-14).astype(np.float32)

    @cached_property
    def quadrature(self) -> np.ndarray:
        """(true parallax | prior mass, point, segment), zero-padded to whole SIMD vectors."""
        values = np.reshape(self._quadrature_points, (2, -1, _POINTS_PER_SEGMENT)).mT
        return np.pad(values, [(0, 0), (0, 0), (0, -values.shape[2] % LANE_COUNT)]).copy()

    def integrate_parallaxes(self, parallax: np.ndarray, error: np.ndarray) -> np.ndarray:
        """The distance prior times exp(-χ²/2) of each parallax, summed over each segment.

        Returns an array shaped (sum | its derivative by a zero-point offset, star, segment).
        """
        inverse_error = np.nan_to_num(1 / compute_parallax_sigma(parallax, error)).astype(
            np.float32
        )
        out = np.empty((2, len(parallax), self.quadrature.shape[2]), np.float32)
        parallax = np.nan_to_num(parallax).astype(np.float32)
        integrate_parallaxes(parallax, inverse_error, self.quadrature, out)
        return out[..., : len(self.segment_bin)]

    def average_by_bin(self, segment_sums: np.ndarray) -> np.ndarray:
        """Turn (..., segment) sums under the distance prior into (..., bin) means under it."""
        prior = self.quadrature[1].sum(0)[: len(self.segment_bin)]
        membership = self.segment_bin[:, None] == np.arange(self.bin_count)
        return segment_sums @ (membership / np.maximum(prior @ membership, 1e-30)).astype("f4")

    def compute_distance_weights(self, parallax: np.ndarray, error: np.ndarray) -> np.ndarray:
        """Return the distance prior times each parallax likelihood, as (star, segment, point)."""
        expected, prior = self._quadrature_points
        weights = np.tile(prior, (len(parallax), 1))
        has_parallax = np.isfinite(parallax)
        width = compute_parallax_sigma(parallax, error)[has_parallax, None].astype(np.float32)
        terms = expected - parallax[has_parallax, None].astype(np.float32)
        terms /= width  # in place, since allocation costs more than the arithmetic
        terms *= terms
        terms *= -0.5
        np.exp(terms.clip(MIN_LOG_LIKELIHOOD, 0, out=terms), out=terms)
        terms *= prior
        weights[has_parallax] = terms
        return weights.reshape(len(parallax), -1, _POINTS_PER_SEGMENT)


def sum_by_segment(weights: np.ndarray) -> np.ndarray:
    """Sum (..., point) `weights` over the last axis. `sum` is far slower on so short an axis."""
    return weights @ np.ones(_POINTS_PER_SEGMENT, np.float32)


def compute_parallax_sigma(parallax: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Return the parallax error, in mas, with the floor that the quadrature can resolve."""
    return np.hypot(error, _MIN_RELATIVE_PARALLAX_ERROR * parallax)
