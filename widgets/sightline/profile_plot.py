"""The main plot: the extinction profile above the dust density."""

from collections.abc import Callable
from typing import Any

import astropy.units as u
import numpy as np
import panel as pn
import param
from bokeh.models import CustomJS, HoverTool
from bokeh.models.annotations import Label, LegendItem
from bokeh.models.nodes import Node

from hmead.extinction.profile import ExtinctionProfile
from hmead.priors.galaxy import Sightline

from ..common import plots
from ..common.components import STRETCH
from ..common.formatting import QUANTITY_LABELS
from ..common.plots import AutoRange, clear_sources, create_source, make_step_columns, to_kpc
from ..common.style import (
    AXIS_COLOUR,
    BLACK,
    BLUE,
    MEMBER_COLOUR,
    MUTED_COLOUR,
    ORANGE,
    PURPLE,
    SKY,
    TEXT_COLOUR,
)
from .cloud_handles import CloudHandles
from .frames import select_curve
from .points import StarPoints
from .profile_overlays import ProfileOverlays, select_drawn_rows
from .store import Store
from .view import View

_DRAW_COUNT = 8
_PROFILE_COLUMNS = (
    *("A", "A_err", "A_low", "A_high", "A_low95", "A_high95", "sigma_A", "dust_density"),
)
_BAND_COLUMNS = ("scatter_low", "scatter_high", "density_low", "density_high")
_REFERENCE_DISTANCES = np.linspace(0, 20_000**0.5, 700) ** 2  # pc
_LABEL_STYLE: dict[str, Any] = {
    "text_color": TEXT_COLOUR,
    "background_fill_color": "white",
    "background_fill_alpha": 0.9,
    "border_line_color": "#BFC8D0",
    "border_radius": 6,
    "padding": (10, 5),
}
# On a phone the legend would cover the profile.
_LEGEND_CSS = "@media (max-width: 599px) { :host { display: none !important; } }"
_ACKNOWLEDGE_PAINT = "requestAnimationFrame(() => setTimeout(() => cb_obj.tags = [Date.now()]))"


class ProfilePlot(View):
    """The posterior profile, the stars, and any truth, overlays and previous fit.

    Parameters
    ----------
    store : Store
    points : StarPoints
        The stars, which the diagrams share.
    on_clouds_moved : callable
        Receives each cloud's (distance, depth) when a handle has been dragged.
    on_painted : callable
        Called when the browser has painted a frame.
    """

    def __init__(
        self,
        store: Store,
        points: StarPoints,
        on_clouds_moved: Callable[[list[tuple[float, float]]], Any],
        on_painted: Callable[[], Any],
    ) -> None:
        super().__init__(store)
        self._profile = create_source("x", *_PROFILE_COLUMNS, *_BAND_COLUMNS, name="profile")
        self._draws, self._marker = create_source("x", "y"), create_source("x0", "x1", "x", "y")
        self._reference = create_source("x", "truth", "density", "disc", name="truth")
        self._clusters = create_source("x", "x0", "x1", "y", "y0", "y1", name="clusters")
        self._hatching = plots.PriorDominatedOverlay()
        self.plot = plot = plots.create_plot(
            "",
            "A",
            260,
            small=False,
            styles={"height": plots.MAIN_PLOT_HEIGHT},
            toolbar_location="right",
            min_border_bottom=9,
            tools="pan,box_zoom,wheel_zoom,lasso_select,reset,save",
            name="profile_plot",
        )
        self.density_plot = plots.create_plot(
            plots.DISTANCE_LABEL, "", 130, small=False, x_range=plot.x_range, name="density_plot"
        )
        for figure in (plot, self.density_plot):
            figure.update(min_border_left=72, min_border_right=32, frame_align=False)
        plot.toolbar.autohide = False
        self._x_range, self._y_range = AutoRange(plot.x_range), AutoRange(plot.y_range)
        self._density_range = AutoRange(self.density_plot.y_range)
        self._add_profile_glyphs(points)
        self._add_density_glyphs()
        self.cloud_handles = CloudHandles(store, plot, on_clouds_moved)
        self._prompt = self._add_label("center", 0, 60, anchor="center", text_font_size="16px")
        self._badge = self._add_label("right", -8, 8, anchor="top_right", text_font_size="13px")
        self._badge.update(background_fill_color="#FFF6E3", border_line_color=ORANGE, name="badge")
        # The acknowledgement limits the frame rate to what the browser can paint.
        self._profile.js_on_change("data", CustomJS(code=_ACKNOWLEDGE_PAINT))
        self._profile.on_change("tags", lambda attr, old, new: on_painted())
        panes = map(plots.create_plot_pane, (plot, self.density_plot))
        self.layout = pn.Column(*panes, css_classes=["profile"], **STRETCH)
        self._range_key: tuple = ()
        self._draw_reference_curves()
        self._draw_frame()
        self._draw_comparisons()
        self._draw_clusters()
        self._draw_labels()

    def _add_profile_glyphs(self, points: StarPoints) -> None:
        plot, profile = self.plot, {"source": self._profile}
        plot.xaxis.major_label_text_font_size = "0px"
        scatter = plot.varea("x", "scatter_low", "scatter_high", color=ORANGE, alpha=0.2, **profile)
        bars = plot.segment(
            "x0", "y0", "x1", "y1", source=points.error_bars, color=MUTED_COLOUR, alpha=0.2
        )
        dots = points.add_to_plot(plot, "distance", "A", fill_color="#46525E", fill_alpha=0.45)
        band_95 = plot.varea("x", "A_low95", "A_high95", color=SKY, alpha=0.35, **profile)
        band_68 = plot.varea("x", "A_low", "A_high", color=BLUE, alpha=0.3, **profile)
        draws = plot.line("x", "y", source=self._draws, color=BLUE, alpha=0.3)
        self._overlays = ProfileOverlays(self.store, plot)
        self._mean_line = plot.line("x", "A", color=BLUE, line_width=2.5, **profile)
        hatching = self._hatching.add_to_plot(plot)
        reference = {"source": self._reference, "line_width": 1.8}
        disc = plot.line("x", "disc", color=AXIS_COLOUR, line_dash="dotted", **reference)
        truth = plot.line("x", "truth", color=BLACK, line_dash=[7, 4], **reference)
        marker = {"source": self._marker, "color": PURPLE}
        plot.segment("x0", "y", "x1", "y", line_width=4, **marker)
        plot.scatter("x", "y", marker="diamond", size=17, line_color=TEXT_COLOUR, **marker)
        for ends in [("x0", "y", "x1", "y"), ("x", "y0", "x", "y1")]:
            plot.segment(*ends, source=self._clusters, color=BLACK)
        star: dict[str, Any] = {"marker": "star", "fill_color": "white", "line_width": 2}
        cluster = plot.scatter(
            "x", "y", source=self._clusters, size=20, line_color=MEMBER_COLOUR, **star
        )
        tooltips = "@x{0.00} kpc: @A{0.00} ± @A_err{0.00} mag, scatter @sigma_A{0.00}"
        plot.add_tools(HoverTool(renderers=[self._mean_line], tooltips=tooltips, visible=False))

        # The trailing spaces separate the legend's columns.
        entries = {
            "posterior mean": [self._mean_line],
            "68% and 95% bands\N{EM SPACE}": [band_95, band_68],
            "draws": [draws],
            "star-to-star scatter": [scatter],
            "stars": [bars, dots],
            "prior-dominated": [hatching],
            "cluster": [cluster],
            "smooth dust prior\N{EN SPACE}": [disc],
            "truth (simulated)": [truth],
            "previous fit": [self._overlays.ghost_line],
        }
        items = [LegendItem(label=label, renderers=glyphs) for label, glyphs in entries.items()]
        *self._frame_items, self._cluster_item, _, self._truth_item, self._ghost_item = items
        plots.add_legend(plot, "bottom_right", items=items, ncols=2, stylesheets=[_LEGEND_CSS])

    def _add_density_glyphs(self) -> None:
        plot, profile = self.density_plot, {"source": self._profile}
        plot.varea("x", "density_low", "density_high", color=SKY, alpha=0.4, **profile)
        plot.line("x", "dust_density", color=BLUE, line_width=2, **profile)
        self._hatching.add_to_plot(plot)
        plot.line("x", "density", source=self._reference, color=BLACK, line_dash=[5, 3])
        plot.yaxis.ticker.desired_num_ticks = 3
        plot.yaxis.axis_label_text_font_size = "13px"

    def _add_label(self, side: Any, x_offset: int, y_offset: int, **style: Any) -> Label:
        x: Any = Node(target="frame", symbol=side, offset=x_offset)
        y: Any = Node(target="frame", symbol="top", offset=y_offset)
        self.plot.add_layout(label := Label(x=x, y=y, **_LABEL_STYLE | style))
        return label

    @param.depends("store.source", "store.quantity", "store.settings", watch=True)
    def _draw_reference_curves(self) -> None:
        store, scene, distances = self.store, self.store.source.scene, _REFERENCE_DISTANCES
        sightline = Sightline(*store.source.catalogue.centre, store.settings.priors)
        truth = scene.mean_extinction(distances).value if scene else distances * np.nan
        curves = {
            "truth": truth,
            "density": 1000 * np.gradient(truth, distances),
            "disc": sightline.compute_disc_extinction(distances),
        }
        scaled = {name: (store.scale * values).astype("f4") for name, values in curves.items()}
        self._reference.data = {"x": (distances / 1000).astype("f4"), **scaled}
        self._truth_item.visible = scene is not None
        self.plot.yaxis.axis_label = f"{QUANTITY_LABELS[store.quantity]} (mag)"
        self.density_plot.yaxis.axis_label = f"{QUANTITY_LABELS[store.quantity]}\nper kpc"
        self.cloud_handles.draw_handles()
        if store.frame is None:
            self._update_ranges()

    @param.depends("store.frame", "store.quantity", watch=True)
    def _draw_frame(self) -> None:
        frame, scale = self.store.frame, self.store.scale
        self._hatching.draw_curve(frame.curve if frame else None)
        for item in self._frame_items:
            item.visible = frame is not None
        if frame is None:
            clear_sources(self._profile, self._draws)
            return
        curve = select_curve(frame.curve, self.store.quantity)
        profile, edges = curve.profile, to_kpc(curve.edges)
        values = {name: scale * profile[name].value for name in _PROFILE_COLUMNS}
        A, sigma, density = values["A"], values["sigma_A"], values["dust_density"]
        error = scale * profile["dust_density_err"].value
        bands = np.maximum([A - sigma, A + sigma, density - error, density + error], 0)
        values |= dict(zip(_BAND_COLUMNS, bands, strict=True))
        self._profile.data = data = make_step_columns(edges, **values)
        # Latest first, with an odd stride so that every chain is represented.
        draws = curve.draws.value[:, ::-1].swapaxes(0, 1).reshape(-1, len(A))
        draws = scale * draws[:: max(len(draws) // _DRAW_COUNT, 1) | 1][:_DRAW_COUNT]
        gap = np.float32("nan")
        lines = [np.append(make_step_columns(edges, y=draw)["y"], gap) for draw in draws]
        x = np.tile(np.append(data["x"], gap), len(lines))
        self._draws.data = {"x": x, "y": np.concatenate(lines)}
        self._update_ranges()

    @param.depends("store.overlays", "store.ghost", "store.record", "store.quantity", watch=True)
    def _draw_comparisons(self) -> None:
        self._ghost_item.visible = self._overlays.draw_ghost()
        self._overlays.draw_overlays(self._mean_line)
        self._update_ranges()

    @param.depends("store.record", "store.quantity", watch=True)
    def _draw_clusters(self) -> None:
        fit = self.store.fit
        self._cluster_item.visible = bool(fit and len(fit.clusters))
        if not (fit and len(fit.clusters)):
            clear_sources(self._clusters)
            return
        clusters = fit.get_table("clusters", self.store.quantity)
        x, x_error = (to_kpc(clusters[name]) for name in ("distance", "distance_err"))
        y, y_error = (clusters[name].value for name in ("A", "A_err"))
        ends = {"x0": x - x_error, "x1": x + x_error, "y0": y - y_error, "y1": y + y_error}
        self._clusters.data = {"x": x, "y": y, **ends}

    @param.depends("store.distance_marker", "store.quantity", watch=True)
    def _draw_distance_marker(self) -> None:
        if self.store.distance_marker is None:
            clear_sources(self._marker)
            return
        A, estimate = self.store.distance_marker
        distances = to_kpc(u.Quantity([estimate.low, estimate.high, estimate.value]))
        low, high, value = np.minimum(distances, plots.MAX_DISTANCE_KPC)
        self._marker.data = {"x0": [low], "x1": [high], "x": [value], "y": [A * self.store.scale]}

    @param.depends("store.status", "store.settings", "store.frame", "store.source", watch=True)
    def _draw_labels(self) -> None:
        store, prompt, badge = self.store, "", ""
        if store.is_stale and not store.tasks.is_running("live update"):
            badge = "Out of date: press Run"
        elif store.active_run and store.frame:
            badge = "Updating…" if store.record else "Preview: not converged"
        elif store.fit and not store.fit.converged:
            badge = "Not converged"
        if store.frame is None and store.active_run:
            prompt = f"{store.status.label}…"
        elif store.frame is None:
            prompt = f"Press Run to fit {store.source.catalogue.usable.sum():,} stars"
        self._badge.update(text=badge, visible=bool(badge))
        self._prompt.update(text=prompt, visible=bool(prompt))

    @param.depends("store.distance_limit", watch=True)
    def _update_ranges(self) -> None:
        store, scale = self.store, self.store.scale
        # A revised field keeps the axes of its previous fit, so that the two can be compared.
        frame = store.frame or (store.ghost.frame if store.ghost else None)
        if frame:
            far = store.distance_limit or _compute_dust_extent(frame.curve)
            profile = select_curve(frame.curve, store.quantity).profile
            inside = to_kpc(profile["distance_min"]) < far / 1.1
            upper = np.maximum(profile["A"] + profile["sigma_A"], profile["A_high95"]).value
            density = (profile["dust_density"] + profile["dust_density_err"]).value
            top = 1.3 * scale * upper[inside].max(initial=0)
            max_density = scale * density[inside & frame.curve.reliable].max(initial=0)
        else:
            far = store.distance_limit or plots.DEFAULT_DISTANCE_LIMIT_KPC
            reference = self._reference.data
            inside = reference["x"] < far
            curve = reference["truth" if store.source.scene else "disc"]
            top = 1.6 * np.nan_to_num(curve[inside]).max()
            max_density = min(np.nan_to_num(reference["density"][inside]).max(), 4 * scale)
        for overlay in store.overlays:
            rows = select_drawn_rows(overlay.profile)
            visible = rows["A"].value[to_kpc(rows["distance"]) < far / 1.1]
            top = max(top, 1.1 * scale * np.nan_to_num(visible).max(initial=0))
        previous_key = self._range_key
        self._range_key = store.source, store.quantity, store.distance_limit
        force = self._range_key != previous_key
        tolerance = 0.05 if store.record and not store.ghost else 0.25
        self._x_range.set_limits(0, far, force, tolerance)
        self._y_range.set_limits(0, max(top, 0.2 * scale), force, min(tolerance, 0.15))
        self._density_range.set_limits(0, 1.1 * max(max_density, 0.2 * scale), force, tolerance)


def _compute_dust_extent(curve: ExtinctionProfile) -> float:
    """Return the distance limit in kpc: at most four times that holding 90% of the dust."""
    limit, A = plots.compute_distance_limit(curve), curve.profile["A"].value
    distances = to_kpc(curve.distance)
    dust_distance = float(np.interp(0.9 * np.interp(limit, distances, A), A, distances))
    return min(limit, max(4 * dust_distance, 3.0))
