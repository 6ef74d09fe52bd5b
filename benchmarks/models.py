"""Check the stellar models against other models and against real stars, and time their loading.

Run: python -m benchmarks.models [SHARED_DIRECTORY]
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from benchmarks.pages import SHARED
from hmead.bands import BANDS, SURVEYS
from hmead.models import Models, band_extinction, load_grid
from hmead.models.assembly import LOG_MASS, LOG_TEFF, compute_photometry, stack_tables
from hmead.models.builtin import load_band_table, load_population
from hmead.models.parsec import read_parsec_file

IPHAS, TWO_MASS = SURVEYS["iphas"], SURVEYS["2mass"]
SALE_MAGORRIAN_NAMES = {
    "iphas": "INT",
    "vista": "VISTA",
    "sdss": "SDSS",
    "ukidss": "UKIDSS",
    "2mass": "2MASS",
    "ps1": "PANSTARRS",
}


def compute_colours(r, i, ha, *infrared):
    result = {"r": r, "r-i": r - i, "r-Ha": r - ha}
    if infrared:
        J, H, Ks = infrared
        result |= {"i-J": i - J, "J-H": J - H, "H-Ks": H - Ks, "Ks": Ks}
    return pd.DataFrame(result)


def compare_warm_stars(paths):
    """Return the built-in minus PARSEC's IPHAS photometry, for every table row above 4000 K."""
    table, differences = stack_tables([load_band_table(band) for band in IPHAS]), []
    for isochrone in (item for path in paths for item in read_parsec_file(path)):
        builtin = compute_colours(*compute_photometry(table, isochrone.stars, isochrone.feh)[0].T)
        difference = builtin - compute_colours(*(isochrone.magnitudes[band] for band in IPHAS))
        differences.append(difference[isochrone.stars[:, LOG_TEFF] > np.log10(4000)])
    return pd.concat(differences)


def compare_warm_cells(reference):
    """Return the built-in grid minus `reference`, for cells above 4000 K near solar [Fe/H]."""

    def tabulate_cells(grid):
        is_selected = (
            (abs(grid.feh + 0.075) < 0.01) & (grid.cell[:, 3] == 0) & (grid.log_teff > 3.6021)
        )
        frame = compute_colours(*grid.magnitude[is_selected, :3].T).assign(
            number=grid.number[is_selected].sum(axis=1)
        )
        return frame.set_index(list(grid.cell[is_selected, :2].T))

    builtin, reference_cells = tabulate_cells(load_grid(IPHAS)).align(
        tabulate_cells(reference), join="inner"
    )
    return (builtin - reference_cells).assign(
        number=np.log10(builtin.number / reference_cells.number)
    )


def compare_band_extinctions(path, concave=False):
    """Return the largest difference from Sale & Magorrian (2015) over spectral types, in per cent.

    `concave` drops their quadratic terms that are positive, which no real passband can give.
    """
    names = path.read_text().splitlines()[0].split()[1:]
    table = pd.read_csv(path, sep=r"\s+", skiprows=2, names=names, na_values="NAN")
    table = table[table.Teff >= 4000]
    result = {}
    for band in BANDS:
        survey, name = band.split("_")
        column = f"A_{name.replace('ha', 'Ha')}_{SALE_MAGORRIAN_NAMES.get(survey)}"
        if f"{column}_1" not in table:
            continue
        curve = table[f"{column}_2"].clip(upper=0 if concave else None)
        for A in (1, 5):
            # Their A is at 4000 Å. The narrow Hα band ties it to ours.
            A4000 = band_extinction("iphas_ha", A) / table.A_Ha_INT_1
            reference = table[f"{column}_1"] * A4000 + curve * A4000**2
            excess = 100 * ([band_extinction(band, A, t) for t in table.Teff] / reference - 1)
            result[band, A] = excess[excess.abs().idxmax()]
    return pd.Series(result).unstack()


def compare_cool_dwarfs(shared):
    """Return built-in minus PARSEC solar dwarfs of 4 Gyr: at equal mass, and at equal r − i."""
    reference = {}
    for system in ("iphas", "2mass"):
        tables = read_parsec_file(shared / f"reference/parsec/{system}/mh+0.0.dat.gz")
        isochrone = next(table for table in tables if table.log_age == 9.6)
        reference |= {b: (isochrone.stars[:, LOG_MASS], m) for b, m in isochrone.magnitudes.items()}
    population = load_population()
    above = np.searchsorted(population.feh, 0)
    fraction = np.interp(0, population.feh[above - 1 : above + 1], [0, 1])
    dwarfs = (1 - fraction) * population.dwarfs[above - 1] + fraction * population.dwarfs[above]
    dwarfs = dwarfs[(dwarfs[:, LOG_MASS] > -0.95) & (dwarfs[:, LOG_MASS] < 0)]
    builtin = compute_colours(
        *compute_photometry(stack_tables([load_band_table(b) for b in reference]), dwarfs, 0.0)[0].T
    )
    reference_colours = compute_colours(
        *(np.interp(dwarfs[:, LOG_MASS], *item) for item in reference.values())
    )
    matched = reference_colours.apply(
        lambda c: np.interp(-builtin["r-i"], -reference_colours["r-i"], c)
    )
    teff = pd.cut(10 ** dwarfs[:, LOG_TEFF], [3000, 3300, 3600, 3900, 4200, 4500, 5200])
    return [(builtin - item).groupby(teff).mean() for item in (reference_colours, matched)]


def fit_orion_dwarfs(path):
    """Real M dwarfs in front of Orion: their residuals at A = 0, and their joint A and error.

    Each star's type is integrated over a local prior, with its distance modulus left free.
    """
    stars = pd.read_csv(path).query("Plx > 1000 / 350 and Plx > 5 * e_Plx and not gmag - rmag < 1")
    grid = load_grid(SURVEYS["ps1"] + TWO_MASS)
    companions = 0.3 * grid.companion_fractions + 0.7 * (grid.mass_ratios == 0)
    prior = grid.number.sum(axis=1) * grid.mass**1.4 * companions[grid.cell[:, 3]]
    prior *= np.exp(-0.5 * ((grid.feh + 0.05) / 0.2) ** 2)
    types = np.flatnonzero((grid.log_teff < 3.7) & (grid.logg > 4) & (grid.feh > -0.8))
    columns = [f"{name}mag" for name in "grizyJHK"]
    extinctions = np.arange(-0.4, 0.41, 0.05)
    rows, evidence = [], np.zeros(len(extinctions))
    for _, star in stars.iterrows():
        observed = star[columns].to_numpy(float)
        weight = np.nan_to_num(star[[f"e_{name}" for name in columns]].to_numpy(float) ** -2)
        modulus, modulus_error = 10 - 5 * np.log10(star.Plx), 2.17 * star.e_Plx / star.Plx
        for index, A in enumerate(extinctions):
            excess = observed - grid.magnitude[types] - A * grid.slope[types] - modulus
            grey = np.nan_to_num(excess) @ weight / weight.sum()
            excess -= grey[:, None]
            log_p = np.log(prior[types]) - 0.5 * np.nan_to_num(excess) ** 2 @ weight
            evidence[index] += logsumexp(log_p - 0.5 * grey**2 / (modulus_error**2 + 0.1**2))
            if abs(A) < 1e-9:
                p = softmax(log_p)
                rows.append([*(p @ excess), p @ grey, 10 ** (p @ grid.log_teff[types])])
    p = softmax(evidence)
    residuals = pd.DataFrame(rows, columns=[*"grizyJH", "Ks", "absolute", "Teff"])
    return residuals, p @ extinctions, np.sqrt(p @ extinctions**2 - (p @ extinctions) ** 2)


def compare_iphas_dwarfs(directory):
    """Return real M dwarfs' r − Hα minus that of unreddened model dwarfs of the same r − i."""
    tables = []
    for path in sorted(directory.iterdir()):
        names = path.read_text().splitlines()[0].lstrip("#").split()
        tables.append(pd.read_csv(path, sep=r"\s+", skiprows=1, names=names))
    stars = pd.concat(tables).query("r - i > 1.3 and r - ha > 0.6")
    grid = load_grid(IPHAS)
    dwarfs = (abs(grid.feh - 0.05) < 0.01) & (grid.cell[:, 3] == 0) & (grid.mass < 0.8)
    builtin = compute_colours(*grid.magnitude[dwarfs & (grid.number[:, 8] > 0)].T).sort_values(
        "r-i"
    )
    return stars.r - stars.ha - np.interp(stars.r - stars.i, builtin["r-i"], builtin["r-Ha"])


def time_call(label, action):
    start = time.process_time()
    result = action()
    print(f"{label}: {time.process_time() - start:.3f} CPU s")
    return result


def print_table(title, frame):
    print(f"\n{title}\n{frame.round(3).to_string()}")


def main(shared):
    grid = time_call("First load, 3 bands", lambda: load_grid(IPHAS))
    time_call("First load, 8 bands", lambda: load_grid(SURVEYS["ps1"] + TWO_MASS))
    print(f"{(grid.cell[:, 3] == 0).sum()} single stars, {len(grid.cell)} types")

    residuals, A, error = fit_orion_dwarfs(shared / "fields/orion.csv")
    summary = residuals.agg(["count", "mean", "median", "std"])
    print_table("M dwarfs in front of Orion, observed minus model", summary)
    print(f"Their joint fit gives A = {A:.2f} ± {error:.2f}")
    excess = compare_iphas_dwarfs(shared / "fields/iphas_l160")
    print_table(
        "M dwarfs at l = 160°, r − Hα observed minus model", excess.agg(["count", "mean", "std"])
    )
    by_mass, by_colour = compare_cool_dwarfs(shared)
    print_table("Cool dwarfs, built-in minus PARSEC's at equal mass", by_mass)
    print_table("Cool dwarfs, built-in minus PARSEC's at equal r − i", by_colour)

    directory = shared / "reference/parsec/iphas"
    rows = compare_warm_stars(sorted(directory.iterdir()))
    print_table(
        f"{len(rows)} rows above 4000 K, |built-in minus PARSEC's|",
        rows.abs().quantile([0.5, 0.95]),
    )
    reference = time_call(
        "\nA grid from PARSEC's tables", lambda: Models(isochrones=directory).grid(IPHAS)
    )
    cells = compare_warm_cells(reference)
    print_table(
        f"{len(cells)} cells above 4000 K (number in dex)", cells.abs().quantile([0.5, 0.95])
    )
    path = shared / "reference/band_extinction_rv31.txt"
    print_table(
        "Largest difference from Sale & Magorrian in %, at A = 1 and 5",
        compare_band_extinctions(path).T,
    )
    print_table(
        "Without their positive quadratic term",
        compare_band_extinctions(path, True).loc[["vista_Z"]].T,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else SHARED)
