"""Views for judging a fit: its catalogue, chains, predictive checks and Galactic posteriors."""

from html import escape
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import panel as pn
import param

from hmead.extinction.profile import ExtinctionProfile
from hmead.extinction.quantities import QUANTITIES
from hmead.inference.samplers.trace import MAX_R_HAT
from hmead.results.fit import Fit
from hmead.surveys import format_band

from ..common import plots
from ..common.components import (
    STRETCH,
    create_flex_column,
    create_flex_row,
    create_hint,
    create_html,
)
from ..common.formatting import NO_FIT_MESSAGE, QUANTITY_LABELS, format_table
from ..common.plots import DISTANCE_LABEL, AutoRange, create_source, to_kpc
from ..common.style import BLUE, PALETTE, VERMILLION
from .frames import select_curve
from .store import Store
from .view import View, redraw_on

OUTLIER_THRESHOLD = 0.5  # of a star's posterior probability of being an outlier
_MAX_TRACE_POINTS = 300
_THRESHOLD_LINE: dict[str, Any] = {"color": VERMILLION, "line_dash": "dashed"}


def _create_cell(pane: Any, basis: int) -> pn.Column:
    return create_flex_column(pane, basis=basis, styles={"max-width": f"{2 * basis + 60}px"})


def get_trace_columns(
    curve: ExtinctionProfile, distance_kpc: float, quantity: str
) -> dict[str, list]:
    """Return `xs`, `ys` and `colour` of each chain's thinned trace in the bin at a distance."""
    curve, scale = select_curve(curve, quantity), QUANTITIES[quantity]
    bin_index = np.abs(to_kpc(curve.distance) - distance_kpc).argmin()
    draws = curve.draws.value[:, :: curve.draws.shape[1] // _MAX_TRACE_POINTS + 1, bin_index]
    return {
        "xs": [np.arange(draws.shape[1], dtype="f4")] * len(draws),
        "ys": list((scale * draws).astype("f4")),
        "colour": [PALETTE[chain % len(PALETTE)] for chain in range(len(draws))],
    }


class ChainsView(View):
    """Traces in one distance bin, and R-hat and the effective sample size against distance."""

    distance = param.Number(2.0, bounds=(0.1, 10), step=0.1, label="Trace the bin at (kpc)")

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._traces = create_source("xs", "ys", "colour", name="traces")
        self._diagnostics, self._min_ess = create_source("x", "ess", "r_hat"), create_source("y")
        self._hatching = plots.PriorDominatedOverlay()
        self._trace_plot = plots.create_plot("Draw, thinned", "A", 260, title="Traces")
        self._trace_plot.multi_line("xs", "ys", source=self._traces, color="colour", alpha=0.75)
        r_hat = plots.create_plot(DISTANCE_LABEL, "", 260, title="R-hat: aim below the line")
        ess = plots.create_plot(DISTANCE_LABEL, "", 260, title="ESS: aim above the line")
        for plot, name in [(r_hat, "r_hat"), (ess, "ess")]:
            plot.line("x", name, source=self._diagnostics, color=BLUE, line_width=2)
            self._hatching.add_to_plot(plot)
        r_hat.hspan(y=[MAX_R_HAT], **_THRESHOLD_LINE)
        ess.hspan(y="y", source=self._min_ess, **_THRESHOLD_LINE)
        figures = {"trace": self._trace_plot, "r_hat": r_hat, "ess": ess}
        self._x_ranges = {name: AutoRange(plot.x_range) for name, plot in figures.items()}
        self._y_ranges = {name: AutoRange(plot.y_range) for name, plot in figures.items()}
        panes = map(plots.create_plot_pane, figures.values())
        cells = map(_create_cell, panes, (340, 240, 240), strict=True)
        self._note = create_html()
        slider = pn.widgets.FloatSlider.from_param(self.param.distance, width=280)
        footer = create_flex_row(slider, create_flex_column(self._note, basis=300, align="center"))
        self.layout = pn.Column(create_flex_row(*cells), footer, **STRETCH)
        self.param.watch(store.tasks.guard_callback(self._draw_chains), "distance")
        self._draw_chains()

    @redraw_on("frame", "quantity")
    def _draw_chains(self) -> None:
        frame = self.store.frame
        self._hatching.draw_curve(frame.curve if frame else None)
        self._trace_plot.yaxis.axis_label = f"Mean {QUANTITY_LABELS[self.store.quantity]} (mag)"
        if frame is None:
            self._note.object = "<small>These are drawn during a run.</small>"
            plots.clear_sources(self._traces, self._diagnostics)
            return
        curve, min_ess = frame.curve, frame.settings.min_ess
        note = "Warm-up draws are discarded. R-hat and ESS follow once enough draws are kept."
        self._note.object = "" if np.isfinite(curve.ess).any() else f"<small>{note}</small>"
        self._traces.data = traces = get_trace_columns(curve, self.distance, self.store.quantity)
        self._trace_plot.title.text = f"Each chain in the bin at {self.distance:.1f} kpc"
        self._diagnostics.data = plots.make_step_columns(
            to_kpc(curve.edges), ess=curve.ess, r_hat=curve.r_hat
        )
        self._min_ess.data = {"y": [min_ess]}
        self._x_ranges["trace"].set_limits(0, max(len(traces["xs"][0]) - 1, 1))
        self._y_ranges["trace"].set_limits(*plots.compute_limits(traces["ys"], 0.2, 0), False, 0.15)
        limit = plots.compute_distance_limit(curve)
        visible = to_kpc(curve.distance) < limit
        for name in ("r_hat", "ess"):
            self._x_ranges[name].set_limits(0, limit, tolerance=0.1)
        max_r_hat = np.nanmax([*curve.r_hat[visible], MAX_R_HAT])
        self._y_ranges["r_hat"].set_limits(0.995, max_r_hat + 0.005)
        self._y_ranges["ess"].set_limits(0, 1.15 * np.nanmax([*curve.ess[visible], min_ess]))


class FinishedFitView(View):
    """A view that is rebuilt, with HoloViews, from each finished fit."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._drawn_fit: Fit | None = None
        self.layout = self._column = pn.Column(create_html(NO_FIT_MESSAGE), **STRETCH)
        self._request_contents()

    def create_contents(self, fit: Fit, fit_plots: ModuleType) -> list[Any]:
        """Return the view's panes. `fit_plots` is the module of that name."""
        raise NotImplementedError

    @redraw_on("record")
    def _request_contents(self) -> None:
        tasks, fit = self.store.tasks, self.store.fit
        if fit is self._drawn_fit:
            return
        self._drawn_fit = fit
        self._column.objects = [create_hint("Drawing…") if fit else create_html(NO_FIT_MESSAGE)]

        def show_contents(module: ModuleType) -> None:
            if fit is not None and fit is self._drawn_fit:
                self._column.objects = self.create_contents(fit, module)

        async def import_and_show() -> None:
            module = await tasks.run_in_thread(import_module, ".fit_plots", __package__)
            await tasks.update_page(show_contents, module)

        tasks.start_task(type(self).__name__, import_and_show)

    @staticmethod
    def _create_grid(figures: list[Any], basis: int) -> pn.Row:
        panes = (
            pn.pane.HoloViews(figure, backend="bokeh", linked_axes=False, height=235, **STRETCH)
            for figure in figures
        )
        return create_flex_row(*(_create_cell(pane, basis) for pane in panes))


class ChecksView(FinishedFitView):
    """Posterior predictive checks, and each band's zero point and residuals."""

    def create_contents(self, fit: Fit, fit_plots: ModuleType) -> list[Any]:
        """Return the verdict, the histograms and the table of bands."""
        probabilities = np.array(fit.stars["p_outlier"])[fit.stars["used"]]
        count = int(np.sum(probabilities > OUTLIER_THRESHOLD))
        verdict = " ".join(fit.warnings) or "The checks raise no warning."
        headings = ["Band", "Stars", "Faint limit", "Zero point (mag)", "Mean residual"]
        rows = [
            [
                format_band(band["band"], True),
                f"{band['n_stars']:,}",
                f"{band['faint_limit'].value:.1f}",
                f"{band['zero_point'].value:+z.3f} ± {band['zero_point_err'].value:.3f}",
                f"{band['residual_mean'].value:+z.3f}",
                f"{band['residual_rms'].value:.3f}",
                f"{band['residual_sigmas']:.2f}",
            ]
            for band in fit.bands
        ]
        return [
            create_html(
                f"<b>{escape(verdict)}</b> "
                f"Probable outliers: {count:,} of the {len(probabilities):,} stars in use."
            ),
            create_hint(
                "Bars: the catalogue. Line: the posterior prediction, after the selection "
                "function. The end bins include everything beyond them."
            ),
            self._create_grid(fit_plots.plot_predictive_checks(fit), 220),
            create_html(format_table([*headings, "RMS residual", "RMS / error"], rows)),
        ]


class GalaxyView(FinishedFitView):
    """The posteriors of the stellar density, the reddening law and the inferred priors."""

    def create_contents(self, fit: Fit, fit_plots: ModuleType) -> list[Any]:
        """Return a hint and the plots."""
        hint = "Blue: the posterior, with its 68% band. Grey: the prior. Hatched: prior-dominated."
        if not (len(fit.law) and len(fit.inferred)):
            hint += " Under Model you can free the reddening law, and infer priors."
        return [create_hint(hint), self._create_grid(fit_plots.plot_galactic_posteriors(fit), 380)]


class CatalogueView(View):
    """The reader's report on the catalogue."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.layout = create_html(css_classes=["report"], styles={"overflow-x": "auto"})
        self._request_report()

    @redraw_on("source")
    def _request_report(self) -> None:
        tasks, catalogue = self.store.tasks, self.store.source.catalogue

        async def render_and_show() -> None:
            html = await tasks.run_in_thread(catalogue._repr_html_)
            await tasks.update_page(self.layout.param.update, object=html)

        tasks.start_task("report", render_and_show)
