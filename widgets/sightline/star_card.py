"""The selected star: its posterior with and without the sightline, and its photometry."""

import asyncio
from html import escape
from typing import Any, NamedTuple

import numpy as np
import panel as pn
import param
from bokeh.models import FixedTicker

from hmead.errors import HmeadError
from hmead.inference.samplers.registry import is_compiled
from hmead.inference.star_posteriors import StarPosterior
from hmead.settings import Settings
from hmead.surveys import format_band
from hmead.visualization.diagrams import find_credible_regions

from ..common import plots
from ..common.components import STRETCH, create_html
from ..common.formatting import QUANTITY_LABELS, format_with_error
from ..common.plots import AutoRange, create_source, make_step_columns, to_kpc
from ..common.style import AXIS_COLOUR, BLACK, BLUE, SURFACE_COLOUR, VERMILLION
from .diagnostics import OUTLIER_THRESHOLD
from .store import Store
from .view import View

_GUIDE = """
<h3>How to read this</h3>
<svg viewBox="0 0 286 120" role="img" font-size="11.5" text-anchor="middle" fill="#55616D"
 aria-label="Stars behind a cloud are dimmer and redder" style="margin-top:8px;max-width:420px">
<rect width="286" height="56" rx="6" fill="#1B2733"/>
<g fill="#B98B55" opacity=".55"><circle cx="146" cy="20" r="14"/><circle cx="140" cy="34" r="15"/>
<circle cx="153" cy="36" r="12"/></g><circle cx="16" cy="28" r="5" fill="#F0E442"/>
<g fill="#DDEFFF"><circle cx="52" cy="19" r="3"/><circle cx="74" cy="38" r="3"/>
<circle cx="102" cy="23" r="2.6"/></g><g fill="#F08A4B"><circle cx="186" cy="17" r="2.2"/>
<circle cx="207" cy="39" r="2"/><circle cx="235" cy="24" r="1.8"/><circle cx="265" cy="35" r="1.5"/>
</g><path d="M16 112h40v-3h40v-3h40v-14h18v-14h44v-3h44v-3h38" fill="none" stroke="#0072B2"
 stroke-width="2.5"/><text x="18" y="70">Sun</text><text x="138" y="70">cloud</text>
<text x="222" y="96">dimmer and redder:</text><text x="222" y="110">higher A</text></svg>
<p style="margin-top:6px">Dust dims and reddens the stars behind it. From their magnitudes, hmead
finds each star's distance, type and extinction <i>A</i>, together with the mean <i>A</i> at each
distance, which they all share.</p>
<p>That mean is the blue extinction profile, and a step in it is a cloud. Hatched distances are
prior-dominated. <b>Move a prior</b> and it refits by itself.</p>
<p><b>Tap a star</b> in any plot to see its own posterior here, both in the sightline and alone.</p>
<p><b>Simulate</b> your own clouds, or <b>Upload</b> your own stars.</p>
<p>New to this? Pick a <b>lesson</b> at the top right.</p>
"""
_TABLE_HEADER = (
    f'<tr><th></th><th style="color:{BLUE}" title="With the prior that the other stars give">'
    f'■ in sightline</th><th style="color:#B04A00" title="With a flat prior on A">╍ alone</th>'
)
# Text covers the plots, because hiding and showing them would lay out the whole page again.
_COVER = (
    '<div style="position:absolute;inset:0;z-index:9;padding:10px 12px;border-radius:8px;'
    f'background:{SURFACE_COLOUR};overflow:auto">{{}}</div>'
)
_STATIC = {"position": "static"}
_HIERARCHICAL_STYLE: dict[str, Any] = {"color": BLUE, "alpha": 0.35}
_INDEPENDENT_STYLE: dict[str, Any] = {"color": VERMILLION, "line_dash": [4, 2], "line_width": 1.5}
_MAX_LABELLED_BANDS = 5


class StarResult(NamedTuple):
    """The posteriors of one row."""

    row: int
    settings: Settings
    hierarchical: StarPosterior
    independent: StarPosterior  # with a flat prior on A


class StarCard(View):
    """The posterior of the store's selected row, or a guide if there is none."""

    result = param.ClassSelector(class_=StarResult, doc="The posteriors on screen")

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._title = create_html(
            margin=0, css_classes=["star-summary"], styles=_STATIC, min_height=124
        )
        self._body = pn.Column(
            sizing_mode="stretch_width",
            margin=(4, 0, 0, 0),
            styles={"min-height": f"calc({plots.MAIN_PLOT_HEIGHT} - 5px)"},
        )
        self._drawn_key: tuple = ()
        self._requested: tuple[Any, ...] = None, None, None
        self.layout = pn.Column(self._title, self._body, styles=_STATIC, **STRETCH)
        store.tasks.defer_until_loaded("card", self._add_plots)
        self._show_text(_GUIDE)

    @param.depends("store.selected_row", "store.frame", "store.source", watch=True)
    def _request_posteriors(self) -> None:
        store, row, frame = self.store, self.store.selected_row, self.store.frame
        previous_source, previous_row, previous_estimates = self._requested
        estimates = frame.star_estimates if frame else None
        if (store.source, row) == (previous_source, previous_row):
            is_busy = store.record is None and store.tasks.is_running("star")
            if frame and (estimates is previous_estimates or is_busy):
                return
        elif store.source is not previous_source:
            self._show_text(_GUIDE)
        self._requested = store.source, row, estimates
        if row is None:
            store.tasks.cancel_task("star")
            self._show_text(_GUIDE)
        elif frame is None or np.isnan(frame.star_estimates["A"]).all():
            store.tasks.cancel_task("star")
            if not store.active_run:
                self._show_text(self._format_name(row) + "Press Run to infer this star's distance.")
        else:
            if self.result is None and not is_compiled():
                self._show_text(self._format_name(row) + "Compiling, on first use only…")
            store.tasks.start_task("star", self._compute_posteriors)

    async def _compute_posteriors(self) -> None:
        tasks, row, frame = self.store.tasks, self.store.selected_row, self.store.frame
        if row is None or frame is None:
            return
        previous, settings = self.result, frame.settings
        reusable = previous if previous and previous[:2] == (row, settings) else None
        try:
            cases = [True] if reusable else [True, False]
            posteriors = await asyncio.gather(
                *(tasks.run_in_thread(frame.origin.star, row, case) for case in cases)
            )
        except HmeadError as error:
            await tasks.update_page(self._show_text, self._format_name(row) + escape(str(error)))
            return
        independent = reusable.independent if reusable else posteriors[1]
        result = StarResult(row, settings, posteriors[0], independent)
        await tasks.update_page(self.param.update, result=result)

    def _show_text(self, html: str) -> None:
        self.result, self._drawn_key, self._title.object = None, (), _COVER.format(html)

    @param.depends("result", "store.quantity", watch=True)
    def _draw_result(self) -> None:
        if (result := self.result) is None or self._requested[0] is not self.store.source:
            return
        self._add_plots()
        store = self.store
        previous_key, self._drawn_key = self._drawn_key, (result.row, store.quantity, store.record)
        self._title.object = self._format_name(result.row) + self._format_summary(result)
        self._draw_joint_posterior(result, reset_axes=self._drawn_key != previous_key)
        self._draw_marginals(result, reset_axes=self._drawn_key != previous_key)
        self._draw_residuals(result.hierarchical)

    def _add_plots(self) -> None:
        if self._body.objects:
            return
        self._regions = create_source("xs", "ys", name="posterior")
        self._outlines = create_source("xs", "ys")
        self._truth, self._mean = create_source("x", "y"), create_source("x", "y")
        self._joint_plot = joint = plots.create_plot(
            plots.DISTANCE_LABEL,
            "A",
            140,
            styles={"height": f"max({plots.MAIN_PLOT_HEIGHT} - 215px, 140px)"},
        )
        joint.line("x", "y", source=self._mean, color=AXIS_COLOUR)
        joint.patches("xs", "ys", source=self._regions, **_HIERARCHICAL_STYLE)
        joint.multi_line("xs", "ys", source=self._outlines, **_INDEPENDENT_STYLE)
        joint.scatter("x", "y", source=self._truth, marker="x", size=10, color=BLACK, line_width=2)
        self._ranges = {"x": AutoRange(joint.x_range), "y": AutoRange(joint.y_range)}

        self._marginals, marginal_panes = {}, []
        for name, label in [("teff", "Teff (1000 K)"), ("logg", "log g (cgs)")]:
            plot = plots.create_plot(label, "", 98)
            self._marginals[name] = source = create_source("x", "hierarchical", "independent")
            plot.varea("x", 0, "hierarchical", source=source, **_HIERARCHICAL_STYLE)
            plot.line("x", "independent", source=source, **_INDEPENDENT_STYLE)
            plot.yaxis.visible = plot.ygrid.visible = False
            plot.y_range.end = 1.08
            self._ranges[name] = AutoRange(plot.x_range)
            marginal_panes.append(plots.create_plot_pane(plot))

        self._residuals = create_source("x", "residual", "low", "high")
        self._residual_plot = plot = plots.create_plot("Observed − model", "Δ (mag)", 112)
        plot.hspan(y=[0], color=BLUE, line_width=2)
        plot.segment("x", "low", "x", "high", source=self._residuals, color=BLACK)
        plot.scatter("x", "residual", source=self._residuals, color=BLACK, size=6)
        plot.xaxis.ticker, plot.yaxis.ticker = FixedTicker(ticks=[]), FixedTicker(ticks=[])
        plot.xgrid.visible = False
        self._body.objects = [
            plots.create_plot_pane(joint),
            pn.Row(*marginal_panes, **STRETCH),
            plots.create_plot_pane(plot),
        ]

    def _format_name(self, row: int) -> str:
        ids = self.store.source.catalogue.ids
        identifier = f" · {escape(str(ids[row][0])[:40])}" if ids.colnames else ""
        return f"<h3>Star in row {row}{identifier}</h3>"

    def _format_summary(self, result: StarResult) -> str:
        store, true_stars = self.store, self.store.source.true_stars
        rows = {
            "distance": ("d (pc)", 1, ",.0f"),
            "A": (QUANTITY_LABELS[store.quantity], store.scale, ".2f"),
            "teff": ("Teff (K)", 1, ",.0f"),
            "logg": ("log g", 1, ".2f"),
        }
        html = _TABLE_HEADER if true_stars is None else f"{_TABLE_HEADER}<th>✕ truth</th>"
        for key, (label, scale, number_format) in rows.items():
            cells = [label] + [
                format_with_error(*(scale * _to_float(summary[k]) for k in (key, f"{key}_err")))
                for summary in (result.hierarchical.summary, result.independent.summary)
            ]
            if true_stars is not None:
                cells.append(format(scale * _to_float(true_stars[key][result.row]), number_format))
            html += "<tr>" + "".join(f"<td>{cell}</td>" for cell in cells)
        html = f'<div class="compact"><table>{html}</table></div>'
        probability = store.fit.stars["p_outlier"][result.row] if store.fit else 0
        if probability > OUTLIER_THRESHOLD:
            html += f"<b>Probable outlier ({probability:.0%})</b> "
        if store.fit and store.fit.is_member[result.row]:
            html += f"<b>Cluster member ({store.fit.stars['p_member'][result.row]:.0%})</b>"
        return html

    def _draw_joint_posterior(self, result: StarResult, reset_axes: bool) -> None:
        store, scale, vertices = self.store, self.store.scale, []
        for source, posterior in [
            (self._regions, result.hierarchical),
            (self._outlines, result.independent),
        ]:
            edges = to_kpc(posterior.distance_edges), scale * posterior.A_edges.value
            regions = find_credible_regions(*edges, posterior.probability, (0.95, 0.68))
            lines = [line for _, line in regions]
            xs, ys = ([np.array(line[:, axis], "f4") for line in lines] for axis in (0, 1))
            source.data = {"xs": xs, "ys": ys}
            vertices += lines
        if (true_stars := store.source.true_stars) is None:
            plots.clear_sources(self._truth)
        else:
            star = true_stars[result.row]
            x, y = to_kpc(star["distance"]), scale * star["A"].value
            self._truth.data = {"x": [x], "y": [y]}
            vertices.append(np.array([[x, y]]))
        if frame := store.frame:
            mean = scale * frame.curve.profile["A"].value
            self._mean.data = make_step_columns(to_kpc(frame.curve.edges), y=mean)
        self._joint_plot.yaxis.axis_label = f"{QUANTITY_LABELS[store.quantity]} (mag)"
        for name, values in zip(("x", "y"), np.vstack(vertices or [np.eye(2)]).T, strict=True):
            low, high = plots.compute_limits(values, tail=0)
            self._ranges[name].set_limits(max(low, 0), high, reset_axes, tolerance=0.2)

    def _draw_marginals(self, result: StarResult, reset_axes: bool) -> None:
        for name, source in self._marginals.items():
            edges = getattr(result.hierarchical, f"{name}_edges")
            edges = edges.value / 1000 if name == "teff" else edges
            masses = np.array([getattr(p, name) for p in (result.hierarchical, result.independent)])
            density = masses / np.diff(edges)
            density /= density.max() or 1
            source.data = make_step_columns(edges, hierarchical=density[0], independent=density[1])
            ends = np.interp([0.004, 0.996], np.cumsum(masses.mean(0)), edges[1:])
            limits = plots.compute_limits(ends, 0.15, 0)
            self._ranges[name].set_limits(*limits, reset_axes, tolerance=0.2)

    def _draw_residuals(self, posterior: StarPosterior) -> None:
        photometry, plot = posterior.photometry, self._residual_plot
        residual = (photometry["observed"] - photometry["model"]).value
        x, error = np.arange(len(photometry)), photometry["error"].value
        low, high = residual - error, residual + error
        self._residuals.data = {"x": x, "residual": residual, "low": low, "high": high}
        labels = [format_band(band) for band in photometry["band"]]
        if len(labels) <= _MAX_LABELLED_BANDS:
            observed = [f"{m:.2f}" if np.isfinite(m) else "—" for m in photometry["observed"].value]
            labels = [f"{label} {value}" for label, value in zip(labels, observed, strict=True)]
        plot.xaxis[0].ticker.ticks = x.tolist()
        plot.xaxis[0].major_label_overrides = dict(enumerate(labels))
        plot.x_range.update(start=-0.5, end=len(x) - 0.5)
        largest = np.nan_to_num(np.abs(residual) + error).max()
        tick = float(f"{largest or 0.1:.1g}")
        plot.yaxis[0].ticker.ticks, limit = [-tick, 0, tick], 1.25 * max(largest, tick)
        plot.y_range.update(start=-limit, end=limit)


def _to_float(value: Any) -> float:
    return float(getattr(value, "value", value))
