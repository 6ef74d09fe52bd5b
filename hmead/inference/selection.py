"""The selection function and the photometric error model, estimated from the catalogue."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from hmead.errors import HmeadError
from hmead.inference.colour_limits import ColourLimit, detect_colour_limits
from hmead.inference.kernels.star_model import SATURATED, TOO_FAINT
from hmead.models.grid import StellarGrid
from hmead.settings import Settings
from hmead.surveys import parse_colour_band

# A band measured in this fraction of the rows is taken as a condition for inclusion.
_REQUIRED_FRACTION = 0.98
_K4_LOG_TEFF = np.log10(4600)
_SATURATION_WIDTH, _MIN_SATURATION_STARS = 0.4, 15  # mag; stars within that width
_FIVE_SIGMA_ERROR = 0.22  # mag; the error of a 5σ detection
_FAINT_LIMIT_SOFTNESS = 0.3  # mag
_DETECTION_WIDTH = 0.2  # mag; logistic scale of the completeness at a limit


class ErrorModel(NamedTuple):
    """The error in mag: floor + exp(slope × magnitude + offset) (Sale 2012, equation 14)."""

    floor: float
    slope: float
    offset: float

    def __call__(self, magnitude: np.ndarray | float) -> np.ndarray:
        return self.floor + np.exp(np.minimum(self.slope * magnitude + self.offset, 1))

    @classmethod
    def fit(cls, magnitude: np.ndarray, error: np.ndarray) -> ErrorModel:
        """Fit the model to binned medians of `error` against `magnitude`, by least squares."""
        faint = np.quantile(magnitude, 0.99)
        magnitude, error = magnitude[error > 0], error[error > 0]
        if len(error) == 0:  # sky-limited noise, reaching 0.1 mag at the faintest stars
            return cls(0.01, 0.92, np.log(0.1) - 0.92 * faint)
        if len(error) < 20:
            return cls(float(np.median(error)), 0.0, -np.inf)
        groups = np.array_split(np.argsort(magnitude), min(len(error) // 4, 25))
        x, y = np.array([[np.median(v[g]) for g in groups] for v in (magnitude - faint, error)])
        start = [np.log(y.min() / 2), 0.8, np.log(y.max())]
        floor, slope, offset = least_squares(
            lambda p: np.logaddexp(p[0], p[1] * x + p[2]) - np.log(y),
            start,
            bounds=([-30, 0.2, -30], [5, 2, 10]),
            ftol=1e-3,
        ).x
        return cls(np.exp(floor), slope, offset - slope * faint)


class Cut(NamedTuple):
    """Rows are kept where coefficients · magnitudes < limit."""

    name: str
    coefficients: np.ndarray
    limit: float
    softness: float = 0.0  # mag; added in quadrature to the photometric errors


def build_cuts(settings: Settings, grid: StellarGrid) -> list[Cut]:
    """Return the linear cuts of `settings.limits`, `.colour_cuts` and `.cut_at_k4`."""

    def get_band_axis(band: str) -> np.ndarray:
        if band not in grid.bands:
            raise HmeadError(f"A cut needs {band}, but the bands are {', '.join(grid.bands)}.")
        return np.eye(len(grid.bands))[grid.bands.index(band)]

    ranges = [(band, get_band_axis(band), low, high) for band, low, high in settings.limits]
    for a, b, low, high in settings.colour_cuts:
        ranges.append((f"{a} - {b}", get_band_axis(a) - get_band_axis(b), low, high))
    cuts = [Cut(f"{name} is below {low:g}", -axis, -low) for name, axis, low, _ in ranges]
    cuts += [Cut(f"{name} is above {high:g}", axis, high) for name, axis, _, high in ranges]
    if settings.cut_at_k4:
        r, i, ha = (get_band_axis(f"iphas_{band}") for band in ("r", "i", "ha"))
        dwarfs = np.flatnonzero((grid.cell[:, 3] == 0) & (grid.logg > 4.4))
        misfit = np.abs(grid.log_teff - _K4_LOG_TEFF) * 30 + np.abs(grid.feh)
        k4 = np.repeat(dwarfs[misfit[dwarfs].argmin()], 9)
        track = grid.magnitude[k4] + grid.compute_extinction(k4, np.linspace(0, 3, len(k4)))
        slope, intercept = np.polyfit(track @ (r - i), track @ (r - ha), 1)
        cuts.append(Cut("its colours are later than K4", r - ha - slope * (r - i), intercept))
    return [cut for cut in cuts if np.isfinite(cut.limit)]


@dataclass(frozen=True, eq=False)
class SelectionFunction:
    """The probability that a star enters the catalogue, and that each band is measured.

    Each star's likelihood is conditional on its magnitude in an *anchor* band, so any completeness
    function of that magnitude cancels. Only the other bands' limits are modelled.
    """

    bands: tuple[str, ...]
    error_models: tuple[ErrorModel, ...]
    anchors: np.ndarray  # band indices in order of preference
    required: np.ndarray  # (band,) whether a measurement is a condition for inclusion
    peak_completeness: np.ndarray  # (band,) detection probability between the limits
    bright_limit: np.ndarray  # (band,) mag
    faint_limit: np.ndarray  # (band,) mag
    cuts: tuple[Cut, ...]
    colour_limits: tuple[ColourLimit, ...]  # detected in the data; they are among the `cuts`

    @classmethod
    def fit(
        cls,
        grid: StellarGrid,
        mag: np.ndarray,
        err: np.ndarray,
        cuts: list[Cut],
        anchor_scores: np.ndarray | None,
    ) -> SelectionFunction:
        """Estimate it from (star, band) `mag` and `err`, given the `cuts` of the settings.

        `anchor_scores` (band,), from 0 to 1, ranks the required bands as anchors. By default they
        rank by the fraction of their stars near the faint limit.
        """
        bands, detected = grid.bands, np.isfinite(mag)
        error_models = tuple(
            ErrorModel.fit(mag[rows, b], err[rows, b]) for b, rows in enumerate(detected.T)
        )
        required = detected.mean(0) >= _REQUIRED_FRACTION
        bright, middle, turnover, edge, faintest = np.nanquantile(mag, [0, 0.5, 0.9, 0.99, 1], 0)
        # The band that limits a catalogue has the most stars near its faint limit.
        if anchor_scores is None:
            anchor_scores = (mag > edge - 0.5).sum(0) / detected.sum(0)
        # A colour is not what limits a catalogue, so it ranks below its reference magnitude.
        anchor_scores = np.where(
            [parse_colour_band(band) is None for band in bands], anchor_scores, -0.01
        )
        anchors = np.argsort(
            -np.where(required, 1 + anchor_scores, detected.mean(0)), kind="stable"
        )

        predicted = _predict_magnitudes(mag, anchors)
        well_inside = (predicted < middle) & (predicted > bright + 1)
        peak_completeness = ((detected & well_inside).sum(0) + 1) / (well_inside.sum(0) + 2)
        # A band whose faintest stars are as complete as its bright ones has a limit further down.
        tail = predicted > turnover
        limited = (detected & tail).sum(0) < 0.8 * peak_completeness * tail.sum(0)
        faint = np.where(
            limited,
            _estimate_completeness_limit(predicted, detected, peak_completeness),
            faintest + 1,
        )

        cuts = list(cuts)
        for b in np.flatnonzero(required).tolist():
            if b != anchors[0]:
                cuts.append(_build_faint_cut(bands, b, error_models[b], faintest[b]))
                faint[b] = cuts[-1].limit
                cuts += _build_saturation_cuts(bands, b, mag - bright, anchors[0], bright[b])
        faint[anchors[0]] = faintest[anchors[0]] if required.any() else faint[anchors[0]]
        blue_to_red = [b for b in np.argsort(-grid.slope.mean(0)).tolist() if required[b]]
        limits = tuple(detect_colour_limits(mag, blue_to_red))
        for limit in limits:
            cuts += _build_colour_cuts(bands, limit, cuts)
        return cls(
            bands=bands,
            error_models=error_models,
            anchors=anchors,
            required=required,
            peak_completeness=peak_completeness,
            bright_limit=bright,
            faint_limit=faint,
            cuts=tuple(cuts),
            colour_limits=limits,
        )

    def compute_sigma(self, mag: np.ndarray, quoted: np.ndarray | float = np.nan) -> np.ndarray:
        """Return the larger of the `quoted` and the modelled error of (star, band) `mag`."""
        modelled = np.stack(
            [model(m) for model, m in zip(self.error_models, mag.T, strict=True)], -1
        )
        return np.fmax(modelled, quoted)

    def compute_anchor_rank(self, mag: np.ndarray) -> np.ndarray:
        """Return the (star,) index in `anchors` of the first band that each star has."""
        return np.isfinite(mag[:, self.anchors]).argmax(1)


def _build_colour_cuts(bands: tuple[str, ...], limit: ColourLimit, stated: list[Cut]) -> list[Cut]:
    """The cuts of a detected limit. A stated cut on that side of the colour takes precedence."""
    axis = np.eye(len(bands))[limit.blue] - np.eye(len(bands))[limit.red]
    name = f"{bands[limit.blue]} - {bands[limit.red]} limit"
    return [
        cut
        for cut in (Cut(name, -axis, -limit.low), Cut(name, axis, limit.high))
        if np.isfinite(cut.limit)
        and not any(np.array_equal(cut.coefficients, other.coefficients) for other in stated)
    ]


def _build_faint_cut(bands: tuple[str, ...], b: int, error: ErrorModel, faintest: float) -> Cut:
    """Return a required band's limit: its faintest star or, if brighter, its 5σ depth."""
    axis, name = np.eye(len(bands))[b], f"{bands[b]} limit"
    if error.slope == 0 or error.floor >= 0.2 or error(faintest) < _FIVE_SIGMA_ERROR:
        return Cut(name, axis, faintest)
    return Cut(
        name,
        axis,
        (np.log(_FIVE_SIGMA_ERROR - error.floor) - error.offset) / error.slope,
        _FAINT_LIMIT_SOFTNESS,
    )


def _build_saturation_cuts(
    bands: tuple[str, ...], b: int, below_brightest: np.ndarray, anchor: int, brightest: float
) -> list[Cut]:
    """Return a cut if many stars lie at band `b`'s bright limit but far from the anchor's."""
    at_edge = (below_brightest[:, b] < _SATURATION_WIDTH) & (below_brightest[:, anchor] > 0.5)
    if at_edge.sum() < _MIN_SATURATION_STARS:
        return []
    axis = np.eye(len(bands))[b]
    return [
        Cut(
            f"{bands[b]} saturation",
            -axis,
            -(brightest + _SATURATION_WIDTH / 2),
            _SATURATION_WIDTH / 4,
        )
    ]


def _predict_magnitudes(mag: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Predict each (star, band) magnitude from another band and the field's median colour."""
    predicted = np.full_like(mag, np.nan)
    for b in range(mag.shape[1]):
        for other in sorted(anchors, key=lambda other: abs(other - b))[1:]:
            colour = mag[:, b] - mag[:, other]
            unset = np.isnan(predicted[:, b])
            if unset.any() and np.isfinite(colour).any():
                predicted[unset, b] = mag[unset, other] + np.nanmedian(colour)
    return predicted


def _estimate_completeness_limit(
    predicted: np.ndarray, detected: np.ndarray, peak_completeness: np.ndarray
) -> np.ndarray:
    """Return each band's sharp limit, in mag, that would pass as many stars as were detected."""
    fraction = np.minimum(detected.mean(0) / peak_completeness, 1)
    return np.array([np.nanquantile(*pair) for pair in zip(predicted.T, fraction, strict=True)])


def build_detection_curves(selection_function: SelectionFunction) -> np.ndarray:
    """Return the detection probability's parameters (Sale 2012, equations 17-19).

    They are shaped (role, band, peak completeness | bright limit | faint limit | width).
    """
    peak_completeness = np.clip(selection_function.peak_completeness, 0.02, 0.995)
    default_curve = np.stack(
        [
            peak_completeness,
            selection_function.bright_limit - 0.3,
            selection_function.faint_limit,
            np.full_like(peak_completeness, _DETECTION_WIDTH),
        ],
        1,
    )
    curves = np.tile(default_curve, (5, 1, 1))
    curves[TOO_FAINT, :, :2] = 0.98, -99
    curves[SATURATED, :, 0], curves[SATURATED, :, 2] = 0.98, 99
    curves[SATURATED, :, 1] += 0.8  # stars beside the brightest measured one saturate too
    return curves.astype(np.float32)
