"""Stellar models: a grid of stellar types, with their magnitudes and band extinctions."""

from hmead.models.filters import Filter
from hmead.models.grid import AV_PER_A, EBV_PER_A, MODEL_VERSION, StellarGrid
from hmead.models.stellar_models import Models, band_extinction, load_grid

__all__ = [
    "AV_PER_A",
    "EBV_PER_A",
    "MODEL_VERSION",
    "Filter",
    "Models",
    "StellarGrid",
    "band_extinction",
    "load_grid",
]
