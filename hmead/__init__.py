"""Dust extinction against distance, from the photometry of a field of stars.

`read_catalogue` and `fit` infer one sightline (Sale 2012), `make_map` infers many, and `crossmatch`
matches catalogues (Mallinar, Budavári & Lemson 2017). Each name is imported at its first use.

Examples
--------
>>> import astropy.units as u
>>> import hmead
>>> result = hmead.fit(hmead.load_sample(), seed=1)
>>> A, error = result.extinction(2 * u.kpc)
"""

lazy from hmead import crossmatch
lazy from hmead.catalogue import Catalogue, read_catalogue
lazy from hmead.catalogue.archives import fetch_catalogue
lazy from hmead.errors import HmeadError
lazy from hmead.extinction.estimate import Estimate
lazy from hmead.extinction.hydrogen import convert_hydrogen_column
lazy from hmead.fitting.run import Run, fit, start
lazy from hmead.fitting.single_star import model_star, star_by_star, star_posterior
lazy from hmead.fitting.stage import Stage
lazy from hmead.maps.builder import make_map
lazy from hmead.maps.dust_map import DustMap
lazy from hmead.maps.example import example_map
lazy from hmead.maps.simulation import simulate_map
lazy from hmead.maps.storage import load_map
lazy from hmead.models import Filter, Models
lazy from hmead.priors import Priors
lazy from hmead.results.fit import Fit
lazy from hmead.results.storage import load
lazy from hmead.samples import load_sample
lazy from hmead.settings import Settings
lazy from hmead.simulation import Cloud, Cluster, Scene, simulate

__version__ = "0.2.0"

__all__ = [
    "Catalogue",
    "Cloud",
    "Cluster",
    "DustMap",
    "Estimate",
    "Filter",
    "Fit",
    "HmeadError",
    "Models",
    "Priors",
    "Run",
    "Scene",
    "Settings",
    "Stage",
    "convert_hydrogen_column",
    "crossmatch",
    "example_map",
    "fetch_catalogue",
    "fit",
    "load",
    "load_map",
    "load_sample",
    "make_map",
    "model_star",
    "read_catalogue",
    "simulate",
    "simulate_map",
    "star_by_star",
    "star_posterior",
    "start",
]
