"""The text summary of a fit."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from astropy.table import QTable, Row

if TYPE_CHECKING:
    from hmead.results.fit import Fit


def generate_summary_lines(fit: Fit) -> Iterator[str]:
    """Yield the lines of `Fit.summary`."""
    used = fit.stars["used"]
    yield f"{fit.title}: {used.sum():,} of {len(used):,} rows, in {', '.join(fit.bands['band'])}"
    reasons, counts = np.unique(fit.stars["reason"][~used], return_counts=True)
    for reason, count in zip(reasons, counts, strict=True):
        yield f"  {count:,} not used: {reason}"
    status = "Converged" if fit.converged else "NOT converged"
    yield f"{status}, with {fit.draws[..., 0].size:,} draws from seed {fit.settings.seed}"
    if fit.reliable_range is not None:
        near, far = fit.reliable_range.value
        yield f"Reliable from {near:,.0f} to {far:,.0f} pc"
    for row in _select_reliable_rows(fit.profile, 7):
        yield (
            f"  A6250 = {row['A'].value:5.2f} ± {row['A_err'].value:.2f} "
            f"at {row['distance'].value:6,.0f} pc"
        )
    for cloud in fit.clouds[fit.clouds["reliable"]]:
        yield (
            f"Cloud at {cloud['distance'].value:,.0f} ± {cloud['distance_err'].value:,.0f} pc, "
            f"{cloud['depth'].value:.2f} ± {cloud['depth_err'].value:.2f} mag deep"
        )
    yield from map(format_cluster, fit.clusters)
    for row in fit.inferred:
        yield (
            f"{row['name']} = {row['value']:.4g} ± {row['error']:.3g}, "
            f"from a prior of {row['prior_value']:g} ± {row['prior_error']:g}"
        )
    for row in _select_reliable_rows(fit.law, 3):
        yield f"R = {row['R']:.2f} ± {row['R_err']:.2f} at {row['distance'].value:,.0f} pc"
    yield from (f"Note: {note}" for note in fit.notes)
    yield from (f"Warning: {warning}" for warning in fit.warnings)


def format_cluster(row: Row) -> str:
    """Describe a row of `Fit.clusters` in one line."""
    return (
        f"Cluster of {row['member_count']:,} stars at {row['distance'].value:,.0f} ± "
        f"{row['distance_err'].value:,.0f} pc: A6250 = {row['A'].value:.2f} ± "
        f"{row['A_err'].value:.2f}, log age {row['log_age']:.2f} ± {row['log_age_err']:.2f}, "
        f"[Fe/H] = {row['feh']:+.2f} ± {row['feh_err']:.2f}"
    )


def _select_reliable_rows(table: QTable, max_count: int) -> QTable:
    """Return up to `max_count` evenly spaced rows among the reliable ones."""
    indices = np.flatnonzero(table["reliable"] if len(table) else [])
    if not len(indices):
        return table[:0]
    return table[
        np.take(indices, np.unique(np.linspace(0, len(indices) - 1, max_count, dtype=int)))
    ]
