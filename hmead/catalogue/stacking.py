"""Stacking the catalogues of several files as rows of one field."""

from typing import Any

import numpy as np
from astropy.table import Table

from hmead.catalogue.core import OPTIONAL_ROW_ATTRIBUTES, Catalogue, Status
from hmead.tables.columns import stack_rows

DUPLICATE = "an exact copy of an earlier row"


def stack_catalogues(labelled_parts: list[tuple[str, Catalogue]]) -> Catalogue:
    """Return the rows of every (file name, catalogue) in order, in the union of their bands."""
    parts = [part for _, part in labelled_parts]
    bands = tuple(dict.fromkeys(band for part in parts for band in part.bands))
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("l", "b", "parallax", "parallax_err", "reason")
    }
    for name, fill_value in (("mag", np.nan), ("err", np.nan), ("status", Status.NOT_OBSERVED)):
        blocks = []
        for part in parts:
            values = getattr(part, name)
            blocks.append(np.full((len(part), len(bands)), fill_value, values.dtype))
            blocks[-1][:, [bands.index(band) for band in part.bands]] = values
        arrays[name] = np.concatenate(blocks)
    for name in OPTIONAL_ROW_ATTRIBUTES:
        blocks = [getattr(part, name) for part in parts]
        if shapes := [block.shape[1:] for block in blocks if block is not None]:
            arrays[name] = np.concatenate(
                [
                    np.full((len(part), *shapes[0]), np.nan) if block is None else block
                    for part, block in zip(parts, blocks, strict=True)
                ]
            )
    notes = [
        note if all(note in other.notes for other in parts) else f"{label or 'A table'}: {note}"
        for label, part in labelled_parts
        for note in part.notes
    ]
    with_parallaxes = [part for part in parts if np.isfinite(part.parallax).any()] or parts
    return Catalogue(
        bands=bands,
        ids=_stack_identifiers(labelled_parts),
        name=f"{parts[0].name} and {len(parts) - 1} more" if parts[0].name else "",
        simulated=any(part.simulated for part in parts),
        notes=tuple(dict.fromkeys(notes)),
        parallax_offset_error=max(part.parallax_offset_error for part in with_parallaxes),
        **arrays,
    )


def find_duplicate_rows(stars: Catalogue) -> np.ndarray:
    """Return a mask of the usable rows that repeat an earlier row's position and magnitudes."""
    usable = np.flatnonzero(stars.usable)
    _, inverse, counts = np.unique(stars.l[usable], return_inverse=True, return_counts=True)
    candidates = usable[counts[inverse] > 1]
    values = np.nan_to_num(np.c_[stars.l[candidates], stars.b[candidates], stars.mag[candidates]])
    order = np.lexsort(values.T)
    is_duplicate = np.zeros(len(stars), bool)
    is_duplicate[candidates[order[1:]]] = (values[order[1:]] == values[order[:-1]]).all(axis=1)
    return is_duplicate


def _stack_identifiers(labelled_parts: list[tuple[str, Catalogue]]) -> Table:
    tables = []
    for number, (label, part) in enumerate(labelled_parts, 1):
        tables.append(table := Table(part.ids, meta={}))
        if "file" not in table.colnames:
            table["file"] = np.full(len(part), label or f"table {number}")
    return stack_rows(tables)
