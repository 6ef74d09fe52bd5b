"""Independent tasks on local processes, a Dask cluster, or any `concurrent.futures` executor."""

import os
import signal
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from threading import Thread
from time import sleep
from typing import Any, NamedTuple

import psutil
lazy import loky
lazy from distributed import Client

from hmead.errors import HmeadError
from hmead.parallel.scheduler import Task

_WORKER_MEMORY_BYTES = 700_000_000
_CONNECT_TIMEOUT_SECONDS = 15
_POLL_SECONDS = 5  # how often to look for workers that have joined a cluster
_MAX_ATTEMPTS = 3  # for a task whose process died, which another task may have caused
_SCHEDULER_LOST = "The connection to the scheduler was lost. Run again to resume."


class Workers(NamedTuple):
    """An open executor."""

    submit: Callable[[Task], Future]
    get_max_pending: Callable[[], int]  # the number of tasks to keep submitted


@contextmanager
def open_workers(scheduler: Executor | Client | str | None, count: int | None) -> Iterator[Workers]:
    """Start or connect to workers, and release them on exit.

    Parameters
    ----------
    scheduler : Executor, distributed.Client, str or None
        An executor, a Dask client or scheduler address, or None for local processes.
    count : int or None
        The number of local processes. None means one per CPU, as far as memory allows.
    """
    if scheduler is None:
        with _open_local_processes(count) as workers:
            yield workers
    elif isinstance(scheduler, Executor):
        yield Workers(scheduler.submit, lambda: 2 * (count or os.cpu_count() or 1))
    else:
        with _open_dask_cluster(scheduler) as workers:
            yield workers


def run_unordered[K](workers: Workers, tasks: Iterable[tuple[K, Task]]) -> Iterator[tuple[K, Any]]:
    """Yield each task's key with its result or exception, in order of completion.

    `tasks` is consumed lazily, so that few tasks' arguments are in memory at once.
    """
    unsubmitted = ((key, task, 1) for key, task in tasks)
    retries: list[tuple[K, Task, int]] = []
    pending_futures: dict[Future, tuple[K, Task, int]] = {}
    while True:
        free_slots = max(workers.get_max_pending() - len(pending_futures) - len(retries), 0)
        for key, task, attempt in chain(retries, islice(unsubmitted, free_slots)):
            pending_futures[workers.submit(task)] = key, task, attempt
        retries = []
        if not pending_futures:
            return
        for future in wait(pending_futures, _POLL_SECONDS, FIRST_COMPLETED).done:
            key, task, attempt = pending_futures.pop(future)
            if future.cancelled():
                raise HmeadError(_SCHEDULER_LOST)
            if isinstance(future.exception(), BrokenExecutor) and attempt < _MAX_ATTEMPTS:
                retries.append((key, task, attempt + 1))
            else:
                yield key, future.exception() or future.result()


@contextmanager
def _open_local_processes(count: int | None) -> Iterator[Workers]:
    """Use loky, which needs no __main__ guard (unlike multiprocessing) or port (unlike Dask)."""
    memory_limited_count = psutil.virtual_memory().available // _WORKER_MEMORY_BYTES
    process_count = count or max(min(loky.cpu_count(), memory_limited_count), 1)
    executors: list[Any] = []

    def submit_task(task: Task) -> Future:
        if executors:
            with suppress(BrokenExecutor):
                return executors[-1].submit(task)
        executors.append(
            loky.ProcessPoolExecutor(
                process_count,
                env={"HMEAD_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                initializer=_initialise_worker,
                initargs=(os.getpid(),),
            )
        )
        return executors[-1].submit(task)

    try:
        yield Workers(submit_task, lambda: process_count)
    finally:
        for executor in executors:
            executor.shutdown(kill_workers=True)


def _initialise_worker(parent_pid: int) -> None:
    """Ignore SIGINT, which would truncate a fit, and exit when the parent process does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            sleep(1)
        os._exit(1)

    Thread(target=exit_with_parent, daemon=True).start()


@contextmanager
def _open_dask_cluster(scheduler: Client | str) -> Iterator[Workers]:
    with ExitStack() as stack:
        if isinstance(scheduler, Client):
            client = scheduler
        else:
            try:
                client = Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
            except (OSError, TypeError, ValueError) as error:
                raise HmeadError(
                    f"Cannot reach a Dask scheduler at {scheduler}: {error}"
                ) from error
            stack.callback(client.close)
        executor = client.get_executor(pure=False)
        stack.callback(executor.shutdown, wait=False)

        def get_max_pending() -> int:
            try:
                return 2 * max(client.scheduler_info(n_workers=0)["total_threads"], 2)
            except (OSError, KeyError, RuntimeError) as error:
                raise HmeadError(_SCHEDULER_LOST) from error

        yield Workers(executor.submit, get_max_pending)
