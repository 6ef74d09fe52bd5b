"""Corrections to private parts of Panel, which every served page needs."""

from functools import cache
from typing import Any

import panel as pn
from panel.io.resources import get_dist_path
from panel.io.state import set_curdoc
from panel.reactive import Syncable


@cache
def apply_panel_patches() -> None:
    """Apply each patch, once per process."""
    _hold_document_during_widget_changes()


def serve_stylesheets_locally() -> None:
    """Make the current session's stylesheets point to this server from the start.

    Panel points them to its CDN, and rewrites them only while it renders the HTML page. It never
    does so for a session that is created by a websocket, as when a slow page outlives its first.
    """
    if document := pn.state.curdoc:
        document.template_variables["dist_url"] = get_dist_path()


def _hold_document_during_widget_changes() -> None:
    """Let the watchers of a widget change Bokeh models.

    When a click or the Enter key follows an edit within 50 ms, Panel processes the edit without
    the document's lock, and a change to a Bokeh model raises RuntimeError.
    """
    process_changes = Syncable._change_event

    def process_changes_held(self: Syncable, doc: Any, *args: Any) -> None:
        with set_curdoc(doc), pn.io.unlocked():
            process_changes(self, doc, *args)

    Syncable._change_event = process_changes_held  # type: ignore[method-assign,assignment]
