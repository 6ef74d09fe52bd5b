import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from threading import Event, Thread
from time import monotonic, sleep

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import hmead
from hmead.parallel import run_queue
from hmead.parallel.run_queue import RUN_QUEUE, RunQueue
from hmead.parallel.scheduler import interleave_iterators, map_parallel, run_concurrently, run_job
from hmead.parallel.thread_pool import get_pool, get_thread_count

TIMEOUT_SECONDS = 300
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="the platform has no fork")


def wait_until(predicate):
    deadline = monotonic() + TIMEOUT_SECONDS
    while not predicate():
        assert monotonic() < deadline
        sleep(0.01)


def get_blas_thread_counts():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


def report_blas_thread_counts():
    return (yield [get_blas_thread_counts])[0]


def run_in_fork(function):
    """Return the exit code of a forked child that calls `function`, or None if it hangs."""
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(60)
    exit_code = child.exitcode
    child.kill()
    return exit_code


@pytest.fixture
def two_blas_threads():
    """Set by a thread that exits: threadpoolctl would otherwise ignore the other threads."""
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is included)

    with ThreadPoolExecutor(1) as executor:
        limiter = executor.submit(threadpool_limits, 2, "blas").result()
    assert get_blas_thread_counts() == {2}
    yield
    with ThreadPoolExecutor(1) as executor:
        executor.submit(limiter.restore_original_limits).result()


def test_run_job_returns_results_in_order_and_raises_errors_in_the_job():
    def compute_squares():
        squares = yield [partial(pow, number, 2) for number in range(50)]
        try:
            yield [lambda: 1 / 0]
        except ZeroDivisionError:
            return squares

    assert run_job(compute_squares()) == [number**2 for number in range(50)]
    nested = [get_pool().submit(run_job, compute_squares()) for _ in range(2 * get_thread_count())]
    assert all(future.result(60) for future in nested)


@pytest.mark.parametrize(("cancel", "expected", "resumes"), [(False, [8, 9], 2), (True, None, 0)])
def test_run_concurrently_cancels_the_job_on_request(cancel, expected, resumes):
    received = []

    def compute_powers():
        received.append((yield [partial(pow, 2, 3), partial(pow, 3, 2)]))
        received.append((yield [list]))
        return received[0]

    assert run_job(run_concurrently(lambda: cancel, compute_powers(), bool)) == (cancel, expected)
    assert len(received) == resumes


def test_interleave_iterators_keeps_each_order_and_propagates_errors():
    expected = [list(range(length)) for length in (0, 1, 40, 7, 300)]
    assert run_job(interleave_iterators([iter(items) for items in expected])) == expected
    assert run_job(map_parallel(str, range(50))) == list(map(str, range(50)))
    with pytest.raises(ZeroDivisionError):
        run_job(map_parallel(lambda n: 1 / n, range(-3, 3)))


def test_interleave_iterators_stops_when_cancelled():
    items = (sleep(0.01) for _ in range(1000))
    run_job(run_concurrently(partial(sleep, 0.05), interleave_iterators([items]), lambda _: True))
    assert next(items, "exhausted") is None


def test_run_job_limits_blas_from_any_thread_and_restores_it(two_blas_threads):
    assert run_job(report_blas_thread_counts()) == {1}
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(run_job, report_blas_thread_counts()).result() == {1}
    assert get_blas_thread_counts() == {2}


def test_queued_job_releases_the_blas_limit(two_blas_threads):
    queue = RunQueue(1)
    queue.wait_for_slot("first", lambda: False)
    checkpoint = partial(queue.wait_for_slot, "second", lambda: False)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(run_job, report_blas_thread_counts(), checkpoint)
        wait_until(lambda: queue.get_position("second") == 1)
        while_queued = get_blas_thread_counts()
        queue.remove("first")
    assert (while_queued, future.result()) == ({2}, {1})


def test_paused_run_releases_the_blas_limit(two_blas_threads, small_field):
    run = hmead.start(small_field.catalogue[:40], seed=1, min_ess=100_000, max_draws=1_000_000)
    try:
        wait_until(lambda: run in RUN_QUEUE)
        assert get_blas_thread_counts() == {1}
        run.pause()
        wait_until(lambda: get_blas_thread_counts() == {2})
        assert run.paused
    finally:
        run.cancel()
        wait_until(lambda: run.done)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_inherits_no_pool_queue_or_blas_limit(two_blas_threads):
    started, finish = Event(), Event()

    def hold_the_pool():
        yield [lambda: (started.set(), finish.wait())] * get_thread_count()

    def check_child():
        assert "parent" not in RUN_QUEUE
        assert get_blas_thread_counts() == {2}
        assert run_job(report_blas_thread_counts()) == {1}

    checkpoint = partial(RUN_QUEUE.wait_for_slot, "parent", lambda: False)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(run_job, hold_the_pool(), checkpoint)
        started.wait()
        exit_code = run_in_fork(check_child)
        finish.set()
    RUN_QUEUE.remove("parent")
    assert exit_code == 0


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fit_in_a_forked_child_gives_the_same_draws(small_field):
    fit = partial(hmead.fit, small_field.catalogue[:30], seed=1, chains=2, max_draws=50)
    expected = fit().draws

    def check_child():
        assert (fit().draws == expected).all()

    assert run_in_fork(check_child) == 0


@pytest.mark.parametrize("text", ["0", "two", "1.5"])
def test_get_thread_count_rejects_an_invalid_variable(text, monkeypatch):
    monkeypatch.setenv("HMEAD_THREADS", text)
    with pytest.raises(hmead.HmeadError, match=f"HMEAD_THREADS .* '{text}'"):
        get_thread_count.__wrapped__()


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="the platform has no affinity")
@pytest.mark.parametrize("pin", ["0", "1"])
def test_get_pool_pins_threads_unless_disabled(pin, monkeypatch):
    cpu_count = len(os.sched_getaffinity(0))
    monkeypatch.setattr("hmead.parallel.thread_pool.get_thread_count", lambda: cpu_count)
    monkeypatch.setenv("HMEAD_PIN_THREADS", pin)
    with get_pool.__wrapped__() as pool:
        allowed_cpus = pool.submit(os.sched_getaffinity, 0).result()
    assert len(allowed_cpus) == (1 if pin == "1" else cpu_count)


def test_run_queue_admits_runs_round_robin_in_order_of_arrival(monkeypatch):
    monkeypatch.setattr(run_queue, "TIME_SLICE_SECONDS", 0.02)
    queue, admitted, finish = RunQueue(1), [], Event()

    def run_slices(name):
        while not finish.is_set():
            queue.wait_for_slot(name, lambda: False)
            admitted.append(name)
            sleep(0.002)
        queue.remove(name)

    queue.wait_for_slot("first", lambda: False)
    for position, name in enumerate("abc", 1):
        Thread(target=run_slices, args=[name], daemon=True).start()
        wait_until(lambda name=name, position=position: queue.get_position(name) == position)
    assert not admitted
    queue.remove("first")
    wait_until(lambda: len(list(groupby(admitted))) >= 9)
    finish.set()
    assert "".join(name for name, _ in groupby(admitted))[:9] == "abcabcabc"
