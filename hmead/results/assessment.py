"""Goodness-of-fit checks, reported as warnings and notes.

A warning means that the result cannot be trusted. A note reports something that the fit found and
allowed for. Each message says what was found, what it affects and what to do.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from astropy.table import QTable

from hmead.extinction.profile import ExtinctionProfile
from hmead.inference.bad_measurements import NO_BAD_BAND, build_class_masks
from hmead.inference.field_data import FieldData
from hmead.inference.reliability import find_reliable_bins
from hmead.priors.model_offsets import COOL_TEFFS, build_offset_basis
from hmead.results.predictive_checks import HISTOGRAM_BINS
from hmead.results.tables import OFFSET_NAMES, OFFSET_TOTALS, OUTLIER_THRESHOLD
from hmead.surveys import format_band, format_colour, format_quantity

# Each pair is the threshold for a note and the threshold for a warning.
_OUTLIER_FRACTION = (0.1, 0.35)
_BAD_MEASUREMENT_FRACTION = (0.05, 0.35)
_OFFSET_IN_PRIOR_WIDTHS = (4.0, 6.0)
_ERROR_FLOOR_RATIO = (4.0, 8.0)  # over the prior's median
_RESIDUAL_IN_ERRORS = (1.6, 3.0)
_COLOUR_MISMATCH = (0.12, 0.3)  # the Kolmogorov-Smirnov distance, beyond the sampling noise
_MIN_DENSITY_CONTRAST = 25.0  # between the highest factor on the stellar density and the median
_MIN_BAND_STARS = 20


class Finding(NamedTuple):
    """A warning or a note."""

    is_warning: bool
    message: str


def assess_fit(
    field: FieldData,
    profile: ExtinctionProfile,
    stars: QTable,
    bands: QTable,
    checks: QTable,
) -> tuple[list[str], list[str]]:
    """Return the warnings and the notes of a fit, from its tables of stars, bands and checks."""
    findings = [
        *_check_reliable_range(profile),
        *_check_sky_structure(profile),
        *_check_outliers(stars),
        *_check_bad_measurements(field, stars),
        *_check_selection(field, profile),
        *_check_cluster_search(field),
        *_check_offsets(field, bands),
        *_check_residuals(field, bands),
        *_check_colours(field, checks),
    ]
    warnings = [finding.message for finding in findings if finding.is_warning]
    return warnings, [finding.message for finding in findings if not finding.is_warning]


def _classify_finding(
    value: float, thresholds: tuple[float, float], *messages: str
) -> Iterator[Finding]:
    """Yield a finding if `value` passes a threshold.

    `messages` are what was found, its effect as a note, its effect as a warning, and the advice.
    """
    observation, mild_effect, severe_effect, advice = messages
    if value > thresholds[0]:
        is_severe = bool(value > thresholds[1])
        effect = severe_effect if is_severe else mild_effect
        yield Finding(is_severe, f"{observation}. {effect}. {advice}.")


def _check_reliable_range(profile: ExtinctionProfile) -> Iterator[Finding]:
    populated = find_reliable_bins(profile.star_counts, np.zeros_like(profile.star_counts))
    if not populated.any():
        message = "Too few stars: at every distance, A is mostly the prior. Use a larger field."
        yield Finding(True, message)
        return
    is_in_front = np.arange(len(populated)) < profile.reliable.argmax()
    if (populated & is_in_front).any():
        yield Finding(
            True,
            "A dense cloud lies nearby, and there are no parallaxes. Its young stars would look "
            "like nearer dwarfs, so the cloud may be much farther than it seems. The reliable "
            f"range starts at {profile.edges[is_in_front.sum()].value:,.0f} pc. Add parallaxes.",
        )
    if (hidden := np.flatnonzero(populated & ~is_in_front & ~profile.reliable)).size:
        yield Finding(
            not profile.reliable.any(),
            f"Beyond {profile.edges[hidden[0]].value:,.0f} pc, dust or cuts hide all but the least "
            "reddened stars. The mean A there is an extrapolation, so the reliable range ends. "
            "Redder bands, or no cut in colour, would reach farther.",
        )


def _check_sky_structure(profile: ExtinctionProfile) -> Iterator[Finding]:
    if profile.sky is not None:
        yield Finding(
            False,
            "The dust varies across the field. A is the mean over its area. plot_sky shows the "
            "pattern, and deredden_targets uses it.",
        )


def _check_outliers(stars: QTable) -> Iterator[Finding]:
    fraction = float(np.mean(stars["p_outlier"]))
    yield from _classify_finding(
        fraction,
        _OUTLIER_FRACTION,
        f"{fraction:.0%} of the rows fit no normal star",
        "They are treated as outliers, and A rests on the others",
        "A rests on the others, which may be unrepresentative",
        f"Check the rows with p_outlier above {OUTLIER_THRESHOLD} for galaxies, young stars or a "
        "wrong band",
    )


def _check_bad_measurements(field: FieldData, stars: QTable) -> Iterator[Finding]:
    indices = stars["bad_band"][stars["bad_band"] != NO_BAD_BAND]
    band = field.grid.bands[build_class_masks(len(field.grid.bands))[indices].sum(0).argmax()]
    yield from _classify_finding(
        len(indices) / len(stars),
        _BAD_MEASUREMENT_FRACTION,
        f"{len(indices) / len(stars):.0%} of the rows have a measurement that contradicts the "
        f"others, most often in {format_band(band)}",
        "Those stars are fitted without it, and A rests on the other rows",
        "A rests on the other rows, which may be unrepresentative",
        "Check the column bad_band for nebulosity, blends or a miscalibrated band",
    )


def _check_selection(field: FieldData, profile: ExtinctionProfile) -> Iterator[Finding]:
    if sum(constraint.star_count for constraint in field.constraints) > len(field):
        return  # mostly members, whose sequence has natural ends in colour
    for blue, red, low, high in field.selection_function.colour_limits:
        colour = format_colour(field.grid.bands[blue], field.grid.bands[red])
        limits = " and ".join(f"{limit:.2f}" for limit in (low, high) if np.isfinite(limit))
        yield Finding(
            False,
            f"{colour} ends sharply at {limits}, as after a cut. The selection function allows for "
            "it. If you made that cut, the uncut catalogue would give a more precise A.",
        )
    has_blue_limit = any(np.isfinite(limit.low) for limit in field.selection_function.colour_limits)
    if has_blue_limit and _has_one_colour_only(field):
        yield Finding(
            True,
            "The blue stars are missing, and these bands alone cannot tell a cool star from a "
            "reddened one. A and the distances may be wrong by far more than their errors. Add "
            "parallaxes or another survey, or fit the uncut catalogue.",
        )
    density = np.median(profile.density_draws, (0, 1))
    density = density / np.median(density)
    peak = np.argmax(density * (profile.star_counts > 1))
    if density[peak] > _MIN_DENSITY_CONTRAST:
        yield Finding(
            False,
            f"The stars bunch in distance near {profile.distance[peak].value:,.0f} pc, as in a "
            "cluster or a selected sample. A allows for it, but each star is still given a field "
            "star's priors on age and metallicity. If it is a cluster, set cluster_distance.",
        )


def _check_cluster_search(field: FieldData) -> Iterator[Finding]:
    settings = field.settings
    is_searchable = settings.cluster_distance or np.isfinite(field.stars.parallax).any()
    if settings.clusters and settings.models.isochrones and is_searchable:
        yield Finding(
            settings.cluster_distance is not None,
            "There was no search for clusters, which needs the built-in isochrones. Every star has "
            "a field star's priors. To fit a cluster, leave out the isochrones setting.",
        )


def _has_one_colour_only(field: FieldData) -> bool:
    """Whether one colour is all that most stars have. Gaia's two colours are nearly the same."""
    bands = field.grid.bands
    is_one_colour = len(bands) == 2 or all(band.startswith("gaia") for band in bands)
    return bool(is_one_colour and np.isfinite(field.stars.parallax).mean() < 0.5)


def _check_offsets(field: FieldData, bands: QTable) -> Iterator[Finding]:
    basis = build_offset_basis(field.settings.priors, field.grid)
    widths = np.sqrt(OFFSET_TOTALS @ np.square(basis).sum(-1))
    offsets = np.array([bands[name].value for name in OFFSET_NAMES])
    scores = np.divide(np.abs(offsets), widths, out=np.zeros_like(widths), where=widths > 0)
    zero_point, cool, law = (
        _find_max_score(scores, kinds) for kinds in (slice(1), slice(1, -1), slice(-1, None))
    )
    labels = [format_band(band) for band in field.grid.bands]
    yield from _classify_finding(
        scores[zero_point],
        _OFFSET_IN_PRIOR_WIDTHS,
        f"{labels[zero_point[1]]} is offset by {offsets[zero_point]:+.2f} mag from the models",
        "The fit allows for it, but part of it may have been taken for dust",
        "Part of it has probably been taken for dust, so A is unreliable",
        "Check the band's survey, and whether it is in AB or Vega magnitudes",
    )
    yield from _classify_finding(
        scores[cool],
        (_OFFSET_IN_PRIOR_WIDTHS[0], np.inf),
        f"Stars cooler than {COOL_TEFFS[cool[0] - 1]} K are offset by up to {offsets[cool]:+.2f} "
        f"mag from the models in {labels[cool[1]]}",
        "The fit allows for it, but those stars' types and distances are less certain than quoted",
        "",
        "Compare with a fit that leaves out this band",
    )
    yield from _classify_finding(
        scores[law],
        _OFFSET_IN_PRIOR_WIDTHS,
        f"The extinction in {labels[law[1]]} differs from the R = 3.1 law by "
        f"{offsets[law]:+.2f} mag per mag of A",
        "The fit allows for it, but the scale of A is less certain than quoted",
        "The scale of A is unreliable",
        "Try vary_law=True",
    )


def _find_max_score(scores: np.ndarray, kinds: slice) -> tuple[int, int]:
    """Return the (kind, band) index of the largest score among some kinds of offset."""
    row, band = np.unravel_index(scores[kinds].argmax(), scores[kinds].shape)
    return range(len(scores))[kinds][row], int(band)


def _check_residuals(field: FieldData, bands: QTable) -> Iterator[Finding]:
    floor = bands["error_floor"][0].value
    yield from _classify_finding(
        floor / field.settings.priors.error_floor,
        _ERROR_FLOOR_RATIO,
        f"The magnitudes scatter by {floor:.2f} mag beyond their errors",
        "The fit widens every error by that much",
        "The models do not describe these stars, so A is unreliable",
        "Check for variable stars, blends or a misidentified band",
    )
    for band in bands[bands["n_stars"] > _MIN_BAND_STARS]:
        yield from _classify_finding(
            band["residual_sigmas"],
            _RESIDUAL_IN_ERRORS,
            f"{format_band(band['band'])} scatters {band['residual_sigmas']:.1f} times its errors",
            "The stars' errors are somewhat too small",
            "That band has too much weight, so A is unreliable",
            "Check its error column, or leave the band out",
        )


def _check_colours(field: FieldData, checks: QTable) -> Iterator[Finding]:
    """Check the colour with the largest Kolmogorov-Smirnov distance from its prediction."""
    # A sample selected by parallax or membership is not expected to have a whole cone's colours.
    is_selected = field.density_roughness > 0 or np.isfinite(field.stars.parallax).mean() > 0.5
    mismatches = []
    for colour in checks[HISTOGRAM_BINS:].group_by("quantity").groups if len(checks) else ():
        count = colour["observed"].sum()
        statistic = np.abs(np.cumsum(colour["observed"] - colour["predicted"])).max() / count
        if count > len(field) / 2:
            mismatches.append((statistic - 2 / np.sqrt(count), statistic, colour["quantity"][0]))
    if mismatches:
        excess, statistic, name = max(mismatches)
        yield from _classify_finding(
            excess,
            (_COLOUR_MISMATCH[0], np.inf if is_selected else _COLOUR_MISMATCH[1]),
            f"{statistic:.0%} of the stars are not at the {format_quantity(name)} of a complete "
            "cone",
            "That is harmless after a cut in parallax; otherwise A is less certain than quoted",
            "The sample has a selection that the fit does not model, so A may be biased",
            "See plot_checks(), and state any cut in colour_cuts",
        )
