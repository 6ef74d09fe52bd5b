"""Freeing a page by breaking its reference cycles, since a collection would stall every session."""

import gc
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

import panel as pn
from bokeh.core.has_props import HasProps

_PACKAGE = __package__.rpartition(".")[0]
_CONTAINER_TYPES = (dict, list, tuple, set, partial, MethodType, CellType)


def tear_down_page(page: pn.viewable.Viewer) -> None:
    """Clear the attributes of a page's components, so that reference counting frees them."""
    for component in find_components(page):
        vars(component).clear()


def find_components(page: pn.viewable.Viewer) -> list[Any]:
    """Return every widget, Bokeh model and object of this package that `page` refers to.

    Pages must share none. Dataclasses are excluded: they hold the state that outlives a page.
    """
    visited, components, queue = {id(page)}, [], list[Any]([page])
    for item in queue:
        if _is_component(item):
            components.append(item)
            referents = [vars(item), *gc.get_referents(vars(item).get("_param__private"))]
        elif isinstance(item, FunctionType):
            referents = [item.__closure__, item.__defaults__]
        else:
            referents = gc.get_referents(item) if isinstance(item, _CONTAINER_TYPES) else []
        for referent in filter(gc.is_tracked, referents):
            if id(referent) not in visited:
                visited.add(id(referent))
                queue.append(referent)
    return components


def _is_component(item: object) -> bool:
    if isinstance(item, pn.viewable.Viewable | HasProps):
        return True
    is_ours = type(item).__module__.startswith(_PACKAGE) and hasattr(item, "__dict__")
    return is_ours and not (is_dataclass(item) or isinstance(item, Enum))
