"""`read_catalogue`: from files and tables to a `Catalogue`."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from astropy import units as u
from astropy.table import Table

from hmead.catalogue.column_mapping import ColumnGuess, Columns, guess_columns
from hmead.catalogue.conversion import convert_table, drop_blank_surveys
from hmead.catalogue.core import Catalogue
from hmead.catalogue.other_columns import find_saved_bands
from hmead.catalogue.selection import ColumnLimits, RowSelection
from hmead.catalogue.stacking import DUPLICATE, find_duplicate_rows, stack_catalogues
from hmead.errors import HmeadError
from hmead.tables import read_tables
from hmead.tables.limits import MAX_BYTES, MAX_ROWS
from hmead.tables.readers import select_table
from hmead.tables.sources import list_sources

if TYPE_CHECKING:
    from astropy.coordinates import SkyCoord


def read_catalogue(
    source: Any,
    surveys: str | Iterable[str] | None = None,
    columns: Columns | None = None,
    *,
    extra_bands: Iterable[str] = (),
    parallaxes: bool = True,
    zero_point: float | u.Quantity | None = None,
    centre: SkyCoord | str | None = None,
    radius: u.Quantity | float | str | None = None,
    column_limits: ColumnLimits | None = None,
    name: str | None = None,
    max_bytes: int = MAX_BYTES,
) -> Catalogue:
    """Read the stars of a field. Every row is kept: one that cannot be used has a `reason`.

    Parameters
    ----------
    source : path, bytes, (name, bytes), table, or list of these
        A path may be a directory. Several files or tables are rows of one field.
    surveys : str or iterable of str, optional
        The surveys whose bands to use. Needed unless the column names identify the system.
    columns : mapping, optional
        Columns to use, such as ``{"iphas_r": "mag1", "iphas_r_err": "e1"}``. The keys are bands,
        colours (``"gaia_BP-gaia_RP"``), their errors, ra, dec, l, b, parallax, parallax_err, ruwe,
        id, and a spectrum's teff, logg and feh, with their errors and correlations
        (teff_logg_corr). None drops a key.
    extra_bands : iterable of str, optional
        Columns that hold magnitudes in the user's own filters.
    parallaxes : bool, optional
        Whether to use the table's parallaxes.
    zero_point : float or Quantity, optional
        Subtracted from the parallaxes, in mas. The default is that of the table's Gaia release.
    centre : SkyCoord or str, optional
        The centre of a cone to select: "72.0 +44.9" or "04:48:00 +44:54:00" (ICRS), "l=160 b=0",
        or an object's name. The default is the median position of the rows. For a table with no
        positions, it is the direction of every row.
    radius : Quantity, float or str, optional
        The radius of the cone. A bare number is in arcminutes.
    column_limits : mapping, optional
        The inclusive (min, max) of any numeric column, in its own unit; None for no limit.
    name : str, optional
        The catalogue's name. The default is that of the file.
    max_bytes : int, optional
        The size limit of each file, uncompressed.

    Returns
    -------
    Catalogue

    Raises
    ------
    HmeadError
        If the source cannot be read, or its columns are ambiguous.

    Examples
    --------
    >>> stars = read_catalogue("gaia.vot", column_limits={"ruwe": (None, 1.4)})  # doctest: +SKIP
    >>> stars = read_catalogue("wide.csv", "ps1", centre="l=160 b=0", radius=10)  # doctest: +SKIP
    """
    surveys = surveys if surveys is None or isinstance(surveys, str) else list(surveys)
    extra_bands = [extra_bands] if isinstance(extra_bands, str) else list(extra_bands)
    selection = RowSelection.from_arguments(centre, radius, column_limits)
    has_manual_columns = bool(columns or extra_bands)
    if not parallaxes:
        columns = {**(columns or {}), "parallax": None, "parallax_err": None}
    parts: list[tuple[str, Catalogue]] = []
    is_saved = True
    check = partial(require_photometry, surveys=surveys, columns=columns, extra_bands=extra_bands)
    for label, content in list_sources(source):
        tables = read_tables(content, label, max_bytes=max_bytes)
        try:
            table = selection.add_direction(tables[select_table(tables, check)], columns)
            guess = check(table)
            part = convert_table(table, guess, label, zero_point)
            if not (surveys or has_manual_columns or find_saved_bands(table)):
                part = drop_blank_surveys(part)
            part = selection.apply_column_limits(part, table, guess.mapping)
        except HmeadError as error:
            raise HmeadError(f"{label}: {error}" if label else str(error)) from None
        parts.append((label, part))
        is_saved = is_saved and bool(find_saved_bands(table))
        if sum(len(part) for _, part in parts) > MAX_ROWS:
            raise HmeadError(f"Together the files have more than the limit of {MAX_ROWS:,} rows.")
    stars = selection.apply_cone(parts[0][1] if len(parts) == 1 else stack_catalogues(parts))
    if len(parts) > 1 or not is_saved:
        stars = stars.exclude_rows(find_duplicate_rows(stars), DUPLICATE)
    if name is None and isinstance(source, str | PathLike) and Path(source).is_dir():
        name = Path(source).resolve().name
    return stars if name is None else replace(stars, name=name)


def require_photometry(
    table: Table,
    surveys: str | Iterable[str] | None = None,
    columns: Columns | None = None,
    extra_bands: Iterable[str] = (),
) -> ColumnGuess:
    """Return the column mapping of `table`; raise HmeadError if it lacks the photometry."""
    guess = guess_columns(table, surveys, columns, extra_bands)
    if guess.problem:
        raise HmeadError(" ".join([guess.problem, *table.meta.get("reading_notes", ())]))
    return guess
