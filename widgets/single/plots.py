"""The Single star tab's plots. They are redrawn while a slider is dragged, so they use Bokeh."""

from typing import Any, NamedTuple

import numpy as np
from bokeh.models import BasicTickFormatter, ColumnDataSource, FixedTicker, Range1d
from bokeh.models.annotations import Span

from hmead.extinction.quantities import QUANTITIES
from hmead.fitting.single_star_comparison import CASES, DWARFS, KNOWN, SYSTEMS, Study
from hmead.surveys import REGISTRY, format_band, format_colour
from hmead.visualization.diagrams import find_smoothed_regions

from ..common import style
from ..common.formatting import QUANTITY_LABELS
from ..common.plots import DEFAULT_TOOLS, Plot, compute_limits, create_plot, create_source

_COLOURS = (style.BLUE, style.VERMILLION, style.GREEN, style.PURPLE)
CASE_COLOURS = dict(zip(CASES, _COLOURS, strict=True))
CASE_DASHES: dict[str, list[int]] = dict(
    zip(CASES, ([], [8, 4], [2, 3], [8, 3, 2, 3]), strict=True)
)
_MARGINAL_LABELS = {"teff": "Effective temperature (K)", "logg": "log g (cm s⁻²)"}
_LABELLED_DWARFS = ("B2", "F0", "K0", "K5", "M3")
_MAX_MARGINAL_BINS = 40
# Together the two rows fit a 720-pixel screen below a lesson's text.
_POSTERIOR_STYLES = {"height": "clamp(240px, 50vh - 90px, 400px)"}
_DETAIL_STYLES = {"height": "clamp(200px, 50vh - 150px, 300px)"}
_STAR_MARKER: dict[str, Any] = {
    "marker": "star",
    "size": 15,
    "color": "black",
    "line_color": "white",
}


class PlotData(NamedTuple):
    """Everything that `StarPlots` draws."""

    sources: dict[str, dict[str, Any]]
    limits: tuple[Any, Any, Any]  # of distance, extinction and the marginal's parameter
    marginal: str
    marginal_truth: float
    quantity: str


def compute_plot_data(study: Study, marginal: str, quantity: str) -> PlotData:
    """Compute the contours, the histograms of `marginal` ("teff" or "logg") and the colours."""
    star, scale = study.star, QUANTITIES[quantity]
    data: dict[str, dict[str, Any]] = {}
    regions = {key: find_smoothed_regions(value) for key, value in study.posteriors.items()}
    outlines = (line for _, outer in regions.values() for line in outer)
    vertices = np.vstack([[star.distance, star.A], *outlines])
    (near, low), (far, high) = vertices.min(0), vertices.max(0)
    padding = 0.08 * (high - low) + 0.05
    edges, histograms = _compute_histograms(study, marginal)
    for system in SYSTEMS:
        cases = [case for name, case in study.posteriors if name == system]
        for level, percent in enumerate((68, 95)):
            data[f"{system} {percent}"] = _make_line_columns(
                [
                    (c, line[:, 0], scale * line[:, 1])
                    for c in cases
                    for line in regions[system, c][level]
                ]
            )
        data[f"{system} marginal"] = _make_line_columns(
            [(c, edges.repeat(2), np.pad(histograms[system, c].repeat(2), 1)) for c in cases]
        )
        data |= _compute_colours(study, system)
        data[f"{system} truth"] = {"x": [star.distance], "y": [scale * star.A]}
        distance, A = study.known if KNOWN in cases else np.zeros((2, 0))
        data[f"{system} known"] = {"x": distance, "y": scale * A}
    extinction_limits = scale * max(low - padding, -0.03), scale * (high + padding)
    limits = (near / 1.15, far * 1.15), extinction_limits, edges[[0, -1]]
    truth = study.model.teff.value if marginal == "teff" else study.model.logg
    return PlotData(data, limits, marginal, float(truth), quantity)


def _make_line_columns(lines: list[tuple[str, np.ndarray, np.ndarray]]) -> dict[str, list]:
    return {
        "x": [x for _, x, _ in lines],
        "y": [y for _, _, y in lines],
        "colour": [CASE_COLOURS[case] for case, _, _ in lines],
        "dash": [CASE_DASHES[case] for case, _, _ in lines],
    }


def _choose_log_ticks(near: float, far: float) -> list[float]:
    """Return the finest round ticks that leave room for their labels."""
    for mantissas in ([1, 1.5, 2, 3, 4, 5, 7], [1, 2, 3, 5], [1, 2, 5], [1, 3], [1]):
        ticks = np.outer(10.0 ** np.arange(1, 6), mantissas).ravel()
        if np.diff(np.log(ticks)).min() > np.log(far / near) / 6:
            break
    return ticks.tolist()


def _compute_histograms(study: Study, name: str) -> tuple[np.ndarray, dict]:
    """Rebin each posterior's marginal to common edges, which are edges of the model grid."""
    grid = np.asarray(getattr(next(iter(study.posteriors.values())), f"{name}_edges"))
    cdfs = {key: np.r_[0, getattr(p, name).cumsum()] for key, p in study.posteriors.items()}
    first = max(min(int(cdf.searchsorted(0.01)) for cdf in cdfs.values()) - 3, 0)
    last = min(max(int(cdf.searchsorted(0.99)) for cdf in cdfs.values()) + 2, len(grid) - 1)
    indices = np.unique(np.r_[first : last : (last - first) // _MAX_MARGINAL_BINS + 1, last])
    densities = {key: np.diff(cdf[indices]) / np.diff(grid[indices]) for key, cdf in cdfs.items()}
    maximum = max(density.max() for density in densities.values())
    return grid[indices], {key: density / maximum for key, density in densities.items()}


def _get_diagram_colours(system: str) -> list[tuple[str, str]]:
    survey = REGISTRY[system.lower()]
    pairs = survey.diagram.x, survey.diagram.y
    return [(survey.get_band_name(blue), survey.get_band_name(red)) for blue, red in pairs]


def _compute_colours(study: Study, system: str) -> dict[str, Any]:
    def get_columns(magnitudes: dict) -> dict[str, Any]:
        x, y = (magnitudes[blue] - magnitudes[red] for blue, red in _get_diagram_colours(system))
        return {"x": np.atleast_1d(x), "y": np.atleast_1d(y)}

    star, error = get_columns(study.model.magnitudes), np.sqrt(2) * study.star.error
    labels = [name if name in _LABELLED_DWARFS else "" for name in DWARFS]
    return {
        f"{system} dwarfs": get_columns(study.dwarfs) | {"label": labels},
        f"{system} reddening": get_columns(study.reddening),
        f"{system} star": star,
        f"{system} errors": {
            "x": [star["x"] + error * np.array(ends) for ends in ([-1, 1], [0, 0])],
            "y": [star["y"] + error * np.array(ends) for ends in ([0, 0], [-1, 1])],
        },
    }


class StarPlots:
    """Three rows of figures, with one per survey: `posteriors`, `marginals` and `diagrams`."""

    def __init__(self) -> None:
        self.sources: dict[str, ColumnDataSource] = {}
        self._ranges = Range1d(start=1000, end=5000), Range1d(start=1, end=3), Range1d()
        self._truth_lines: list[Span] = []
        self.posteriors = list(map(self._create_posterior_plot, SYSTEMS))
        self.marginals = list(map(self._create_marginal_plot, SYSTEMS))
        self.diagrams = list(map(self._create_colour_plot, SYSTEMS))

    def draw_data(self, data: PlotData) -> None:
        """Update every source, range and label."""
        for name, columns in data.sources.items():
            self.sources[name].data = dict(columns)
        for axis_range, (start, end) in zip(self._ranges, data.limits, strict=True):
            axis_range.update(start=start, end=end, reset_start=start, reset_end=end)
        for plot in self.posteriors:
            plot.xaxis.ticker.ticks = _choose_log_ticks(*data.limits[0])
            plot.yaxis.axis_label = f"{QUANTITY_LABELS[data.quantity]} (mag)"
        for plot, line in zip(self.marginals, self._truth_lines, strict=True):
            plot.xaxis.axis_label = _MARGINAL_LABELS[data.marginal]
            line.location = data.marginal_truth
        for system, plot in zip(SYSTEMS, self.diagrams, strict=True):
            lines = [data.sources[f"{system} {name}"] for name in ("dwarfs", "reddening")]
            for name, axis_range in (("x", plot.x_range), ("y", plot.y_range)):
                values = np.hstack([line[name] for line in lines])
                axis_range.start, axis_range.end = compute_limits(values, 0.15, 0)

    def _add_source(self, name: str, *extra_columns: str) -> dict[str, Any]:
        self.sources[name] = create_source("x", "y", *extra_columns, name=f"single {name}")
        return {"source": self.sources[name]}

    def _create_posterior_plot(self, system: str) -> Plot:
        plot = create_plot(
            "Distance (pc)",
            "",
            240,
            tools=DEFAULT_TOOLS,
            toolbar_inner=True,
            title=f"{system}: {' '.join(map(format_band, SYSTEMS[system]))}",
            name=f"single {system} posterior plot",
            styles=_POSTERIOR_STYLES,
            x_axis_type="log",
            x_range=self._ranges[0],
            y_range=self._ranges[1],
        )
        plot.xaxis.update(ticker=FixedTicker(), formatter=BasicTickFormatter(use_scientific=False))
        plot.line("x", "y", color=style.GREY, line_width=1.5, **self._add_source(f"{system} known"))
        lines: dict[str, Any] = {"line_color": "colour", "line_dash": "dash"}
        outer, inner = (self._add_source(f"{system} {n}", "colour", "dash") for n in (95, 68))
        plot.multi_line("x", "y", line_width=1.3, **lines, **outer)
        plot.patches("x", "y", fill_color="colour", fill_alpha=0.25, line_color=None, **inner)
        plot.multi_line("x", "y", line_width=2.5, **lines, **inner)
        plot.scatter("x", "y", **_STAR_MARKER, **self._add_source(f"{system} truth"))
        return plot

    def _create_marginal_plot(self, system: str) -> Plot:
        plot = create_plot(
            _MARGINAL_LABELS["teff"],
            "Relative probability",
            200,
            title=system,
            name=f"single {system} marginal plot",
            styles=_DETAIL_STYLES,
            x_range=self._ranges[2],
            y_range=(0, 1.05),
        )
        plot.yaxis.ticker = [0, 0.5, 1]
        source = self._add_source(f"{system} marginal", "colour", "dash")
        plot.patches("x", "y", color="colour", fill_alpha=0.12, line_color=None, **source)
        plot.multi_line("x", "y", color="colour", line_dash="dash", line_width=2, **source)
        self._truth_lines.append(Span(dimension="height", line_color="black", line_width=1.5))
        plot.add_layout(self._truth_lines[-1])
        return plot

    def _create_colour_plot(self, system: str) -> Plot:
        x_label, y_label = (
            f"{format_colour(*pair)} (mag)" for pair in _get_diagram_colours(system)
        )
        plot = create_plot(
            x_label,
            y_label,
            200,
            title=system,
            name=f"single {system} colour plot",
            styles=_DETAIL_STYLES,
        )
        dwarfs = self._add_source(f"{system} dwarfs", "label")
        reddening = self._add_source(f"{system} reddening")
        for source, colour in ((dwarfs, style.GREY), (reddening, style.ORANGE)):
            plot.line("x", "y", color=colour, line_width=2.5, **source)
            plot.scatter("x", "y", color=colour, size=6, **source)
        text: dict[str, Any] = {"text_font_size": "12px", "text_color": "#444444"}
        plot.text("x", "y", "label", text_align="right", x_offset=-4, y_offset=-2, **text, **dwarfs)
        plot.multi_line(
            "x", "y", color="black", line_width=1.5, **self._add_source(f"{system} errors")
        )
        plot.scatter("x", "y", **_STAR_MARKER, **self._add_source(f"{system} star"))
        return plot
