"""A reference-counted limit of one BLAS thread, in force only while a job computes.

The thread pool already occupies the cores, so BLAS threads would only contend with it, and their
number would change the rounding. OpenBLAS has one limit for the whole process.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from threading import Lock, local

from threadpoolctl import threadpool_limits


class _BlasLimit:
    def __init__(self) -> None:
        self.lock = Lock()
        self._reference_count = 0
        self._limiter: threadpool_limits | None = None

    def add_references(self, count: int) -> None:
        """Apply the limit at the first reference, and restore the original after the last."""
        with self.lock:
            self._reference_count += count
            if self._reference_count and self._limiter is None:
                self._limiter = _call_in_new_thread(partial(threadpool_limits, 1, "blas"))
            elif not self._reference_count and self._limiter is not None:
                _call_in_new_thread(self._limiter.restore_original_limits)
                self._limiter = None

    def reset_after_fork(self) -> None:
        """Drop the references of the parent's threads, which do not exist in the child."""
        self.lock.release()
        self.add_references(-self._reference_count)


class _ThreadState(local):
    reference_count = 0


_LIMIT, _THREAD_STATE = _BlasLimit(), _ThreadState()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LIMIT.lock.acquire,
        after_in_parent=_LIMIT.lock.release,
        after_in_child=_LIMIT.reset_after_fork,
    )


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread within the block."""
    with _add_thread_references(1):
        yield


@contextmanager
def suspend_blas_limit() -> Iterator[None]:
    """Release this thread's references to the limit within the block, as while it is idle."""
    with _add_thread_references(-_THREAD_STATE.reference_count):
        yield


@contextmanager
def _add_thread_references(count: int) -> Iterator[None]:
    _LIMIT.add_references(count)
    _THREAD_STATE.reference_count += count
    try:
        yield
    finally:
        _THREAD_STATE.reference_count -= count
        _LIMIT.add_references(-count)


def _call_in_new_thread[T](function: Callable[[], T]) -> T:
    """threadpoolctl lets only the thread that set OpenBLAS's limit change it, until that exits."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function).result()
