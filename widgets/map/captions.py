"""The Map tab's text, as HTML."""

from html import escape

import astropy.units as u
import numpy as np

from hmead.maps.dust_map import DustMap
from hmead.utils.coordinates import format_galactic

from ..common.formatting import (
    QUANTITY_LABELS,
    format_notice,
    format_table,
    format_tag,
    format_title,
)
from ..common.plots import to_kpc


def format_map_title(dust_map: DustMap) -> str:
    """Return the map's name and its counts of sightlines and stars."""
    rows = dust_map.sightlines
    subtitle = f"{len(rows):,} sightlines from {rows['n_used'].sum():,} stars"
    for status in ("pending", "failed"):
        if count := int(np.sum(rows["status"] == status)):
            subtitle += f"; {count:,} {status}"
    return format_title(dust_map.title, subtitle)


def format_direction(dust_map: DustMap, index: int) -> str:
    """Return the Galactic coordinates of a sightline."""
    row = dust_map.sightlines[index]
    return format_galactic(row["l"].value, row["b"].value).replace("-", "−")


def format_sightline(dust_map: DustMap, index: int, distance_kpc: float, quantity: str) -> str:
    """Return a sightline's extinction at a distance, its status and its clouds."""
    row, label, html = dust_map.sightlines[index], QUANTITY_LABELS[quantity], ""
    estimate = dust_map.query_sightlines(index, distance_kpc * u.kpc, quantity)
    if np.isfinite(estimate.value):
        html = (
            f'<p style="font-size:15px"><b>{label} = {estimate.value.value:.2f} ± '
            f"{estimate.error.value:.2f} mag</b> at {distance_kpc:.2f} kpc"
            f"{format_tag('' if estimate.reliable else 'prior-dominated')}</p>"
        )
    status = escape(f"{row['n_used']:,} of {row['n_rows']:,} rows used; {row['status']}.")
    if row["far"] > row["near"] and row["status"] == "converged":
        status += f"<br>Reliable from {to_kpc(row['near']):.2g} to {to_kpc(row['far']):.3g} kpc."
    html += f"<p>{status}</p>"
    table = dust_map.get_clouds(quantity)
    clouds = [
        [
            f"{to_kpc(cloud['distance']):.2f} ± {to_kpc(cloud['distance_err']):.2f}",
            f"{cloud['depth'].value:.2f} ± {cloud['depth_err'].value:.2f}",
        ]
        for cloud in table[table["sightline"] == index]
    ]
    if clouds:
        html += format_table(["Cloud at (kpc)", f"{label} added (mag)"], clouds)
    return html + format_notice(row["message"])
