"""Sparse storage of the tabulated likelihoods, laid out for sequential access."""

from typing import NamedTuple

import numpy as np

from hmead.inference.kernels.compilation import jit_kernel
from hmead.inference.kernels.simd import LANE_COUNT, allocate_aligned, load, reduce_sum, store
from hmead.inference.likelihood_grid import LEVELS


class Tiles(NamedTuple):
    """Likelihoods on the (bin, level) grid, in tiles of `LANE_COUNT` similar stars.

    For each bin, a tile stores only the span of levels at which any of its stars is non-zero.
    Values are bfloat16, which rounds them by 0.2% and halves the memory traffic.
    """

    rows: np.ndarray  # (row, lane)
    spans: np.ndarray  # (tile, bin, first level | last level + 1 | first row)
    log_scale: np.ndarray  # (star,) log of the factor by which the stored values are multiplied

    @classmethod
    def pack(cls, dense: np.ndarray, log_scale: np.ndarray) -> Tiles:
        """Compress `dense`, a float32 array shaped (tile, bin, level, lane)."""
        spans = np.zeros((*dense.shape[:2], 3), np.int32)
        rows = np.empty((_find_spans(dense, spans), LANE_COUNT), np.uint16)
        _copy_spans(dense.view(np.uint32), spans, rows)
        return cls(rows, spans, log_scale)

    @classmethod
    def join(cls, parts: list[Tiles]) -> Tiles:
        """Concatenate `parts`, of which only the last may end in an incomplete tile."""
        starts = np.cumsum([0] + [len(part.rows) for part in parts])
        spans = np.concatenate([part.spans for part in parts])
        spans[:, :, 2] += np.repeat(starts[:-1], [len(part.spans) for part in parts])[:, None]
        rows = allocate_aligned((starts[-1], LANE_COUNT), np.uint16)
        np.concatenate([part.rows for part in parts], out=rows)
        return cls(rows, spans, np.concatenate([part.log_scale for part in parts]))

    def sum_groups(self, group: np.ndarray, weight: np.ndarray, bins: slice) -> np.ndarray:
        """Return the (group, bin, level) sums of the stars, given (star,) `group` and `weight`."""
        spans = self.spans[:, bins].copy()
        sums = np.zeros((group.max() + 1, spans.shape[1], len(LEVELS)), np.float32)
        _add_stars(
            self.rows,
            spans,
            group,
            weight.astype(np.float32),
            allocate_aligned((LANE_COUNT,)),
            sums,
        )
        return sums


@jit_kernel
def _add_stars(
    rows: np.ndarray,
    spans: np.ndarray,
    group: np.ndarray,
    weight: np.ndarray,
    lanes: np.ndarray,
    sums: np.ndarray,
) -> None:
    for tile in range(len(spans)):
        for k in range(spans.shape[1]):
            first, last, row = spans[tile, k, 0], spans[tile, k, 1], spans[tile, k, 2]
            for a in range(first, last):
                store(lanes, (0,), load(rows, (row + a - first, 0)))
                for i in range(tile * LANE_COUNT, min((tile + 1) * LANE_COUNT, len(group))):
                    sums[group[i], k, a] += weight[i] * lanes[i % LANE_COUNT]


@jit_kernel
def _find_spans(dense: np.ndarray, spans: np.ndarray) -> int:
    """Fill `spans` from the non-zero levels of `dense`, and return the total row count."""
    row = 0
    for tile in range(len(dense)):
        for k in range(dense.shape[1]):
            first, last = dense.shape[2], 0
            for a in range(dense.shape[2]):
                if reduce_sum(load(dense, (tile, k, a, 0))) > 0:
                    first, last = min(first, a), a + 1
            spans[tile, k, 0], spans[tile, k, 1], spans[tile, k, 2] = min(first, last), last, row
            row += max(last - first, 0)
    return row


@jit_kernel
def _copy_spans(bits: np.ndarray, spans: np.ndarray, rows: np.ndarray) -> None:
    """Round the spans of float32 `bits` to bfloat16, and write them to `rows`."""
    for tile in range(len(bits)):
        for k in range(bits.shape[1]):
            first, last, row = spans[tile, k, 0], spans[tile, k, 1], spans[tile, k, 2]
            for a in range(first, last):
                for lane in range(LANE_COUNT):
                    rows[row + a - first, lane] = (bits[tile, k, a, lane] + 0x8000) >> 16
