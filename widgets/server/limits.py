"""Limits on what one visitor may ask a shared server to compute."""

from dataclasses import dataclass
from ipaddress import ip_address
from threading import Lock, Timer
from weakref import WeakKeyDictionary, ref

import panel as pn

from hmead.catalogue import Catalogue
from hmead.errors import HmeadError
from hmead.fitting.run import Run
from hmead.settings import Settings

_VISITOR_OF_RUN = WeakKeyDictionary[Run, str]()  # in order of starting
_LOCK = Lock()


def is_remote_visitor() -> bool:
    """Return whether the current session's request came from another machine or a proxy."""
    document = pn.state.curdoc
    if document is None or document.session_context is None:
        return False
    if any(name.lower() in ("x-forwarded-for", "forwarded") for name in pn.state.headers):
        return True
    address = getattr(document.session_context.request, "remote_ip", None)  # type: ignore[attr-defined]
    return address is not None and not ip_address(address).is_loopback


@dataclass(frozen=True)
class ComputeLimits:
    """The limits of one visitor, across all of their browser tabs."""

    visitor_id: str
    max_star_count: int = 50_000
    max_chain_count: int = 8
    max_run_seconds: float = 600.0
    max_concurrent_runs: int = 2

    def check_request(self, catalogue: Catalogue, settings: Settings) -> None:
        """Raise `HmeadError` if a fit would be too large."""
        for name, value, limit in [
            ("stars", int(catalogue.usable.sum()), self.max_star_count),
            ("chains", settings.chains, self.max_chain_count),
        ]:
            if value > limit:
                raise HmeadError(
                    f"This shared server fits at most {limit:,} {name}, not {value:,}. "
                    "Use fewer, or run hmead on your own machine."
                )

    def register_run(self, run: Run) -> None:
        """Stop `run` at the time limit, and the visitor's oldest runs if there are too many."""
        with _LOCK:
            _VISITOR_OF_RUN[run] = self.visitor_id
            runs = [r for r, v in _VISITOR_OF_RUN.items() if v == self.visitor_id and not r.done]
        for excess in runs[: -self.max_concurrent_runs]:
            excess.stop()
        timer = Timer(self.max_run_seconds, _stop_run, [ref(run, lambda _: timer.cancel())])
        timer.daemon = True
        timer.start()


def _stop_run(reference: ref[Run]) -> None:
    if run := reference():
        run.stop()
