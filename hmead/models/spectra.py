"""The spectral library, and the synthetic photometry and band extinction derived from it."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

SOLAR_MBOL = 4.735
LIBRARY_FILE = Path(__file__).with_name("spectra.npz")


def _make_log_grid(start: float, stop: float, log_step: float) -> np.ndarray:
    return np.geomspace(start, stop, round(np.log(stop / start) / log_step), endpoint=False)


WAVELENGTH_EDGES = np.concatenate(  # Å
    [
        _make_log_grid(2500, 3500, 0.01),
        _make_log_grid(3500, 1e4, 0.002),
        _make_log_grid(1e4, 55500, 0.008),
    ]
)
WAVELENGTH = np.sqrt(WAVELENGTH_EDGES[1:] * WAVELENGTH_EDGES[:-1])
_TEFF = np.r_[2300:4500:100, 4500:10000:250, 10000:13000:500, 13000:20000:1000, 20000:50001:2500]
NODES = (  # of the library, in log Teff, log g and [Fe/H]
    np.log10(_TEFF),
    np.arange(0, 5.6, 0.5),
    np.array([-2.5, -2, -1.5, -1, -0.5, -0.25, 0, 0.2, 0.5]),
)
SUN_LIKE_TEFF = 5800.0  # K
DWARF_LOGG = 4.4

_SOLAR_FLUX_AT_10_PC = 3.828e33 / (4 * np.pi * 3.0856776e19**2)  # erg/s/cm²
_AB_SPECTRUM = 3631e-23 * 2.99792458e18 / WAVELENGTH  # λF_λ of 3631 Jy, in erg/s/cm²
_QUANTA_PER_DEX = 2000  # of the stored log fluxes
_MIN_LOG_FLUX = -12

# The fit of a band's extinction against A. Stars are observable to a larger A in the infrared, and
# values of A beyond that range have a reduced weight.
_KNEES = np.geomspace(3, 300, 41)
_FIT_EXTINCTIONS = np.array([0.5, 1, 2, 3, 4, 6, 8, 10, 15, 20, 25, 30, 40])
_INFRARED_WAVELENGTH = 8500  # Å
_MAX_OPTICAL_A = 10
_MAX_INFRARED_A = 30
_OUT_OF_RANGE_WEIGHT = 0.03
_R_SLOPE_EXTINCTION = 2  # the A at which the derivative with respect to 1/R is evaluated


@dataclass(frozen=True, eq=False)
class BandTable:
    """One band's photometry at every node of the library.

    Attributes
    ----------
    values : ndarray, shape (log Teff, log g, [Fe/H], 4)
        The absolute magnitude at 1 L☉, then `slope`, `curve` and `r_slope` as in `StellarGrid`.
    knee, wavelength : float
        As in `StellarGrid`.
    """

    values: np.ndarray
    knee: float
    wavelength: float


@dataclass(frozen=True, eq=False)
class SpectralLibrary:
    """Spectra and reddening laws, averaged over the bins of `WAVELENGTH_EDGES`.

    The field names are the keys of `LIBRARY_FILE`.
    """

    log_flux: np.ndarray  # (log Teff, log g, [Fe/H], wavelength) log10 of λF_λ / σT⁴
    vega: np.ndarray  # λF_λ in erg/s/cm²
    law: np.ndarray  # A_λ / A6250
    law_tilt: np.ndarray  # the derivative of `law` with respect to 1/R
    teff_shift: np.ndarray  # (log Teff,) dex, from PARSEC's dwarfs to the spectra's scale

    @classmethod
    def load(cls) -> SpectralLibrary:
        """Read the built-in library."""
        with np.load(LIBRARY_FILE) as file:
            arrays = dict(file)
        quantised = np.cumsum(arrays["log_flux"], axis=1, dtype=np.float32)
        return cls(**arrays | {"log_flux": quantised / _QUANTA_PER_DEX})

    def pack_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to store, with `log_flux` quantised and delta-encoded along log g."""
        quantised = np.round(np.maximum(self.log_flux, _MIN_LOG_FLUX) * _QUANTA_PER_DEX)
        deltas = np.diff(quantised.astype(np.int16), axis=1, prepend=np.int16(0))
        return vars(self) | {"log_flux": deltas}

    def compute_zero_point(self, response: np.ndarray, system: str) -> float:
        """Return the absolute magnitude of a 1 L☉ star for which ``flux @ response`` is 1."""
        reference_spectrum = {"AB": _AB_SPECTRUM, "Vega": self.vega}[system]
        return 2.5 * np.log10(reference_spectrum @ response / _SOLAR_FLUX_AT_10_PC)

    def tabulate_band(self, response: np.ndarray, system: str) -> BandTable:
        """Compute the synthetic photometry of one passband.

        Parameters
        ----------
        response : ndarray, shape (wavelength,)
            From `bin_response`.
        system : {"AB", "Vega"}
        """
        in_band = response > 0
        photons = 10 ** self.log_flux[..., in_band].astype(float) * response[in_band]
        total = photons.sum(axis=-1)
        photons /= total[..., None]
        law = self.law[in_band]
        mean_wavelength = (photons @ WAVELENGTH[in_band])[..., None]
        wavelength = interpolate_dwarf(mean_wavelength, SUN_LIKE_TEFF).item()

        A = _FIT_EXTINCTIONS
        exact = -2.5 * np.log10(photons @ 10 ** (-0.4 * np.outer(law, A)))
        max_A = _MAX_INFRARED_A if wavelength > _INFRARED_WAVELENGTH else _MAX_OPTICAL_A
        weight = np.where(max_A >= A, 1, _OUT_OF_RANGE_WEIGHT) / np.sqrt(A)
        slope, curve, knee = fit_extinction(A, exact, weight)

        reddened = photons * 10 ** (-0.4 * _R_SLOPE_EXTINCTION * law)
        r_slope = reddened @ self.law_tilt[in_band] / reddened.sum(axis=-1)
        magnitude = self.compute_zero_point(response, system) - 2.5 * np.log10(total)
        values = np.stack([magnitude, slope, curve, r_slope], axis=-1)
        return BandTable(values.astype(np.float32), knee, wavelength)


def integrate_bins(wavelength: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Integrate piecewise-linear curves over each bin of `WAVELENGTH_EDGES`.

    `values` has shape (..., wavelength), and is taken as zero outside the range of `wavelength`.
    """
    edges = WAVELENGTH_EDGES.clip(wavelength[0], wavelength[-1])
    points = np.union1d(wavelength, edges)
    curves = np.array([np.interp(points, wavelength, row) for row in np.atleast_2d(values)])
    areas = (curves[:, 1:] + curves[:, :-1]) / 2 * np.diff(points)
    sums = np.add.reduceat(np.pad(areas, ((0, 0), (0, 1))), np.searchsorted(points, edges), axis=1)
    return (sums[:, :-1] * (np.diff(edges) > 0)).reshape(*values.shape[:-1], -1)


def bin_response(wavelength: np.ndarray, transmission: np.ndarray) -> np.ndarray:
    """Return the normalised weights that turn λF_λ into a photon count.

    `wavelength` is in Å, and `transmission` is per photon.
    """
    response = integrate_bins(wavelength, transmission)
    return response / response.sum()


def interpolate_nodes(
    table: np.ndarray, log_teff: np.ndarray, logg: np.ndarray | float, feh: np.ndarray | float
) -> np.ndarray:
    """Interpolate a table over `NODES` trilinearly, clamping the coordinates at its edges.

    Parameters
    ----------
    table : ndarray, shape (log Teff, log g, [Fe/H], column)
    log_teff, logg, feh : ndarray
        They broadcast to shape (star,).

    Returns
    -------
    ndarray, shape (star, column)
    """
    lower_indices, weights = [], []
    for nodes, value in zip(NODES, np.broadcast_arrays(log_teff, logg, feh), strict=True):
        fractional_index = np.interp(value, nodes, np.arange(len(nodes)))
        lower_indices.append(np.minimum(fractional_index.astype(np.intp), len(nodes) - 2))
        fraction = (fractional_index - lower_indices[-1]).astype(table.dtype)
        weights.append((1 - fraction, fraction))
    rows = table.reshape(-1, table.shape[-1])
    base = np.ravel_multi_index(lower_indices, table.shape[:3])
    result = np.zeros((*base.shape, rows.shape[1]), table.dtype)
    for i, j, k in product((0, 1), repeat=3):
        corner = rows.take(base + np.ravel_multi_index((i, j, k), table.shape[:3]), axis=0)
        corner *= (weights[0][i] * weights[1][j] * weights[2][k])[..., None]
        result += corner
    return result


def interpolate_dwarf(table: np.ndarray, teff: float) -> np.ndarray:
    """Return a table's columns for a dwarf of solar metallicity, with `teff` in K."""
    return interpolate_nodes(table, np.log10([teff]), DWARF_LOGG, 0.0)[0]


def fit_extinction(
    A: np.ndarray, extinction: np.ndarray, weight: np.ndarray, knees: np.ndarray = _KNEES
) -> tuple[np.ndarray, np.ndarray, float]:
    """Fit the form of `evaluate_extinction` by weighted least squares, with one shared knee.

    Parameters
    ----------
    A, weight : ndarray, shape (point,)
    extinction : ndarray, shape (..., point)
    knees : ndarray, optional
        The candidates for the knee.

    Returns
    -------
    slope, curve : ndarray, shape (...)
    knee : float
    """
    target = extinction.reshape(-1, len(A)) * weight

    def solve_coefficients(knee: float) -> tuple[float, np.ndarray]:
        design = np.stack([A, A**2 / (1 + A / knee)]) * weight
        coefficients = target @ np.linalg.pinv(design)
        return np.square(coefficients @ design - target).sum(), coefficients

    knee = min(knees, key=lambda knee: solve_coefficients(knee)[0])
    slope, curve = solve_coefficients(knee)[1].T.reshape(2, *extinction.shape[:-1])
    return slope, curve, float(knee)
