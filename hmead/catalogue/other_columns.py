"""Finding the columns that are not photometry, and listing those that remain unused."""

import re
from collections.abc import Collection

from astropy.table import Table

from hmead.catalogue.column_names import ColumnIndex, ColumnName
from hmead.catalogue.parallaxes import find_parallax_columns
from hmead.catalogue.spectroscopy import LABEL_KEYS, PAIR_KEYS
from hmead.tables.columns import normalise_column_name
from hmead.tables.positions import find_position_columns

type ColumnMapping = dict[str, tuple[str, ...]]

PROPER_MOTION_COLUMNS = ("pmra", "pmra_err", "pmdec", "pmdec_err")  # in a saved catalogue
_IDENTIFIER = re.compile(
    r"(.*(source|obj|object|star|src|target|gaia|dr\d|mass|ps1|unique))?(id|name)[12]?|identifier"
    r"|source|designation|star|object|target|number|no|seq|recno|2mass|iphas2?|ugps|sdss\d*"
)
# Matched against stems in lower case
_MEASUREMENT_STEM = re.compile(
    r".*(?<!i)mag.*|imag.*|.*mpro|(galex)?[fn]uv|w[34]|.*colou?r|[a-z]{1,2}\d?[-−][a-z]{1,2}\d?0?"
    r"|.*(parallax|plx).*|varpi"
    r"|(ra|dec?|glon|glat|alpha|delta)(icrs|[jb]?(1950|20\d\d)|deg|rad|mean|stack|[hd]ms)?|[lb]"
)
_ANCILLARY_STEM = re.compile(
    r"err|sig|unc|flag|flg|ivar|pseudo|bias|.(ra|dec?|pm.*|parallax|plx)cor|image"
)
_ANCILLARY_BASE = re.compile(r"[eEfnoqlu]_|n(mag|det)|RPlx")  # as VizieR marks errors and flags
_MEASUREMENT_UCD = re.compile(r"phot\.(mag|color(?!\.excess))|pos\.(parallax|eq|galactic)")


def find_saved_bands(table: Table) -> list[str]:
    """Return the bands of a table that `Catalogue.to_table` made; none for any other table."""
    names = set(table.colnames)
    bands = [name for name in table.colnames if {f"{name}_err", f"{name}_status"} <= names]
    return bands if {"l", "b", "reason"} <= names else []


def find_other_columns(table: Table, index: ColumnIndex, manual: ColumnMapping) -> ColumnMapping:
    """Map the positions, parallaxes, RUWE and identifiers. `manual` is the user's own mapping."""
    saved_bands = find_saved_bands(table)
    manual_names = {key: names[0] for key, names in manual.items() if names}
    if saved_bands:
        manual_names = {"l": "l", "b": "b"} | manual_names
    positions = find_position_columns(table, manual_names) or _find_joined_positions(table, index)
    parallax, parallax_err = find_parallax_columns(table, index, manual_names.get("parallax"))
    ruwe = index.find_column("ruwe", survey="gaia", near=parallax)
    names = {**positions, "parallax": parallax, "parallax_err": parallax_err, "ruwe": ruwe}
    mapping: ColumnMapping = {key: (name,) for key, name in names.items() if name}
    if not saved_bands:
        return mapping | {"id": find_identifiers(table, index, positions.values())}
    standard = {"l", "b", "parallax", "parallax_err", "reason", *LABEL_KEYS, *PAIR_KEYS}
    standard |= {band + end for band in saved_bands for end in ("", "_err", "_status")}
    standard |= set(PROPER_MOTION_COLUMNS)
    return mapping | {"id": tuple(name for name in table.colnames if name not in standard)}


def find_unused_columns(
    table: Table, index: ColumnIndex, mapping: ColumnMapping, photometry: Collection[str]
) -> tuple[str, ...]:
    """Return the unmapped columns that look like a magnitude, colour, parallax or position.

    `photometry` lists the columns that are already known to look like the first two.
    """
    used = {name for names in mapping.values() for name in names}

    def is_measurement(column: ColumnName) -> bool:
        stem = column.stem.lower()
        if _ANCILLARY_STEM.search(stem) or _ANCILLARY_BASE.match(column.base):
            return False
        ucd = str((table[column.name].info.meta or {}).get("ucd")).lower()
        is_tagged_band = bool(column.survey) and re.match(r"(g|bp|rp)e?dr\d", stem) is not None
        return bool(
            _MEASUREMENT_STEM.fullmatch(stem) or _MEASUREMENT_UCD.match(ucd) or is_tagged_band
        )

    return tuple(
        name
        for name, column in index.columns.items()
        if name not in used and (name in photometry or is_measurement(column))
    )


def _find_joined_positions(table: Table, index: ColumnIndex) -> dict[str, str]:
    """Return the positions of the first joined table that has any, as in gaia.ra or ra_x."""
    sources: dict[tuple[str, str], dict[str, str]] = {}
    for column in index.columns.values():
        if column.origin or column.survey:
            sources.setdefault((column.origin, column.survey), {})[column.stem] = column.name
    for names in sources.values():
        columns = Table([table[name] for name in names.values()], names=list(names), copy=False)
        if positions := find_position_columns(columns):
            return {key: names[stem] for key, stem in positions.items()}
    return {}


def find_identifiers(
    table: Table, index: ColumnIndex, positions: Collection[str]
) -> tuple[str, ...]:
    """Return the columns that identify a row. `positions` names the position columns."""
    names = [
        name
        for name, column in index.columns.items()
        if _IDENTIFIER.fullmatch(normalise_column_name(column.base))
        or re.search(r"(?i:^id_|(?<!solution)_id$)", column.base)
        or str((table[name].info.meta or {}).get("ucd")).lower() in ("meta.id;meta.main", "id_main")
    ]
    first = table.columns[0]
    is_label = getattr(first, "dtype", None) is not None and first.dtype.kind in "Uiu"
    if not names and is_label and first.info.name not in positions:
        names = [first.info.name]
    return tuple(name for name in names if normalise_column_name(name) != "fobjid")
