"""The three stages of a map: calibrate each tile, fit each sightline, and share the dust.

Each stage appends its results to a journal, and skips what that journal already holds.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table
from scipy.spatial import KDTree
from tqdm import tqdm

from hmead.catalogue import Catalogue
from hmead.errors import HmeadError
from hmead.inference.kernels.batching import select_even_indices
from hmead.maps import paths, storage, task
from hmead.maps.calibration import Calibration
from hmead.maps.dust_map import MIN_STARS, read_part, select_sightline_stars
from hmead.maps.pixels import compute_pixel_sides
from hmead.maps.sharing import SightlineLikelihood, share_dust
from hmead.maps.tiles import MIN_TILE_SIZE, find_halo, split_into_tiles
from hmead.parallel.executors import Workers, run_unordered
from hmead.parallel.scheduler import Task
from hmead.settings import Settings
from hmead.utils.coordinates import to_unit_vectors
from hmead.utils.files import write_atomically

_CACHED_PART_COUNT = 2


class MapStages:
    """The remaining work of the map in `directory`."""

    def __init__(
        self,
        directory: Path,
        plan: Table,
        settings: Settings,
        workers: Workers,
        create_progress_bar: Callable[..., tqdm],
    ) -> None:
        self._directory, self._plan, self._settings = directory, plan, settings
        self._workers, self._create_progress_bar = workers, create_progress_bar
        self._versions, self._recipe = task.get_versions(settings), plan.meta["recipe"]
        self._bands = tuple(dict.fromkeys(settings.bands or plan.meta["bands"]))
        self._read_part = lru_cache(_CACHED_PART_COUNT)(partial(read_part, directory, plan.meta))
        self._vectors = to_unit_vectors(np.asarray(plan["l"]), np.asarray(plan["b"]))
        eligible = np.flatnonzero(plan["n_stars"] >= MIN_STARS)
        self._tiles = split_into_tiles(self._vectors, eligible)
        self._is_shared = self._recipe["share"] and len(eligible) >= MIN_TILE_SIZE

    def run_all(self, keep_fits: bool) -> None:
        """Run what remains of every stage."""
        # With a free law, R is a nuisance parameter, and it belongs to one sightline.
        is_calibrated = self._is_shared and not self._settings.vary_law
        self._fit_sightlines(self._calibrate_tiles() if is_calibrated else {}, keep_fits)
        if self._is_shared:
            self._share_dust()

    @contextmanager
    def _open_stage(
        self, journal_name: str, description: str, unit: str, total: int, remaining_count: int
    ) -> Iterator[Callable[[dict[str, Any]], None]]:
        """Yield a function that appends an entry to the journal, and advances the progress bar."""
        if remaining_count:  # the saved map would be stale if this run were killed
            (self._directory / paths.MAP_FILE).unlink(missing_ok=True)
        options = {"total": total, "initial": total - remaining_count}
        with (
            self._create_progress_bar(desc=description, unit=f" {unit}", **options) as bar,
            storage.open_journal(self._directory, journal_name) as append_entry,
        ):

            def record_entry(entry: dict[str, Any]) -> None:
                append_entry(entry)
                bar.update()

            yield record_entry

    def _read_stars(self, index: int) -> Catalogue:
        row = self._plan[index]
        return select_sightline_stars(self._read_part(row["part"]), row)

    def _derive_seed(self, index: int) -> int:
        return task.derive_seed(self._recipe["seed"], *self._plan[index]["nside", "pixel"])

    def _select_reference(self, tile: np.ndarray) -> task.ReferenceSightline:
        """Return the most central sightline of those with at least the median number of stars."""
        star_counts = np.asarray(self._plan["n_stars"])[tile]
        candidates = tile[star_counts >= np.median(star_counts)]
        cosines = np.vecdot(self._vectors[candidates], self._vectors[tile].mean(0))
        index = candidates[cosines.round(12).argmax()]
        key = sha256(json.dumps([self._recipe, int(index)]).encode()).hexdigest()
        return task.ReferenceSightline(key, self._read_stars(index), self._settings)

    def _calibrate_tiles(self) -> dict[int, Calibration | BaseException | None]:
        """Return each tile's calibration, or the exception of its task."""

        def create_task(tile_index: int) -> tuple[int, Task]:
            tile = self._tiles[tile_index]
            count = self._settings.calibration_stars // np.median(self._plan["n_stars"].data[tile])
            count = np.clip(count, task.MIN_CALIBRATION_SIGHTLINES, task.MAX_CALIBRATION_SIGHTLINES)
            sample = [*map(self._read_stars, tile[select_even_indices(len(tile), int(count))])]
            arguments = sample, self._select_reference(tile), self._bands, self._versions
            return tile_index, partial(task.calibrate_tile, *arguments)

        entries = storage.read_journal(self._directory, paths.CALIBRATION_FILE)
        results: dict[int, Any] = {
            entry["tile"]: entry["calibration"] and Calibration.from_dict(entry["calibration"])
            for entry in entries
        }
        remaining = [index for index in range(len(self._tiles)) if index not in results]
        with self._open_stage(
            paths.CALIBRATION_FILE, "Calibrating", "tiles", len(self._tiles), len(remaining)
        ) as record_entry:
            for index, outcome in run_unordered(self._workers, map(create_task, remaining)):
                results[index] = outcome
                if not isinstance(outcome, BaseException):
                    record_entry({"tile": index, "calibration": outcome and outcome.to_dict()})
        return results

    def _fit_sightlines(
        self, calibrations: dict[int, Calibration | BaseException | None], keep_fits: bool
    ) -> None:
        entries = storage.read_journal(self._directory)
        statuses = {entry["sightline"]: entry["status"] for entry in entries}
        remaining = [
            [index for index in tile.tolist() if statuses.get(index, "failed") == "failed"]
            for tile in self._tiles
        ]

        def generate_tasks() -> Iterator[tuple[int, Task]]:
            for tile_index, indices in enumerate(remaining):
                calibration, context = calibrations.get(tile_index), None
                if isinstance(calibration, BaseException):
                    for index in indices:
                        record_outcome(index, calibration)
                    continue
                if indices and self._is_shared:
                    reference = self._select_reference(self._tiles[tile_index])
                    context = task.TileContext(reference, calibration)
                for index in indices:
                    settings = replace(
                        self._settings, seed=self._derive_seed(index), sky_structure=False
                    )
                    arguments = self._read_stars(index), settings, self._versions, keep_fits
                    yield index, partial(task.fit_pixel, *arguments, context)

        def record_outcome(index: int, outcome: Any) -> None:
            if isinstance(outcome, BaseException):
                outcome = {"status": "failed", "message": _format_error(outcome)}, None
            entry, content = outcome
            if content is not None:
                row = self._plan[index]
                path = paths.get_fit_path(self._directory, *row["part", "nside", "pixel"])
                path.parent.mkdir(parents=True, exist_ok=True)
                with write_atomically(path) as temporary_path:
                    temporary_path.write_bytes(content)
            record_entry({"sightline": index} | entry)

        counts = sum(map(len, self._tiles)), sum(map(len, remaining))
        with self._open_stage(paths.JOURNAL_FILE, "Fitting", "sightlines", *counts) as record_entry:
            for index, outcome in run_unordered(self._workers, generate_tasks()):
                record_outcome(index, outcome)

    def _list_sharing_groups(self, fitted: Iterable[int]) -> dict[int, tuple[list[int], list[int]]]:
        """Return the `fitted` sightlines of each tile that has enough, and those of its halo."""
        tree, sides = KDTree(self._vectors), compute_pixel_sides(self._plan["nside"])
        groups, fitted = {}, set(fitted)
        for tile_index, tile in enumerate(self._tiles):
            core, halo = (
                [index for index in indices.tolist() if index in fitted]
                for indices in (tile, find_halo(tree, sides, tile))
            )
            if core and len(core) + len(halo) >= MIN_TILE_SIZE:
                groups[tile_index] = core, halo
        return groups

    def _share_dust(self) -> None:
        offsets = storage.index_likelihoods(self._directory)
        groups = self._list_sharing_groups(offsets)
        # A tile is sampled again if a sightline that had failed has since been fitted.
        entries = storage.read_journal(self._directory, paths.SHARING_FILE)
        saved = {entry["tile"]: (entry["core"], entry["halo"]) for entry in entries}
        remaining = [index for index, group in groups.items() if saved.get(index) != group]

        def create_task(tile_index: int) -> tuple[int, Task]:
            core, halo = groups[tile_index]
            indices = core + halo
            arrays = storage.read_likelihoods(self._directory, [offsets[i] for i in indices])
            return tile_index, partial(
                share_dust,
                [SightlineLikelihood(*each) for each in arrays],
                self._vectors[indices],
                compute_pixel_sides(self._plan["nside"][indices]),
                self._settings.priors.dust_clumpiness,
                self._derive_seed(core[0]),
            )

        errors = []
        with self._open_stage(
            paths.SHARING_FILE, "Sharing", "tiles", len(groups), len(remaining)
        ) as record_entry:
            for index, outcome in run_unordered(self._workers, map(create_task, remaining)):
                if isinstance(outcome, BaseException):
                    errors.append(outcome)
                else:
                    core, halo = groups[index]
                    results = outcome[: len(core)]
                    record_entry({"tile": index, "core": core, "halo": halo, "results": results})
        if errors:
            raise HmeadError(
                f"Sharing failed in {len(errors)} of {len(groups)} tiles, whose sightlines keep "
                f"their own fits ({_format_error(errors[0])}). Run again to retry."
            ) from errors[0]


def _format_error(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return first_line if isinstance(error, HmeadError) else f"{type(error).__name__}: {first_line}"
