import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import suppress

import nbformat
import pytest

HOST = "127.0.0.1"
CELLS = [
    "import hmead\nfrom hmead.widgets import Dashboard, MapTab\n"
    "app = Dashboard(hmead.load_sample()[:150])\napp",
    "print('Python has', app.fit.converged, f'{app.fit.profile[\"A\"][40].value:.3f}')",
    "tab = MapTab()\ntab",
    "tab.distance = 0.5",
]
SOURCE = "Bokeh.documents.map(d => d.get_model_by_name('{}')).findLast(Boolean)?.data"
# Loses the content of one Bokeh message, but not its header, as a dropped connection can.
DROP_FRAGMENT = """
const {set} = Object.getOwnPropertyDescriptor(WebSocket.prototype, "onmessage")
Object.defineProperty(WebSocket.prototype, "onmessage", {set(receive) {
    set.call(this, receive && ((event) => {
        const {data} = event, text = typeof data == "string" ? data : new TextDecoder().decode(data)
        if (window.dropsFragment && text.includes("ColumnDataChanged")) window.dropsFragment = false
        else receive(event)
    }))
}})"""
COUNT_FRAMES = """() => {
    const source = Bokeh.documents.map(d => d.get_model_by_name('profile')).find(Boolean)
    window.curves = new Set()
    source.properties.data.change.connect(() => window.curves.add(String(source.data.A)))
}"""


@pytest.fixture(scope="module")
def create_notebook(tmp_path_factory):
    """Yield a function that writes a notebook, and returns its URL in a local JupyterLab."""
    directory, token = tmp_path_factory.mktemp("lab"), secrets.token_hex()
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    kinds = ["JUPYTER_CONFIG", "JUPYTER_DATA", "JUPYTERLAB_SETTINGS", "JUPYTERLAB_WORKSPACES"]
    private = {f"{kind}_DIR": str(directory / f".{kind}") for kind in kinds}
    options = [
        *("--no-browser", "--allow-root", f"--ip={HOST}", f"--port={port}", "--port-retries=0"),
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    environment = (
        os.environ | private | {"JUPYTER_TOKEN": token, "IPYTHONDIR": str(directory / ".ip")}
    )

    def write_notebook(*cells):
        name = secrets.token_hex(4)
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        code_cells = [nbformat.v4.new_code_cell(cell) for cell in cells]
        nbformat.write(
            nbformat.v4.new_notebook(cells=code_cells, metadata=kernel), directory / f"{name}.ipynb"
        )
        return f"http://{HOST}:{port}/doc/workspaces/{name}/tree/{name}.ipynb?token={token}"

    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(command, cwd=directory, env=environment) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection((HOST, port)):
                    break
                time.sleep(0.1)
            assert server.poll() is None
            yield write_notebook
        finally:
            server.terminate()


def run_cell(page, number):
    page.get_by_text("| Idle").wait_for()
    page.locator(".jp-Cell .cm-content").nth(number).click()
    page.keyboard.press("Control+Enter")


def test_dashboard_survives_a_lost_message_and_follows_python(create_notebook, page):
    page.set_viewport_size({"width": 1280, "height": 1000})
    page.add_init_script(DROP_FRAGMENT)
    page.goto(create_notebook(*CELLS))
    run_cell(page, 0)
    run = page.locator(".jp-OutputArea").get_by_role("button", name="Run", exact=True)
    run.wait_for(timeout=180_000)
    page.evaluate(COUNT_FRAMES)
    page.evaluate("window.dropsFragment = true")
    run.click()
    page.locator(".status").get_by_text("ESS").wait_for(timeout=240_000)
    page.get_by_role("status").filter(has_text="Converged").wait_for(timeout=240_000)
    assert not page.evaluate("window.dropsFragment")
    assert page.evaluate("window.curves.size") >= 3

    run_cell(page, 1)
    *_, converged, A = page.locator(".jp-OutputArea").get_by_text("Python has").inner_text().split()
    assert converged == "True"
    drawn = page.evaluate(SOURCE.format("profile") + ".A[2 * 40]")
    assert drawn == pytest.approx(float(A), abs=1e-3)

    page.get_by_role("button", name="Single star").click()
    page.get_by_text("parallax 0.50 ±").wait_for(timeout=180_000)
    page.locator(".single-distance .noUi-handle").press("Home")
    page.wait_for_function(SOURCE.format("single IPHAS truth") + ".x[0] == 100")

    page.get_by_role("button", name="Cross-match").click()
    page.get_by_text("B/B′ = 48.9").wait_for()

    page.get_by_role("button", name="Map", exact=True).click()
    page.get_by_text("100 sightlines from").wait_for()
    outline = SOURCE.format("map sky markers") + ".x[0][0]"
    before = page.evaluate(outline)
    sky = page.locator(".map-sky")
    sky.click(
        position={"x": sky.bounding_box()["width"] / 3, "y": sky.bounding_box()["height"] / 2}
    )
    page.wait_for_function(f"{outline} > {before + 1}")
    page.get_by_role("button", name="Open this sightline").click()
    page.get_by_text("Simulated map at l = 13").first.wait_for(state="attached")

    page.evaluate("window.documentCount = Bokeh.documents.length")
    run_cell(page, 2)  # a tab alone follows Python
    page.wait_for_function("Bokeh.documents.length > documentCount")
    sky = SOURCE.format("map sky") + ".image[0].reduce((top, A) => A > top ? A : top, 0)"
    page.wait_for_function("Bokeh.documents.at(-1).get_model_by_name('map sky')")
    assert page.evaluate(sky) > 1.5
    run_cell(page, 3)
    page.wait_for_function(f"{sky} < 1")
