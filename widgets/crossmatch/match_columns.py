"""The columns that the cross-match tab sends to the browser, computed off the event loop."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from astropy.table import QTable, Table

from hmead.catalogue.column_names import ColumnIndex
from hmead.catalogue.other_columns import find_identifiers
from hmead.crossmatch.inputs import read_feature
from hmead.crossmatch.matcher import MatchInput
from hmead.tables.positions import find_positions
from hmead.utils.coordinates import wrap_longitude

MAX_POINTS = 10_000  # of each kind
MIN_PROBABILITY = 0.001  # of a candidate that is shown
# The label and the number format of each column that describes a candidate.
CANDIDATE_COLUMNS = {
    "separation": ("φ (″)", "0.000"),
    "log10_bayes_factor": ("log₁₀ B′", "0.00"),
    "probability": ("Probability", "0.0000"),
}
_MAGNITUDE_NAME = re.compile(r"(?i)(?!e_)(?!.*err).*mag.*")
_MAX_ID_LENGTH = 40


class MatchColumns(NamedTuple):
    """A sample of the candidates, and of the unmatched sources of the first two tables.

    For table k, from 1, `candidates` has `row{k}` (−1 for no counterpart), `id{k}`, `ra{k}`,
    `dec{k}` and, if `magnitude_names[k - 1]` is not empty, `magnitude{k}`.
    """

    candidates: dict[str, Any]
    unmatched: list[dict[str, np.ndarray]]
    id_names: list[str]
    magnitude_names: list[str]
    is_sampled: bool


def build_match_columns(matches: QTable, inputs: Sequence[MatchInput]) -> MatchColumns:
    """Gather the identifiers, positions and magnitudes of the candidates, the likeliest first."""
    names = ["left", "right"] if len(inputs) == 2 else [f"index_{k}" for k in range(len(inputs))]
    all_rows = np.array([np.ma.filled(matches[name], -1) for name in names])
    has_counterpart = (all_rows[1:] >= 0).any(axis=0)
    probability, is_best = np.asarray(matches["probability"]), np.asarray(matches["best"])
    is_listed = has_counterpart & (probability >= MIN_PROBABILITY)
    shown = _sample_indices(np.flatnonzero(is_listed))
    shown = shown[np.lexsort((-probability[shown], all_rows[0, shown]))]
    data: dict[str, Any] = {
        name: np.asarray(matches[name], float)[shown]
        if name in matches.colnames
        else np.full(len(shown), np.nan)
        for name in CANDIDATE_COLUMNS
    }
    data["best"] = np.where(is_best[shown], "✓", "").tolist()
    # A left source's candidates coincide on the sky, so they all take its highest probability.
    highest = np.zeros(len(inputs[0].table))
    np.maximum.at(highest, all_rows[0, shown], probability[shown])
    data["highest_probability"] = highest[all_rows[0, shown]]

    positions = [find_positions(item.table) for item in inputs]
    # A field across RA 0 is drawn in one piece, with negative RAs.
    ra = np.concatenate([ra for ra, _ in positions])
    crosses_zero = np.any(ra < 90) and np.any(ra > 270) and not np.any(abs(ra - 180) < 30)
    centre = 0 if crosses_zero else 180
    unmatched, id_names, magnitude_names = [], [], []
    is_sampled = len(shown) < is_listed.sum()
    for number, (item, (ra, dec)) in enumerate(zip(inputs, positions, strict=True), 1):
        rows = all_rows[number - 1, shown]
        id_columns = find_identifiers(item.table, ColumnIndex(item.table.colnames), ())
        id_names.append(id_columns[0] if id_columns else "")
        magnitude_names.append(_choose_magnitude(item))
        data[f"row{number}"] = rows.astype(np.int32)
        data[f"id{number}"] = _format_identifiers(item.table, id_names[-1], rows)
        data[f"ra{number}"], data[f"dec{number}"] = (np.append(x, np.nan)[rows] for x in (ra, dec))
        if magnitude_names[-1]:
            magnitudes = read_feature(item.table, magnitude_names[-1], number).values
            data[f"magnitude{number}"] = np.append(magnitudes, np.nan)[rows]
        if number <= 2:
            is_unmatched = np.append(np.isfinite(ra), False)
            is_unmatched[all_rows[number - 1, is_best & has_counterpart]] = False
            sample = _sample_indices(np.flatnonzero(is_unmatched))
            is_sampled |= len(sample) < is_unmatched.sum()
            unmatched.append({"ra": wrap_longitude(ra[sample], centre), "dec": dec[sample]})
    data["ra"] = wrap_longitude(data["ra1"], centre)
    return MatchColumns(data, unmatched, id_names, magnitude_names, bool(is_sampled))


def list_magnitude_columns(table: Table) -> list[str]:
    """Return the floating-point columns that are named like a magnitude."""
    return [
        name
        for name, column in table.columns.items()
        if _MAGNITUDE_NAME.fullmatch(name) and np.ndim(column) == 1 and _is_float(column)
    ]


def _is_float(column: Any) -> bool:
    return hasattr(column, "dtype") and column.dtype.kind == "f"


def _choose_magnitude(item: MatchInput) -> str:
    """Return the first magnitude of the prior, or else the table's first, or ""."""
    return str(next(iter(item.magnitudes or list_magnitude_columns(item.table)), ""))


def _sample_indices(indices: np.ndarray) -> np.ndarray:
    if len(indices) <= MAX_POINTS:
        return indices
    return np.sort(np.random.default_rng(0).choice(indices, MAX_POINTS, replace=False))


def _format_identifiers(table: Table, column: str, rows: np.ndarray) -> list[str]:
    """Return identifiers as text, which keeps 64-bit integers exact in a browser."""
    values = table[column][np.maximum(rows, 0)].tolist() if column else rows.tolist()
    return [
        "" if row < 0 or value is None else str(value)[:_MAX_ID_LENGTH]
        for row, value in zip(rows, values, strict=True)
    ]
