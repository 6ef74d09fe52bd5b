"""Simulated catalogues with a known truth (section 4 of Sale 2012)."""

from hmead.catalogue.parallaxes import estimate_parallax_error
from hmead.simulation.clusters import Cluster
from hmead.simulation.observation import GAIA_LIMIT
from hmead.simulation.scene import Cloud, Scene, simulate

__all__ = ["GAIA_LIMIT", "Cloud", "Cluster", "Scene", "estimate_parallax_error", "simulate"]
