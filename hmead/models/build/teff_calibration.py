"""Calibrating cool dwarfs on the empirical sequence of Pecaut & Mamajek (2013).

The models have two errors below 4500 K. PARSEC's M dwarfs are too cool for their luminosity, which
a shift in Teff corrects. PHOENIX's molecular bands are too shallow, so each spectrum is replaced by
a slightly cooler one, attenuated by a smooth function of wavelength. Correcting the spectra, and
not the magnitudes, corrects every passband.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares

from hmead.models.assembly import LOG_L, LOG_MASS, LOG_TEFF, LOGG
from hmead.models.build.downloads import ModelSources
from hmead.models.isochrones import (
    Isochrones,
    compute_dwarf_weight,
    compute_interpolation_weights,
    interpolate_metallicity,
    interpolate_rows,
)
from hmead.models.spectra import NODES, SOLAR_MBOL, WAVELENGTH, SpectralLibrary, interpolate_nodes

_DWARF_LOG_AGE = 9.6
_MAX_SHIFTED_LOG_TEFF = np.log10(3900)
_MIN_TEFF = 2550  # K; later types have dusty atmospheres, and include brown dwarfs
_MIN_ZERO_POINT_TEFF = 4800  # K
# The correction is zero at the last of these knots.
_TEFF_KNOTS = np.log10([2600, 2900, 3150, 3400, 3650, 3900, 4200, 4500])
# Knots in Å, and the free parameter of each. The attenuation is grey from 4600 to 9000 Å, where the
# table has too few colours to improve on the molecular bands of a cooler model.
_WAVELENGTH_KNOTS = np.log([3600, 4200, 4600, 9000, 12400, 16500, 21600])
_PARAMETER_OF_KNOT = np.array([0, 1, 2, 2, 3, 4, 5])
_PASSBANDS = {
    **{name: (f"bessell_{name}", "Vega") for name in "UBVRI"},
    **{name: (f"twomass_{name}", "Vega") for name in ("J", "H", "Ks")},
    **{name: (f"gaia_{name.lower()}_dr2rev", "Vega") for name in ("G", "BP", "RP")},
    **{name: (f"sdss_{name}0", "AB") for name in "griz"},
}
# Each column of the table: the two magnitudes whose difference it is, and its assumed error.
_COLOURS = {
    "M_Ks": ("Ks", None, 0.02),
    "U-B": ("U", "B", 0.05),
    "B-V": ("B", "V", 0.02),
    "V-Rc": ("V", "R", 0.02),
    "V-Ic": ("V", "I", 0.02),
    "V-Ks": ("V", "Ks", 0.03),
    "J-H": ("J", "H", 0.01),
    "H-Ks": ("H", "Ks", 0.01),
    "G-V": ("G", "V", 0.06),  # these are from Gaia DR2, whose passbands are poorly known
    "Bp-Rp": ("BP", "RP", 0.06),
    "G-Rp": ("G", "RP", 0.06),
    "g-r": ("g", "r", 0.03),
    "i-z": ("i", "z", 0.04),
}
# Tikhonov regularisation: prior standard deviations of the correction, and of its second
# difference between Teff knots, in mag.
_CORRECTION_SIGMA = 0.3
_SECOND_DIFFERENCE_SIGMA = 0.05
_COOLING_SCALE = 0.1  # dex of Teff per unit of its parameter, to make that comparable to mag


def calibrate_library(
    library: SpectralLibrary, isochrones: Isochrones, sources: ModelSources
) -> SpectralLibrary:
    """Return `library` with its cool dwarfs corrected, and with the isochrones' Teff shift."""
    table = sources.read_dwarf_sequence()
    table = {name: column[table["Teff"] > _MIN_TEFF] for name, column in table.items()}
    solar = interpolate_metallicity(isochrones, 0.0)[_DWARF_LOG_AGE]
    solar = solar[solar[:, LOG_MASS] < 0]
    model = interpolate_rows(table["logL"], solar[:, LOG_L], solar)

    log_teff, logg, _ = NODES
    correction = _fit_spectral_correction(library, table, model[:, LOGG], sources)
    cooler_log_teff, attenuation = _evaluate_correction(correction, log_teff)
    weights = compute_interpolation_weights(cooler_log_teff, log_teff)
    corrected = np.tensordot(weights, library.log_flux, axes=1) - 0.4 * attenuation[:, None, None]
    dwarf_weight = compute_dwarf_weight(logg)[:, None, None]  # the table has no giants
    return replace(
        library,
        log_flux=library.log_flux + dwarf_weight * (corrected - library.log_flux),
        teff_shift=_fit_teff_shift(model[:, LOG_TEFF], np.log10(table["Teff"])),
    )


def _evaluate_correction(
    correction: np.ndarray, log_teff: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each star's replacement log Teff, and its (star, wavelength) attenuation in mag."""
    values = compute_interpolation_weights(log_teff, _TEFF_KNOTS) @ correction
    weights = compute_interpolation_weights(np.log(WAVELENGTH), _WAVELENGTH_KNOTS)
    return log_teff - _COOLING_SCALE * values[:, -1], values[:, _PARAMETER_OF_KNOT] @ weights.T


def _fit_teff_shift(model: np.ndarray, empirical: np.ndarray) -> np.ndarray:
    """Fit a cubic to the empirical minus the model log Teff, and return it at the nodes."""

    def build_design_matrix(log_teff: np.ndarray) -> np.ndarray:
        x = (_MAX_SHIFTED_LOG_TEFF - np.maximum(log_teff, model.min())).clip(0)
        return x[:, None] ** [1, 2, 3]

    coefficients = np.linalg.lstsq(build_design_matrix(model), empirical - model)[0]
    return build_design_matrix(NODES[0]) @ coefficients


def _fit_spectral_correction(
    library: SpectralLibrary, table: dict[str, np.ndarray], logg: np.ndarray, sources: ModelSources
) -> np.ndarray:
    """Return the (Teff knot, parameter) correction: the attenuations, and lastly the cooling."""
    log_teff = np.log10(table["Teff"])
    responses = {name: sources.read_response(curve) for name, (curve, _) in _PASSBANDS.items()}
    zero_points = {
        name: library.compute_zero_point(responses[name], system)
        for name, (_, system) in _PASSBANDS.items()
    }
    shape = len(_TEFF_KNOTS) - 1, _PARAMETER_OF_KNOT.max() + 2
    errors = np.array([error for _, _, error in _COLOURS.values()])[:, None]

    def unpack_correction(parameters: np.ndarray) -> np.ndarray:
        return np.pad(parameters.reshape(shape), ((0, 1), (0, 0)))

    def compute_colour_residuals(parameters: np.ndarray) -> np.ndarray:
        cooler_log_teff, attenuation = _evaluate_correction(unpack_correction(parameters), log_teff)
        log_flux = interpolate_nodes(library.log_flux, cooler_log_teff, logg, 0.0)
        flux = 10 ** (log_flux - 0.4 * attenuation)
        absolute: dict[str | None, np.ndarray] = {
            name: zero_points[name] - 2.5 * np.log10(flux @ response) + table["Mbol"] - SOLAR_MBOL
            for name, response in responses.items()
        }
        absolute[None] = np.zeros_like(log_teff)
        return np.array(
            [absolute[blue] - absolute[red] - table[c] for c, (blue, red, _) in _COLOURS.items()]
        )

    initial = np.zeros(shape).ravel()
    # The mean residual of G and early K dwarfs is a zero-point error, and is not corrected.
    warm_residuals = compute_colour_residuals(initial)[:, table["Teff"] > _MIN_ZERO_POINT_TEFF]
    zero_point_errors = np.nan_to_num(warm_residuals.mean(axis=1, keepdims=True))

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        colours = np.nan_to_num((compute_colour_residuals(parameters) - zero_point_errors) / errors)
        curvature = np.diff(unpack_correction(parameters), 2, axis=0) / _SECOND_DIFFERENCE_SIGMA
        return np.concatenate([colours.ravel(), curvature.ravel(), parameters / _CORRECTION_SIGMA])

    return unpack_correction(least_squares(compute_residuals, initial).x)
