"""A background task that follows a view's controls and skips superseded requests."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from .session_tasks import SessionTasks, format_error


class DebouncedTask[T]:
    """Runs one computation at a time through `SessionTasks`, always the latest requested.

    Parameters
    ----------
    tasks : SessionTasks
        The tasks of the session.
    on_result, on_error : callable
        Update the page with the computation's result, or with its error message.
    debounce_seconds : float
        Time without a request before a computation starts. If it is not zero, superseded results
        are discarded and a notebook does not block.
    """

    def __init__(
        self,
        tasks: SessionTasks,
        on_result: Callable[[T], Any],
        on_error: Callable[[str], None],
        debounce_seconds: float = 0.0,
    ) -> None:
        self._tasks, self._name = tasks, f"debounced {id(self)}"
        self._on_result, self._on_error = on_result, on_error
        self._debounce_seconds = debounce_seconds
        self._pending = deque[Callable[[], T]](maxlen=1)  # appended to from other threads

    @property
    def has_pending_request(self) -> bool:
        """Whether a request has yet to start."""
        return bool(self._pending)

    def submit(self, compute: Callable[[], T]) -> None:
        """Request `compute()`, in place of any request that has not started."""
        if self._tasks.is_served or self._debounce_seconds:
            self._pending.append(compute)
            self._tasks.start_task(self._name, self._process_requests, replace=False)
        else:  # synchronous, because a notebook's next cell may read the result
            self._compute_update(compute)()
            self._tasks.push_notebook()

    def cancel(self) -> None:
        """Discard the pending request and the result of the running one."""
        self._pending.clear()
        self._tasks.cancel_task(self._name)

    def _compute_update(self, compute: Callable[[], T]) -> Callable[[], Any]:
        try:
            return partial(self._on_result, compute())
        except Exception as error:
            return partial(self._on_error, format_error(error))

    async def _process_requests(self) -> None:
        while self._pending:
            compute = self._pending[0]
            await asyncio.sleep(self._debounce_seconds)
            if self._pending and compute is self._pending[0]:
                update = await self._tasks.run_in_thread(self._compute_update, self._pending.pop())
                if not (self._debounce_seconds and self._pending):
                    await self._tasks.update_page(update)
