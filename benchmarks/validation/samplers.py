"""Do the fast sampler and the paper's give the same posterior?"""

import numpy as np

import hmead
from benchmarks.pages import check_threshold, format_page, format_table, save_figure_link
from benchmarks.validation import common

SCENES = {
    "IPHAS": {"l": 135, "b": 2, "clouds": [(1500, 0.6, 150)], "outliers": 0.02},
    "SDSS with parallaxes": {"l": 200, "b": -1, "surveys": ["sdss"], "parallax": True},
}
STAR_COLUMNS = ("distance", "A", "teff")


def compare_samplers(catalogue, iterations):
    """The fits; each reliable bin's gap in Monte Carlo errors; the stars' gaps, and their noise."""
    fast, again = (common.fit_catalogue(catalogue, seed, min_ess=1000) for seed in (1, 2))
    walks = {"sampler": "gibbs", "iterations": iterations, "burn_in": iterations // 8, "thin": 20}
    slow, other = common.map_in_threads(
        lambda s: common.fit_catalogue(catalogue, s, chains=2, **walks), [1, 2]
    )
    fits = [fast, again, slow, other]
    A, error, ess = (np.array([f.profile[n].value for f in fits]) for n in ("A", "A_err", "ess"))
    noise = np.sqrt((error**2 / ess).sum(0)) / 2
    gap = (A[2:].mean(0) - A[:2].mean(0))[fast.reliable]
    stars, normal = {}, fast.stars["p_outlier"] < 0.5
    for name in STAR_COLUMNS:
        first, second = (
            ((walk.stars[f"chain_{name}"] - grid.stars[name]) / fast.stars[f"{name}_err"]).value
            for walk, grid in [(slow, fast), (other, again)]
        )
        stars[name] = (first + second)[normal] / 2, (first - second)[normal] / 2
    return fits, gap / noise[fast.reliable], gap / error[0, fast.reliable], stars


def build_section():
    figure, axes = common.create_panels(1, 3)
    rows = []
    for ax, (name, scene) in zip(axes, SCENES.items(), strict=False):
        catalogue = hmead.simulate(n_stars=300, seed=7, **scene).catalogue
        (fast, _, slow, _), in_noise, in_errors, stars = compare_samplers(catalogue, 100_000)
        noise = np.sqrt(np.mean((in_errors / in_noise) ** 2))
        rows.append([name, f"{np.sqrt(np.mean(in_errors**2)):.3f} ({noise:.3f})"])
        check_threshold(np.abs(in_noise).max() < 3, f"samplers: {name}, mean A")
        for column, gaps in stars.items():
            gap, noise = (1.48 * np.nanmedian(np.abs(values)) for values in gaps)
            rows[-1].append(f"{gap:.3f} ({noise:.3f})")
            check_threshold(gap < 2 * noise, f"samplers: {name}, stars' {column}")
        common.draw_profile(ax, fast, "fast")
        common.draw_profile(ax, slow, "Metropolis-within-Gibbs", common.ORANGE)
        ax.set_title(f"{name} (simulated)")
        distances = fast.stars["distance"], slow.stars["chain_distance"]
        axes[2].loglog(*(d.value for d in distances), ".", ms=3, label=name)
    axes[2].set(
        xlabel="Distance, fast (pc)", ylabel="Distance, Gibbs (pc)", title="Simulated stars"
    )
    axes[0].legend()
    axes[2].legend()
    return format_page(
        "## The two samplers",
        """The typical difference between the fast sampler and the paper's (four chains of 100,000
        iterations), on two simulated fields of 300 stars. The unit is the posterior's standard
        deviation. In brackets is the Monte Carlo error, from two seeds of each sampler.""",
        format_table(["Field", "Mean A", "Stars' distances", "Stars' A", "Stars' Teff"], rows),
        save_figure_link(figure, "samplers", "The two samplers' profiles and distances"),
    )
