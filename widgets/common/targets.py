"""Dereddening an uploaded table of objects with a fit or a map."""

import io
from collections import Counter
from collections.abc import Callable
from functools import partial
from html import escape
from typing import Any

import numpy as np
import panel as pn
import param
from astropy.table import QTable

from hmead.errors import HmeadError
from hmead.maps.dust_map import DustMap
from hmead.provenance.catalogue_source import MAX_UPLOAD_BYTES
from hmead.results.fit import Fit
from hmead.surveys import format_band
from hmead.tables import read_table
from hmead.tables.positions import require_positions
from hmead.tables.writers import write_table

from .components import (
    STRETCH_SPACED,
    create_flex_column,
    create_flex_row,
    create_hint,
    create_html,
)
from .file_transfer import TABLE_FORMATS, DropZone, UploadedFile, write_to_buffer
from .formatting import (
    NO_FIT_MESSAGE,
    QUANTITY_LABELS,
    SURVEY_OPTIONS,
    format_notice,
    format_table,
    format_with_error,
)
from .session_tasks import SessionTasks, format_error, remove_command_line_advice
from .style import BUTTON_CSS

PREVIEW_ROW_COUNT = 10
_SUFFIX = "_dereddened"
_EXAMPLE = """<p>Each object gets its extinction, the error for that one object, and its dereddened
magnitudes. For example, as CSV:</p><pre>name,ra,dec,distance,gaia_G
my_star,86.41,28.94,1900,13.7</pre>"""


class TargetsPanel(pn.viewable.Viewer):
    """A drop zone for targets, a preview of their extinctions, and a download.

    Parameters
    ----------
    tasks : SessionTasks
        The tasks of the session.
    report_error : callable
        Displays the message of a failed download.

    Attributes
    ----------
    result : QTable or None
        The table of `deredden_targets`, for the arguments of `set_extinction_model`.
    """

    survey: Any = param.Selector(
        objects={"Detect from the names": None} | SURVEY_OPTIONS, label="Survey of the magnitudes"
    )
    extension: Any = param.Selector(objects=[*TABLE_FORMATS, "tex"], default="ecsv", label="Format")

    def __init__(self, tasks: SessionTasks, report_error: Callable[[str], Any]) -> None:
        super().__init__()
        self._tasks, self._report_error = tasks, report_error
        self._model: Fit | DustMap | None = None
        self._quantity = "A6250"
        self.result: QTable | None = None
        self._file: UploadedFile | None = None
        self.preview = create_html(css_classes=["targets"], styles={"overflow-x": "auto"})
        self.download = pn.widgets.FileDownload(
            label="Download",
            callback=self.create_file,
            stylesheets=[BUTTON_CSS],
            color="primary",
            **STRETCH_SPACED,
        )
        guard, select = tasks.guard_callback, pn.widgets.Select.from_param
        controls = create_flex_column(
            create_html("<h3>Deredden your objects</h3>"),
            create_hint("Positions, distances (pc) or parallaxes (mas), and any magnitudes."),
            DropZone(
                lambda files: guard(self.set_file, files[0])(),
                "targets",
                on_incomplete=lambda _: guard(self.set_file, None)(),
            ),
            select(self.param.survey, **STRETCH_SPACED),
            select(self.param.extension, **STRETCH_SPACED),
            self.download,
            basis=260,
        )
        preview = create_flex_column(self.preview, basis=420, grow=3)
        self.layout = create_flex_row(controls, preview, gap="8px 28px")
        self._request_result()

    def __panel__(self) -> pn.Row:
        return self.layout

    def set_extinction_model(self, model: Fit | DustMap | None, quantity: str) -> None:
        """Deredden with `model`, giving the extinction in `quantity`."""
        if model is not self._model or quantity != self._quantity:
            self._model, self._quantity = model, quantity
            self._request_result()

    def set_file(self, file: UploadedFile | None) -> None:
        """Replace the targets."""
        self._file = file
        self._request_result()

    async def create_file(self) -> io.BytesIO:
        """Write the result on a thread."""
        try:
            if self.result is None:
                raise HmeadError("There are no dereddened targets to download.")
            write = partial(write_table, self.result)
            return await self._tasks.run_in_thread(write_to_buffer, write, self.extension)
        except Exception as error:
            self._report_error(format_error(error))
            raise

    @param.depends("survey", watch=True)
    def _request_result(self) -> None:
        tasks, model, file = self._tasks, self._model, self._file
        tasks.cancel_task("targets")
        if model is None or file is None:
            self._show_result(None, NO_FIT_MESSAGE if model is None else _EXAMPLE)
            return
        self._show_result(None, "<small>Dereddening…</small>")
        request = partial(_deredden_file, model, file, self._quantity, self.survey)

        async def compute_and_show() -> None:
            await tasks.update_page(self._show_result, *await tasks.run_in_thread(request))

        tasks.start_task("targets", compute_and_show)

    def _show_result(self, result: QTable | None, html: str) -> None:
        self.result, self.preview.object = result, html
        self._draw_download()

    @param.depends("extension", watch=True)
    def _draw_download(self) -> None:
        is_simulated = self.result is not None and self.result.meta["simulated"]
        filename = f"{'simulated_' if is_simulated else ''}dereddened.{self.extension}"
        self.download.param.update(disabled=self.result is None, filename=filename)


def _deredden_file(
    model: Fit | DustMap, file: UploadedFile, quantity: str, survey: str | None
) -> tuple[QTable | None, str]:
    """Return the result and its preview, or None and the error message."""
    name, content = file
    try:
        targets = read_table(content, name, max_bytes=MAX_UPLOAD_BYTES, check=require_positions)
        result = model.deredden_targets(targets, quantity, surveys=survey)
    except HmeadError as error:
        return None, format_notice(format_error(error), alert=True)
    return result, _format_preview(result, quantity)


def _format_preview(result: QTable, quantity: str) -> str:
    rows = result[:PREVIEW_ROW_COUNT]
    bands = [name.removesuffix(_SUFFIX) for name in rows.colnames if name.endswith(_SUFFIX)]
    bands = [band for band in bands if f"A_{band}_err" in rows.colnames]
    headings = [rows.colnames[0], f"{QUANTITY_LABELS[quantity]} (mag)"]
    headings += [f"{format_band(band, with_survey=True)}, dereddened" for band in bands]
    cells = [
        [
            str(row[0])[:40],
            format_with_error(row["A"].value, row["A_err"].value),
            *(_format_magnitude(row[band + _SUFFIX].value) for band in bands),
            row["reason"],
        ]
        for row in rows
    ]
    counts = Counter(result["reason"][~result["reliable"]].tolist())
    summary = f"{result['reliable'].sum():,} of {len(result):,} targets are reliable"
    summary += "".join(f"; {reason}: {count:,}" for reason, count in counts.items())
    notes = " ".join(map(remove_command_line_advice, result.meta["target_notes"]))
    if len(result) > len(rows):
        notes += f" The first {len(rows)} rows are shown."
    table = format_table([*headings, "Flag"], cells)
    return f"<b>{summary}.</b>{table}<small>{escape(notes)}</small>"


def _format_magnitude(value: float) -> str:
    return f"{value:.2f}" if np.isfinite(value) else ""
