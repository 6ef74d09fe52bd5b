"""The cross-match tab."""

from html import escape
from typing import Any

import numpy as np
import panel as pn

from hmead import crossmatch
from hmead.errors import HmeadError

from ..common.components import (
    STRETCH_SPACED,
    create_button,
    create_checkbox,
    create_flex_row,
    create_heading,
    create_html,
)
from ..common.fields import NumberField
from ..common.formatting import format_notice, format_tag
from ..common.session_tasks import load_extensions
from ..common.sidebar import create_sidebar_layout
from ..common.style import CARD_STYLES, CHECKBOX_CSS
from .calibration_plots import CalibrationPlots
from .catalogue_controls import CatalogueControls
from .controller import SIDES, MatchController, MatchOutput
from .curves import CurvePlots
from .match_columns import MAX_POINTS, MIN_PROBABILITY
from .match_views import MatchViews
from .parameters import PRESETS, CurveModel, CurveSettings

_INVITATION = (
    "<b>Now match catalogues.</b> Press <b>Simulate a clustered pair</b>, or drop two or three "
    "tables of positions in the sidebar. The clustering, frame offset and errors are measured."
)
# Symbols for the plain-text spellings of `crossmatch.summarise`.
_SYMBOLS = {"P0": "P₀", " arcsec": "″", " deg": "°"}
_SLIDER_DEBOUNCE_MS = 10  # Panel's default, 50 ms, is ten times the duration of a redraw


class CrossmatchTab(pn.viewable.Viewer):
    """The effect of clustering on the odds of a match, and a matcher for the visitor's tables.

    Attributes
    ----------
    settings : CurveSettings
        The sliders and the pinned curves.
    catalogues : MatchController
        The tables, and their latest match as `pairs`.
    """

    presets = tuple(PRESETS)

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        load_extensions()
        self.settings = CurveSettings()
        self.catalogues = MatchController(self.settings)
        self.curves = CurvePlots(self.settings)
        self.calibration_plots = CalibrationPlots(self.settings)
        self.match_views = MatchViews(self.curves)
        self.controls = CatalogueControls(self.catalogues)
        self.status = create_html(styles=CARD_STYLES, margin=(8, 0))
        caption = pn.pane.HTML(
            self.settings.param.caption, styles={"font-size": "15px"}, **STRETCH_SPACED
        )
        self._layout = create_sidebar_layout(
            [*self._create_model_controls(), self.controls],
            [
                create_flex_row(*self._create_view_controls(), gap="0 6px"),
                caption,
                self.curves,
                self.status,
                self.calibration_plots,
                self.match_views,
            ],
        )
        self.catalogues.tasks.root = self._layout
        self.catalogues.param.watch(self._draw_output, "output", onlychanged=False)
        names = ["output", "is_busy", "error_message", "notice"]
        self.catalogues.param.watch(self._draw_status, names, onlychanged=False)
        self._draw_status()

    def __panel__(self) -> pn.Row:
        return self._layout

    def apply_preset(self, name: str) -> None:
        """Set the sliders and the pinned curves. The catalogues keep their own errors.

        Parameters
        ----------
        name : {"Fiducial", "Figure 1", "Figure 2", "Figure 3"}
            The figures are those of Mallinar, Budavári & Lemson (2017).
        """
        if name not in PRESETS:
            raise HmeadError(f"name must be one of {', '.join(PRESETS)}, got {name!r}.")
        caption, plots, pins = PRESETS[name]
        self.settings.param.update(
            **CurveModel()._asdict(), caption=caption, plots=list(plots), pins=list(pins)
        )

    def get_state(self) -> dict[str, Any]:
        """Return the values and tables that `restore_state` needs."""
        settings = self.settings.param.values()
        del settings["name"]
        return {"settings": settings, "catalogues": self.catalogues.get_state()}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Return to a state from `get_state`."""
        self.settings.param.update(state["settings"])
        self.catalogues.restore_state(state["catalogues"])

    def _create_view_controls(self) -> list[Any]:
        size: dict[str, Any] = {"sizing_mode": "fixed", "width": 80, "height": 32}
        buttons = [
            create_button(name, lambda _, name=name: self.apply_preset(name), **size)
            for name in PRESETS
        ]
        plots = pn.widgets.CheckBoxGroup.from_param(
            self.settings.param.plots,
            inline=True,
            align="center",
            margin=(5, 14),
            stylesheets=[CHECKBOX_CSS],
        )
        return [*buttons, plots]

    def _create_model_controls(self) -> list[Any]:
        settings: Any = self.settings
        fields = [
            NumberField(
                settings.param[name],
                slider=True,
                css_classes=[f"crossmatch-{name}"],
            )
            for name in CurveModel._fields
        ]
        for field in fields:
            field.slider._debounce = _SLIDER_DEBOUNCE_MS  # type: ignore[union-attr, misc]
        pin = create_button("Pin this curve", lambda _: settings.pin_curve())
        clear = create_button("Clear pins", lambda _: settings.param.update(pins=[]))
        return [
            create_heading("Curves"),
            *fields,
            create_flex_row(pin, clear),
            create_checkbox(settings.param.monte_carlo),
            create_checkbox(settings.param.polynomial),
            pn.widgets.IntSlider.from_param(
                settings.param.terms, visible=settings.param.polynomial, **STRETCH_SPACED
            ),
        ]

    def _draw_output(self, *_: object) -> None:
        with pn.io.hold():
            self.calibration_plots.draw_output(self.catalogues.output)
            self.match_views.draw_output(self.catalogues.output)

    def _draw_status(self, *_: object) -> None:
        controller = self.catalogues
        missing = [side for side in SIDES if controller.slots[side].table is None]
        if controller.is_busy:
            text = "<b>Matching…</b>"
        elif controller.error_message:
            text = format_notice(controller.error_message, alert=True)
        elif controller.output:
            text = _format_summary(controller.output, controller.is_simulation)
        elif len(missing) < len(SIDES):
            sides = " and the ".join(side for side in missing if side != "third")
            text = f"<b>Add the {sides} catalogue.</b>"
        else:
            text = _INVITATION
        self.status.object = format_notice(controller.notice, alert=True) + text


def _format_summary(output: MatchOutput, is_simulation: bool) -> str:
    """Return the summary of a match as HTML: a headline, then a line for each estimate."""
    matches, summary = output.matches, crossmatch.summarise(output.matches)
    for text, symbol in _SYMBOLS.items():
        summary = summary.replace(text, symbol)
    headline, *lines = summary.splitlines()
    if lines[0].startswith("Expected"):
        headline += f" {lines.pop(0)}"
    if is_simulation:
        (left, right), best = output.tables, matches[matches["best"]]
        false_count = np.sum(left["galaxy"][best["left"]] != right["galaxy"][best["right"]])
        headline += f" Actual: {false_count:,}."
    notes = [str(note) for table in output.tables for note in table.meta.get("reading_notes", ())]
    notes.append(
        "Points leave the curves where the match's model differs from the sliders', or where "
        "candidates compete."
    )
    limit = f", up to {MAX_POINTS:,} of each kind of point" if output.columns.is_sampled else ""
    notes.append(f"Candidates above {MIN_PROBABILITY:g} are shown{limit}; the download has all.")
    tag = format_tag("Simulated galaxies") if matches.meta.get("simulated") else ""
    body = escape("\n".join(lines))
    return (
        f'<b style="font-size:15px">{escape(headline)}</b>{tag}'
        f'<div style="white-space:pre-wrap;margin:4px 0">{body}</div>'
        f"<small>{escape(' '.join(notes))}</small>"
    )
