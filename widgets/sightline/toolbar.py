"""The run buttons and the status bar."""

from collections.abc import Callable
from html import escape
from typing import Any

import panel as pn
import param

from ..common.components import (
    STRETCH,
    create_button,
    create_flex_column,
    create_flex_row,
    create_html,
    create_segmented_control,
)
from ..common.formatting import format_notice, format_tag
from ..common.style import (
    BLUE,
    BORDER_COLOUR,
    BUTTON_CSS,
    COMPACT_BUTTON_CSS,
    GREEN,
    MUTED_COLOUR,
    VERMILLION,
)
from .compare import overlay_record
from .frames import RunStatus
from .runner import Runner
from .uploads import Uploads, UploadState
from .view import View

_BUTTON: dict[str, Any] = {"sizing_mode": "fixed", "height": 36, "margin": 0, "align": "center"}
_TOOLBAR_CSS = """
:host { background: white; z-index: 200; }
@media (min-width: 900px) { :host { position: sticky !important; top: 0; } }
"""
_SECOND_ROW_CSS = "@media (max-width: 639px) { :host { order: 1; } }"
_WAITING_STATUSES = {
    UploadState.RECEIVING: RunStatus("Receiving files…"),
    UploadState.CONFIRMING: RunStatus("Waiting", details=("confirm the columns below",)),
}


class Toolbar(View):
    """Run, Pause, Stop or Cancel, the status, the quantity and the last error."""

    def __init__(self, runner: Runner, uploads: Uploads, on_run: Callable[[], Any]) -> None:
        super().__init__(store := runner.store)
        self._runner, guard = runner, store.tasks.guard_callback
        self._run = create_button("Run", guard(on_run), color="primary", width=76, **_BUTTON)
        self._pause = create_button("Pause", guard(runner.toggle_pause), width=76, **_BUTTON)
        self._stop = create_button("Stop", guard(self._stop_or_cancel), width=70, **_BUTTON)
        keep = guard(lambda: overlay_record(store, store.record))
        self._keep = create_button("Keep as overlay", keep, width=122, **_BUTTON)
        self._status = create_html(margin=0, css_classes=["status"])
        self._error = create_html(margin=0)
        bar = create_flex_row(
            self._run,
            self._pause,
            self._stop,
            create_flex_column(
                self._status, basis=170, grow=9, margin=(0, 6), stylesheets=[_SECOND_ROW_CSS]
            ),
            self._keep,
            create_segmented_control(
                store.param.quantity,
                width=170,
                stylesheets=[BUTTON_CSS, COMPACT_BUTTON_CSS, _SECOND_ROW_CSS],
                **_BUTTON,
            ),
            gap="6px",
            margin=(8, 0),
        )
        self.layout = pn.Column(bar, self._error, stylesheets=[_TOOLBAR_CSS], **STRETCH)
        self.uploads = uploads
        uploads.param.watch(lambda _: self._draw_status(), "state")
        self._draw_status()

    def _stop_or_cancel(self) -> None:
        if self.uploads.state is UploadState.RECEIVING:
            self.uploads.reset_form()
        elif self.store.activity:
            self.store.cancel_activity()
        else:
            self._runner.stop_run()

    @param.depends("store.error_message", watch=True)
    def _draw_error(self) -> None:
        self._error.object = format_notice(self.store.error_message, alert=True)

    @param.depends(
        *("store.status", "store.activity", "store.settings", "store.record", "store.active_run"),
        watch=True,
    )
    def _draw_status(self) -> None:
        store, run_status = self.store, self.store.status
        waiting = _WAITING_STATUSES.get(self.uploads.state)
        status = RunStatus(f"{store.activity}…") if store.activity else waiting or run_status
        tag, colour = "", BLUE
        if status is run_status and store.is_stale:
            tag = "out of date"
        elif status is run_status and store.active_run and store.active_run.is_live_update:
            tag = "preview"
        elif status is run_status and store.fit and not store.active_run:
            colour = GREEN if store.fit.converged else VERMILLION
        self._status.object = _format_status(status, tag, colour)
        can_stop = run_status.is_running and not run_status.is_ending
        can_cancel = bool(store.activity) or self.uploads.state is UploadState.RECEIVING
        is_blocked = bool(store.activity or waiting)
        self._run.disabled = is_blocked or (run_status.is_running and not store.is_stale)
        self._pause.param.update(
            disabled=not can_stop, label="Resume" if run_status.is_paused else "Pause"
        )
        self._stop.param.update(
            disabled=not (can_stop or can_cancel), label="Cancel" if can_cancel else "Stop"
        )
        self._keep.disabled = store.record is None


def _format_status(status: RunStatus, tag: str, colour: str) -> str:
    details, percent = escape(" · ".join(status.details)), f"{100 * status.progress:.0f}"
    return (
        f'<div title="{details}" style="white-space:nowrap;overflow:hidden;text-overflow:ellipsis">'
        f'<b role="status" style="font-size:15px">{escape(status.label)}</b>{format_tag(tag)} '
        f'<span style="color:{MUTED_COLOUR};margin-left:6px">{details}</span></div>'
        f'<div role="progressbar" aria-valuenow="{percent}" '
        f'style="margin-top:6px;border-radius:3px;background:{BORDER_COLOUR}">'
        f'<div style="height:5px;border-radius:3px;width:{percent}%;background:{colour}"></div>'
        "</div>"
    )
