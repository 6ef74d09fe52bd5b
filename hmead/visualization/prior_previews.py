"""A thumbnail curve for each prior, which shows its effect."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from hmead.priors import Priors
from hmead.priors.galaxy import Sightline
from hmead.priors.model_offsets import compute_offset_patterns
from hmead.priors.stellar_population import compute_star_formation_rates, evaluate_imf

_DISTANCES = np.linspace(20, 15_000, 76)  # pc


class PriorPreview(NamedTuple):
    """A caption, and a function from the priors to a curve."""

    caption: str
    curve: Callable[[Priors], np.ndarray]  # non-negative values at evenly spaced points


def _compute_log_above_floor(values: np.ndarray, log_floor: float) -> np.ndarray:
    return np.maximum(np.log10(values) - log_floor, 0)


def _evaluate_gaussian(half_range: float, mean: float, sigma: float) -> np.ndarray:
    return np.exp(
        -(((np.linspace(-half_range, half_range, 121) - mean) / max(sigma, half_range / 200)) ** 2)
        / 2
    )


def _make_density_curve(
    l: float, b: float, max_distance: float = 15_000, log_floor: float = -4
) -> Callable:
    distance = _DISTANCES * max_distance / _DISTANCES[-1]
    return lambda p: _compute_log_above_floor(
        Sightline(l, b, p).compute_star_density(distance).sum(0), log_floor
    )


def _make_extinction_curve(l: float, b: float) -> Callable:
    return lambda p: Sightline(l, b, p).compute_disc_extinction(_DISTANCES / 2)


def _compute_multiplicity_bars(p: Priors) -> np.ndarray:
    return np.repeat([0, 1 - p.binary_fraction, 0, p.binary_fraction, 0], [6, 20, 8, 20, 6])


def _compute_cool_star_errors(p: Priors) -> np.ndarray:
    cool = compute_offset_patterns(np.log10(np.linspace(5500, 3000, 60)))[1:]
    return p.cool_star_error * np.linalg.norm(cool, axis=0)


_IMF = PriorPreview(
    "log number, 0.1–10 M☉",
    lambda p: _compute_log_above_floor(evaluate_imf(np.geomspace(0.1, 10, 60), p), -4.5),
)
_FEH = PriorPreview(
    "[Fe/H], −1.2 to 1.2", lambda p: _evaluate_gaussian(1.2, p.metallicity, p.metallicity_spread)
)
_RADIAL_DENSITY = PriorPreview("log density, outward", _make_density_curve(180, 0))
_VERTICAL_DENSITY = PriorPreview("log density, z < 6 kpc", _make_density_curve(0, 90, 6000))
_RADIAL_EXTINCTION = PriorPreview("A, 0–7 kpc outward", _make_extinction_curve(180, 0))
PRIOR_PREVIEWS = {
    "imf_slope": _IMF,
    "imf_middle_slope": _IMF,
    "imf_low_slope": _IMF,
    "binary_fraction": PriorPreview("single, binary", _compute_multiplicity_bars),
    "star_formation_decline": PriorPreview(
        "SFR, 0–13 Gyr ago", lambda p: compute_star_formation_rates(np.linspace(0, 13, 66), p)[0]
    ),
    "metallicity": _FEH,
    "metallicity_spread": _FEH,
    "metallicity_gradient": PriorPreview(
        "[Fe/H], outward", lambda p: 2 + Sightline(180, 0, p).compute_mean_metallicity(_DISTANCES)
    ),
    "scale_length": _RADIAL_DENSITY,
    "truncation_radius": _RADIAL_DENSITY,
    "outer_scale_length": _RADIAL_DENSITY,
    "scale_height": _VERTICAL_DENSITY,
    "thick_disc": _VERTICAL_DENSITY,
    "halo": _VERTICAL_DENSITY,
    "bulge": PriorPreview("log density, inward", _make_density_curve(0, 0, log_floor=-0.5)),
    "warp": PriorPreview("log density, l = 90°", _make_density_curve(90, 0)),
    "flare": PriorPreview("log density, b = 10°", _make_density_curve(180, 10)),
    "density_freedom": PriorPreview(
        "ln factor, ±5", lambda p: _evaluate_gaussian(5, 0, p.density_freedom)
    ),
    "dust_density": _RADIAL_EXTINCTION,
    "dust_scale_length": _RADIAL_EXTINCTION,
    "dust_scale_height": PriorPreview("A, 0–7 kpc at b = 5°", _make_extinction_curve(180, 5)),
    "dust_clumpiness": PriorPreview(
        "ln increment, ±6", lambda p: _evaluate_gaussian(6, 0, p.dust_clumpiness)
    ),
    "differential_extinction": PriorPreview(
        "ln A/mean, ±1.5", lambda p: _evaluate_gaussian(1.5, 0, p.differential_extinction)
    ),
    "luminosity_scatter": PriorPreview(
        "±1 mag", lambda p: _evaluate_gaussian(1, 0, p.luminosity_scatter)
    ),
    "error_floor": PriorPreview("±0.2 mag", lambda p: _evaluate_gaussian(0.2, 0, p.error_floor)),
    "error_floor_freedom": PriorPreview(
        "ln factor, ±3", lambda p: _evaluate_gaussian(3, 0, p.error_floor_freedom)
    ),
    "zero_point_error": PriorPreview(
        "±0.2 mag", lambda p: _evaluate_gaussian(0.2, 0, p.zero_point_error)
    ),
    "law_error": PriorPreview(
        "relative error, ±1", lambda p: _evaluate_gaussian(1, 0, p.law_error)
    ),
    "cool_star_error": PriorPreview("error, 5500–3000 K", _compute_cool_star_errors),
}


@cache
def compute_dust_disc_image(max_latitude: float) -> np.ndarray:
    """Return the default dust disc's extinction to 10 kpc, in mag, as an image.

    Rows run in b from ``-max_latitude`` to `max_latitude`, and columns in l from -180° to 180°.
    """
    distance, priors = np.array([10_000.0]), Priors()
    half = [
        [
            Sightline(l, b, priors).compute_disc_extinction(distance)[0]
            for l in np.linspace(0, 180, 46)
        ]
        for b in np.linspace(-max_latitude, max_latitude, 45)
    ]
    return np.c_[np.fliplr(half)[:, :-1], half]
