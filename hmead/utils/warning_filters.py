"""Thread-safe suppression of warnings."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import get_ident


class _ThreadMatcher:
    """Takes the place of a filter's message pattern, and matches only in one thread."""

    def __init__(self) -> None:
        self.thread_id: int | None = get_ident()

    def match(self, _message: str) -> bool:
        return get_ident() == self.thread_id


@contextmanager
def ignore_warnings(category: type[Warning]) -> Iterator[None]:
    """Ignore warnings of `category` within the block, in the calling thread only.

    `warnings.catch_warnings` replaces and later restores the filters of the whole process. That
    hides other threads' warnings, and overlapping calls restore each other's filters for good.
    """
    matcher, filters = _ThreadMatcher(), warnings.filters
    entry = ("ignore", matcher, category, None, 0)
    filters.insert(0, entry)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        matcher.thread_id = None  # another thread's catch_warnings may hold a copy of the entry
        with suppress(ValueError):
            filters.remove(entry)  # type: ignore[attr-defined]
