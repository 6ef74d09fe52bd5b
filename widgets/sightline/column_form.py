"""The form in which a visitor confirms a file's surveys and columns."""

from collections.abc import Sequence
from typing import Any

import panel as pn
from astropy.table import Table

from hmead.catalogue import guess_columns
from hmead.catalogue.column_mapping import OTHER_KEYS
from hmead.surveys import REGISTRY, format_band, get_survey

from ..common.components import (
    STRETCH,
    ReentrancyGuard,
    create_checkbox_group,
    create_flex_row,
    create_html,
)
from ..common.formatting import SURVEY_OPTIONS, format_notice, format_table
from ..common.session_tasks import SessionTasks, remove_command_line_advice

_NO_COLUMN = "—"
_KEY_LABELS = {"ra": "RA", "dec": "Dec", "ruwe": "RUWE", "id": "name"}
_KEY_LABELS |= {"teff": "Teff", "logg": "log g", "feh": "[Fe/H]"}
_PREVIEW_ROW_COUNT, _PREVIEW_COLUMN_COUNT = 3, 40


class ColumnForm(pn.viewable.Viewer):
    """A preview of a table, a checkbox for each survey and a selector for each column.

    Parameters
    ----------
    tasks : SessionTasks
    table : Table
        The first rows of the file.
    custom_bands : sequence of str
        The names of the visitor's own filters.
    options : dict
        Initial values, as `get_options` returns them.
    """

    def __init__(
        self,
        tasks: SessionTasks,
        table: Table,
        custom_bands: Sequence[str],
        options: dict[str, Any],
    ) -> None:
        super().__init__()
        self._tasks, self._table, self._custom_bands = tasks, table, custom_bands
        self._overrides: dict[str, Any] = dict(options.get("columns") or {})
        self._updating = ReentrancyGuard()
        guess = guess_columns(table)
        candidates = {get_survey(band) for bands in guess.ambiguous.values() for band in bands}
        labels = [survey.label for survey in REGISTRY.values() if survey in candidates]
        # A survey is ticked only if the column names identify it.
        surveys = list(options.get("surveys") or guess.surveys)
        self.surveys = create_checkbox_group(
            SURVEY_OPTIONS, value=surveys, inline=True, css_classes=["surveys"]
        )
        self.surveys.param.watch(tasks.guard_callback(self._update_mapping), "value")
        self.selectors: dict[str, pn.widgets.Select] = {}
        self._grid, self.problem_pane = create_flex_row(gap="6px 10px"), create_html()
        self.problem = ""
        question = "Which surveys measured these magnitudes?"
        if labels:
            question += f" <b>Their names could be those of {' or '.join(labels)}.</b>"
        self._layout = pn.Column(
            create_html(f'<div style="white-space:nowrap">{_format_preview(table)}</div>'),
            create_html(question),
            self.surveys,
            self._grid,
            self.problem_pane,
            **STRETCH,
        )
        self._update_mapping()

    def __panel__(self) -> pn.Column:
        return self._layout

    def get_options(self) -> dict[str, Any]:
        """Return the `surveys` and `columns` of `read_catalogue`."""
        return {"surveys": list(self.surveys.value), "columns": dict(self._overrides)}

    def _get_key_labels(self) -> dict[str, str]:
        bands = [band for survey in self.surveys.value for band in REGISTRY[survey].band_names]
        labels: dict[str, str] = {}
        for band in [*bands, *self._custom_bands]:
            labels |= {band: format_band(band, True), f"{band}_err": f"{format_band(band)} error"}
        return labels | {key: _format_key(key) for key in OTHER_KEYS}

    def _update_mapping(self) -> None:
        labels = self._get_key_labels()
        self._overrides = {key: value for key, value in self._overrides.items() if key in labels}
        guess = guess_columns(self._table, self.surveys.value or None, self._overrides)
        with self._updating:
            for key, label in labels.items():
                if key not in self.selectors:
                    self.selectors[key] = pn.widgets.Select(label=label, width=136, margin=0)
                    on_change = self._tasks.guard_callback(self._override_column, key)
                    self.selectors[key].param.watch(on_change, "value")
                options: dict[str, Any] = {_NO_COLUMN: None} | {c: (c,) for c in guess.columns}
                if columns := guess.mapping.get(key):
                    options[" and ".join(columns)] = columns
                self.selectors[key].param.update(options=options, value=columns)
        self._grid.objects = [self.selectors[key] for key in labels]
        self.problem = remove_command_line_advice(guess.problem)
        self.problem_pane.object = format_notice(self.problem)

    def _override_column(self, key: str) -> None:
        if not self._updating:
            self._overrides[key] = self.selectors[key].value
            self._update_mapping()


def _format_key(key: str) -> str:
    if key.endswith("_err"):
        return f"{_format_key(key.removesuffix('_err'))} error"
    return _KEY_LABELS.get(key, key)


def _format_preview(table: Table) -> str:
    def format_cell(value: object) -> str:
        return f"{value:.7g}" if isinstance(value, float) else str(value)[:20]

    names = table.colnames[:_PREVIEW_COLUMN_COUNT]
    rows = [[format_cell(row[name]) for name in names] for row in table[:_PREVIEW_ROW_COUNT]]
    return format_table(names, rows)
