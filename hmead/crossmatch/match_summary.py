"""The metadata that records a match's calibration, and its summary as text."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from astropy.table import QTable

from hmead.crossmatch.angles import ARCSEC
from hmead.crossmatch.error_fit import MIN_SCALE
from hmead.crossmatch.problem import MatchOptions
from hmead.crossmatch.solver import Solution

# For each field of ErrorModel: its metadata key, and its unit.
_MODEL_KEYS = {
    "east": ("offset_east_arcsec", ARCSEC),
    "north": ("offset_north_arcsec", ARCSEC),
    "scale": ("error_scale", 1.0),
    "systematic": ("systematic_arcsec", ARCSEC),
    "tail_fraction": ("tail_fraction", 1.0),
    "tail_scale": ("tail_scale", 1.0),
}


def describe_calibration(
    solution: Solution, options: MatchOptions, is_swapped: bool = False
) -> dict[str, Any]:
    """Return the model's parameters as metadata. An estimate has a standard error in KEY_err."""
    calibration = solution.calibration
    clustering, fit = calibration.clustering, calibration.correlation
    meta: dict[str, Any] = {
        "calibrate": options.calibrate,
        "amplitude": float(clustering.amplitude),
        "slope": float(clustering.slope),
        "scale_deg": math.degrees(options.scale),
    }
    if options.amplitude is not None:
        meta["clustering"] = "given"
    elif fit is None:
        meta["clustering"] = "not measured"
    else:
        meta["clustering"] = "measured" if clustering.amplitude else "not detected"
        meta["amplitude_err"] = fit.amplitude_error
        if clustering.amplitude and fit.slope_error is not None:
            meta["slope_err"] = fit.slope_error
    for name, (key, unit) in _MODEL_KEYS.items():
        sign = -1 if is_swapped and name in ("east", "north") else 1
        meta[key] = float(sign * getattr(calibration.model, name) / unit) + 0.0
        if name in calibration.model_errors:
            meta[f"{key}_err"] = float(calibration.model_errors[name] / unit)
    if options.prior is not None:
        meta["prior"] = options.prior
    elif solution.prior is not None:
        meta["prior"] = solution.prior.pooled / (1 + solution.prior.pooled)
        meta["priors_by_density"] = [float(odds / (1 + odds)) for odds in solution.prior.by_stratum]
    if calibration.has_features:
        meta["magnitude_prior"] = calibration.magnitude_prior is not None
    return meta


def summarise(pairs: QTable) -> str:
    """Describe a match: its counts, what it estimated or assumed, and every unusable row.

    Parameters
    ----------
    pairs : QTable
        The result of `match` or `match_catalogues`.

    Returns
    -------
    str
        One statement on each line.
    """
    meta: Mapping[str, Any] = pairs.meta
    is_match = np.asarray(pairs["best"])
    if "steps" in meta:
        numbers = range(1, len(meta["steps"]) + 2)
        names = {f"catalogue{number}": f"catalogue {number}" for number in numbers}
        is_match = is_match & np.any(
            [~np.ma.getmaskarray(pairs[f"index_{number}"]) for number in numbers[:-1]], axis=0
        )
        lines = [
            f"{is_match.sum():,} of the {meta['catalogue1_rows']:,} rows of catalogue 1 have a "
            f"counterpart, among {len(pairs):,} candidate associations."
        ]
    else:
        names = {"left": "the left catalogue", "right": "the right catalogue"}
        lines = [
            f"{is_match.sum():,} matches among {len(pairs):,} candidate pairs, from "
            f"{meta['left_rows']:,} left and {meta['right_rows']:,} right rows."
        ]
    if is_match.any():
        false_count = np.sum(1 - np.asarray(pairs["probability"])[is_match])
        lines.append(f"Expected false matches: {false_count:,.1f}.")
    for name, title in names.items():
        for quantity in ("position", "error"):
            if count := meta[f"{name}_without_{quantity}"]:
                lines.append(f"Rows without a usable {quantity}: {count:,} in {title}.")
    if meta["proper_motions"] != "none":
        lines.append(f"Proper motions: {meta['proper_motions']}.")
    if "steps" in meta:
        for step in meta["steps"]:
            others = " + ".join(map(str, step["against"]))
            lines.append(f"Catalogue {step['catalogue']} against {others}:")
            direction = f"{others} minus {step['catalogue']}"
            lines += [f"  {line}" for line in _format_calibration(step, direction)]
    else:
        lines += _format_calibration(meta, "right minus left")
    return "\n".join(lines)


def format_estimate(meta: Mapping[str, Any], key: str, factor: float = 1.0) -> str:
    """Format `meta[key]` times `factor`, with any error to two significant figures."""
    value, error = meta[key] * factor, meta.get(f"{key}_err", 0) * factor
    if not 0 < error < math.inf:
        return f"{value:.3g}"
    decimals = max(1 - math.floor(math.log10(error)), 0)
    return f"{value:z.{decimals}f} ± {error:.{decimals}f}"


def _format_calibration(meta: Mapping[str, Any], direction: str) -> Iterator[str]:
    yield f"Clustering: {_format_clustering(meta)}."
    reason = "too few matches to measure" if meta["calibrate"] else "not estimated"
    if "offset_east_arcsec_err" in meta:
        east, north = (format_estimate(meta, f"offset_{axis}_arcsec") for axis in ("east", "north"))
        yield f"Frame offset ({direction}): {east} arcsec east, {north} arcsec north."
    else:
        yield f"Frame offset: {reason}, so 0 is assumed."
    if "error_scale_err" not in meta:
        errors = f"Errors: {reason}, so taken as quoted"
    elif meta["error_scale"] < 1.001 * MIN_SCALE:
        errors = f"Errors: {MIN_SCALE} times those quoted, which is the lower limit"
    else:
        errors = f"Errors: {format_estimate(meta, 'error_scale')} times those quoted"
    if meta["systematic_arcsec"]:
        errors += f", plus {format_estimate(meta, 'systematic_arcsec')} arcsec in quadrature"
    yield f"{errors}."
    if meta["tail_fraction"]:
        yield (
            f"Heavy tail: {format_estimate(meta, 'tail_fraction', 100)}% of matches have errors "
            f"{format_estimate(meta, 'tail_scale')} times larger."
        )
    elif "error_scale_err" in meta:
        yield "Heavy tail: not detected."
    if "prior" in meta:
        priors = meta.get("priors_by_density", [])
        if len(priors) > 1:
            detail = f", from {priors[0]:.2g} in sparse regions to {priors[-1]:.2g} in dense ones"
        elif priors and meta["calibrate"]:
            detail = " everywhere: too few rows, or too little variation, to follow the density"
        else:
            detail = ""
        yield f"Prior P0 = {meta['prior']:.2g}{detail}."
    if "magnitude_prior" in meta:
        state = "learned" if meta["magnitude_prior"] else "too few matches to learn, so not used"
        yield f"Magnitude prior: {state}."


def _format_clustering(meta: Mapping[str, Any]) -> str:
    scale = f"at {meta['scale_deg']:g} deg"
    match meta["clustering"]:
        case "not measured":
            reason = "too few pairs to measure" if meta["calibrate"] else "not estimated"
            return f"{reason}, so none is assumed"
        case "not detected":
            return f"not detected (amplitude error {meta['amplitude_err']:.2g} {scale})"
    text = f"amplitude {format_estimate(meta, 'amplitude')} {scale}"
    text += f", slope {format_estimate(meta, 'slope')}"
    if meta["clustering"] == "given":
        return f"{text}, as given"
    return text if "slope_err" in meta else f"{text} (fixed)"
