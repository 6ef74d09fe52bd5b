"""The Single star tab's text, as HTML."""

import numpy as np

from hmead.extinction.quantities import QUANTITIES
from hmead.fitting.single_star_comparison import KNOWN, PAPER, SYSTEMS, TYPES, StarParameters, Study
from hmead.inference.star_posteriors import StarPosterior
from hmead.priors import Priors
from hmead.surveys import format_band

from ..common.formatting import QUANTITY_LABELS, format_legend_entry, format_table
from ..common.style import GREY, MUTED_COLOUR, ORANGE
from .plots import CASE_COLOURS, CASE_DASHES

KNOWN_PROFILE_NOTE = (
    f"Known A(d) fixes the mean; a star still scatters about it by "
    f"{Priors().differential_extinction:.0%}."
)


def _join_entries(*entries: str) -> str:
    spans = "".join(f"<span>{entry}</span>" for entry in entries)
    return f'<div style="display:flex;flex-wrap:wrap;gap:2px 20px">{spans}</div>'


COLOUR_LEGEND = _join_entries(
    format_legend_entry(GREY, [], "Unreddened dwarfs"),
    format_legend_entry(ORANGE, [], "Reddening line: a dot per mag of A₆₂₅₀"),
    "★ As observed",
)


def format_legend(study: Study) -> str:
    """Return the legend of the posteriors."""
    cases = dict.fromkeys(case for _, case in study.posteriors)
    entries = [format_legend_entry(CASE_COLOURS[case], CASE_DASHES[case], case) for case in cases]
    if KNOWN in cases:
        entries.append(format_legend_entry(GREY, [], "Mean A(d)"))
    return _join_entries(*entries, "★ Truth", "Contours: 68% and 95%")


def find_type_name(star: StarParameters) -> str | None:
    """Return the spectral type with the star's Teff and log g, if there is one."""
    return next((name for name, labels in TYPES.items() if labels == star[:2]), None)


def format_star(study: Study, quantity: str) -> str:
    """Describe the simulated star, and any reason that a real survey would miss it."""
    star, model, problems = study.star, study.model, []
    parallax, error = (part.value for part in model.parallax)
    astrometry = f"parallax {parallax:.2f} ± {error:.2f} mas"
    for system in SYSTEMS:
        for problem, bands in zip(
            ("saturated", "too faint"), study.find_bands_out_of_range(system), strict=True
        ):
            if bands:
                problems.append(f"{problem} in {system} {' '.join(map(format_band, bands))}")
    if not study.is_seen_by_gaia:
        astrometry, problems = "no useful parallax", [*problems, "too faint for Gaia"]
    warning = f"In real data it would be {'; '.join(problems)}." if problems else ""
    return (
        f'<b style="font-size:15px">Simulated {find_type_name(star) or "star"} at '
        f"{star.distance:,.0f} pc, with {QUANTITY_LABELS[quantity]} = "
        f"{QUANTITIES[quantity] * star.A:.2f} mag</b>"
        f'<div style="color:{MUTED_COLOUR}">The nearest model, without noise: '
        f"{model.teff.value:,.0f} K, log g {model.logg:.2f}, r = {model.magnitudes['iphas_r']:.1f},"
        f" J = {model.magnitudes['vista_J']:.1f}, {astrometry}. <b>{warning}</b></div>"
    )


def _format_posterior(posterior: StarPosterior, scale: float) -> list[str]:
    values = {name: float(np.asarray(value)) for name, value in posterior.summary.items()}
    median = values["distance"]
    distances = median, values["distance_high"] - median, values["distance_low"] - median
    rounded = np.round(distances, 2 - int(np.log10(median)))
    return [
        "{:,.0f} ({:+,.0f}, {:+,.0f})".format(*rounded).replace("-", "−"),
        f"{scale * values['A']:.2f} ± {scale * values['A_err']:.2f}",
        f"{round(values['teff'], -1):,.0f} ± {round(values['teff_err'], -1):,.0f}",
        f"{values['logg']:.2f} ± {values['logg_err']:.2f}",
    ]


def format_summary(study: Study, quantity: str) -> str:
    """Tabulate the posteriors, beside the published ones for the star of Sale (2012)."""
    star, model, note = study.star, study.model, "Distances are medians, with 68% intervals."
    scale, label = QUANTITIES[quantity], QUANTITY_LABELS[quantity]
    headings = ["Survey", "Given", "Distance (pc)", f"{label} (mag)", "Teff (K)", "log g"]
    truth = f"{star.distance:,.0f}", f"{scale * star.A:.2f}", f"{model.teff.value:,.0f}"
    rows = [["Truth", "", *truth, f"{model.logg:.2f}"]]
    rows += [[*key, *_format_posterior(value, scale)] for key, value in study.posteriors.items()]
    if star == StarParameters():
        headings += ["Sale's distance", f"Sale's {label}"]
        note += " Sale's are the means in Table 1 of Sale (2012), from other stellar models."
        for row in rows:
            if published := PAPER.get((row[0], row[1])):
                distance, distance_error, A, A_error = published
                row += [
                    f"{distance:,} ± {distance_error}",
                    f"{scale * A:.1f} ± {scale * A_error:.2g}",
                ]
    table = format_table(headings, rows)
    return f'<div style="white-space:nowrap">{table}</div><small>{note}</small>'
