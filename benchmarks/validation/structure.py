"""Dust that varies across the field, and clouds' distances within their bins."""

import astropy.units as u
import numpy as np
from astropy.table import QTable, Table

import hmead
from benchmarks.pages import SHARED, check_threshold, format_page, format_table
from benchmarks.validation import common
from benchmarks.validation.patchy_fields import measure_targets, simulate_turbulent_field

FIELD_COUNT, TARGET_COUNT, MAX_DRAWS = 30, 300, 100
FIRST_SEED = 1000
MIN_PRECISE_STARS = 30


def withhold_targets(name, surveys):
    """Return a shared simulation without `TARGET_COUNT` stars, those stars, and its true mean A."""
    catalogue = hmead.read_catalogue(SHARED / f"simulated/{name}.csv", surveys=surveys)
    stars, profile = (
        Table.read(SHARED / f"simulated/{name}.true_{kind}.csv") for kind in ("stars", "profile")
    )
    values = [catalogue.l, catalogue.b, stars["distance_pc"], stars["A6250"]]
    targets = QTable(
        values, names=["l", "b", "distance", "true_A"], units=[u.deg, u.deg, u.pc, u.mag]
    )
    is_target = np.random.default_rng(0).permutation(len(catalogue)) < TARGET_COUNT
    return (
        catalogue[~is_target],
        targets[is_target],
        lambda distance: np.interp(distance, profile["distance_pc"], profile["mean_A6250"]),
    )


def measure_field(catalogue, targets, true_mean):
    """Return `measure_targets`, and the reliable bins' fractions within one error and tolerance."""
    fit = common.fit_catalogue(catalogue, max_draws=MAX_DRAWS)
    profile = fit.profile[fit.reliable]
    offset, error = (
        abs(profile["A"].value - true_mean(profile["distance"].value)),
        profile["A_err"].value,
    )
    return (
        *measure_targets(fit, targets),
        np.mean(offset < error),
        np.mean(offset < np.maximum(0.15, 3 * error)),
    )


def measure_turbulent_field(seed):
    scene, catalogue, targets = simulate_turbulent_field(seed)
    return measure_field(catalogue, targets, lambda distance: scene.mean_extinction(distance).value)


def measure_thin_cloud(seed):
    """Return the fractional offset and error of a cloud's distance; None with too few stars."""
    rng = np.random.default_rng(seed)
    distance = np.exp(rng.uniform(np.log(150), np.log(1000)))
    catalogue, _ = hmead.simulate(
        l=rng.uniform(60, 220),
        b=rng.uniform(-10, 10),
        n_stars=int(rng.integers(250, 500)),
        surveys=("gaia", "2mass"),
        limits=(8, 17),
        parallax=True,
        clouds=[hmead.Cloud(distance, rng.uniform(0.4, 2), 0.005 * distance)],
        density=lambda parsecs: 1 / (1 + (parsecs / (1.5 * distance)) ** 3),
        miscalibrated=True,
        seed=seed,
    )
    is_precise = catalogue.parallax_err < 0.03 * catalogue.parallax
    if (
        np.sum(is_precise & (abs(1000 / catalogue.parallax / distance - 1) < 0.2))
        < MIN_PRECISE_STARS
    ):
        return None
    clouds = common.fit_catalogue(catalogue, max_draws=MAX_DRAWS).clouds
    deepest = clouds[clouds["depth"].argmax()]
    return deepest["distance"].value / distance - 1, deepest["distance_err"].value / distance


def build_section():
    seeds = range(FIRST_SEED, FIRST_SEED + FIELD_COUNT)
    results = {
        "`patchy`: a cloud over half of the field": measure_field(
            *withhold_targets("patchy", ["iphas", "2mass"])
        ),
        "`anticentre`: uniform": measure_field(*withhold_targets("anticentre", ["iphas"])),
        f"{FIELD_COUNT} turbulent clouds, on average": np.mean(
            common.map_in_threads(measure_turbulent_field, seeds), 0
        ),
    }
    for name, (ratio, coverage, _, within_tolerance) in results.items():
        check_threshold(0.6 <= coverage <= 0.78, f"{name}: the targets' coverage")
        if "patchy" in name:
            check_threshold(ratio <= 0.5 and within_tolerance == 1, name)
    offset, error = np.transpose(
        list(filter(None, common.map_in_threads(measure_thin_cloud, seeds)))
    )
    rms, coverage = np.sqrt(np.mean(offset**2)), np.mean(abs(offset) < error)
    check_threshold(rms <= 0.02 and 0.5 <= coverage <= 0.85, "thin clouds' distances")
    return format_page(
        "## Clouds",
        f"""Simulated fields, fitted with {MAX_DRAWS} draws a chain. {TARGET_COUNT} stars are
        withheld and dereddened at their true distances. A turbulent cloud is lognormal, with a
        Kolmogorov spectrum and a log-width of 0.3–0.8, in front of 1,000 stars.""",
        format_table(
            [
                "Field",
                "Targets' rms error, over the mean profile's",
                "Targets within one error (68%)",
                "Bins of mean A within one error (68%)",
                "Within three, or 0.15 mag",
            ],
            [
                [name, f"{ratio:.2f}", *(f"{x:.0%}" for x in rest)]
                for name, (ratio, *rest) in results.items()
            ],
        ),
        f"""{len(offset)} thin simulated clouds at 150–1,000 pc, each with {MIN_PRECISE_STARS} or
        more parallaxes better than 3% within 20% of its distance, are placed to {rms:.1%} rms.
        {coverage:.0%} lie within one error.""",
    )
