"""HTTP requests with a timeout, retries of transient failures, and cancellation."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Event, Thread
from typing import Any, Self

import requests
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse
from urllib3.exceptions import InvalidHeader, ReadTimeoutError
from urllib3.util import Retry

from hmead.errors import FetchCancelledError

# If one request in five fails, all seven attempts fail once in 80,000 requests.
MAX_RETRIES = 6
MAX_CONNECT_RETRIES = 2  # fewer, so that being offline is reported within seconds
BACKOFF_FACTOR = 0.5  # delays of 0, 1, 2, 4, 8 and 16 s, each plus up to this much jitter
MAX_RETRY_AFTER_SECONDS = 120
TRANSIENT_STATUS_CODES = (408, 429, 500, 502, 503, 504)
_CANCEL_POLL_SECONDS = 0.05


class _SessionRetry(Retry):
    """urllib3's retry policy, which also ends when its session is closed."""

    session_closed: Event

    def new(self, **changes: Any) -> Self:
        retry = super().new(**changes)
        retry.session_closed = self.session_closed
        return retry

    def increment(self, *args: Any, **options: Any) -> Self:
        if isinstance(error := options.get("error"), ReadTimeoutError):
            raise error  # a retry would multiply the timeout that the caller chose
        return super().increment(*args, **options)

    def get_retry_after(self, response: BaseHTTPResponse) -> float | None:
        try:
            return super().get_retry_after(response)
        except InvalidHeader:
            return None

    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        delay = (response and self.get_retry_after(response)) or self.get_backoff_time()
        if self.session_closed.wait(delay):
            raise FetchCancelledError("The fetch was cancelled.")


class RetryingSession(requests.Session):
    """A session for read-only requests, which retries with exponential backoff and Retry-After.

    Parameters
    ----------
    timeout : float
        Seconds to wait for a connection or for the next byte. pyvo sets no timeout of its own.

    Attributes
    ----------
    retry : urllib3.util.Retry
        The policy. urllib3 applies it until the headers arrive; a caller can apply it to the body.
    """

    def __init__(self, timeout: float) -> None:
        super().__init__()
        self.timeout = timeout
        self.retry = _SessionRetry(
            total=MAX_RETRIES,
            connect=MAX_CONNECT_RETRIES,
            allowed_methods=None,  # TAP sends its queries by POST
            status_forcelist=TRANSIENT_STATUS_CODES,
            raise_on_status=False,
            backoff_factor=BACKOFF_FACTOR,
            backoff_jitter=BACKOFF_FACTOR,
            retry_after_max=MAX_RETRY_AFTER_SECONDS,
        )
        self.retry.session_closed = Event()
        for scheme in ("http://", "https://"):
            self.mount(scheme, HTTPAdapter(max_retries=self.retry))

    def request(self, *args: Any, **options: Any) -> requests.Response:
        return super().request(*args, **{"timeout": self.timeout, **options})

    def close(self) -> None:
        self.retry.session_closed.set()
        super().close()


def call_cancellable[T](function: Callable[[], T], cancel: Event) -> T:
    """Return ``function()``, or raise `FetchCancelledError` as soon as `cancel` is set.

    A blocked socket cannot be interrupted portably, so the call runs in a daemon thread, which is
    abandoned on cancellation.
    """
    future = Future[T]()

    def run_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    if not cancel.is_set():
        Thread(target=run_function, name="hmead-fetch", daemon=True).start()
    while not cancel.is_set():
        if wait([future], _CANCEL_POLL_SECONDS).done:
            return future.result()
    raise FetchCancelledError("The fetch was cancelled.")
