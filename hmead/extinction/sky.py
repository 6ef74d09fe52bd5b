"""The variation of extinction across a field, on a grid in the plane tangent to the sky."""

from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from hmead.utils.coordinates import to_lon_lat, to_unit_vectors


class SkyGrid(NamedTuple):
    """A square lattice in orthographic offsets (x, y), toward increasing l and b, in degrees.

    The nodes are in row-major order, and centred on the tangent point.
    """

    l: float
    b: float
    step: float = 1.0
    row_count: int = 2
    column_count: int = 2

    @classmethod
    def from_positions(cls, l: np.ndarray, b: np.ndarray, node_count: float) -> SkyGrid:
        """Return a grid of about `node_count` nodes that covers the positions, in degrees."""
        grid = cls(*np.array(to_lon_lat(to_unit_vectors(l, b).sum(0))).tolist())
        offsets = np.array(grid.project_positions(l, b))
        grid = cls(
            *np.array(grid.deproject_offsets(*(offsets.min(1) + offsets.max(1)) / 2)).tolist()
        )
        width, height = 2 * np.abs(grid.project_positions(l, b)).max(1) + 1e-9
        step = max(np.sqrt(width * height / node_count), 2 * max(width, height) / node_count)
        rows, columns = (max(round(side / step), 1) + 1 for side in (height, width))
        step = max(height / (rows - 1), width / (columns - 1))
        return cls(grid.l, grid.b, float(step), rows, columns)

    @property
    def offsets(self) -> np.ndarray:
        """The nodes' (x | y, node) offsets."""
        x, y = (np.arange(n) - (n - 1) / 2 for n in (self.column_count, self.row_count))
        return self.step * np.reshape(np.meshgrid(x, y), (2, -1))

    @property
    def _axes(self) -> np.ndarray:
        """The unit vectors of x, y and the tangent point, in rows."""
        return to_unit_vectors(np.array([90, 0, 0]) + self.l, np.array([0, self.b + 90, self.b]))

    def subdivide_cells(self) -> SkyGrid:
        """Return the grid with half the step."""
        return SkyGrid(
            self.l, self.b, self.step / 2, 2 * self.row_count - 1, 2 * self.column_count - 1
        )

    def project_positions(self, l: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the offsets x and y of Galactic positions."""
        x, y = np.degrees(self._axes[:2] @ to_unit_vectors(l, b).T)
        return x, y

    def deproject_offsets(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the Galactic l and b of offsets."""
        x, y = np.radians(x), np.radians(y)
        return to_lon_lat(
            np.stack([x, y, np.sqrt(np.maximum(1 - x**2 - y**2, 0))], -1) @ self._axes
        )

    def compute_weights(self, l: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (position, corner) nodes and weights of bilinear interpolation.

        A position off the grid takes the values at its edge, and a NaN position has NaN weights.
        """
        lower, fractions = [], []
        counts = self.column_count, self.row_count
        for offset, count in zip(self.project_positions(l, b), counts, strict=True):
            index = np.clip(offset / self.step + (count - 1) / 2, 0, count - 1).astype(np.float32)
            lower.append(np.fmin(index, count - 2).astype(np.int32))
            fractions.append(index - lower[-1].astype(np.float32))
        corners = np.array([0, 1, self.column_count, self.column_count + 1], np.int32)
        x, y = fractions
        weights = np.stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y], 1)
        return (lower[1] * self.column_count + lower[0])[:, None] + corners, weights

    def interpolate_values(self, values: np.ndarray, l: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Interpolate (node, bin) `values` to (position, bin)."""
        nodes, weights = self.compute_weights(l, b)
        starts = np.arange(0, nodes.size + 1, nodes.shape[1])
        return csr_array((weights.ravel(), nodes.ravel(), starts), (len(l), len(values))) @ values


class SkyStructure(NamedTuple):
    """The profile at each node of a grid. Every array is in units of the field's mean A.

    Attributes
    ----------
    grid : SkyGrid
    factor, error, scatter : ndarray, shape (node, bin)
        The local mean A, its error given the field's mean, and the stars' scatter about it.
    """

    grid: SkyGrid
    factor: np.ndarray
    error: np.ndarray
    scatter: np.ndarray

    def interpolate_profiles(self, l: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (position, bin) mean A of one star and its standard deviation."""
        variance = self.grid.interpolate_values(self.error**2 + self.scatter**2, l, b)
        return self.grid.interpolate_values(self.factor, l, b), np.sqrt(variance)
