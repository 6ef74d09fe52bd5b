"""Bokeh helpers shared by the plots."""

from typing import Any

import astropy.units as u
import numpy as np
import panel as pn
from bokeh.models import ColorMapper, ColumnDataSource, Range1d
from bokeh.models.annotations import ColorBar, Legend
from bokeh.models.renderers import GlyphRenderer
from bokeh.plotting import figure
from numpy.typing import ArrayLike

from hmead.extinction.profile import ExtinctionProfile

from .style import AXIS_COLOUR, BORDER_COLOUR, SURFACE_COLOUR, TEXT_COLOUR

# Bokeh's stubs do not describe the attributes that broadcast, such as `plot.xaxis.ticker`.
type Plot = Any

# On a short screen it leaves room for the density plot, and on a tall one for the diagrams too.
MAIN_PLOT_HEIGHT = (
    "clamp(260px, max(min(100vh - 330px, 420px, 80vw), min(100vh - 590px, 40vw)), 800px)"
)
DEFAULT_TOOLS = "pan,wheel_zoom,reset,save"
DISTANCE_LABEL = "Distance (kpc)"
DEFAULT_DISTANCE_LIMIT_KPC = 8.0
MAX_DISTANCE_KPC = 100.0


def create_plot(
    x_label: str, y_label: str, height: int, small: bool = True, **options: Any
) -> Plot:
    """Create a full-width figure whose ranges change only through `AutoRange` or the tools.

    A CSS height in `styles` overrides `height`, which should be its minimum.
    """
    if "styles" in options:  # a column's flex basis would otherwise override the height
        options["styles"] = options["styles"] | {"flex": "none"}
    defaults: dict[str, Any] = {
        "x_range": Range1d(start=0, end=1),
        "y_range": Range1d(start=0, end=1),
        "sizing_mode": "stretch_width",
        "tools": "",
        "toolbar_location": "above" if "tools" in options else None,
    }
    plot = figure(x_axis_label=x_label, y_axis_label=y_label, height=height, **defaults | options)
    plot.toolbar.update(logo=None, autohide=True)
    return apply_plot_style(plot, small)


def apply_plot_style(plot: Plot, small: bool = True) -> Plot:
    """Apply the dashboard's colours and fonts to `plot`, and return it."""
    plot.update(border_fill_color=None, outline_line_color=BORDER_COLOUR)
    plot.grid.grid_line_color = "#F0F2F4"
    for axis in plot.axis:
        axis.update(
            axis_line_color=AXIS_COLOUR,
            major_tick_line_color=AXIS_COLOUR,
            minor_tick_line_color=None,
            major_tick_in=0,
            major_tick_out=4,
            axis_label_text_color=TEXT_COLOUR,
            axis_label_text_font_style="normal",
            axis_label_text_font_size="13px" if small else "15px",
            major_label_text_font_size="12px" if small else "14px",
        )
        if small:
            axis.axis_label_standoff, axis.ticker.desired_num_ticks = 3, 4
    if plot.title:
        plot.title.update(text_font_size="14px", text_color=TEXT_COLOUR)
    return plot


def create_plot_pane(plot: Plot) -> pn.pane.Bokeh:
    """Wrap `plot` in a pane, dropping the muted and unselected glyphs that only stars need."""
    for renderer in plot.renderers:
        renderer.muted_glyph = None
        if renderer.name != "dots":
            renderer.nonselection_glyph = None
    return pn.pane.Bokeh(plot, margin=0, sizing_mode=plot.sizing_mode)


def add_legend(plot: Plot, location: Any, side: str = "center", **options: Any) -> Legend:
    """Add a legend whose entries hide their glyphs when clicked."""
    legend = Legend(
        location=location,
        click_policy="hide",
        label_text_font_size="12px",
        label_text_color=TEXT_COLOUR,
        label_height=14,
        glyph_height=14,
        border_line_color=None,
        background_fill_alpha=0.85,
        margin=6,
        spacing=3,
        **options,
    )
    legend.update(padding=6)
    plot.add_layout(legend, side)
    return legend


def add_colour_bar(plot: Plot, mapper: ColorMapper, title: str = "") -> ColorBar:
    """Add a colour bar to the right of `plot`."""
    bar = ColorBar(color_mapper=mapper, title=title, width=12, padding=6)
    bar.update(title_text_font_style="normal", major_label_text_font_size="12px")
    plot.add_layout(bar, "right")
    return bar


def create_source(*column_names: str, name: str | None = None) -> Any:
    """Create an empty ColumnDataSource with these columns."""
    return ColumnDataSource({column: [] for column in column_names}, name=name)


def clear_sources(*sources: ColumnDataSource) -> None:
    """Remove every row, sending no update for a source that is already empty."""
    for source in sources:
        if any(len(column) for column in source.data.values()):
            source.data = {name: [] for name in source.data}


def make_step_columns(edges: ArrayLike, **values: ArrayLike) -> dict[str, np.ndarray]:
    """Return float32 columns, shape (2n,), that draw n values between n + 1 `edges` as steps."""
    repeated = {name: np.repeat(np.asarray(column, "f4"), 2) for name, column in values.items()}
    return {"x": np.repeat(np.asarray(edges, "f4"), 2)[1:-1], **repeated}


def to_kpc(distance: u.Quantity) -> np.ndarray:
    """Return `distance` as plain numbers in kpc."""
    return distance.to_value("kpc")


def compute_distance_limit(curve: ExtinctionProfile) -> float:
    """Return the upper limit of the distance axis for `curve`, in kpc."""
    if curve.reliable_range is None:
        return DEFAULT_DISTANCE_LIMIT_KPC
    return 1.1 * float(to_kpc(curve.reliable_range[1]))


def compute_limits(
    values: ArrayLike, margin: float = 0.08, tail: float = 0.003
) -> tuple[float, float]:
    """Return the `tail` and `1 - tail` quantiles of the finite values, widened by `margin`."""
    array = np.asarray(values, float)
    finite = array[np.isfinite(array)]
    low, high = np.quantile(finite, [tail, 1 - tail]) if len(finite) else (0, 1)
    padding = margin * (high - low) or 0.01
    return float(low - padding), float(high + padding)


class AutoRange:
    """Makes an axis follow the data, except while the visitor has zoomed or panned it."""

    def __init__(self, axis_range: Any) -> None:
        self._range, self._limits = axis_range, (axis_range.start, axis_range.end)

    def set_limits(
        self, start: float, end: float, force: bool = False, tolerance: float = 0.0
    ) -> None:
        """Set the limits. `force` overrides a zoom, and `tolerance`, a fraction of the span,
        is the smallest change that is applied."""
        start, end = float(start), float(end)
        if not np.isfinite(start + end) or start == end:
            return
        if not force and np.allclose((start, end), self._limits, 0, tolerance * abs(end - start)):
            return
        if force or np.allclose((self._range.start, self._range.end), self._limits):
            self._range.update(start=start, end=end)
        self._range.update(reset_start=start, reset_end=end)
        self._limits = start, end


class PriorDominatedOverlay:
    """Hatches the distances outside the reliable range, in any number of plots."""

    def __init__(self) -> None:
        self._source = create_source("x0", "x1")

    def add_to_plot(self, plot: Plot) -> GlyphRenderer:
        """Add the hatching to `plot`."""
        return plot.vstrip(
            x0="x0",
            x1="x1",
            source=self._source,
            fill_color=SURFACE_COLOUR,
            fill_alpha=0.6,
            line_color=None,
            hatch_pattern="/",
            hatch_color="#B8C1CA",
            hatch_alpha=0.6,
        )

    def draw_curve(self, curve: ExtinctionProfile | None) -> None:
        """Hatch outside the reliable range of `curve`, or nowhere if it is None."""
        data = {"x0": [], "x1": []} if curve is None else _get_unreliable_intervals(curve)
        if data != self._source.data:
            self._source.data = data


def _get_unreliable_intervals(curve: ExtinctionProfile) -> dict[str, list[float]]:
    """Return the starts, `x0`, and ends, `x1`, of the unreliable intervals in kpc."""
    near, far = (0, 0) if curve.reliable_range is None else to_kpc(curve.reliable_range).tolist()
    return {"x0": [0, far], "x1": [near, MAX_DISTANCE_KPC]}
