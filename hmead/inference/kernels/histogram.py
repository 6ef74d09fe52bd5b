"""The histogram of a star's best fits in (A, u), and its convolution with a Gaussian."""

import math

import numpy as np

from hmead.inference.kernels.compilation import jit_helper, jit_inline
from hmead.inference.kernels.simd import (
    LANE_COUNT,
    Vector,
    broadcast,
    exp,
    floor,
    gather,
    load,
    reduce_max,
    store,
)
from hmead.inference.kernels.star_model import (
    COLUMN_MARGIN,
    HISTOGRAM_COLUMNS,
    HISTOGRAM_ROWS,
    StarWorkspace,
)
from hmead.inference.likelihood_grid import (
    CELL_COUNT,
    CELL_WIDTH,
    KNOT_STEP,
    LEVEL_SMOOTHING,
    LEVEL_WIDTHS,
    LEVELS,
    PADDED_LEVEL_COUNT,
)
from hmead.inference.type_table import TypeBlocks

_LANE_INDICES = np.arange(LANE_COUNT, dtype=np.float32)
_TRUNCATION_SIGMAS = 3.5  # where a Gaussian kernel is truncated
_ROW_TAPS_START = 96  # index in `StarWorkspace.taps` of the kernel along A


@jit_inline
def locate_trial(workspace: StarWorkspace, trial: int, frame: tuple) -> tuple:
    """Return a trial's likelihood, and its fractional row, column and knot indices.

    `frame` is the histogram's (shear, first u, first A, row step). The likelihood is 0 where it is
    negligible or outside the histogram.
    """
    shear, first_u, first_A, row_step = frame
    mu, A = load(workspace.trial, (trial, 0, 0)), load(workspace.trial, (trial, 1, 0))
    likelihood = load(workspace.trial, (trial, 2, 0))
    row, column = (A - first_A) * (1 / row_step), (mu + shear * A - first_u) * (1 / CELL_WIDTH)
    is_valid = (likelihood > 1e-7) * (row > 1) * (row < HISTOGRAM_ROWS - 3) * (LEVELS[-1] + 5 > A)
    is_valid *= (column > COLUMN_MARGIN) * (column < HISTOGRAM_COLUMNS - COLUMN_MARGIN)
    row, column = (
        min(max(row, 1), HISTOGRAM_ROWS - 3),
        min(max(column, COLUMN_MARGIN), HISTOGRAM_COLUMNS - COLUMN_MARGIN),
    )
    knot = min(max(mu, 0), CELL_WIDTH * CELL_COUNT - 1e-3) * (1 / KNOT_STEP)
    return is_valid * max(likelihood, 0), row, column, knot


@jit_inline
def _look_up_prior(types: TypeBlocks, workspace: StarWorkspace, trial: int, knot: Vector) -> None:
    """Store a trial's type prior at the knots on either side of it."""
    law, type_block = divmod(workspace.block[trial], len(types.labels))
    type_count, law_count = types.prior.shape[1], types.law.shape[1]
    for side in range(2):
        knot_index = floor(knot) + side
        prior = gather(
            types.prior,
            knot_index * type_count + type_block * LANE_COUNT + load(_LANE_INDICES, (0,)),
        )
        if law_count > 1:
            prior *= gather(types.law, knot_index * law_count + law)
        store(workspace.trial, (trial, 3 + side, 0), prior)


@jit_inline
def interpolate_type_prior(workspace: StarWorkspace, trial: int, knot: Vector) -> tuple:
    """Return a deposited trial's type prior, and its difference between the adjacent knots."""
    near, far = load(workspace.trial, (trial, 3, 0)), load(workspace.trial, (trial, 4, 0))
    return near + (knot - floor(knot)) * (far - near), far - near


@jit_helper
def deposit_bilinear(
    types: TypeBlocks, workspace: StarWorkspace, trial_count: int, frame: tuple
) -> tuple:
    """Deposit the trials in the histogram with bilinear (cloud-in-cell) weights.

    Returns the occupied region: (first row, row stop, first column, column stop).
    """
    histogram, lanes = workspace.histogram, workspace.lanes
    low_row, high_row, low, high = (
        broadcast(HISTOGRAM_ROWS),
        broadcast(0),
        broadcast(HISTOGRAM_COLUMNS),
        broadcast(0),
    )
    for trial in range(trial_count):
        likelihood, row, column, knot = locate_trial(workspace, trial, frame)
        _look_up_prior(types, workspace, trial, knot)
        mass = likelihood * interpolate_type_prior(workspace, trial, knot)[0]
        r, c, unused = floor(row), floor(column), (1 - (mass > 0)) * HISTOGRAM_ROWS
        low_row, high_row = min(low_row, r - 1 + unused), max(high_row, r + 3 - unused)
        low, high = min(low, c + unused), max(high, c + 2 - unused)
        upper, right = mass * (row - r), column - c
        store(lanes, (0, 0), r - unused)
        store(lanes, (1, 0), c)
        store(lanes, (2, 0), (mass - upper) * (1 - right))
        store(lanes, (3, 0), (mass - upper) * right)
        store(lanes, (4, 0), upper * (1 - right))
        store(lanes, (5, 0), upper * right)
        for lane in range(LANE_COUNT):
            if lanes[0, lane] > 0:
                j, k, one = np.uint32(lanes[0, lane]), np.uint32(lanes[1, lane]), np.uint32(1)
                histogram[j, k] += lanes[2, lane]
                histogram[j, k + one] += lanes[3, lane]
                histogram[j + one, k] += lanes[4, lane]
                histogram[j + one, k + one] += lanes[5, lane]
    return (
        -int(reduce_max(0 - low_row)),
        int(reduce_max(high_row)),
        -int(reduce_max(0 - low)),
        int(reduce_max(high)),
    )


@jit_helper
def _write_gaussian_taps(
    taps: np.ndarray, start: int, centre: float, width: float, unit: float, span: tuple
) -> tuple:
    """Write a Gaussian density, sampled at the integers in `span`, from `taps[start]` on.

    Returns the (start, stop) range of those integers.
    """
    first = max(math.ceil(centre - _TRUNCATION_SIGMAS * width), span[0])
    last = min(math.floor(centre + _TRUNCATION_SIGMAS * width) + 1, span[1])
    peak = 1 / (math.sqrt(2 * math.pi) * width * unit)
    for j in range(first, last, LANE_COUNT):
        z = (load(_LANE_INDICES, (0,)) + (j - centre)) * (1 / width)
        store(taps, (start + j - first,), peak * exp(-0.5 * z * z))
    return first, last


@jit_helper
def convolve_gaussian(
    workspace: StarWorkspace, frame: tuple, widths: tuple, region: tuple, transpose: bool
) -> None:
    """Convolve the histogram with a separable Gaussian, into `workspace.likelihood`.

    With `transpose`, apply the adjoint: from `workspace.prior` into the histogram. `widths` are the
    standard deviations along A and u, in mag.
    """
    shear, first_u, first_A, row_step = frame
    low_row, high_row, low, high = region
    histogram, line, taps = workspace.histogram, workspace.line, workspace.taps
    for level in range(len(LEVELS)):
        # Bilinear deposition has added a variance of row_step² / 6.
        variance = max(widths[0] ** 2 - row_step**2 / 6, 0)
        width = math.sqrt(variance + (LEVEL_SMOOTHING * LEVEL_WIDTHS[level]) ** 2)
        centre, width = (LEVELS[level] - first_A) / row_step, max(width / row_step, 0.6)
        r0, r1 = _write_gaussian_taps(
            taps, _ROW_TAPS_START, centre, width, row_step, (low_row, high_row)
        )
        if r0 >= r1:
            continue
        shift = (CELL_WIDTH / 2 + shear * LEVELS[level] - first_u) / CELL_WIDTH
        j0, j1 = _write_gaussian_taps(
            taps, 0, shift, widths[1] / CELL_WIDTH, CELL_WIDTH, (-10_000, 10_000)
        )
        cells = range(max(low - j1 + 1, 0), min(high - j0, CELL_COUNT), LANE_COUNT)
        for c in range(0, HISTOGRAM_COLUMNS, LANE_COUNT):
            store(line, (c,), broadcast(0))
        if transpose:
            # The adjoint is a correlation with the same taps, of the cells at their first columns.
            for c in cells:
                offsets = (load(_LANE_INDICES, (0,)) + c) * PADDED_LEVEL_COUNT + level
                store(line, (c + j0,), gather(workspace.prior, offsets))
            for c in range(low, high, LANE_COUNT):
                convolved = broadcast(0)
                for j in range(j1 - j0):
                    convolved += taps[j] * load(line, (c - j,))
                for r in range(r0, r1):
                    term = taps[_ROW_TAPS_START + r - r0] * convolved
                    store(histogram, (r, c), load(histogram, (r, c)) + term)
        else:
            for c in range(low, high, LANE_COUNT):
                convolved = broadcast(0)
                for r in range(r0, r1):
                    convolved += taps[_ROW_TAPS_START + r - r0] * load(histogram, (r, c))
                store(line, (c,), convolved)
            for c in cells:
                convolved = broadcast(0)
                for j in range(j0, j1):
                    convolved += taps[j - j0] * load(line, (c + j,))
                store(workspace.lanes, (0, 0), convolved)
                for lane in range(min(LANE_COUNT, cells.stop - c)):
                    workspace.likelihood[c + lane, level] = workspace.lanes[0, lane]


@jit_helper
def clear_region(array: np.ndarray, region: tuple) -> None:
    """Zero a (first row, row stop, first column, column stop) `region`, in whole vectors."""
    for r in range(region[0], region[1]):
        for c in range(region[2], region[3], LANE_COUNT):
            store(array, (r, c), broadcast(0))
