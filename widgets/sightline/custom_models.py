"""Controls for the visitor's own filter curves and PARSEC tables."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import panel as pn

from hmead.errors import HmeadError
from hmead.models import Filter, Models

from ..common.components import (
    STRETCH,
    STRETCH_SPACED,
    create_button,
    create_heading,
    create_hint,
    create_html,
)
from ..common.file_transfer import DropZone, UploadedFile
from .store import Store
from .view import View, redraw_on

type NamedPaths = dict[Path, str]  # each temporary file, with the name that it was uploaded under

_GZIP_SIGNATURE = b"\x1f\x8b"


@dataclass(frozen=True)
class CustomModelSpec:
    """The uploads from which a `Models` was built."""

    filters: dict[str, tuple[Filter, str]] = field(default_factory=dict)  # each with its Python
    isochrones: NamedPaths = field(default_factory=dict)
    directory: TemporaryDirectory | None = None  # holds the isochrones while this spec is alive
    code: str = ""  # a Python expression for the Models


def get_model_spec(store: Store, models: Models) -> CustomModelSpec:
    """Return the spec of `models`, which is empty for the built-in ones."""
    is_custom = models.filters or models.isochrones
    return store.custom_models.get(models, CustomModelSpec()) if is_custom else CustomModelSpec()


class CustomModelControls(View):
    """Drop zones for a filter curve and for isochrones."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        narrow = STRETCH_SPACED | {"min_width": 60}
        self.band_name = pn.widgets.TextInput(label="Band name", value="my_band", **STRETCH_SPACED)
        self._system = pn.widgets.Select(label="System", options=["AB", "Vega"], **narrow)
        self._unit = pn.widgets.Select(label="Unit", options=["Angstrom", "nm", "um"], **narrow)
        self._filter_zone = DropZone(self.add_filter, "filter")
        self._isochrone_zone = DropZone(self.set_isochrones, "isochrones", multiple=True)
        self._summary = create_html()
        self.layout = pn.Column(
            create_heading("Filter curve"),
            create_hint(
                "Two columns: wavelength and transmission. Then map a column to it under Upload. "
                "A name like iphas_ha replaces that band."
            ),
            self.band_name,
            pn.Row(self._system, pn.Spacer(width=8), self._unit, **STRETCH),
            self._filter_zone,
            create_heading("PARSEC tables"),
            create_hint("As the CMD service writes them, with Av = 0."),
            self._isochrone_zone,
            self._summary,
            create_button(
                "Use the built-in models", store.tasks.guard_callback(self._reset_models)
            ),
            **STRETCH,
        )
        self._draw_summary()

    def add_filter(self, files: list[UploadedFile]) -> None:
        """Add a band with this transmission curve to the models."""
        self._filter_zone.clear_files()
        name, system, unit = str(self.band_name.value).strip(), self._system.value, self._unit.value
        code = f"hmead.Filter({name!r}, {files[0][0]!r}, {system!r}, unit={unit!r})"

        def update_spec(spec: CustomModelSpec, paths: NamedPaths, _: Any) -> CustomModelSpec:
            band = Filter(name, next(iter(paths)), system, unit=unit)
            return replace(spec, filters=spec.filters | {name: (band, code)})

        self._build_models(files, update_spec)

    def set_isochrones(self, files: list[UploadedFile]) -> None:
        """Replace the stellar grid by these PARSEC tables."""
        self._build_models(
            files,
            lambda spec, paths, directory: replace(spec, isochrones=paths, directory=directory),
        )

    def _build_models(
        self, files: list[UploadedFile], update_spec: Callable[..., CustomModelSpec]
    ) -> None:
        previous = get_model_spec(self.store, self.store.settings.models)
        bands = self.store.source.catalogue.bands

        def build_models(_: object) -> tuple[Models, CustomModelSpec]:
            directory = TemporaryDirectory(prefix="hmead-")
            paths = _write_files(files, Path(directory.name).resolve())
            try:
                spec = update_spec(previous, paths, directory)
                models = Models([band for band, _ in spec.filters.values()], list(spec.isochrones))
                models.grid([band for band in bands if models.has_band(band)])
            except HmeadError as error:
                message = str(error)
                for path, name in (previous.isochrones | paths).items():
                    message = message.replace(str(path), name)
                raise HmeadError(message) from None
            filters = ", ".join(code for _, code in spec.filters.values())
            code = f"hmead.Models([{filters}], {list(spec.isochrones.values())!r})"
            return models, replace(spec, code=code)

        self.store.start_activity("Building the stellar models", build_models, self._use_models)

    def _use_models(self, result: tuple[Models, CustomModelSpec]) -> None:
        store, (models, spec) = self.store, result
        in_history = {record.requested_settings.models for record in store.history}
        retained = {key: value for key, value in store.custom_models.items() if key in in_history}
        store.custom_models = retained | {models: spec}
        store.set_settings(replace(store.settings, models=models))

    def _reset_models(self) -> None:
        self._isochrone_zone.clear_files()
        self.store.set_settings(replace(self.store.settings, models=Models()))

    @redraw_on("settings")
    def _draw_summary(self) -> None:
        models = self.store.settings.models
        uploaded_names = get_model_spec(self.store, models).isochrones
        tables = [uploaded_names.get(path, path.name) for path in models.isochrones]
        names = ", ".join([*(band.name for band in models.filters), *tables])
        self._summary.object = f"<b>In use:</b> {escape(names)}" if names else ""


def _write_files(files: list[UploadedFile], directory: Path) -> NamedPaths:
    """Write uploads under generated names, never the visitor's."""
    paths = {}
    for index, (name, content) in enumerate(files):
        suffix = ".gz" if content.startswith(_GZIP_SIGNATURE) else ""
        (path := directory / f"{index}.upload{suffix}").write_bytes(content)
        paths[path] = name
    return paths
