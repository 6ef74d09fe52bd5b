"""The parameters of the cross-match tab's curves, and the paper's figures as presets."""

from typing import Any, NamedTuple

import astropy.units as u
import param

from ..common import style

PLOTS = ("Correction", "Bayes factor", "Posterior")
MAX_PINS = 12


class CurveModel(NamedTuple):
    """One setting of the sliders. The errors are in arcseconds."""

    slope: float = 0.8
    amplitude: float = 0.08
    error1: float = 0.1
    error2: float = 0.1
    log10_prior: float = -8.0

    @property
    def errors(self) -> tuple[u.Quantity, u.Quantity]:
        return self.error1 * u.arcsec, self.error2 * u.arcsec

    @property
    def clustering(self) -> dict[str, Any]:
        return {"amplitude": self.amplitude, "slope": self.slope}

    @property
    def prior(self) -> float:
        return 10**self.log10_prior


class PinnedCurve(NamedTuple):
    """A curve that stays on the plots, and its line style."""

    model: CurveModel
    colour: str
    dash: str = "solid"


class Preset(NamedTuple):
    """A caption, the visible plots and the pinned curves."""

    caption: str
    plots: tuple[str, ...] = PLOTS
    pins: tuple[PinnedCurve, ...] = ()


_SLOPES = {0.6: style.GREEN, 0.8: style.SKY, 1.0: style.VERMILLION}
_BY_AMPLITUDE = tuple(
    PinnedCurve(CurveModel(slope, amplitude), colour, dash)
    for slope, colour in _SLOPES.items()
    for amplitude, dash in ((0.06, "dotted"), (0.08, "solid"), (0.1, "dashed"))
)
_BY_ERRORS = tuple(
    PinnedCurve(CurveModel(slope, amplitude, *errors), colour, dash)
    for slope, amplitude, colour in (
        (0.8, 0.0, style.GREY),
        *((slope, 0.08, colour) for slope, colour in _SLOPES.items()),
    )
    for errors, dash in (((0.1, 0.1), "solid"), ((0.1, 0.5), "dashed"), ((0.5, 0.5), "dotted"))
)
PRESETS = {
    "Fiducial": Preset(
        "Two close detections may be one galaxy or two. Galaxies cluster, as "
        "w(θ) = A (θ/0.1°)<sup>−δ</sup>, so closeness proves less than it seems."
    ),
    "Figure 1": Preset(
        "Figure 1 of Mallinar, Budavári & Lemson (2017): the slope δ sets the size of the "
        "correction, and the amplitude A matters far less.",
        PLOTS[:1],
        _BY_AMPLITUDE,
    ),
    "Figure 2": Preset(
        "Figure 2 of Mallinar, Budavári & Lemson (2017): clustering lowers the Bayes factor by up "
        "to a few hundred times. Above the line B = 1 the data favour a match.",
        PLOTS[1:2],
        _BY_AMPLITUDE,
    ),
    "Figure 3": Preset(
        "Figure 3 of Mallinar, Budavári & Lemson (2017): for three pairs of errors, clustering "
        "makes the posterior drop at a shorter separation.",
        PLOTS[1:],
        _BY_ERRORS,
    ),
}
_FIDUCIAL = CurveModel()


class CurveSettings(param.Parameterized):
    """One visitor's sliders and pinned curves."""

    slope = param.Number(_FIDUCIAL.slope, bounds=(0, 1.9), step=0.01, label="Slope δ")
    amplitude = param.Number(
        _FIDUCIAL.amplitude,
        bounds=(0, 10),
        softbounds=(0, 0.3),
        step=0.005,
        label="Amplitude A",
    )
    error1 = param.Number(
        _FIDUCIAL.error1,
        bounds=(1e-4, 36_000),
        softbounds=(0.01, 2),
        step=0.01,
        label="Left error σ₁ (″)",
    )
    error2 = param.Number(
        _FIDUCIAL.error2,
        bounds=(1e-4, 36_000),
        softbounds=(0.01, 2),
        step=0.01,
        label="Right error σ₂ (″)",
    )
    log10_prior = param.Number(
        _FIDUCIAL.log10_prior,
        bounds=(-30, -0.01),
        softbounds=(-12, -4),
        step=0.1,
        label="Prior, log₁₀ P₀",
    )
    plots = param.ListSelector(list(PLOTS), objects=list(PLOTS))
    pins = param.List(item_type=PinnedCurve)
    caption = param.String(PRESETS["Fiducial"].caption)
    monte_carlo = param.Boolean(False, label="Monte Carlo check")
    polynomial = param.Boolean(False, label="Even polynomial and residuals")
    terms = param.Integer(5, bounds=(2, 8), label="Terms")

    @property
    def model(self) -> CurveModel:
        return CurveModel(*(getattr(self, name) for name in CurveModel._fields))

    def pin_curve(self) -> None:
        """Pin the current curve in an unused line style, dropping the oldest beyond `MAX_PINS`."""
        if all(pin.model != self.model for pin in self.pins):
            kept = self.pins[1 - MAX_PINS :]
            line_styles = [
                (c, dash) for dash in ("solid", "dashed", "dotted") for c in style.PALETTE[1:]
            ]
            used_styles = {pin[1:] for pin in kept}
            self.pins = [
                *kept,
                PinnedCurve(self.model, *next(x for x in line_styles if x not in used_styles)),
            ]
