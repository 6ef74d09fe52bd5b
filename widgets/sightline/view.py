"""The base class of the Sightline tab's views."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import panel as pn
import param

from .store import Store, create_required_parameter


class View(pn.viewable.Viewer):
    """A display of the store. A subclass sets `layout`, and decorates methods with `redraw_on`."""

    store: Store = create_required_parameter(Store)
    is_active = param.Boolean(True, doc="Whether the view is visible")
    layout: pn.viewable.Viewable

    def __init__(self, store: Store) -> None:
        super().__init__(store=store)
        self.param.watch(store.tasks.push_notebook, "is_active", precedence=10)

    def __panel__(self) -> pn.viewable.Viewable:
        return self.layout


def redraw_on(*store_parameters: str) -> Callable[[Callable[[Any], None]], Any]:
    """Make a method of a `View` depend on these parameters of the store, while it is visible."""

    def decorate(method: Callable[[Any], None]) -> Any:
        @param.depends("is_active", *(f"store.{name}" for name in store_parameters), watch=True)
        @wraps(method)
        def draw_if_active(self: View) -> None:
            if self.is_active:
                method(self)

        return draw_if_active

    return decorate
