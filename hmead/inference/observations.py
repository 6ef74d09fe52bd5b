"""Per-star data in the form that the likelihood needs."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from hmead.inference.kernels.star_model import StarData


@dataclass(frozen=True, eq=False)
class Observations:
    """The data of stars, or of selection nodes, that enter the likelihood."""

    mag: np.ndarray  # (star, band); NaN where not measured
    sigma: np.ndarray  # (star, band) mag, without the error floor
    role: np.ndarray  # (star, band) as in `StarData`
    cut_width: np.ndarray  # (star, cut)
    parallax: np.ndarray  # (star,) mas; NaN where not measured
    parallax_err: np.ndarray
    label: np.ndarray  # (star, log Teff | log g | [Fe/H]) from a spectrum
    label_weight: np.ndarray  # (star, 3, 3) inverse covariance of the labels

    @classmethod
    def from_photometry(
        cls, mag: np.ndarray, sigma: np.ndarray, role: np.ndarray, cut_count: int
    ) -> Observations:
        """Build observations without parallaxes or spectra, from (star, band) arrays."""
        star_count, missing = len(mag), np.full(len(mag), np.nan)
        no_cuts, no_weight = (
            np.zeros((star_count, cut_count)),
            np.zeros((star_count, 3, 3), np.float32),
        )
        return cls(
            mag=mag,
            sigma=sigma,
            role=role,
            cut_width=no_cuts,
            parallax=missing,
            parallax_err=missing,
            label=np.zeros((star_count, 3)),
            label_weight=no_weight,
        )

    def __len__(self) -> int:
        return len(self.mag)

    def __getitem__(self, rows: np.ndarray | slice) -> Observations:
        return Observations(*(values[rows] for values in vars(self).values()))

    def to_kernel_data(self, distance_weight: np.ndarray, error_floor: float) -> StarData:
        """Convert for the kernels, adding `error_floor` (mag) in quadrature to each error."""
        weight = np.where(np.isfinite(self.mag), 1 / (self.sigma**2 + error_floor**2), 0)
        to_float32 = partial(np.ascontiguousarray, dtype=np.float32)
        return StarData(
            magnitude=to_float32(np.nan_to_num(self.mag)),
            weight=to_float32(weight),
            role=np.ascontiguousarray(self.role),
            cut_width=to_float32(self.cut_width),
            label=to_float32(self.label),
            label_weight=to_float32(self.label_weight),
            distance_weight=to_float32(distance_weight),
        )
