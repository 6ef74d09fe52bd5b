"""Do the intervals hold the truth as often as they say?"""

import numpy as np

import hmead
from benchmarks.pages import check_threshold, format_page, format_table, save_figure_link
from benchmarks.validation import common
from hmead.priors.galaxy import Sightline

SURVEYS = [["iphas"]] * 5 + [["sdss"], ["vista"], ["iphas", "ukidss"], ["ps1", "2mass"]]
NEAR = 1500  # pc


def draw_scene(rng):
    """Half of the dust is a smooth disc and half is in clouds, which is not the fit's prior."""
    l, b = rng.uniform(30, 330), rng.normal(0, 3)
    disc = Sightline(l, b, hmead.Priors(dust_density=0.35 * rng.lognormal(0, 0.4)))
    path = np.linspace(100, 8000, 400)
    column = disc.compute_disc_extinction(path)
    count = rng.poisson(column[-1] / 0.15)
    places = np.interp(rng.uniform(column[0], column[-1], count), column, path)
    depths = 0.15 * rng.lognormal(-0.6, 1.1, count)
    return hmead.Scene(
        l=l,
        b=b,
        surveys=SURVEYS[rng.integers(len(SURVEYS))],
        n_stars=int(rng.integers(400, 1400)),
        extinction=disc.compute_disc_extinction,
        clouds=list(zip(places, depths, rng.uniform(10, 100, count), strict=True)),
        parallax=bool(rng.random() < 0.3),
        miscalibrated=True,
        outliers=rng.uniform(0, 0.03),
    )


def run_trial(seed):
    """For bins and for stars, rows of: true distance, within 68%, within 95%, standard score."""
    catalogue, truth = draw_scene(np.random.default_rng(seed)).observe(seed)
    fit = common.fit_catalogue(catalogue, seed)

    def score_intervals(found, name, true, distance):
        low, high, lower, higher = (
            found[f"{name}_{end}"].value for end in ("low", "high", "low95", "high95")
        )
        score = (found[name].value - true) / found[f"{name}_err"].value
        return np.c_[
            distance, (low < true) & (true < high), (lower < true) & (true < higher), score
        ]

    bins = score_intervals(
        fit.profile, "A", common.compute_true_bin_means(truth, fit), fit.distance.value
    )
    stars = score_intervals(
        fit.stars, "distance", truth.stars["distance"].value, fit.stars["distance"].value
    )
    normal = ~truth.stars["outlier"] & np.isfinite(stars[:, 0])
    return bins[fit.reliable], stars[normal], fit.converged, bool(fit.warnings)


def compute_coverage(parts, chosen):
    """The shares within the two intervals, and their errors from the catalogues' scatter."""
    picked = [part[chosen(part[:, 0]), 1:3] for part in parts]
    hits, sizes = np.array([p.sum(0) for p in picked]), np.array([[len(p)] for p in picked])
    share = hits.sum(0) / sizes.sum()
    return share, np.linalg.norm(hits - share * sizes, axis=0) / sizes.sum()


def measure_seed_scatter(seeds):
    """Each reliable bin's scatter from seed to seed, over the width of its 68% interval."""
    catalogue = hmead.load_sample("simulated_l180")
    fits = common.map_in_threads(
        lambda seed: common.fit_catalogue(catalogue, seed, parallax=False), range(seeds)
    )
    means = np.array([fit.profile["A"].value for fit in fits])
    width = (fits[0].profile["A_high"] - fits[0].profile["A_low"]).value
    return (means.std(0, ddof=1) / width)[fits[0].reliable], fits


def build_section(catalogues=100, seeds=10):
    bins, stars, converged, warned = zip(
        *common.map_in_threads(run_trial, range(catalogues)), strict=True
    )
    rows = []
    for what, parts in [("Mean A", bins), ("Stars' distances", stars)]:
        for where, chosen in [("near", lambda d: d < NEAR), ("far", lambda d: d >= NEAR)]:
            (one, two), (one_err, two_err) = 100 * np.array(compute_coverage(parts, chosen))
            check_threshold(62 <= one <= 75 and two >= 91, f"coverage: {what}, {where}")
            rows.append(
                [
                    f"{what}, {where}",
                    f"{one:.1f} ± {one_err:.1f}%",
                    f"{two:.1f} ± {two_err:.1f}%",
                ]
            )
    scatter, fits = measure_seed_scatter(seeds)
    check_threshold(scatter.max() < 0.1, "scatter between seeds")

    figure, (left, middle, right) = common.create_panels(1, 3)
    edges = np.linspace(-4, 4, 33)
    for ax, parts, what in [(left, bins, "Mean A"), (middle, stars, "Stars' distances")]:
        found = np.concatenate(parts)
        for chosen, label in [(found[:, 0] < NEAR, "near"), (found[:, 0] >= NEAR, "far")]:
            ax.hist(found[chosen, 3], edges, density=True, histtype="step", label=label)
        ax.plot(edges, np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi), "k--", lw=1, label="normal")
        ax.set(title=f"{what} (simulated)", xlabel="(Estimate − truth) / error", yticks=[])
    left.legend()
    A, error = np.transpose([common.evaluate_extinction(fit, 5000) for fit in fits])
    right.hist(A, np.linspace(-1.2, 1.2, 41) * error.mean() + A.mean(), color=common.BLUE)
    right.axvspan(A.mean() - error.mean(), A.mean() + error.mean(), color="0.9", zorder=0)
    right.set(title=f"{seeds} seeds, and the 68% interval", xlabel="A at 5 kpc (mag, simulated)")
    return format_page(
        "## Calibration",
        f"""{catalogues} simulated catalogues of 400 to 1,400 stars, each with its own direction,
        dust and survey (IPHAS, SDSS, VISTA, IPHAS with UKIDSS, or Pan-STARRS1 with 2MASS; 30% with
        parallaxes). Half of the dust lies in random clouds, up to 3% of the rows are outliers, and
        the calibration errors are drawn from the priors. {sum(converged)} fits converged, and
        {sum(warned)} warned. Only reliable bins count; near means within {NEAR / 1000} kpc.""",
        format_table(["", "Truth within the 68% interval", "Within the 95% interval"], rows),
        f"""Without calibration errors the intervals are too wide, unless `zero_point_error`,
        `cool_star_error` and `law_error` are 0. On one catalogue, {seeds} seeds scatter by at most
        {scatter.max():.3f} of the 68% interval: {A.std(ddof=1):.3f} mag at 5 kpc, against an error
        of {error.mean():.2f}. Figure 11 of the paper has 0.009 against 0.08.""",
        save_figure_link(figure, "calibration", "Standard scores, and the scatter between seeds"),
    )
