"""The state of a run at one moment, prepared for display."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import astropy.units as u
import numpy as np
from astropy.table import QTable

from hmead.extinction.profile import ExtinctionProfile
from hmead.extinction.quantities import parse_quantity
from hmead.fitting.pipeline import Snapshot
from hmead.fitting.run import Run
from hmead.fitting.stage import Stage
from hmead.inference.samplers.registry import is_compiled
from hmead.results.conversion import convert_object_table
from hmead.results.fit import Fit
from hmead.settings import Settings

ESTIMATE_COLUMNS = ("distance", "distance_err", "A", "A_err")


@dataclass(frozen=True, eq=False)
class Frame:
    """A snapshot or a finished fit, with its summary statistics already computed."""

    origin: Snapshot | Fit
    curve: ExtinctionProfile
    star_estimates: dict[str, np.ndarray]  # ESTIMATE_COLUMNS, shape (row,); NaN for unused rows
    settings: Settings  # including the seed

    @property
    def fit(self) -> Fit | None:
        """The finished fit, or None for a preview."""
        return self.origin if isinstance(self.origin, Fit) else None

    def convert_star_estimates(self, quantity: str) -> dict[str, np.ndarray]:
        """Return `star_estimates`, with `A` and `A_err` in `quantity`."""
        scale_error = self.fit.law_scale_error if self.fit else np.log(self.curve.law_scale).std()
        table = QTable({name: self.star_estimates[name] * u.mag for name in ("A", "A_err")})
        table = convert_object_table(table, parse_quantity(quantity), scale_error)
        return self.star_estimates | {name: table[name].value for name in table.colnames}


def select_curve(curve: ExtinctionProfile, quantity: str) -> ExtinctionProfile:
    """Return the A6250 draws that `quantity` multiplies. A colour excess omits the law's scale."""
    return curve.unscaled if parse_quantity(quantity).is_colour_excess else curve


def create_fit_frame(fit: Fit) -> Frame:
    """Prepare a finished fit for display."""
    _ = fit.profile  # computed here, off the event loop
    return Frame(fit, fit, _get_star_estimates(fit, len(fit.catalogue)), fit.settings)


def create_preview_frame(
    snapshot: Snapshot, run: Run, previous: Frame | None, update_stars: bool
) -> Frame | None:
    """Prepare a snapshot for display. Stars that are not updated stay as in `previous`."""
    if snapshot.curve is None:
        return None
    _ = snapshot.curve.profile
    if previous is not None and (not update_stars or snapshot.stars is None):
        return replace(previous, origin=snapshot, curve=snapshot.curve, settings=run.settings)
    estimates = _get_star_estimates(snapshot, len(run.catalogue))
    return Frame(snapshot, snapshot.curve, estimates, run.settings)


def _get_star_estimates(origin: Snapshot | Fit, row_count: int) -> dict[str, np.ndarray]:
    estimates = {name: np.full(row_count, np.nan) for name in ESTIMATE_COLUMNS}
    if (stars := origin.stars) is not None:
        for name, values in estimates.items():
            values[stars["row"]] = stars[name].value
    return estimates


class RunStatus(NamedTuple):
    """The content of the status bar."""

    label: str = "Ready"
    progress: float = 0.0  # 0 to 1
    details: tuple[str, ...] = ()
    is_running: bool = False
    is_paused: bool = False
    is_ending: bool = False  # too late to pause or stop

    def add_detail(self, detail: str) -> RunStatus:
        """Return a copy with one more detail."""
        return self._replace(details=(*self.details, detail))


def get_run_status(run: Run) -> RunStatus:
    """Describe a run in progress."""
    snapshot = run.snapshot()
    label, details = str(snapshot.stage), [f"{snapshot.draws:,} draws"] if snapshot.draws else []
    if np.isfinite(snapshot.ess):
        details += [f"ESS {snapshot.ess:.0f}", f"R-hat {snapshot.r_hat:.3f}"]
    if run.paused:
        label = "Paused"
    elif position := run.queue_place:
        label, details = "Queued", [f"number {position} in the queue"]
    elif not (snapshot.draws or run.done or is_compiled(run.settings.sampler)):
        label, details = "Compiling", ["first run only: Numba needs about half a minute"]
    is_ending = snapshot.stage is Stage.FINISHING
    return RunStatus(label, snapshot.progress, tuple(details), True, run.paused, is_ending)


def find_typical_star(estimates: dict[str, np.ndarray]) -> int | None:
    """Return the row of the star nearest the median distance and extinction, if there is one."""
    if np.isnan(estimates["distance"]).all():
        return None
    columns = estimates["distance"], estimates["A"]
    scores = [(values - np.nanmedian(values)) / (np.nanstd(values) or 1) for values in columns]
    return int(np.nanargmin(np.hypot(*scores)))
