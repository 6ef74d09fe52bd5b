"""Building a map, and resuming one that was interrupted."""

import json
import secrets
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import astropy.units as u
import locket
import numpy as np
from astropy.table import Table
from tqdm import tqdm

from hmead.catalogue.selection import ColumnLimits, RowSelection
from hmead.errors import HmeadError
from hmead.inference.likelihood_grid import DEFAULT_EDGES
from hmead.maps import paths, storage
from hmead.maps.dust_map import (
    MIN_STARS,
    DustMap,
    select_custom_bands,
)
from hmead.maps.partition import InputSpec, partition_catalogue
from hmead.maps.pixels import MIN_NSIDE, validate_nside
from hmead.maps.stages import MapStages
from hmead.maps.task import get_versions
from hmead.parallel.executors import open_workers
from hmead.settings import Settings, resolve_settings
from hmead.surveys import parse_survey_names
from hmead.tables.sources import list_sources
from hmead.tables.writers import write_table
from hmead.utils.fields import validate_number
from hmead.utils.files import check_output_path

if TYPE_CHECKING:
    from distributed import Client

DEFAULT_MAX_STARS = 3000  # in a sightline


def make_map(
    source: Any,
    output_directory: str | PathLike[str],
    settings: Settings | None = None,
    *,
    surveys: str | Iterable[str] | None = None,
    columns: dict[str, Any] | None = None,
    gaia: Any = None,
    parallaxes: bool = True,
    zero_point: float | u.Quantity | None = None,
    centre: Any = None,
    radius: u.Quantity | float | str | None = None,
    column_limits: ColumnLimits | None = None,
    nside: int | None = None,
    max_stars: int | None = None,
    scheduler: Executor | Client | str | None = None,
    workers: int | None = None,
    share: bool = True,
    keep_fits: bool = True,
    progress: bool | None = None,
    **options: Any,
) -> DustMap:
    """Partition a wide catalogue into HEALPix pixels, and fit each. Repeat the call to resume.

    Parameters
    ----------
    source, surveys, columns, parallaxes, zero_point, centre, radius, column_limits
        As for `read_catalogue`. Text, FITS and Parquet files need not fit in memory.
    output_directory : str or PathLike
        A new or empty directory, or that of the map to resume.
    settings : Settings, optional
        As for `fit`.
    gaia : table, path or list of them, optional
        Gaia tables from which to attach parallaxes.
    nside : int, optional
        The HEALPix resolution or, with `max_stars`, the coarsest resolution. The default is 64.
    max_stars : int, optional
        A pixel with more usable stars is divided into four. Without `nside`, the default is 3,000.
    scheduler : str, distributed.Client or concurrent.futures.Executor, optional
        A Dask scheduler's address or client, or an executor. The default is local processes.
    workers : int, optional
        The number of local processes. The default is one per CPU, as far as memory allows.
    share : bool, optional
        Whether neighbouring sightlines share their nuisance parameters and their dust. If False,
        each is an independent fit.
    keep_fits : bool, optional
        Whether to save each sightline's fit, with its stars and draws.
    progress : bool, optional
        Whether to show progress bars. By default they appear only on a terminal.
    **options
        Fields of `Settings` or `Priors`, as for `fit`.

    Returns
    -------
    DustMap
        Check ``sightlines["status"]``: a sightline that fails does not stop the others.

    Raises
    ------
    HmeadError
        If an argument is invalid, or the directory is in use, or holds other files or a map with
        other inputs or settings.

    Examples
    --------
    >>> catalogue, _ = hmead.simulate_map(sightlines=2, n_stars=200, seed=1)
    >>> dust_map = make_map(catalogue, "simulated", nside=64, seed=1)
    """
    settings = resolve_settings(settings, options)
    if max_stars is not None:
        max_stars = validate_number("max_stars", max_stars, 4 * MIN_STARS, integer=True)
    elif nside is None:
        max_stars = DEFAULT_MAX_STARS
    nside = MIN_NSIDE if nside is None else validate_nside(nside)
    if workers is not None:
        workers = validate_number("workers", workers, 1, integer=True)
    if zero_point is not None:
        zero_point = float(validate_number("zero_point", zero_point, unit="mas"))
    spec = InputSpec(
        sources=list_sources(source),
        gaia=[] if gaia is None else list_sources(gaia),
        surveys=parse_survey_names(surveys),
        columns=dict(columns or {}),
        extra_bands=select_custom_bands(getattr(source, "bands", settings.models.bands)),
        parallaxes=parallaxes,
        zero_point=zero_point,
        selection=RowSelection.from_arguments(centre, radius, column_limits).to_map_options(),
    )
    input_recipe = spec.build_recipe() | {"nside": nside, "max_stars": max_stars}
    input_recipe["share"] = bool(share)

    directory = Path(output_directory).expanduser()
    create_progress_bar = partial(tqdm, disable=None if progress is None else not progress)
    with _lock_output_directory(directory), open_workers(scheduler, workers) as executor:
        if (directory / paths.PLAN_FILE).exists():
            plan = storage.read_plan(directory)
            if settings.seed is None:
                settings = replace(settings, seed=plan.meta["recipe"]["seed"])
            _check_recipe(plan.meta["recipe"], _build_recipe(input_recipe, settings), directory)
        else:
            if settings.seed is None:
                settings = replace(settings, seed=secrets.randbits(31))
            with create_progress_bar(
                desc="Reading", unit=" rows", unit_scale=True, leave=False
            ) as bar:
                plan = partition_catalogue(spec, directory, nside, max_stars or np.inf, bar.update)
            _check_plan(plan, settings)
            edges = np.array(settings.edges or DEFAULT_EDGES, float).tolist()
            plan.meta |= {"edges": edges, "recipe": _build_recipe(input_recipe, settings)}
            write_table(plan, directory / paths.PLAN_FILE)
        try:
            MapStages(directory, plan, settings, executor, create_progress_bar).run_all(keep_fits)
        finally:
            dust_map = storage.assemble_map(directory)
            dust_map.save(directory / paths.MAP_FILE)
    return dust_map


def _build_recipe(input_recipe: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Return everything that determines the map, in the form that is read back from a file."""
    versions = {"format": paths.FORMAT_VERSION} | get_versions(settings)
    recipe = versions | input_recipe | settings.as_dict()
    return json.loads(json.dumps(recipe, default=lambda value: value.item()))


def _check_recipe(stored: dict[str, Any], requested: dict[str, Any], directory: Path) -> None:
    differences = [
        {"sources": "other stars", "gaia": "other Gaia tables"}.get(name)
        or f"{name} {stored.get(name)} (now {requested.get(name)})"
        for name in stored | requested
        if stored.get(name) != requested.get(name)
    ]
    if differences:
        raise HmeadError(
            f"The map in {directory} was started with {', '.join(differences)}. "
            "Resume it with the same arguments and version, or choose another directory."
        )


def _check_plan(plan: Table, settings: Settings) -> None:
    if absent := set(settings.bands or ()) - set(plan.meta["bands"]):
        raise HmeadError(
            f"The catalogue has no {min(absent)}, only {', '.join(plan.meta['bands'])}."
        )
    if plan["n_stars"].max() < MIN_STARS:
        raise HmeadError(f"No pixel holds {MIN_STARS} usable stars. Choose a smaller nside.")


@contextmanager
def _lock_output_directory(directory: Path) -> Iterator[None]:
    """Create or reuse a map's directory, under a lock that is released if the process dies."""
    if directory.is_file():
        raise HmeadError(f"{directory} is a file, and a map needs a directory.")
    if not directory.is_dir():
        check_output_path(directory)
        directory.mkdir(exist_ok=True)
    check_output_path(directory / paths.MAP_FILE)
    names = {path.name for path in directory.iterdir()}
    is_map_directory = paths.LOCK_FILE in names or {paths.PLAN_FILE, paths.JOURNAL_FILE} <= names
    if not is_map_directory and not all(name.startswith(".") for name in names):
        raise HmeadError(f"{directory} holds other files. Choose a new or empty directory.")
    lock = locket.lock_file(str(directory.resolve() / paths.LOCK_FILE), timeout=0)
    try:
        lock.acquire()
    except locket.LockError:
        raise HmeadError(f"Another run is making the map in {directory}.") from None
    try:
        yield
    finally:
        if not (directory / paths.PLAN_FILE).exists():  # partitioning failed, so leave no trace
            shutil.rmtree(directory / paths.STARS_DIRECTORY, ignore_errors=True)
            (directory / paths.LOCK_FILE).unlink()
        lock.release()
