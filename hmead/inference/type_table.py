"""Stellar types: cells of the model grid, merged where the bands cannot distinguish them."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array

from hmead.inference.kernels.batching import order_by_similarity, pack_blocks
from hmead.inference.kernels.simd import LANE_COUNT
from hmead.inference.likelihood_grid import KNOT_STEP, KNOTS
from hmead.models.grid import StellarGrid
from hmead.priors.components import COMPONENTS
from hmead.priors.galaxy import Sightline, modulus_to_distance
from hmead.priors.model_offsets import compute_offset_patterns
from hmead.priors.stellar_population import compute_type_weights

_MAGNITUDE_STEP = 0.2
_GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2
# For each lattice: its relative spacing, and the fraction of the stars left to the next, coarser
# one.
_LATTICES = ((1, 0.05), (1.8, 0.003), (3.5, 0))


class TypeBlocks(NamedTuple):
    """Types in SIMD blocks, for the kernels. The blocks repeat for each reddening law."""

    photometry_coefficients: np.ndarray  # (block, band, magnitude | slope | curvature in A, lane)
    centres: np.ndarray  # the same for the blocks' means, with a block in each lane
    radius: np.ndarray  # (block, at A = 0 | per unit A) bounding radius of a block's colours
    knee: np.ndarray  # (band,) the A at which the curvature saturates, mag
    patterns: np.ndarray  # (block of one law, offset, lane)
    labels: np.ndarray  # (block of one law, log Teff | log g | [Fe/H], lane)
    prior: np.ndarray  # (knot, type)
    law: np.ndarray  # (knot, law) the prior of each reddening law


def get_labels(grid: StellarGrid) -> np.ndarray:
    """Return the spectroscopic labels, shaped (cell, log Teff | log g | [Fe/H])."""
    return np.c_[grid.log_teff, grid.logg, grid.feh]


def estimate_cell_weights(
    grid: StellarGrid, sightline: Sightline, band: int, magnitudes: np.ndarray
) -> np.ndarray:
    """Estimate each cell's (cell,) fraction of the stars that have `magnitudes` in `band`.

    The estimate averages over 0.2, 1 and 4 times the extinction of the smooth disc.
    """
    absolute = grid.magnitude[:, band]
    magnitude_grid = np.arange(absolute.min(), absolute.max() + KNOT_STEP, KNOT_STEP)
    band_extinction = grid.slope[0, band] * sightline.compute_disc_extinction(
        modulus_to_distance(KNOTS)
    )
    observed = np.quantile(magnitudes, np.linspace(0, 1, 21))[:, None, None, None]
    apparent = (
        magnitude_grid[:, None] + KNOTS + np.reshape([0.2, 1, 4], (-1, 1, 1)) * band_extinction
    )
    density = np.exp(-2 * (apparent - observed) ** 2).sum(
        (0, 1)
    ) * sightline.compute_stars_per_modulus(KNOTS)
    counts = (
        sightline.compute_mixture_weights(KNOTS, grid.feh_edges) @ density.T
    )  # (component, [Fe/H], rung)
    counts += 1e-9 * counts.max()
    magnitude_index = np.rint((absolute - magnitude_grid[0]) / KNOT_STEP).astype(int)
    weight = (
        compute_type_weights(grid, sightline.priors) * counts[:, grid.cell[:, 2], magnitude_index]
    ).sum(0)
    return weight / weight.sum() + 1e-30


def _merge_cells(
    colours: np.ndarray, extra_coordinates: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Return each cell's type index. Rare cells are merged on coarser lattices."""
    # One odd multiplier per axis hashes a row of integers to a single key.
    axes = colours.shape[1] + extra_coordinates.shape[1]
    multipliers = np.random.default_rng(0).integers(2**62, size=axes) * 2 + 1
    merged, cells = np.full(len(weight), -1), np.arange(len(weight))
    for spacing, rare_fraction in _LATTICES:
        keys = (
            np.rint(np.c_[colours[cells] / spacing, extra_coordinates[cells]]).astype(np.int64)
            @ multipliers
        )
        _, group = np.unique(keys, return_inverse=True)
        merged[cells] = merged.max() + 1 + group
        totals = np.bincount(group, weight[cells])
        sorted_totals = np.sort(totals)
        cells = cells[
            totals[group] < sorted_totals[sorted_totals.cumsum() <= rare_fraction].max(initial=0)
        ]
    return np.unique(merged, return_inverse=True)[1]


class TypeTable:
    """The grid's cells, merged into types of similar colour and magnitude.

    `resolution` (band,) is the lattice step, in mag, of each band's colour against
    `reference_band`. `inverse_r_offsets` (law,) holds 1/R − 1/3.1 of each reddening law. `weight`
    (cell,) is each cell's fraction of the observed stars. `extra_coordinates` (cell, axis) are
    further lattice coordinates, in steps.
    """

    def __init__(
        self,
        grid: StellarGrid,
        reference_band: int,
        resolution: np.ndarray,
        inverse_r_offsets: np.ndarray,
        weight: np.ndarray,
        extra_coordinates: np.ndarray,
    ) -> None:
        self.grid, self.inverse_r_offsets = grid, inverse_r_offsets
        self._cached_prior: tuple[Sightline, np.ndarray] | None = None
        # Colours lie near a low-dimensional manifold, so a lattice along their principal axes has
        # the fewest occupied cells.
        colours = (grid.magnitude - grid.magnitude[:, [reference_band]]) / resolution.astype(
            np.float32
        )
        colours -= weight @ colours
        axes = np.linalg.eigh(np.cov(colours[::20].T, aweights=weight[::20]))[1]
        extra_coordinates = np.c_[
            grid.magnitude[:, reference_band] / _MAGNITUDE_STEP, extra_coordinates
        ]
        merged = _merge_cells(colours @ axes, extra_coordinates, weight)

        fraction_of_type = weight / np.bincount(merged, weight)[merged]
        average = csr_array((fraction_of_type, (merged, np.arange(len(merged)))))
        magnitude = average @ grid.magnitude
        colours = magnitude - magnitude.mean(1, keepdims=True)
        order = order_by_similarity(np.c_[colours, 0.01 * magnitude.mean(1)])
        average = average[order]

        self.type_of_cell = np.argsort(order)[merged]
        self.size = -(-len(order) // LANE_COUNT) * LANE_COUNT
        self._labels = pack_blocks(average @ get_labels(grid))
        self._patterns = pack_blocks(average @ compute_offset_patterns(grid.log_teff).T)
        parts = [pack_blocks(average @ part) for part in (grid.magnitude, grid.slope, grid.curve)]
        r_slope = pack_blocks(average @ grid.r_slope)
        # The grid in 1/R is too coarse for a highly reddened star, so the types are dithered across
        # one grid step with a low-discrepancy sequence.
        dither = np.ptp(inverse_r_offsets[:2]) * (
            np.arange(len(order)) * _GOLDEN_RATIO_CONJUGATE % 1 - 0.5
        )
        parts[1] += pack_blocks(dither[:, None]) * r_slope
        self._coefficients = np.stack(
            [
                np.stack([parts[0], parts[1] + inverse_r_offset * r_slope, parts[2]], 2)
                for inverse_r_offset in inverse_r_offsets
            ]
        ).astype(np.float32)

    def sum_by_type(self, sightline: Sightline, values: np.ndarray) -> np.ndarray:
        """Return (knot, type, value) prior-weighted sums of (component, cell, value) `values`."""
        mixture = sightline.compute_mixture_weights(KNOTS, self.grid.feh_edges).astype(np.float32)
        feh_count, type_weights = (
            mixture.shape[1],
            compute_type_weights(self.grid, sightline.priors),
        )
        row_index = self.grid.cell[:, 2].astype(np.int32) * self.size + self.type_of_cell
        indices, shape = (
            (row_index, np.arange(len(row_index) + 1)),
            (feh_count * self.size, len(row_index)),
        )
        enabled_components = [
            c for c, component in enumerate(COMPONENTS) if component.is_enabled(sightline.priors)
        ]
        by_feh = np.array(
            [csc_array((type_weights[c], *indices), shape) @ values[c] for c in enabled_components]
        ).reshape(len(enabled_components) * feh_count, -1)
        sums = mixture[enabled_components].reshape(len(by_feh), -1).T @ by_feh
        return sums.reshape(len(KNOTS), self.size, -1)

    def compute_prior(self, sightline: Sightline) -> np.ndarray:
        """Return the (knot, type) prior probability of each type. The last result is cached."""
        cached = self._cached_prior
        if cached is None or cached[0] != sightline:
            ones = np.ones((len(COMPONENTS), len(self.type_of_cell), 1), np.float32)
            counts = self.sum_by_type(sightline, ones)[..., 0]
            cached = self._cached_prior = sightline, counts * (counts > 1e-20)  # avoids subnormals
        return cached[1]

    def to_kernel_data(self, prior: np.ndarray, offsets: np.ndarray, law: np.ndarray) -> TypeBlocks:
        """Return the blocks, with (offset, band) `offsets` added to the model magnitudes."""
        coefficients = self._coefficients.copy()
        coefficients[:, :, :, 0] += offsets[:-1].T.astype(np.float32) @ self._patterns
        coefficients[:, :, :, 1] += offsets[-1, :, None]
        coefficients = coefficients.reshape(-1, *coefficients.shape[2:])
        centres = coefficients.mean(-1, keepdims=True)
        deviation = (coefficients - centres)[:, :, :2]
        radius = np.sqrt(np.square(deviation - deviation.mean(1, keepdims=True)).sum(1).max(-1))
        return TypeBlocks(
            photometry_coefficients=coefficients,
            centres=pack_blocks(centres[..., 0]),
            radius=radius,
            knee=self.grid.knee.astype(np.float32),
            patterns=self._patterns,
            labels=self._labels,
            prior=prior,
            law=np.ascontiguousarray(law, np.float32),
        )
