"""The history of runs, and the profiles overlaid on the fit."""

from functools import lru_cache, partial
from html import escape
from importlib.util import find_spec
from threading import Lock
from typing import Any

import panel as pn
import param
from astropy.table import QTable

from hmead.errors import HmeadError
from hmead.extinction.published_maps import PUBLISHED_MAPS, create_query
from hmead.extinction.readers import read_profile
from hmead.fitting.single_star import star_by_star
from hmead.results.fit import Fit
from hmead.results.storage import is_saved_fit, load

from ..common.components import (
    STRETCH,
    STRETCH_SPACED,
    create_button,
    create_flex_column,
    create_flex_row,
    create_hint,
    create_html,
)
from ..common.file_transfer import DropZone, UploadedFile
from ..common.formatting import format_legend_entry, format_tag
from ..common.style import BORDER_COLOUR, COMPACT_BUTTON_CSS
from .profile_overlays import OVERLAY_STYLES
from .records import RunRecord, describe_differences, format_run_label, label_overlays
from .store import MAX_HISTORY_LENGTH, Store
from .view import View, redraw_on

STAR_BY_STAR = "Star by star"
_ROW_BUTTON: dict[str, Any] = {
    "css": COMPACT_BUTTON_CSS,
    "sizing_mode": "fixed",
    "width": 68,
    "height": 28,
    "margin": (3, 0, 3, 6),
}
_ROW_STYLES = {"border-top": f"1px solid {BORDER_COLOUR}", "align-items": "center"}
# A map can take gigabytes, so all sessions share the latest one, and load one at a time.
_load_query, _QUERY_LOCK = lru_cache(maxsize=1)(create_query), Lock()


def overlay_record(store: Store, record: RunRecord | None) -> None:
    """Overlay the profile of a finished run."""
    if record is not None:
        store.add_overlay(record.fit, record=record)


class HistoryView(View):
    """Every finished run, with buttons to reopen or overlay it."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._rows = pn.Column(css_classes=["history"], **STRETCH)
        hint = (
            "Newest first, each named by what differs among them. Beyond "
            f"{MAX_HISTORY_LENGTH} runs, or sooner for large fields, the oldest live refits go."
        )
        self.layout = pn.Column(create_hint(hint), self._rows, **STRETCH)
        self._draw_rows()

    @redraw_on("history", "record", "quantity")
    def _draw_rows(self) -> None:
        store = self.store
        differences = describe_differences(store.history, store.quantity)
        rows = map(self._create_row, store.history, differences, strict=True)
        self._rows.objects = list(rows)[::-1]

    def _create_row(self, record: RunRecord, differences: str) -> pn.Row:
        store, guard = self.store, self.store.tasks.guard_callback
        label = escape(format_run_label(record, differences or record.fit.title))
        return pn.Row(
            create_html(label + format_tag("on screen" if record is store.record else "")),
            create_button("Reopen", guard(store.open_record, record), **_ROW_BUTTON),
            create_button("Overlay", guard(overlay_record, store, record), **_ROW_BUTTON),
            styles=_ROW_STYLES | {"max-width": "760px"},
            **STRETCH,
        )


class CompareView(View):
    """The overlays, and controls that add the star-by-star estimate, a file or a map."""

    published_map: Any = param.Selector(
        objects={entry.label: name for name, entry in PUBLISHED_MAPS.items()}, label="Map"
    )

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._drop_zone, self._rows = DropZone(self.add_file, "curve"), pn.Column(**STRETCH)
        overlays = [
            create_html("<h3>Overlays</h3>"),
            create_hint(
                "Press Keep as overlay and change a setting, or overlay any run under History. "
                "Click a name in the plot's legend to hide its profile."
            ),
            self._rows,
        ]
        independent = [
            create_html("<h3>Without the hierarchy</h3>"),
            create_hint("Fit each star alone, with a flat prior on its extinction, and bin them."),
            create_button(
                "Overlay star by star", store.tasks.guard_callback(self.add_star_by_star)
            ),
        ]
        from_file = [
            create_html("<h3>From a file</h3>"),
            create_hint("A saved fit, or a table of distance_pc and one of A6250, A_V and E(B-V)."),
            self._drop_zone,
        ]
        has_dustmaps = find_spec("dustmaps") is not None
        published = [
            create_html("<h3>A published map</h3>"),
            create_hint(
                "Any map that the dustmaps package has downloaded, averaged over the field."
                if has_dustmaps
                else "This needs the dustmaps package, which is not installed."
            ),
            pn.widgets.Select.from_param(
                self.param.published_map, visible=has_dustmaps, **STRETCH_SPACED
            ),
            create_button(
                "Overlay the map",
                store.tasks.guard_callback(self.add_published_map),
                visible=has_dustmaps,
            ),
        ]
        sections = overlays, independent, from_file, published
        columns = (create_flex_column(*items, basis=260) for items in sections)
        self.layout = create_flex_row(*columns, gap="8px 28px")
        self._draw_rows()

    def add_star_by_star(self) -> None:
        """Overlay the estimate without the hierarchical model."""
        catalogue, settings = self.store.source.catalogue, self.store.settings
        if self.store.limits:
            self.store.limits.check_request(catalogue, settings)
        self.store.start_activity(
            "Fitting each star alone",
            lambda _: star_by_star(catalogue, settings).profile,
            partial(self.store.add_overlay, name=STAR_BY_STAR),
        )

    def add_published_map(self) -> None:
        """Overlay the selected map of the `dustmaps` package."""
        fit, class_name = self.store.fit, self.published_map
        if fit is None:
            raise HmeadError("A published map can be overlaid when a fit has finished.")

        def query_map(_: object) -> QTable:
            with _QUERY_LOCK:
                return fit.query_dust_map(_load_query(class_name))

        label = PUBLISHED_MAPS[class_name].label
        add_overlay = partial(self.store.add_overlay, name=label)
        self.store.start_activity(f"Loading {label}", query_map, add_overlay)

    def add_file(self, files: list[UploadedFile]) -> None:
        """Overlay the profile in a saved fit or a table."""
        name, content = files[0]
        self._drop_zone.clear_files()

        def read_overlay(_: object) -> QTable | Fit:
            return load(content) if is_saved_fit(content) else read_profile(content, name)

        add_overlay = partial(self.store.add_overlay, name=name)
        self.store.start_activity("Reading", read_overlay, add_overlay)

    @redraw_on("overlays", "record", "quantity")
    def _draw_rows(self) -> None:
        store, guard = self.store, self.store.tasks.guard_callback
        labels, _ = label_overlays(store.overlays, store.record, store.quantity)
        self._rows.objects = [
            pn.Row(
                create_html(format_legend_entry(colour, dashes, escape(label))),
                create_button("Remove", guard(store.remove_overlay, overlay), **_ROW_BUTTON),
                styles=_ROW_STYLES,
                css_classes=["overlay"],
                **STRETCH,
            )
            for overlay, label, (colour, dashes) in zip(
                store.overlays, labels, OVERLAY_STYLES, strict=False
            )
        ]
