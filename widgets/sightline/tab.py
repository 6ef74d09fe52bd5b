"""The Sightline tab."""

from collections.abc import Mapping
from functools import partial
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

import panel as pn
import param

from hmead.catalogue import Catalogue
from hmead.errors import HmeadError
from hmead.provenance.catalogue_source import CatalogueSource, load_sample_source
from hmead.provenance.url_state import decode_scene, decode_settings, encode_query
from hmead.results.fit import Fit

from ..common.components import TabSwitcher, create_flex_column, create_flex_row, create_html
from ..common.formatting import format_notice, format_title
from ..common.plots import to_kpc
from ..common.session_tasks import is_served, load_extensions
from ..common.sidebar import create_sidebar_layout
from ..common.style import CARD_STYLES
from .compare import CompareView, HistoryView
from .controls import SettingsControls
from .diagnostics import CatalogueView, ChainsView, ChecksView, GalaxyView
from .diagrams import DiagramsView
from .exports import ExportView
from .file_sources import decode_read_options
from .frames import create_fit_frame
from .measurements import MeasurementsView
from .picker import SourcePicker
from .points import StarPoints
from .profile_plot import ProfilePlot
from .runner import Runner
from .saved_fits import load_opening_record, open_saved_fit
from .sky_map import SkyMapView
from .star_card import StarCard
from .star_table import StarTable
from .store import Store, create_required_parameter
from .targets import TargetsView
from .toolbar import Toolbar
from .uploads import Uploads


class SightlineTab(pn.viewable.Viewer):
    """Choose stars, fit them and explore the posterior.

    Parameters
    ----------
    stars : Catalogue or Fit, optional
        What to open, in place of the precomputed fit of the first sample.
    data_folder : path, optional
        A directory whose files are added to the list of sightlines.

    Attributes
    ----------
    cancels_run_on_exit : bool
        Whether a run is cancelled when its server session ends.

    Examples
    --------
    >>> tab = SightlineTab(hmead.load_sample("simulated_l135"))  # doctest: +SKIP
    >>> tab.run()  # doctest: +SKIP
    >>> tab.fit.clouds  # doctest: +SKIP
    """

    store: Store = create_required_parameter(Store)

    def __init__(
        self,
        stars: Catalogue | Fit | None = None,
        data_folder: str | PathLike[str] | None = None,
        **params: Any,
    ) -> None:
        load_extensions()
        data_directory = Path(data_folder).expanduser() if data_folder else None
        if data_directory and not data_directory.is_dir():
            raise HmeadError(f"data_folder must be a directory, not {str(data_folder)!r}.")
        opening = load_opening_record()
        store = Store(opening.source)
        if stars is None:
            store.history = [opening]
            store.open_record(opening)
        super().__init__(store=store, **params)
        self.cancels_run_on_exit = True
        self.runner, self.uploads = Runner(store), Uploads(store, data_directory)
        self.picker = SourcePicker(store, self.uploads, data_directory, self.run)
        self.controls = SettingsControls(store, self.picker.simulate)
        self.points = StarPoints(store)
        self.profile_plot = ProfilePlot(
            store, self.points, self.picker.simulator.move_clouds, self.runner.acknowledge_frame
        )
        self.star_card = StarCard(store)
        factories: dict[str, Any] = {
            "Diagrams": partial(DiagramsView, store, self.points),
            "Stars": partial(StarTable, store),
            "Clouds and distances": partial(MeasurementsView, store),
            "Sky map": partial(SkyMapView, store),
            "Targets": partial(TargetsView, store),
            "History": partial(HistoryView, store),
            "Compare": partial(CompareView, store),
            "Chains": partial(ChainsView, store),
            "Checks": partial(ChecksView, store),
            "Galaxy": partial(GalaxyView, store),
            "Catalogue": partial(CatalogueView, store),
            "Save and share": partial(ExportView, store),
        }
        self.views = TabSwitcher(factories, deferred=True)
        self.views.body.param.update(min_height=340, margin=(8, 0, 0, 0))
        store.tasks.defer_until_loaded("views", self.views.show_page)
        store.tasks.root = self._layout = self._create_layout()
        on_mode_change = store.tasks.guard_callback(self._enable_cloud_handles)
        self.picker.modes.buttons.param.watch(on_mode_change, "value")
        if is_served():
            pn.state.on_session_destroyed(lambda _: self._end_session())
        self._draw_summary()
        if stars is not None:
            self.open(stars)

    def __panel__(self) -> pn.Row:
        return self._layout

    @property
    def fit(self) -> Fit | None:
        """The finished fit on screen, or None if there is none or it is a preview."""
        return self.store.fit

    def open(self, stars: Catalogue | Fit) -> None:
        """Show a catalogue, ready to run, or a finished fit."""
        if isinstance(stars, Fit):
            open_saved_fit(self.store, create_fit_frame(stars))
        elif isinstance(stars, Catalogue):
            self.store.open_source(CatalogueSource(stars, "your_catalogue"))
        else:
            raise HmeadError(f"stars must be a Catalogue or a Fit, not {type(stars).__name__}.")

    def run(self) -> None:
        """Press Run. In a script, with no event loop, this returns when the fit has finished."""
        self.store.tasks.cancel_task("lesson")
        self.runner.request_run()

    def get_state(self) -> dict[str, Any]:
        """Return the values that `restore_state` needs. They refer to no widget."""
        mode, view = self.picker.modes.buttons.value, self.views.buttons.value
        return {"store": self.store.get_state(), "mode": mode, "view": view}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Return to a state from `get_state`, and resume drawing its run if it has one."""
        self.uploads.reset_form()
        self.store.restore_state(state["store"])
        self.picker.modes.show_page(state["mode"])
        self.views.select_page(state["view"])

    def get_query(self) -> dict[str, str]:
        """Return the URL query of the catalogue and the settings in the controls."""
        return encode_query(self.store.source.query, self.store.settings)

    def apply_query(self, query: Mapping[str, str]) -> None:
        """Open the catalogue and the settings that a URL query describes."""
        store, settings = self.store, decode_settings(query)
        named = {key: query[key] for key in ("sample", "scene", "file", "read") if key in query}
        store.settings = settings.override(models=store.settings.models)
        if not named or named == store.source.query:
            store.open_source(store.source, store.settings)
        elif "scene" in named:
            simulator = self.picker.simulator
            simulator.scene, simulator.seed = decode_scene(named["scene"])
            self.picker.simulate(settings=store.settings)
        elif "file" in named:
            options = decode_read_options(named.get("read", "{}"))
            self.uploads.open_listed_file(named["file"], store.settings, options)
        elif "sample" in named:
            store.open_source(load_sample_source(named["sample"][:60]), store.settings)

    def _create_layout(self) -> pn.Row:
        self._title, self._warnings, self._notes = (create_html(margin=0) for _ in range(3))
        plot = create_flex_column(self._title, self.profile_plot, basis=520, grow=5)
        card_styles = CARD_STYLES | {"height": "auto", "align-self": "stretch"}
        card = create_flex_column(self.star_card, basis=310, styles=card_styles)
        views = [
            Toolbar(self.runner, self.uploads, self.run),
            self._warnings,
            self.uploads.form,
            create_flex_row(plot, card, gap="8px 12px", margin=(0, 0, 6, 0)),
            self._notes,
            self.views.buttons,
            self.views.body,
        ]
        return create_sidebar_layout([self.picker, self.controls], views)

    def _end_session(self) -> None:
        if self.cancels_run_on_exit and self.store.active_run:
            self.store.active_run.run.cancel()

    @param.depends("store.source", watch=True)
    def _enable_cloud_handles(self) -> None:
        is_simulating = self.picker.modes.buttons.value == "Simulate"
        self.profile_plot.cloud_handles.set_enabled(is_simulating and bool(self.store.source.scene))

    @param.depends("store.source", watch=True)
    def _show_catalogue_report(self) -> None:
        source = self.store.source
        if source.scene is None and "sample" not in source.query and self.fit is None:
            self.views.select_page("Catalogue")

    @param.depends("store.source", "store.record", watch=True)
    def _draw_summary(self) -> None:
        catalogue, fit = self.store.source.catalogue, self.fit
        subtitle = f"{catalogue.usable.sum():,} stars"
        if fit and (used_count := fit.stars["used"].sum()) < len(catalogue):
            subtitle = f"{used_count:,} of {len(catalogue):,} rows"
        if fit and fit.converged and fit.reliable_range is not None:
            subtitle += ", reliable from {:.2g} to {:.3g} kpc".format(*to_kpc(fit.reliable_range))
        needs_tag = catalogue.simulated and "simulated" not in catalogue.name.lower()
        self._title.object = format_title(
            catalogue.name, subtitle, "simulated" if needs_tag else ""
        )
        if fit or not self.store.active_run:  # or the plot would jump during each live update
            self._warnings.object = "".join(map(format_notice, fit.warnings if fit else ()))
            notes = map(_replace_method_names, fit.notes if fit else ())
            self._notes.object = "".join(f"<small>Note: {escape(note)}</small>" for note in notes)


def _replace_method_names(note: str) -> str:
    """Replace the methods of `Fit` that a note names by the corresponding views."""
    return note.replace("plot_sky", "Sky map").replace("deredden_targets", "Targets")
