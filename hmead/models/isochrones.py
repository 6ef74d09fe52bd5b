"""Isochrones, and interpolation between two of them at equal evolutionary phase.

An isochrone is an array of stars, as defined in `hmead.models.assembly`, in order of initial mass.

Phases are aligned by dynamic time warping (Sakoe & Chiba 1978) on position, direction and density
of stars in the HR diagram. PARSEC's own phase labels change meaning between ages, and older tables
have none.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from hmead.models.assembly import LOG_L, LOG_MASS, LOG_TEFF, LOGG
from hmead.models.spectra import NODES
from hmead.utils.numba_cache import jit_cached

Isochrones = dict[float, dict[float, np.ndarray]]  # by [Fe/H], then by log age in years

_HR_SCALE = np.array([8.0, 1.0])  # arc length in the HR diagram, per dex of Teff and of L
_ARC_STEP = 0.03  # the spacing at which isochrones are compared
_DERIVATIVE_WEIGHT = 0.3  # of direction and density in the features, relative to position
_WARP_PENALTY = 0.02  # the cost of advancing along only one isochrone
_PATH_SIGMA = 2.0  # steps; the smoothing of the warping path
_PATH_PADDING = 8  # steps
_HELIUM_FLASH_DROP = 0.7  # dex; only the helium flash lowers log L this much between two rows
_FEH_TOLERANCE = 0.005  # dex
_DWARF_LOGG_RAMP = 2.0, 3.0


def clean_isochrone(rows: np.ndarray) -> np.ndarray:
    """Make mass monotonic despite rounding, and give the helium flash a mass interval of zero."""
    rows = rows.astype(float)
    rows[:, LOG_MASS] = np.maximum.accumulate(rows[:, LOG_MASS])
    tips = np.flatnonzero(np.diff(rows[:, LOG_L]) < -_HELIUM_FLASH_DROP)
    after_flash = rows[tips + 1]
    after_flash[:, LOG_MASS] = rows[tips, LOG_MASS]
    return np.insert(rows, tips + 1, after_flash, axis=0)


def compute_dwarf_weight(logg: np.ndarray) -> np.ndarray:
    """Return the weight of the cool-dwarf calibration: 0 for giants, rising to 1 for dwarfs."""
    return np.interp(logg, _DWARF_LOGG_RAMP, [0, 1])


def shift_teff(rows: np.ndarray, teff_shift: np.ndarray) -> np.ndarray:
    """Move cool dwarfs to the empirical Teff scale, at constant mass and luminosity.

    `teff_shift` is in dex, at the spectral library's nodes.
    """
    shift = np.interp(rows[:, LOG_TEFF], NODES[0], teff_shift) * compute_dwarf_weight(rows[:, LOGG])
    rows = rows.copy()
    rows[:, LOG_TEFF] += shift
    rows[:, LOGG] += 4 * shift
    return rows


def interpolate_rows(x: np.ndarray, knots: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Interpolate every column of `rows`, which lie at the increasing `knots`, linearly to `x`."""
    return np.stack([np.interp(x, knots, column) for column in rows.T], axis=-1)


def compute_interpolation_weights(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return the (x, knot) weights of linear interpolation, constant beyond the outer knots."""
    return interpolate_rows(x, knots, np.eye(len(knots)))


def align_isochrones(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Resample two isochrones so that equal row indices are equal evolutionary phases."""
    first_arc, first_features = _compute_phase_features(first)
    second_arc, second_features = _compute_phase_features(second)
    path = _find_warping_path(first_features, second_features)
    # Smooth the integer path. Odd reflection keeps its end points fixed.
    padding = (_PATH_PADDING, _PATH_PADDING), (0, 0)
    padded = np.pad(path, padding, mode="reflect", reflect_type="odd")
    path = gaussian_filter1d(padded, _PATH_SIGMA, axis=0)[_PATH_PADDING:-_PATH_PADDING]
    path = interpolate_rows(np.arange(2 * len(path) - 1) / 2, np.arange(len(path)), path)
    return (
        interpolate_rows(path[:, 0], first_arc, first),
        interpolate_rows(path[:, 1], second_arc, second),
    )


def interpolate_metallicity(isochrones: Isochrones, feh: float) -> dict[float, np.ndarray]:
    """Return the isochrone of every log age, at an [Fe/H] within the range of `isochrones`."""
    tabulated = np.array(sorted(isochrones))
    nearest = tabulated[np.argmin(np.abs(tabulated - feh))]
    if abs(nearest - feh) < _FEH_TOLERANCE:
        return isochrones[nearest]
    low, high = tabulated[tabulated < feh][-1], tabulated[tabulated > feh][0]
    fraction = (feh - low) / (high - low)
    by_age = {}
    for log_age, rows in isochrones[low].items():
        metal_poor, metal_rich = align_isochrones(rows, isochrones[high][log_age])
        by_age[log_age] = metal_poor + fraction * (metal_rich - metal_poor)
    return by_age


def _compute_phase_features(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's arc length in steps, and the (step, feature) array that is aligned."""
    position = rows[:, [LOG_TEFF, LOG_L]] * _HR_SCALE
    length = np.append(0, np.cumsum(np.hypot(*np.diff(position, axis=0).T) + 1e-9))
    step_count = max(int(length[-1] / _ARC_STEP), 8)
    arc = length * step_count / length[-1]
    columns = np.column_stack([position, rows[:, LOG_MASS]])
    resampled = interpolate_rows(np.arange(step_count + 1), arc, columns)
    gradient = np.gradient(resampled, axis=0) / _ARC_STEP
    derivatives = np.column_stack([gradient[:, :2], np.log10(gradient[:, 2] + 1e-6)])
    return arc, np.column_stack([resampled[:, :2], _DERIVATIVE_WEIGHT * derivatives])


@jit_cached(nogil=True)
def _find_warping_path(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the monotonic (point, 2) path of indices with the least squared feature distance."""
    advance_first, advance_second = 1, 2  # 0 advances both
    total = np.full((len(first) + 1, len(second) + 1), np.inf)
    move = np.zeros(total.shape, np.int8)
    total[0, 0] = 0.0
    for i in range(1, len(first) + 1):
        for j in range(1, len(second) + 1):
            cost = 0.0
            for k in range(first.shape[1]):
                cost += (first[i - 1, k] - second[j - 1, k]) ** 2
            best = total[i - 1, j - 1] + cost
            if total[i - 1, j] + _WARP_PENALTY < best:
                best, move[i, j] = total[i - 1, j] + _WARP_PENALTY, advance_first
            if total[i, j - 1] + _WARP_PENALTY < best:
                best, move[i, j] = total[i, j - 1] + _WARP_PENALTY, advance_second
            total[i, j] = best + cost
    i, j = len(first), len(second)
    path = np.empty((i + j, 2))
    start = len(path)
    while i > 0:
        start -= 1
        path[start] = i - 1, j - 1
        i, j = i - (move[i, j] != advance_second), j - (move[i, j] != advance_first)
    return path[start:]
