"""Simulated fields behind a cloud whose depth varies across the sky."""

from dataclasses import dataclass, field, replace

import astropy.units as u
import numpy as np
from astropy.table import QTable

import hmead
from hmead.priors.sampling import transform_to_lognormal

PIXEL_COUNT, WIDTH_DEGREES = 64, 0.5
KOLMOGOROV_INDEX = -11 / 3


def draw_turbulent_pattern(rng, log_width):
    """Return a lognormal image of mean 1, cut from a periodic one of twice the size."""
    frequency = np.fft.fftfreq(2 * PIXEL_COUNT)
    wavenumber = np.hypot(frequency, frequency[:, None])
    wavenumber[0, 0] = np.inf
    noise = np.fft.fft2(rng.normal(size=wavenumber.shape))
    image = np.fft.ifft2(noise * wavenumber ** (KOLMOGOROV_INDEX / 2)).real
    image = image[:PIXEL_COUNT, :PIXEL_COUNT]
    pattern = np.exp(log_width * image / image.std())
    return pattern / pattern.mean()


@dataclass(frozen=True, kw_only=True)
class PatternedScene(hmead.Scene):
    """A scene whose first cloud is multiplied by `pattern`, before the stars are selected."""

    pattern: np.ndarray
    pixels: dict = field(default_factory=dict)  # of every drawn star, keyed by its A

    def _compute_local_mean(self, distance, factor):
        cloud = self.clouds[0].extinction(distance)
        return self.mean_extinction(distance).value + (factor - 1) * cloud

    def compute_extinction_bounds(self, distance):
        width = self.priors.differential_extinction
        return tuple(
            transform_to_lognormal(self._compute_local_mean(distance, factor), width, z)
            for factor, z in [(self.pattern.min(), -3.5), (self.pattern.max(), 3.5)]
        )

    def draw_extinction(self, distance, rng):
        pixels = rng.integers(self.pattern.size, size=len(distance))
        mean = self._compute_local_mean(distance, self.pattern.flat[pixels])
        width = self.priors.differential_extinction
        A = transform_to_lognormal(mean, width, rng.normal(size=len(distance)))
        self.pixels.update(zip(A, pixels, strict=True))
        return A, np.full(len(A), 3.1)


def simulate_patchy_field(pattern, seed, target_count=300, **options):
    """Return the scene, a catalogue, and withheld stars as targets with their `true_A`."""
    scene = PatternedScene(pattern=pattern, **options)
    scene = replace(scene, n_stars=scene.n_stars + target_count)
    catalogue, truth = scene.observe(seed)
    pixels = np.divmod([scene.pixels[A] for A in truth.stars["A"].value], PIXEL_COUNT)
    positions = pixels + np.random.default_rng(seed).random((2, len(catalogue)))
    y, x = WIDTH_DEGREES * (positions / PIXEL_COUNT - 0.5)
    catalogue = replace(catalogue, l=scene.l + x, b=scene.b + y)
    columns = {"l": catalogue.l * u.deg, "b": catalogue.b * u.deg}
    targets = QTable(columns | {"distance": truth.stars["distance"], "true_A": truth.stars["A"]})
    return scene, catalogue[target_count:], targets[:target_count]


def simulate_turbulent_field(seed, n_stars=1000):
    """Draw a cloud's distance, depth and contrast, and observe it with or without parallaxes."""
    rng = np.random.default_rng(seed)
    return simulate_patchy_field(
        draw_turbulent_pattern(rng, rng.uniform(0.3, 0.8)),
        seed,
        l=rng.uniform(60, 220),
        n_stars=n_stars,
        surveys=("iphas", "2mass"),
        parallax=seed % 3 > 0,
        clouds=[hmead.Cloud(rng.uniform(300, 1500), rng.uniform(0.7, 2.5))],
        priors=hmead.Priors(differential_extinction=rng.uniform(0.06, 0.15)),
    )


def measure_targets(fit, targets):
    """Return the rms error over the mean profile's, and the fraction within one quoted error."""
    table = fit.deredden_targets(targets["l", "b", "distance"])
    residuals = (table["A"] - targets["true_A"]).value
    mean_residuals = (fit.extinction(targets["distance"]).value - targets["true_A"]).value
    ratio = np.sqrt(np.mean(residuals**2) / np.mean(mean_residuals**2))
    return ratio, np.mean(abs(residuals) < table["A_err"].value)
