"""Starting a fit, and the handle that controls it while it runs."""

import secrets
from collections.abc import Callable
from dataclasses import replace
from threading import Event, Thread
from time import monotonic
from typing import Any

from hmead.catalogue import Catalogue
from hmead.errors import HmeadError
from hmead.fitting.pipeline import Snapshot, StopRequested, fit_sightline
from hmead.fitting.stage import Stage
from hmead.inference.kernels.precompilation import start_compiler_processes
from hmead.inference.samplers.registry import is_compiled
from hmead.parallel.run_queue import RUN_QUEUE
from hmead.parallel.scheduler import run_job
from hmead.results.fit import Fit
from hmead.settings import Settings, resolve_settings
from hmead.utils.fields import make_value_error

_POLL_INTERVAL_SECONDS = 0.1


class _CancelRequested(Exception):
    """Raised in the job to end it without a result."""


class Run:
    """The handle of a fit on a background thread, as returned by `start`.

    Attributes
    ----------
    catalogue : Catalogue
    settings : Settings
        With the seed in use.
    """

    def __init__(
        self, catalogue: Catalogue, settings: Settings, warm_start: Fit | None = None
    ) -> None:
        self.catalogue, self.settings = catalogue, settings
        stage = Stage.COMPUTING_LIKELIHOODS if is_compiled(settings.sampler) else Stage.COMPILING
        if stage is Stage.COMPILING and settings.sampler == "fast":
            start_compiler_processes()
        self._snapshot = Snapshot(stage, 0.0)
        self._outcome: Fit | Exception = HmeadError("The run ended before it had any draws.")
        self._paused = False
        self._end_request: type[Exception] | None = None
        self._done = Event()
        Thread(target=self._run_pipeline, args=[warm_start], name="hmead-run", daemon=True).start()

    @property
    def done(self) -> bool:
        """Whether `wait` would return or raise immediately."""
        return self._done.is_set()

    @property
    def paused(self) -> bool:
        """Whether the run is paused."""
        return self._paused and not self.done

    @property
    def queue_place(self) -> int:
        """The run's position in the queue for the thread pool, from 1; 0 if it is not waiting."""
        return RUN_QUEUE.get_position(self)

    def snapshot(self) -> Snapshot:
        """Return the latest state: the stage, the progress, the diagnostics and the draws."""
        return self._snapshot

    def pause(self) -> None:
        """Stop submitting tasks to the thread pool. Tasks already submitted still complete."""
        self._set_requests(paused=True, end_request=self._end_request)

    def resume(self) -> None:
        """Continue a paused run."""
        self._set_requests(paused=False, end_request=self._end_request)

    def stop(self) -> None:
        """End the sampling, and build the result from the draws so far."""
        self._set_requests(paused=False, end_request=self._end_request or StopRequested)

    def cancel(self) -> None:
        """End the run and discard its draws."""
        self._set_requests(paused=False, end_request=_CancelRequested)

    def wait(
        self, timeout: float | None = None, watch: Callable[[Snapshot], object] | None = None
    ) -> Fit:
        """Block until the run ends.

        KeyboardInterrupt stops the run, and propagates only if there are no draws to return.

        Parameters
        ----------
        timeout : float, optional
            The longest wait, in seconds. The default is no limit.
        watch : callable, optional
            Called with a `Snapshot` ten times a second.

        Returns
        -------
        Fit

        Raises
        ------
        TimeoutError
            After `timeout`. The run continues.
        HmeadError
            If the fit failed, was cancelled, or was stopped before it had any draws.
        """
        deadline = monotonic() + (float("inf") if timeout is None else timeout)
        try:
            while not self._done.wait(min(_POLL_INTERVAL_SECONDS, max(deadline - monotonic(), 0))):
                if monotonic() >= deadline:
                    raise TimeoutError(f"The run is still in progress after timeout={timeout:g} s.")
                if watch:
                    watch(self._snapshot)
        except KeyboardInterrupt:
            self.stop()
            self._wait_or_cancel()
            if not isinstance(self._outcome, Fit):
                raise
        if isinstance(self._outcome, Fit):
            return self._outcome
        raise self._outcome

    def _wait_or_cancel(self) -> None:
        try:
            self._done.wait()
        except KeyboardInterrupt:
            self.cancel()
            raise

    def _set_requests(self, *, paused: bool, end_request: type[Exception] | None) -> None:
        with RUN_QUEUE.changed:
            self._paused, self._end_request = paused and end_request is None, end_request
            RUN_QUEUE.changed.notify_all()

    def _handle_requests(self) -> None:
        """The scheduler's checkpoint: block while paused or queued, and raise any end request."""
        while True:
            if self._paused:
                RUN_QUEUE.remove(self)
                RUN_QUEUE.wait_until(lambda: not self._paused)
            RUN_QUEUE.wait_for_slot(self, lambda: self._paused or self._end_request is not None)
            if not self._paused:
                break
        is_finishing = self._snapshot.stage is Stage.FINISHING
        if self._end_request is _CancelRequested or (self._end_request and not is_finishing):
            raise self._end_request

    def _publish_snapshot(self, snapshot: Snapshot) -> None:
        self._snapshot = replace(snapshot, progress=max(snapshot.progress, self._snapshot.progress))

    def _run_pipeline(self, warm_start: Fit | None) -> None:
        try:
            job = fit_sightline(self.catalogue, self.settings, self._publish_snapshot, warm_start)
            self._outcome = run_job(job, self._handle_requests)
        except StopRequested, _CancelRequested:
            self._snapshot = Snapshot(Stage.STOPPED, 0.0)
        except Exception as error:
            self._snapshot, self._outcome = Snapshot(Stage.FAILED, 0.0), error
        finally:
            RUN_QUEUE.remove(self)
            self._done.set()

    def __repr__(self) -> str:
        return f"<Run {'paused at ' if self.paused else ''}{self._snapshot!r}>"


def start(
    catalogue: Catalogue,
    settings: Settings | None = None,
    *,
    warm_start: Fit | None = None,
    **options: Any,
) -> Run:
    """Start a fit on a background thread.

    Parameters
    ----------
    catalogue, settings, warm_start, **options
        As for `fit`.

    Returns
    -------
    Run
        A handle to inspect, pause, stop or wait for the fit.

    Raises
    ------
    HmeadError
        If an option is unknown or out of range. `Run.wait` raises the errors of the fit itself.

    Examples
    --------
    >>> run = hmead.start(hmead.load_sample(), seed=1)
    >>> stage = run.snapshot().stage
    >>> result = run.wait()
    """
    if not isinstance(catalogue, Catalogue):
        raise make_value_error("catalogue", "a Catalogue, from hmead.read_catalogue", catalogue)
    if not isinstance(warm_start, Fit | None):
        raise make_value_error("warm_start", "an earlier Fit", warm_start)
    settings = resolve_settings(settings, options)
    seed = secrets.randbits(31) if settings.seed is None else int(settings.seed)
    return Run(catalogue, replace(settings, seed=seed), warm_start)


def fit(
    catalogue: Catalogue,
    settings: Settings | None = None,
    *,
    warm_start: Fit | None = None,
    **options: Any,
) -> Fit:
    """Infer the extinction profile of one sightline, blocking until sampling ends.

    Parameters
    ----------
    catalogue : Catalogue
        The stars of one field, as from `read_catalogue`.
    settings : Settings, optional
        Model and sampler settings. The default is ``Settings()``.
    warm_start : Fit, optional
        An earlier fit of this field. Its type tables, nuisance parameters and profile are reused
        where the change leaves them valid. Its settings are not.
    **options
        Fields of `Settings` or `Priors`, which override those in `settings`.

    Returns
    -------
    Fit
        Check `Fit.converged`: sampling also ends at ``max_draws`` or on KeyboardInterrupt.

    Raises
    ------
    HmeadError
        If an option is unknown or out of range, or no row is usable.

    Examples
    --------
    >>> result = hmead.fit(hmead.load_sample(), seed=1)
    >>> A_V, error = result.extinction(2 * u.kpc, "A_V")
    """
    return start(catalogue, settings, warm_start=warm_start, **options).wait()
