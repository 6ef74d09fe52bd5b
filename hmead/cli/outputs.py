"""The output options of the commands, and the rules on replacing an existing file."""

import json
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import StrEnum
from os import PathLike
from pathlib import Path

import click

from hmead.errors import HmeadError
from hmead.utils.files import check_not_input, check_output_path, read_head
lazy from hmead.tables import fits_format
lazy from hmead.tables.latex_format import META_PREFIX
lazy from hmead.tables.readers import open_tables
lazy from hmead.tables.schema import META_COLUMN, META_KEY
lazy from hmead.tables.writers import get_table_format

_HEAD_BYTES = 1_000_000  # includes the metadata of every table format
FIGURE_SUFFIXES = (".pdf", ".png", ".svg")
_FIT_META_KEY = "catalogue_bands"  # in the metadata of every table and figure of a fit


class FileKind(StrEnum):
    """What a file holds. A command replaces only a file of the kind that it writes."""

    FIT = "a saved fit"
    MAP = "a saved map"
    CATALOGUE = "a catalogue"
    SIMULATION = "a simulation"
    MATCHES = "a table of matches"
    TARGETS = "a table of dereddened targets"
    FIT_TABLE = "a table of a fit"
    FIT_FIGURE = "a figure of a fit"
    MAP_EXPORT = "an export of a map"
    EMPTY = "empty"
    FOREIGN = "not an output of hmead"


def output_options[F: Callable[..., None]](help: str, *, required: bool = True) -> Callable[[F], F]:
    """Return a decorator that adds -o/--output, with the text `help`, and --overwrite."""
    output = click.option("-o", "--output", required=required, type=Path, metavar="FILE", help=help)
    overwrite = click.option(
        "--overwrite", is_flag=True, help="Replace the output file even if it is of another kind."
    )
    return lambda command: output(overwrite(command))


def check_output(
    path: Path,
    *kinds: FileKind,
    overwrite: bool,
    inputs: Iterable[str | PathLike[str] | None] = (),
) -> None:
    """Raise HmeadError unless a command may write one of `kinds` to `path`.

    Call this before the work starts. None of `inputs` is replaced, even with `overwrite`.
    """
    if not {FileKind.FIT, FileKind.FIT_FIGURE} & set(kinds):
        get_table_format(path)
    check_output_path(path)
    check_not_input(path, *inputs)
    if not overwrite and (existing := identify_file(path)) not in (FileKind.EMPTY, *kinds):
        raise HmeadError(
            f"{path} is {existing}, and would be replaced by {kinds[0]}. "
            "Choose another name, or add --overwrite."
        )


def identify_file(path: Path) -> FileKind:
    """Return the kind of the file at `path`, from its content. A missing file is empty."""
    if not path.exists() or not path.stat().st_size:
        return FileKind.EMPTY
    with path.open("rb") as stream:
        head = read_head(stream, _HEAD_BYTES)
    if fits_format.has_primary_card(head, fits_format.FIT_CARD):
        return FileKind.FIT
    if fits_format.has_primary_card(head, fits_format.MAP_CARD):
        return FileKind.MAP
    if path.suffix.lower() in FIGURE_SUFFIXES:  # a PDF has its metadata at the end
        is_figure = _FIT_META_KEY.encode() in path.read_bytes()
        return FileKind.FIT_FIGURE if is_figure else FileKind.FOREIGN
    if head.endswith(f",{META_COLUMN}\n".encode()) and head.count(b"\n") == 1:
        return FileKind.EMPTY
    if head.startswith(META_PREFIX.encode()):
        with suppress(TypeError, ValueError):
            return _classify_meta(dict(json.loads(head.splitlines()[0][len(META_PREFIX) :])), path)
    if not any(mark.encode() in head for mark in (META_KEY, META_COLUMN, "# hmead:", "# %ECSV")):
        return FileKind.FOREIGN  # without parsing what may be a large file
    try:
        with open_tables(path, chunk_bytes=_HEAD_BYTES) as readers:
            meta = next(readers[0]).meta
    except HmeadError, IndexError, StopIteration:
        return FileKind.FOREIGN
    return _classify_meta(meta, path)


def _classify_meta(meta: dict, path: Path) -> FileKind:
    if "target_notes" in meta:
        return FileKind.TARGETS
    if "map_bands" in meta:
        return FileKind.MAP_EXPORT
    if _FIT_META_KEY in meta:
        return FileKind.FIT_TABLE
    if "left_rows" in meta or "catalogue1_rows" in meta:
        return FileKind.MATCHES
    if meta.keys() >= {"name", "simulated", "notes"} or (
        ".true_" in path.name and "simulated" in meta
    ):
        return FileKind.SIMULATION if meta["simulated"] else FileKind.CATALOGUE
    return FileKind.FOREIGN


def save_result(save: Callable[[Path], object], path: Path, fallback_suffix: str = ".ecsv") -> None:
    """Call `save(path)`. If that fails, save to a temporary directory and raise HmeadError."""
    try:
        save(path)
    except (HmeadError, OSError) as error:
        fallback = Path(tempfile.mkdtemp(prefix="hmead-"), f"result{fallback_suffix}")
        save(fallback)
        raise HmeadError(f"{str(error).rstrip('.')}. The result is saved in {fallback}.") from error
