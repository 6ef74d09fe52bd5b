"""Both samplers on one sightline, with their traces side by side."""

import asyncio
from typing import Any

import numpy as np
import panel as pn

from hmead.extinction.quantities import QUANTITIES
from hmead.fitting.run import Run, start
from hmead.provenance.catalogue_source import simulate_source
from hmead.simulation import Scene

from ..common import plots
from ..common.components import (
    STRETCH,
    create_button,
    create_flex_column,
    create_flex_row,
    create_html,
)
from ..common.formatting import QUANTITY_LABELS, SAMPLER_LABELS, format_notice, format_title
from ..common.session_tasks import SessionTasks
from ..common.style import BLACK
from ..sightline.diagnostics import get_trace_columns
from ..sightline.frames import get_run_status

TRACE_DISTANCE_KPC = 2.5
_FRAME_INTERVAL_SECONDS = 0.25
# The independent draws of the nuisance parameters would hide the chains' autocorrelation.
_EXACT_CALIBRATION: dict[str, Any] = {"zero_point_error": 0, "cool_star_error": 0, "law_error": 0}
# Each keeps about the same number of draws. Gibbs keeps its burn-in, so that it is drawn at once.
SAMPLER_SETTINGS: dict[str, dict[str, Any]] = {
    "fast": {"min_ess": 100_000, "max_draws": 250},
    "gibbs": {"iterations": 2500, "burn_in": 0, "thin": 10},
}


class SamplerComparison(pn.viewable.Viewer):
    """Runs each sampler on a simulated scene, and draws its chains as they advance."""

    def __init__(self) -> None:
        super().__init__()
        self._tasks = SessionTasks(self._show_error)
        self.runs: dict[str, Run] = {}
        self.traces = {
            sampler: plots.create_source("xs", "ys", "colour", name=f"{sampler} traces")
            for sampler in SAMPLER_SETTINGS
        }
        self._truth = plots.create_source("y")
        self._plots = {sampler: self._create_plot(sampler) for sampler in SAMPLER_SETTINGS}
        self._plots["gibbs"].y_range = self._plots["fast"].y_range
        self._y_range = plots.AutoRange(self._plots["fast"].y_range)
        self._captions = {sampler: create_html() for sampler in SAMPLER_SETTINGS}
        self._title, self._error = create_html(), create_html(margin=0)
        columns = (
            create_flex_column(self._captions[sampler], plots.create_plot_pane(plot), basis=330)
            for sampler, plot in self._plots.items()
        )
        again = self._tasks.guard_callback(lambda: self.start_runs(self._scene, self._quantity))
        self._tasks.root = self._layout = pn.Column(
            self._error,
            self._title,
            create_flex_row(*columns, gap="8px 20px"),
            create_button("Run both again", again, sizing_mode="fixed", width=140, height=34),
            **STRETCH | {"margin": (8, 16)},
        )

    def __panel__(self) -> pn.Column:
        return self._layout

    def start_runs(self, scene: Scene, quantity: str) -> None:
        """Start both samplers on `scene`, in place of any earlier runs."""
        self._scene, self._quantity = scene, quantity
        catalogue, label = simulate_source(scene).catalogue, QUANTITY_LABELS[quantity]
        subtitle = f"{len(catalogue)} simulated stars. The dashed line is the truth."
        self._title.object = format_title(f"Mean {label} at {TRACE_DISTANCE_KPC} kpc", subtitle)
        truth = scene.mean_extinction(1000 * TRACE_DISTANCE_KPC).value
        self._truth.data = {"y": [QUANTITIES[quantity] * float(truth)]}
        plots.clear_sources(*self.traces.values())
        for plot in self._plots.values():
            plot.yaxis.axis_label = f"{label} (mag)"

        async def run_both() -> None:
            self.runs = runs = {
                sampler: start(catalogue, sampler=sampler, seed=1, **_EXACT_CALIBRATION, **settings)
                for sampler, settings in SAMPLER_SETTINGS.items()
            }
            try:
                await self._follow_runs(runs)
            finally:
                for run in runs.values():
                    run.cancel()

        self._tasks.start_task("runs", run_both)

    def cancel_runs(self) -> None:
        """Cancel both runs."""
        self._tasks.cancel_task("runs")

    def _create_plot(self, sampler: str) -> plots.Plot:
        thin = SAMPLER_SETTINGS[sampler].get("thin")
        plot = plots.create_plot(
            f"Draw, every {thin} sweeps through the stars" if thin else "Draw",
            "",
            220,
            small=False,
            name=f"{sampler} trace plot",
            styles={"height": "clamp(220px, min(100vh - 290px, 38vw), 560px)"},
        )
        plot.x_range.end = SAMPLER_SETTINGS["fast"]["max_draws"]
        plot.multi_line("xs", "ys", source=self.traces[sampler], color="colour", alpha=0.8)
        plot.hspan(y="y", source=self._truth, color=BLACK, line_dash=[7, 4], line_width=1.8)
        return plot

    async def _follow_runs(self, runs: dict[str, Run]) -> None:
        remaining = dict(runs)
        while remaining:
            for sampler, run in list(remaining.items()):
                if run.done:
                    del remaining[sampler]
                    run.wait()  # raises the error of a failed run
                traces = await self._tasks.run_in_thread(self._get_traces, run)
                await self._tasks.update_page(self._draw_run, sampler, run, traces)
            await asyncio.sleep(_FRAME_INTERVAL_SECONDS)

    def _get_traces(self, run: Run) -> dict[str, list] | None:
        snapshot = run.snapshot()
        if not snapshot.draws or snapshot.curve is None:
            return None
        return get_trace_columns(snapshot.curve, TRACE_DISTANCE_KPC, self._quantity)

    def _draw_run(self, sampler: str, run: Run, traces: dict[str, list] | None) -> None:
        summary = get_run_status(run).label
        if traces is not None:
            self.traces[sampler].data = traces
            values = [np.ravel(source.data["ys"]) for source in self.traces.values()]
            limits = plots.compute_limits(np.concatenate([*values, self._truth.data["y"]]), 0.15)
            self._y_range.set_limits(*limits, tolerance=0.1)
            summary = f"{run.snapshot().draws:,} draws"
            if len(traces["ys"][0]) > 10:
                correlation = compute_autocorrelation(np.array(traces["ys"]))
                summary += f", lag-1 autocorrelation {correlation:z.2f}"
        self._captions[sampler].object = format_title(SAMPLER_LABELS[sampler], summary)

    def _show_error(self, message: str) -> None:
        self._error.object = format_notice(message, alert=True)


def compute_autocorrelation(traces: np.ndarray) -> float:
    """Return the lag-1 autocorrelation of (chain, draw) traces, about their common mean."""
    deviations = traces - traces.mean()
    return float(np.mean(deviations[:, 1:] * deviations[:, :-1]) / np.mean(deviations**2))
