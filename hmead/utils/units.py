"""Unit conversion of arguments."""

from typing import Any

import numpy as np
from astropy import units as u

from hmead.errors import HmeadError
from hmead.utils.fields import make_value_error


def to_unit_value(value: Any, unit: u.UnitBase) -> Any:
    """Return `value` in `unit`. A number without a unit is assumed to be in `unit`."""
    try:
        return u.Quantity(value, unit).value
    except TypeError, ValueError:
        raise HmeadError(f"Expected a value in {unit}, got {value!r}.") from None


def to_parsecs(distance: Any) -> np.ndarray:
    """Return a non-negative length in pc. `distance` must have a unit."""
    try:
        parsecs = u.Quantity(distance).to_value(u.pc)
    except TypeError, ValueError:
        raise make_value_error(
            "distance", "a length with its unit, such as 2 * u.kpc", distance
        ) from None
    if np.any(parsecs < 0):
        raise HmeadError(f"distance cannot be negative, got {np.nanmin(parsecs):g} pc.")
    return parsecs
