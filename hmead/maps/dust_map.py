"""The result of a map, and its queries."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import astropy.units as u
import numpy as np
from astropy.coordinates import BaseCoordinateFrame, SkyCoord
from astropy.table import QTable, Row
from numpy.typing import ArrayLike

from hmead.catalogue import Catalogue, read_catalogue
from hmead.catalogue.column_mapping import Columns
from hmead.errors import HmeadError
from hmead.extinction.estimate import Estimate
from hmead.extinction.quantities import ExtinctionQuantity, parse_quantity
from hmead.maps import paths
from hmead.maps.pixels import galactic_to_pixel, pixel_to_galactic
from hmead.models import Models
from hmead.parallel.scheduler import map_row_chunks
from hmead.surveys import is_builtin_band
from hmead.utils.coordinates import format_galactic, to_galactic, to_unit_vectors
from hmead.utils.fields import make_value_error, validate_number
from hmead.utils.interpolation import locate_distances
from hmead.utils.text import join_printable_lines
from hmead.utils.units import to_parsecs
lazy from hmead.catalogue.targets import read_targets
lazy from hmead.extinction.dereddening import deredden_targets
lazy from hmead.extinction.marginalisation import LocalProfiles
lazy from hmead.maps import interpolation
lazy from hmead.maps.healpix_export import save_healpix
lazy from hmead.maps.plots import plot_map
lazy from hmead.maps.storage import save_map
lazy from hmead.results.storage import load

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hmead.results.fit import Fit

PROFILE_COLUMNS = ("A", "A_err", "A_low", "A_high", "sigma_A")  # of `Fit.profile`, kept in a map
# A map also keeps these columns of `Fit.unscaled.profile`, for colour excesses.
UNSCALED_COLUMNS = {f"unscaled_{name}": name for name in ("A", "A_err", "A_low", "A_high")}
CLOUD_COLUMNS = {"distance": u.pc, "distance_err": u.pc, "depth": u.mag, "depth_err": u.mag}
MIN_STARS = 10  # in a sightline; with fewer, the posterior is prior-dominated at every distance
_MAX_LISTED_FAILURES = 10


@dataclass(frozen=True, eq=False, repr=False)
class DustMap:
    """Extinction in three dimensions. Call it with a `SkyCoord` that has distances.

    Attributes
    ----------
    sightlines : QTable
        A row per sightline, in nested HEALPix order. docs/maps.md lists the columns.
    edges : Quantity, shape (bin + 1,)
        The edges of the distance bins.
    profiles : dict of ndarray, shape (sightline, bin)
        "A", "A_err", "A_low", "A_high" and "sigma_A", in mag at 6250 Å. NaN where not fitted.
        The first four again, prefixed by `unscaled_`, without the error of the law's scale.
    clouds : QTable
        A row per cloud, with its sightline, distance and depth in A6250.
    directory : Path or None
        The directory that holds the stars and the saved fits.

    Examples
    --------
    >>> coords = SkyCoord(l=135 * u.deg, b=0 * u.deg, distance=2 * u.kpc, frame="galactic")
    >>> A, error = hmead.example_map()(coords)
    """

    sightlines: QTable
    edges: u.Quantity
    profiles: dict[str, np.ndarray]
    clouds: QTable
    directory: Path | None = None

    def __len__(self) -> int:
        return len(self.sightlines)

    @property
    def meta(self) -> dict[str, Any]:
        """The name, whether it is simulated, the counts of unused rows, and the recipe."""
        return self.sightlines.meta

    @cached_property
    def distance(self) -> u.Quantity:
        """The centres of the distance bins."""
        return (self.edges[1:] + self.edges[:-1]) / 2

    def __call__(self, coords: SkyCoord, band: str | None = None) -> Estimate:
        """Return the mean extinction at `coords`.

        Parameters
        ----------
        coords : SkyCoord
            Positions with distances, in any frame and of any shape.
        band : str, optional
            "A_V", "E(B-V)", a band or a colour excess. The default is the extinction at 6250 Å.

        Returns
        -------
        Estimate
            In mag, with the shape of `coords`, and NaN outside the fitted pixels. It is continuous
            across the pixels' edges, where its error includes their difference. It is `reliable`
            where the pixel has converged, with stars both in front and behind.
        """
        quantity = self.parse_quantity(band)
        index, parsecs, means, spread = self._interpolate_at(coords, *_get_keys(quantity))
        value, error, low, high = means
        widening = np.sqrt(error**2 + spread) - error
        values = value, error + widening, np.maximum(low - widening, 0), high + widening
        return self._build_estimate(index, parsecs, quantity, *values)

    query = __call__

    def scatter(self, coords: SkyCoord, band: str | None = None) -> u.Quantity:
        """Return σ_A at `coords`: the star-to-star scatter within a pixel, in mag in `band`."""
        _, _, (A, sigma), _ = self._interpolate_at(coords, "A", "sigma_A")
        return self.parse_quantity(band).convert_increment(A, sigma) * u.mag

    def _interpolate_at(self, coords: SkyCoord, *keys: str) -> tuple[np.ndarray, ...]:
        """Interpolate the `profiles` with `keys` at `coords`.

        Returns their sightlines, their distances in pc, the (key, ...) values, and the variance
        between the neighbours of the first key's value.
        """
        l, b, distance = _convert_to_galactic(coords)
        parsecs = to_parsecs(_require_distance(distance))
        shape, (l, b, flat_parsecs) = np.shape(l), map(np.ravel, (l, b, parsecs))
        index, moments = np.empty(len(l), int), np.empty((len(keys) + 1, len(l)))

        def interpolate_chunk(rows: slice) -> None:
            index[rows], neighbours, weights = self._find_neighbours(l[rows], b[rows])
            knots = locate_distances(self.distance.value, flat_parsecs[rows])
            for position, key in reversed(list(enumerate(keys))):
                moments[position, rows], moments[-1, rows] = interpolation.interpolate_profiles(
                    self.profiles[key], neighbours, weights, *knots
                )

        map_row_chunks(interpolate_chunk, len(l))
        moments = moments.reshape(len(moments), *shape)
        return index.reshape(shape), parsecs, moments[:-1], moments[-1]

    def _find_neighbours(self, l: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the sightline that contains each position, its neighbours and their weights."""
        l, b = np.ascontiguousarray(l, float), np.ascontiguousarray(b, float)
        index = self.find_sightline(l, b)
        return index, *interpolation.compute_weights(self._neighbour_index, index, l, b)

    @cached_property
    def _neighbour_index(self) -> interpolation.NeighbourIndex:
        nside, pixel = (np.asarray(self.sightlines[name], np.int64) for name in ("nside", "pixel"))
        vectors = to_unit_vectors(*pixel_to_galactic(nside, pixel))
        return interpolation.build_neighbour_index(vectors, nside, self.is_fitted)

    @cached_property
    def is_fitted(self) -> np.ndarray:
        """Whether each sightline has a profile."""
        return np.isfinite(self.profiles["A"][:, 0])

    def build_meta(self, band: str | None) -> dict[str, Any]:
        """Return the metadata of a table whose extinctions are in `band`."""
        meta = {name: self.meta[name] for name in ("name", "simulated", "law")}
        return meta | {"map_bands": self.meta["bands"]} | self.parse_quantity(band).build_meta()

    def get_clouds(self, band: str | None = None) -> QTable:
        """Return `clouds` with the depths in `band`, such as "A_V", "A_G" or "E(BP-RP)"."""
        quantity, table = self.parse_quantity(band), QTable(self.clouds, meta=self.build_meta(band))
        depth, error = table["depth"].value, table["depth_err"].value
        A, scaled_error, unscaled_error = self._interpolate_profiles(
            table["sightline"].data, table["distance"], "A", "A_err", "unscaled_A_err"
        )
        if quantity.is_colour_excess:  # the law's scale is the same fraction of every extinction
            scale_variance = np.maximum(scaled_error**2 - unscaled_error**2, 0) / A**2
            error = np.sqrt(np.maximum(error**2 - scale_variance * depth**2, 0))
        foreground = np.maximum(A - depth / 2, 0)
        table["depth_err"] = quantity.convert_increment(foreground + depth, error) * u.mag
        table["depth"] = quantity.convert_increment(foreground, depth) * u.mag
        return table

    def parse_quantity(self, band: str | None) -> ExtinctionQuantity:
        """Return the quantity that `band` names, preferring the bands of the map's stars."""
        return parse_quantity(band, catalogue_bands=self.meta["bands"])

    def deredden_targets(
        self,
        targets: Any,
        band: str | None = None,
        *,
        surveys: str | Iterable[str] | None = None,
        columns: Columns | None = None,
    ) -> QTable:
        """Estimate the extinction of individual objects, and correct their magnitudes.

        The parameters and the result are those of `Fit.deredden_targets`. Outside the fitted
        pixels, the extinctions are NaN.
        """
        quantity = self.parse_quantity(band)
        parsed = read_targets(
            targets, surveys, columns, list(filter(is_builtin_band, self.meta["bands"]))
        )
        meta = {name: self.meta[name] for name in ("name", "simulated", "law", "recipe")}
        return deredden_targets(parsed, self._find_profiles, quantity, Models(), meta)

    def _find_profiles(self, l: np.ndarray, b: np.ndarray) -> LocalProfiles:
        index, rows, weights = self._find_neighbours(l, b)
        near, far = (limit[index] for limit in self._reliable_ranges)
        return LocalProfiles(
            rows=rows,
            weights=weights,
            is_inside=np.isfinite(weights[:, 0]),
            distance=self.distance.value,
            mean=self.profiles["A"],
            error=self.profiles["A_err"],
            sigma=self.profiles["sigma_A"],
            unscaled_mean=self.profiles["unscaled_A"],
            unscaled_error=self.profiles["unscaled_A_err"],
            near=near,
            far=far,
        )

    def index_of(self, coords: SkyCoord) -> np.ndarray:
        """Return the row of `sightlines` that contains each direction of `coords`, or -1."""
        return self.find_sightline(*_convert_to_galactic(coords)[:2])

    def find_sightline(self, l: ArrayLike, b: ArrayLike) -> np.ndarray:
        """Return `index_of` for Galactic `l` and `b` in degrees."""
        nside, starts, stops = self._pixel_ranges
        pixel = galactic_to_pixel(np.asarray(l, float), np.asarray(b, float), nside)
        index = np.searchsorted(starts, pixel, "right") - 1
        return np.where(pixel < stops[index], index, -1)

    @cached_property
    def _pixel_ranges(self) -> tuple[int, np.ndarray, np.ndarray]:
        """The map's largest nside, and each sightline's start and stop pixel at that nside."""
        nside, pixel = (np.asarray(self.sightlines[name], np.int64) for name in ("nside", "pixel"))
        subpixel_count = (nside.max() // nside) ** 2
        return int(nside.max()), pixel * subpixel_count, (pixel + 1) * subpixel_count

    def query_sightlines(
        self, index: int | np.ndarray, distance: u.Quantity, band: str | None = None
    ) -> Estimate:
        """Return the mean extinction in rows `index` of `sightlines`. The arguments broadcast."""
        quantity = self.parse_quantity(band)
        values = self._interpolate_profiles(index, distance, *_get_keys(quantity))
        return self._build_estimate(index, to_parsecs(distance), quantity, *values)

    def _build_estimate(
        self,
        index: int | np.ndarray,
        parsecs: np.ndarray,
        quantity: ExtinctionQuantity,
        *profile_values: np.ndarray,
    ) -> Estimate:
        """Convert A6250, its error and the ends of its interval to an estimate of `quantity`."""
        value, error, low, high = profile_values
        if quantity.name != "A6250":
            error = quantity.convert_increment(value, error)
            value, low, high = map(quantity.convert, (value, low, high))
        near, far = (limit[index] for limit in self._reliable_ranges)
        reliable = (near <= parsecs) & (parsecs <= far)
        return Estimate(value << u.mag, error << u.mag, low << u.mag, high << u.mag, reliable)

    @cached_property
    def _reliable_ranges(self) -> list[np.ndarray]:
        """The near and far limits in pc, with a last element of NaN for index -1."""
        near, far = (self.sightlines[name].value for name in ("near", "far"))
        has_range = (self.sightlines["status"] == "converged") & (far > near)
        return [np.r_[np.where(has_range, limit, np.nan), np.nan] for limit in (near, far)]

    def _interpolate_profiles(
        self, index: int | np.ndarray, distance: u.Quantity, *names: str
    ) -> list[np.ndarray]:
        lower_knot, fraction = locate_distances(self.distance.value, to_parsecs(distance))
        upper_weight = np.where(np.asarray(index) < 0, np.nan, fraction)
        # Knot 0 is the Sun, where every profile is zero, and knot k is the centre of bin k - 1.
        has_lower_bin = lower_knot > 0
        lower_weight = np.where(has_lower_bin, 1 - upper_weight, 0)
        upper = np.asarray(index) * len(self.distance) + lower_knot
        lower = upper - has_lower_bin
        profiles = (self.profiles[name].ravel() for name in names)
        return [lower_weight * values[lower] + upper_weight * values[upper] for values in profiles]

    def profile(self, index: int, band: str | None = None) -> QTable:
        """Return the profile in `band` of row `index` of `sightlines`, with a row per bin."""
        index, quantity = self._validate_index(index), self.parse_quantity(band)
        estimate = self.query_sightlines(index, self.distance, band)
        sigma = quantity.convert_increment(
            self.profiles["A"][index], self.profiles["sigma_A"][index]
        )
        values = [*estimate, estimate.low, estimate.high, sigma * u.mag]
        return QTable(
            [self.distance, *values, estimate.reliable],
            names=["distance", *PROFILE_COLUMNS, "reliable"],
            meta={"simulated": self.meta["simulated"]} | quantity.build_meta(),
        )

    def stars(self, index: int) -> Catalogue:
        """Return the catalogue of row `index` of `sightlines`. It needs the map's directory."""
        row, directory = self.sightlines[self._validate_index(index)], self.directory
        if directory is None or not paths.get_stars_path(directory, row["part"]).is_file():
            raise HmeadError("This map was opened without its directory, which holds the stars.")
        return select_sightline_stars(read_part(directory, self.meta, row["part"]), row)

    def fit(self, index: int, models: Models | None = None) -> Fit:
        """Load the saved fit of row `index` of `sightlines`. `models` is as for `hmead.load`."""
        index = self._validate_index(index)
        if (path := self._find_fit_path(index)) is None:
            status = self.sightlines["status"][index]
            raise HmeadError(f"The map has no saved fit for sightline {index} ({status}).")
        return load(path, models)

    def has_fit(self, index: int) -> bool:
        """Return whether `fit` can load row `index` of `sightlines`."""
        return self._find_fit_path(self._validate_index(index)) is not None

    def _validate_index(self, index: int) -> int:
        return validate_number("index", index, -len(self), len(self) - 1, integer=True) % len(self)

    def _find_fit_path(self, index: int) -> Path | None:
        if self.directory is None:
            return None
        path = paths.get_fit_path(self.directory, *self.sightlines[index]["part", "nside", "pixel"])
        return path if path.is_file() else None

    def save(self, path: str | PathLike[str]) -> None:
        """Write the map to the FITS file `path`, which `hmead.load_map` reads."""
        save_map(self, path)

    def save_healpix(
        self,
        path: str | PathLike[str],
        distances: u.Quantity | None = None,
        band: str | None = None,
        nside: int | None = None,
    ) -> None:
        """Write the map as partial-sky HEALPix FITS, which ``healpy.read_map`` reads.

        Parameters
        ----------
        path : str or PathLike
        distances : Quantity, optional
            One column is written for each. The default is the centre of every bin.
        band : str, optional
            The quantity. The default is the extinction at 6250 Å.
        nside : int, optional
            The resolution. The default is that of the smallest fitted pixel.
        """
        save_healpix(self, path, distances, band, nside)

    def plot(self, distance: u.Quantity = 2 * u.kpc, band: str | None = None) -> Figure:
        """Plot the extinction in `band` to `distance` on the sky, and the dust density face-on."""
        return plot_map(self, distance, band)

    @property
    def title(self) -> str:
        """The map's name, which says whether it is simulated."""
        name = self.meta["name"]
        needs_label = self.meta["simulated"] and "simulated" not in name.lower()
        return f"Simulated: {name}" if needs_label else name

    def summary(self) -> str:
        """Return a few lines with the status of the sightlines, and the use of every row."""
        rows, status = self.sightlines, np.asarray(self.sightlines["status"])
        nsides = " to ".join(map(str, dict.fromkeys([rows["nside"].min(), rows["nside"].max()])))
        counts = ", ".join(f"{n:,} {name}" for name, n in Counter(status.tolist()).most_common())
        unused = Counter(self.meta["unused"])
        for name in np.unique(status).tolist():
            was_fitted = name.endswith("converged")
            reason = (
                "excluded by the settings" if was_fitted else f"its sightline is marked “{name}”"
            )
            unused[reason] += int((rows["n_stars"] - rows["n_used"])[status == name].sum())
        lines = [
            f"{self.title}: {len(self):,} sightlines at nside {nsides} ({counts})",
            f"{rows['n_used'].sum():,} of {self.meta['rows']:,} rows used, in "
            f"{', '.join(self.meta['bands'])}, with seed {self.meta['recipe']['seed']}",
            *(f"  {count:,} not used: {reason}" for reason, count in unused.items() if count),
        ]
        if warning_count := np.sum((status != "failed") & (rows["message"] != "")):
            lines.append(f"{warning_count:,} sightlines have warnings, in the column `message`")
        failed = rows[status == "failed"]
        for row in failed[:_MAX_LISTED_FAILURES]:
            lines.append(f"Failed at {_format_position(row)}: {row['message']}")
        if len(failed) > _MAX_LISTED_FAILURES:
            lines.append(f"and {len(failed) - _MAX_LISTED_FAILURES:,} more")
        return join_printable_lines(lines)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return f"<pre>{escape(self.summary())}</pre>"


def select_custom_bands(bands: Iterable[str]) -> tuple[str, ...]:
    """Return the bands that `read_catalogue` needs as ``extra_bands``."""
    return tuple(band for band in bands if not is_builtin_band(band))


def read_part(directory: Path, meta: dict[str, Any], part: int) -> Catalogue:
    """Read the stars of one coarse pixel from a map's directory."""
    path = paths.get_stars_path(directory, part)
    return read_catalogue(path, extra_bands=select_custom_bands(meta["bands"]))


def select_sightline_stars(part: Catalogue, row: Row) -> Catalogue:
    """Return the stars of `part` that belong to a row of `DustMap.sightlines`."""
    stars = part[row["start"] : row["start"] + row["n_rows"]]
    return replace(stars, name=f"{part.name} at {_format_position(row)}")


def _get_keys(quantity: ExtinctionQuantity) -> Iterable[str]:
    """Return the keys of `DustMap.profiles` for the mean, its error and its interval."""
    return UNSCALED_COLUMNS.keys() if quantity.is_colour_excess else UNSCALED_COLUMNS.values()


def _format_position(row: Row) -> str:
    return format_galactic(u.Quantity(row["l"], u.deg).value, u.Quantity(row["b"], u.deg).value)


def _convert_to_galactic(coords: SkyCoord) -> tuple[np.ndarray, np.ndarray, u.Quantity]:
    """Return l and b in degrees, and the distance from the Sun."""
    if not isinstance(coords, SkyCoord | BaseCoordinateFrame):
        raise make_value_error("coords", "an astropy SkyCoord", coords)
    frame = getattr(coords, "frame", coords)
    if frame.name not in ("galactic", "icrs"):
        frame = SkyCoord(frame).galactic.frame
    spherical = frame.represent_as("spherical")
    angles = spherical.lon.deg, spherical.lat.deg
    return *(to_galactic(*angles) if frame.name == "icrs" else angles), spherical.distance


def _require_distance(distance: u.Quantity) -> u.Quantity:
    if not distance.unit.is_equivalent(u.pc):
        raise HmeadError("coords must have distances, as in SkyCoord(..., distance=2 * u.kpc).")
    return distance
