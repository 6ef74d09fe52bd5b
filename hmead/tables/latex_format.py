"""Writing a table as LaTeX, rounded for publication."""

import json
from pathlib import Path

import numpy as np
from astropy import units as u
from astropy.table import Table

from hmead.tables.schema import to_json_meta

META_PREFIX = "% hmead: "
_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "[": "{[}",  # after a line break, a bracket or an asterisk would be read as its option
    "]": "{]}",
    "*": "{*}",
    "−": "$-$",
    "°": r"$^\circ$",
    "α": r"$\alpha$",
}
_TRANSLATION = str.maketrans(_ESCAPES | dict.fromkeys(map(chr, range(32)), " "))
_NULL = "--"
_SIGNIFICANT_DIGITS = 4  # of a value that has no error
_DEGREE_DECIMALS = 5
_MAX_DECIMALS = 10


def write_latex(table: Table, path: Path) -> None:
    """Write a ``table`` environment that needs no package, with the metadata in a comment.

    A column and its ``_err`` column are merged, and rounded to two digits of the error.
    """
    table = Table(table, copy=False)
    names = [
        name for name in table.colnames if not _has_error(table, name.removesuffix("_err"), name)
    ]
    units = [_format_unit(getattr(table[name], "unit", None)) for name in names]
    header = [list(map(_escape_text, names)), *([units] if any(units) else [])]
    rows = zip(*(_format_column(table, name) for name in names), strict=True)
    lines = [
        META_PREFIX + json.dumps(to_json_meta(table.meta)),
        r"\begin{table}",
        rf"\caption{{{_format_caption(table.meta)}}}",
        rf"\begin{{tabular}}{{{'r' * len(names)}}}",
        r"\hline",
        *(" & ".join(row) + r" \\" for row in header),
        r"\hline",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\hline",
        r"\end{tabular}",
        r"\end{table}",
        "",
    ]
    path.write_text("\n".join(lines), encoding="utf-8", errors="replace")


def _escape_text(text: object) -> str:
    return str(text).translate(_TRANSLATION)


def _has_error(table: Table, name: str, error_name: str) -> bool:
    """Return whether column `error_name` is the error of column `name`, in the same unit."""
    if error_name != f"{name}_err" or not {name, error_name} <= set(table.colnames):
        return False
    is_float = all(_is_float_column(table, each) for each in (name, error_name))
    return is_float and table[name].unit == table[error_name].unit


def _is_float_column(table: Table, name: str) -> bool:
    column = table[name]
    return isinstance(column, np.ndarray) and column.dtype.kind == "f" and column.ndim == 1


def _format_unit(unit: u.UnitBase | None) -> str:
    return f"({_escape_text(unit)})" if unit else ""


def _format_caption(meta: dict) -> str:
    parts = [
        "Simulated data" if meta.get("simulated") else None,
        meta.get("name"),
        meta.get("quantity"),
        f"Law: {meta['law']}" if "law" in meta else None,
        "The fit has not converged" if meta.get("converged") is False else None,
    ]
    return " ".join(f"{_escape_text(part)}." for part in parts if part)


def _format_column(table: Table, name: str) -> list[str]:
    column = table[name]
    if not isinstance(column, np.ndarray):  # a mixin column, such as SkyCoord or Time
        return [_escape_text(cell.strip()) for cell in column.info.iter_str_vals()]
    if not _is_float_column(table, name):
        return [_NULL if cell is None else _escape_text(cell) for cell in column.tolist()]
    values = np.ma.filled(column, np.nan).tolist()
    if table[name].unit == u.deg:
        return [f"${x:.{_DEGREE_DECIMALS}f}$" if np.isfinite(x) else _NULL for x in values]
    if not _has_error(table, name, f"{name}_err"):
        return list(map(_format_number, values))
    errors = np.ma.filled(table[f"{name}_err"], np.nan).tolist()
    return list(map(_format_number, values, errors, strict=True))


def _format_number(value: float, error: float = np.nan) -> str:
    if not np.isfinite(value):
        return _NULL
    if 0 < error < np.inf:
        decimals = _count_decimals(error, 2)
        return rf"${value:.{decimals}f} \pm {error:.{decimals}f}$"
    return f"${value:.{_count_decimals(value, _SIGNIFICANT_DIGITS)}f}$"


def _count_decimals(value: float, significant_digits: int) -> int:
    exponent = int(np.floor(np.log10(abs(value)))) if value else significant_digits
    return min(max(significant_digits - 1 - exponent, 0), _MAX_DECIMALS)
