"""Catalogues together with the Python expression, and the URL query, that reproduce them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from astropy.table import QTable

from hmead.catalogue import Catalogue, read_catalogue
from hmead.provenance.url_state import encode_json, get_scene_fields
from hmead.samples import load_sample, samples
from hmead.simulation import Scene
lazy from hmead.catalogue.archives import fetch_catalogue

InputFile = Path | tuple[str, bytes]  # a local file, or the name and content of an upload
MAX_UPLOAD_MB = 200
MAX_UPLOAD_BYTES = MAX_UPLOAD_MB * 1_000_000


@dataclass(frozen=True, eq=False)
class CatalogueSource:
    """A catalogue and its origin."""

    catalogue: Catalogue
    code: str  # a Python expression that evaluates to the catalogue
    query: Mapping[str, str] = field(default_factory=dict)  # empty if no URL can identify it
    scene: Scene | None = None  # of a simulated catalogue
    true_stars: QTable | None = None  # the simulation's true parameters, a row per star


def get_file_name(file: InputFile) -> str:
    """Return the name of a file, without its directory."""
    return file.name if isinstance(file, Path) else file[0]


@cache
def load_sample_source(name: str) -> CatalogueSource:
    """Load the sample `name`. The result is shared between callers."""
    catalogue = load_sample(name)
    return CatalogueSource(
        catalogue, f"hmead.load_sample({name!r})", {"sample": name}, samples()[name].scene
    )


def simulate_source(scene: Scene, seed: int = 1) -> CatalogueSource:
    """Simulate a catalogue of `scene`."""
    catalogue, truth = scene.observe(seed)
    values = get_scene_fields(scene, seed)
    keywords = format_keywords({name: values[name] for name in values if name != "clusters"})
    if scene.clusters:
        keywords += f", clusters=[{', '.join(f'hmead.{cluster!r}' for cluster in scene.clusters)}]"
    code = f"hmead.simulate({keywords}).catalogue"
    return CatalogueSource(catalogue, code, {"scene": encode_json(values)}, scene, truth.stars)


def read_source(files: Sequence[InputFile], **options: Any) -> CatalogueSource:
    """Read `files` as one catalogue. `options` are those of `read_catalogue`."""
    options = {name: value for name, value in options.items() if not _is_unset(value)}
    limit: dict[str, Any] = {} if isinstance(files[0], Path) else {"max_bytes": MAX_UPLOAD_BYTES}
    catalogue = read_catalogue(list(files), **options, **limit)
    arguments = ", ".join(
        filter(None, [repr(list(map(get_file_name, files))), format_keywords(options)])
    )
    return CatalogueSource(catalogue, f"hmead.read_catalogue({arguments})")


def fetch_source(target: str, radius: float, surveys: list[str], **options: Any) -> CatalogueSource:
    """Fetch a cone of `radius` arcmin. `options` are `cancel` and `progress`."""
    catalogue = fetch_catalogue(target, radius, surveys, **options)
    return CatalogueSource(catalogue, f"hmead.fetch_catalogue({target!r}, {radius!r}, {surveys!r})")


def attach_gaia_file(source: CatalogueSource, file: InputFile) -> CatalogueSource:
    """Return a copy of `source` with parallaxes from the Gaia table in `file`."""
    catalogue = source.catalogue.with_gaia(file, max_bytes=MAX_UPLOAD_BYTES)
    code = f"{source.code}.with_gaia({get_file_name(file)!r})"
    return replace(source, catalogue=catalogue, code=code, query={})


def list_data_directory(directory: Path) -> dict[str, list[Path]]:
    """Return the fields in `directory` by label: each file, and the files of each subdirectory.

    Hidden files, and symbolic links that point outside `directory`, are excluded.
    """

    def list_children(parent: Path) -> list[Path]:
        paths = sorted(parent.glob("[!.]*"))
        return [path for path in paths if path.resolve().is_relative_to(directory.resolve())]

    fields, top_level_files = {}, []
    for path in list_children(directory):
        if path.is_file():
            fields[path.name] = [path]
            top_level_files.append(path)
        elif files := [child for child in list_children(path) if child.is_file()]:
            fields[f"{path.name}/"] = files
    has_one_format = len({path.suffix for path in top_level_files}) == 1
    if has_one_format and len(fields) == len(top_level_files) > 1:
        fields["All these files, as one field"] = top_level_files
    return fields


def format_keywords(values: Mapping[str, Any]) -> str:
    """Format `values` as the keyword arguments of a Python call."""
    return ", ".join(f"{name}={value!r}" for name, value in values.items())


def _is_unset(value: object) -> bool:
    return value is None or (isinstance(value, str | Sequence | Mapping) and not value)
