"""A posterior summary, as returned by queries of a fit or a map."""

from collections.abc import Iterator
from dataclasses import dataclass

import astropy.units as u
import numpy as np

ONE_SIGMA = (0.158655, 0.841345)  # the standard normal distribution's CDF at -1 and +1


@dataclass(frozen=True)
class Estimate:
    """A posterior summary of an extinction or a distance, which unpacks as ``value, error``.

    Attributes
    ----------
    value, error : Quantity
        The estimate and its 1σ error, in mag or pc, with the shape of the query.
    low, high : Quantity
        The 68% credible interval.
    reliable : ndarray of bool
        False outside the reliable range of distance.
    limit : {"", "lower", "upper"}
        If not empty, `value` is a one-sided 95% limit and `error` is infinite.
    """

    value: u.Quantity
    error: u.Quantity
    low: u.Quantity
    high: u.Quantity
    reliable: np.ndarray
    limit: str = ""

    def __iter__(self) -> Iterator[u.Quantity]:
        return iter((self.value, self.error))

    def __getitem__(self, index: int) -> u.Quantity:
        return (self.value, self.error)[index]

    def __repr__(self) -> str:
        if self.limit:
            text = f"{'>' if self.limit == 'lower' else '<'} {self.value:.0f} (95% limit)"
        else:
            template = "{:.0f}" if self.value.unit == u.pc else "{:.3f}"
            value, error = (
                np.array2string(np.asarray(part), formatter={"float_kind": template.format})
                for part in self
            )
            text = f"{value} ± {error} {self.value.unit}"
        return text if np.all(self.reliable) else f"{text} [outside the reliable range]"
