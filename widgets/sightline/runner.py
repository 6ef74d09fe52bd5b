"""Starting runs, drawing their progress, and refitting when the inputs change."""

import asyncio
from contextlib import suppress
from functools import partial
from time import monotonic

import numpy as np
import param

from hmead.errors import HmeadError
from hmead.fitting.run import start
from hmead.fitting.stage import Stage

from ..common.session_tasks import yield_to_event_loop
from .frames import Frame, RunStatus, create_fit_frame, create_preview_frame, get_run_status
from .records import ActiveRun, RunRecord
from .store import Store, create_required_parameter

POLL_SECONDS, QUEUED_POLL_SECONDS = 0.02, 0.1
MIN_FRAME_INTERVAL_SECONDS = 0.15
# Later in a run the profile changes little, and a browser on the same machine would slow the fit.
FULL_FRAME_RATE_SECONDS = 5
MAX_PAINT_FRACTION = 0.5  # of the time, after FULL_FRAME_RATE_SECONDS
STAR_INTERVAL_SECONDS = 0.8  # per 1,000 stars, which are in five plots and so costly to draw
PAINT_TIMEOUT_SECONDS = 3.0  # for a browser that does not acknowledge a frame, as in a hidden tab
FIRST_FRAME_TIMEOUT_SECONDS = 1.0  # before a live update with no frame yet is superseded
SHOW_ELAPSED_AFTER_SECONDS = 5


class Runner(param.Parameterized):
    """Runs the fits of a store."""

    store: Store = create_required_parameter(Store)

    def __init__(self, store: Store) -> None:
        super().__init__(store=store)
        self._followed: ActiveRun | None = None
        self._stopping: ActiveRun | None = None
        self._needs_update = False
        self._paint_time: float | None = 0.0  # None while a frame is unacknowledged

    def request_run(self) -> None:
        """Start a fit from scratch, in a task, so that simultaneous visitors are interleaved."""
        self.store.tasks.start_task("start", partial(self.store.tasks.update_page, self.start_run))

    def start_run(self, is_live_update: bool = False) -> None:
        """Start a fit of the store's catalogue and settings, in place of any other."""
        store, self._needs_update = self.store, False
        if store.limits:
            store.limits.check_request(store.source.catalogue, store.settings)
        warm_start = store.baseline.fit if is_live_update and store.baseline else None
        run = start(store.source.catalogue, store.settings, warm_start=warm_start)
        if store.limits:
            store.limits.register_run(run)
        store.param.update(
            active_run=ActiveRun(run, store.source, store.settings, is_live_update),
            status=get_run_status(run),
            ghost=store.baseline,
            distance_marker=None,
            error_message="",
        )

    async def run_to_completion(self) -> RunRecord | None:
        """From a task: start a fit, and return its record, or None if it was interrupted."""
        store = self.store
        previous = store.record
        await store.tasks.update_page(self.start_run)
        active = store.active_run
        while active is not None and store.active_run is active:
            await asyncio.sleep(QUEUED_POLL_SECONDS)
        is_complete = self._stopping is not active and store.record is not previous
        return store.record if is_complete and store.active_run is None else None

    def toggle_pause(self) -> None:
        """Pause or resume the run."""
        if active := self.store.active_run:
            (active.run.resume if active.run.paused else active.run.pause)()
            self.store.status = self._get_status(active)

    def stop_run(self) -> None:
        """Stop the run, keeping its posterior draws if it has any."""
        if active := self.store.active_run:
            (active.run.stop if active.run.snapshot().draws else active.run.cancel)()
            self._stopping = active
            self.store.status = self._get_status(active)

    def detach_run(self) -> None:
        """Stop following the run without ending it, so that a saved state can resume it."""
        self._followed = None
        self.store.tasks.cancel_task("run")

    def acknowledge_frame(self) -> None:
        """Record that the browser has painted the last frame."""
        if self._paint_time is None:
            self._paint_time = monotonic()

    @param.depends("store.active_run", watch=True)
    def _switch_run(self) -> None:
        tasks, active, previous = self.store.tasks, self.store.active_run, self._followed
        if active is previous:
            return
        self.detach_run()
        if previous is not None:
            if previous.is_live_update or not previous.run.snapshot().draws:
                previous.run.cancel()
            else:
                previous.run.stop()
                tasks.start_task(f"archive {id(previous)}", partial(self._archive_run, previous))
        if active is not None:
            self._followed = active
            tasks.start_task("run", partial(self._follow_run, active))

    @param.depends("store.inputs_changed", "store.live_updates", watch=True)
    def _request_live_update(self) -> None:
        store = self.store
        if store.live_updates and store.baseline and store.settings.sampler == "fast":
            self._needs_update = True
            store.tasks.start_task("live update", self._run_live_updates, replace=False)

    @param.depends("store.new_field_requested", watch=True)
    def _drop_live_update(self) -> None:
        self._needs_update = False

    async def _run_live_updates(self) -> None:
        """Refit until the inputs stop changing. Each run draws once before it is superseded."""
        store = self.store
        while self._needs_update:
            await store.tasks.update_page(self._start_live_update)
            frame, deadline = store.frame, monotonic() + FIRST_FRAME_TIMEOUT_SECONDS
            while store.active_run and store.frame is frame and monotonic() < deadline:
                await asyncio.sleep(POLL_SECONDS)

    def _start_live_update(self) -> None:
        store, is_needed, self._needs_update = self.store, self._needs_update, False
        is_outdated = store.is_stale or not (store.record or store.active_run)
        if is_needed and is_outdated and store.settings.sampler == "fast":
            self.start_run(is_live_update=True)

    def _get_status(self, active: ActiveRun) -> RunStatus:
        status, elapsed = get_run_status(active.run), monotonic() - active.start_time
        if self._stopping is active:
            return status._replace(label="Stopping", is_ending=True)
        if elapsed > SHOW_ELAPSED_AFTER_SECONDS and not (
            active.run.queue_place or status.is_paused
        ):
            return status.add_detail(f"{elapsed:.0f} s")
        return status

    async def _follow_run(self, active: ActiveRun) -> None:
        tasks, was_done = self.store.tasks, active.run.done
        await yield_to_event_loop()
        await self._draw_previews(active)
        try:
            frame = await tasks.run_in_thread(_get_result, active)
        except Exception:
            await tasks.update_page(self._show_no_result, RunStatus("Failed"))
            raise
        status = get_run_status(active.run)._replace(is_running=False, is_ending=False)
        if status.label == Stage.STOPPED and self._stopping is not active and self.store.limits:
            status = status.add_detail("by this server's limits")
        if frame is None:
            status = RunStatus(
                Stage.STOPPED.value, details=("before any posterior draws", *status.details)
            )
            await tasks.update_page(self._show_no_result, status)
            return
        if not was_done:
            status = status.add_detail(f"{monotonic() - active.start_time:.1f} s")
        await tasks.update_page(self._show_result, active, frame, status)

    async def _draw_previews(self, active: ActiveRun) -> None:
        store, tasks, run = self.store, self.store.tasks, active.run
        star_interval = STAR_INTERVAL_SECONDS * np.clip(len(run.catalogue) / 1000, 1, 4)
        drawn, frame_time, star_time = None, 0.0, 0.0
        self._paint_time = 0.0

        def show_preview(frame: Frame) -> None:
            self._paint_time = None if tasks.is_served else 0.0
            store.show_frame(frame, self._get_status(active))

        def show_status() -> None:
            store.status = self._get_status(active)

        while not run.done:
            snapshot, status = run.snapshot(), self._get_status(active)
            interval = self._get_frame_interval(active, frame_time)
            is_due = monotonic() > frame_time + interval and self._stopping is not active
            if snapshot.progress == 1:
                pass  # the result follows at once
            elif snapshot is not drawn and is_due:
                drawn, start_time = snapshot, monotonic()
                update_stars = start_time > star_time + star_interval
                inputs = snapshot, run, store.frame, update_stars
                if frame := await tasks.run_in_thread(create_preview_frame, *inputs):
                    frame_time, star_time = start_time, start_time if update_stars else star_time
                    await tasks.update_page(show_preview, frame)
            elif status != store.status and (
                status.label != store.status.label or snapshot is drawn
            ):
                await tasks.update_page(show_status)
            await asyncio.sleep(QUEUED_POLL_SECONDS if run.queue_place else POLL_SECONDS)

    def _get_frame_interval(self, active: ActiveRun, frame_time: float) -> float:
        """Return the seconds from the frame that was started at `frame_time` to the next."""
        if self._paint_time is None:
            return PAINT_TIMEOUT_SECONDS
        if frame_time < active.start_time + FULL_FRAME_RATE_SECONDS:
            return MIN_FRAME_INTERVAL_SECONDS
        interval = (self._paint_time - frame_time) / MAX_PAINT_FRACTION
        return min(max(interval, MIN_FRAME_INTERVAL_SECONDS), PAINT_TIMEOUT_SECONDS)

    def _add_record(self, active: ActiveRun, frame: Frame, status: RunStatus) -> RunRecord:
        return self.store.add_record(
            source=active.source,
            requested_settings=active.requested_settings,
            frame=frame,
            status=status,
            is_live_update=active.is_live_update,
        )

    def _show_result(self, active: ActiveRun, frame: Frame, status: RunStatus) -> None:
        record, self._followed = self._add_record(active, frame, status), None
        self.store.show_frame(frame, status, record=record, baseline=record, active_run=None)

    def _show_no_result(self, status: RunStatus) -> None:
        """Replace the preview, which is not a posterior, by the field's previous fit."""
        store, self._followed = self.store, None
        record = (
            store.baseline if store.baseline and store.baseline.source is store.source else None
        )
        if record:
            status = status.add_detail(f"showing run {record.number}")
        store.param.update(
            active_run=None,
            status=status,
            record=record,
            frame=record.frame if record else None,
            ghost=None if record else store.ghost,
        )

    async def _archive_run(self, active: ActiveRun) -> None:
        """Add the draws of a superseded run to the history."""
        with suppress(HmeadError):
            if frame := await self.store.tasks.run_in_thread(_get_result, active):
                status = get_run_status(active.run)._replace(is_running=False, is_ending=False)
                await self.store.tasks.update_page(self._add_record, active, frame, status)


def _get_result(active: ActiveRun) -> Frame | None:
    """Wait for the fit. Return None if the run was stopped before the end of its warm-up."""
    try:
        fit = active.run.wait()
    except HmeadError:
        if active.run.snapshot().stage is Stage.STOPPED:
            return None
        raise
    return create_fit_frame(fit) if active.run.snapshot().draws else None
