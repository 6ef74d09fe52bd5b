"""Measurements from a fit: clusters, clouds, an object's distance and the mean extinction."""

import astropy.units as u
import numpy as np
import panel as pn
import param

from hmead.extinction.estimate import Estimate
from hmead.results.fit import Fit

from ..common.components import STRETCH, create_flex_column, create_flex_row, create_html
from ..common.fields import NumberField
from ..common.formatting import (
    NO_FIT_MESSAGE,
    QUANTITY_LABELS,
    format_notice,
    format_table,
    format_with_error,
)
from .records import format_cluster
from .store import Store
from .view import View, redraw_on

_TABULATED_DISTANCES = (250, 500, 1000, 2000, 3000, 5000, 8000)  # pc
_CLUSTER_HEADINGS = {
    "distance": "Distance (pc)",
    "A": "{} (mag)",
    "log_age": "log age (yr)",
    "feh": "[Fe/H]",
    "pmra": "μα cos δ (mas/yr)",
    "pmdec": "μδ (mas/yr)",
}
_PRIOR_DOMINATED = " <b>Prior-dominated: outside the reliable range.</b>"


class MeasurementsView(View):
    """Three columns of numbers, in the chosen quantity."""

    object_extinction = param.Number(None, bounds=(0, 100), doc="A6250 in mag")
    object_error = param.Number(0.1, bounds=(0, 100), doc="Of A6250, in mag")
    distance = param.Number(2000, bounds=(0, 100_000), label="Distance (pc)")

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._clouds, self._distance, self._extinction = (create_html() for _ in range(3))
        extinction, error, distance = (
            NumberField(self.param[name])
            for name in ("object_extinction", "object_error", "distance")
        )
        extinction.link_quantity(store.param.quantity, "Its {} (mag)")
        error.link_quantity(store.param.quantity, "Error of {} (mag)")
        columns: dict[str, tuple[list, int]] = {
            "Clouds": ([self._clouds], 340),
            "Distance to an object": ([extinction, error, self._distance], 240),
            "Mean extinction": ([distance, self._extinction], 240),
        }
        measurements = create_flex_row(
            *(
                create_flex_column(create_html(f"<h3>{title}</h3>"), *items, basis=basis)
                for title, (items, basis) in columns.items()
            ),
            gap="8px 28px",
        )
        self._clusters = create_html(margin=0, css_classes=["clusters"])
        self.layout = pn.Column(self._clusters, measurements, **STRETCH)
        self._draw_measurements()

    @redraw_on("record", "quantity")
    def _draw_measurements(self) -> None:
        fit = self.store.fit
        self._clouds.object = self._format_clouds(fit) if fit else NO_FIT_MESSAGE
        self._clusters.object = self._format_clusters(fit) if fit and len(fit.clusters) else ""
        self._draw_extinction()
        self._request_distance()

    def _format_clusters(self, fit: Fit) -> str:
        clusters = fit.get_table("clusters", self.store.quantity)
        headings = {
            name: heading.format(QUANTITY_LABELS[self.store.quantity])
            for name, heading in _CLUSTER_HEADINGS.items()
            if np.isfinite(clusters[name]).any()
        }
        columns = [
            map(format_with_error, clusters[name].value, clusters[f"{name}_err"].value, strict=True)
            for name in headings
        ]
        counts = (f"{count:,}" for count in clusters["member_count"])
        html = format_table([*headings.values(), "Members"], zip(*columns, counts, strict=True))
        if (scene := self.store.source.scene) and scene.clusters:
            truth = "; ".join(map(format_cluster, scene.clusters))
            html += f"<small>Truth (simulated): {truth}.</small>"
        return f"<h3>Clusters</h3>{html}{_format_caveat(fit, is_reliable=True)}"

    def _format_clouds(self, fit: Fit) -> str:
        scale, label = self.store.scale, QUANTITY_LABELS[self.store.quantity]
        if not fit.converged:
            return format_notice("This fit has not converged, so its clouds are not listed.")
        rows = [
            [
                f"{cloud['distance'].value:,.0f} ± {cloud['distance_err'].value:,.0f}",
                f"{cloud['depth'].value:.2f} ± {cloud['depth_err'].value:.2f}",
                f"{cloud['probability']:.0%}",
                "yes" if cloud["reliable"] else "no",
            ]
            for cloud in fit.get_table("clouds", self.store.quantity)
        ]
        headings = ["Distance (pc)", f"{label} added (mag)", "Probability", "Reliable"]
        html = format_table(headings, rows) if rows else "No cloud is detected."
        if scene := self.store.source.scene:
            clouds = sorted(scene.clouds, key=lambda cloud: cloud.distance)
            truth = [f"{label} {scale * c.depth:.2f} at {c.distance:,.0f} pc" for c in clouds]
            html += f"<small>Truth (simulated): {'; '.join(truth) or 'no cloud'}.</small>"
        return html

    @param.depends("distance", watch=True)
    def _draw_extinction(self) -> None:
        fit, quantity = self.store.fit, self.store.quantity
        if fit is None:
            self._extinction.object = NO_FIT_MESSAGE
            return
        label = QUANTITY_LABELS[quantity]
        requested, *others = fit.sample([self.distance, *_TABULATED_DISTANCES] * u.pc, quantity)
        rows = [
            [f"{row['distance'].value:,.0f}", f"{row['A'].value:.2f} ± {row['A_err'].value:.2f}"]
            for row in others
            if row["reliable"]
        ]
        html = f"{label} = <b>{requested['A'].value:.2f} ± {requested['A_err']:.2f}</b>."
        html += _format_caveat(fit, requested["reliable"])
        if rows:
            html += format_table(["Distance (pc)", f"{label} (mag)"], rows)
        self._extinction.object = html

    @param.depends("object_extinction", "object_error", watch=True)
    def _request_distance(self) -> None:
        store, fit, A, error = self.store, self.store.fit, self.object_extinction, self.object_error
        if fit is None or A is None:
            store.tasks.cancel_task("distance")
            hint = "<small>Give the extinction of a nebula or a cluster in this field.</small>"
            self._distance.object, store.distance_marker = hint if fit else NO_FIT_MESSAGE, None
            return

        arguments = store.scale * A, store.scale * error, store.quantity

        def show_distance(estimate: Estimate) -> None:
            caveat = _format_caveat(fit, bool(estimate.reliable))
            self._distance.object = _format_distance(estimate) + caveat
            store.distance_marker = A, estimate

        async def compute_distance() -> None:
            estimate = await store.tasks.run_in_thread(fit.distance_to, *arguments)
            await store.tasks.update_page(show_distance, estimate)

        store.tasks.start_task("distance", compute_distance)


def _format_caveat(fit: Fit, is_reliable: bool) -> str:
    if not fit.converged:
        return " <b>The fit has not converged.</b>"
    return "" if is_reliable else _PRIOR_DOMINATED


def _format_distance(estimate: Estimate) -> str:
    value = f"<b>{estimate.value.value:,.0f} pc</b>"
    if estimate.limit == "lower":
        return f"Beyond {value} (95% limit): the profile levels off."
    if estimate.limit == "upper":
        return f"Nearer than {value} (95% limit)."
    return f"{value}; 68% interval {estimate.low.value:,.0f} to {estimate.high:,.0f}."
