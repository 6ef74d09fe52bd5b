"""Simulated catalogues with known counterparts, for the cross-match's benchmarks and tests."""

import astropy.units as u
import numpy as np
from astropy.table import QTable
from scipy.spatial import KDTree

from hmead.crossmatch import simulate_pair

PROBABILITY_EDGES = [0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1]
QUOTED_ERRORS = 0.1, 0.3  # arcsec
COMMON_FRACTION = 0.7
CLUSTER_RADIUS = 60.0  # arcsec; the Plummer radius, which holds half of the members

# Each scenario's arguments to simulate_scenario.
SCENARIOS = {
    "Stars": {},
    "Clustered galaxies": {"amplitude": 0.08},
    "Dense cluster in a sparse field": {"cluster_fraction": 0.3, "density": 10_000},
    "Frame offset": {"offset": (0.32, -0.24)},
    "Errors understated twofold": {"error_scale": 2.0},
    "8% of fourfold errors": {"tail_fraction": 0.08},
    "Systematic error": {"systematic": 0.3, "error_spread": 0.5},
    "Galaxies with all three faults": {
        "amplitude": 0.08,
        "offset": (0.32, -0.24),
        "error_scale": 2.0,
        "tail_fraction": 0.08,
        "density": 10_000,
    },
}


def observe_positions(ids, east, north, errors, rng, quoted):
    """Return a catalogue of true positions, in arcseconds, observed with Gaussian `errors`."""
    east, north = np.array([east, north]) + errors * rng.standard_normal((2, len(ids)))
    columns = {
        "id": ids,
        "ra": (150 + east / 3600 / np.cos(np.radians(north / 3600))) * u.deg,
        "dec": north / 3600 * u.deg,
        "error": np.broadcast_to(quoted, len(ids)) * u.arcsec,
    }
    return QTable(columns, meta={"simulated": True})


def simulate_scenario(
    row_count,
    seed,
    *,
    density=50_000,
    amplitude=0.0,
    slope=0.8,
    cluster_fraction=0.0,
    offset=(0.0, 0.0),
    error_scale=1.0,
    systematic=0.0,
    error_spread=0.0,
    tail_fraction=0.0,
):
    """Return two catalogues whose `id` is equal in true pairs. `density` is per square degree.

    Plummer clusters of up to 6,000 rows hold `cluster_fraction` of the sources. The tail's pairs
    have fourfold errors. `error_spread` is the standard deviation of the ln quoted errors.
    """
    rng = np.random.default_rng([seed, 1])
    zero = 0 * u.arcsec
    truths = simulate_pair(
        row_count,
        zero,
        zero,
        amplitude,
        slope,
        density=density / u.deg**2,
        common=COMMON_FRACTION,
        seed=seed,
    )
    source_count = 2 * row_count
    is_member = rng.random(source_count) < cluster_fraction
    half_width = 1800 * np.sqrt(row_count / density)
    centres = rng.uniform(-0.8, 0.8, (2, 1 + int(cluster_fraction * row_count / 6001))) * half_width
    enclosed = rng.uniform(0, 0.99, source_count)
    radius = CLUSTER_RADIUS * np.sqrt(enclosed / (1 - enclosed))
    angle = rng.uniform(0, 2 * np.pi, source_count)
    members = rng.choice(centres, source_count, axis=1) + radius * [np.sin(angle), np.cos(angle)]
    factor = np.where(rng.random(source_count) < tail_fraction, 4.0, 1.0)
    tables = []
    for truth, error, shift in zip(truths, QUOTED_ERRORS, ((0, 0), offset), strict=True):
        ids, dec = truth["galaxy"].value, truth["dec"].value
        field = 3600 * np.array([(truth["ra"].value - 150) * np.cos(np.radians(dec)), dec])
        positions = np.where(is_member[ids], members[:, ids], field) + np.reshape(shift, (2, 1))
        quoted = error * rng.lognormal(0, error_spread, len(ids))
        errors = factor[ids] * np.hypot(error_scale * quoted, systematic / np.sqrt(2))
        tables.append(observe_positions(ids, *positions, errors, rng, quoted))
    return tables


def list_injected_values(scenario):
    """Return the true value of each estimate, keyed as in the metadata of `match`."""
    east, north = scenario.get("offset", (0, 0))
    return {
        "amplitude": scenario.get("amplitude", 0),
        "offset_east_arcsec": east,
        "offset_north_arcsec": north,
        "error_scale": scenario.get("error_scale", 1),
        "systematic_arcsec": scenario.get("systematic", 0),
        "tail_fraction": scenario.get("tail_fraction", 0),
    }


def split_by_density(pairs, left):
    """Return masks of the pairs around the densest 30% of the left sources, and of the others."""
    positions = np.column_stack([left["ra"].value, left["dec"].value])
    radius = KDTree(positions).query(positions, [30])[0][:, 0]
    is_dense = (radius < np.quantile(radius, 0.3))[pairs["left"]]
    return {"dense": is_dense, "sparse": ~is_dense}


def simulate_xray_field(primary_count, seed, density=100_000, field_ratio=30):
    """Return X-ray, optical and infrared catalogues, in which counterparts are 2.5 mag brighter.

    `id` is equal in true associations. One X-ray source in ten has no counterpart.
    """
    rng = np.random.default_rng(seed)
    count = field_ratio * primary_count
    ids = np.arange(count)
    east, north = rng.uniform(-1800, 1800, (2, count)) * np.sqrt(count / density)
    is_primary = ids < primary_count
    optical = np.where(is_primary, rng.normal(22, 1.3, count), 26 - rng.exponential(1.5, count))
    infrared = optical - np.where(is_primary, 1.8, 1.0) + rng.normal(0, 0.7, count)
    is_visible = ~is_primary | (rng.random(count) < 0.9)
    tables = []
    for is_detected, errors, magnitude in (
        (is_primary, rng.uniform(1, 2, count), None),
        (is_visible & (rng.random(count) < 0.9), np.full(count, 0.1), optical),
        (is_visible & (infrared < 24), np.full(count, 0.4), infrared),
    ):
        rows = rng.permutation(ids[is_detected])
        tables.append(
            observe_positions(rows, east[rows], north[rows], errors[rows], rng, errors[rows])
        )
        if magnitude is not None:
            tables[-1]["mag"] = magnitude[rows]
    return tables


def find_true_pairs(pairs, left, right):
    """Return whether each row of `match` is a true pair."""
    return np.asarray(left["id"][pairs["left"]] == right["id"][pairs["right"]])


def find_true_associations(associations, catalogues):
    """Return whether each row of `match_catalogues` has exactly the true counterparts."""
    ids = np.asarray(catalogues[0]["id"])[associations["index_0"]]
    is_true = np.ones(len(ids), bool)
    for index, catalogue in enumerate(catalogues[1:], 1):
        true_rows = np.full(max(ids.max(), catalogue["id"].max()) + 1, -1)
        true_rows[catalogue["id"]] = np.arange(len(catalogue))
        is_true &= associations[f"index_{index}"].filled(-1) == true_rows[ids]
    return is_true


def bin_probabilities(probability, is_true):
    """Return the count, the mean probability and the true fraction of each probability bin."""
    counts, stated, actual = (
        np.histogram(probability, PROBABILITY_EDGES, weights=weights)[0]
        for weights in (None, np.asarray(probability), is_true.astype(float))
    )
    return counts, stated / np.maximum(counts, 1), actual / np.maximum(counts, 1)


def assert_calibrated(probability, is_true):
    """Assert that each bin of 50 or more is within 0.05, allowing for 3σ of binomial noise."""
    counts, stated, actual = bin_probabilities(probability, is_true)
    tolerance = np.hypot(0.05, 3 * np.sqrt(stated * (1 - stated) / np.maximum(counts, 1)))
    assert np.all((np.abs(actual - stated) < tolerance) | (counts < 50)), (counts, stated, actual)
