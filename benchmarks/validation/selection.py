"""Samples selected by parallax, colour or membership, fitted without stating the selection."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from astropy.table import Table

import hmead
from benchmarks.pages import SHARED, check_threshold, format_page, format_table
from benchmarks.validation import common

SHARED_FIELDS = {
    "members_only": ["iphas", "2mass"],
    "parallax_snr_cut": ["iphas", "2mass"],
    "colour_cut": ["iphas"],
    "near_cloud": ["iphas", "2mass"],
}
CUTS = ["parallax", "parallax window", "parallax S/N", "red colour", "blue colour", "members"]
SURVEYS = [["iphas"], ["gaia"], ["iphas", "2mass"], ["ps1"], ["gaia", "2mass"]]
CLOUD_DISTANCE_TOLERANCE = 1.12


class Score(NamedTuple):
    worst_miss: float  # over the reliable bins, in units of the larger of 0.15 mag and three errors
    false_clouds: int
    star_coverage: float  # the fraction of the stars whose A lies within one error
    covers_middle_half: bool
    converged: bool


def score_fit(fit, true_extinction, true_A):
    """Compare a fit with the true mean A (a function of distance in pc) and the stars' truth."""
    distance, reliable = fit.distance.value, fit.reliable
    A, error = fit.profile["A"].value, fit.profile["A_err"].value
    nearer, farther = (true_extinction(distance * CLOUD_DISTANCE_TOLERANCE**k) for k in (-1, 1))
    truth = true_extinction(distance)
    # A bin is at a cloud if the dust within the tolerance is a third more than on either side.
    wider = np.diff(
        [true_extinction(distance * CLOUD_DISTANCE_TOLERANCE**k) for k in (-3, -1, 1, 3)], axis=0
    )
    at_cloud = wider[1] > 0.1 + 1.33 * np.minimum(wider[0], wider[2])
    miss = np.where(at_cloud, np.maximum(nearer - A, A - farther), np.abs(A - truth))
    false_clouds = 0
    for cloud in fit.clouds:
        reach = 1.25 * cloud["distance"].value + 2 * cloud["distance_err"].value
        ends = cloud["distance"].value ** 2 / reach, reach
        false_clouds += np.ptp(true_extinction(np.array(ends))) < cloud["depth"].value / 2
    used = fit.stars["used"]
    within = np.abs(fit.stars["A"].value - true_A) < fit.stars["A_err"].value
    quartiles = np.quantile(fit.stars["distance"].value[used], [0.25, 0.75])
    near, far = fit.reliable_range.value if reliable.any() else (np.inf, 0)
    return Score(
        worst_miss=(miss / np.maximum(0.15, 3 * error))[reliable].max(initial=0),
        false_clouds=int(false_clouds),
        star_coverage=within[used].mean(),
        covers_middle_half=near <= quartiles[0] and quartiles[1] <= far,
        converged=fit.converged,
    )


def run_shared_trial(name):
    stars = hmead.read_catalogue(SHARED / f"simulated/{name}.csv", surveys=SHARED_FIELDS[name])
    profile, truth = (
        Table.read(SHARED / f"simulated/{name}.true_{part}.csv") for part in ("profile", "stars")
    )
    return score_fit(
        common.fit_catalogue(stars, clusters=False),
        lambda distance: np.interp(distance, profile["distance_pc"], profile["mean_A6250"]),
        np.array(truth["A6250"]),
    )


def simulate_selected_sample(seed):
    """A miscalibrated field with one or two clouds, cut as CUTS[seed % len(CUTS)] says."""
    rng, cut = np.random.default_rng(seed), CUTS[seed % len(CUTS)]
    star_count, centre = rng.integers(300, 800), rng.uniform(400, 2500)
    cloud_distances = np.exp(rng.uniform(np.log(150), np.log(3000), rng.integers(1, 3)))
    scene = hmead.Scene(
        l=rng.uniform(40, 320),
        b=rng.normal(0, 3),
        surveys=SURVEYS[rng.integers(len(SURVEYS))],
        n_stars=20_000,
        clouds=[(distance, rng.uniform(0.3, 1.2)) for distance in cloud_distances],
        priors=hmead.Priors(dust_density=0.4),
        parallax="colour" not in cut or rng.random() < 0.3,
        miscalibrated=True,
    )
    if cut == "members":
        scene = replace(
            scene, density=lambda distance: np.exp(-0.5 * (np.log(distance / centre) / 0.02) ** 2)
        )
    stars, truth = scene.observe(seed)
    colour = stars.mag[:, 0] - stars.mag[:, 2 if stars.bands[0] == "gaia_G" else 1]
    selected = {
        "parallax": stars.parallax > rng.uniform(0.4, 1.5),
        "parallax window": np.abs(stars.parallax * centre / 1000 - 1) < 0.3,
        "parallax S/N": stars.parallax / stars.parallax_err > rng.uniform(3, 10),
        "red colour": colour < np.nanquantile(colour, rng.uniform(0.4, 0.85)),
        "blue colour": colour > np.nanquantile(colour, rng.uniform(0.2, 0.6)),
        "members": np.ones(len(stars), bool),
    }[cut]
    rows = np.flatnonzero(selected)[:star_count]
    return stars[rows], replace(truth, stars=truth.stars[rows])


def run_simulated_trial(seed):
    stars, truth = simulate_selected_sample(seed)
    return score_fit(
        common.fit_catalogue(stars, seed, clusters=False),
        lambda distance: truth.extinction(distance).value,
        truth.stars["A"].value,
    )


def summarise_scores(label, scores):
    miss, false_clouds, coverage, covers, _ = np.transpose(scores)
    return [
        label,
        len(scores),
        (miss <= 1).sum(),
        f"{miss.max():.2f}",
        f"{false_clouds.sum():.0f}",
        f"{coverage.mean():.0%}",
        f"{covers.sum():.0f}",
    ]


def build_section(field_count=42):
    shared = common.map_in_threads(run_shared_trial, SHARED_FIELDS)
    own = common.map_in_threads(run_simulated_trial, range(field_count))
    rows = [summarise_scores(cut, own[index :: len(CUTS)]) for index, cut in enumerate(CUTS)]
    rows.append(summarise_scores("various, other models", shared))
    within = np.mean([score.worst_miss <= 1 for score in own])
    check_threshold(within >= 0.95 and max(s.worst_miss for s in shared) <= 1, "selected samples")
    check_threshold(not any(score.false_clouds for score in shared + own), "false clouds")
    header = ["Cut", "Fields", "Miss below 1", "Largest miss", "False clouds"]
    header += ["Stars' A within 1σ (68%)", "Middle half reliable"]
    return format_page(
        "## Selected samples",
        f"""Simulated fields, fitted with no cut stated and `clusters=False`. Ours have 300 to 800
        stars in IPHAS, Gaia, Pan-STARRS1 or 2MASS, and calibration errors. A field's miss is that
        of its worst reliable bin, over the larger of 0.15 mag and three errors, allowing 12% in a
        cloud's distance. {sum(score.converged for score in shared + own)} fits converged.""",
        format_table(header, rows),
    )
