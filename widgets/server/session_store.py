"""The state of each page, kept after its session ends so that a reload can restore it.

A page has a random id in its URL, and a browser has a random id in a cookie. Restoring needs
both, so a copied URL gives another visitor its settings and nothing else.
"""

import secrets
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from threading import RLock, Thread
from time import monotonic, sleep
from typing import Protocol

from hmead.fitting.run import Run

from .memory import find_buffers

RETENTION_SECONDS = 45 * 60
MAX_RETAINED_BYTES = 1_000_000_000
MAX_RETAINED_PAGES = 2000
MAX_ABANDONED_RUNS = 8  # that continue with no page open
_SWEEP_INTERVAL_SECONDS = 60
_REMEMBERED_QUERY_COUNT = 200


class PageState(Protocol):
    """What the store needs to know of a saved state."""

    @property
    def runs(self) -> list[Run]:
        """The runs in progress."""


@dataclass(eq=False)
class SessionEntry[T: PageState]:
    """One page. `get_state` reads the live page until it is released, and then a saved state."""

    visitor_id: str
    get_state: Callable[[], T]
    page_id: str = field(default_factory=lambda: secrets.token_urlsafe(9))
    release_time: float | None = None
    buffers: dict[int, int] = field(default_factory=dict)
    # The queries that this page has put in its URL. Any other was edited by the visitor.
    queries: deque[Mapping[str, str]] = field(
        default_factory=lambda: deque(maxlen=_REMEMBERED_QUERY_COUNT)
    )


class SessionStore[T: PageState]:
    """The open pages, and the states of closed ones within limits of time and memory."""

    def __init__(self) -> None:
        self._entries: dict[str, SessionEntry[T]] = {}
        self._lock = RLock()
        self._sweeper: Thread | None = None

    def register_page(self, visitor_id: str, get_state: Callable[[], T]) -> SessionEntry[T]:
        """Add an open page, under a new id."""
        entry = SessionEntry(visitor_id, get_state)
        with self._lock:
            self._entries[entry.page_id] = entry
            if self._sweeper is None:
                self._sweeper = Thread(target=self._sweep_forever, name="hmead-sweep", daemon=True)
                self._sweeper.start()
        return entry

    def find_page(self, visitor_id: str, page_id: str) -> SessionEntry[T] | None:
        """Return the page with this id, if it exists and is this visitor's."""
        entry = self._entries.get(page_id)
        return entry if entry and secrets.compare_digest(entry.visitor_id, visitor_id) else None

    def release_page(self, entry: SessionEntry[T]) -> None:
        """Save the state of a page whose session has ended."""
        state = entry.get_state()
        with self._lock:
            entry.get_state, entry.release_time = lambda: state, monotonic()
            entry.buffers = find_buffers(state)
            self.evict_pages()

    def evict_pages(self) -> None:
        """Drop expired states, then the largest visitor's oldest while over the limits."""
        with self._lock:
            deadline, entries = monotonic() - RETENTION_SECONDS, self._entries.values()
            released = [entry for entry in entries if entry.release_time is not None]
            released.sort(key=lambda entry: entry.release_time or 0)
            retained = [
                e for e in released[-MAX_RETAINED_PAGES:] if (e.release_time or 0) > deadline
            ]
            while _count_bytes(retained) > MAX_RETAINED_BYTES:
                by_visitor = defaultdict[str, list[SessionEntry]](list)
                for entry in retained:
                    by_visitor[entry.visitor_id].append(entry)
                retained.remove(max(by_visitor.values(), key=_count_bytes)[0])
            self._end_abandoned_runs(released, retained)
            for entry in set(released) - set(retained):
                del self._entries[entry.page_id]

    def _end_abandoned_runs(
        self, released: list[SessionEntry], retained: list[SessionEntry]
    ) -> None:
        """Cancel the runs that no page can restore, and stop the oldest of too many others."""
        if not (candidates := _list_runs(released)):
            return
        watched = _list_runs([e for e in self._entries.values() if e.release_time is None])
        restorable = [run for run in _list_runs(retained) if run not in watched]
        for run in restorable[:-MAX_ABANDONED_RUNS]:
            run.stop()
        for run in set(candidates) - {*watched, *restorable}:
            run.cancel()

    def _sweep_forever(self) -> None:
        while True:
            sleep(_SWEEP_INTERVAL_SECONDS)
            self.evict_pages()


def _list_runs(entries: list[SessionEntry]) -> list[Run]:
    runs = (run for entry in entries for run in entry.get_state().runs if not run.done)
    return list(dict.fromkeys(runs))


def _count_bytes(entries: list[SessionEntry]) -> int:
    return sum({key: size for entry in entries for key, size in entry.buffers.items()}.values())
