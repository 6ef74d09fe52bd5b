"""Every real field with the default settings, timed in turn with the baseline release."""

import re
from typing import NamedTuple

import numpy as np

import hmead
from benchmarks.pages import ROOT, SHARED, check_threshold, format_page, format_table
from benchmarks.performance import processes, timed_fit
from benchmarks.performance.processes import BASELINE_VERSION

ORIGINAL_ESS_RATE = 0.40  # per CPU second: Sale's C++ at its best, on IPHAS at l = 160°


class Field(NamedTuple):
    pattern: str
    surveys: list[str] | None = None
    min_speedup: float = 0
    gaia: str | None = None


IPHAS = "IPHAS l=160°"
FIELDS = {
    IPHAS: Field("iphas_l160/*", ["iphas"], 1.5),
    "Orion": Field("orion.csv", ["ps1", "2mass"], 1.5),
    "Orion l=209°": Field("orion_l209.csv", ["ps1", "2mass"], 1.5),
    "L1641": Field("orion_l1641_2mass.fits", ["2mass"], 5),
    "Ophiuchus": Field("ophiuchus_parallax_cut.vot"),
    "Gaia l=110°": Field("gaia_l110.csv"),
    "SDSS+Gaia l=110°": Field("sdss_l110.csv", ["sdss"], 5, gaia="gaia_l110.csv"),
    "VVV l=336°": Field("vvv_l336.fits", ["vista"], 5),
    "UKIDSS l=23°": Field("ukidss_l23.fits", ["ukidss"], 5),
    "NGC 103": Field("ngc103_gaia.csv"),
    "NGC 2516": Field("ngc2516_members.csv"),
    "M67": Field("m67_members.fits"),
}


def measure_field(field, seed_count, timeout):
    """Return the results of this version for each seed, and of the baseline for one seed."""
    directory = SHARED / "fields"
    job = {"paths": sorted(map(str, directory.glob(field.pattern))), "surveys": field.surveys}
    job["gaia"] = field.gaia and str(directory / field.gaia)
    results = [timed_fit.time_fit(**job, seed=seed, timeout=timeout) for seed in range(seed_count)]
    baseline = processes.time_fit_in_subprocess(
        job | {"timeout": timeout}, **processes.get_baseline_options()
    )
    return results, baseline


def get_median(results, key):
    return float(np.median([result[key] for result in results]))


def format_row(name, results, baseline):
    """Return a field's table row, and check its convergence and its speedup."""
    wall = get_median(results, "wall")
    converged_count = sum(result["status"] == "converged" for result in results)
    check_threshold(converged_count == len(results), f"{name}: {converged_count} seeds converged")
    comparison = ["refused", ""]
    if baseline["status"] != "refused":
        speedup = baseline["wall"] / wall
        check_threshold(speedup >= FIELDS[name].min_speedup, f"{name}: speedup of {speedup:.1f}")
        bound = "" if baseline["status"] == "converged" else ">"
        is_comparable = converged_count > len(results) / 2
        comparison = [
            f"{bound}{baseline['wall']:.1f}",
            f"{bound}{speedup:.1f}" if is_comparable else "",
        ]
    ess, r_hat = (np.array([result[key] for result in results]) for key in ("ess", "r_hat"))
    diagnostics = [f"{ess.min():.0f}", f"{r_hat.max():.3f}"]
    return [
        name,
        f"{results[0]['star_count']:,}",
        converged_count,
        *diagnostics,
        f"{wall:.1f}",
        *comparison,
    ]


def update_readme(summary):
    """Replace the README's sentence that follows the marker `<!-- speed -->`."""
    path = ROOT / "README.md"
    text = re.sub(r"(?<=<!-- speed -->\n).*", summary, path.read_text("utf-8"))
    path.write_text(text, "utf-8")


def build_section(seed_count, timeout, names=FIELDS):
    timed_fit.load_kernels(with_crossmatch=True)
    hmead.fit(hmead.load_sample("ngc2516")[:100], seed=0, max_draws=50)  # the clusters' kernels
    results, rows = {}, []
    for name in names:
        results[name], baseline = measure_field(FIELDS[name], seed_count, timeout)
        rows.append(format_row(name, results[name], baseline))
        print(*rows[-1], sep=" | ", flush=True)
    statuses = [result["status"] for each in results.values() for result in each]
    walls = [get_median(each, "wall") for each in results.values()]
    star_counts = [each[0]["star_count"] for each in results.values()]
    update_readme(
        f"{len(rows)} real fields of {min(star_counts):,} to {max(star_counts):,} stars take "
        f"{min(walls):.1f} to {max(walls):.0f} s each on two cores; the median is "
        f"{np.median(walls):.1f} s. {statuses.count('converged')} of {len(statuses)} fits "
        f"converged within {timeout:g} s."
    )
    ess_rate = np.median([result["comparison_ess"] / result["cpu"] for result in results[IPHAS]])
    version = BASELINE_VERSION
    return format_page(
        "## Real fields",
        f"""Reading and fitting with the defaults, and with the kernels loaded. Times are medians
        of {seed_count} seeds, and a fit is stopped at {timeout:g} s. The effective sample size
        (ESS) and R-hat are the chains' own, in the worst reliable bin of any seed. Version
        {version} ran in turn, with one seed; ">" means that it did not converge. It scales both
        diagnostics by the chains' share of the variance, so it stops sooner.""",
        format_table(
            ["Field", "Stars", "Converged", "ESS", "R-hat", "Wall (s)", version, "Speedup"], rows
        ),
        f"""On the IPHAS field, the lowest ESS at 1, 2, 3, 4 and 5 kpc is {ess_rate:.0f} per CPU
        second. The original H-MEAD gave at best {ORIGINAL_ESS_RATE:.2f}, in a separate run on
        this kind of machine.""",
    )
