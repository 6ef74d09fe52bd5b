"""Real fields."""

import astropy.units as u
import numpy as np
from astropy.table import QTable, Table

import hmead
from benchmarks.pages import SHARED, check_threshold, format_page, format_table, save_figure_link
from benchmarks.validation import common
from hmead.priors.galaxy import distance_to_modulus
from hmead.samples import samples

FIELDS = {
    "l = 160°, IPHAS": ("fields/iphas_l160/*", ["iphas"]),
    "l = 160°, IPHAS + UKIDSS": ("fields/iphas_l160/*", ["iphas", "ukidss"]),
    "Orion": ("fields/orion.csv", ["ps1", "2mass"]),
    "l = 110°, SDSS": ("fields/sdss_l110.csv", ["sdss"]),
    "l = 336°, VVV": ("fields/vvv_l336.fits", ["vista"]),
    "l = 23°, UKIDSS": ("fields/ukidss_l23.fits", ["ukidss"]),
    "L1641, 2MASS": ("fields/orion_l1641_2mass.fits", ["2mass"]),
}


def read_field(name):
    pattern, surveys = FIELDS[name]
    return hmead.read_catalogue(sorted(SHARED.glob(pattern)), surveys=surveys)


def measure_orion(fit):
    """A at 250 pc, the distance of the steepest step, and A at 1 kpc."""
    distance, steps = fit.distance.value, np.diff(fit.profile["A"].value)
    k = np.argmax(steps * (distance[:-1] > 100) * (distance[1:] < 2000))
    near, far = common.evaluate_extinction(fit, [250, 1000])[0]
    return near, np.sqrt(distance[k] * distance[k + 1]), far


def load_original_profile():
    profile = Table.read(SHARED / "reference/original_hmead_l160.csv")
    return lambda distance: np.interp(distance, profile["distance_pc"], profile["mean_A"])


def compare_with_gaia(fit, catalogue):
    """The median offset in distance at parallax S/N above 5, and all stars' standard scores."""
    stars, parallax, error = fit.stars, catalogue.parallax, catalogue.parallax_err
    known = np.isfinite(parallax) & np.isfinite(stars["distance"])
    low, middle, high = (1000 / stars[f"distance{end}"].value for end in ("_high", "", "_low"))
    side = np.where(parallax > middle, high - middle, middle - low)
    precise = known & (parallax > 5 * error)
    return parallax[precise], middle[precise], ((parallax - middle) / np.hypot(error, side))[known]


def build_section():
    catalogues = {name: read_field(name) for name in FIELDS}
    with_gaia = catalogues["l = 110°, SDSS"].with_gaia(SHARED / "fields/gaia_l110.csv")
    catalogues |= {
        "l = 110°, SDSS + Gaia": with_gaia,
        "EY UMa (shipped)": hmead.load_sample("ey_uma"),
    }
    fits = dict(
        zip(
            catalogues,
            common.map_in_threads(common.fit_catalogue, catalogues.values()),
            strict=True,
        )
    )
    iphas, both, orion, sdss, vvv, ukidss, l1641, gaia, clear = fits.values()
    rows = []

    def add_check(what, measured, reference, holds):
        rows.append([what, measured, reference])
        check_threshold(holds, what)

    more = common.map_in_threads(
        lambda seed: common.fit_catalogue(catalogues["Orion"], seed), [2, 3]
    )
    near, step, far = np.transpose([measure_orion(fit) for fit in [orion, *more]])
    add_check(
        "Orion, three seeds: A at 250 pc",
        f"{near.min():.2f}–{near.max():.2f}",
        "0: the stars in front are unreddened",
        near.max() < 0.2,
    )
    add_check(
        "Orion: its steepest step",
        f"{step.min():.0f}–{step.max():.0f} pc",
        "About 430 pc (Zucker et al. 2020)",
        all(abs(step - 460) <= 90),
    )
    add_check(
        "Orion: A at 1 kpc",
        f"{far.min():.2f}–{far.max():.2f}",
        "About 0.55 (brutus)",
        all(abs(far - 0.6) <= 0.2),
    )
    distance = np.linspace(1500, 5000, 36)
    A, error = common.evaluate_extinction(iphas, distance)
    gap = np.abs(A - load_original_profile()(distance))[distance <= 4000].max()
    add_check("l = 160°: from the original H-MEAD, 1.5–4 kpc", f"at most {gap:.2f}", "", gap <= 0.3)
    other, other_error = common.evaluate_extinction(both, distance)
    gap, sigmas = np.abs(A - other), np.abs(A - other) / np.hypot(error, other_error)
    measured = f"{gap.mean():.2f} on average, at most {gap.max():.2f} ({sigmas.max():.1f} errors)"
    add_check("l = 160°: IPHAS from IPHAS + UKIDSS, 1.5–5 kpc", measured, "", gap.max() <= 0.2)
    parallax, predicted, scores = compare_with_gaia(sdss, with_gaia)
    offset, within = np.median(parallax / predicted) - 1, np.mean(np.abs(scores) < 1)
    add_check(
        f"l = 110°: distances against {len(parallax):,} withheld parallaxes of S/N above 5",
        f"{offset:+.1%} in the median",
        "0%",
        abs(offset) < 0.1,
    )
    add_check(
        f"l = 110°: of all {len(scores):,}, those within one combined error",
        f"{within:.0%}",
        "68%",
        0.6 <= within <= 0.76,
    )
    targets = QTable(
        {
            "l": l1641.stars["l"],
            "b": l1641.stars["b"],
            "distance": np.full(len(l1641.stars), 2.0) * u.kpc,
        }
    )
    bands = dict(zip(l1641.catalogue.bands, l1641.catalogue.mag.T, strict=True))
    colour, local_A = (
        bands["2mass_H"] - bands["2mass_Ks"],
        l1641.deredden_targets(targets)["A"].value,
    )
    correlation = np.corrcoef(colour[np.isfinite(colour)], local_A[np.isfinite(colour)])[0, 1]
    add_check(
        "L1641: correlation of the sky map with the stars' H − Ks",
        f"{correlation:.2f}",
        "",
        correlation > 0.5,
    )
    cloud = l1641.clouds["distance"][l1641.clouds["depth"].argmax()]
    add_check(
        "L1641, 2MASS alone: its cloud, which is flagged; the start of the reliable range",
        f"{cloud:.0f}; {l1641.reliable_range[0]:.0f}",
        "400 pc or more (Großschedl et al. 2018)",
        l1641.reliable_range[0] > 300 * u.pc,
    )
    sfd = Table.read(samples()["ey_uma"].path).meta["A6250"]
    A = clear.profile["A"].value[clear.reliable]
    add_check(
        "EY UMa: A over the reliable range",
        f"{A.min():.3f}–{A.max():.3f}",
        f"{sfd:.3f} (SFD)",
        np.abs(A - sfd).max() < 0.1,
    )

    figure, axes = common.create_panels(2, 3)
    common.draw_profile(axes[0], iphas, "IPHAS", far=6)
    common.draw_profile(axes[0], both, "IPHAS + UKIDSS", common.ORANGE, 6)
    axes[0].plot(
        np.linspace(1, 5),
        load_original_profile()(np.linspace(1000, 5000)),
        "k--",
        lw=1,
        label="original H-MEAD",
    )
    common.draw_profile(axes[1], orion, far=1.5)
    common.draw_profile(axes[2], sdss, "SDSS", far=6)
    common.draw_profile(axes[2], gaia, "SDSS + Gaia", common.ORANGE, 6)
    axes[3].plot(
        distance_to_modulus(1000 / parallax),
        distance_to_modulus(1000 / predicted),
        ".",
        ms=2,
        color=common.BLUE,
    )
    axes[3].axline((10, 10), slope=1, color="k", lw=1)
    axes[3].set(
        xlabel="μ from Gaia (mag)", ylabel="μ from SDSS alone (mag)", xlim=(6, 14), ylim=(6, 14)
    )
    common.draw_profile(axes[4], vvv)
    common.draw_profile(axes[5], ukidss)
    for ax, title in zip(
        axes, ["l = 160°", "Orion", "l = 110°", "l = 110°", *list(FIELDS)[4:6]], strict=True
    ):
        ax.set_title(title)
    axes[0].legend()
    axes[2].legend()

    return format_page(
        "## On the sky",
        format_table(["Check (A in mag)", "Measured", "Reference"], rows),
        save_figure_link(figure, "sky", "Fits to real fields"),
    )
