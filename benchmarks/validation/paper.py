"""Table 1 and the figures of Sale (2012)."""

from itertools import product

import astropy.units as u
import numpy as np

import hmead
from benchmarks.pages import check_threshold, format_page, format_table, save_figure_link
from benchmarks.validation import common
from hmead.bands import SURVEYS
from hmead.fitting.single_star_comparison import FLAT, KNOWN, PAPER, PARALLAX
from hmead.priors.galaxy import Sightline, modulus_to_distance
from hmead.priors.model_offsets import OFFSET_KIND_COUNT
from hmead.priors.sampling import PriorSampler
from hmead.samples import SCENES

CASES = (FLAT, KNOWN, PARALLAX)
TABLE_1 = {s: [PAPER[s.upper(), case] for case in CASES] for s in ("vista", "sdss", "iphas")}


def build_a0_star(survey):
    return hmead.model_star(SURVEYS[survey], 9600, 4.28, 2 * u.kpc, 2.0)


def compute_a0_posteriors(survey):
    star = build_a0_star(survey)
    known = {"extinction": lambda distance: distance.to_value(u.kpc)}
    return [
        hmead.star_posterior(star.magnitudes, **case)
        for case in ({}, known, {"parallax": star.parallax})
    ]


def _get_centres(edges):
    return (edges[1:] + edges[:-1]) / 2


def compute_mean_distance(posterior):
    return np.average(
        _get_centres(posterior.distance_edges.value), weights=posterior.probability.sum(1)
    )


def _draw_similar_stars(magnitudes, rng):
    """Simulated stars under any A from 0 to 5: their distances, and how alike each looks."""
    grid, seen = hmead.Models().grid(tuple(magnitudes)), np.array(list(magnitudes.values()))
    source = PriorSampler(
        grid, Sightline(180, 0, hmead.Priors()), -1, (seen[-1],) * 2, lambda d: (0 * d, 0 * d + 5)
    )
    for _ in range(40):
        drawn, A = source.draw_stars(500_000, rng), rng.uniform(0, 5, 500_000)
        mag = source.draw_magnitudes(drawn, A, 3.1, np.zeros((OFFSET_KIND_COUNT, len(seen))), rng)
        yield modulus_to_distance(drawn.modulus), np.exp(-(((mag - seen) / 0.02) ** 2).sum(1) / 2)


def build_single_star_blocks():
    posteriors = {survey: compute_a0_posteriors(survey) for survey in TABLE_1}
    figure, axes = common.create_panels(3, 3, sharex=True, sharey=True)
    rows, panel = [], iter(axes)
    for survey, found in posteriors.items():
        for case, paper, star, ax in zip(CASES, TABLE_1[survey], found, panel, strict=False):
            distance, s = compute_mean_distance(star), star.summary
            holds = abs(distance / paper[0] - 1) <= 0.15 and abs(s["A"].value - paper[2]) <= 0.25
            check_threshold(holds, f"Table 1: {survey}, {case}")
            ours = [
                f"{distance:.0f} ± {s['distance_err'].value:.0f}",
                f"{s['A'].value:.2f} ± {s['A_err'].value:.2f}",
            ]
            rows.append(
                [
                    survey.upper(),
                    case,
                    ours[0],
                    "{} ± {}".format(*paper),
                    ours[1],
                    "{2} ± {3}".format(*paper),
                ]
            )
            kpc, A = star.distance_edges.to_value(u.kpc), star.A_edges.value
            ax.pcolormesh(
                kpc, A, star.probability.T / np.outer(np.diff(A), np.diff(kpc)), cmap="Blues"
            )
            ax.plot(2, 2, "+", color=common.ORANGE, ms=10)
            ax.set(
                title=f"{survey.upper()}, {case[0].lower()}{case[1:]}".replace("gaia", "Gaia"),
                xlim=(1, 4.5),
                ylim=(0.8, 3),
            )
    figure.supxlabel("Distance of the simulated star (kpc)")
    figure.supylabel("$A_{6250}$ (mag)")

    marginals, (left, right) = common.create_panels(1, 2)
    edges = posteriors["vista"][0].distance_edges.to_value(u.kpc)
    batches = _draw_similar_stars(build_a0_star("vista").magnitudes, np.random.default_rng(1))
    counts = sum(np.histogram(distance / 1000, edges[::2], weights=w)[0] for distance, w in batches)
    left.stairs(
        counts / counts.sum() / np.diff(edges[::2]),
        edges[::2],
        fill=True,
        color="0.8",
        label="simulated look-alikes",
    )
    for survey in ("vista", "iphas"):
        chance = posteriors[survey][0].probability.sum(1)
        left.plot(_get_centres(edges), chance / chance.sum() / np.diff(edges), label=survey.upper())
    left.set(xlim=(0, 6), xlabel="Distance (kpc)", ylabel="Probability density", title="Figure 5")
    for case, star in zip(CASES, posteriors["sdss"], strict=True):
        right.stairs(star.logg, star.logg_edges, label=case)
    right.set(xlim=(3, 4.6), xlabel="log g, from SDSS", ylabel="Probability", title="Figure 7")
    left.legend(fontsize="small")
    right.legend(loc="upper left")
    return [
        """Table 1 of Sale (2012): a simulated A0 dwarf at 2 kpc behind A = 2, toward the
        anticentre, with errors of 0.02 mag. The known A(d) rises by 1 mag per kpc, with
        σ_A = A/5. The paper states neither its photometric errors nor its A(d).""",
        format_table(["Bands", "Case", "Distance (pc)", "Paper", "A (mag)", "Paper"], rows),
        """hmead's distances are wider than the paper's. Colours fix an A star's temperature, but
        its luminosity spans over a magnitude, where the paper's 240 pc in IPHAS would need 0.25
        mag. The parallax error is Gaia DR3's, where the paper's was a forecast. The unknown
        temperature sets the error on A in every case.""",
        save_figure_link(figure, "single-star", "Figures 4, 6 and 8: one star's posterior")
        + "\n"
        + save_figure_link(marginals, "single-star-marginals", "Figures 5 and 7"),
    ]


def _format_rms(values):
    return f"{np.sqrt(np.mean(np.square(values))):.2f}"


def build_sightline_blocks():
    figure, axes = common.create_panels(1, 3)
    rows, distance = [], np.linspace(1000, 6000, 26)
    for ax, (name, scene) in zip(axes, SCENES.items(), strict=True):
        catalogue = hmead.load_sample(name).without_parallaxes()
        fit, alone = common.fit_catalogue(catalogue), hmead.star_by_star(catalogue).profile
        common.draw_profile(ax, fit)
        ax.errorbar(
            alone["distance"].to_value(u.kpc),
            alone["A"].value,
            alone["A_err"].value,
            fmt=".",
            color=common.ORANGE,
            label="star by star",
        )
        common.draw_truth(ax, lambda d, scene=scene: scene.mean_extinction(d).value)
        ax.set_title(f"({scene.l:g}°, {scene.b:g}°), simulated")
        true = scene.mean_extinction(distance).value
        binned = np.interp(distance, alone["distance"].value, alone["A"].value)
        errors = ", ".join(
            f"{e:.2f}" for e in common.evaluate_extinction(fit, [4000, 5000, 6000])[1]
        )
        exact = common.fit_catalogue(catalogue, zero_point_error=0, cool_star_error=0, law_error=0)
        narrow = ", ".join(
            f"{e:.2f}" for e in common.evaluate_extinction(exact, [4000, 5000, 6000])[1]
        )
        rows.append(
            [
                f"({scene.l:g}°, {scene.b:g}°)",
                len(catalogue),
                _format_rms(common.evaluate_extinction(fit, distance)[0] - true),
                _format_rms(binned - true),
                errors,
                narrow,
            ]
        )
    axes[0].legend()
    return [
        """Figures 9 and 13: the paper's three directions and sizes, in IPHAS, with made-up clouds.
        The misses are the rms from 1 to 6 kpc, in mag. For (180°, 0°) the paper's errors at 4, 5
        and 6 kpc are 0.05, 0.08 and 0.08, with the calibration taken as perfect.""",
        format_table(
            [
                "Direction",
                "Stars",
                "Miss",
                "Miss, star by star",
                "Errors at 4, 5, 6 kpc",
                "With perfect calibration",
            ],
            rows,
        ),
        save_figure_link(figure, "sightlines", "Figures 9 and 13: three simulated sightlines"),
    ]


def build_metallicity_blocks():
    catalogue, truth = hmead.simulate(
        180, 0, n_stars=3000, priors=hmead.Priors(dust_density=1.4), seed=12
    )
    known = {"zero_point_error": 0, "cool_star_error": 0, "law_error": 0}
    right = common.fit_catalogue(catalogue, **known)
    solar = common.fit_catalogue(
        catalogue, metallicity_gradient=0, metallicity_spread=0.01, **known
    )
    figure, (ax,) = common.create_panels(1, 1)
    common.draw_profile(ax, right, "with the gradient")
    common.draw_profile(ax, solar, "all solar", common.ORANGE)
    common.draw_truth(ax, lambda d: truth.extinction(d).value)
    ax.legend()
    far = truth.stars["distance"].value > 3000
    ratio = np.nanmedian((solar.stars["distance"] / right.stars["distance"]).value[far])
    return [
        f"""Figure 12: taking every star to be solar, where the simulation has the gradient, moves
        the stars beyond 3 kpc by {ratio - 1:+.0%} in distance. The paper also finds them too
        far.""",
        save_figure_link(figure, "metallicity", "Figure 12: the wrong metallicity"),
    ]


def build_survey_blocks():
    def run_trial(case):
        survey, parallax = case
        catalogue, truth = hmead.simulate(
            120, 1, surveys=[survey], clouds=[(2000, 0.8, 100)], parallax=parallax, seed=3
        )
        fit = common.fit_catalogue(catalogue)
        profile = fit.profile[fit.reliable]
        miss = profile["A"].value - common.compute_true_bin_means(truth, fit)[fit.reliable]
        return np.sqrt(np.mean(miss**2)), np.abs(miss / profile["A_err"].value).max()

    rms, score = np.transpose(common.map_in_threads(run_trial, product(TABLE_1, (False, True))))
    return [
        f"""VISTA, SDSS and IPHAS, each with and without parallaxes, recover a simulated profile
        from 1,000 stars to {rms.min():.2f}–{rms.max():.2f} mag rms. The worst bin is off by
        {score.max():.1f} errors."""
    ]


def build_section():
    return format_page(
        "## The paper's results",
        *build_single_star_blocks(),
        *build_sightline_blocks(),
        *build_metallicity_blocks(),
        *build_survey_blocks(),
    )
