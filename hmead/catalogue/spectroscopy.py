"""Teff, log g and [Fe/H] from spectra, as further observations of a star."""

import re
from collections.abc import Mapping
from itertools import combinations

import numpy as np
from astropy.table import Column, Table

from hmead.catalogue.column_names import ERROR_PATTERNS
from hmead.errors import HmeadError
from hmead.tables.columns import normalise_column_name, read_float_column

LABELS = ("teff", "logg", "feh")
LABEL_KEYS = tuple(label + suffix for label in LABELS for suffix in ("", "_err"))
_PAIRS = {f"{LABELS[i]}_{LABELS[j]}": (i, j) for i, j in combinations(range(3), 2)}
PAIR_KEYS = tuple(f"{pair}_{kind}" for pair in _PAIRS for kind in ("corr", "cov"))

_STEMS = {"teff": ("teff",), "logg": ("logg",), "feh": ("feh", "fe/h", "mh", "m/h")}
# Names with these tags come from spectra. A bare name may as well come from photometry.
_PIPELINES = ("lamost", "lasp", "apogee", "aspcap", "galah", "adop", "gspspec", "spec")
_PHOTOMETRIC = re.compile(r"(?i)photometr|gsp-?phot|isochron|starhorse|\bSED\b|colou?r")
_FIT_OUTPUT_KEYS = {"mass", "age", "rad", "tmag", "ag", "a0", "mass50", "dist50"}
_RANGES = {"teff": (2000, 100_000), "logg": (-1, 9), "feh": (-6, 1.5)}  # others are null marks
_APOGEE_STAR_BAD = 1 << 23

LabelMapping = Mapping[str, tuple[str, ...]]


def find_spectra(table: Table) -> dict[str, tuple[str, ...]]:
    """Map the columns of the pipeline that has the most labels, unless they may be photometric."""
    columns_by_key = {normalise_column_name(name): name for name in reversed(table.colnames)}
    candidates = [_find_pipeline_columns(columns_by_key, tag) for tag in _PIPELINES]
    bare = _find_pipeline_columns(columns_by_key, "")
    if not _may_be_photometric(table, bare):
        candidates.insert(-1, bare)  # APOGEE's TEFF is its TEFF_SPEC, calibrated
    best = max(candidates, key=lambda mapping: sum(key.endswith("_err") for key in mapping))
    best = best or max(candidates, key=len)
    pairs = {
        key: (columns_by_key[normalise_column_name(key)],)
        for key in PAIR_KEYS
        if normalise_column_name(key) in columns_by_key
    }
    return best | pairs if best else {}


def _find_pipeline_columns(columns_by_key: dict[str, str], tag: str) -> dict[str, tuple[str, ...]]:
    mapping: dict[str, tuple[str, ...]] = {}
    for label, stems in _STEMS.items():
        for stem in reversed(stems):
            for name in sorted({stem + tag, tag + stem} & columns_by_key.keys()):
                mapping[label] = (columns_by_key[name],)
                mapping[f"{label}_err"] = _find_error(columns_by_key, name, stem, tag)
    return {key: names for key, names in mapping.items() if names}


def _find_error(
    columns_by_key: dict[str, str], name: str, stem: str = "", tag: str = ""
) -> tuple[str, ...]:
    keys = [pattern.format(name) for pattern in ERROR_PATTERNS]
    keys += [pattern.format(stem) + tag for pattern in ERROR_PATTERNS if stem]
    options = [*((key,) for key in keys), (f"{name}lower", f"{name}upper")]
    error_keys = next((option for option in options if set(option) <= columns_by_key.keys()), ())
    return tuple(columns_by_key[key] for key in error_keys)


def find_label_error(table: Table, column: str) -> tuple[str, ...]:
    """Return the error of a mapped label: one column, or the two ends of its 68% interval."""
    return _find_error(
        {normalise_column_name(name): name for name in table.colnames},
        normalise_column_name(column),
    )


def _may_be_photometric(table: Table, mapping: LabelMapping) -> bool:
    """Return whether the labels may derive from the magnitudes, and so would count them twice."""
    columns = [mapping[label][0] for label in LABELS if label in mapping]
    descriptions = " ".join(str(table[name].info.description) for name in columns)
    keys = {normalise_column_name(name) for name in table.colnames}
    from_spectra = (
        re.search(r"(?i)spectr(um|a\b|oscop)", descriptions) or {"aspcapflag", "flagsp"} & keys
    )
    return bool(_PHOTOMETRIC.search(descriptions) or (_FIT_OUTPUT_KEYS & keys and not from_spectra))


def read_spectra(
    table: Table, mapping: LabelMapping
) -> tuple[np.ndarray | None, np.ndarray | None, list[str]]:
    """Read the mapped spectroscopic labels.

    Returns
    -------
    values, covariance : ndarray, shapes (row, 3) and (row, 3, 3)
        Teff in K, log g and [Fe/H], NaN where unknown. Both are None if no row has any.
    notes : list of str
    """
    notes = _describe_skipped_columns(table, mapping)
    if not any(label in mapping for label in LABELS):
        return None, None, notes
    values, errors = np.full((2, len(table), 3), np.nan)
    for index, label in enumerate(LABELS):
        if label in mapping:
            values[:, index], errors[:, index], label_notes = _read_label(table, label, mapping)
            notes += label_notes
    correlation = _read_correlation(table, mapping, errors)
    for rows, cause in [
        (np.linalg.eigvalsh(correlation)[:, 0] < -1e-6, "their correlations are impossible"),
        *_find_flagged_rows(table),
    ]:
        if count := np.isfinite(values[rows]).any(axis=1).sum():
            notes.append(f"Spectra that are not used, as {cause}: {count:,}.")
        values[rows] = errors[rows] = np.nan
    if np.isnan(values).all():
        return None, None, notes
    return values, correlation * errors[:, :, None] * errors[:, None, :], notes


def _read_label(
    table: Table, label: str, mapping: LabelMapping
) -> tuple[np.ndarray | float, np.ndarray | float, list[str]]:
    name, (low, high) = mapping[label][0], _RANGES[label]
    error_columns = [read_float_column(table, column) for column in mapping.get(f"{label}_err", ())]
    if not error_columns:
        return np.nan, np.nan, [f"Column {name} has no error column, so it is not used."]
    if len(error_columns) > 2:
        raise HmeadError(f"Give {label}_err as one column, or as the two ends of a 68% interval.")
    value, error = (
        read_float_column(table, name),
        error_columns[0]
        if len(error_columns) == 1
        else abs(error_columns[1] - error_columns[0]) / 2,
    )
    is_in_range = (low < value) & (value < high)
    known = is_in_range & (error > 0) & (error < (9000 if label == "teff" else 9))
    notes = []
    if count := (is_in_range & ~known).sum():
        notes.append(f"Values of {name} that have no error are not used: {count:,}.")
    if not is_in_range.any() and np.isfinite(value).any():
        notes.append(f"Column {name} has no value from {low:,} to {high:,}, so it is not used.")
    return np.where(known, value, np.nan), np.where(known, error, np.nan), notes


def _read_correlation(table: Table, mapping: LabelMapping, errors: np.ndarray) -> np.ndarray:
    correlation = np.tile(np.eye(3), (len(table), 1, 1))
    for pair, (i, j) in _PAIRS.items():
        scale = errors[:, i] * errors[:, j]
        for key, divisor in [(f"{pair}_cov", scale), (f"{pair}_corr", 1)]:
            if key in mapping:
                coefficient = read_float_column(table, mapping[key][0]) / divisor
                coefficient[~np.isfinite(coefficient * scale)] = 0
                correlation[:, i, j] = correlation[:, j, i] = coefficient
    return correlation


def _find_flagged_rows(table: Table) -> list[tuple[np.ndarray, str]]:
    bits = {"flagsp": -1, "aspcapflag": _APOGEE_STAR_BAD}
    return [
        (
            np.nan_to_num(read_float_column(table, name)).astype(int) & mask != 0,
            f"{name} marks them as bad",
        )
        for name in table.colnames
        if (mask := bits.get(normalise_column_name(name)))
    ]


def _describe_skipped_columns(table: Table, mapping: LabelMapping) -> list[str]:
    if any(label in mapping for label in LABELS):
        return []
    names = [name for name in table.colnames if re.search(r"(?i)(^|\.)(t_?eff|log_?g)", name)]
    if not names:
        return []
    return [
        f"{names[0]} and its like are not used: they may be estimates from photometry, which is "
        f"not a further observation. If they are from spectra, map them, as in teff={names[0]}."
    ]


def build_spectra_columns(values: np.ndarray, cov: np.ndarray) -> dict[str, Column]:
    """Return columns that `read_spectra` reads back, from (row, 3) values and their covariance."""
    errors = np.where(np.isfinite(values), np.sqrt(np.einsum("sii->si", cov)), np.nan)
    columns = {}
    for label, unit, value, error in zip(
        LABELS, ("K", None, None), values.T, errors.T, strict=True
    ):
        columns[label] = Column(value, unit=unit, description="from a spectrum")
        columns[f"{label}_err"] = Column(error, unit=unit)
    for pair, (i, j) in _PAIRS.items():
        columns[f"{pair}_corr"] = Column(cov[:, i, j] / errors[:, i] / errors[:, j])
    return columns
