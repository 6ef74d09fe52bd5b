"""The prior on each star's A: the field's, or that of the star's own direction."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from hmead.extinction.sky import SkyStructure
from hmead.inference.kernels.batching import order_by_similarity
from hmead.inference.kernels.simd import LANE_COUNT
from hmead.inference.likelihood import split_into_chunks
from hmead.inference.posterior import compute_level_prior

_GROUPING_BIN_STRIDE = 4


class PriorGroup(NamedTuple):
    """Stars that share a prior."""

    stars: np.ndarray  # their indices
    build_prior: Callable[[], np.ndarray]  # returns the (draw, bin, level) prior


def share_prior(prior: np.ndarray, star_count: int) -> list[PriorGroup]:
    """Return chunks of stars that all have one (draw, bin, level) `prior`."""
    stars = np.arange(star_count)
    return [PriorGroup(stars[rows], lambda: prior) for rows in split_into_chunks(star_count)]


def build_star_priors(
    mean: np.ndarray,
    sigma: np.ndarray,
    density: np.ndarray,
    sky: SkyStructure | None,
    positions: np.ndarray,
) -> list[PriorGroup]:
    """Group the stars at (star, l | b) `positions`, given draws as in `compute_level_prior`."""
    if sky is None:
        return share_prior(compute_level_prior(mean, sigma, density), len(positions))
    factor, scatter = sky.interpolate_profiles(*positions.T)

    def build_prior(stars: np.ndarray) -> np.ndarray:
        variance = factor[stars].var(0) + np.mean(scatter[stars] ** 2, 0)
        return compute_level_prior(mean * factor[stars].mean(0), mean * np.sqrt(variance), density)

    order = order_by_similarity((factor / scatter.mean(0))[:, ::_GROUPING_BIN_STRIDE])
    groups = (order[rows] for rows in split_into_chunks(len(order), LANE_COUNT))
    return [PriorGroup(stars, partial(build_prior, stars)) for stars in groups]
