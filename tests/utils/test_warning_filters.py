import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import hmead
from hmead.utils.warning_filters import ignore_warnings

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "error::RuntimeWarning", "default::pytest.PytestWarning"
)


def test_ignore_warnings_affects_only_its_thread_and_category():
    with ignore_warnings(UserWarning), ThreadPoolExecutor(1) as executor:
        warnings.warn("ignored", UserWarning, stacklevel=1)
        with pytest.raises(RuntimeWarning):
            warnings.warn("another category", RuntimeWarning, stacklevel=1)
        with pytest.raises(UserWarning):
            executor.submit(warnings.warn, "another thread", UserWarning).result()


def test_overlapping_blocks_leave_the_filters_unchanged():
    expected = list(warnings.filters)
    first, second = ignore_warnings(UserWarning), ignore_warnings(UserWarning)
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert warnings.filters == expected


def test_library_never_calls_catch_warnings():
    sources = Path(hmead.__file__).parent.rglob("*.py")
    assert not [path for path in sources if "catch_warnings(" in path.read_text("utf-8")]
