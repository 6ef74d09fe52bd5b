"""`Models`: the built-in stellar models, optionally with a user's filters and isochrones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from hashlib import sha256
from math import prod
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from hmead.bands import BANDS
from hmead.errors import HmeadError
from hmead.models.assembly import LOGG, Population, assemble_grid, compute_photometry, stack_tables
from hmead.models.builtin import load_band_table, load_grid_digest, load_population
from hmead.models.colour_bands import combine_bands
from hmead.models.filters import Filter
from hmead.models.grid import MODEL_VERSION, StellarGrid, evaluate_extinction
from hmead.models.spectra import (
    DWARF_LOGG,
    NODES,
    SUN_LIKE_TEFF,
    BandTable,
    SpectralLibrary,
    interpolate_dwarf,
    interpolate_nodes,
)
from hmead.surveys import expand_band, parse_colour_band
from hmead.utils.files import compute_digest
lazy from hmead.models.binning import bin_isochrones
lazy from hmead.models.isochrones import shift_teff
lazy from hmead.models.parsec import read_isochrones

Paths = str | PathLike[str] | Iterable[str | PathLike[str]]
# The box passband of IPHAS r gives accurate colours, but 1.2% more extinction than the real one has
# in Sale & Magorrian (2015). docs/stellar-models.md has the method.
_IPHAS_R_EXTINCTION_FACTOR = 0.988


@dataclass(frozen=True, init=False)
class Models:
    """A choice of stellar models. ``Models()`` is the built-in grid.

    Instances are immutable and hashable, and can be pickled.

    Parameters
    ----------
    filters : Filter or iterable of Filter, optional
        Additional bands, or replacements for built-in bands of the same name.
    isochrones : path or iterable of paths, optional
        PARSEC CMD tables, or directories of them. They replace the stars and their magnitudes.

    Examples
    --------
    >>> models = hmead.Models(filters=[hmead.Filter("green", "green.dat", system="AB")])
    >>> fit = hmead.fit(stars, models=models)
    """

    filters: tuple[Filter, ...]
    isochrones: tuple[Path, ...]
    _isochrone_digest: str = field(repr=False)

    def __init__(self, filters: Filter | Iterable[Filter] = (), isochrones: Paths = ()) -> None:
        filters = (filters,) if isinstance(filters, Filter) else tuple(filters)
        for item in filters:
            if not isinstance(item, Filter):
                raise HmeadError(
                    f"Each of filters must be a Filter(name, curve, system), got {item!r:.60}."
                )
        _check_unique([item.name for item in filters], "filter")
        object.__setattr__(self, "filters", filters)
        object.__setattr__(self, "isochrones", _list_files(isochrones))
        object.__setattr__(self, "_isochrone_digest", _combine_digests(self.isochrones))

    @property
    def bands(self) -> tuple[str, ...]:
        """The names of the built-in bands and of the filters."""
        return tuple(dict.fromkeys([*BANDS, *(item.name for item in self.filters)]))

    @property
    def version(self) -> str:
        """An identifier that changes with the values of the grid, filters and isochrones."""
        curves = sorted((f.name, f.system, np.round(f.response, 9).tolist()) for f in self.filters)
        content = (
            f"{load_grid_digest()} {curves} {self._isochrone_digest} {_IPHAS_R_EXTINCTION_FACTOR}"
        )
        name = MODEL_VERSION
        if self.filters:
            name += "+filters"
        if self.isochrones:
            name += "+isochrones"
        return f"{name}.{sha256(content.encode()).hexdigest()[:12]}"

    def has_band(self, band: str) -> bool:
        """Return whether `band` is one of `bands`, or a colour band."""
        return band in self.bands or parse_colour_band(band) is not None

    def grid(self, bands: Sequence[str]) -> StellarGrid:
        """Return the grid of stellar types.

        Parameters
        ----------
        bands : sequence of str
            Distinct bands or colour bands, in the order of the grid's columns.

        Returns
        -------
        StellarGrid
            It is cached, so treat its arrays as read-only.
        """
        return _build_grid(self, (bands,) if isinstance(bands, str) else tuple(bands))

    def band_extinction(self, band: str, A: ArrayLike, teff: float = SUN_LIKE_TEFF) -> np.ndarray:
        """Return the extinction in a band, for a dwarf of solar metallicity and R = 3.1.

        Parameters
        ----------
        band : str
        A : array_like
            The extinction in mag at 6250 Å.
        teff : float, optional
            The dwarf's effective temperature in K.

        Returns
        -------
        ndarray
            In mag, with the shape of `A`.
        """
        min_teff, max_teff = np.round(10 ** NODES[0][[0, -1]])
        if not min_teff <= teff <= max_teff:
            raise HmeadError(f"Teff must be from {min_teff:.0f} to {max_teff:.0f} K, got {teff}.")
        terms = []
        for real_band, weight in expand_band(band).items():
            table = self.get_band_table(real_band)
            _, slope, curve, _ = interpolate_dwarf(table.values, teff).tolist()
            terms.append(weight * evaluate_extinction(np.asarray(A), slope, curve, table.knee))
        return np.sum(terms, axis=0)

    def tabulate_dwarfs(self, band: str) -> tuple[np.ndarray, float]:
        """Return a real band's `BandTable` for dwarfs of solar metallicity.

        Returns
        -------
        values : ndarray, shape (log Teff, 4)
        knee : float
        """
        table = self.get_band_table(band)
        return interpolate_nodes(table.values, NODES[0], DWARF_LOGG, 0.0), table.knee

    def wavelength(self, band: str) -> float:
        """Return a band's effective wavelength, for an unreddened Sun-like star.

        Parameters
        ----------
        band : str

        Returns
        -------
        float
            In Å. For a colour band, it is where a power-law spectrum has the band's value.
        """
        return prod(
            self.get_band_table(real_band).wavelength ** weight
            for real_band, weight in expand_band(band).items()
        )

    def get_band_table(self, band: str) -> BandTable:
        for item in self.filters:
            if item.name == band:
                return _tabulate_filter(item)
        if band not in BANDS:
            raise HmeadError(f"Unknown band {band!r}. The bands are {', '.join(self.bands)}.")
        table = load_band_table(band)
        if band == "iphas_r":
            factor = _IPHAS_R_EXTINCTION_FACTOR  # on the slope and the curve
            return replace(
                table, values=table.values * np.array([1, factor, factor, 1], np.float32)
            )
        return table


def load_grid(bands: Sequence[str]) -> StellarGrid:
    """Return the built-in grid of stellar types: ``Models().grid(bands)``.

    Parameters
    ----------
    bands : sequence of str

    Examples
    --------
    >>> load_grid(("gaia_G", "2mass_Ks")).magnitude.shape
    (187396, 2)
    """
    return Models().grid(bands)


def band_extinction(band: str, A: ArrayLike, teff: float = SUN_LIKE_TEFF) -> np.ndarray:
    """Return the extinction in mag in a built-in band: ``Models().band_extinction(...)``.

    Parameters
    ----------
    band : str
    A : array_like
        The extinction in mag at 6250 Å.
    teff : float, optional
        The effective temperature in K of the star, a dwarf of solar metallicity.
    """
    return Models().band_extinction(band, A, teff)


@lru_cache(maxsize=4)
def _build_grid(models: Models, bands: tuple[str, ...]) -> StellarGrid:
    if not bands:
        raise HmeadError("bands must name at least one band, got none.")
    _check_unique(bands, "band")
    tables = {real: models.get_band_table(real) for band in bands for real in expand_band(band)}
    population = _read_population(models, tables) if models.isochrones else load_population()
    grid = assemble_grid(population, tables)
    return grid if grid.bands == bands else combine_bands(grid, bands)


@lru_cache(maxsize=64)
def _tabulate_filter(passband: Filter) -> BandTable:
    return SpectralLibrary.load().tabulate_band(np.array(passband.response), passband.system)


def _read_population(models: Models, tables: dict[str, BandTable]) -> Population:
    """Return the stars of the user's isochrones, with offsets that reproduce their magnitudes."""
    if _combine_digests(models.isochrones) != models._isochrone_digest:
        raise HmeadError("The isochrone tables have changed since these Models were created.")
    filter_names = {item.name for item in models.filters}
    is_filter = np.array([band in filter_names for band in tables])
    table = stack_tables(list(tables.values()))
    isochrones = read_isochrones(
        models.isochrones,
        tuple(band for band in tables if band not in filter_names),
        lambda stars, feh: compute_photometry(table, stars, feh)[0][:, ~is_filter],
    )
    teff_shift = SpectralLibrary.load().teff_shift
    for feh, by_age in isochrones.items():
        for log_age, rows in by_age.items():
            stars, tabulated_offsets = np.hsplit(rows, [LOGG + 1])
            # A filter has no column in the tables. Its magnitudes come from the calibrated spectra,
            # which need the calibrated Teff.
            offsets = compute_photometry(table, shift_teff(stars, teff_shift), feh)[0]
            offsets -= compute_photometry(table, stars, feh)[0]
            offsets[:, ~is_filter] = tabulated_offsets
            by_age[log_age] = np.hstack([stars, offsets])
    return bin_isochrones(isochrones)


def _check_unique(names: Sequence[str], kind: str) -> None:
    for name in names:
        if names.count(name) > 1:
            raise HmeadError(f"The {kind} {name} is given twice.")


def _list_files(paths: Paths) -> tuple[Path, ...]:
    """Return the distinct files in `paths`, searching directories but skipping hidden names."""
    files: list[Path] = []
    for entry in [paths] if isinstance(paths, str | PathLike) else paths:
        path = Path(entry).expanduser().resolve()
        candidates = sorted(path.rglob("[!.]*")) if path.is_dir() else [path]
        regular_files = [candidate for candidate in candidates if candidate.is_file()]
        if not regular_files:
            raise HmeadError(f"There are no isochrone tables at {entry}.")
        files += regular_files
    return tuple(dict.fromkeys(files))


def _combine_digests(paths: tuple[Path, ...]) -> str:
    return sha256("".join(compute_digest(path).hex() for path in paths).encode()).hexdigest()
