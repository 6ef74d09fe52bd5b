"""In a clone, loads the top-level `widgets/` as `hmead.widgets`. A wheel installs it there."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from widgets import *  # noqa: F403
else:
    _spec = spec_from_file_location(__name__, Path(__file__).parents[1] / "widgets/__init__.py")
    sys.modules[__name__] = module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules[__name__])
