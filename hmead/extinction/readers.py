"""Reading an external extinction profile, for comparison or simulation."""

import re
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import QTable

from hmead.errors import HmeadError
from hmead.extinction.quantities import parse_quantity
from hmead.tables import read_table
from hmead.tables.columns import read_float_column
from hmead.utils.text import format_names

_DISTANCE = re.compile(r"(d|dist|distance)(k?pc)?")
_EXTINCTION = re.compile(r"(?:mean)?(a|a6250|av|ebv)(?:mag)?")


def read_profile(source: Any, name: str | None = None) -> QTable:
    """Read an extinction profile from a table.

    Parameters
    ----------
    source, name
        As for `read_table`. The table needs a distance column with a unit, and one of the columns
        A, A6250, A_V and E(B-V), in mag. An export of hmead's may be in any built-in band.

    Returns
    -------
    QTable
        `distance` in pc, in increasing order, and `A` at 6250 Å in mag.
    """
    table = read_table(source, name)
    columns = {re.sub(r"[^a-z0-9]", "", column.lower()): table[column] for column in table.colnames}
    distance, extinction = (
        next(filter(None, map(pattern.fullmatch, columns)), None)
        for pattern in (_DISTANCE, _EXTINCTION)
    )
    if distance is None or extinction is None:
        raise HmeadError(
            "A profile needs a column distance_pc, and one of A6250, A_V and E(B-V). "
            f"The columns are: {format_names(table.colnames)}"
        )
    unit = columns[distance[0]].unit or distance[2]
    if not (unit and u.Unit(unit, parse_strict="silent").is_equivalent(u.pc)):
        raise HmeadError("The distances have no unit: name the column distance_pc or distance_kpc.")
    # hmead's exports record which quantity A is.
    quantity = parse_quantity(table.meta.get("band") if extinction[1] == "a" else extinction[1])
    selected = [columns[match[0]] for match in (distance, extinction)]
    if any(column.dtype.kind not in "fiu" for column in selected):
        raise HmeadError(
            "A profile must hold numbers, "
            f"got columns of type {selected[0].dtype} and {selected[1].dtype}."
        )
    d, A = (read_float_column(table, column.info.name) for column in selected)
    if not np.isfinite(d + A).all():
        raise HmeadError(
            f"Row {np.argmin(np.isfinite(d + A)) + 1} of the profile has a null value."
        )
    order = np.argsort(d)
    A = quantity.convert_to_A6250(A[order])
    return QTable({"distance": u.Quantity(d[order], unit).to(u.pc), "A": A * u.mag})
