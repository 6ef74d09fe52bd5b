"""The sidebar's controls for the settings and priors."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from html import escape
from typing import Any

import numpy as np
import panel as pn
import param

from hmead.bands import SURVEYS
from hmead.priors import Priors
from hmead.settings import Settings, format_setting, parse_setting
from hmead.visualization.prior_previews import PRIOR_PREVIEWS

from ..common.components import (
    STRETCH,
    create_button,
    create_checkbox,
    create_checkbox_group,
    create_collapsible,
    create_heading,
    create_hint,
    create_html,
    create_segmented_control,
)
from ..common.fields import NumberField, TextField
from ..common.formatting import format_settings
from ..common.style import AXIS_COLOUR, BLUE, CHECKBOX_CSS, MUTED_COLOUR
from .band_controls import BandControls
from .custom_models import CustomModelControls
from .settings_form import SETTING_FIELDS, SettingsForm
from .store import Store
from .view import View, redraw_on

_PLACEHOLDERS = {
    "seed": "random",
    "cluster_distance": "no guess",
    "limits": "iphas_r 13 19; iphas_i 12 18",
    "colour_cuts": "iphas_r iphas_i 0 2.5",
    "edges": "0 500 1000 2000 4000 8000",
}
# A prior belongs to the first group with a prefix of its name.
_PRIOR_GROUPS = {
    "Dust": ("dust", "differential"),
    "Masses, ages and metallicities": ("imf", "binary", "star_formation", "metallicity"),
    "Galactic structure": (
        *("scale", "truncation", "outer", "thick", "halo", "bulge", "warp", "flare", "density"),
    ),
    "Systematic errors": ("",),
}
_ALWAYS_VISIBLE = ("bands", "parallax", "sampler")
_FEATURED_PRIOR = "metallicity"
_GIBBS_SETTINGS = ("iterations", "burn_in", "thin")
_CLUSTER_SETTINGS = ("clusters", "cluster_distance")
_SAMPLING_SETTINGS = ("seed", "chains", "min_ess", "max_draws", "calibration_stars")


class SettingsControls(View):
    """The main settings, and collapsible sections for the rest.

    `simulate` observes the simulated field again, with other `surveys`. `inputs` holds the control
    of each setting, once its section has been expanded.
    """

    def __init__(self, store: Store, simulate: Callable[..., Any]) -> None:
        super().__init__(store)
        self.form, self.bands = SettingsForm(store), BandControls(store, simulate)
        self.inputs: dict[str, Any] = {"bands": self.bands.band_checkboxes}
        self.inputs["sampler"] = create_segmented_control(self.form.param.sampler)
        self._update_functions: list[Callable[[], Any]] = []
        self._sampler_note, self._change_list = create_html(margin=0), create_html()
        reset = create_button("Reset every setting", store.tasks.guard_callback(self._reset_all))
        self._changes = pn.Column(self._change_list, reset, **STRETCH)
        featured = NumberField(self.form.param[_FEATURED_PRIOR], slider=True)
        self.layout = pn.Column(
            create_heading("Filter systems"),
            self.bands,
            self._create_control("parallax", show_help=False),
            create_heading("Try a prior"),
            featured,
            create_checkbox(store.param.live_updates, margin=(0, 0, 8, 0)),
            create_collapsible("Priors", self._create_prior_controls),
            create_collapsible("Model", self._create_model_controls),
            create_collapsible("Clusters", lambda: map(self._create_control, _CLUSTER_SETTINGS)),
            create_collapsible("Sampling", self._create_sampling_controls),
            create_collapsible(
                "Your own filter or isochrones", lambda: [CustomModelControls(store)]
            ),
            create_heading("Sampler"),
            self.inputs["sampler"],
            self._sampler_note,
            self._changes,
            **STRETCH,
        )
        self._draw_controls()

    @redraw_on("settings", "source", "quantity")
    def _draw_controls(self) -> None:
        settings = self.store.settings
        for update in self._update_functions:
            update()
        self._sampler_note.param.update(
            object=f"<small>{settings.iterations:,} iterations, of which {settings.burn_in:,} are "
            "burn-in. The published length takes many minutes: shorten it under Sampling.</small>",
            visible=settings.sampler == "gibbs",
        )
        # A link or a lesson can change settings inside collapsed sections.
        changes = {k: v for k, v in settings.get_changes().items() if k not in _ALWAYS_VISIBLE}
        lines = "<br>".join(map(escape, format_settings(changes, self.store.quantity)))
        self._change_list.object = f"<h4>Not the default</h4>{lines}"
        self._changes.visible = bool(changes)

    def _register_update(self, update: Callable[[], Any]) -> None:
        """Call `update` now, and whenever the settings or the catalogue change."""
        self._update_functions.append(update)
        update()

    def _create_control(self, name: str, show_help: bool = True) -> Any:
        """Create the control of a setting, with its help text or the reason it is disabled."""
        parameter = self.form.param[name]
        help_text = parameter.doc if show_help else ""
        if isinstance(parameter, param.Boolean):
            return self._create_boolean_control(name, help_text)
        if isinstance(parameter, param.Number):
            is_continuous = not (isinstance(parameter, param.Integer) or parameter.allow_None)
            placeholder = _PLACEHOLDERS.get(name, "")
            field: TextField = NumberField(parameter, is_continuous, placeholder=placeholder)
        else:
            field = TextField(
                parameter.label,
                lambda text: setattr(self.form, name, parse_setting(name, text)),
                placeholder=_PLACEHOLDERS.get(name, ""),
            )
            self._register_update(
                lambda: field.show_text(format_setting(getattr(self.store.settings, name)))
            )
        if name == "dust_density" and isinstance(field, NumberField):
            field.link_quantity(self.store.param.quantity, "Dust density ({} per kpc)")

        def update_hint() -> None:
            reason = self._get_disabled_reason(name)
            field.set_hint(reason or help_text, disabled=bool(reason))

        self._register_update(update_hint)
        self.inputs[name] = field
        return field

    def _create_boolean_control(self, name: str, help_text: str) -> pn.Column:
        label, note = self.form.param[name].label, create_html(margin=(0, 0, 4, 0))
        self.inputs[name] = checkbox = create_checkbox_group([label], margin=(6, 0, 0, 0))

        def update_checkbox() -> None:
            reason = self._get_disabled_reason(name)
            is_checked = self.store.settings.as_dict()[name] and not reason
            checkbox.param.update(value=[label] if is_checked else [], disabled=bool(reason))
            text = escape(reason or help_text)
            note.param.update(object=f"<small>{text}</small>", visible=bool(text))

        def commit_checkbox() -> None:
            if not checkbox.disabled:  # or it is only displayed as off
                setattr(self.form, name, bool(checkbox.value))

        self._register_update(update_checkbox)
        checkbox.param.watch(self.store.tasks.guard_callback(commit_checkbox), "value")
        return pn.Column(checkbox, note, **STRETCH)

    def _get_disabled_reason(self, name: str) -> str:
        """Return why a setting has no effect with this catalogue or sampler, or ""."""
        catalogue, settings = self.store.source.catalogue, self.store.settings
        spectra, bands = catalogue.spectra, settings.bands or catalogue.bands
        if name == "parallax" and not np.isfinite(catalogue.parallax).any():
            return "This catalogue has none. Attach them under Upload."
        if name == "spectroscopy" and (spectra is None or not np.isfinite(spectra).any()):
            return "This catalogue has no Teff, log g or [Fe/H]."
        if name == "cut_at_k4" and not (settings.cut_at_k4 or set(SURVEYS["iphas"]) <= set(bands)):
            return "It needs the three IPHAS bands."
        if name in _CLUSTER_SETTINGS and settings.models.isochrones:
            return "Not with your own isochrones."
        if name in _GIBBS_SETTINGS and settings.sampler != "gibbs":
            return "For the Gibbs sampler only."
        return ""

    def _create_prior_controls(self) -> list[Any]:
        remaining, sections = [item.name for item in fields(Priors)], []
        for title, prefixes in _PRIOR_GROUPS.items():
            names = [name for name in remaining if name.startswith(prefixes)]
            remaining = [name for name in remaining if name not in names]
            create_contents = partial(map, self._create_prior_control, names)
            sections.append(create_collapsible(title, create_contents, indent=12))
        return [
            create_hint("Each preview shows the prior in blue, and the default in grey."),
            *sections,
            create_button("Reset the priors", self.store.tasks.guard_callback(self._reset_priors)),
        ]

    def _create_prior_control(self, name: str) -> pn.Column:
        control = self._create_control(name)
        if name in PRIOR_PREVIEWS:
            preview = create_html(width=112, height=54, sizing_mode="fixed", margin=(0, 0, 0, 6))
            self._register_update(
                lambda: preview.param.update(object=_draw_preview(name, self.store.settings.priors))
            )
            layout = control.layout if isinstance(control, TextField) else control
            layout[-1] = pn.Row(layout[-1], preview, **STRETCH)
        return pn.Column(control, sizing_mode="stretch_width", margin=(0, 0, 6, 0))

    def _create_model_controls(self) -> list[Any]:
        elsewhere = {*_ALWAYS_VISIBLE, "infer", *_SAMPLING_SETTINGS, *_GIBBS_SETTINGS}
        elsewhere |= set(_CLUSTER_SETTINGS)
        names = [item.name for item in fields(Settings) if item.name in SETTING_FIELDS]
        names = [name for name in names if name not in elsewhere]
        names.sort(key=lambda name: not isinstance(self.form.param[name], param.Boolean))
        self.inputs["infer"] = pn.widgets.CheckBoxGroup.from_param(
            self.form.param.infer, stylesheets=[CHECKBOX_CSS], **STRETCH
        )
        return [
            *map(self._create_control, names),
            create_heading("Infer from the stars"),
            self.inputs["infer"],
            create_hint("The Galaxy view draws each posterior over its prior."),
        ]

    def _create_sampling_controls(self) -> list[Any]:
        return [self._create_control(name) for name in _SAMPLING_SETTINGS + _GIBBS_SETTINGS]

    def _reset_priors(self) -> None:
        self.store.set_settings(replace(self.store.settings, priors=Priors()))

    def _reset_all(self) -> None:
        self.store.set_settings(Settings(models=self.store.settings.models))


def _draw_preview(name: str, priors: Priors) -> str:
    """Return an SVG of the distribution that a prior controls, over that of the default."""
    caption, compute_curve = PRIOR_PREVIEWS[name]
    curves = np.array([compute_curve(Priors()), compute_curve(priors)])
    xs = np.linspace(1, 111, curves.shape[1])
    default, current = (
        " ".join(f"{x:.0f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        for ys in 37 - 35 * curves / (curves.max() or 1)
    )
    return (
        f'<svg width="112" height="54" role="img" aria-label="{caption}">'
        f'<polygon points="1,37 {current} 111,37" fill="{BLUE}" opacity=".15"/>'
        f'<polyline points="{default}" fill="none" stroke="{AXIS_COLOUR}"/>'
        f'<polyline points="{current}" fill="none" stroke="{BLUE}" stroke-width="1.6"/>'
        f'<text x="56" y="50" font-size="10.5" fill="{MUTED_COLOUR}" text-anchor="middle">'
        f"{caption}</text></svg>"
    )
