"""Patches to private parts of Bokeh. docs/architecture.md gives the measured gain of each."""

import warnings
from typing import Any

from bokeh.core.has_props import HasProps
from bokeh.core.property.descriptors import PropertyDescriptor
from bokeh.model import Model
from bokeh.settings import settings
from bokeh.util import callback_manager

_IMMUTABLE_TYPES = (type(None), bool, int, float, str)
_MODEL_STORAGE = ("_property_values", "_unstable_default_values", "_callbacks", "_event_callbacks")


def apply_bokeh_patches() -> None:
    """Apply every patch. Only for a process that serves nothing but the dashboard."""
    cache_property_defaults()
    skip_callback_checks()
    break_cycles_on_destroy()
    settings.perform_document_validation = False  # every session builds the same document
    # The browser sends a whole widget back with its first event, which is harmless.
    warnings.filterwarnings("ignore", "reference already known")


def skip_callback_checks() -> None:
    """Stop Bokeh from inspecting the signature of every callback of every widget."""
    callback_manager._check_callback = lambda *_, **__: None


def break_cycles_on_destroy() -> None:
    """Replace `Model.destroy`, which leaves a model in cycles with its defaults and callbacks."""

    def destroy(self: Model) -> None:
        self._document = self._temp_document = None
        for name in _MODEL_STORAGE:
            getattr(self, name).clear()

    Model.destroy = destroy  # type: ignore[method-assign]


def cache_property_defaults() -> None:
    """Cache immutable defaults, which Bokeh computes and validates on every read."""
    descriptor: Any = PropertyDescriptor
    compute_default, compute_is_unstable = descriptor._get_default, descriptor.has_unstable_default
    defaults: dict[tuple, Any] = {}
    is_unstable: dict[tuple, bool] = {}

    def has_unstable_default(self: Any, model: HasProps) -> bool:
        if (key := (type(model), self.name)) not in is_unstable:
            is_unstable[key] = compute_is_unstable(self, model)
        return is_unstable[key]

    def get_default(self: Any, model: HasProps) -> Any:
        key, is_themed = (type(model), self.name), self.name in (model.themed_values() or ())
        if key in defaults and not is_themed:
            return defaults[key]
        default = compute_default(self, model)
        is_constant = not (is_themed or self.has_unstable_default(model))
        if isinstance(default, _IMMUTABLE_TYPES) and is_constant:
            defaults[key] = default
        return default

    descriptor._get_default, descriptor.has_unstable_default = get_default, has_unstable_default
