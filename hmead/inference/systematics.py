"""The nuisance parameters: systematic errors that are common to all stars of a field."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hmead.inference.kernels.star_gradients import PosteriorSums
from hmead.inference.likelihood_grid import KNOTS
from hmead.models.grid import REFERENCE_R, StellarGrid
from hmead.priors import Priors
from hmead.priors.model_offsets import OFFSET_KIND_COUNT, build_offset_basis
from hmead.settings import INFERABLE, Settings

# A reddening law is indexed by 1/R - 1/3.1. This grid runs from R = 6.8 to 2.4.
_INVERSE_R_OFFSETS = 0.025 * np.arange(-7, 5)
_LAW_KNOTS = np.arange(7, 15.1, 0.5)  # distance modulus
INVERSE_R_ERROR, _INVERSE_R_SCATTER, _LOG_SCATTER_ERROR = 0.045, 0.015, 0.7
_LAW_CORRELATION_LENGTH = 5.0  # in distance modulus
# The blocks of the vector of nuisance parameters. The error floor follows them.
_OFFSETS, _PRIORS, _LAW_MEAN, _LAW_SCATTER, _PARALLAX_OFFSET = range(5)
ERROR_FLOOR_INDEX = -1
_FINITE_DIFFERENCE_STEP = 1e-4


@dataclass(frozen=True, eq=False)
class SystematicsModel:
    """The map from the nuisance parameters to the systematic errors that they describe.

    Every parameter has a standard normal prior. In order, they describe the photometric offsets,
    the inferred Galactic priors, the mean and the scatter of 1/R against distance, the parallax
    offset and the error floor.
    """

    settings: Settings
    grid: StellarGrid
    parallax_offset_error: float = 0.0  # mas
    fix_parallax_offset: bool = False

    @cached_property
    def inverse_r_offsets(self) -> np.ndarray:
        return _INVERSE_R_OFFSETS if self.settings.vary_law else np.zeros(1)

    @cached_property
    def offset_basis(self) -> np.ndarray:
        return build_offset_basis(self.settings.priors, self.grid)

    @cached_property
    def _block_ends(self) -> np.ndarray:
        law = len(_LAW_KNOTS) if self.settings.vary_law else 0
        offsets, parallax = OFFSET_KIND_COUNT * len(self.grid.bands), self.parallax_offset_error > 0
        return np.cumsum([offsets, len(self.settings.infer), law, law, parallax, 1])

    @property
    def size(self) -> int:
        return int(self._block_ends[-1])

    @property
    def has_free_parameters(self) -> bool:
        return bool(
            self.offset_basis.any()
            or self._block_ends[_PARALLAX_OFFSET] > self._block_ends[_OFFSETS]
            or self.settings.priors.error_floor_freedom
        )

    def _get_block(self, parameters: np.ndarray, block: int) -> np.ndarray:
        return np.split(parameters, self._block_ends, axis=-1)[block]

    def compute_offsets(self, parameters: np.ndarray) -> np.ndarray:
        """Observed minus model magnitudes, shaped (..., kind of offset, band)."""
        unit = self._get_block(parameters, _OFFSETS).reshape(
            *parameters.shape[:-1], OFFSET_KIND_COUNT, -1
        )
        return np.einsum("kbu,...ku->...kb", self.offset_basis, unit)

    def compute_error_floor(self, parameters: np.ndarray) -> float:
        """Return the floor, in mag, that adds in quadrature to every photometric error."""
        priors = self.settings.priors
        return float(
            priors.error_floor * np.exp(priors.error_floor_freedom * parameters[ERROR_FLOOR_INDEX])
        )

    def compute_parallax_offset(self, parameters: np.ndarray) -> np.ndarray:
        """Observed minus true parallax in mas, for (..., parameter) vectors."""
        return self.parallax_offset_error * self._get_block(parameters, _PARALLAX_OFFSET).sum(-1)

    def compute_inferred_priors(self, parameters: np.ndarray) -> dict[str, np.ndarray]:
        """Return the value of each prior in `settings.infer`, for (..., parameter) `parameters`."""
        units = np.moveaxis(self._get_block(parameters, _PRIORS), -1, 0)
        return {
            name: getattr(self.settings.priors, name) + INFERABLE[name] * unit
            for name, unit in zip(self.settings.infer, units, strict=True)
        }

    def build_priors(
        self, parameters: np.ndarray, perturbed_name: str = "", perturbation: float = 0
    ) -> Priors:
        """Return the priors, with `perturbed_name` shifted by `perturbation` prior widths."""
        values: dict = {}
        for name, value in self.compute_inferred_priors(parameters).items():
            limits = Priors.__dataclass_fields__[name].metadata
            margin = 0.1 * INFERABLE[name]
            value = np.clip(value, limits["low"] + margin, limits["high"] - margin)
            values[name] = float(value + (name == perturbed_name) * perturbation * INFERABLE[name])
        return replace(self.settings.priors, **values)

    @cached_property
    def _law_basis(self) -> np.ndarray:
        """(knot, parameter): the Cholesky basis of an Ornstein-Uhlenbeck process in modulus."""
        factor = np.linalg.cholesky(
            np.exp(-np.abs(_LAW_KNOTS - _LAW_KNOTS[:, None]) / _LAW_CORRELATION_LENGTH)
        )
        return np.stack([np.interp(KNOTS, _LAW_KNOTS, column) for column in factor.T], 1)

    @cached_property
    def fixed_directions(self) -> np.ndarray:
        """(2, parameter) unit directions whose errors count, but that are not fitted; or zeros.

        With R free, one pattern of zero points mimics a high R nearby. Stars would choose it
        wherever a cloud of high R covers only some of them. With a rough density, a parallax
        offset would push a cluster's stars against the edge of a bin, to narrow their sequence.
        """
        directions, grid = np.zeros((2, self.size)), self.grid
        if self.settings.vary_law and len(grid.bands) > 2:
            dust = np.c_[np.ones(len(grid.bands)), grid.slope.mean(0)]
            pattern = grid.r_slope.mean(0) - dust @ np.linalg.lstsq(dust, grid.r_slope.mean(0))[0]
            directions[0, : len(pattern)] = pattern / np.linalg.norm(pattern)
        directions[1, self._block_ends[_LAW_SCATTER] : self._block_ends[_PARALLAX_OFFSET]] = (
            self.fix_parallax_offset
        )
        return directions

    def compute_law_moments(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the width of 1/R at each knot."""
        mean, width = (
            self._get_block(parameters, part) @ self._law_basis.T
            for part in (_LAW_MEAN, _LAW_SCATTER)
        )
        return 1 / REFERENCE_R + INVERSE_R_ERROR * mean, _INVERSE_R_SCATTER * np.exp(
            _LOG_SCATTER_ERROR * width
        )

    def compute_law_prior(self, parameters: np.ndarray) -> np.ndarray:
        """The prior of each law, shaped (knot, law)."""
        if not self.settings.vary_law:
            return np.ones((len(KNOTS), 1))
        mean, width = self.compute_law_moments(parameters)
        resolved = np.hypot(width, 0.5 * np.diff(_INVERSE_R_OFFSETS)[0])
        deviation = (_INVERSE_R_OFFSETS + 1 / REFERENCE_R - mean[:, None]) / resolved[:, None]
        prior = np.exp(-(deviation**2) / 2) + 1e-8
        return prior / prior.sum(1, keepdims=True)

    def compute_scores(
        self, parameters: np.ndarray, sums: PosteriorSums, parallax_score: np.ndarray
    ) -> np.ndarray:
        """Return the (star, parameter) scores. `sums.features` holds those of the priors."""
        priors = self.settings.priors
        offsets = np.einsum("kbu,skb->sku", self.offset_basis, sums.offset_score)
        parts = [offsets.reshape(len(offsets), -1), sums.features]
        if self.settings.vary_law:
            perturbations = (
                _FINITE_DIFFERENCE_STEP
                * np.eye(self.size)[self._block_ends[_PRIORS] : self._block_ends[_LAW_SCATTER]]
            )
            derivatives = [
                np.log(
                    self.compute_law_prior(parameters + n) / self.compute_law_prior(parameters - n)
                )
                / (2 * _FINITE_DIFFERENCE_STEP)
                for n in perturbations
            ]
            parts.append(np.tensordot(sums.law, np.array(derivatives), ((1, 2), (1, 2))))
        if self.parallax_offset_error:
            parts.append(self.parallax_offset_error * parallax_score[:, None])
        variance_rate = 2 * self.compute_error_floor(parameters) ** 2 * priors.error_floor_freedom
        return np.concatenate([*parts, variance_rate * sums.floor_score[:, None]], 1)
