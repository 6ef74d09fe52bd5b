"""Immutable records of runs and overlays, and labels that distinguish them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic

import numpy as np
from astropy.table import QTable

from hmead.extinction.quantities import QUANTITIES, parse_quantity
from hmead.fitting.run import Run
from hmead.provenance.catalogue_source import CatalogueSource
from hmead.results.fit import Fit
from hmead.settings import Settings
from hmead.simulation import Cluster
from hmead.surveys import format_band

from ..common.formatting import QUANTITY_LABELS, format_settings, get_survey_label
from .frames import Frame, RunStatus


@dataclass(frozen=True, eq=False)
class ActiveRun:
    """A run in progress. It refers to no page, so it survives a reload."""

    run: Run
    source: CatalogueSource
    requested_settings: Settings  # as in the controls, where the seed may be None
    is_live_update: bool = False
    start_time: float = field(default_factory=monotonic)


@dataclass(frozen=True, eq=False)
class RunRecord:
    """A finished fit in the history."""

    number: int
    source: CatalogueSource
    requested_settings: Settings
    frame: Frame
    status: RunStatus
    is_live_update: bool = False
    load_code: str = ""  # for a fit made elsewhere: the Python that assigns it to `fit`

    @property
    def fit(self) -> Fit:
        """The result."""
        assert self.frame.fit is not None
        return self.frame.fit


@dataclass(frozen=True, eq=False)
class Overlay:
    """A profile drawn over the fit. One with no `name` is labelled from its `record`."""

    profile: QTable  # distance and A; optionally A_err and reliable
    name: str = ""
    record: RunRecord | None = None
    unscaled_profile: QTable | None = None  # of a fit: without the law's scale

    def get_profile(self, quantity: str) -> QTable:
        """Return the A6250 profile that `quantity` multiplies."""
        if self.unscaled_profile is not None and parse_quantity(quantity).is_colour_excess:
            return self.unscaled_profile
        return self.profile


def describe_differences(records: Sequence[RunRecord], quantity: str) -> list[str]:
    """Return, for each record, its values of whatever differs among `records`."""
    descriptions = [_describe_inputs(record, quantity) for record in records]
    keys = dict.fromkeys(key for description in descriptions for key in description)
    differing = [key for key in keys if len({entry.get(key) for entry in descriptions}) > 1]
    if "field" in differing:  # the name identifies the other properties of the catalogue
        differing = [key for key in differing if not key.startswith("catalogue")]
    return ["; ".join(entry[key] for key in differing if key in entry) for entry in descriptions]


def format_run_label(record: RunRecord, differences: str) -> str:
    """Return the label of a run, which states if it did not converge."""
    verdict = "" if record.fit.converged else f" ({record.status.label.lower()})"
    name = f"Run {record.number}{verdict}"
    return f"{name}: {differences}" if differences else name


def label_overlays(
    overlays: Sequence[Overlay], current: RunRecord | None, quantity: str
) -> tuple[list[str], str]:
    """Return the label of each overlay, and that of the `current` fit ("" if there is none)."""
    candidates = [*(overlay.record for overlay in overlays), current]
    records = [record for record in candidates if record is not None]
    differences = describe_differences(records, quantity)
    labels = {r: format_run_label(r, text) for r, text in zip(records, differences, strict=True)}
    names = [
        overlay.name or (labels[overlay.record] if overlay.record else "") for overlay in overlays
    ]
    return names, labels[current] if current else ""


def format_cluster(cluster: Cluster) -> str:
    """Describe a simulated cluster."""
    return (
        f"{cluster.member_count:,} members at {cluster.distance:,.0f} pc, "
        f"log age {cluster.log_age:g}"
    )


def _describe_inputs(record: RunRecord, quantity: str) -> dict[str, str]:
    catalogue, scene = record.source.catalogue, record.source.scene
    settings = record.requested_settings.as_dict()
    bands = settings.pop("bands") or catalogue.bands
    has_parallaxes = np.isfinite(catalogue.parallax).any()
    models = record.requested_settings.models
    is_custom = bool(models.filters or models.isochrones)
    description = {
        "field": catalogue.name or "unnamed field",
        "catalogue surveys": " + ".join(map(get_survey_label, catalogue.surveys)),
        "catalogue size": f"{catalogue.usable.sum():,} stars",
        "catalogue parallaxes": "Gaia attached" if has_parallaxes else "Gaia not attached",
        "models": f"custom models {record.fit.model_version}" if is_custom else "built-in models",
        "bands": "all bands" if bands == catalogue.bands else " ".join(map(format_band, bands)),
    }
    if scene is not None:
        scale, label = QUANTITIES[quantity], QUANTITY_LABELS[quantity]
        clouds = [f"{label} {scale * c.depth:.2f} at {c.distance:,.0f} pc" for c in scene.clouds]
        description |= {
            "field": f"simulated, l = {scene.l:g}°, b = {scene.b:g}°",
            "catalogue clouds": f"cloud {', '.join(clouds)}" if clouds else "no cloud",
            "catalogue clusters": ", ".join(map(format_cluster, scene.clusters)) or "no cluster",
            "catalogue law": f"R = {scene.clouds[0].R:g}" if scene.clouds else "",
            "catalogue depth": f"survey depth {scene.deeper:+g} mag",
            "catalogue spectra": f"{scene.spectra:.0%} with spectra",
            "catalogue outliers": f"{scene.outliers:.0%} outliers",
        }
    description |= dict(zip(settings, format_settings(settings, quantity), strict=True))
    return {key: text for key, text in description.items() if text}
