"""A catalogue prepared for the likelihood: the usable rows and their selection function."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hmead.catalogue.core import Catalogue, Status
from hmead.errors import HmeadError
from hmead.inference.constraints import ExtinctionConstraint
from hmead.inference.kernels.batching import order_by_similarity, select_even_indices
from hmead.inference.kernels.star_model import (
    MISSING,
    NO_ROLE,
    ONE_OF,
    SATURATED,
    TOO_FAINT,
    SelectionParameters,
)
from hmead.inference.likelihood_grid import DEFAULT_EDGES, LikelihoodGrid
from hmead.inference.observations import Observations
from hmead.inference.outlier_model import compute_outlier_log_density, compute_parallax_log_density
from hmead.inference.parallax_selection import has_common_distance, score_precision_bands
from hmead.inference.selection import SelectionFunction, build_cuts, build_detection_curves
from hmead.inference.type_table import estimate_cell_weights
from hmead.models.grid import StellarGrid
from hmead.priors.galaxy import Sightline
from hmead.priors.law_scale import compute_law_scale_error
from hmead.settings import Settings

MAX_STARS = 1_000_000
MAX_DENSITY_ROUGHNESS = 4.0
_NODE_SPACING = 0.25  # mag
_LOGISTIC_PER_SIGMA = 0.59  # scale of the logistic that best fits a normal CDF
_ROLES = np.zeros(len(Status), np.int8)
_ROLES[[Status.MISSING, Status.TOO_FAINT, Status.SATURATED]] = (
    MISSING,
    TOO_FAINT,
    SATURATED,
)
_LABEL_FLOOR = np.array([0.006, 0.06, 0.08])  # the resolution of the models
_MIN_LIMIT_WIDTH = 0.05  # mag; logistic scale of a limit in one band
_RANK_STRIDE, _STEP_OFFSET = 10_000, 5000  # pack (anchor rank, magnitude step) into one key


@dataclass(frozen=True, eq=False)
class FieldData:
    """The stars in use, ordered so that the stars of a SIMD block are similar."""

    settings: Settings
    grid: StellarGrid
    likelihood_grid: LikelihoodGrid
    selection_function: SelectionFunction
    reason: np.ndarray  # (catalogue row,) why the row is excluded; "" if it is used
    rows: np.ndarray  # (star,) catalogue row index
    positions: np.ndarray  # (star, l | b) degrees
    stars: Observations
    outlier_log_density: np.ndarray  # (star,) of its data, given its anchor magnitude
    selection_nodes: Observations
    node_index: np.ndarray  # (star,) fractional index of its anchor magnitude in `selection_nodes`
    parallax_offset_error: float  # mas; the prior width of an offset common to all parallaxes
    # Stars at one distance are not conditioned on their parallaxes, which locate that distance.
    is_member_list: bool
    density_roughness: float  # prior width of each bin's own term in the log stellar density
    constraints: tuple[ExtinctionConstraint, ...] = ()  # from clusters, whose members are left out

    @classmethod
    def prepare(cls, catalogue: Catalogue, settings: Settings) -> FieldData:
        """Select the usable rows, and fit the selection function and the outlier model to them.

        Raises `HmeadError` if no row is usable, or if more than `MAX_STARS` are.
        """
        catalogue.require_one_sightline()
        bands, columns = _select_bands(catalogue, settings)
        grid = settings.models.grid(bands)
        cuts = build_cuts(settings, grid)
        mag = catalogue.mag[:, columns]
        reason = catalogue.reason.astype(object)
        has_too_few_bands = np.isfinite(mag).sum(1) < 2
        reason[(reason == "") & has_too_few_bands] = "fewer than two of the chosen bands"
        for cut in cuts:
            used = cut.coefficients != 0
            value = mag[:, used] @ cut.coefficients[used]
            reason[(reason == "") & np.isnan(value)] = "it lacks a band that a cut needs"
            reason[(reason == "") & (value > cut.limit)] = cut.name
        rows = np.flatnonzero(reason == "")
        if len(rows) == 0:
            cause = f" The first is left out because: {reason[0]}." if len(reason) else ""
            raise HmeadError(f"None of the {len(reason)} rows can be fitted.{cause}")
        if len(rows) > MAX_STARS:
            count = f"{MAX_STARS:,} stars at most, got {len(rows):,}"
            raise HmeadError(f"One sightline takes {count}; use `hmead map`.")
        if empty_bands := [b for b, m in zip(bands, mag[rows].T, strict=True) if np.isnan(m).all()]:
            kept = tuple(band for band in bands if band not in empty_bands)
            return cls.prepare(catalogue, replace(settings, bands=kept))

        mag, err = mag[rows], catalogue.err[rows][:, columns]
        error = np.where(catalogue.parallax_err > 0, catalogue.parallax_err, np.nan)[rows]
        parallax = np.where(np.isfinite(error), catalogue.parallax[rows], np.nan)
        precision_scores = score_precision_bands(mag, parallax, error)
        selection_function = SelectionFunction.fit(grid, mag, err, cuts, precision_scores)
        rank = selection_function.compute_anchor_rank(mag)
        role = _ROLES[catalogue.status[rows][:, columns]]
        # A star is conditioned on lacking the preferred anchors, as its selection node is.
        role[np.argsort(selection_function.anchors) < rank[:, None]] = MISSING
        role[:, selection_function.required] = NO_ROLE
        stars = Observations.from_photometry(
            mag, selection_function.compute_sigma(mag, err), role, len(selection_function.cuts)
        )
        if settings.parallax:
            stars = replace(stars, parallax=parallax, parallax_err=error)
        if settings.spectroscopy and catalogue.spectra is not None:
            stars = _add_spectra(stars, catalogue[rows])

        anchor = mag[np.arange(len(mag)), selection_function.anchors[rank]]
        median_colours = np.nan_to_num(_compute_nan_median(mag - anchor[:, None]))
        colours = mag - anchor[:, None] - median_colours
        nodes, node_index = _build_selection_nodes(
            selection_function, rank, anchor, median_colours, settings.priors.error_floor
        )
        outlier_log_density = compute_outlier_log_density(
            selection_function, stars, colours, rank, anchor[:, None] + median_colours
        )
        is_member_list = has_common_distance(stars.parallax, stars.parallax_err)
        if is_member_list:
            outlier_log_density += compute_parallax_log_density(stars)
        has_free_density = settings.selection and settings.priors.density_freedom > 0
        reddening_proxy = np.nan_to_num(colours) @ (grid.slope.mean(0) - grid.slope.mean())
        order = order_by_similarity(
            np.c_[anchor, reddening_proxy / (np.std(reddening_proxy) + 1e-9) * 1.5]
        )
        sightline = Sightline(*catalogue[rows].centre, settings.priors)
        likelihood_grid = LikelihoodGrid(
            sightline, np.array(settings.edges or DEFAULT_EDGES, float)
        )
        has_parallaxes = np.isfinite(stars.parallax).any()
        field = cls(
            settings=settings,
            grid=grid,
            likelihood_grid=likelihood_grid,
            selection_function=selection_function,
            reason=reason,
            rows=rows,
            positions=np.c_[catalogue.l[rows], catalogue.b[rows]],
            stars=stars,
            outlier_log_density=outlier_log_density,
            selection_nodes=nodes,
            node_index=node_index,
            parallax_offset_error=catalogue.parallax_offset_error if has_parallaxes else 0.0,
            is_member_list=is_member_list,
            density_roughness=MAX_DENSITY_ROUGHNESS if is_member_list and has_free_density else 0.0,
        )
        return field.select_stars(order)

    def __len__(self) -> int:
        return len(self.rows)

    def select_stars(self, indices: np.ndarray) -> FieldData:
        """Return the field with only the stars at `indices`."""
        return replace(
            self,
            rows=self.rows[indices],
            positions=self.positions[indices],
            stars=self.stars[indices],
            outlier_log_density=self.outlier_log_density[indices],
            node_index=self.node_index[indices],
        )

    @property
    def is_conditioned_on_parallax(self) -> np.ndarray:
        """(star,) whether the star's likelihood is conditional on its observed parallax."""
        return np.isfinite(self.stars.parallax) & (not self.is_member_list)

    @cached_property
    def cell_weights(self) -> np.ndarray:
        """(cell,) the estimated fraction of these stars in each cell of the model grid."""
        anchor = self.selection_function.anchors[0]
        anchor_magnitudes = self.stars.mag[np.isfinite(self.stars.mag[:, anchor]), anchor]
        return estimate_cell_weights(
            self.grid, self.likelihood_grid.sightline, anchor, anchor_magnitudes
        )

    @cached_property
    def law_scale_error(self) -> float:
        """The standard deviation of the log of the reddening law's factor on A."""
        return compute_law_scale_error(self.settings.priors, self.grid, self.settings.vary_law)

    def thin_stars(self, max_count: int) -> FieldData:
        """Return at most `max_count` stars, evenly spread over magnitude and colour."""
        return self.select_stars(select_even_indices(len(self), max_count))

    @cached_property
    def selection_parameters(self) -> SelectionParameters:
        cuts = [[*cut.coefficients, cut.limit] for cut in self.selection_function.cuts]
        return SelectionParameters(
            for_nodes=False,
            detection=build_detection_curves(self.selection_function),
            cuts=np.array(cuts, np.float32).reshape(-1, len(self.grid.bands) + 1),
            luminosity_scatter=float(self.settings.priors.luminosity_scatter),
            segment_cell=self.likelihood_grid.segment_cell,
            segment_bin=self.likelihood_grid.segment_bin,
        )


def _select_bands(catalogue: Catalogue, settings: Settings) -> tuple[tuple[str, ...], list[int]]:
    """Return the bands to fit, and their column indices in the catalogue."""
    bands = tuple(dict.fromkeys(settings.bands or catalogue.bands))
    if absent := [band for band in bands if band not in catalogue.bands]:
        raise HmeadError(f"The catalogue has no {absent[0]}, only {', '.join(catalogue.bands)}.")
    if len(bands) < 2:
        raise HmeadError(f"A fit needs at least two bands, got bands={bands}.")
    return bands, [catalogue.bands.index(band) for band in bands]


def _compute_nan_median(values: np.ndarray) -> np.ndarray:
    return np.ma.median(np.ma.masked_invalid(values), 0).filled(np.nan)


def _add_spectra(stars: Observations, catalogue: Catalogue) -> Observations:
    """Add the (Teff, log g, [Fe/H]) labels and their inverse covariance. Any may be missing."""
    values, cov = np.asarray(catalogue.spectra), np.asarray(catalogue.spectra_cov)
    known = np.isfinite(values)
    known_pairs = known[:, :, None] & known[:, None, :]
    to_log = np.c_[1 / (np.log(10) * values[:, 0]), np.ones((len(values), 2))]
    cov = np.where(known_pairs, cov * to_log[:, :, None] * to_log[:, None, :], 0)
    weight = np.linalg.inv(cov + np.diag(_LABEL_FLOOR**2)) * known_pairs
    label = np.nan_to_num(np.c_[np.log10(values[:, 0]), values[:, 1:]])
    return replace(stars, label=label, label_weight=weight.astype(np.float32))


def _build_selection_nodes(
    selection_function: SelectionFunction,
    rank: np.ndarray,
    anchor: np.ndarray,
    median_colours: np.ndarray,
    error_floor: float,
) -> tuple[Observations, np.ndarray]:
    """Return nodes that bracket each star's anchor magnitude, and each star's fractional index."""
    below = np.floor(anchor / _NODE_SPACING).astype(int)
    keys = rank * _RANK_STRIDE + below + _STEP_OFFSET
    node_keys = np.unique(np.r_[keys, keys + 1])
    node_index = np.searchsorted(node_keys, keys) + anchor / _NODE_SPACING - below
    ranks, steps = np.divmod(node_keys, _RANK_STRIDE)
    magnitude = (steps[:, None] - _STEP_OFFSET) * _NODE_SPACING

    relative_rank = np.argsort(selection_function.anchors) - ranks[:, None]
    role = np.where(relative_rank < 0, MISSING, NO_ROLE).astype(np.int8)
    role[
        (relative_rank > 0)
        & ~((relative_rank > 0) & selection_function.required).any(1, keepdims=True)
    ] = ONE_OF
    role[:, selection_function.required] = NO_ROLE
    sigma = selection_function.compute_sigma(magnitude + median_colours)
    nodes = Observations.from_photometry(
        np.where(relative_rank == 0, magnitude, np.nan), sigma, role, len(selection_function.cuts)
    )
    for c, cut in enumerate(selection_function.cuts):
        used = cut.coefficients != 0
        sigma_at_cut = sigma
        if used.sum() == 1:
            sigma_at_cut = selection_function.compute_sigma(
                np.full_like(sigma, cut.limit / cut.coefficients.sum())
            )
        width = (
            np.sqrt((sigma_at_cut**2 + error_floor**2) @ cut.coefficients**2 + cut.softness**2)
            * _LOGISTIC_PER_SIGMA
        )
        # A limit on the anchor itself cancels; one on a band that the node lacks does not apply.
        applies = (relative_rank[:, used] > 0).any(1) & (relative_rank[:, used] >= 0).all(1)
        nodes.cut_width[:, c] = np.where(
            applies, np.maximum(width, _MIN_LIMIT_WIDTH if used.sum() == 1 else 0), 0
        )
    return nodes, node_index
