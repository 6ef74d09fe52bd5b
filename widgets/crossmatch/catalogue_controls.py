"""The sidebar controls that load catalogues, set the match's options and download its result."""

import io
from html import escape
from typing import Any

import panel as pn

from hmead.utils.text import format_names

from ..common.components import (
    STRETCH,
    STRETCH_SPACED,
    create_button,
    create_checkbox,
    create_flex_column,
    create_flex_row,
    create_heading,
    create_html,
)
from ..common.file_transfer import DropZone, UploadedFile
from ..common.session_tasks import format_error
from ..common.style import BUTTON_CSS, COMPACT_BUTTON_CSS
from .controller import SIDES, MatchController
from .match_columns import list_magnitude_columns

_MAX_LISTED_COLUMNS = 12


class SlotControls(pn.viewable.Viewer):
    """One catalogue's drop zone. Once a file is read, its name and fields take the zone's place."""

    def __init__(self, controller: MatchController, side: str, **params: Any) -> None:
        super().__init__(**params)
        self._controller, self._side, self._slot = controller, side, controller.slots[side]
        self.drop_zone = DropZone(self._load_file, side)
        self._title, self._column_names = create_html(), create_html(margin=0)
        self._remove_button = create_button(
            "Remove",
            lambda _: controller.remove_table(side),
            COMPACT_BUTTON_CSS,
            sizing_mode="fixed",
            width=68,
            height=28,
        )
        self._inputs = inputs = {
            name: pn.widgets.TextInput.from_param(
                self._slot.param[name],
                placeholder=text,
                css_classes=[f"{side}-{name}"],
                width=None,
                **STRETCH,
            )
            for name, text in (
                ("error", "0.1, poserr or a,b,pa"),
                ("magnitudes", ""),
                ("epoch", "from the table"),
            )
        }
        halves = (create_flex_column(inputs[name], basis=100) for name in ("magnitudes", "epoch"))
        self._fields = pn.Column(
            self._column_names, inputs["error"], create_flex_row(*halves, margin=(4, 0)), **STRETCH
        )
        header = pn.Row(self._title, self._remove_button, **STRETCH)
        self._layout = pn.Column(header, self.drop_zone, self._fields, **STRETCH_SPACED)
        self._slot.param.watch(self._show_table, ["table", "file_name"])
        self._show_table()

    def __panel__(self) -> pn.Column:
        return self._layout

    def _load_file(self, files: list[UploadedFile]) -> None:
        self.drop_zone.clear_files()  # so that it never shows a file that is not in use
        self._controller.load_file(self._side, files)

    def _show_table(self, *_: object) -> None:
        table, name = self._slot.table, self._slot.file_name
        title = f"<b>{SIDES.index(self._side) + 1}. {self._side.title()} catalogue</b>"
        if table is not None:
            title += f"<br>{escape(name[:80]) or 'Simulated'}, {len(table):,} rows"
            names = format_names(table.colnames, _MAX_LISTED_COLUMNS)
            self._column_names.object = f"<small>Columns: {escape(names)}</small>"
            example = next(iter(list_magnitude_columns(table)), "r, g-r")
            self._inputs["magnitudes"].placeholder = f"e.g. {example}"
        elif self._side == SIDES[-1]:
            title += " (optional)"
        self._title.object = title
        self.drop_zone.visible, self._remove_button.visible = not name, bool(name)
        self._fields.visible = table is not None


class CatalogueControls(pn.viewable.Viewer):
    """The three catalogues' controls, the options of the match, and the download."""

    def __init__(self, controller: MatchController, **params: Any) -> None:
        super().__init__(**params)
        self._controller = controller
        self.slots = {side: SlotControls(controller, side) for side in SIDES}
        self.download = pn.widgets.FileDownload(
            label="Download the table",
            callback=self._write_download,
            stylesheets=[BUTTON_CSS],
            width=None,
            **STRETCH_SPACED,
        )
        self._prior_checkbox = create_checkbox(controller.param.use_slider_prior)
        selects = (
            create_flex_column(
                pn.widgets.Select.from_param(controller.param[name], width=None, **STRETCH_SPACED),
                basis=basis,
            )
            for name, basis in (("rows", 150), ("format", 70))
        )
        self._layout = pn.Column(
            create_heading("Catalogues"),
            create_button(
                "Simulate a clustered pair", lambda _: controller.simulate(), color="primary"
            ),
            *self.slots.values(),
            create_heading("Matching"),
            create_checkbox(controller.param.calibrate),
            create_checkbox(controller.param.use_slider_clustering),
            self._prior_checkbox,
            create_flex_row(*selects),
            self.download,
            **STRETCH,
        )
        controller.param.watch(self._update_download, ["output", "is_busy", "format"])
        self._update_download()

    def __panel__(self) -> pn.Column:
        return self._layout

    def _update_download(self, *_: object) -> None:
        controller = self._controller
        pairs = controller.pairs
        prefix = "simulated_" if pairs is not None and pairs.meta.get("simulated") else ""
        self.download.param.update(
            filename=f"{prefix}pairs.{controller.format}",
            disabled=pairs is None or controller.is_busy,
        )
        self._prior_checkbox.disabled = controller.slots["third"].table is not None

    async def _write_download(self) -> io.BytesIO:
        try:
            return await self._controller.write_download()
        except Exception as error:
            self._controller.notice = format_error(error)
            raise
