"""Files saved by the released version load with the values that it loaded from them."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

DIRECTORY = Path(__file__).parent / "data" / "released"
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())
load_values = runpy.run_path(str(DIRECTORY / "make_files.py"))["load_values"]


@pytest.mark.parametrize("name", EXPECTED)
def test_released_file_loads_with_the_same_values(name):
    actual = load_values(name)
    missing_keys = sorted(EXPECTED[name].keys() - actual.keys())
    assert not missing_keys
    for key, expected in EXPECTED[name].items():
        if actual[key].dtype.kind == "f":
            np.testing.assert_allclose(actual[key], np.array(expected), rtol=1e-6, err_msg=key)
        else:
            assert actual[key].tolist() == expected, key
