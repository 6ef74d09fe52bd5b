"""The forward model of one star: its magnitudes, their fit and its selection probability."""

from typing import NamedTuple

import numpy as np

from hmead.inference.kernels.compilation import jit_helper, jit_inline
from hmead.inference.kernels.simd import (
    LANE_COUNT,
    Vector,
    allocate_aligned,
    broadcast,
    exp,
    load,
    reduce_sum,
    store,
)
from hmead.inference.likelihood_grid import (
    CELL_COUNT,
    LEVELS,
    PADDED_LEVEL_COUNT,
    level_to_extinction,
)
from hmead.inference.type_table import TypeBlocks

# the role of a band in which a star has no measurement
NO_ROLE, MISSING, TOO_FAINT, SATURATED, ONE_OF = range(5)
# A selection node is evaluated at every level of A, and at four more below, which the convolution
# reaches. A coarser grid would smooth the selection function more than the stars' likelihoods, and
# bias A at a cut.
NODE_EXTINCTIONS = level_to_extinction(np.arange(-4, len(LEVELS)))
_SIGMOID_SATURATION = 17.0  # the sigmoid rounds to 1 beyond it
HISTOGRAM_ROWS, HISTOGRAM_COLUMNS, COLUMN_MARGIN = 1900, 512, 96


class StarData(NamedTuple):
    """The observations of stars or of selection nodes, as contiguous arrays."""

    magnitude: np.ndarray  # (star, band); 0 where not measured
    weight: np.ndarray  # (star, band) inverse variance; 0 where not measured
    role: np.ndarray  # (star, band) NO_ROLE, MISSING, TOO_FAINT, SATURATED or ONE_OF
    cut_width: np.ndarray  # (star, cut) logistic scale of each cut, mag; 0 where it does not apply
    label: np.ndarray  # (star, 3) log Teff, log g and [Fe/H] from a spectrum
    label_weight: np.ndarray  # (star, 3, 3) their inverse covariance
    distance_weight: np.ndarray  # (star, segment)


class SelectionParameters(NamedTuple):
    """The selection function and the other parameters that are common to a field's stars."""

    for_nodes: bool  # whether the rows are selection nodes
    detection: np.ndarray  # (role, band, peak completeness | bright limit | faint limit | width)
    cuts: np.ndarray  # (cut, band + 1): rows are kept where coefficients · magnitudes < the last
    luminosity_scatter: float  # mag
    segment_cell: np.ndarray  # (segment,) cell index
    segment_bin: np.ndarray  # (segment,) bin index


class StarWorkspace(NamedTuple):
    """Preallocated arrays for one thread. A *trial* is a block of types at a fitted (μ, A)."""

    centre_fits: np.ndarray  # (μ | A | χ², block) the fit of each block's mean
    block: np.ndarray  # (trial,) block index
    trial: np.ndarray  # (trial, μ | A | likelihood | prior at the knots on either side, lane)
    # (magnitude | slope | derivative of the log selection probability, band, lane)
    band: np.ndarray
    lanes: np.ndarray  # (6, lane) scratch for scalar access to vectors
    histogram: np.ndarray  # (row, column)
    line: np.ndarray  # (column,) the histogram, convolved along A
    taps: np.ndarray  # the convolution kernels along u and along A
    likelihood: np.ndarray  # (cell, padded level)
    prior: np.ndarray  # (cell, padded level)
    binned: np.ndarray  # (bin, padded level)
    occupied: np.ndarray  # (vector, bin | first level) the non-zero vectors of `binned`
    draw_weights: np.ndarray  # (draw,)
    sums: np.ndarray  # (offset, band, lane); the last offset is that of the slope with A

    @classmethod
    def allocate(
        cls, types: TypeBlocks, selection: SelectionParameters, bin_count: int
    ) -> StarWorkspace:
        block_count, band_count = types.photometry_coefficients.shape[:2]
        trial_count = block_count * (len(NODE_EXTINCTIONS) if selection.for_nodes else 1)
        grid_shape = (CELL_COUNT + LANE_COUNT, PADDED_LEVEL_COUNT)
        return cls(
            centre_fits=np.zeros((3, block_count + LANE_COUNT), np.float32),
            block=np.zeros(trial_count, np.int64),
            trial=allocate_aligned((trial_count, 5, LANE_COUNT)),
            band=allocate_aligned((3, band_count, LANE_COUNT)),
            lanes=allocate_aligned((6, LANE_COUNT)),
            histogram=allocate_aligned((HISTOGRAM_ROWS, HISTOGRAM_COLUMNS)),
            line=allocate_aligned((HISTOGRAM_COLUMNS,)),
            taps=allocate_aligned((HISTOGRAM_ROWS,)),
            likelihood=allocate_aligned(grid_shape),
            prior=allocate_aligned(grid_shape),
            binned=allocate_aligned((bin_count, PADDED_LEVEL_COUNT)),
            occupied=np.zeros((bin_count * PADDED_LEVEL_COUNT // LANE_COUNT, 2), np.int64),
            draw_weights=allocate_aligned((LANE_COUNT,)),
            sums=allocate_aligned((types.patterns.shape[1] + 1, band_count, LANE_COUNT)),
        )


@jit_inline
def predict_magnitude(
    coefficients: np.ndarray, block: int, band_index: int, knee: np.ndarray, mu: Vector, A: Vector
) -> tuple:
    """Return a block's apparent magnitudes in one band at (`mu`, `A`), and their slopes with A."""
    slope, curvature = (
        load(coefficients, (block, band_index, 1, 0)),
        load(coefficients, (block, band_index, 2, 0)),
    )
    saturation = 1 / (1 + max(A, 0 - A) * (1 / knee[band_index]))
    nonlinear_slope = curvature * A * saturation
    return load(coefficients, (block, band_index, 0, 0)) + mu + A * (
        slope + nonlinear_slope
    ), slope + nonlinear_slope * (1 + saturation)


@jit_inline
def take_gauss_newton_step(
    coefficients: np.ndarray,
    block: int,
    knee: np.ndarray,
    stars: StarData,
    star: int,
    mu: Vector,
    A: Vector,
) -> tuple:
    """Take one Gauss-Newton step in (μ, A). Return μ, A, χ², the shear and the precision of A."""
    weight_sum = np.float32(0)
    slope_sum = residual_sum = cross_sum = residual_squares = broadcast(0)
    # Regularised, for two bands of equal wavelength.
    slope_squares = broadcast(0.01)
    for band_index in range(len(knee)):
        weight = stars.weight[star, band_index]
        if weight > 0:
            model, slope = predict_magnitude(coefficients, block, band_index, knee, mu, A)
            residual = stars.magnitude[star, band_index] - model
            weight_sum += weight
            slope_sum, slope_squares = (
                slope_sum + weight * slope,
                slope_squares + weight * slope * slope,
            )
            residual_sum, cross_sum = (
                residual_sum + weight * residual,
                cross_sum + weight * residual * slope,
            )
            residual_squares += weight * residual * residual
    shear, mean_residual = slope_sum * (1 / weight_sum), residual_sum * (1 / weight_sum)
    precision = max(slope_squares - slope_sum * shear, 0.01)
    delta_A = (cross_sum - residual_sum * shear) / precision
    chi2 = residual_squares - residual_sum * mean_residual - delta_A * delta_A * precision
    return mu + mean_residual - shear * delta_A, A + delta_A, chi2, shear, precision


@jit_helper
def _compute_sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(0 - x))


@jit_inline
def compute_selection_probability(
    types: TypeBlocks,
    selection: SelectionParameters,
    stars: StarData,
    star: int,
    band_scratch: np.ndarray,
    block: int,
    position: tuple,
) -> Vector:
    """Return the probability of a star's non-detections, cuts and spectrum, for a block of types.

    `position` is (μ, A). The derivatives of the log probability by each model magnitude are left in
    `band_scratch[2]`.
    """
    band_count = len(types.knee)
    probability = p_none_detected = broadcast(1)
    requires_one = False
    for band_index in range(band_count):
        model = derivative = broadcast(0)
        role = stars.role[star, band_index]
        if role != NO_ROLE or selection.for_nodes:
            model = predict_magnitude(
                types.photometry_coefficients,
                block,
                band_index,
                types.knee,
                position[0],
                position[1],
            )[0]
        if role != NO_ROLE:
            detection = selection.detection
            inverse_width = 1 / detection[role, band_index, 3]
            bright_margin, unsaturated = (
                (model - detection[role, band_index, 1]) * inverse_width,
                broadcast(1),
            )
            if reduce_sum(bright_margin < _SIGMOID_SATURATION) > 0:
                unsaturated = _compute_sigmoid(bright_margin)
            above_limit = _compute_sigmoid((detection[role, band_index, 2] - model) * inverse_width)
            p_detected = detection[role, band_index, 0] * unsaturated * above_limit
            derivative = p_detected * (unsaturated - above_limit) * inverse_width / (1 - p_detected)
            if role == ONE_OF:
                requires_one, p_none_detected = True, p_none_detected * (1 - p_detected)
            else:
                probability *= 1 - p_detected
        store(band_scratch, (0, band_index, 0), model)
        store(band_scratch, (2, band_index, 0), derivative)
    if requires_one:
        p_any_detected = 1.00001 - p_none_detected
        probability *= p_any_detected
        for band_index in range(band_count):
            if stars.role[star, band_index] == ONE_OF:
                store(
                    band_scratch,
                    (2, band_index, 0),
                    0 - load(band_scratch, (2, band_index, 0)) * p_none_detected / p_any_detected,
                )
    for cut in range(len(selection.cuts)):
        if stars.cut_width[star, cut] > 0:
            inverse_width, margin = (
                1 / stars.cut_width[star, cut],
                broadcast(selection.cuts[cut, band_count]),
            )
            for band_index in range(band_count):
                margin -= selection.cuts[cut, band_index] * load(band_scratch, (0, band_index, 0))
            p_kept = _compute_sigmoid(margin * inverse_width)
            probability = max(probability * p_kept, 1e-15)
            for band_index in range(band_count):
                derivative = load(band_scratch, (2, band_index, 0)) - (1 - p_kept) * (
                    inverse_width * selection.cuts[cut, band_index]
                )
                store(band_scratch, (2, band_index, 0), derivative)
    if (
        stars.label_weight[star, 0, 0]
        + stars.label_weight[star, 1, 1]
        + stars.label_weight[star, 2, 2]
        > 0
    ):
        chi2, type_block = broadcast(0), block % len(types.labels)
        for j in range(3):
            for k in range(3):
                deviation = load(types.labels, (type_block, j, 0)) - stars.label[star, j]
                other_deviation = load(types.labels, (type_block, k, 0)) - stars.label[star, k]
                chi2 += deviation * other_deviation * stars.label_weight[star, j, k]
        probability *= exp(-0.5 * chi2)
    return probability
