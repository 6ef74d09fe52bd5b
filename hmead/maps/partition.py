"""An external bucket sort of a catalogue into sightlines, with one coarse pixel in memory."""

import pickle
import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table, represent_mixins_as_columns

from hmead.catalogue import Catalogue, read_catalogue
from hmead.catalogue.core import NO_POSITION
from hmead.catalogue.gaia import NoMatchError, require_parallaxes, split_gaia_survey
from hmead.catalogue.read import require_photometry
from hmead.errors import HmeadError
from hmead.maps import paths
from hmead.maps.dust_map import select_custom_bands
from hmead.maps.pixels import (
    MAX_NSIDE,
    MIN_NSIDE,
    galactic_to_pixel,
    group_indices,
    pixel_to_galactic,
    subdivide_pixels,
)
from hmead.tables import read_table
from hmead.tables.chunked import read_in_chunks
from hmead.tables.positions import find_positions
from hmead.utils.coordinates import to_galactic
from hmead.utils.files import compute_digest

type LabelledSources = list[tuple[str, Any]]  # from `list_sources`
type ProgressCallback = Callable[[int], object]  # called with the number of rows just read

_GAIA_MARGIN = 10 / 3600  # degrees by which a counterpart may lie outside its star's pixel
_MAX_NOTES = 30


@dataclass(frozen=True)
class InputSpec:
    """The sources of a map, and how to read them. Field names are stored in the recipe."""

    sources: LabelledSources
    gaia: LabelledSources
    surveys: tuple[str, ...]
    columns: dict[str, Any]
    extra_bands: tuple[str, ...]
    parallaxes: bool
    zero_point: float | None
    selection: dict[str, Any]  # further options of `read_catalogue`

    def split_surveys(self) -> tuple[tuple[str, ...], bool]:
        """Return the surveys in `sources`, and whether to attach the magnitudes of `gaia`."""
        if not self.gaia:
            return self.surveys, False
        return split_gaia_survey(self.surveys, self.parallaxes)

    def check_table(self, table: Table) -> None:
        """Raise HmeadError unless `table` has the requested photometry."""
        require_photometry(table, self.split_surveys()[0], self.columns, self.extra_bands)

    def read_chunk(self, label: str, table: Table) -> Catalogue:
        """Convert some rows of a source to a catalogue."""
        return read_catalogue(
            (label, table),
            self.split_surveys()[0],
            self.columns,
            extra_bands=self.extra_bands,
            parallaxes=self.parallaxes,
            zero_point=None if self.gaia else self.zero_point,
            **self.selection,
        )

    def build_recipe(self) -> dict[str, Any]:
        """Return the fields as plain values, with a digest in place of each list of sources."""
        digests = {"sources": _hash_sources(self.sources), "gaia": _hash_sources(self.gaia)}
        recipe = vars(self) | digests
        del recipe["selection"]
        return recipe | {name: str(value) for name, value in self.selection.items()}


def _hash_sources(sources: LabelledSources) -> str:
    digest = sha256()
    for _, source in sources:
        if isinstance(source, Path):
            digest.update(compute_digest(source))
        elif isinstance(source, bytes):
            digest.update(source)
        else:
            for name, column in represent_mixins_as_columns(read_table(source)).items():
                values = np.asarray(column, str if column.dtype.kind == "O" else None)
                digest.update(f"{name} {column.unit}".encode() + values.tobytes())
                digest.update(np.ma.getmaskarray(column).tobytes())
    return digest.hexdigest() if sources else ""


class _PixelBuckets:
    """A temporary file for each pixel, to which chunks of tables are appended."""

    def __init__(self, directory: Path) -> None:
        self._directory, self.chunk_counts = directory, Counter[int]()
        directory.mkdir(parents=True)

    def append_chunk(self, pixel: int, chunk: Catalogue | Table) -> None:
        with (self._directory / str(pixel)).open("ab") as file:
            pickle.dump(chunk, file)
        self.chunk_counts[pixel] += 1

    def pop_chunks(self, pixel: int) -> list[Any]:
        if not self.chunk_counts[pixel]:
            return []
        path = self._directory / str(pixel)
        with path.open("rb") as file:
            chunks = [pickle.load(file) for _ in range(self.chunk_counts[pixel])]
        path.unlink()
        return chunks


def partition_catalogue(
    spec: InputSpec, directory: Path, nside: int, max_stars: float, on_progress: ProgressCallback
) -> Table:
    """Sort the stars into the map's `directory`, and return the plan, with a row per sightline.

    `nside` and `max_stars` are those of `subdivide_pixels`.
    """
    shutil.rmtree(directory / paths.STARS_DIRECTORY, ignore_errors=True)  # from a killed run
    bucket_directory = directory / paths.STARS_DIRECTORY / "unsorted"
    star_buckets = _PixelBuckets(bucket_directory / "stars")
    gaia_buckets = _PixelBuckets(bucket_directory / "gaia")
    part_nside = min(nside, MIN_NSIDE)
    meta = _distribute_stars(spec, star_buckets, part_nside, on_progress)
    _distribute_gaia(spec.gaia, gaia_buckets, part_nside, on_progress)

    rows, unused, matched_count = [], Counter(meta["unused"]), 0
    custom_bands = select_custom_bands(meta["bands"])
    for part in sorted(star_buckets.chunk_counts):
        chunks = star_buckets.pop_chunks(part)
        stars = read_catalogue(chunks, extra_bands=custom_bands, name=meta["name"])
        if gaia_tables := gaia_buckets.pop_chunks(part):
            stars, new_parallax_count = _attach_gaia(stars, gaia_tables, spec)
            matched_count += new_parallax_count
        unused.update(stars.reason[~stars.usable].tolist())
        meta["bands"] = list(dict.fromkeys([*meta["bands"], *stars.bands]))
        rows += _write_part(stars, directory, part, nside, max_stars)
    shutil.rmtree(bucket_directory)

    if spec.gaia:
        if not matched_count:
            raise HmeadError("No star matches the Gaia table. Does it cover the same sky?")
        meta["notes"].append(f"Gaia: {matched_count:,} of {meta['rows']:,} rows gained a parallax.")
    if sum(unused.values()) == meta["rows"]:
        reasons = "; ".join(f"{count:,}: {reason}" for reason, count in unused.items() if count)
        raise HmeadError(f"None of the {meta['rows']:,} rows can be used ({reasons}).")
    plan = Table(rows=rows, names=["nside", "pixel", "part", "start", "n_rows", "n_stars"])
    plan["l"], plan["b"] = pixel_to_galactic(plan["nside"].data, plan["pixel"].data)
    plan.meta = meta | {"unused": dict(+unused)}
    return plan


def _write_part(
    stars: Catalogue, directory: Path, part: int, min_nside: int, max_stars: float
) -> list[tuple[int, ...]]:
    """Write one coarse pixel's stars in sightline order, and return its rows of the plan."""
    finest_pixels = galactic_to_pixel(stars.l, stars.b, MAX_NSIDE)
    plan_rows: list[tuple[int, ...]] = []
    start, order = 0, []
    for nside, pixel, rows in subdivide_pixels(finest_pixels, stars.usable, min_nside, max_stars):
        if nside < MIN_NSIDE and not stars[rows].is_one_sightline:
            raise HmeadError(
                f"At nside {nside}, a pixel's stars spread too widely to be one sightline. "
                f"Choose an nside of at least {MIN_NSIDE}."
            )
        plan_rows.append((nside, pixel, part, start, len(rows), stars.usable[rows].sum()))
        start += len(rows)
        order.append(rows)
    stars[np.concatenate(order)].save(paths.get_stars_path(directory, part))
    return plan_rows


def _distribute_stars(
    spec: InputSpec, buckets: _PixelBuckets, nside: int, on_progress: ProgressCallback
) -> dict[str, Any]:
    """Append the rows to their pixels' buckets, and return the map's metadata."""
    names: dict[int, str] = {}
    notes: dict[str, None] = {}  # ordered sets
    bands: dict[str, None] = {}
    row_count, no_position_count, simulated = 0, 0, False
    for number, (label, source) in enumerate(spec.sources, 1):
        read_chunk = partial(spec.read_chunk, label)
        for row_offset, stars in read_in_chunks(label, source, read_chunk, spec.check_table):
            names.setdefault(number, stars.name)
            notes |= dict.fromkeys(stars.notes)
            bands |= dict.fromkeys(stars.bands)
            row_count, simulated = row_count + len(stars), simulated or stars.simulated
            ids = Table(stars.ids, copy=False)
            ids["source_file"] = np.full(len(stars), label or f"table {number}")
            ids["source_row"] = row_offset + 1 + np.arange(len(stars))
            stars = replace(stars, ids=ids, notes=())
            for pixel, rows in group_indices(galactic_to_pixel(stars.l, stars.b, nside)):
                if pixel < 0:
                    no_position_count += len(rows)
                else:
                    buckets.append_chunk(pixel, stars[rows])
            on_progress(len(stars))
    name = names[1] or "Map"
    return {
        "name": f"{name} and {len(names) - 1} more" if len(names) > 1 else name,
        "simulated": bool(simulated),
        "bands": list(bands),
        "rows": row_count,
        "unused": {NO_POSITION: no_position_count},
        "notes": list(notes)[:_MAX_NOTES],
    }


def _distribute_gaia(
    sources: LabelledSources, buckets: _PixelBuckets, nside: int, on_progress: ProgressCallback
) -> None:
    """Append each Gaia row to the bucket of every pixel in which its counterpart could lie."""
    for label, source in sources:
        for _, table in read_in_chunks(label, source, Table, require_parallaxes):
            pixels = _find_nearby_pixels(*to_galactic(*find_positions(table)), nside)
            for pixel, flat_indices in group_indices(pixels.ravel()):
                buckets.append_chunk(pixel, table[np.unique(flat_indices // pixels.shape[1])])
            on_progress(len(table))


def _find_nearby_pixels(l: np.ndarray, b: np.ndarray, nside: int) -> np.ndarray:
    """Return the pixels at each position and at four offsets from it, of shape (position, 5)."""
    east, north = _GAIA_MARGIN * np.array([[0, 1, -1, 0, 0], [0, 0, 0, 1, -1]])
    l, b = l[:, None], b[:, None]
    return galactic_to_pixel(l + east / np.cos(np.radians(b)), np.clip(b + north, -90, 90), nside)


def _attach_gaia(stars: Catalogue, tables: list[Table], spec: InputSpec) -> tuple[Catalogue, int]:
    """Return the stars with their parallaxes, and the number that gained one."""
    _, photometry = spec.split_surveys()
    try:
        joined = stars.with_gaia(tables, zero_point=spec.zero_point, photometry=photometry)
    except NoMatchError:  # the pixel barely overlaps one of the tables
        return stars, 0
    count = int((np.isfinite(joined.parallax) & (joined.parallax != stars.parallax)).sum())
    return joined if spec.parallaxes else joined.without_parallaxes(), count
