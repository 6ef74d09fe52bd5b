"""The bounded thread pool, one per process, on which every compiled kernel runs."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from threading import current_thread

from hmead.errors import HmeadError

MAX_DEFAULT_THREADS = 8
_THREAD_NAME_PREFIX = "hmead-pool"


@cache
def get_thread_count() -> int:
    """Return the pool's size: ``HMEAD_THREADS`` at the first call, or else the CPU count."""
    text = os.environ.get("HMEAD_THREADS", "").strip()
    if not text:
        return min(os.process_cpu_count() or 1, MAX_DEFAULT_THREADS)
    if not (text.isdecimal() and int(text) > 0):
        raise HmeadError(f"HMEAD_THREADS must be a positive integer, got {text!r}.")
    return int(text)


@cache
def get_pool() -> ThreadPoolExecutor:
    """Return this process's pool, which the first call creates.

    If it has a thread for every CPU, each is pinned to one, because some Linux schedulers leave
    two busy threads on one CPU. ``HMEAD_PIN_THREADS=0`` disables this.
    """
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
    if len(cpus) != get_thread_count() or os.environ.get("HMEAD_PIN_THREADS") == "0":
        return ThreadPoolExecutor(get_thread_count(), _THREAD_NAME_PREFIX)
    return ThreadPoolExecutor(len(cpus), _THREAD_NAME_PREFIX, _set_thread_affinity, (iter(cpus),))


def is_pool_thread() -> bool:
    """Return whether the calling thread belongs to the pool."""
    return current_thread().name.startswith(_THREAD_NAME_PREFIX)


def _set_thread_affinity(free_cpus: Iterator[int]) -> None:
    with suppress(OSError):  # the process may have lost the CPU since the pool was created
        os.sched_setaffinity(0, {next(free_cpus)})


if hasattr(os, "register_at_fork"):  # a forked child has none of the pool's threads
    os.register_at_fork(after_in_child=get_pool.cache_clear)
    os.register_at_fork(after_in_child=get_thread_count.cache_clear)
