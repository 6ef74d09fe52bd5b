"""The division of a profile's dust into layers, each with its own pattern on the sky."""

import numpy as np

from hmead.extinction.clouds import estimate_background, find_cloud_candidates
from hmead.inference.likelihood_grid import SOFTENING

LAYER_COUNT = 3
_MIN_CLOUD_FRACTION = 0.2  # of the weighted dust, for a cloud to be a layer
_MIN_FRACTION_BEHIND = 0.2  # of the stars


def remove_distant_clouds(increments: np.ndarray, star_counts: np.ndarray) -> np.ndarray:
    """Cap (bin,) `increments` at twice their background, where few stars lie behind.

    A uniform model explains the stars that a patchy cloud hides by a false cloud farther out.
    """
    is_distant = star_counts.cumsum() > (1 - _MIN_FRACTION_BEHIND) * star_counts.sum()
    return np.where(
        is_distant, np.minimum(increments, 2 * estimate_background(increments)), increments
    )


def split_into_layers(increments: np.ndarray, star_counts: np.ndarray) -> np.ndarray:
    """Return the (layer, bin) parts of `increments`: the main clouds, and slabs of the remainder.

    Dust is weighted by its relative effect on the stars behind it, of which the bins have
    `star_counts`. The slabs have equal weights.
    """
    effect = star_counts / (increments.cumsum() + SOFTENING)
    weight = np.sqrt(effect[::-1].cumsum()[::-1])
    background, bins = estimate_background(increments), np.arange(len(increments))
    clouds = [
        np.where((start <= bins) & (bins < stop), increments - background, 0)
        for start, stop in find_cloud_candidates(increments, background)
    ]
    clouds = [
        cloud for cloud in clouds if cloud @ weight > _MIN_CLOUD_FRACTION * increments @ weight
    ]
    clouds = sorted(clouds, key=lambda cloud: -cloud @ weight)[: LAYER_COUNT - 1]
    remainder, slab_count = increments - sum(clouds), LAYER_COUNT - len(clouds)
    position = (remainder * weight).cumsum() - remainder * weight / 2
    slab = np.minimum(slab_count * position // (remainder @ weight + 1e-30), slab_count - 1)
    return np.array([*clouds, *(remainder * (slab == index) for index in range(slab_count))])
