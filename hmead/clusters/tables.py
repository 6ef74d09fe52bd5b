"""What the clusters contribute to a fit: its tables, and constraints on its profile."""

from collections.abc import Sequence
from dataclasses import replace

import astropy.units as u
import numpy as np
from astropy.table import QTable
from scipy.special import expit

from hmead.clusters.parameters import Parameter as P
from hmead.clusters.photometry import compute_age_spread, compute_extinction_scatter
from hmead.clusters.search import MEMBERSHIP_THRESHOLD, ClusterFit
from hmead.clusters.stars import compute_tangent_axes
from hmead.inference.constraints import ExtinctionConstraint
from hmead.inference.field_data import FieldData
from hmead.inference.star_posteriors import PARAMETERS
from hmead.utils.coordinates import to_lon_lat

_LOG_DISTANCE_PER_MAG = np.log(10) / 5
_DISTANCE_QUANTILES = {"low": -1, "high": 1, "low95": -1.96, "high95": 1.96}  # in sigmas
_CLUSTER_UNITS = {
    **dict.fromkeys(["l", "b"], u.deg),
    **dict.fromkeys(["distance", "distance_err"], u.pc),
    **dict.fromkeys(["A", "A_err", "sigma_A"], u.mag),
    **dict.fromkeys(["log_age", "log_age_err", "log_age_spread", "feh", "feh_err"]),
    **dict.fromkeys(["pmra", "pmra_err", "pmdec", "pmdec_err"], u.mas / u.yr),
    "radius": u.arcmin,
    "binary_fraction": None,
    "member_count": None,
}
# By the first word of a column's name.
_MEMBER_UNITS = {"distance": u.pc, "A": u.mag, "residual": u.mag, **PARAMETERS}


def remove_members(field: FieldData, clusters: Sequence[ClusterFit]) -> FieldData:
    """Return the field without the probable members, and with each cluster's constraint on A."""
    if not clusters:
        return field
    membership, _ = compute_membership(len(field), clusters)
    is_field_star = membership <= MEMBERSHIP_THRESHOLD
    is_field_star[membership.argmin()] = True  # the samplers need at least one star
    # A cluster covers only part of a wider field, so its A can differ from the field's mean.
    scatter = field.settings.priors.differential_extinction * is_field_star.mean()
    constraints = tuple(
        ExtinctionConstraint(
            distance=cluster.distance,
            A=cluster.mean[P.EXTINCTION],
            A_err=np.hypot(cluster.errors[P.EXTINCTION], scatter * cluster.mean[P.EXTINCTION]),
            star_count=len(cluster.members),
        )
        for cluster in clusters
    )
    return replace(field.select_stars(np.flatnonzero(is_field_star)), constraints=constraints)


def compute_membership(
    star_count: int, clusters: Sequence[ClusterFit]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each star's probability of being in its likeliest cluster, and that cluster's index.

    The index is -1 where every probability is 0.
    """
    probability = np.zeros((len(clusters) + 1, star_count))
    for row, cluster in zip(probability[1:], clusters, strict=True):
        row[cluster.stars.indices] = cluster.membership
    return probability.max(0), probability.argmax(0) - 1


def build_cluster_table(
    field: FieldData | None = None, clusters: Sequence[ClusterFit] = ()
) -> QTable:
    """Return a row per cluster. docs/clusters.md lists the columns."""
    rows = [_describe_cluster(field, cluster) for cluster in clusters] if field else []
    table = QTable()
    for name, unit in _CLUSTER_UNITS.items():
        values = np.array([row[name] for row in rows], int if name == "member_count" else float)
        table[name] = values * unit if unit else values
    return table


def _describe_cluster(field: FieldData, cluster: ClusterFit) -> dict[str, float]:
    mean, errors, sightline = cluster.mean, cluster.errors, field.likelihood_grid.sightline
    is_member = cluster.membership > MEMBERSHIP_THRESHOLD
    members = cluster.stars[is_member]
    centre = np.median(members.position, 0)
    x, y = np.radians(centre)
    axes = compute_tangent_axes(sightline.l, sightline.b)
    l, b = to_lon_lat(np.array([np.sqrt(1 - x**2 - y**2), x, y]) @ axes)
    row = {
        "l": l,
        "b": b,
        "distance": cluster.distance,
        "distance_err": cluster.distance * _LOG_DISTANCE_PER_MAG * errors[P.MODULUS],
        "A": mean[P.EXTINCTION],
        "A_err": np.hypot(errors[P.EXTINCTION], field.law_scale_error * mean[P.EXTINCTION]),
        "sigma_A": compute_extinction_scatter(mean),
        "log_age_spread": compute_age_spread(mean)[0],
        "radius": 60 * np.median(np.linalg.norm(members.position - centre, axis=1)),
        "binary_fraction": expit(mean[P.BINARY_LOGIT]),
        "member_count": len(members),
    }
    for index in (P.LOG_AGE, P.FEH, P.PMRA, P.PMDEC):
        name = index.name.lower()
        row[name], row[f"{name}_err"] = mean[index], errors[index]
    if np.isnan(members.astrometry[:, 1]).all():
        row |= dict.fromkeys(["pmra", "pmra_err", "pmdec", "pmdec_err"], np.nan)
    return row


def build_isochrone_table(bands: Sequence[str] = (), clusters: Sequence[ClusterFit] = ()) -> QTable:
    """Return the fitted isochrones' single stars: cluster, mass and apparent magnitudes."""
    parts = [np.empty((0, 2 + len(bands)))]
    for index, cluster in enumerate(clusters):
        mass, mag = cluster.photometry.compute_isochrone(cluster.mode)
        parts.append(np.c_[np.full(len(mass), index), mass, mag])
    indices, mass, *mags = np.concatenate(parts).T
    columns = {band: mag * u.mag for band, mag in zip(bands, mags, strict=True)}
    return QTable({"cluster_index": indices.astype(int), "mass": mass * u.Msun, **columns})


def build_member_table(field: FieldData, clusters: Sequence[ClusterFit]) -> QTable | None:
    """Return the members' catalogue rows, with the columns of `Fit.stars`; None if none."""
    if not clusters:
        return None
    summaries = [summarise_members(field, cluster) for cluster in clusters]
    table = QTable({"row": np.concatenate([field.rows[cluster.members] for cluster in clusters])})
    for name in summaries[0]:
        values = np.concatenate([summary[name] for summary in summaries])
        unit = _MEMBER_UNITS.get(name.partition("_")[0])
        table[name] = values * unit if unit else values
    return table


def add_members(
    field: FieldData, clusters: Sequence[ClusterFit], rows: np.ndarray, stars: QTable
) -> QTable:
    """Return a row per star of `field`, given the `stars` at the catalogue's `rows`.

    A probable member's values are conditional on its cluster, or NaN if that model lacks them.
    """
    if not clusters:
        return stars
    index_of_row = np.zeros(len(field.reason), int)
    index_of_row[field.rows] = np.arange(len(field))
    table = stars[np.zeros(len(field), int)]
    table[index_of_row[rows]] = stars
    for cluster in clusters:
        columns = summarise_members(field, cluster)
        for name in table.colnames:
            np.asarray(table[name])[cluster.members] = columns.get(name, np.nan)
    return table


def summarise_members(field: FieldData, cluster: ClusterFit) -> dict[str, np.ndarray]:
    """Return the columns of `Fit.stars` for the probable members, without units."""
    is_member = cluster.membership > MEMBERSHIP_THRESHOLD
    stars, outlier = cluster.stars[is_member], cluster.outlier[is_member]
    mean, errors = cluster.mean, cluster.errors
    moments = cluster.photometry.summarise_members(stars, cluster.mode, outlier)
    columns = {
        f"residual_{band}": values
        for band, values in zip(field.grid.bands, moments.pop("residuals").T, strict=True)
    }
    for name, (first, second) in ((name, values.T) for name, values in moments.items()):
        columns[name] = np.where(second > 0, first, np.nan)
        columns[f"{name}_err"] = np.sqrt(np.maximum(second - first**2, 0))

    # An outlier's photometry says nothing of its A, which then has the cluster's distribution.
    deviation = np.nan_to_num(columns["A"] - cluster.mode[P.EXTINCTION])
    variance = outlier * compute_extinction_scatter(mean) ** 2
    variance += (1 - outlier) * (columns["A_err"] ** 2 + outlier * deviation**2)
    columns["A"] = np.maximum(mean[P.EXTINCTION] + (1 - outlier) * deviation, 0)
    variance += errors[P.EXTINCTION] ** 2 + (field.law_scale_error * columns["A"]) ** 2
    columns["A_err"] = np.sqrt(variance)

    # A star's parallax locates it within the cluster's depth. These are relative to the distance.
    parallax, depth = 1000 / cluster.distance, np.exp(mean[P.LOG_DEPTH]) / cluster.distance
    offset = field.parallax_offset_error * mean[P.PARALLAX_OFFSET]
    excess = 1 - (stars.astrometry[:, 0] - offset) / parallax
    gain = (
        depth**2 / (depth**2 + stars.astrometry_variance[:, 0] / parallax**2) * np.isfinite(excess)
    )
    distance = cluster.distance * np.exp(gain * np.nan_to_num(excess))
    error = np.sqrt(depth**2 * (1 - gain) + (_LOG_DISTANCE_PER_MAG * errors[P.MODULUS]) ** 2)
    columns |= {
        f"distance_{name}": distance * np.exp(z * error) for name, z in _DISTANCE_QUANTILES.items()
    }

    age, ones = 10 ** (mean[P.LOG_AGE] - 9), np.ones(len(stars))
    age_error = age * np.log(10) * np.hypot(errors[P.LOG_AGE], compute_age_spread(mean)[0])
    return columns | {
        "distance": distance,
        "distance_err": distance * np.sinh(error),
        "feh": mean[P.FEH] * ones,
        "feh_err": errors[P.FEH] * ones,
        "age": age * ones,
        "age_err": age_error * ones,
        "p_outlier": outlier,
        "bad_band": cluster.bad_band[is_member],
    }
