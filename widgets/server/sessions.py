"""Creating and freeing sessions under `hmead serve`, without stalling the other sessions."""

import asyncio
import gc
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

import panel as pn
from bokeh.application.handlers import Handler
from bokeh.document import Document
from bokeh.server.server import Server
from panel.io.state import set_curdoc

from ..common.session_tasks import throttle_long_task
from .bokeh_patches import apply_bokeh_patches
from .process_tuning import configure_interpreter, disable_huge_pages, trim_heap
from .teardown import tear_down_page

# A full garbage collection stalls every page for about 20 ms per session, so it waits until there
# are few sessions, or for the maximum delay.
_MAX_SESSIONS_FOR_COLLECTION = 4
_MAX_COLLECTION_DELAY_SECONDS = 600
_CLEANUP_INTERVAL_SECONDS = 3


class SessionManager(Handler):
    """Creates each session's page with `create_page`, and frees it when the session ends."""

    def __init__(self, create_page: Callable[[], pn.viewable.Viewer]) -> None:
        super().__init__()
        self._create_page = create_page
        self._open_pages: dict[Document | None, pn.viewable.Viewer] = {}
        self._closed_pages: list[pn.viewable.Viewer] = []

    def attach_to_server(self, server: Server) -> None:
        """Call after the imports and before the first session. It reconfigures the process."""
        apply_bokeh_patches()
        configure_interpreter()
        disable_huge_pages()
        server._tornado.applications["/"].application.add(self)
        server.io_loop.add_callback(self._run_cleanup_loop)

    async def on_session_created(self, session_context: Any) -> None:
        """Create the page, throttled so that simultaneous arrivals do not fill Bokeh's threads."""
        await throttle_long_task()
        with set_curdoc(document := session_context._document):
            self._open_pages[document] = self._create_page()
        document.on_session_destroyed(lambda _: self._close_page(document))

    async def on_session_destroyed(self, session_context: Any) -> None:
        """Throttle Bokeh, which would destroy every expired session in one step."""
        await throttle_long_task()

    def modify_document(self, doc: Document) -> None:
        """Do nothing: Panel's handler renders the result of `get_current_page`."""

    def get_current_page(self) -> pn.viewable.Viewable:
        """Return the layout of the current session."""
        return self._open_pages[pn.state.curdoc].__panel__()

    def _close_page(self, document: Document) -> None:
        self._closed_pages.append(self._open_pages.pop(document))
        with suppress(KeyError):
            pn.state.cancel_task("gc.collect")  # Panel's, which ignores the number of sessions

    async def _run_cleanup_loop(self) -> None:
        collection_time = monotonic()
        while True:
            closed_count = len(self._closed_pages)
            await asyncio.sleep(_CLEANUP_INTERVAL_SECONDS)  # their cancelled tasks end meanwhile
            for _ in range(closed_count):
                await throttle_long_task()
                tear_down_page(self._closed_pages.pop(0))
            is_idle = (
                len(self._open_pages) + len(self._closed_pages) <= _MAX_SESSIONS_FOR_COLLECTION
            )
            is_overdue = monotonic() > collection_time + _MAX_COLLECTION_DELAY_SECONDS
            if (closed_count or gc.get_count()[2]) and (is_idle or is_overdue):
                await throttle_long_task()
                gc.collect()
                collection_time = monotonic()
            if closed_count:
                await throttle_long_task()
                trim_heap()
