"""Choosing a sightline: on a map, from a list, simulated, uploaded or from the archives."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import panel as pn
import param
from bokeh.events import Tap
from bokeh.models import FixedTicker
from bokeh.palettes import interp_palette

from hmead.provenance.catalogue_source import (
    CatalogueSource,
    fetch_source,
    list_data_directory,
    load_sample_source,
)
from hmead.samples import samples
from hmead.surveys import REGISTRY
from hmead.utils.coordinates import wrap_longitude
from hmead.visualization.prior_previews import compute_dust_disc_image

from ..common import plots
from ..common.components import (
    STRETCH,
    STRETCH_SPACED,
    ReentrancyGuard,
    TabSwitcher,
    create_button,
    create_checkbox_group,
    create_flex_row,
    create_hint,
    create_html,
)
from ..common.fields import NumberField
from ..common.style import BLUE, BUTTON_CSS, COMPACT_BUTTON_CSS, TEXT_COLOUR
from .simulator import Simulator
from .store import Store
from .uploads import Uploads, UploadState
from .view import View

_MAP_HALF_WIDTH, _MAP_LATITUDE = 188, 12  # degrees
_MAP_HALF_HEIGHT = _MAP_LATITUDE + 1.5
_TAP_RADII = (14, 2.6)  # degrees in l and b within which a tap selects a sample
_DUST_COLOURS = ("#FFFFFF", "#FBF0DA", "#EFD3A0", "#D2A366", "#8F5F2E")


class SourcePicker(View):
    """The map of the Galactic plane and the four ways to load stars. `run` starts a fit."""

    target = param.String(label="Name or position")
    radius = param.Number(5.0, bounds=(0.1, 60), label="Radius (arcmin)")

    def __init__(
        self, store: Store, uploads: Uploads, data_directory: Path | None, run: Callable[[], Any]
    ) -> None:
        super().__init__(store)
        self._uploads, self._run, self._updating = uploads, run, ReentrancyGuard()
        self.simulator = Simulator(store)
        self._samples = list(map(load_sample_source, samples()))
        self._file_names = list(list_data_directory(data_directory)) if data_directory else []
        self._entries: dict[str, CatalogueSource | str] = {}
        self.source_list = pn.widgets.Select(label="Sightline", **STRETCH_SPACED)
        self.source_list.param.watch(store.tasks.guard_callback(self._open_entry), "value")
        factories: dict[str, Callable[[], Any]] = {
            "List": self._create_list_controls,
            "Simulate": self.simulator.create_controls,
            "Upload": lambda: uploads.layout,
            "Archives": self._create_archive_controls,
        }
        self.modes = TabSwitcher(factories, BUTTON_CSS, COMPACT_BUTTON_CSS)
        self.modes.buttons.margin = (6, 0, 2, 0)
        self.layout = pn.Column(self._create_map(), self.modes.buttons, self.modes.body, **STRETCH)
        uploads.param.watch(lambda _: self._draw_source(), "state")
        self._draw_source()

    def simulate(self, **changes: Any) -> None:
        """Show the simulator, and observe its scene with these changes."""
        self.modes.show_page("Simulate")
        self.simulator.simulate(**changes)

    def select_direction(self, l: float, b: float) -> None:
        """Handle a tap on the map at these map coordinates, in degrees."""
        if abs(l) > _MAP_HALF_WIDTH or abs(b) > _MAP_HALF_HEIGHT:
            return
        points, mode = _project_centres(self._samples), self.modes.buttons.value
        offsets = np.hypot((points["l"] - l) / _TAP_RADII[0], (points["b"] - b) / _TAP_RADII[1])
        if mode == "Archives":
            self.target = f"l={round(l % 360, 1)} b={round(b, 1)}"
            self._marker.data = {"l": [l], "b": [b]}
        elif offsets.min() < 1 and mode != "Simulate":
            self.modes.show_page("List")
            self.store.open_source(self._samples[offsets.argmin()])
        else:
            self.simulate(l=round(l % 360, 1), b=round(b, 1))

    def fetch_catalogue(self) -> None:
        """Download the cone that the Archives controls describe."""
        request = self.target, self.radius, list(self._archive_surveys.value)
        self.store.start_activity(
            "Fetching from VizieR",
            lambda cancelled: fetch_source(*request, cancel=cancelled),
            self.store.open_source,
        )

    @param.depends("store.source", "store.loaded_sources", "store.error_message", watch=True)
    def _draw_source(self) -> None:
        """List every available catalogue, and select the one on screen."""
        current, loaded = self.store.source, self.store.loaded_sources
        self._entries = {}
        for source in dict.fromkeys([*self._samples, *loaded, current]):
            name = source.query.get("file") or source.catalogue.name or "Unnamed field"
            if "sample" in source.query and source.scene is None:
                name += "" if "real" in name.lower() else " (real)"
            elif "sample" not in source.query and "file" not in source.query:
                name = (
                    name.replace("Simulated", "Your simulated", 1)
                    if source.scene
                    else f"{name} (loaded)"
                )
            names = (name, *(f"{name} {number}" for number in range(2, len(self._entries) + 3)))
            self._entries[next(name for name in names if name not in self._entries)] = source
        self._entries |= {name: name for name in self._file_names if name not in self._entries}
        label = next(name for name, entry in self._entries.items() if entry is current)
        if (
            self._uploads.state is not UploadState.IDLE
            and self.source_list.value in self._file_names
        ):
            label = self.source_list.value  # it is still being read
        with self._updating:
            self.source_list.param.update(options=list(self._entries), value=label)
        self._marker.data = _project_centres([current])

    def _open_entry(self) -> None:
        if self._updating:
            return
        entry = self._entries[self.source_list.value]
        if isinstance(entry, str):
            self._uploads.open_listed_file(entry)
        else:
            self.store.open_source(entry)

    def _fit_sample(self, source: CatalogueSource) -> None:
        self.store.open_source(source)
        if self.store.record is None:
            self._run()

    def _create_list_controls(self) -> pn.Column:
        buttons = [
            create_button(
                re.split(r",| \(| and ", source.catalogue.name)[0],
                self.store.tasks.guard_callback(self._fit_sample, source),
                COMPACT_BUTTON_CSS,
                sizing_mode=None,
                height=26,
                margin=0,
            )
            for source in self._samples
            if source.scene is None
        ]
        title = create_html("<small>Real:</small>", sizing_mode=None, margin=0, align="center")
        shortcuts = create_flex_row(title, *buttons, gap="3px", margin=(2, 0))
        return pn.Column(self.source_list, shortcuts, **STRETCH)

    def _create_archive_controls(self) -> pn.Column:
        tasks = self.store.tasks
        surveys = {entry.label: name for name, entry in REGISTRY.items() if entry.vizier_table}
        self._archive_surveys = create_checkbox_group(surveys, value=["iphas"], inline=True)
        return pn.Column(
            pn.widgets.TextInput.from_param(
                self.param.target, placeholder="NGC 7789, 72.0 +44.9 or l=160 b=0", **STRETCH_SPACED
            ),
            NumberField(self.param.radius),
            self._archive_surveys,
            create_button("Fetch", tasks.guard_callback(self.fetch_catalogue)),
            create_hint("From VizieR, with Gaia DR3 parallaxes. Only this needs the network."),
            **STRETCH,
        )

    def _create_map(self) -> pn.pane.Bokeh:
        plot = plots.create_plot(
            "Galactic l and b: tap a sightline", "", 120, name="galactic_plane"
        )
        plot.x_range.update(start=_MAP_HALF_WIDTH, end=-_MAP_HALF_WIDTH)
        plot.y_range.update(start=-_MAP_HALF_HEIGHT, end=_MAP_HALF_HEIGHT)
        plot.image(
            [np.log(compute_dust_disc_image(_MAP_LATITUDE)).astype("f4")],
            palette=interp_palette(_DUST_COLOURS, 64),
            x=-_MAP_HALF_WIDTH,
            y=-_MAP_HALF_HEIGHT,
            dw=2 * _MAP_HALF_WIDTH,
            dh=2 * _MAP_HALF_HEIGHT,
        )
        plot.scatter(
            *_project_centres(self._samples).values(), size=8, color=BLUE, line_color="white"
        )
        self._marker = plots.create_source("l", "b")
        ring = {"size": 14, "fill_color": None, "color": TEXT_COLOUR, "line_width": 2}
        plot.scatter("l", "b", source=self._marker, **ring)
        longitudes = [180, 90, 0, -90, -180]
        plot.xaxis.ticker = FixedTicker(ticks=longitudes)
        plot.xaxis.major_label_overrides = {l: f"{l % 360}°" for l in longitudes}
        plot.yaxis.ticker = FixedTicker(ticks=[-10, 0, 10])
        plot.yaxis.major_label_overrides = {-10: "−10°", 0: "0°", 10: "10°"}
        plot.axis.major_label_text_font_size, plot.axis.axis_label_text_font_size = "11px", "12px"
        plot.min_border_right, plot.grid.visible = 14, False
        guard = partial(self.store.tasks.guard_callback, self.select_direction)
        plot.on_event(Tap, lambda tap: guard(tap.x, tap.y)())
        return plots.create_plot_pane(plot)


def _project_centres(sources: list[CatalogueSource]) -> dict[str, np.ndarray]:
    """Return map coordinates. Sightlines far from the plane are drawn at the map's edge."""
    l, b = np.transpose([source.catalogue.centre for source in sources])
    return {"l": wrap_longitude(l, 1), "b": np.clip(b, 1 - _MAP_LATITUDE, _MAP_LATITUDE - 1)}
