"""Posterior predictive checks of the magnitudes and colours."""

import astropy.units as u
import numpy as np
from astropy.table import QTable
from scipy.special import expit

from hmead.inference.field_data import FieldData
from hmead.inference.likelihood import Likelihood
from hmead.inference.likelihood_grid import KNOTS
from hmead.models.grid import REFERENCE_R
from hmead.priors.galaxy import modulus_to_distance
from hmead.priors.sampling import PriorSampler, transform_to_lognormal
from hmead.results.tables import MIN_INVERSE_R

HISTOGRAM_BINS = 24
_REPLICATE_SIZE = 8000
_OVERSAMPLING = 3  # stars simulated for each one kept, to allow for the selection
_LIMIT_MARGIN_MAG = 0.1
_COMPLETENESS_SCALE_MAG = 0.2  # of the logistic completeness of an optional band


def simulate_replicate(
    likelihood: Likelihood, profile: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Simulate a catalogue from a (mean A | σ_A | density, bin) `profile`, through the selection.

    Returns the (star, band) magnitudes, with NaN for a non-detection.
    """
    field, (mean, sigma, density) = likelihood.field, profile
    selection, marginaliser = field.selection_function, likelihood.star_marginaliser
    anchor, centres = selection.anchors[0], field.likelihood_grid.centres
    bright, faint = selection.bright_limit[anchor], np.nanmax(field.stars.mag[:, anchor])

    def compute_extinction(distance: np.ndarray, z: np.ndarray | float) -> np.ndarray:
        A, relative_sigma = (np.interp(distance, centres, x) for x in (mean, sigma / mean))
        return transform_to_lognormal(A, relative_sigma, np.asarray(z))

    sampler = PriorSampler(
        *(field.grid, marginaliser.likelihood_grid.sightline, anchor, (bright, faint)),
        lambda distance: (compute_extinction(distance, -3), compute_extinction(distance, 3)),
        lambda distance: np.interp(distance, centres, density),
    )
    stars = sampler.draw_stars(_OVERSAMPLING * _REPLICATE_SIZE, rng)
    A = compute_extinction(modulus_to_distance(stars.modulus), rng.normal(size=len(stars.type)))
    R = REFERENCE_R
    if field.settings.vary_law:
        moments = likelihood.systematics.compute_law_moments(likelihood.nuisance_parameters)
        inverse_r = rng.normal(*(np.interp(stars.modulus, KNOTS, moment) for moment in moments))
        R = 1 / np.maximum(inverse_r, MIN_INVERSE_R)
    offsets = likelihood.systematics.compute_offsets(likelihood.nuisance_parameters)
    true_mag = sampler.draw_magnitudes(stars, A, R, offsets, rng)
    errors = np.hypot(selection.compute_sigma(true_mag), marginaliser.error_floor)
    mag = rng.normal(true_mag, errors)

    is_selected = mag[:, anchor] > bright - _LIMIT_MARGIN_MAG
    is_selected &= mag[:, anchor] < faint + _LIMIT_MARGIN_MAG
    for cut in selection.cuts:
        is_selected &= mag @ cut.coefficients < rng.normal(cut.limit, cut.softness, len(mag))
    completeness = expit((selection.faint_limit - mag) / _COMPLETENESS_SCALE_MAG)
    is_detected = selection.required | (rng.random(mag.shape) < completeness)
    return np.where(is_detected, mag, np.nan)[is_selected][:_REPLICATE_SIZE]


def build_check_table(field: FieldData, replicate: np.ndarray) -> QTable:
    """Return observed and predicted histograms of the anchor magnitude and of each colour.

    The likelihood is conditional on the anchor magnitude, so its histogram is a free prediction,
    scaled to the observed total. For colours, `replicate` is reweighted to the observed histogram.
    """
    bands, anchor, observed = field.grid.bands, field.selection_function.anchors[0], field.stars.mag
    edges, counts, expected = _compute_histograms(
        observed[:, anchor], replicate[:, anchor], np.ones(len(replicate))
    )
    histograms = {bands[anchor]: (edges, counts, expected)}
    bins = np.searchsorted(edges[1:-1], np.nan_to_num(replicate[:, anchor]))
    weights = (counts / np.maximum(expected, 0.1))[bins]
    for band in range(len(bands)):
        blue, red = sorted([band, anchor], key=lambda index: -field.grid.slope[0, index])
        colour, predicted = (mag[:, blue] - mag[:, red] for mag in (observed, replicate))
        if band != anchor and np.isfinite(colour).any():
            name = f"{bands[blue]} - {bands[red]}"
            histograms[name] = _compute_histograms(colour, predicted, weights)
    rows = [
        (name, *row)
        for name, (edges, counts, expected) in histograms.items()
        for row in zip(edges[:-1], edges[1:], counts, expected, strict=True)
    ]
    names = ["quantity", "low", "high", "observed", "predicted"]
    return QTable(rows=rows, names=names, units=[None, u.mag, u.mag, None, None])


def _compute_histograms(
    observed: np.ndarray, predicted: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the edges, the observed counts, and the predicted counts scaled to their total."""
    observed, is_finite = observed[np.isfinite(observed)], np.isfinite(predicted)
    low, high = np.quantile(observed, [0.002, 0.998])
    edges = np.linspace(low - 0.01, high + 0.01, HISTOGRAM_BINS + 1)
    counts, _ = np.histogram(observed.clip(low, high), edges)
    expected, _ = np.histogram(
        predicted[is_finite].clip(low, high), edges, weights=weights[is_finite]
    )
    return edges, counts, expected * len(observed) / (expected.sum() or 1)
