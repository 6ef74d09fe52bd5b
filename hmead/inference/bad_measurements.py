"""Outliers that are normal stars with bad measurements, from nebulosity, a blend or an artefact.

The outlier component is divided into a remainder and *classes*: each band, and each pair of
adjacent bands. A class's bands follow an outlier's conditional distribution, and the others the
stellar models. A *trial* is one star evaluated without one class's bands.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from astropy.table import QTable

from hmead.inference.field_data import FieldData
from hmead.inference.observations import Observations
from hmead.inference.outlier_model import compute_conditional_log_density
from hmead.parallel.scheduler import Job

NO_BAD_BAND = -1
_MIN_KEPT_BAND_COUNT = 4  # they must overdetermine the distance, A and Teff
_MIN_OUTLIER_PROBABILITY = 0.05  # a star below it has no trials
_MIN_PROBABILITY = 1e-7  # the resolution of a float32 probability near 1
# A Dirichlet prior on the classes' fractions, in stars: the remainder, and all the others together.
_REMAINDER_PRIOR_COUNT, _CLASSES_PRIOR_COUNT = 2.0, 1.0
_ITERATIONS = 50


def build_class_masks(band_count: int) -> np.ndarray:
    """Return the (class, band) mask of each class's bands. `NO_BAD_BAND` indexes an empty row."""
    single = np.eye(band_count, dtype=bool)
    return np.vstack([single, single[1:] | single[:-1], np.zeros(band_count, bool)])


class Trials(NamedTuple):
    """The (trial,) indices of a star and of the class of bands that it omits."""

    stars: np.ndarray
    classes: np.ndarray

    @classmethod
    def from_outliers(cls, mag: np.ndarray, anchor: np.ndarray, p_outlier: np.ndarray) -> Trials:
        """List the possible outliers' classes of measured bands, except with their `anchor`."""
        rows, masks = (
            np.flatnonzero(p_outlier > _MIN_OUTLIER_PROBABILITY),
            build_class_masks(mag.shape[1])[:-1],
        )
        is_measured = np.isfinite(mag[rows])
        is_valid = ~(~is_measured @ masks.T) & ~masks.T[anchor[rows]]
        is_valid &= is_measured.sum(1)[:, None] - masks.sum(1) >= _MIN_KEPT_BAND_COUNT
        stars, classes = np.nonzero(is_valid)
        return cls(rows[stars], classes)

    def mask_magnitudes(self, mag: np.ndarray) -> np.ndarray:
        """Return the (trial, band) rows of (star, band) `mag`, with NaN in the omitted bands."""
        return np.where(build_class_masks(mag.shape[1])[self.classes], np.nan, mag[self.stars])

    def classify_outliers(
        self, p_outlier: np.ndarray, trial_p_outlier: np.ndarray, outlier_fraction: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the stars' probabilities of the remainder, and the indices of the accepted trials.

        Both arguments' probabilities are under the prior `outlier_fraction`. The classes' fractions
        are fitted by expectation maximisation. A trial is accepted if it is the star's best, and
        bad measurements are likelier than both an inlier and the remainder.
        """
        if not len(self.stars):
            return p_outlier, np.empty(0, int)
        tested, star = np.unique(self.stars, return_inverse=True)
        classes, column = np.unique(self.classes, return_inverse=True)
        # (star, remainder | class) likelihoods, relative to the outlier component's.
        ratios = np.zeros((len(tested), 1 + len(classes)))
        ratios[:, 0] = 1
        ratios[star, 1 + column] = _compute_inlier_odds(trial_p_outlier)
        ratios[:, 1:] /= _compute_inlier_odds(np.array(outlier_fraction))
        inlier_odds = _compute_inlier_odds(p_outlier[tested])
        prior = np.r_[
            _REMAINDER_PRIOR_COUNT, np.full(len(classes), _CLASSES_PRIOR_COUNT / len(classes))
        ]
        counts = prior
        for _ in range(_ITERATIONS):
            odds = ratios * (counts / counts.sum())
            probability = odds / (inlier_odds + odds.sum(1))[:, None]
            counts = prior + probability.sum(0)
        is_bad = odds[:, 1:].sum(1) > np.maximum(odds[:, 0], inlier_odds)
        p_remainder = p_outlier.copy()
        p_remainder[tested] = probability[:, 0]
        return p_remainder, np.flatnonzero(is_bad[star] & (odds[:, 1:].argmax(1)[star] == column))


def refit_outliers(
    field: FieldData,
    table: QTable,
    outlier_fraction: float,
    summarise: Callable[[Observations, np.ndarray, np.ndarray], Job[QTable]],
) -> Job[None]:
    """Refit the stars of `table` that have a bad measurement, in place, and add `bad_band`.

    That column holds the index of a class.
    `summarise(observations, indices, shift)` is `summarise_stars` for altered observations of the
    stars at `indices`, with `shift` added to their log outlier thresholds.
    """
    mag, selection = field.stars.mag, field.selection_function
    anchor, p_outlier = selection.anchors[selection.compute_anchor_rank(mag)], table["p_outlier"]
    trials = Trials.from_outliers(mag, anchor, np.asarray(p_outlier))
    table["bad_band"] = NO_BAD_BAND
    if not len(trials.stars):
        return
    observations = replace(field.stars[trials.stars], mag=trials.mask_magnitudes(mag))
    shift = -compute_conditional_log_density(
        mag, anchor, trials.stars, np.isfinite(observations.mag)
    )
    refitted = yield from summarise(observations, trials.stars, shift)
    p_remainder, accepted = trials.classify_outliers(
        np.asarray(p_outlier), np.asarray(refitted["p_outlier"]), outlier_fraction
    )
    refitted["bad_band"] = trials.classes
    for name, values in refitted.items():
        table[name][trials.stars[accepted]] = values[accepted]
    table["p_outlier"] = p_remainder


def _compute_inlier_odds(p_outlier: np.ndarray) -> np.ndarray:
    probability = np.nan_to_num(p_outlier, nan=1)
    return (1 - probability) / np.maximum(probability, _MIN_PROBABILITY)
