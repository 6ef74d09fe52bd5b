"""Servers on loopback, and Chromium pages that tolerate no error and no outside request."""

import asyncio
import os
import socket
import threading
from concurrent.futures import Future
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from benchmarks.dashboard_server import HOST, find_chromium, launch_chromium

IS_BROWSER_REQUIRED = os.environ.get("HMEAD_REQUIRE_BROWSER") == "1"


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.browser)


# Not session-scoped: Playwright's event loop would conflict with later tests that run their own.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        if find_chromium(playwright) is None:
            (pytest.fail if IS_BROWSER_REQUIRED else pytest.skip)("Chromium is not installed")
        chromium = launch_chromium(playwright)
        yield chromium
        chromium.close()


@pytest.fixture
def serve():
    """Yield a function that serves a page factory on a thread, and returns its URL."""
    import panel as pn
    from tornado.ioloop import IOLoop

    servers = []

    def start_server(app, **options):
        with socket.create_server((HOST, 0)) as probe:
            port = probe.getsockname()[1]
        started = Future()

        def run_server():
            asyncio.set_event_loop(asyncio.new_event_loop())
            try:
                server = pn.io.server.get_server(
                    app,
                    port,
                    HOST,
                    websocket_origin=f"{HOST}:{port}",
                    loop=IOLoop.current(),
                    **options,
                )
                server.start()
            except Exception as error:
                started.set_exception(error)
            else:
                started.set_result(server)
                server.io_loop.start()

        thread = threading.Thread(target=run_server, daemon=True)
        thread.start()
        servers.append((started.result(), thread))
        return f"http://{HOST}:{port}/"

    yield start_server
    for server, thread in servers:
        server.stop()
        server.io_loop.add_callback(server.io_loop.stop)
        thread.join(10)
    pn.state.reset()


@pytest.fixture
def problems():
    """The outside requests and browser errors of a test's pages. Any that remain fail it."""
    return []


@pytest.fixture
def open_page(browser, serve, problems):
    """Yield a function that opens a page as a new visitor. Pages close before the servers."""
    contexts = []

    # Chromium resolves no other host. Intercepting requests instead would disable its cache.
    def record_failed_request(request):
        if urlsplit(request.url).hostname not in (None, HOST):
            problems.append(f"outside request: {request.url}")

    def record_console_error(message):
        if message.type == "error":
            problems.append(f"console: {message.text} ({message.location['url']})")

    def open_visitor_page(width=1280, height=720, **options):
        context = browser.new_context(viewport={"width": width, "height": height}, **options)
        context.set_default_timeout(60_000)
        context.on("requestfailed", record_failed_request)
        context.on("console", record_console_error)
        context.on("weberror", lambda error: problems.append(f"uncaught: {error.error}"))
        contexts.append(context)
        return context.new_page()

    yield open_visitor_page
    recorded = list(problems)
    for context in contexts:
        context.close()
    assert not recorded


@pytest.fixture
def page(open_page):
    return open_page()


@pytest.fixture
def serve_dashboard(serve, monkeypatch):
    """Returns a URL, and the list to which each session's Dashboard is appended."""
    from hmead.widgets import Dashboard

    # Each frame costs the browser more than it costs the fit, and no test here counts them.
    monkeypatch.setattr("hmead.widgets.sightline.runner.MIN_FRAME_INTERVAL_SECONDS", 1.5)

    def start_server(data_folder=None, **options):
        dashboards = []

        def create_page():
            dashboards.append(Dashboard(data_folder=data_folder))
            return dashboards[-1].__panel__()

        return serve(create_page, **options), dashboards

    return start_server
