"""The summary of a catalogue, as text and as HTML."""

from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from hmead.surveys import format_colour, parse_colour_band
from hmead.utils.coordinates import format_galactic
from hmead.utils.text import join_printable_lines

if TYPE_CHECKING:
    from hmead.catalogue.core import Catalogue

_HEADINGS = ["band", "measured", "blank", "too faint", "saturated", "rejected", "range", "error"]
_MAX_LISTED_ROWS = 8


def format_title(stars: Catalogue) -> str:
    """Return the catalogue's name and row counts, labelled if it is simulated."""
    needs_label = stars.simulated and "simulated" not in stars.name.lower()
    title = f"{'Simulated catalogue' if needs_label else 'Catalogue'} {stars.name}".rstrip()
    return f"{title}: {len(stars):,} rows, {stars.usable.sum():,} usable"


def format_text_summary(stars: Catalogue, every_row: bool = False) -> str:
    """Return the text of `Catalogue.report`."""
    rows = [_HEADINGS, *_build_band_rows(stars)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)])
        for row in rows
    ]
    header = [format_title(stars), *_describe_field(stars)]
    return join_printable_lines([*header, "", *table, "", *_list_notes(stars, every_row)])


def format_html_summary(stars: Catalogue) -> str:
    """Return the same summary as HTML, with the catalogue's text escaped."""

    def wrap_in_tags(tag: str, texts: Iterable[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    title = wrap_in_tags("strong", [format_title(stars)])
    description = "<br>".join(map(escape, _describe_field(stars)))
    body = "".join(f"<tr>{wrap_in_tags('td', row)}</tr>" for row in _build_band_rows(stars))
    return (
        f"<div><p>{title}<br>{description}</p>"
        f"<table><thead><tr>{wrap_in_tags('th', _HEADINGS)}</tr></thead>"
        f"<tbody>{body}</tbody></table><ul>{wrap_in_tags('li', _list_notes(stars))}</ul></div>"
    )


def _describe_field(stars: Catalogue) -> list[str]:
    lines = []
    if np.isfinite(radius := stars.radius):
        size = f"{radius * 60:.1f} arcmin" if radius < 1 else f"{radius:.1f}°"
        lines.append(f"Centre {format_galactic(*stars.centre, 3)}; radius {size}")
        if not stars.is_one_sightline:
            advice = "Too wide to be one sightline: use `hmead map`, or --centre and --radius."
            lines.append(stars.width_note or advice)
    parallax, error = stars.parallax[stars.usable], stars.parallax_err[stars.usable]
    if count := np.isfinite(parallax).sum():
        lines.append(f"Parallaxes: {count:,}, {(parallax > 5 * error).sum():,} with S/N above 5")
    if stars.proper_motion is not None:
        lines.append(f"Proper motions: {np.isfinite(stars.proper_motion[stars.usable, 0]).sum():,}")
    if stars.spectra is not None:
        teff, logg, feh = np.isfinite(stars.spectra[stars.usable]).sum(axis=0)
        lines.append(f"Spectra: {teff:,} with Teff, {logg:,} with log g, {feh:,} with [Fe/H]")
    return lines


def _build_band_rows(stars: Catalogue) -> list[list[str]]:
    """Return a row of cells per band. A colour band is shown as its colour."""
    rows = []
    for index, band in enumerate(stars.bands):
        label, mag, err = band, stars.mag[:, index], stars.err[:, index]
        if (components := parse_colour_band(band)) and components[0] in stars.bands:
            reference = stars.bands.index(components[0])
            label = format_colour(band, components[0])
            mag = mag - stars.mag[:, reference]
            err = np.hypot(err, np.nan_to_num(stars.err[:, reference]))
        mag, err = mag[np.isfinite(mag)], err[np.isfinite(err)]
        counts = np.bincount(stars.status[:, index], minlength=5)
        span = f"{mag.min():.2f}–{mag.max():.2f}" if len(mag) else ""
        median_error = f"{np.median(err):.3f}" if len(err) else "model"
        rows.append([label, *(f"{count:,}" for count in counts), span, median_error])
    return rows


def _list_notes(stars: Catalogue, every_row: bool = False) -> list[str]:
    """Return a line for each reason why rows are unused, then the catalogue's notes."""
    lines = []
    for reason in np.unique(stars.reason[~stars.usable]):
        numbers = np.flatnonzero(stars.reason == reason) + 1
        listed = ", ".join(map(str, numbers if every_row else numbers[:_MAX_LISTED_ROWS]))
        if not every_row and len(numbers) > _MAX_LISTED_ROWS:
            listed += ", ..."
        noun = "rows" if len(numbers) > 1 else "row"
        lines.append(f"{len(numbers):,} not used: {reason} ({noun} {listed})")
    return [*lines, *stars.notes]
