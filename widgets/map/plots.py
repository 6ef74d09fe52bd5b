"""The Map tab's three plots. They are redrawn while a slider is dragged, so they use Bokeh."""

import numpy as np
from astropy.table import QTable
from bokeh.models import (
    BoxZoomTool,
    CustomJS,
    CustomJSTickFormatter,
    DataRange1d,
    HoverTool,
    LinearColorMapper,
)
from bokeh.models.annotations import Span
from bokeh.palettes import Magma256

from hmead.maps.projections import Box

from ..common import plots
from ..common.plots import DEFAULT_TOOLS, AutoRange, create_plot, create_source
from ..common.style import BLACK, BLUE, ORANGE, TEXT_COLOUR

_PALETTE = Magma256[::-1]  # dust is dark
_NO_DATA_COLOUR = "#D5DBE0"
_PLOT_STYLES = {"height": "clamp(280px, min(50vh - 72px, 32vw), 520px)"}


class ImagePlot:
    """An image on axes of equal scale, with a colour bar, guide lines and selection markers."""

    def __init__(self, name: str, flip_x: bool) -> None:
        self.image = create_source("image", "x", "y", "dw", "dh", name=f"map {name}")
        self.markers = create_source("x", "y", name=f"map {name} markers")
        self.guides = create_source("x", "y", name=f"map {name} guides")
        self._corners = create_source("x", "y")
        self._corners.data = {"x": [0, 1], "y": [0, 1]}
        self._mapper = LinearColorMapper(palette=_PALETTE, low=0, high=1, nan_color=(0, 0, 0, 0))
        x, y = (DataRange1d(range_padding=0.08, flipped=flip) for flip in (flip_x, False))
        plot = self.figure = create_plot(
            "",
            "",
            300,
            title=" ",
            name=f"map {name} plot",
            x_range=x,
            y_range=y,
            tools=DEFAULT_TOOLS,
            styles=_PLOT_STYLES,
        )
        plot.update(match_aspect=True, background_fill_color=_NO_DATA_COLOUR)
        plot.min_border_left = 64  # or wider tick labels, after a zoom, displace the title
        plot.grid.visible, plot.xaxis.ticker.desired_num_ticks = False, 7
        # The ranges follow these corners, because the image is resampled to follow the ranges.
        x.renderers = y.renderers = [plot.scatter("x", "y", alpha=0, source=self._corners)]
        self._corners.js_on_change("data", CustomJS(args={"plot": plot}, code="plot.reset.emit()"))
        image = plot.image(
            "image", "x", "y", "dw", "dh", color_mapper=self._mapper, source=self.image
        )
        plot.add_tools(BoxZoomTool(match_aspect=True))
        plot.add_tools(HoverTool(renderers=[image], tooltips="@image{0.00}", visible=False))
        plot.multi_line("x", "y", color=TEXT_COLOUR, line_dash=[4, 4], source=self.guides)
        for colour, width in (("white", 5), (BLUE, 2.5)):
            plot.multi_line("x", "y", color=colour, line_width=width, source=self.markers)
        self._colour_bar = plots.add_colour_bar(plot, self._mapper)

    def set_extent(self, box: Box, x_label: str, y_label: str) -> None:
        """Set the axes' labels and their limits, resetting the zoom if those change."""
        if (corners := {"x": list(box[:2]), "y": list(box[2:])}) != self._corners.data:
            self._corners.data = corners
        self.figure.xaxis.axis_label, self.figure.yaxis.axis_label = x_label, y_label

    def draw_image(
        self, image: np.ndarray, box: Box, colour_limit: float, unit: str, title: str
    ) -> None:
        """Draw a (y, x) image that covers `box`."""
        left, right, bottom, top = box
        extent = {"x": [left], "y": [bottom], "dw": [right - left], "dh": [top - bottom]}
        self.image.data = {"image": [image], **extent}
        self._mapper.high, self._colour_bar.title = colour_limit, unit
        self.figure.title.text = title


def create_sky_plot() -> ImagePlot:
    """Create a plot of Galactic longitude, increasing to the left, and latitude."""
    plot = ImagePlot("sky", flip_x=True)
    plot.figure.xaxis.formatter = CustomJSTickFormatter(
        code="return `${+((tick + 360) % 360).toFixed(4)}`"
    )
    return plot


def create_face_on_plot() -> ImagePlot:
    """Create a plot of the Galactic plane, with the Sun at the origin."""
    plot = ImagePlot("face-on", flip_x=False)
    plot.figure.scatter(
        [0], [0], marker="circle_dot", size=11, fill_color="white", color=TEXT_COLOUR
    )
    style = {"text_font_size": "12px", "text_align": "center", "text_color": TEXT_COLOUR}
    plot.figure.text([0], [0], text=["Sun"], y_offset=-8, **style)
    return plot


class SightlinePlot:
    """One sightline's extinction against distance."""

    def __init__(self) -> None:
        self._profile = create_source("x", "A", name="map profile")
        self._reliable = create_source("x", "A", "low", "high", "scatter_low", "scatter_high")
        self._truth = create_source("x", "A", name="map truth")
        plot = self.figure = create_plot(
            plots.DISTANCE_LABEL, "", 300, title=" ", tools=DEFAULT_TOOLS, styles=_PLOT_STYLES
        )
        self._x_range, self._y_range = AutoRange(plot.x_range), AutoRange(plot.y_range)
        reliable = {"source": self._reliable}
        scatter = plot.varea(
            "x", "scatter_low", "scatter_high", color=ORANGE, alpha=0.2, **reliable
        )
        interval = plot.varea("x", "low", "high", color=BLUE, alpha=0.3, **reliable)
        mean = plot.line("x", "A", color=BLUE, line_width=2.5, **reliable)
        whole = plot.line("x", "A", color=BLUE, line_dash=[2, 3], source=self._profile)
        truth = plot.line("x", "A", color=BLACK, line_dash=[7, 4], source=self._truth)
        self.cursor = Span(dimension="height", line_color=TEXT_COLOUR, line_dash=[4, 4])
        plot.add_layout(self.cursor)
        items = [
            ("mean, 68%", [interval, mean]),
            ("star-to-star scatter", [scatter]),
            ("prior-dominated", [whole]),
            ("truth (simulated)", [truth]),
        ]
        self._truth_item = plots.add_legend(plot, "bottom_right", items=items).items[-1]

    def draw_profile(self, profile: QTable, truth: np.ndarray | None, max_distance: float) -> None:
        """Draw to `max_distance` kpc. `truth` is (2, n): kpc, and the quantity of `profile`."""
        distance = plots.to_kpc(profile["distance"])
        A, low, high, sigma = (profile[name].value for name in ("A", "A_low", "A_high", "sigma_A"))
        self._profile.data = {"x": np.r_[0, distance], "A": np.r_[0, A]}
        columns = {"x": distance, "A": A, "low": low, "high": high}
        columns |= {"scatter_low": A - sigma, "scatter_high": A + sigma}
        self._reliable.data = {name: data[profile["reliable"]] for name, data in columns.items()}
        x, y = np.zeros((2, 0)) if truth is None else truth
        self._truth.data, self._truth_item.visible = {"x": x, "A": y}, truth is not None
        self._x_range.set_limits(0, max_distance)
        self._y_range.set_limits(
            0, 1.1 * np.interp(max_distance, distance, np.fmax(high, A + sigma))
        )
