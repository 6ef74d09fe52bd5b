"""The removal of the sky pattern from the stars' likelihoods, so that the chains sample the mean.

A star's likelihood is resampled from its own A to the mean A over the field that would give it.
That map does not involve the distance, so the chains remain free to move a cloud.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from hmead.inference.field_data import FieldData
from hmead.inference.kernels.batching import bisect_points, pack_blocks, sum_by_index
from hmead.inference.kernels.simd import LANE_COUNT
from hmead.inference.kernels.tiles import Tiles
from hmead.inference.likelihood import split_into_chunks
from hmead.inference.likelihood_grid import LEVELS, extinction_to_level, level_to_extinction
from hmead.inference.posterior import ProfilePosterior
from hmead.inference.sky.model import SkyModel
from hmead.parallel.scheduler import Job

# The selection normalisation varies slowly with A, so stars share that of their class.
_CLASS_COUNT = 5
_EDGES = level_to_extinction(np.arange(len(LEVELS) + 1) - 0.5)


def normalise_posterior(
    posterior: ProfilePosterior, field: FieldData, model: SkyModel, profiles: np.ndarray
) -> Job[ProfilePosterior]:
    """Return the posterior of the field's mean profile, given the stars' (star, bin) `profiles`."""
    data = posterior.data
    edges = extinction_to_level(model.interpolate_profiles(profiles, _EDGES)).astype(np.float32)
    is_in_range = (_EDGES > 0) & (model.field_mean[-1] > _EDGES)
    classes = bisect_points(edges[:, is_in_range | (_EDGES[_EDGES > 0][0] == _EDGES)], _CLASS_COUNT)
    class_edges = sum_by_index(classes, edges, classes.max() + 1) / np.bincount(classes)[:, None]
    node_count = len(data.node_scale)
    nodes = data.nodes.sum_groups(np.arange(node_count), np.ones(node_count), slice(None))
    nodes = (nodes @ _build_resampling_matrices(class_edges)[:, None]).reshape(-1, *nodes.shape[1:])
    node_tiles = Tiles.pack(pack_blocks(nodes), np.tile(data.nodes.log_scale, len(class_edges)))
    parts = yield [
        partial(_resample_tiles, data.stars, rows, edges[rows])
        for rows in split_into_chunks(len(field))
    ]
    field = replace(field, node_index=field.node_index + node_count * classes)
    return ProfilePosterior.build(field, Tiles.join(parts), node_tiles, posterior.bin_weights)


def _build_resampling_matrices(edges: np.ndarray) -> np.ndarray:
    """Return (row, old level, new level) weights, from the new levels' (row, level + 1) `edges`.

    A new level averages the old ones over its extent, or over one level if that is wider.
    """
    centre = (edges[:, None, 1:] + edges[:, None, :-1]).astype(np.float32) / 2
    width = np.maximum(np.diff(edges)[:, None], 1).astype(np.float32)
    overlap = (width + 1) / 2 - np.abs(centre - np.arange(len(LEVELS), dtype=np.float32)[:, None])
    return overlap.clip(0, 1) / width


def _resample_tiles(tiles: Tiles, rows: slice, edges: np.ndarray) -> Tiles:
    """Resample the stars in `rows`, which starts at a tile."""
    spans = tiles.spans[rows.start // LANE_COUNT : rows.stop // LANE_COUNT]
    part = Tiles(tiles.rows, spans, tiles.log_scale[rows])
    dense = part.sum_groups(np.arange(len(edges)), np.ones(len(edges)), slice(None))
    return Tiles.pack(pack_blocks(dense @ _build_resampling_matrices(edges)), part.log_scale)
