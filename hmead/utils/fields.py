"""Dataclass fields with a range and a line of help, and the validation of arguments."""

import math
import reprlib
from contextlib import suppress
from dataclasses import field, fields
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np
lazy from astropy import units as u

from hmead.errors import HmeadError


def setting(default: Any, help: str, low: float | None = None, high: float | None = None) -> Any:
    """Declare a dataclass field with a line of help and, for a number, its inclusive range."""
    return field(default=default, metadata={"help": help, "low": low, "high": high})


def make_value_error(name: str, requirement: str, value: object) -> HmeadError:
    """Return the error for parameter `name`, whose `value` is not `requirement`."""
    text = str(value) if hasattr(value, "unit") else reprlib.repr(value)
    return HmeadError(f"{name} must be {requirement}, got {' '.join(text.split())[:100]}.")


def validate_number(
    name: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    unit: str | None = None,
    integer: bool = False,
) -> Any:
    """Return `value` as a Python int or float, or raise an error that names it.

    Parameters
    ----------
    name : str
        The parameter's name.
    value : number or Quantity
        NaN, None and booleans are rejected.
    low, high : float, optional
        The inclusive range.
    unit : str, optional
        The unit to which a Quantity is converted, and in which a bare number is taken to be.
    integer : bool, optional
        Whether to require an integer. An integral float, such as 1e3, is converted.
    """
    number = value
    if hasattr(value, "unit"):
        with suppress(TypeError, ValueError):
            number = u.Quantity(value, unit or "").value
    if isinstance(number, np.generic | np.ndarray) and number.ndim == 0:
        number = number.item()
    if isinstance(number, Real) and not isinstance(number, bool) and low <= number <= high:  # type: ignore[operator]
        if isinstance(number, Integral) or (integer and number % 1 == 0):
            return int(number)  # type: ignore[call-overload]
        if not integer:
            return float(number)
    requirement = "an integer" if integer else "a number"
    if math.isfinite(low):
        requirement += f" from {low:g} to {high:g}" if high < math.inf else f" of at least {low:g}"
    raise make_value_error(name, f"{requirement} in {unit}" if unit else requirement, value)


def validate_type[T](name: str, value: Any, expected_type: type[T]) -> T:
    """Return `value` if it is an instance of `expected_type`, a class that hmead exports."""
    if not isinstance(value, expected_type):
        raise make_value_error(name, f"a hmead.{expected_type.__name__}", value)
    return value


def validate_scalar_fields(instance: Any) -> None:
    """Check and normalise the boolean fields, and those with a range, of a frozen dataclass."""
    for item in fields(instance):
        value, types = getattr(instance, item.name), get_args(item.type) or (item.type,)
        if value is None and type(None) in types:
            continue
        if bool in types:
            if not isinstance(value, bool | np.bool_):
                raise make_value_error(item.name, "True or False", value)
            vars(instance)[item.name] = bool(value)
        elif (low := item.metadata.get("low")) is not None:
            vars(instance)[item.name] = validate_number(
                item.name, value, low, item.metadata["high"], integer=int in types
            )
