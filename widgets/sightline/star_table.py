"""The stars as a sortable table."""

from time import monotonic
from typing import Any

import numpy as np
import pandas as pd
import panel as pn
import param
from bokeh.models.widgets.tables import NumberFormatter

from hmead.provenance.catalogue_source import CatalogueSource
from hmead.surveys import format_band

from ..common.components import STRETCH, create_flex_column, create_flex_row, create_html
from ..common.fields import NumberField
from ..common.formatting import QUANTITY_LABELS
from .frames import Frame
from .store import Store
from .view import View, redraw_on

PAGE_SIZE = 10
_PREVIEW_INTERVAL_SECONDS = 2.0
_INTEGER_COLUMNS = ("d (pc)", "± d", "Teff (K)")
_FIT_COLUMNS = {"teff": "Teff (K)", "logg": "log g", "feh": "[Fe/H]", "mass": "M (M☉)"}
_FIT_COLUMNS |= {"age": "age (Gyr)", "p_outlier": "P(outlier)", "p_member": "P(member)"}
_TABLE_CSS = """
.tabulator:not(#_) { font-size: 13px; font-variant-numeric: tabular-nums; }
.tabulator-cell:not(#_) { padding: 4px 9px; }
.tabulator-col-title:not(#_) { padding: 0 12px 0 5px; }
.tabulator-col-sorter:not(#_) { right: 1px; transform: scale(.7); }
.tabulator-page.active:not(#_) { color: white; background: #0072B2; }
.tabulator-row.tabulator-selected:not(#_) { color: inherit !important;
    background: #FDE3D0 !important; }
"""


class StarTable(View):
    """Every row of the catalogue, or those selected with the lasso. It follows the tapped star."""

    row = param.Integer(None, bounds=(0, None), label="Go to row")

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.table: Any = None
        self._draw_time = 0.0
        self._drawn_key: tuple = ()
        self._caption = create_html()
        self._header = create_flex_row(
            create_flex_column(self._caption, basis=300, grow=9, align="center"),
            create_flex_column(NumberField(self.param.row), basis=160),
        )
        self.layout = self._column = pn.Column(self._header, **STRETCH)
        self._follow_selected_star()
        self._request_rows()

    @redraw_on("source", "frame", "quantity", "selection")
    def _request_rows(self) -> None:
        store, key = self.store, (self.store.source, self.store.quantity, self.store.selection)
        is_preview = store.frame is not None and store.record is None and key == self._drawn_key
        if is_preview and monotonic() < self._draw_time + _PREVIEW_INTERVAL_SECONDS:
            return
        self._draw_time, self._drawn_key = monotonic(), key
        self.param.row.bounds = (0, len(store.source.catalogue) - 1)
        inputs = store.source, store.frame, store.quantity, store.selection

        async def build_and_show() -> None:
            rows = await store.tasks.run_in_thread(_build_rows, *inputs)
            await store.tasks.update_page(self._show_rows, rows)

        store.tasks.start_task("table", build_and_show)

    def _show_rows(self, rows: pd.DataFrame) -> None:
        count = f"{len(rows):,} selected rows" if self.store.selection else f"{len(rows):,} rows"
        hint = "Click a heading to sort, or a row to inspect its star."
        self._caption.object = f"<small>{count}. {hint}</small>"
        if self.table is not None and list(rows) == list(self.table.value):
            self.table.value = rows
            self._highlight_star(turn_page=False)
            return
        # A new widget, because Tabulator fails if its columns change while it initialises.
        self.table = pn.widgets.Tabulator(
            rows,
            formatters={
                name: NumberFormatter(
                    format="0,0" if name in _INTEGER_COLUMNS else "0.00", nan_format=""
                )
                for name in rows.select_dtypes(float)
            },
            text_align=dict.fromkeys(rows.select_dtypes("number"), "right"),
            pagination="remote",
            page_size=PAGE_SIZE,
            disabled=True,
            show_index=False,
            layout="fit_data_table",
            stylesheets=[_TABLE_CSS],
            **STRETCH,
        )
        self.table.on_click(self._select_clicked_row)
        self._column.objects = [self._header, self.table]
        self._highlight_star(turn_page=True)

    @redraw_on("selected_row")
    def _follow_selected_star(self) -> None:
        self.row = self.store.selected_row
        self._highlight_star(turn_page=True)

    def _highlight_star(self, turn_page: bool) -> None:
        if self.table is None:
            return
        row = self.store.selected_row
        positions = np.flatnonzero(self.table.current_view["row"] == row)  # in sorted order
        if turn_page and len(positions):
            self.table.page = int(positions[0]) // PAGE_SIZE + 1
        self.table.selection = np.flatnonzero(self.table.value["row"] == row).tolist()

    def _select_clicked_row(self, event: Any) -> None:
        self.store.selected_row = int(self.table.value["row"].iloc[event.row])

    @param.depends("row", watch=True)
    def _select_typed_row(self) -> None:
        if self.row is not None:
            self.store.selected_row = self.row


def _build_rows(
    source: CatalogueSource, frame: Frame | None, quantity: str, selection: list[int]
) -> pd.DataFrame:
    catalogue, fit = source.catalogue, frame.fit if frame else None
    columns: dict[str, Any] = {"row": np.arange(len(catalogue))}
    if catalogue.ids.colnames:  # as text, because a browser rounds integers of 19 digits
        columns["identifier"] = np.ma.filled(catalogue.ids.columns[0].astype(str), "")
    if frame:
        distance, distance_error, A, A_error = frame.convert_star_estimates(quantity).values()
        label = QUANTITY_LABELS[quantity]
        columns |= {"d (pc)": np.round(distance), "± d": np.round(distance_error)}
        columns |= {label: np.round(A, 2), f"± {label}": np.round(A_error, 2)}
    for name, label in _FIT_COLUMNS.items():
        if fit and name in fit.stars.colnames and np.any(np.nan_to_num(fit.stars[name].value)):
            columns[label] = np.array(fit.stars[name], float).round(0 if name == "teff" else 2)
    for band, magnitudes in zip(catalogue.bands, catalogue.mag.T, strict=True):
        label = format_band(band, len(catalogue.surveys) > 1)
        # Tabulator renders a title as HTML, and a custom band's name is the visitor's text.
        columns["".join(c for c in label if c.isalnum() or c in " _+−")] = magnitudes.round(2)
    reasons = np.asarray(fit.stars["reason"] if fit else catalogue.reason, str)
    if (reasons != "").any():
        columns["not used because"] = reasons
    table = pd.DataFrame(columns)
    return table.iloc[sorted(selection)] if selection else table
