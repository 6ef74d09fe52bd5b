"""The lessons. Each sets the controls, makes its runs and says what to look for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hmead.simulation import Cloud, Scene

from ..sightline.compare import STAR_BY_STAR

SAMPLER_COMPARISON = "Sampler comparison"  # a page that only its lesson shows
MAIN_FIT = ""  # the label of the last run, which is not an overlay


@dataclass(frozen=True)
class Lesson:
    """A lesson applies a `preset` of its tab, or else makes `runs` on a `scene` or a `sample`."""

    tab: str
    text: str
    preset: str = ""
    scene: Scene | None = None
    sample: str = ""
    max_distance_kpc: float | None = None  # zooms the plot to the lesson's subject
    runs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # settings, by label


_ONE_CLOUD = Scene(n_stars=600, clouds=[Cloud(1800, 0.8)], parallax=True)
_NO_PARALLAXES = {"parallax": False}
LESSONS = {
    "Reddening against spectral type": Lesson(
        "Single star",
        "A hot star behind much dust has nearly the colours of a cool star behind little. Below, "
        "the orange reddening line runs along the grey line of dwarfs. So each posterior above is "
        "a long ridge, along which type, distance and extinction trade off.",
        "Reddening against spectral type",
    ),
    "Why Hα helps": Lesson(
        "Single star",
        "The depth of the Hα line depends on a star's temperature, and hardly at all on dust. "
        "In the IPHAS column, see how much of the ridge the narrow band rules out.",
        "Why Hα helps",
    ),
    "What the hierarchy buys": Lesson(
        "Sightline",
        "The orange curve fits each star alone and then bins them. Their distance errors smear "
        "the cloud at 1.8 kpc into a slope. In the blue fit all stars share one curve. Tap a star: "
        "its posterior with the sightline is smaller than its dashed one alone.",
        scene=_ONE_CLOUD,
        max_distance_kpc=5,
        runs={STAR_BY_STAR: _NO_PARALLAXES, MAIN_FIT: _NO_PARALLAXES},
    ),
    "What Gaia adds to a star": Lesson(
        "Single star",
        "A parallax measures distance whatever the dust. Look at how it cuts across the ridge, "
        "and so narrows the extinction and the type too. Then move the star farther away.",
        "What Gaia adds",
    ),
    "What Gaia adds to a sightline": Lesson(
        "Sightline",
        "Gaia's three broad bands give only rough distances, so its photometry alone (orange) "
        "blurs these two clouds into one slope. With parallaxes (blue), the same stars separate "
        "them, as the dashed truth does.",
        scene=Scene(
            surveys=("gaia",),
            n_stars=400,
            deeper=-4,
            clouds=[Cloud(800, 0.6), Cloud(1150, 0.6)],
            parallax=True,
        ),
        max_distance_kpc=2.2,
        runs={"Without parallaxes": _NO_PARALLAXES, MAIN_FIT: {}},
    ),
    "The wrong metallicity": Lesson(
        "Sightline",
        "The first fit (orange) has the right prior. The second (blue) insists on [Fe/H] near −1 "
        "at the Sun. Metal-poor dwarfs are fainter, so the stars and their cloud move nearer. "
        "Yet its band is no wider: an error bar does not tell you that a prior is wrong.",
        scene=_ONE_CLOUD,
        max_distance_kpc=5,
        runs={
            "Right metallicity": _NO_PARALLAXES,
            MAIN_FIT: _NO_PARALLAXES | {"metallicity": -1.0, "metallicity_spread": 0.05},
        },
    ),
    "Ignoring selection": Lesson(
        "Sightline",
        "Dust hides the most reddened stars, so a survey sees the clearer paths. The first fit "
        "(orange) corrects for that; the second (blue) does not. Look far out, where it falls "
        "below the dashed truth.",
        scene=Scene(l=60, n_stars=800, clouds=[Cloud(1200, 0.8)], parallax=True),
        max_distance_kpc=9,
        runs={"Corrected for selection": {}, MAIN_FIT: {"selection": False}},
    ),
    "A cluster in its field": Lesson(
        "Sightline",
        "These are real Gaia stars around NGC 103, down to G = 16. The fit finds the members "
        "(magenta) by their common motion. The star symbol marks the distance and extinction of "
        "their isochrone: see how it meets the field stars' profile. Then scroll to Diagrams.",
        sample="ngc103",
        max_distance_kpc=6,
        runs={MAIN_FIT: {"limits": [("gaia_G", 6, 16)]}},
    ),
    "The two samplers": Lesson(
        SAMPLER_COMPARISON,
        "Both samplers explore the same posterior, with one colour for each chain. HMC integrates "
        "the stars out, and its chains forget each step at once. Gibbs moves every star in turn, "
        "so the stars and the profile constrain each other, and its chains mix slowly.",
        scene=Scene(n_stars=200, clouds=[Cloud(1800, 0.8)], parallax=True),
    ),
    "Clustering in a cross-match": Lesson(
        "Cross-match",
        "Galaxies cluster, so two close detections may well be two galaxies. In the controls, "
        "raise the slope δ and watch the Bayes factor, the evidence for a match, fall.",
        "Figure 2",
    ),
}
