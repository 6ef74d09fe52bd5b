"""Labels, numbers and HTML fragments."""

from collections.abc import Iterable, Sequence
from html import escape
from math import floor, inf, isfinite, log10
from typing import Any

from hmead.extinction.quantities import QUANTITIES
from hmead.settings import format_setting
from hmead.surveys import ARCHIVE_TABLES, REGISTRY

from .style import MUTED_COLOUR

NO_FIT_MESSAGE = "<small>Available when a fit has finished.</small>"
QUANTITY_LABELS = {"A6250": "A₆₂₅₀", "A_V": "Aᵥ", "E(B-V)": "E(B−V)"}
QUANTITY_OPTIONS = {label: name for name, label in QUANTITY_LABELS.items()}
SURVEY_OPTIONS = {survey.label: name for name, survey in REGISTRY.items()}
ARCHIVE_OPTIONS = {REGISTRY[name].label: name for name in ARCHIVE_TABLES}
SAMPLER_LABELS = {"fast": "HMC (fast)", "gibbs": "Gibbs (Sale 2012)"}
_SETTING_LABELS = {
    "imf_slope": "IMF slope, high mass",
    "imf_middle_slope": "IMF slope, middle",
    "imf_low_slope": "IMF slope, low mass",
    "parallax": "Gaia parallaxes",
    "selection": "Correct for selection",
    "outliers": "Allow for outliers",
    "clusters": "Search for clusters",
    "cut_at_k4": "Cut at K4 (Sale 2012)",
    "vary_law": "Free reddening law",
    "min_ess": "Minimum ESS",
    "max_draws": "Maximum draws",
    "metallicity": "Mean [Fe/H] at the Sun",
    "limits": "Magnitude limits",
    "edges": "Bin edges",
    "burn_in": "Burn-in",
}
_SETTINGS_BY_UNIT = {
    "pc": (
        *("scale_length", "scale_height", "truncation_radius", "outer_scale_length"),
        *("dust_scale_length", "dust_scale_height", "edges", "cluster_distance"),
    ),
    "mag": ("luminosity_scatter", "error_floor", "zero_point_error", "cool_star_error"),
    "dex": ("metallicity", "metallicity_spread"),
    "dex/kpc": ("metallicity_gradient",),
    "mag/kpc": ("dust_density",),
}


def get_survey_label(survey: str) -> str:
    """Return the short display name of a survey."""
    return REGISTRY[survey].label


def get_setting_label(name: str) -> str:
    """Return the display name of a setting or prior."""
    return _SETTING_LABELS.get(name, name.replace("_", " ").capitalize())


def format_setting_label(name: str) -> str:
    """Return the display name of a setting or prior, with its unit."""
    units = [f" ({unit})" for unit, names in _SETTINGS_BY_UNIT.items() if name in names]
    return get_setting_label(name) + "".join(units)


def format_settings(values: dict[str, Any], quantity: str) -> list[str]:
    """Return "label: value" for each setting or prior, with extinctions in `quantity`."""
    return [
        f"{get_setting_label(name)}: {_format_setting_value(name, value, quantity)}"
        for name, value in values.items()
    ]


def _format_setting_value(name: str, value: Any, quantity: str) -> str:
    if name == "dust_density":
        return f"{value * QUANTITIES[quantity]:.4g} {QUANTITY_LABELS[quantity]} per kpc"
    if isinstance(value, bool):
        return "on" if value else "off"
    if name == "sampler":
        return SAMPLER_LABELS[value]
    if value is None:
        return "default"
    if name == "infer":
        return " and ".join(map(get_setting_label, value)) or "none"
    if isinstance(value, tuple):
        return format_setting(value) or "none"
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return an HTML table that scrolls horizontally. Every cell is escaped."""

    def format_row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = format_row("th", headings) + "".join(format_row("td", row) for row in rows)
    return f'<div style="overflow-x:auto"><table>{body}</table></div>'


def format_with_error(value: float, error: float) -> str:
    """Return "value ± error", rounded to two significant digits of the error."""
    if not (isfinite(value) and 0 < error < inf):
        return "—"
    digits = min(1 - floor(log10(error)), 3)
    return " ± ".join(f"{round(number, digits):,.{max(digits, 0)}f}" for number in (value, error))


def format_notice(message: str, alert: bool = False) -> str:
    """Return an amber HTML box, red if `alert`, or "" if there is no message."""
    if not message:
        return ""
    role = ' role="alert"' if alert else ""
    return f'<div class="notice"{role}>{escape(message)}</div>'


def format_tag(text: str) -> str:
    """Return an HTML badge with a leading space, or "" if there is no text."""
    return f' <span class="tag">{escape(text)}</span>' if text else ""


def format_title(name: str, subtitle: str, tag: str = "") -> str:
    """Return the HTML title of a view."""
    return (
        f'<b style="font-size:15px">{escape(name[:80])}</b>{format_tag(tag)} '
        f'<span style="color:{MUTED_COLOUR};margin-left:6px">{escape(subtitle)}</span>'
    )


def format_legend_entry(colour: str, dashes: list[int], html: str) -> str:
    """Return a line sample followed by `html`."""
    pattern = " ".join(map(str, dashes)) or "none"
    line = f'<path d="M0 5H30" stroke="{colour}" stroke-width="3" stroke-dasharray="{pattern}"/>'
    return f'<svg width="32" height="10">{line}</svg> {html}'
