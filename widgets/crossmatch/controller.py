"""One visitor's catalogues: reading uploads, matching in the background, and downloading."""

import io
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import astropy.units as u
import param
from astropy.table import QTable, Table

from hmead import crossmatch
from hmead.crossmatch.calibrator import Calibration
from hmead.crossmatch.diagnostics import (
    OffsetHistogram,
    compute_median_errors,
    compute_offset_histogram,
)
from hmead.crossmatch.inputs import parse_magnitudes
from hmead.crossmatch.matcher import MatchInput, match_pair, validate_options
from hmead.crossmatch.multiway import match_multiway
from hmead.errors import HmeadError
from hmead.provenance.catalogue_source import MAX_UPLOAD_BYTES
from hmead.tables import read_table
from hmead.tables.positions import find_positions, require_positions
from hmead.tables.writers import write_table

from ..common.debounce import DebouncedTask
from ..common.file_transfer import TABLE_FORMATS, UploadedFile, write_to_buffer
from ..common.session_tasks import SessionTasks
from .match_columns import MatchColumns, build_match_columns
from .parameters import CurveModel, CurveSettings

SIDES = ("left", "right", "third")
# The keywords of `crossmatch.join` for each choice of rows. Only the first two suit three tables.
ROW_CHOICES: dict[str, dict[str, Any]] = {
    "Best matches": {},
    "All candidates": {"best": False},
    "Every left row": {"unmatched": "left"},
    "Every right row": {"unmatched": "right"},
    "Every row of both": {"unmatched": "both"},
}
_SIMULATED_ROW_COUNT, _SIMULATED_DENSITY = 3000, 20_000 / u.deg**2
_DEBOUNCE_SECONDS = 0.2
_EMPTY_SLOT = {"table": None, "file_name": "", "error": "", "magnitudes": "", "epoch": ""}


class CatalogueSlot(param.Parameterized):
    """One table, and the text that describes its columns. `file_name` is "" for a simulation."""

    table = param.ClassSelector(class_=Table)
    file_name = param.String()
    error = param.String(label="Errors (″, or columns)")
    magnitudes = param.String(label="Magnitudes")
    epoch = param.String(label="Epoch")


class MatchOutput(NamedTuple):
    """A finished match, with everything that the views draw."""

    matches: QTable
    tables: list[Table]
    calibration: Calibration
    offsets: OffsetHistogram | None
    median_errors: list[float]  # of the left and right sources as calibrated, in arcseconds
    pooled_prior: float | None
    columns: MatchColumns


class MatchController(param.Parameterized):
    """Matches the tables in `slots` whenever they, or the options that apply to them, change."""

    use_slider_clustering = param.Boolean(False, label="Use the sliders' A and δ")
    use_slider_prior = param.Boolean(False, label="Use the slider's P₀")
    calibrate = param.Boolean(True, label="Calibrate on the catalogues")
    rows: Any = param.Selector(objects=list(ROW_CHOICES), label="Rows")
    format: Any = param.Selector(objects=TABLE_FORMATS, label="Format")

    output = param.ClassSelector(class_=MatchOutput, doc="The latest match")
    is_busy = param.Boolean(False)
    error_message = param.String(doc="Why there is no match")
    notice = param.String(doc="Why the latest upload, simulation or download failed")

    def __init__(self, settings: CurveSettings, **params: Any) -> None:
        super().__init__(**params)
        self._settings = settings
        self.tasks = SessionTasks(self._show_error)
        self.slots = {side: CatalogueSlot() for side in SIDES}
        self._matching = DebouncedTask(
            self.tasks, self._show_output, self._show_error, _DEBOUNCE_SECONDS
        )
        self._reading = {
            side: DebouncedTask(self.tasks, partial(self._receive_table, side), self._reject_upload)
            for side in SIDES
        }
        self._is_suspended = False
        for slot in self.slots.values():
            slot.param.watch(self._request_match, ["table", "error", "magnitudes", "epoch"])
        options = ["use_slider_clustering", "use_slider_prior", "calibrate"]
        self.param.watch(self._request_match, options)
        settings.param.watch(self._follow_sliders, list(CurveModel._fields))

    @property
    def pairs(self) -> QTable | None:
        """The latest result of `match`, or of `match_catalogues` for three tables."""
        return self.output.matches if self.output else None

    @property
    def is_simulation(self) -> bool:
        """Whether the tables come from `simulate`."""
        slot = self.slots["left"]
        return slot.table is not None and not slot.file_name

    def simulate(self, seed: int | None = None) -> None:
        """Load a simulated pair that has the sliders' errors and clustering."""
        model = self._settings.model
        try:
            tables = crossmatch.simulate_pair(
                _SIMULATED_ROW_COUNT,
                *model.errors,
                **model.clustering,
                density=_SIMULATED_DENSITY,
                seed=seed,
            )
        except HmeadError as error:
            self.notice = str(error)
            return
        for reading in self._reading.values():
            reading.cancel()
        slots = [{"table": table, "error": "error"} for table in tables]
        self._update_slots([_EMPTY_SLOT | values for values in (*slots, {})])

    def load_file(self, side: str, files: Sequence[UploadedFile]) -> None:
        """Read an upload into the slot `side`, in the background."""
        name, content = files[0]

        def read_upload() -> tuple[str, Table]:
            try:
                table = read_table(
                    content, name, max_bytes=MAX_UPLOAD_BYTES, check=require_positions
                )
                find_positions(table)
            except HmeadError as error:
                raise HmeadError(f"{name[:80]} was not loaded. {error}") from None
            return name, table

        self.notice = ""
        self._reading[side].submit(read_upload)

    def remove_table(self, side: str) -> None:
        """Empty the slot `side`."""
        self._update_slots([_EMPTY_SLOT if name == side else {} for name in SIDES])

    def get_state(self) -> dict[str, Any]:
        """Return the tables and options, for `restore_state`."""
        slots = [{key: getattr(slot, key) for key in _EMPTY_SLOT} for slot in self.slots.values()]
        names = "use_slider_clustering", "use_slider_prior", "calibrate", "format"
        return {"slots": slots, "options": {name: getattr(self, name) for name in names}}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Return to a state from `get_state`. Tables that are already matched stay so."""
        self.param.update(state["options"])
        if any(
            getattr(slot, key) is not value
            for slot, values in zip(self.slots.values(), state["slots"], strict=True)
            for key, value in values.items()
        ):
            self._update_slots(state["slots"])

    async def write_download(self) -> io.BytesIO:
        """Return the chosen rows of the latest match, joined to the tables' columns."""
        if self.output is None:
            raise HmeadError("There is no match to download.")
        return await self.tasks.run_in_thread(_write_output, self.output, self.rows, self.format)

    def _update_slots(self, changes: Sequence[dict[str, Any]]) -> None:
        """Update every slot, then match once."""
        self.notice, self._is_suspended = "", True
        try:
            for slot, values in zip(self.slots.values(), changes, strict=True):
                slot.param.update(values)
        finally:
            self._is_suspended = False
        self._request_match()

    def _receive_table(self, side: str, upload: tuple[str, Table]) -> None:
        # One half of a simulated pair has no counterparts in a real catalogue.
        base = _EMPTY_SLOT if self.is_simulation else {}
        changes = {name: dict(base) for name in SIDES}
        changes[side] |= {"file_name": upload[0], "table": upload[1]}
        if self.is_simulation or not self.slots[side].error.strip():
            model = self._settings.model
            changes[side]["error"] = f"{model.error1 if side == 'left' else model.error2:g}"
        self._update_slots(list(changes.values()))

    def _reject_upload(self, message: str) -> None:
        self.notice = message

    def _follow_sliders(self, *events: param.parameterized.Event) -> None:
        names = {event.name for event in events}
        if (self.use_slider_clustering and names & {"amplitude", "slope"}) or (
            self.use_slider_prior and "log10_prior" in names
        ):
            self._request_match()

    def _request_match(self, *_: object) -> None:
        if self._is_suspended:
            return
        slots = {side: slot for side, slot in self.slots.items() if slot.table is not None}
        if not slots.keys() >= set(SIDES[:2]):
            self._matching.cancel()
            self.param.update(output=None, is_busy=False, error_message="")
            return
        model = self._settings.model
        options: dict[str, Any] = {"calibrate": self.calibrate}
        if self.use_slider_clustering:
            options |= model.clustering
        if self.use_slider_prior and len(slots) == 2:
            options["prior"] = model.prior
        self.param.update(is_busy=True, error_message="")
        values = {side: slot.param.values() for side, slot in slots.items()}
        self._matching.submit(partial(_run_match, values, options))

    def _show_error(self, message: str) -> None:
        self.param.update(output=None, is_busy=False, error_message=message)

    def _show_output(self, output: MatchOutput) -> None:
        choices = list(ROW_CHOICES)[: None if len(output.tables) == 2 else 2]
        self.param.rows.objects = choices
        rows = self.rows if self.rows in choices else choices[0]
        self.param.update(output=output, is_busy=False, error_message="", rows=rows)


def _run_match(slots: dict[str, dict[str, Any]], options: dict[str, Any]) -> MatchOutput:
    inputs = []
    for side, slot in slots.items():
        if not slot["error"].strip():
            raise HmeadError(f"Give the {side} catalogue's errors: a number or its columns.")
        error, epoch = crossmatch.parse_error(slot["error"]), slot["epoch"].strip() or None
        inputs.append(MatchInput(slot["table"], error, epoch, parse_magnitudes(slot["magnitudes"])))
    match = match_pair if len(inputs) == 2 else match_multiway
    matches, solution, is_swapped = match(inputs, validate_options(**options))
    for number, slot in enumerate(slots.values(), 1):
        matches.meta[f"file{number}"] = slot["file_name"] or "simulated"
    return MatchOutput(
        matches=matches,
        tables=[item.table for item in inputs],
        calibration=solution.calibration,
        offsets=compute_offset_histogram(solution),
        median_errors=compute_median_errors(solution)[:: -1 if is_swapped else 1],
        pooled_prior=matches.meta.get("steps", [matches.meta])[-1].get("prior"),
        columns=build_match_columns(matches, inputs),
    )


def _write_output(output: MatchOutput, rows: str, extension: str) -> io.BytesIO:
    if len(output.tables) == 2:
        joined = crossmatch.join(output.matches, *output.tables, **ROW_CHOICES[rows])
    else:
        joined = crossmatch.join_catalogues(output.matches, output.tables, **ROW_CHOICES[rows])
    return write_to_buffer(partial(write_table, joined), extension)
