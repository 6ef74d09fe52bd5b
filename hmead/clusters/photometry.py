"""The photometric part of a cluster's likelihood: a reddened isochrone with binaries and discs."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from hmead.clusters.kernels import Components, Expectations, integrate_components
from hmead.clusters.parameters import Parameter as P
from hmead.clusters.stars import ClusterStars
from hmead.models.assembly import LOG_L, LOG_MASS, LOG_TEFF, LOGG
from hmead.models.coeval import (
    DISC_LIFETIME,
    LOG_TEFF_SCALE_ERROR,
    CoevalPhotometry,
    IsochroneCell,
    find_isochrone_cell,
)
from hmead.priors import Priors
from hmead.priors.model_offsets import compute_isochrone_patterns
from hmead.priors.stellar_population import evaluate_imf

EXTINCTION_SHIFT = 0.5  # mag; as in the field, A plus this is lognormal
# That lognormal is three Gaussians at the Gauss-Hermite nodes, which share its width with them.
_NODE_WIDTH = 0.6
_NODES = np.sqrt(3 * (1 - _NODE_WIDTH**2)) * np.array([-1, 0, 1])
_NODE_WEIGHTS = np.array([1, 4, 1]) / 6
_TANGENT_WIDTH = 0.55  # of a template's Gaussian, in segment lengths; their sum ripples by 0.5%
# Single stars, then a uniform distribution of mass ratio from 0.3, divided at 0.5, 0.7 and 0.9.
_MASS_RATIOS = np.array([0, 0.42, 0.6, 0.8, 0.95])
_CLASS_WEIGHTS = np.array([7, 2, 2, 2, 1]) / 7  # among the single stars, and among the binaries
_COMPANION_SCATTER = np.array([0, 0.02, 0.05, 0.1, 0.06])  # mag, from each class's range
_DISC_STRENGTHS = np.array([0, 0.5, 1.4])
# A star with a disc varies, so two companion classes suffice: single stars, and all the binaries.
_DISC_CLASS_WEIGHTS = np.array([1, 0, 0, 1, 0]) / 2  # for each of the two strengths
_MAX_DISC_LOG_AGE = 7.32
# Discs are modelled only with an infrared band, or with enough bands to show their variability.
_MIN_DISC_WAVELENGTH, _MIN_VARIABILITY_BANDS = 10_000.0, 4  # the first is in Å
_LOG_CONTRACTION_TIME = 7.6  # years to the main sequence at 1 M☉; it scales as mass to the −2.5
_MAX_FADING_RATE = 2.0  # mag per dex of age; 1.7 on a Hayashi track
_STEPS = np.array([1e-3, 2e-3, 2e-4])  # of the finite differences in log age, [Fe/H] and log Teff
# Stars per mag, under an IMF that is 1 at 1 M☉. Added to the density of the anchor magnitude, it
# keeps the conditional likelihood from placing stars in phases too brief to be populated.
_MIN_ANCHOR_DENSITY = 1e-4
_MAGNITUDE_MARGIN = 1.0  # beyond the stars' range; templates outside it are dropped
_SLOPE_MARGIN = 0.3  # per mag of A, for the curvature of the extinction


class Templates(NamedTuple):
    """The segments of an isochrone, each repeated for every class of companion and of disc."""

    stars: np.ndarray  # (segment, column) the primary
    patterns: np.ndarray  # (segment, offset kind), from `compute_isochrone_patterns`
    segment: np.ndarray  # (template,) ascending
    photometry: np.ndarray  # (4, template, real band)
    tangent: np.ndarray  # (template, band)
    log_weight: np.ndarray  # (template,)
    fading_rate: np.ndarray  # (template,) mag per dex of age, before the main sequence
    companion_class: np.ndarray  # (template,)
    has_disc: np.ndarray  # (template,)
    mean_derivatives: np.ndarray  # (template, log age | [Fe/H] | log Teff, band)
    weight_derivatives: np.ndarray  # (template, 3)


@dataclass(frozen=True, eq=False)
class MemberPhotometry:
    """The distribution of a member's magnitudes, given its anchor magnitude."""

    model: CoevalPhotometry
    priors: Priors
    offset_basis: np.ndarray  # (kind, band, band), from `build_isochrone_basis`

    @property
    def offset_count(self) -> int:
        """The number of the models' offsets in the parameter vector."""
        return self.offset_basis[..., 0].size

    def compute_log_density(self, stars: ClusterStars, vector: np.ndarray) -> np.ndarray:
        """Return each star's log density."""
        joint, _, log_anchor = self._integrate(stars, vector, with_derivatives=False)
        return joint.log_density - log_anchor[stars.anchor_groups[1]]

    def compute_log_density_and_scores(
        self, stars: ClusterStars, vector: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each star's log density, and its (star, parameter) score."""
        joint, anchor, log_anchor = self._integrate(stars, vector, with_derivatives=True)
        share, group = np.exp(anchor.log_density - log_anchor)[:, None], stars.anchor_groups[1]
        anchor_scores = share * self._compute_scores(anchor, vector)
        scores = self._compute_scores(joint, vector) - anchor_scores[group]
        return joint.log_density - log_anchor[group], scores

    def _integrate(
        self, stars: ClusterStars, vector: np.ndarray, with_derivatives: bool
    ) -> tuple[Expectations, Expectations, np.ndarray]:
        """Return the sums for the stars and their anchor groups, and the groups' log density."""
        components = self.build_components(stars, vector)
        joint, anchor = (
            integrate_components(
                components,
                mag[rows],
                stars.mag_variance[rows],
                stars.anchor[rows],
                with_derivatives,
            )
            for mag, rows in ((stars.mag, np.s_[:]), (stars.anchor_only, stars.anchor_groups[0]))
        )
        return joint, anchor, np.logaddexp(anchor.log_density, np.log(_MIN_ANCHOR_DENSITY))

    def summarise_members(
        self, stars: ClusterStars, vector: np.ndarray, outlier: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the stars' (star, 2) first and second moments, and (star, band) residuals.

        With probability `outlier`, a star's type follows from its anchor magnitude alone.
        """
        components = self.build_components(stars, vector, with_labels=True)
        sums, anchor = (
            integrate_components(components, mag, stars.mag_variance, stars.anchor)
            for mag in (stars.mag, stars.anchor_only)
        )
        labels = sums.weight + outlier[:, None] * (anchor.weight - sums.weight)
        labels = labels.reshape(len(stars), 2, 3)
        is_fitted = sums.weight[:, :1] > 0
        return {
            "A": sums.extinction,
            **dict(zip(("teff", "logg", "mass"), np.moveaxis(labels, 2, 0), strict=True)),
            "residuals": np.where(np.isfinite(stars.mag) & is_fitted, sums.residual, np.nan),
        }

    def compute_isochrone(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the single stars' (point,) masses and (point, band) apparent magnitudes."""
        templates = self._get_templates(vector)
        is_single = (templates.companion_class == 0) & ~templates.has_disc
        mag = self._compute_magnitudes(templates, vector, vector[[P.EXTINCTION]])[0]
        return 10 ** templates.stars[:, LOG_MASS], mag[0, is_single]

    def build_components(
        self, stars: ClusterStars, vector: np.ndarray, with_labels: bool = False
    ) -> Components:
        """Return the mixture. `with_labels` makes its features Teff, log g and mass."""
        extinction, node_width = compute_extinction_nodes(vector)
        margin = _MAGNITUDE_MARGIN + 3 * node_width[-1]
        templates = self._select_templates(stars, vector, extinction, margin)
        mean, slope = self._compute_magnitudes(templates, vector, extinction)

        is_binary, binary_fraction = templates.companion_class > 0, expit(vector[P.BINARY_LOGIT])
        disc_fraction, disc_logit_slope = compute_disc_fraction(vector)
        disc_fraction *= templates.has_disc.any()
        log_weight = templates.log_weight + np.log(
            np.where(is_binary, binary_fraction, 1 - binary_fraction)
            * np.where(templates.has_disc, disc_fraction, 1 - disc_fraction)
        )
        features = np.c_[
            templates.weight_derivatives,
            is_binary - binary_fraction,
            templates.has_disc - disc_fraction,
        ]
        features[:, 0] += disc_logit_slope * features[:, -1]
        if with_labels:
            rows = templates.stars[templates.segment]
            features = np.c_[10 ** rows[:, LOG_TEFF], rows[:, LOGG], 10 ** rows[:, LOG_MASS]]
            features = np.c_[features, features**2]

        spread, spread_slope = compute_age_spread(vector)
        by_age = (spread * templates.fading_rate) ** 2
        scatter = np.exp(2 * vector[P.LOG_LUMINOSITY_SCATTER])
        grey_variance = scatter + by_age + _COMPANION_SCATTER[templates.companion_class] ** 2
        width_terms = np.c_[np.full(len(by_age), scatter), by_age * spread_slope]
        floor, variability = np.exp(2 * vector[[P.LOG_ERROR_FLOOR, P.LOG_VARIABILITY]])
        components = Components(
            mean=mean,
            slope=slope,
            tangent=templates.tangent,
            grey_width=np.sqrt(grey_variance),
            node_width=node_width,
            node_extinction=extinction,
            log_weight=np.log(_NODE_WEIGHTS)[:, None] + log_weight,
            noise_class=templates.has_disc.astype(np.uint64),
            class_variance=np.array([floor, floor + variability * templates.has_disc.any()]),
            segment=templates.segment.astype(np.uint64),
            mean_features=templates.patterns,
            mean_derivatives=templates.mean_derivatives,
            weight_features=features,
            width_derivatives=width_terms / grey_variance[:, None],
        )
        return Components(*(np.require(array, requirements=["C", "W"]) for array in components))

    def _select_templates(
        self, stars: ClusterStars, vector: np.ndarray, extinction: np.ndarray, margin: float
    ) -> Templates:
        """Return the templates within `margin` mag of the range of the stars' anchor magnitudes."""
        templates = self._get_templates(vector)
        bands, low, high = stars.anchor_ranges
        absolute, slope = templates.photometry[:2] @ self.model.band_weights[:, bands]
        bright, faint = (vector[P.MODULUS] + absolute + A * slope for A in extinction[[0, -1]])
        margin += _SLOPE_MARGIN * abs(extinction[-1])
        rows = np.flatnonzero(((faint > low - margin) & (bright < high + margin)).any(1))
        return Templates(
            *templates[:2],
            templates.segment[rows],
            templates.photometry[:, rows],
            *(values[rows] for values in templates[4:]),
        )

    def _get_templates(self, vector: np.ndarray) -> Templates:
        return _build_templates(self, *vector[P.LOG_AGE : P.LOG_TEFF_SHIFT + 1].tolist())

    def _compute_magnitudes(
        self, templates: Templates, vector: np.ndarray, extinction: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (node, template, band) apparent magnitudes, and their derivatives by A."""
        A = extinction[:, None, None]
        offsets = np.matvec(self.offset_basis, vector[len(P) :].reshape(len(self.offset_basis), -1))
        mean, slope = self.model.apply_extinction(templates.photometry, A)
        mean += (templates.patterns @ offsets[:-1])[templates.segment]
        return mean + (vector[P.MODULUS] + A * offsets[-1]), slope + offsets[-1]

    def _compute_scores(self, sums: Expectations, vector: np.ndarray) -> np.ndarray:
        """Apply the chain rule from the mixture's components to the parameters."""
        scores = np.zeros((len(sums.noise), len(vector)))
        scores[:, P.MODULUS] = sums.offsets[:, 0].sum(1)
        scores[:, P.LOG_AGE : P.LOG_TEFF_SHIFT + 1] = sums.isochrone + sums.weight[:, :3]
        scores[:, [P.BINARY_LOGIT, P.DISC_LOGIT]] = sums.weight[:, 3:]
        scores[:, [P.LOG_LUMINOSITY_SCATTER, P.LOG_AGE_SPREAD]] = sums.width
        scores[:, P.LOG_AGE] -= np.log(10) * sums.width[:, 1]  # the spread depends on their ratio
        floor, variability = np.exp(2 * vector[[P.LOG_ERROR_FLOOR, P.LOG_VARIABILITY]])
        scores[:, P.LOG_ERROR_FLOOR] = 2 * floor * sums.noise.sum(1)
        scores[:, P.LOG_VARIABILITY] = 2 * variability * sums.noise[:, 1]
        (A, width), step = compute_extinction_nodes(vector), 1e-5
        for index in (P.EXTINCTION, P.LOG_EXTINCTION_WIDTH):
            moved = compute_extinction_nodes(vector + step * (np.arange(len(vector)) == index))
            by_node = sums.nodes[:, 0] @ (moved[0] - A) + sums.nodes[:, 1] @ np.log(
                moved[1] / width
            )
            scores[:, index] = by_node / step
        by_kind = sums.offsets.swapaxes(0, 1) @ self.offset_basis
        scores[:, len(P) :] = np.hstack(by_kind)
        return scores


def compute_extinction_nodes(vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (node,) means and widths in A of the Gaussians that form its distribution."""
    log_width = np.exp(vector[P.LOG_EXTINCTION_WIDTH])
    shifted = np.exp(log_width * _NODES)
    shifted *= (vector[P.EXTINCTION] + EXTINCTION_SHIFT) / (shifted @ _NODE_WEIGHTS)
    return shifted - EXTINCTION_SHIFT, shifted * _NODE_WIDTH * log_width


def compute_extinction_scatter(vector: np.ndarray) -> float:
    """Return the standard deviation of the members' A, in mag."""
    mean, width = compute_extinction_nodes(vector)
    return float(np.sqrt(((mean - vector[P.EXTINCTION]) ** 2 + width**2) @ _NODE_WEIGHTS))


def compute_age_spread(vector: np.ndarray) -> tuple[float, float]:
    """Return the spread in log age, at most 0.43 dex, and its log derivative by the one in Myr."""
    ratio = expit(vector[P.LOG_AGE_SPREAD] - np.log(10) * (vector[P.LOG_AGE] - 6))
    return ratio / np.log(10), 1 - ratio


def compute_disc_fraction(vector: np.ndarray) -> tuple[float, float]:
    """Return the fraction of members with a disc, and the derivative of its logit by log age."""
    lifetimes = 10 ** min(vector[P.LOG_AGE], _MAX_DISC_LOG_AGE) / DISC_LIFETIME
    return expit(vector[P.DISC_LOGIT] + 1 - lifetimes), -np.log(10) * lifetimes


@lru_cache(maxsize=16)
def _tabulate_cell(model: CoevalPhotometry, cell: IsochroneCell) -> np.ndarray:
    """Return the (term, 4, companion class, point, real band) photometry of a cell.

    The terms are the four corners, and then the derivative by log Teff at the centre.
    """
    class_count, point_count = len(_MASS_RATIOS), cell.corners.shape[2]

    def compute_systems(log_age: float, feh: float, shift: float = 0.0) -> np.ndarray:
        rows = cell.interpolate(log_age, feh, shift)
        primaries, mass_ratio = np.tile(rows, (class_count, 1)), _MASS_RATIOS.repeat(point_count)
        photometry = model.compute_systems(rows, feh, primaries, mass_ratio)
        return photometry.reshape(4, class_count, point_count, -1)

    corners = [compute_systems(log_age, feh) for feh in cell.feh for log_age in cell.log_age]
    cooler, hotter = (
        compute_systems(cell.log_age.mean(), cell.feh.mean(), shift)
        for shift in (-LOG_TEFF_SCALE_ERROR, LOG_TEFF_SCALE_ERROR)
    )
    return np.array([*corners, (hotter - cooler) / (2 * LOG_TEFF_SCALE_ERROR)], np.float32)


@lru_cache(maxsize=2)
def _build_templates(
    member: MemberPhotometry, log_age: float, feh: float, shift: float
) -> Templates:
    model, cell = member.model, find_isochrone_cell(log_age, feh)
    table = _tabulate_cell(model, cell)
    point_count = table.shape[3]
    points = np.array([log_age, feh, shift]) + np.r_[np.zeros((1, 3)), np.diag(_STEPS)]
    terms = np.array([[*cell.compute_weights(*point[:2]), point[2]] for point in points])
    systems = np.tensordot(terms[0].astype(np.float32), table, 1)
    derivatives = np.tensordot((terms[1:] - terms[0]) / _STEPS[:, None], table[:, 0], 1)

    isochrones = np.array([cell.interpolate(*point) for point in points])
    mass = 10 ** isochrones[..., LOG_MASS]
    imf = evaluate_imf((mass[:, 1:] + mass[:, :-1]) / 2, member.priors)
    log_weights = np.log(np.diff(mass).clip(0) * imf + 1e-9)
    # Before the main sequence a star of fixed mass fades, so older members are fainter.
    rows, older = isochrones[:2]
    fading = rows[:, LOG_L] - np.interp(rows[:, LOG_MASS], older[:, LOG_MASS], older[:, LOG_L])
    is_contracting = rows[:, LOG_MASS] < (_LOG_CONTRACTION_TIME - log_age) / 2.5
    fading_rate = is_contracting * np.clip(2.5 * fading / _STEPS[0], 0, _MAX_FADING_RATE)

    midpoints, mean_derivatives = ((v[:, :, 1:] + v[:, :, :-1]) / 2 for v in (systems, derivatives))
    has_discs = log_age < _MAX_DISC_LOG_AGE and (
        model.wavelength.max() > _MIN_DISC_WAVELENGTH
        or len(model.wavelength) >= _MIN_VARIABILITY_BANDS
    )
    class_weights = np.array([_CLASS_WEIGHTS, *[_DISC_CLASS_WEIGHTS * has_discs] * 2])
    segment, disc, companion = np.nonzero(np.tile(class_weights, (point_count - 1, 1, 1)))
    stars = (rows[1:] + rows[:-1]) / 2
    photometry = midpoints[:, companion, segment]
    photometry[0] += model.compute_disc_excess(_DISC_STRENGTHS)[disc]
    tangent = _TANGENT_WIDTH * np.diff(systems[0], axis=1) @ model.band_weights
    return Templates(
        stars=stars,
        patterns=compute_isochrone_patterns(stars[:, LOG_TEFF]).T,
        segment=segment,
        photometry=photometry,
        tangent=tangent[companion, segment],
        log_weight=log_weights[0][segment] + np.log(class_weights[disc, companion]),
        fading_rate=fading_rate[segment],
        companion_class=companion,
        has_disc=disc > 0,
        mean_derivatives=np.moveaxis(mean_derivatives @ model.band_weights, 0, 2)[
            companion, segment
        ],
        weight_derivatives=((log_weights[1:] - log_weights[0]).T / _STEPS)[segment],
    )
