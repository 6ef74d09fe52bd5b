"""The parallax likelihood, integrated over each distance segment under the distance prior."""

import numpy as np

from hmead.inference.kernels.compilation import jit_kernel
from hmead.inference.kernels.simd import LANE_COUNT, broadcast, exp, load, store

MIN_LOG_LIKELIHOOD = -30.0  # keeps the products of the weights clear of float32 underflow


@jit_kernel
def integrate_parallaxes(
    parallax: np.ndarray, inverse_error: np.ndarray, quadrature: np.ndarray, out: np.ndarray
) -> None:
    """Sum prior × exp(-χ²/2) over the quadrature points of each segment.

    `inverse_error` is 0 for a star without a parallax. `quadrature` is shaped (true parallax |
    prior mass, point, segment), and `out` (sum | its derivative by a zero-point offset, star,
    segment). The segment axes are padded to a multiple of LANE_COUNT.
    """
    for star in range(len(parallax)):
        for segment in range(0, quadrature.shape[2], LANE_COUNT):
            weight = derivative = broadcast(0)
            for point in range(quadrature.shape[1]):
                z = (parallax[star] - load(quadrature, (0, point, segment))) * inverse_error[star]
                likelihood = exp(max(-0.5 * z * z, MIN_LOG_LIKELIHOOD))
                mass = likelihood * load(quadrature, (1, point, segment))
                weight += mass
                derivative += mass * z * (z * z < -2 * MIN_LOG_LIKELIHOOD)
            store(out, (0, star, segment), weight)
            store(out, (1, star, segment), derivative * inverse_error[star])
