"""Settings and simulated scenes as the query of a URL."""

import json
from collections.abc import Mapping
from dataclasses import asdict, astuple
from typing import Any

from hmead.errors import HmeadError
from hmead.settings import Settings, parse_setting
from hmead.simulation import Cluster, Scene
from hmead.utils.fields import validate_number

# Limits on a simulation that a URL can request of the server.
MAX_SCENE_STARS = 100_000
MAX_CLOUDS = 6
MAX_CLUSTERS = 3
MAX_MEMBER_COUNT = 5000
MAX_DEEPER = 4.0  # mag
_MAX_RADIUS = 5.0  # degrees
_MAX_CLOUD_VALUES = {"distance": 1e5, "depth": 50, "thickness": 1e4}  # pc, mag, pc
_MAX_SEED = 2**31 - 1
_SCENE_FIELDS = (
    "l",
    "b",
    "surveys",
    "n_stars",
    "clouds",
    "deeper",
    "parallax",
    "outliers",
    "spectra",
)
_OPTIONAL_FIELDS = ("proper_motion", "radius")  # omitted from a URL if they are the default


def encode_query(source: Mapping[str, str], settings: Settings) -> dict[str, str]:
    """Return the query items of `source`, and one for each setting that is not the default."""
    changes = {name: encode_json(value) for name, value in settings.get_changes().items()}
    return {**source, **changes}


def decode_settings(query: Mapping[str, str]) -> Settings:
    """Return the settings in a query, ignoring its other keys."""
    names = query.keys() & Settings().as_dict().keys()
    return Settings().override(**{name: parse_setting(name, query[name]) for name in names})


def get_scene_fields(scene: Scene, seed: int) -> dict[str, Any]:
    """Return the fields of `scene` that a URL can carry, and `seed`, as plain values."""
    values = {name: getattr(scene, name) for name in _SCENE_FIELDS}
    for name in _OPTIONAL_FIELDS:
        if getattr(scene, name) != getattr(Scene, name):
            values[name] = getattr(scene, name)
    if scene.clusters:
        values["clusters"] = [asdict(cluster) for cluster in scene.clusters]
    return values | {"clouds": [astuple(cloud) for cloud in scene.clouds], "seed": seed}


def decode_scene(text: str) -> tuple[Scene, int]:
    """Return the scene and seed from `get_scene_fields` as JSON, if it is within the limits."""
    try:
        values = json.loads(text)
        seed = validate_number("seed", values.get("seed", 1), 0, _MAX_SEED, integer=True)
        names = values.keys() & {*_SCENE_FIELDS, *_OPTIONAL_FIELDS}
        clusters = [Cluster(**keywords) for keywords in values.get("clusters", ())]
        scene = Scene(clusters=clusters, **{name: values[name] for name in names})
        _check_limits(scene)
    except HmeadError as error:
        raise HmeadError(f"The link's simulation is invalid: {error}") from None
    except AttributeError, TypeError, ValueError, OverflowError, RecursionError:
        raise HmeadError(f"The link's simulation is malformed: {text[:40]!r}.") from None
    return scene, seed


def encode_json(value: object) -> str:
    """Return `value` as JSON without spaces."""
    return json.dumps(value, separators=(",", ":"))


def _check_limits(scene: Scene) -> None:
    validate_number("n_stars", scene.n_stars, 1, MAX_SCENE_STARS)
    validate_number("deeper", scene.deeper, -MAX_DEEPER, MAX_DEEPER)
    validate_number("The number of clouds", len(scene.clouds), 0, MAX_CLOUDS)
    validate_number("The number of clusters", len(scene.clusters), 0, MAX_CLUSTERS)
    validate_number("radius", scene.radius, 0, _MAX_RADIUS)
    for cluster in scene.clusters:
        validate_number("Cluster.member_count", cluster.member_count, 1, MAX_MEMBER_COUNT)
    for cloud in scene.clouds:
        for name, maximum in _MAX_CLOUD_VALUES.items():
            validate_number(f"Cloud.{name}", getattr(cloud, name), 0, maximum)
