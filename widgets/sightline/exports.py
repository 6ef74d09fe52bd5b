"""Downloads, the Python that repeats a fit, and a link to it."""

import io
import re
from functools import partial
from html import escape
from typing import Any
from urllib.parse import urlencode

import astropy.units as u
import panel as pn
import param
from astropy.table import QTable

from hmead.errors import HmeadError
from hmead.fitting.stage import Stage
from hmead.provenance.script_export import export_python_script
from hmead.provenance.url_state import encode_query
from hmead.results.fit import TABLES, Fit
from hmead.tables.writers import write_table

from ..common.components import (
    STRETCH,
    STRETCH_SPACED,
    create_button,
    create_flex_column,
    create_flex_row,
    create_html,
)
from ..common.file_transfer import TABLE_FORMATS, write_to_buffer
from ..common.formatting import QUANTITY_LABELS
from ..common.session_tasks import format_error
from ..common.style import BUTTON_CSS
from .custom_models import get_model_spec
from .store import Store
from .view import View, redraw_on

_CONTENTS = {"The whole fit, with its draws": "fit", "Figure": "figure"}
_CONTENTS |= {f"Table: {name}": name for name in TABLES}
_FORMATS = {"fit": ["fits"], "figure": ["pdf", "png", "svg"]}
_EXTINCTION_COLUMN = re.compile(r"(A|sigma_A|depth|dust_density)(_err|_(low|high)(95)?)?")
_FILE_SUFFIXES = {"A6250": "A6250", "A_V": "AV", "E(B-V)": "EBV"}
_DEFAULT_ADDRESS = "http://localhost:5006/"
# Browsers offer the clipboard only on localhost and https.
_COPY_TO_CLIPBOARD = "navigator.clipboard?.writeText(field.value) ?? prompt('Copy:', field.value)"


def format_python(store: Store) -> str:
    """Return a script for the fit on screen or, if there is none, for the controls."""
    record = store.record
    if record and record.load_code:
        return f"import hmead\n\n{record.load_code}\n"
    settings = record.frame.settings if record else store.settings
    script = export_python_script(
        store.source, settings, get_model_spec(store, settings.models).code
    )
    if record and not record.fit.converged and record.status.label == Stage.STOPPED:
        return f"{script}# The fit on screen was stopped early; this runs it to the end.\n"
    if record and record.is_live_update:
        return f"{script}# Equal to the live refit on screen within Monte Carlo error.\n"
    return script


def format_query(store: Store) -> str:
    """Return the URL query of the fit on screen or, if there is none, of the controls."""
    record, query = store.record, store.source.query
    if record and record.load_code and query:
        return urlencode(query)  # the saved fit holds its settings
    return urlencode(encode_query(query, record.frame.settings if record else store.settings))


def find_extinction_columns(table: QTable) -> list[str]:
    """Return the columns of a fit's table that are proportional to A6250."""
    names = filter(_EXTINCTION_COLUMN.fullmatch, table.colnames)
    return [name for name in names if isinstance(table[name], u.Quantity)]


def write_download(fit: Fit, contents: str, extension: str, quantity: str) -> io.BytesIO:
    """Return the file of the whole fit, or of its figure or a table in `quantity`."""
    if contents == "fit":
        return write_to_buffer(fit.save, extension)
    if contents == "figure":
        band = None if quantity == "A6250" else quantity
        return write_to_buffer(lambda path: fit.export(path, band=band), extension)
    return write_to_buffer(partial(write_table, fit.get_table(contents, quantity)), extension)


class ExportView(View):
    """A download button, the Python and a link, which all describe the same fit."""

    contents: param.Selector[Any] = param.Selector(objects=_CONTENTS)
    extension: param.Selector[Any] = param.Selector(objects=_FORMATS["fit"], label="Format")

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        select = pn.widgets.Select.from_param
        self.download = pn.widgets.FileDownload(
            label="Download",
            callback=self.create_file,
            stylesheets=[BUTTON_CSS],
            color="primary",
            **STRETCH_SPACED,
        )
        self._python = create_html(css_classes=["python"])
        self.script = pn.widgets.TextAreaInput(visible=False, max_length=10**6)
        self.link = pn.widgets.TextInput(label="Link", max_length=10**5, **STRETCH_SPACED)
        self._download_note, self._link_note = create_html(), create_html()
        copy_python, copy_link = create_button("Copy the Python"), create_button("Copy the link")
        copy_python.js_on_click({"field": self.script}, _COPY_TO_CLIPBOARD)
        copy_link.js_on_click({"field": self.link}, _COPY_TO_CLIPBOARD)
        choices = pn.Row(
            select(self.param.contents, **STRETCH_SPACED),
            select(self.param.extension, width=80, margin=(4, 0, 4, 8)),
            **STRETCH,
        )
        columns = {
            "Download": [choices, self.download, self._download_note],
            "Repeat in Python": [self._python, self.script, copy_python],
            "Share": [self.link, self._link_note, copy_link],
        }
        self.layout = create_flex_row(
            *(
                create_flex_column(create_html(f"<h3>{title}</h3>"), *items, basis=280)
                for title, items in columns.items()
            ),
            gap="8px 28px",
        )
        self._draw_download()
        self._draw_provenance()

    async def create_file(self) -> io.BytesIO:
        """Write the chosen download on a thread."""
        store = self.store
        try:
            if store.fit is None:
                raise HmeadError("There is no finished fit to download.")
            request = store.fit, self.contents, self.extension, store.quantity
            return await store.tasks.run_in_thread(write_download, *request)
        except Exception as error:
            store.report_error(format_error(error))
            raise

    @param.depends("contents", watch=True)
    def _update_formats(self) -> None:
        self.param.extension.objects = formats = _FORMATS.get(
            self.contents, [*TABLE_FORMATS, "tex"]
        )
        self.extension = self.extension if self.extension in formats else formats[0]

    @param.depends("contents", "extension", "store.record", "store.quantity", watch=True)
    def _draw_download(self) -> None:
        store, fit, name, note = self.store, self.store.fit, self.contents, ""
        if name == "fit":
            note = "It always holds A₆₂₅₀. Open it again under Upload, or with hmead.load."
        elif name == "figure" or (fit and find_extinction_columns(getattr(fit, name))):
            name += f"_{_FILE_SUFFIXES[store.quantity]}"
            note = f"Extinctions are given as {QUANTITY_LABELS[store.quantity]}."
        prefix = "simulated_" if store.source.catalogue.simulated else ""
        self.download.param.update(
            disabled=fit is None, filename=f"{prefix}{name}.{self.extension}"
        )
        self._download_note.object = f"<small>{note}</small>"

    @redraw_on("record", "settings", "source")
    def _draw_provenance(self) -> None:
        store, location = self.store, pn.state.location
        self.script.value = script = format_python(store)
        self._python.object = f"<pre>{escape(script)}</pre>"
        address = location.href if location and store.tasks.is_served else _DEFAULT_ADDRESS
        self.link.value = f"{re.split('[?#]', address)[0]}?{format_query(store)}"
        models = store.settings.models
        is_complete = store.source.query and not (models.filters or models.isochrones)
        note = (
            "this sightline and its settings" if is_complete else "the settings, without your files"
        )
        stale = " That is the fit on screen: the controls have changed since."
        self._link_note.object = (
            f"<small>It opens {note}.{stale if store.record and store.is_stale else ''}</small>"
        )
