"""Assembling a `StellarGrid` from single stars, their photometry and their companions.

An array of stars has a row per star, and starts with the columns LOG_MASS, LOG_TEFF, LOG_L and
LOGG. Any further columns are magnitude offsets, one per band. An array of photometry has shape
(4, star, band), and holds `magnitude`, `slope`, `curve` and `r_slope`.
"""

from dataclasses import dataclass

import numpy as np

from hmead.models.grid import StellarGrid
from hmead.models.spectra import BandTable, interpolate_nodes

LOG_MASS, LOG_TEFF, LOG_L, LOGG = range(4)

# Cells are narrow where colours change quickly: among M dwarfs, and along the main sequence.
LOG_TEFF_EDGES = np.r_[33500:36000:25, 36000:40000:50, 40000:43000:100, 43000:47001:200] / 1e4
LOGG_EDGES = np.r_[-50:380:10, 380:551:5] / 100
AGE_EDGES = np.array([0.001, 0.01, 0.03, 0.1, 0.3, 0.6, 1, 2, 3, 4.5, 6, 8, 10, 11.5, 13.5])  # Gyr
# A uniform distribution of mass ratio, divided at 0.5, 0.7 and 0.9.
MASS_RATIOS = np.array([0, 0.6, 0.8, 0.95])
COMPANION_FRACTIONS = np.array([0.5, 0.2, 0.2, 0.1])

_SEQUENCE_STRIDE = 10  # dex; larger than the range of log mass
_MEAN_SLOPE_SAMPLE_SIZE = 100
_SINGLE_FEH_CELL_WIDTH = 0.125  # dex, for isochrones of only one metallicity


@dataclass(frozen=True, eq=False)
class Population:
    """The single stars of the lattice, without photometry. The field names are keys of grid.npz."""

    feh: np.ndarray  # (metallicity,)
    cell: np.ndarray  # (type, 3) indices along log Teff, log g and [Fe/H]
    stars: np.ndarray  # (type, column) each cell's mean star
    number: np.ndarray  # (type, age)
    dwarfs: np.ndarray  # (metallicity, mass, column) the main sequence, for companions


def stack_tables(tables: list[BandTable]) -> np.ndarray:
    """Return the tables' values in one array, of shape (log Teff, log g, [Fe/H], 4 × band)."""
    values = np.stack([table.values for table in tables], axis=-1)
    return values.reshape(*values.shape[:3], -1)


def compute_photometry(table: np.ndarray, stars: np.ndarray, feh: np.ndarray | float) -> np.ndarray:
    """Return the photometry of `stars`, given a `table` from `stack_tables`."""
    values = interpolate_nodes(table, stars[:, LOG_TEFF], stars[:, LOGG], feh)
    values = np.ascontiguousarray(values.reshape(len(stars), 4, -1).swapaxes(0, 1))
    values[0] -= 2.5 * stars[:, LOG_L, None]
    if stars.shape[1] > LOGG + 1:
        values[0] += stars[:, LOGG + 1 :]
    return values


def assemble_grid(population: Population, tables: dict[str, BandTable]) -> StellarGrid:
    """Return the grid of `population`, with every companion class, in the bands of `tables`."""
    stars, class_count = population.stars, len(MASS_RATIOS)
    photometry = _compute_binary_photometry(population, stack_tables(list(tables.values())))
    magnitude, slope, curve, r_slope = photometry.reshape(4, -1, len(tables))

    def repeat_per_class(column: np.ndarray) -> np.ndarray:
        return np.concatenate([column] * class_count, dtype=np.float32)

    cell = np.empty((class_count, len(stars), 4), np.int32)
    cell[..., :3], cell[..., 3] = population.cell, np.arange(class_count)[:, None]
    return StellarGrid(
        bands=tuple(tables),
        log_teff_edges=LOG_TEFF_EDGES.astype(np.float32),
        logg_edges=LOGG_EDGES.astype(np.float32),
        feh_edges=_compute_feh_edges(population.feh).astype(np.float32),
        mass_ratios=MASS_RATIOS.astype(np.float32),
        companion_fractions=COMPANION_FRACTIONS.astype(np.float32),
        age_edges=AGE_EDGES.astype(np.float32),
        cell=cell.reshape(-1, 4),
        log_teff=repeat_per_class(stars[:, LOG_TEFF]),
        logg=repeat_per_class(stars[:, LOGG]),
        feh=repeat_per_class(population.feh[population.cell[:, 2]]),
        mass=repeat_per_class(10 ** stars[:, LOG_MASS]),
        number=repeat_per_class(population.number),
        magnitude=magnitude,
        slope=slope,
        curve=curve,
        r_slope=r_slope,
        knee=np.array([table.knee for table in tables.values()], np.float32),
        wavelength=np.array([table.wavelength for table in tables.values()], np.float32),
        band_weights=np.eye(len(tables), dtype=np.float32),
        mean_slope=slope[:: len(slope) // _MEAN_SLOPE_SAMPLE_SIZE + 1].mean(0),
    )


def _compute_binary_photometry(population: Population, table: np.ndarray) -> np.ndarray:
    """Return the photometry of every companion class, of shape (4, class, star, band)."""
    stars, dwarfs, feh_index = population.stars, population.dwarfs, population.cell[:, 2]
    primary = compute_photometry(table, stars, population.feh[feh_index])
    dwarf_feh = np.repeat(population.feh, dwarfs.shape[1])
    dwarf_photometry = compute_photometry(table, dwarfs.reshape(len(dwarf_feh), -1), dwarf_feh)
    # Offsetting each metallicity's log masses gives one increasing axis for all main sequences.
    axis = (dwarfs[..., LOG_MASS] + _SEQUENCE_STRIDE * np.arange(len(dwarfs))[:, None]).ravel()
    min_log_mass, max_log_mass = dwarfs[feh_index, 0, LOG_MASS], dwarfs[feh_index, -1, LOG_MASS]

    photometry = np.empty((4, len(MASS_RATIOS), *primary.shape[1:]), np.float32)
    photometry[:, 0] = primary
    for index in range(1, len(MASS_RATIOS)):
        log_mass = stars[:, LOG_MASS] + np.log10(MASS_RATIOS[index])
        coordinate = log_mass.clip(min_log_mass, max_log_mass) + _SEQUENCE_STRIDE * feh_index
        fractional_index = np.interp(coordinate, axis, np.arange(len(axis)))
        companion = _interpolate_photometry(fractional_index, dwarf_photometry)
        companion[0, log_mass < min_log_mass] = np.inf  # a brown dwarf adds no flux
        add_companion(primary, companion, out=photometry[:, index])
    return photometry


def _interpolate_photometry(fractional_index: np.ndarray, photometry: np.ndarray) -> np.ndarray:
    """Interpolate the magnitude between stars. The other coefficients vary too little to matter."""
    lower = np.minimum(fractional_index.astype(np.intp), photometry.shape[1] - 2)
    fraction = (fractional_index - lower).astype(np.float32)[:, None]
    result = photometry.take(lower, axis=1)
    result[0] += fraction * (photometry[0].take(lower + 1, axis=0) - result[0])
    return result


def add_companion(primary: np.ndarray, companion: np.ndarray, out: np.ndarray) -> None:
    """Add two stars' fluxes, and weight their extinction coefficients by flux."""
    flux_ratio = np.exp(np.float32(0.4 * np.log(10)) * (primary[0] - companion[0]))
    out[0] = primary[0] - 2.5 * np.log10(1 + flux_ratio)
    out[1:] = primary[1:] + flux_ratio / (1 + flux_ratio) * (companion[1:] - primary[1:])


def _compute_feh_edges(centres: np.ndarray) -> np.ndarray:
    """Return the midpoints of `centres`, with outer cells that are symmetric about theirs."""
    if len(centres) == 1:
        return centres + _SINGLE_FEH_CELL_WIDTH * np.array([-0.5, 0.5])
    midpoints = (centres[1:] + centres[:-1]) / 2
    return np.r_[2 * centres[0] - midpoints[0], midpoints, 2 * centres[-1] - midpoints[-1]]
