"""The overlays and the previous fit in the main plot."""

import numpy as np
from astropy.table import QTable
from bokeh.models.annotations import LegendItem
from bokeh.models.renderers import GlyphRenderer

from ..common import plots
from ..common.style import GREEN, GREY, PURPLE, VERMILLION
from .frames import select_curve
from .records import Overlay, label_overlays
from .store import Store

OVERLAY_STYLES: list[tuple[str, list[int]]] = [
    (colour, dashes)
    for dashes in ([], [8, 3, 2, 3], [2, 3], [12, 4])
    for colour in (VERMILLION, GREEN, PURPLE, "#8A6D00", "#5B3A9E")
]
_MAX_POINTS = 5000
_LEGEND_CSS = """
:host { max-width: min(430px, 62vw); }
.bk-label { white-space: normal; }
"""


def select_drawn_rows(profile: QTable) -> QTable:
    """Return the reliable rows of a profile, thinned to at most 5,000."""
    if "reliable" in profile.colnames:
        profile = profile[profile["reliable"]]
    return profile[:: len(profile) // _MAX_POINTS + 1]


class ProfileOverlays:
    """Draws a store's overlays, with their legend, and its ghost in `plot`."""

    def __init__(self, store: Store, plot: plots.Plot) -> None:
        self._store, self._plot = store, plot
        self._ghost = plots.create_source("x", "A", name="ghost")
        self.ghost_line = plot.line(
            "x", "A", source=self._ghost, color=GREY, line_width=2.5, alpha=0.55
        )
        self._renderers: dict[tuple[Overlay, int, str], list[GlyphRenderer]] = {}
        self._labels: list[str] = []
        self.legend = plots.add_legend(
            plot, "top_left", visible=False, name="overlay_legend", stylesheets=[_LEGEND_CSS]
        )

    def draw_ghost(self) -> bool:
        """Draw the previous fit, unless it is overlaid. Return whether it was drawn."""
        store, ghost = self._store, self._store.ghost
        if ghost is None or any(overlay.record is ghost for overlay in store.overlays):
            plots.clear_sources(self._ghost)
            return False
        profile = select_curve(ghost.fit, store.quantity).profile
        A = np.where(ghost.fit.reliable, store.scale * profile["A"].value, np.nan)
        self._ghost.data = plots.make_step_columns(plots.to_kpc(ghost.fit.edges), A=A)
        return True

    def draw_overlays(self, mean_line: GlyphRenderer) -> None:
        """Draw the overlays. `mean_line` represents the fit on screen in their legend."""
        store, plot = self._store, self._plot
        keys = [(overlay, index, store.quantity) for index, overlay in enumerate(store.overlays)]
        if keys != list(self._renderers):
            self._labels, self.legend.items, drawn = [], [], self._renderers
            obsolete = [renderer for key in drawn.keys() - keys for renderer in drawn[key]]
            plot.renderers = [renderer for renderer in plot.renderers if renderer not in obsolete]
            self._renderers = {key: drawn.get(key) or self._draw_overlay(*key) for key in keys}
        labels, current = label_overlays(store.overlays, store.record, store.quantity)
        if current and any(
            overlay.record not in (None, store.record) for overlay in store.overlays
        ):
            labels.append(current)
        if labels != self._labels:
            self._labels = labels
            self.legend.items = [
                LegendItem(label={"value": label}, renderers=renderers)
                for label, renderers in zip(
                    labels, [*self._renderers.values(), [mean_line]], strict=False
                )
            ]
        self.legend.visible = bool(labels)

    def _draw_overlay(self, overlay: Overlay, index: int, quantity: str) -> list[GlyphRenderer]:
        (colour, dashes), profile = OVERLAY_STYLES[index], overlay.get_profile(quantity)
        profile, scale, renderers = select_drawn_rows(profile), self._store.scale, []
        x, A = plots.to_kpc(profile["distance"]), scale * profile["A"].value
        if "A_err" in profile.colnames:
            error = scale * profile["A_err"].value
            renderers.append(self._plot.varea(x, A - error, A + error, color=colour, alpha=0.18))
        return [*renderers, self._plot.line(x, A, color=colour, line_dash=dashes, line_width=2.2)]
