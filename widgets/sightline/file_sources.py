"""Reading a visitor's files. These functions run on threads, and touch no widget."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from astropy.table import Table

from hmead.catalogue import guess_columns
from hmead.errors import HmeadError
from hmead.provenance.catalogue_source import (
    MAX_UPLOAD_BYTES,
    CatalogueSource,
    InputFile,
    attach_gaia_file,
    get_file_name,
    read_source,
)
from hmead.provenance.url_state import encode_json
from hmead.results.storage import is_saved_fit, load
from hmead.tables import read_tables
from hmead.tables.limits import MAX_BYTES

from .frames import Frame, create_fit_frame

_FITS_BLOCK_BYTES = 2880
_PREVIEW_ROW_COUNT = 200
_READ_OPTIONS = {"surveys": list, "columns": dict, "centre": str, "column_limits": dict}


@dataclass(frozen=True, eq=False)
class ReadRequest:
    """Everything needed to read a catalogue again with other options."""

    files: tuple[InputFile, ...]
    options: dict[str, Any] = field(default_factory=dict)  # of `read_catalogue`
    listed_name: str = ""  # for files in the data directory
    gaia_file: InputFile | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class FileSource(CatalogueSource):
    """A catalogue that was read from files."""

    request: ReadRequest


def inspect_files(files: tuple[InputFile, ...]) -> tuple[str, Frame] | Table:
    """Return the name and frame of a saved fit among `files`, or else a table's first rows."""
    for file in files:
        if isinstance(file, Path):
            with file.open("rb") as stream:
                is_fit = len(files) == 1 and is_saved_fit(stream.read(_FITS_BLOCK_BYTES))
        else:
            is_fit = is_saved_fit(file[1])
        if is_fit:
            content = file.read_bytes() if isinstance(file, Path) else file[1]
            return get_file_name(file), create_fit_frame(load(content))
    first = files[0]
    source, limit = (first, MAX_BYTES) if isinstance(first, Path) else (first[1], MAX_UPLOAD_BYTES)
    tables = read_tables(source, get_file_name(first), max_bytes=limit)
    table = max(tables, key=lambda candidate: bool(guess_columns(candidate).suggested))
    return table[:_PREVIEW_ROW_COUNT].copy()


def read_files(request: ReadRequest) -> CatalogueSource:
    """Read one sightline's catalogue, and attach the Gaia table if the request has one."""
    source = read_source(request.files, **request.options)
    source.catalogue.require_one_sightline()
    query = {"file": request.listed_name, "read": encode_json(request.options)}
    source = FileSource(
        source.catalogue, source.code, query if request.listed_name else {}, request=request
    )
    return attach_gaia(source, request.gaia_file) if request.gaia_file else source


def attach_gaia(source: CatalogueSource, file: InputFile) -> CatalogueSource:
    """Cross-match with a Gaia table, which a FileSource keeps for when it is read again."""
    source = attach_gaia_file(source, file)
    if isinstance(source, FileSource):
        return replace(source, request=replace(source.request, gaia_file=file))
    return source


def decode_read_options(text: str) -> dict[str, Any]:
    """Parse the `read` value of a link. `read_catalogue` validates the contents."""
    try:
        options = json.loads(text)
        types: dict[str, Any] = _READ_OPTIONS | {"radius": int | float}
        if all(isinstance(value, types[name]) for name, value in options.items()):
            return options
    except ValueError, AttributeError, KeyError, RecursionError:
        pass
    raise HmeadError(f"The link's read options are not valid: {text[:60]!r}.")
