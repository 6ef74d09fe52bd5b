"""Building the tables of a fit. docs/api.md lists their columns."""

from collections.abc import Sequence
from itertools import compress

import astropy.units as u
import numpy as np
from astropy.table import QTable
from scipy.linalg import block_diag

from hmead.catalogue import Catalogue
from hmead.clusters.search import ClusterFit
from hmead.clusters.tables import compute_membership
from hmead.extinction.estimate import ONE_SIGMA
from hmead.extinction.profile import ExtinctionProfile
from hmead.inference.bad_measurements import NO_BAD_BAND, build_class_masks
from hmead.inference.field_data import FieldData
from hmead.inference.laplace import LaplaceApproximation
from hmead.inference.likelihood_grid import KNOTS
from hmead.priors.galaxy import modulus_to_distance
from hmead.priors.model_offsets import COOL_TEFFS
from hmead.settings import INFERABLE

OFFSET_NAMES = ("zero_point", *(f"cool_offset_{teff}K" for teff in COOL_TEFFS[1:]), "law_offset")
# The cool offsets are parameterised as increments in Teff, and reported as cumulative sums.
OFFSET_TOTALS = block_diag(1, np.tri(len(COOL_TEFFS) - 1), 1)
NO_MODEL_FITS = "no stellar model fits its photometry"
OUTLIER_THRESHOLD = 0.5  # a row whose `p_outlier` exceeds this is classified as an outlier
MIN_INVERSE_R = 0.1  # truncates the normal distribution of 1 / R
_LAW_DRAW_COUNT = 2000
_MIN_LAW_DISTANCE_PC = 150


def build_star_table(
    catalogue: Catalogue, field: FieldData, stars: QTable, clusters: Sequence[ClusterFit] = ()
) -> QTable:
    """Expand `stars` to a row per input row, with identifiers. Unused rows get NaN and a reason."""
    table = QTable({"row": np.arange(len(catalogue)), "l": catalogue.l * u.deg})
    table["b"] = catalogue.b * u.deg
    for name, values in stars.items():
        column = np.full(len(catalogue), np.nan)
        column[field.rows] = values.value
        table[name] = column * values.unit if values.unit else column
    if "bad_band" in table.colnames:
        indices = np.nan_to_num(table["bad_band"], nan=NO_BAD_BAND).astype(int)
        bands = field.grid.bands
        names = [" ".join(compress(bands, mask)) for mask in build_class_masks(len(bands))]
        table["bad_band"] = np.take(names, indices)
    table["p_member"], table["cluster_index"] = 0.0, -1
    membership = compute_membership(len(field), clusters)
    table["p_member"][field.rows], table["cluster_index"][field.rows] = membership
    reason = field.reason.copy()
    is_unfitted = ~np.isfinite([stars[name].value for name in ("distance", "A", "teff")]).all(0)
    reason[field.rows[is_unfitted]] = NO_MODEL_FITS
    table["used"], table["reason"] = reason == "", reason.astype(str)
    for index, name in enumerate(catalogue.ids.colnames):
        new_name = f"input_{name}" if name.lower() in map(str.lower, table.colnames) else name
        table.add_column(catalogue.ids[name], name=new_name, index=index)
    return table


def build_band_table(laplace: LaplaceApproximation, field: FieldData, stars: QTable) -> QTable:
    """Return a row per band: its selection limits, error model, offsets and residuals."""
    likelihood = laplace.likelihood
    selection, bands = field.selection_function, field.selection_function.bands
    table = QTable({"band": bands, "n_stars": np.isfinite(field.stars.mag).sum(0)})
    table["role"] = np.where(selection.required, "required", "optional")
    table["role"][selection.anchors[0]] = "anchor"
    table["bright_limit"] = selection.bright_limit * u.mag
    table["faint_limit"] = selection.faint_limit * u.mag
    table["colour_band"] = np.full(len(table), "", f"U{max(map(len, bands))}")
    table["colour_min"], table["colour_max"] = np.full((2, len(table)), np.nan) * u.mag
    for limit in selection.colour_limits:
        table["colour_band"][limit.blue] = bands[limit.red]
        for name, value in [("colour_min", limit.low), ("colour_max", limit.high)]:
            table[name][limit.blue] = (value if np.isfinite(value) else np.nan) * u.mag

    table["error_a"], table["error_b"], table["error_c"] = np.transpose(selection.error_models)
    error_floor = likelihood.star_marginaliser.error_floor
    table["error_floor"] = error_floor * u.mag
    compute_offsets = likelihood.systematics.compute_offsets
    errors = np.linalg.norm(OFFSET_TOTALS @ compute_offsets(laplace.covariance_cholesky.T), axis=0)
    values = OFFSET_TOTALS @ compute_offsets(likelihood.nuisance_parameters)
    for name, value, error in zip(OFFSET_NAMES, values, errors, strict=True):
        table[name], table[f"{name}_err"] = value * u.mag, error * u.mag

    residuals = np.ma.masked_invalid([stars[f"residual_{band}"].value for band in bands])
    residuals[:, stars["p_outlier"] > OUTLIER_THRESHOLD] = np.ma.masked
    scores = residuals / np.hypot(field.stars.sigma.T, error_floor)
    table["residual_mean"] = residuals.mean(1).filled(np.nan) * u.mag
    table["residual_rms"] = np.sqrt((residuals**2).mean(1)).filled(np.nan) * u.mag
    table["residual_sigmas"] = np.sqrt((scores**2).mean(1)).filled(np.nan)
    return table


def build_inferred_table(laplace: LaplaceApproximation) -> QTable:
    """Return a row per inferred hyperparameter: its posterior and prior means and errors."""
    systematics, mode = laplace.likelihood.systematics, laplace.likelihood.nuisance_parameters
    priors, errors = (
        systematics.settings.priors,
        np.linalg.norm(laplace.covariance_cholesky, axis=1),
    )
    upper = systematics.compute_inferred_priors(mode + errors)
    rows = [
        (name, value, upper[name] - value, getattr(priors, name), INFERABLE[name])
        for name, value in systematics.compute_inferred_priors(mode).items()
    ]
    columns = ["name", "value", "error", "prior_value", "prior_error"]
    return QTable(rows=rows or None, names=columns, dtype=[str] + [float] * 4)


def build_law_table(
    laplace: LaplaceApproximation, profile: ExtinctionProfile, rng: np.random.Generator
) -> QTable:
    """Return the prior and posterior of R and its scatter by distance; no rows if R is fixed."""
    systematics = laplace.likelihood.systematics
    if not systematics.settings.vary_law:
        return QTable({"distance": [] * u.pc})
    noise = rng.normal(size=(_LAW_DRAW_COUNT, systematics.size))
    distance = modulus_to_distance(KNOTS)
    in_range = (distance > _MIN_LAW_DISTANCE_PC) & (distance < profile.edges[-1].value)
    table = QTable({"distance": distance[in_range] * u.pc})
    for prefix, draws in [("", laplace.draw_nuisance_parameters(noise)), ("prior_", noise)]:
        inverse_r, inverse_r_sigma = (
            m[:, in_range] for m in systematics.compute_law_moments(draws)
        )
        R = 1 / np.maximum(inverse_r, MIN_INVERSE_R)
        for name, values in [("R", R), ("sigma_R", inverse_r_sigma * R**2)]:
            low, median, high = np.quantile(values, [ONE_SIGMA[0], 0.5, ONE_SIGMA[1]], 0)
            table[f"{prefix}{name}"], table[f"{prefix}{name}_err"] = median, (high - low) / 2
    table["reliable"] = profile.extinction(table["distance"]).reliable
    return table
