"""Plots that compare a match's measurements with its model: w(θ), offsets and magnitudes."""

from typing import Any

import numpy as np
import panel as pn
from bokeh.models import FixedTicker, NumeralTickFormatter, PlainText, Range1d

from hmead.crossmatch.angles import ARCSEC
from hmead.crossmatch.clustering import SCALE, Clustering

from ..common import style
from ..common.components import (
    STRETCH_SPACED,
    create_button,
    create_flex_column,
    create_flex_row,
    create_html,
)
from ..common.plots import (
    DEFAULT_TOOLS,
    add_legend,
    clear_sources,
    create_plot,
    create_plot_pane,
    create_source,
    make_step_columns,
)
from .controller import MatchOutput
from .parameters import CurveSettings

_HEIGHT = 270
_DEFAULT_RANGE = (1.0, 60.0)  # arcsec, when w(θ) was not measured
_MIN_COUNT = 0.3  # the bottom of the offsets' logarithmic axis
_LOG_TICKS = [digit * 10.0**power for power in range(-3, 6) for digit in (1, 2, 5)]
_BAR_COLOUR = "#9CC7E0"


class CalibrationPlots(pn.viewable.Viewer):
    """Three plots of the latest match. The sliders' w(θ) follows `settings`."""

    def __init__(self, settings: CurveSettings, **params: Any) -> None:
        super().__init__(**params)
        self._settings = settings
        self._output: MatchOutput | None = None
        self.measured = create_source("separation", "value", "low", "high", name="crossmatch_w")
        self.correlation = create_source("separation", "sliders", "used")
        self.offsets = create_source("x", "candidates", "matches", "fitted", "quoted")
        self.magnitudes = create_source("x", "counterparts", "field")
        self.adopt_button = create_button("Adopt the measured w(θ)", self._adopt_clustering)
        self.adopt_errors_button = create_button("Adopt the errors and P₀", self._adopt_errors)
        self.feature = pn.widgets.Select(**STRETCH_SPACED)
        self.feature.param.watch(self._draw_magnitudes, "value")
        self._correlation_plot, self._offset_plot, self._magnitude_plot = (
            self._create_correlation_plot(),
            self._create_offset_plot(),
            self._create_magnitude_plot(),
        )
        self._note = create_html()
        self._magnitude_column = create_flex_column(basis=290)
        self._layout = create_flex_row(gap="16px")
        settings.param.watch(self._draw_correlation, ["amplitude", "slope"])

    def __panel__(self) -> pn.Row:
        return self._layout

    def draw_output(self, output: MatchOutput | None) -> None:
        """Draw a match, or hide the plots if `output` is None."""
        self._output, self._layout.visible = output, output is not None
        if output is None:
            return
        self._draw_measurement(output)
        self._draw_correlation()
        self._draw_offsets(output)
        prior = output.calibration.magnitude_prior
        labels = [histogram.label for histogram in prior.histograms] if prior else []
        value = self.feature.value if self.feature.value in labels else next(iter(labels), None)
        self.feature.param.update(options=labels, value=value)
        self._magnitude_column.visible = bool(labels)
        self._draw_magnitudes()
        if not self._layout.objects:  # deferred, since hidden plots also take time to render
            self._magnitude_column.objects = [create_plot_pane(self._magnitude_plot), self.feature]
            self._layout.objects = [
                create_flex_column(
                    create_plot_pane(self._correlation_plot), self.adopt_button, basis=290
                ),
                create_flex_column(
                    create_plot_pane(self._offset_plot),
                    self.adopt_errors_button,
                    self._note,
                    basis=290,
                ),
                self._magnitude_column,
            ]

    def _create_correlation_plot(self) -> Any:
        plot = create_plot(
            "Separation θ (arcsec)",
            "1 + w(θ)",
            _HEIGHT,
            title="Clustering",
            tools=DEFAULT_TOOLS,
            x_axis_type="log",
            y_axis_type="log",
            x_range=Range1d(start=_DEFAULT_RANGE[0], end=_DEFAULT_RANGE[1]),
            y_range=Range1d(start=0.5, end=10),
        )
        for axis in plot.axis:
            axis.formatter = NumeralTickFormatter(format="0,0.[000]")
            axis.ticker = FixedTicker(ticks=_LOG_TICKS)
        lines = {"source": self.correlation, "line_width": 2}
        sliders = plot.line("separation", "sliders", color=style.BLUE, **lines)
        used = plot.line("separation", "used", color=style.VERMILLION, line_dash="dashed", **lines)
        points = {"source": self.measured, "color": style.BLACK}
        bars = plot.segment("separation", "low", "separation", "high", **points)
        markers = plot.scatter("separation", "value", size=5, **points)
        items = [("Measured", [markers, bars]), ("Used", [used]), ("Sliders", [sliders])]
        add_legend(plot, "top_right", items=items)
        return plot

    def _create_offset_plot(self) -> Any:
        plot = create_plot(
            "Separation after the frame offset (arcsec)",
            "Pairs",
            _HEIGHT,
            title="Offsets",
            tools=DEFAULT_TOOLS,
            y_axis_type="log",
            y_range=Range1d(start=_MIN_COUNT, end=10),
        )
        plot.yaxis.formatter = NumeralTickFormatter(format="0,0.[0]")
        source = {"source": self.offsets}
        lines = source | {"line_width": 2}
        renderers = {
            "All candidates": plot.varea(
                "x", _MIN_COUNT / 10, "candidates", color="#DDE2E7", **source
            ),
            "Matches": plot.varea("x", _MIN_COUNT / 10, "matches", color=_BAR_COLOUR, **source),
            "Errors used": plot.line("x", "fitted", color=style.VERMILLION, **lines),
            "Errors quoted": plot.line(
                "x", "quoted", color=style.BLACK, line_dash="dotted", **source
            ),
        }
        items = [(label, [renderer]) for label, renderer in renderers.items()]
        add_legend(plot, "top_right", items=items, ncols=2)
        return plot

    def _create_magnitude_plot(self) -> Any:
        plot = create_plot(
            "",
            "Fraction per magnitude",
            _HEIGHT,
            title="Magnitude prior",
            tools=DEFAULT_TOOLS,
        )
        field = plot.varea("x", 0, "field", source=self.magnitudes, color="#DDE2E7")
        line = plot.line(
            "x", "counterparts", source=self.magnitudes, color=style.BLUE, line_width=2
        )
        add_legend(plot, "top_left", items=[("Counterparts", [line]), ("Field", [field])])
        return plot

    def _draw_measurement(self, output: MatchOutput) -> None:
        fit = output.calibration.correlation
        self.adopt_button.disabled = fit is None
        title = "Clustering" if fit else "Clustering (not measured)"
        self._correlation_plot.title.text = title
        if fit is None:
            clear_sources(self.measured)
            return
        value, floor = 1 + fit.correlation, 1e-3
        self.measured.data = {
            "separation": fit.separation / ARCSEC,
            "value": np.maximum(value, floor),
            "low": np.maximum(value - fit.correlation_error, floor),
            "high": np.maximum(value + fit.correlation_error, floor),
        }

    def _draw_correlation(self, *_: object) -> None:
        if self._output is None:
            return
        measured = np.asarray(self.measured.data["separation"])
        start, end = (measured[0] / 1.3, measured[-1] * 1.3) if len(measured) else _DEFAULT_RANGE
        separation, model = np.geomspace(start, end, 40), self._settings.model
        sliders = Clustering(
            np.asarray(model.amplitude), np.asarray(model.slope), SCALE.to_value("rad")
        )
        data = {
            name: np.maximum(1 + clustering.compute_correlation(separation * ARCSEC), 1e-3)
            for name, clustering in (
                ("sliders", sliders),
                ("used", self._output.calibration.clustering),
            )
        }
        self.correlation.data = {"separation": separation, **data}
        top = 1.5 * max(2, *data["sliders"], *data["used"], *self.measured.data["high"])
        _set_limits(self._correlation_plot, (start, end), (0.7, top))
        pn.io.push_notebook(self._layout)

    def _draw_offsets(self, output: MatchOutput) -> None:
        self.adopt_errors_button.disabled = output.offsets is None
        if output.offsets is None:
            clear_sources(self.offsets)
            self._note.object = "<small>There are no candidate pairs.</small>"
            return
        edges, *counts = output.offsets
        values = dict(
            zip(output.offsets._fields[1:], np.maximum(counts, _MIN_COUNT / 10), strict=True)
        )
        self.offsets.data = make_step_columns(edges, **values)
        top = max(np.max(counts), 1) ** 1.3 * 3  # leaves room for the legend
        _set_limits(self._offset_plot, (0, edges[-1]), (_MIN_COUNT, top))
        text = "Matches are the candidates weighted by their probability."
        if len(output.tables) > 2:
            text += " The plots compare the left catalogue with the other two combined."
        self._note.object = f"<small>{text}</small>"

    def _draw_magnitudes(self, *_: object) -> None:
        prior = self._output.calibration.magnitude_prior if self._output else None
        for label, edges, counterparts, field in prior.histograms if prior else ():
            if label == self.feature.value:
                self.magnitudes.data = make_step_columns(
                    edges, counterparts=counterparts, field=field
                )
                top = 1.35 * max(counterparts.max(), field.max())
                _set_limits(self._magnitude_plot, (edges[0], edges[-1]), (0, top))
                self._magnitude_plot.xaxis.axis_label = PlainText(text=label)
                pn.io.push_notebook(self._layout)

    def _adopt_errors(self, *_: object) -> None:
        """Set the sliders to the median calibrated errors and the pooled prior."""
        if self._output and self._output.median_errors and self._output.pooled_prior:
            error1, error2 = self._output.median_errors
            log10_prior = np.log10(self._output.pooled_prior)
            self._set_sliders(error1=error1, error2=error2, log10_prior=log10_prior)

    def _set_sliders(self, **values: float) -> None:
        """Set parameters of the settings, to three significant figures and within their bounds."""
        parameters = self._settings.param
        parameters.update(
            {
                name: float(np.clip(float(f"{value:.3g}"), *parameters[name].bounds))
                for name, value in values.items()
            }
        )

    def _adopt_clustering(self, *_: object) -> None:
        """Set the sliders to the measured power law, or to no clustering if none was detected."""
        if self._output and (fit := self._output.calibration.correlation):
            self._set_sliders(amplitude=fit.amplitude if fit.is_significant else 0, slope=fit.slope)


def _set_limits(plot: Any, x_limits: tuple[float, float], y_limits: tuple[float, float]) -> None:
    for axis_range, (start, end) in ((plot.x_range, x_limits), (plot.y_range, y_limits)):
        axis_range.update(start=start, end=end, reset_start=start, reset_end=end)
