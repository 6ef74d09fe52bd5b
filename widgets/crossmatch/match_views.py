"""The candidates on the curves, on the sky and in a table, which share one selection."""

from typing import Any

import numpy as np
import panel as pn
from bokeh.models import DataRange1d, HoverTool, LinearColorMapper, TapTool
from bokeh.models.widgets import DataTable, NumberFormatter, TableColumn
from bokeh.palettes import Viridis256

from ..common import style
from ..common.components import STRETCH, create_flex_column, create_flex_row, create_html
from ..common.formatting import format_table
from ..common.plots import (
    DEFAULT_TOOLS,
    add_colour_bar,
    add_legend,
    clear_sources,
    create_plot,
    create_source,
)
from .controller import SIDES, MatchOutput
from .curves import CurvePlots
from .match_columns import CANDIDATE_COLUMNS, MatchColumns

_SELECTION_HINT = "<small>Select a point or a row to see its identifiers and positions.</small>"


class MatchViews(pn.viewable.Viewer):
    """The sky plot, the table of candidates and the details of the selected one."""

    def __init__(self, curves: CurvePlots, **params: Any) -> None:
        super().__init__(**params)
        self._columns: MatchColumns | None = None
        self.source = create_source(
            *CANDIDATE_COLUMNS, "ra", "dec1", "highest_probability", name="crossmatch_pairs"
        )
        self._unmatched = [create_source("ra", "dec") for _ in range(2)]
        self._sky = create_plot(
            "RA (deg)",
            "Dec (deg)",
            480,
            title="On the sky",
            tools=f"{DEFAULT_TOOLS},box_zoom",
            x_range=DataRange1d(flipped=True),
            y_range=DataRange1d(),
            match_aspect=True,
        )
        self._add_glyphs(curves)
        self._table = DataTable(
            source=self.source,
            index_position=None,
            reorderable=False,
            sizing_mode="stretch_width",
            height=330,
            stylesheets=[".bk-data-table { font-size: 12px; }"],
        )
        self.details = create_html(_SELECTION_HINT, css_classes=["compact"])
        self.source.selected.on_change("indices", lambda attr, old, new: self._show_selection())
        self._layout = create_flex_row(gap="16px")

    def __panel__(self) -> pn.Row:
        return self._layout

    def draw_output(self, output: MatchOutput | None) -> None:
        """Draw a match, or hide the views if `output` is None."""
        self._columns = columns = output.columns if output else None
        self.source.selected.indices, self.details.object = [], _SELECTION_HINT
        self._layout.visible = output is not None
        if output is None or columns is None:
            clear_sources(self.source)  # also drawn on the curves, which stay visible
            return
        self._table.columns = []  # the table must not refer to columns that the data lack
        self.source.data = columns.candidates
        for source, data in zip(self._unmatched, columns.unmatched, strict=True):
            source.data = data
        self._table.columns = _create_table_columns(columns)
        dec = np.concatenate([columns.candidates["dec1"], *(x["dec"] for x in columns.unmatched)])
        if len(dec):
            self._sky.aspect_scale = max(np.cos(np.radians(np.median(dec))), 0.01)
        is_simulated = output.matches.meta.get("simulated")
        self._sky.title.text = "On the sky (simulated)" if is_simulated else "On the sky"
        if not self._layout.objects:  # deferred, since hidden plots also take time to render
            table = pn.pane.Bokeh(self._table, **STRETCH)
            self._layout.objects = [
                create_flex_column(pn.pane.Bokeh(self._sky, **STRETCH), basis=380),
                create_flex_column(table, self.details, basis=540),
            ]

    def _add_glyphs(self, curves: CurvePlots) -> None:
        sky = self._sky
        mapper = LinearColorMapper(palette=Viridis256[230::-1], low=0, high=1)
        left, right = self._unmatched
        right_only = sky.scatter(
            "ra", "dec", source=right, color=style.GREY, size=2, alpha=0.25, line_color=None
        )
        left_only = sky.scatter(
            "ra", "dec", source=left, marker="cross", color=style.VERMILLION, size=5, alpha=0.6
        )
        items = [("Left only", [left_only]), ("Right only", [right_only])]
        add_legend(sky, "top_center", "below", items=items, orientation="horizontal").spacing = 12
        for figure, x, y in (
            (curves.figures["Bayes factor"], "separation", "log10_bayes_factor"),
            (curves.figures["Posterior"], "separation", "probability"),
            (sky, "ra", "dec1"),
        ):
            points = figure.scatter(
                x,
                y,
                source=self.source,
                size=5,
                color={
                    "field": "highest_probability" if figure is sky else "probability",
                    "transform": mapper,
                },
                line_color=None,
                alpha=0.7,
                selection_line_color=style.VERMILLION,
                selection_line_width=6,
                nonselection_alpha=0.3,
            )
            figure.add_tools(TapTool(renderers=[points]), "box_select")
        tooltips = [
            ("Left", "@id1"),
            ("Right", "@id2"),
            ("φ", "@separation{0.000}″"),
            ("Probability", "@probability{0.0000}"),
        ]
        sky.add_tools(HoverTool(renderers=[points], tooltips=tooltips, visible=False))
        add_colour_bar(sky, mapper, "Probability of the best candidate")

    def _show_selection(self) -> None:
        indices, columns = self.source.selected.indices, self._columns
        if columns is None or not indices or max(indices) >= len(columns.candidates["best"]):
            self.details.object = _SELECTION_HINT
            return
        index = max(indices, key=columns.candidates["probability"].__getitem__)
        values = {name: column[index] for name, column in columns.candidates.items()}
        rows = [_format_source(values, columns, k) for k in range(len(columns.id_names))]
        prefix = f"The likeliest of {len(indices):,} selected: " if len(indices) > 1 else ""
        self.details.object = (
            f"{prefix}φ = <b>{values['separation']:.3g}″</b>, "
            f"probability <b>{values['probability']:.4f}</b>"
            + format_table(["", "Row", "Identifier", "RA (deg)", "Dec (deg)", "Magnitude"], rows)
        )


def _create_table_columns(columns: MatchColumns) -> list[TableColumn]:
    def create_number_column(field: str, title: str, number_format: str) -> TableColumn:
        formatter = NumberFormatter(format=number_format, nan_format="", text_align="right")
        return TableColumn(field=field, title=title, formatter=formatter, width=80)

    result = []
    for index, side in enumerate(SIDES[: len(columns.id_names)]):
        field, title = f"id{index + 1}", "ID" if columns.id_names[index] else "row"
        length = max(map(len, columns.candidates[field]), default=0)
        width = max(70, 8 * length)
        result.append(TableColumn(field=field, title=f"{side.title()} {title}", width=width))
        if columns.magnitude_names[index]:
            result.append(create_number_column(f"magnitude{index + 1}", "mag", "0.00"))
            result[-1].width = 55
    for field, (title, number_format) in CANDIDATE_COLUMNS.items():
        if not np.isnan(columns.candidates[field]).all():
            result.append(create_number_column(field, title, number_format))
    return [*result, TableColumn(field="best", title="Best", width=45)]


def _format_source(values: dict[str, Any], columns: MatchColumns, index: int) -> list[str]:
    """Return the cells that describe table `index`'s source in one candidate."""
    number, side = index + 1, SIDES[index].title()
    if values[f"row{number}"] < 0:
        return [side, "", "no counterpart", "", "", ""]
    magnitude = values.get(f"magnitude{number}", np.nan)
    return [
        side,
        str(values[f"row{number}"]),
        values[f"id{number}"] if columns.id_names[index] else "—",
        f"{values[f'ra{number}']:.6f}",
        f"{values[f'dec{number}']:+.6f}",
        "—" if np.isnan(magnitude) else f"{columns.magnitude_names[index]} = {magnitude:.2f}",
    ]
