"""Fields that say little, or lie at the edge of what the model can hold."""

import astropy.units as u
import numpy as np

import hmead
from benchmarks.pages import format_page, format_table, save_figure_link
from benchmarks.validation import common

CASES = {
    "Five stars": {"n_stars": 5},
    "No dust": {"extinction": np.zeros_like},
    "All at 2 kpc": {
        "n_stars": 400,
        "density": lambda d: np.exp(-(((d - 2000) / 40) ** 2) / 2) + 1e-12,
    },
    "A above 20": {"surveys": ["vista"], "l": 30, "clouds": [(3000, 22, 100)], "deeper": 2},
}


def run_trial(name):
    catalogue, truth = hmead.simulate(seed=1, **CASES[name])
    return common.fit_catalogue(catalogue), truth


def build_section():
    figure, axes = common.create_panels(1, 4)
    rows = []
    for ax, name, (fit, truth) in zip(
        axes, CASES, common.map_in_threads(run_trial, CASES), strict=True
    ):
        fit.plot(truth=truth, ax=ax)
        ax.get_legend().remove()
        ax.set_title(f"{name} (simulated)")
        span = fit.reliable_range
        reach = "none" if span is None else "{:.2f}–{:.1f} kpc".format(*span.to_value(u.kpc))
        answers = [
            f"{found.value.value:.2f} ± {found.error.value:.2f}{'' if found.reliable else ' *'}"
            f" ({truth.extinction(distance).value:.2f})"
            for distance in [0.5, 2, 5] * u.kpc
            for found in [fit.extinction(distance)]
        ]
        rows.append([name, reach, *answers, common.summarise_warnings(fit)])
    return format_page(
        "## Awkward fields",
        """Simulated. The truth is in brackets, and * marks an answer that hmead flags as outside
        the reliable range.""",
        format_table(
            ["Field", "Reliable range", "A at 0.5 kpc", "At 2 kpc", "At 5 kpc", "Warnings"], rows
        ),
        save_figure_link(figure, "awkward", "Fits to awkward fields; the truth is dashed"),
    )
