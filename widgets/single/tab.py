"""The Single star tab: an interactive version of section 3 of Sale (2012)."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import panel as pn
import param

from hmead.errors import HmeadError
from hmead.fitting.single_star_comparison import (
    CASES,
    FLAT,
    KNOWN,
    NO_HALPHA,
    PARALLAX,
    TYPES,
    StarParameters,
    Study,
    compute_study,
)

from ..common.components import (
    STRETCH_SPACED,
    create_flex_column,
    create_flex_row,
    create_heading,
    create_hint,
    create_html,
    create_segmented_control,
)
from ..common.debounce import DebouncedTask
from ..common.fields import NumberField
from ..common.formatting import QUANTITY_OPTIONS, format_notice
from ..common.plots import Plot, create_plot_pane
from ..common.session_tasks import SessionTasks, load_extensions
from ..common.sidebar import create_sidebar_layout
from ..common.style import CHECKBOX_CSS
from . import captions
from .plots import PlotData, StarPlots, compute_plot_data


class StarPreset(NamedTuple):
    """An example. Its caption is displayed only while the controls match it."""

    star: StarParameters
    cases: tuple[str, ...]
    detail: str
    caption: str


_CUSTOM_TYPE, _CUSTOM_EXAMPLE = "As set below", "Your own star"
_SUN_LIKE = StarParameters(*TYPES["G2 dwarf"])._replace(distance=1000, A=1.5)
PRESETS = {
    "The paper's star": StarPreset(
        StarParameters(),
        (FLAT, KNOWN, PARALLAX),
        "logg",
        "Figures 4 to 8 of Sale (2012) study an A0 dwarf at 2 kpc. Its colours also suit a "
        "brighter, more evolved star farther off, so photometry alone leaves a long tail in "
        "distance. A parallax removes that tail; knowing A(d) only shortens it.",
    ),
    "Reddening against spectral type": StarPreset(
        _SUN_LIKE,
        (FLAT,),
        "colours",
        "A star is red because it is cool, or because it is behind dust. Hotter, farther and "
        "dustier fits as well, so the posterior is a rising ridge. Try an A3 dwarf, whose IPHAS "
        "reddening line leaves the line of dwarfs.",
    ),
    "Why Hα helps": StarPreset(
        StarParameters(*TYPES["A3 dwarf"]),
        (FLAT, NO_HALPHA),
        "teff",
        "Hα lies inside the r band, so dust changes r − Hα little, while the line's depth, "
        "greatest in A stars, gives the type. In the IPHAS column, see how little r and i alone "
        "can say of A and of the temperature.",
    ),
    "What Gaia adds": StarPreset(
        _SUN_LIKE,
        (FLAT, PARALLAX),
        "logg",
        "A parallax fixes the distance, so the luminosity: it rules out giants, and sharpens A. "
        "Move the star away, or add dust: as it fades, its parallax says less and less.",
    ),
}
_STATE_PARAMETERS = (*StarParameters._fields, "cases", "detail")


class SingleStarTab(pn.viewable.Viewer):
    """The posterior of one simulated star in three surveys, under several priors.

    Attributes
    ----------
    study : Study or None
        The posteriors on screen.
    """

    presets = tuple(PRESETS)

    teff = param.Number(9600, bounds=(3000, 30_000), step=50, label="Teff (K)")
    logg = param.Number(4.28, bounds=(0.5, 5.2), step=0.05, label="log g")
    feh = param.Number(0.0, bounds=(-1, 0.4), step=0.1, label="[Fe/H]")
    distance = param.Number(2000, bounds=(100, 10_000), step=50, label="Distance (pc)")
    A = param.Number(2.0, bounds=(0, 10), step=0.1, doc="A6250 in mag")
    error = param.Number(0.02, bounds=(0.01, 0.2), step=0.01, label="Error in each band (mag)")
    l = param.Number(180.0, bounds=(0, 360), label="l (°)")
    b = param.Number(0.0, bounds=(-90, 90), label="b (°)")
    cases = param.ListSelector([FLAT], objects=list(CASES))
    detail: param.Selector[Any] = param.Selector(
        objects={"Colours": "colours", "Teff": "teff", "log g": "logg"}
    )
    quantity: param.Selector[Any] = param.Selector(objects=QUANTITY_OPTIONS)

    def __init__(self, **params: Any) -> None:
        super().__init__(**_get_preset_values(self.presets[0]) | params)
        load_extensions()
        self.study: Study | None = None
        self.plots = StarPlots()
        self._caption, self._legend, self._table = (create_html() for _ in range(3))
        self._title = create_html("Computing likelihoods… A first start also compiles the code.")
        self._error = create_html(margin=(6, 0, 0, 0))
        tasks = SessionTasks(self._show_error)
        self._computing = DebouncedTask(tasks, self._show_result, self._show_error)
        self._layout = create_sidebar_layout(self._create_controls(), self._create_views())
        tasks.root = self._layout
        self._request_posteriors()

    def __panel__(self) -> pn.Row:
        return self._layout

    @property
    def star(self) -> StarParameters:
        """The star that the controls describe."""
        return StarParameters(*(getattr(self, name) for name in StarParameters._fields))

    def apply_preset(self, name: str) -> None:
        """Set the controls to one of `presets`."""
        if name not in PRESETS:
            raise HmeadError(f"There is no preset {name!r}, only: {', '.join(PRESETS)}.")
        self.param.update(_get_preset_values(name))

    def get_state(self) -> dict[str, Any]:
        """Return the values that `restore_state` needs."""
        return {name: getattr(self, name) for name in _STATE_PARAMETERS}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Return to a state from `get_state`."""
        self.param.update(state)

    def _find_preset(self) -> str | None:
        controls = self.star, set(self.cases)
        return next((k for k, v in PRESETS.items() if (v.star, set(v.cases)) == controls), None)

    def _on_example_selected(self, event: param.parameterized.Event) -> None:
        if event.new in PRESETS and event.new != self._find_preset():
            self.apply_preset(event.new)

    def _on_type_selected(self, event: param.parameterized.Event) -> None:
        if event.new in TYPES:
            teff, logg = TYPES[event.new]
            self.param.update(teff=teff, logg=logg)

    @param.depends(*_STATE_PARAMETERS, "quantity", watch=True)
    def _request_posteriors(self) -> None:
        if not self.cases:
            self._case_checkboxes.value = self.cases = [FLAT]
        preset = self._find_preset()
        self._type_selector.value = captions.find_type_name(self.star) or _CUSTOM_TYPE
        self._example_selector.value = preset or _CUSTOM_EXAMPLE
        self._caption.object = f"<small>{PRESETS[preset].caption}</small>" if preset else ""
        shows_colours = self.detail == "colours"
        self._marginal_row.visible = not shows_colours
        self._colour_row.visible = self._colour_legend.visible = shows_colours
        cases = tuple(case for case in CASES if case in self.cases)
        marginal = "teff" if shows_colours else self.detail
        self._computing.submit(partial(_compute_result, self.star, cases, marginal, self.quantity))

    def _show_result(self, result: tuple[Study, PlotData]) -> None:
        self.study, data = result
        self.plots.draw_data(data)
        self._title.object = captions.format_star(self.study, data.quantity)
        self._legend.object = captions.format_legend(self.study)
        self._table.object = captions.format_summary(self.study, data.quantity)
        self._error.object = ""

    def _show_error(self, message: str) -> None:
        self._error.object = format_notice(f"{message} The plots show the last star.", alert=True)

    def _create_controls(self) -> list[Any]:
        select = partial(pn.widgets.Select, **STRETCH_SPACED)
        self._example_selector = select(label="Example", options=[*PRESETS, _CUSTOM_EXAMPLE])
        self._example_selector.param.watch(self._on_example_selected, "value")
        self._type_selector = select(label="Type", options=[*TYPES, _CUSTOM_TYPE])
        self._type_selector.param.watch(self._on_type_selected, "value")
        self._case_checkboxes = pn.widgets.CheckBoxGroup.from_param(
            self.param.cases, stylesheets=[CHECKBOX_CSS], **STRETCH_SPACED
        )
        fields = {
            name: NumberField(
                self.param[name],
                slider=name not in ("l", "b"),
                css_classes=[f"single-{name}"],
            )
            for name in ("distance", "A", "teff", "logg", "feh", "error", "l", "b")
        }
        fields["A"].link_quantity(self.param.quantity, "{} (mag)")
        return [
            self._example_selector,
            self._caption,
            create_heading("What is known"),
            self._case_checkboxes,
            create_hint(captions.KNOWN_PROFILE_NOTE),
            create_heading("The star"),
            self._type_selector,
            *fields.values(),
            create_segmented_control(self.param.quantity),
        ]

    def _create_views(self) -> list[Any]:
        def create_row(figures: list[Plot]) -> pn.Row:
            cells = (create_flex_column(create_plot_pane(plot), basis=230) for plot in figures)
            return create_flex_row(*cells, gap="0 6px")

        self._marginal_row = create_row(self.plots.marginals)
        self._colour_row = create_row(self.plots.diagrams)
        self._colour_legend = create_html(captions.COLOUR_LEGEND)
        switch = create_segmented_control(
            self.param.detail, sizing_mode="fixed", width=210, height=28
        )
        return [
            self._error,
            self._title,
            self._legend,
            create_row(self.plots.posteriors),
            create_flex_row(
                switch,
                create_flex_column(self._colour_legend, basis=300, align="center"),
                gap="0 16px",
            ),
            self._marginal_row,
            self._colour_row,
            self._table,
        ]


def _get_preset_values(name: str) -> dict[str, Any]:
    preset = PRESETS[name]
    return preset.star._asdict() | {"cases": list(preset.cases), "detail": preset.detail}


def _compute_result(
    star: StarParameters, cases: tuple[str, ...], marginal: str, quantity: str
) -> tuple[Study, PlotData]:
    result = compute_study(star, cases)
    if not all(np.isfinite(posterior.summary["A"]) for posterior in result.posteriors.values()):
        raise HmeadError(f"The priors allow no such star at {star.distance:,.0f} pc.")
    return result, compute_plot_data(result, marginal, quantity)
