"""Fields that were simulated with other stellar models and another reddening law."""

from dataclasses import replace
from itertools import product

import numpy as np
from astropy.table import Table

import hmead
from benchmarks.pages import SHARED, check_threshold, format_page, format_table, save_figure_link
from benchmarks.validation import common

FIELDS = {"anticentre": ["iphas"], "cygnus": ["iphas"], "perseus_gaia": ["iphas", "2mass"]}
NEAR, FAR = np.linspace(500, 1000, 11), np.linspace(1500, 6000, 46)  # pc


def keep_catalogue(catalogue, distance, rng):
    return catalogue


def thin_to_other_density(catalogue, distance, rng):
    """Thinned so that the density falls e-fold every 5 kpc more, with an arm at 2.5 kpc."""
    density = np.exp(-distance / 5000) * (1 + 1.5 * np.exp(-(((distance - 2500) / 500) ** 2) / 2))
    return catalogue[rng.random(len(catalogue)) < density / density.max()]


def add_outliers(catalogue, distance, rng):
    """One row in twenty is a galaxy, or has one magnitude that is wrong by some 0.7 mag."""
    mag, parallax = catalogue.mag.copy(), catalogue.parallax.copy()
    galaxies, blunders = np.array_split(rng.permutation(len(mag))[: len(mag) // 20], 2)
    redness = np.log([hmead.Models().wavelength(band) for band in catalogue.bands])
    colours = rng.normal(2.5, 1, (len(galaxies), 1)) * (redness[0] - redness)
    mag[galaxies, 1:] += (
        mag[galaxies, :1] + rng.normal(colours, 0.1) - np.nan_to_num(mag[galaxies])
    )[:, 1:]
    parallax[galaxies] = rng.normal(0, catalogue.parallax_err[galaxies])
    mag[blunders, rng.integers(1, mag.shape[1], len(blunders))] += rng.normal(0, 0.7, len(blunders))
    return replace(catalogue, mag=mag, parallax=parallax)


def drop_one_row(catalogue, distance, rng):
    return catalogue[np.arange(len(catalogue)) != rng.integers(len(catalogue))]


CHANGES = {
    "Unchanged": keep_catalogue,
    "Another density": thin_to_other_density,
    "5% outliers": add_outliers,
}


def run_trial(name, change, seed=1, **settings):
    """The fit, the truth, and its misses."""
    catalogue = hmead.read_catalogue(SHARED / f"simulated/{name}.csv", surveys=FIELDS[name])
    profile, stars = (
        Table.read(SHARED / f"simulated/{name}.true_{p}.csv") for p in ("profile", "stars")
    )
    changed = change(catalogue, np.array(stars["distance_pc"]), np.random.default_rng(seed))
    fit = common.fit_catalogue(changed, seed, **settings)

    def truth(distance):
        return np.interp(distance, profile["distance_pc"], profile["mean_A6250"])

    return fit, truth, *compute_misses(fit, truth)


def compute_misses(fit, truth):
    """The worst miss over its allowance, near and far."""

    def find_worst_miss(distance, errors):
        A, error = common.evaluate_extinction(fit, distance)
        at_cloud = truth(1.12 * distance) - truth(0.88 * distance) > 0.3
        low, high = (truth(distance * (1 + side * 0.12 * at_cloud)) for side in (-1, 1))
        nearest = np.clip(A, low, high)
        return np.max(np.abs(A - nearest) / np.maximum(0.15 + 0.08 * nearest, errors * error))

    return find_worst_miss(NEAR, 2), find_worst_miss(FAR, 0)


def format_rms_errors(fit, truth):
    """Format the rms error of the mean A in mag, over the near and the far distances."""
    errors = [common.evaluate_extinction(fit, d)[0] - truth(d) for d in (NEAR, FAR)]
    return ", ".join(f"{np.sqrt(np.mean(error**2)):.2f}" for error in errors)


def build_section():
    cases = list(product(FIELDS, CHANGES))
    results = common.map_in_threads(lambda case: run_trial(case[0], CHANGES[case[1]]), cases)
    figure, axes = common.create_panels(1, 3)
    colours = dict(zip(CHANGES, [common.BLUE, common.ORANGE, common.GREEN], strict=True))
    rows, ratios = {name: [name] for name in FIELDS}, []
    for (name, change), (fit, truth, near, far) in zip(cases, results, strict=True):
        ax = axes[list(FIELDS).index(name)]
        common.draw_profile(ax, fit, change.lower(), colours[change], 6.5)
        if change == "5% outliers":
            common.draw_truth(ax, truth, 6.5)
        ax.set_title(f"{name} (simulated)")
        ratios.append(common.evaluate_extinction(fit, 5000)[0] / truth(5000))
        description = f"{name}, {change}: {max(near, far):.2f} of the tolerance"
        check_threshold(max(near, far) <= 1 and fit.converged, description)
        rows[name].append(format_rms_errors(fit, truth))
    axes[0].legend()
    return format_page(
        "## Other stellar models",
        f"""Fields simulated from the CMD service's PARSEC photometry and Fitzpatrick's 2004 law.
        Each cell is the rms error of A in mag at 0.5–1 kpc, then at 1.5–6 kpc. "Another density"
        is a shorter disc with an arm at 2.5 kpc. At 5 kpc, A is {min(ratios):.2f} to
        {max(ratios):.2f} of the truth.""",
        format_table(["Field", *CHANGES], rows.values()),
        save_figure_link(figure, "other-models", "Fits to fields from other models"),
    )
