"""The stars in linked diagrams."""

from itertools import combinations
from typing import Any

import numpy as np
import panel as pn
import param
from bokeh.models import LinearColorMapper
from bokeh.palettes import Viridis256

from hmead.surveys import format_band, format_colour
from hmead.visualization.diagrams import DiagramAxes, ModelLoci, compute_model_loci

from ..common import plots
from ..common.components import (
    STRETCH,
    ReentrancyGuard,
    create_flex_column,
    create_flex_row,
    create_html,
)
from ..common.formatting import QUANTITY_LABELS
from ..common.plots import AutoRange, compute_limits, create_source
from ..common.style import BLACK, MUTED_COLOUR, TEXT_COLOUR, VERMILLION
from .points import MAX_DRAWN_STARS, StarPoints
from .store import Store
from .view import View, redraw_on

_PALETTE = Viridis256[:236]  # without the yellows, which are faint on white
_DIAGRAM_COLUMNS = {
    "Colour–colour": ("colour", "second_colour"),
    "Colour–magnitude": ("colour", "magnitude"),
    "HR diagram": ("intrinsic_colour", "absolute_magnitude"),
    "Proper motion": ("pmra", "pmdec"),
    "Sky": ("l", "b"),
}
_ABSOLUTE_MAGNITUDE_LIMITS = (-5, 13)
_AXIS_PARAMETERS = ("colour", "second_colour", "magnitude")
_PHONE_CSS = "@media (max-width: 599px) { :host { flex-basis: 100% !important; } }"
_TRACK_STRIDE = 4
_MOTION_QUANTILE = 0.05  # proper motions have long tails


class DiagramsView(View):
    """Colour–colour, colour–magnitude, HR and sky plots, coloured by extinction."""

    colour: param.Selector[Any] = param.Selector()
    second_colour: param.Selector[Any] = param.Selector()
    magnitude: param.Selector[Any] = param.Selector()

    def __init__(self, store: Store, points: StarPoints) -> None:
        super().__init__(store)
        self._points, self._updating = points, ReentrancyGuard()
        self.colour_mapper = LinearColorMapper(palette=_PALETTE, low=0, high=1, nan_color="#6B7885")
        self._loci = create_source("colour", "second_colour", "absolute", "dash", name="loci")
        self._tracks, self._track_labels = (
            create_source("xs", "ys"),
            create_source("x", "y", "text"),
        )
        self._isochrones = create_source("xs", "ys", name="isochrones")
        self._axes_key: tuple = ()
        self._colour_limit, self._colour_quantity = 0.0, store.quantity
        self._plots = {title: self._create_diagram(title) for title in _DIAGRAM_COLUMNS}
        self._add_model_glyphs()
        self._plots["Sky"].update(
            sizing_mode="fixed", width=260, min_border_left=58, min_border_right=18
        )
        *panes, sky = map(plots.create_plot_pane, self._plots.values())
        self.key = create_html(margin=0)
        selectors = [
            pn.widgets.Select.from_param(self.param[name], width=118, margin=0)
            for name in _AXIS_PARAMETERS
        ]
        key = create_flex_column(self.key, basis=330, align="end")
        columns = [create_flex_column(pane, basis=175, stylesheets=[_PHONE_CSS]) for pane in panes]
        self._colour_column, *_, self._motion_column = columns
        self.layout = pn.Column(
            create_flex_row(*columns, sky, gap="0"),
            create_flex_row(*selectors, key, gap="6px 12px", margin=(10, 0, 0, 0)),
            **STRETCH,
        )
        self._draw_diagrams()
        self._draw_isochrones()

    def _create_diagram(self, title: str) -> plots.Plot:
        tools = "pan,wheel_zoom,lasso_select,reset,save"
        plot = plots.create_plot("", "", 270, tools=tools, title=title)
        plot.update(toolbar_inner=True, min_border_right=14)
        style: dict[str, Any] = {
            "fill_color": {"field": "A", "transform": self.colour_mapper},
            "fill_alpha": 0.7,
        }
        self._points.add_to_plot(plot, *_DIAGRAM_COLUMNS[title], size=3, **style)
        return plot

    def _add_model_glyphs(self) -> None:
        style = {"source": self._loci, "color": TEXT_COLOUR, "line_width": 1.5, "line_dash": "dash"}
        self._plots["HR diagram"].multi_line("colour", "absolute", **style)
        self._plots["Colour–magnitude"].multi_line(
            "xs", "ys", source=self._isochrones, color=BLACK, line_width=1.5
        )
        plot = self._plots["Colour–colour"]
        plot.multi_line("colour", "second_colour", **style)
        plot.multi_line("xs", "ys", source=self._tracks, color=VERMILLION)
        labels = plot.text("x", "y", "text", source=self._track_labels, color="#A84A00")
        labels.glyph.update(
            text_font_size="11px",
            anchor="bottom_right",
            padding=1,
            background_fill_color="white",
            background_fill_alpha=0.8,
        )

    @redraw_on("source", "axes", "frame", "quantity", "settings")
    def _draw_diagrams(self) -> None:
        store = self.store
        if (key := (store.source, store.axes, store.settings.models)) != self._axes_key:
            self._axes_key = key
            self._draw_axes()
            store.tasks.start_task("loci", self._compute_loci)
        A = self._points.source.data["A"]
        limit = compute_limits(A, 0, 0.02)[1] if np.isfinite(A).any() else 0.0
        is_similar = np.isclose(limit, self._colour_limit, rtol=0.2)  # so a run does not flicker
        if not is_similar or store.quantity != self._colour_quantity:
            self._colour_limit, self._colour_quantity = limit, store.quantity
            self.colour_mapper.high = limit or 1
            self._draw_key()

    @redraw_on("axes", "record")
    def _draw_isochrones(self) -> None:
        fit, axes, tables = self.store.fit, self.store.axes, []
        if fit and len(fit.clusters) and {*axes.x, axes.magnitude} <= set(fit.isochrones.colnames):
            tables = list(fit.isochrones.group_by("cluster_index").groups)
        if tables or self._isochrones.data["xs"]:
            self._isochrones.data = {
                "xs": [(table[axes.x[0]] - table[axes.x[1]]).value for table in tables],
                "ys": [table[axes.magnitude].value for table in tables],
            }
            self._draw_key()

    def _draw_key(self) -> None:
        sentences = ["Solid: dwarfs. Dashed: giants."]
        if self._colour_column.visible:
            sentences.append("Orange: reddening lines.")
        if self._isochrones.data["xs"]:
            sentences.append("Magenta: cluster members, with their isochrone in black.")
        if self._colour_limit:
            ramp = f"linear-gradient(to right, {', '.join(_PALETTE[::47])})"
            bar = f'<span style="display:inline-block;width:90px;height:9px;background:{ramp}">'
            label = QUANTITY_LABELS[self.store.quantity]
            sentences.insert(0, f"{label}: 0 {bar}</span> {self._colour_limit:.1f} mag.")
        else:
            sentences.append("The HR diagram is drawn during a fit.")
        if (count := self.store.source.catalogue.usable.sum()) > MAX_DRAWN_STARS:
            sentences.append(f"A random {MAX_DRAWN_STARS:,} of the {count:,} stars are drawn.")
        sentences.append("The lasso selects stars in every plot.")
        self.key.object = f'<span style="color:{MUTED_COLOUR}">{" ".join(sentences)}</span>'

    def _draw_axes(self) -> None:
        axes, bands = self.store.axes, self.store.source.catalogue.bands
        with_survey = len(set(map(format_band, bands))) < len(bands)
        pairs = dict.fromkeys([axes.x, axes.y, *combinations(bands, 2)])
        colours = {format_colour(*pair, with_survey): pair for pair in pairs}
        magnitudes = {format_band(band, with_survey): band for band in bands}
        with self._updating:
            for name, choices, value in zip(
                _AXIS_PARAMETERS, (colours, colours, magnitudes), axes, strict=True
            ):
                self.param[name].objects = choices
                setattr(self, name, value)
        x, y = (format_colour(*pair, with_survey) for pair in (axes.x, axes.y))
        magnitude = format_band(axes.magnitude, with_survey)
        labels = {
            "colour": f"{x} (mag)",
            "second_colour": f"{y} (mag)",
            "magnitude": f"{magnitude} (mag)",
            "intrinsic_colour": f"({x})₀ (mag)",
            "absolute_magnitude": f"Absolute {magnitude} (mag)",
            "l": "l (degrees)",
            "b": "b (degrees)",
            "pmra": "μα cos δ (mas/yr)",
            "pmdec": "μδ (mas/yr)",
        }
        self._colour_column.visible = axes.x != axes.y
        self._motion_column.visible = bool(np.isfinite(self._points.source.data["pmra"]).any())
        for title, names in _DIAGRAM_COLUMNS.items():
            plot = self._plots[title]
            plot.xaxis.axis_label, plot.yaxis.axis_label = (labels[name] for name in names)
            for name, axis_range in zip(names, (plot.x_range, plot.y_range), strict=True):
                limits: tuple[float, ...] = compute_limits(self._points.source.data[name])
                if name == "absolute_magnitude":
                    limits = _ABSOLUTE_MAGNITUDE_LIMITS
                elif name.startswith("pm"):
                    limits = compute_limits(self._points.source.data[name], 0.3, _MOTION_QUANTILE)
                start, end = limits[::-1] if name.endswith("magnitude") else limits
                AutoRange(axis_range).set_limits(start, end)
        self._equalise_sky_scales()
        plots.clear_sources(self._loci, self._tracks, self._track_labels)
        self._draw_key()

    def _equalise_sky_scales(self) -> None:
        sky, data = self._plots["Sky"], self._points.source.data
        l_limits, b_limits = compute_limits(data["l"]), compute_limits(data["b"])
        l, b = float(np.mean(l_limits)), float(np.mean(b_limits))
        cos_b = max(np.cos(np.radians(b)), 0.01)
        half_size = max(np.ptp(l_limits) * cos_b, np.ptp(b_limits)) / 2
        AutoRange(sky.x_range).set_limits(l + half_size / cos_b, l - half_size / cos_b)
        AutoRange(sky.y_range).set_limits(b - half_size, b + half_size)
        sky.xaxis.ticker.desired_num_ticks = 3

    @param.depends(*_AXIS_PARAMETERS, watch=True)
    def _set_axes(self) -> None:
        if not self._updating:
            self.store.axes = DiagramAxes(self.colour, self.second_colour, self.magnitude)

    async def _compute_loci(self) -> None:
        store = self.store
        bands, models = store.source.catalogue.bands, store.settings.models
        if all(map(models.has_band, bands)):
            loci = await store.tasks.run_in_thread(compute_model_loci, models, bands)
            await store.tasks.update_page(self._draw_loci, loci, bands)

    def _draw_loci(self, loci: ModelLoci, bands: tuple[str, ...]) -> None:
        axes, stars = self.store.axes, self._points.source.data
        if bands != self.store.source.catalogue.bands:
            return

        def get_colours(curves: list[np.ndarray], pair: tuple[str, str]) -> list[np.ndarray]:
            blue, red = map(bands.index, pair)
            return [magnitudes[:, blue] - magnitudes[:, red] for magnitudes in curves]

        sequences = [loci.dwarfs, loci.giants]
        x, y = get_colours(sequences, axes.x), get_colours(sequences, axes.y)
        absolute = [sequence[:, bands.index(axes.magnitude)].copy() for sequence in sequences]
        dashes = ["solid", "dashed"]
        self._loci.data = {"colour": x, "second_colour": y, "absolute": absolute, "dash": dashes}
        tracks = [track[::_TRACK_STRIDE] for track in loci.tracks.values()]
        xs, ys = get_colours(tracks, axes.x), get_colours(tracks, axes.y)
        self._tracks.data = {"xs": xs, "ys": ys}
        starts = {"x": [line[0] for line in xs], "y": [line[0] for line in ys]}
        self._track_labels.data = starts | {"text": [name[:2] for name in loci.tracks]}
        plot = self._plots["Colour–colour"]
        for axis_range, name, values in [
            (plot.x_range, "colour", starts["x"]),
            (plot.y_range, "second_colour", starts["y"]),
        ]:
            ends = [*compute_limits(stars[name], 0), *values]
            AutoRange(axis_range).set_limits(*compute_limits(ends, 0.12, 0))
        bright_dwarfs = x[0][absolute[0] < 12]
        AutoRange(self._plots["HR diagram"].x_range).set_limits(
            *compute_limits(bright_dwarfs, 0.15, 0)
        )
