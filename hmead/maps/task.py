"""The tasks of a map, for workers that share no file system with the client."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

import numpy as np

from hmead import __version__
from hmead.catalogue import Catalogue
from hmead.clusters.search import find_clusters
from hmead.clusters.tables import remove_members
from hmead.errors import HmeadError
from hmead.fitting.pipeline import Snapshot, fit_sightline
from hmead.inference.field_data import FieldData
from hmead.inference.laplace import LaplaceApproximation
from hmead.inference.likelihood import Likelihood
from hmead.maps.calibration import Calibration, apply_calibration, calibrate_sightlines
from hmead.maps.dust_map import CLOUD_COLUMNS, PROFILE_COLUMNS, UNSCALED_COLUMNS
from hmead.maps.sharing import approximate_likelihood
from hmead.maps.storage import encode_arrays
from hmead.parallel.scheduler import Job, run_job
from hmead.results.fit import Fit
from hmead.settings import Settings
from hmead.utils.coordinates import compute_separation

MIN_CALIBRATION_SIGHTLINES, MAX_CALIBRATION_SIGHTLINES = 8, 48
# Two sightlines use the same type tables within this separation in degrees, this difference of
# their median magnitudes, and this ratio of their smallest photometric errors.
_MAX_SEPARATION, _MAX_MAGNITUDE_DIFFERENCE, _MAX_ERROR_RATIO = 12.0, 1.0, 1.25


def get_versions(settings: Settings) -> dict[str, str]:
    """Return the versions of hmead and of the stellar models in this process."""
    return {"hmead": __version__, "models": settings.models.version}


def derive_seed(map_seed: int, nside: int, pixel: int) -> int:
    """Return a sightline's seed, which does not depend on the worker or on the order of tasks."""
    return int(np.random.SeedSequence([map_seed, int(nside), int(pixel)]).generate_state(1)[0])


def _check_versions(settings: Settings, expected_versions: dict[str, str]) -> None:
    if (versions := get_versions(settings)) != expected_versions:
        raise HmeadError(f"A worker has {versions}, but the map is made with {expected_versions}.")


@dataclass(frozen=True, eq=False)
class ReferenceSightline:
    """The sightline whose type tables a tile uses. Equal keys have equal stars and settings."""

    key: str
    stars: Catalogue
    settings: Settings

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ReferenceSightline) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@lru_cache(maxsize=2)
def _build_reference_likelihood(reference: ReferenceSightline) -> Likelihood | None:
    with suppress(HmeadError):  # the sightline's own fit reports the cause
        return run_job(Likelihood.build(FieldData.prepare(reference.stars, reference.settings)))
    return None


def _list_table_options(field: FieldData) -> tuple:
    """Return the discrete properties of `field` on which its type tables depend."""
    selection = field.selection_function
    colours = [cut.coefficients != 0 for cut in selection.cuts]
    cut_bands = {band for used in colours if used.sum() > 1 for band in np.flatnonzero(used)}
    return field.grid.bands, selection.anchors[0], field.stars.label_weight.any(), cut_bands


def _can_share_tables(field: FieldData, other: FieldData) -> bool:
    if _list_table_options(field) != _list_table_options(other):
        return False
    magnitudes, errors, centres = [], [], []
    for each in (field, other):
        stars, sightline = each.stars, each.likelihood_grid.sightline
        magnitudes.append(np.nanmedian(stars.mag[:, each.selection_function.anchors[0]]))
        sigma = np.where(np.isfinite(stars.mag), stars.sigma, 1.0)
        errors.append(np.hypot(np.quantile(sigma, 0.1, 0), each.settings.priors.error_floor))
        centres += [sightline.l, sightline.b]
    return bool(
        compute_separation(*centres) < _MAX_SEPARATION
        and np.ptp(magnitudes) < _MAX_MAGNITUDE_DIFFERENCE
        and np.all(np.max(errors, 0) < _MAX_ERROR_RATIO * np.min(errors, 0))
    )


def _build_likelihood(field: FieldData, reference: Likelihood | None) -> Job[Likelihood]:
    tables = reference.tables if reference and _can_share_tables(field, reference.field) else None
    return (yield from Likelihood.build(field, tables))


def calibrate_tile(
    sample: Sequence[Catalogue],
    reference: ReferenceSightline,
    bands: tuple[str, ...],
    expected_versions: dict[str, str],
) -> Calibration | None:
    """Fit the common nuisance parameters of `sample`. Return None if its sightlines allow none."""
    settings = reference.settings
    _check_versions(settings, expected_versions)
    likelihoods, reference_likelihood = [], _build_reference_likelihood(reference)
    for stars in sample:
        with suppress(HmeadError):  # the sightline's own fit reports the cause
            field = FieldData.prepare(stars, settings)
            if not field.is_member_list:
                field = remove_members(field, find_clusters(field, stars))
                field = field.thin_stars(settings.calibration_stars // MIN_CALIBRATION_SIGHTLINES)
                likelihoods.append(run_job(_build_likelihood(field, reference_likelihood)))
    if not likelihoods:
        return None
    likelihoods.sort(key=lambda each: (-len(each.field.grid.bands), -len(each.field)))
    with suppress(np.linalg.LinAlgError):  # a rerun would fail again, so each calibrates itself
        return run_job(calibrate_sightlines(likelihoods, settings.models.grid(bands)))
    return None


@dataclass(frozen=True)
class TileContext:
    """What the sightlines of one tile have in common."""

    reference: ReferenceSightline
    calibration: Calibration | None


def fit_pixel(
    stars: Catalogue,
    settings: Settings,
    expected_versions: dict[str, str],
    keep_fit: bool,
    context: TileContext | None,
) -> tuple[dict[str, Any], bytes | None]:
    """Fit one sightline. Return its journal entry and, if `keep_fit`, the saved fit's bytes.

    With `context`, the entry also holds the sightline's likelihood.
    """
    _check_versions(settings, expected_versions)
    start_time, traces = monotonic(), dict[str, Any]()
    reference = _build_reference_likelihood(context.reference) if context else None

    def calibrate_field(field: FieldData) -> Job[LaplaceApproximation]:
        likelihood = yield from _build_likelihood(field, reference)
        return (yield from apply_calibration(likelihood, context.calibration if context else None))

    def store_trace(snapshot: Snapshot) -> None:
        traces["latest"] = snapshot.get_trace()

    result = run_job(fit_sightline(stars, settings, store_trace, calibrate=calibrate_field))
    entry = _build_entry(result)
    if context:
        entry["likelihood"] = encode_arrays(approximate_likelihood(traces["latest"]))
    entry["seconds"] = round(monotonic() - start_time, 2)
    if not keep_fit:
        return entry, None
    with TemporaryDirectory() as directory:
        result.save(path := Path(directory, "fit.fits"))
        return entry, path.read_bytes()


def _build_entry(result: Fit) -> dict[str, Any]:
    reliable_range = result.reliable_range
    near, far = (0.0, 0.0) if reliable_range is None else reliable_range.value.tolist()
    clouds = result.clouds[result.clouds["reliable"]]
    entry = {
        "status": "converged" if result.converged else "not converged",
        "message": " ".join(result.warnings),
        "n_used": int(result.stars["used"].sum()),
        "near": near,
        "far": far,
        "clouds": np.transpose([np.asarray(clouds[name]) for name in CLOUD_COLUMNS]).tolist(),
    }
    profiles = {name: result.profile[name] for name in PROFILE_COLUMNS}
    profiles |= {key: result.unscaled.profile[name] for key, name in UNSCALED_COLUMNS.items()}
    return entry | {name: A.value.astype(float).round(5).tolist() for name, A in profiles.items()}
