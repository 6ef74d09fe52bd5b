"""Writing a table atomically, with its metadata, in the format that its file name gives."""

import csv
from os import PathLike
from pathlib import Path

import numpy as np
from astropy.table import Column, Table
lazy from astropy.io import ascii

from hmead.errors import HmeadError
from hmead.tables.csv_format import write_csv
from hmead.tables.fits_format import write_fits
from hmead.tables.latex_format import write_latex
from hmead.tables.schema import (
    SCHEMA_KEY,
    format_compact_json,
    is_plain_name,
    rename_invalid_columns,
    to_json_meta,
    to_plain_column,
)
from hmead.tables.votable_format import write_votable
from hmead.utils.files import write_atomically

FORMATS = {
    ".fits": "fits",
    ".fit": "fits",
    ".ecsv": "ecsv",
    ".csv": "csv",
    ".vot": "votable",
    ".votable": "votable",
    ".xml": "votable",
    ".tex": "latex",
}


def get_table_format(path: str | PathLike[str]) -> str:
    """Return the format for the suffix of `path`, or raise HmeadError if there is none."""
    suffix = Path(path).suffix.lower()
    if suffix not in FORMATS:
        raise HmeadError(
            f"Cannot write {path}: end the name with .fits, .ecsv, .csv, .vot or .tex."
        )
    return FORMATS[suffix]


def write_table(table: Table, path: str | PathLike[str]) -> None:
    """Write `table` with its units and ``meta``, replacing any file at `path` atomically.

    Parameters
    ----------
    table : astropy.table.Table
        Its columns may have any name and type; docs/formats.md gives how each is stored.
    path : path-like
        Ends with .fits, .ecsv, .csv, .vot or .tex.
    """
    writers = {
        "fits": write_fits,
        "ecsv": _write_ecsv,
        "csv": write_csv,
        "votable": write_votable,
        "latex": write_latex,
    }
    write = writers[get_table_format(path)]
    with write_atomically(path) as temporary_path:
        write(table, temporary_path)


def _write_ecsv(table: Table, path: Path) -> None:
    """ECSV stores mixin columns itself."""
    table = Table(table, meta=to_json_meta(table.meta), copy=False)
    for name, column in list(table.items()):
        if isinstance(column, Column) and not column.dtype.names:
            table.replace_column(name, to_plain_column(column), copy=False)
    if names := rename_invalid_columns(table, _is_valid_ecsv_name):
        table.meta[SCHEMA_KEY] = format_compact_json({"names": names})
    writer = ascii.get_writer(writer_cls=ascii.Ecsv)
    first = table.columns[0]
    is_text = isinstance(first, Column) and first.dtype.kind == "U"
    if is_text and (np.strings.find(np.asarray(first), "#") >= 0).any():
        writer.data.splitter.quoting = csv.QUOTE_ALL  # or the row would read back as a comment
    text = "\n".join([*writer.write(table), ""])
    path.write_text(text, encoding="utf-8", errors="replace", newline="")


def _is_valid_ecsv_name(name: str) -> bool:
    return is_plain_name(name) and not name.startswith("#")
