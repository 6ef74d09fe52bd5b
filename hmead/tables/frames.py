"""The coordinate frame that a table declares for its positions, and the transformation to ICRS."""

import re

import numpy as np
from astropy import units as u
from astropy.table import Column, Table
lazy from astropy.coordinates import FK4, FK5, FK4NoETerms, SkyCoord

from hmead.errors import HmeadError
from hmead.tables.schema import FRAME_KEY

ICRS_FRAME, B1950_FRAME = "ICRS", "FK4 B1950"
_FK5_FROM_YEAR = 1984  # FITS standard 4.0, section 8.3: an earlier EQUINOX implies FK4
_POSITION_NAME = re.compile(r"(?i)(.*\.)?[\W_]*(ra|de|alpha|delta|right.?asc)")


def get_frame(table: Table, name: str) -> str:
    """Return the frame of the position column `name`, as a system and an optional equinox.

    The column's name (RAJ2000, RA1950) takes precedence over its metadata, and that over the
    table's. VizieR declares FK5 for the RAJ2000 of catalogues that are in fact tied to ICRS.
    """
    if re.search(r"(?i)icrs|2000", name):
        return ICRS_FRAME
    if "1950" in name:
        return B1950_FRAME
    return (table[name].info.meta or {}).get(FRAME_KEY) or _get_table_frame(table)


def annotate_frames(table: Table) -> None:
    """Copy a frame that the table declares to its position columns, so that it survives a join."""
    if (frame := _get_table_frame(table)) != ICRS_FRAME:
        for name, column in table.items():
            if isinstance(column, Column) and _POSITION_NAME.match(name):
                column.meta = {FRAME_KEY: frame} | column.meta


def transform_to_icrs(ra: np.ndarray, dec: np.ndarray, frame: str) -> tuple[np.ndarray, np.ndarray]:
    """Return ICRS positions from those in `frame`, as from `get_frame`. Angles are in degrees."""
    system, _, equinox = frame.upper().strip().partition(" ")
    if system in ("", ICRS_FRAME):
        return ra, dec
    classes = {"FK4": FK4, "FK5": FK5, "FK4-NO-E": FK4NoETerms, "FK4NOETERMS": FK4NoETerms}
    if system not in classes or not re.fullmatch(r"([BJ]?\d{4}(\.\d*)?)?", equinox):
        raise HmeadError(
            f"The positions are declared to be in the frame {frame.strip()!r}. "
            "Expected ICRS, FK5 or FK4, with an equinox such as J2000."
        )
    if equinox[:1].isdigit():
        equinox = ("J" if system == "FK5" else "B") + equinox
    options = {"equinox": equinox} if equinox else {}
    icrs = SkyCoord(ra * u.deg, dec * u.deg, frame=classes[system](**options)).icrs
    return icrs.ra.deg, icrs.dec.deg


def _get_table_frame(table: Table) -> str:
    """Return the frame of the FITS cards, the IPAC keywords or an unreferenced COOSYS."""
    cards = {str(key).upper(): value for key, value in table.meta.items()}
    if isinstance(keywords := table.meta.get("keywords"), dict):
        cards |= {key.upper(): v.get("value") for key, v in keywords.items() if isinstance(v, dict)}
    if re.match(r"FK[45]", str(cards.get("COOSYS"))):
        return str(cards["COOSYS"])
    system = str(cards.get("RADESYS") or cards.get("RADECSYS") or "").strip().upper()
    year = re.search(r"\d{4}(\.\d*)?", str(cards.get("EQUINOX")))
    if not system and year and float(year[0]) != 2000:
        system = "FK4" if float(year[0]) < _FK5_FROM_YEAR else "FK5"
    if system in ("", ICRS_FRAME):
        return ICRS_FRAME
    return f"{system} {year[0]}" if year else system
