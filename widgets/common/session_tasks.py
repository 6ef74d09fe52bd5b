"""Background tasks of one session, with the same interface in a server, notebook or script."""

import asyncio
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from threading import Thread
from typing import Any
from weakref import WeakKeyDictionary

import panel as pn
from bokeh.document import Document
from panel.io.state import set_curdoc

from hmead.errors import HmeadError

from ..server.panel_patches import apply_panel_patches, serve_stylesheets_locally

type TaskFunction = Callable[[], Coroutine]

EXTENSIONS = ("tabulator", "filedropper")
# A thread cannot be interrupted, so that of a cancelled task runs on. This bounds their number.
MAX_THREADS_PER_TASK = 4
_IDLE_SECONDS = 0.07  # between long tasks; Panel processes a widget's change after 0.05 s
_TASK_NAME = ContextVar("task_name", default="")
_LOOP_LOCKS = WeakKeyDictionary[asyncio.AbstractEventLoop, dict[str, asyncio.Lock]]()
_COMMAND_LINE_ADVICE = re.compile(
    r",? (as in|with) --[a-z].*?( in Python\)|(?=\.( |$))|$)| \([^()]* in Python\)"
)
_LOGGER = logging.getLogger("hmead")


def is_served() -> bool:
    """Return whether the current document belongs to a server session."""
    document = pn.state.curdoc
    return document is not None and document.session_context is not None


def load_extensions() -> None:
    """Load Panel's extensions: on demand on a server, and inline in a notebook."""
    if is_served():
        apply_panel_patches()
        serve_stylesheets_locally()
        pn.extension("bokeh-tables")
    elif not set(EXTENSIONS) <= set(pn.extension._loaded_extensions):
        pn.extension(*EXTENSIONS, inline=True)


async def throttle_long_task() -> None:
    """Wait for permission to block the event loop, which then stays free for 70 ms."""

    async def wait_for_pending_events() -> None:
        for _ in range(7):  # several sleeps, because the blocking step consumes the first
            await asyncio.sleep(_IDLE_SECONDS / 7)

    await (lock := _get_loop_lock("long tasks")).acquire()
    asyncio.create_task(wait_for_pending_events()).add_done_callback(lambda _: lock.release())


async def yield_to_event_loop() -> None:
    """Yield four iterations under a shared lock, so concurrent sessions interleave with I/O."""
    async with _get_loop_lock("short tasks"):
        for _ in range(4):
            await asyncio.sleep(0)


def _get_loop_lock(name: str) -> asyncio.Lock:
    return _LOOP_LOCKS.setdefault(asyncio.get_running_loop(), defaultdict(asyncio.Lock))[name]


def _find_running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def remove_command_line_advice(message: str) -> str:
    """Remove the clauses of a message that name command-line options or Python arguments."""
    return _COMMAND_LINE_ADVICE.sub("", message)


def format_error(error: Exception) -> str:
    """Return a message for the visitor. Unexpected errors may contain paths, so are only logged."""
    if isinstance(error, HmeadError):
        return remove_command_line_advice(str(error))
    _LOGGER.error("Unexpected error in the dashboard", exc_info=error)
    return f"Unexpected error ({type(error).__name__}). The server's log has the details."


class SessionTasks:
    """Named asynchronous tasks that compute on threads and then update the page.

    Sessions share no executor, so a blocked call in one cannot delay another.

    Parameters
    ----------
    report_error : callable
        Displays the message of an error that a task or a guarded callback raised.

    Attributes
    ----------
    root : panel.viewable.Viewable or None
        The layout to push to a notebook after each update.
    """

    def __init__(self, report_error: Callable[[str], Any]) -> None:
        self.root: pn.viewable.Viewable | None = None
        self._report_error = report_error
        self._document: Document | None = None
        self._is_closed = False
        self._tasks: dict[str, asyncio.Task] = {}
        self._scheduled: dict[str, tuple[TaskFunction, bool]] = {}
        self._threads = defaultdict[str, list[Thread]](list)
        self._attach_document()

    @property
    def is_served(self) -> bool:
        """Whether the tasks belong to a server session."""
        return self._document is not None

    def start_task(self, name: str, function: TaskFunction, replace: bool = True) -> None:
        """Start `function()` as the task `name`. With no event loop, run it to completion.

        A running task of that name is cancelled or, if `replace` is false, kept instead.
        """
        if self._is_closed:
            return
        self._attach_document()
        if replace:
            self.cancel_task(name)
        if loop := _find_running_loop():
            if not self.is_running(name):
                self._tasks[name] = loop.create_task(self._run_task(name, function))
        elif self._document is not None:  # Bokeh runs synchronous callbacks on worker threads
            self._scheduled[name] = function, replace
            self._document.add_next_tick_callback(self._start_scheduled)
        else:
            # asyncio.run would unset the thread's event loop, on which a server may start later.
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                runner.run(self._run_until_idle(name, function))

    def is_running(self, name: str) -> bool:
        """Return whether the task `name` is scheduled or running."""
        task = self._tasks.get(name)
        return name in self._scheduled or (task is not None and not task.done())

    def cancel_task(self, name: str) -> None:
        """Cancel the task `name`, if there is one. It makes no further update to the page."""
        self._scheduled.pop(name, None)
        if (task := self._tasks.pop(name, None)) and not task.done():
            task.get_loop().call_soon_threadsafe(task.cancel)

    def close(self) -> None:
        """Cancel every task and accept no more."""
        self._is_closed = True
        for name in [*self._scheduled, *self._tasks]:
            self.cancel_task(name)
        self._document = None

    async def wait_until_idle(self) -> None:
        """Wait until every task has ended."""
        while tasks := [task for task in self._tasks.values() if not task.done()]:
            await asyncio.wait(tasks)

    async def run_in_thread[T](self, function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Call `function` on a new daemon thread, and return its result."""
        threads, future = self._threads[_TASK_NAME.get()], Future[T]()

        def run_function() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args, **kwargs))
                except Exception as error:
                    future.set_exception(error)

        while sum(thread.is_alive() for thread in threads) >= MAX_THREADS_PER_TASK:
            await asyncio.sleep(0.05)
        thread = Thread(target=run_function, name="hmead-session", daemon=True)
        threads[:] = [*filter(Thread.is_alive, threads), thread]
        thread.start()
        return await asyncio.wrap_future(future)

    async def update_page[T](self, update: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Call `update` from a task, under the document's lock on a server."""
        pending = [partial(update, *args, **kwargs)]
        await yield_to_event_loop()  # a cancelled task ends here
        if (document := self._document) is None:
            result = pending.pop()()
            self.push_notebook()
            return result
        future, task = asyncio.get_running_loop().create_future(), asyncio.current_task()

        async def update_under_lock() -> None:  # a coroutine, to stay on the event loop's thread
            update = pending.pop()  # Bokeh keeps this closure in a reference cycle
            if future.cancelled() or task not in self._tasks.values():
                future.cancel()
                return
            try:
                with set_curdoc(document), pn.io.unlocked():  # one message, so one repaint
                    result = update()
                future.set_result(result)
            except Exception as error:
                future.set_exception(error)

        document.add_next_tick_callback(update_under_lock)
        return await future

    def defer_until_loaded(self, name: str, update: Callable[[], Any]) -> None:
        """Call `update` after a served page's first paint, or else immediately."""

        async def update_when_idle() -> None:
            await throttle_long_task()
            await self.update_page(update)

        if is_served():
            pn.state.onload(partial(self.start_task, name, update_when_idle))
        else:
            update()

    def guard_callback(self, action: Callable[..., Any], *args: Any) -> Callable[..., None]:
        """Return a widget callback that calls `action(*args)` and reports any error."""

        def call_action(*_: object) -> None:
            try:
                with pn.io.unlocked() if self.is_served else nullcontext():
                    action(*args)
            except Exception as error:
                self._report_error(format_error(error))
            self.push_notebook()

        return call_action

    def push_notebook(self, *_: object) -> None:
        """Send changes of Bokeh models to a notebook, which Panel does only for its own."""
        if self._document is None and self.root is not None:
            pn.io.push_notebook(self.root)

    def _attach_document(self) -> None:
        if self._document is None and is_served():
            self._document = document = pn.state.curdoc
            assert document is not None
            document.on_session_destroyed(lambda _: self.close())

    async def _start_scheduled(self) -> None:
        while self._scheduled:
            name = next(iter(self._scheduled))
            self.start_task(name, *self._scheduled.pop(name))

    async def _run_until_idle(self, name: str, function: TaskFunction) -> None:
        self.start_task(name, function)
        await self.wait_until_idle()

    async def _run_task(self, name: str, function: TaskFunction) -> None:
        _TASK_NAME.set(name)
        try:
            await function()
        except Exception as error:
            await self.update_page(self._report_error, format_error(error))
