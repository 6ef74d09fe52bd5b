"""Images of a map: the sky at one distance, and the Galactic plane face-on. Angles in degrees."""

from typing import NamedTuple

import astropy.units as u
import numpy as np

from hmead.maps.dust_map import DustMap
from hmead.maps.pixels import pixel_to_galactic

Box = tuple[float, float, float, float]  # left, right, bottom, top
SLAB_FACTOR = 1.15  # the density at distance d is the mean from d / SLAB_FACTOR to d * SLAB_FACTOR
_FACE_ON_SLAB_FACTOR = 1.03
_SKY_IMAGE_PIXELS = 200_000
_FACE_ON_WIDTH, _FACE_ON_HEIGHT = 480, 300  # pixels
_MAX_SAMPLED_SIGHTLINES = 2000
_LATITUDE_COUNT, _LONGITUDE_COUNT, _RADIUS_COUNT = 16, 720, 240  # of the face-on polar grid


class FaceOnProjection(NamedTuple):
    """The dust density over the Galactic plane, with the Sun at the origin."""

    density: np.ndarray  # (y, x) mag per kpc; NaN where no sightline is reliable
    box: Box  # kpc
    longitude: float  # of the x axis; that of the y axis is 90° greater
    radius: float  # kpc

    @property
    def labels(self) -> list[str]:
        """The labels of the x and y axes."""
        return [f"Toward l = {(self.longitude + offset) % 360:g}° (kpc)" for offset in (0, 90)]

    def to_cartesian(
        self, l: float | np.ndarray, radius: float | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return x and y, in the unit of `radius`."""
        angle = np.radians(l - self.longitude)
        return radius * np.cos(angle), radius * np.sin(angle)


def compute_footprint(dust: DustMap) -> Box:
    """Return the map's range in l and b. The range in l is contiguous, so may start below 0."""
    nside, pixel = (np.asarray(dust.sightlines[name])[:, None] for name in ("nside", "pixel"))
    l, b = pixel_to_galactic(nside, pixel, np.array([0.0, 0, 1, 1]), np.array([0.0, 1, 0, 1]))
    l = np.unique(l)
    gaps = np.diff(l, append=l[0] + 360)
    l_max, l_min = l[gaps.argmax()], l[(gaps.argmax() + 1) % len(l)]
    if gaps.max() < 2:
        l_min, l_max = -180, 180
    elif l_min > l_max:
        l_min -= 360
    return float(l_min), float(l_max), float(b.min()), float(b.max())


def compute_reliable_distance(dust: DustMap) -> u.Quantity:
    """Return the 90th percentile of the far ends of the sightlines' reliable ranges."""
    far = dust.sightlines["far"]
    return np.quantile(far[far > 0], 0.9) if (far > 0).any() else dust.distance[-1]


def choose_sample_grid(dust: DustMap) -> tuple[np.ndarray, u.Quantity]:
    """Return a column of sightline indices and a row of distances that represent the map."""
    indices = np.arange(0, len(dust), len(dust) // _MAX_SAMPLED_SIGHTLINES + 1)
    return indices[:, None], compute_reliable_distance(dust) * np.linspace(0.02, 1, 50)


def compute_dust_extent(dust: DustMap) -> u.Quantity:
    """Return the distance that encloses 90% of the dust within `compute_reliable_distance`."""
    indices, distances = choose_sample_grid(dust)
    total = np.nansum(dust.query_sightlines(indices, distances).value, 0)
    return distances[np.argmax(total >= 0.9 * total[-1])] if total[-1] > 0 else distances[-1]


def compute_sky_indices(dust: DustMap, box: Box) -> np.ndarray:
    """Return the sightline index, or -1, of each pixel of a (b, l) image of `box`."""
    aspect = (box[1] - box[0]) / (box[3] - box[2])
    width, height = (
        int(np.clip(np.sqrt(_SKY_IMAGE_PIXELS * ratio), 30, 1600)) for ratio in (aspect, 1 / aspect)
    )
    l, b = np.meshgrid(_make_centres(*box[:2], width), _make_centres(*box[2:], height))
    return dust.find_sightline(l, b)


def compute_dust_density(
    dust: DustMap, index: np.ndarray, distance: u.Quantity, slab_factor: float = SLAB_FACTOR
) -> np.ndarray:
    """Return dA/dd in mag per kpc around `distance`, along the sightlines `index`."""
    front, back = (
        dust.query_sightlines(index, distance * factor).value
        for factor in (1 / slab_factor, slab_factor)
    )
    thickness = distance * (slab_factor - 1 / slab_factor)
    return ((back - front) / thickness).to_value(u.mag / u.kpc)


def render_sky_image(values: np.ndarray, reliable: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return an image of each sightline's value, hatched with NaN where it is not `reliable`.

    `indices` is the result of `compute_sky_indices`.
    """
    stripes = np.indices(indices.shape).sum(0) % 9 < 3
    blank = (indices < 0) | (stripes & ~reliable[indices])
    return np.where(blank, np.nan, values[indices]).astype(np.float32)


def project_face_on(
    dust: DustMap,
    latitudes: tuple[float, float] | None = None,
    max_distance: u.Quantity | None = None,
) -> FaceOnProjection:
    """Average the dust density over a range of latitude, by default the map's."""
    l_min, l_max, b_min, b_max = compute_footprint(dust)
    extent = compute_dust_extent(dust) if max_distance is None else max_distance
    max_radius = float(extent.to_value(u.kpc))
    l = _make_centres(l_min, l_max, _LONGITUDE_COUNT)
    polar_density = _average_over_latitude(dust, l, latitudes or (b_min, b_max), max_radius)

    longitude = round((l_min + l_max) / 2) % 360 if l_max - l_min < 90 else 0
    angle = np.radians(l - longitude)
    x, y = np.r_[0, max_radius * np.cos(angle)], np.r_[0, max_radius * np.sin(angle)]
    box = float(x.min()), float(x.max()), float(y.min()), float(y.max())
    x, y = np.meshgrid(
        _make_centres(*box[:2], _FACE_ON_WIDTH), _make_centres(*box[2:], _FACE_ON_HEIGHT)
    )
    l_offset = (np.degrees(np.arctan2(y, x)) + longitude - l_min) % 360
    # Pixels outside the polar grid index its padding.
    l_index = np.minimum(l_offset / (l_max - l_min) * _LONGITUDE_COUNT, _LONGITUDE_COUNT)
    radius_index = np.minimum(np.hypot(x, y) / max_radius * _RADIUS_COUNT, _RADIUS_COUNT)
    padded = np.pad(polar_density, (0, 1), constant_values=np.nan)
    image = padded[l_index.astype(int), radius_index.astype(int)]
    return FaceOnProjection(image.astype(np.float32), box, longitude, max_radius)


def compute_colour_limit(values: np.ndarray) -> float:
    """Return an upper limit for a colour scale that is robust to a few outliers."""
    finite = values[np.isfinite(values)]
    return max(float(np.quantile(finite, 0.995)), 0.01) if len(finite) else 1.0


def _average_over_latitude(
    dust: DustMap, l: np.ndarray, latitudes: tuple[float, float], max_radius: float
) -> np.ndarray:
    """Return the mean density of the reliable sightlines, of shape (longitude, radius)."""
    radius = _make_centres(0, max_radius, _RADIUS_COUNT)
    total, count = np.zeros((2, len(l), _RADIUS_COUNT))
    for b in _make_centres(*latitudes, _LATITUDE_COUNT):
        index, inverse = np.unique(dust.find_sightline(l, np.full_like(l, b)), return_inverse=True)
        distance = radius / np.cos(np.radians(b)) * u.kpc
        reliable = dust.query_sightlines(index[:, None], distance).reliable
        density = compute_dust_density(dust, index[:, None], distance, _FACE_ON_SLAB_FACTOR)
        total += np.where(reliable, density, 0)[inverse]
        count += reliable[inverse]
    return total / np.where(count, count, np.nan)


def _make_centres(low: float, high: float, count: int) -> np.ndarray:
    return low + (high - low) * (np.arange(count) + 0.5) / count
