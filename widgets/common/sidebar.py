"""The layout of a tab: a sidebar of controls beside the views."""

from collections.abc import Iterable
from typing import Any

import panel as pn

from ..server.bokehjs_patches import create_patch_pane
from .components import STRETCH
from .style import BASE_STYLES, BORDER_COLOUR, BUTTON_CSS, SURFACE_COLOUR

SIDEBAR_WIDTH = 292  # pixels
NARROW_SCREEN = "@media (max-width: 899px)"
_LAYOUT_CSS = f"""
:host {{ min-height: calc(100vh - 48px); background: linear-gradient(to right,
    {SURFACE_COLOUR} {SIDEBAR_WIDTH - 1}px, {BORDER_COLOUR} 0 {SIDEBAR_WIDTH}px, white 0); }}
{NARROW_SCREEN} {{ :host {{ flex-direction: column !important; background: white; }} }}
"""
_SIDEBAR_CSS = f"""
:host {{ position: sticky !important; top: 0; max-height: 100vh; overflow: hidden auto;
         scrollbar-width: thin; padding: 8px 14px; }}
:host > * {{ flex: none; max-height: none; }}
{NARROW_SCREEN} {{
    :host {{ position: relative !important; width: 100% !important; max-height: 45vh;
             background: {SURFACE_COLOUR}; border-bottom: 1px solid {BORDER_COLOUR}; }}
    :host(:not(.expanded)) {{ display: none !important; }}
}}
"""
_MAIN_CSS = f"""
:host {{ min-width: 0 !important; overflow-anchor: none; padding: 0 16px 12px; }}
{NARROW_SCREEN} {{ :host {{ flex: none !important; width: 100%; padding: 0 8px 12px; }} }}
"""
_TOGGLE_CSS = f"""
:host {{ display: none !important; }}
{NARROW_SCREEN} {{ :host {{ display: block !important; flex: none !important; }} }}
.bk-btn:not(#_) {{ border-width: 0 0 1px; border-radius: 0; background: {SURFACE_COLOUR}; }}
"""


def create_sidebar_layout(controls: Iterable[Any], views: Iterable[Any]) -> pn.Row:
    """Lay out a tab. On a narrow screen the sidebar collapses behind a button."""
    sidebar = pn.Column(*controls, width=SIDEBAR_WIDTH, margin=0, stylesheets=[_SIDEBAR_CSS])
    main = pn.Column(*views, stylesheets=[_MAIN_CSS], **STRETCH)
    toggle = pn.widgets.Toggle(
        label="☰ Controls", height=36, stylesheets=[BUTTON_CSS, _TOGGLE_CSS], **STRETCH
    )
    toggle.param.watch(
        lambda event: sidebar.param.update(css_classes=["expanded"] if event.new else []), "value"
    )
    return pn.Row(
        create_patch_pane(),
        toggle,
        sidebar,
        main,
        styles=BASE_STYLES | {"min-width": "0"},
        stylesheets=[_LAYOUT_CSS],
        **STRETCH,
    )
