"""The Matplotlib figures of a fit."""

from functools import partial
from itertools import cycle
from os import PathLike
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import astropy.units as u
import numpy as np
from astropy.table import QTable
lazy from matplotlib.ticker import LogLocator

from hmead.errors import HmeadError
from hmead.results import cluster_plots
from hmead.results.tables import OUTLIER_THRESHOLD
from hmead.surveys import format_quantity
from hmead.utils.coordinates import format_galactic
from hmead.utils.fields import make_value_error
from hmead.utils.plotting import create_figure
from hmead.utils.units import to_parsecs

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from hmead.results.fit import Fit

BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#8C8C8C"
_WIDTH_INCHES = 7.0  # two columns of a journal
_MAX_PLOTTED_STARS = 5000
_PRIOR_DOMINATED = "Prior-dominated"
_OVERLAY_STYLES = [("#009E73", "-."), ("#CC79A7", "--"), ("#E69F00", ":"), ("#56B4E9", "-.")]
# A linear axis ends at this multiple of the distance that holds 90% of the reliable range's dust.
_DUST_EXTENT_FACTOR = 2.5
_LOG_AXIS_FRACTION = 0.1  # the axis is logarithmic if half of the dust is in this part of it
_DISTRIBUTIONS = [("prior_", GREY, "Prior"), ("", BLUE, "Posterior")]  # column prefix, style
_LABELS = {
    "A6250": "$A_{6250}$",
    "A_V": "$A_V$",
    "E(B-V)": "$E(B-V)$",
    "imf_slope": "IMF slope",
    "metallicity_gradient": "Metallicity gradient (dex/kpc)",
    "scale_length": "Scale length (pc)",
    "star_formation_decline": "Star formation decline (e-folds)",
}


class KnownProfile(Protocol):
    """A profile without errors, such as a simulation's truth."""

    def extinction(self, distance: u.Quantity) -> u.Quantity:
        """Return the mean A6250 at `distance`."""


class DistanceAxis(NamedTuple):
    """The ends of the distance axis in kpc, and its scale."""

    near: float
    far: float
    is_log: bool


def choose_distance_axis(
    fit: Fit, distance_range: u.Quantity | None = None, is_log: bool | None = None
) -> DistanceAxis:
    """Return the requested axis, filling in defaults that show where the dust is."""
    if distance_range is not None:
        ends = to_parsecs(distance_range) / 1000
        if np.shape(ends) != (2,) or not ends[0] < ends[1] < np.inf:
            raise make_value_error("distance_range", "two increasing distances", distance_range)
        near = ends[1] / 100 if is_log and not ends[0] else ends[0]
        return DistanceAxis(near, ends[1], bool(is_log))
    limit = _compute_distance_limit(fit)
    distance, A = np.r_[0, fit.distance.to_value(u.kpc)], np.r_[0, fit.profile["A"].value]
    median, extent = np.interp(np.interp(limit, distance, A) * np.array([0.5, 0.9]), A, distance)
    cloud_distances = fit.clouds["distance"][fit.clouds["reliable"]].to_value(u.kpc)
    far = _DUST_EXTENT_FACTOR * cloud_distances.max(initial=extent)
    far = min(limit, (1.2 * fit.clusters["distance"].to_value(u.kpc)).max(initial=far))
    if is_log or (is_log is None and median < _LOG_AXIS_FRACTION * far):
        return DistanceAxis(min(0.1, cloud_distances.min(initial=median) / 3), limit, True)
    return DistanceAxis(0, far, False)


def is_figure_path(path: str | PathLike[str]) -> bool:
    """Return whether `path` has the suffix of a supported figure format."""
    return Path(path).suffix.lower() in (".pdf", ".png", ".svg")


def plot_fit(
    fit: Fit,
    band: str | None,
    *,
    truth: KnownProfile | None,
    ax: Axes | None,
    caption: bool,
    axis: DistanceAxis,
    overlays: list[tuple[str, QTable]],
) -> Figure:
    """Plot the profile with the stars, above the dust density with the clouds."""
    if ax is not None:
        _draw_profile(ax, fit, band, axis, truth, overlays)
        ax.set_title(_format_title(fit), fontsize=10, parse_math=False)
        return ax.figure  # type: ignore[return-value]
    figure = create_figure(figsize=(_WIDTH_INCHES, 5.4))
    upper, lower = figure.subplots(2, sharex=True, height_ratios=[3.6, 1])
    _draw_profile(upper, fit, band, axis, truth, overlays)
    _draw_density(lower, fit, band, axis)
    upper.set_xlabel("")
    return _apply_style(figure, fit, caption)


def _compute_distance_limit(fit: Fit) -> float:
    """Return the end of the distance axis in kpc, slightly beyond the reliable range."""
    far = 10 if fit.reliable_range is None else 1.12 * fit.reliable_range[1].to_value(u.kpc)
    return min(far, fit.edges[-1].to_value(u.kpc))


def _draw_steps(ax: Axes, fit: Fit, *values: np.ndarray, **style: Any) -> None:
    """Draw one (bin,) array as a step line, or fill between two. Unreliable bins are faded."""
    edges = fit.edges.to_value(u.kpc)
    draw: Any = (
        partial(ax.step, where="post")
        if len(values) == 1
        else partial(ax.fill_between, step="post", lw=0)
    )
    faded = {"alpha": 0.3 * style.get("alpha", 1), "label": None}
    for mask, overrides in [(~fit.reliable, faded), (fit.reliable, {})]:
        for start, stop in np.flatnonzero(np.diff(mask, prepend=0, append=0)).reshape(-1, 2):
            heights = (np.append(array[start:stop], array[stop - 1]) for array in values)
            draw(edges[start : stop + 1], *heights, **style | overrides)


def _select_visible_bins(fit: Fit, axis: DistanceAxis) -> np.ndarray:
    """Return the bins that set the vertical scale: those in view, reliable if any."""
    edges = fit.edges.to_value(u.kpc)
    is_visible = (edges[:-1] < axis.far) & (edges[1:] >= min(axis.near, edges[-1]))
    return is_visible & fit.reliable if (is_visible & fit.reliable).any() else is_visible


def _draw_profile(
    ax: Axes,
    fit: Fit,
    band: str | None,
    axis: DistanceAxis,
    truth: KnownProfile | None,
    overlays: list[tuple[str, QTable]],
) -> None:
    quantity, profile = fit.parse_quantity(band), fit.get_table("profile", band)
    A, sigma = profile["A"].value, profile["sigma_A"].value
    _draw_steps(ax, fit, A, color=BLUE, lw=1.6, zorder=4, label="Mean")
    for suffix, alpha, label in [("", 0.35, "68% credible"), ("95", 0.16, "95% credible")]:
        high, low = (profile[f"A_{end}{suffix}"].value for end in ("high", "low"))
        _draw_steps(ax, fit, high, low, color=BLUE, alpha=alpha, label=label)
    for bound, label in [(A + sigma, r"Mean $\pm\,\sigma_A$"), (np.maximum(A - sigma, 0), "")]:
        _draw_steps(ax, fit, bound, color=ORANGE, lw=0.8, zorder=3, label=label)
    top = np.maximum(profile["A_high95"].value, A + sigma)[_select_visible_bins(fit, axis)].max()

    stars = fit.stars[fit.stars["p_outlier"] <= OUTLIER_THRESHOLD]
    stars = stars[:: len(stars) // _MAX_PLOTTED_STARS + 1]
    size = np.clip(4000 / (len(stars) + 1), 1.5, 8)
    style: dict[str, Any] = {"s": size, "color": "0.2", "alpha": 0.45, "lw": 0, "rasterized": True}
    x, y = stars["distance"].to_value(u.kpc), quantity.convert(stars["A"].value)
    ax.scatter(x, y, label="Stars", **style)
    cluster_plots.draw_cluster_markers(ax, fit, band)
    if truth is not None:
        x = (np.geomspace if axis.is_log else np.linspace)(axis.near, axis.far, 800)
        y = quantity.convert(truth.extinction(x * u.kpc).value)
        ax.plot(x, y, "k--", lw=1.1, zorder=5, label="Truth")
    for (label, table), (colour, dashes) in zip(overlays, cycle(_OVERLAY_STYLES)):
        x, y = table["distance"].to_value(u.kpc), quantity.convert(table["A"].value)
        ax.plot(x, y, dashes, color=colour, lw=1.4, zorder=5, label=label.replace("$", r"\$"))
        top = max(top, y[x <= axis.far].max(initial=0))
    _shade_unreliable(ax, fit, _PRIOR_DOMINATED)

    if axis.is_log:
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if axis.far < 300 * axis.near else (1,))
        )
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter("{x:g}" if axis.far < 3 * axis.near else "")
    label = _LABELS.get(quantity.name, quantity.label.replace("$", r"\$"))
    ax.set(xlim=axis[:2], ylim=(0, 1.35 * top), xlabel="Distance (kpc)", ylabel=f"{label} (mag)")
    ax.legend(loc="upper left", ncols=4, frameon=False, fontsize=8, markerscale=2, borderaxespad=1)


def _shade_unreliable(ax: Axes, fit: Fit, label: str | None = None) -> None:
    near, far = (0, 0) if fit.reliable_range is None else fit.reliable_range.to_value(u.kpc)
    ax.axvspan(0, near, color="0.94", lw=0, zorder=0)
    ax.axvspan(far, fit.edges[-1].to_value(u.kpc), color="0.94", lw=0, zorder=0, label=label)


def _draw_density(ax: Axes, fit: Fit, band: str | None, axis: DistanceAxis) -> None:
    profile = fit.get_table("profile", band)
    density, error = profile["dust_density"].value, profile["dust_density_err"].value
    _draw_steps(ax, fit, density, color=BLUE, lw=1.2)
    _draw_steps(ax, fit, density + error, np.maximum(density - error, 0), color=BLUE, alpha=0.3)
    _shade_unreliable(ax, fit)
    top = 1.35 * (density + error)[_select_visible_bins(fit, axis)].max()
    for cloud in fit.clouds[fit.clouds["reliable"]]:
        x, x_error = (cloud[name].to_value(u.kpc) for name in ("distance", "distance_err"))
        ax.errorbar(x, 0.85 * top, xerr=x_error, fmt="v", ms=4, lw=1, color="k")
        offset: dict[str, Any] = {"xytext": (5, 0), "textcoords": "offset points"}
        ax.annotate("cloud", (x + x_error, 0.85 * top), va="center", fontsize=7, **offset)
    ax.set(ylim=(0, top), xlabel="Distance (kpc)", ylabel="Dust\n(mag/kpc)")


def plot_inferred(fit: Fit, caption: bool) -> Figure:
    """Plot the normal prior and posterior of each inferred hyperparameter."""
    if not len(fit.inferred):
        raise HmeadError("This fit inferred no priors. Name some with infer= (--infer).")
    figure, axes = _create_panels(len(fit.inferred), column_count=2)
    for ax, row in zip(axes, fit.inferred, strict=True):
        for prefix, colour, label in _DISTRIBUTIONS:
            z, sigma = np.linspace(-3.5, 3.5, 141), row[f"{prefix}error"]
            x, y = row[f"{prefix}value"] + sigma * z, np.exp(-z * z / 2) / sigma
            ax.fill_between(x, y, color=colour, alpha=0.3, lw=0, label=label)
            ax.plot(x, y, color=colour, lw=1.2)
        ax.set(xlabel=_LABELS.get(row["name"], row["name"]), ylabel="Probability density")
        ax.set(ylim=0, yticks=[])
    axes[0].legend(frameon=False, fontsize=8)
    return _apply_style(figure, fit, caption)


def plot_law(fit: Fit, caption: bool) -> Figure:
    """Plot the prior and posterior of R and of its scatter, against distance."""
    if not len(fit.law):
        raise HmeadError("This fit held R fixed. Free it with vary_law=True (--vary-law).")
    figure = create_figure(figsize=(_WIDTH_INCHES, 4.8))
    axes = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    distance = fit.law["distance"].to_value(u.kpc)
    for ax, name, label in zip(axes, ("R", "sigma_R"), ("$R$", r"Scatter of $R$"), strict=True):
        for prefix, colour, distribution in _DISTRIBUTIONS:
            value, error = fit.law[prefix + name], fit.law[f"{prefix}{name}_err"]
            style = {"color": colour, "alpha": 0.3, "lw": 0, "label": f"{distribution}, 68%"}
            ax.fill_between(distance, np.maximum(value - error, 0), value + error, **style)
            ax.plot(distance, value, color=colour, lw=1.4)
        _shade_unreliable(ax, fit, _PRIOR_DOMINATED)
        ax.set(xlim=(0, _compute_distance_limit(fit)), ylabel=label)
    axes[0].legend(frameon=False, fontsize=8)
    axes[1].set(xlabel="Distance (kpc)", ylim=0)
    return _apply_style(figure, fit, caption)


def plot_checks(fit: Fit, caption: bool) -> Figure:
    """Plot the observed and the posterior predictive histograms."""
    quantities = list(dict.fromkeys(fit.checks["quantity"]))
    figure, axes = _create_panels(len(quantities), column_count=3)
    for ax, quantity in zip(axes, quantities, strict=True):
        rows = fit.checks[fit.checks["quantity"] == quantity]
        edges = np.append(rows["low"].value, rows["high"].value[-1])
        ax.stairs(rows["predicted"], edges, fill=True, color=BLUE, alpha=0.35, label="Predicted")
        counts, centres = np.asarray(rows["observed"]), (edges[1:] + edges[:-1]) / 2
        ax.errorbar(centres, counts, np.sqrt(counts), fmt="k.", ms=3, lw=0.7, label="Observed")
        ax.set_xlabel(f"{format_quantity(quantity)} (mag)", fontsize=9, parse_math=False)
        ax.set_ylim(0)
    for ax in axes[::3]:
        ax.set_ylabel("Stars")
    axes[0].legend(frameon=False, fontsize=8, loc="upper left")
    return _apply_style(figure, fit, caption)


def plot_clusters(fit: Fit, caption: bool) -> Figure:
    """Plot the members and isochrones in colour and magnitude, on the sky and in proper motion."""
    if not len(fit.clusters):
        raise HmeadError("This fit found no clusters. To force one, set cluster_distance.")
    motion = fit.catalogue.proper_motion
    has_motions = motion is not None and np.isfinite(motion[fit.is_member]).any()
    figure = create_figure(figsize=(_WIDTH_INCHES, 5.4))
    axes = figure.subplot_mosaic("CS;CM" if has_motions else "CS", width_ratios=[3, 2])
    cluster_plots.draw_colour_magnitude(axes["C"], fit)
    cluster_plots.draw_sky(axes["S"], fit)
    if motion is not None and has_motions:
        cluster_plots.draw_proper_motions(axes["M"], fit, motion)
    return _apply_style(figure, fit, caption)


def plot_sky(fit: Fit, sky_map: QTable, label: str, caption: bool) -> Figure:
    """Plot the table of `Fit.get_sky_map`, whose quantity has `label`, beside its error."""
    figure = create_figure(figsize=(_WIDTH_INCHES, 3.6))
    axes, size = figure.subplots(1, 2, sharex=True, sharey=True), round(len(sky_map) ** 0.5)
    x, y = (sky_map[name].to_value(u.arcmin).reshape(size, size) for name in "xy")
    panels = [("A", label, "magma_r"), ("A_err", f"Error of {label}", "Blues")]
    for ax, (name, title, colours) in zip(axes, panels, strict=True):
        mesh = ax.pcolormesh(
            x, y, sky_map[name].value.reshape(size, size), cmap=colours, vmin=0, rasterized=True
        )
        figure.colorbar(mesh, label=f"{title} (mag)", shrink=0.85)
        ax.set(aspect="equal", xlabel=r"$\Delta l\,\cos b$ (arcmin)")
    axes[0].set_ylabel(r"$\Delta b$ (arcmin)")
    axes[0].invert_xaxis()
    remarks = [f"At {sky_map.meta['distance_pc']:,.0f} pc"]
    if not sky_map.meta["reliable"]:
        remarks.append("outside the reliable range")
    if fit.sky is None:
        remarks.append("no variation detected")
    axes[0].set_title("; ".join(remarks), fontsize=9, loc="left")
    return _apply_style(figure, fit, caption)


def _create_panels(panel_count: int, column_count: int) -> tuple[Figure, list[Axes]]:
    row_count, column_count = -(-panel_count // column_count), min(panel_count, column_count)
    figure = create_figure(figsize=(_WIDTH_INCHES, 0.7 + 2.2 * row_count))
    return figure, [figure.add_subplot(row_count, column_count, n + 1) for n in range(panel_count)]


def _format_title(fit: Fit) -> str:
    title = fit.title
    if "l = " not in title:
        title += ": " + format_galactic(*fit.catalogue.centre).replace("-", "−")
    return title if fit.converged else f"{title} (not converged)"


def _format_caption(fit: Fit) -> str:
    changes = [f"{k}={value}" for k, value in fit.settings.get_changes().items() if k != "seed"]
    settings = f"Default settings but for {', '.join(changes)}" if changes else "Default settings"
    provenance = (
        f"{fit.stars['used'].sum():,} stars in {', '.join(fit.bands['band'])}. "
        f"Law: {fit.meta['law']}. {settings}. "
        f"Seed {fit.settings.seed}; hmead {fit.meta['hmead']}; models {fit.model_version}."
    )
    return fill(" ".join([provenance[:900], *fit.warnings]), 135)


def _apply_style(figure: Figure, fit: Fit, caption: bool) -> Figure:
    """Add the ticks, the title and, if `caption`, the provenance and warnings."""
    for ax in figure.axes:
        ax.minorticks_on()
        ax.tick_params(which="both", direction="in", top=True, right=True, labelsize=9)
        ax.tick_params(which="minor", left=any(ax.get_yticks()), right=any(ax.get_yticks()))
        ax.set_axisbelow(False)
    figure.suptitle(_format_title(fit), fontsize=10, parse_math=False)
    figure.align_ylabels()
    if caption:
        figure.supxlabel(_format_caption(fit), fontsize=6.5, color="#555555", parse_math=False)
    return figure
