"""Round-robin admission of runs to the thread pool."""

import os
from collections import deque
from collections.abc import Callable
from threading import Condition
from time import monotonic

from hmead.parallel.blas import suspend_blas_limit
from hmead.parallel.thread_pool import get_thread_count

TIME_SLICE_SECONDS = 5.0
# A run's first slice is this many times longer, so that a typical fit ends, and frees its
# likelihood tables, without being preempted.
FIRST_SLICE_FACTOR = 3


class RunQueue:
    """Admits a limited number of runs at a time, in order of arrival, each for a time slice.

    Parameters
    ----------
    max_concurrent_runs : int, optional
        The default is the number of threads in the pool.

    Attributes
    ----------
    changed : threading.Condition
        Guards the queue. Notify it after changing any state that a waiter's predicate reads.
    """

    def __init__(self, max_concurrent_runs: int | None = None) -> None:
        self._max_concurrent_runs = max_concurrent_runs
        self.reset()

    def reset(self) -> None:
        """Discard every run and the lock, as a forked child must."""
        self.changed = Condition()
        self._runs = deque[object]()
        self._slice_deadlines: dict[object, float] = {}

    def __contains__(self, run: object) -> bool:
        with self.changed:
            return run in self._runs

    def get_position(self, run: object) -> int:
        """Return the position of `run` among those waiting, from 1, or 0 if it is not waiting."""
        with self.changed:
            if run not in self._runs:
                return 0
            slot_count = self._max_concurrent_runs or get_thread_count()
            return max(self._runs.index(run) - slot_count + 1, 0)

    def remove(self, run: object) -> None:
        """Release the slot or position of `run`, if it has one."""
        with self.changed:
            if run in self._runs:
                self._runs.remove(run)
                self._slice_deadlines.pop(run, None)
                self.changed.notify_all()

    def wait_for_slot(self, run: object, should_abort: Callable[[], bool]) -> None:
        """Block until `run` is admitted or `should_abort()`. An expired run queues again."""
        with self.changed:
            expired = monotonic() > self._slice_deadlines.get(run, float("inf"))
            if expired:
                self.remove(run)
            if run not in self._runs:
                self._runs.append(run)
            self.wait_until(lambda: should_abort() or not self.get_position(run))
            duration = TIME_SLICE_SECONDS * (1 if expired else FIRST_SLICE_FACTOR)
            self._slice_deadlines.setdefault(run, monotonic() + duration)

    def wait_until(self, predicate: Callable[[], bool]) -> None:
        """Block until `predicate()`, without holding the process's BLAS at one thread."""
        with self.changed:
            if not predicate():
                with suspend_blas_limit():
                    self.changed.wait_for(predicate)


RUN_QUEUE = RunQueue()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=RUN_QUEUE.reset)
