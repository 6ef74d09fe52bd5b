"""The Map tab: the sky at a distance, a face-on view of the dust, and any one sightline."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
import panel as pn
import param
from bokeh import events

from hmead.errors import HmeadError
from hmead.extinction.quantities import QUANTITIES
from hmead.maps import projections
from hmead.maps.dust_map import DustMap
from hmead.maps.example import EXAMPLE_FIELD, example_map
from hmead.maps.pixels import pixel_to_galactic
from hmead.maps.projections import FaceOnProjection
from hmead.utils.coordinates import format_galactic, wrap_longitude

from ..common.components import (
    STRETCH,
    STRETCH_SPACED,
    create_button,
    create_collapsible,
    create_flex_column,
    create_flex_row,
    create_heading,
    create_hint,
    create_html,
    create_segmented_control,
)
from ..common.debounce import DebouncedTask
from ..common.fields import TextField
from ..common.formatting import QUANTITY_LABELS, QUANTITY_OPTIONS, format_notice
from ..common.plots import create_plot_pane, to_kpc
from ..common.session_tasks import SessionTasks, load_extensions
from ..common.sidebar import create_sidebar_layout
from ..common.targets import TargetsPanel
from . import captions
from .discovery import EXAMPLE_NAME, find_maps, load_cached_map, load_sightline
from .plots import SightlinePlot, create_face_on_plot, create_sky_plot

CUMULATIVE, DENSITY = "Cumulative", "Density"
_PYTHON_MAP_NAME = "Your map"
_PIXEL_OUTLINE = np.array([[0.0, 1, 1, 0, 0], [0, 0, 1, 1, 0]])
_EXAMPLE_CLOUDS = ", ".join(f"{cloud.distance / 1000:g}" for cloud in EXAMPLE_FIELD.clouds or ())


class MapTab(pn.viewable.Viewer):
    """Shows the simulated example, the maps in a directory, or a map passed to `open`.

    Parameters
    ----------
    data_folder : path, optional
        A directory whose maps are listed.
    on_open : callable, optional
        Receives the selected sightline's fit, or its stars if the map kept no fits.

    Attributes
    ----------
    dust_map : DustMap
        The map on screen.
    targets : TargetsPanel or None
        Dereddens an uploaded table with `dust_map`. None until its section is expanded.
    """

    distance = param.Number(2.0, bounds=(0, None), label="Distance (kpc)")
    layer: param.Selector[Any] = param.Selector(objects=[CUMULATIVE, DENSITY])
    quantity: param.Selector[Any] = param.Selector(objects=QUANTITY_OPTIONS)
    sightline = param.Integer(0, bounds=(0, None), doc="The selected row of the map's sightlines")

    def __init__(
        self,
        data_folder: str | PathLike[str] | None = None,
        on_open: Callable[[Any], Any] | None = None,
        **params: Any,
    ) -> None:
        super().__init__(**params)
        load_extensions()
        paths = find_maps(Path(data_folder).expanduser()) if data_folder else {}
        self._loaders: dict[str, Callable[[], DustMap]] = {EXAMPLE_NAME: example_map}
        self._loaders |= {name: partial(load_cached_map, path) for name, path in paths.items()}
        self._shown_name, self._pending_values = EXAMPLE_NAME, dict[str, Any]()
        self.targets: TargetsPanel | None = None
        self.sky, self.face_on, self.profile = (
            create_sky_plot(),
            create_face_on_plot(),
            SightlinePlot(),
        )
        self._tasks = tasks = SessionTasks(self._show_error)
        self._loading = DebouncedTask(tasks, self._show_map, self._show_load_error)
        self._projecting = DebouncedTask(tasks, self._show_projection, self._show_error)
        self._opening = DebouncedTask(tasks, on_open or (lambda _: None), self._show_error)
        views = self._create_views(can_open=on_open is not None)
        tasks.root = self._layout = create_sidebar_layout(self._create_controls(), views)
        self._show_map(_load_and_project(EXAMPLE_NAME, example_map))
        self.sky.figure.on_event(events.Tap, lambda tap: self.choose(tap.x, tap.y))
        self.sky.figure.on_event(events.RangesUpdate, self._resample_sky)
        self.face_on.figure.on_event(events.Tap, self._select_face_on_point)

    def __panel__(self) -> pn.Row:
        return self._layout

    def open(self, dust_map: DustMap) -> MapTab:
        """Show a map from `hmead.make_map` or `hmead.load_map`, and return this tab."""
        if not isinstance(dust_map, DustMap):
            raise HmeadError(f"dust_map must be a DustMap, not {type(dust_map).__name__}.")
        self._loaders[_PYTHON_MAP_NAME] = lambda: dust_map
        self._map_selector.param.update(options=list(self._loaders), value=_PYTHON_MAP_NAME)
        if self.dust_map is not dust_map:
            self._request_map()
        return self

    def choose(self, l: float, b: float) -> None:
        """Select the sightline that contains this Galactic direction, in degrees."""
        self._tasks.guard_callback(self._select_direction, l, b)()

    def open_sightline(self, *_: object) -> None:
        """Pass the selected sightline to `on_open`."""
        self._opening.submit(partial(load_sightline, self.dust_map, self.sightline))

    def get_state(self) -> dict[str, Any]:
        """Return the values that `restore_state` needs."""
        values = {name: getattr(self, name) for name in ("distance", "layer", "sightline")}
        return {"map": self._shown_name, "values": values}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Return to a state from `get_state`."""
        if state["map"] == self._shown_name:
            self.param.update(state["values"])
        elif state["map"] in self._loaders:
            self._pending_values, self._map_selector.value = state["values"], state["map"]

    def _create_controls(self) -> list[Any]:
        widgets = pn.widgets
        self._map_selector = widgets.Select(
            label="Map", options=list(self._loaders), **STRETCH_SPACED
        )
        self._map_selector.param.watch(self._on_map_selected, "value")
        self._example_hint = create_hint(f"Slide to find its clouds, at {_EXAMPLE_CLOUDS} kpc.")
        self._distance_slider = widgets.FloatSlider.from_param(
            self.param.distance,
            start=0.1,
            end=10,
            step=0.02,
            format="0.00",
            css_classes=["map-distance"],
            **STRETCH_SPACED,
        )
        self._latitude_slider = widgets.RangeSlider(
            label="Averaged over b (deg)", format="0.0[0]", **STRETCH_SPACED
        )
        self._radius_slider = widgets.FloatSlider(
            label="Out to (kpc)",
            start=0.2,
            end=10,
            value=5,
            step=0.1,
            format="0.0",
            **STRETCH_SPACED,
        )
        for slider in (self._latitude_slider, self._radius_slider):
            slider.param.watch(self._request_projection, "value_throttled")
        self._direction = TextField("l and b (deg)", self._parse_direction, "Or tap either image.")
        return [
            self._map_selector,
            self._example_hint,
            create_segmented_control(self.param.quantity),
            create_heading("Sky"),
            self._distance_slider,
            create_segmented_control(self.param.layer),
            create_hint("Striped pixels are prior-dominated at this distance."),
            create_heading("Face-on"),
            self._radius_slider,
            self._latitude_slider,
            create_hint("Prior-dominated distances are left blank."),
            create_heading("Sightline"),
            self._direction,
        ]

    def _create_views(self, can_open: bool) -> list[Any]:
        figures = {"sky": self.sky, "face-on": self.face_on, "profile": self.profile}
        sky, face_on, profile = (
            pn.Column(create_plot_pane(plot.figure), css_classes=[f"map-{name}"], **STRETCH)  # type: ignore[attr-defined]
            for name, plot in figures.items()
        )
        self._title, self._error = create_html(margin=(10, 0, 4, 0)), create_html(margin=0)
        self._summary = create_html(margin=(10, 0, 4, 0))
        open_button = create_button(
            "Open this sightline", self.open_sightline, color="primary", visible=can_open
        )
        images = create_flex_column(sky, face_on, basis=440, grow=5)
        sightline = create_flex_column(profile, self._summary, open_button, basis=290, grow=2)
        return [
            self._title,
            self._error,
            create_flex_row(images, sightline, gap="8px 18px"),
            create_collapsible("Targets: deredden your objects", self._create_targets),
        ]

    def _create_targets(self) -> list[TargetsPanel]:
        self.targets = TargetsPanel(self._tasks, self._show_error)
        self._update_targets()
        return [self.targets]

    @param.depends("quantity", watch=True)
    def _update_targets(self) -> None:
        if self.targets:
            self.targets.set_extinction_model(self.dust_map, self.quantity)

    def _on_map_selected(self, event: param.parameterized.Event) -> None:
        if event.new != self._shown_name:
            self._request_map()

    def _request_map(self) -> None:
        name, self._title.object = self._map_selector.value, "Opening the map…"
        self._loading.submit(partial(_load_and_project, name, self._loaders[name]))

    def _show_error(self, message: str) -> None:
        self._error.object = format_notice(message, alert=True)

    def _show_load_error(self, message: str) -> None:
        self._map_selector.value = self._shown_name
        self._title.object = captions.format_map_title(self.dust_map)
        self._show_error(message)

    def _show_map(self, result: tuple[str, DustMap, FaceOnProjection]) -> None:
        self._shown_name, dust_map, projection = result
        self.dust_map, self._projection = dust_map, projection
        self._footprint = self._sky_box = projections.compute_footprint(dust_map)
        self._sky_indices = projections.compute_sky_indices(dust_map, self._footprint)
        self._max_distance = float(to_kpc(projections.compute_reliable_distance(dust_map)))
        indices, distances = projections.choose_sample_grid(dust_map)
        samples = {
            CUMULATIVE: dust_map.query_sightlines(indices, distances[-1]).value.value,
            DENSITY: projections.compute_dust_density(dust_map, indices, distances),
        }
        self._colour_limits = {k: projections.compute_colour_limit(v) for k, v in samples.items()}
        self.sky.set_extent(self._footprint, "Galactic longitude l (deg)", "Latitude b (deg)")
        self._title.object = captions.format_map_title(dust_map)
        self._example_hint.visible = dust_map is example_map()
        low, high = self._footprint[2:]
        self._latitude_slider.param.update(
            start=low, end=high, step=(high - low) / 40, value=(low, high)
        )
        self._distance_slider.end = end = max(round(self._max_distance, 1), 0.3)
        self._radius_slider.param.update(end=end, value=round(projection.radius, 1))
        central = self._sky_indices[tuple(size // 2 for size in self._sky_indices.shape)]
        sightline = int(central if central >= 0 else dust_map.sightlines["n_used"].argmax())
        values = {"distance": min(self.distance, end), "sightline": sightline}
        self.param.update(values | self._pending_values)
        self._pending_values = {}
        self._show_projection((dust_map, projection))
        self._draw_sky()
        self._draw_sightline()
        self._update_targets()

    def _request_projection(self, _: object) -> None:
        dust_map, latitudes = self.dust_map, self._latitude_slider.value
        radius = self._radius_slider.value * u.kpc
        self._projecting.submit(
            lambda: (dust_map, projections.project_face_on(dust_map, latitudes, radius))
        )

    def _show_projection(self, result: tuple[DustMap, FaceOnProjection]) -> None:
        dust_map, projection = result
        if dust_map is self.dust_map:
            self._projection = projection
            self.face_on.set_extent(projection.box, *projection.labels)
            self._draw_face_on()
            self._draw_selection()

    def _format_plot_title(self, title: str) -> str:
        return f"{title} (simulated)" if self.dust_map.meta["simulated"] else title

    @param.depends("quantity", watch=True)
    def _draw_face_on(self) -> None:
        image = QUANTITIES[self.quantity] * self._projection.density
        self.face_on.draw_image(
            image,
            self._projection.box,
            projections.compute_colour_limit(image),
            unit=f"{QUANTITY_LABELS[self.quantity]} per kpc",
            title=self._format_plot_title("Dust density, face-on"),
        )

    @param.depends("distance", "layer", "quantity", watch=True)
    def _draw_sky(self) -> None:
        dust_map, distance, indices = (
            self.dust_map,
            self.distance * u.kpc,
            np.arange(len(self.dust_map)),
        )
        scale, label = QUANTITIES[self.quantity], QUANTITY_LABELS[self.quantity]
        estimate = dust_map.query_sightlines(indices, distance)
        values, unit = estimate.value.value, f"{label} (mag)"
        title = f"Extinction to {self.distance:.2f} kpc"
        if self.layer == DENSITY:
            values = projections.compute_dust_density(dust_map, indices, distance)
            near, far = self.distance * projections.SLAB_FACTOR ** np.array([-1, 1])
            unit, title = f"{label} per kpc", f"Dust at {near:.2f}–{far:.2f} kpc"
        self.sky.draw_image(
            projections.render_sky_image(scale * values, estimate.reliable, self._sky_indices),
            self._sky_box,
            scale * self._colour_limits[self.layer],
            unit=unit,
            title=self._format_plot_title(title),
        )
        self._tasks.push_notebook()

    @param.depends("sightline", "quantity", watch=True)
    def _draw_sightline(self) -> None:
        dust_map, max_distance, truth = self.dust_map, 1.1 * self._max_distance, None
        row = dust_map.sightlines[self.sightline]
        l, b = pixel_to_galactic(row["nside"], row["pixel"], *_PIXEL_OUTLINE)
        self.sky.markers.data = {"x": [wrap_longitude(l, sum(self._footprint[:2]) / 2)], "y": [b]}
        if dust_map is example_map():
            distance = np.linspace(0, max_distance, 500) * u.kpc
            A = EXAMPLE_FIELD.get_scene(row["pixel"]).mean_extinction(distance)
            truth = np.array([distance.value, QUANTITIES[self.quantity] * A.value])
        profile = dust_map.profile(self.sightline, self.quantity)
        self.profile.draw_profile(profile, truth, max_distance)
        self.profile.figure.yaxis.axis_label = f"{QUANTITY_LABELS[self.quantity]} (mag)"
        self.profile.figure.title.text = captions.format_direction(dust_map, self.sightline)
        self._direction.show_text(f"{row['l'].value:.3f} {row['b'].value:+.3f}")
        self._tasks.push_notebook()

    @param.depends("distance", "sightline", "quantity", watch=True)
    def _draw_selection(self) -> None:
        dust_map, projection = self.dust_map, self._projection
        l = dust_map.sightlines["l"][self.sightline].value
        arc = projection.to_cartesian(np.linspace(*self._footprint[:2], 200), self.distance)
        ray = projection.to_cartesian(l, projection.radius * np.array([0, 1]))
        tip = projection.to_cartesian(l, projection.radius * np.array([0.985, 1.015]))
        self.face_on.guides.data = {"x": [arc[0], ray[0]], "y": [arc[1], ray[1]]}
        self.face_on.markers.data = {"x": [tip[0]], "y": [tip[1]]}
        self.profile.cursor.location, self._error.object = self.distance, ""
        self._summary.object = captions.format_sightline(
            dust_map, self.sightline, self.distance, self.quantity
        )
        self._tasks.push_notebook()

    def _resample_sky(self, event: Any) -> None:
        """Render only the visible region, so that a large map's finest pixels can be seen."""
        (left, right), (bottom, top) = sorted((event.x0, event.x1)), sorted((event.y0, event.y1))
        min_l, max_l, min_b, max_b = self._footprint
        box = max(left, min_l), min(right, max_l), max(bottom, min_b), min(top, max_b)
        if box != self._sky_box and box[0] < box[1] and box[2] < box[3]:
            self._sky_box = box
            self._sky_indices = projections.compute_sky_indices(self.dust_map, box)
            self._draw_sky()

    def _select_face_on_point(self, tap: Any) -> None:
        """Move to the tapped distance and longitude, at the current latitude."""
        distance = np.clip(np.hypot(tap.x, tap.y), 0.1, self._distance_slider.end)
        self.distance = round(float(distance), 2)
        b = self.dust_map.sightlines["b"][self.sightline].value
        self.choose(self._projection.longitude + np.degrees(np.arctan2(tap.y, tap.x)), b)

    def _select_direction(self, l: float, b: float) -> None:
        index = int(self.dust_map.find_sightline(l, b)) if abs(b) <= 90 and np.isfinite(l) else -1
        if index < 0:
            raise HmeadError(f"The map has no sightline at {format_galactic(l % 360, b)}.")
        self.sightline, self._error.object = index, ""

    def _parse_direction(self, text: str) -> None:
        try:
            l, b = map(float, text.replace("−", "-").replace(", ", " ").replace("°", "").split())
        except ValueError:
            raise HmeadError("Type l and b in degrees, like 135.2 -0.5.") from None
        self._select_direction(l, b)


def _load_and_project(
    name: str, load_map: Callable[[], DustMap]
) -> tuple[str, DustMap, FaceOnProjection]:
    return name, (dust_map := load_map()), projections.project_face_on(dust_map)
