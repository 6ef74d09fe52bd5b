"""Cooperative scheduling of long computations on the thread pool.

A *job* is a generator. ``results = yield tasks`` runs a list of short callables in parallel and
resumes the generator with their results, in order. Between tasks the caller can pause or stop the
job, or let another use the pool.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any

from hmead.parallel.blas import limit_blas_threads
from hmead.parallel.thread_pool import get_pool, get_thread_count, is_pool_thread

type Task = Callable[[], Any]
type Job[T] = Generator[Sequence[Task], list[Any], T]

_PENDING_TASKS_PER_THREAD = 2  # few, so that the tasks of other jobs are not delayed
_ROWS_PER_CHUNK = 65_536  # so that the temporary arrays stay in cache


def run_job[T](job: Job[T], checkpoint: Callable[[], None] = lambda: None) -> T:
    """Run a job on the pool, and return its result.

    Parameters
    ----------
    job : Job
        An exception from one of its tasks is raised inside it, at the ``yield``.
    checkpoint : callable, optional
        Called before each task is submitted. It may block; what it raises is raised in the job.
    """
    results: Any = None
    resume: Callable = job.send
    with limit_blas_threads():
        while True:
            try:
                tasks = resume(results)
            except StopIteration as finished:
                return finished.value
            try:
                resume, results = job.send, _run_tasks(tasks, checkpoint)
            except Exception as error:
                resume, results = job.throw, error


def run_concurrently(
    task: Task, job: Job, cancels_job: Callable[[Any], bool] = lambda _: False
) -> Job[tuple]:
    """Run `task` together with the first tasks of `job`, so that it leaves no thread idle.

    Returns
    -------
    tuple
        The results of `task` and `job`. If ``cancels_job(task_result)``, the job is closed and
        its result is None.
    """
    cancelled = Event()

    def run_lead_task() -> Any:
        if cancels_job(result := task()):
            cancelled.set()
            job.close()
        return result

    def run_unless_cancelled(job_task: Task) -> Any:
        return None if cancelled.is_set() else job_task()

    first_tasks = [partial(run_unless_cancelled, job_task) for job_task in next(job)]
    task_result, *results = yield [run_lead_task, *first_tasks]
    while not cancelled.is_set():
        try:
            tasks = job.send(results)
        except StopIteration as finished:
            return task_result, finished.value
        results = yield tasks
    return task_result, None


def interleave_iterators[T](iterators: Sequence[Iterator[T]]) -> Job[list[list[T]]]:
    """Exhaust the iterators in parallel, and return the items of each.

    Threads advance them round-robin, one item at a time, which balances the load.
    """
    results: list[list[T]] = [[] for _ in iterators]
    ready, cancelled = SimpleQueue[tuple[Iterator[T], list[T]]](), Event()
    for pair in zip(iterators, results, strict=True):
        ready.put(pair)

    def advance_iterators() -> None:
        with suppress(Empty):
            while not cancelled.is_set():
                iterator, items = ready.get_nowait()
                for item in islice(iterator, 1):
                    items.append(item)
                    ready.put((iterator, items))

    try:
        yield [advance_iterators] * min(len(iterators), get_thread_count())
    finally:
        cancelled.set()
    return results


def map_parallel[T](function: Callable[[Any], T], items: Iterable) -> Job[list[T]]:
    """Apply `function` to each item, for calls too short to justify a task each."""
    results = yield from interleave_iterators([map(function, [item]) for item in items])
    return [result for (result,) in results]


def map_row_chunks[T](function: Callable[[slice], T], row_count: int) -> list[T]:
    """Apply `function` to consecutive slices of the rows, on the pool if there are several."""
    starts = range(0, max(row_count, 1), _ROWS_PER_CHUNK)
    chunks = [slice(start, start + _ROWS_PER_CHUNK) for start in starts]
    return run_job(map_parallel(function, chunks)) if len(chunks) > 1 else [function(chunks[0])]


def _run_tasks(tasks: Sequence[Task], checkpoint: Callable[[], None]) -> list[Any]:
    if is_pool_thread():  # waiting here for the pool's other threads could deadlock
        return [task() for task in tasks]
    max_pending = _PENDING_TASKS_PER_THREAD * get_thread_count()
    futures: list[Future] = []
    try:
        for task in tasks:
            if len(futures) >= max_pending:
                futures[-max_pending].result()
            checkpoint()
            futures.append(get_pool().submit(partial(_run_task, task)))
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()


def _run_task(task: Task) -> Any:
    with limit_blas_threads():  # its job may be paused meanwhile, and the rounding must not change
        return task()
