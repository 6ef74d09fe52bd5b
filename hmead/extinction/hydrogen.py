"""Converting an X-ray hydrogen column density to extinction."""

import math

import astropy.units as u

from hmead.utils.fields import validate_number

# N_H / A_V = (2.21 ± 0.09) × 10²¹ cm⁻² mag⁻¹, from supernova remnants (Güver & Özel 2009)
NH_PER_AV = 2.21e21
NH_PER_AV_RELATIVE_ERROR = 0.09 / 2.21
_COLUMN_RANGE = (1e17, 1e25)  # cm⁻²; the minimum rejects a value given in units of 10²²
_RATIO_RANGE = (1e20, 1e23)


def convert_hydrogen_column(
    nh: u.Quantity | float, error: u.Quantity | float = 0.0, nh_per_av: float = NH_PER_AV
) -> tuple[u.Quantity, u.Quantity]:
    """Convert a hydrogen column density to A_V.

    Parameters
    ----------
    nh, error : float or Quantity
        N_H and its 1σ error, in cm⁻².
    nh_per_av : float, optional
        N_H / A_V in cm⁻² mag⁻¹. The default is that of Güver & Özel (2009).

    Returns
    -------
    A_V, error : Quantity
        In mag. The error includes 4% for the ratio.

    Examples
    --------
    >>> distance = fit.distance_to(*hmead.convert_hydrogen_column(4e21, 5e20), band="A_V")
    """
    nh = validate_number("nh", nh, *_COLUMN_RANGE, unit="cm-2")
    if error != 0:
        error = validate_number("error", error, *_COLUMN_RANGE, unit="cm-2")
    nh_per_av = validate_number("nh_per_av", nh_per_av, *_RATIO_RANGE)
    total_error = math.hypot(u.Quantity(error).value, NH_PER_AV_RELATIVE_ERROR * nh)
    return nh / nh_per_av * u.mag, total_error / nh_per_av * u.mag
