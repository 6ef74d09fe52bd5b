"""The public two-catalogue match, and the input handling that it shares with the multi-way one."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import astropy.units as u
import numpy as np
from astropy.table import QTable, Table

from hmead.crossmatch.angles import ARCSEC, PositionError, to_radians
from hmead.crossmatch.bayes_factor import LN10, to_ln_odds
from hmead.crossmatch.candidates import can_propagate
from hmead.crossmatch.clustering import SCALE, SLOPE, Clustering
from hmead.crossmatch.inputs import (
    CatalogueLike,
    Epoch,
    Magnitudes,
    Sources,
    format_error,
    read_sources,
    to_table,
)
from hmead.crossmatch.match_summary import describe_calibration
from hmead.crossmatch.problem import MatchOptions
from hmead.crossmatch.solver import Solution, solve_match
from hmead.errors import HmeadError

_DESCRIPTIONS = {
    "left": "Row of the left catalogue, from 0",
    "right": "Row of the right catalogue, from 0",
    "separation": "Angle between the two, at a common epoch if they move",
    "log10_bayes_factor": "Evidence of the positions for one source against two",
    "log10_magnitude_factor": "Evidence of the magnitudes and colours for one source against two",
    "probability": "Probability that the two are one source, given the competing candidates",
    "best": "Whether the pair is in the one-to-one match",
}


class MatchInput(NamedTuple):
    """One catalogue, and the arguments of `match` that describe it."""

    table: Table
    error: PositionError
    epoch: Epoch = None
    magnitudes: Magnitudes | None = None


class MatchResult(NamedTuple):
    """The output table, and the solution behind it. `is_swapped` if `first` is the right side."""

    table: QTable
    solution: Solution
    is_swapped: bool = False


def match(
    left: CatalogueLike,
    right: CatalogueLike,
    error1: PositionError,
    error2: PositionError,
    amplitude: float | None = None,
    slope: float | None = None,
    scale: u.Quantity = SCALE,
    *,
    magnitude1: Magnitudes | None = None,
    magnitude2: Magnitudes | None = None,
    prior: float | None = None,
    systematic: u.Quantity | None = None,
    radius: u.Quantity | None = None,
    epoch1: Epoch = None,
    epoch2: Epoch = None,
    calibrate: bool = True,
) -> QTable:
    """Find the candidate pairs of two catalogues, and the probability that each is one source.

    The clustering, the frame offset, the true size and shape of the errors, and the prior are
    estimated from the catalogues. `summarise` reports them.

    Parameters
    ----------
    left, right : Table, path, SkyCoord or Catalogue
    error1, error2 : Quantity, str, tuple or Ellipse
        1σ per axis: one value, a tuple (RA, Dec), or an `Ellipse`. Each value is an angle, an
        angle for each row, or a column name, as in "poserr" or "poserr:mas".
    amplitude, slope : float, optional
        w(θ) = amplitude (θ/scale)^−slope. Both are estimated by default. With a given
        `amplitude`, the default `slope` is 0.8.
    scale : Quantity, optional
        The angle at which `amplitude` is defined.
    magnitude1, magnitude2 : str, array or list of these, optional
        Magnitude columns, or colours such as "g-r", from which a prior is learned.
    prior : float, optional
        One P₀ for all pairs. By default it is estimated as a function of the local density.
    systematic : Quantity, optional
        Added in quadrature to each pair's error. Estimated by default.
    radius : Quantity, optional
        The widest pair to report; by default six times each pair's combined error.
    epoch1, epoch2 : float, Time or str, optional
        The epoch of the positions: a year, an MJD, a JD or a column name. The default is a
        `ref_epoch` or `epoch` column, or the epoch of a Gaia table's release. If both are known,
        the `pmra` and `pmdec` columns are applied.
    calibrate : bool, optional
        If False, use the errors as quoted, one prior for the whole sky, and no clustering unless
        `amplitude` is given.

    Returns
    -------
    QTable
        A row for each candidate pair: `left`, `right` (row indices), `separation`,
        `log10_bayes_factor`, `probability`, `best` and, with magnitudes, `log10_magnitude_factor`.
        Its `meta` holds the settings, the estimates and the counts of unusable rows.

    Raises
    ------
    HmeadError
        If an argument is invalid, or there are more than 20 million candidate pairs.

    Examples
    --------
    >>> left, right = simulate_pair(2000, seed=1)
    >>> pairs = match(left, right, error1="error", error2="error")
    >>> secure = pairs[pairs["probability"] > 0.9]
    """
    options = validate_options(
        amplitude,
        slope,
        scale,
        prior=prior,
        systematic=systematic,
        radius=radius,
        calibrate=calibrate,
    )
    inputs = [
        MatchInput(to_table(left), error1, epoch1, magnitude1),
        MatchInput(to_table(right), error2, epoch2, magnitude2),
    ]
    return match_pair(inputs, options).table


def validate_options(
    amplitude: float | None = None,
    slope: float | None = None,
    scale: u.Quantity = SCALE,
    *,
    prior: float | None = None,
    systematic: u.Quantity | None = None,
    radius: u.Quantity | None = None,
    calibrate: bool = True,
) -> MatchOptions:
    """Validate the arguments of `match` that apply to all catalogues."""
    clustering = Clustering.from_parameters(
        0 if amplitude is None else amplitude, SLOPE if slope is None else slope, scale
    )
    if prior is not None:
        to_ln_odds(prior)
    options = MatchOptions(
        amplitude=None if amplitude is None else float(amplitude),
        slope=None if slope is None else float(slope),
        scale=float(clustering.scale),
        prior=None if prior is None else float(prior),
        systematic=None if systematic is None else float(to_radians(systematic, "systematic")),
        radius=None if radius is None else float(to_radians(radius, "radius")),
        calibrate=calibrate,
    )
    if options.systematic is not None and not 0 <= options.systematic < np.inf:
        raise HmeadError(f"systematic must be finite and at least 0, got {systematic}.")
    if options.radius is not None and not options.radius > 0:
        raise HmeadError(f"radius must be positive, got {radius}.")
    return options


def match_pair(inputs: Sequence[MatchInput], options: MatchOptions) -> MatchResult:
    """Match two catalogues, as `match` does, and keep the solution for diagnostics."""
    (left, right), meta = read_inputs(inputs, ("left", "right"), options)
    # An order that the data decide makes the result exactly symmetric in left and right.
    is_swapped = _sorts_before(right, left)
    first, second = (right, left) if is_swapped else (left, right)
    solution = solve_match(first, second, options)
    candidates, marginals = solution.candidates, solution.marginals

    rows = first.rows[candidates.first], second.rows[candidates.second]
    left_rows, right_rows = rows[::-1] if is_swapped else rows
    columns = {
        "left": left_rows,
        "right": right_rows,
        "separation": candidates.separation / ARCSEC,
        "log10_bayes_factor": solution.ln_factor / LN10,
    }
    if first.features or second.features:
        columns["log10_magnitude_factor"] = solution.ln_magnitude_ratio / LN10
    columns["probability"] = marginals.probability
    columns["best"] = solution.graph.select_best(marginals) if solution.graph else np.empty(0, bool)
    order = np.argsort(left_rows * len(inputs[1].table) + right_rows)
    if options.radius is not None:  # only now, as wider pairs affect the prior and the marginals
        order = order[candidates.separation[order] <= options.radius]
        meta["radius_arcsec"] = options.radius / ARCSEC
    meta |= describe_calibration(solution, options, is_swapped)
    table = build_table(
        {name: values[order] for name, values in columns.items()}, _DESCRIPTIONS, meta
    )
    return MatchResult(table, solution, is_swapped)


def build_table(
    columns: dict[str, np.ndarray], descriptions: dict[str, str], meta: dict[str, Any]
) -> QTable:
    """Assemble an output table. `separation` is in arcseconds."""
    table = QTable(columns, meta=meta, copy=False)
    table["separation"].unit = u.arcsec
    for name in columns:
        table[name].info.description = descriptions[name]
    return table


def read_inputs(
    inputs: Sequence[MatchInput], names: Sequence[str], options: MatchOptions
) -> tuple[list[Sources], dict[str, Any]]:
    """Read and validate the catalogues. Also return the metadata that describes them."""
    catalogues = []
    meta: dict[str, Any] = {}
    for number, (name, item) in enumerate(zip(names, inputs, strict=True), 1):
        try:
            sources = read_sources(item.table, item.error, item.epoch, item.magnitudes, number)
        except HmeadError as error:
            raise HmeadError(f"In {_format_catalogue(name, number)}: {error}") from None
        catalogues.append(sources)
        meta |= {f"{name}_{key}": count for key, count in sources.counts.items()}
        meta[f"error{number}"] = format_error(item.error)
        if sources.features:
            meta[f"magnitude{number}"] = ",".join(
                feature.label.removesuffix(f" ({number})") for feature in sources.features
            )
        if sources.epoch is not None:
            meta[f"epoch{number}"] = float(np.median(sources.epoch))
    if not options.systematic:
        _reject_zero_errors(catalogues)
    is_requested = any(item.epoch is not None for item in inputs)
    meta["proper_motions"] = _describe_motions(catalogues, is_requested)
    if any(item.table.meta.get("simulated") for item in inputs):
        meta["simulated"] = True
    return catalogues, meta


def _format_catalogue(name: str, number: int) -> str:
    return f"the {name} catalogue" if name in ("left", "right") else f"catalogue {number}"


def _reject_zero_errors(catalogues: Sequence[Sources]) -> None:
    counts = [
        np.count_nonzero(np.broadcast_to(item.error.major * item.error.minor == 0, len(item)))
        for item in catalogues
    ]
    for (number1, count1), (number2, count2) in combinations(enumerate(counts, 1), 2):
        if count1 and count2:
            raise HmeadError(
                f"error{number1} is zero in {count1:,} rows and error{number2} in {count2:,}: "
                "give positive errors for one of them, or a systematic error."
            )


def _describe_motions(catalogues: Sequence[Sources], is_requested: bool) -> str:
    if not all(catalogues) or all(item.motion is None for item in catalogues):
        return "none"
    missing = " and ".join(
        f"epoch{number}" for number, item in enumerate(catalogues, 1) if item.epoch is None
    )
    if not missing:
        return "applied"
    if is_requested:
        raise HmeadError(f"To apply the proper motions, give {missing} too.")
    if any(can_propagate(*pair) for pair in combinations(catalogues, 2)):
        return f"applied in part, without {missing}"
    return f"not applied, without {missing}"


def _sorts_before(one: Sources, other: Sources) -> bool:
    """Order catalogues by length, then by the first value that differs."""
    if len(one) != len(other):
        return len(one) < len(other)
    for values, other_values in zip(
        (one.index.ra, one.index.dec, *one.error, one.rows),
        (other.index.ra, other.index.dec, *other.error, other.rows),
        strict=True,
    ):
        differs = np.ravel(values != other_values)
        if differs.any():
            return bool(np.ravel(values < other_values)[differs.argmax()])
    return False
