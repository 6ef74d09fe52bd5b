"""File uploads and downloads."""

import io
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import RLock
from typing import Any

import panel as pn

from hmead.provenance.catalogue_source import MAX_UPLOAD_MB

from .components import STRETCH, STRETCH_SPACED, create_html

type UploadedFile = tuple[str, bytes]  # name and content

TABLE_FORMATS = ["fits", "ecsv", "csv", "vot"]
# FileDropper cannot abort a transfer: the file would arrive although its button had been pressed.
_HIDE_ABORT_CSS = """
.filepond--action-abort-item-processing, .filepond--file-status-sub { display: none !important; }
"""
# FileDropper does not tell Python of files that are still on their way, so
# the browser copies the names in each zone to the hidden input that follows it.
_REPORT_FILE_NAMES = """<script>
if (!window.hmeadReportsFileNames) document.addEventListener("FilePond:updatefiles", (event) => {
    const path = event.composedPath()
    const zone = Bokeh.index.query_one((view) => view.model.chunk_size && path.includes(view.el))
    const input = zone?.parent?.model.children?.find((model) => model.tags.includes("file names"))
    const names = event.detail.items.map(({file}) => file._relativePath || file.name)
    if (input) input.value = JSON.stringify(names)
})
window.hmeadReportsFileNames = true
</script>"""


def create_file_dropper(**options: Any) -> pn.widgets.FileDropper:
    """Create a compact drop zone that refuses more than `MAX_UPLOAD_MB`."""
    return pn.widgets.FileDropper(
        layout="compact",
        # An empty list is not sent to the browser, whose default PDF preview throws an error
        # when a drop zone is replaced during an upload.
        previews=["image"],
        max_file_size=f"{MAX_UPLOAD_MB}MB",
        max_total_file_size=f"{MAX_UPLOAD_MB}MB",
        width=None,
        stylesheets=[_HIDE_ABORT_CSS],
        min_height=76,
        **STRETCH_SPACED | options,
    )


def get_dropped_files(value: Mapping[str, str | bytes]) -> list[UploadedFile]:
    """Convert a FileDropper's value to bytes, so that text is never taken for a server path."""
    return [
        (name, content.encode() if isinstance(content, str) else content)
        for name, content in value.items()
    ]


def write_to_buffer(write: Callable[[Path], Any], extension: str) -> io.BytesIO:
    """Return the content that `write` puts in a temporary file with this extension."""
    with TemporaryDirectory() as directory:
        write(path := Path(directory) / f"download.{extension}")
        return io.BytesIO(path.read_bytes())


class DropZone(pn.Column):
    """A drop zone that reports exactly the files which the visitor sees in it.

    Parameters
    ----------
    on_files : callable
        Receives the files, once all of them have arrived.
    label : str
        The zone has the CSS class ``drop-{label}``.
    multiple : bool
        Whether it accepts several files.
    on_incomplete : callable, optional
        Receives the names of the files still to arrive, or an empty list if the zone was emptied.
    """

    def __init__(
        self,
        on_files: Callable[[list[UploadedFile]], Any],
        label: str,
        multiple: bool = False,
        on_incomplete: Callable[[list[str]], Any] = lambda _: None,
    ) -> None:
        super().__init__(**STRETCH)
        self._on_files, self._on_incomplete = on_files, on_incomplete
        self._label, self._multiple = label, multiple
        # Panel may process a file on a worker thread while the event loop processes the names.
        self._lock = RLock()
        self._script = create_html(_REPORT_FILE_NAMES, margin=0)
        self.clear_files()

    def clear_files(self) -> None:
        """Discard the files, including partial uploads, by replacing the widgets."""
        classes = [f"drop-{self._label}"]
        self._dropper = create_file_dropper(multiple=self._multiple, css_classes=classes)
        self._names = pn.widgets.TextInput(
            visible=False, width=0, tags=["file names"], max_length=10**6
        )
        self._reported_files: list[UploadedFile] = []
        for widget in (self._dropper, self._names):
            widget.param.watch(self._on_change, "value")
        self.objects = [self._dropper, self._names, self._script]

    def _on_change(self, event: Any) -> None:
        with self._lock:
            if event.obj in (self._dropper, self._names):  # and not a widget that was replaced
                self._report_files()

    def _report_files(self) -> None:
        arrived = dict(get_dropped_files(dict(self._dropper.value)))
        # Sorted, so that the order of the rows does not depend on the order of the drops.
        names = sorted(json.loads(self._names.value) if self._names.value else arrived)
        missing = [name for name in names if name not in arrived]
        if missing or not names:
            self._reported_files = []
            self._on_incomplete(missing)
        elif (files := [(name, arrived[name]) for name in names]) != self._reported_files:
            self._reported_files = files
            self._on_files(files)
