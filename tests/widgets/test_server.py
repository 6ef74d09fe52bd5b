"""Sessions: their saved states, limits and teardown, and the serve command."""

import asyncio
import gc
import os
import subprocess
import sys
import weakref
from threading import Event
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import panel as pn
import pytest
from click.testing import CliRunner
from hmead.widgets.common.session_tasks import MAX_THREADS_PER_TASK, SessionTasks
from hmead.widgets.server import session_store
from hmead.widgets.server.limits import ComputeLimits
from hmead.widgets.server.teardown import find_components, tear_down_page

import hmead
from hmead.cli import serve
from hmead.errors import HmeadError
from hmead.settings import Settings
from hmead.widgets import Dashboard, SightlineTab


class State(list):
    runs = ()


def release_page(store, visitor_id, size=0, run=None):
    state = State([np.zeros(size, "u1")])
    state.runs = [run] if run else []
    entry = store.register_page(visitor_id, lambda: state)
    store.release_page(entry)
    return entry.page_id


def test_session_store_needs_both_ids_and_expires(monkeypatch):
    store, run, clock = session_store.SessionStore(), Mock(done=False), SimpleNamespace(now=0)
    monkeypatch.setattr(session_store, "monotonic", lambda: clock.now)
    page_id = release_page(store, "a", run=run)
    assert store.find_page("b", page_id) is None
    clock.now = 30 * 60
    store.evict_pages()
    assert store.find_page("a", page_id).get_state().runs == [run]
    assert not run.method_calls
    clock.now = session_store.RETENTION_SECONDS + 1
    store.evict_pages()
    assert store.find_page("a", page_id) is None
    run.cancel.assert_called_once()


def test_session_store_evicts_the_largest_visitor_first(monkeypatch):
    monkeypatch.setattr(session_store, "MAX_RETAINED_BYTES", 1000)
    store = session_store.SessionStore()
    pages = [(v, release_page(store, v, size)) for v, size in [("a", 100), ("b", 500), ("b", 500)]]
    assert [store.find_page(*page) is not None for page in pages] == [True, False, True]


def test_compute_limits_refuse_large_fits_and_stop_runs():
    limits, stars = ComputeLimits("a", max_star_count=100), hmead.load_sample()
    with pytest.raises(HmeadError, match="at most 100 stars, not 977"):
        limits.check_request(stars, Settings())
    with pytest.raises(HmeadError, match="at most 8 chains"):
        limits.check_request(stars[:50], Settings(chains=9))
    runs = [Mock(done=False) for _ in range(4)]
    ComputeLimits("b").register_run(runs[0])
    for run in runs[1:]:
        limits.register_run(run)
    assert [run.stop.called for run in runs] == [False, True, False, False]
    stopped = Event()
    ComputeLimits("c", max_run_seconds=0.01).register_run(run := Mock(stop=stopped.set))
    assert stopped.wait(60)


def test_blocked_threads_are_bounded_and_delay_no_other_task():
    release, calls, tasks = Event(), [], SessionTasks(pytest.fail)

    def block():
        calls.append(None)
        release.wait(60)

    async def start_many():
        for _ in range(2 * MAX_THREADS_PER_TASK):
            tasks.start_task("blocked", lambda: tasks.run_in_thread(block))
            await asyncio.sleep(0.05)
        assert await tasks.run_in_thread(len, "abc") == 3
        assert len(calls) <= MAX_THREADS_PER_TASK
        tasks.close()
        release.set()

    asyncio.run(start_many())


def create_full_dashboard():
    dashboard = Dashboard()
    for label in ("Single star", "Map", "Cross-match"):
        dashboard.tabs.show_page(label)
    for mode in ("Simulate", "Upload"):
        dashboard.sightline.picker.modes.show_page(mode)
    return dashboard


def test_teardown_frees_a_page_but_not_its_state_or_another_page(expand_sections):
    closed, other = create_full_dashboard(), create_full_dashboard()
    for page in (closed, other):
        expand_sections(page.sightline)
        page.sightline.views.show_page("Checks")
        assert not page.sightline.store.error_message
    components = ({id(part): part for part in find_components(page)} for page in (closed, other))
    first, second = components
    assert not [first[key] for key in first.keys() & second.keys()]
    state, store = closed.get_state(), weakref.ref(closed.sightline.store)
    del first, page, components
    gc.collect()
    gc.disable()
    try:
        tear_down_page(closed)
        del closed
        assert store() is None or not vars(store())
    finally:
        gc.enable()
    other.restore_state(state)
    assert other.fit.converged


def test_creating_a_page_keeps_the_event_loop():
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        SightlineTab()
        assert asyncio.get_event_loop() is loop


def test_serve_listens_on_loopback_by_default(monkeypatch):
    options = {}

    def refuse_to_listen(_, **received):
        options.update(received)
        raise OSError(98, "Address already in use")

    monkeypatch.setattr(pn, "serve", refuse_to_listen)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", os.environ.get("OPENBLAS_NUM_THREADS", ""))
    result = CliRunner().invoke(serve.command, [])
    assert "--port" in str(result.exception)
    assert options["address"] == "127.0.0.1"
    assert set(options["websocket_origin"]) == {"localhost:5006", "127.0.0.1:5006"}


@pytest.mark.skipif(sys.platform != "linux", reason="only glibc's heap can be trimmed")
@pytest.mark.parametrize(("program", "starts"), [("hmead", ["True", "False"]), ("mine", ["True"])])
def test_only_the_serve_command_restarts_with_malloc(tmp_path, program, starts):
    script = "import sys, hmead.cli\nprint(sys.getallocatedblocks() > 0, flush=True)\n"
    (tmp_path / program).write_text(script + "hmead.cli.main()")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONMALLOC"}
    command = [sys.executable, tmp_path / program, "serve", "--help"]
    output = subprocess.check_output(command, env=environment, text=True, timeout=60)
    assert output.partition("Usage: hmead serve")[0].split() == starts
