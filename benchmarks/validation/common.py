"""What the sections share."""

from concurrent.futures import ThreadPoolExecutor

import astropy.units as u
import numpy as np
from matplotlib.figure import Figure

import hmead
from hmead.priors.galaxy import distance_to_modulus, modulus_to_distance

BLUE, ORANGE, GREEN = "#0072B2", "#D55E00", "#009E73"


def map_in_threads(function, items):
    """Two fits at a time keep the pool busy through each other's serial stretches."""
    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(function, items))


def fit_catalogue(catalogue, seed=1, **settings):
    return hmead.fit(catalogue, seed=seed, **settings)


def evaluate_extinction(fit, distance):
    """A and its error, as plain numbers, at distances in parsecs."""
    return tuple(part.value for part in fit.extinction(np.asarray(distance) * u.pc))


def summarise_warnings(fit):
    """The first sentence of each warning."""
    return "; ".join(warning.split(". ")[0] for warning in fit.warnings) or "none"


def compute_true_bin_means(truth, fit):
    """The true mean A, averaged over each bin."""
    edges = distance_to_modulus(np.maximum(fit.edges.value, 40))
    return truth.extinction(modulus_to_distance(np.linspace(edges[:-1], edges[1:], 15))).value.mean(
        0
    )


def create_panels(rows, columns, **shared):
    figure = Figure((3.7 * columns, 2.9 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared).ravel()


def draw_profile(ax, fit, label="hmead", colour=BLUE, far=8.0):
    """The reliable part of a fit, with its 68% band."""
    p = fit.profile[fit.reliable & (fit.distance.value < 1100 * far)]
    kpc = p["distance"].to_value(u.kpc)
    ax.fill_between(kpc, p["A_low"].value, p["A_high"].value, color=colour, alpha=0.3, lw=0)
    ax.plot(kpc, p["A"].value, color=colour, label=label)
    ax.set(xlabel="Distance (kpc)", ylabel="$A_{6250}$ (mag)", xlim=(0, far))


def draw_truth(ax, true_extinction, far=8.0):
    distance = np.linspace(10, 1000 * far, 800)
    ax.plot(distance / 1000, true_extinction(distance), "k--", lw=1, label="simulated truth")
