"""Opening fits that were made elsewhere: saved files, Python objects and the shipped example."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from hmead.fitting.stage import Stage
from hmead.models import Models
from hmead.provenance.catalogue_source import CatalogueSource, load_sample_source
from hmead.results.storage import load
from hmead.samples import SAMPLE_DIRECTORY
from hmead.settings import Settings

from .custom_models import CustomModelSpec
from .frames import Frame, RunStatus, create_fit_frame
from .records import RunRecord
from .store import Store

OPENING_SAMPLE = "simulated_l180"
OPENING_FIT_PATH = (
    SAMPLE_DIRECTORY / "opening_fit.fits"
)  # written by sample_data/make_opening_fit.py


@cache
def load_opening_record() -> RunRecord:
    """Load the shipped fit of the opening sample, which every session shares."""
    frame = create_fit_frame(load(OPENING_FIT_PATH))
    status = _get_saved_status(frame, "precomputed; Run fits it afresh")
    return RunRecord(1, load_sample_source(OPENING_SAMPLE), Settings(), frame, status)


def open_saved_fit(
    store: Store, frame: Frame, file_name: str = "", query: Mapping[str, str] | None = None
) -> None:
    """Add a fit to the history and show it.

    `file_name` is empty for a Python object, and `query` names a file in the data directory.
    """
    fit = frame.fit
    assert fit is not None
    store.new_field_requested = True
    # The fit keeps the models that it was made with; the next run uses the current grid.
    models = Models(fit.settings.models.filters, fit.settings.models.isochrones)
    expression = f"hmead.load({file_name!r})" if file_name else "your_fit"
    isochrones = ", ..." if models.isochrones else ""  # a saved fit does not hold them
    if models.filters or models.isochrones:
        code = f"hmead.Models({expression}.settings.models.filters{isochrones})"
        store.custom_models = {models: CustomModelSpec(code=code)} | store.custom_models
    record = store.add_record(
        source=CatalogueSource(fit.catalogue, f"{expression}.catalogue", query or {}),
        requested_settings=replace(fit.settings, models=models),
        frame=frame,
        status=_get_saved_status(frame, f"reopened from {file_name}" if file_name else "reopened"),
        load_code=f"fit = {expression}" + ("" if file_name else "  # the Fit that was opened"),
    )
    store.open_record(record)
    store.show_frame(frame, record.status, record=record)


def _get_saved_status(frame: Frame, detail: str) -> RunStatus:
    is_converged = frame.fit is not None and frame.fit.converged
    stage = Stage.CONVERGED if is_converged else Stage.NOT_CONVERGED
    return RunStatus(stage.value, 1.0, (detail,))
