"""HoloViews plots of a finished fit. The module is slow to import, so it is loaded on demand."""

from collections.abc import Callable
from typing import Any

import holoviews as hv
import holoviews.plotting.bokeh
import numpy as np
from astropy.table import QTable, Row

from hmead.extinction.estimate import ONE_SIGMA
from hmead.priors.galaxy import Sightline
from hmead.results.fit import Fit
from hmead.surveys import format_band, format_colour

from ..common import plots
from ..common.formatting import format_setting_label, format_with_error, get_setting_label
from ..common.style import BLUE, GREY

_DISTANCE = hv.Dimension("distance", label="Distance", unit="kpc")
_ELEMENT_STYLES = {
    "Area": {"color": BLUE, "fill_alpha": 0.25, "line_alpha": 0},
    "Area.Prior": {"color": GREY},
    "Curve": {"color": BLUE},
    "Curve.Prior": {"color": GREY, "line_dash": "dashed"},
    "Histogram": {"color": "#B8C1CA", "line_color": "white"},
}


def plot_predictive_checks(fit: Fit) -> list[hv.Overlay]:
    """Return the observed and predicted histogram of the magnitudes and of each colour."""
    quantities = fit.checks["quantity"]
    return [_plot_histogram(fit.checks[quantities == name]) for name in dict.fromkeys(quantities)]


def plot_galactic_posteriors(fit: Fit) -> list[hv.Overlay]:
    """Return each inferred prior, the stellar density and the reddening law, over their priors."""
    figures = [*map(_plot_inferred_prior, fit.inferred), _plot_stellar_density(fit)]
    if len(fit.law):
        figures.append(_plot_reddening_law(fit, "R", "Reddening law", "R"))
        figures.append(_plot_reddening_law(fit, "sigma_R", "Scatter of R between stars", "σ of R"))
    return figures


def _apply_style(layers: hv.Overlay, *hooks: Callable, **options: Any) -> hv.Overlay:
    def style_figure(plot: Any, _: Any) -> None:
        plots.apply_plot_style(plot.state).output_backend = "canvas"

    return layers.opts(_ELEMENT_STYLES, backend="bokeh").opts(
        backend="bokeh",
        responsive=True,
        height=235,
        toolbar=None,
        active_tools=[],
        show_legend=False,
        shared_axes=False,
        hooks=[style_figure, *hooks],
        **options,
    )


def _plot_against_distance(fit: Fit, layers: list[hv.Element], **options: Any) -> hv.Overlay:
    def add_hatching(plot: Any, _: Any) -> None:  # hv.VSpans has no hatch options
        (hatching := plots.PriorDominatedOverlay()).draw_curve(fit)
        hatching.add_to_plot(plot.state)

    x_limits = (0, plots.compute_distance_limit(fit))
    return _apply_style(hv.Overlay(layers), add_hatching, xlim=x_limits, **options)


def _plot_histogram(rows: QTable) -> hv.Overlay:
    first, _, second = str(rows["quantity"][0]).partition(" - ")
    label = format_colour(first, second, True) if second else format_band(first, True)
    magnitude = hv.Dimension("magnitude", label=label, unit="mag")
    edges = np.r_[rows["low"].value, rows["high"].value[-1]]
    observed = hv.Histogram((edges, np.array(rows["observed"])), kdims=magnitude, vdims="Stars")
    steps = plots.make_step_columns(edges, y=rows["predicted"])
    return _apply_style(observed * hv.Curve((steps["x"], steps["y"]), magnitude, "Stars"))


def _plot_stellar_density(fit: Fit) -> hv.Overlay:
    x, density = plots.to_kpc(fit.distance), hv.Dimension("y", label="log₁₀ density, Sun = 0")
    sightline = Sightline(*fit.catalogue.centre, fit.settings.priors)
    prior = np.log10(sightline.compute_star_density(fit.distance.value).sum(0))
    factors = np.quantile(fit.density_draws, [ONE_SIGMA[0], 0.5, ONE_SIGMA[1]], (0, 1))
    low, median, high = prior + np.log10(factors)
    layers = [
        hv.Area((x, low, high), _DISTANCE, [density, "high"]),
        hv.Curve((x, prior), _DISTANCE, density, group="Prior"),
        hv.Curve((x, median), _DISTANCE, density),
    ]
    visible = np.c_[low, high, prior][x < plots.compute_distance_limit(fit)]
    y_limits = plots.compute_limits(visible, tail=0)
    return _plot_against_distance(fit, layers, title="Stellar density", ylim=y_limits)


def _plot_reddening_law(fit: Fit, column: str, title: str, label: str) -> hv.Overlay:
    x, dimension, layers = plots.to_kpc(fit.law["distance"]), hv.Dimension("y", label=label), []
    for prefix, group in [("prior_", "Prior"), ("", "Posterior")]:
        value, error = (np.array(fit.law[f"{prefix}{column}{end}"]) for end in ("", "_err"))
        layers += [
            hv.Area((x, value - error, value + error), _DISTANCE, [dimension, "high"], group=group),
            hv.Curve((x, value), _DISTANCE, dimension, group=group),
        ]
    return _plot_against_distance(fit, layers, title=title, padding=(0, 0.1))


def _plot_inferred_prior(row: Row) -> hv.Overlay:
    name, prior_mean, prior_sigma = str(row["name"]), row["prior_value"], row["prior_error"]
    ends = [prior_mean - 3 * prior_sigma, prior_mean + 3 * prior_sigma, row["value"]]
    x = np.linspace(*plots.compute_limits(ends, 0.1, 0), 300)
    prior, posterior = (
        np.exp(-(((x - mean) / sigma) ** 2) / 2) / sigma
        for mean, sigma in [(prior_mean, prior_sigma), (row["value"], row["error"])]
    )
    dimension = hv.Dimension(name, label=format_setting_label(name))
    layers = hv.Area((x, posterior), dimension) * hv.Curve((x, posterior), dimension)
    return _apply_style(
        layers * hv.Curve((x, prior), dimension, group="Prior"),
        title=f"{get_setting_label(name)}: {format_with_error(row['value'], row['error'])}",
        yaxis=None,
        ylim=(0, 1.1 * max(posterior.max(), prior.max())),
    )
