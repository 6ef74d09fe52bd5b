"""Gaia's BP and RP where they are not plain measurements (Riello et al. 2021, A&A 649, A3)."""

import numpy as np
from numpy.polynomial.polynomial import polyval

# Fainter mean BP magnitudes are too bright, since epochs below 1 e⁻/s are discarded (section 8.1).
MAX_BP = 20.3
# The same limit on the colour band G + (BP − RP). It equals BP = 20.3 at BP − RP = 1.2 and is
# stricter for redder stars. A limit on the band itself is one that the selection function models.
MAX_COLOUR_BAND = 21.0
_EXCESS_SIGMA_COUNT = 3
_MIN_EXCESS = 0.05  # 4% of the flux: less contamination than that is within the models' errors
# Vega zero points of G, BP and RP (Evans et al. 2018; Riello et al. 2021)
_ZERO_POINTS = {"DR2": (25.6884, 25.3514, 24.7619), "DR3": (25.6874, 25.3385, 24.7479)}


def compute_excess_factor(
    g: np.ndarray, bp: np.ndarray, rp: np.ndarray, release: str
) -> np.ndarray:
    """Return the flux ratio (BP + RP) / G, from the magnitudes of `release` "DR2" or "DR3"."""
    g_flux, bp_flux, rp_flux = (
        10 ** (0.4 * (zero_point - mag))
        for mag, zero_point in zip((g, bp, rp), _ZERO_POINTS[release], strict=True)
    )
    return (bp_flux + rp_flux) / g_flux


def compute_expected_excess(colour: np.ndarray) -> np.ndarray:
    """Return DR3's excess factor of an isolated star of this BP − RP: equation 6 and table 2."""
    return np.select(
        [colour < 0.5, colour < 4],
        [
            polyval(colour, (1.154360, 0.033772, 0.032277)),
            polyval(colour, (1.162004, 0.011464, 0.049255, -0.005879)),
        ],
        polyval(colour, (1.057572, 0.140537)),
    )


def allow_for_bp_bias(
    bp: np.ndarray, colour: np.ndarray, excess: np.ndarray, release: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return BP − RP and the excess factor, with each faint BP moved twice as far beyond `MAX_BP`.

    The bias of faint BP raises the corrected excess factor of isolated red stars. Without this
    allowance `find_blends` would reject their RP, and so select against dust.
    """
    bias = np.fmax(bp - MAX_BP, 0)
    _, bp_zero_point, rp_zero_point = _ZERO_POINTS[release]
    flux_ratio = 10 ** (0.4 * (bp_zero_point - rp_zero_point - colour))  # BP over RP
    return colour + bias, excess * (1 + flux_ratio * 10 ** (-0.4 * bias)) / (1 + flux_ratio)


def find_blends(g: np.ndarray, colour: np.ndarray, excess: np.ndarray, release: str) -> np.ndarray:
    """Return a mask of the stars whose BP and RP hold the light of a neighbour or a nebula.

    In DR3 their corrected excess factor C* exceeds three times its scatter (equation 18). In DR2
    the factor exceeds 1.3 + 0.06 (BP − RP)² (Evans et al. 2018, A&A 616, A4).
    """
    if release == "DR2":
        return excess > 1.3 + 0.06 * colour**2
    scatter = 0.0059898 + 8.817481e-12 * g**7.618399
    limit = np.maximum(_EXCESS_SIGMA_COUNT * scatter, _MIN_EXCESS)
    return excess - compute_expected_excess(colour) > limit
