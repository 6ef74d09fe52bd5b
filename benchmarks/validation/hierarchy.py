"""The extended hierarchy of section 5 of the paper."""

from time import process_time

import numpy as np

import hmead
from benchmarks.pages import check_threshold, format_page, format_table, save_figure_link
from benchmarks.validation import common

GALAXY = {"imf_slope": 2.3, "scale_length": 2200.0, "metallicity_gradient": -0.02}


def build_law_scene(surveys, n_stars=1000, cover=0.7):
    cloud = hmead.Cloud(2000, 1.2 * cover, 50, cover, R=5)
    parallax = len(surveys) > 1
    return hmead.Scene(
        l=120, b=0.5, surveys=surveys, n_stars=n_stars, clouds=[cloud], parallax=parallax
    )


def compute_true_R(truth, distance):
    """Of all the dust in front of the stars within 15% of each distance."""
    alike = np.abs(np.log(truth.stars["distance"].value / distance[:, None])) < 0.15
    weight = alike * truth.stars["A"].value
    return weight.sum(1) / (weight @ (1 / truth.stars["R"]))


def draw_law(ax, fit, title):
    found = fit.law[fit.law["reliable"]]
    kpc = found["distance"].value / 1000
    for prefix, colour, label in [("prior_", "0.7", "prior"), ("", common.BLUE, "posterior")]:
        R, error = found[f"{prefix}R"], found[f"{prefix}R_err"]
        ax.fill_between(kpc, R - error, R + error, color=colour, alpha=0.5, lw=0, label=label)
    ax.set(title=title, xlabel="Distance (kpc)", ylabel="R (simulated)", xlim=(0, 6), ylim=(2, 5))


def build_law_blocks():
    def format_with_error(pair):
        return [f"{value:.2f} ± {error:.2f}" for value, error in zip(*pair, strict=True)]

    figure, axes = common.create_panels(1, 3)
    rows, costs, distance = [], [], np.array([1500, 2500])
    for ax, cover in zip(axes, (1.0, 0.7), strict=False):
        catalogue, truth = build_law_scene(["ps1", "2mass"], cover=cover).observe(1)
        started = process_time()
        fixed, middle = common.fit_catalogue(catalogue), process_time()
        free = common.fit_catalogue(catalogue, vary_law=True)
        costs.append((process_time() - middle) / (middle - started))
        draw_law(ax, free, f"Eight bands, {cover:.0%} covered")
        dense = np.linspace(600, 6000, 60)
        ax.plot(dense / 1000, compute_true_R(truth, dense), "k--", lw=1, label="simulated truth")
        R = [np.interp(distance, free.law["distance"].value, free.law[n]) for n in ("R", "R_err")]
        columns = [
            [f"{cover:.0%}"] * len(distance),
            distance,
            compute_true_R(truth, distance).round(2),
        ]
        columns += [format_with_error(R), truth.extinction(distance).value.round(2)]
        columns += [
            format_with_error(common.evaluate_extinction(fit, distance)) for fit in (free, fixed)
        ]
        rows += zip(*columns, strict=True)
    check_threshold(max(costs) <= 10, "cost of vary_law")
    narrow = common.fit_catalogue(build_law_scene(["iphas"]).observe(1).catalogue, vary_law=True)
    draw_law(axes[2], narrow, "IPHAS alone, 70% covered")
    axes[0].legend()
    seen = narrow.law[narrow.law["reliable"]]
    shift = np.abs((seen["R"] - seen["prior_R"]) / seen["prior_R_err"]).max()
    return [
        f"""1,000 simulated stars in Pan-STARRS1, 2MASS and Gaia's parallaxes, behind R = 3.1 dust
        and an R = 5 cloud at 2 kpc that covers all of the field, or 70% of it. With `vary_law` the
        two fits cost {costs[0]:.1f} and {costs[1]:.1f} times the default.
        With IPHAS alone the posterior on R keeps
        {np.median(seen["R_err"] / seen["prior_R_err"]):.0%} of the prior's width and lies within
        {shift:.1f} of that width from its centre.""",
        format_table(
            ["Covered", "Distance (pc)", "True R", "Found", "True A", "A, R free", "A, R fixed"],
            rows,
        ),
        save_figure_link(figure, "law", "R against distance"),
    ]


def run_galaxy_trial(seed, n_stars=3000):
    catalogue, _ = hmead.simulate(
        170,
        1,
        surveys=["sdss"],
        n_stars=n_stars,
        limits=(11, 19),
        parallax=True,
        priors=hmead.Priors(**GALAXY),
        seed=seed,
    )
    return common.fit_catalogue(catalogue, seed, infer=list(GALAXY), density_freedom=0).inferred


def build_galaxy_blocks(trials=8):
    found = common.map_in_threads(run_galaxy_trial, range(trials))
    rows = []
    for row, (name, true) in enumerate(GALAXY.items()):
        value, error = (np.array([f[row][column] for f in found]) for column in ("value", "error"))
        scores, prior = (value - true) / error, found[0][row]
        rows.append(
            [
                f"`{name}`",
                f"{prior['prior_value']:g} ± {prior['prior_error']:g}",
                f"{true:g}",
                f"{value.mean():.4g} ± {error.mean():.3g}",
                f"{sum(abs(scores) < 1)}, {sum(abs(scores) < 2)}",
            ]
        )
    return [
        f"""{trials} simulations of 3,000 SDSS stars with parallaxes, toward the anticentre, in a
        Galaxy unlike the default. The three numbers are inferred together, with
        `density_freedom=0`: a density that is free to bend hides the scale length.""",
        format_table(
            ["", "Prior", "Truth", "Mean posterior", f"Of {trials}, within one error and two"], rows
        ),
    ]


def build_section():
    return format_page("## The extended hierarchy", *build_law_blocks(), *build_galaxy_blocks())
