"""VOTables with nested metadata and coordinate frames."""

import io
import json
import math
import re
from pathlib import Path
from typing import IO
lazy from xml.parsers import expat

import numpy as np
from astropy.table import Table
lazy from astropy.io import votable

from hmead.errors import HmeadError
from hmead.tables.columns import add_note
from hmead.tables.limits import check_byte_count, check_row_count
from hmead.tables.schema import (
    FRAME_KEY,
    META_KEY,
    SCHEMA_KEY,
    apply_schema,
    encode_masked_flags,
    is_plain_name,
    remove_unsupported_units,
    rename_invalid_columns,
    to_json_meta,
    to_plain_table,
)
from hmead.utils.files import read_head

XML_PROLOGUE = re.compile(rb"((?:\xef\xbb\xbf)?\s*)<(\?xml|!|VOTABLE|html)", re.IGNORECASE)
_INVALID_XML_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def read_votables(stream: IO[bytes], max_bytes: int) -> list[Table]:
    """Return the tables of a VOTable. The ``meta`` of a column gains its COOSYS."""
    prologue = XML_PROLOGUE.match(read_head(stream, 1 << 16))
    start = len(prologue[1]) if prologue else 0
    stream.seek(start)
    _scan_document(stream, max_bytes)
    stream.seek(start)
    document = votable.parse(io.BytesIO(stream.read()), verify="ignore")
    infos = {info.name: info.value for info in document.iter_info()}
    frames = {
        coosys.ID: f"{(coosys.system or '').removeprefix('eq_')} {coosys.equinox or ''}"
        for coosys in document.iter_coosys()
    }
    tables = []
    for element in document.iter_tables():
        table = element.to_table(use_names_over_ids=True)
        references = [field.ref for field in element.fields]
        for column, reference in zip(table.itercols(), references, strict=True):
            if reference in frames:
                column.meta[FRAME_KEY] = frames[reference]
        if META_KEY in infos:
            table.meta = json.loads(infos[META_KEY])
        elif len(frames) == 1 and not frames.keys() & set(references):
            (table.meta["COOSYS"],) = frames.values()
        apply_schema(table, json.loads(infos.get(SCHEMA_KEY, "{}")))
        if infos.get("QUERY_STATUS") == "OVERFLOW":
            add_note(table, "The archive cut this table short at its row limit.")
        tables.append(table)
    return tables


def _scan_document(stream: IO[bytes], max_bytes: int) -> None:
    """Check the size limits in constant memory, and reject the links that astropy would follow."""
    row_count = declared_row_count = row_width = 0

    def check_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row_count, declared_row_count, row_width
        if tag == "TD":
            return
        tag = tag.rpartition(":")[2].upper()
        if tag == "HTML":
            raise HmeadError("it is a web page, not a table. Download the table itself.")
        if tag in ("FITS", "PARQUET") or (tag == "STREAM" and "href" in " ".join(attributes)):
            raise HmeadError("the VOTable points to data elsewhere. Save it with the data inline.")
        if tag == "TABLE":
            row_count, declared_row_count, row_width = 0, int(attributes.get("nrows") or 0), 0
        elif tag == "FIELD" and not (size := attributes.get("arraysize", "1")).endswith("*"):
            row_width += math.prod(map(int, re.findall(r"\d+", size)))
        elif tag == "TR":
            row_count += 1
        check_row_count(max(row_count, declared_row_count))
        check_byte_count(row_width * max(row_count, declared_row_count, 1), max_bytes)

    def reject_entity(*_: object) -> None:
        raise HmeadError("the VOTable declares XML entities, which are not allowed.")

    parser = expat.ParserCreate()
    parser.StartElementHandler = check_element
    parser.EntityDeclHandler = reject_entity
    while block := stream.read(1 << 22):
        parser.Parse(block)
    parser.Parse(b"", True)


def write_votable(table: Table, path: Path) -> None:
    """Write `table` to `path`. Characters that XML forbids become U+FFFD."""
    meta = to_json_meta(table.meta)
    table, schema = to_plain_table(table)
    schema |= {
        "names": rename_invalid_columns(table, is_plain_name),
        "units": remove_unsupported_units(table, "vounit"),
        "flags": encode_masked_flags(table),
    }
    for name, column in list(table.items()):
        if column.dtype.kind == "U":
            table[name] = column.copy()
            cells = np.asarray(table[name])
            cells[:] = [_INVALID_XML_CHARACTER.sub("\ufffd", cell) for cell in cells.tolist()]
    # Astropy derives each field's XML ID from its name, and warns unless that is a valid one.
    names = table.colnames
    identifiers = [
        name
        if re.fullmatch(r"(?!(field|info)_)[A-Za-z_][\w.-]*", name, re.ASCII)
        else f"field_{index}"
        for index, name in enumerate(names)
    ]
    document = votable.from_table(Table(list(table.itercols()), names=identifiers, copy=False))
    for field, name in zip(document.get_first_table().fields, names, strict=True):
        field.name = name
    infos = {key: str(value) for key, value in meta.items() if f"{key}{value}".isprintable()}
    infos |= {META_KEY: json.dumps(meta), SCHEMA_KEY: json.dumps(schema)}
    for index, (key, value) in enumerate(infos.items()):
        document.infos.append(votable.tree.Info(ID=f"info_{index}", name=key, value=value))
    document.to_xml(str(path))
