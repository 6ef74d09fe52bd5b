"""The grid of stellar types, and the forward model from a type to its magnitudes."""

from dataclasses import dataclass

import numpy as np

MODEL_VERSION = "parsec-1"
REFERENCE_IMF_SLOPE = 2.7
REFERENCE_R = 3.1
# A_V and E(B−V) per mag of extinction at 6250 Å: Fitzpatrick & Massa (2007), at R = 3.1.
AV_PER_A = 1.199
EBV_PER_A = AV_PER_A / REFERENCE_R


@dataclass(frozen=True, eq=False)
class StellarGrid:
    """The occupied cells, or types, of a lattice in log Teff, log g, [Fe/H] and companion class.

    Values are means over a cell's stars. Teff, log g, mass and age are the primary's. The types
    list every single star, then the same stars again for each companion class. Arrays are float32,
    except `cell`, and are shared between callers: treat them as read-only.

    Attributes
    ----------
    bands : tuple of str
    log_teff_edges, logg_edges, feh_edges : ndarray
        The cell edges of the lattice.
    mass_ratios : ndarray, shape (companion,)
        The first is 0, for no companion or a negligible one.
    companion_fractions : ndarray, shape (companion,)
        The fraction of binaries in each class.
    age_edges : ndarray, shape (age + 1,)
        In Gyr.
    cell : ndarray of int32, shape (type, 4)
        Indices along log Teff, log g, [Fe/H] and companion class.
    log_teff, logg, feh, mass : ndarray, shape (type,)
        `mass` is the initial mass in M☉.
    number : ndarray, shape (type, age)
        The integral of mass^-2.7 d(mass) d(age / Gyr) over the cell: the Jacobian from mass and age
        to Teff and log g. It is the same for every companion class.
    magnitude : ndarray, shape (type, band)
        Absolute magnitudes, with the companion's flux included.
    slope, curve, r_slope : ndarray, shape (type, band)
    knee : ndarray, shape (band,)
        A band's extinction is ``A (slope + r_slope (1/R - 1/3.1)) + curve A² / (1 + |A| / knee)``.
    wavelength : ndarray, shape (band,)
        The effective wavelength in Å, for an unreddened Sun-like star.
    band_weights : ndarray, shape (band, real band)
        Each band as a linear combination of real bands: the identity, without colour bands.
    mean_slope : ndarray, shape (real band,)
        The mean of `slope` over a regular subsample of the types.
    """

    bands: tuple[str, ...]
    log_teff_edges: np.ndarray
    logg_edges: np.ndarray
    feh_edges: np.ndarray
    mass_ratios: np.ndarray
    companion_fractions: np.ndarray
    age_edges: np.ndarray
    cell: np.ndarray
    log_teff: np.ndarray
    logg: np.ndarray
    feh: np.ndarray
    mass: np.ndarray
    number: np.ndarray
    magnitude: np.ndarray
    slope: np.ndarray
    curve: np.ndarray
    r_slope: np.ndarray
    knee: np.ndarray
    wavelength: np.ndarray
    band_weights: np.ndarray
    mean_slope: np.ndarray

    def compute_extinction(
        self, types: np.ndarray, A: np.ndarray, R: np.ndarray | float = REFERENCE_R
    ) -> np.ndarray:
        """Return the extinction in each band.

        Parameters
        ----------
        types : ndarray of int, shape (star,)
        A : ndarray, shape (star,)
            The extinction in mag at 6250 Å.
        R : ndarray or float, optional
            The reddening law's parameter.

        Returns
        -------
        ndarray, shape (star, band)
            In mag.
        """
        inverse_r_offset = 1 / np.asarray(R)[..., None] - 1 / REFERENCE_R
        slope = self.slope[types] + self.r_slope[types] * inverse_r_offset
        return evaluate_extinction(np.asarray(A)[..., None], slope, self.curve[types], self.knee)


def evaluate_extinction(
    A: np.ndarray, slope: np.ndarray | float, curve: np.ndarray | float, knee: np.ndarray | float
) -> np.ndarray:
    """Return a band's extinction: quadratic in `A` well below `knee`, and linear far above it."""
    return A * slope + curve * A**2 / (1 + np.abs(A) / knee)
