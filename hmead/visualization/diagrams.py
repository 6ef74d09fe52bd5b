"""Overlays of colour-colour, colour-magnitude and distance-extinction diagrams."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from contourpy import contour_generator
lazy from scipy.ndimage import gaussian_filter, zoom

from hmead.catalogue import Catalogue
from hmead.models import Models
from hmead.priors.galaxy import distance_to_modulus
from hmead.surveys import REGISTRY, parse_colour_band

if TYPE_CHECKING:
    from hmead.inference.star_posteriors import StarPosterior

TRACK_EXTINCTIONS = np.linspace(0, 20, 201)  # mag
_TRACK_TEFFS = {"A0 V": 9700, "G2 V": 5770, "K5 V": 4440}  # K
_DWARF_LOG_TEFF_STEP, _GIANT_LOGG_STEP = 0.02, 0.3  # dex between the points of each locus
_UPSAMPLING_FACTOR = 5
_CREDIBLE_FRACTIONS = (0.68, 0.95)


class DiagramAxes(NamedTuple):
    """Two colours, each a pair of bands, and the band of the magnitude axis."""

    x: tuple[str, str]
    y: tuple[str, str]
    magnitude: str


class ModelLoci(NamedTuple):
    """Absolute magnitudes at solar metallicity, each of shape (point, band)."""

    dwarfs: np.ndarray
    giants: np.ndarray
    tracks: dict[str, np.ndarray]  # reddening tracks by spectral type, at TRACK_EXTINCTIONS


def choose_default_axes(catalogue: Catalogue) -> DiagramAxes:
    """Return the first survey's conventional diagram, or else one of the best-measured bands.

    A catalogue that was given as colours shows those colours, against their reference band.
    """
    colours = [
        (band, components[0])
        for band in catalogue.bands
        if (components := parse_colour_band(band)) and components[0] in catalogue.bands
    ]
    if colours:
        # For Gaia this puts BP − RP before G − RP.
        colours.sort(key=lambda colour: not _is_default_colour(colour[0]))
        return DiagramAxes(colours[0], colours[:2][-1], colours[0][1])
    for survey in catalogue.surveys:
        x, y, magnitude = REGISTRY[survey].diagram
        bands = [f"{survey}_{symbol}" for symbol in (*x, *y, magnitude)]
        if set(bands) <= set(catalogue.bands):
            return DiagramAxes((bands[0], bands[1]), (bands[2], bands[3]), bands[4])
    best = np.sort(np.argsort(-np.isfinite(catalogue.mag).sum(0), kind="stable")[:3])
    first, second, third = (catalogue.bands[best[k % len(best)]] for k in range(3))
    return DiagramAxes((first, second), (first, third if third != first else second), first)


def list_colours(bands: Sequence[str]) -> list[tuple[str, str]]:
    """Return every pair of bands, with a colour band first, so that it reads as its colour."""
    return [
        (second, first) if parse_colour_band(second) else (first, second)
        for first, second in combinations(bands, 2)
    ]


def _is_default_colour(colour_band: str) -> bool:
    """Return whether a colour band holds the x axis of a survey's usual diagram."""
    return any(
        parse_colour_band(colour_band) == (reference, *map(survey.get_band_name, survey.diagram.x))
        for survey in REGISTRY.values()
        for reference in survey.band_names
    )


@lru_cache(32)
def compute_model_loci(models: Models, bands: tuple[str, ...]) -> ModelLoci:
    """Return the main sequence, the giant branch and some reddening tracks, in `bands`."""
    grid = models.grid(bands)
    single = np.flatnonzero(grid.cell[:, 3] == 0)
    solar = grid.cell[single[np.abs(grid.feh[single]).argmin()], 2]
    types = single[grid.cell[single, 2] == solar]
    log_teff, logg = grid.log_teff[types], grid.logg[types]

    def average_in_bins(selected: np.ndarray, coordinate: np.ndarray, step: float) -> np.ndarray:
        _, group = np.unique(np.round(coordinate[selected] / step), return_inverse=True)
        weight = grid.number[types[selected]].sum(1) + 1e-30
        sums = [np.bincount(group, weight * band) for band in grid.magnitude[types[selected]].T]
        return np.transpose(sums / np.bincount(group, weight))

    # Pre-main-sequence and evolved stars lie below this gravity.
    dwarf = (logg > np.interp(log_teff, [3.6, 3.8, 4.0], [4.5, 4.2, 4.0])) & (logg < 5.5)
    giant = (log_teff < 3.72) & (logg > 0.8) & (logg < 3.5) & (grid.mass[types] < 2)
    giant &= grid.number[types][:, grid.age_edges[:-1] >= 1].sum(1) > 0
    tracks = {}
    for name, teff in _TRACK_TEFFS.items():
        star = types[np.where(dwarf, np.abs(log_teff - np.log10(teff)), np.inf).argmin()]
        tracks[name] = grid.magnitude[star] + grid.compute_extinction(star, TRACK_EXTINCTIONS)
    return ModelLoci(
        dwarfs=average_in_bins(dwarf, log_teff, _DWARF_LOG_TEFF_STEP),
        giants=average_in_bins(giant, logg, _GIANT_LOGG_STEP),
        tracks=tracks,
    )


def compute_absolute_magnitude(
    mag: np.ndarray, band: str, distance: np.ndarray, A: np.ndarray, models: Models
) -> np.ndarray:
    """Return absolute magnitudes, given `distance` in pc and `A` at 6250 Å in mag.

    The band's extinction is that of a Sun-like star, which is accurate enough for a diagram.
    """
    if not models.has_band(band):
        return np.full(len(mag), np.nan)
    return mag - distance_to_modulus(distance) - models.band_extinction(band, A)


def find_credible_regions(
    x_edges: np.ndarray, y_edges: np.ndarray, probability: np.ndarray, fractions: tuple[float, ...]
) -> list[tuple[float, np.ndarray]]:
    """Return the highest-density regions of a histogram.

    Parameters
    ----------
    x_edges, y_edges : ndarray
        The edges of the cells.
    probability : ndarray, shape (x, y)
        The probability in each cell.
    fractions : tuple of float
        The probability that each region encloses.

    Returns
    -------
    list of (float, ndarray)
        A fraction and a closed outline of shape (point, 2). A region may have several outlines.
    """
    density = np.nan_to_num(probability) / np.outer(np.diff(x_edges), np.diff(y_edges))
    order = np.argsort(-density, axis=None)
    cumulative = np.cumsum(np.nan_to_num(probability).ravel()[order])
    if not cumulative[-1] > 0:
        return []
    x, y = (np.r_[e[0], (e[1:] + e[:-1]) / 2, e[-1]] for e in (x_edges, y_edges))
    contours = contour_generator(x, y, np.pad(density, 1).T, line_type="Separate")
    levels = density.ravel()[order[np.searchsorted(cumulative / cumulative[-1], fractions)]]
    return [
        (fraction, np.asarray(line))
        for fraction, level in zip(fractions, levels, strict=True)
        for line in contours.lines(0.999 * level)  # just below, to enclose the last cell
    ]


def find_smoothed_regions(posterior: StarPosterior) -> list[list[np.ndarray]]:
    """Return the outlines of the 68% and 95% highest-density regions in log distance and A.

    Each outline has shape (point, 2), in pc and mag.
    """
    axes = np.log(posterior.distance_edges.value), posterior.A_edges.value
    support = np.nonzero(posterior.probability > 1e-6 * posterior.probability.max())
    box = tuple(slice(max(cells.min() - 2, 0), cells.max() + 3) for cells in support)
    edges = [axis[part.start : part.stop + 1] for axis, part in zip(axes, box, strict=True)]
    density = posterior.probability[box] / np.outer(*map(np.diff, edges))
    # Interpolating the square root prevents ringing around a narrow peak.
    root = zoom(np.sqrt(density), _UPSAMPLING_FACTOR, order=2, grid_mode=True, mode="nearest")
    density = gaussian_filter(root.clip(0) ** 2, _UPSAMPLING_FACTOR / 3)
    x, y = map(_subdivide_edges, edges)
    probability = density * np.outer(np.diff(x), np.diff(y))
    outlines: dict[float, list[np.ndarray]] = {fraction: [] for fraction in _CREDIBLE_FRACTIONS}
    for fraction, line in find_credible_regions(x, y, probability, _CREDIBLE_FRACTIONS):
        outlines[fraction].append(np.c_[np.exp(line[:, 0]), line[:, 1].clip(0)])
    return list(outlines.values())


def _subdivide_edges(edges: np.ndarray) -> np.ndarray:
    fractional_index = np.arange((len(edges) - 1) * _UPSAMPLING_FACTOR + 1) / _UPSAMPLING_FACTOR
    return np.interp(fractional_index, np.arange(len(edges)), edges)
