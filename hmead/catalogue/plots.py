"""The overview figure of a catalogue."""

from typing import TYPE_CHECKING

import numpy as np

from hmead.catalogue.summary import format_title
from hmead.surveys import format_band, format_colour, parse_colour_band
from hmead.utils.coordinates import wrap_longitude
from hmead.utils.plotting import create_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hmead.catalogue.core import Catalogue

_PANEL_INCHES = 3.8


def plot_catalogue(stars: Catalogue) -> Figure:
    """Plot the sky positions, and the diagrams of the three best-measured bands."""
    indices = np.sort(np.argsort(-np.isfinite(stars.mag).sum(axis=0), kind="stable")[:3])
    mags = {stars.bands[index]: stars.mag[:, index] for index in indices}
    first, *others = mags
    pairs = [(band, first) if parse_colour_band(band) else (first, band) for band in others]
    colours = [(mags[blue] - mags[red], format_colour(blue, red, True)) for blue, red in pairs]
    # Each panel is ((x, label), (y, label)).
    panels = [((wrap_longitude(stars.l, stars.centre[0]), "l (deg)"), (stars.b, "b (deg)"))]
    if colours:
        panels.append((colours[0], (mags[first], format_band(first, True))))
    if len(colours) > 1:
        panels.append((colours[0], colours[1]))

    figure = create_figure(figsize=(_PANEL_INCHES * len(panels), _PANEL_INCHES))
    axes = figure.subplots(1, len(panels), squeeze=False)[0]
    style = {"marker": ".", "linestyle": "", "markersize": 2, "rasterized": True}
    for ax, ((x, x_label), (y, y_label)) in zip(axes, panels, strict=True):
        ax.plot(x[~stars.usable], y[~stars.usable], color="0.7", label="not used", **style)
        ax.plot(x[stars.usable], y[stars.usable], color="C0", label="usable", **style)
        ax.set_xlabel(x_label, parse_math=False)
        ax.set_ylabel(y_label, parse_math=False)
    axes[0].invert_xaxis()
    axes[0].ticklabel_format(useOffset=False)
    axes[0].locator_params(nbins=4)
    axes[0].legend(markerscale=4, loc="upper right")
    if colours:
        axes[1].invert_yaxis()
    figure.suptitle(format_title(stars), parse_math=False)
    return figure
