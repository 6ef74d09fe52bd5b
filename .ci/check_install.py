"""Smoke-test the installed wheel from an empty working directory."""

import os
import socket
import subprocess
import sysconfig
import time
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

from bokeh.client import pull_session

import hmead
from hmead.samples import samples
from hmead.widgets import Dashboard

COMMAND = Path(sysconfig.get_path("scripts"), "hmead")
CHECKOUT = Path(__file__).resolve().parents[1]
STARTUP_TIMEOUT_SECONDS = 180


def check_files() -> None:
    package = Path(hmead.__file__).parent
    assert not package.is_relative_to(CHECKOUT), "this is the checkout, not an installation"
    for source, target in [("hmead", ""), ("widgets", "widgets"), ("sample_data", "sample_data")]:
        for file in (CHECKOUT / source).rglob("*.*"):
            installed = package / target / file.relative_to(CHECKOUT / source)
            assert "__pycache__" in file.parts or installed.exists(), f"{file} is not installed"


def check_fit() -> None:
    sample = samples()["ey_uma"].path
    # The first run compiles the kernels, and the second loads them.
    for name in ("compiled.fits", "loaded.fits"):
        subprocess.run([COMMAND, "fit", sample, "--seed", "1", "-o", name], check=True)
    subprocess.run([COMMAND, "export", "loaded.fits", "-o", "fit.png"], check=True)
    compiled, loaded = hmead.load("compiled.fits"), hmead.load("loaded.fits")
    assert compiled.converged
    assert (compiled.draws == loaded.draws).all(), (
        "compiled and cached kernels gave different draws"
    )


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return not client.connect_ex(("127.0.0.1", port))


def check_serve() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = subprocess.Popen([COMMAND, "serve", "--no-show", "--port", str(port)])
    try:
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while not is_listening(port):
            assert server.poll() is None, "hmead serve exited"
            assert time.monotonic() < deadline, "hmead serve did not start listening"
            time.sleep(0.5)
        # The server listens before its warm-up ends, which can exceed pull_session's timeout.
        with closing(HTTPConnection("127.0.0.1", port, STARTUP_TIMEOUT_SECONDS)) as connection:
            connection.request("GET", "/")
            assert connection.getresponse().status == HTTPStatus.OK
        with pull_session(url=f"http://127.0.0.1:{port}/") as session:
            labels = [getattr(model, "label", "") for model in session.document.models]
        assert "Run" in labels, "the page has no Run button"
    finally:
        server.kill()
        server.wait()


with TemporaryDirectory() as directory:
    os.chdir(directory)
    check_files()
    check_fit()
    check_serve()
    assert Dashboard().__panel__().get_root()
print("The installation works.")
