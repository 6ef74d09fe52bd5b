"""The correction, the Bayes factor and the posterior against separation."""

import html
from typing import Any

import astropy.units as u
import numpy as np
import panel as pn
from bokeh.models import ColumnDataSource, DataRange1d, HoverTool, Range1d
from bokeh.models.annotations import Label, Span

from hmead import crossmatch
from hmead.errors import HmeadError

from ..common import style
from ..common.components import STRETCH, STRETCH_SPACED, create_flex_column, create_flex_row
from ..common.formatting import format_legend_entry
from ..common.plots import DEFAULT_TOOLS, add_legend, clear_sources, create_plot, create_source
from .parameters import PLOTS, CurveModel, CurveSettings, PinnedCurve

_SEPARATION_LABEL = "Separation φ (arcsec)"
_QUANTITIES = ("correction", "log10_clustered", "posterior_clustered")  # one for each of PLOTS
_MONTE_CARLO_SAMPLES = 10_000
_DASHES = {"solid": [], "dashed": [12, 6], "dotted": [2, 4]}


def _compute_curves(model: CurveModel, separation: np.ndarray) -> dict[str, Any]:
    pair = separation * u.arcsec, *model.errors
    independent = crossmatch.log10_bayes_factor(*pair, amplitude=0)
    clustered = crossmatch.log10_bayes_factor(*pair, **model.clustering)
    return {
        "separation": separation,
        "correction": crossmatch.correction(*pair, **model.clustering),
        # A canvas does not draw lines with coordinates far outside the plot.
        "log10_independent": np.maximum(independent, -200),
        "log10_clustered": np.maximum(clustered, -200),
        "posterior_independent": crossmatch.posterior(independent, model.prior),
        "posterior_clustered": crossmatch.posterior(clustered, model.prior),
    }


def _round_up_limit(value: float) -> float:
    """Round an axis limit up to a coarse step, so that a slider moves the curve, not the axis."""
    steps = np.array([1.25, 2, 3, 4.5, 6.5, 10]) * 10 ** np.floor(np.log10(value))
    return float(steps[steps >= value][0])


def _format_legend(pins: list[PinnedCurve]) -> str:
    entries = []
    for model, colour, dash in pins:
        clustering = (
            f"δ {model.slope:g}, A {model.amplitude:g}" if model.amplitude else "Independent"
        )
        errors = f"σ {model.error1:g}″ and {model.error2:g}″"
        label = f"{clustering}, {errors}, P₀ 10<sup>{model.log10_prior:g}</sup>"
        entries.append(f"<span>{format_legend_entry(colour, _DASHES[dash], label)}</span>")
    grid = "display:grid;grid-template-columns:repeat(auto-fill,minmax(min(330px,100%),1fr))"
    return f'<div style="{grid};font-size:14px">{"".join(entries)}</div>' if pins else ""


class CurvePlots(pn.viewable.Viewer):
    """Linked plots that follow the settings. Other views may add glyphs to `figures`."""

    def __init__(self, settings: CurveSettings, **params: Any) -> None:
        super().__init__(**params)
        self._settings = settings
        self.source = ColumnDataSource(
            _compute_curves(settings.model, np.zeros(1)), name="crossmatch"
        )
        self.pinned = create_source("separation", "colour", "dash", *_QUANTITIES)
        self.polynomial = create_source("separation", "fit", "residual")
        self.monte_carlo = create_source("separation", "value", "low", "high")
        self._even_odds = create_source("separation", "colour")
        self._ranges = {name: Range1d() for name in ("separation", *PLOTS[:2])}
        self._limits: dict[str, tuple[float, float]] = {}
        self._drawn_pins: tuple[Any, ...] = ()
        self.figures = {name: self._create_figure(name) for name in (*PLOTS, "Residuals")}
        self._add_glyphs()

        self._panes = {
            name: create_flex_column(pn.pane.Bokeh(figure, **STRETCH), basis=290)
            for name, figure in self.figures.items()
        }
        self.readout, self._legend, self._sql = (
            pn.pane.HTML(styles={"font-size": "15px"}, **STRETCH_SPACED) for _ in range(3)
        )
        self._fit_row = create_flex_row()
        self._layout = pn.Column(
            create_flex_row(*(self._panes[name] for name in PLOTS)),
            self._legend,
            self.readout,
            self._fit_row,
            sizing_mode="stretch_width",
        )
        watched_names = [*CurveModel._fields, "pins", "plots", "polynomial", "terms", "monte_carlo"]
        settings.param.watch(self._draw_curves, watched_names)
        self._draw_curves()

    def __panel__(self) -> pn.Column:
        return self._layout

    def push_notebook(self) -> None:
        """Send changes of Bokeh models to a notebook, which Panel does only for its own."""
        pn.io.push_notebook(self._layout)

    def _create_figure(self, name: str) -> Any:
        title, label = {
            "Correction": ("Correction", "B′ / B"),
            "Bayes factor": ("Bayes factor", "log₁₀ B, log₁₀ B′"),
            "Posterior": ("Posterior", "Probability of a match"),
            "Residuals": ("Polynomial minus exact", "Residual (dex)"),
        }[name]
        options: dict[str, Any] = {"x_range": self._ranges["separation"], "title": title}
        if name == "Residuals":
            options |= {"height": 220, "y_range": DataRange1d()}
        else:
            options |= {"height": 360, "styles": {"height": "clamp(360px, min(48vh, 27vw), 560px)"}}
            options["y_range"] = self._ranges.get(name, Range1d(start=-0.04, end=1.04))
        return create_plot(
            _SEPARATION_LABEL,
            label,
            name=f"{name} plot",
            small=False,
            tools=f"{DEFAULT_TOOLS},box_zoom",
            **options,
        )

    def _add_glyphs(self) -> None:
        correction, factor, posterior, residuals = self.figures.values()
        for name, quantity in zip(PLOTS, _QUANTITIES, strict=True):
            self.figures[name].multi_line(
                "separation",
                quantity,
                source=self.pinned,
                line_color="colour",
                line_dash="dash",
                line_width=2,
            )
        independent_style = {
            "source": self.source,
            "color": style.BLACK,
            "line_width": 2,
            "line_dash": "dashed",
        }
        clustered_style = {"source": self.source, "color": style.BLUE, "line_width": 3}
        independent = factor.line("separation", "log10_independent", **independent_style)
        posterior.line("separation", "posterior_independent", **independent_style)
        lines = (
            correction.line("separation", "correction", **clustered_style),
            factor.line("separation", "log10_clustered", **clustered_style),
            posterior.line("separation", "posterior_clustered", **clustered_style),
        )
        tooltips = [
            ("φ", "@separation{0.000}″"),
            ("B′/B", "@correction{0.0000}"),
            ("log₁₀ B, B′", "@log10_independent{0.00}, @log10_clustered{0.00}"),
            ("P, P′", "@posterior_independent{0.000}, @posterior_clustered{0.000}"),
        ]
        for figure, line in zip((correction, factor, posterior), lines, strict=True):
            figure.add_tools(HoverTool(renderers=[line], tooltips=tooltips, visible=False))
        items = [("Independent, B", [independent]), ("Clustered, B′", [lines[1]])]
        add_legend(factor, "top_right", items=items)

        for figure, level in ((factor, 0), (posterior, 0.5), (residuals, 0)):
            figure.add_layout(Span(location=level, dimension="width", line_color=style.GREY))
        factor.add_layout(Label(x=6, x_units="screen", y=0, text="B = 1", text_font_size="14px"))
        marker_style = {"source": self._even_odds, "color": "colour"}
        posterior.segment("separation", -1, "separation", 0.5, line_dash="dotted", **marker_style)
        posterior.scatter("separation", 0.5, size=10, **marker_style)

        fitted = {"source": self.polynomial, "color": style.ORANGE, "line_width": 3}
        factor.line("separation", "fit", line_dash="dashed", **fitted)
        residuals.line("separation", "residual", **fitted)
        sampled = {"source": self.monte_carlo, "color": style.BLACK}
        correction.segment("separation", "low", "separation", "high", **sampled)
        correction.scatter("separation", "value", size=6, **sampled)

    def _draw_curves(self, *_: Any) -> None:
        settings, model = self._settings, self._settings.model
        sigmas = [np.hypot(m.error1, m.error2) for m in (model, *(p.model for p in settings.pins))]
        separation = np.linspace(0, _round_up_limit(8 * max(sigmas)), 401)
        try:
            curves = _compute_curves(model, separation)
        except HmeadError as error:
            self.readout.object = f"<b>{html.escape(str(error))}</b>"
            return
        with pn.io.hold():
            self.source.data = curves
            self._draw_pins(separation)
            maxima = {
                quantity: max(v.max() for v in (curves[quantity], *self.pinned.data[quantity]))
                for quantity in _QUANTITIES
            }
            peak = max(curves["log10_independent"][0], maxima["log10_clustered"])
            self._set_range("separation", 0, separation[-1])
            self._set_range("Correction", 0, _round_up_limit(maxima["correction"]))
            self._set_range("Bayes factor", -3, 2 * np.ceil(peak / 2 + 1.2))
            self._draw_polynomial(model)
            notes = self._draw_even_odds(model, curves["correction"][0])
            self.readout.object = notes + self._draw_monte_carlo(model, separation)
            for name in PLOTS:
                self._panes[name].visible = name in settings.plots
        self.push_notebook()

    def _set_range(self, name: str, start: float, end: float) -> None:
        if self._limits.get(name) != (start, end):  # otherwise keep the visitor's zoom
            self._limits[name] = start, end
            self._ranges[name].update(start=start, end=end, reset_start=start, reset_end=end)

    def _draw_pins(self, separation: np.ndarray) -> None:
        pins = self._settings.pins
        if self._drawn_pins != (separation[-1], *pins):
            self._drawn_pins = (separation[-1], *pins)
            curves = [_compute_curves(pin.model, separation) for pin in pins]
            self.pinned.data = {
                "colour": [pin.colour for pin in pins],
                "dash": [_DASHES[pin.dash] for pin in pins],
                **{name: [c[name] for c in curves] for name in ("separation", *_QUANTITIES)},
            }
            self._legend.object = _format_legend(pins)

    def _draw_even_odds(self, model: CurveModel, min_correction: float) -> str:
        independent, clustered = (
            crossmatch.even_odds_separation(
                *model.errors, model.prior, amplitude, model.slope
            ).value
            for amplitude in (0, model.amplitude)
        )
        self._even_odds.data = {
            "separation": np.array([independent, clustered]),
            "colour": [style.BLACK, style.BLUE],
        }
        independent, clustered = (
            "no separation" if np.isnan(x) else f"{x:.3g}″" for x in (independent, clustered)
        )
        return (
            f'The posterior is 50% at <b style="color:{style.BLUE}">{clustered}</b> with '
            f"clustering, and at <b>{independent}</b> without. "
            f"At φ = 0, B/B′ = <b>{1 / min_correction:,.1f}</b>."
        )

    def _draw_monte_carlo(self, model: CurveModel, separation: np.ndarray) -> str:
        if not self._settings.monte_carlo:
            clear_sources(self.monte_carlo)
            return ""
        points = separation[8::32]
        value, error = crossmatch.monte_carlo_correction(
            points * u.arcsec, *model.errors, **model.clustering, samples=_MONTE_CARLO_SAMPLES
        )
        self.monte_carlo.data = {
            "separation": points,
            "value": value,
            "low": value - error,
            "high": value + error,
        }
        caveat = " For δ ≥ 1 their variance is infinite." if model.slope >= 1 else ""
        return (
            f" Black dots on the correction average {_MONTE_CARLO_SAMPLES:,} random pairs.{caveat}"
        )

    def _draw_polynomial(self, model: CurveModel) -> None:
        self._fit_row.visible = self._settings.polynomial
        if not self._settings.polynomial:
            clear_sources(self.polynomial)
            return
        if not self._fit_row.objects:
            self._fit_row.objects = [
                self._panes["Residuals"],
                create_flex_column(self._sql, basis=290),
            ]
        fit = crossmatch.fit_polynomial(
            *model.errors, **model.clustering, terms=self._settings.terms
        )
        separation = np.linspace(0, 1, 101) * fit.limit
        exact = crossmatch.log10_bayes_factor(separation, *model.errors, **model.clustering)
        self.polynomial.data = {
            "separation": separation.value,
            "fit": fit(separation),
            "residual": fit(separation) - exact,
        }
        self._sql.object = (
            f"The polynomial (orange) is within <b>{fit.worst_residual:.2g} dex</b> out to "
            f"{fit.limit.value:.3g}″. As SQL, safe beyond that too:"
            '<pre style="white-space:pre-wrap;user-select:all;font-size:13px">'
            f"{html.escape(fit.sql())}</pre>"
        )
