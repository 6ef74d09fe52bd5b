"""Posterior draws of extinction against distance, and the queries on them."""

from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import QTable
from numpy.typing import ArrayLike

from hmead.errors import HmeadError
from hmead.extinction.clouds import find_clouds
from hmead.extinction.estimate import ONE_SIGMA, Estimate
from hmead.extinction.quantities import LAW, ExtinctionQuantity, parse_quantity
from hmead.extinction.sky import SkyStructure
from hmead.models import Models
from hmead.utils.fields import make_value_error, validate_number
from hmead.utils.interpolation import locate_distances
from hmead.utils.units import to_parsecs

_LIMIT_LIKELIHOOD_RATIO = np.exp(-(1.645**2) / 2)  # at a one-sided 95% limit, over the maximum
_GRID_POINTS_PER_BIN = 16
_DISTANCE_GRID_SIZE = 800
_MAX_DISTANCE_DRAWS = 500
_VARIANCE_FLOOR = 1e-6  # mag², so that an error of zero gives a finite likelihood


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExtinctionProfile:
    """Posterior draws of A, the extinction at 6250 Å, in bins of distance.

    Queries interpolate linearly between the bins' centres. Their `band` is "A_V", "E(B-V)", or
    the extinction or colour excess of a Sun-like star, as in "A_G" or "E(BP-RP)". The default is
    A6250.

    Attributes
    ----------
    edges : Quantity, shape (bin + 1,)
        The bins' edges, in pc.
    draws, sigma_draws : Quantity, shape (chain, draw, bin)
        The mean of A over the field and its star-to-star standard deviation σ_A, in mag.
    density_draws : ndarray, shape (chain, draw, bin)
        The factor on the prior's stellar density.
    law_scale : ndarray, shape (chain, draw)
        The reddening law's scale factor, which `draws` and `sigma_draws` include.
    star_counts : ndarray, shape (bin,)
        The posterior expected number of inliers.
    reliable : ndarray of bool, shape (bin,)
        False where the posterior is dominated by the prior.
    ess, r_hat : ndarray, shape (bin,)
        The bulk effective sample size and the rank-normalised R-hat of A.
    models : Models or None
        The stellar models, which define the bands.
    sky : SkyStructure or None
        The variation across the field; None if none was detected.
    cloud_distances : ndarray, shape (cloud, 2), or None
        The distances and errors in pc that `clouds` reports, in place of those of the bins.
    """

    edges: u.Quantity
    draws: u.Quantity
    sigma_draws: u.Quantity
    density_draws: np.ndarray
    law_scale: np.ndarray
    star_counts: np.ndarray
    reliable: np.ndarray
    ess: np.ndarray
    r_hat: np.ndarray
    models: Models | None = None
    sky: SkyStructure | None = None
    cloud_distances: np.ndarray | None = None

    @cached_property
    def distance(self) -> u.Quantity:
        """The bins' centres in pc, of shape (bin,)."""
        return (self.edges[1:] + self.edges[:-1]) / 2

    @property
    def reliable_range(self) -> u.Quantity | None:
        """The near and far edges of the reliable bins in pc, or None if no bin is reliable."""
        bins = np.flatnonzero(self.reliable)
        return self.edges[[bins[0], bins[-1] + 1]] if len(bins) else None

    @property
    def meta(self) -> dict[str, Any]:
        """The metadata of every table and figure."""
        return ExtinctionQuantity("A6250").build_meta() | {"law": LAW}

    @cached_property
    def unscaled(self) -> ExtinctionProfile:
        """The profile with the law's scale divided out, from which colour excesses follow."""
        scale = self.law_scale[..., None]
        return replace(
            ExtinctionProfile(**get_profile_fields(self)),
            draws=self.draws / scale,
            sigma_draws=self.sigma_draws / scale,
            law_scale=np.ones_like(self.law_scale),
        )

    def parse_quantity(self, band: str | None) -> ExtinctionQuantity:
        """Return the quantity that `band` names. See `quantities.parse_quantity`."""
        return parse_quantity(band, self.models)

    def build_meta(self, band: str | None) -> dict[str, Any]:
        """Return `meta` for a table or figure whose extinctions are in `band`."""
        return self.meta | self.parse_quantity(band).build_meta()

    @cached_property
    def profile(self) -> QTable:
        """A row per bin, with the posterior's moments and intervals. See docs/api.md."""
        return self._build_profile_table(None)

    @cached_property
    def clouds(self) -> QTable:
        """A row per significant peak in the dust density; none if no bin is reliable."""
        A = (self.draws.value / self.law_scale[..., None]).reshape(-1, len(self.distance))
        table = find_clouds(self.edges.to_value(u.pc), A, self.star_counts, self.law_scale.ravel())
        if self.cloud_distances is not None and len(self.cloud_distances) == len(table):
            table["distance"], table["distance_err"] = self.cloud_distances.T * u.pc
        table["reliable"] = self._is_reliable(table["distance"].value)
        table.meta = self.meta
        return table if self.reliable.any() else table[:0]

    def _build_profile_table(self, band: str | None) -> QTable:
        quantity = self.parse_quantity(band)
        A, sigma = self._get_flat_draws(quantity)
        A, sigma = quantity.convert(A), quantity.convert_increment(A, sigma)
        increments = np.diff(A, prepend=0, append=A[:, -1:])
        density = (increments[:, 1:] + increments[:, :-1]) / 2 / np.diff(self.edges.to_value(u.kpc))
        low, high, low95, high95 = np.quantile(A, [*ONE_SIGMA, 0.025, 0.975], 0) * u.mag
        columns = {
            "distance": self.distance,
            "distance_min": self.edges[:-1],
            "distance_max": self.edges[1:],
            "A": A.mean(0) * u.mag,
            "A_err": A.std(0) * u.mag,
            "A_low": low,
            "A_high": high,
            "A_low95": low95,
            "A_high95": high95,
            "sigma_A": sigma.mean(0) * u.mag,
            "sigma_A_err": sigma.std(0) * u.mag,
            "dust_density": density.mean(0) * u.mag / u.kpc,
            "dust_density_err": density.std(0) * u.mag / u.kpc,
            "star_density": np.median(self.density_draws, (0, 1)),
            "star_density_err": self.density_draws.std((0, 1)),
            "n_stars": self.star_counts,
            "reliable": self.reliable,
            "ess": self.ess,
            "r_hat": self.r_hat,
        }
        return QTable(columns, meta=self.build_meta(band))

    def _build_cloud_table(self, band: str | None) -> QTable:
        quantity = self.parse_quantity(band)
        is_scaled = quantity.is_colour_excess and (self.law_scale != 1).any()
        clouds = self.unscaled.clouds if is_scaled else self.clouds
        table = QTable(clouds, meta=self.build_meta(band))
        depth, error = table["depth"].value, table["depth_err"].value
        foreground = np.maximum(self.extinction(table["distance"]).value.value - depth / 2, 0)
        table["depth_err"] = quantity.convert_increment(foreground + depth, error) * u.mag
        table["depth"] = quantity.convert_increment(foreground, depth) * u.mag
        return table

    def samples(self, distance: u.Quantity, band: str | None = None) -> u.Quantity:
        """Return posterior draws of the mean extinction.

        Parameters
        ----------
        distance : Quantity
            Lengths of any shape.
        band : str, optional
            The quantity. The default is A6250.

        Returns
        -------
        Quantity, shape (draw, *distance.shape)
            In mag, with the chains concatenated.
        """
        quantity = self.parse_quantity(band)
        A, _ = self._get_flat_draws(quantity)
        return quantity.convert(self._interpolate_draws(A, to_parsecs(distance))) * u.mag

    def quantile(self, distance: u.Quantity, q: ArrayLike, band: str | None = None) -> u.Quantity:
        """Return posterior quantiles of the mean extinction.

        Parameters
        ----------
        distance, band
            As for `samples`.
        q : float or array_like
            Probabilities from 0 to 1.

        Returns
        -------
        Quantity, shape (*q.shape, *distance.shape)
            In mag.
        """
        probabilities = np.asarray(q)
        for probability in probabilities.flat:
            validate_number("q", probability, 0, 1)
        return np.quantile(self.samples(distance, band), probabilities, axis=0)

    def median(self, distance: u.Quantity, band: str | None = None) -> u.Quantity:
        """Return the posterior median of the mean extinction: `quantile` with ``q=0.5``."""
        return self.quantile(distance, 0.5, band)

    def extinction(self, distance: u.Quantity, band: str | None = None) -> Estimate:
        """Estimate the field's mean extinction at some distances.

        Parameters
        ----------
        distance, band
            As for `samples`.

        Returns
        -------
        Estimate
            The posterior mean and standard deviation in mag, with the shape of `distance`. The
            error is that of the mean: a single object also scatters by σ_A.

        Examples
        --------
        >>> A_V, error = fit.extinction([1, 2] * u.kpc, "A_V")  # doctest: +SKIP
        """
        parsecs, knots = to_parsecs(distance), np.r_[0, self.distance.value]
        # Draws at a million distances would not fit in memory, so large queries use a fine grid.
        indices = np.arange(_GRID_POINTS_PER_BIN * (len(knots) - 1) + 1) / _GRID_POINTS_PER_BIN
        grid = np.interp(indices, np.arange(len(knots)), knots)
        use_grid = np.size(parsecs) > len(grid)
        draws = self.samples((grid if use_grid else parsecs) * u.pc, band).value
        statistics = [draws.mean(0), draws.std(0), *np.quantile(draws, ONE_SIGMA, 0)]
        if use_grid:
            statistics = [np.interp(parsecs, grid, values) for values in statistics]
        value, error, low, high = np.array(statistics) * u.mag
        return Estimate(value, error, low, high, self._is_reliable(parsecs))

    def sample(self, distance: u.Quantity, band: str | None = None) -> QTable:
        """Tabulate `extinction` at some distances.

        Parameters
        ----------
        distance, band
            As for `samples`.

        Returns
        -------
        QTable
            A row per distance, with `distance`, `A`, `A_err`, `A_low`, `A_high`, `sigma_A` and
            `reliable`.
        """
        parsecs, quantity = np.ravel(to_parsecs(distance)), self.parse_quantity(band)
        bin_sigma = quantity.convert_increment(*self._get_flat_draws(quantity)).mean(0)
        sigma = self._interpolate_draws(bin_sigma[None], parsecs)[0] * u.mag
        distance = np.ravel(u.Quantity(distance))
        estimate = self.extinction(distance, band)
        values = [distance, *estimate, estimate.low, estimate.high, sigma, estimate.reliable]
        names = ["distance", "A", "A_err", "A_low", "A_high", "sigma_A", "reliable"]
        return QTable(values, names=names, meta=self.build_meta(band))

    def distance_to(
        self, A: u.Quantity | float, error: u.Quantity | float = 0.0, band: str | None = None
    ) -> Estimate:
        """Infer an object's distance from its extinction, under a prior flat in distance.

        The likelihood is normal, with variance ``error**2 + σ_A**2``, and is marginalised over
        the draws of the profile.

        Parameters
        ----------
        A, error : float or Quantity
            The object's extinction and its 1σ error, in mag.
        band : str, optional
            The quantity of `A` and `error`. The default is A6250.

        Returns
        -------
        Estimate
            The posterior median and 68% interval in pc, or a 95% limit where the profile
            bounds the distance on one side only.

        Examples
        --------
        >>> distance, error = fit.distance_to(1.2, 0.1, "A_V")  # doctest: +SKIP
        """
        A, error = _to_magnitude("A", A), _to_magnitude("error", error)
        if error < 0:
            raise HmeadError(f"error cannot be negative, got {error:g}.")
        far = (self.edges if self.reliable_range is None else self.reliable_range)[-1].value
        grid = far * np.linspace(0, 1, _DISTANCE_GRID_SIZE + 1)[1:] ** 2
        stride = self.law_scale.size // _MAX_DISTANCE_DRAWS + 1
        quantity = self.parse_quantity(band)
        mean, sigma = (
            self._interpolate_draws(x[::stride], grid) for x in self._get_flat_draws(quantity)
        )
        mean, sigma = quantity.convert(mean), quantity.convert_increment(mean, sigma)
        variance = error**2 + sigma**2 + _VARIANCE_FLOOR
        log_likelihood = -((A - mean) ** 2 / variance + np.log(variance)) / 2
        likelihood = np.exp(log_likelihood - log_likelihood.max()).mean(0)
        exceeds_profile = np.mean(A - mean[:, -1] > 3 * np.sqrt(variance[:, -1])) > 0.5
        return self._summarise_distance(grid, likelihood / likelihood.max(), exceeds_profile)

    def _summarise_distance(
        self, grid: np.ndarray, likelihood: np.ndarray, exceeds_profile: np.bool_
    ) -> Estimate:
        """Return an interval or a limit, from a `likelihood` whose maximum is 1."""
        cumulative = np.cumsum(likelihood * np.gradient(grid))
        is_allowed = likelihood > _LIMIT_LIKELIHOOD_RATIO
        near, far = grid[is_allowed][[0, -1]] * u.pc
        infinity = np.inf * u.pc
        # Where the profile is flat, an interval would reflect only the truncation of the prior.
        if is_allowed[-1] or likelihood[-1] * grid[-1] > cumulative[-1] / 2:
            near = 0 * u.pc if is_allowed[0] else near
            reliable = self._is_reliable(near.value) & ~exceeds_profile
            return Estimate(near, infinity, near, infinity, reliable, "lower")
        if is_allowed[0]:
            return Estimate(far, infinity, 0 * u.pc, far, self._is_reliable(far.value), "upper")
        probabilities = [ONE_SIGMA[0], 0.5, ONE_SIGMA[1]]
        low, median, high = np.interp(probabilities, cumulative / cumulative[-1], grid) * u.pc
        return Estimate(median, (high - low) / 2, low, high, self._is_reliable(median.value))

    def _get_flat_draws(self, quantity: ExtinctionQuantity) -> tuple[np.ndarray, np.ndarray]:
        """Return the (draw, bin) A6250 and σ_A from which `quantity` is converted."""
        source = self.unscaled if quantity.is_colour_excess else self
        shape = -1, len(self.distance)
        return source.draws.value.reshape(shape), source.sigma_draws.value.reshape(shape)

    def _interpolate_draws(self, draws: np.ndarray, parsecs: np.ndarray) -> np.ndarray:
        """Interpolate (draw, bin) `draws`, which are zero at the Sun."""
        index, fraction = locate_distances(self.distance.value, parsecs)
        draws = np.pad(draws, [(0, 0), (1, 0)])
        return draws[:, index] + fraction * (draws[:, index + 1] - draws[:, index])

    def _is_reliable(self, parsecs: np.ndarray) -> np.ndarray:
        near, far = (np.inf, 0) if self.reliable_range is None else self.reliable_range.value
        return (near <= parsecs) & (parsecs <= far)


def get_profile_fields(profile: ExtinctionProfile) -> dict[str, Any]:
    """Return the fields of `ExtinctionProfile` in `profile`, as keywords for a constructor."""
    return {item.name: getattr(profile, item.name) for item in fields(ExtinctionProfile)}


def _to_magnitude(name: str, value: u.Quantity | float) -> float:
    with suppress(TypeError, ValueError):
        if np.isfinite(number := float(u.Quantity(value, u.mag).value)):
            return number
    raise make_value_error(name, "one finite number in mag", value)
