"""The settings and priors as typed parameters, kept equal to those of a store."""

from dataclasses import Field, fields
from math import floor, log10
from typing import Any

import param

from hmead.errors import HmeadError
from hmead.priors import Priors
from hmead.settings import INFERABLE, Settings

from ..common.components import ReentrancyGuard
from ..common.formatting import SAMPLER_LABELS, format_setting_label, get_setting_label
from .store import Store, create_required_parameter

SETTING_FIELDS = {item.name: item for item in (*fields(Settings), *fields(Priors)) if item.metadata}
_SLIDER_STEP_COUNT = 40  # at least


def _create_parameter(item: Field) -> param.Parameter:
    default: Any = item.default
    options = {"label": format_setting_label(item.name), "doc": item.metadata["help"]}
    low, high = item.metadata["low"], item.metadata["high"]
    if item.name == "sampler":
        samplers = {label: name for name, label in SAMPLER_LABELS.items()}
        return param.Selector(default=default, objects=samplers, **options)
    if item.name == "infer":
        priors = {get_setting_label(name): name for name in INFERABLE}
        return param.ListSelector([], objects=priors, **options)
    if isinstance(default, bool):
        return param.Boolean(default, **options)
    if item.type in (float, float | None):
        step = 10 ** floor(log10((high - low) / _SLIDER_STEP_COUNT))
        return param.Number(default, bounds=(low, high), step=step, **options)
    if low is not None:
        return param.Integer(default, bounds=(int(low), int(high)), **options)
    return param.ClassSelector(class_=tuple, default=default, allow_None=True, **options)


_SettingParameters: Any = param.parameterized_class(
    "SettingParameters", {name: _create_parameter(item) for name, item in SETTING_FIELDS.items()}
)


class SettingsForm(_SettingParameters):
    """One parameter for each setting and prior, with its label, bounds and help text.

    Assigning one updates the store. A value that `Settings` rejects is reverted, and the
    assignment raises `HmeadError`.
    """

    store: Store = create_required_parameter(Store)

    def __init__(self, store: Store) -> None:
        super().__init__(store=store)
        self._updating = ReentrancyGuard()
        self._copy_from_store()
        self.param.watch(self._copy_to_store, list(SETTING_FIELDS))

    @param.depends("store.settings", watch=True)
    def _copy_from_store(self) -> None:
        values = self.store.settings.as_dict()
        with self._updating:
            self.param.update(values, infer=list(values["infer"]))

    def _copy_to_store(self, *events: param.parameterized.Event) -> None:
        if self._updating:
            return
        values = {event.name: event.new for event in events}
        if values.keys() == {"iterations"}:
            values |= _scale_gibbs_schedule(self.store.settings, values["iterations"])
        try:
            self.store.update_settings(**values)
        except HmeadError:
            self._copy_from_store()
            raise


def _scale_gibbs_schedule(settings: Settings, iterations: int) -> dict[str, int]:
    """Shorten burn-in and thinning in proportion, if they would leave under ten draws."""
    if iterations - settings.burn_in >= 10 * settings.thin:
        return {}
    ratio = iterations / settings.iterations
    return {"burn_in": int(settings.burn_in * ratio), "thin": max(int(settings.thin * ratio), 1)}
