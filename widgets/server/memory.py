"""An estimate of the memory that catalogues and fits hold."""

from typing import Any

import numpy as np
from astropy.table import Table

_SHARED_MODULES = ("hmead.models", "hmead.priors")  # their arrays are cached for every session


def find_buffers(root: object) -> dict[int, int]:
    """Return the size in bytes, by id, of each array and file reachable from `root`."""
    sizes: dict[int, int] = {}
    visited: set[int] = set()
    stack: list[Any] = [root]
    while stack:
        if id(item := stack.pop()) in visited:
            continue
        visited.add(id(item))
        module = type(item).__module__
        if isinstance(item, np.ndarray):
            while isinstance(item.base, np.ndarray):
                item = item.base
            sizes[id(item)] = item.nbytes
        elif isinstance(item, bytes):
            sizes[id(item)] = len(item)
        elif isinstance(item, Table):
            stack += item.columns.values()
        elif isinstance(item, dict):
            stack += list(item.values())
        elif isinstance(item, list | tuple):
            stack += item
        elif module.startswith(("hmead", "widgets")) and not module.startswith(_SHARED_MODULES):
            stack += list(getattr(item, "__dict__", {}).values())
    return sizes


def estimate_size(root: object) -> int:
    """Return the total bytes of the arrays and files reachable from `root`."""
    return sum(find_buffers(root).values())
