import importlib
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from numba.core.dispatcher import Dispatcher

import hmead
from hmead.utils.numba_cache import find_dependencies, is_cached

SOURCES = {
    "__init__.py": "",
    "origin.py": "BASE = 1",
    "constants.py": "from example.origin import BASE\nSCALE = 2 * BASE",
    "layout.py": "from typing import NamedTuple\nclass Pair(NamedTuple):\n    a: int\n    b: int",
    "inner.py": "from numba import njit\n@njit\ndef get_offset():\n    return 100",
    "helper.py": """
from numba import njit
from example.inner import get_offset
@njit
def add_offset(x):
    return x + get_offset()
""",
    "entry.py": """
from hmead.utils.numba_cache import jit_cached
from example.constants import SCALE
from example.helper import add_offset
from example.layout import Pair
@jit_cached()
def evaluate(pair):
    return add_offset(SCALE * pair.a)
""",
    "unrelated.py": "VALUE = 1",
}


@pytest.fixture
def package(tmp_path, monkeypatch):
    """The directory of a package whose cached function depends on five other modules."""
    (tmp_path / "example").mkdir()
    for name, source in SOURCES.items():
        (tmp_path / "example" / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    return tmp_path / "example"


def import_and_evaluate():
    """Import the package anew. Return whether its function was cached, and the result."""
    try:
        entry = importlib.import_module("example.entry")
        was_cached = is_cached(entry.evaluate)
        result = entry.evaluate(entry.Pair(3, 4))
        assert was_cached == bool(entry.evaluate.stats.cache_hits)
        return was_cached, result
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "example"]:
            del sys.modules[name]


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("entry.py", "pair.a", "pair.b ", (False, 108)),
        ("helper.py", "x +", "-x +", (False, 94)),
        ("inner.py", "100", "200", (False, 206)),
        ("origin.py", "1", "5", (False, 130)),
        ("layout.py", "a: int\n    b", "b: int\n    a", (False, 108)),
        ("unrelated.py", "1", "2", (True, 106)),
    ],
)
def test_editing_a_dependency_invalidates_the_cache(package, name, old, new, expected):
    assert import_and_evaluate() == (False, 106)
    (package / name).write_text(SOURCES[name].replace(old, new))
    assert import_and_evaluate() == expected


def test_jit_cached_works_without_a_writable_directory(package, monkeypatch):
    blocker = package / "__pycache__"
    blocker.touch()  # a file, which blocks the directory even for root
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(blocker))
    assert [import_and_evaluate(), import_and_evaluate()] == [(False, 106)] * 2


def test_concurrent_processes_compile_a_function_once(package):
    script = (
        "from example.entry import *; evaluate(Pair(3, 4)); print(len(evaluate.stats.cache_hits))"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "NUMBA_CACHE_DIR": ""}
    processes = [
        subprocess.Popen([sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE)
        for _ in range(2)
    ]
    assert sorted(int(process.communicate(timeout=120)[0]) for process in processes) == [0, 1]


def test_library_caches_only_through_jit_cached():
    sources = Path(hmead.__file__).parent.rglob("*.py")
    users = [path.name for path in sources if "cache=True" in path.read_text("utf-8")]
    assert users == ["numba_cache.py"]


def test_every_kernel_depends_on_the_modules_of_its_helpers_and_argument_types(small_fit):
    def find_tuple_modules(numba_type):
        if isinstance(numba_type, numba.types.BaseNamedTuple):
            yield numba_type.instance_class.__module__
        for item in numba_type if isinstance(numba_type, numba.types.BaseTuple) else ():
            yield from find_tuple_modules(item)

    inference = importlib.import_module("hmead.inference")
    names = [info.name for info in pkgutil.walk_packages(inference.__path__, "hmead.inference.")]
    checked_modules = set()
    for module in map(importlib.import_module, names):
        functions = [value for value in vars(module).values() if isinstance(value, Dispatcher)]
        for kernel in functions:
            if kernel.stats.cache_path and kernel.__module__ == module.__name__:
                required = {function.__module__ for function in functions}
                for signature in kernel.signatures:
                    required |= {name for item in signature for name in find_tuple_modules(item)}
                # A kernel that calls this one may pass its own types, which its own stamp covers.
                required -= {
                    name
                    for name in required - {module.__name__}
                    if module in find_dependencies(sys.modules[name])
                }
                assert required <= {each.__name__ for each in find_dependencies(module)}
                checked_modules |= required
    assert len(checked_modules) >= 5
