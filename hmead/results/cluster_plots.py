"""The Matplotlib panels of a fit's clusters."""

from itertools import cycle
from typing import TYPE_CHECKING

import astropy.units as u
import numpy as np

from hmead.surveys import format_band, format_colour, parse_colour_band
from hmead.utils.coordinates import wrap_longitude

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from hmead.results.fit import Fit

_COLOURS = ("#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MOTION_QUANTILE = 0.1  # of the stars, left outside each end of the proper-motion axes


def draw_cluster_markers(ax: Axes, fit: Fit, band: str | None) -> None:
    """Mark the members and the mean of each cluster, on axes of kpc and the quantity `band`."""
    quantity, clusters = fit.parse_quantity(band), fit.get_table("clusters", band)
    for index, (row, colour) in enumerate(zip(clusters, cycle(_COLOURS))):
        members = fit.stars[_select_members(fit, index)]
        x, y = members["distance"].to_value(u.kpc), quantity.convert(members["A"].value)
        ax.scatter(x, y, 4, colour, lw=0, alpha=0.6, rasterized=True)
        ax.errorbar(
            row["distance"].to_value(u.kpc),
            row["A"].value,
            row["A_err"].value,
            row["distance_err"].to_value(u.kpc),
            fmt="*",
            ms=9,
            color="k",
            mfc=colour,
            zorder=6,
            label=None if index else "Cluster",
        )


def draw_colour_magnitude(ax: Axes, fit: Fit) -> None:
    """Draw the stars and the fitted isochrones, in the two best-measured bands."""
    catalogue = fit.catalogue
    magnitudes = dict(zip(catalogue.bands, catalogue.mag.T, strict=True))
    bands = sorted(
        fit.isochrones.colnames[2:],
        key=lambda band: np.isnan(magnitudes[band][fit.is_member]).sum(),
    )
    blue, red = sorted(
        bands[:2], key=lambda b: (not parse_colour_band(b), fit.settings.models.wavelength(b))
    )
    _draw_stars(ax, fit, magnitudes[blue] - magnitudes[red], magnitudes[red])
    ax.invert_yaxis()
    ax.autoscale_view()
    ax.set_autoscale_on(False)
    for index in range(len(fit.clusters)):
        rows = fit.isochrones[fit.isochrones["cluster_index"] == index]
        ax.plot((rows[blue] - rows[red]).value, rows[red].value, "k", lw=0.8)
    ax.set_xlabel(f"{format_colour(blue, red)} (mag)", parse_math=False)
    ax.set_ylabel(f"{format_band(red)} (mag)", parse_math=False)


def draw_sky(ax: Axes, fit: Fit) -> None:
    """Draw the stars' Galactic coordinates."""
    catalogue = fit.catalogue
    _draw_stars(ax, fit, wrap_longitude(catalogue.l, catalogue.centre[0]), catalogue.b)
    ax.invert_xaxis()
    ax.set(xlabel="l (degrees)", ylabel="b (degrees)")


def draw_proper_motions(ax: Axes, fit: Fit, motion: np.ndarray) -> None:
    """Draw the (row, 2) proper motions in mas/yr, without the field's tails."""
    _draw_stars(ax, fit, *motion.T)
    bulk = np.nanquantile(motion[fit.stars["used"]], [_MOTION_QUANTILE, 1 - _MOTION_QUANTILE], 0)
    points = np.r_[bulk, motion[fit.is_member]]
    x_limits, y_limits = np.c_[np.nanmin(points, 0) - 0.2, np.nanmax(points, 0) + 0.2]
    ax.set(xlim=x_limits, ylim=y_limits)
    ax.set(xlabel=r"$\mu_\alpha \cos\delta$ (mas/yr)", ylabel=r"$\mu_\delta$ (mas/yr)")


def _select_members(fit: Fit, index: int) -> np.ndarray:
    return fit.is_member & (fit.stars["cluster_index"] == index)


def _draw_stars(ax: Axes, fit: Fit, x: np.ndarray, y: np.ndarray) -> None:
    is_field_star = fit.stars["used"] & ~fit.is_member
    ax.scatter(x[is_field_star], y[is_field_star], 1.5, "0.7", lw=0, rasterized=True)
    for index, colour in zip(range(len(fit.clusters)), cycle(_COLOURS)):
        members = _select_members(fit, index)
        ax.scatter(x[members], y[members], 5, colour, lw=0, rasterized=True)
