"""Creating and saving Matplotlib figures."""

import json
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

lazy from matplotlib import rc_context
lazy from matplotlib.figure import Figure

from hmead.utils.files import write_atomically


def create_figure(**options: Any) -> Figure:
    """Return a figure that renders in a notebook without pyplot. `options` go to `Figure`."""

    class NotebookFigure(Figure):
        def _repr_png_(self) -> bytes:
            self.savefig(image := BytesIO(), format="png", dpi=110)
            return image.getvalue()

    return NotebookFigure(layout="constrained", **options)


def save_figure(figure: Figure, path: str | PathLike[str], meta: dict[str, Any]) -> None:
    """Write `figure` atomically as PDF, PNG or SVG, with `meta` as JSON in its metadata."""
    key = "Subject" if Path(path).suffix.lower() == ".pdf" else "Description"
    fonts = rc_context({"pdf.fonttype": 42})  # TrueType: journals reject Type 3
    with write_atomically(path) as temporary_path, fonts:
        figure.savefig(temporary_path, dpi=300, metadata={key: json.dumps(meta, default=str)})
