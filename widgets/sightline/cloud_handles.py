"""Handles in the main plot that move and deepen simulated clouds."""

from collections.abc import Callable
from typing import Any

import numpy as np
from bokeh.models import CustomJS, PointDrawTool

from ..common import plots
from ..common.components import ReentrancyGuard
from ..common.style import BLACK
from .store import Store

CLOUD_DISTANCE_BOUNDS = (100, 10_000)  # pc
# BokehJS classifies a pointer held still for 300 ms as a press, and then ignores its movement.
_ALLOW_DRAG_AFTER_PRESS = """
Bokeh.index.find_one(cb_obj.origin).canvas_view.ui_event_bus.ui_gestures.phase = "transitional"
"""


class CloudHandles:
    """A draggable point above each cloud. `on_move` receives every (distance, depth)."""

    def __init__(
        self, store: Store, plot: plots.Plot, on_move: Callable[[list[tuple[float, float]]], Any]
    ) -> None:
        self._store, self._plot, self._on_move = store, plot, on_move
        self._updating = ReentrancyGuard()
        self._source = plots.create_source("x", "y", name="clouds")
        self._points = plot.scatter(
            "x",
            "y",
            source=self._source,
            marker="circle_cross",
            size=20,
            fill_color="white",
            line_color=BLACK,
            line_width=2,
            visible=False,
        )
        self._tool = PointDrawTool(
            renderers=[self._points], add=False, description="Move the clouds", visible=False
        )
        plot.add_tools(self._tool)
        plot.toolbar.active_tap = None
        self._source.on_change("data", lambda attr, old, new: self._report_move())
        plot.js_on_event("press", CustomJS(code=_ALLOW_DRAG_AFTER_PRESS))

    def set_enabled(self, is_enabled: bool) -> None:
        """Show the handles and make dragging move them, or else restore panning."""
        self._points.visible = self._tool.visible = is_enabled
        self._plot.toolbar.active_drag = self._tool if is_enabled else self._plot.tools[0]

    def draw_handles(self) -> None:
        """Put each handle at its cloud's distance and the true extinction just behind it."""
        scene, scale = self._store.source.scene, self._store.scale
        clouds = scene.clouds if scene else ()
        heights = [
            scale * (self._compute_foreground(index, cloud.distance) + cloud.depth)
            for index, cloud in enumerate(clouds)
        ]
        with self._updating:
            self._source.data = {"x": [cloud.distance / 1000 for cloud in clouds], "y": heights}

    def _compute_foreground(self, cloud_index: int, distance: float) -> float:
        """Return the true extinction at `distance` pc, excluding one cloud."""
        scene = self._store.source.scene
        assert scene is not None
        excluded = scene.clouds[cloud_index].extinction(np.array(distance))
        return float(scene.mean_extinction(distance).value - excluded)

    def _report_move(self) -> None:
        scene, data = self._store.source.scene, self._source.data
        if self._updating or scene is None or len(data["x"]) != len(scene.clouds):
            return
        distances = np.clip(1000 * np.array(data["x"]), *CLOUD_DISTANCE_BOUNDS)
        depths = [
            height / self._store.scale - self._compute_foreground(index, distances[index])
            for index, height in enumerate(data["y"])
        ]
        self._on_move(list(zip(distances, depths, strict=True)))
