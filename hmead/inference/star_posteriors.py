"""Each star's posterior, given a prior on its A at each distance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import astropy.units as u
import numpy as np
from astropy.table import QTable, Row
from scipy.special import ndtr

from hmead.catalogue import Catalogue
from hmead.errors import HmeadError
from hmead.extinction.estimate import ONE_SIGMA
from hmead.extinction.profile import ExtinctionProfile
from hmead.inference.field_data import FieldData
from hmead.inference.kernels.batching import thin_draws
from hmead.inference.kernels.star_gradients import PosteriorSums
from hmead.inference.laplace import LaplaceApproximation
from hmead.inference.likelihood import (
    Likelihood,
    TypeMarginaliser,
    make_inlier_thresholds,
)
from hmead.inference.likelihood_grid import (
    KNOTS,
    LEVEL_SMOOTHING,
    LEVEL_STEP,
    LEVELS,
    SOFTENING,
    level_to_extinction,
    sum_by_segment,
)
from hmead.inference.observations import Observations
from hmead.inference.posterior import build_flat_level_prior
from hmead.inference.star_priors import PriorGroup, build_star_priors
from hmead.models.grid import REFERENCE_R
from hmead.parallel.blas import limit_blas_threads
from hmead.parallel.scheduler import Job, run_job
from hmead.priors.galaxy import distance_to_modulus, modulus_to_distance
from hmead.priors.model_offsets import compute_offset_patterns
from hmead.priors.stellar_population import compute_type_weights
from hmead.settings import Settings
from hmead.utils.fields import validate_number

PARAMETERS = {"teff": u.K, "logg": None, "feh": None, "mass": u.Msun, "age": u.Gyr}
_DISTANCES = ("distance", "distance_low", "distance_high", "distance_low95", "distance_high95")
_EXTINCTION_EDGES = level_to_extinction(np.arange(len(LEVELS) + 1) - 0.5)


def summarise_stars(
    marginaliser: TypeMarginaliser,
    stars: Observations,
    priors: list[PriorGroup],
    log_threshold: np.ndarray,
    moments: np.ndarray,
) -> Job[QTable]:
    """Return a table with a row for each star.

    The columns are conditional on the star being an inlier, except `p_outlier` and the distance of
    a star with a parallax. `log_threshold` is (star, draw), and
    `moments` is from `TypeMarginaliser.compute_type_moments`.
    """

    def summarise_group(group: PriorGroup) -> dict:
        rows = group.stars
        out, _ = marginaliser.sum_posteriors(
            stars[rows], group.build_prior(), log_threshold[rows], moments
        )
        return _compute_summary(marginaliser, stars[rows], out)

    parts = yield [partial(summarise_group, group) for group in priors]
    order = np.argsort(np.concatenate([group.stars for group in priors]))
    return QTable(
        {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
    )


def add_systematic_errors(table: QTable, laplace: LaplaceApproximation) -> None:
    """Add the nuisance parameters' uncertainty to the errors of A and distance, in place."""
    field, systematics = laplace.likelihood.field, laplace.likelihood.systematics
    distance = table["distance"].value
    shift = np.interp(distance, field.likelihood_grid.centres, laplace.extinction_error)
    shift = np.hypot(shift, field.law_scale_error * table["A"].value)
    table["A_err"] = np.hypot(table["A_err"], shift * u.mag)

    grey_offsets = systematics.compute_offsets(laplace.covariance_cholesky.T).mean(-1)[:, :-1]
    patterns = compute_offset_patterns(np.log10(table["teff"].value))
    error = np.sqrt((grey_offsets.T @ grey_offsets @ patterns * patterns).sum(0))
    parallax_weight = (
        table["distance_err"].value * 1000 / distance**2 / field.stars.parallax_err
    ) ** 2
    parallax_weight = np.clip(np.nan_to_num(parallax_weight), 0, 1)
    offset_error = np.linalg.norm(
        systematics.compute_parallax_offset(laplace.covariance_cholesky.T)
    )
    offset_shift = 5 / np.log(10) * offset_error * distance / 1000
    error = np.hypot(np.nan_to_num(error) * (1 - parallax_weight), offset_shift * parallax_weight)
    for name, sigmas in zip(_DISTANCES[1:], (-1, 1, -1.96, 1.96), strict=True):
        deviation = np.hypot(
            distance_to_modulus(table[name].value) - distance_to_modulus(distance), sigmas * error
        )
        table[name] = (
            modulus_to_distance(distance_to_modulus(distance) + np.sign(sigmas) * deviation) * u.pc
        )
    table["distance_err"] = (table["distance_high"] - table["distance_low"]) / 2


@np.errstate(invalid="ignore", divide="ignore")  # a row that no type fits comes out as NaN
def _compute_summary(
    marginaliser: TypeMarginaliser, stars: Observations, out: PosteriorSums
) -> dict:
    inlier = out.segment.sum(1, dtype=float)
    weights = marginaliser.likelihood_grid.compute_distance_weights(
        stars.parallax - marginaliser.parallax_offset, stars.parallax_err
    )
    segment_weights = sum_by_segment(weights)
    segments = out.segment / inlier[:, None]
    # An outlier's distance is constrained by its parallax alone.
    geometric = segment_weights / segment_weights.sum(1, keepdims=True)
    mixture = out.segment + np.clip(1 - inlier, 0, 1)[:, None] * geometric
    segments = np.where(np.isfinite(stars.parallax)[:, None], mixture, segments)
    points = weights * (segments / segment_weights)[..., None].astype("f4")
    mu = compute_quantiles(points.reshape(len(stars), -1), marginaliser.likelihood_grid.point_edges)
    columns = dict(zip(_DISTANCES, modulus_to_distance(mu) * u.pc, strict=True))
    error = (columns["distance_high"] - columns["distance_low"]) / 2
    columns = {"distance": columns["distance"], "distance_err": error} | columns

    def add(name: str, first: np.ndarray, second: np.ndarray, unit: u.UnitBase | None) -> None:
        error = np.sqrt(np.maximum(second - first**2, 0))
        columns[name], columns[f"{name}_err"] = (v * unit if unit else v for v in (first, error))

    # The levels smooth A. The smaller the error of a type's fit, the more weight that fit gets.
    smoothed = np.array([out.level @ LEVELS**power / inlier for power in (1, 2)])
    best = (out.best_fit_moments[:, 1:] / out.best_fit_moments[:, :1].astype(float)).T
    best_fit_weight = 1 / (
        1 + (out.best_fit_sigma / (LEVEL_SMOOTHING * LEVEL_STEP * (smoothed[0] + SOFTENING))) ** 2
    )
    first, second = smoothed + best_fit_weight * np.nan_to_num(best - smoothed)
    add("A", first, second, u.mag)
    columns["A"] = np.maximum(columns["A"], 0)
    by_law = out.law.sum(1, dtype=float)
    moments = (out.features / by_law.sum(1, keepdims=True)).T
    for f, (name, unit) in enumerate(PARAMETERS.items()):
        add(name, moments[f], moments[f + len(PARAMETERS)], unit)
    if len(marginaliser.table.inverse_r_offsets) > 1:
        R = 1 / (marginaliser.table.inverse_r_offsets + 1 / REFERENCE_R)
        add("R", by_law @ R / by_law.sum(1), by_law @ R**2 / by_law.sum(1), None)
    columns["p_outlier"] = np.clip(1 - inlier, 0, 1)
    residuals = (
        out.offset_score[:, 0] / inlier[:, None] * (stars.sigma**2 + marginaliser.error_floor**2)
    )
    for b, band in enumerate(marginaliser.table.grid.bands):
        columns[f"residual_{band}"] = (
            np.where(stars.mag[:, b] > -99, residuals[:, b], np.nan) * u.mag
        )
    return columns


def compute_quantiles(mass: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the (quantile, row) median and 68% and 95% limits of (row, cell) histograms."""
    cumulative, rows, quantiles = mass.cumsum(1), np.arange(len(mass)), []
    for q in (0.5, *ONE_SIGMA, 0.025, 0.975):
        cell = (cumulative >= q).argmax(1)
        excess = (cumulative[rows, cell] - q) / mass[rows, cell]
        quantiles.append(edges[cell + 1] - excess * np.diff(edges)[cell])
    return np.array(quantiles)


@dataclass(frozen=True, eq=False)
class StarPosterior:
    """One star's posterior. Each histogram holds probabilities, and comes with its edges."""

    summary: dict  # as in a row of `Fit.stars`
    distance_edges: u.Quantity
    A_edges: u.Quantity
    probability: np.ndarray  # (distance, A)
    teff_edges: u.Quantity
    teff: np.ndarray
    logg_edges: np.ndarray
    logg: np.ndarray
    photometry: QTable  # a row per band: observed, error, model

    @classmethod
    def compute(
        cls,
        marginaliser: TypeMarginaliser,
        star: Observations,
        prior: np.ndarray,
        moments: np.ndarray,
    ) -> StarPosterior:
        """Compute the posterior of one `star` as an inlier, under a (draw, bin, level) `prior`."""
        out, workspace = marginaliser.sum_posteriors(
            star, prior, make_inlier_thresholds(1), moments, by_type=True
        )
        summary = {
            name: values[0] for name, values in _compute_summary(marginaliser, star, out).items()
        }
        del summary["p_outlier"]
        likelihood_grid, table, grid = (
            marginaliser.likelihood_grid,
            marginaliser.table,
            marginaliser.table.grid,
        )
        weights = marginaliser.integrate_parallaxes(star)[0, 0]
        likelihood = (
            workspace.likelihood[likelihood_grid.segment_cell, : len(LEVELS)] * weights[:, None]
        )

        # Distribute each type's probability over its cells in proportion to the prior at each knot.
        knots = np.flatnonzero(out.types.sum(1) > 1e-4)
        cells = np.flatnonzero(out.types.sum(0)[table.type_of_cell] > 1e-7)
        mixture = likelihood_grid.sightline.compute_mixture_weights(
            KNOTS[knots], grid.feh_edges
        ).astype(np.float32)
        posterior_over_prior = out.types[knots] / (marginaliser.types.prior[knots] + 1e-30)
        weight = (mixture @ posterior_over_prior)[:, grid.cell[cells, 2], table.type_of_cell[cells]]
        probability = (
            weight * compute_type_weights(grid, likelihood_grid.sightline.priors)[:, cells]
        ).sum(0)
        teff, logg = (
            np.bincount(grid.cell[cells, axis], probability, len(edges) - 1)
            / (probability.sum() or 1)
            for axis, edges in enumerate([grid.log_teff_edges, grid.logg_edges])
        )
        probability = likelihood * workspace.binned[likelihood_grid.segment_bin, : len(LEVELS)]
        return cls._from_histograms(marginaliser, star, summary, probability, teff, logg)

    @classmethod
    def from_member(
        cls, marginaliser: TypeMarginaliser, star: Observations, member: Row
    ) -> StarPosterior:
        """Return normal histograms with the moments in `member`, its row of `Fit.stars`."""
        grid = marginaliser.table.grid
        names = [f"{name}{suffix}" for name in ("A", *PARAMETERS) for suffix in ("", "_err")]
        names = [*_DISTANCES, "distance_err", *names, *(f"residual_{b}" for b in grid.bands)]

        def compute_histogram(name: str, edges: np.ndarray) -> np.ndarray:
            mean, error = (u.Quantity(member[key]).value for key in (name, f"{name}_err"))
            return np.diff(np.r_[0, ndtr((edges[1:-1] - mean) / max(error, 1e-9)), 1])

        probability = np.outer(
            compute_histogram(
                "distance", modulus_to_distance(marginaliser.likelihood_grid.segment_edges)
            ),
            compute_histogram("A", _EXTINCTION_EDGES),
        )
        teff = compute_histogram("teff", 10**grid.log_teff_edges)
        logg = compute_histogram("logg", grid.logg_edges)
        summary = {name: member[name] for name in names}
        return cls._from_histograms(marginaliser, star, summary, probability, teff, logg)

    @classmethod
    def _from_histograms(
        cls,
        marginaliser: TypeMarginaliser,
        star: Observations,
        summary: dict,
        probability: np.ndarray,
        teff: np.ndarray,
        logg: np.ndarray,
    ) -> StarPosterior:
        grid = marginaliser.table.grid
        residual = u.Quantity([summary[f"residual_{band}"] for band in grid.bands])
        observed = star.mag[0] * u.mag
        photometry = [
            grid.bands,
            observed,
            np.hypot(star.sigma[0], marginaliser.error_floor) * u.mag,
            observed - residual,
        ]
        return cls(
            summary=summary,
            distance_edges=modulus_to_distance(marginaliser.likelihood_grid.segment_edges) * u.pc,
            A_edges=_EXTINCTION_EDGES * u.mag,
            probability=probability,
            teff_edges=10**grid.log_teff_edges * u.K,
            teff=teff,
            logg_edges=grid.logg_edges,
            logg=logg,
            photometry=QTable(photometry, names=["band", "observed", "error", "model"]),
        )

    def __repr__(self) -> str:
        s = self.summary
        distance = f"{s['distance'].value:.0f} ± {s['distance_err']:.0f}"
        return f"<StarPosterior: distance {distance}, A {s['A'].value:.2f} ± {s['A_err']:.2f}>"


class StarInspector:
    """Computes the posterior of any one star of a fitted field, on demand."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood

    @classmethod
    def from_catalogue(
        cls, catalogue: Catalogue, settings: Settings, shared_errors: np.ndarray
    ) -> StarInspector:
        """Rebuild the likelihood of a saved fit, at its nuisance parameters `shared_errors`."""
        likelihood = run_job(Likelihood.build(FieldData.prepare(catalogue, settings)))
        if (
            likelihood.systematics.parallax_offset_error
            and len(shared_errors) < likelihood.systematics.size
        ):
            shared_errors = np.insert(shared_errors, -1, 0.0)  # fit format 1 has no parallax offset
        return cls(replace(likelihood, nuisance_parameters=shared_errors))

    @cached_property
    def type_moments(self) -> np.ndarray:
        return self.likelihood.star_marginaliser.compute_type_moments()

    @limit_blas_threads()  # as in a fit, so that a loaded fit rounds alike
    def compute_posterior(
        self,
        row: int,
        profile: ExtinctionProfile | None,
        members: QTable | None = None,
        bad_bands: Sequence[str] | None = None,
    ) -> StarPosterior:
        """Return the posterior of catalogue `row` under `profile`, or a flat prior on A if None.

        If `members` has the `row`, the result is conditional on its cluster. `bad_bands` is the
        column `bad_band` of `Fit.stars`.
        """
        field = self.likelihood.field
        row = validate_number("row", row, integer=True)
        if not 0 <= row < len(field.reason):
            raise HmeadError(f"The catalogue has rows 0 to {len(field.reason) - 1}, not {row}.")
        if field.reason[row]:
            raise HmeadError(f"Row {row} is not used: {field.reason[row]}.")
        index = np.flatnonzero(field.rows == row)
        prior = build_flat_level_prior(field.likelihood_grid.bin_count)
        if profile is not None:
            scale = profile.law_scale[..., None]
            draws = (
                profile.draws.value / scale,
                profile.sigma_draws.value / scale,
                profile.density_draws,
            )
            mean, sigma, density = map(thin_draws, draws)
            (group,) = build_star_priors(mean, sigma, density, profile.sky, field.positions[index])
            prior = group.build_prior()
        star = field.stars[index]
        marginaliser = self.likelihood.star_marginaliser
        if members is not None and row in members["row"]:
            return StarPosterior.from_member(marginaliser, star, members[members["row"] == row][0])
        if bad_bands is not None:
            is_bad = np.isin(field.grid.bands, bad_bands[row].split())
            star = replace(star, mag=np.where(is_bad, np.nan, star.mag))
        return StarPosterior.compute(marginaliser, star, prior, self.type_moments)
