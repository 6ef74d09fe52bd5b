"""Controls that select the rows of a file: a cone, and limits on any column."""

from collections.abc import Sequence
from typing import Any

import panel as pn
import param

from hmead.errors import HmeadError

from ..common.components import STRETCH, create_button, create_flex_row, create_hint

_BOX: dict[str, Any] = {"width": 110, "margin": 0}
_BUTTON: dict[str, Any] = {"sizing_mode": "fixed", "height": 31, "margin": 0, "align": "end"}


class RowSelectionForm(pn.viewable.Viewer):
    """The `centre`, `radius` and `column_limits` of `read_catalogue`, validated on submission.

    Parameters
    ----------
    columns : sequence of str
        The columns that may be limited.
    options : dict
        Initial values, as `get_options` returns them.
    """

    centre = param.String(label="Cone centre")
    radius = param.String(label="Radius (arcmin)")

    def __init__(self, columns: Sequence[str], options: dict[str, Any]) -> None:
        super().__init__(
            centre=options.get("centre") or "", radius=_format_bound(options.get("radius"))
        )
        self._columns = list(columns)
        self._rows: Any = pn.Column(styles={"gap": "6px"}, **STRETCH)
        for column, bounds in (options.get("column_limits") or {}).items():
            self.add_limit(column, *bounds)
        text_input = pn.widgets.TextInput.from_param
        self._layout = pn.Column(
            create_flex_row(
                text_input(self.param.centre, placeholder="l=160 b=0, or 72.0 +44.9", margin=0),
                text_input(self.param.radius, **_BOX),
                create_button(
                    "Add a column limit", lambda _: self.add_limit(), width=140, **_BUTTON
                ),
            ),
            self._rows,
            create_hint(
                "Optional. An empty centre is the median position, and an empty limit no bound."
            ),
            styles={"gap": "6px"},
            **STRETCH,
        )

    def __panel__(self) -> pn.Column:
        return self._layout

    def add_limit(
        self, column: str | None = None, low: float | None = None, high: float | None = None
    ) -> None:
        """Add a row of controls that limit one column."""
        columns = list(dict.fromkeys([*self._columns, *([column] if column else [])]))
        row: Any = create_flex_row(
            pn.widgets.Select(label="Column", options=columns, width=182, margin=0),
            pn.widgets.TextInput(label="Minimum", value=_format_bound(low), **_BOX),
            pn.widgets.TextInput(label="Maximum", value=_format_bound(high), **_BOX),
        )
        row[0].value = column or row[0].value
        row.append(create_button("Remove", lambda _: self._rows.remove(row), width=80, **_BUTTON))
        self._rows.append(row)

    def get_options(self) -> dict[str, Any]:
        """Return the keyword arguments of `read_catalogue`, or raise for an invalid entry."""
        limits = {}
        for column, low, high, _ in self._rows:
            if column.value in limits:
                raise HmeadError(f"{column.value} has two limits. Remove one.")
            bounds = tuple(_parse_bound(f"A limit on {column.value}", b.value) for b in (low, high))
            if bounds != (None, None):
                limits[column.value] = bounds
        radius = _parse_bound("The radius", self.radius)
        if radius is not None and radius <= 0:
            raise HmeadError(f"The radius must be positive, not {self.radius!r}.")
        if self.centre.strip() and radius is None:
            raise HmeadError("A cone needs a radius as well as a centre.")
        return {"centre": self.centre.strip(), "radius": radius, "column_limits": limits}


def _format_bound(value: float | None) -> str:
    return "" if value is None else str(value).removesuffix(".0")


def _parse_bound(name: str, text: str) -> float | None:
    try:
        value = float(text.replace("−", "-")) if text.strip() else None
    except ValueError:
        value = float("nan")
    if value is not None and not abs(value) < float("inf"):
        raise HmeadError(f"{name} must be a finite number or empty, not {text[:40]!r}.")
    return value
