"""Stars of one age and metallicity: their isochrone, and their photometry in any bands."""

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from hmead.models.assembly import (
    LOG_L,
    LOG_MASS,
    LOG_TEFF,
    LOGG,
    add_companion,
    compute_photometry,
    stack_tables,
)
from hmead.models.builtin import load_isochrones
from hmead.models.isochrones import align_isochrones, interpolate_rows
from hmead.models.stellar_models import Models
from hmead.surveys import expand_band

LOG_AGE_RANGE = 6.0, 10.13  # years
FEH_RANGE = -2.19, 0.3
# The systematic errors of the isochrones, typical of the differences between published sets.
LOG_AGE_SCALE_ERROR = 0.08  # dex
LOG_TEFF_SCALE_ERROR = 0.005  # dex
INTRINSIC_COLOUR_ERROR = 0.03  # mag of A: the part that varies with wavelength as reddening does
DISC_LIFETIME = 2.5e6  # years; the e-folding time of the fraction of stars with discs
DISC_VARIABILITY = 0.1  # mag; a typical standard deviation of an accreting star's light curve

_MAX_LOG_MASS = np.log10(60)  # M☉
_ARC_SCALE = np.array([10.0, 2.5])  # roughly mag per dex of Teff and of L
_ARC_STEP = 0.13  # mag
# A disc's flux over the photosphere's is a power law in wavelength, which is this at 2.2 µm.
_DISC_FLUX_RATIO, _DISC_WAVELENGTH, _DISC_INDEX = 0.35, 22_000.0, 2.5


@dataclass(frozen=True, eq=False)
class IsochroneCell:
    """Four neighbouring isochrones, sampled at the same evolutionary phases."""

    feh: np.ndarray  # (2,)
    log_age: np.ndarray  # (2,)
    corners: np.ndarray  # (feh, log age, point, column)

    def compute_weights(self, log_age: float, feh: float) -> np.ndarray:
        """Return the (4,) bilinear weights of the corners."""
        x = (feh - self.feh[0]) / (self.feh[1] - self.feh[0])
        y = (log_age - self.log_age[0]) / (self.log_age[1] - self.log_age[0])
        return np.array([(1 - x) * (1 - y), (1 - x) * y, x * (1 - y), x * y])

    def interpolate(self, log_age: float, feh: float, log_teff_shift: float = 0.0) -> np.ndarray:
        """Return the (point, column) isochrone, with its Teff shifted at constant luminosity."""
        rows = self.compute_weights(log_age, feh) @ self.corners.reshape(4, -1)
        rows = rows.reshape(self.corners.shape[2:])
        rows[:, LOG_TEFF] += log_teff_shift
        rows[:, LOGG] += 4 * log_teff_shift
        return rows


def find_isochrone_cell(log_age: float, feh: float) -> IsochroneCell:
    """Return the cell of the built-in isochrones that contains `log_age` and `feh`."""
    feh_nodes, age_nodes = _load_nodes()
    return _build_cell(
        int(np.searchsorted(feh_nodes[1:-1], feh)), int(np.searchsorted(age_nodes[1:-1], log_age))
    )


@cache
def _load_nodes() -> tuple[np.ndarray, np.ndarray]:
    isochrones = load_isochrones()
    return np.array(list(isochrones)), np.array(list(next(iter(isochrones.values()))))


@lru_cache(maxsize=400)
def _align_ages(feh: float, young: float, old: float) -> np.ndarray:
    """Return two isochrones of one [Fe/H] side by side, aligned in phase."""
    pair = (load_isochrones()[feh][log_age] for log_age in (young, old))
    return np.hstack(align_isochrones(*(r[r[:, LOG_MASS] < _MAX_LOG_MASS] for r in pair)))


@lru_cache(maxsize=400)
def _build_cell(feh_index: int, age_index: int) -> IsochroneCell:
    feh_nodes, age_nodes = _load_nodes()
    feh, log_age = feh_nodes[feh_index : feh_index + 2], age_nodes[age_index : age_index + 2]
    # The older isochrone's columns follow the alignment of the younger one's.
    rows = np.hstack(align_isochrones(*(_align_ages(value, *log_age) for value in feh)))
    position = rows.reshape(len(rows), 4, -1)[..., [LOG_TEFF, LOG_L]] * _ARC_SCALE
    arc = np.r_[0, np.linalg.norm(np.diff(position, axis=0), axis=2).max(1).cumsum()]
    rows = interpolate_rows(np.linspace(0, arc[-1], int(arc[-1] / _ARC_STEP)), arc, rows)
    return IsochroneCell(feh, log_age, np.moveaxis(rows.reshape(len(rows), 2, 2, -1), 0, 2).copy())


@dataclass(frozen=True, eq=False)
class CoevalPhotometry:
    """The magnitudes of an isochrone's stars. Photometry is as in `hmead.models.assembly`."""

    table: np.ndarray  # of the real bands, from `stack_tables`
    knee: np.ndarray  # (real band,)
    wavelength: np.ndarray  # (real band,) in Å
    band_weights: np.ndarray  # (real band, band)

    @classmethod
    def from_bands(cls, models: Models, bands: tuple[str, ...]) -> CoevalPhotometry:
        """Build it for `bands`, which may include colour bands and the filters of `models`."""
        tables = {real: models.get_band_table(real) for band in bands for real in expand_band(band)}
        return cls(
            stack_tables(list(tables.values())),
            np.array([table.knee for table in tables.values()]),
            np.array([table.wavelength for table in tables.values()]),
            np.array([[expand_band(band).get(real, 0.0) for band in bands] for real in tables]),
        )

    def compute_systems(
        self, isochrone: np.ndarray, feh: float, primaries: np.ndarray, mass_ratio: np.ndarray
    ) -> np.ndarray:
        """Return the (4, star, real band) photometry of stars with unresolved companions.

        `primaries` are rows on `isochrone`, and a `mass_ratio` of 0 is a single star. A companion
        is no lighter than the isochrone's first star.
        """
        photometry = compute_photometry(self.table, primaries, feh).astype(float)
        is_binary = mass_ratio > 0
        log_mass = primaries[is_binary, LOG_MASS] + np.log10(mass_ratio[is_binary])
        companions = interpolate_rows(log_mass, isochrone[:, LOG_MASS], isochrone)
        binaries = photometry[:, is_binary]
        combined = np.empty_like(binaries)
        add_companion(binaries, compute_photometry(self.table, companions, feh), out=combined)
        photometry[:, is_binary] = combined
        return photometry

    def compute_disc_excess(self, strength: np.ndarray) -> np.ndarray:
        """Return the (star, real band) change in mag due to discs; a typical `strength` is 1."""
        flux_ratio = _DISC_FLUX_RATIO * (self.wavelength / _DISC_WAVELENGTH) ** _DISC_INDEX
        return -2.5 * np.log10(1 + strength[:, None] * flux_ratio)

    def apply_extinction(
        self, photometry: np.ndarray, A: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the reddened absolute magnitudes and their derivatives by A, both (..., band).

        `A` is in mag at 6250 Å, and broadcasts against (star, real band).
        """
        magnitude, slope, curve, _ = photometry
        saturation = 1 / (1 + np.abs(A) / self.knee)
        reddened = magnitude + A * slope + curve * (A * A * saturation)
        derivative = slope + curve * (A * saturation * (1 + saturation))
        return reddened @ self.band_weights, derivative @ self.band_weights
