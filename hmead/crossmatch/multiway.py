"""Matching a primary catalogue against two or more others.

The other catalogues are merged first, one at a time, into hypotheses: combinations of detections
that may be one object, each with its probability. The primary sources are then matched against the
hypotheses. Two detections of one field galaxy therefore count as one chance neighbour.
"""

from collections.abc import Sequence
from dataclasses import replace

import astropy.units as u
import numpy as np
from astropy.table import MaskedColumn, QTable
from numpy.typing import ArrayLike

from hmead.crossmatch.angles import (
    ARCSEC,
    Ellipse,
    Indices,
    PositionError,
    offset_positions,
)
from hmead.crossmatch.assignment import select_greedily
from hmead.crossmatch.clustering import SCALE
from hmead.crossmatch.inputs import (
    CatalogueLike,
    Epoch,
    Feature,
    Magnitudes,
    Motion,
    Sources,
    take_ellipses,
    to_table,
)
from hmead.crossmatch.magnitude_prior import gather_features
from hmead.crossmatch.match_summary import describe_calibration
from hmead.crossmatch.matcher import (
    MatchInput,
    MatchResult,
    build_table,
    read_inputs,
    validate_options,
)
from hmead.crossmatch.problem import MatchOptions
from hmead.crossmatch.search import build_zone_index
from hmead.crossmatch.solver import Solution, solve_match
from hmead.errors import HmeadError

MIN_HYPOTHESIS_PROBABILITY = 1e-4
_MERGE_SAMPLE_SIZE = 3000  # the merges affect the result less than the primary catalogue's match

_DESCRIPTIONS = {
    "separation": "Angle from the primary source to the combined position of its counterparts",
    "probability": "Probability that this association is the primary source's true one",
    "p_no_counterpart": "Probability that the primary source has no counterpart in any catalogue",
    "best": "Whether this is the primary source's likeliest association that conflicts with none",
}


def match_catalogues(
    catalogues: Sequence[CatalogueLike],
    errors: Sequence[PositionError],
    magnitudes: Sequence[Magnitudes | None] | None = None,
    *,
    epochs: Sequence[Epoch] | None = None,
    amplitude: float | None = None,
    slope: float | None = None,
    scale: u.Quantity = SCALE,
    systematic: u.Quantity | None = None,
    calibrate: bool = True,
) -> QTable:
    """Find the counterparts of the first catalogue's sources in all the others.

    Parameters
    ----------
    catalogues : list of Table, path, SkyCoord or Catalogue
        Two or more. The first is the primary catalogue.
    errors, magnitudes, epochs : list
        One entry for each catalogue, as `error1`, `magnitude1` and `epoch1` of `match`.
    amplitude, slope, scale, systematic, calibrate
        As for `match`. They apply to every pair of catalogues.

    Returns
    -------
    QTable
        A row for each candidate association: `index_0`, `index_1`, ... (row indices, masked where
        there is no counterpart), `separation`, `probability`, `p_no_counterpart` and `best`. Each
        primary source has one row without any counterpart, its probabilities sum to 1, and
        exactly one of its rows is `best`.

    Raises
    ------
    HmeadError
        If an argument is invalid, or a list has the wrong length.

    Examples
    --------
    >>> associations = match_catalogues(
    ...     [xray, optical, infrared],
    ...     errors=["pos_err", 0.1 * u.arcsec, 0.5 * u.arcsec],
    ...     magnitudes=[None, "MAG", "mag_ch1"],
    ... )  # doctest: +SKIP
    """
    if not isinstance(catalogues, list | tuple) or len(catalogues) < 2:
        raise HmeadError("catalogues must be a list of at least 2 catalogues.")
    count = len(catalogues)
    magnitudes = [None] * count if magnitudes is None else magnitudes
    epochs = [None] * count if epochs is None else epochs
    for name, values in (("errors", errors), ("magnitudes", magnitudes), ("epochs", epochs)):
        if isinstance(values, str) or getattr(values, "isscalar", not np.iterable(values)):
            raise HmeadError(f"{name} must be a list of {count} entries, got {values!s:.40}.")
        if len(values) != count:
            raise HmeadError(f"{name} must have {count} entries, got {len(values)}.")
    options = validate_options(amplitude, slope, scale, systematic=systematic, calibrate=calibrate)
    tables = map(to_table, catalogues)
    inputs = [MatchInput(*item) for item in zip(tables, errors, epochs, magnitudes, strict=True)]
    return match_multiway(inputs, options).table


def match_multiway(inputs: Sequence[MatchInput], options: MatchOptions) -> MatchResult:
    """Match as `match_catalogues` does, and keep the last step's solution for diagnostics."""
    names = [f"catalogue{index + 1}" for index in range(len(inputs))]
    catalogues, meta = read_inputs(inputs, names, options)

    def rank_reference(index: int) -> tuple[bool, float]:
        """The earliest catalogue defines the frame, and supplies the proper motions."""
        sources = catalogues[index]
        return sources.motion is None, sources.median_error if sources else np.inf

    merged, *remaining = ([index] for index in sorted(range(1, len(inputs)), key=rank_reference))
    objects = catalogues[merged[0]]
    members = objects.rows[:, None]  # for each hypothesis, its row in each merged catalogue
    meta["steps"] = []
    for (index,) in [*remaining, [0]]:
        sources = catalogues[index]
        step_options = replace(options, sample_size=_MERGE_SAMPLE_SIZE) if index else options
        solution = solve_match(sources, objects, step_options)
        step = {"catalogue": index + 1, "against": [other + 1 for other in merged]}
        meta["steps"].append(step | describe_calibration(solution, options))
        if index:
            objects, members = _merge_sources(sources, objects, members, solution)
            merged.append(index)

    # Each primary source's hypotheses, then its row without a counterpart.
    candidates, marginals = solution.candidates, solution.marginals
    primary = np.concatenate([candidates.first, np.arange(len(sources))])
    rows = np.full((len(primary), len(inputs)), -1)
    rows[:, 0] = sources.rows[primary]
    rows[: len(candidates.first), merged] = members[candidates.second]
    probability = np.concatenate([marginals.probability, marginals.unmatched1])
    total = np.bincount(primary, probability)[primary]
    probability = probability / total
    offsets = np.cumsum([0, *(len(item.table) for item in inputs)])
    nodes = np.where(rows < 0, -1, rows + offsets[:-1])
    best = select_greedily(nodes, np.argsort(-probability, kind="stable"), offsets[-1])

    order = np.lexsort((-probability, rows[:, 0]))
    columns = {f"index_{k}": MaskedColumn(row, mask=row < 0) for k, row in enumerate(rows[order].T)}
    descriptions = {name: f"Row of catalogue {k + 1}, from 0" for k, name in enumerate(columns)}
    columns |= {
        "separation": np.append(candidates.separation / ARCSEC, np.full(len(sources), np.nan))[
            order
        ],
        "probability": probability[order],
        "p_no_counterpart": (marginals.unmatched1[primary] / total)[order],
        "best": best[order],
    }
    return MatchResult(build_table(columns, descriptions | _DESCRIPTIONS, meta), solution)


def _merge_sources(
    sources: Sources, objects: Sources, members: Indices, solution: Solution
) -> tuple[Sources, Indices]:
    """Return the hypotheses after adding a catalogue: pairs, and either side on its own.

    A pair's position is the inverse-variance mean, in the frame and at the epoch of `objects`.
    """
    candidates, model = solution.candidates, solution.calibration.model
    pairs, lone_sources, lone_objects = (
        np.flatnonzero(values > MIN_HYPOTHESIS_PROBABILITY) for values in solution.marginals
    )
    weight = np.concatenate(
        [
            solution.marginals.probability[pairs],
            solution.marginals.unmatched2[lone_objects],
            solution.marginals.unmatched1[lone_sources],
        ]
    )
    i = np.concatenate([candidates.first[pairs], np.full(len(lone_objects), -1), lone_sources])
    j = np.concatenate([candidates.second[pairs], lone_objects, np.full(len(lone_sources), -1)])
    # Each hypothesis inherits from its object, if it has one; indices run through both sets.
    parent = np.where(j < 0, len(objects) + i, j)

    def get_parent_values(object_values: ArrayLike, source_values: ArrayLike) -> np.ndarray:
        parts = (object_values, len(objects)), (source_values, len(sources))
        return np.concatenate([np.broadcast_to(*part) for part in parts])[parent]

    # The systematic error belongs to the added catalogue, since `objects` defines the frame.
    source_error = replace(model, systematic=model.systematic * np.sqrt(2)).rescale_ellipse(
        sources.error
    )
    object_error = replace(model, systematic=0.0).rescale_ellipse(objects.error)
    variance1, variance2 = (
        np.square(error.major) + np.square(error.minor)
        for error in (
            take_ellipses(source_error, candidates.first[pairs]),
            take_ellipses(object_error, candidates.second[pairs]),
        )
    )
    gain = np.zeros(len(parent))
    gain[: len(pairs)] = variance2 / (variance1 + variance2)
    shifts = []
    for offsets, frame_offset in ((candidates.east, model.east), (candidates.north, model.north)):
        shift = np.where(j < 0, frame_offset, 0.0)
        shift[: len(pairs)] = gain[: len(pairs)] * (frame_offset - offsets[pairs])
        shifts.append(shift)
    ra, dec = (
        get_parent_values(objects.index.ra, sources.index.ra),
        get_parent_values(objects.index.dec, sources.index.dec),
    )
    index, order = build_zone_index(*offset_positions(ra, dec, *shifts))

    i, j, parent, shrinkage = i[order], j[order], parent[order], np.sqrt(1 - gain[order])
    major, minor, angle = map(get_parent_values, object_error, source_error, strict=True)
    epoch = motion = None
    if dated := [item.epoch for item in (objects, sources) if item.epoch is not None]:
        default = float(np.median(dated[0]))
        epoch = get_parent_values(
            *(default if item.epoch is None else item.epoch for item in (objects, sources))
        )
    if objects.motion or sources.motion:
        static = 0.0, 0.0, 0.0, False
        motions = (item.motion if item.epoch is not None else None for item in (objects, sources))
        motion = Motion(*map(get_parent_values, *(item or static for item in motions), strict=True))  # type: ignore[arg-type]
    group = np.arange(len(objects)) if objects.group is None else objects.group
    members = np.column_stack(
        [np.pad(members, ((0, 1), (0, 0)), constant_values=-1)[j], np.append(sources.rows, -1)[i]]
    )
    merged = Sources(
        index=index,
        rows=np.arange(len(order)),
        error=Ellipse(major * shrinkage, minor * shrinkage, angle),
        epoch=epoch,
        motion=motion,
        features=_merge_features(sources, objects, i, j, members),
        group=np.unique_inverse(get_parent_values(group, len(objects) + np.arange(len(sources))))[
            1
        ],
        weight=weight[order],
    )
    return merged, members


def _merge_features(
    sources: Sources, objects: Sources, i: Indices, j: Indices, members: Indices
) -> tuple[Feature, ...]:
    """Return both sides' photometry, and which catalogues detect each hypothesis."""

    def pad_features(item: Sources) -> Sources:
        """Append a missing value, which index −1 selects."""
        padded = (
            feature._replace(values=np.append(feature.values, np.nan))
            for feature in item.features
            if feature.label
        )
        return replace(item, features=tuple(padded))

    detections = (Feature("", np.where(rows < 0, np.nan, 0.0), False) for rows in members.T)
    return (*gather_features(pad_features(objects), pad_features(sources), j, i), *detections)
