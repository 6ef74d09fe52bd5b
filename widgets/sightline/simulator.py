"""The controls of a simulated sightline."""

from dataclasses import replace
from typing import Any

import numpy as np
import panel as pn
import param

from hmead.models.coeval import LOG_AGE_RANGE
from hmead.models.grid import REFERENCE_R
from hmead.provenance.catalogue_source import CatalogueSource, simulate_source
from hmead.provenance.url_state import (
    MAX_CLOUDS,
    MAX_DEEPER,
    MAX_MEMBER_COUNT,
    MAX_SCENE_STARS,
    decode_scene,
)
from hmead.settings import Settings
from hmead.simulation import Cloud, Cluster, Scene

from ..common.components import (
    STRETCH,
    STRETCH_SPACED,
    ReentrancyGuard,
    create_button,
    create_checkbox,
    create_collapsible,
    create_hint,
)
from ..common.fields import NumberField
from .cloud_handles import CLOUD_DISTANCE_BOUNDS
from .store import Store
from .view import View

MAX_CLOUD_DEPTH = 5.0  # mag of A6250
_SCENE_PARAMETERS = ("l", "b", "n_stars", "deeper", "spectra", "outliers")
_NEW_CLOUD_DISTANCES = (1000, 3000, 500, 2000, 4000, 1500)  # pc
_CLUSTER_PARAMETERS = ("distance", "log_age", "member_count")
_CLUSTER_FIELD_RADIUS = 0.25  # degrees; the default field is smaller than a typical cluster


class ClusterParameters(param.Parameterized):
    """The editable properties of a scene's first cluster."""

    is_enabled = param.Boolean(False, label="Add a cluster, with proper motions")
    distance = param.Number(
        2000, bounds=(20, 30_000), softbounds=(200, 6000), step=10, label="Cluster at (pc)"
    )
    log_age = param.Number(8.3, bounds=LOG_AGE_RANGE, step=0.05, label="Its log age (yr)")
    member_count = param.Integer(150, bounds=(1, MAX_MEMBER_COUNT), label="Its members")


class CloudParameters(param.Parameterized):
    """The editable properties of one cloud. The hard bounds are those that a link may have."""

    distance = param.Number(
        1000, bounds=(1, 100_000), softbounds=CLOUD_DISTANCE_BOUNDS, step=10, label="Cloud at (pc)"
    )
    depth = param.Number(0.5, bounds=(0, 50), softbounds=(0, MAX_CLOUD_DEPTH), step=0.05)


class Simulator(View):
    """Edits the last simulated scene on screen. Each edit simulates it again."""

    l = param.Number(180.0, bounds=(0, 360), label="l (°)")
    b = param.Number(0.0, bounds=(-90, 90), label="b (°)")
    n_stars = param.Integer(1000, bounds=(1, MAX_SCENE_STARS), label="Stars")
    deeper = param.Number(
        0.0, bounds=(-MAX_DEEPER, MAX_DEEPER), step=0.5, label="Survey deeper by (mag)"
    )
    spectra = param.Number(0.0, bounds=(0, 1), step=0.05, label="Fraction with spectra")
    outliers = param.Number(
        0.0, bounds=(0, 1), softbounds=(0, 0.3), step=0.01, label="Fraction of outliers"
    )
    R = param.Number(REFERENCE_R, bounds=(2, 7), step=0.1, label="R of the clouds")

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.scene, self.seed = Scene(parallax=True), 1
        self._updating = ReentrancyGuard()
        self._clouds: list[CloudParameters] = []
        self._cloud_rows: list[pn.Column] = []
        self.cluster = ClusterParameters()
        self.cluster.param.watch(self._apply_cluster, ["is_enabled", *_CLUSTER_PARAMETERS])
        self._is_rendered = False
        self._read_source()

    def create_controls(self) -> pn.Column:
        """Create the widgets. This alone simulates nothing."""
        guard = self.store.tasks.guard_callback
        narrow: dict[str, Any] = STRETCH_SPACED | {"min_width": 60}
        self._start = create_button("Simulate this field", guard(self.simulate), color="primary")
        self._add = create_button("Add a cloud", guard(self._add_cloud), **narrow)
        self._remove = create_button("Remove", guard(self._remove_cloud), **narrow)
        reseed = create_button("New stars", guard(self._change_seed), **narrow)
        self._cloud_column, self._is_rendered = pn.Column(**STRETCH), True
        self._cluster_column = pn.Column(**STRETCH)
        self._show_scene()
        advanced = ("deeper", "spectra", "outliers", "R")
        return pn.Column(
            self._start,
            *(NumberField(self.param[name]) for name in ("l", "b", "n_stars")),
            self._cloud_column,
            pn.Row(self._add, self._remove, reseed, styles={"gap": "4px"}, **STRETCH),
            create_hint("Drag a cloud's ⊕ in the plot to move or deepen it."),
            create_checkbox(self.cluster.param.is_enabled),
            self._cluster_column,
            create_collapsible(
                "Survey depth, spectra, outliers and R",
                lambda: [NumberField(self.param[name], slider=True) for name in advanced],
            ),
            **STRETCH,
        )

    def simulate(self, settings: Settings | None = None, **changes: Any) -> None:
        """Observe the scene with these changes. A new direction counts as a new field."""
        self.scene = scene = replace(self.scene, limits=None, **changes)
        store, seed, shown = self.store, self.seed, self.store.source.scene
        is_same_field = shown is not None and (shown.l % 360, shown.b) == (scene.l % 360, scene.b)

        def show_source(source: CatalogueSource) -> None:
            if is_same_field and settings is None:
                store.revise_source(source)
            else:
                store.open_source(source, settings)

        self._show_scene()
        store.start_activity("Simulating", lambda _: simulate_source(scene, seed), show_source)

    def move_clouds(self, positions: list[tuple[float, float]]) -> None:
        """Give each cloud a new (distance in pc, depth in mag), rounded and within bounds."""
        clouds = [
            replace(
                cloud,
                distance=round(np.clip(distance, *CLOUD_DISTANCE_BOUNDS), -1),
                depth=round(np.clip(depth, 0, MAX_CLOUD_DEPTH), 2),
            )
            for cloud, (distance, depth) in zip(self.scene.clouds, positions, strict=False)
        ]
        self.simulate(clouds=clouds)

    @param.depends("store.source", "store.error_message", watch=True)
    def _read_source(self) -> None:
        """Show the scene on screen, which differs from the controls if a simulation failed."""
        source = self.store.source
        if source.scene is not None and not self.store.activity:
            self.scene = source.scene
            self.seed = decode_scene(source.query["scene"])[1] if "scene" in source.query else 1
        self._show_scene()

    @param.depends(*_SCENE_PARAMETERS, watch=True)
    def _apply_scene_parameters(self) -> None:
        if not self._updating:
            self.simulate(**{name: getattr(self, name) for name in _SCENE_PARAMETERS})

    @param.depends("R", watch=True)
    def _apply_reddening_law(self) -> None:
        if not self._updating:
            self.simulate(clouds=[replace(cloud, R=self.R) for cloud in self.scene.clouds])

    def _apply_cloud_parameters(self, *_: object) -> None:
        if not self._updating:
            pairs = zip(self.scene.clouds, self._clouds, strict=False)
            self.simulate(clouds=[replace(c, distance=p.distance, depth=p.depth) for c, p in pairs])

    def _apply_cluster(self, *_: object) -> None:
        if self._updating:
            return
        if not self.cluster.is_enabled:
            self.simulate(clusters=(), proper_motion=False, radius=Scene.radius)
            return
        values = {name: getattr(self.cluster, name) for name in _CLUSTER_PARAMETERS}
        if clusters := self.scene.clusters:
            self.simulate(clusters=[replace(clusters[0], **values), *clusters[1:]])
        else:
            radius = max(self.scene.radius, _CLUSTER_FIELD_RADIUS)
            self.simulate(clusters=[Cluster(**values)], proper_motion=True, radius=radius)

    def _change_seed(self) -> None:
        self.seed += 1
        self.simulate()

    def _add_cloud(self) -> None:
        def compute_clearance(distance: float) -> float:
            return min((abs(np.log(distance / c.distance)) for c in self.scene.clouds), default=0)

        distance = max(_NEW_CLOUD_DISTANCES, key=compute_clearance)
        self.simulate(clouds=[*self.scene.clouds, Cloud(distance, 0.5, R=self.R)])

    def _remove_cloud(self) -> None:
        self.simulate(clouds=self.scene.clouds[:-1])

    def _create_cloud_row(self) -> None:
        cloud = CloudParameters()
        cloud.param.watch(self._apply_cloud_parameters, ["distance", "depth"])
        distance, depth = (
            NumberField(cloud.param[name], slider=True) for name in ("distance", "depth")
        )
        depth.link_quantity(self.store.param.quantity, "Its {} (mag)")
        self._clouds.append(cloud)
        self._cloud_rows.append(pn.Column(distance, depth, **STRETCH))

    def _show_scene(self) -> None:
        if not self._is_rendered:
            return
        scene, count = self.scene, len(self.scene.clouds)
        with self._updating:
            values = {name: getattr(scene, name) for name in _SCENE_PARAMETERS}
            self.param.update(values, l=scene.l % 360, R=scene.clouds[0].R if count else self.R)
            while len(self._clouds) < count:
                self._create_cloud_row()
            for parameters, cloud in zip(self._clouds, scene.clouds, strict=False):
                parameters.param.update(distance=max(cloud.distance, 1), depth=cloud.depth)
            values = {n: getattr(c, n) for c in scene.clusters[:1] for n in _CLUSTER_PARAMETERS}
            self.cluster.param.update(values, is_enabled=bool(scene.clusters))
        if scene.clusters and not self._cluster_column.objects:
            self._cluster_column.objects = [
                NumberField(self.cluster.param[name], slider=name != "member_count")
                for name in _CLUSTER_PARAMETERS
            ]
        self._cluster_column.visible = bool(scene.clusters)
        if len(self._cloud_column) != count:
            self._cloud_column.objects = self._cloud_rows[:count]
        self._add.disabled, self._remove.disabled = count >= MAX_CLOUDS, count == 0
        self._start.visible = self.store.source.scene is None
