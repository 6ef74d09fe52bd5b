"""Server and browser processes for the dashboard's benchmarks and browser tests."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

HOST = "127.0.0.1"
CHROMIUM_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
CHROMIUM_ARGUMENTS = (
    # Without a GPU, emulating one costs more than painting in software.
    *("--disable-gpu", "--disable-software-rasterizer"),
    # Every request to another host fails without reaching the network.
    *("--no-proxy-server", f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}"),
)
COMPILE_SCRIPT = """
import hmead
stars = hmead.load_sample()[:60]
hmead.fit(stars, max_draws=50).star(0)
hmead.fit(stars, sampler="gibbs", iterations=200, burn_in=100, thin=10)
"""


def find_chromium(playwright):
    """Return the path of Chromium, preferring its lighter headless shell, or None."""
    names = (*CHROMIUM_NAMES, playwright.chromium.executable_path)
    return next(filter(None, map(shutil.which, names)), None)


def launch_chromium(playwright):
    """Launch a headless browser that can reach only `HOST`."""
    path = find_chromium(playwright)
    return playwright.chromium.launch(executable_path=path, args=CHROMIUM_ARGUMENTS)


def compile_samplers():
    """Fill Numba's cache, so that no measurement includes compilation."""
    subprocess.run([sys.executable, "-c", COMPILE_SCRIPT], check=True)


@contextmanager
def run_server(*arguments):
    """Run ``python ARGUMENTS --port=PORT``, and yield its address and process once it listens.

    PORT is replaced in every argument. With no arguments, it runs ``hmead serve``.
    """
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    arguments = (*(arguments or ("-m", "hmead", "serve", "--no-show")), "--port=PORT")
    command = [sys.executable, *(str(item).replace("PORT", str(port)) for item in arguments)]
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], stdout=sys.__stderr__) as process:
        try:
            while not _is_listening(port):
                if process.poll() is not None:
                    raise RuntimeError(f"The server exited with status {process.returncode}.")
                time.sleep(0.2)
            yield f"{HOST}:{port}", process
        finally:
            process.terminate()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
