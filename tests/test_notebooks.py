from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
PRELUDE = """
import sys
from functools import partial

import hmead

def refuse_network_access(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise OSError(f"A notebook must run offline, but it asked for {arguments}.")

def load_thinned_sample(name, load_sample=hmead.load_sample):
    stars = load_sample(name)
    return stars[::8] if stars.simulated else stars

sys.addaudithook(refuse_network_access)
# Every cell runs, on fewer stars and draws. tests/test_validation.py checks the accuracy.
hmead.load_sample = load_thinned_sample
hmead.fit = partial(hmead.fit, max_draws=100)
"""


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_has_no_saved_output_and_runs_offline_without_warnings(path, tmp_path):
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(PRELUDE))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
    assert any("data" in output for output in outputs)
