"""Evaluation of the star kernels over a field, in chunks on the thread pool."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from hmead.inference.field_data import FieldData
from hmead.inference.kernels import star_likelihood as kernels
from hmead.inference.kernels.simd import LANE_COUNT
from hmead.inference.kernels.star_gradients import PosteriorSums, accumulate_posteriors
from hmead.inference.kernels.star_model import SelectionParameters, StarWorkspace
from hmead.inference.kernels.tiles import Tiles
from hmead.inference.likelihood_grid import KNOTS, LEVELS, PADDED_LEVEL_COUNT, LikelihoodGrid
from hmead.inference.observations import Observations
from hmead.inference.systematics import SystematicsModel
from hmead.inference.type_table import TypeBlocks, TypeTable, get_labels
from hmead.parallel.scheduler import Job
from hmead.priors import Priors
from hmead.priors.components import COMPONENTS
from hmead.priors.model_offsets import OFFSET_KIND_COUNT, compute_offset_patterns
from hmead.priors.stellar_population import compute_age_moments

_CHUNK_SIZE = 4 * LANE_COUNT
_COLOUR_STEP_IN_SIGMAS = 1.8  # of the lattice of types, in errors of one band
_LABEL_STEPS = np.array([0.01, 0.1, 0.15])  # in log Teff, log g and [Fe/H], where there are spectra
_FINITE_DIFFERENCE_STEP = 0.05  # in prior widths


@dataclass(frozen=True, eq=False)
class TypeMarginaliser:
    """Marginalises the likelihood of stars, or of selection nodes, over a table of types."""

    table: TypeTable
    likelihood_grid: LikelihoodGrid
    selection_parameters: SelectionParameters
    types: TypeBlocks
    error_floor: float  # mag
    parallax_offset: float  # mas; observed minus true

    @classmethod
    def build(
        cls,
        table: TypeTable,
        likelihood_grid: LikelihoodGrid,
        selection: SelectionParameters,
        systematics: SystematicsModel,
        nuisance_parameters: np.ndarray,
    ) -> TypeMarginaliser:
        """Build it at the given `nuisance_parameters`."""
        likelihood_grid = replace(
            likelihood_grid,
            sightline=replace(
                likelihood_grid.sightline, priors=systematics.build_priors(nuisance_parameters)
            ),
        )
        prior = table.compute_prior(likelihood_grid.sightline)
        return cls(
            table=table,
            likelihood_grid=likelihood_grid,
            selection_parameters=selection,
            types=table.to_kernel_data(
                prior,
                systematics.compute_offsets(nuisance_parameters),
                systematics.compute_law_prior(nuisance_parameters),
            ),
            error_floor=systematics.compute_error_floor(nuisance_parameters),
            parallax_offset=float(systematics.compute_parallax_offset(nuisance_parameters)),
        )

    def integrate_parallaxes(self, stars: Observations) -> np.ndarray:
        """Apply `LikelihoodGrid.integrate_parallaxes`, with the parallax offset removed."""
        parallax = stars.parallax - self.parallax_offset
        return self.likelihood_grid.integrate_parallaxes(parallax, stars.parallax_err)

    def _build_kernel_inputs(self, stars: Observations, weights: np.ndarray) -> tuple:
        workspace = StarWorkspace.allocate(
            self.types, self.selection_parameters, self.likelihood_grid.bin_count
        )
        return (
            self.types,
            self.selection_parameters,
            stars.to_kernel_data(weights, self.error_floor),
            workspace,
        )

    def tabulate(self, stars: Observations) -> tuple[Tiles, np.ndarray]:
        """Return the stars' tiles, and their (star, bin) mean parallax likelihoods."""
        dense = np.zeros(
            (-(-len(stars) // LANE_COUNT), self.likelihood_grid.bin_count, len(LEVELS), LANE_COUNT),
            np.float32,
        )
        log_scale, weights = np.empty(len(stars)), self.integrate_parallaxes(stars)[0]
        kernels.tabulate_likelihoods(*self._build_kernel_inputs(stars, weights), dense, log_scale)
        return Tiles.pack(dense, log_scale), self.likelihood_grid.average_by_bin(weights)

    def sum_posteriors(
        self,
        stars: Observations,
        prior: np.ndarray,
        log_threshold: np.ndarray,
        features: np.ndarray,
        by_type: bool = False,
        weights: np.ndarray | None = None,
    ) -> tuple[PosteriorSums, StarWorkspace]:
        """Return each star's posterior sums, and the workspace as the last star left it.

        `prior`, `log_threshold` and `features` are as in `accumulate_posteriors`. `by_type` also
        fills `PosteriorSums.types`. `weights` (star, segment) replaces the distance weights.
        """
        weights = self.integrate_parallaxes(stars)[0] if weights is None else weights
        star_count, inputs = len(stars), self._build_kernel_inputs(stars, weights)
        zeros = partial(np.zeros, dtype=np.float32)
        out = PosteriorSums(
            segment=zeros((star_count, len(self.likelihood_grid.segment_bin))),
            level=zeros((star_count, PADDED_LEVEL_COUNT)),
            best_fit_moments=zeros((star_count, 3)),
            best_fit_sigma=zeros(star_count),
            law=zeros((star_count, *self.types.law.shape)),
            features=zeros((star_count, features.shape[2])),
            offset_score=zeros((star_count, OFFSET_KIND_COUNT, len(self.types.knee))),
            floor_score=zeros(star_count),
            types=zeros((len(KNOTS) if by_type else 0, self.table.size)),
        )
        accumulate_posteriors(*inputs, prior, np.ascontiguousarray(log_threshold), features, out)
        return out._replace(level=out.level[:, : len(LEVELS)]), inputs[-1]

    def compute_prior_derivatives(
        self, systematics: SystematicsModel, nuisance_parameters: np.ndarray
    ) -> np.ndarray:
        """Return the (knot, type, inferred prior) derivatives of the type prior."""
        derivatives = np.empty(
            (len(KNOTS), self.table.size, len(systematics.settings.infer)), np.float32
        )
        density = self.likelihood_grid.sightline.compute_stars_per_modulus(KNOTS)

        def compute_type_prior(priors: Priors) -> np.ndarray:
            sightline = replace(self.likelihood_grid.sightline, priors=priors)
            density_ratio = sightline.compute_stars_per_modulus(KNOTS) / density
            return self.table.compute_prior(sightline) * density_ratio[:, None]

        for index, name in enumerate(systematics.settings.infer):
            lower, upper = (
                compute_type_prior(systematics.build_priors(nuisance_parameters, name, step))
                for step in (-_FINITE_DIFFERENCE_STEP, _FINITE_DIFFERENCE_STEP)
            )
            derivatives[:, :, index] = (upper - lower) / (2 * _FINITE_DIFFERENCE_STEP)
        return derivatives

    def compute_type_moments(self) -> np.ndarray:
        """Return (knot, type, moment) sums of Teff, log g, [Fe/H], mass and age, then squares."""
        grid, sightline = self.table.grid, self.likelihood_grid.sightline
        values = np.c_[10**grid.log_teff, grid.logg, grid.feh, grid.mass]
        moments = np.empty((len(COMPONENTS), len(values), 2, 5), np.float32)
        moments[..., :4] = np.stack([values, values**2], 1)
        moments[..., 4] = np.moveaxis(compute_age_moments(grid, sightline.priors), 0, -1)
        return self.table.sum_by_type(sightline, moments.reshape(*moments.shape[:2], -1))


def make_inlier_thresholds(count: int) -> np.ndarray:
    """Return the (star, draw) log outlier thresholds that make every star an inlier."""
    return np.full((count, LANE_COUNT), -np.inf)


def split_into_chunks(count: int, size: int = _CHUNK_SIZE) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def _build_star_table(
    field: FieldData, inverse_r_offsets: np.ndarray, weight: np.ndarray
) -> TypeTable:
    # A band that is rarely or poorly measured needs a lower resolution.
    errors = np.where(np.isfinite(field.stars.mag), field.stars.sigma, 0.3)
    resolution = _COLOUR_STEP_IN_SIGMAS * np.hypot(
        np.quantile(errors, 0.1, 0), field.settings.priors.error_floor
    )
    label_coordinates = (get_labels(field.grid) / _LABEL_STEPS)[
        :, : 3 if field.stars.label_weight.any() else 0
    ]
    return TypeTable(
        field.grid,
        field.selection_function.anchors[0],
        resolution,
        inverse_r_offsets,
        weight,
        label_coordinates,
    )


def _build_node_table(
    field: FieldData, inverse_r_offsets: np.ndarray, weight: np.ndarray
) -> TypeTable:
    resolution = np.full(len(field.grid.bands), 0.4 * np.sqrt(len(field.grid.bands) - 1))
    for cut in field.selection_function.cuts:
        if np.count_nonzero(cut.coefficients) > 1:
            resolution[cut.coefficients != 0] = 0.04
    cool_star_coordinate = 2 * compute_offset_patterns(field.grid.log_teff).sum(0)[:, None]
    return TypeTable(
        field.grid,
        field.selection_function.anchors[0],
        resolution,
        inverse_r_offsets,
        weight,
        cool_star_coordinate,
    )


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A field's likelihood at one value of the nuisance parameters."""

    field: FieldData
    systematics: SystematicsModel
    tables: tuple[TypeTable, TypeTable]  # for the stars and for the selection nodes
    nuisance_parameters: np.ndarray

    @classmethod
    def build(
        cls, field: FieldData, tables: tuple[TypeTable, TypeTable] | None = None
    ) -> Job[Likelihood]:
        """Build the type tables unless given, with the nuisance parameters at their prior mean."""
        systematics = SystematicsModel(
            field.settings,
            field.grid,
            field.parallax_offset_error,
            fix_parallax_offset=field.is_member_list,
        )
        if tables is None:
            (weight,) = yield [lambda: field.cell_weights]
            star_table, node_table = yield [
                partial(build, field, systematics.inverse_r_offsets, weight)
                for build in (_build_star_table, _build_node_table)
            ]
            tables = star_table, node_table
        return cls(field, systematics, tables, np.zeros(systematics.size))

    @cached_property
    def star_marginaliser(self) -> TypeMarginaliser:
        return TypeMarginaliser.build(
            self.tables[0],
            self.field.likelihood_grid,
            self.field.selection_parameters,
            self.systematics,
            self.nuisance_parameters,
        )

    @cached_property
    def node_marginaliser(self) -> TypeMarginaliser:
        selection = self.field.selection_parameters._replace(for_nodes=True)
        return TypeMarginaliser.build(
            self.tables[1],
            self.field.likelihood_grid,
            selection,
            self.systematics,
            self.nuisance_parameters,
        )

    def tabulate(self) -> Job[tuple[Tiles, Tiles, np.ndarray]]:
        """Return the stars' tiles, the nodes', and the (star, bin) mean parallax likelihoods."""
        field = self.field
        yield [lambda: self.star_marginaliser, lambda: self.node_marginaliser]
        nodes = [
            partial(self.node_marginaliser.tabulate, field.selection_nodes[c])
            for c in split_into_chunks(len(field.selection_nodes), LANE_COUNT)
        ]
        stars = [
            partial(self.star_marginaliser.tabulate, field.stars[c])
            for c in split_into_chunks(len(field))
        ]
        tiles, bin_weights = zip(*(yield nodes + stars), strict=True)
        node_tiles, star_tiles = list(tiles[: len(nodes)]), list(tiles[len(nodes) :])
        star_weights = np.concatenate(bin_weights[len(nodes) :])
        return Tiles.join(star_tiles), Tiles.join(node_tiles), star_weights

    def compute_scores(
        self,
        prior: np.ndarray,
        log_threshold: np.ndarray,
        node_weights: np.ndarray,
        relative_counts: np.ndarray,
    ) -> Job[tuple[np.ndarray, np.ndarray]]:
        """Return the (star, parameter) and (node, parameter) scores of the nuisance parameters.

        A node's count is summed over the bins with (node, bin) `node_weights`. A star's score
        includes the derivative of its selection normalisation by the parallax offset. That needs
        `relative_counts` (star, bin): each bin's count over the normalisation, times the inlier
        probability.
        """
        field, likelihood_grid = self.field, self.star_marginaliser.likelihood_grid
        node_derivatives, star_derivatives = (
            marginaliser.compute_prior_derivatives(self.systematics, self.nuisance_parameters)
            for marginaliser in (self.node_marginaliser, self.star_marginaliser)
        )

        def score_nodes(rows: slice) -> np.ndarray:
            nodes = field.selection_nodes[rows]
            weights = self.node_marginaliser.integrate_parallaxes(nodes)[0]
            weights = weights * node_weights[rows, likelihood_grid.segment_bin]
            thresholds = make_inlier_thresholds(len(nodes))
            out, _ = self.node_marginaliser.sum_posteriors(
                nodes, prior, thresholds, node_derivatives, weights=weights
            )
            return self.systematics.compute_scores(
                self.nuisance_parameters, out, np.zeros(len(nodes))
            )

        def score_stars(rows: slice) -> np.ndarray:
            stars = field.stars[rows]
            weights, derivatives = self.star_marginaliser.integrate_parallaxes(stars)
            out, _ = self.star_marginaliser.sum_posteriors(
                stars, prior, log_threshold[rows], star_derivatives, weights=weights
            )
            parallax_score = np.vecdot(out.segment, derivatives / weights)
            parallax_score -= np.vecdot(
                relative_counts[rows], likelihood_grid.average_by_bin(derivatives)
            )
            return self.systematics.compute_scores(self.nuisance_parameters, out, parallax_score)

        tasks = [
            partial(score_nodes, rows)
            for rows in split_into_chunks(len(field.selection_nodes), LANE_COUNT // 2)
        ]
        tasks += [partial(score_stars, rows) for rows in split_into_chunks(len(field))]
        scores = np.concatenate((yield tasks))
        return scores[len(field.selection_nodes) :], scores[: len(field.selection_nodes)]
