"""Controls that choose the surveys and bands of a fit."""

from collections.abc import Callable
from typing import Any

import panel as pn

from hmead.errors import HmeadError
from hmead.surveys import REGISTRY, format_band, get_survey

from ..common.components import (
    STRETCH,
    ReentrancyGuard,
    create_checkbox_group,
    create_flex_row,
    create_html,
)
from ..common.formatting import SURVEY_OPTIONS, get_survey_label
from ..common.style import BUTTON_CSS, COMPACT_BUTTON_CSS
from .store import Store
from .view import View, redraw_on


def _get_survey_name(band: str) -> str | None:
    return survey.name if (survey := get_survey(band)) else None


class BandControls(View):
    """A toggle for each survey and a checkbox for each band.

    `simulate` observes the simulated field again, with other `surveys`.
    """

    def __init__(self, store: Store, simulate: Callable[..., Any]) -> None:
        super().__init__(store)
        self._simulate, self._updating = simulate, ReentrancyGuard()
        style: dict[str, Any] = {"stylesheets": [BUTTON_CSS, COMPACT_BUTTON_CSS], "margin": 0}
        self.survey_toggles = {
            survey: pn.widgets.Toggle(label=label, height=26, **style)
            for label, survey in SURVEY_OPTIONS.items()
        }
        self.band_checkboxes = create_checkbox_group([], inline=True)
        for survey, toggle in self.survey_toggles.items():
            toggle.param.watch(store.tasks.guard_callback(self._apply_edit, survey), "value")
        self.band_checkboxes.param.watch(store.tasks.guard_callback(self._apply_edit), "value")
        self._note = create_html(margin=0)
        toggles = create_flex_row(*self.survey_toggles.values(), gap="3px", margin=(4, 0))
        self.layout = pn.Column(toggles, self._note, self.band_checkboxes, **STRETCH)
        self._draw_controls()

    def _get_used_bands(self) -> tuple[str, ...]:
        return self.store.settings.bands or self.store.source.catalogue.bands

    @redraw_on("source", "settings", "error_message")
    def _draw_controls(self) -> None:
        scene, catalogue = self.store.source.scene, self.store.source.catalogue
        bands, has_many_surveys = self._get_used_bands(), len(catalogue.surveys) > 1
        used_surveys = set(map(_get_survey_name, bands))
        with self._updating:
            for survey, toggle in self.survey_toggles.items():
                is_absent = scene is None and survey not in catalogue.surveys
                toggle.param.update(value=survey in used_surveys, disabled=is_absent)
            options = {format_band(band, has_many_surveys): band for band in catalogue.bands}
            self.band_checkboxes.param.update(options=options, value=list(bands))
        available = " and ".join(map(get_survey_label, catalogue.surveys)) or "its own bands"
        note = f"This catalogue has only {available}."
        note = "Simulated stars can be observed in any." if scene else note
        self._note.object = f"<small>{note}</small>"

    def _apply_edit(self, survey: str | None = None) -> None:
        if self._updating:
            return
        try:
            if survey is None:
                self._set_bands(self.band_checkboxes.value)
            else:
                self._toggle_survey(survey)
        except HmeadError:
            self._draw_controls()
            raise

    def _toggle_survey(self, survey: str) -> None:
        source, is_enabled = self.store.source, self.survey_toggles[survey].value
        if source.scene and not (is_enabled and survey in source.scene.surveys):
            enabled = [name for name in REGISTRY if self.survey_toggles[name].value]
            if not enabled:
                raise HmeadError("Choose another filter system before you drop this one.")
            retained = [name for name in source.scene.surveys if name in enabled]
            self._simulate(surveys=tuple(dict.fromkeys(retained + enabled)))
            return
        bands = [band for band in self._get_used_bands() if _get_survey_name(band) != survey]
        if is_enabled:
            bands += [band for band in source.catalogue.bands if _get_survey_name(band) == survey]
        self._set_bands(bands)

    def _set_bands(self, requested: list[str]) -> None:
        available = self.store.source.catalogue.bands
        bands = tuple(band for band in available if band in requested)
        if len(bands) < 2:
            raise HmeadError(f"A fit needs at least 2 bands, not {len(bands)}.")
        self.store.update_settings(bands=None if bands == available else bands)
