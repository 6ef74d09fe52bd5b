"""Converting the point estimates in a fit's tables from A6250 to another quantity."""

import astropy.units as u
import numpy as np
from astropy.table import QTable

from hmead.extinction.quantities import ExtinctionQuantity


def convert_object_table(
    table: QTable, quantity: ExtinctionQuantity, law_scale_error: float
) -> QTable:
    """Return a table of stars or clusters with `A` and `A_err` in `quantity`.

    A band's extinction is for each row's `teff`, if there is one. `A_err` includes the relative
    error `law_scale_error`, which is removed for a colour excess.
    """
    teff = table["teff"].value if "teff" in table.colnames else None
    star = "a Sun-like star" if teff is None else "each star"
    table = QTable(table, copy=False, meta=dict(table.meta) | quantity.build_meta(star))
    A, error = table["A"].value, table["A_err"].value
    if quantity.is_colour_excess:
        error = np.sqrt(np.maximum(error**2 - (law_scale_error * A) ** 2, 0))
    table.replace_column("A_err", quantity.convert_increment(A, error, teff) * u.mag)
    if "sigma_A" in table.colnames:
        scatter = quantity.convert_increment(A, table["sigma_A"].value, teff)
        table.replace_column("sigma_A", scatter * u.mag)
    for name in {"A", "chain_A"} & set(table.colnames):
        table.replace_column(name, quantity.convert(table[name].value, teff) * u.mag)
    return table
