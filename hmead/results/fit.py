"""The result of a fit."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import QTable
lazy import xarray
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from hmead import __version__
from hmead.catalogue import Catalogue
from hmead.catalogue.column_mapping import Columns
from hmead.errors import HmeadError
from hmead.extinction.profile import ExtinctionProfile
from hmead.extinction.published_maps import query_dust_map
from hmead.extinction.quantities import FREE_R_LAW, ExtinctionQuantity, parse_quantity
from hmead.results import plots
from hmead.results.conversion import convert_object_table
from hmead.results.overlays import resolve_overlays
from hmead.results.summary import generate_summary_lines
from hmead.settings import Settings
from hmead.tables.writers import FORMATS, write_table
from hmead.utils.plotting import save_figure
from hmead.utils.text import join_printable_lines
lazy from hmead.catalogue.targets import read_targets
lazy from hmead.clusters.search import MEMBERSHIP_THRESHOLD
lazy from hmead.extinction.dereddening import deredden_targets
lazy from hmead.inference.likelihood import Likelihood
lazy from hmead.inference.star_posteriors import StarInspector, StarPosterior
lazy from hmead.results.sky_map import find_local_profiles, tabulate_sky_map
lazy from hmead.results.storage import save

TABLES = (
    "profile",
    "stars",
    "clouds",
    "bands",
    "checks",
    "inferred",
    "law",
    "clusters",
    "isochrones",
)
_OTHER_FIGURES = ("inferred", "law", "checks", "clusters")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(ExtinctionProfile):
    """The posterior of one sightline: its extinction profile, its stars and its diagnostics.

    `hmead.fit` and `hmead.load` return one. docs/api.md lists the tables' columns.

    Attributes
    ----------
    catalogue : Catalogue
    settings : Settings
        With the seed that was used.
    model_version : str
        The version of the stellar models.
    converged : bool
        Whether every reliable bin reached ``settings.min_ess`` and an R-hat of 1.01.
    warnings : tuple of str
        Reasons not to trust the result.
    notes : tuple of str
        Features of the data that the fit detected and modelled.
    stars : QTable
        A row per input row.
    clusters : QTable
        A row per cluster or young population. docs/clusters.md lists the columns.
    isochrones : QTable
        The clusters' fitted isochrones: `cluster_index`, `mass` and an apparent magnitude per band.
    bands : QTable
        A row per band: limits, error model, offsets and residuals.
    checks : QTable
        Observed and posterior predictive histograms.
    inferred : QTable
        A row per hyperparameter in ``settings.infer``.
    law : QTable
        R against distance; empty without ``settings.vary_law``.
    shared_errors : ndarray, shape (parameter,)
        The mode of the nuisance parameters, at which the stars' posteriors are computed.
    law_scale_error : float
        The prior standard deviation of the log of `law_scale`.
    """

    catalogue: Catalogue
    settings: Settings
    model_version: str
    converged: bool
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    stars: QTable
    clusters: QTable
    isochrones: QTable
    bands: QTable
    checks: QTable
    inferred: QTable
    law: QTable
    shared_errors: np.ndarray
    law_scale_error: float
    _inspector: StarInspector | None = field(default=None)
    _saved_meta: dict[str, Any] | None = field(default=None)  # as read from a file

    def __post_init__(self) -> None:
        for name in ("stars", "clusters", "isochrones", "bands", "checks", "inferred", "law"):
            vars(self)[name] = QTable(getattr(self, name), copy=False, meta=self.meta)

    @property
    def meta(self) -> dict[str, Any]:
        """The metadata of every table and figure: the law, the settings and the versions."""
        if self._saved_meta is not None:
            return dict(self._saved_meta)
        law = {"law": FREE_R_LAW} if self.settings.vary_law else {}
        return (
            super().meta
            | law
            | {
                "name": self.catalogue.name,
                "simulated": bool(self.catalogue.simulated),
                "catalogue_bands": list(self.catalogue.bands),
                "converged": self.converged,
                "warnings": list(self.warnings),
                "notes": list(self.notes),
                "law_scale_error": self.law_scale_error,
                "seed": self.settings.seed,
                "models": self.model_version,
                "hmead": __version__,
                "settings": self.settings.as_dict(),
            }
        )

    def get_likelihood(self) -> Likelihood | None:
        """Return the internal likelihood that a warm start reuses; None for a loaded fit."""
        return self._inspector.likelihood if self._inspector else None

    @cached_property
    def _star_inspector(self) -> StarInspector:
        if self._inspector is not None:
            return self._inspector
        if "+isochrones" in self.model_version and not self.settings.models.isochrones:
            raise HmeadError("This fit used its own isochrones: give them to load, as models=.")
        template = "A star's full posterior needs a refit: this fit was made with other {}."
        if self.model_version != self.settings.models.version:
            raise HmeadError(template.format("stellar models"))
        inspector = StarInspector.from_catalogue(self.catalogue, self.settings, self.shared_errors)
        if inspector.likelihood.systematics.size != len(inspector.likelihood.nuisance_parameters):
            raise HmeadError(template.format("nuisance parameters, by another version of hmead"))
        return inspector

    def star(self, row: int, hierarchical: bool = True) -> StarPosterior:
        """Compute the full posterior of one star.

        Parameters
        ----------
        row : int
            The index in the catalogue, from 0.
        hierarchical : bool, optional
            Whether the prior on A is this fit's profile, and not flat. If so, a cluster's member
            is conditional on its cluster: it has normal histograms with the moments in `stars`.

        Returns
        -------
        StarPosterior
        """
        bad_bands = self.stars.columns.get("bad_band")
        if not hierarchical:
            return self._star_inspector.compute_posterior(row, None, None, bad_bands)
        members = self.stars[self.is_member] if len(self.clusters) else None
        return self._star_inspector.compute_posterior(row, self, members, bad_bands)

    @property
    def is_member(self) -> np.ndarray:
        """Boolean mask of the rows that are probable members of a cluster."""
        if not len(self.clusters):
            return np.zeros(len(self.stars), bool)
        return np.array(self.stars["p_member"] > MEMBERSHIP_THRESHOLD)

    def parse_quantity(self, band: str | None) -> ExtinctionQuantity:
        """Return the quantity that `band` names, preferring the bands of the catalogue."""
        return parse_quantity(band, self.models, self.catalogue.bands)

    def get_table(self, name: str = "profile", band: str | None = None) -> QTable:
        """Return one of the fit's tables, with every extinction in it converted.

        Parameters
        ----------
        name : str, optional
            One of `TABLES`.
        band : str, optional
            The quantity, such as "A_V", "A_G" or "E(BP-RP)". The default is A6250.

        Returns
        -------
        QTable
            The columns keep their names, and ``meta["quantity"]`` says what they hold. A star's
            extinction in a band is for its own Teff.

        Examples
        --------
        >>> stars = fit.get_table("stars", "E(BP-RP)")  # doctest: +SKIP
        """
        if name not in TABLES:
            raise HmeadError(f"The tables are {', '.join(TABLES)}, not {name!r}.")
        table, quantity = getattr(self, name), self.parse_quantity(band)
        if quantity.name == "A6250":
            return table
        if name == "profile":
            return self._build_profile_table(band)
        if name == "clouds":
            return self._build_cloud_table(band)
        if "A" in table.colnames:
            return convert_object_table(table, quantity, self.law_scale_error)
        return table

    def deredden_targets(
        self,
        targets: Any,
        band: str | None = None,
        *,
        surveys: str | Iterable[str] | None = None,
        columns: Columns | None = None,
    ) -> QTable:
        """Estimate the extinction of individual objects, and correct their magnitudes.

        Parameters
        ----------
        targets : path-like, bytes or table
            Positions, and `distance` (in pc, or with a unit) or `parallax` (in mas), each with an
            optional error. Magnitudes are optional.
        band : str, optional
            The quantity of the columns `A` and `A_err`. The default is A6250.
        surveys, columns : optional
            As for `read_catalogue`. `columns` also takes the keys distance and distance_err.

        Returns
        -------
        QTable
            The input's rows and columns, with `A`, its error for that one object `A_err`,
            `reliable` and `reason`. Each band adds `A_BAND`, `A_BAND_err` and `BAND_dereddened`,
            for the object's own colour. docs/targets.md has the method.

        Examples
        --------
        >>> table = fit.deredden_targets("cepheids.csv")  # doctest: +SKIP
        >>> table["A_gaia_G", "gaia_G_dereddened", "reliable"]  # doctest: +SKIP
        """
        quantity = self.parse_quantity(band)
        parsed = read_targets(targets, surveys, columns, self.catalogue.bands)
        return deredden_targets(
            parsed, partial(find_local_profiles, self), quantity, self.settings.models, self.meta
        )

    def get_sky_map(
        self, distance: u.Quantity | None = None, band: str | None = None, size: int = 64
    ) -> QTable:
        """Tabulate the extinction across the field, at one distance.

        Parameters
        ----------
        distance : Quantity, optional
            The default is the distance within which 90% of the stars lie.
        band : str, optional
            The quantity. The default is A6250.
        size : int, optional
            The number of pixels on each side of the square, from 2 to 2,000.

        Returns
        -------
        QTable
            A row per pixel, in row-major order: the offsets `x` and `y` toward increasing l and b,
            `l`, `b`, the local mean `A`, its error `A_err`, and the stars' scatter about it,
            `sigma_A`. They are NaN outside the field, and constant if `sky` is None.

        Examples
        --------
        >>> image = fit.get_sky_map(2 * u.kpc)["A"].reshape(64, 64)  # doctest: +SKIP
        """
        return tabulate_sky_map(self, distance, band, size)

    def query_dust_map(
        self, query: Callable[..., Any], band: str | None = None, factor: float = 1.0
    ) -> QTable:
        """Average another dust map over the directions of this field's stars.

        Parameters
        ----------
        query : callable
            A query object of the `dustmaps` package, a `DustMap`, or any function of a `SkyCoord`.
        band : str, optional
            The quantity that `query` returns. Needed only for a map that hmead does not know.
        factor : float, optional
            Multiplies the map's values.

        Returns
        -------
        QTable
            `distance` and `A` at 6250 Å, for each bin in which the map has a value.

        Examples
        --------
        >>> from dustmaps.bayestar import BayestarQuery  # doctest: +SKIP
        >>> fit.plot(overlays=fit.query_dust_map(BayestarQuery()))  # doctest: +SKIP
        """
        return query_dust_map(query, self.catalogue, self.distance, band, factor, self.models)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the whole fit atomically, for `hmead.load`.

        Parameters
        ----------
        path : path-like
            A name that ends with .fits.
        """
        save(self, path)

    def export(
        self,
        path: str | PathLike[str],
        table: str = "profile",
        band: str | None = None,
        distance: u.Quantity | None = None,
        **plot_options: Any,
    ) -> None:
        """Write one table, or its figure.

        Parameters
        ----------
        path : path-like
            The suffix selects the format: .fits, .ecsv, .csv, .vot or .tex for a table, and .pdf,
            .png or .svg for a figure.
        table, band : str, optional
            As for `get_table`. The table "sky" is `get_sky_map`.
        distance : Quantity, optional
            If given, the profile is written as `sample` returns it. The sky map takes one.
        **plot_options
            Keywords of `plot`, for the figure of the profile.
        """
        is_figure = plots.is_figure_path(path)
        if not is_figure and Path(path).suffix.lower() not in FORMATS:
            raise HmeadError(
                f"Cannot write {path}: end the name with .fits, .ecsv, .csv, .vot or .tex for a "
                "table, or with .pdf, .png or .svg for a figure."
            )
        if distance is not None and table != "sky" and (is_figure or table != "profile"):
            raise HmeadError("Only the profile's table and the sky map take distances.")
        if plot_options and not (is_figure and table == "profile"):
            raise HmeadError(f"Only the profile's figure takes {', '.join(plot_options)}.")
        if table == "sky" and is_figure:
            save_figure(self.plot_sky(distance, band), path, self.build_meta(band))
        elif table == "sky":
            write_table(self.get_sky_map(distance, band), path)
        elif not is_figure:
            rows = self.get_table(table, band) if distance is None else self.sample(distance, band)
            write_table(rows, path)
        elif table == "profile":
            save_figure(self.plot(band, **plot_options), path, self.build_meta(band))
        elif table in _OTHER_FIGURES:
            save_figure(getattr(self, f"plot_{table}")(), path, self.meta)
        else:
            raise HmeadError(
                f"The figures are of profile, sky, {', '.join(_OTHER_FIGURES)}, not {table!r}."
            )

    def plot(
        self,
        band: str | None = None,
        truth: plots.KnownProfile | None = None,
        ax: Axes | None = None,
        caption: bool = True,
        *,
        distance_range: u.Quantity | None = None,
        log_distance: bool | None = None,
        overlays: Any = (),
    ) -> Figure:
        """Plot the profile with the stars, above the dust density with the clouds.

        Parameters
        ----------
        band : str, optional
            The quantity. The default is A6250.
        truth : optional
            A simulation's truth, to draw over the fit.
        ax : Axes, optional
            If given, only the profile is drawn, on these axes.
        caption : bool, optional
            Whether to print the law, the settings and any warnings under the figure.
        distance_range : Quantity, shape (2,), optional
            The ends of the distance axis. The default covers the dust in the reliable range.
        log_distance : bool, optional
            Whether the distance axis is logarithmic. By default it is if there is no
            `distance_range` and most of the dust is in the nearest tenth of a linear axis.
        overlays : optional
            Other profiles to draw: a `dustmaps` query, a `DustMap`, a `Fit` or a table of distance
            and extinction; a list of these; or a mapping from labels to them.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return plots.plot_fit(
            self,
            band,
            truth=truth,
            ax=ax,
            caption=caption,
            axis=plots.choose_distance_axis(self, distance_range, log_distance),
            overlays=resolve_overlays(self, overlays),
        )

    def plot_sky(
        self, distance: u.Quantity | None = None, band: str | None = None, caption: bool = True
    ) -> Figure:
        """Plot `get_sky_map` and its error. See `plot` for `caption`."""
        label = self.parse_quantity(band).label
        return plots.plot_sky(self, self.get_sky_map(distance, band), label, caption)

    def plot_inferred(self, caption: bool = True) -> Figure:
        """Plot the prior and posterior of each of ``settings.infer``. See `plot` for `caption`."""
        return plots.plot_inferred(self, caption)

    def plot_law(self, caption: bool = True) -> Figure:
        """Plot R and its scatter against distance, with their priors. See `plot` for `caption`."""
        return plots.plot_law(self, caption)

    def plot_clusters(self, caption: bool = True) -> Figure:
        """Plot the clusters' members and isochrones. See `plot` for `caption`."""
        return plots.plot_clusters(self, caption)

    def plot_checks(self, caption: bool = True) -> Figure:
        """Plot the observed and predicted magnitudes and colours. See `plot` for `caption`."""
        return plots.plot_checks(self, caption)

    @property
    def title(self) -> str:
        """The field's name, marked as simulated if it is."""
        name = join_printable_lines([self.catalogue.name]) or "Unnamed field"
        if self.catalogue.simulated and "simulated" not in name.lower():
            return f"{name} (simulated)"
        return name

    def to_arviz(self) -> xarray.DataTree:
        """Return the draws of A and σ_A for ArviZ, with dimensions (chain, draw, distance)."""
        draws = {"A": self.draws.value, "sigma_A": self.sigma_draws.value}
        chain_count, draw_count, _ = self.draws.shape
        posterior = xarray.Dataset(
            {name: (("chain", "draw", "distance"), values) for name, values in draws.items()},
            {
                "chain": range(chain_count),
                "draw": range(draw_count),
                "distance": self.distance.value,
            },
            {key: str(value) for key, value in self.meta.items()},
        )
        return xarray.DataTree.from_dict({"posterior": posterior})

    def summary(self) -> str:
        """Return a few lines on the field, the convergence, the profile and the clouds."""
        return join_printable_lines(generate_summary_lines(self))

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return f"<pre>{escape(self.summary())}</pre>"
