"""Reading a user's isochrones: tables from PARSEC's CMD service, versions 2 and 3."""

import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from lzma import LZMAError
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from hmead.errors import HmeadError
from hmead.models.assembly import AGE_EDGES, LOG_TEFF, LOGG
from hmead.models.isochrones import Isochrones, clean_isochrone
from hmead.surveys import REGISTRY
from hmead.utils.files import is_larger_than, open_decompressed
from hmead.utils.text import decode_text

MAX_TABLE_BYTES = 500_000_000  # after decompression
MAX_AGE_STEP = 0.35  # dex
MIN_ISOCHRONE_ROWS = 10
TP_AGB_LABEL = 8  # PARSEC's label of the thermally pulsing AGB; it and later phases are omitted
_PARAMETER_COLUMNS = {  # each quantity's column in CMD 3 and in CMD 2
    "initial mass": ("Mini", "M_ini"),
    "log Teff": ("logTe",),
    "log L": ("logL", "logL/Lo"),
    "log g": ("logg", "logG"),
    "metallicity": ("Zini", "Z"),
    "age": ("logAge", "log(age/yr)", "Age"),
}
_MAX_Z = 0.2
# PARSEC's composition: Y = 0.2485 + 1.78 Z, so X = 0.7515 − 2.78 Z (Bressan et al. 2012).
_PRIMORDIAL_X = 0.7515
_X_PER_Z = 2.78
_SOLAR_Z_OVER_X = 0.0207
_MATCH_SCALE = (10, 1)  # the metric in log Teff and log g for matching two tables' rows

# Maps (stars, [Fe/H]) to magnitudes of shape (star, band).
SyntheticPhotometry = Callable[[np.ndarray, float], np.ndarray]


@dataclass(frozen=True, eq=False)
class ParsecIsochrone:
    """One isochrone of a file."""

    feh: float
    log_age: float  # years
    stars: np.ndarray  # (star, 4) log mass, log Teff, log L and log g
    magnitudes: dict[str, np.ndarray]  # by band


def read_isochrones(
    paths: tuple[Path, ...], bands: tuple[str, ...], compute_magnitudes: SyntheticPhotometry
) -> Isochrones:
    """Read isochrones, with a column for each band: the tabulated minus the synthetic magnitude.

    These offsets vary slowly, so they interpolate well, and they transfer between the tables of two
    photometric systems, whose rows differ.
    """
    groups: dict[float, dict[float, list[ParsecIsochrone]]] = {}
    for path in paths:
        for isochrone in read_parsec_file(path):
            groups.setdefault(isochrone.feh, {}).setdefault(isochrone.log_age, []).append(isochrone)
    _check_ages({feh: sorted(by_age) for feh, by_age in groups.items()})
    return {
        feh: {
            log_age: _merge_systems(group, bands, compute_magnitudes)
            for log_age, group in by_age.items()
        }
        for feh, by_age in groups.items()
    }


def read_parsec_file(path: Path) -> Iterator[ParsecIsochrone]:
    """Yield every isochrone in a file, which may be compressed."""
    preamble, names, values = _parse_table(path)
    parameter_indices = []
    for quantity, choices in _PARAMETER_COLUMNS.items():
        indices = [names.index(name) for name in choices if name in names]
        if not indices:
            raise HmeadError(f"{path} has no column for {quantity} ({' or '.join(choices)}).")
        parameter_indices.append(indices[0])
    band_indices = _find_band_columns(path, preamble, names)
    mass, log_teff, log_l, logg, z, age = values[:, parameter_indices].T
    is_finite = np.isfinite(values[:, [*parameter_indices, *band_indices.values()]]).all()
    if not (is_finite and len(mass) and np.all((mass > 0) & (age > 0) & (z > 0) & (z < _MAX_Z))):
        raise HmeadError(
            f"{path} has missing or impossible values: mass and age must be positive, and Z must "
            f"be between 0 and {_MAX_Z}."
        )
    stars = np.column_stack([np.log10(mass), log_teff, log_l, logg])
    log_age = np.log10(age) if "Age" in names else age
    feh = np.log10(z / (_PRIMORDIAL_X - _X_PER_Z * z) / _SOLAR_Z_OVER_X)
    is_last = (np.diff(z) != 0) | (np.diff(age) != 0) | (mass[1:] < mass[:-1] / 2)
    for rows in np.split(np.arange(len(mass)), np.flatnonzero(is_last) + 1):
        if len(rows) < MIN_ISOCHRONE_ROWS:
            raise HmeadError(
                f"{path} has {len(rows)} rows at log age {log_age[rows[0]]:.2f}; an isochrone "
                f"needs at least {MIN_ISOCHRONE_ROWS}."
            )
        yield ParsecIsochrone(
            feh=round(float(feh[rows[0]]), 2),
            log_age=round(float(log_age[rows[0]]), 3),
            stars=stars[rows],
            magnitudes={band: values[rows, index] for band, index in band_indices.items()},
        )


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file, open_decompressed(file) as stream:
            if is_larger_than(stream, MAX_TABLE_BYTES):
                raise HmeadError(
                    f"{path} exceeds {MAX_TABLE_BYTES // 10**6} MB. Use coarser steps."
                )
            return decode_text(stream.read())
    except (OSError, EOFError, zlib.error, LZMAError) as error:
        raise HmeadError(f"Cannot read {path}: {error}") from error


def _parse_table(path: Path) -> tuple[str, list[str], np.ndarray]:
    """Return a file's preamble, its column names, and its rows before the TP-AGB."""
    text = _read_text(path)
    header = re.search(r"^.*\blogTe\b.*$", text, re.MULTILINE)
    if header is None:
        raise HmeadError(f"{path} is not a PARSEC CMD table: it has no logTe column.")
    preamble, names = text[: header.start()], header[0].lstrip("# \t").split()
    a_v = re.search(r"extinction.*\bAv\s*=\s*(\d*\.?\d+)", preamble, re.IGNORECASE)
    if a_v and float(a_v[1]) > 0:
        raise HmeadError(f"{path} was made with Av = {a_v[1]}. Download it again with Av = 0.")
    lines = [line for line in text[header.end() :].splitlines() if line.lstrip()[:1].isdigit()]
    if not lines:
        raise HmeadError(f"{path} has no rows.")
    try:
        values = np.loadtxt(lines, ndmin=2)
    except ValueError as error:
        raise HmeadError(f"{path} is corrupt or truncated: {str(error).split(';')[0]}") from error
    if values.shape[1] != len(names):
        raise HmeadError(f"{path} names {len(names)} columns but has {values.shape[1]}.")
    for name in {"label", "stage"} & set(names):
        values = values[values[:, names.index(name)] < TP_AGB_LABEL]
    return preamble, names, values


def _find_band_columns(path: Path, preamble: str, names: list[str]) -> dict[str, int]:
    """Return each band's column index. Only the preamble tells one survey's J from another's."""
    system = re.search(r"Photometric system:(.*)", preamble)
    if system is None:
        raise HmeadError(f"{path} has no 'Photometric system' line in its header.")
    # Column 0 is skipped, and the last duplicate wins: in CMD 2, Z is the metallicity and a band.
    indices = {name.removesuffix("mag"): index for index, name in enumerate(names) if index}
    return {
        survey.get_band_name(band.symbol): indices[column]
        for survey in REGISTRY.values()
        if re.search(survey.parsec_system or survey.name, system[1], re.IGNORECASE)
        for band in survey.bands
        if (column := band.parsec_column or band.symbol) in indices
    }


def _check_ages(log_ages_by_feh: dict[float, list[float]]) -> None:
    first_feh, expected = next(iter(log_ages_by_feh.items()))
    for feh, log_ages in log_ages_by_feh.items():
        if log_ages != expected:
            raise HmeadError(
                f"The isochrones at [M/H] = {first_feh:g} and {feh:g} have different ages. "
                "Every metallicity needs the same ones."
            )
    youngest, oldest = np.log10(AGE_EDGES[[0, -1]]) + 9
    if len(expected) < 2 or expected[0] >= oldest or expected[-1] <= youngest:
        raise HmeadError(
            f"Field stars need isochrones over a range of ages, within log age {youngest:.2f} to "
            f"{oldest:.2f}, got {expected[0]:g} to {expected[-1]:g}."
        )
    if (step := np.diff(expected).max()) > MAX_AGE_STEP:
        raise HmeadError(
            f"The isochrones' ages have a gap of {step:.2f} dex; the maximum is {MAX_AGE_STEP}."
        )


def _merge_systems(
    group: list[ParsecIsochrone], bands: tuple[str, ...], compute_magnitudes: SyntheticPhotometry
) -> np.ndarray:
    """Return the first isochrone's stars, with each band's offsets from the first that has it."""
    first = group[0]
    offsets: dict[str, np.ndarray] = {}
    for isochrone in group:
        new_bands = [band for band in bands if band in isochrone.magnitudes and band not in offsets]
        if not new_bands:
            continue
        rows: np.ndarray | slice = slice(None)
        if isochrone is not first:
            tree = KDTree(isochrone.stars[:, [LOG_TEFF, LOGG]] * _MATCH_SCALE)
            rows = tree.query(first.stars[:, [LOG_TEFF, LOGG]] * _MATCH_SCALE)[1]
        synthetic = compute_magnitudes(isochrone.stars, isochrone.feh)
        for band in new_bands:
            offsets[band] = (isochrone.magnitudes[band] - synthetic[:, bands.index(band)])[rows]
    for band in bands:
        if band not in offsets:
            raise HmeadError(
                f"The isochrone tables have no {band} at [M/H] = {first.feh:g} and log age "
                f"{first.log_age:g}. Add tables in that photometric system."
            )
    return clean_isochrone(np.column_stack([first.stars, *(offsets[band] for band in bands)]))
