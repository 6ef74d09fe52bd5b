"""Joining the input catalogues' columns to a table of matches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from astropy.table import MaskedColumn, QTable, Table

from hmead.crossmatch.angles import Indices
from hmead.crossmatch.inputs import CatalogueLike, to_table
from hmead.errors import HmeadError

UNMATCHED = ("none", "left", "right", "both")


def join(
    pairs: QTable,
    left: CatalogueLike = None,
    right: CatalogueLike = None,
    *,
    best: bool = True,
    unmatched: str = "none",
) -> QTable:
    """Add the catalogues' columns to the pairs from `match`.

    Parameters
    ----------
    pairs : QTable
        The result of `match`.
    left, right : Table, path, SkyCoord or Catalogue, optional
        The catalogues that were matched. A column name that occurs twice gets the suffix _1 on
        the left and _2 on the right.
    best : bool, optional
        Whether to keep only the one-to-one matches.
    unmatched : {"none", "left", "right", "both"}, optional
        Adds a row, masked on the other side, for each source that would otherwise be absent.

    Returns
    -------
    QTable
    """
    if unmatched not in UNMATCHED:
        raise HmeadError(f"unmatched must be one of {', '.join(UNMATCHED)}, got {unmatched!r}.")
    if "steps" in pairs.meta:
        raise HmeadError("pairs must come from match; for match_catalogues, use join_catalogues.")
    kept = np.flatnonzero(pairs["best"]) if best else np.arange(len(pairs))
    rows = {side: np.asarray(pairs[side])[kept] for side in ("left", "right")}
    for side, other in (("left", "right"), ("right", "left")):
        if unmatched in (side, "both"):
            is_absent = np.ones(pairs.meta[f"{side}_rows"], bool)
            is_absent[rows[side][rows[side] >= 0]] = False
            padding = np.full(is_absent.sum(), -1)
            rows[side] = np.append(rows[side], np.flatnonzero(is_absent))
            rows[other], kept = np.append(rows[other], padding), np.append(kept, padding)
    # Sort by the complete side, so that the result is aligned with that catalogue.
    sort_key = rows["right" if unmatched == "right" else "left"]
    order = np.argsort(np.where(sort_key < 0, np.iinfo(np.int64).max, sort_key), kind="stable")

    columns = _gather_rows(pairs, kept[order])
    for side in rows:
        rows[side] = indices = rows[side][order]
        columns[side] = MaskedColumn(indices, mask=indices < 0) if (indices < 0).any() else indices
    columns["best"] = np.ma.filled(columns["best"], False)
    return _append_columns(columns, pairs.meta, [left, right], rows)


def join_catalogues(
    associations: QTable, catalogues: Sequence[CatalogueLike], *, best: bool = True
) -> QTable:
    """Add the catalogues' columns to the associations from `match_catalogues`.

    Parameters
    ----------
    associations : QTable
        The result of `match_catalogues`.
    catalogues : list of Table, path, SkyCoord, Catalogue or None
        The catalogues that were matched, in order; None omits one. A column name that occurs
        twice gets its catalogue's number as a suffix, from _1.
    best : bool, optional
        Whether to keep only the best association of each primary source.

    Returns
    -------
    QTable
    """
    if "steps" not in associations.meta:
        raise HmeadError("associations must come from match_catalogues; for match, use join.")
    count = len(associations.meta["steps"]) + 1
    if len(catalogues) != count:
        raise HmeadError(f"catalogues must have {count} entries, got {len(catalogues)}.")
    kept = np.flatnonzero(associations["best"]) if best else np.arange(len(associations))
    columns = _gather_rows(associations, kept)
    rows = {
        f"catalogue{k + 1}": np.asarray(np.ma.filled(columns[f"index_{k}"], -1))
        for k in range(count)
    }
    return _append_columns(columns, associations.meta, catalogues, rows)


def _append_columns(
    columns: dict[str, Any],
    meta: dict[str, Any],
    catalogues: Sequence[CatalogueLike],
    rows: dict[str, Indices],
) -> QTable:
    """Append each catalogue's `rows`, which are keyed by its prefix in `meta`."""
    gathered = {}
    for number, (catalogue, name) in enumerate(zip(catalogues, rows, strict=True), 1):
        if catalogue is not None:
            table = to_table(catalogue)
            if len(table) != meta[f"{name}_rows"]:
                raise HmeadError(
                    f"Catalogue {number} is not the one that was matched: it has {len(table):,} "
                    f"rows, expected {meta[f'{name}_rows']:,}."
                )
            gathered[f"_{number}"] = _gather_rows(table, rows[name])
    # FITS and databases ignore case, so RA and ra also collide.
    names = [name.lower() for group in (columns, *gathered.values()) for name in group]
    used_names = set(names)
    for suffix, group in gathered.items():
        for name, column in group.items():
            if names.count(name.lower()) > 1:
                while name.lower() in used_names:
                    name += suffix
                used_names.add(name.lower())
            columns[name] = column
    return QTable(columns, meta=dict(meta), copy=False)


def _gather_rows(table: Table, rows: Indices) -> dict[str, Any]:
    """Return the table's columns at `rows`, masked where the index is −1."""
    source, is_missing = Table(table, copy=False), rows < 0
    if not is_missing.any():
        return dict(source[rows].columns)
    if len(source) == 0:
        units = [column.unit for column in source.itercols()]
        source = Table(np.zeros(1, source.dtype), units=units)
    subset = Table(source[np.maximum(rows, 0)], masked=True, copy=False)
    for column in subset.itercols():
        column[is_missing] = np.ma.masked
    return dict(subset.columns)
