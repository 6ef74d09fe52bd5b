"""Reducing any table to plain columns that every format can store, and restoring it.

The *schema* records what a format cannot hold. It is stored as JSON beside the table's metadata:

======== ================================================================
names    The original name of each column that was stored under another
units    The unit of each column, where the format has no field for it
frames   The coordinate frame of each position column, by original name
flags    Boolean columns that were stored as text or integers
text     Text columns of a CSV file, which are not parsed as numbers
verbatim Names in a CSV file whose brackets are not parsed as a unit
======== ================================================================
"""

import json
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from astropy import units as u
from astropy.table import Column, MaskedColumn, Table, represent_mixins_as_columns
lazy from astropy.time import Time, TimeDelta

type Schema = dict[str, Any]

META_KEY = "HMEADMET"  # the FITS card or VOTable INFO with `Table.meta` as JSON
SCHEMA_KEY = "HMEADCOL"  # the FITS card or VOTable INFO with the schema
META_COLUMN = "hmead_meta"  # the CSV column with both
FRAME_KEY = "frame"  # in `Column.meta`: the system and equinox, such as "FK4 B1950"
_MAX_NAME_LENGTH = 50  # a FITS card holds 68 characters


def to_plain_table(table: Table, *, keep_arrays: bool = True) -> tuple[Table, Schema]:
    """Return `table` with only numbers, booleans and text, and the schema of its frames.

    A mixin column such as a `SkyCoord` becomes one column for each component (``coord.ra``). The
    other conversions are those of `to_plain_column`.
    """
    columns: dict[str, Column] = {}
    for name, column in Table(table, copy=False).items():
        for part_name, part in _split_mixin(name, column).items():
            while part_name in columns or (part_name != name and part_name in table.colnames):
                part_name += "_"
            columns[part_name] = to_plain_column(part, keep_arrays=keep_arrays)
    frames = {
        name: column.meta[FRAME_KEY] for name, column in columns.items() if FRAME_KEY in column.meta
    }
    return Table(columns, copy=False), {"frames": frames}


def to_plain_column(column: Column, *, keep_arrays: bool = True) -> Column:
    """Return `column` as booleans, signed integers, 32- or 64-bit floats, or text.

    A date becomes ISO 8601 text, a duration seconds, and any other object its text. An array in a
    cell becomes JSON, unless it is numeric and `keep_arrays` is true.
    """
    values, mask, unit = np.asarray(column), np.ma.getmaskarray(column), column.unit
    kind, item_size = values.dtype.kind, values.dtype.itemsize
    if values.ndim > 1 and not (keep_arrays and kind in "iuf" and all(values.shape[1:])):
        values, mask = _to_text(column.tolist()), np.zeros(len(column), bool)
    elif kind == "f":
        values = values.astype("f8" if item_size > 4 else "f4", copy=False)
    elif kind in "iu" and values.max(where=~mask, initial=0) <= np.iinfo("i8").max:
        byte_count = 2 * item_size if kind == "u" else item_size
        values = values.astype(f"i{min(max(byte_count, 2), 8)}", copy=False)
    elif kind == "M":
        values, mask = np.datetime_as_string(values), mask | np.isnat(values)
    elif kind == "m":
        values, unit = values / np.timedelta64(1, "s"), u.s
    elif kind not in "bU":
        cells = column.tolist()
        values, mask = _to_text(cells), np.array([cell is None for cell in cells], bool)
    options = {"unit": unit, "description": column.description, "copy": False}
    meta = {key: column.meta[key] for key in ("ucd", FRAME_KEY) if key in column.meta}
    if mask.any():
        return MaskedColumn(values, mask=mask, meta=meta, **options)
    return Column(values, meta=meta, **options)


def to_json_meta(meta: Mapping[Any, Any]) -> dict[str, Any]:
    """Return a copy of `meta` that holds only JSON types."""
    return json.loads(json.dumps({str(key): meta[key] for key in meta}, default=_to_json_value))


def format_compact_json(content: Mapping[str, Any]) -> str:
    """Return JSON without the spaces, apostrophes and ampersands that line wrapping can damage."""
    return escape_json(json.dumps(content, separators=(",", ":")), r"['& ]")


def escape_json(text: str, pattern: str) -> str:
    """Escape the characters of the JSON `text` that match `pattern`. They must be in strings."""
    return re.sub(pattern, lambda match: f"\\u{ord(match[0]):04x}", text)


def is_plain_name(name: str) -> bool:
    """Return whether `name` survives a format that collapses whitespace, such as XML or YAML."""
    return name.isprintable() and name == " ".join(name.split())


def rename_invalid_columns(table: Table, is_valid: Callable[[str], object]) -> dict[str, str]:
    """Give ASCII names to the columns that fail `is_valid`; return each original by new name."""
    original_names = {}
    for name in table.colnames:
        if not is_valid(name):
            new_name = _transliterate_name(name)
            while not is_valid(new_name) or new_name.lower() in map(str.lower, table.colnames):
                new_name += "_"
            table.rename_column(name, new_name)
            original_names[new_name] = name
    return original_names


def apply_schema(table: Table, schema: Schema) -> None:
    """Restore in place the types, units, frames and names that `schema` records."""
    for name, column in list(table.items()):
        if name in schema.get("flags", ()):
            cells = np.strings.lower(np.asarray(column).astype(str))
            mask = np.ma.getmaskarray(column) | (cells == "")
            flags = np.isin(cells, ("true", "1"))
            table[name] = MaskedColumn(flags, mask=mask) if mask.any() else Column(flags)
        if name in schema.get("units", ()):
            table[name].unit = u.Unit(schema["units"][name], parse_strict="silent")
    for name, original_name in schema.get("names", {}).items():
        if name in table.colnames and original_name not in table.colnames:
            table.rename_column(name, original_name)
    for name, frame in schema.get("frames", {}).items():
        if name in table.colnames:
            table[name].meta[FRAME_KEY] = frame


def remove_unsupported_units(table: Table, unit_format: str) -> dict[str, str]:
    """Remove the units that `unit_format` cannot express, and return them by column name."""
    units = {}
    for name, column in table.items():
        if column.unit is not None and not _is_standard_unit(column.unit, unit_format):
            units[name], column.unit = str(column.unit), None
    return units


def encode_masked_flags(table: Table) -> list[str]:
    """Convert boolean columns that have nulls to integers, and return their names."""
    names = [
        name for name, column in table.items() if column.dtype == bool and np.ma.is_masked(column)
    ]
    for name in names:
        table[name] = table[name].astype("i2")
    return names


def _is_standard_unit(unit: Any, unit_format: str) -> bool:
    if isinstance(unit, u.UnrecognizedUnit | u.FunctionUnitBase):
        return False
    try:
        return bool(u.Unit(unit.to_string(unit_format), format=unit_format) == unit)
    except ValueError, TypeError:
        return False


def _split_mixin(name: str, column: Any) -> dict[str, Column]:
    """Return the `Column` objects that represent `column`, by name."""
    if isinstance(column, Column) and not column.dtype.names:
        return {name: column}
    if isinstance(column, TimeDelta):
        return dict(Table({name: column.to(u.s)}).columns)
    if isinstance(column, Time):
        text = Time(column.unmasked, precision=9).isot
        description = f"time scale: {column.scale}"
        return {name: MaskedColumn(text, mask=column.mask, description=description)}
    parts = dict(Table(represent_mixins_as_columns(Table({name: column}))).columns)
    if hasattr(column, "frame"):
        equinox = column.frame.frame_attributes.get("equinox") and column.equinox
        for part in parts.values():
            part.meta[FRAME_KEY] = f"{column.frame.name} {equinox.jyear_str if equinox else ''}"
    return parts


def _to_text(cells: list[Any]) -> np.ndarray:
    return np.array([_format_cell(cell) for cell in cells], str)


def _format_cell(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, list | dict | np.ndarray):
        return json.dumps(cell, default=_to_json_value)
    return "" if cell is None else str(cell)


def _to_json_value(value: Any) -> Any:
    is_array = isinstance(value, np.ndarray | np.generic) and not isinstance(value, u.Quantity)
    return value.tolist() if is_array and value.dtype != np.longdouble else str(value)


def _transliterate_name(name: str) -> str:
    """Return an ASCII form of `name`: "etoile" for "étoile", "Halpha" for "Hα"."""
    letters = []
    for character in unicodedata.normalize("NFKD", name):
        words = unicodedata.name(character, "").lower().split()
        if not unicodedata.combining(character):
            letters.append(words[-1] if words[:1] == ["greek"] else character)
    identifier = re.sub(r"[^A-Za-z0-9]+", "_", "".join(letters)).strip("_")
    return identifier[:_MAX_NAME_LENGTH] or "column"
