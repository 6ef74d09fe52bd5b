"""The extinction across the field at one distance, and its error."""

import astropy.units as u
import numpy as np
import panel as pn
import param
from astropy.table import QTable

from hmead.results.fit import Fit
from hmead.utils.coordinates import format_galactic

from ..common import plots
from ..common.components import STRETCH, create_flex_column, create_flex_row, create_html
from ..common.debounce import DebouncedTask
from ..common.fields import NumberField
from ..common.formatting import NO_FIT_MESSAGE, QUANTITY_LABELS, format_tag
from ..map.plots import ImagePlot
from .store import Store
from .view import View, redraw_on

IMAGE_SIZE = 64  # pixels on a side
_TITLES = {"A": "{} to {:,.0f} pc", "A_err": "Its error"}


class SkyMapView(View):
    """Images of `Fit.get_sky_map`, in the chosen quantity."""

    distance = param.Number(
        None, bounds=(10, 100_000), softbounds=(50, 8000), step=10, label="Distance (pc)"
    )

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.plots = {name: ImagePlot(f"field {name}", flip_x=True) for name in _TITLES}
        self.caption = create_html(css_classes=["sky-caption"])
        self._drawing = DebouncedTask(store.tasks, self._show_images, store.report_error)

        self._field = NumberField(self.param.distance, slider=True)
        panes = (plots.create_plot_pane(plot.figure) for plot in self.plots.values())
        self._images = create_flex_row(*(create_flex_column(pane, basis=320) for pane in panes))
        controls = create_flex_row(
            create_flex_column(self._field, basis=260),
            create_flex_column(self.caption, basis=360, grow=2),
            gap="0 28px",
        )
        self.layout = pn.Column(controls, self._images, **STRETCH)
        self.param.watch(lambda _: self._request_images(), "distance")
        self._request_images()

    @redraw_on("record", "quantity")
    def _request_images(self) -> None:
        fit, quantity = self.store.fit, self.store.quantity
        if fit is None:
            self._drawing.cancel()
            self.caption.object, self._images.visible = NO_FIT_MESSAGE, False
            return
        distance = None if self.distance is None else self.distance * u.pc
        self._drawing.submit(
            lambda: (fit, quantity, fit.get_sky_map(distance, quantity, size=IMAGE_SIZE))
        )

    def _show_images(self, result: tuple[Fit, str, QTable]) -> None:
        fit, quantity, table = result
        label, distance = QUANTITY_LABELS[quantity], table.meta["distance_pc"]
        half_width = table["x"].max().to_value(u.arcmin) * IMAGE_SIZE / (IMAGE_SIZE - 1)
        box = (-half_width, half_width) * 2
        for name, plot in self.plots.items():
            image = table[name].value.reshape(IMAGE_SIZE, IMAGE_SIZE).astype("f4")
            title = _TITLES[name].format(label, distance)
            title += " (simulated)" if fit.catalogue.simulated else ""
            plot.set_extent(box, "Δl cos b (arcmin)", "Δb (arcmin)")
            limit = float(np.nanmax(image, initial=1e-3))
            plot.draw_image(image, box, limit, unit=f"{label} (mag)", title=title)
        self.caption.object, self._images.visible = _format_caption(fit, table), True
        self._field.show_automatic_value(distance)


def _format_caption(fit: Fit, table: QTable) -> str:
    centre = IMAGE_SIZE * (IMAGE_SIZE + 1) // 2
    direction = format_galactic(table["l"][centre].value, table["b"][centre].value)
    summary = "The dust varies across this field."
    if fit.sky is None:
        cause = (
            "no sky structure was detected"
            if fit.settings.sky_structure
            else "sky structure is off under Model"
        )
        summary = f"The map is uniform, because {cause}."
    tag = "" if table.meta["reliable"] else "prior-dominated at this distance"
    scatter = np.nanmedian(table["sigma_A"].value)
    return (
        f"<b>{summary}</b>{format_tag(tag if fit.converged else 'not converged')}"
        f"<small>Offsets are from {direction}. The error is that of the local mean; single stars "
        f"scatter about it by a median of {scatter:.2f} mag.</small>"
    )
