"""The posteriors of one simulated star in three surveys, as in section 3 of Sale (2012)."""

from functools import lru_cache
from typing import Any, NamedTuple

import astropy.units as u
import numpy as np

from hmead.bands import SURVEYS
from hmead.fitting.single_star import ModelStar, model_star, star_posterior
from hmead.inference.star_posteriors import StarPosterior
from hmead.priors import Priors
from hmead.priors.galaxy import Sightline
from hmead.simulation import GAIA_LIMIT, estimate_parallax_error
from hmead.surveys import get_band_limits

SYSTEMS = {"IPHAS": SURVEYS["iphas"], "VISTA": SURVEYS["vista"], "SDSS": SURVEYS["sdss"]}
BANDS = tuple(band for bands in SYSTEMS.values() for band in bands)
FLAT, KNOWN, PARALLAX, NO_HALPHA = CASES = (
    "Flat prior on A",
    "Known A(d)",
    "Gaia parallax",
    "Flat prior, without Hα",
)
# Teff in K and log g, by spectral type. Sale (2012) uses the A0 dwarf.
DWARFS = {
    "B2": (20600, 4.15),
    "B8": (12300, 4.3),
    "A0": (9600, 4.28),
    "A3": (8600, 4.25),
    "F0": (7200, 4.25),
    "F5": (6550, 4.3),
    "G2": (5770, 4.44),
    "K0": (5270, 4.55),
    "K5": (4440, 4.65),
    "M0": (3850, 4.7),
    "M3": (3430, 4.85),
}
TYPES = {f"{name} dwarf": labels for name, labels in DWARFS.items()} | {
    "K0 giant (red clump)": (4750, 2.45),
    "M0 giant": (3850, 1.2),
}
# Table 1 of Sale (2012): the mean distance and A, with 68% intervals, for `StarParameters()`.
PAPER = {
    ("IPHAS", FLAT): (2300, 240, 2.0, 0.3),
    ("IPHAS", KNOWN): (2100, 120, 2.0, 0.2),
    ("IPHAS", PARALLAX): (2030, 50, 2.0, 0.1),
    ("VISTA", FLAT): (2700, 870, 2.1, 0.5),
    ("VISTA", KNOWN): (2300, 220, 2.0, 0.3),
    ("VISTA", PARALLAX): (2000, 60, 2.0, 0.1),
    ("SDSS", FLAT): (2500, 650, 2.0, 0.5),
    ("SDSS", KNOWN): (2200, 190, 2.0, 0.2),
    ("SDSS", PARALLAX): (1950, 50, 2.0, 0.1),
}


class StarParameters(NamedTuple):
    """A simulated star: `teff` in K, `distance` in pc, `A` and `error` in mag, `l`, `b` in deg."""

    teff: float = 9600
    logg: float = 4.28
    feh: float = 0.0
    distance: float = 2000
    A: float = 2.0
    error: float = 0.02
    l: float = 180.0
    b: float = 0.0


class Study(NamedTuple):
    """The result of `compute_study`."""

    star: StarParameters
    model: ModelStar
    posteriors: dict[tuple[str, str], StarPosterior]  # by system and case
    known: tuple[np.ndarray, np.ndarray]  # the distances (pc) and A (mag) of the case KNOWN
    reddening: dict[str, np.ndarray]  # by band: the star's magnitude at A = 0, 1, 2...
    dwarfs: dict[str, np.ndarray]  # by band: the magnitudes of DWARFS, unreddened

    @property
    def is_seen_by_gaia(self) -> bool:
        """Whether the star is brighter than Gaia's limit."""
        return bool(self.model.parallax[1].value < estimate_parallax_error(GAIA_LIMIT))

    def find_bands_out_of_range(self, system: str) -> tuple[list[str], list[str]]:
        """Return the bands of `system` in which the star is saturated, and too faint."""
        mag = self.model.magnitudes
        limits = {band: pair for band in SYSTEMS[system] if (pair := get_band_limits(band))}
        saturated = [band for band, (bright, _) in limits.items() if mag[band] <= bright]
        return saturated, [band for band, (_, faint) in limits.items() if mag[band] > faint]


@lru_cache(8)
def compute_study(star: StarParameters, cases: tuple[str, ...]) -> Study:
    """Compute the posterior of `star` for each of `SYSTEMS` and `cases`, a subset of `CASES`."""
    disc = Sightline(star.l, star.b, Priors()).compute_disc_extinction

    def compute_known_extinction(distance: u.Quantity) -> np.ndarray:
        """Return the smooth dust disc's A, scaled to equal the star's at its distance."""
        return star.A * disc(distance.to_value(u.pc)) / disc(np.array(star.distance))

    model = _simulate_star(star)
    case_options: dict[str, Any] = {
        KNOWN: {"extinction": compute_known_extinction},
        PARALLAX: {"parallax": model.parallax},
    }
    posteriors = {}
    for system, bands in SYSTEMS.items():
        for case in cases:
            case_bands = [band for band in bands if (case, band) != (NO_HALPHA, "iphas_ha")]
            if case != NO_HALPHA or len(case_bands) < len(bands):
                magnitudes = {band: model.magnitudes[band] for band in case_bands}
                posteriors[system, case] = star_posterior(
                    magnitudes, star.error, l=star.l, b=star.b, **case_options.get(case, {})
                )
    distance = np.geomspace(10, 100_000, 300)
    reddening = _tabulate_magnitudes([star._replace(A=A) for A in range(int(star.A) + 2)])
    known = distance, compute_known_extinction(distance * u.pc)
    return Study(star, model, posteriors, known, reddening, _tabulate_dwarfs(star.feh))


def _simulate_star(star: StarParameters) -> ModelStar:
    return model_star(BANDS, star.teff, star.logg, star.distance * u.pc, star.A, star.feh)


def _tabulate_magnitudes(stars: list[StarParameters]) -> dict[str, np.ndarray]:
    models = [_simulate_star(star) for star in stars]
    return {band: np.array([model.magnitudes[band] for model in models]) for band in BANDS}


@lru_cache(32)
def _tabulate_dwarfs(feh: float) -> dict[str, np.ndarray]:
    return _tabulate_magnitudes([StarParameters(*labels, feh, A=0) for labels in DWARFS.values()])
