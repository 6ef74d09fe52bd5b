"""The state of one visitor's Sightline tab."""

from collections.abc import Callable
from dataclasses import replace
from threading import Event
from typing import Any

import param
from astropy.table import QTable

from hmead.errors import HmeadError
from hmead.extinction.quantities import QUANTITIES
from hmead.provenance.catalogue_source import CatalogueSource
from hmead.results.fit import Fit
from hmead.settings import Settings
from hmead.visualization.diagrams import DiagramAxes, choose_default_axes

from ..common.formatting import QUANTITY_OPTIONS
from ..common.session_tasks import SessionTasks
from ..server.limits import ComputeLimits
from ..server.memory import estimate_size
from .frames import Frame, RunStatus, find_typical_star
from .records import ActiveRun, Overlay, RunRecord

MAX_OVERLAYS = 20
MAX_HISTORY_LENGTH = 50
MAX_HISTORY_BYTES = 500_000_000
MAX_LOADED_SOURCES = 8
# The parameters that a reload, or the end of a lesson, restores.
_PERSISTENT = (
    *("source", "settings", "frame", "status", "record", "baseline", "ghost", "active_run"),
    *("history", "overlays", "loaded_sources", "custom_models", "live_updates", "quantity"),
    *("axes", "selected_row", "selection", "distance_limit"),
)


def create_required_parameter(value_type: type) -> Any:
    """Create a parameter that the constructor always sets, so that its annotation excludes None."""
    return param.ClassSelector(class_=value_type, instantiate=False, allow_None=False)


class Store(param.Parameterized):
    """The catalogue, settings, runs and selection that every view depends on.

    Controls assign `quantity`, `axes`, `live_updates`, `selected_row`, `selection` and
    `distance_marker` directly, and change the other parameters through methods.
    """

    source: CatalogueSource = create_required_parameter(CatalogueSource)
    settings = param.ClassSelector(
        class_=Settings, default=Settings(), instantiate=False, allow_None=False
    )
    loaded_sources = param.List(item_type=CatalogueSource, doc="Uploaded and fetched catalogues")
    custom_models = param.Dict({}, doc="The CustomModelSpec of each Models built in this session")

    active_run = param.ClassSelector(class_=ActiveRun, doc="The run in progress")
    frame = param.ClassSelector(class_=Frame, doc="The preview or fit on screen")
    record = param.ClassSelector(class_=RunRecord, doc="The fit on screen, if it is finished")
    baseline = param.ClassSelector(class_=RunRecord, doc="The fit that a live update starts from")
    ghost = param.ClassSelector(class_=RunRecord, doc="The fit before the one on screen")
    history = param.List(item_type=RunRecord, doc="Finished fits, oldest first")
    overlays = param.List(item_type=Overlay)
    live_updates = param.Boolean(True, label="Refit when a setting changes")

    quantity: param.Selector[Any] = param.Selector(
        objects=QUANTITY_OPTIONS, doc="The unit of extinction on screen"
    )
    axes: DiagramAxes = create_required_parameter(DiagramAxes)
    selected_row = param.Integer(None, bounds=(0, None), doc="The row of the tapped star")
    selection = param.List(doc="The rows selected with the lasso")
    distance_limit = param.Number(None, doc="The main plot's range in kpc; None is automatic")
    distance_marker = param.Tuple(None, length=2, doc="An object's A6250 and distance Estimate")

    status = param.ClassSelector(class_=RunStatus, default=RunStatus(), allow_None=False)
    activity = param.String(doc="The label of the cancellable task in progress")
    error_message = param.String()
    new_field_requested = param.Event(doc="Triggered before an unrelated catalogue is shown")
    inputs_changed = param.Event(doc="Triggered by an edit of the settings or of the field")

    def __init__(self, source: CatalogueSource) -> None:
        super().__init__(source=source, axes=choose_default_axes(source.catalogue))
        self.tasks = SessionTasks(self.report_error)
        self.limits: ComputeLimits | None = None  # set on a shared server
        self._activity_cancelled = Event()
        self._on_abort: Callable[[], Any] = lambda: None
        self.param.watch(self.tasks.push_notebook, list(self.param), precedence=10)

    @property
    def fit(self) -> Fit | None:
        """The finished fit on screen."""
        return self.record.fit if self.record else None

    @property
    def scale(self) -> float:
        """The quantity on screen per magnitude of A6250."""
        return QUANTITIES[self.quantity]

    @property
    def is_stale(self) -> bool:
        """Whether the settings differ from those of the run on screen."""
        run = self.active_run or self.record
        return run is not None and run.requested_settings != self.settings

    def get_state(self) -> dict[str, Any]:
        """Return the values that `restore_state` needs. They refer to no widget."""
        return {name: getattr(self, name) for name in _PERSISTENT}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Return to a state from `get_state`, of this or another store."""
        self.cancel_activity()
        self.param.update(state, distance_marker=None, error_message="")

    def report_error(self, message: str) -> None:
        """Show an error message above the plot."""
        self.error_message = message

    def update_settings(self, **values: Any) -> None:
        """Change settings or priors, named as in `Settings.as_dict`."""
        self.set_settings(self.settings.override(**values))

    def set_settings(self, settings: Settings) -> None:
        """Replace the settings, which may start a live update."""
        self.param.update(settings=settings, error_message="")
        self.inputs_changed = True

    def start_activity[T](
        self,
        label: str,
        compute: Callable[[Event], T],
        on_result: Callable[[T], Any],
        on_abort: Callable[[], Any] = lambda: None,
    ) -> None:
        """Run a long computation in place of any other, with a Cancel button.

        `compute` receives an event that is set on cancellation. `on_abort` is called in place of
        `on_result` if it fails or is cancelled.
        """
        self.cancel_activity()
        self._on_abort, self._activity_cancelled = on_abort, (cancelled := Event())

        def show_result(result: T) -> None:
            self.activity = ""
            on_result(result)

        async def run_activity() -> None:
            try:
                result = await self.tasks.run_in_thread(compute, cancelled)
            except Exception:
                await self.tasks.update_page(self._abort_activity)
                raise
            finally:
                cancelled.set()  # also when the session ends
            await self.tasks.update_page(show_result, result)

        self.param.update(activity=label, error_message="")
        self.tasks.start_task(label, run_activity)  # so a hung fetch cannot delay a file

    def cancel_activity(self) -> None:
        """Abandon the computation of `start_activity`, if there is one."""
        if self.activity:
            self._activity_cancelled.set()
            self.tasks.cancel_task(self.activity)
            self._abort_activity()

    def open_source(self, source: CatalogueSource, settings: Settings | None = None) -> None:
        """Show another field, with its latest fit if the history has one."""
        self.new_field_requested = True
        settings = self._adapt_settings(source, settings)
        records = [record for record in self.history if record.source is source]
        matching = [record for record in records if record.requested_settings == settings]
        record = (matching or records)[-1] if records else None
        self._show_source(source, settings, record, baseline=record, ghost=None)

    def revise_source(self, source: CatalogueSource) -> None:
        """Show a changed version of the field on screen, which may start a live update."""
        previous = self.source
        if not any(record.source is previous for record in self.history):
            self.loaded_sources = [entry for entry in self.loaded_sources if entry is not previous]
        self._show_source(source, self._adapt_settings(source), None, ghost=self.baseline)
        self.inputs_changed = True

    def open_record(self, record: RunRecord) -> None:
        """Show a fit from the history, with its catalogue and settings."""
        if record.source is not self.source:
            self.new_field_requested = True
        settings = record.requested_settings
        self._show_source(record.source, settings, record, baseline=record, ghost=None)

    def add_record(self, **fields: Any) -> RunRecord:
        """Append a RunRecord to the history, evicting live updates and then the oldest runs."""
        number = self.history[-1].number + 1 if self.history else 1
        history = [*self.history, record := RunRecord(number, **fields)]
        while len(history) > 2 and (
            len(history) > MAX_HISTORY_LENGTH or estimate_size(history) > MAX_HISTORY_BYTES
        ):
            history.remove(min(history[:-2], key=lambda entry: not entry.is_live_update))
        self.history = history
        return record

    def show_frame(self, frame: Frame, status: RunStatus, **changes: Any) -> None:
        """Show a preview or a result, selecting a typical star if none is selected."""
        if self.selected_row is None:
            changes["selected_row"] = find_typical_star(frame.star_estimates)
        self.param.update({"frame": frame, "status": status, "record": None} | changes)

    def add_overlay(
        self, profile: QTable | Fit, name: str = "", record: RunRecord | None = None
    ) -> None:
        """Draw a profile over the fit, in place of an overlay of the same name or run."""
        others = [entry for entry in self.overlays if (entry.name, entry.record) != (name, record)]
        if len(others) >= MAX_OVERLAYS:
            raise HmeadError(f"The limit is {MAX_OVERLAYS} overlays. Remove one under Compare.")
        if isinstance(profile, Fit):
            overlay = Overlay(profile.profile, name, record, profile.unscaled.profile)
        else:
            overlay = Overlay(profile, name, record)
        self.param.update(overlays=[*others, overlay], error_message="")

    def remove_overlay(self, overlay: Overlay) -> None:
        """Remove one overlay."""
        self.overlays = [entry for entry in self.overlays if entry is not overlay]

    def _abort_activity(self) -> None:
        self.activity = ""
        self._on_abort()

    def _adapt_settings(
        self, source: CatalogueSource, settings: Settings | None = None
    ) -> Settings:
        """Drop the settings that name bands which `source` lacks."""
        bands = set(source.catalogue.bands)
        if settings is None:
            settings = self.settings
            if bands != set(self.source.catalogue.bands):
                settings = replace(
                    settings,
                    bands=None,
                    limits=tuple(limit for limit in settings.limits if limit[0] in bands),
                    colour_cuts=tuple(cut for cut in settings.colour_cuts if set(cut[:2]) <= bands),
                )
        return settings if set(settings.bands or ()) <= bands else replace(settings, bands=None)

    def _show_source(
        self, source: CatalogueSource, settings: Settings, record: RunRecord | None, **changes: Any
    ) -> None:
        self.cancel_activity()
        if source is not self.source:
            changes |= {"source": source, "axes": choose_default_axes(source.catalogue)}
            changes |= {"selected_row": None, "selection": [], "distance_limit": None}
        if source.scene is None and "sample" not in source.query:
            others = [entry for entry in self.loaded_sources if entry is not source]
            changes["loaded_sources"] = [*others, source][-MAX_LOADED_SOURCES:]
        self.param.update(
            changes,
            settings=settings,
            active_run=None,
            record=record,
            frame=record.frame if record else None,
            status=record.status if record else RunStatus(),
            distance_marker=None,
            error_message="",
        )
