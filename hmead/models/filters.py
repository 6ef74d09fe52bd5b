"""`Filter`: a band defined by a user's transmission curve."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from math import isclose
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from hmead.errors import HmeadError
from hmead.models.spectra import WAVELENGTH_EDGES, bin_response
from hmead.utils.text import decode_text

MAX_FILE_BYTES = 20_000_000
_ANGSTROMS_PER_UNIT = {"Angstrom": 1.0, "nm": 10.0, "um": 1e4}
_MAX_NEGATIVE_TRANSMISSION = 0.05  # relative to the peak; smaller values are measurement noise
_MAX_UNCOVERED_FRACTION = 0.002  # of a curve's area, outside the spectral library
_ADJACENT_WAVELENGTH_TOLERANCE = 0.25  # relative

CurveArrays = tuple[ArrayLike, ArrayLike] | np.ndarray


@dataclass(frozen=True, init=False)
class Filter:
    """A band defined by its transmission curve.

    Parameters
    ----------
    name : str
        The band's name. The name of a built-in band replaces that band.
    curve : path or (array_like, array_like)
        A text file whose first two columns are wavelength and transmission, or those two arrays.
        The transmission may have any scale.
    system : {"AB", "Vega"}, optional
    unit : {"Angstrom", "nm", "um"}, optional
        The unit of wavelengths that are not a Quantity. The default is "Angstrom".
    detector : {"photon", "energy"}, optional
        Whether the curve is the signal per photon or per unit of energy.

    Raises
    ------
    HmeadError
        If the curve is malformed, or lies outside 2500 Å to 5.5 µm.

    Examples
    --------
    >>> green = hmead.Filter("green", ([535, 540, 555, 560], [0, 0.9, 0.9, 0]), unit="nm")
    """

    name: str
    system: str
    response: tuple[float, ...] = field(repr=False)  # on the bins of the spectral library

    def __init__(
        self,
        name: str,
        curve: str | PathLike[str] | CurveArrays,
        system: str = "AB",
        *,
        unit: str | None = None,
        detector: str = "photon",
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[\w.+-]+", name, re.ASCII):
            raise HmeadError(f"Filter.name must be letters, digits and _ . + -, got {name!r}.")
        system = _match_choice("system", system, ("AB", "Vega"))
        unit = unit and _match_choice("unit", unit, tuple(_ANGSTROMS_PER_UNIT))
        detector = _match_choice("detector", detector, ("photon", "energy"))
        if isinstance(curve, str | PathLike):
            curve = _read_curve(Path(curve).expanduser(), unit)
        wavelength, transmission = _validate_curve(name, curve, unit or "Angstrom")
        if detector == "energy":
            transmission = transmission / wavelength
        response = tuple(bin_response(wavelength, transmission).tolist())
        vars(self).update(name=name, system=system, response=response)


def _match_choice(parameter: str, value: str, choices: tuple[str, ...]) -> str:
    """Return the choice that equals `value`, ignoring case."""
    for choice in choices:
        if str(value).lower() == choice.lower():
            return choice
    raise HmeadError(f"Filter.{parameter} must be one of {', '.join(choices)}, got {value!r}.")


def _read_curve(path: Path, unit: str | None) -> np.ndarray:
    """Return the first two columns of a text file, after any header lines.

    `read_table` is not used: the headers of filter files are free text, which often starts with a
    number ("4 rows of F555W"), and a table reader must reject that as a malformed row.
    """
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise HmeadError(f"{path} exceeds the {MAX_FILE_BYTES // 10**6} MB limit for a filter.")
        text = decode_text(path.read_bytes())
    except OSError as error:
        raise HmeadError(f"Cannot read {path}: {error.strerror}.") from error
    rows: list[tuple[float, float]] = []
    header_line_number, header_tokens = 0, list[str]()  # of the last header line
    for line_number, line in enumerate(text.splitlines(), 1):
        line = line.partition("#")[0].strip().replace('"', "")
        if re.search(r"[;\t]|\d +\d", line):  # with another delimiter, commas are decimal marks
            line = re.sub(r"(?<=\d),(?=\d)", ".", line)
        tokens = line.replace(",", " ").replace(";", " ").split()
        if not tokens:
            continue
        try:
            rows.append((float(tokens[0]), float(tokens[1])))
        except ValueError, IndexError:
            if rows:
                raise HmeadError(f"Line {line_number} of {path} is not two numbers.") from None
            header_line_number, header_tokens = line_number, re.split(r"\s*[,;\s]\s*", line)
    if not rows:
        raise HmeadError(f"{path} has no columns of wavelength and transmission.")
    if _is_malformed_row(header_tokens, rows[0][0]):
        raise HmeadError(
            f"Line {header_line_number} of {path} is not two numbers. "
            "If it is a header, start it with #."
        )
    if unit is None and re.search(r"(?<![a-z])(nm|nanomet)", text, re.IGNORECASE):
        raise HmeadError(f'{path} mentions nanometres: give unit="nm" or unit="Angstrom".')
    return np.array(rows).T


def _is_malformed_row(tokens: list[str], next_wavelength: float) -> bool:
    """Return whether the line before the first valid row is a data row and not a header.

    Headers contain numbers too: a row count, "2MASS J" or "656.3 nm H-alpha".
    """
    if len(tokens) < 2 or re.search(r"[A-Za-z]", "".join(tokens[2:])):
        return False
    with suppress(ValueError):
        if isclose(float(tokens[0]), next_wavelength, rel_tol=_ADJACENT_WAVELENGTH_TOLERANCE):
            return True
    return all(re.fullmatch(r"[\d.]+\D?[\d.]*", token) for token in tokens[:2])


def _validate_curve(name: str, curve: CurveArrays, unit: str) -> tuple[np.ndarray, np.ndarray]:
    """Return increasing wavelengths in Å and their transmissions, if the library covers them."""
    try:
        wavelengths, transmissions = curve
        if getattr(wavelengths, "unit", None) is not None:
            wavelengths, unit = wavelengths.to("Angstrom").value, "Angstrom"  # type: ignore[union-attr]
        points = np.array([np.asarray(wavelengths), np.asarray(transmissions)], float)
    except (TypeError, ValueError) as error:
        raise HmeadError(
            f"The curve of filter {name} must be a path, or wavelengths and transmissions of "
            "equal length."
        ) from error
    if points.ndim != 2 or not np.isfinite(points).all() or (points[0] <= 0).any():
        raise HmeadError(f"Filter {name} needs finite transmissions at positive wavelengths.")
    if points[0, 0] > points[0, -1]:  # reversed first, so that a vertical edge keeps its order
        points = points[:, ::-1]
    wavelength, transmission = points[:, np.argsort(points[0], kind="stable")]
    if transmission.min() < -_MAX_NEGATIVE_TRANSMISSION * transmission.max():
        raise HmeadError(f"Filter {name} has a negative transmission, {transmission.min():g}.")
    wavelength, transmission = wavelength * _ANGSTROMS_PER_UNIT[unit], transmission.clip(0)
    areas = np.diff(wavelength) * (transmission[1:] + transmission[:-1])
    if not areas.sum() > 0:
        raise HmeadError(f"Filter {name} transmits nothing: the area under its curve is 0.")
    low, high = WAVELENGTH_EDGES[[0, -1]]
    uncovered_area = areas[(wavelength[:-1] < low) | (wavelength[1:] > high)].sum()
    if uncovered_area > _MAX_UNCOVERED_FRACTION * areas.sum():
        raise HmeadError(
            f"Filter {name} spans {wavelength[0]:.6g} to {wavelength[-1]:.6g} Å, but the "
            f'spectra cover {low:.0f} to {high:.0f} Å. For other units, give unit="nm" or "um".'
        )
    return wavelength, transmission
