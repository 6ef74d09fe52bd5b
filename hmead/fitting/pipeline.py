"""The steps of a fit, from a catalogue to its result, as one job for the scheduler."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import astropy.units as u
import numpy as np
from astropy.table import QTable, vstack

from hmead.catalogue import Catalogue
from hmead.clusters import tables as cluster_tables
from hmead.clusters.search import ClusterFit, find_clusters
from hmead.errors import HmeadError
from hmead.extinction.profile import ExtinctionProfile, get_profile_fields
from hmead.fitting.stage import Stage
from hmead.fitting.warm_start import build_likelihood, get_initial_increments
from hmead.inference.bad_measurements import refit_outliers
from hmead.inference.cloud_distances import locate_clouds
from hmead.inference.field_data import FieldData
from hmead.inference.kernels.batching import thin_draws
from hmead.inference.laplace import (
    LaplaceApproximation,
    fit_laplace_approximation,
)
from hmead.inference.observations import Observations
from hmead.inference.samplers.registry import check_star_count, start_sampler
from hmead.inference.samplers.trace import MAX_R_HAT, Trace
from hmead.inference.sky.model import SkyModel
from hmead.inference.sky.stage import add_sky_structure, fit_sky_structure
from hmead.inference.star_posteriors import (
    StarInspector,
    StarPosterior,
    add_systematic_errors,
    summarise_stars,
)
from hmead.inference.star_priors import build_star_priors
from hmead.parallel.scheduler import Job, run_concurrently
from hmead.results import predictive_checks, tables
from hmead.results.assessment import assess_fit
from hmead.results.fit import Fit
from hmead.settings import Settings

# Sampling is abandoned once it has this many draws per chain, if reaching `min_ess` would take
# more than `_ABORT_FACTOR` times `max_draws`.
_MIN_DRAWS_BEFORE_ABORT, _ABORT_FACTOR = 1000, 3
_MIN_DRAWS_BEFORE_CHECK = 50
_CHECK_GROWTH_RANGE = (1.2, 1.4)  # the factor on the chains' length between convergence checks
_SNAPSHOT_DRAWS_PER_CHAIN = 250
# The values of `Snapshot.progress` at which the stages start.
_CALIBRATION_START, _WARM_UP_START, _SAMPLING_START, _FINISHING_START = 0.1, 0.3, 0.45, 0.95

type Calibrator = Callable[[FieldData], Job[LaplaceApproximation]]


class StopRequested(Exception):
    """Raised in the job to end the sampling and keep the draws so far."""


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot:
    """The immutable state of a run. `curve` and `stars` are computed on first access.

    Attributes
    ----------
    stage : Stage
    progress : float
        From 0 to 1.
    draws : int
        The number of draws since the warm-up, summed over the chains.
    ess, r_hat : float
        The minimum effective sample size and the maximum R-hat over the reliable bins, at the last
        convergence check. NaN before the first.
    """

    stage: Stage
    progress: float
    draws: int = 0
    ess: float = np.nan
    r_hat: float = np.nan
    _trace: Trace | None = field(default=None)
    _inspector: StarInspector | None = field(default=None)
    _members: QTable | None = field(default=None)  # of the clusters, with the columns of `stars`

    def get_trace(self) -> Trace | None:
        """Return the internal states of the chains, from which a map takes the likelihood."""
        return self._trace

    @cached_property
    def curve(self) -> ExtinctionProfile | None:
        """The thinned draws so far or, before sampling, the latest states of the chains."""
        return self._trace.build_profile(_SNAPSHOT_DRAWS_PER_CHAIN) if self._trace else None

    @cached_property
    def stars(self) -> QTable | None:
        """Each used star's `row`, `distance` and `A`, with errors, given the latest draw."""
        if self._trace is None or self._inspector is None:
            return None
        field_data = self._trace.laplace.likelihood.field
        estimates = self._trace.laplace.posterior.locate_stars(
            self._trace.latest_state, field_data.likelihood_grid.centres
        )
        names = ["row", "distance", "distance_err", "A", "A_err"]
        units = [None, u.pc, u.pc, u.mag, u.mag]
        table = QTable([field_data.rows, *estimates], names=names, units=units)
        if self._members is not None:
            table = vstack([self._members[names], table])
        return table[np.unique(table["row"], return_index=True)[1]]

    def star(self, row: int, hierarchical: bool = True) -> StarPosterior:
        """Compute one star's posterior given the draws so far. See `Fit.star`."""
        if self._inspector is None:
            raise HmeadError(f"No star has a posterior yet: the run's stage is '{self.stage}'.")
        if not hierarchical:
            return self._inspector.compute_posterior(row, None)
        return self._inspector.compute_posterior(row, self.curve, self._members)

    def __repr__(self) -> str:
        return f"<{self.stage}: {self.draws:,} draws, ESS {self.ess:.0f}, R-hat {self.r_hat:.3f}>"


def fit_sightline(
    catalogue: Catalogue,
    settings: Settings,
    publish: Callable[[Snapshot], None],
    warm_start: Fit | None = None,
    calibrate: Calibrator | None = None,
) -> Job[Fit]:
    """Fit the nuisance parameters, sample the profile until convergence, and build the result.

    `publish` receives a snapshot after each step. `StopRequested`, once the warm-up has begun,
    skips to the last step. `calibrate` replaces the search for the nuisance parameters.
    """
    rng = np.random.default_rng(settings.seed)
    (field_data,) = yield [partial(FieldData.prepare, catalogue, settings)]
    check_star_count(field_data)
    (clusters,) = yield [partial(find_clusters, field_data, catalogue)]
    members = cluster_tables.build_member_table(field_data, clusters)
    field_stars = cluster_tables.remove_members(field_data, clusters)
    laplace = yield from _fit_nuisance_parameters(field_stars, publish, warm_start, calibrate)
    sky_model, laplace = yield from fit_sky_structure(laplace)
    inspector = StarInspector(replace(laplace.likelihood, field=field_data))
    _, sampler = yield from run_concurrently(
        lambda: inspector.type_moments, start_sampler(laplace, rng)
    )
    trace, is_stopped = Trace.from_states(laplace, laplace.mode), False
    noise_rng, check_rng = rng.spawn(2)

    def publish_stage(stage: Stage, progress: float) -> None:
        draw_count = trace.total_length * settings.chains if trace.has_kept_draws else 0
        diagnostics = trace.worst_diagnostics
        publish(Snapshot(stage, progress, draw_count, *diagnostics, trace, inspector, members))

    def compute_ess_deficit(checked: Trace) -> float:
        """Return the factor by which the effective sample size is short of `min_ess`."""
        return settings.min_ess / np.nan_to_num(checked.worst_diagnostics[0], nan=1)

    def should_stop(checked: Trace) -> bool:
        required_length = checked.length * compute_ess_deficit(checked)
        should_abort = (
            checked.total_length >= _MIN_DRAWS_BEFORE_ABORT
            and required_length > _ABORT_FACTOR * sampler.max_draws
        )
        return sampler.stops_early and (should_abort or checked.is_converged(settings.min_ess))

    try:
        while sampler.warm_up_remaining:
            trace = Trace.from_states(laplace, (yield from sampler.draw_batch()))
            remaining = (_SAMPLING_START - _WARM_UP_START) * sampler.warm_up_remaining
            publish_stage(Stage.WARMING_UP, _SAMPLING_START - remaining)
        next_check = max(settings.min_ess // settings.chains, _MIN_DRAWS_BEFORE_CHECK)
        while not (trace.has_kept_draws and trace.total_length >= sampler.max_draws):
            if trace.length < next_check:
                states = yield from sampler.draw_batch()
            else:
                check = trace.discard_burn_in if sampler.stops_early else trace.compute_diagnostics
                trace, batch = yield from run_concurrently(check, sampler.draw_batch(), should_stop)
                if batch is None:
                    break
                growth = np.clip(compute_ess_deficit(trace), *_CHECK_GROWTH_RANGE)
                states, next_check = batch, trace.length * growth
            trace = trace.append_draws(states, noise_rng)
            fraction = trace.total_length / sampler.max_draws
            if sampler.stops_early:
                ess = np.nan_to_num(trace.worst_diagnostics[0])
                fraction = max(fraction, min(ess / settings.min_ess, 0.9))
            completed = (_FINISHING_START - _SAMPLING_START) * fraction
            publish_stage(Stage.SAMPLING, _SAMPLING_START + completed)
    except StopRequested:
        is_stopped = True

    publish_stage(Stage.FINISHING, _FINISHING_START)
    (trace,) = yield [trace.compute_diagnostics]
    fit = yield from _build_fit(
        catalogue,
        trace,
        inspector,
        clusters,
        sky_model,
        sampler_columns=sampler.build_star_columns(),
        is_stopped=is_stopped,
        rng=check_rng,
    )
    unconverged_stage = Stage.STOPPED if is_stopped else Stage.NOT_CONVERGED
    publish_stage(Stage.CONVERGED if fit.converged else unconverged_stage, 1.0)
    return fit


def _fit_nuisance_parameters(
    field_data: FieldData,
    publish: Callable[[Snapshot], None],
    warm_start: Fit | None,
    calibrate: Calibrator | None,
) -> Job[LaplaceApproximation]:
    def publish_iterate(iterate: LaplaceApproximation, fraction: float) -> None:
        progress = _CALIBRATION_START + (_WARM_UP_START - _CALIBRATION_START) * fraction
        trace = Trace.from_states(iterate, iterate.mode)
        publish(Snapshot(Stage.CALIBRATING, progress, _trace=trace))

    if calibrate is not None:
        laplace = yield from calibrate(field_data)
    else:
        likelihood = yield from build_likelihood(field_data, warm_start)
        log_increments = get_initial_increments(field_data, warm_start)
        laplace = yield from fit_laplace_approximation(likelihood, publish_iterate, log_increments)
    if field_data.settings.selection:
        return laplace
    return replace(laplace, posterior=laplace.posterior.disable_selection(laplace.mode))


def _build_fit(
    catalogue: Catalogue,
    trace: Trace,
    inspector: StarInspector,
    clusters: list[ClusterFit],
    sky_model: SkyModel | None,
    *,
    sampler_columns: dict[str, u.Quantity],
    is_stopped: bool,
    rng: np.random.Generator,
) -> Job[Fit]:
    laplace, profile = trace.laplace, trace.build_profile()
    likelihood, posterior = laplace.likelihood, laplace.posterior
    field_data, settings = likelihood.field, likelihood.field.settings
    states = thin_draws(trace.states)
    mean, sigma, density = posterior.compute_profiles(states)
    if sky_model is not None:
        profile, sigma = add_sky_structure(profile, sky_model), sky_model.scale_total_scatter(mean)
    thresholds, cloud_distances = yield [
        partial(posterior.compute_outlier_thresholds, states),
        partial(locate_clouds, laplace, states, profile),
    ]
    profile = replace(profile, cloud_distances=cloud_distances)

    def summarise_observations(
        observations: Observations, indices: np.ndarray, shift: np.ndarray
    ) -> Job[QTable]:
        priors = build_star_priors(mean, sigma, density, profile.sky, field_data.positions[indices])
        log_threshold = thresholds[indices] + shift[:, None]
        return summarise_stars(
            likelihood.star_marginaliser,
            observations,
            priors,
            log_threshold,
            inspector.type_moments,
        )

    replicate, stars = yield from run_concurrently(
        partial(
            predictive_checks.simulate_replicate,
            likelihood,
            np.median([mean, sigma, density], 1),
            rng,
        ),
        summarise_observations(
            field_data.stars, np.arange(len(field_data)), np.zeros(len(field_data))
        ),
    )
    yield from refit_outliers(
        field_data, stars, posterior.evaluate_selection(states.mean(0))[1], summarise_observations
    )
    add_systematic_errors(stars, laplace)
    stars.update(sampler_columns)
    all_stars = inspector.likelihood.field  # with the clusters' members
    stars = cluster_tables.add_members(all_stars, clusters, field_data.rows, stars)

    bands = tables.build_band_table(laplace, all_stars, stars)
    checks = predictive_checks.build_check_table(field_data, replicate)
    converged = trace.is_converged(settings.min_ess)
    warnings, notes = assess_fit(field_data, profile, stars, bands, checks)
    if not converged:
        warnings.append(_format_convergence_warning(trace, settings.min_ess, is_stopped))
    if not trace.has_kept_draws:  # warm-up states are not draws from the posterior
        profile = replace(profile, reliable=np.zeros_like(profile.reliable))
    return Fit(
        **get_profile_fields(profile),
        catalogue=catalogue,
        settings=settings,
        model_version=settings.models.version,
        converged=converged,
        warnings=tuple(warnings),
        notes=tuple(filter(None, [catalogue.width_note, *notes])),
        stars=tables.build_star_table(catalogue, all_stars, stars, clusters),
        clusters=cluster_tables.build_cluster_table(all_stars, clusters),
        isochrones=cluster_tables.build_isochrone_table(all_stars.grid.bands, clusters),
        bands=bands,
        checks=checks,
        inferred=tables.build_inferred_table(laplace),
        law=tables.build_law_table(laplace, profile, rng),
        shared_errors=likelihood.nuisance_parameters,
        law_scale_error=field_data.law_scale_error,
        _inspector=inspector,
    )


def _format_convergence_warning(trace: Trace, min_ess: int, is_stopped: bool) -> str:
    ess, r_hat = trace.worst_diagnostics
    diagnostics = (
        f"effective sample size {ess:.0f} of {min_ess}, R-hat {r_hat:.3f} against {MAX_R_HAT}"
        if np.isfinite(ess)
        else "too few draws for diagnostics"
    )
    cause = "Stopped before converging" if is_stopped else "The chains have not converged"
    advice = "Run it to the end" if is_stopped else "Raise max_draws, or try another seed"
    return f"{cause}: {diagnostics}. A and its errors may be wrong. {advice}."
