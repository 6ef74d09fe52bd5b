"""Reuse of an earlier fit's work, after a change of the settings or of the stars."""

from dataclasses import replace

import numpy as np

from hmead.inference.field_data import FieldData
from hmead.inference.likelihood import Likelihood
from hmead.parallel.scheduler import Job
from hmead.results.fit import Fit

# The settings that the type tables do not depend on, or only through how finely they merge types.
_TABLE_INDEPENDENT_SETTINGS = {
    *("dust_density", "dust_scale_length", "dust_scale_height", "dust_clumpiness"),
    *(
        "differential_extinction",
        "density_freedom",
        "selection",
        "outliers",
        "sky_structure",
        "edges",
    ),
    *("seed", "chains", "min_ess", "max_draws", "sampler", "iterations", "burn_in", "thin"),
}
_MIN_INCREMENT = 1e-4  # mag


def build_likelihood(field: FieldData, earlier: Fit | None) -> Job[Likelihood]:
    """Build the likelihood, with the type tables and nuisance parameters of `earlier` if valid."""
    previous = earlier.get_likelihood() if earlier else None
    if previous is None or previous.field.grid.bands != field.grid.bands:
        return (yield from Likelihood.build(field))
    tables = previous.tables if _has_same_tables(field, previous.field) else None
    likelihood = yield from Likelihood.build(field, tables)
    layouts = [
        (each.settings.infer, each.settings.vary_law, each.parallax_offset_error > 0)
        for each in (field, previous.field)
    ]
    if layouts[0] != layouts[1] or field.is_member_list != previous.field.is_member_list:
        return likelihood
    return replace(likelihood, nuisance_parameters=previous.nuisance_parameters)


def get_initial_increments(field: FieldData, earlier: Fit | None) -> np.ndarray | None:
    """Return the (bin,) log increments in mean A of `earlier`, on the bins of `field`."""
    if earlier is None:
        return None
    mean = np.interp(
        field.likelihood_grid.centres, earlier.distance.value, earlier.profile["A"].value
    )
    return np.log(np.maximum(np.diff(mean, prepend=0), _MIN_INCREMENT))


def _has_same_tables(field: FieldData, previous: FieldData) -> bool:
    new, old = field.settings.as_dict(), previous.settings.as_dict()
    changed = {name for name in new if new[name] != old[name]}
    return (
        changed <= _TABLE_INDEPENDENT_SETTINGS
        and field.settings.models == previous.settings.models
        and np.array_equal(field.stars.mag, previous.stars.mag, equal_nan=True)
        and np.array_equal(field.stars.label_weight, previous.stars.label_weight)
    )
