"""The stars as points. Every plot shares one source, so a selection appears in all of them."""

from functools import partial
from typing import Any

import numpy as np
import param
from bokeh.core.property.descriptors import UnsetValueError
from bokeh.events import Tap
from bokeh.models.renderers import GlyphRenderer
from bokeh.models.tools import SelectTool

from hmead.utils.coordinates import wrap_longitude
from hmead.visualization.diagrams import compute_absolute_magnitude

from ..common.plots import Plot, create_source
from ..common.style import MEMBER_COLOUR, VERMILLION
from .store import Store, create_required_parameter

MAX_DRAWN_STARS = 4000
_ERROR_BAR_COUNT = 60  # more would hide the profile
_TAP_RADIUS_PIXELS = 24
_OBSERVED_COLUMNS = ("row", "l", "b", "colour", "second_colour", "magnitude", "pmra", "pmdec")
_INFERRED_COLUMNS = ("distance", "A", "intrinsic_colour", "absolute_magnitude")


class StarPoints(param.Parameterized):
    """Data sources for a random subset of the stars, their error bars and the selected star."""

    store: Store = create_required_parameter(Store)

    def __init__(self, store: Store) -> None:
        super().__init__(store=store)
        self.source = create_source(*_OBSERVED_COLUMNS, *_INFERRED_COLUMNS, name="stars")
        self.selected_star = create_source(*_OBSERVED_COLUMNS, *_INFERRED_COLUMNS, name="picked")
        self.members = create_source(*_OBSERVED_COLUMNS, *_INFERRED_COLUMNS, name="members")
        self.error_bars = create_source("x0", "y0", "x1", "y1")
        self.rows = np.zeros(0, int)
        self._observed_key: tuple = ()
        self._drawn_estimates: dict[str, np.ndarray] | None = None
        self._drawn_quantity = store.quantity
        self._drawn_row: int | None = None
        self._update_sources()
        self._update_members()
        self.source.selected.on_change("indices", lambda attr, old, new: self._set_selection(new))

    def add_to_plot(self, plot: Plot, x: str, y: str, **style: Any) -> GlyphRenderer:
        """Draw columns `x` and `y` in `plot`, ring the selected star, and select on a tap."""
        style = {"size": 3.5, "line_color": None, "nonselection_fill_alpha": 0.08} | style
        dots = plot.scatter(x, y, source=self.source, name="dots", **style)
        member_style = {"fill_color": MEMBER_COLOUR, "fill_alpha": 0.75, "line_color": None}
        plot.scatter(x, y, source=self.members, size=style["size"] + 0.5, **member_style)
        # The ring is on the overlay layer, so moving it repaints no stars.
        ring = {"size": 13, "fill_color": None, "source": self.selected_star, "level": "overlay"}
        plot.scatter(x, y, line_color=VERMILLION, line_width=2.5, **ring)
        plot.on_event(Tap, partial(self._select_nearest_star, plot, x, y))
        for tool in plot.tools:
            if isinstance(tool, SelectTool):
                tool.renderers = [dots]
        return dots

    @param.depends(
        *("store.source", "store.axes", "store.frame", "store.quantity", "store.selected_row"),
        watch=True,
    )
    def _update_sources(self) -> None:
        store = self.store
        estimates = store.frame.star_estimates if store.frame else None
        observed_key = store.source, store.axes
        if observed_key != self._observed_key:
            usable = np.flatnonzero(store.source.catalogue.usable)
            self.rows = np.random.default_rng(0).permutation(usable)[:MAX_DRAWN_STARS]
            indices = np.flatnonzero(np.isin(self.rows, store.selection)).tolist()
            self.source.data = self._get_observed(self.rows) | self._get_inferred(self.rows)
            self.source.selected.indices = indices
            self._update_error_bars()
        elif estimates is not self._drawn_estimates or store.quantity != self._drawn_quantity:
            self.source.data.update(self._get_inferred(self.rows))
            self._update_error_bars()
        elif store.selected_row == self._drawn_row:
            return
        self._observed_key, self._drawn_estimates = observed_key, estimates
        self._drawn_quantity, self._drawn_row = store.quantity, store.selected_row
        rows = np.array([] if store.selected_row is None else [store.selected_row], int)
        self.selected_star.data = self._get_observed(rows) | self._get_inferred(rows)

    @param.depends("store.source", "store.axes", "store.record", "store.quantity", watch=True)
    def _update_members(self) -> None:
        fit = self.store.fit
        rows = np.flatnonzero(fit.is_member if fit else [])[:MAX_DRAWN_STARS]
        if len(rows) or len(self.members.data["row"]):
            self.members.data = self._get_observed(rows) | self._get_inferred(rows)

    def _get_magnitudes(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        catalogue = self.store.source.catalogue
        return dict(zip(catalogue.bands, catalogue.mag[rows].T, strict=True))

    def _get_observed(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        catalogue, axes = self.store.source.catalogue, self.store.axes
        magnitudes = self._get_magnitudes(rows)
        l = wrap_longitude(catalogue.l[rows], catalogue.l[self.rows[0]] if len(self.rows) else 0)
        colours = [magnitudes[blue] - magnitudes[red] for blue, red in (axes.x, axes.y)]
        values = [rows.astype("i4"), l, catalogue.b[rows], *colours, magnitudes[axes.magnitude]]
        motion = catalogue.proper_motion
        values += [
            *(np.full((len(rows), 2), np.nan) if motion is None else motion[rows]).T.astype("f4")
        ]
        return dict(zip(_OBSERVED_COLUMNS, values, strict=True))

    def _get_inferred(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        frame, axes, magnitudes = self.store.frame, self.store.axes, self._get_magnitudes(rows)
        if frame is None:
            return {name: np.full(len(rows), np.nan, "f4") for name in _INFERRED_COLUMNS}
        distance, A = frame.star_estimates["distance"][rows], frame.star_estimates["A"][rows]
        blue, red, absolute = (
            compute_absolute_magnitude(magnitudes[band], band, distance, A, frame.settings.models)
            for band in (*axes.x, axes.magnitude)
        )
        values = np.array([distance / 1000, A * self.store.scale, blue - red, absolute], "f4")
        return dict(zip(_INFERRED_COLUMNS, values, strict=True))

    def _update_error_bars(self) -> None:
        frame, rows = self.store.frame, self.rows[:_ERROR_BAR_COUNT]
        columns = frame.convert_star_estimates(self.store.quantity) if frame else {}
        x, x_error, y, y_error = [values[rows] for values in columns.values()] or np.zeros((4, 0))
        ends = {
            "x0": np.r_[x - x_error, x] / 1000,
            "x1": np.r_[x + x_error, x] / 1000,
            "y0": np.r_[y, y - y_error],
            "y1": np.r_[y, y + y_error],
        }
        self.error_bars.data = {name: values.astype("f4") for name, values in ends.items()}

    def _set_selection(self, indices: list[int]) -> None:
        self.store.selection = self.rows[[i for i in indices if i < len(self.rows)]].tolist()

    def _select_nearest_star(self, plot: Plot, x: str, y: str, event: Tap) -> None:
        """Select by distance on screen, because the dots are too small to hit."""
        try:
            width, height = plot.inner_width, plot.inner_height
        except UnsetValueError:  # the browser has not reported them yet
            width = height = 300
        data, x_range, y_range = self.source.data, plot.x_range, plot.y_range
        pixel_distances = np.hypot(
            (data[x] - event.x) / (x_range.end - x_range.start) * width,
            (data[y] - event.y) / (y_range.end - y_range.start) * height,
        )
        if (pixel_distances < _TAP_RADIUS_PIXELS).any():
            self.store.selected_row = int(self.rows[np.nanargmin(pixel_distances)])
