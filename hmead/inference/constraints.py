"""Measurements of the mean A at single distances, such as a cluster's."""

from typing import NamedTuple

import numpy as np


class ExtinctionConstraint(NamedTuple):
    """A normal likelihood of the profile's mean A at one distance."""

    distance: float  # pc
    A: float  # mag
    A_err: float
    star_count: float  # of the stars that measured it, which count toward the reliable range


def pack_constraints(
    constraints: tuple[ExtinctionConstraint, ...], centres: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the constraints' linear form, and the (bin,) counts of their stars.

    The form has shape (constraint, bin + 1). A standard score is the product of a row with the
    increments of A, less the row's last element. The profile is linear between the bins' `centres`
    in pc, so the stars are shared equally between the two bins on either side.
    """
    form, counts = np.zeros((len(constraints), len(centres) + 1)), np.zeros(len(centres))
    starts = np.r_[0, centres[:-1]]
    for row, constraint in zip(form, constraints, strict=True):
        fractions = np.clip((constraint.distance - starts) / (centres - starts), 0, 1)
        row[:] = np.r_[fractions, constraint.A] / constraint.A_err
        behind = np.searchsorted(centres, constraint.distance)
        np.add.at(
            counts, np.clip([behind - 1, behind], 0, len(centres) - 1), constraint.star_count / 2
        )
    return form, counts
