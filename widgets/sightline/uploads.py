"""Loading a visitor's files: a catalogue, its Gaia parallaxes, or a saved fit."""

from dataclasses import replace
from enum import Enum, auto
from html import escape
from pathlib import Path
from typing import Any

import panel as pn
import param
from astropy.table import Table

from hmead.errors import HmeadError
from hmead.provenance.catalogue_source import (
    MAX_UPLOAD_MB,
    CatalogueSource,
    get_file_name,
    list_data_directory,
)
from hmead.settings import Settings

from ..common.components import (
    STRETCH,
    create_button,
    create_collapsible,
    create_flex_row,
    create_heading,
    create_hint,
    create_html,
)
from ..common.file_transfer import DropZone, UploadedFile
from ..common.formatting import format_notice
from ..common.session_tasks import format_error
from ..common.style import BORDER_COLOUR
from .column_form import ColumnForm
from .file_sources import FileSource, ReadRequest, attach_gaia, inspect_files, read_files
from .frames import Frame
from .row_selection import RowSelectionForm
from .saved_fits import open_saved_fit
from .store import Store
from .view import View

_SCROLL_TO_TOP = "<script>window.scrollTo(0, 0)</script>"
_FORM_STYLES = {"border": f"1px solid {BORDER_COLOUR}", "border-radius": "8px", "padding": "10px"}


class UploadState(Enum):
    """The states of the upload form. Any failure or cancellation while reading leads to IDLE."""

    IDLE = auto()  # no file is held
    RECEIVING = auto()  # some files have yet to arrive
    READING = auto()  # the first rows are being parsed
    CONFIRMING = auto()  # the form is open
    LOADING = auto()  # the whole catalogue is being read; a failure returns to CONFIRMING


class Uploads(View):
    """The sidebar's drop zones (`layout`), and the main column's `form`.

    The catalogue and the fit on screen do not change until a file has been read in full.
    """

    state = param.ClassSelector(class_=UploadState, default=UploadState.IDLE, allow_None=False)

    def __init__(self, store: Store, data_directory: Path | None) -> None:
        super().__init__(store)
        self._data_directory = data_directory
        self._request = ReadRequest(())
        self._link_settings: Settings | None = None
        self._edited_source: CatalogueSource | None = None
        self.form = pn.Column(visible=False, styles=_FORM_STYLES, **STRETCH | {"margin": (4, 0)})
        guard = store.tasks.guard_callback
        self._zone = DropZone(self.receive_files, "catalogue", True, self._wait_for_files)
        self._gaia_zone, self._gaia_hint = DropZone(self.attach_gaia, "gaia"), create_html(margin=0)
        self._edit = create_button("Change the columns", guard(self.edit_columns))
        self.layout = pn.Column(
            self._zone,
            create_hint(
                f"A catalogue of up to {MAX_UPLOAD_MB} MB, in one or more files, or a saved fit."
            ),
            self._edit,
            create_collapsible(
                "Attach Gaia parallaxes", lambda: [self._gaia_hint, self._gaia_zone]
            ),
            **STRETCH,
        )
        self._draw_state()

    def receive_files(self, files: list[UploadedFile]) -> None:
        """Open a saved fit, or ask the visitor to confirm a catalogue's columns."""
        self._inspect(ReadRequest(tuple(files)))

    def open_listed_file(
        self, name: str, settings: Settings | None = None, options: dict[str, Any] | None = None
    ) -> None:
        """Open an entry of the data directory, asking for confirmation only if it is ambiguous."""
        listed = list_data_directory(self._data_directory) if self._data_directory else {}
        if name not in listed:
            raise HmeadError(f"The data directory has no {name[:60]!r}.")
        self.reset_form()
        self._inspect(ReadRequest(tuple(listed[name]), options or {}, name), settings)

    def edit_columns(self) -> None:
        """Open the form for the catalogue on screen."""
        if isinstance(source := self.store.source, FileSource):
            self._inspect(source.request, edited_source=source)

    def attach_gaia(self, files: list[UploadedFile]) -> None:
        """Cross-match the catalogue on screen with a Gaia table."""
        self._gaia_zone.clear_files()
        if self.state is not UploadState.IDLE:
            self.store.report_error("Confirm or cancel the catalogue before attaching Gaia.")
            return
        source = self.store.source
        self.store.start_activity(
            "Cross-matching", lambda _: attach_gaia(source, files[0]), self.store.revise_source
        )

    def confirm_columns(self) -> None:
        """Read the whole catalogue with the options in the form."""
        if self.state is not UploadState.CONFIRMING:
            return
        try:
            options = self.column_form.get_options() | self.row_form.get_options()
        except HmeadError as error:
            self._show_loaded(format_error(error))
            return
        request = replace(self._request, options={k: v for k, v in options.items() if v})
        if self._edited_source is self.store.source and request.options == self._request.options:
            self.reset_form()
            return

        def read_or_describe_error(_: object) -> CatalogueSource | str:
            try:
                return read_files(request)
            except HmeadError as error:
                return format_error(error)

        self._start_step(UploadState.LOADING, read_or_describe_error, self._show_loaded)

    def reset_form(self) -> None:
        """Discard every file that has not been loaded, and close the form."""
        if (previous := self.state) is UploadState.IDLE:
            return
        self.state = UploadState.IDLE
        if previous in (UploadState.READING, UploadState.LOADING):
            self.store.cancel_activity()
        self._request, self._edited_source, self.form.objects = ReadRequest(()), None, []
        self._zone.clear_files()

    def _start_step(self, state: UploadState, compute: Any, on_result: Any) -> None:
        self.state = UploadState.RECEIVING  # so that cancelling the previous step keeps the files
        self.store.cancel_activity()
        self.state = state
        self.store.start_activity("Reading", compute, on_result, self._abandon_step)

    def _abandon_step(self) -> None:
        if self.state in (UploadState.READING, UploadState.LOADING):
            self.reset_form()

    def _wait_for_files(self, missing_names: list[str]) -> None:
        if not missing_names:
            self.reset_form()
            return
        previous, self.state = self.state, UploadState.RECEIVING
        if previous in (UploadState.READING, UploadState.LOADING):
            self.store.cancel_activity()

    def _inspect(
        self,
        request: ReadRequest,
        link_settings: Settings | None = None,
        edited_source: CatalogueSource | None = None,
    ) -> None:
        self._request, self._link_settings = request, link_settings
        self._edited_source = edited_source
        self._start_step(
            UploadState.READING, lambda _: inspect_files(request.files), self._show_file
        )

    def _show_file(self, content: tuple[str, Frame] | Table) -> None:
        store, request = self.store, self._request
        if not isinstance(content, Table):
            self.reset_form()
            name, frame = content
            query = {"file": request.listed_name} if request.listed_name else {}
            open_saved_fit(store, frame, name, query)
            if self._link_settings and self._link_settings.get_changes():
                store.settings = replace(self._link_settings, models=store.settings.models)
            return
        custom_bands = [band.name for band in store.settings.models.filters]
        self.column_form = ColumnForm(store.tasks, content, custom_bands, request.options)
        self.row_form = RowSelectionForm(content.colnames, request.options)
        self.form.objects, self.state = [], UploadState.CONFIRMING
        if request.listed_name and not (self.column_form.problem or self._edited_source):
            self.confirm_columns()
        else:
            self._open_form()

    def _open_form(self) -> None:
        guard = self.store.tasks.guard_callback
        size: dict[str, Any] = {"sizing_mode": "fixed", "height": 34}
        names = escape(", ".join(map(get_file_name, self._request.files))[:200])
        script = _SCROLL_TO_TOP if self.store.tasks.is_served else ""
        self._error = create_html(margin=0)
        self.form.objects = [
            create_html(f"<h3>Confirm the columns of {names}</h3>{script}"),
            self.column_form,
            create_heading("Select rows"),
            self.row_form,
            self._error,
            create_flex_row(
                create_button(
                    "Use these columns",
                    guard(self.confirm_columns),
                    color="primary",
                    width=170,
                    **size,
                ),
                create_button("Cancel", guard(self.reset_form), width=100, **size),
            ),
        ]
        self._draw_state()

    def _show_loaded(self, result: CatalogueSource | str) -> None:
        """Show the catalogue, or the form with the message of an error."""
        if isinstance(result, str):
            self.state = UploadState.CONFIRMING
            if not self.form.objects:
                self._open_form()
            self._error.object = format_notice(result, alert=True)
            return
        is_revision = self._edited_source is self.store.source
        self.reset_form()
        if is_revision:
            self.store.revise_source(result)
        else:
            self.store.open_source(result, self._link_settings)

    @param.depends("store.new_field_requested", watch=True)
    def _discard_files(self) -> None:
        self.reset_form()

    @param.depends("state", "store.source", watch=True)
    def _draw_state(self) -> None:
        is_idle, source = self.state is UploadState.IDLE, self.store.source
        is_form_open = self.state in (UploadState.CONFIRMING, UploadState.LOADING)
        self.form.visible = is_form_open and bool(self.form.objects)
        self._edit.visible = is_idle and isinstance(source, FileSource)
        self._gaia_zone.visible = is_idle
        hint = f"A Gaia table of this field is cross-matched with {source.catalogue.name[:60]}."
        hint = hint if is_idle else "Confirm or cancel the catalogue first."
        self._gaia_hint.object = f"<small>{escape(hint)}</small>"
