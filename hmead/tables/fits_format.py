"""FITS tables with nested metadata, UTF-8 text and arbitrary column names."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
from astropy.table import MaskedColumn, Table
lazy from astropy.io import fits

from hmead.errors import HmeadError
from hmead.tables.columns import decode_text_columns
from hmead.tables.limits import check_byte_count, check_row_count, compute_chunk_rows
from hmead.tables.schema import (
    META_KEY,
    SCHEMA_KEY,
    apply_schema,
    encode_masked_flags,
    format_compact_json,
    remove_unsupported_units,
    rename_invalid_columns,
    to_json_meta,
    to_plain_table,
)
from hmead.utils.files import write_atomically

SIGNATURE = b"SIMPLE  ="
BLOCK_BYTES = 2880
FIT_CARD, MAP_CARD = "HMEADFMT", "HMEADMAP"  # in the primary header of a saved fit, a saved map
_MAX_COLUMNS = 999  # of the FITS standard
_FRAME_CARDS = ("RADESYS", "RADECSYS", "EQUINOX")
_RESERVED_CARD = re.compile(
    r"T[A-Z]+\d+|NAXIS\d*|END|SIMPLE|THEAP|CONTINUE|BSCALE|BZERO|BLANK|CHECKSUM|DATASUM|HMEAD..."
)
_VALID_NAME = re.compile(r"\w([ -&(-~]{0,60}[!-%(-~])?", re.ASCII)


def has_primary_card(head: bytes, keyword: str) -> bool:
    """Return whether a file that starts with `head` is FITS with `keyword` in its first block."""
    return head.startswith(SIGNATURE) and f"{keyword:8}=".encode() in head[:BLOCK_BYTES]


def open_fits_tables(
    stream: IO[bytes], max_bytes: int, chunk_bytes: int | None
) -> list[Iterator[Table]]:
    """Return an iterator of chunks for each table extension. `stream` must stay open."""
    hdus = fits.open(stream, memmap=False, character_as_bytes=True, lazy_load_hdus=True)
    frame_cards = {key: hdus[0].header[key] for key in _FRAME_CARDS if key in hdus[0].header}

    def read_chunks(hdu: fits.BinTableHDU | fits.TableHDU) -> Iterator[Table]:
        for chunk in _split_extension(hdu, stream, max_bytes, chunk_bytes):
            table = read_fits_extension(chunk)
            if not table.meta.keys() & set(_FRAME_CARDS):
                table.meta |= frame_cards
            yield table

    return [read_chunks(hdu) for hdu in hdus if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)]


def _split_extension(
    hdu: fits.BinTableHDU | fits.TableHDU,
    stream: IO[bytes],
    max_bytes: int,
    chunk_bytes: int | None,
) -> Iterator[fits.BinTableHDU | fits.TableHDU]:
    """Yield `hdu` in ranges of rows. Unlike a memory map, this streams compressed files too."""
    header, data_offset = hdu.header.copy(), hdu.fileinfo()["datLoc"]
    row_count, row_bytes = header["NAXIS2"], header["NAXIS1"]

    def read_bytes(offset: int, byte_count: int) -> bytes:
        stream.seek(data_offset + offset)
        if len(data := stream.read(byte_count)) < byte_count:
            raise HmeadError("the FITS file is cut short. Download it again.")
        return data

    # Rows that point into a heap of variable-length arrays cannot be separated from it.
    if chunk_bytes is None or hdu.size <= chunk_bytes or header.get("PCOUNT"):
        check_row_count(row_count)
        check_byte_count(hdu.size, max_bytes)
        read_bytes(hdu.size - 1, 1)
        yield hdu
        return
    chunk_rows = compute_chunk_rows(row_count, row_bytes, chunk_bytes)
    for start in range(0, row_count, chunk_rows):
        header["NAXIS2"] = min(chunk_rows, row_count - start)
        data = read_bytes(start * row_bytes, header["NAXIS2"] * row_bytes)
        headers = (fits.PrimaryHDU().header.tostring() + header.tostring()).encode()
        content = io.BytesIO(headers + data + bytes(-len(data) % BLOCK_BYTES))
        yield fits.open(content, character_as_bytes=True)[1]


def read_fits_extension(hdu: fits.BinTableHDU | fits.TableHDU) -> Table:
    """Return the table in `hdu`, with any metadata and schema that hmead stored in it."""
    table = Table.read(hdu, unit_parse_strict="silent")
    decode_text_columns(table)
    apply_schema(table, json.loads(table.meta.pop(SCHEMA_KEY, "{}")))
    if META_KEY in table.meta:
        table.meta = json.loads(table.meta[META_KEY])
    return table


def write_fits(table: Table, path: Path) -> None:
    """Write `table` to `path` as the only extension."""
    _build_extension(table).writeto(path)


def write_extensions(
    path: str | PathLike[str],
    cards: dict[str, Any],
    tables: dict[str, Table],
    images: dict[str, tuple[np.ndarray, str]],
) -> None:
    """Write a multi-extension FITS file atomically, with checksums.

    Parameters
    ----------
    path : path-like
        The file to create or replace.
    cards : dict
        The primary header: a value or a (value, comment) pair by keyword.
    tables, images : dict
        Each table, and each (array, unit) pair, by extension name.
    """
    hdus = fits.HDUList([fits.PrimaryHDU()])
    hdus[0].header.update(cards)
    for name, table in tables.items():
        hdus.append(_build_extension(table))
        hdus[-1].name = name.upper()
    for name, (values, unit) in images.items():
        hdus.append(fits.ImageHDU(values, name=name))
        hdus[-1].header["BUNIT"] = unit
    with write_atomically(path) as temporary_path:
        hdus.writeto(temporary_path, checksum="datasum")


def _build_extension(table: Table) -> fits.BinTableHDU:
    meta = to_json_meta(table.meta)
    table, schema = to_plain_table(table)
    if len(table.columns) > _MAX_COLUMNS:
        raise HmeadError(
            f"FITS holds at most {_MAX_COLUMNS} columns, got {len(table.columns):,}. Write .ecsv."
        )
    schema |= {
        "names": rename_invalid_columns(table, _VALID_NAME.fullmatch),
        "units": remove_unsupported_units(table, "fits"),
        "flags": encode_masked_flags(table),
    }
    for name, column in list(table.items()):
        if column.dtype.kind == "U":
            table[name] = np.strings.encode(np.ma.filled(column, ""), "utf-8", "replace")
        elif column.dtype.kind == "i" and isinstance(column, MaskedColumn):
            table[name] = _choose_null_value(column)
    hdu = fits.table_to_hdu(table, character_as_bytes=True)
    _add_scalar_cards(hdu.header, meta)
    hdu.header[META_KEY] = format_compact_json(meta)
    if any(schema.values()):
        hdu.header[SCHEMA_KEY] = format_compact_json(schema)
    return hdu


def _choose_null_value(column: MaskedColumn) -> MaskedColumn:
    """Set a TNULL value that no row holds. Astropy's default, 999999, may be an identifier."""
    column = column.astype("i8")
    null_value = np.iinfo("i8").min
    while (column == null_value).filled(False).any():
        null_value += 1
    return MaskedColumn(column, fill_value=null_value)


def _add_scalar_cards(header: fits.Header, meta: dict[str, Any]) -> None:
    """Copy the scalars of `meta` to cards of their own, for other programs to show."""
    for key, value in meta.items():
        keyword = key.upper()
        is_valid = re.fullmatch(r"[\w-]{1,30}", key, re.ASCII) and isinstance(
            value, str | int | float
        )
        if not is_valid or keyword in header or _RESERVED_CARD.fullmatch(keyword):
            continue
        value = json.dumps(value)[1:-1] if isinstance(value, str) else value
        with suppress(ValueError):  # a value that no card can hold is still in the JSON
            card = fits.Card(keyword if len(keyword) <= 8 else f"HIERARCH {keyword}", value)
            card.image  # noqa: B018
            header.append(card)
